"""Descriptions kept on disk, so that many files are slow to open only once. They are JSON and bare
integers, found by the files' paths, sizes and times. The cache never changes a result."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from ..._system.user_cache import cache_folder, make_room
from .. import access
from .declared import Axis, Crs, Declared, Grid, Ruler, Values
from .description import Chunking, Description, Filter

Found = list[list["Description | str"]]  # By file, and then by array.

_VERSION = 6  # Raised whenever a describer would say something else of the same file.
_WORTH_SECONDS = 0.5
_RECENT_SECONDS = 600  # The kernel has long since written back what is older.
_LIMIT_BYTES = 1 << 30
_DIGEST_BYTES = 32


def _identity(path: str) -> tuple[str, int, int, int]:
    if access.is_remote(path):
        return path, *access.version_of(path), 0
    status = os.stat(path)
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _identities(paths: Sequence[str]) -> list[tuple[str, int, int, int]]:
    return list(map(_identity, paths))


def _encode(found: Found) -> bytes:
    tables = bytearray()
    axes: dict[Axis | None, int] = {None: 0}  # Most files share theirs.

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            tables.extend(value.tobytes())
            return value.dtype.str, len(value), len(tables) - value.nbytes
        if isinstance(value, Description):
            own = [axes.setdefault(axis, len(axes)) for axis in (value.declared.moment, *value.declared.axes)]
            return {
                **vars(value),
                "declared": {**value.declared._asdict(), "moment": own[0], "axes": own[1:]},
            }
        if isinstance(value, bytes):
            return value.hex()
        return value.item() if isinstance(value, np.generic) else vars(value)

    files = json.dumps(found, default=plain)
    shared = json.dumps([axis and (*axis[:-1], axis.coordinate) for axis in axes], default=plain)
    return f"{files}\n{shared}\n".encode() + tables


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _decode(data: bytes) -> Found:
    files, shared, tables = data.split(b"\n", 2)

    def axis(fields: list[Any]) -> Axis:
        found = Axis(*_frozen(fields[:-1])).with_coordinate(np.frombuffer(tables, *fields[-1]))
        return found._replace(ruler=found.ruler and Ruler(*found.ruler))

    axes = [each and axis(each) for each in json.loads(shared)]

    def description(fields: dict[str, Any]) -> Description:
        found = Description(**fields)
        found.shape, found.strides, found.version = (
            tuple(fields[key]) for key in ("shape", "strides", "version")
        )
        said = fields["declared"]
        found.declared = Declared(
            tuple(axes[number] for number in said["axes"]),
            said["grid"] and Grid(*_frozen(said["grid"])),
            said["crs"] and Crs(*_frozen(said["crs"])),
            tuple(said["spacing"]),
            axes[said["moment"]],
            Values(*_frozen(said["values"])),
            tuple(said["absent"]),
            said["unit"],
            said["lacks_samples"],
        )
        if stored := fields["chunking"]:
            found.chunking = chunking = Chunking(**stored)
            chunking.chunk, chunking.piece = tuple(stored["chunk"]), tuple(stored["piece"])
            chunking.filters = [Filter(*each) for each in stored["filters"]]
            chunking.fill = bytes.fromhex(stored["fill"])
            chunking.table = {name: np.frombuffer(tables, *place) for name, place in stored["table"].items()}
        return found

    return [list(map(description, file)) for file in json.loads(files)]


class Entry:
    def __init__(
        self, paths: Sequence[str], members: list[str], unread: list[str] | None, threads: Executor | None
    ) -> None:
        groups = [paths[first : first + 64] for first in range(0, len(paths), 64)]
        identities = list((threads.map if threads and len(groups) > 1 else map)(_identities, groups))
        key = hashlib.sha256(json.dumps([identities, members, unread]).encode()).hexdigest()
        self._folder = cache_folder("descriptions")
        self._path = os.path.join(self._folder, f"{key}.v{_VERSION}")
        self._start = time.monotonic()
        recently = time.time_ns() - _RECENT_SECONDS * 10**9
        self._recent = [path for group in identities for path, _, _, changed in group if changed > recently]

    def load(self) -> Found | None:
        return None if (data := self.load_bytes()) is None else _decode(data)

    def load_bytes(self) -> bytes | None:
        if not self._folder:
            return None
        try:
            with open(self._path, "rb") as file:
                digest, data = file.read(_DIGEST_BYTES), file.read()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(self._path)
        return data if hashlib.sha256(data).digest() == digest else None

    def save(self, found: Found) -> None:
        """Not if a description rests on other files than those in the key, as a Zarr array's does."""
        alone = all(
            isinstance(each, Description) and each.version and not (each.parts or each.sparse)
            for file in found
            for each in file
        )
        if alone:
            self.save_bytes(lambda: _encode(found))

    def save_bytes(self, encode: Callable[[], bytes]) -> None:
        if not self._folder or time.monotonic() - self._start < _WORTH_SECONDS:
            return
        data = encode()
        with contextlib.suppress(OSError):  # A full or read-only disk only makes the next opening slower.
            for path in self._recent:  # Writes through a mapping move its times only if its pages are clean.
                with open(path, "rb", buffering=0) as source:
                    os.fdatasync(source.fileno())
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                file.write(hashlib.sha256(data).digest() + data)
            os.replace(file.name, self._path)
            make_room(self._folder, _LIMIT_BYTES)
