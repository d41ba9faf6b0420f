"""The process that runs one contender, in that contender's environment.

It imports the contender once, and forks for each request so that none inherits another's memory or threads.
Requests and replies are lines of JSON on standard input and output; all else goes to standard error.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import json
import math
import os
import select
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from types import ModuleType

import numpy as np
import psutil
import torch

from .contenders import CONTENDERS
from .workloads import WORKLOADS, Job

CHECKED_SAMPLES = 12
_RING_BATCHES = 4


class MemoryWatch(threading.Thread):
    """The peak of the process tree's private and shared memory, leaving out mapped files.

    Shared memory is read for the whole machine, as a batch on its way from a worker belongs to no process.
    """

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.shared_before = _kilobytes("/proc/meminfo", "Shmem:")
        self.peak = 0
        self.finished = threading.Event()

    def run(self) -> None:
        while True:
            # The parent holds a share of the pages of the imported modules.
            paths = [f"/proc/{pid}/smaps_rollup" for pid in (os.getppid(), *(p.pid for p in _process_tree()))]
            shared = max(0, _kilobytes("/proc/meminfo", "Shmem:") - self.shared_before)
            self.peak = max(self.peak, 1024 * (shared + sum(_kilobytes(path, "Pss_Anon:") for path in paths)))
            if self.finished.wait(0.05):
                return


def _kilobytes(path: str, key: str) -> int:
    with contextlib.suppress(OSError), open(path) as lines:
        return next((int(line.split()[1]) for line in lines if line.startswith(key)), 0)
    return 0


def _process_tree() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def _cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def consume(batches: Iterator[Sequence[torch.Tensor]], seconds: float, group: int = 1) -> tuple[int, float]:
    """Samples taken and the time taken. Workers finish together, so batches are counted `group` at a time."""
    samples, elapsed, start = 0, 0.0, time.perf_counter()
    while elapsed < seconds:
        for _ in range(group):
            samples += next(batches)[0].shape[0]
        elapsed = time.perf_counter() - start
    return samples, elapsed


def take_samples(
    batches: Iterator[Sequence[torch.Tensor]], group: int = 1
) -> tuple[list[np.ndarray], list[str]]:
    """Copies of a few samples from across the next batches, stacked for each output, and their types."""
    taken: list[list[np.ndarray]] = []
    while sum(len(part[0]) for part in taken) < CHECKED_SAMPLES or len(taken) % group:
        batch = next(batches)
        count = min(len(batch[0]), CHECKED_SAMPLES // 2)
        picks = np.linspace(0, len(batch[0]) - 1, count).astype(int).tolist()
        # Plain slices and NumPy: a torch operation would start a thread pool beside the loader's.
        taken.append([np.stack([_as_numpy(tensor[pick]) for pick in picks]) for tensor in batch])
    dtypes = [str(tensor.dtype).removeprefix("torch.") for tensor in batch]
    return [np.concatenate(parts)[:CHECKED_SAMPLES] for parts in zip(*taken)], dtypes


def _as_numpy(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return (tensor.view(torch.int16).numpy().astype(np.int32) << 16).view(np.float32)
    return tensor.numpy()


def measure(peer: ModuleType, job: Job, folder: Path, settings: dict, seconds: float, samples: str) -> dict:
    watch = MemoryWatch()
    start = time.perf_counter()
    batches = peer.batches(job, folder, **settings)
    next(batches)
    first_batch = time.perf_counter() - start

    # Reading memory maps is slow, so it is done during the warm-up and not against the clock.
    watch.start()
    group = max(1, settings["workers"])
    outputs, dtypes = take_samples(batches, group)
    warm_up = start + first_batch
    consume(batches, warm_up + seconds / 4 - time.perf_counter(), group)
    # A loader with a ring of buffers is slow until it has touched each.
    for _ in range(math.ceil(_RING_BATCHES / group)):
        if time.perf_counter() < warm_up + 0.75 * seconds:
            consume(batches, 1e-9, group)
    paused = time.perf_counter()
    watch.finished.set()
    watch.join()
    processes = _process_tree()
    # Use up the batches that were made while the consumer was busy.
    consume(batches, time.perf_counter() - paused)

    cpu = _cpu_seconds(processes)
    count, elapsed = consume(batches, seconds, group)
    cpu = _cpu_seconds(processes) - cpu
    np.savez(samples, *outputs)
    batches.close()
    return {
        "samples_per_second": count / elapsed,
        "cpu_seconds_per_sample": cpu / count,
        "peak_memory_bytes": watch.peak,
        "first_batch_seconds": first_batch,
        "dtypes": dtypes,
    }


def _answer(peer: ModuleType, request: dict) -> dict:
    job = Job(WORKLOADS[request["workload"]], Path(request["work"]), request["scale"])
    if request["action"] == "choices":
        return peer.choices(job, request["cpus"])
    folder = Path(request["folder"])
    if request["action"] == "convert":
        peer.convert(job, folder)
        return {"cpu_seconds": _cpu_seconds(_process_tree())}
    return measure(peer, job, folder, request["settings"], request["seconds"], request["samples"])


def _in_child(peer: ModuleType, request: dict) -> str:
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.setpgid(0, 0)
            try:
                reply = _answer(peer, request)
            except Exception:
                traceback.print_exc()
                reply = {"error": traceback.format_exc().strip().splitlines()[-1][:200]}
            # Some peers remove their shared-memory files only at exit.
            atexit._run_exitfuncs()
            os.write(writer, json.dumps(reply).encode())
        finally:
            os._exit(0)
    os.close(writer)
    try:
        # Standard input becomes readable only when the harness has gone.
        while not (ready := select.select([reader, sys.stdin], [], [], 0.5)[0]):
            if os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                break
        reply = os.read(reader, 1 << 16).decode() if reader in ready else ""
        return reply or json.dumps({"error": "the process died"})
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        os.waitpid(child, 0)
        os.close(reader)


def serve(name: str) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    peer = importlib.import_module(f"peers.{name}")
    # Keeps the collector from copying the imported modules' pages in every child.
    gc.freeze()
    packages = (*CONTENDERS[name].pip, "torch", "numpy")
    versions = {package: metadata.version(package) for package in packages}
    print(json.dumps({"versions": versions, "converts": hasattr(peer, "convert")}), file=replies)
    for line in sys.stdin:
        print(_in_child(peer, json.loads(line)), file=replies)


if __name__ == "__main__":
    serve(sys.argv[1])
