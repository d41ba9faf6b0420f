"""Follows what is done to a dataset's arrays after it was opened.

Each function gives the samples themselves or new ones, so that a pass under way keeps what it began with.
"""

from __future__ import annotations

from .._files.formats import memory
from .._files.opened import OpenedSource
from .samples import Samples


def after_moves(samples: Samples) -> Samples:
    """Quick enough for every sample, as only a tensor can get other memory."""
    if all(memory.current(array) is array for array in samples.tensors):
        return samples
    return _where_memory_is(samples)


def after_edits(samples: Samples) -> Samples:
    """Also scans an array in memory again, if it was edited since Focus or Avoid did."""
    samples = _where_memory_is(samples)
    if samples.scanned is None or samples.scanned == samples.digests_of_ruled():
        return samples
    return _reopened(samples, samples.source)


def refuse_edited_files(samples: Samples) -> None:
    """Those that Focus or Avoid has scanned. Others are checked as they are read."""
    if samples.scanned is not None and not samples.file_system.network:
        for name in samples.ruled_arrays():
            samples.shards.require_not_edited(name)


def _where_memory_is(samples: Samples) -> Samples:
    old = samples.source
    held = {key: list(map(memory.current, arrays)) for key, arrays in old.memory.items()}
    if all(now is then for key in held for now, then in zip(held[key], old.memory[key])):
        return samples
    source = OpenedSource(old.files, old.raw, old.request, memory=held, objects=old.objects)
    source.reordered = old.reordered
    return _reopened(samples, source)


def _reopened(old: Samples, source: OpenedSource) -> Samples:
    same_files = source.shards.fingerprint == old.shards.fingerprint  # Then only patches may lie elsewhere.
    samples = old.variant(source=source, fingerprint=None if same_files else old.fingerprint)
    samples.fingerprint = samples.native.fingerprint
    if len(samples.native) != len(old):
        raise ValueError(
            f"The array that Avoid reads was edited, which leaves {len(samples.native):,} tiles of "
            f"{len(old):,}. Make the Dataset again."
        )
    return samples
