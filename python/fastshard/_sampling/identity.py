"""What a state knows of its data, beyond the fingerprint."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from torch.utils.data import Subset

from .._base import arguments as check
from .._data import content
from .._data.dataset import Dataset
from .._data.fields import names_read
from .._data.native_data import behind_wrappers, leaves_within
from .order import Order
from .state import Identity

_QUOTED = 3
_PROBED_INDICES = 256


def _probed_indices(subset: Subset[Any]) -> list[int | str]:
    indices = getattr(subset, "indices", ())
    probed = (indices[at] for at in range(0, len(indices), len(indices) // _PROBED_INDICES + 1))
    return [len(indices), *(each for each in map(check.plain, probed) if type(each) in (int, str))]


def _record_within(dataset: Any) -> content.Record:
    """Of a dataset that the core does not serve. The keys count what was found, since a wrapper may open a
    dataset only when it is first read."""
    found = list(behind_wrappers(dataset))
    leaves = [each._samples for each in found if isinstance(each, Dataset) and hasattr(each, "_samples")]
    record = content.record_of((leaf.source for leaf in leaves), in_memory=True)
    if leaves:
        record["layout"] = content.short_digest([leaf.fingerprint for leaf in leaves])
    record = {f"{key} in {len(leaves)} of its datasets": digest for key, digest in record.items()}
    if subsets := [_probed_indices(each) for each in found if isinstance(each, Subset)]:
        record[f"choice of indices in {len(subsets)} of its subsets"] = content.short_digest(subsets)
    return record


def with_content(identity: Identity, order: Order) -> Identity:
    leaves = leaves_within(order.dataset)
    if identity.data:
        record = content.record_of((leaf.source for leaf in leaves), in_memory=True)
    else:
        record = _record_within(order.dataset)
    corrections = list(dict.fromkeys(each for leaf in leaves for each in leaf.corrections))
    return replace(
        identity,
        content=record or None,
        together=order.together(),
        budget=order.describe_budget(),
        corrections=content.short_digest(sorted(corrections)) if corrections else None,
        fields=content.short_digest([list(map(names_read, leaf.fields)) for leaf in leaves]),
        quoted=tuple(corrections[:_QUOTED]),
    )
