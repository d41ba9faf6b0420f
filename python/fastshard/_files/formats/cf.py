"""The Climate and Forecast conventions, as xarray applies them, for all formats with named dimensions."""

from __future__ import annotations

import contextlib
import functools
import posixpath
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._base.errors import FormatError
from .declared import DEGREES, UNSCALED, Axis, Crs, Declared, Values
from .description import Container, Description, Refused, Series, read_whole, type_name
from .grid_mappings import crs_of

REFERRING_ATTRIBUTES = ("coordinates", "bounds", "grid_mapping", "climatology")
MAX_COORDINATE_LENGTH = 1 << 27
MAX_LABELS, MAX_LABEL_BYTES = 4096, 256
_DEFAULT_FILLS = {
    "int16": -32767,
    "uint16": 65535,
    "int32": -2147483647,
    "uint32": 4294967295,
    "int64": -9223372036854775806,
    "uint64": 18446744073709551614,
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
}
_SCALING_ATTRIBUTES = frozenset(("scale_factor", "add_offset"))
_PACKING_ATTRIBUTES = _SCALING_ATTRIBUTES | {"_Unsigned", "dtype", "_FillValue", "missing_value"}
_GEOGRAPHIC = {"lon": "X", "longitude": "X", "lat": "Y", "latitude": "Y"}
_ROLES = {
    **_GEOGRAPHIC,
    **dict.fromkeys(("x", "rlon", "easting", "projection_x_coordinate", "grid_longitude"), "X"),
    **dict.fromkeys(("y", "rlat", "northing", "projection_y_coordinate", "grid_latitude"), "Y"),
    **dict.fromkeys(("time", "times", "valid_time"), "T"),
    "z": "Z",
}
_ANONYMOUS = re.compile(r"(phony_dim|_zdim|_Anonymous_Dim|fakeDim)_?\d+")  # Libraries make these up.
_DURATION = re.compile("day|hour|minute|second")


