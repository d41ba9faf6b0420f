"""Runs of `fastshard bench`, and its arithmetic."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from test_bench_workload import generate

from fastshard._system import page_cache
from fastshard._system.resources import file_system
from fastshard._tools.bench.loaders import make_loader
from fastshard._tools.bench.summary import summarise
from fastshard._tools.bench.timings import Block, Step, Timings
from fastshard._tools.bench.workload import Workload
from fastshard._tools.cli import main

WORKLOAD = """\
model: cost $1 or $2
workflow: {evaluation: true, checkpoint: true}
dataset: {num_files_train: 5, num_files_eval: 2, num_samples_per_file: 5, record_length: 4096, format: npz}
reader: {batch_size: 2, sample_shuffle: seed, transfer_size: 1}
train: {epochs: 3, computation_time: 2e-3}
evaluation: {eval_time: 1e-3, eval_after_epoch: 1, epochs_between_evals: 2}
checkpoint: {steps_between_checkpoints: 4, model_size: 1000, type: all_ranks}
"""
COMMAND = [sys.executable, "-m", "fastshard", "bench", "w.yaml"]


@pytest.fixture(autouse=True)
def workload_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("w.yaml").write_text(WORKLOAD)


def block(waits, compute, epoch=1):
    steps, now = [], 0.0
    for wait in waits:
        steps.append(Step(now, now + wait, now + wait + compute, now + wait + compute, compute))
        now += wait + compute
    return Block(epoch, True, steps)


def test_utilization_follows_dlios_formula():
    # Without the first steps: 3 s of compute in 4 s and 1 s in 2 s, then 3 s in 3 s and 1 s in 1 s.
    slow = Timings([block([9, 1, 0, 0], 1), block([5, 1], 1)])
    fast = Timings([block([2, 0, 0, 0], 1), block([0, 0], 1)])
    result = summarise(Workload(batch_size=10, step_time=1), [slow, fast], "torch", cold=False, nodes=1)

    assert result["accelerator_utilization"] == pytest.approx(((75 * 4 + 50 * 2) / 6 + 100) / 2)
    assert result["samples_per_second"] == pytest.approx(60 / 22 + 60 / 8)
    assert result["megabytes_per_second"] == pytest.approx(result["samples_per_second"] * 0.065536)
    assert not result["meets_threshold"]


@pytest.mark.parametrize(
    ("files", "cold", "cached", "note"),
    [
        (8, False, 1.0, "fits in the page cache: this measured memory"),
        (10**10, False, 0.0, "does not fit in the page cache"),
        (8, True, 0.0, "was evicted before each epoch"),
        (8, True, 1.0, "this was no cold run"),
        (8, True, None, "could not be checked"),
    ],
)
def test_says_what_the_page_cache_did(files, cold, cached, note):
    timings = Timings([block([0, 0], 1)], cached_shares=[cached])
    result = summarise(Workload(train_files=files), [timings], "torch", cold, nodes=1)
    assert note in result["notes"][0]
    assert result["fits_in_page_cache"] == (files == 8)


def test_page_cache_is_filled_and_emptied():
    if file_system(".").name not in ("ext4", "xfs", "btrfs"):
        pytest.skip("eviction is only dependable on a local disk")
    paths = generate(Workload()).train
    for path in paths:
        page_cache.evict(path)
    assert page_cache.cached_share(paths) == 0
    page_cache.load(paths[0])
    assert page_cache.cached_share(paths) == 1 / 8


@pytest.mark.parametrize("kind", ["fastshard", "torch"])
@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_loaders_deliver_the_stored_records_once(kind, suffix):
    workload = Workload(format=suffix, samples_per_file=4, record_dims=(4, 6, 6), element_type="float32")
    paths = generate(workload).train
    stored = np.concatenate([np.load(path)["x"] if suffix == "npz" else np.load(path) for path in paths])
    orientations = [np.rot90(x, k, (2, 3)) for x in (stored, stored[..., ::-1]) for k in range(4)]
    expected = (np.stack(orientations, axis=1) - 0.5) / 0.25

    work = replace(workload, batch_size=8, read_threads=0, sample_shuffle=True)
    work = replace(work, outputs=2, normalize=True, augment="d4")
    matches = [
        np.argwhere(np.isclose(expected, sample, atol=1e-5).all(axis=(2, 3, 4)))[0]
        for rank in range(2)
        for first, second in make_loader(kind, work, paths, True, rank, 2)
        for sample in torch.cat([first, second], dim=1).numpy()
    ]
    assert sorted(row for row, _ in matches) == list(range(32))
    assert len({orientation for _, orientation in matches}) > 4


def check_report(result):
    assert result["ranks"] == 2
    assert [(epoch["epoch"], epoch["steps"]) for epoch in result["epochs"]] == [(1, 6), (2, 6), (3, 6)]
    assert [(row["epoch"], row["steps"]) for row in result["evaluations"]] == [(1, 5), (3, 5)]
    assert [checkpoint["bytes"] for checkpoint in result["checkpoints"]] == [2000] * 3
    assert 0 < result["accelerator_utilization"] <= 100
    assert 0 < result["samples_per_second"] <= 4 / 2e-3
    assert result["unsupported_keys"] == ["reader.transfer_size"]


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize(
    ("loader", "cache"), [("fastshard", "cold"), ("fastshard", "warm"), ("torch", "cold")]
)
def test_two_forked_ranks(capsys, loader, cache):
    Path("checkpoints").mkdir()
    Path("checkpoints/rank0.bin").write_text("a real model")
    options = ["--loader", loader, "--cache", cache, "--json", "r.json", "--ranks", "2"]
    assert main(["bench", "w.yaml", "dataset.keep_files=no", *options]) == 0

    result = json.loads(Path("r.json").read_text())
    check_report(result)
    assert f"{result['accelerator_utilization']:.1f}%" in capsys.readouterr().out
    assert [path.read_text() for path in Path("checkpoints").iterdir()] == ["a real model"]
    assert list(Path("data").iterdir()) == []


def test_two_launched_ranks_and_their_timeline():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    job = {**os.environ, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    job |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    ranks = [
        subprocess.Popen(
            [*COMMAND, "--timeline", "t.svg", "--json"],
            env={**job, "RANK": rank, "LOCAL_RANK": rank},
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    outputs = [rank.communicate()[0] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0]
    check_report(json.loads(outputs[0]))
    assert outputs[1] == b""
    for text in ("cost $1 or $2", "waiting for data", "evaluation", "checkpoint"):
        assert text in Path("t.svg").read_text()


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(
    ("victim", "message"), [("command", "interrupted"), ("rank", "rank 1 ended with status -9")]
)
def test_an_interrupted_run_leaves_no_process(victim, message):
    options = ["train.computation_time=100", "--ranks", "2", "--loader", "torch"]
    with subprocess.Popen([*COMMAND, *options], stderr=subprocess.PIPE, text=True) as command:
        ranks = workers = []
        while len(workers) < 2:
            assert command.poll() is None
            time.sleep(0.05)
            ranks = children(command.pid) if Path("checkpoints").exists() else []
            workers = [worker for rank in ranks for worker in children(rank)]
        os.kill(*((command.pid, signal.SIGINT) if victim == "command" else (ranks[1], signal.SIGKILL)))
        assert message in command.communicate()[1]
    while any(map(is_running, ranks + workers)):  # The suite's timeout ends this if one survives.
        time.sleep(0.05)
    assert list(Path("checkpoints").iterdir()) == []
