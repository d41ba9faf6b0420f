"""`Writer`: rows to .npy shards and a manifest."""

from __future__ import annotations

import contextlib
import numbers
import os
import re
import threading
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..._base.arguments import warn
from ..._base.bfloat16 import dtype_name
from ..._base.sizes import format_size, parse_size
from ..._files.manifest import PART_SEPARATOR, Manifest, ShardName, lengths_name
from ..._files.sources import PathLike, absolute_path
from .claim import Claim
from .rows import Arrays, as_arrays, as_sequence, describe, with_lengths
from .streams import ArrayStream, Background

_Self = TypeVar("_Self", bound="Writer")
_MAX_NAME_BYTES = 240  # A file name may have 255, and shards carry a suffix while they are built.


def _is_count(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _check_name(text: object, argument: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{argument} must be a str, got {text!r}")
    if not re.fullmatch(r"[^./\0][^/\0]*", text) or PART_SEPARATOR in text or len(os.fsencode(text)) > 100:
        raise ValueError(
            f"{argument} becomes part of a file name, so it must have 1 to 100 bytes, "
            f"no '/', no {PART_SEPARATOR!r} and no dot at the start; got {text!r}"
        )
    return text


def _stem_and_count(prefix: str, part: Any) -> tuple[str, int | None]:
    _check_name(prefix, "prefix")
    if part is None:
        return prefix, None
    if isinstance(part, str):
        return prefix + PART_SEPARATOR + _check_name(part, "part"), None
    number, count = part if isinstance(part, tuple) and len(part) == 2 else (part, None)
    if not _is_count(number) or not (count is None or _is_count(count)):
        raise TypeError(f"part must be a number, a name or (number, count), got {part!r}")
    if not 0 <= number < (2**63 if count is None else count):
        raise ValueError(f"part must be at least 0, and below its count if it has one; got {part!r}")
    return f"{prefix}{PART_SEPARATOR}{number:05}", None if count is None else int(count)


class Writer:
    """Streams rows into `.npy` shards that `Dataset(folder)` opens.

    Nothing appears in `folder` until the `with` block ends without an exception, or `close` is called.
    Buffers take 32 MiB for one array, and at most 88 MiB for the limit of 256. A second Writer of a part
    that is being written is refused, where the file system has locks.

    Args:
        folder: Where the shards and their manifest go. It is created if need be.
        prefix: The start of their names. Sets with different prefixes may share a folder.
        shard_size: The most data in one shard, counting all its arrays. A shard has at least one row.
        part: This Writer's number or name, when several write one set. With `(number, count)`, readers
            also notice a part whose process never started.
        scratch: A local folder to build each shard in, with room for two shards.
        overwrite: Replace the shards with this prefix and part, once the new ones are complete. Until
            then both need space. After a failure, a set without parts is still the old one.
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        prefix: str = "shard",
        shard_size: int | str = "2GiB",
        part: int | str | tuple[int, int] | None = None,
        scratch: PathLike | None = None,
        overwrite: bool = False,
    ) -> None:
        self._folder = absolute_path(folder, "folder")
        self._stem, self._parts = _stem_and_count(prefix, part)
        self._shard_size = parse_size(shard_size, "shard_size")
        if not isinstance(overwrite, bool):
            raise TypeError(f"overwrite must be True or False, got {overwrite!r}")
        self._scratch = None if scratch is None else absolute_path(scratch, "scratch")
        if self._scratch is not None:
            os.makedirs(self._scratch, exist_ok=True)
        self._streams: dict[str | None, ArrayStream] = {}
        self._background: Background | None = None
        self._rows = 0
        self._room = 0  # Rows, or bytes of sequences, until the open shard is full; 0 if none is open.
        self._filled_up = False  # The last shard ended for its size, and no row has followed.
        self._cut_at: int | None = None  # The first row that `shard_size` parted from the one before.
        self._ends_matter = False
        self._busy = False
        self._close_asked = False
        self._closed = False
        self._failed = False
        self._pid = os.getpid()
        self._mutex = threading.RLock()
        self._claim = Claim(self._folder, self._stem)
        self._claim.begin(overwrite=overwrite)

    def append(self, /, rows: Any = None, **arrays: Any) -> None:
        """Adds rows along the first axis, of one array or tensor or of several named ones.

        A dict or a structured array also gives named arrays. Every call must have the names, types and
        row shapes of the first. The values are copied, so the caller may reuse its arrays.
        """
        with self._exclusive():
            self._check_open()
            given = as_arrays(rows, arrays)
            if not self._streams:
                self._start(given)
            self._check_like_first(given)
            was_cut = self._cut_at is not None
            with self._abandoning_on_error():
                self._write(given)
        if not was_cut:
            self._warn_of_cut()

    def append_sequence(self, /, rows: Any = None, **arrays: Any) -> None:
        """Adds one sample, whose arrays may each have any length along the first axis.

        A scalar holds for the whole sequence, as a label does. `Dataset(folder)` gives the samples back.
        """
        self._append_sequences(*as_sequence(rows, arrays))

    def _append_sequences(self, arrays: Arrays, lengths: Arrays) -> None:
        with self._exclusive():
            self._check_open()
            given = with_lengths(arrays, lengths)
            if not self._streams:
                self._start(given)
            if changed := next(iter(given.keys() ^ self._streams.keys()), None):
                raise ValueError(
                    "append_sequence needs the arrays and scalars of its first call, and no append beside "
                    f"it; {changed.removesuffix('.lengths')!r} differs"
                )
            for name, stream in self._streams.items():
                if name in given and not len(given[name]):  # An empty list has no type.
                    given[name] = np.empty((0, *stream.row_shape), stream.dtype)
            self._check_like_first(given)
            with self._abandoning_on_error():
                self._write_sequences(given)

    def end_shard(self) -> None:
        """Makes the next row start a new shard. Call it after each series, to keep windows within it."""
        with self._exclusive():
            self._check_open()
            if self._room:
                with self._abandoning_on_error():
                    self._end_shard()
            self._filled_up = False
            first_call, self._ends_matter = not self._ends_matter, True
        if first_call:
            self._warn_of_cut()

    def close(self) -> None:
        """Waits until everything is on disk, and publishes the shards.

        In a signal handler that has interrupted this Writer it returns at once, and the interrupted call
        closes the Writer when it has finished. So the handler must return: if it exits or raises, the rows
        are discarded as after any exception.
        """
        self._check_process()
        with self._mutex:
            if self._busy:
                self._close_asked = True
                warn(
                    f"close() interrupted another call to the Writer of {self._folder}, which will publish "
                    "the shards when it ends. If the signal handler exits or raises, nothing is published."
                )
                return
            with self._exclusive():
                if self._closed:
                    return
                with self._abandoning_on_error():
                    if self._room or not self._rows:
                        self._end_shard()
                    if self._background is not None:
                        self._background.drain()
                    self._stop()
                    self._claim.commit(self._manifest())
                    self._closed = True

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if os.getpid() != self._pid:  # A forked child is leaving its parent's block.
            return
        if kind is None:
            self.close()
        else:
            with self._mutex:
                self._abandon()

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError(
                "a Writer cannot be used after a fork; make one per process, each with its part"
            )

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError(f"the Writer of {self._folder} is closed")

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        """The mutex keeps out other threads, and `_busy` a signal handler on this one."""
        self._check_process()
        with self._mutex:
            if self._busy:
                raise RuntimeError(
                    f"a signal handler interrupted the Writer of {self._folder}, and may only close it"
                )
            try:
                self._busy = True
                if self._failed:
                    raise RuntimeError(
                        f"the Writer of {self._folder} failed earlier, and its rows were discarded"
                    )
                yield
            finally:
                self._busy = False
            if self._close_asked and not self._closed:
                self.close()

    def _warn_of_cut(self) -> None:
        if self._ends_matter and self._cut_at is not None:
            warn(
                f"shard_size={format_size(self._shard_size)} ended a shard before row {self._cut_at}, where "
                "end_shard() did not, and windows will not cross there. Raise shard_size."
            )

    @contextlib.contextmanager
    def _abandoning_on_error(self) -> Iterator[None]:
        """Some rows may be written and others not, so a caller who catches the error must not carry on."""
        try:
            yield
        except BaseException:
            self._abandon()
            raise

    def _abandon(self) -> None:
        if not self._closed and not self._failed:
            self._failed = True
            self._stop()
            with contextlib.suppress(OSError):  # The first error is the one to report.
                self._claim.abandon()

    def _manifest(self) -> Manifest:
        return Manifest(self._parts, self._rows, [stream.entry for stream in self._streams.values()])

    def _stop(self) -> None:
        if self._background is not None:
            self._background.stop()
        for stream in self._streams.values():
            stream.close()

    def _start(self, arrays: Mapping[str | None, NDArray[Any]]) -> None:
        firsts = [ShardName(self._stem, 0, name) for name in arrays]
        for first in firsts:
            if len(os.fsencode(str(first))) > _MAX_NAME_BYTES:
                raise ValueError(f"the file name {first} is over {_MAX_NAME_BYTES} bytes; use shorter names")
        self._background = background = Background(len(arrays))
        self._streams = {
            first.array: ArrayStream(
                first, arrays[first.array], background, self._claim.staged, self._scratch
            )
            for first in firsts
        }

    def _rows_of_next_shard(self) -> int:
        return max(1, self._shard_size // sum(stream.row_bytes for stream in self._streams.values()))

    def _check_like_first(self, arrays: Mapping[str | None, NDArray[Any]]) -> None:
        if arrays.keys() != self._streams.keys():
            now, before = (" and ".join(map(describe, names)) for names in (arrays, self._streams))
            raise ValueError(f"append got {now}, but the first call had {before}; give the same each time")
        for name, array in arrays.items():
            stream = self._streams[name]
            if array.shape[1:] != stream.row_shape:
                raise ValueError(
                    f"append got {describe(name)} of shape {array.shape}, but earlier rows have shape "
                    f"{stream.row_shape}; the first axis counts rows, so a single row is row[None]; for "
                    "samples that differ along their first axis, use append_sequence"
                )
            if array.dtype.newbyteorder("=") != stream.dtype:
                raise ValueError(
                    f"append got {describe(name)} of type {dtype_name(array.dtype)}, but earlier rows are "
                    f"{stream.entry.dtype}; convert them first"
                )

    def _write(self, arrays: Mapping[str | None, NDArray[Any]]) -> None:
        start, total = 0, len(next(iter(arrays.values())))
        while start < total:
            if self._filled_up and self._cut_at is None:
                self._cut_at = self._rows
            self._room = self._room or self._rows_of_next_shard()
            count = min(total - start, self._room)
            for name, stream in self._streams.items():
                stream.append(arrays[name][start : start + count])
            start += count
            self._rows += count
            self._room -= count
            self._filled_up = not self._room
            if self._filled_up:
                self._end_shard()

    def _write_sequences(self, arrays: Arrays) -> None:
        """No sequence crosses a shard's end. The room counts bytes."""
        starts = {
            name: np.append(0, np.cumsum(lengths)) if lengths is not None else np.arange(len(array) + 1)
            for name, array in arrays.items()
            for lengths in [arrays.get(lengths_name(name))]
        }
        before = sum(starts[name] * stream.row_bytes for name, stream in self._streams.items())
        first, sizes = 0, np.asarray(before)
        while first < len(sizes) - 1:
            room = self._room or self._shard_size
            end = int(np.searchsorted(sizes, sizes[first] + room, "right")) - 1
            if end > first or not self._room:
                end = max(end, first + 1)
                for name, stream in self._streams.items():
                    stream.append(arrays[name][starts[name][first] : starts[name][end]])
                self._rows += end - first
            self._room = room - int(sizes[end] - sizes[first]) if end == len(sizes) - 1 else 0
            if self._room <= 0:
                self._end_shard()
            first = end

    def _end_shard(self) -> None:
        self._room = 0
        for stream in self._streams.values():
            stream.end_shard()
