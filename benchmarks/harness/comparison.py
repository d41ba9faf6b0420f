"""Runs the comparison: workload by workload, so that the figures in one table are taken close together."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import groupby, product
from statistics import median

from .contenders import CONTENDERS, InstallError
from .copy_limit import CopyLimit, fastest_method
from .runner import ContenderError, Runner, cpu_count
from .settings import best_settings, describe_machine
from .workloads import Job, warm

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
                result = tables[job][name] = _measure(runner, job, seconds, disk_bytes, search)
                outcome = result.get("error") or f"{result['samples_per_second']:,.0f} samples/s"
                elapsed = time.perf_counter() - start
                print(f"[{elapsed:4.0f} s] {job.workload.name}, {name}: {outcome}", flush=True)
            for job, table in tables.items():
                job.create()
                limit = _run_final(runners, job, table, seconds, disk_bytes)
                size = {"rows": job.rows, "batch": job.batch, "bytes": job.bytes}
                results["workloads"][job.workload.name] = {**size, "limit": limit, "contenders": table}
    return results


def prepare(jobs: Sequence[Job], names: Sequence[str], disk_bytes: float) -> None:
    """Install the contenders, and make and convert the data. None of that needs an idle machine."""
    for name in names:
        with closing(Runner(CONTENDERS[name], jobs[0].work)) as runner:
            for job in jobs:
                job.create()
                runner.prepare(job, disk_bytes)


def _measure(runner: Runner, job: Job, seconds: float, disk_bytes: float, search: bool = False) -> dict:
    try:
        conversion = runner.prepare(job, disk_bytes)
        settings = best_settings(runner, job, 0.7 * seconds, search=search)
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
            results.append(_measure(runners[name], job, seconds, disk_bytes))
        surveys.append(limit.survey(cpu_count(), seconds / 4))
    for name, results in runs.items():
        failed = [result for result in results if "error" in result]
        table[name] = (failed or sorted(results, key=lambda r: r["samples_per_second"])[_ROUNDS // 2 :])[0]
    method = fastest_method(surveys)
    return median(survey[method] for survey in surveys)
