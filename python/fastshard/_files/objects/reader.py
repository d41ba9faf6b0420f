"""An object as a Python file, for the libraries that parse metadata."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from .sessions import session

_LEAST_STEP = 16 << 10  # Closer records are cheaper to fetch whole.
_MOST_OF_A_RECORD = 256
_failures: ContextVar[list[BaseException] | None] = ContextVar("failures", default=None)


@contextlib.contextmanager
def failing_with_requests() -> Iterator[None]:
    """Raises the first failure of a read within. Libraries take some for an absent page, tag or variable."""
    failures: list[BaseException] = []
    token = _failures.set(failures)
    try:
        yield
    finally:
        _failures.reset(token)
        if failures:
            raise failures[0] from None


class ObjectFile(io.BufferedIOBase):
    def __init__(self, path: str) -> None:
        self.name = path
        self._session = session()
        self._size = self._session.require(path).size
        self._position = 0
        self._last = self._step = self._steps = 0  # Of the latest reads, as far as they are evenly spaced.
        self._ahead: dict[int, bytes] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = int(offset) + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(f"cannot seek to {position}")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        count = self._size if size is None or size < 0 else int(size)
        if failures := _failures.get():
            raise failures[0]
        try:
            data = self._read_at(self._position, count)
        except BaseException as error:
            if failures is not None:
                failures.append(error)
            raise
        self._position += len(data)
        return data

    def _read_at(self, offset: int, size: int) -> bytes:
        """A few bytes of each record, as the times of a NetCDF-3 file are, come many records at once."""
        step, self._last = offset - self._last, offset
        self._step, self._steps = step, self._steps + 1 if step == self._step else 0
        if (
            offset not in self._ahead
            and self._steps > 1
            and step >= _LEAST_STEP
            and 0 < size <= _MOST_OF_A_RECORD
        ):
            offsets = range(offset, self._size, step)[: min(4 * self._steps, 64)]
            self._ahead = self._session.read_many(self.name, offsets, size)
        data = self._ahead.pop(offset, b"")
        return data if len(data) == size else self._session.read(self.name, offset, size)

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        data = self.read(len(target))
        target[: len(data)] = data
        return len(data)
