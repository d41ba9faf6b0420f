"""What a TIFF's tags declare: its grid and CRS, GDAL's nodata, scales and units, and a stack's spacing."""

from __future__ import annotations

import functools
import io
import math
import re
from typing import Any
from xml.etree import ElementTree

import numpy as np

from .declared import UNSCALED, Axis, Crs, Declared, Grid, Point, Values
from .description import Description, library
from .lengths import in_one_unit

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION = 33550, 33922, 34264
_KEYS, _KEY_NUMBERS, _KEY_TEXTS = 34735, 34736, 34737
_GDAL_METADATA, _GDAL_NODATA = 42112, 42113
_MODEL_TYPE, _RASTER_TYPE, _GEOGRAPHIC_CRS, _PROJECTED_CRS = 1024, 1025, 2048, 3072
_PROJECTION_KEYS = (3074, 3075, *range(3078, 3097))
_LENGTH_KEYS = {2057: "SemiMajorAxis", 3076: "LinearUnits", 3077: "LinearUnitSize"}
_USER_DEFINED, _PIXEL_IS_POINT, _PROJECTED, _GEOGRAPHIC = 32767, 2, 1, 2
_DESCRIPTION = re.compile(r'sample="(\d+)" role="description">([^<]*)<')
_STACK_AXES = {"T": Axis("time", "T"), "Z": Axis("z", "Z"), "C": Axis("channel")}


def _numbers(tags: Any, code: int) -> tuple[Any, ...]:
    """tifffile gives one number bare, and many as an array."""
    if isinstance(value := tags.valueof(code, ()), tuple):
        return value
    return () if isinstance(value, (str, bytes)) else tuple(np.ravel(value).tolist())


def _keys(tags: Any) -> dict[int, float]:
    found = {}
    for key, place, _, value in zip(*[iter(_numbers(tags, _KEYS)[4:])] * 4):
        if place == 0:
            found[key] = value
        elif place == _KEY_NUMBERS:
            found[key] = next(iter(_numbers(tags, _KEY_NUMBERS)[value:]), 0)
    return found


def _crs(tags: Any, keys: dict[int, float]) -> Crs | None:
    given = {key: value for key, value in keys.items() if value and value != _USER_DEFINED}
    projection = " ".join(f"{key}={given[key]:.7g}" for key in _PROJECTION_KEYS if key in given)
    is_projected = bool(projection or keys.get(_PROJECTED_CRS)) or keys.get(_MODEL_TYPE) == _PROJECTED
    is_geographic = keys.get(_MODEL_TYPE) == _GEOGRAPHIC or (_GEOGRAPHIC_CRS in keys and not is_projected)
    code = keys.get(_GEOGRAPHIC_CRS if is_geographic else _PROJECTED_CRS, 0)
    lengths = tuple((name, (given[key],)) for key, name in _LENGTH_KEYS.items() if key in given)
    if 0 < code < _USER_DEFINED:
        return Crs(f"EPSG:{code}", is_geographic, lengths=lengths)
    if not (is_projected or is_geographic):
        return None
    texts = tags.valueof(_KEY_TEXTS, "")
    stored = _numbers(tags, _KEYS), _numbers(tags, _KEY_NUMBERS), texts if isinstance(texts, str) else ""
    terms = (("GeoKeys", projection),) if projection else ()
    return Crs("", is_geographic, projection=terms, lengths=lengths, geo_keys=stored)


@functools.lru_cache(64)
def wkt_of(geo_keys: tuple[Any, ...]) -> str:
    """What GDAL makes of a picture that has just these keys. Empty without rasterio."""
    try:
        rasterio = library("rasterio", "GeoTIFF")
    except ImportError:
        return ""
    keys, numbers, texts = geo_keys
    tags = [
        (_PIXEL_SCALE, "d", 3, (2, 2, 0)),
        (_TIE_POINTS, "d", 6, (0,) * 6),
        (_KEYS, "H", len(keys), keys),
        (_KEY_NUMBERS, "d", len(numbers), numbers),
        (_KEY_TEXTS, "s", 0, texts.encode()),
    ]
    picture = io.BytesIO()
    library("tifffile", "TIFF").imwrite(picture, np.zeros((1, 1), "u1"), extratags=[t for t in tags if t[3]])
    with rasterio.MemoryFile(picture.getvalue()) as file, file.open() as opened:
        return opened.crs.to_wkt() if opened.crs else ""


def _grid(tags: Any, rank: int, is_point: bool) -> Grid | None:
    scale, ties = _numbers(tags, _PIXEL_SCALE), _numbers(tags, _TIE_POINTS)
    down: Point
    if len(scale) >= 2 and len(ties) >= 6 and scale[0] and scale[1]:
        right, down = (scale[0], 0.0), (0.0, -abs(scale[1]))  # GDAL ignores this sign too.
        corner = (ties[3] - ties[0] * right[0], ties[4] - ties[1] * down[1])
    elif len(matrix := _numbers(tags, _TRANSFORMATION)) == 16:
        right, down, corner = (matrix[0], matrix[4]), (matrix[1], matrix[5]), (matrix[3], matrix[7])
    else:
        return None
    determinant = right[0] * down[1] - right[1] * down[0]
    if not (determinant and math.isfinite(determinant + sum(corner))):
        return None
    if (right, corner) == ((1, 0), (0, 0)) and down in ((0, 1), (0, -1)):  # What tools write for none.
        return None
    origin = corner if is_point else tuple(at + (a + b) / 2 for at, a, b in zip(corner, right, down))
    return Grid((rank - 2, rank - 1), (down, right), origin)


