"""Keeps in a .npy copy what its source declares, as far as bare numbers can say it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..._base.arguments import warn
from ..._base.bfloat16 import BFLOAT16
from ..._data.samples import Samples
from ..._files.formats import kind_of
from ..._files.meaning.times import rows_after_gaps
from .shuffle import Batch

Types = Mapping["str | None", np.dtype[Any]]


def labels_among(samples: Samples, wanted: Types) -> list[str]:
    """The arrays that are stored and wanted as integers, but that a fill value makes floats."""
    supplies = samples.source.opened.supplies
    stored = {names[0] for (names, _), supply in supplies.items() if supply.are_labels}
    return [
        name
        for name, (dtype, _) in zip(samples.arrays_read(), samples.types)
        if name in stored and "float" in dtype and wanted.get(name or None, np.dtype("f4")).kind in "iub"
    ]


def uneven_sounds(samples: Samples) -> list[str]:
    """Shards hold only samples that differ along their first axis, so these must be turned."""
    return [
        name
        for name, (_, shape) in zip(samples.arrays_read(), samples.types)
        if None in shape[1:] and kind_of(samples.files[samples.source.key_of(name)][0]) == "WAV"
    ]


def with_nan(samples: Samples, wanted: Types) -> tuple[Samples, dict[str | None, set[float]]]:
    """Floats get NaN for what is missing. Also gives the missing values that stay numbers, by array."""
    places, kept = set(), {}
    for at, (name, (dtype, _)) in enumerate(zip(samples.arrays_read(), samples.types)):
        nodata, target = samples.source.opened.nodata.get(name, set()), wanted.get(name or None)
        is_float = "float" in dtype if target is None else target.kind == "f" or target == BFLOAT16
        if is_float and 0 not in nodata:  # To most fields, a declared 0 is a number.
            places.add(at)
        elif nodata:
            kept[name or None] = nodata
    return samples.with_nan(places & samples.hiding_missing()), kept


def warn_of_any(unseen: dict[str | None, set[float]], batch: Batch) -> None:
    """Takes the arrays that it has warned of out of `unseen`."""
    for name, values in list(unseen.items()):
        if found := sorted(value for value in values if (batch[name] == value).any()):
            del unseen[name]
            warn(
                f"{repr(name) if name else 'the source'} declares that {found[0]} is missing, which .npy "
                f"files cannot say; read the copy with Field(nodata={found[0]})"
            )


def watching_for(nodata: Mapping[str | None, set[float]], batches: Iterable[Batch]) -> Iterator[Batch]:
    unseen = dict(nodata)
    for batch in batches:
        warn_of_any(unseen, batch)
        yield batch


def gaps_in_time(samples: Samples) -> set[int]:
    """The rows before which steps are missing."""
    if not samples.source.request.follows("time") or not samples.shards.contents():
        return set()
    return {row for array in samples.source.decisions() for row in rows_after_gaps(array)}
