"""`statistics`: its arguments, and the exchange between ranks. The core does the sums."""

from __future__ import annotations

import json
import math
import numbers
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._base import arguments as check
from .._base.bfloat16 import to_bfloat16, widened
from .._data.fields import Field
from .._data.samples import Samples
from .._files.reading import default_memory
from .._system import agreement, resources
from .._system.ranks import Placement, find_placement, horovod, torch_distributed
from .summary import FieldStatistics, Statistics

__all__ = ["Statistics", "statistics", "summarise"]


def _names(structure: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(structure, int):
        yield ".".join(path) or "0"
    else:
        for key, item in structure.items() if isinstance(structure, dict) else enumerate(structure):
            yield from _names(item, (*path, str(key)))


def _by_field(keys: Iterable[Any], names: list[str], argument: str) -> list[int]:
    positions = []
    for key in keys:
        if str(key) in names:
            positions.append(names.index(str(key)))
        elif type(key) is int and -len(names) <= key < len(names):
            positions.append(key % len(names))
        else:
            raise ValueError(f"{argument} names the field {key!r}, but there are only {names}")
    return positions


def _nodata_as_stored(value: Any, dtype: str) -> float:
    """In float32 data, -9999.9 is another number than in Python."""
    value = check.plain(value)
    if not isinstance(value, numbers.Real):
        raise TypeError(f"nodata must be a number, or a dict of numbers by field, got {value!r}")
    wanted = np.array([float(value)])
    with np.errstate(over="ignore"):
        stored = widened(to_bfloat16(wanted)) if dtype == "bfloat16" else wanted
        stored = stored.astype(dtype) if dtype.startswith("float") else stored
    if np.isinf(stored[0]) != np.isinf(wanted[0]):
        return math.nan  # The type cannot hold it.
    return float(stored[0] if "float" in dtype or wanted[0].is_integer() else math.nan)


def _skipped(leaves: list[Samples], names: list[str], nodata: Any) -> dict[int, Any]:
    stored = [n for n, field in enumerate(leaves[0].fields) if isinstance(field, Field)]
    if isinstance(nodata, Mapping):
        skipped = dict(zip(_by_field(nodata, names, "nodata"), nodata.values()))
    else:
        skipped = dict.fromkeys(() if nodata is None else stored, nodata)
    for position in skipped:
        for field in (leaf.fields[position] for leaf in leaves):
            if isinstance(field, Field) and (field.mean or field.std):
                raise ValueError(
                    f"the field {names[position]!r} is normalised, which changes its nodata value; "
                    "compute statistics without mean and std"
                )
            if isinstance(field, Field) and (field.log or field.clip or field.remap or field.resize):
                raise ValueError(
                    f"the field {names[position]!r} transforms its values, which changes its nodata value; "
                    "give it Field(nodata=) instead"
                )
    return skipped


def _labelled(leaf: Samples, names: list[str], labels: Any) -> list[int]:
    if labels is True:
        stored = [n for n, field in enumerate(leaf.fields) if isinstance(field, Field)]
        return [n for n in stored if "float" not in leaf.types[n][0]] or stored
    if labels is False or labels is None:
        return []
    return _by_field([labels] if isinstance(labels, (str, int)) else labels, names, "labels")


def _with_nan(leaves: list[Samples], labelled: list[int]) -> dict[Samples, Samples]:
    """For each part, one in which nothing that is missing is a number. Labels are all counted."""
    places = {leaf: leaf.hiding_missing() - set(labelled) for leaf in leaves}
    found = {leaf: leaf.with_nan(places[leaf]) for leaf in leaves}
    types = zip(*(leaf.types for leaf in found.values()))
    unlike = [n for n, own in enumerate(types) if len({dtype for dtype, _ in own}) > 1]
    return {leaf: leaf.with_nan(places[leaf], unlike) for leaf in leaves} if unlike else found


def _finish(moments: NDArray[np.float64], labels: dict[int, int] | None) -> FieldStatistics:
    count, mean, squares, low, high = moments.T
    with np.errstate(invalid="ignore", divide="ignore"):
        infinite = np.isinf(low) | np.isinf(high)  # As NumPy: an infinite mean, or none if both signs occur.
        mean = np.where(infinite, low + high, mean)
        std = np.where(infinite, np.nan, np.sqrt(squares / count))
    low, high = (np.where(count > 0, bound, np.nan) for bound in (low, high))
    return FieldStatistics(mean, std, low, high, count.astype(np.int64), labels)


def _exchange(compute: Callable[[], Any], placement: Placement) -> list[Any]:
    """Every rank's result. A rank that fails still answers, or the others would wait for ever."""
    failure = None
    try:
        channels, moments, labels = compute()
        message = [channels, moments.tolist(), labels]
    except (OSError, ValueError, MemoryError) as error:
        failure, message = error, [f"rank {placement.rank} failed: {error}"]
    replies = [json.loads(reply) for reply in agreement.all_gather(json.dumps(message).encode(), placement)]
    if failure is not None:
        raise failure
    for reply in replies:
        if len(reply) == 1:
            raise RuntimeError(f"statistics: {reply[0]}")
    return replies


def summarise(
    leaves: list[Samples],
    collection_of: Callable[[dict[Samples, Samples]], _native.Collection],
    *,
    nodata: Any = None,
    labels: Any = False,
    joint: bool = False,
    num_workers: int | None = None,
    distributed: bool = False,
    progress: Callable[[int], object] = lambda _: None,
) -> Statistics:
    """`collection_of` gives the samples to count, with substitutes for the leaves."""
    leaves[0].refuse_text("statistics are of")
    names = list(_names(leaves[0].structure))
    if len(set(names)) < len(names):
        raise ValueError(f"the fields' keys must differ as text, got {names}")
    skipped, labelled = _skipped(leaves, names, nodata), _labelled(leaves[0], names, labels)
    substitutes = _with_nan(leaves, labelled)
    collection, leaves = collection_of(substitutes), [substitutes[leaf] for leaf in leaves]
    fields = [
        (_nodata_as_stored(skipped.get(n, math.nan), dtype), n in labelled)
        for n, (dtype, _) in enumerate(leaves[0].types)
    ]
    placement = find_placement() if distributed else find_placement(0, 1)
    threads = resources.cpu_share(placement) if distributed else resources.usable_cpus()
    if num_workers is not None:
        threads = min(check.integer(num_workers, "num_workers", 0), resources.usable_cpus())

    def compute() -> Any:
        memory = default_memory(placement.local_size)
        return _native.summarise(
            collection, fields, threads, memory, placement.rank, placement.world_size, joint, progress
        )

    if placement.world_size == 1:
        shares = [compute()]
    elif torch_distributed() is None and horovod() is None:
        raise RuntimeError(
            "distributed=True needs torch.distributed.init_process_group() or hvd.init() first"
        )
    else:
        facts = {
            "data": collection.fingerprint(),
            "fields": repr(leaves[0].fields),
            "nodata and labels": fields,
        }
        agreement.check_agreement({**facts, "joint": joint}, placement)
        shares = _exchange(compute, placement)

    channels = shares[0][0]
    sections = np.concatenate([np.reshape(moments, (-1, 5)) for _, moments, _ in shares])
    merged = np.split(_native.merge_sections(sections, sum(channels)), np.cumsum(channels)[:-1])
    results = {}
    for n, name in enumerate(names):
        totals: Counter[int] = Counter()
        for _, _, counts in shares:
            totals.update({int(label): times for label, times in counts[n].items()})
        results[name] = _finish(merged[n], dict(sorted(totals.items())) if fields[n][1] else None)
    return Statistics(results, len(collection))


def statistics(
    dataset: Any,
    *,
    nodata: float | Mapping[Any, float] | None = None,
    labels: bool | int | str | Iterable[int | str] = False,
    joint: bool = False,
    num_workers: int | None = None,
    distributed: bool = False,
) -> Statistics:
    """Each output channel's `mean`, `std`, `min`, `max` and `count`, in one pass that skips what is missing.

    Sums are in float64, and no bit depends on the number of threads or ranks. `std` divides by `count` and
    infinities are kept, as in NumPy. Complex fields are refused.

    A stored element counts once for each field, however tiles and windows overlap, and padding never. But
    whole rows count each time that a Subset or ConcatDataset repeats them, and two Dataset objects count
    apart even on the same files. A resized value counts if the stored element under its centre does, and
    next to padding may be blended with it, which pad="edge" avoids. A drawn step is that of `dataset[i]`.
    Tiles or windows that are out of stored order are sorted first, in 24 bytes a sample.

    Args:
        dataset: A `Dataset`, or a `Subset`, `ConcatDataset`, `Mix` or `Weighted` of them. Those two, and
            random `Patches`, count the samples of an unshuffled epoch 0, each as often as it comes. A
            `Packed` has the figures of its dataset.
        nodata: Another value to skip: one for all fields, or a dict by field.
        labels: The keys or positions of fields in which to count each value. True chooses the integer
            fields, or all if there are none. Labels are whole numbers below 2^53, at most 2^20 different.
        joint: Count a pixel, voxel or step only where every channel of every field that has those axes is
            neither NaN nor `nodata`. Axes are matched by their letters, and need the same sizes. A field
            also masks those with more axes, as labels of (H, W) do every frame of (T, C, H, W). Fields with
            no axis but C mask each other row by row, and no others.
        num_workers: Threads. By default, all the CPUs that this process may use.
        distributed: Share the work through torch.distributed or Horovod. Every rank must make this call,
            and gets the whole result.
    """
    # These import torch, which `fastshard stats` does without.
    from .._data.native_data import find_native, follow_edits
    from .._data.packed import Packed

    dataset = dataset.dataset if type(dataset) is Packed else dataset
    follow_edits(dataset)
    data = find_native(dataset)
    if data is None:
        raise TypeError(
            "statistics needs a fastshard.Dataset without a __getitem__ of its own, or a Subset or "
            f"ConcatDataset of alike ones, or a Mix or Weighted of those; got {type(dataset).__name__}"
        )
    return summarise(
        data.leaves,
        lambda substitutes: (find_native(dataset, substitutes) or data).collection,
        nodata=nodata,
        labels=labels,
        joint=check.flag(joint, "joint"),
        num_workers=num_workers,
        distributed=check.flag(distributed, "distributed"),
    )
