"""Builds jobs with a known bottleneck, and checks that stats() names it. Needs 512 MiB in FOLDER, and cc."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

# The expected verdict, the step time, the delay of each read in microseconds, and the loader's threads.
CASES = {
    "slow model": ("compute", 0.02, 0, None),
    "slow storage": ("storage", 0.001, 2000, None),
    "too few threads": ("cpu", 0.001, 0, 1),
}


def train(folder, case):
    import fastshard as fs

    expected, step_time, delay, threads = CASES[case]
    data = fs.Dataset(folder, fs.Field(mean=0.5, std=0.3), io="pread" if delay else "auto")
    workers = {} if threads is None else {"num_workers": threads}
    loader = fs.DataLoader(data, batch_size=256, shuffle=True, augment="d4", **workers)
    for _ in range(2):
        for _ in loader:
            time.sleep(step_time)
    stats = loader.stats()
    print(f"== {case}{' (simulated)' if delay else ''}\n{stats}\n")
    return stats.bound != expected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--case", choices=CASES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.case:
        sys.exit(train(args.folder, args.case))

    with tempfile.TemporaryDirectory(dir=args.folder) as data:
        for number in range(4):
            np.save(
                f"{data}/{number}.npy", np.random.default_rng(number).random((2048, 4, 64, 64), np.float32)
            )
        shim = os.path.abspath(f"{data}/slow_storage.so")
        source = Path(__file__).with_name("slow_storage.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", shim, source, "-ldl"], check=True)
        wrong = []
        for case, (_, _, delay, _) in CASES.items():
            slow = {"LD_PRELOAD": shim, "SLOW_STORAGE_PREFIX": data, "SLOW_STORAGE_MICROSECONDS": str(delay)}
            environment = {**os.environ, **(slow if delay else {})}
            if subprocess.run([sys.executable, __file__, data, "--case", case], env=environment).returncode:
                wrong.append(case)
    sys.exit(f"wrong verdict: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
