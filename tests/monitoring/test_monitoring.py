"""stats(), the trace and the metrics of real loaders."""

import collections
import gc
import http.client
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

import fastshard as fs
from fastshard._monitoring import trace
from fastshard._monitoring.stats import summarise

ROWS, ROW_BYTES, BATCHES = 64, 4 * 8 * 8 * 4, 8


@pytest.fixture
def make_loader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", np.ones((ROWS, 4, 8, 8), np.float32))
    return lambda **options: fs.DataLoader(fs.Dataset("rows.npy", io="pread"), ROWS // BATCHES, **options)


@pytest.fixture
def loader(make_loader):
    loader = make_loader()
    yield loader
    loader.close()


def parse(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def samples_by_loader(text):
    return {s.labels["loader"]: s.value for s in parse(text) if s.name == "fastshard_samples_total"}


def scrape(url):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    try:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()
    finally:
        connection.close()


def spans(path):
    return [event for event in json.loads(Path(path).read_text()) if event["ph"] == "X"]


@pytest.mark.parametrize(
    ("counters", "gpu", "bound"),
    [
        ({"wait_seconds": 0.4}, None, "compute"),
        ({"wait_seconds": 30, "first_wait_seconds": 29.9, "read_stall_seconds": 30}, None, "compute"),
        ({"wait_seconds": 5, "read_stall_seconds": 12, "assemble_seconds": 3}, None, "storage"),
        ({"wait_seconds": 5, "read_stall_seconds": 1, "assemble_seconds": 14}, 0.6, "cpu"),
        ({"wait_seconds": 5, "read_stall_seconds": 1, "assemble_seconds": 14}, 0.99, "compute"),
        ({"wait_seconds": 5, "files": 0}, None, "loader"),
        ({"wait_seconds": 5, "batches": 1}, None, "unknown"),
    ],
)
def test_verdict(counters, gpu, bound):
    stats = summarise(
        collections.defaultdict(int, {"batches": 9, "step_seconds": 10, "files": 1, **counters}), gpu
    )
    assert stats.bound == bound
    assert bound == "unknown" or str(stats).lower().startswith(f"{bound}-bound")


@pytest.mark.parametrize(
    ("threads", "seconds", "bound"),
    [
        # Recorded over one second each: assembly, start-up, reads, their CPU time, and the stall.
        pytest.param(2, (0.65, 0.06, 23.47, 0.33, 0.16), "storage", id="cold mmap"),
        pytest.param(2, (0.35, 0.48, 16.42, 0.47, 0.64), "storage", id="cold pread in blocks"),
        pytest.param(0, (0.13, 0.03, 0.81, 0.28, 0.82), "storage", id="cold mmap without threads"),
        pytest.param(1, (0.43, 0.08, 2.16, 0.53, 0.23), "cpu", id="warm pread"),
        pytest.param(0, (0.29, 0.01, 0.56, 0.45, 0.57), "cpu", id="warm pread without threads"),
    ],
)
def test_verdict_tells_slow_storage_from_reads_that_lack_cpu(threads, seconds, bound):
    names = [f"{name}_seconds" for name in ("assemble", "first_wait", "read", "read_cpu", "read_stall")]
    counters = collections.defaultdict(int, zip(names, seconds), threads=threads, batches=30, files=1)
    assert summarise(counters | {"wait_seconds": 0.9, "step_seconds": 0.1}, None).bound == bound


def test_stats_agree_with_the_loops_own_count(loader):
    assert loader.stats().bound == "unknown"
    start = time.monotonic()
    for _ in loader:
        time.sleep(0.002)
    elapsed = time.monotonic() - start

    stats = loader.stats()
    assert (stats.samples, stats.batches, stats.files) == (ROWS, BATCHES, 1)
    assert stats.bytes_read >= ROWS * ROW_BYTES
    assert (BATCHES - 1) * 0.002 <= stats.step_seconds <= elapsed - stats.wait_seconds
    assert stats.samples_per_second >= ROWS / elapsed
    assert 0 < stats.wait_median_seconds <= stats.wait_p99_seconds
    assert 0 < stats.peak_memory_bytes <= stats.memory_limit_bytes


def test_trace_holds_every_step_of_every_loader(loader, make_loader):
    other = make_loader()
    before = time.time()
    path = loader.trace("traces")
    assert other.trace("traces") == path
    list(loader), list(other)
    other.close()
    assert loader.trace(None) is None
    events = spans(path)

    assert {event["name"] for event in events} == {"read", "assemble", "wait", "step"}
    assert all(before - 0.01 <= event["ts"] / 1e6 <= time.time() + 0.01 for event in events)
    waits = {(event["args"]["loader"], event["args"]["step"]) for event in events if event["name"] == "wait"}
    assert len({name for name, _ in waits}) == 2
    assert len(waits) == 2 * BATCHES

    list(loader)
    assert loader.trace("traces") != path
    assert spans(path) == events


def test_a_trace_that_cannot_grow_ends_whole_and_training_goes_on(loader, monkeypatch):
    path = loader.trace("traces")
    list(loader)
    monkeypatch.setattr(trace, "_MAX_BYTES", os.path.getsize(path))
    with pytest.warns(RuntimeWarning, match="the trace ends here") as caught:
        assert [len(list(loader)) for _ in range(3)] == [BATCHES] * 3
    assert len(caught) == 1
    assert len(spans(path)) > BATCHES


def test_torchs_profiler_shows_the_wait(loader):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        list(loader)
    assert sum(event.name == "fastshard.next" for event in profile.events()) >= BATCHES


def test_textfile_is_shared_labelled_and_removed(loader, make_loader, monkeypatch):
    job = '12[3].pbs"\n\\'
    monkeypatch.setenv("SLURM_JOB_ID", job)
    Path("metrics").mkdir()
    killed = Path(f"metrics/fastshard-{socket.gethostname()}-99999999.prom")
    killed.touch()
    Path("metrics/site.prom").touch()
    validation = make_loader()
    path = Path(loader.export_metrics("metrics", name="train"))
    validation.export_metrics("metrics", name='valid"}')
    with pytest.raises(ValueError, match="already named 'train'"):
        validation.export_metrics("metrics", name="train")
    list(loader)

    assert samples_by_loader(path.read_text()) == {"train": ROWS, 'valid"}': 0}
    assert {(s.labels["jobid"], s.labels["rank"]) for s in parse(path.read_text())} == {(job, "0")}
    loader.close()
    del validation
    gc.collect()
    while path.exists():  # The suite's timeout ends this if a collected loader's file stays.
        time.sleep(0.05)
    assert os.listdir("metrics") == ["site.prom"]


def test_port_is_on_loopback_until_closed(loader):
    url = loader.export_metrics(port=0, name="train")
    list(loader)
    assert urlsplit(url).hostname == "127.0.0.1"
    assert f"0100007F:{urlsplit(url).port:04X}" in Path("/proc/net/tcp").read_text()
    assert samples_by_loader(scrape(url)) == {"train": ROWS}
    loader.close()
    socket.create_server(("127.0.0.1", urlsplit(url).port)).close()


def test_a_taken_port_raises_when_called_for_and_warns_when_set_by_a_variable(
    loader, make_loader, monkeypatch
):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(OSError, match=f"port {port}: Address already in use"):
            loader.export_metrics(port=port)
        monkeypatch.setenv("FASTSHARD_METRICS_PORT", str(port))
        with pytest.warns(RuntimeWarning, match="ignores FASTSHARD_METRICS_PORT"):
            assert len(list(make_loader())) == BATCHES
    monkeypatch.setenv("FASTSHARD_METRICS_PORT", "http")
    with pytest.raises(ValueError, match="FASTSHARD_METRICS_PORT: expected a port number"):
        list(make_loader())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either textfile_dir or port"),
        ({"textfile_dir": "job.prom"}, "must be a folder"),
        ({"textfile_dir": "rows.npy"}, "must be a folder"),
        ({"textfile_dir": 9400}, "path of a folder"),
        ({"textfile_dir": "m", "address": "::1"}, "no effect"),
        ({"port": 70000}, "from 0 to 65535"),
        ({"port": "9400"}, "must be an integer"),
        ({"port": 0, "address": ""}, "address must be"),
        ({"port": 0, "name": ""}, "name must be"),
    ],
)
def test_refuses_wrong_destinations(loader, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        loader.export_metrics(**options)
    assert os.listdir() == ["rows.npy"]


JOB = """
import multiprocessing, os, sys
import fastshard as fs

def start():
    loader = fs.DataLoader(fs.Dataset("rows.npy"), 8, world_size=1)
    batches = iter(loader)
    next(batches), next(batches)
    return loader, batches

def in_child():
    global kept
    kept = start()
    assert len(os.listdir("metrics")) == 2

loader, batches = start()
print(loader.export_metrics(port=int(sys.argv[1])), flush=True)
child = multiprocessing.get_context("fork").Process(target=in_child)
child.start()
child.join()
assert child.exitcode == 0
if os.fork() == 0:
    sys.exit()
os.wait()
(name,) = os.listdir("metrics")
print(open("metrics/" + name).read())
"""


def test_a_job_that_forks_and_exits_in_mid_epoch_leaves_only_its_traces(make_loader):
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    variables = {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "4"}
    variables |= {"FASTSHARD_TRACE_DIR": "traces", "FASTSHARD_METRICS_DIR": "metrics"}
    job = subprocess.run(
        [sys.executable, "-c", JOB, str(port - 1)], env=os.environ | variables, capture_output=True, text=True
    )
    assert job.returncode == 0, job.stderr
    url, _, metrics = job.stdout.partition("\n")

    assert url == f"http://127.0.0.1:{port}/metrics"
    assert {sample.labels["rank"] for sample in parse(metrics)} == {"5"}
    assert os.listdir("metrics") == []
    traces = list(Path("traces").glob("rank5-*.json"))
    assert [sum(event["name"] == "wait" for event in spans(trace)) for trace in traces] == [2, 2]


@pytest.mark.parametrize(
    ("shape", "layout", "expected"), [((4, 128, 128), "CHW", 1), ((128, 128, 4), "HWC", 4)]
)
def test_bytes_read_per_byte_delivered(tmp_path, shape, layout, expected):
    np.save(tmp_path / "a.npy", np.zeros((32, *shape), np.float32))
    loader = fs.DataLoader(fs.Dataset(tmp_path / "a.npy", fs.Field(channels=1), layout=layout, io="pread"), 8)
    list(loader)
    stats = loader.stats()
    assert stats.read_per_byte_delivered == pytest.approx(expected, rel=0.3)
    assert f"{stats.read_per_byte_delivered:.2f} bytes read per byte delivered" in str(stats)


def test_what_is_read_ahead_does_not_move_the_bytes_per_byte_delivered(tmp_path):
    np.save(tmp_path / "wide.npy", np.zeros((8, 16, 16, 4), np.float32))
    np.save(tmp_path / "plain.npy", np.zeros((64, 16, 16, 1), np.float32))
    parts = [
        fs.Dataset(tmp_path / f"{name}.npy", fs.Field(channels=0), layout="HWC", io="pread")
        for name in ("plain", "wide")
    ]
    loader = fs.DataLoader(parts[0] + parts[1], 8)
    list(loader)
    at_the_end = loader.stats().read_per_byte_delivered
    while loader.stats().bytes_read <= 96 * 1024:
        time.sleep(0.001)
    assert loader.stats().read_per_byte_delivered == at_the_end == pytest.approx(96 / 72, rel=0.01)
