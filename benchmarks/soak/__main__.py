"""Run random configurations, early exits, resumes and forks, checked against NumPy, and watch for leaks."""

from __future__ import annotations

import argparse
import ctypes
import faulthandler
import gc
import itertools
import os
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from array import array
from pathlib import Path
from random import Random
from statistics import median

import numpy as np
import pyarrow as pa
import torch

import fastshard as fs

from .documents import DocumentTrial
from .exercises import Trial
from .object_store import as_objects

# How far each may rise between the second fifth of the run and the last. Python's and the C library's
# allocators keep a little more as they meet new sizes; a leak of anything in each trial is far larger.
ALLOWED_GROWTH = {"private MiB": 16, "threads": 0, "descriptors": 0, "mappings": 32}
_HANG_SECONDS = 600
_LIBC = ctypes.CDLL(None)
_M_ARENA_MAX = -8


def usage() -> list[float]:
    # Their allocators would otherwise count freed memory as in use.
    pa.default_memory_pool().release_unused()
    getattr(_LIBC, "malloc_trim", int)(0)
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    private = sum(int(status[key].split()[0]) for key in ("RssAnon", "RssShmem")) / 1024
    # Each library is loaded once, whenever its format first comes up.
    mappings = sum(b".so" not in line for line in Path("/proc/self/maps").read_bytes().splitlines())
    return [private, int(status["Threads"]), len(os.listdir("/proc/self/fd")), mappings]


def leaks(history: dict[str, array]) -> list[str]:
    """Print how each resource moved, and name those that grew."""
    grown = []
    for name, values in history.items():
        fifth = max(1, len(values) // 5)
        early, late = median(values[fifth : 2 * fifth] or values), median(values[-fifth:])
        print(f"{name}: {early:.0f} early, {late:.0f} late, {max(values):.0f} at most")
        if late - early > ALLOWED_GROWTH[name]:
            grown.append(name)
    return grown


def run_trial(seed: int) -> int:
    folder, trial = Path(tempfile.mkdtemp(prefix="fastshard-soak-")), None
    os.environ["FASTSHARD_CACHE"] = str(folder / "cache")
    try:
        trial = (Trial if seed % 8 else DocumentTrial)(Random(seed), folder)
        return trial.run()
    except Exception:
        traceback.print_exc()
        sys.exit(f"{trial or ''}\nFAILED. To repeat it: scripts/soak --seed {seed} --trials 1")
    finally:
        gc.collect()
        # A collected loader's staging threads may still finish the file that they are copying.
        while folder.exists():
            shutil.rmtree(folder, ignore_errors=True)


def start_object_store() -> None:
    """It and the process that fetches from it last, and would look like a leak if they came later."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "first.npy"), [0])
        source, options = as_objects(path, path.parent)
        fs.Dataset(source, storage_options=options)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("minutes", nargs="?", type=float, default=30, help="how long to run (default: 30)")
    parser.add_argument("--seed", type=int, default=int(time.time()) * 10**6, help="the first trial's seed")
    parser.add_argument("--trials", type=int, default=sys.maxsize, help="stop after this many")
    args = parser.parse_args()
    if not (args.minutes > 0 and args.trials > 0):
        parser.error("minutes and --trials must be positive")

    # Repeated samples, clamped thread counts and forks with threads all warn, and are all meant here.
    warnings.simplefilter("ignore")
    # torch's own thread pool does not survive a fork.
    torch.set_num_threads(1)
    # malloc_trim leaves freed memory at the top of each thread's arena, where it would hide a slow leak.
    if hasattr(_LIBC, "mallopt"):
        _LIBC.mallopt(_M_ARENA_MAX, 1)
    start_object_store()
    gc.freeze()
    faulthandler.enable()
    print(f"Starting at seed {args.seed}", flush=True)
    history = {name: array("f") for name in ALLOWED_GROWTH}
    start, samples, reported = time.monotonic(), 0, 0
    for trials in itertools.count(1):
        faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
        samples += run_trial(args.seed + trials - 1)
        now = dict(zip(history, usage()))
        for name, value in now.items():
            history[name].append(value)
        minutes = (time.monotonic() - start) / 60
        if int(minutes) > reported:
            reported = int(minutes)
            figures = ", ".join(f"{value:.0f} {name}" for name, value in now.items())
            print(f"{reported} min: {trials:,} trials, {figures}", flush=True)
        if minutes >= args.minutes or trials >= args.trials:
            break
    faulthandler.cancel_dump_traceback_later()

    if grown := leaks(history):
        sys.exit(f"FAILED: {' and '.join(grown)} grew.")
    cpu = sum(os.times()[:4]) / 60
    print(f"Passed: {trials:,} trials and {samples:,} samples in {minutes:.1f} minutes ({cpu:.1f} of CPU).")


if __name__ == "__main__":
    main()
