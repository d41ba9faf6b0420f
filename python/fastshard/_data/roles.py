"""What a field's tensor needs in a batch, so that it is collated rightly after passing through other code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .fields import AnyField, Field, Info, is_about_batch

_ATTRIBUTE = "_fastshard_role"


class Role(NamedTuple):
    axes: tuple[int, ...] = ()  # Those along which it is padded or joined.
    blank: float = 0
    total: str = ""  # "offsets" or "longest", if it is that Info.
    text: str = ""  # As a Description's.


class Longest(int):
    """Info("longest") of one sample or packed row."""

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def role_of(field: AnyField, open_axes: int, text: str = "") -> Role:
    """`open_axes` has a bit for each."""
    return Role(
        tuple(axis for axis in range(open_axes.bit_length()) if open_axes >> axis & 1),
        field.blank if isinstance(field, Field) else 0,
        field.what if isinstance(field, Info) and is_about_batch(field) else "",
        text,
    )


def with_roles(values: Sequence[Any], roles: Sequence[Role]) -> list[Any]:
    """A plain tuple, since a tensor's attributes are saved with it."""
    marked = list(values)
    for at, role in enumerate(roles):
        if role.total == "longest":
            marked[at] = Longest(marked[at])
        elif any(role):
            setattr(marked[at], _ATTRIBUTE, tuple(role))
    return marked


def role_in(value: Any) -> Role | None:
    found = getattr(value, _ATTRIBUTE, None)
    return Role(total="longest") if type(value) is Longest else found and Role(*found)
