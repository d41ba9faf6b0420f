"""Checks that turn an argument into a plain value, or into an error that names it."""

from __future__ import annotations

import operator
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

_LARGEST = 2**62
_DTYPES = {
    "bool",
    "bfloat16",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128"),
}


def integer(value: Any, argument: str, lowest: int = -_LARGEST, highest: int = _LARGEST) -> int:
    try:
        if isinstance(value, (bool, np.bool_)):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{argument} must be an integer, got {value!r}.") from None
    if not lowest <= number <= highest:
        bound = f"at least {lowest}" if number < lowest else f"at most {highest}"
        raise ValueError(f"{argument} must be {bound}, got {number}.")
    return number


def flag(value: Any, argument: str) -> bool:
    if not isinstance(value, (int, np.integer, np.bool_)) or value not in (0, 1):
        raise TypeError(f"{argument} must be True or False, got {value!r}.")
    return bool(value)


def choice(value: Any, argument: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{argument} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
    return value


def plain(value: Any) -> Any:
    """An array or tensor as lists and numbers; anything else as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


def size(value: Any, argument: str) -> tuple[int, int]:
    value = plain(value)
    sides = value if isinstance(value, (list, tuple)) else (value, value)
    if len(sides) != 2:
        raise ValueError(f"{argument} must be one number or (height, width), got {value!r}.")
    return integer(sides[0], argument, 1), integer(sides[1], argument, 1)


def dtype_name(value: Any, argument: str) -> str:
    """The name of a torch or NumPy type, which may be given by name."""
    name = str(value).removeprefix("torch.")
    if name not in _DTYPES:
        try:
            name = np.dtype(value).name
        except (TypeError, ValueError, SyntaxError):
            raise TypeError(f"{argument} must be a torch or NumPy dtype, got {value!r}.") from None
    if name not in _DTYPES:
        raise ValueError(f"{argument} must be one of {', '.join(sorted(_DTYPES))}, got {value!r}.")
    return name


def pickle_version(found: int, newest: int, what: str) -> None:
    if found > newest:
        raise ValueError(
            f"This {what} was pickled in version {found}, and this fastshard reads up to {newest}. "
            "Upgrade fastshard."
        )


def warn(message: str) -> None:
    """Warns at the user's line, however deep in the package the cause was found."""
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
