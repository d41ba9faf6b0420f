"""What a state knows of its data, beyond the fingerprint."""

from __future__ import annotations

from dataclasses import replace

from .._data import content
from .._data.fields import names_read
from .._data.native_data import leaves_within
from .order import Order
from .state import Identity

_QUOTED = 3


def with_content(identity: Identity, order: Order) -> Identity:
    leaves = leaves_within(order.dataset)
    record = content.record_of((leaf.source for leaf in leaves), in_memory=True) if identity.data else {}
    corrections = list(dict.fromkeys(each for leaf in leaves for each in leaf.corrections))
    return replace(
        identity,
        content=record or None,
        together=order.together(),
        corrections=content.short_digest(sorted(corrections)) if corrections else None,
        fields=content.short_digest([list(map(names_read, leaf.fields)) for leaf in leaves]),
        quoted=tuple(corrections[:_QUOTED]),
    )
