"""Copies samples of unequal length. A shuffle simply reads them in its order."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ... import _native
from ..._base.bfloat16 import BFLOAT16
from ..._data.fields import Info
from ..._data.samples import Samples, native_augment
from ..writer.rows import Arrays

_MOST_BATCH_BYTES = 64 << 20


def read_sequences(
    samples: Samples, names: list[str | None], *, seed: int | None, memory: int
) -> Iterator[tuple[Arrays, Arrays]]:
    """The rows of some samples end to end, and the lengths of those that vary. Shuffled, if given a seed."""
    for name, (_, shape) in zip(names, samples.types):
        if None in shape[1:]:
            example = samples.shards.find(name or "", "--array")["uneven"]
            raise ValueError(
                f"{example}. Shards hold only samples that differ along their first axis; read these in place"
            )
    divided = [at for at, (_, shape) in enumerate(samples.types) if shape]
    arrays = samples.arrays_read()
    shapes = [Info("shape", arrays[at] or None) for at in divided]
    measured = samples.variant(fields=[*samples.fields, *shapes], fingerprint=None)
    options: dict[str, Any] = {"threads": 1, "memory": memory, "collation": _native.Collation("joined")}
    alone = _native.Loader(measured.collection, native_augment(None), batch_size=1, **options)
    size = max(1, min(memory // 8, _MOST_BATCH_BYTES) // alone.describe()["batch_bytes"])
    order: dict[str, Any] = {"batch_size": size, "shuffle": seed is not None, "seed": seed or 0}
    loader = _native.Loader(measured.collection, native_augment(None), **order, **options)
    stream = loader.start(_native.Plan(samples=len(samples), **order))
    try:
        while batch := stream.next(True):
            values = batch[1]
            lengths = {names[at]: own[:, 0] for at, own in zip(divided, values[len(names) :])}
            rows = {
                name: (value.view(BFLOAT16) if dtype == "bfloat16" else value).reshape(
                    (int(lengths[name].sum()), *shape[1:]) if shape else value.shape
                )
                for name, value, (dtype, shape) in zip(names, values, samples.types)
            }
            yield rows, lengths
    finally:
        stream.close()
