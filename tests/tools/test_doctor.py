"""`fastshard doctor`: the node, the trials, label mixing and the advice."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import fastshard as fs
from fastshard._system.resources import FileSystem
from fastshard._tools.cli import main
from fastshard._tools.doctor.advice import advise
from fastshard._tools.doctor.mixing import Mixing, measure_mixing
from fastshard._tools.doctor.node import Scratch, examine_node
from fastshard._tools.doctor.reads import Data, Trial, block_size_for

GIB = 2**30
GPFS, DISK = FileSystem("gpfs", True, False), FileSystem("ext4", False, False)
CLASSES = np.repeat(np.arange(200), 100)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "1")


def doctor(capsys, *words):
    assert main(["doctor", *words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_reports_the_node_without_importing_torch():
    code = "import sys; from fastshard._tools.cli import main; "
    code += "sys.exit(main(['doctor']) or 'torch' in sys.modules)"
    job = {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "4", "PBS_JOBID": "7.pbs"}
    text = subprocess.check_output([sys.executable, "-c", code], env=os.environ | job, text=True)
    assert "rank 5 of 8, 4 on this node" in text
    assert "7.pbs" in text


def test_warns_of_oversubscription_oom_kills_and_broken_variables(capsys, monkeypatch):
    monkeypatch.setattr("fastshard._tools.doctor.node.usable_cpus", lambda: 8)
    monkeypatch.setattr("fastshard._tools.doctor.node.oom_kills", lambda: 0)
    assert doctor(capsys, "--ranks", "4")["warnings"] == []

    monkeypatch.setattr("fastshard._tools.doctor.node.oom_kills", lambda: 3)
    monkeypatch.setenv("MKL_NUM_THREADS", "8")
    killed, threads = doctor(capsys, "--ranks", "4")["warnings"]
    assert killed.startswith("3 process(es)")
    assert threads.endswith("export OMP_NUM_THREADS=2 MKL_NUM_THREADS=2")

    monkeypatch.setenv("RANK", "9")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "RANK='9'" in doctor(capsys)["warnings"][0]


def test_measures_the_users_files_and_gives_arguments_that_work(capsys):
    np.save("x.npy", np.zeros((len(CLASSES), 64), np.float32))
    np.save("y.npy", CLASSES)
    report = doctor(capsys, "image=x.npy", "label=y.npy", "--label", "label", "--seconds", "0.05")

    assert (report["data"]["samples"], report["data"]["sample_bytes"]) == (len(CLASSES), 264)
    kinds = {
        (trial["io"], trial["block_size"]) for trial in report["trials"] if trial["samples_per_second"] > 0
    }
    assert kinds == {(io, size) for io in ("mmap", "pread") for size in (None, 4096)}
    assert [row["block_size"] for row in report["mixing"]] == [256, 2048, 4096, 16384]
    advice = report["advice"]
    loader = fs.DataLoader(fs.Dataset("y.npy", **advice["dataset"]), 1000, **advice["loader"])
    assert sum(map(len, loader)) == len(CLASSES)

    assert main(["doctor", "image=x.npy", "label=y.npy", "--label", "mask"]) == 1
    assert "mask" in capsys.readouterr().err
    assert main(["doctor", "x.npy", "--label-channel", "3", "--seconds", "0.01"]) == 1
    assert "nothing to mix" in capsys.readouterr().err


@pytest.mark.parametrize(
    "encode",
    [
        lambda y: y,
        lambda y: np.eye(200, dtype=np.uint8)[y],
        lambda y: np.ones((1, 2, 2)) * y[:, None, None] / 7,
    ],
    ids=["classes", "one-hot", "continuous"],
)
def test_blocks_mix_sorted_labels_worse_than_shuffled_ones(encode):
    np.save("sorted.npy", encode(CLASSES))
    np.save("shuffled.npy", encode(np.random.default_rng(0).permutation(CLASSES)))
    (by_class,), (mixed,) = (
        measure_mixing(fs.Dataset(name), [4096], 256, seconds=60) for name in ("sorted.npy", "shuffled.npy")
    )
    assert max(by_class.one_batch, by_class.consecutive_batches) < 0.95
    assert (mixed.one_batch, mixed.consecutive_batches) == pytest.approx((1, 1), abs=0.03)


def test_warns_of_overlapping_windows(capsys):
    np.save("tokens.npy", np.zeros(2_000_000, np.int16))
    words = ["tokens.npy", "--seconds", "0.01", "--window", "64", "--block-size", "4096"]
    assert main(["doctor", *words]) == 0
    out, err = capsys.readouterr()
    assert ("Warning: With block_size=4096, windows of 64 rows overlap" in out, err) == (True, "")
    assert "overlap" not in str(doctor(capsys, *words, "--stride", "64")["warnings"])


def test_block_size_gives_long_runs_within_memory():
    radar = Data([], 8_000_000, 65536, GPFS)
    assert block_size_for(radar, 64 * GIB) == 4096
    assert block_size_for(radar, GIB) == 1024
    assert block_size_for(replace(radar, sample_bytes=GIB), 64 * GIB) == 64


def test_advice():
    scratch = Scratch("/local", "xfs", 100 * GIB)
    node = replace(examine_node(None), cpus_per_rank=6, memory_limit_bytes=64 * GIB, scratch=scratch)
    data = Data([], 8_000_000, 65536, GPFS)

    def trials(*speeds):
        kinds = [("mmap", None), ("pread", None), ("mmap", 4096), ("pread", 4096)]
        return [Trial(*kind, speed, 1, 0.0) for kind, speed in zip(kinds, speeds)]

    remote = advise(node, data, trials(20, 100, 1100, 1000), [Mixing(4096, 0.8, 0.4)])
    assert remote.dataset == {"io": "pread", "stage": "auto"}
    assert remote.loader == {"shuffle": True, "num_workers": 6, "block_size": 4096}
    assert "only 40% as well" in remote.reasons[1]
    assert "part of" in remote.reasons[2]

    windows = replace(data, samples=10**9, window=1024)
    mixed = advise(node, windows, trials(20, 100, 1100, 1000), []).loader["block_size"]
    assert (bool(windows.overlap(mixed // 2, 256)), windows.overlap(mixed, 256)) == (True, None)

    local = replace(data, file_system=DISK)
    flash = advise(node, local, trials(200, 900, 1000, 1000), [])
    assert (flash.dataset, "block_size" in flash.loader) == ({"io": "pread"}, False)
    small = advise(node, replace(local, samples=1000), trials(20, 100, 1000, 1000), [])
    assert (small.dataset, "block_size" in small.loader) == ({"io": "mmap"}, False)
