"""A loader's counters as figures for people, and the verdict on what limits the job."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._base.arguments import pickle_version
from .._base.sizes import format_size

# A faster loader could win back no more than the wait, and 5% is within the noise between two runs.
_TOLERABLE_WAIT_SHARE = 0.05
# CUDA calls return at once, so the host may wait for data while its GPU is still at work.
_BUSY_GPU = 0.95
_PICKLE_VERSION = 1
_USER_STEPS = {
    "map": "try more num_workers, or move work into Field and Augment",
    "transform": "it has one thread, so move work into map=",
}


@dataclass(frozen=True)
class LoaderStats:
    """What one rank's loader has done since it was first used. Shares run from 0 to 1.

    Attributes:
        bound: What limits the job: "compute", "storage", "cpu", "map" or "transform"; "loader" for a
            dataset's own code; "unknown" until a pass has delivered two batches.
        verdict: The same as a line, with what to try.
        samples, batches, samples_per_second, bytes_read: The rate leaves out the time between passes.
        step_seconds: Time that the loop spent on its own work, between one batch and asking for the next.
        wait_seconds, wait_share, wait_median_seconds, wait_p99_seconds: Time that it was blocked in next().
        startup_seconds: The part of the wait spent on first batches that were not read ahead.
        read_seconds: Summed over the reading threads, so it may exceed the elapsed time. Mapped files in
            the page cache need no reads.
        read_stall_seconds: Time that assembly waited for reads.
        assemble_seconds, threads: Elapsed time in assembly, and its threads.
        queue_depth, queue_capacity: The mean number of batches that were ready when the loop asked for one,
            and the most that can be.
        staged_share, staged_files, files: The share of `bytes_read` that came from the staging folder, and
            how many of the files are there.
        memory_bytes, peak_memory_bytes, memory_limit_bytes: The loader's buffers.
        gpu_utilization: NVML's figure, averaged over the seconds in which batches flowed; None where it has
            none, as for a MIG instance. It needs the `metrics` extra.
        read_per_byte_delivered: Bytes read for the batches so far, per stored byte that they needed. Gaps
            between joined reads raise it, and bytes that several samples share lower it.
        requests, retries, bytes_fetched: To object stores, for the loader's datasets. Staging counts, and
            `requests` includes the retries.
        map_seconds, transform_seconds: In those steps of yours, summed over the workers.
        map_wait_seconds, transform_wait_seconds: The part of the wait that they caused, after start-up.
        resident_bytes: Under `device_memory`, the stored data that is on the GPU now.
        sent_bytes: All that has gone to it: stored boxes, data to keep, tasks and the fields that the host
            makes.
    """

    __module__ = "fastshard"

    bound: str
    verdict: str
    samples: int
    batches: int
    samples_per_second: float
    bytes_read: int
    step_seconds: float
    wait_seconds: float
    wait_share: float
    wait_median_seconds: float
    wait_p99_seconds: float
    startup_seconds: float
    read_seconds: float
    read_stall_seconds: float
    assemble_seconds: float
    threads: int
    queue_depth: float
    queue_capacity: int
    staged_share: float
    staged_files: int
    files: int
    memory_bytes: int
    peak_memory_bytes: int
    memory_limit_bytes: int
    gpu_utilization: float | None
    read_per_byte_delivered: float = 0.0
    requests: int = 0
    retries: int = 0
    bytes_fetched: int = 0
    map_seconds: float = 0.0
    map_wait_seconds: float = 0.0
    transform_seconds: float = 0.0
    transform_wait_seconds: float = 0.0
    resident_bytes: int = 0
    sent_bytes: int = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        pickle_version(vars(self).pop("_version", 1), _PICKLE_VERSION, "LoaderStats")

    def __str__(self) -> str:
        gpu = "" if self.gpu_utilization is None else f"; GPU busy {self.gpu_utilization:.0%}"
        lines = [
            self.verdict,
            f"delivered  {self.samples:,} samples in {self.batches:,} batches, "
            f"{self.samples_per_second:,.0f} samples/s",
            f"waited     {_duration(self.wait_seconds)}, {self.wait_share:.1%} of the time "
            f"(median {_duration(self.wait_median_seconds)}, p99 {_duration(self.wait_p99_seconds)}, "
            f"start-up {_duration(self.startup_seconds)}){gpu}",
        ]
        if self.files:
            lines += [
                f"reading    {format_size(self.bytes_read)} in {_duration(self.read_seconds)} over all "
                f"threads; {self.staged_share:.0%} staged ({self.staged_files:,} of {self.files:,} files); "
                f"{self.read_per_byte_delivered:.2f} bytes read per byte delivered",
                f"assembly   {_duration(self.assemble_seconds)} on {_threads(self.threads)}, "
                f"and {_duration(self.read_stall_seconds)} waiting for reads",
                f"queue      {self.queue_depth:.1f} of {self.queue_capacity} batches ready on average",
                f"memory     {format_size(self.memory_bytes)}, peak {format_size(self.peak_memory_bytes)}, "
                f"limit {format_size(self.memory_limit_bytes)}",
            ]
        if self.sent_bytes:
            lines.append(
                f"gpu        {format_size(self.sent_bytes)} sent, {format_size(self.resident_bytes)} resident"
            )
        for name in _USER_STEPS:
            if seconds := getattr(self, f"{name}_seconds"):
                waited = _duration(getattr(self, f"{name}_wait_seconds"))
                lines.append(f"{name:<10} {_duration(seconds)} in all, and the loop waited {waited} for it")
        if self.requests:
            lines.append(f"requests   {describe_requests(self.requests, self.retries, self.bytes_fetched)}")
        return "\n".join(lines)


def describe_requests(requests: int, retries: int, size: int) -> str:
    each = format_size(size // max(requests, 1))
    return f"{requests:,} to object storage for {format_size(size)}, {each} each; {retries:,} retried"


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} us"


def _threads(count: int) -> str:
    return {0: "the calling thread", 1: "1 thread"}.get(count, f"{count} threads")


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole > 0 else 0.0


def _storage_is_the_limit(counters: Mapping[str, float]) -> bool:
    """Reads fall behind, and not for lack of CPU: a pread from the page cache is only a copy."""
    # Reads run ahead, so an assembly that is the slower stage hardly ever waits for them.
    stall = counters["read_stall_seconds"] - counters["first_wait_seconds"]
    if stall <= 0.1 * counters["assemble_seconds"]:
        return False
    reads_sleep = counters["read_cpu_seconds"] < 0.1 * counters["read_seconds"]
    work = counters["assemble_seconds"] + counters["read_cpu_seconds"] / max(1, counters["threads"])
    return reads_sleep or work < 0.6 * (counters["wait_seconds"] + counters["step_seconds"])


def _judge(counters: Mapping[str, float], gpu_utilization: float | None) -> tuple[str, str]:
    if counters["batches"] < 2 or counters["step_seconds"] <= 0:
        return "unknown", "no verdict yet: it takes two batches of one pass"

    # Start-up is paid once, and would condemn every short run.
    wait = max(0.0, counters["wait_seconds"] - counters["first_wait_seconds"])
    share = _ratio(wait, wait + counters["step_seconds"])
    waited = f"waited for data {share:.0%} of the time after start-up"
    if share <= _TOLERABLE_WAIT_SHARE:
        return "compute", f"compute-bound: {waited}; a faster loader would not help"
    if gpu_utilization is not None and gpu_utilization >= _BUSY_GPU:
        return "compute", f"compute-bound: {waited}, but the GPU stayed {gpu_utilization:.0%} busy"
    for name, remedy in _USER_STEPS.items():
        if counters[f"{name}_wait_seconds"] > wait / 2:
            return name, f"{name}-bound: {waited}, on your {name}; {remedy}"
    if not counters["files"]:
        return "loader", f"loader-bound: {waited}, on the dataset's own code; try more num_workers"
    if _storage_is_the_limit(counters):
        return "storage", f"storage-bound: {waited}, on slow reads; try block_size= or stage="
    threads = _threads(int(counters["threads"]))
    return "cpu", f"CPU-bound: {waited}, copying and assembling in {threads}; try more num_workers or CPUs"


def summarise(counters: Mapping[str, float], gpu_utilization: float | None) -> LoaderStats:
    bound, verdict = _judge(counters, gpu_utilization)
    elapsed = counters["wait_seconds"] + counters["step_seconds"]
    return LoaderStats(
        bound=bound,
        verdict=verdict,
        samples=int(counters["samples"]),
        batches=int(counters["batches"]),
        samples_per_second=_ratio(counters["samples"], elapsed),
        bytes_read=int(counters["bytes_read"]),
        step_seconds=counters["step_seconds"],
        wait_seconds=counters["wait_seconds"],
        wait_share=_ratio(counters["wait_seconds"], elapsed),
        wait_median_seconds=counters["wait_median_seconds"],
        wait_p99_seconds=counters["wait_p99_seconds"],
        startup_seconds=counters["first_wait_seconds"],
        read_seconds=counters["read_seconds"],
        read_stall_seconds=counters["read_stall_seconds"],
        assemble_seconds=counters["assemble_seconds"],
        threads=int(counters["threads"]),
        queue_depth=counters["queue_depth"],
        queue_capacity=int(counters["queue_capacity"]),
        staged_share=_ratio(counters["staged_bytes_read"], counters["bytes_read"]),
        staged_files=int(counters["staged_files"]),
        files=int(counters["files"]),
        memory_bytes=int(counters["memory_bytes"]),
        peak_memory_bytes=int(counters["peak_memory_bytes"]),
        memory_limit_bytes=int(counters["memory_limit_bytes"]),
        gpu_utilization=gpu_utilization,
        read_per_byte_delivered=_ratio(counters["bytes_read_for_delivered"], counters["bytes_delivered"]),
        requests=int(counters["requests"]),
        retries=int(counters["retries"]),
        bytes_fetched=int(counters["bytes_fetched"]),
        map_seconds=counters["map_seconds"],
        map_wait_seconds=counters["map_wait_seconds"],
        transform_seconds=counters["transform_seconds"],
        transform_wait_seconds=counters["transform_wait_seconds"],
        resident_bytes=int(counters.get("resident_bytes", 0)),
        sent_bytes=int(counters.get("sent_bytes", 0)),
    )
