"""The nesting of a sample: tuples and dicts of fields."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Union

from .. import _native
from .fields import AnyField, Field, Index, Info, Positions, is_about_batch

Fields = Union[AnyField, Sequence[Any], Mapping[Any, Any]]
_MAX_DEPTH = 16


def flatten(fields: Any, flat: list[AnyField], depth: int = 0) -> Any:
    """Appends the fields to `flat`, and returns their nesting with each replaced by its position."""
    if isinstance(fields, (Field, Index, Info, Positions)):
        flat.append(fields)
        return len(flat) - 1
    if depth == _MAX_DEPTH:
        raise ValueError(f"fields is nested more than {_MAX_DEPTH} deep. Flatten it.")
    if isinstance(fields, Mapping) and fields:
        return {key: flatten(value, flat, depth + 1) for key, value in fields.items()}
    if isinstance(fields, (list, tuple)) and fields:
        items = [flatten(item, flat, depth + 1) for item in fields]
        return type(fields)(*items) if hasattr(fields, "_fields") else tuple(items)
    raise TypeError(
        "fields must be a Field, Index, Info or Positions, or a non-empty sequence or dict of those, "
        f"got {fields!r}."
    )


def single(fields: Sequence[AnyField], values: Sequence[Any]) -> list[Any]:
    """From a batch of one."""
    return [value if is_about_batch(field) else value[0, ...] for field, value in zip(fields, values)]


def nest(structure: Any, values: Sequence[Any], sequence: type = tuple) -> Any:
    """The reverse. torch's collation turns plain tuples into lists, so a batch passes `list`."""
    return _native.nest(structure, values, sequence is list)
