"""A table's text. The core carries it as bytes of unequal length, which become objects only at the end."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from .._base.errors import FormatError
from .._files.formats.columns.elements import NULL_TEXT
from .roles import Role

_from_json = json.JSONDecoder(strict=False).decode


def _decoded(value: Any, kind: str) -> Any:
    if value.ndim > 1:
        return [_decoded(row, kind) for row in value]
    data = value.numpy().tobytes()
    if kind == "bytes":
        return data
    try:
        return _from_json(data.decode()) if kind == "json" else None if data == NULL_TEXT else data.decode()
    except ValueError as error:
        raise FormatError(
            f"The text {data[:60]!r} is not valid UTF-8 or JSON ({error}). Copy the files again, or write "
            "them as UTF-8."
        ) from None


def with_text(values: Sequence[Any], roles: Sequence[Role]) -> list[Any]:
    """`values` are one sample's."""
    return [_decoded(value, role.text) if role.text else value for value, role in zip(values, roles)]
