"""One indexed archive, and its members as Python files."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ... import _native
from ..._base.errors import FormatError
from .. import whole_files
from ..objects import session

Read = Callable[[int, int], bytes]
STORED, DEFLATED = 0, 8


class Member(NamedTuple):
    offset: int
    stored_size: int
    size: int
    method: int  # A zip's number for its compression.
    crc: int | None


@contextlib.contextmanager
def reading(path: str) -> Iterator[Read]:
    if whole_files.is_remote(path):
        yield lambda offset, size: session().read(path, offset, size)
        return
    with open(path, "rb", buffering=0) as file:
        yield lambda offset, size: os.pread(file.fileno(), size, offset)


class _Span(io.RawIOBase):
    """A range of a file. It has no `fileno`, through which a library would read beyond it."""

    def __init__(self, path: str, name: str, offset: int, size: int) -> None:
        self.name = name
        self._offset, self._size, self._position = offset, size, 0
        self._closing = contextlib.ExitStack()
        self._read = self._closing.enter_context(reading(path))

    def close(self) -> None:
        self._closing.close()
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := int(offset) + (0, self._position, self._size)[whence]) < 0:
            raise OSError(f"cannot seek to {position}")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        size = min(len(target), self._size - self._position)
        data = self._read(self._offset + self._position, size) if size > 0 else b""
        target[: len(data)] = data
        self._position += len(data)
        return len(data)


class Archive:
    def __init__(self, path: str, version: tuple[int, int], index: _native.ArchiveIndex) -> None:
        self.path, self.version, self.index = path, version, index

    def names(self) -> str:
        """Of its files, in stored order. Each is followed by a NUL."""
        return os.fsdecode(self.index.names())

    def listed_folders(self) -> str:
        """Those that have an entry, as an empty one must. Each is followed by a slash and a NUL."""
        return os.fsdecode(self.index.folders())

    def find(self, name: str) -> Member | None:
        found = self.index.find(os.fsencode(name))
        return Member(*found) if found else None

    def places(self, names: str) -> NDArray[np.int64]:
        """A row of a Member's numbers for each. Raises FormatError if one cannot be read."""
        try:
            return self.index.places(os.fsencode(names))
        except FormatError as error:
            raise FormatError(f"{self.path}: {error}.") from None

    def require(self, name: str) -> Member:
        if (member := self.find(name)) is None:
            raise FileNotFoundError(errno.ENOENT, "No such member", f"{self.path}/{name}")
        self.places(name + "\0")
        return member

    def open(self, name: str) -> io.BufferedReader:
        member, path = self.require(name), f"{self.path}/{name}"
        stream: Any = io.BufferedReader(_Span(self.path, path, member.offset, member.stored_size))
        if member.method != STORED:
            entry = zipfile.ZipInfo(path)
            entry.compress_type, entry.CRC = member.method, member.crc or 0
            entry.compress_size, entry.file_size = member.stored_size, member.size
            stream = zipfile.ZipExtFile(stream, "r", entry, close_fileobj=True)
        return stream  # type: ignore[no-any-return]

    @cached_property
    def is_zip(self) -> bool:
        first = self.find(os.fsdecode(self.index.names().partition(b"\0")[0]))
        return first is not None and first.crc is not None

    @cached_property
    def repeated(self) -> set[str]:
        return {name for name, count in Counter(self.names().split("\0")[:-1]).items() if count > 1}

    @cached_property
    def folders(self) -> dict[str, dict[str, None]]:
        """The names in each. Archives need not list their folders, so these follow from the files."""
        found: dict[str, dict[str, None]] = {"": {}}
        for path in self.names().split("\0")[:-1]:
            is_new = True
            while is_new:
                path, _, name = path.rpartition("/")
                is_new = path not in found
                found.setdefault(path, {})[name] = None
        return found

    def is_folder(self, name: str) -> bool:
        return not name or (self.find(name) is None and name in self.folders)
