"""What a loader asks of object stores, in words."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from .._base.sizes import format_size
from .._data.samples import Samples
from .._sampling.overlap import RUNS_PER_BLOCK
from .stats import describe_requests

# A request waits about as long as it takes to fetch a mebibyte or two.
_TINY_BYTES = 128 << 10
_GOOD_BYTES = 1 << 20


def request_lines(leaves: Iterable[Samples], counters: Mapping[str, float]) -> list[tuple[str, str]]:
    if not any(leaf.source.is_remote for leaf in leaves):
        return []
    counts = (int(counters[name]) for name in ("requests", "retries", "bytes_fetched"))
    return [("requests", f"so far {describe_requests(*counts)}")]


def tiny_request_warning(leaves: Iterable[Samples], block_size: int | None) -> str | None:
    """For a shuffle. There is none if the objects themselves are small, since no block_size would help."""
    for leaf in leaves:
        if not leaf.source.is_remote or leaf.stage or (block_size or 0) >= len(leaf):
            continue
        sample_bytes = leaf.shards.bytes / len(leaf)
        run = max((block_size or 0) // RUNS_PER_BLOCK, leaf.native.chunk_samples)
        request = run * sample_bytes
        if request < _TINY_BYTES and 4 * request <= leaf.shards.bytes / len(leaf.paths):
            better = min(RUNS_PER_BLOCK << int(_GOOD_BYTES / sample_bytes - 1).bit_length(), len(leaf))
            return (
                f"This shuffle asks {leaf.file_system.name} for about {format_size(max(int(request), 1))} "
                f"at a time, which is slow and is billed by the request. Give the loader "
                f"block_size={better}, or the dataset stage=."
            )
    return None
