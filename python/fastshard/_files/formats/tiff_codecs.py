"""The compressions of a TIFF's tiles and strips. The core undoes most, and imagecodecs the rest."""

from __future__ import annotations

import struct
from typing import Any, Callable

import numpy as np
from numpy.typing import NDArray

from .decoders import Decode, decoder, from_imagecodecs, made
from .description import Filter, Refused
from .picture_decoders import jpeg2000_layout, webp_layout

JPEG = 7
_LERC = 34887
_LERC_PARAMETERS = 50674
_LERC_WRAPPERS = {0: [], 1: [Filter("zlib")], 2: [Filter("zstd")]}
_COLOURS = {2: "rgb", 6: "ycbcr"}
_OF_BYTES = {5: "lzw", 8: "zlib", 32946: "zlib", 32773: "packbits", 50000: "zstd", 34926: "zstd"}
_OF_PIXELS = {JPEG: "jpeg", _LERC: "lerc", 50001: "webp"} | dict.fromkeys((33003, 33005, 34712), "jpeg2000")
CODECS = _OF_BYTES | _OF_PIXELS
WITH_PREDICTOR = {number for number, name in _OF_BYTES.items() if name != "packbits"}


def keeps_byte_order(page: Any) -> bool:
    """Whether decoded samples are in the file's order, rather than this machine's."""
    return bool(page.predictor == 1 and CODECS.get(page.compression) != "jpeg2000")


def filters_of(pages: list[Any], rows: int, width: int, bands: int) -> list[Filter]:
    page = pages[0].keyframe
    if page.compression not in _OF_PIXELS:
        return [] if page.compression == 1 else [Filter(_OF_BYTES[page.compression])]
    if page.compression == JPEG:
        tables = {each.jpegtables or b"" for each in pages}
        if len(tables) > 1:
            raise Refused("its pages have different JPEG tables. Write it again with tifffile")
        settings = f"{_COLOURS.get(page.photometric, 'other')} {tables.pop().hex()}"
        return [Filter("jpeg", 1, width * bands, bands, settings)]
    own = Filter(_OF_PIXELS[page.compression], settings=f"{rows} {width} {bands} {page.dtype.name}")
    made(own.codec, own.settings)  # Says now if imagecodecs is missing.
    wrapper = page.tags.valueof(_LERC_PARAMETERS, (0, 0))[1] if page.compression == _LERC else 0
    if wrapper not in _LERC_WRAPPERS:
        raise Refused(f"its LERC is wrapped in the unknown compression {wrapper}. Write it again with GDAL")
    return [own, *_LERC_WRAPPERS[wrapper]]


class _Tile:
    """What a tile or strip must hold. The last strip may have fewer rows."""

    def __init__(self, settings: str) -> None:
        *sizes, self.dtype = settings.split()
        self.rows, self.width, self.bands = map(int, sizes)

    def require_room(self, rows: int, width: int, bands: int) -> None:
        """Before the library allocates for them."""
        if rows > self.rows or width != self.width or bands > self.bands:
            raise Refused("its data has another shape than the file says")

    def checked(self, values: NDArray[Any], rows: int) -> NDArray[Any]:
        if values.dtype != self.dtype or values.size != rows * self.width * self.bands:
            raise Refused("its data has another type or shape than the file says")
        return values


def _of_tiles(name: str, function: str, read: Callable[[memoryview, _Tile, Any], NDArray[Any]]) -> None:
    @decoder(name)
    def make(settings: str) -> Decode:
        library, tile = from_imagecodecs(function, f"a TIFF with {name} compression"), _Tile(settings)
        return lambda stored, _: read(stored, tile, library)


def _webp(stored: memoryview, tile: _Tile, library: Any) -> NDArray[Any]:
    rows, width, _ = webp_layout(stored)  # A tile that is all opaque has no alpha of its own.
    tile.require_room(rows, width, 3)
    return tile.checked(library(stored, index=0, hasalpha=tile.bands == 4), rows)


def _jpeg2000(stored: memoryview, tile: _Tile, library: Any) -> NDArray[Any]:
    rows, width, bands, _ = jpeg2000_layout(stored)
    tile.require_room(rows, width, bands)
    return tile.checked(library(stored, planar=False), rows)


def _lerc(stored: memoryview, tile: _Tile, library: Any) -> NDArray[Any]:
    """As libtiff: what the mask leaves out is NaN, or transparent if it stands for the alpha band."""
    magic, version = struct.unpack_from("<6si", stored)
    if magic != b"Lerc2 ":
        raise Refused("its LERC data is damaged")
    rows, width, depth = struct.unpack_from("<3I", stored, 14 if version >= 3 else 10)
    depth = depth if version >= 4 else 1
    tile.require_room(rows, width, depth)
    values, valid = library(stored, masks=True)
    values = values.reshape(-1, rows, width, depth)  # Bands whose masks differ are stored apart.
    valid = np.ones((rows, width), bool) if valid is None else valid
    valid = valid.reshape(-1, rows, width, 1)
    if not valid.all():
        values = np.where(valid, values, values.dtype.type(np.nan if values.dtype.kind == "f" else 0))
    if values.dtype == np.uint8 and len(values) == 1 and depth == tile.bands - 1:
        values = np.concatenate([values, valid * np.uint8(255)], axis=3)
    return tile.checked(np.moveaxis(values, 0, 2), rows)


_of_tiles("webp", "webp_decode", _webp)
_of_tiles("jpeg2000", "jpeg2k_decode", _jpeg2000)
_of_tiles("lerc", "lerc_decode", _lerc)


@decoder("jpeg")
def _jpeg(settings: str) -> Decode:
    """The twin of the core's `unjpeg`, for a build without libjpeg-turbo."""
    library = from_imagecodecs("jpeg8_decode", "a TIFF with JPEG compression, in this build,")
    length, bands, colours, tables = settings.split(" ")
    plain = {"1": "GRAY", "3": "RGB", "4": "CMYK"}.get(bands)

    def decode(stored: memoryview, _: int) -> Any:
        converts = bands == "3" and (
            colours == "ycbcr" or (colours == "rgb" and bytes(stored[6:10]) == b"JFIF")
        )
        space = "YCbCr" if converts else plain
        values = library(stored, tables=bytes.fromhex(tables) or None, colorspace=space, outcolorspace=plain)
        if values.dtype != np.uint8 or np.atleast_3d(values).shape[1:] != (
            int(length) // int(bands),
            int(bands),
        ):
            raise Refused("its JPEG data has another shape than the file says")
        return values

    return decode
