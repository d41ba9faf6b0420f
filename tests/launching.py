"""Run the scripts of tests/jobs and examples as real jobs, and read what their ranks report."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

JOBS = Path(__file__).parent / "jobs"
EXAMPLES = Path(__file__).parent.parent / "examples"
ROWS_PER_FILE = (17, 16, 41, 29)
SAMPLES = sum(ROWS_PER_FILE)


def torchrun(*options, ranks=2):
    options = options if "--nnodes" in options else ("--standalone", "--local-addr", "127.0.0.1", *options)
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks, *options]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run(*commands, **variables):
    """Run commands side by side on the CPU, outside any job that runs the tests. Return their output."""
    outer_job = ("SLURM_", "PBS_", "PMI", "PALS_", "RANK", "WORLD_SIZE", "LOCAL_", "MASTER_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(outer_job)}
    environment.update(CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", **variables)
    with TemporaryFile("a+") as log, ExitStack() as stack:
        processes = []
        for command in commands:
            process = subprocess.Popen(
                [str(word) for word in command], env=environment, stdout=log, stderr=log
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.terminate)  # A launcher passes SIGTERM on to its ranks.
        try:
            codes = [process.wait(timeout=240) for process in processes]
        except subprocess.TimeoutExpired:
            codes = ["timeout"]
        log.seek(0)
        output = log.read()
    assert not any(codes), f"exit status {codes}\n{output}"
    return output


def run_job(folder, *commands, **variables):
    """Write uneven shards, run the commands with the folder as last argument, and return the reports."""
    rows = np.arange(SAMPLES * 16, dtype=np.float32).reshape(SAMPLES, 1, 4, 4)
    for number, shard in enumerate(np.split(rows, np.cumsum(ROWS_PER_FILE)[:-1])):
        np.save(folder / f"{number}.npy", shard)
    run(*([*command, folder] for command in commands), **variables)
    return [json.loads(path.read_text()) for path in sorted(folder.glob("rank_*.json"))]


def samples_in(*passes):
    """The sorted sample numbers of some passes, worked out from the pixels that were delivered."""
    return sorted(int(pixels[0]) // 16 for batches in passes for batch in batches for pixels in batch)


def assert_one_epoch(passes):
    """Given each rank's batches: equal steps, and every sample once."""
    assert len({len(batches) for batches in passes}) == 1
    assert samples_in(*passes) == list(range(SAMPLES))
