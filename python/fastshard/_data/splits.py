"""Refuses to split a Mix, Weighted or Packed. Any sample may stand at any of its indices in some epoch."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any

import numpy as np
from torch.utils.data import Subset, SubsetRandomSampler, random_split

from .native_data import Composite, behind_wrappers, within

# The Subsets and samplers that loaders have been given, each with the dataset whose places it chooses.
_chosen: list[tuple[weakref.ref[Any], weakref.ref[Any]]] = []


def _refusal(mix: Any, how: str) -> ValueError:
    name = type(mix).__name__
    return ValueError(
        f"{how} would put the same samples on both sides, since an index of a {name} is a place in an epoch "
        f"and not a sample. Split the data first, and make a {name} of each side."
        + " For a shorter epoch, give it length=."
        * hasattr(mix, "shares")
    )


def refuse_random_split(mix: Any) -> None:
    """Call from `__len__`, which is all that a dataset hears of it."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_name == "__len__":
        frame = frame.f_back
    if frame is not None and frame.f_code is random_split.__code__:
        raise _refusal(mix, "random_split")


def _are_apart(first: Sequence[int], second: Sequence[int], size: int) -> bool:
    if not (len(first) and len(second)):
        return False
    if isinstance(first, range) and isinstance(second, range):  # They may be too long to spell out.
        ends = [sorted((each[0] % size, each[-1] % size)) for each in (first, second)]
        wraps = any((each[0] < 0) != (each[-1] < 0) for each in (first, second))
        return not wraps and (ends[0][1] < ends[1][0] or ends[1][1] < ends[0][0])
    first, second = (second, first) if isinstance(first, range) else (first, second)
    places = np.asarray(first) % size
    if isinstance(second, range):
        return not any(place in second or place - size in second for place in places.tolist())
    return not np.isin(places, np.asarray(second) % size).any()


def refuse_split(dataset: Any, samplers: Iterable[Any] = ()) -> None:
    """Call with a new loader's dataset. Raises if it takes other places of a mix than an earlier one."""
    choices: list[tuple[Any, Any]] = [
        (each, each.dataset) for each in within(dataset) if isinstance(each, Subset)
    ]
    choices += [(each, dataset) for each in samplers if isinstance(each, SubsetRandomSampler)]
    earlier: list[tuple[Any, Any]] = [(choice(), whole()) for choice, whole in _chosen]
    earlier = [(choice, whole) for choice, whole in earlier if choice is not None and whole is not None]
    ours, added = {id(choice) for choice, _ in choices}, []
    for choice, whole in choices:
        mix = next((each for each in behind_wrappers(whole) if isinstance(each, Composite)), None)
        if mix is None:
            continue
        for other, its_whole in earlier:
            if (
                its_whole is whole
                and id(other) not in ours
                and _are_apart(choice.indices, other.indices, len(whole))
            ):
                raise _refusal(mix, "Giving two loaders separate indices")
        added.append((choice, whole))
    kept = {id(choice): (choice, whole) for choice, whole in earlier + added}
    _chosen[:] = [(weakref.ref(choice), weakref.ref(whole)) for choice, whole in kept.values()]
