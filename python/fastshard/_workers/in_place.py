"""A field that `map` has passed on, or changed in place, is a batch already and needs no stacking."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import torch

from .sharing import LEAST_BYTES, is_plain


class InPlace:
    """For one batch."""

    def __init__(self) -> None:
        self._fields: dict[int, tuple[torch.Tensor, weakref.ref[Any]]] = {}  # By address.
        self._found: list[tuple[torch.Tensor, weakref.ref[Any]]] = []

    def watched(self, field: Any) -> Any:
        """What to take the samples from. It has a storage of its own, which shows whether any is kept."""
        if not isinstance(field, torch.Tensor) or field.nbytes < LEAST_BYTES:
            return field
        memory = field.view(-1).view(torch.uint8).numpy()
        self._fields[field.data_ptr()] = field, weakref.ref(memory)
        return torch.from_numpy(memory).view(field.dtype).view(field.shape)

    def __bool__(self) -> bool:
        return bool(self._fields)

    def whole_of(self, rows: Sequence[Any]) -> torch.Tensor | None:
        """The field that has just these rows, if there is one."""
        start = rows[0].data_ptr()
        if start not in self._fields:
            return None
        field, views = self._fields.pop(start)
        if len(field) != len(rows):
            return None
        form, size = (field.dtype, field.shape[1:], True), field.nbytes // len(rows)
        for at, row in enumerate(rows):
            if (
                not is_plain(row)
                or (row.dtype, row.shape, row.is_contiguous()) != form
                or row.data_ptr() != start + at * size
            ):
                return None
        self._found.append((field.detach(), views))
        return self._found[-1][0]

    def settle(self) -> list[torch.Tensor]:
        """Once the samples are dropped: copies what `map` has kept a view of, and returns the rest."""
        own = []
        for batch, views in self._found:
            if views() is None:
                own.append(batch)
            else:
                batch.data = batch.clone()
        return own
