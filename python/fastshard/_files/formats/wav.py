"""WAV files, each of them one sample of (channels, samples). The core reads the header."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

import numpy as np

from ... import _native
from ..._base.errors import FormatError
from .. import access
from .declared import Declared, Values
from .description import Chunking, Container, Description, Filter, Refused

_CHUNK_BYTES = 32 << 10
_FILES_AT_ONCE = 64


@functools.lru_cache(64)
def _declared(rate: int) -> Declared:
    return Declared(values=Values(type_choice="array", rate=rate))


def _widened(described: Description, stored_size: int) -> Chunking:
    """Samples of 24 bits become int32 as they are decoded, a run of frames at a time."""
    (channels, frames), frame_bytes = described.shape, described.strides[1]
    run = min(max(_CHUNK_BYTES // frame_bytes, 1), frames)
    step, end = run * channels * stored_size, frames * channels * stored_size
    starts = np.arange(0, end, step)
    return Chunking(
        (channels, run),
        (channels, run),
        [Filter("swapped_upper_bytes" if described.big_endian else "upper_bytes", stored_size)],
        run * frame_bytes,
        exact=False,
        table={
            "offsets": described.offset + starts,
            "sizes": np.minimum(end - starts, step).astype(np.uint32),
        },
    )


def _from_header(path: str, header: _native._WavHeader, start: int) -> Description:
    dtype, stored_size, big_endian, channels, rate, frames, offset = header
    item = np.dtype(dtype).itemsize
    described = Description(
        path, dtype, (channels, frames), (item, channels * item), start + offset, big_endian
    )
    described.one_sample, described.declared = True, _declared(rate)
    if stored_size != item and frames:
        described.chunking, described.offset = _widened(described, stored_size), 0
    return described


def describe_wav(path: str, read: Callable[[int, int], bytes], size: int, start: int = 0) -> Description:
    """Of the `size` bytes at `start` in a file. `read(offset, count)` gives that file's bytes."""
    try:
        header = _native.parse_wav(lambda offset, count: read(start + offset, count), size)
    except FormatError as error:
        raise Refused(str(error)) from None
    if header is None:
        raise Refused(
            "it has no WAV header. Convert it, as with `ffmpeg -i IN OUT.wav`, or decode its bytes in map, "
            "with raw_dtype='uint8' and sample_axis=None"
        )
    return _from_header(path, header, start)


def describe_wav_files(paths: Sequence[str], threads: Executor) -> list[Description | None]:
    """Many local ones, mostly without Python. None for one that is to be opened like any other file."""
    groups = (
        list(map(os.fsencode, paths[at : at + _FILES_AT_ONCE])) for at in range(0, len(paths), _FILES_AT_ONCE)
    )
    found: list[Description | None] = []
    for path, (header, version) in zip(
        paths, itertools.chain.from_iterable(threads.map(_native.read_wav_headers, groups))
    ):
        found.append(described := header and _from_header(path, header, 0))
        if described:
            described.version = version
    return found


class Wav(Container):
    def describe(self, name: str) -> Description:
        with access.open_file(self.path) as file:
            return describe_wav(self.path, functools.partial(access.read_at, file), access.size_of(self.path))
