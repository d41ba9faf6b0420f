"""Refuses arrays of sound that go together sample by sample, but differ in rate or scale."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from .._files.meaning.arrays import overlaps
from .._files.meaning.request import Conflict
from .definition import Definition
from .fields import Augments, Field, names_read

_RESAMPLE = "Resample them alike, as with `sox IN -r RATE OUT`, or name one as grid to align them by time"


class _Sound(NamedTuple):
    name: str
    rate: int
    kind: str  # Of its samples. Full scale is an integer type's range, and 1 for all floats.


def _sounds(definition: Definition, names: Iterable[str]) -> list[_Sound]:
    """Those among the arrays, unless there is nothing to compare."""
    source, names = definition.source, list(dict.fromkeys(names))
    if len(names) < 2 or not source.request.follows("units"):
        return []
    arrays = (definition.shards.find(name, "Field") for name in names)
    return [
        _Sound(array["name"], rate, "floats" if "float" in array["dtype"] else array["dtype"])
        for array in arrays
        if (rate := source.rate_of(array["name"]))
    ]


def _refuse_other_rates(sounds: list[_Sound], joined: str) -> None:
    for other in (each for each in sounds if each.rate != sounds[0].rate):
        raise Conflict(
            f"{sounds[0].name!r} is sound at {sounds[0].rate} Hz and {other.name!r} at {other.rate} Hz, so "
            f"{joined} would pair samples of different times.",
            _RESAMPLE,
            "units",
        )


def _refuse_other_scales(sounds: list[_Sound]) -> None:
    for other in (each for each in sounds if each.kind != sounds[0].kind):
        raise Conflict(
            f"A field stacks {sounds[0].name!r}, which is sound in {sounds[0].kind}, and {other.name!r} in "
            f"{other.kind}, whose full scale is another.",
            "Give each a field with its own std, or convert them alike, as with `sox IN -b BITS OUT`",
            "units",
        )


def _refuse_other_durations(definition: Definition, sounds: list[_Sound]) -> None:
    """A grid stretches its arrays to equal extents."""
    rates = {sound.name: sound.rate for sound in sounds}
    arrays = [array for array in definition.source.decisions() if array.name in rates]
    for first, second in itertools.product(arrays[:1], arrays[1:]):
        for pair in overlaps(first, second):
            ours = pair.first.stored.shape[-1] / rates[first.name]
            theirs = pair.second.stored.shape[-1] / rates[second.name]
            is_file = pair.first.stored.one_sample and pair.second.stored.one_sample
            if is_file and abs(ours - theirs) * min(rates[first.name], rates[second.name]) > 1.001:
                raise Conflict(
                    f"{first.place(pair.first)} lasts {ours:.6g} s and {second.place(pair.second)} "
                    f"{theirs:.6g} s, so grid would stretch one of them.",
                    "Check that the files pair up, and trim them alike",
                    "units",
                )


def refuse_unlike(definition: Definition) -> None:
    has_grid = definition.source.request.grid is not None
    for field in definition.fields:
        stacked = _sounds(definition, names_read(field))
        _refuse_other_scales(stacked)
        if not has_grid:
            _refuse_other_rates(stacked, "a stack")
    if not (definition.window or definition.patches or has_grid):
        return
    grid = [definition.source.request.grid or ""] * has_grid
    sounds = _sounds(definition, [*grid, *definition.arrays_read()])
    if definition.window or not has_grid:
        _refuse_other_rates(sounds, "a window" if definition.window else "a patch")
    elif len(sounds) > 1:
        _refuse_other_durations(definition, sounds)


def refuse_crop_of_unlike(definition: Definition, augment: Augments) -> None:
    augments = augment if isinstance(augment, tuple) else (augment,)
    fields = [field for field in definition.fields if isinstance(field, Field) and field.augment]
    for view in {field.view for field in fields} if definition.source.request.grid is None else ():
        if augments[view % len(augments)].crop:
            names = (name for field in fields if field.view == view for name in names_read(field))
            _refuse_other_rates(_sounds(definition, names), "a random crop")
