"""What stats(), the trace and the metrics cost a job whose steps take STEP_TIME.

Differences of a fraction of a percent drown in the noise of whole runs. So this measures the CPU time
that each adds per batch, on batches so small that little else is left, and divides by the step time.
The counters cannot be turned off: their bound is everything that such a batch costs.
"""

import argparse
import statistics
import tempfile
import time

import numpy as np

import fastshard as fs

BATCHES = 20_000


def cpu_per_batch(folder, set_up=None, each_step=None):
    loader = fs.DataLoader(fs.Dataset(f"{folder}/rows.npy"), batch_size=1, num_workers=0)
    if set_up:
        set_up(loader)
    start = time.process_time()
    # Short passes, so that the bounded buffer of events drops none.
    for _ in range(BATCHES // len(loader)):
        for _ in loader:
            if each_step:
                each_step(loader)
    loader.close()
    return (time.process_time() - start) / BATCHES


def cpu_per_refresh(folder):
    loader = fs.DataLoader(fs.Dataset(f"{folder}/rows.npy"), batch_size=1)
    start = time.process_time()
    for _ in range(200):
        loader.export_metrics(f"{folder}/metrics")
    seconds = (time.process_time() - start) / 200
    loader.close()
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step_time", type=float, nargs="?", default=0.01)
    step_time = parser.parse_args().step_time
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/rows.npy", np.zeros((2000, 4), np.float32))

        def median(**how):
            return statistics.median(cpu_per_batch(folder, **how) for _ in range(3))

        plain = median()
        costs = {
            "A whole tiny batch, which bounds the cost of the counters": plain,
            "Calling `stats()` every step": median(each_step=fs.DataLoader.stats) - plain,
            "Tracing": median(set_up=lambda loader: loader.trace(f"{folder}/traces")) - plain,
            "Metrics, written once a second": cpu_per_refresh(folder) * step_time,
        }
    print(f"| | CPU time per step | Share of a {step_time * 1000:g} ms step |\n|-|-|-|")
    for name, seconds in costs.items():
        print(f"| {name} | {seconds * 1e6:.0f} µs | {seconds / step_time:.2%} |")


if __name__ == "__main__":
    main()
