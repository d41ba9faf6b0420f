"""What recognises data beyond its fingerprint, which knows only the sizes and first bytes of files.

A record has a digest for each array. Two are compared where both have one, so fields may come and go.
States and pickles keep records, so a digest may never change.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
from collections.abc import Iterable, Mapping

from .._files.formats import memory
from .._files.opened import OpenedSource

Record = dict[str, str]
_MOST_ARRAYS = 8
_PACKING = "packing"


def short_digest(value: object) -> str:
    """Of strings and integers, in lists and tuples."""
    return hashlib.blake2b(ascii(value).encode(), digest_size=6).hexdigest()


def record_of(sources: Iterable[OpenedSource], *, in_memory: bool) -> Record:
    """With `in_memory`, it covers arrays in memory too, as they are now."""
    values: dict[str, list[int]] = {}
    packings: dict[str, list[int]] = {}
    classes: list[int] = []
    for source in sources:
        classes += itertools.chain(*source.numbered)
        for name, stored in source.shards.contents().items():
            values.setdefault(name, []).append(stored)
            if name in source.opened.packings:
                packings.setdefault(name, []).append(source.opened.packings[name])
        for name, column in source.opened.columns.items():
            if column.digest:
                values.setdefault(name, []).append(column.digest)
        for key, arrays in source.memory.items() if in_memory else ():
            for array in arrays:
                with contextlib.suppress(ValueError):  # A state can be saved whatever has become of it.
                    array = memory.current(array)
                values.setdefault(key or "", []).append(memory.probed_digest(array))
    return {
        **_entries("content", values),
        **_entries(_PACKING, packings),
        **_entries("classes", {"": classes} if classes else {}),
    }


def _entries(kind: str, digests: Mapping[str, list[int]]) -> Record:
    names = sorted(digests)
    record = {
        f"{kind} of {name!a}" if name else kind: short_digest(digests[name]) for name in names[:_MOST_ARRAYS]
    }
    if len(names) > _MOST_ARRAYS:
        record[f"{kind} of the arrays #{short_digest(names)}"] = short_digest(sorted(digests.items()))
    return record


def differing(saved: Record | None, ours: Record | None, *, packing: bool = True) -> list[str]:
    """The entries that both have, and that differ."""
    both = [(key, digest, (ours or {}).get(key, digest)) for key, digest in (saved or {}).items()]
    return [key for key, then, now in both if then != now and (packing or not key.startswith(_PACKING))]
