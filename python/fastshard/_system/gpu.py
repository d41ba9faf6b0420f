"""Which GPU this process trains on, how busy it is, and whose job Jobstats says it is.

A GPU has three numbers, which need not agree: CUDA's ordinal, NVML's index (renumbered inside a job's
cgroup) and the minor number of /dev/nvidiaN. Only its UUID is the same everywhere, so nothing else is used.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

_JOBSTATS_FOLDER = Path("/run/gpustat")


@dataclass(frozen=True)
class Gpu:
    uuid: str
    """As NVML and Jobstats spell it: `GPU-...`, or `MIG-...` for an instance."""
    handle: Any

    def utilization(self) -> float | None:
        """From 0 to 1. NVML has no such figure for a MIG instance, and its parent's would be wrong."""
        import pynvml

        try:
            return float(pynvml.nvmlDeviceGetUtilizationRates(self.handle).gpu) / 100
        except pynvml.NVMLError:
            return None


def may_have_gpu() -> bool:
    """Decided without touching CUDA, which would break a later fork."""
    return torch.version.cuda is not None and importlib.util.find_spec("pynvml") is not None


def ordinal_in_use(device: torch.device | None) -> int | None:
    """None until the process has used a GPU. Any thread may ask, and no context is created."""
    if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return None
    if device is not None and device.type == "cuda" and device.index is not None:
        return device.index
    # The current device is a setting of each thread, but the model's memory is seen by all.
    reserved = [torch.cuda.memory_reserved(ordinal) for ordinal in range(torch.cuda.device_count())]
    return reserved.index(max(reserved)) if any(reserved) else None


def _driver_uuid(ordinal: int) -> uuid.UUID | None:
    # torch gives no UUID before 2.5, and only the driver's _v2 call is documented to name a MIG instance.
    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    try:
        driver = ctypes.CDLL("libcuda.so.1")
        failed = driver.cuDeviceGet(ctypes.byref(device), ordinal) or driver.cuDeviceGetUuid_v2(raw, device)
    except (OSError, AttributeError):
        return None
    return None if failed else uuid.UUID(bytes=raw.raw)


def find_gpu(ordinal: int) -> Gpu | None:
    import pynvml

    identity = _driver_uuid(ordinal)
    if identity is None:
        return None
    for name in (f"MIG-{identity}", f"GPU-{identity}"):
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            handle = pynvml.nvmlDeviceGetHandleByUUID(name.encode())
            spelling = pynvml.nvmlDeviceGetUUID(handle)
            return Gpu(spelling.decode() if isinstance(spelling, bytes) else spelling, handle)
    return None


def _own_job(path: Path) -> str | None:
    try:
        with open(path, encoding="ascii") as file:
            words = file.read(256).split()
    except (OSError, ValueError):
        return None
    return words[0] if words[1:] == [str(os.getuid())] else None


def jobstats_job_id(gpu_uuid: str) -> str | None:
    """The job that a Jobstats prolog recorded, for containers that hide the scheduler's variables."""
    if (_JOBSTATS_FOLDER / gpu_uuid).exists():
        return _own_job(_JOBSTATS_FOLDER / gpu_uuid)
    # Sites number these files by ordinal or by minor number, and a job cannot tell which. They are
    # trusted only when it makes no difference, because all that are this user's name one job.
    numbered = [path for path in _JOBSTATS_FOLDER.glob("*") if re.fullmatch(r"\d+(\.\d+)?", path.name)]
    jobs = {_own_job(path) for path in numbered} - {None}
    return jobs.pop() if len(jobs) == 1 else None
