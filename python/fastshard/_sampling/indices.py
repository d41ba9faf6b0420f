"""A pass as lists of indices, for whatever does not follow the plan itself."""

from __future__ import annotations

from collections.abc import Iterator

from .. import _native
from .._data.native_data import find_native
from .._data.samples import native_augment
from .cursor import Cursor, Pass


class Repeat(int):
    """An index that pads a batch. It keeps that meaning on its way through a framework's wrappers."""


def planned_batches(cursor: Cursor, current: Pass, *, native: bool = True) -> Iterator[list[int]]:
    """The indices of the batches that are left of a pass."""
    if current.plan is None:
        return
    reader = None
    if native and cursor.order.block_size and (data := find_native(cursor.order.dataset)):
        # Only the core knows the stored order in which block shuffle takes a subset.
        reader = _native.Loader(
            data.view, native_augment(None), batch_size=1, shuffle=True, block_size=1, threads=0, memory=2**62
        )
    for step in range(current.step, current.plan.steps):
        yield [Repeat(~index) if index < 0 else index for index in current.plan.batch(step, reader)]
