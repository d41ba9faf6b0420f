"""Members of archives in the formats that the core parses, and those that are no arrays: labels and text."""

from __future__ import annotations

import os

from .. import _native
from . import access
from .archives import archive_at, index_ahead, split_member
from .archives.archive import reading
from .members import Members, Run
from .objects import in_parallel
from .raw import Raw

_NUMBERS = (".cls", ".cls2", ".index")  # As WebDataset decodes them.
_TEXTS = (".txt", ".text", ".json", ".jsn", ".transcript")
# These would be meaningless as bytes, so without a header they need raw_dtype.
_ARRAYS = (".npy", ".npz", ".bin", ".raw", ".dat")


def _form_of(path: str, raw: Raw | None) -> str:
    """One raw_dtype for all of a sample's members is not meant for its label or its caption."""
    name = path.lower()
    if name.endswith(_NUMBERS) and not (raw and raw.any_file):
        return "number"
    if raw:
        return "bytes" if name.endswith(_TEXTS) and raw.dtype != "uint8" else "arrays"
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


def describe_file(path: str, raw: Raw | None) -> list[_native.FileArray]:
    """A member, or a file of its own."""
    if inside := split_member(path):
        return _describe(Run.of(inside[0].path, [inside[1]]), _form_of(path, raw), raw).first()
    return _native.describe_file(os.fsencode(path), raw, access.objects_among([path]))


def is_one_sample(path: str, raw: Raw | None) -> bool:
    """Whether it is a member that has no sample axis."""
    return split_member(path) is not None and _form_of(path, raw) != "arrays"
