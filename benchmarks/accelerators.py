"""How many emulated accelerators this machine keeps above each preset's utilisation threshold.

The data is scaled down to about 3 GiB a preset, in FOLDER. Where a few full-size batches would exceed
that, the batch and the step time shrink together, which keeps the bytes a second that each accelerator
asks for. The count rises until a run misses the threshold.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

# The scale, the step time, and the overrides that go with it.
PRESETS = {
    "radar": (0.008, 0.25 / 8, ["reader.batch_size=256", "fastshard.block_size=1024"]),
    "unet3d_a100": (2, 0.636 / 16, ["dataset.record_length=9162539"]),
    "unet3d_h100": (2, 0.323 / 16, ["dataset.record_length=9162539"]),
    "resnet50_a100": (0.02, 0.435 / 8, ["reader.batch_size=50"]),
    "resnet50_h100": (0.02, 0.224 / 8, ["reader.batch_size=50"]),
    "cosmoflow_a100": (0.002, 0.00551, []),
    "cosmoflow_h100": (0.002, 0.0035, []),
}


def bench(args, preset, loader, ranks):
    scale, step_time, overrides = PRESETS[preset]
    command = [sys.executable, "-m", "fastshard", "bench", preset, *overrides]
    command += [
        f"dataset.data_folder={args.folder / preset.split('_')[0]}",
        f"train.computation_time={step_time}",
    ]
    command += ["train.epochs=1", "workflow.checkpoint=false", "--scale", str(scale), "--cache", args.cache]
    command += ["--loader", loader, "--ranks", str(ranks), "--json"]
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print(
        f"{preset} {loader} x{ranks}: {result['accelerator_utilization']:.1f}%, "
        f"{result['megabytes_per_second']:,.0f} MB/s",
        file=sys.stderr,
    )
    return result


def count_accelerators(args, preset, loader):
    results = []
    while not results or results[-1]["meets_threshold"]:
        results.append(bench(args, preset, loader, len(results) + 1))
    return f"{len(results) - 1} ({results[-1]['accelerator_utilization']:.0f}% with {len(results)})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument(
        "--loaders", nargs="+", choices=["fastshard", "torch"], default=["fastshard", "torch"]
    )
    parser.add_argument("--cache", choices=["cold", "warm"], default="cold")
    args = parser.parse_args()

    print(f"| Preset | {' | '.join(args.loaders)} |\n|-|{'-|' * len(args.loaders)}")
    for preset in args.presets:
        counts = [count_accelerators(args, preset, loader) for loader in args.loaders]
        print(f"| {preset} | {' | '.join(counts)} |", flush=True)


if __name__ == "__main__":
    main()
