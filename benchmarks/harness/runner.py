"""Drives one contender's process: converts data, searches for its best settings, measures and checks."""

from __future__ import annotations

import json
import os
import select
import shutil
import subprocess
from pathlib import Path

import numpy as np

from .contenders import Contender, interpreter
from .reference import Checker, WrongValues
from .workloads import Job, warm

TIMEOUT_SECONDS = 1800
# A smaller gain over the likeliest setting is noise.
_CLEAR_GAIN = 1.03


class ContenderError(RuntimeError):
    """A contender could not start, could not do a workload, or delivered wrong values."""


def cpu_count() -> int:
    return len(os.sched_getaffinity(0))


class Runner:
    def __init__(self, contender: Contender, work: Path) -> None:
        self.contender, self.work = contender, work
        python = interpreter(contender, work)
        variables = dict(os.environ)
        if contender.pip:
            variables.pop("PYTHONPATH", None)
        (work / "logs").mkdir(parents=True, exist_ok=True)
        with (work / "logs" / f"{contender.name}.log").open("w") as log:
            self._process = subprocess.Popen(
                [python, "-m", "harness.worker", contender.name],
                cwd=Path(__file__).parents[1],
                env=variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        greeting = self._reply()
        self.versions, self._converts = greeting["versions"], greeting["converts"]

    def close(self) -> None:
        self._process.communicate()

    def prepare(self, job: Job, disk_bytes: float) -> float | None:
        """Convert the data unless a copy was kept, and warm it. Returns the conversion's CPU seconds."""
        if not self._converts:
            warm(job.folder)
            return None
        folder = self._folder(job)
        record = folder.with_suffix(".json")
        if not record.exists():
            evict(self.work, disk_bytes - job.bytes)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            warm(job.folder)
            record.write_text(json.dumps({**self._request("convert", job), "bytes": _size(folder)}))
        warm(folder)
        return float(json.loads(record.read_text())["cpu_seconds"])

    def choices(self, job: Job) -> dict[str, list]:
        return self._request("choices", job, cpus=cpu_count())

    def search(self, job: Job, seconds: float) -> dict:
        """Try each value of each setting in turn, keeping whatever is fastest."""
        choices = self.choices(job)
        best = {name: values[0] for name, values in choices.items()}
        others = [(name, value) for name, values in choices.items() for value in values[1:]]
        best_rate = self.measure(job, best, seconds)["samples_per_second"] if others else 0
        for name, value in others:
            rate = self.measure(job, {**best, name: value}, seconds)["samples_per_second"]
            if rate > _CLEAR_GAIN * best_rate:
                best, best_rate = {**best, name: value}, rate
        return best

    def measure(self, job: Job, settings: dict, seconds: float) -> dict:
        samples = self.work / f"samples-{self._process.pid}.npz"
        result = self._request("measure", job, settings=settings, seconds=seconds, samples=str(samples))
        with np.load(samples) as file:
            outputs = [file[name] for name in file.files]
        samples.unlink()
        try:
            Checker(job).check(outputs, result.pop("dtypes"))
        except WrongValues as error:
            raise ContenderError(f"wrong values: {error}") from error
        with (self.work / "logs" / "measurements.jsonl").open("a") as log:
            print(json.dumps([self.contender.name, job.workload.name, job.scale, settings, result]), file=log)
        return result

    def _folder(self, job: Job) -> Path:
        return self.work / "converted" / f"{self.contender.name}-{job.folder.name}"

    def _request(self, action: str, job: Job, **arguments: object) -> dict:
        where = {"work": str(job.work), "folder": str(self._folder(job))}
        request = {"action": action, "workload": job.workload.name, "scale": job.scale, **where, **arguments}
        if self._process.poll() is None:
            print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._reply()

    def _reply(self) -> dict:
        see = f"see logs/{self.contender.name}.log in the work folder"
        if not select.select([self._process.stdout], [], [], TIMEOUT_SECONDS)[0]:
            self.close()
            raise ContenderError(f"no answer in {TIMEOUT_SECONDS} s; {see}")
        reply = json.loads(self._process.stdout.readline() or '{"error": "its process ended"}')
        if "error" in reply:
            raise ContenderError(f"{reply['error']}; {see}")
        return reply


def evict(work: Path, disk_bytes: float) -> None:
    """Delete converted copies, those quickest to make again first, until the rest fit in `disk_bytes`."""
    records = {path: json.loads(path.read_text()) for path in (work / "converted").glob("*.json")}
    total = sum(record["bytes"] for record in records.values())
    for path in sorted(records, key=lambda path: records[path]["cpu_seconds"] / records[path]["bytes"]):
        if total <= disk_bytes:
            return
        total -= records[path]["bytes"]
        path.unlink()
        shutil.rmtree(path.with_suffix(""))


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
