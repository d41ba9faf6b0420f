"""The peers' best settings, kept in the work folder for the conditions under which they were found."""

from __future__ import annotations

import json
import platform
from pathlib import Path

import psutil

from .runner import Runner, cpu_count
from .workloads import Job

_VERSION = 2


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(
        (line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine()
    )
    return f"{cpu_count()} CPUs ({model}) with {psutil.virtual_memory().total / 2**30:.0f} GiB of memory"


def best_settings(runner: Runner, job: Job, seconds: float, *, search: bool = False) -> dict:
    """Those that this machine has found, unless there are none or `search` asks for another search."""
    path = job.work / "settings.json"
    stored = json.loads(path.read_text()) if path.exists() else {}
    found = stored["found"] if stored.get("version") == _VERSION else {}
    # Nodes may share the folder, and virtual machines of many kinds have one model name.
    machine = [platform.node(), describe_machine(), _processor()]
    key = json.dumps(
        [*machine, runner.contender.name, runner.versions, job.workload.name, job.scale, seconds]
    )
    if search or key not in found:
        found[key] = runner.search(job, seconds)
        path.write_text(json.dumps({"version": _VERSION, "found": found}, indent=1) + "\n")
    return found[key]


def _processor() -> list[str]:
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    pairs = (line.partition(":") for line in lines)
    return [value.strip() for key, _, value in pairs if key.strip() in ("cpu family", "model", "CPU part")]
