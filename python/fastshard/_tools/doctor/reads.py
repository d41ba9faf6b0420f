"""Short trials of the real loader on the user's files, from as cold a cache as can be had."""

from __future__ import annotations

import itertools
import os
import time
from dataclasses import dataclass
from typing import Any

from ... import DataLoader, Dataset, Padded
from ..._files.access import is_remote
from ..._files.reading import file_system_of
from ..._prepare.survey import stored_files
from ..._sampling.overlap import RUNS_PER_BLOCK, overlap_warning
from ..._system import page_cache
from ..._system.resources import FileSystem

_RUN_BYTES = 4 * 2**20  # Long enough for a parallel file system to stream.
_BATCH_BYTES = 4 * 2**20
_STALL_SECONDS = 20
_FEWEST_CHUNKS = 8  # In a block, for it to mix.
_MOST_EVICTED = 100_000


@dataclass(frozen=True)
class Data:
    paths: list[str]
    samples: int
    sample_bytes: int
    file_system: FileSystem
    window: int = 0
    stride: int = 1
    chunk_samples: int = 1  # How many share a chunk.

    @property
    def is_remote(self) -> bool:
        return any(map(is_remote, self.paths))

    @property
    def readers(self) -> tuple[str, ...]:
        return ("pread",) if self.is_remote else ("mmap", "pread")

    @property
    def new_bytes(self) -> int:
        """What a sample adds to the one before it, which is less than its size where windows overlap."""
        return max(1, self.sample_bytes * min(self.stride, self.window or 1) // (self.window or 1))

    @property
    def size(self) -> int:
        return self.samples * self.new_bytes

    def overlap(self, block_size: int, batch_size: int) -> str | None:
        return overlap_warning(
            samples=self.samples,
            window=self.window,
            stride=self.stride,
            block_size=block_size,
            batch_size=batch_size,
        )


@dataclass(frozen=True)
class Trial:
    io: str
    block_size: int | None
    megabytes_per_second: float
    samples_per_second: float
    cached_share: float | None
    """How much of the data was in the page cache at the start."""


def describe(arguments: dict[str, Any]) -> Data:
    dataset = Dataset(**arguments)
    samples = dataset._samples
    probes = [dataset[at] for at in range(0, len(dataset), -(-len(dataset) // (32 if samples.varies else 1)))]
    tensors = [
        each for sample in probes for each in (sample.values() if isinstance(sample, dict) else [sample])
    ]
    paths = list(dict.fromkeys(samples.paths))
    # Links may lead to several file systems, and the slowest decides.
    kinds = [file_system_of([path]) for path in paths[:: -(-len(paths) // 16)]]
    slowest = max(kinds, key=lambda kind: (kind.network, not kind.in_memory))
    sample_bytes = max(1, sum(tensor.nbytes for tensor in tensors) // len(probes))
    return Data(
        paths,
        len(dataset),
        sample_bytes,
        slowest,
        samples.window,
        samples.stride,
        samples.native.chunk_samples,
    )


def block_size_for(data: Data, memory: int) -> int:
    """A power of two whose runs read well, within a rank's `memory` and a quarter of the data."""
    run = min(_RUN_BYTES, min(memory // 16, data.size // 4) // RUNS_PER_BLOCK) // data.new_bytes
    chunks = 1 << (_FEWEST_CHUNKS * data.chunk_samples - 1).bit_length()
    return max(RUNS_PER_BLOCK << max(0, run.bit_length() - 1), chunks)


def _evict(paths: list[str], seconds: float) -> None:
    """Gives up on very many files, of which a trial reads too few to warm the next."""
    deadline = time.monotonic() + seconds
    for path in paths:
        page_cache.evict(path)
        if time.monotonic() > deadline:
            return


def _read_rate(loader: DataLoader, block_size: int, samples: int, seconds: float) -> float:
    """Samples a second. A block has been read whole when its first batch arrives, so it counts then."""
    start = time.monotonic()
    delivered = read = 0
    for batch in loader:
        delivered += len(next(iter(batch.values())) if isinstance(batch, dict) else batch)
        if delivered > read:
            read = min(samples, -(-delivered // block_size) * block_size)
            elapsed = time.monotonic() - start
            if elapsed > seconds:
                break
    return read / elapsed


def run_trial(
    arguments: dict[str, Any], data: Data, io: str, block_size: int | None, threads: int, seconds: float
) -> Trial:
    dataset = Dataset(**arguments, io=io)
    loader = DataLoader(
        dataset,
        batch_size=max(1, min(_BATCH_BYTES // data.sample_bytes, 1024)),
        shuffle=True,
        block_size=block_size,
        batching=Padded() if dataset._samples.varies else None,
        num_workers=threads,
        timeout=_STALL_SECONDS,
        seed=int.from_bytes(os.urandom(4), "little"),  # Other samples than a server has just cached.
        world_size=1,
    )
    try:
        local = itertools.filterfalse(is_remote, data.paths)
        files = list(itertools.islice(itertools.chain.from_iterable(map(stored_files, local)), _MOST_EVICTED))
        _evict(files, seconds)
        cached = page_cache.cached_share(files) if files else None
        rate = _read_rate(loader, block_size or 1, data.samples, seconds) * data.sample_bytes
    finally:
        loader.close()
    return Trial(io, block_size, rate / 1e6, rate / data.sample_bytes, cached)
