"""A class, a code, a column and a sound's rate mean the same in all datasets that are joined or mixed."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._files.meaning.request import Conflict
from .fields import Field, names_read
from .samples import Samples

# For each thing that is compared: the rule that turns that off, and the remedy.
_RULES = {
    "column": ("grid", "Give them the same var, or pick the same genes with each Field's channels"),
    "code": ("units", "Open their files as one Dataset and split it with Subset, or give a Field remap"),
    "the sample rate": ("units", "Resample one of them"),
}


def refuse_disagreement(leaves: list[Samples]) -> None:
    if leaves[0].folder_infos:
        _refuse_other_classes(leaves)
    models: dict[tuple[int, int, str], tuple[Samples, Sequence[Any]]] = {}
    for leaf in dict.fromkeys(leaves) if len(leaves) > 1 else ():
        for key, theirs in _senses(leaf):
            if theirs and leaf.source.request.follows(_RULES[key[2]][0]):
                model, ours = models.setdefault(key, (leaf, theirs))
                if ours is not theirs and ours != theirs:
                    _compare(key[2], model, ours, leaf, theirs)
                if len(theirs) > len(ours):
                    models[key] = leaf, theirs


def _refuse_other_classes(leaves: list[Samples]) -> None:
    first = leaves[0]
    for leaf in (leaf for leaf in leaves if leaf.folder_infos):
        for number, (ours, theirs) in enumerate(zip(first.classes, leaf.classes)):
            if ours != theirs:
                raise ValueError(
                    f"Info('folder') gives {number} for {ours!r} in the dataset of {first.paths[0]}, and for "
                    f"{theirs!r} in that of {leaf.paths[0]}. Open both as one Dataset, from a list of their "
                    "folders, or give each the other's classes as empty folders."
                )


def _senses(leaf: Samples) -> Iterator[tuple[tuple[int, int, str], Sequence[Any]]]:
    """By the field's place and the array's in that, as the field delivers them."""
    senses = leaf.source.opened.senses
    for at, field in enumerate(leaf.fields if any(map(any, senses.values())) else ()):
        if not isinstance(field, Field):
            continue
        for part, name in enumerate(names := names_read(field)):
            if sense := senses.get(leaf.shards.find(name, "Field")["name"]):
                yield (at, part, "column"), _picked(sense.genes, field.channels if len(names) == 1 else None)
                yield (at, part, "code"), () if field.remap else sense.categories
                yield (at, part, "the sample rate"), (sense.rate,) if sense.rate else ()


def _picked(genes: tuple[str, ...], channels: Any) -> tuple[str, ...]:
    if not genes or channels is None:
        return genes
    places = np.arange(len(genes))[list(channels) if isinstance(channels, tuple) else channels]
    return tuple(genes[at] for at in np.ravel(places))


def _compare(what: str, first: Samples, ours: Sequence[Any], second: Samples, theirs: Sequence[Any]) -> None:
    """One list of categories may go on where the other ends."""
    pairs = zip(ours, theirs) if what == "code" else itertools.zip_longest(ours, theirs)
    for at, (one, other) in enumerate(pairs):
        if one != other:
            subject = f"{what} {at}" if what in ("column", "code") else what
            places = [leaf.paths[0] if leaf.paths else "a table in memory" for leaf in (first, second)]
            rule, remedy = _RULES[what]
            raise Conflict(
                f"Datasets that are joined or mixed must agree, but {subject} is {one!r} in that of "
                f"{places[0]}, and {other!r} in that of {places[1]}.",
                remedy,
                rule,
            )
