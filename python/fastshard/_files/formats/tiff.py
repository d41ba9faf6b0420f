"""TIFF, BigTIFF and GeoTIFF, with the bands first. tifffile reads the metadata."""

from __future__ import annotations

import functools
import logging
import math
from typing import Any

import numpy as np

from .. import access
from .description import (
    Container,
    Description,
    Filter,
    Refused,
    Shape,
    chunked,
    contiguous,
    dense_strides,
    element,
    grid_of,
    library,
    table_of,
)

_CODECS = {5: "lzw", 8: "zlib", 32946: "zlib", 32773: "packbits", 50000: "zstd", 34926: "zstd"}
_OVERVIEW_OR_MASK = 1 | 4
_NODATA = 42113
_YCBCR = 6
_CONVERTED_BY_GDAL = {5: "CMYK", 8: "CIELAB"}  # At 8 bits.
_REMEDY = "Convert it, as with: gdal_translate -co TILED=YES -co COMPRESS=ZSTD IN OUT"


def _stored_type(page: Any, byte_order: str) -> np.dtype[Any]:
    if page.compression != 1 and page.compression not in _CODECS:
        name = getattr(page.compression, "name", page.compression)
        raise Refused(f"its compression {name} is not read. {_REMEDY}")
    if (
        page.dtype is None
        or page.bitspersample != 8 * page.dtype.itemsize
        or page.sampleformat not in (1, 2, 3, 6)
    ):
        kind = f"{page.bitspersample} bits in format {int(page.sampleformat)}"
        raise Refused(f"its samples of {kind} are not read. {_REMEDY}")
    if page.photometric == _YCBCR or (page.photometric in _CONVERTED_BY_GDAL and page.bitspersample == 8):
        raise Refused(
            f"its colour space {_CONVERTED_BY_GDAL.get(page.photometric, 'YCbCr')} is not read. {_REMEDY}"
        )
    if page.fillorder != 1 or page.imagedepth != 1:
        raise Refused(f"it has reversed bits or tiles with depth, which are not read. {_REMEDY}")
    return np.dtype(f"{byte_order}{page.dtype.char}")


def _filters(page: Any, dtype: np.dtype[Any], width: int, bands: int) -> list[Filter]:
    if page.compression == 1:
        return []
    filters = [Filter(_CODECS[page.compression])]
    if page.predictor == 1 or filters[0].codec == "packbits":  # libtiff ignores the tag then.
        return filters
    if page.predictor not in (2, 3) or dtype.kind == "c":
        raise Refused(f"its predictor {int(page.predictor)} for {dtype.name} is not read. {_REMEDY}")
    integers = "swapped_differences" if dtype.byteorder == ">" else "differences"
    codec = integers if page.predictor == 2 else "float_differences"
    return [Filter(codec, dtype.itemsize, width * bands, bands), *filters]


def _fill(page: Any, dtype: np.dtype[Any]) -> bytes:
    """tifffile's own `nodata` is 0 for values near a type's limits."""
    try:
        value = float(text := str(page.tags.valueof(_NODATA)).strip().replace(",", "."))
    except ValueError:
        return b""
    if dtype.kind in "fc":
        largest = float(np.finfo(dtype).max)
        return element(max(min(value, largest), -largest) if math.isfinite(value) else value, dtype)
    whole = int(text) if text.lstrip("-").isdigit() else round(value) if math.isfinite(value) else 0
    return element(np.array(max(min(whole, np.iinfo(dtype).max), np.iinfo(dtype).min), dtype), dtype)


def _is_not_about_nodata(record: logging.LogRecord) -> bool:
    return "GDAL_NODATA" not in record.getMessage()


def _layout(page: Any) -> tuple[Any, ...]:
    sizes = (page.tilewidth, page.tilelength, page.rowsperstrip, page.bitspersample)
    return page.shaped, page.dtype, page.compression, page.predictor, page.fillorder, sizes


