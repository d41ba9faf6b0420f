"""Loader arguments that follow from the measurements, each with its reason."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..._base.sizes import format_size
from .mixing import Mixing
from .node import Node
from .reads import Data, Trial

# Trials this short differ by a fifth from run to run.
_CLEAR_GAIN = 1.3
_WELL_MIXED = 0.9
_STILL_CACHED = 0.2


@dataclass
class Advice:
    dataset: dict[str, object] = field(default_factory=dict)
    loader: dict[str, object] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)


def _fastest(trials: Sequence[Trial], blocks: bool, network: bool) -> Trial:
    """The usual reader for the file system, unless the other is clearly faster."""
    usual = "pread" if network else "mmap"
    return max(
        (trial for trial in trials if (trial.block_size is not None) == blocks),
        key=lambda trial: trial.megabytes_per_second * (_CLEAR_GAIN if trial.io == usual else 1),
    )


def advise(
    node: Node, data: Data, trials: Sequence[Trial], mixing: Sequence[Mixing], batch_size: int = 256
) -> Advice:
    network = data.file_system.network
    advice = Advice(loader={"shuffle": True, "num_workers": node.cpus_per_rank})
    random, block = _fastest(trials, False, network), _fastest(trials, True, network)
    gain = block.megabytes_per_second / random.megabytes_per_second
    cached = max(trial.cached_share or 0 for trial in trials)
    stays_in_memory = data.file_system.in_memory or data.size <= node.memory_limit_bytes // 2

    if stays_in_memory and not network:
        advice.dataset["io"] = "mmap"
        advice.reasons.append(
            "the data stays in memory after the first epoch, so a full shuffle costs nothing"
        )
    elif gain >= _CLEAR_GAIN:
        advice.dataset["io"] = block.io
        block_size = block.block_size or 1
        while data.overlap(block_size, batch_size):
            block_size *= 2
        advice.loader["block_size"] = block_size
        advice.reasons.append(f"blocks read {gain:.1f} times as fast as a full shuffle")
        if block_size != block.block_size:
            advice.reasons.append("smaller blocks than these would fill batches with overlapping windows")
        scores = [
            min(row.one_batch, row.consecutive_batches)
            for row in mixing
            if row.block_size == block.block_size
        ]
        if not scores:
            advice.reasons.append("blocks mix badly if samples are stored by class; check with --label")
        elif scores[0] < _WELL_MIXED:
            advice.reasons.append(
                f"they mix labels only {scores[0]:.0%} as well; run `fastshard reshard --shuffle` once first"
            )
    else:
        advice.dataset["io"] = random.io
        advice.reasons.append("blocks read no clearly faster than a full shuffle, which mixes better")

    if data.is_remote:  # There it would only decide how staged copies are read.
        del advice.dataset["io"]
    if network and node.scratch is not None:
        advice.dataset["stage"] = "auto"
        room = "all" if node.scratch.free_bytes > data.size else "part"
        advice.reasons.append(f"{node.scratch.path} has room for {room} of the {format_size(data.size)}")
    elif network:
        advice.reasons.append("no node-local scratch folder was found; if there is one, pass it as stage=")
    if cached > _STILL_CACHED and not data.file_system.in_memory:
        advice.reasons.append(
            f"{cached:.0%} of the data could not be evicted, so the trials partly read memory"
        )
    return advice
