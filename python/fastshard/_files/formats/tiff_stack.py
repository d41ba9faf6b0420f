"""Which of a TIFF file's pages make an image, and along which axes."""

from __future__ import annotations

import math
import struct
from typing import Any

from .description import Refused, Shape

_OVERVIEW_OR_MASK = 1 | 4
_WITH_AXES = ("imagej", "shaped", "stk")  # These may keep a whole stack behind one page.
_WITH_AXES_IF_STACKED = ("ome", "lsm", "fluoview", "nih", "scanimage", "mmstack", "sis")
_CHOOSE = "Choose one, as in fields=Field('series0')"


def _layout(page: Any) -> tuple[Any, ...]:
    page = page.keyframe
    sizes = (page.tilewidth, page.tilelength, page.rowsperstrip, page.bitspersample)
    return page.shaped, page.dtype, page.compression, page.predictor, page.fillorder, sizes


def _leading_axes(series: Any, page: Any) -> Shape:
    """The series may have axes of length 1 among a page's own, as (H, W, 1) has."""
    for count in reversed(range(len(series.shape) - len(page.shape) + 1)):
        if math.prod(series.shape[count:]) == page.size:
            return tuple(series.shape[:count])
    return ()


def _own_pages(series: Any, file: Any) -> list[Any]:
    """An OME image may lack planes, or have some in other files."""
    return [page for page in series if page is not None and page.parent is file]


def _require_last(page: Any, file: Any) -> None:
    """tifffile ends the list of pages at one that it cannot read, and only logs that."""
    form, handle = file.tiff, file.filehandle
    handle.seek(page.offset)
    (tags,) = struct.unpack(form.tagnoformat, handle.read(form.tagnosize))
    handle.seek(page.offset + form.tagnosize + tags * form.tagsize)
    following = handle.read(form.offsetsize)
    if len(following) < form.offsetsize or struct.unpack(form.offsetformat, following)[0] > page.offset:
        raise Refused("it is truncated or damaged: its list of pages breaks off. Copy the file again")


def stack_of_series(series: Any, file: Any) -> tuple[list[Any], Shape]:
    if not (pages := _own_pages(series, file)):
        raise Refused("its planes are in other files. Open those")
    leading = _leading_axes(series, pages[0].keyframe)
    # Stacks of over 4 GiB may have one page's metadata, and all pages' data after one another.
    behind_one_page = len(series) == 1 and series.dataoffset is not None
    if math.prod(leading) > 1 and (math.prod(leading) == len(pages) or behind_one_page):
        return pages, leading
    return pages, (len(pages),) if len(pages) > 1 else ()


def stack_of_file(file: Any) -> tuple[list[Any], Shape]:
    """The pages of full size, and the shape of the stack that they make."""
    first, *others = listed = list(file.pages)
    pages = {first.treeindex: first}
    for page in others:
        if page.keyframe.subfiletype & _OVERVIEW_OR_MASK or page.keyframe.imagewidth < first.imagewidth:
            continue
        if _layout(page) != _layout(first):
            raise Refused(f"its pages differ in shape, type or compression. {_CHOOSE}")
        pages[page.treeindex] = page
    kinds = _WITH_AXES + _WITH_AXES_IF_STACKED * (len(pages) > 1)
    has_axes = any(getattr(file, f"is_{kind}") for kind in kinds)
    images = []
    for series in file.series if has_axes else ():
        if any(page.treeindex in pages for page in _own_pages(series, file)):
            images.append(stack_of_series(series, file))
    if len(pages) == len(images) == 1 and len(images[0][0]) == 1 and images[0][1]:
        return [first], images[0][1]
    if (has_axes or len(pages) > 1) and listed[-1].offset and not file.is_scanimage:
        _require_last(listed[-1], file)
    # tifffile makes a series of each plane that is written on its own.
    if len(images) > 1 and (file.is_ome or any(stack for _, stack in images)):
        raise Refused(f"it holds {len(images)} images. {_CHOOSE}")
    if len(images) == 1 and sorted(page.treeindex for page in images[0][0]) == sorted(pages):
        return [pages[page.treeindex] for page in images[0][0]], images[0][1]
    return list(pages.values()), (len(pages),) if len(pages) > 1 else ()
