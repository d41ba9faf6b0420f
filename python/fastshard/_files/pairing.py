"""Pairs the files of named arrays by their names, or says that they do not go together.

A file's *key* is the words and numbers of its path, less those that all files of its array share. So
`x/paris_3_image.npy` and `y/paris_003_seg.npy` both have the key (3, paris).
"""

from __future__ import annotations

import functools
import itertools
import operator
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import GeneratorType
from typing import NamedTuple

from .globs import natural_key

_WORD = re.compile(r"[0-9]+|[^\W\d_]+")
_DATE = re.compile(
    r"(?<![0-9])((?:19|20)[0-9]{2})(?:[-_/]?(0[1-9]|1[0-2])(?:[-_/]?([0-3][0-9])(?:[-_T]?([0-2][0-9])"
    r"(?:[-_:]?([0-5][0-9])(?:[-_:]?([0-5][0-9]))?)?)?)?)?(?![0-9])"
)
_DIGITS = "0123456789"
_FEWEST_TELLING = 6  # Files. A shorter list is too often in its folder's order by chance.

_Key = tuple[str, ...]


class ArrayFiles(NamedTuple):
    paths: Sequence[str]
    rows: Sequence[int]
    in_own_order: bool  # The user named each file, in an order of their choice.


def is_unordered(paths: object) -> bool:
    """Whether it is `Path.glob`, `glob.iglob` or their like, which follow the file system's whim."""
    if isinstance(paths, (map, filter)):
        return any(map(is_unordered, paths.__reduce__()[1][1:]))
    if isinstance(paths, GeneratorType) and paths.gi_frame is not None:
        module = paths.gi_frame.f_globals.get("__name__", "").partition(".")[0]
        # A generator expression keeps what it loops over as ".0".
        return module in ("glob", "pathlib") or is_unordered(paths.gi_frame.f_locals.get(".0"))
    return type(paths).__name__ in ("ScandirIterator", "set_iterator")


def _middles(paths: Sequence[str]) -> list[str]:
    """Without the start and the end that all share. Numbers stay whole."""
    start = len(os.path.commonprefix(paths).rstrip(_DIGITS))
    end = len(os.path.commonprefix([path[start:][::-1] for path in paths]).rstrip(_DIGITS))
    return [path[start : len(path) - end] for path in paths]


def _keys(paths: Sequence[str]) -> list[_Key]:
    start = os.path.commonprefix(paths).rfind(os.sep) + 1
    texts = (os.path.splitext(path[start:])[0].casefold() for path in paths)
    words = [Counter(word.lstrip("0") for word in _WORD.findall(text)) for text in texts]
    shared = functools.reduce(operator.and_, words)
    return [tuple(sorted((own - shared).elements())) for own in words]


def are_paired(left: Sequence[str], right: Sequence[str]) -> bool:
    return len(left) == len(right) and (
        len(left) < 2 or _middles(left) == _middles(right) or _keys(left) == _keys(right)
    )


def _mostly_differ(left: list[_Key], right: list[_Key]) -> bool:
    return 2 * len(set(left) & set(right)) < len(left)


def _telling_words(left: list[_Key], right: list[_Key]) -> tuple[list[_Key], list[_Key]]:
    """The names may say more than which sample they are, such as the day on which each sensor passed."""
    known = set(itertools.chain(*left)) & set(itertools.chain(*right))
    ours, theirs = ([tuple(word for word in key if word in known) for key in keys] for keys in (left, right))
    if ours.count(()) == theirs.count(()) == 1 and () not in left + right:
        # Each has a name of its own, so they are merely left over.
        ours[ours.index(())] = left[ours.index(())]
    return ours, theirs


def _in_written_order(paths: Sequence[str]) -> list[_Key]:
    """Keys that tell `1_2` from `2_1`."""
    return [tuple(word.lstrip("0") for word in _WORD.findall(text.casefold())) for text in _middles(paths)]


def _by_date(*sides: Sequence[str]) -> list[list[object]]:
    """Dates only as far as all names tell them, and the other words. So `20190101-20191231` is `2019`."""
    starts = [os.path.commonprefix(paths).rfind(os.sep) + 1 for paths in sides]
    names = [[path[start:] for path in paths] for paths, start in zip(sides, starts)]
    dates = [[list(_DATE.finditer(name)) for name in own] for own in names]
    count = min(map(len, itertools.chain(*dates)))
    parts = min(
        (date.lastindex or 0 for found in itertools.chain(*dates) for date in found[:count]), default=0
    )
    return [
        [
            (*(date.groups()[:parts] for date in found[:count]), key)
            for found, key in zip(own_dates, _keys([_DATE.sub(" ", name) if count else name for name in own]))
        ]
        for own, own_dates in zip(names, dates)
    ]


