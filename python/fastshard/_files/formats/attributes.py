"""An attribute as a small array: "@max" is the file's, and "image@max" that array's or group's."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from .declared import Declared, Values
from .description import Container, Description, Refused, contiguous

_MAX_NUMBERS = 1 << 20


def _step_into(value: Any, path: str) -> Any:
    """Slashes lead into JSON's objects and lists, whose keys may have slashes too."""
    if isinstance(value, list):
        value = {str(at): each for at, each in enumerate(value)}
    if not isinstance(value, Mapping) or path in value:
        return value[path] if isinstance(value, Mapping) else None
    splits = ((path[: slash.start()], path[slash.end() :]) for slash in re.finditer("/", path))
    return next((_step_into(value[key], rest) for key, rest in splits if key in value), None)


def attributes_of(container: Container, owner: str) -> Mapping[str, Any]:
    found: Mapping[str, Any] = container.attributes(owner) if hasattr(container, "attributes") else {}
    return found


def _value_of(container: Container, name: str) -> Any:
    owner, sign, path = name.partition("@")
    return _step_into(attributes_of(container, owner), path) if sign else None


def has_member(container: Container, name: str) -> bool:
    """An array or an attribute."""
    return _value_of(container, name) is not None or container.has(name)


def describe_attribute(container: Container, name: str) -> Description | None:
    """None if the name is not that of an attribute."""
    if (value := _value_of(container, name)) is None:
        return None
    try:
        values = np.array(value)
    except ValueError:
        values = np.array(None)
    if values.dtype.kind not in "biuf" or not 0 < values.size <= _MAX_NUMBERS:
        inner = f", but has {list(value)[:20]}. Add one, after a slash" if isinstance(value, dict) else ""
        raise Refused(f"it is no number, or list of up to 2^20{inner}")
    if values.shape == (1,) and isinstance(value, np.ndarray):  # NetCDF has no other scalars.
        values = values.reshape(())
    values = values.astype(values.dtype.newbyteorder("="), order="C")
    described = contiguous(container.path, values.dtype, values.shape)
    described.memory, described.declared = values, Declared(values=Values(type_choice="file"))
    return described


def is_attribute(name: str, described: Description) -> bool:
    """An array's own name may have that sign too."""
    return "@" in name and described.memory is not None and described.declared.values.type_choice == "file"
