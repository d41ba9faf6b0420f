"""`raw_dtype`, `raw_shape` and `raw_offset`: what a header would have said."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from .._base import arguments as check


class Raw(NamedTuple):
    dtype: str
    big_endian: bool
    shape: tuple[int, ...] | None
    offset: int | None  # None if the type is only for untyped arrays, and every file must have a header.
    from_start: bool = False  # An offset of 0 was given, so that a WAV or llm.c header is data too.
    any_file: bool = False  # Each file's bytes are wanted, whatever its format.


BFLOAT16_BY_MANIFEST = Raw("bfloat16", False, None, None)


def _shape(value: Any) -> tuple[int, ...]:
    value = check.plain(value)
    extents = value if isinstance(value, (list, tuple)) else [value]
    return tuple(check.integer(extent, "Each extent of raw_shape", 1) for extent in extents)


class RawOptions:
    """Each is one value for all arrays, or a dict by array."""

    def __init__(
        self,
        raw_dtype: Any = None,
        raw_shape: Any = None,
        raw_offset: Any = None,
        sample_axis: object = 0,
    ) -> None:
        self._whole_files = sample_axis is None
        self._given = {"raw_dtype": raw_dtype, "raw_shape": raw_shape, "raw_offset": raw_offset}
        dicts = [value for value in self._given.values() if isinstance(value, Mapping)]
        for name in (None, *(key for keys in dicts for key in keys)):
            self.of(name)

    def _value(self, argument: str, name: str | None) -> Any:
        value = self._given[argument]
        return value.get(name) if isinstance(value, Mapping) else value

    def applies(self, name: str | None) -> bool:
        """Whether the files under a key of the source, or without one any files, may lack a header."""
        return self.of(name) is not None or (name is None and bool(self._given["raw_dtype"]))

    def of(self, name: str | None) -> Raw | None:
        dtype, shape, offset = (self._value(argument, name) for argument in self._given)
        if dtype is None:
            for argument in ("raw_shape", "raw_offset"):
                meant = self._given["raw_dtype"] is None or isinstance(self._given[argument], Mapping)
                if meant and self._value(argument, name) is not None:
                    which = "" if name is None else f" for the array {name!r}"
                    raise ValueError(f"{argument} needs raw_dtype{which}, the type of the files' elements.")
            return None
        raw = Raw(
            check.dtype_name(dtype, "raw_dtype"),
            getattr(dtype, "str", str(dtype)).startswith(">"),
            None if shape is None else _shape(shape),
            0 if offset is None else check.integer(offset, "raw_offset", 0),
            offset is not None and int(offset) == 0,
        )
        if not (self._whole_files and raw.dtype == "uint8" and shape is None and not raw.offset):
            return raw
        # One raw_dtype for all of a dict is not meant for the labels in a .npy file beside the videos.
        is_its_own = name is None or isinstance(self._given["raw_dtype"], Mapping)
        return raw._replace(from_start=True, any_file=is_its_own)

    def arguments_for(self, name: str | None) -> dict[str, Any]:
        """The options with which to open one array alone, under its key."""
        return {
            argument: {name: self._value(argument, name)} if isinstance(value, Mapping) else value
            for argument, value in (self._given.items() if self.of(name) else ())
        }

    def check_names(self, names: Collection[str | None]) -> None:
        for argument, value in self._given.items():
            for key in value if isinstance(value, Mapping) else ():
                if key is None or key not in names:
                    known = "does not name its arrays" if None in names else f"names {list(names)}"
                    raise ValueError(
                        f"{argument} names the array {key!r}, but source {known}. Use the keys of a "
                        "source that is a dict, or give one value for all files."
                    )
