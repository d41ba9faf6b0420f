"""Rows to shard files. The caller only copies into buffers; three threads write, checksum and finish."""

from __future__ import annotations

import collections
import contextlib
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ..._base.bfloat16 import BFLOAT16, dtype_name
from ..._base.checksum import crc32
from ..._files.manifest import Array, Shard, ShardName
from .rows import byte_pieces
from .worker import Worker

_WRITE_BYTES = 8 << 20
_FILLING_BYTES = 64 << 20  # Shared by the buffers that are being filled, one for each array.
_WRITES_IN_FLIGHT = 3


def _header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """As long for any number of rows, so that the count can be filled in at the end."""
    descr = "<V2" if dtype == BFLOAT16 else dtype.str
    text = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}"
    longest = 10 + len(text) - len(str(shape[0])) + 21 + 1
    length = -(-longest // 64) * 64 - 10
    return b"\x93NUMPY\x01\x00" + length.to_bytes(2, "little") + text.ljust(length - 1).encode() + b"\n"


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.filename is not None or error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, path) from None


def _write_all(file: BinaryIO, data: memoryview, offset: int) -> None:
    while data:
        written = os.pwrite(file.fileno(), data, offset)
        data, offset = data[written:], offset + written


class _ShardFile:
    def __init__(self, name: str, target: str, scratch: str | None) -> None:
        self.entry = Shard(name, 0, 0, 0)
        self._target = target
        self._scratch = scratch
        self._file: BinaryIO
        if scratch is None:
            self._file = open(target, "xb", buffering=0)  # noqa: SIM115 - closed by another thread
        else:  # It has no name, so a killed job leaves nothing on the node.
            self._file = tempfile.TemporaryFile(dir=scratch, buffering=0)  # noqa: SIM115

    def write(self, data: memoryview, offset: int) -> None:
        with _naming(self._scratch or self._target):
            _write_all(self._file, data, offset)
            if self._scratch is None:
                # Starts the disk on these pages now, so that the final sync finds little left to do.
                os.posix_fadvise(self._file.fileno(), offset, len(data), os.POSIX_FADV_DONTNEED)

    def checksum(self, data: memoryview) -> None:
        self.entry.crc32 = crc32(data, self.entry.crc32)

    def finish(self, header: bytes, writes: list[Future[None]]) -> None:
        for write in writes:
            write.result()
        with _naming(self._target), self._file:
            _write_all(self._file, memoryview(header), 0)
            if self._scratch is None:
                os.fsync(self._file.fileno())
                return
            with open(self._target, "xb") as target:
                shutil.copyfileobj(self._file, target, _WRITE_BYTES)
                target.flush()
                os.fsync(target.fileno())

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()


class Background:
    """The threads and buffers that all of a Writer's arrays share. Each thread works in order."""

    def __init__(self, arrays: int) -> None:
        self._buffer_bytes = min(_WRITE_BYTES, 1 << (_FILLING_BYTES // arrays).bit_length() - 1)
        self._most_finishing = arrays
        self._threads = {job: Worker(f"fastshard-{job}") for job in ("write", "sum", "finish")}
        self._writes: collections.deque[tuple[NDArray[np.uint8], list[Future[None]]]] = collections.deque()
        self._finishing: collections.deque[tuple[_ShardFile, Future[None]]] = collections.deque()

    def buffer(self) -> NDArray[np.uint8]:
        if len(self._writes) < _WRITES_IN_FLIGHT:
            return np.empty(self._buffer_bytes, np.uint8)
        return self._await_write()

    def _await_write(self) -> NDArray[np.uint8]:
        buffer, jobs = self._writes.popleft()
        for job in jobs:
            job.result()
        return buffer

    def _await_finish(self) -> None:
        self._finishing[0][1].result()
        self._finishing.popleft()

    def write(self, file: _ShardFile, buffer: NDArray[np.uint8], size: int, header_size: int) -> None:
        data = buffer.data[:size]
        jobs = [
            self._threads["write"].submit(file.write, data, file.entry.bytes),
            self._threads["sum"].submit(file.checksum, data[header_size:]),
        ]
        self._writes.append((buffer, jobs))
        file.entry.bytes += size

    def finish(self, file: _ShardFile, header: bytes) -> None:
        writes = [job for _, jobs in self._writes for job in jobs]
        self._finishing.append((file, self._threads["finish"].submit(file.finish, header, writes)))
        while len(self._finishing) > self._most_finishing:  # Bounds the scratch space and the open files.
            self._await_finish()

    def drain(self) -> None:
        while self._writes:
            self._await_write()
        while self._finishing:
            self._await_finish()

    def stop(self) -> None:
        # The last writes are few, and a finishing shard may be waiting for them.
        for _, job in self._finishing:
            job.cancel()
        wait([job for _, jobs in self._writes for job in jobs])
        for thread in self._threads.values():
            thread.shutdown()
        for file, _ in self._finishing:
            file.close()
        self._writes.clear()
        self._finishing.clear()


class ArrayStream:
    """The shards of one array."""

    def __init__(
        self,
        first: ShardName,
        like: NDArray[Any],
        background: Background,
        staged: Callable[[str], str],
        scratch: str | None,
    ) -> None:
        self.dtype = like.dtype.newbyteorder("=")
        self.row_shape = like.shape[1:]
        self.row_bytes = self.dtype.itemsize * math.prod(self.row_shape)
        self.entry = Array(first.array, dtype_name(self.dtype), list(self.row_shape), [])
        self._first = first
        self._background = background
        self._staged = staged
        self._scratch = scratch
        self._header_size = len(self._header(0))
        self._file: _ShardFile | None = None
        self._buffer = np.empty(0, np.uint8)
        self._filled = 0

    def _header(self, rows: int) -> bytes:
        return _header(self.dtype, (rows, *self.row_shape))

    def _current_file(self) -> _ShardFile:
        if self._file is None:
            name = str(self._first._replace(number=len(self.entry.shards)))
            self._file = _ShardFile(name, self._staged(name), self._scratch)
            self.entry.shards.append(self._file.entry)
            # The header's room is part of the first write, which keeps all writes aligned to whole blocks.
            self._buffer = self._background.buffer()
            self._buffer[: self._header_size] = 0
            self._filled = self._header_size
        return self._file

    def _flush(self, file: _ShardFile) -> None:
        self._background.write(file, self._buffer, self._filled, 0 if file.entry.bytes else self._header_size)

    def append(self, rows: NDArray[Any]) -> None:
        file = self._current_file()
        for piece in byte_pieces(rows):
            while piece.size:
                if self._filled == self._buffer.size:
                    self._flush(file)
                    self._buffer, self._filled = self._background.buffer(), 0
                size = min(piece.size, self._buffer.size - self._filled)
                self._buffer[self._filled : self._filled + size] = piece[:size]
                self._filled += size
                piece = piece[size:]
        file.entry.rows += len(rows)

    def end_shard(self) -> None:
        file = self._current_file()
        self._flush(file)
        self._file, self._buffer = None, np.empty(0, np.uint8)
        self._background.finish(file, self._header(file.entry.rows))

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file, self._buffer = None, np.empty(0, np.uint8)
