"""TIFF, BigTIFF and GeoTIFF, with the bands first. tifffile reads the metadata."""

from __future__ import annotations

import functools
import logging
import math
import re
from typing import Any

import numpy as np

from .. import access
from .description import (
    Container,
    Description,
    Filter,
    Refused,
    chunked,
    contiguous,
    dense_strides,
    element,
    grid_of,
    library,
    table_of,
)
from .geotiff import declared_by_tags
from .tiff_codecs import CODECS, JPEG, WITH_PREDICTOR, filters_of, keeps_byte_order
from .tiff_stack import stack_of_file, stack_of_series

_NODATA = 42113
_YCBCR = 6
_PACKBITS = 32773
_COMPLEX_INTEGERS = 5
_CONVERTED_BY_GDAL = {5: "CMYK", 8: "CIELAB"}  # At 8 bits.
_SERIES = re.compile("series(0|[1-9][0-9]*)")


def _remedy(page: Any, stacked: bool) -> str:
    if stacked or page.imagedepth != 1:  # GDAL would keep one plane.
        return (
            "Read it with tifffile and imagecodecs, and write it again, as with: "
            "tifffile.imwrite(OUT, tifffile.imread(IN) * numpy.uint8(1), compression='zlib')"
        )
    options = "-co TILED=YES -co COMPRESS=ZSTD"
    if page.sampleformat == _COMPLEX_INTEGERS:
        options += " -ot CFloat64"
    elif (bits := int(np.max(page.bitspersample))) not in (8, 16, 32, 64, 128):
        options += f" -co NBITS={max(1 << bits.bit_length(), 8)}"
    return f"Convert it, as with: gdal_translate {options} IN OUT"


def _problem(page: Any) -> str | None:
    if page.compression != 1 and page.compression not in CODECS:
        return f"its compression {getattr(page.compression, 'name', page.compression)} is not read"
    if (
        page.dtype is None
        or page.bitspersample != 8 * page.dtype.itemsize
        or page.sampleformat not in (1, 2, 3, 6)
    ):
        return f"its samples of {page.bitspersample} bits in format {int(page.sampleformat)} are not read"
    if page.compression == JPEG and page.dtype != np.uint8:
        return f"its JPEG of {page.dtype.name} is not read"
    becomes_rgb = (page.compression, page.samplesperpixel, page.planarconfig) == (JPEG, 3, 1)
    if (page.photometric == _YCBCR and not becomes_rgb) or (
        page.photometric in _CONVERTED_BY_GDAL and page.bitspersample == 8
    ):
        return f"its colour space {_CONVERTED_BY_GDAL.get(page.photometric, 'YCbCr')} is not read"
    if page.fillorder != 1:
        return "its bits are in reverse order, which is not read"
    return "it has tiles with depth, which are not read" if page.imagedepth != 1 else None


def _filters(pages: list[Any], dtype: np.dtype[Any], rows: int, width: int, bands: int) -> list[Filter]:
    page, filters = pages[0].keyframe, filters_of(pages, rows, width, bands)
    if page.predictor == 1:
        return filters
    integers = "swapped_differences" if dtype.byteorder == ">" else "differences"
    codec = integers if page.predictor == 2 else "float_differences"
    return [Filter(codec, dtype.itemsize, width * bands, bands), *filters]


def _stored_type(page: Any, byte_order: str, stacked: bool) -> np.dtype[Any]:
    if problem := _problem(page):
        raise Refused(f"{problem}. {_remedy(page, stacked)}")
    if page.predictor != 1 and page.compression not in WITH_PREDICTOR:
        name = {1: "no", _PACKBITS: "PackBits"}.get(page.compression) or CODECS[page.compression]
        raise Refused(
            f"it has a predictor with {name} compression, which "
            "tifffile undoes and libtiff ignores. Read it with the library that wrote it, and write it again "
            "with deflate"
        )
    if page.predictor not in (1, 2, 3) or (page.predictor != 1 and page.dtype.kind == "c"):
        remedy = _remedy(page, stacked or page.predictor > 3)  # GDAL lacks those of DNG.
        raise Refused(f"its predictor {int(page.predictor)} for {page.dtype.name} is not read. {remedy}")
    return np.dtype(f"{byte_order}{page.dtype.char}")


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


class Tiff(Container):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._filter = functools.partial(_is_not_about_nodata)  # Its own, as files are opened in parallel.
        logging.getLogger("tifffile").addFilter(self._filter)
        try:
            self._file = library("tifffile", "TIFF").TiffFile(
                access.open_file(path) if access.needs_stream(path) else path
            )
        except BaseException:
            logging.getLogger("tifffile").removeFilter(self._filter)
            raise

    def close(self) -> None:
        self._file.close()
        logging.getLogger("tifffile").removeFilter(self._filter)

    def has(self, name: str) -> bool:
        match = _SERIES.fullmatch(name)
        return int(match[1]) < len(self._file.series) if match else not name

    def describe(self, name: str) -> Description:
        if match := _SERIES.fullmatch(name):
            pages, stack = stack_of_series(self._file.series[int(match[1])], self._file)
        else:
            pages, stack = stack_of_file(self._file)
        page = pages[0].keyframe
        dtype = _stored_type(page, self._file.byteorder, bool(stack))
        planar = page.planarconfig == 2
        bands = (page.samplesperpixel,) if page.samplesperpixel > 1 or not stack else ()
        shape = (*stack, *bands, page.imagelength, page.imagewidth)
        order = list(range(len(shape)))
        if bands and not planar:
            order.append(order.pop(-3))
        offsets = np.concatenate([each.dataoffsets for each in pages]).astype(np.int64)
        sizes = np.concatenate([each.databytecounts for each in pages]).astype(np.int64)
        if page.compression == 1 and not page.is_tiled and len(offsets) == len(pages):
            # Some writers leave the size of a page's only strip 0 or too small, and readers work it out.
            sizes = np.where(offsets > 0, page.nbytes, sizes)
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
                self.path, dtype, shape, chunk, _filters(pages, dtype, rows, width, together)
            )
            described.strides = dense_strides(chunk, dtype.itemsize, order)
            described.big_endian &= keeps_byte_order(page)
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
        described.declared = declared_by_tags(self._file, page, int(match[1]) if match else 0, described)
        return described
