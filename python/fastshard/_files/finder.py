"""From one folder or pattern to the data files that it means."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable

from .. import _native
from .._base.errors import FormatError
from . import access
from .formats import kind_of, kind_of_name
from .formats.columns.folders import chosen_tables
from .formats.kinds import stem_of_piece
from .globs import NUMPY_SUFFIXES, Listings, NaturalKey, has_wildcard, natural_key, refuse_dangling
from .manifest import MANIFEST_SUFFIX, UNFINISHED_SUFFIX, ShardName
from .paths import FileName
from .shard_sets import ShardSets

# Any bytes pass for headerless data, so a README among token files would be trained on without a word.
_NEVER_RAW = re.compile(
    r".*\.(cfg|crc|csv|gz|hdr|html|idx|ini|ipynb|jpg|jsonl?|lock|log|md5?|pdf|pickle|pkl|png|pt|py|rst|sh"
    r"|sha256|tar|tmp|toml|tsv|txt|xml|ya?ml|zip)|readme|licen[cs]e|makefile|(md5|sha256)sums|_success",
    re.IGNORECASE | re.DOTALL,
)
# None is for a Zarr store under any name.
ARRAY_KINDS = (None, "HDF5", "NetCDF", "Zarr", "TIFF", "NIfTI", "Blosc2", "safetensors", "Megatron")


def raw_candidates(folder: str, names: list[str]) -> list[str]:
    by_suffix: dict[str, list[str]] = {}
    for name in names:
        suffix = os.path.splitext(name)[1].lower()
        if not _NEVER_RAW.fullmatch(os.path.basename(name)):
            kind = ".npy" if suffix in NUMPY_SUFFIXES else ".N" if suffix[1:].isdigit() else suffix
            by_suffix.setdefault(kind, []).append(name)
    if len(by_suffix) > 1:
        examples = " and ".join(sorted(min(group) for group in by_suffix.values())[:3])
        raise ValueError(
            f"{folder} holds several kinds of file ({examples}), and raw_dtype would take any of them for "
            "data; choose with a glob such as '*.bin'"
        )
    return next(iter(by_suffix.values()), [])


def _refuse_mixture(item: str, files: list[FileName]) -> None:
    examples = {kind_of_name(file.name) or "Zarr": file.name for file in reversed(files)}
    if len(examples) > 1:
        found = " and ".join(f"{kind} ({name})" for kind, name in sorted(examples.items()))
        suffix = os.path.splitext(files[0].name)[1]
        raise ValueError(f"{item} holds several formats, {found}; choose one with a glob such as '*{suffix}'")


class Finder:
    """It collects the `problems` of the Writers' sets that it meets, for the caller to judge."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self.sets: dict[str, ShardSets] = {}
        self.listings = Listings()

    def sets_in(self, folder: str) -> ShardSets:
        if folder not in self.sets:
            self.sets[folder] = ShardSets(folder, self.listings)
        return self.sets[folder]

    def is_file(self, folder: str, name: str) -> bool:
        kind = self.listings.kind(folder, name)
        if kind is None and os.path.islink(path := os.path.join(folder, name)):
            refuse_dangling(path)
        if kind == "other":
            raise ValueError(
                f"{os.path.join(folder, name)} is a pipe or a device; expected a regular file, as rows are "
                "read by offset"
            )
        return kind == "file"

    def is_store(self, path: str, raw: bool) -> bool:
        return not raw and self.listings.is_folder(path) and self.listings.is_store(path)

    def expand(self, item: str, raw: bool) -> list[FileName]:
        known_problems = len(self.problems)
        files = self._search(item, lambda folder, pattern: self._matches(folder, pattern, raw), raw)
        if not files and not raw and len(self.problems) == known_problems:
            files = self._likeliest(item, self._search(item, self._other_formats, raw))
            _refuse_mixture(item, files)
            self._refuse_sidecars(item, files)
        if not raw and (not files or kind_of_name(files[0].name) in ("Arrow", "Parquet")):
            files = chosen_tables(item, files, is_folder=self.listings.is_folder(item))
        if not files and len(self.problems) == known_problems:
            files = self._by_prefix(item, raw) or ([] if raw else self._by_content(item))
        if not files and len(self.problems) == known_problems:
            raise FileNotFoundError(self._explain_nothing(item, raw))
        return files

    def _refuse_sidecars(self, item: str, files: list[FileName]) -> None:
        """img2dataset and its like write a table beside each shard."""
        if files and kind_of_name(files[0].name) in ("Arrow", "Parquet"):
            folder, (stem, suffix) = files[0].folder, os.path.splitext(files[0].name)
            if not item.endswith(suffix) and self.listings.has_file(folder, f"{stem}.tar"):
                raise ValueError(
                    f"{item} holds tar shards and a table beside each, as in {stem}.tar and {stem}{suffix}; "
                    f"choose the samples with '{folder}/*.tar', or the tables with '{folder}/*{suffix}'"
                )

    def _likeliest(self, item: str, files: list[FileName]) -> list[FileName]:
        """A checkpoint, plot or recording often lies beside the data, so it counts only without any."""
        for tier in (ARRAY_KINDS, ("WAV",)):
            if found := [
                f for f in files if kind_of_name(f.name) in tier and not f.name.lower().endswith(".h5ad")
            ]:
                return found
        with contextlib.suppress(FileNotFoundError):
            return (files and self._by_content(item)) or files
        return files

    def _search(self, item: str, match: Callable[[str, str], list[FileName]], raw: bool) -> list[FileName]:
        if self.listings.is_folder(item):
            return match(item, "*")
        if access.is_remote(item) and not has_wildcard(item):
            return []
        parent, pattern = (item, "*") if os.path.basename(item) == "**" else access.split(item)
        folders = self.listings.folders(parent)
        if files := [file for folder in folders for file in match(folder, pattern)]:
            return files
        # `run*` may mean folders.
        below = [path for folder in folders for path in self.listings.subfolders(folder, pattern)]
        access.list_ahead(below)
        return [file for folder in below if not self.is_store(folder, raw) for file in match(folder, "*")]

    def _other_formats(self, folder: str, pattern: str) -> list[FileName]:
        matches = self.listings.matches(folder, pattern)
        # An .idx is Megatron's only beside its .bin, and a .bin without one must not be left out unnoticed.
        indexes = {name[:-4] for name in matches if kind_of_name(name) == "Megatron"}
        tokens = {name[:-4] for name in matches if name.endswith(".bin")}
        tokens = {stem if stem in indexes else stem_of_piece(f"{stem}.bin") or stem for stem in tokens}
        names = []
        for name in matches:
            kind = kind_of_name(name)
            if self.listings.kind(folder, name) == "folder":
                wanted = self.listings.is_store(os.path.join(folder, name))
            else:
                wanted = kind is not None and (kind != "Megatron" or bool(tokens and tokens <= indexes))
                wanted = wanted and self.is_file(folder, name)
            if wanted:
                names.append(name)
        names.sort(key=lambda name: (natural_key(os.path.splitext(name)[0]), name))
        return [FileName(folder, name) for name in names]

    def _by_prefix(self, item: str, raw: bool) -> list[FileName]:
        """Megatron names a corpus without a suffix."""
        folder, stem = os.path.split(item)
        if (
            has_wildcard(stem)
            or self.listings.is_folder(item)
            or not self.listings.has_file(folder, f"{stem}.idx")
        ):
            return []
        bare = raw and self.listings.has_file(folder, f"{stem}.bin")
        return [FileName(folder, f"{stem}.bin" if bare else f"{stem}.idx")]

    def _all_files(self, folder: str, pattern: str) -> list[FileName]:
        names = []
        for name in self.listings.matches(folder, pattern):
            # A dangling link among the data is an error, and one beside it is not.
            is_data = name.lower().endswith((".wav", ".bin", ".img"))
            if self.is_file(folder, name) if is_data else self.listings.kind(folder, name) == "file":
                names.append(name)
        names.sort(key=lambda name: (natural_key(os.path.splitext(name)[0]), name))
        return [FileName(folder, name) for name in names]

    def _by_content(self, item: str) -> list[FileName]:
        """WAV, llm.c and NIfTI pairs, whose suffixes other data has too. Foreign formats are named."""
        by_suffix: dict[str, list[FileName]] = {}
        for file in self._search(item, self._all_files, raw=False):
            by_suffix.setdefault(os.path.splitext(file.name)[1].lower(), []).append(file)
        if (voxels := by_suffix.get(".img")) and kind_of(voxels[0].path):
            return voxels
        plain = by_suffix.get(".wav") or by_suffix.get(".bin")
        files = plain or max(by_suffix.values(), key=len, default=None)
        if not files or not access.size_of(path := files[0].path):
            return []
        try:
            _native.describe_file(os.fsencode(path), None, access.objects_among([path]))
        except FormatError as error:
            if "raw_dtype" in str(error) or (
                self.listings.is_folder(item) and self.listings.subfolders(item, "*")
            ):
                return []
            raise FileNotFoundError(f"{item} holds no data files that are read. {error}") from None
        return plain or []

    def _explain_nothing(self, item: str, raw: bool) -> str:
        found = self._search(item, self._all_files, raw) if raw else []
        if passed := [
            f
            for f in found
            if "." in f.name and _NEVER_RAW.fullmatch(f.name) and not f.name.endswith(MANIFEST_SUFFIX)
        ]:
            folder, name = passed[0]
            return (
                f"{item} holds no data files. raw_dtype passes over pictures and documents, such as {name}, "
                f"unless a pattern has their suffix, as in '{folder}/*{os.path.splitext(name)[1]}'"
            )
        if not self.listings.is_folder(item):
            if has_wildcard(item):
                return f"no data files match {item}; check the pattern"
            if access.is_remote(item):
                folders = "" if access.can_list(item) else ", and a web server's folders cannot be listed"
                return f"there is no object at or under {item}{folders}; check the address"
            os.stat(item)  # Says whether it is missing or forbidden.
        if self.sets_in(item).has_manifest():
            return f"{item} holds no data files: its Writer was given no rows"
        if self.listings.subfolders(item, "*"):
            return (
                f"{item} holds no data files; to search its subfolders, use '{item}/**'. If pictures lie "
                f"among other data there, choose them as with '{item}/**/*.jpg'"
            )
        return f"{item} holds no data files" + (
            ""
            if raw
            else " of a known format; for bare numbers give raw_dtype, and raw_offset to skip a header"
        )

    def _matches(self, folder: str, pattern: str, raw: bool) -> list[FileName]:
        if folder.endswith(UNFINISHED_SUFFIX) or UNFINISHED_SUFFIX + os.sep in folder:
            return []
        listings = self.listings
        names = [
            name for name in listings.matches(folder, pattern) if listings.kind(folder, name) != "folder"
        ]
        suffix = os.path.splitext(pattern)[1]
        if not suffix or has_wildcard(suffix):  # The pattern does not say which kind of file it means.
            if raw:
                names = raw_candidates(folder, names)
            else:
                names = [name for name in names if name.lower().endswith(NUMPY_SUFFIXES)]
        names = [name for name in names if not name.endswith(MANIFEST_SUFFIX) and self.is_file(folder, name)]
        sets = self.sets_in(folder)
        self.problems += sets.problems(names, pattern)

        def order(name: str) -> tuple[NaturalKey, int, str]:
            shard = ShardName.parse(name) if sets.listing(name) else None
            stem, number = (shard.stem, shard.number) if shard else (os.path.splitext(name)[0], 0)
            return natural_key(stem), number, name

        return [FileName(folder, name) for name in sorted(names, key=order)]
