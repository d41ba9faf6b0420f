"""Runs the comparison: workload by workload, so that the figures in one table are taken close together."""

from __future__ import annotations

import json
import platform
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

import psutil

from .contenders import CONTENDERS, InstallError
from .copy_limit import CopyLimit
from .runner import ContenderError, Runner, cpu_count
from .workloads import Job

SETTINGS_FILE = Path(__file__).parents[1] / "settings.json"
_ROUNDS = 3


def compare(
    jobs: Sequence[Job],
    names: Sequence[str],
    seconds: float,
    *,
    search: bool = False,
    disk_bytes: float = 14e9,
) -> dict:
    """Measure the named contenders and the copy limit. Settings are searched for unless they are recorded."""
    recorded = {} if search else _read_settings().get(str(cpu_count()), {})
    results = {"machine": describe_machine(), "seconds": seconds, "versions": {}, "workloads": {}}
    runners: dict[str, Runner] = {}
    failures: dict[str, dict] = {}
    start = time.perf_counter()
    with ExitStack() as stack:
        # Importing is most of a contender's start, and needs only one CPU.
        with ThreadPoolExecutor(cpu_count()) as pool:
            starting = {name: pool.submit(Runner, CONTENDERS[name], jobs[0].work) for name in names}
        for name, future in starting.items():
            try:
                runners[name] = stack.enter_context(closing(future.result()))
                results["versions"][name] = runners[name].versions
            except (InstallError, ContenderError) as error:
                failures[name] = {"error": str(error)}
        for job in jobs:
            job.create()
            table = {"rows": job.rows, "batch": job.batch, "bytes": job.bytes, "contenders": dict(failures)}
            results["workloads"][job.workload.name] = table
            for name, runner in runners.items():
                try:
                    conversion = runner.prepare(job, disk_bytes)
                    settings = recorded.get(name, {}).get(job.workload.name) or runner.search(
                        job, seconds / 2
                    )
                    if name == "fastshard":
                        result, table["limit"] = _beside_limit(runner, job, settings, seconds)
                    else:
                        result = runner.measure(job, settings, seconds)
                    result.update(settings=settings, conversion_cpu_seconds=conversion)
                except ContenderError as error:
                    result = {"error": str(error)}
                table["contenders"][name] = result
                outcome = result.get("error") or f"{result['samples_per_second']:,.0f} samples/s"
                print(
                    f"[{time.perf_counter() - start:4.0f} s] {job.workload.name}, {name}: {outcome}",
                    flush=True,
                )
            if "limit" not in table:
                table["limit"] = max(CopyLimit(job).survey(cpu_count(), seconds / 10).values())
    return results


def _beside_limit(runner: Runner, job: Job, settings: dict, seconds: float) -> tuple[dict, float]:
    """These two are close enough for a machine's noise to matter, so they take turns and medians are kept."""
    limit = CopyLimit(job)
    survey = limit.survey(cpu_count(), seconds / 50)
    runs, rates = [], []
    for _ in range(_ROUNDS):
        runs.append(runner.measure(job, settings, seconds / 2))
        rates.append(limit.run(cpu_count(), max(survey, key=survey.get), seconds / 4))
    return {key: median(run[key] for run in runs) for key in runs[0]}, median(rates)


def record_settings(results: dict) -> None:
    """Store the settings that `results` used, under this machine's number of CPUs."""
    stored = _read_settings()
    for workload, table in results["workloads"].items():
        for name, result in table["contenders"].items():
            if "settings" in result and name != "fastshard":
                stored.setdefault(str(cpu_count()), {}).setdefault(name, {})[workload] = result["settings"]
    SETTINGS_FILE.write_text(json.dumps({"version": 1, "by_cpu_count": stored}, indent=1) + "\n")


def _read_settings() -> dict:
    return json.loads(SETTINGS_FILE.read_text())["by_cpu_count"] if SETTINGS_FILE.exists() else {}


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(
        (line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine()
    )
    return f"{cpu_count()} CPUs ({model}) with {psutil.virtual_memory().total / 2**30:.0f} GiB of memory"
