"""WebDataset's rule: members are of one sample if their paths are the same up to the name's first dot."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from .. import _native
from .._base.errors import FormatError
from .meaning.request import Conflict
from .members import Members, Run

_FIELD = re.compile(r"\.[^/\0]*\0")
_MOST_FIELDS = 256

Files = Mapping[str, Sequence[str]]


def _keys(names: str) -> list[str]:
    return _FIELD.sub("\0", names).split("\0")[:-1]


def fields_in(names: str) -> list[str]:
    """What follows the keys, if these are WebDataset's samples: `img.0.npy` and `img.1.npy` are not."""
    keys = _keys(names)
    if len(set(keys)) == len(keys):
        return []
    counts = Counter(keys)
    fields = (
        each[1:-1].lower()
        for key, each in zip(keys, re.findall(r"(?:\.[^/\0]*)?\0", names))
        if counts[key] > 1
    )
    uses = Counter(filter(None, fields))
    is_telling = max(uses.values(), default=0) > 1 or len({each.rpartition(".")[2] for each in uses}) > 1
    is_usual = 2 * sum(uses.values()) > len(keys)
    return list(uses) if is_telling and is_usual and 1 < len(uses) <= _MOST_FIELDS else []


def require_same_shards(files: Mapping[str | None, Sequence[str]], read: Collection[str]) -> None:
    """For the arrays of one set of shards. Else a shard with other endings would be left out unnoticed."""
    holders = {key: each.holders for key, each in files.items() if isinstance(each, Members)}
    for key in (key for key in read if key in holders):
        own = set(holders[key])
        for other, theirs in holders.items():
            if lacking := next((holder for holder in theirs if holder not in own), None):
                raise FormatError(
                    f"{lacking} has members that end in .{other} but none in .{key}, so its samples lack the "
                    f"array {key!r}. Leave that shard out, or name each array's members in a dict."
                )


def stray_sample(names: str, taken: str) -> str | None:
    """A member of a sample that has none of those `taken`. One by itself, as a README is, is no sample."""
    known, keys = set(_keys(taken)), _keys(names)
    counts = Counter(key for key in keys if key not in known)
    return next((name for key, name in zip(keys, names.split("\0")) if counts[key] > bool(taken)), None)


def repeated_key(names: str) -> str:
    """Or an empty text."""
    return next((key for key, count in Counter(_keys(names)).items() if count > 1), "")


def refuse_other_rows(rows: Mapping[str, tuple[list[str], list[int]]]) -> None:
    """Of two arrays that are paired by key: their members that have rows, and how many."""
    (first, (paths, counts)), (second, (others, their_counts)) = rows.items()
    if sum(counts) != sum(their_counts):
        return
    for path, count, other, theirs in zip(paths, counts, others, their_counts):
        if count != theirs or _key_of(path) != _key_of(other):
            raise Conflict(
                f"The arrays {first!r} and {second!r} would pair rows of different samples: {path} has "
                f"{count:,} and goes with {other}, which has {theirs:,}.",
                "Pass sample_axis=None to make each member one sample",
                "names",
            )


def _key_of(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    return folder, name.partition(".")[0]


def _by_key(members: Members) -> dict[tuple[str, str], str] | None:
    """None if a key stands for several."""
    found: dict[tuple[str, str], str] = {}
    for run in members.runs:
        for key, name in zip(_keys(run.names), run.listed()):
            if found.setdefault((run.holder, key), name) != name:
                return None
    return found


def _are_aligned(first: Members, second: Members) -> bool:
    """The usual case, which is told an archive at a time."""
    return len(first.runs) == len(second.runs) and all(
        ours.holder == theirs.holder and keys == _keys(theirs.names) and len(set(keys)) == len(keys)
        for ours, theirs in zip(first.runs, second.runs)
        for keys in [_keys(ours.names)]
    )


def share_keys(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether some members of the two are of one sample, in the first archive that has both."""
    if not (isinstance(first, Members) and isinstance(second, Members)) or first.are_groups:
        return False
    others = dict(second.runs)
    for holder, names in first.runs:
        if holder in others:
            if _keys(names[: names.index("\0") + 1]) == _keys(
                others[holder][: others[holder].index("\0") + 1]
            ):
                return True
            return not set(_keys(names)).isdisjoint(_keys(others[holder]))
    return False


def follow(leader: Sequence[str], other: Sequence[str], arrays: tuple[str, str]) -> Members | None:
    """`other`, in the order of the leader's samples. None if the keys do not tell the samples apart."""
    assert isinstance(leader, Members)
    assert isinstance(other, Members)
    if _are_aligned(leader, other):
        return other
    if (ours := _by_key(leader)) is None or (theirs := _by_key(other)) is None:
        return None
    for present, absent, array in ((ours, theirs, arrays[1]), (theirs, ours, arrays[0])):
        if lacking := [key for key in present if key not in absent]:
            (holder, key), more = lacking[0], f", as do {len(lacking) - 1:,} more" * (len(lacking) > 1)
            expected = key + "".join(os.path.basename(next(iter(absent.values()))).partition(".")[1:])
            raise FormatError(
                f"{holder} has {present[holder, key]} but no {expected}, so that sample lacks the array "
                f"{array!r}{more}. Leave that array out, or list the members of the whole samples."
            )
    return Members(
        Run.of(run.holder, (theirs[run.holder, key] for key in _keys(run.names))) for run in leader.runs
    )


def find_leaders(files: Files, in_own_order: Collection[str | None]) -> dict[str, str]:
    """For each array whose members go by their keys, the one that it follows: a list, or else the first."""
    leaders: list[str] = []
    followers = {}
    for key in sorted(files, key=lambda key: key not in in_own_order):
        found = [each for each in leaders if key not in in_own_order and share_keys(files[each], files[key])]
        if found:
            followers[key] = found[0]
        else:
            leaders.append(key)
    return followers


def in_natural_order(run: Run) -> Run:
    return run._replace(names=os.fsdecode(_native.in_natural_order(os.fsencode(run.names))))


def refuse_unsorted(members: Sequence[str], key: str | None, beside: str) -> None:
    """Rows beside a tar's members may have been made in its order, or in that of the sorted names."""
    for run in members.runs if isinstance(members, Members) and not members.are_groups else ():
        if in_natural_order(run) != run:
            raise Conflict(
                f"{beside} goes row by row with the members of {run.holder}, which are not stored in the "
                "order of their names, so its rows could be in either order.",
                f"Give {repr(key) if key else 'the Dataset'} a list of its members in the order of those "
                "rows",
                "names",
            )


def refuse_unsure_order(files: Files, in_own_order: Collection[str | None]) -> None:
    for key, members in files.items():
        others = [other for other, paths in files.items() if len(paths) != len(members)]
        if others and key not in in_own_order:
            refuse_unsorted(members, key, f"The array {others[0]!r}")


def refuse_unsorted_frames(members: Members) -> None:
    """The folders may come in any order, if each is in one piece."""
    for run in members.runs:
        if (ordered := in_natural_order(run)) != run and (
            odd := set(run.by_folder()) - set(ordered.by_folder())
        ):
            raise Conflict(
                f"A window takes consecutive pictures, but those of {min(odd).holder} are not stored "
                "together in the order of their names.",
                "Pack them as a zip or with `find FOLDER | sort -V | tar -cf OUT.tar --no-recursion -T -`, "
                "list the members in their order",
                "names",
            )