def text_of(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else ""


def referred_to(attributes: Iterable[Mapping[str, Any]]) -> set[str]:
    """The variables that others name as their coordinates, bounds or projection."""
    texts = (text_of(each.get(key)) for each in attributes for key in REFERRING_ATTRIBUTES)
    return {word.rstrip(":") for text in texts for word in text.split()}


def _number(attributes: Mapping[str, Any], key: str) -> Any:
    if (given := attributes.get(key)) is None:
        return None
    values = np.ravel(given)
    if values.size != 1 or values.dtype.kind not in "iuf":
        raise Refused(f"its {key} is not one number. Correct it, or pass unpack=False")
    return values[0]


@functools.lru_cache(256, typed=True)
def _as_element(value: float, stored: np.dtype[Any], dtype: np.dtype[Any]) -> float | None:
    """A fill keeps the file's signedness. JSON and double attributes only approximate a float32."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for candidate in (dtype, stored):
            cast = np.asarray(value).astype(candidate)
            if cast.item() == value or (dtype.kind == "f" and np.isfinite(cast)):
                return cast.view(dtype).item()  # type: ignore[no-any-return]
    return None


def _elements(given: Any, stored: np.dtype[Any], dtype: np.dtype[Any]) -> list[float]:
    """Those that an element can equal. NaN needs no mask."""
    if given is None or (values := np.ravel(given)).dtype.kind not in "iuf":
        return []
    found = (_as_element(value, stored, dtype) for value in values.tolist() if value == value)
    return [value for value in found if value is not None]


def _packed(stored: np.dtype[Any], attributes: Mapping[str, Any], is_netcdf: bool) -> Values:
    dtype, unsigned = stored, text_of(attributes.get("_Unsigned"))
    if stored.kind in "iu" and unsigned in ("true", "false"):
        dtype = np.dtype(f"{'u' if unsigned == 'true' else 'i'}{stored.itemsize}")
    meant = "" if dtype == stored else dtype.name
    if stored == "i1" and text_of(attributes.get("dtype")) == "bool":
        meant = "bool"
    scale, offset = _number(attributes, "scale_factor"), _number(attributes, "add_offset")
    single = scale is not None and scale.dtype.itemsize == 4 and scale.dtype.kind == "f"
    if single and offset is not None:
        single = offset.dtype == scale.dtype and not (dtype.kind in "iu" and dtype.itemsize == 4)
    fill = attributes.get("_FillValue")
    missing = _elements(fill, stored, dtype) + _elements(attributes.get("missing_value"), dtype, dtype)
    default = (
        _DEFAULT_FILLS.get(type_name(stored)) if is_netcdf and fill is None and dtype == stored else None
    )
    return Values(
        meant,
        (1.0 if scale is None else float(scale), -0.0 if offset is None else float(offset)),
        single,
        missing=tuple(dict.fromkeys(missing)),
        nodata=tuple(_elements(default, stored, dtype)),
    )


@functools.cache
def _unpacked(dtype: str, is_netcdf: bool) -> Values:
    return _packed(np.dtype(dtype), {}, is_netcdf)


class Header(NamedTuple):
    dimensions: tuple[str, ...]  # Each by the name that its coordinate would have, or empty.
    attributes: Mapping[str, Any]
    follows_cf: bool = True  # Else its usual reader ignores scales and fill values.
    is_netcdf: bool = False


def _values(header: Header, dtype: str) -> Values:
    found = Values()
    if header.follows_cf and dtype.startswith(("int", "uint", "float")):
        try:
            if _PACKING_ATTRIBUTES.isdisjoint(header.attributes):
                found = _unpacked(dtype, header.is_netcdf)
            else:
                found = _packed(np.dtype(dtype), header.attributes, header.is_netcdf)
        except Refused as error:
            found = Values(problem=str(error))
    units = text_of(header.attributes.get("units")).strip()
    calendar = text_of(header.attributes.get("calendar")).lower() if " since " in units else ""
    return found._replace(units=units, calendar=calendar) if units else found


def _axis_without_coordinate(name: str, attributes: Mapping[str, Any]) -> Axis:
    units = text_of(attributes.get("units")).strip()
    if " since " in units:
        return Axis(name, "T", units, text_of(attributes.get("calendar")).lower())
    role = _ROLES.get(name.lower(), "")
    if not role and attributes:
        said = text_of(attributes.get("axis")).upper()
        role = _ROLES.get(text_of(attributes.get("standard_name")), said if said in ("X", "Y", "T") else "")
    if direction := re.fullmatch(r"degrees?_?(?:(n|north)|e|east)", units.lower()):
        return Axis(name, "Y" if direction[1] else "X", DEGREES)
    in_degrees = units.lower().startswith("deg") or (not units and name.lower() in _GEOGRAPHIC)
    return Axis(name, role, DEGREES if in_degrees else units)


def _rank_as_time(found: tuple[str, Header]) -> tuple[bool, str]:
    """The time at which a forecast holds comes before that at which it was made."""
    path, header = found
    meaning = text_of(header.attributes.get("standard_name")) or posixpath.basename(path)
    return meaning == "forecast_reference_time", path


def _grid_mapping(header: Header) -> str:
    """Of several, each with its coordinates as in "wgs84: lat lon osgb: x y", that of the dimensions."""
    said = text_of(header.attributes.get("grid_mapping")).strip()
    if ":" in said:
        dimensions = set(map(posixpath.basename, header.dimensions))
        listed = re.findall(r"([^\s:]+):((?:\s+[^\s:]+(?!\S))*)", said)
        return next((name for name, axes in listed if dimensions.intersection(axes.split())), "")
    # rioxarray names its variable among the coordinates when xarray has lost the attribute.
    if not said and "spatial_ref" in text_of(header.attributes.get("coordinates")).split():
        return "spatial_ref"
    return said


@functools.lru_cache(64)
def _shared(axis: Axis) -> Axis:
    """Thousands of files have the same coordinates, which are then held and hashed once."""
    return axis


class Variables(Container):
    """A file whose arrays have dimensions and attributes."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._axes: dict[tuple[str, int], Axis] = {}

    def header(self, name: str) -> Header | None:
        """None if there is no such variable."""
        raise NotImplementedError

    def read(self, name: str) -> NDArray[Any]:
        """A coordinate's stored values. Raises LookupError if there is none."""
        return read_whole(self.describe(name))

    def labels(self, name: str, length: int) -> list[str]:
        """A coordinate that is text. Empty for any other."""
        return []

    def signature(self, name: str, like: Any) -> Any:
        """Equal for coordinates of equal stored values, and quick to find; or None.

        `like` is that of another file, or None if this one has been read.
        """
        stored = self.read(name)
        return stored.dtype, stored.tobytes()

    def places_of(self, name: str, word: str) -> Iterator[str]:
        """What a variable may mean by a word: a path, or a name in its group or the nearest above."""
        group = posixpath.dirname(name)
        yield posixpath.normpath(posixpath.join("/", group, word)).lstrip("/")
        while group.strip("/") and "/" not in word:
            yield posixpath.join(group := posixpath.dirname(group), word)

    def _named_by(self, name: str, word: str) -> tuple[str, Header] | None:
        return next(
            ((path, found) for path in self.places_of(name, word) if (found := self.header(path))), None
        )

    def dimensions(self, name: str) -> tuple[str, ...]:
        return tuple(map(posixpath.basename, header.dimensions)) if (header := self.header(name)) else ()

    def declare(self, name: str, described: Description, series: Series) -> Declared:
        header = self.header(name)
        assert header is not None
        values = _values(header, described.dtype)
        if len(header.dimensions) != len(described.shape):
            varies = header.attributes.get("sample_varying")  # As the_well says it.
            is_common = varies is not None and np.ravel(varies).tolist() == [False]
            return Declared(values=values, lacks_samples=is_common)
        axes = [
            self._axis(dimension, length, series)
            for dimension, length in zip(header.dimensions, described.shape)
        ]
        if axes and axes[0].role == "T" and not values.units and (time := self._bounded(header, name)):
            values = values._replace(units=time.units, calendar=time.calendar)
        if series.unread is not None:
            return Declared(tuple(axes), values=values)
        moment = self._add_auxiliary_times(name, header, described, axes)
        return Declared(tuple(axes), crs=self._crs(name, header), moment=moment, values=values)

    def _bounded(self, header: Header, name: str) -> Axis | None:
        """The time whose bounds a variable holds."""
        time = self.header(header.dimensions[0]) if name.endswith(("bnds", "bounds")) else None
        if time is None or text_of(time.attributes.get("bounds")) != posixpath.basename(name):
            return None
        return _axis_without_coordinate("", time.attributes)

    def _axis(self, dimension: str, length: int, series: Series) -> Axis:
        if (key := (dimension, length)) not in self._axes:
            self._axes[key] = self._as_before(dimension, length, series) or self._read_axis(
                dimension, length, series
            )
        return self._axes[key]

    def _as_before(self, dimension: str, length: int, series: Series) -> Axis | None:
        """Attributes are slow to read. Those of a coordinate with the same name and values say the same."""
        axis, known_length, signature = series.latest.get((type(self), dimension), (None, 0, None))
        with contextlib.suppress(Refused, FormatError, LookupError):
            if signature is None or (
                length == known_length and self.signature(dimension, signature) == signature
            ):
                return axis
        return None

    def _read_axis(self, dimension: str, length: int, series: Series) -> Axis:
        header, name = self.header(dimension) if dimension else None, posixpath.basename(dimension)
        own = tuple(map(posixpath.basename, header.dimensions)) if header else ()
        if own and name not in own:  # It only has the dimension's name.
            header = None
        axis = _axis_without_coordinate(
            "" if _ANONYMOUS.fullmatch(name) else name, header.attributes if header else {}
        )
        if name in (series.unread or ()):
            series.latest[type(self), dimension] = axis, length, None
        elif header:
            if len(own) == 1:  # Text may have a second, for its characters.
                axis = self._with_coordinate(axis, dimension, header, length)
            axis = _shared(axis if axis.data else self._with_labels(axis, dimension, length))
            # The same numbers may count otherwise in each file, as times and packed places do.
            is_time = axis.role == "T" or _DURATION.match(axis.units)
            is_absolute = not is_time and _SCALING_ATTRIBUTES.isdisjoint(header.attributes)
            if axis.data and is_absolute and (signature := self.signature(dimension, None)):
                series.latest[type(self), dimension] = axis, length, signature
        return axis

    def _with_labels(self, axis: Axis, name: str, length: int) -> Axis:
        with contextlib.suppress(Refused, FormatError):
            if 0 < length <= MAX_LABELS and len(labels := self.labels(name, length)) == length:
                return axis._replace(labels=tuple(label.strip("\0 ") for label in labels))
        return axis._replace(is_unreadable=True)

    def _with_coordinate(self, axis: Axis, name: str, header: Header, length: int) -> Axis:
        """One that is text, unreadable or unfinished declares nothing."""
        try:
            stored = self.read(name).ravel() if 0 < length <= MAX_COORDINATE_LENGTH else np.empty(0)
        except (Refused, FormatError):
            return axis
        if len(stored) != length or stored.dtype.kind not in "iuf" or stored.dtype.itemsize > 8:
            return axis
        values = _values(header, type_name(stored.dtype))
        stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
        stored = stored.view(values.dtype) if values.dtype else stored
        if values.problem or any(each in stored for each in (*values.missing, *values.nodata) if each):
            return axis
        if values.packing != UNSCALED:
            kind: Any = np.float32 if values.single and axis.role != "T" else np.float64
            stored = stored.astype(kind) * kind(values.packing[0]) + kind(values.packing[1])
        return axis.with_coordinate(stored) if np.isfinite(stored).all() else axis

    def _add_auxiliary_times(
        self, name: str, header: Header, described: Description, axes: list[Axis]
    ) -> Axis | None:
        """Those among its `coordinates`, if no dimension has times. Returns one that is a scalar."""
        if any(axis.role == "T" and axis.data for axis in axes):
            return None
        words = text_of(header.attributes.get("coordinates")).split()
        named = filter(None, (self._named_by(name, word) for word in words))
        moment = None
        for path, other in sorted(named, key=_rank_as_time, reverse=True):  # The last one counts.
            if (time := _axis_without_coordinate(posixpath.basename(path), other.attributes)).role != "T":
                continue
            if not other.dimensions:
                moment = self._with_coordinate(time, path, other, 1)
            elif len(other.dimensions) == 1 and other.dimensions[0] in header.dimensions:
                at = header.dimensions.index(other.dimensions[0])
                if axes[at].role in ("", "T"):  # The lines of a scan have times too, but stay lines.
                    time = self._with_coordinate(
                        time._replace(name=axes[at].name), path, other, described.shape[at]
                    )
                    axes[at] = time if time.data or not axes[at].data else axes[at]
        return moment if moment and moment.data else None

    def _crs(self, name: str, header: Header) -> Crs | None:
        if not (found := (mapping := _grid_mapping(header)) and self._named_by(name, mapping)):
            return None
        said = found[1].attributes
        wkt = text_of(said.get("crs_wkt", said.get("spatial_ref")))
        return crs_of(said, wkt, text_of(said.get("grid_mapping_name")).strip())
