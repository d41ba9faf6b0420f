"""Runs the comparison: workload by workload, so that the figures in one table are taken close together."""

from __future__ import annotations

import json
import platform
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import groupby, product
from pathlib import Path
from statistics import median

import psutil

from .contenders import CONTENDERS, InstallError
from .copy_limit import CopyLimit, fastest_method
from .runner import ContenderError, Runner, cpu_count
from .workloads import Job, warm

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
        # Workloads that share data are measured together, so that each peer converts it once.
        for _, same_data in groupby(jobs, key=lambda job: job.folder):
            tables = {job: dict(failures) for job in same_data}
            for (name, runner), job in product(runners.items(), tables):
                job.create()
                settings = recorded.get(name, {}).get(job.workload.name)
                result = tables[job][name] = _measure(runner, job, settings, seconds, disk_bytes)
                outcome = result.get("error") or f"{result['samples_per_second']:,.0f} samples/s"
                elapsed = time.perf_counter() - start
                print(f"[{elapsed:4.0f} s] {job.workload.name}, {name}: {outcome}", flush=True)
            for job, table in tables.items():
                job.create()
                limit = _run_final(runners, job, table, seconds, disk_bytes)
                size = {"rows": job.rows, "batch": job.batch, "bytes": job.bytes}
                results["workloads"][job.workload.name] = {**size, "limit": limit, "contenders": table}
    return results


def _measure(runner: Runner, job: Job, settings: dict | None, seconds: float, disk_bytes: float) -> dict:
    try:
        conversion = runner.prepare(job, disk_bytes)
        settings = settings or runner.search(job, 0.7 * seconds)
        result = runner.measure(job, settings, seconds)
    except ContenderError as error:
        return {"error": str(error)}
    return {**result, "settings": settings, "conversion_cpu_seconds": conversion}


def _run_final(runners: dict[str, Runner], job: Job, table: dict, seconds: float, disk_bytes: float) -> float:
    """Let the limit, fastshard and the fastest peer take turns, and put their medians in `table`.

    The ratios between these three are the result, and one run of each leaves them to the machine's noise.
    Returns the limit.
    """
    rates = {name: result["samples_per_second"] for name, result in table.items() if "error" not in result}
    peers = sorted(rates.keys() - {"fastshard"}, key=rates.get)
    runs = {name: [table[name]] for name in ("fastshard", *peers[-1:]) if name in rates}
    warm(job.folder)
    limit = CopyLimit(job)
    surveys = [limit.survey(cpu_count(), seconds / 4)]
    for _ in range(_ROUNDS - 1):
        for name, results in runs.items():
            results.append(_measure(runners[name], job, table[name]["settings"], seconds, disk_bytes))
        surveys.append(limit.survey(cpu_count(), seconds / 4))
    for name, results in runs.items():
        failed = [result for result in results if "error" in result]
        table[name] = (failed or sorted(results, key=lambda r: r["samples_per_second"])[_ROUNDS // 2 :])[0]
    method = fastest_method(surveys)
    return median(survey[method] for survey in surveys)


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
