"""Compare DLIO's accelerator utilisation with that of `fastshard bench`, on one workload file.

Needs dlio-benchmark and fastshard in one environment, and 4 GiB in FOLDER. Both programs run warm,
since DLIO cannot empty the page cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
PLUG_IN = [
    "reader.data_loader_classname=fastshard_loader.FastshardLoader",
    "reader.data_loader_sampler=index",
]


def run(command):
    path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-m", *command],
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return done.stdout


def run_dlio(data, settings, output):
    overrides = [f"++workload.{setting}" for setting in [f"dataset.data_folder={data}", *settings]]
    config = ["--config-dir", str(HERE), "workload=agreement", f"hydra.run.dir={output}"]
    run(["dlio_benchmark.main", *config, *overrides])


def dlio_utilization(data, loader, step_time):
    with tempfile.TemporaryDirectory() as output:
        settings = [f"checkpoint.checkpoint_folder={output}", *(PLUG_IN if loader == "fastshard" else [])]
        if not data.exists():
            run_dlio(data, [*settings, "workflow.train=False"], output)
            os.sync()
        for path in data.glob("train/*"):
            path.read_bytes()
        run_dlio(
            data, [*settings, "workflow.generate_data=False", f"train.computation_time={step_time}"], output
        )
        return json.loads(Path(output, "summary.json").read_text())["metric"]["train_au_mean_percentage"]


def own_utilization(data, loader, step_time):
    workload = [str(HERE / "workload/agreement.yaml"), f"dataset.data_folder={data}"]
    options = [f"train.computation_time={step_time}", "--loader", loader, "--cache", "warm", "--json"]
    return json.loads(run(["fastshard", "bench", *workload, *options]))["accelerator_utilization"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--loaders", nargs="+", choices=["fastshard", "torch"], default=["fastshard", "torch"]
    )
    parser.add_argument("--step-times", nargs="+", type=float, default=[0.03, 0.01, 0.002])
    args = parser.parse_args()
    folder = args.folder.resolve()

    print("| Loader | Step time | DLIO | `fastshard bench` | Difference |\n|-|-|-|-|-|")
    for loader in args.loaders:
        for step_time in args.step_times:
            theirs = dlio_utilization(folder / "dlio", loader, step_time)
            ours = own_utilization(folder / "fastshard", loader, step_time)
            figures = f"{theirs:.1f}% | {ours:.1f}% | {ours - theirs:+.1f}"
            print(f"| {loader} | {step_time * 1000:g} ms | {figures} |", flush=True)


if __name__ == "__main__":
    main()