@functools.lru_cache(64)
def _nodata(text: str, dtype: np.dtype[Any]) -> tuple[float, ...]:
    """As GDAL compares it: none if no element can equal it."""
    try:
        value = float(text := text.strip().replace(",", "."))
    except ValueError:
        return ()
    if dtype.kind == "f":
        largest = float(np.finfo(dtype).max)
        if math.isfinite(value) and abs(value) > largest * (1 + 1e-4):
            return ()
        # The limits of float32 are commonly printed with too few digits.
        value = math.copysign(largest, value) if largest * (1 - 1e-5) < abs(value) < math.inf else value
        return () if math.isnan(value) else (dtype.type(value).item(),)
    if dtype.kind not in "iu" or not value.is_integer():
        return ()
    whole = int(text) if text.lstrip("-").isdigit() else int(value)
    return (whole,) if np.iinfo(dtype).min <= whole <= np.iinfo(dtype).max else ()


def _values(tags: Any, dtype: str, bands: int) -> Values:
    nodata = tags.valueof(_GDAL_NODATA)
    found = Values(nodata=() if nodata is None else _nodata(str(nodata), np.dtype(dtype)))
    text = tags.valueof(_GDAL_METADATA)
    text = text.decode(errors="replace") if isinstance(text, bytes) else str(text)
    if not any(f'role="{role}"' in text for role in ("scale", "offset", "unittype")):
        return found
    try:
        items = {(item.get("role"), item.get("sample")): item.text for item in ElementTree.fromstring(text)}
        pairs = [
            (float(items.get(("scale", str(band))) or 1), float(items.get(("offset", str(band))) or 0))
            for band in range(bands)
        ]
    except (ElementTree.ParseError, ValueError):  # GDAL ignores it then.
        return found
    units = [(items.get(("unittype", str(band))) or "").strip() for band in range(bands)]
    return found._replace(
        bands=tuple(pairs) if len(set(pairs)) > 1 else () if pairs[0] == UNSCALED else (pairs[0],),
        units=units[0] if len(set(units)) == 1 else ", ".join(units),
    )


def _band_axes(tags: Any, bands: int) -> tuple[Axis, ...]:
    """Of (bands, H, W), if GDAL has a description for each band."""
    text = tags.valueof(_GDAL_METADATA)  # tifffile gives bytes for what is no text.
    if not isinstance(text, str):
        return ()
    found = dict(_DESCRIPTION.findall(text))
    labels = tuple(found.get(str(band), "") for band in range(bands))
    return (Axis(labels=labels), Axis(), Axis()) if bands > 1 and all(labels) else ()


def _stack_sizes(file: Any, number: int) -> tuple[list[Any], list[Any]]:
    """Of a voxel along X, Y and Z, and their units."""
    if file.is_ome:
        try:
            said = ElementTree.fromstring(file.ome_metadata).findall(".//{*}Pixels")[number].attrib
        except (ElementTree.ParseError, IndexError):  # It may be in a companion file.
            return [], []
        units = [said.get(f"PhysicalSize{letter}Unit", "µm") for letter in "XYZ"]
        return [said.get(f"PhysicalSize{letter}") for letter in "XYZ"], units
    said = file.imagej_metadata
    if "unit" not in said and "spacing" not in said:
        return [], []
    sizes = [1 / each if each else 0.0 for each in file.pages[0].resolution]
    sizes.append(said.get("spacing") or 1)  # ImageJ leaves out a spacing of 1.
    return sizes, [said.get(key, said.get("unit")) for key in ("unit", "yunit", "zunit")]


def declared_by_tags(file: Any, page: Any, number: int, described: Description) -> Declared:
    """`page` is the first of the series with that number."""
    rank = len(described.shape)
    keys = _keys(page.tags)
    has_bands = rank > 2 and described.shape[-3] == page.samplesperpixel
    declared = Declared(
        axes=_band_axes(page.tags, page.samplesperpixel) if has_bands and rank == 3 else (),
        grid=_grid(page.tags, rank, keys.get(_RASTER_TYPE) == _PIXEL_IS_POINT),
        crs=_crs(page.tags, keys),
        values=_values(page.tags, described.dtype, page.samplesperpixel if has_bands else 1),
    )
    if not (file.is_imagej or file.is_ome):
        return declared
    letters = ""
    if math.prod(described.shape[:-2]) > page.samplesperpixel:
        series = file.series[number]
        letters = series.axes.replace("S", "")[:-2]
        if described.shape[: len(letters)] != series.shape[: len(letters)]:
            return declared
    if rank - len(letters) not in (2, 3):
        return declared
    letters += "S" * (rank - len(letters) - 2) + "YX"
    lengths, unit = in_one_unit(*_stack_sizes(file, number))
    spacing = dict(zip("XYZ", lengths))
    return declared._replace(
        axes=tuple(_STACK_AXES.get(letter, Axis()) for letter in letters),
        spacing=tuple(spacing.get(letter, 0.0) for letter in letters),
        unit=unit,
    )