def _namings(
    left: Sequence[str], right: Sequence[str]
) -> Iterator[tuple[Sequence[object], Sequence[object]]]:
    """From the strictest to the loosest."""
    yield _middles(left), _middles(right)
    yield _in_written_order(left), _in_written_order(right)
    yield (keys := (_keys(left), _keys(right)))
    ours, theirs = _by_date(left, right)
    yield ours, theirs
    if _mostly_differ(*keys):  # Else a word that only one side has is the name of a missing file.
        yield _telling_words(*keys)


def paired_with(left: Sequence[str], right: Sequence[str]) -> list[str] | None:
    """`right`, in the order of its namesakes in `left`. None unless each has exactly one."""
    for ours, theirs in _namings(left, right) if len(left) == len(right) > 1 else ():
        paths = dict(zip(theirs, right))
        if len(paths) == len(right) and paths.keys() == set(ours):
            return [paths[name] for name in ours]
    return None


def pair_by_name(
    files: Mapping[str, Sequence[str]], in_own_order: Collection[str | None]
) -> dict[str, list[str]]:
    """The arrays whose files must be put in another order: that of a list, or else of the first array."""
    leaders: dict[int, Sequence[str]] = {}
    moved = {}
    for key in sorted(files, key=lambda key: key not in in_own_order):
        leader = leaders.setdefault(len(files[key]), files[key])
        if key in in_own_order or leader is files[key] or (own := list(files[key])) == list(leader):
            continue
        if (paired := paired_with(list(leader), own)) and paired != own:
            moved[key] = paired
    return moved


def _first_mismatch(left: list[_Key], right: list[_Key]) -> int | None:
    if _mostly_differ(left, right):
        left, right = _telling_words(left, right)
        if set(left) != set(right) or len(set(left)) < len(left):
            return next((n for n, (a, b) in enumerate(zip(left, right)) if set(a).isdisjoint(b)), None)
    return next((n for n, (a, b) in enumerate(zip(left, right)) if a != b), None)


def _follows_listing(paths: Sequence[str]) -> bool:
    """Whether a list is as `glob.glob` or `os.listdir` gave it, which is no order of the user's."""
    if len(paths) < _FEWEST_TELLING or list(paths) in (sorted(paths), sorted(paths, key=natural_key)):
        return False
    telling = 0
    for folder, run in itertools.groupby(paths, os.path.dirname):
        names = list(map(os.path.basename, run))
        try:
            listing = iter(os.listdir(folder))
        except OSError:
            return False
        if not all(name in listing for name in names):
            return False
        telling += len(names) - 1
    return telling >= _FEWEST_TELLING - 1


def _bad_pair(left: ArrayFiles, right: ArrayFiles) -> int | None:
    if paired_with(left.paths, right.paths) == list(right.paths) or _middles(left.paths) == _middles(
        right.paths
    ):
        return None
    keys = _keys(left.paths), _keys(right.paths)
    only_misordered = sorted(zip(keys[0], left.rows)) == sorted(zip(keys[1], right.rows))
    if list(left.rows) != list(right.rows) and not only_misordered:
        return None  # They are cut differently.
    bad = _first_mismatch(*keys)
    if bad is not None and left.in_own_order and right.in_own_order:
        unchosen = only_misordered and (_follows_listing(left.paths) or _follows_listing(right.paths))
        return bad if unchosen else None
    return bad


def mispairings(arrays: Mapping[str, ArrayFiles]) -> Iterator[str]:
    """For each array whose files go one to one with another's, the first pair that looks wrong."""
    alike: dict[tuple[int, ...], list[str]] = {}
    for name, files in arrays.items():
        if len(files.paths) > 1:
            alike.setdefault(tuple(sorted(files.rows)), []).append(name)
    for first, *others in alike.values():
        for other in others:
            left, right = arrays[first], arrays[other]
            if (bad := _bad_pair(left, right)) is None:
                continue
            cause = (
                "A list is in the file system's order, as glob.glob and os.listdir give it"
                if left.in_own_order and right.in_own_order
                else "Not every file has one namesake among the other array's, so one may be missing"
            )
            yield (
                f"The arrays {first!r} and {other!r} pair {left.paths[bad]} with {right.paths[bad]}, whose "
                f"names do not go together. {cause}. Give each array a list of its files, both made from one "
                "list of names, or pass as_stored='names' if the pairs are right."
            )
