"""Members of archives in the formats that the core parses, and those that are no arrays: labels and text."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from .. import _native
from . import access
from .archives import archive_at, index_ahead, split_member
from .archives.archive import reading
from .members import Members, Run
from .objects import in_parallel
from .raw import Raw

_NUMBERS = (".cls", ".cls2", ".index", ".inx", ".id")  # As WebDataset decodes them.
_TEXTS = {"txt": "str", "text": "str", "transcript": "str", "json": "json", "jsn": "json"}
# These would be meaningless as bytes, so without a header they need raw_dtype.
_ARRAYS = (".npy", ".npz", ".bin", ".raw", ".dat")


class RowsBesideSamples(ValueError):
    """One array's members are samples, and another's hold rows."""


def _form_of(path: str, raw: Raw | None) -> str:
    """One raw_dtype for all of a sample's members is not meant for its label or its caption."""
    name = path.lower()
    if name.endswith(_NUMBERS) and not (raw and raw.any_file):
        return "number"
    if raw:
        return "bytes" if name.rpartition(".")[2] in _TEXTS and raw.dtype != "uint8" else "arrays"
    if name.endswith(_ARRAYS):
        return "arrays"
    with access.open_file(path) as file:
        return "arrays" if file.read(6) == b"\x93NUMPY" else "bytes"


def _describe(run: Run, form: str, raw: Raw | None) -> _native.MemberArrays:
    archive = archive_at(run.holder)
    with reading(run.holder) as read:
        path, names = map(os.fsencode, run)
        return _native.MemberArrays(path, archive.version, archive.index, names, form, raw, read)


def describe_members(members: Members, raw: Raw | None) -> list[_native.MemberArrays]:
    index_ahead(members.holders)
    form = _form_of(members[0], raw)
    if len(members.runs) == 1:
        return [_describe(members.runs[0], form, raw)]
    return list(in_parallel(lambda run: _describe(run, form, raw), members.runs, 16))


def text_kind(members: Sequence[str], raw: Raw | None) -> str:
    """What their bytes stand for, as a table's column says it. Empty for numbers."""
    first = members[0]
    return _TEXTS.get(first.lower().rpartition(".")[2], "bytes") if _form_of(first, raw) == "bytes" else ""


def describe_file(path: str, raw: Raw | None) -> list[_native.FileArray]:
    """A member, or a file of its own."""
    if inside := split_member(path):
        return _describe(Run.of(inside[0].path, [inside[1]]), _form_of(path, raw), raw).first()
    return _native.describe_file(os.fsencode(path), raw, access.objects_among([path]))


def is_one_sample(path: str, raw: Raw | None) -> bool:
    """Whether it is a member that has no sample axis."""
    return split_member(path) is not None and _form_of(path, raw) != "arrays"


def is_label(path: str) -> bool:
    return path.lower().endswith(_NUMBERS)


def require_equal_rows(rows: Mapping[str, int], members: Mapping[str, Sequence[str]]) -> None:
    """Both go by array. Beside labels or pictures, an array's members are most likely meant as samples."""
    samples = {count: name for name, count in rows.items() if count == len(members[name])}
    for name, count in rows.items():
        if (total := len(members[name])) != count and total in samples:
            raise RowsBesideSamples(
                f"Each of the {total:,} members of {samples[total]!r} is one sample, but those of {name!r} "
                f"have {count:,} rows. Pass sample_axis=None to make each of them one sample too."
            )