class Tiff(Container):
    def __init__(self, path: str, *, unpack: bool) -> None:
        super().__init__(path)
        self._filter = functools.partial(_is_not_about_nodata)  # Its own, as files are opened in parallel.
        logging.getLogger("tifffile").addFilter(self._filter)
        try:
            self._file = library("tifffile", "TIFF").TiffFile(
                access.open_file(path) if access.is_remote(path) else path
            )
        except BaseException:
            logging.getLogger("tifffile").removeFilter(self._filter)
            raise

    def close(self) -> None:
        self._file.close()
        logging.getLogger("tifffile").removeFilter(self._filter)

    def describe(self, name: str) -> Description:
        pages, stack = self._pages()
        page = pages[0]
        dtype = _stored_type(page, self._file.byteorder)
        planar = page.planarconfig == 2
        bands = (page.samplesperpixel,) if page.samplesperpixel > 1 or not stack else ()
        shape = (*stack, *bands, page.imagelength, page.imagewidth)
        order = list(range(len(shape)))
        if bands and not planar:
            order.append(order.pop(-3))
        offsets = np.concatenate([each.dataoffsets for each in pages]).astype(np.int64)
        sizes = np.concatenate([each.databytecounts for each in pages]).astype(np.int64)
        in_one_run = offsets[0] > 0 and np.array_equal(offsets[1:], (offsets + sizes)[:-1])
        whole_pages = sizes.sum() == len(pages) * math.prod(shape[len(stack) :]) * dtype.itemsize
        if page.compression == 1 and not page.is_tiled and in_one_run and whole_pages:
            described = contiguous(self.path, dtype, shape, int(offsets[0]))
            described.strides = dense_strides(shape, dtype.itemsize, order)
        else:
            rows = page.tilelength if page.is_tiled else min(page.rowsperstrip, page.imagelength)
            width = page.tilewidth if page.is_tiled else page.imagewidth
            together = 1 if planar else page.samplesperpixel
            chunk = (*[1] * len(stack), *[together] * len(bands), rows, width)
            described, chunking = chunked(
                self.path, dtype, shape, chunk, _filters(page, dtype, width, together)
            )
            described.strides = dense_strides(chunk, dtype.itemsize, order)
            described.big_endian &= len(chunking.filters) < 2  # Undoing a predictor leaves native order.
            if len(offsets) != (total := math.prod(grid_of(shape, chunk))) or len(sizes) != total:
                raise Refused(f"it lists {len(offsets)} strips or tiles, and needs {total}. Copy it again")
            if not chunking.filters:
                sizes = np.minimum(sizes, chunking.size)
            written = np.flatnonzero(sizes)
            if not offsets[written].all():
                raise Refused("a strip or tile has a size but no offset. Copy the file again")
            chunking.table = table_of(total, written, offsets=offsets[written], sizes=sizes[written])
            chunking.fill = _fill(page, dtype) if len(written) < total else b""
            chunking.exact = page.is_tiled
        described.one_sample = True
        return described

    def _pages(self) -> tuple[list[Any], Shape]:
        """The pages of full size, and the shape of the stack that they make."""
        file = self._file
        first, *others = file.pages
        pages = [first]
        for page in others:
            if page.subfiletype & _OVERVIEW_OR_MASK or page.imagewidth < first.imagewidth:
                continue
            if _layout(page) != _layout(first):
                raise Refused("its pages differ in shape, type or compression. Save them as separate files")
            pages.append(page)
        stack = (len(pages),) if len(pages) > 1 else ()
        if file.is_imagej or file.is_shaped or (stack and file.is_ome):
            series = file.series[0]
            leading = tuple(series.shape[: len(series.shape) - len(first.shape)])
            count = math.prod(leading)
            # Stacks of over 4 GiB may have one page's metadata, and all pages' data after one another.
            if len(pages) == 1 and count > 1 and series.dataoffset is not None:
                stack = leading
            elif count > 1 and [getattr(each, "offset", 0) for each in series] == [
                each.offset for each in pages
            ]:
                stack = leading if count == len(pages) else stack
        return pages, stack
