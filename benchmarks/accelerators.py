"""How many emulated accelerators this machine keeps above each preset's utilisation threshold.

The data is scaled down to about 3 GiB a preset, in FOLDER, and a run is one epoch of at most two seconds.
Where a few full-size batches would exceed the data, the batch and the step time shrink together, which
keeps the bytes a second that each accelerator asks for.
"""

import argparse
import contextlib
import io
import json
import sys
from pathlib import Path
from typing import NamedTuple

# In this process, so that torch is imported once and not for each of the many runs.
from fastshard._tools.cli import main as fastshard

RUN_SECONDS = 2


class Scaled(NamedTuple):
    scale: float
    batches: int
    step_time: float
    overrides: tuple = ()


SMALLER_RECORDS = ("dataset.record_length=9162539",)
PRESETS = {
    "radar": Scaled(0.004, 124, 0.25 / 8, ("reader.batch_size=256", "fastshard.block_size=1024")),
    "unet3d_a100": Scaled(2, 48, 0.636 / 16, SMALLER_RECORDS),
    "unet3d_h100": Scaled(2, 48, 0.323 / 16, SMALLER_RECORDS),
    "resnet50_a100": Scaled(0.02, 500, 0.435 / 8, ("reader.batch_size=50",)),
    "resnet50_h100": Scaled(0.02, 500, 0.224 / 8, ("reader.batch_size=50",)),
    "cosmoflow_a100": Scaled(0.002, 1049, 0.00551),
    "cosmoflow_h100": Scaled(0.002, 1049, 0.0035),
}


def bench(args, preset, loader, ranks):
    scaled = PRESETS[preset]
    settings = {
        "dataset.data_folder": args.folder / preset.split("_")[0],
        "train.computation_time": scaled.step_time,
        "train.total_training_steps": min(scaled.batches // ranks, round(RUN_SECONDS / scaled.step_time)),
        "train.epochs": 1,
        "workflow.checkpoint": False,
    }
    command = ["bench", preset, *scaled.overrides, *(f"{key}={value}" for key, value in settings.items())]
    command += [f"--scale={scaled.scale}", f"--cache={args.cache}", f"--loader={loader}", f"--ranks={ranks}"]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if status := fastshard([*command, "--json"]):
            sys.exit(status)
    result = json.loads(output.getvalue())
    figures = f"{result['accelerator_utilization']:.1f}%, {result['megabytes_per_second']:,.0f} MB/s"
    print(f"{preset}, {loader}, {ranks} rank(s): {figures}", file=sys.stderr)
    return result


def count_accelerators(args, preset, loader):
    """Doubles the ranks until a run misses the threshold, then bisects."""
    kept, missed, utilization = 0, None, None
    while missed != kept + 1:
        ranks = max(1, 2 * kept) if missed is None else (kept + missed) // 2
        result = bench(args, preset, loader, ranks)
        if result["meets_threshold"]:
            kept = ranks
        else:
            missed, utilization = ranks, result["accelerator_utilization"]
    return f"{kept} ({utilization:.0f}% with {missed})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--cache", choices=["cold", "warm"], default="cold")
    args = parser.parse_args()

    print("| Preset | fastshard | torch |\n|-|-|-|")
    for preset in args.presets:
        counts = [count_accelerators(args, preset, loader) for loader in ("fastshard", "torch")]
        print(f"| {preset} | {' | '.join(counts)} |", flush=True)


if __name__ == "__main__":
    main()
