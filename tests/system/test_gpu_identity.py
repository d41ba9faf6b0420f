"""Finding the GPU and its job, against stand-ins for NVIDIA's libraries and Jobstats' files."""

import ctypes
import os
import sys
import types
import uuid

import numpy as np
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

import fastshard as fs
from fastshard._monitoring.poller import poller
from fastshard._system import gpu

# CUDA's ordinals 0, 1 and 2. NVML lists them in another order, as it may on a real node.
UUIDS = [uuid.UUID(int=number * 0x1111) for number in (7, 3, 5)]
NVML = {f"MIG-{UUIDS[2]}": None, f"GPU-{UUIDS[1]}": 40, f"GPU-{UUIDS[0]}": 99}


class NvmlError(Exception):
    pass


def nvml_handle(name):
    if name.decode() not in NVML:
        raise NvmlError("Not Found")
    return name.decode()


def nvml_utilization(handle):
    if NVML[handle] is None:
        raise NvmlError("Not Supported")
    return types.SimpleNamespace(gpu=NVML[handle])


class Driver:
    def cuDeviceGet(self, device, ordinal):
        device._obj.value = ordinal
        return 0 if ordinal < len(UUIDS) else 101

    def cuDeviceGetUuid_v2(self, raw, device):
        raw.raw = UUIDS[device.value].bytes
        return 0


@pytest.fixture
def reserved(monkeypatch, tmp_path):
    """A node with three GPUs. Returns the memory that this process holds on each."""
    memory = [0, 0, 0]
    nvml = types.SimpleNamespace(
        NVMLError=NvmlError,
        nvmlInit=lambda: None,
        nvmlDeviceGetHandleByUUID=nvml_handle,
        nvmlDeviceGetUUID=lambda handle: handle,
        nvmlDeviceGetUtilizationRates=nvml_utilization,
    )
    cuda = types.SimpleNamespace(
        is_initialized=lambda: any(memory), device_count=lambda: 3, memory_reserved=memory.__getitem__
    )
    load = ctypes.CDLL
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.setattr(
        ctypes, "CDLL", lambda name, **how: Driver() if name == "libcuda.so.1" else load(name, **how)
    )
    monkeypatch.setattr(gpu, "torch", types.SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(gpu, "may_have_gpu", lambda: True)
    monkeypatch.setattr(gpu, "_JOBSTATS_FOLDER", tmp_path / "gpustat")
    (tmp_path / "gpustat").mkdir()
    return memory


def test_finds_gpus_and_mig_instances_by_uuid(reserved):
    gpus = [gpu.find_gpu(ordinal) for ordinal in range(3)]
    assert [gpu.uuid for gpu in gpus] == [f"GPU-{UUIDS[0]}", f"GPU-{UUIDS[1]}", f"MIG-{UUIDS[2]}"]
    assert [gpu.utilization() for gpu in gpus] == [0.99, 0.4, None]
    assert gpu.find_gpu(3) is None


def test_the_gpu_is_the_loaders_device_or_the_one_that_holds_the_model(reserved):
    assert gpu.ordinal_in_use(torch.device("cuda:2")) is None
    reserved[:] = [2**21, 2**30, 0]
    assert gpu.ordinal_in_use(None) == gpu.ordinal_in_use(torch.device("cuda")) == 1
    assert gpu.ordinal_in_use(torch.device("cuda:2")) == 2


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"GPU-a": "11 {me}\n", "0": "22 {me}"}, "11"),
        ({"GPU-a": "11 {other}", "0": "22 {me}"}, None),
        ({"0": "11 {other}", "1": "22 {me}", "2.7": "22 {me}"}, "22"),
        ({"0": "11 {me}", "1": "22 {me}"}, None),
        ({"GPU-b": "11 {me}", "0": "", "1": "\xff"}, None),
    ],
)
def test_jobstats_files_are_believed_only_when_unambiguous(reserved, tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / "gpustat" / name).write_text(text.format(me=os.getuid(), other=os.getuid() + 1))
    assert gpu.jobstats_job_id("GPU-a") == expected


def test_a_gpu_used_after_the_loader_started_reaches_stats_and_labels(reserved, tmp_path):
    np.save(tmp_path / "rows.npy", np.zeros((8, 3)))
    (tmp_path / f"gpustat/GPU-{UUIDS[1]}").write_text(f"4711 {os.getuid()}\n")
    loader = fs.DataLoader(fs.Dataset(tmp_path / "rows.npy"), batch_size=2)
    path = loader.export_metrics(tmp_path / "metrics")
    assert loader.stats().gpu_utilization is None

    reserved[1] = 2**30
    list(loader)
    with poller()._lock:
        poller()._tick()
    with open(path) as file:
        samples = {
            s.name: s for family in text_string_to_metric_families(file.read()) for s in family.samples
        }
    loader.close()

    assert loader.stats().gpu_utilization == pytest.approx(0.4)
    assert "GPU busy 40%" in str(loader.stats())
    busy = samples["fastshard_gpu_utilization_ratio"]
    assert (busy.value, busy.labels["uuid"], busy.labels["jobid"]) == (0.4, f"GPU-{UUIDS[1]}", "4711")
