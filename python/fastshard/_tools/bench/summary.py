"""The figures of a run, as they go into JSON."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ..._base.sizes import format_size
from ..._system.resources import memory_limit
from .timings import Timings, steps_per_second, utilization
from .workload import Workload

_REPORT_VERSION = 1
_STILL_CACHED = 0.2


def _passes(workload: Workload, ranks: Sequence[Timings], training: bool) -> list[dict[str, Any]]:
    batch_size = workload.batch_size if training else workload.eval_batch_size
    passes = []
    for epoch in sorted({block.epoch for block in ranks[0].blocks if block.training == training}):
        by_rank = [[b for b in rank.blocks if (b.epoch, b.training) == (epoch, training)] for rank in ranks]
        rate = batch_size * sum(map(steps_per_second, by_rank))
        passes.append(
            {
                "epoch": epoch,
                "steps": sum(len(block.steps) for block in by_rank[0]),
                "seconds": max(sum(block.seconds for block in blocks) for blocks in by_rank),
                "accelerator_utilization": fmean(map(utilization, by_rank)),
                "samples_per_second": rate,
                "megabytes_per_second": rate * workload.record_bytes / 1e6,
            }
        )
    return passes


def _checkpoints(ranks: Sequence[Timings]) -> list[dict[str, float]]:
    checkpoints = []
    for writes in zip(*(rank.checkpoints for rank in ranks if rank.checkpoints)):
        size, seconds = sum(write.size for write in writes), max(write.end - write.start for write in writes)
        checkpoints.append({"bytes": size, "seconds": seconds, "megabytes_per_second": size / seconds / 1e6})
    return checkpoints


def _cache_note(size: int, fits: bool, cold: bool, cached: float | None) -> str:
    data = f"the data ({format_size(size)}) {'fits' if fits else 'does not fit'} in the page cache"
    if not cold:
        return f"{data}: this measured memory, not storage" if fits else f"{data}, so it was only partly warm"
    if cached is None:
        return f"{data}; eviction was requested before each epoch, and could not be checked"
    if cached > _STILL_CACHED:
        return f"{data}, and {cached:.0%} stayed there despite eviction: this was no cold run"
    return f"{data}, and was evicted before each epoch; caches of the storage itself were not"


def summarise(
    workload: Workload, ranks: Sequence[Timings], loader: str, cold: bool, nodes: int
) -> dict[str, Any]:
    epochs = _passes(workload, ranks, training=True)
    means = {
        key: fmean(epoch[key] for epoch in epochs)
        for key in ("accelerator_utilization", "samples_per_second", "megabytes_per_second")
    }
    size = workload.train_files * workload.samples_per_file * workload.record_bytes
    fits = size / nodes <= memory_limit()
    shares = [share for share in ranks[0].cached_shares if share is not None]
    cached = fmean(shares) if shares else None
    notes = [_cache_note(size, fits, cold, cached)]
    if workload.step_time == 0:
        notes.append("train.computation_time is 0, so utilisation is 0 and samples/s is the loader's limit")
    elif epochs[0]["steps"] < 20:
        notes.append("epochs this short flatter utilisation, as batches are read ahead during the first step")
    return {
        "version": _REPORT_VERSION,
        **means,
        "threshold": round(100 * workload.threshold, 9),
        "meets_threshold": means["accelerator_utilization"] >= 100 * workload.threshold,
        "workload": workload.name,
        "loader": loader,
        "ranks": len(ranks),
        "cache": "cold" if cold else "warm",
        "dataset_bytes": size,
        "fits_in_page_cache": fits,
        "cached_share_at_epoch_start": cached,
        "verdict": ranks[0].verdict,
        "epochs": epochs,
        "evaluations": _passes(workload, ranks, training=False),
        "checkpoints": _checkpoints(ranks),
        "notes": notes,
        "settings": workload.as_keys(),
    }
