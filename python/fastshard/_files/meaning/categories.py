"""A code means one category, and a column one gene, in all files of an array."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np

from ..._base.errors import FormatError
from ..archives import split_member
from ..formats.anndata import GENES
from ..formats.description import read_whole
from ..formats.memory import describe_array
from ..globs import natural_key
from .arrays import TurnedArray, TurnedFile
from .request import Conflict, Request

Categories = tuple[Any, ...]


def _genes(file: TurnedFile) -> tuple[str, ...]:
    return next((axis.labels for axis in file.stored.declared.axes if axis.name in GENES), ())


class Sense(NamedTuple):
    """What an array's numbers stand for. Each is empty or 0 unless its files say."""

    genes: tuple[str, ...]
    categories: Categories
    rate: int


def sense_of(array: TurnedArray) -> Sense:
    """Once its files agree."""
    values = array.files[0].stored.declared.values
    return Sense(next(filter(None, map(_genes, array.files)), ()), values.categories or (), values.rate)


def refuse_other_genes(array: TurnedArray) -> None:
    named = [(file, genes) for file in array.files if (genes := _genes(file))]
    for file, genes in named[1:]:
        if genes is not named[0][1] and genes != named[0][1]:
            pairs = enumerate(itertools.zip_longest(named[0][1], genes))
            column, (ours, theirs) = next((at, pair) for at, pair in pairs if pair[0] != pair[1])
            raise Conflict(
                f"{array.place(named[0][0])} and {file.stored.path} differ in var: column {column} is "
                f"{ours!r} in one and {theirs!r} in the other.",
                "Give them the same columns, as anndata.experimental.concat_on_disk does",
                "grid",
            )


def _common(array: TurnedArray, kinds: dict[Categories | None, TurnedFile]) -> Categories:
    """Sorted, so that it does not depend on the order of the files."""
    lists = [each for each in kinds if each is not None]
    union = set(itertools.chain(*lists))
    problem = ""
    if None in kinds:
        problem = "only one of them has categories"
    elif len({isinstance(each, str) for each in union}) > 1:
        problem = "their categories are numbers in one and text in another"
    elif any(file.stored.declared.values.is_ordered for file in array.files):
        longest = max(lists, key=len)
        if all(each == tuple(filter(set(each).__contains__, longest)) for each in lists):
            return longest
        problem = "their categories are ordered, and no file has all of them in the others' order"
    if problem:
        first, second = list(kinds.values())[:2] if None not in kinds else (kinds[lists[0]], kinds[None])
        raise Conflict(
            f"{array.place(first)} and {second.stored.path} hold one array, but {problem}.",
            "Give all files the same categories",
            "units",
        )
    return tuple(sorted(union, key=lambda each: natural_key(each) if isinstance(each, str) else each))


def _recode(array: TurnedArray, file: TurnedFile, common: Categories) -> None:
    """In memory. A column is small beside the matrix that it labels."""
    stored, code_of = file.stored, {category: code for code, category in enumerate(common)}
    own = stored.declared.values.categories or ()
    inside = split_member(stored.path)  # A member's offsets are into its archive by now.
    codes = read_whole(dataclasses.replace(stored, path=inside[0].path) if inside else stored)
    if not -1 <= codes.min() <= codes.max() < len(own):
        raise FormatError(f"{array.place(file)} has a code beyond its {len(own)} categories. Write it again.")
    table = np.array([*map(code_of.__getitem__, own), -1], np.min_scalar_type(-len(common) - 1))
    declared = stored.declared._replace(values=stored.declared.values._replace(categories=common))
    vars(stored).update(vars(describe_array(table[codes], stored.path)), declared=declared)


def make_agree(array: TurnedArray, request: Request) -> Categories | None:
    """Changes the files' descriptions. Returns the array's categories, if it has one list of them."""
    if request.follows("grid"):
        refuse_other_genes(array)
    return unite(array, request)


def unite(array: TurnedArray, request: Request) -> Categories | None:
    kinds: dict[Categories | None, TurnedFile] = {}
    for file in array.files:
        kinds.setdefault(file.stored.declared.values.categories, file)
    if len(kinds) < 2:
        return next(iter(kinds), None)
    if not request.follows("units"):
        return None
    common = _common(array, kinds)
    for file in array.files:
        if file.stored.declared.values.categories != common:
            _recode(array, file, common)
    return common
