"""A timeline in Chrome's trace format, which Perfetto opens."""

from __future__ import annotations

import itertools
import json
import os
import socket
import time
from pathlib import Path

from .._base.sizes import format_size
from .poller import Output
from .readings import Readings

# Viewers struggle beyond this, and a forgotten variable must not fill a quota.
_MAX_BYTES = 256 * 2**20
_END = b"\n]\n"


def _microseconds(nanoseconds: int) -> str:
    return f"{nanoseconds // 1000}.{nanoseconds % 1000:03d}"


def _create(folder: Path, stem: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    while True:
        path = folder / f"{stem}{next(suffixes)}.json"
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            continue
        return path


class TraceFile(Output):
    """Each write replaces the closing bracket, so the file is whole JSON even if the job is killed."""

    def __init__(self, folder: Path, rank: int) -> None:
        host = socket.gethostname()
        super().__init__(str(_create(folder, f"rank{rank}-{host}-{os.getpid()}")))
        # Viewers take process 0 for the kernel's idle task.
        self._process = rank + 1
        self._tracks: dict[tuple[str, int], int] = {}
        self._size = 0
        self._stopped = False
        # Wall-clock times let the files of different nodes be shown together.
        self._clock_offset = time.time_ns() - time.monotonic_ns()
        self._write("[\n" + self._metadata("process_name", 0, f"rank {rank} on {host}"))

    def add(self, readings: Readings) -> None:
        super().add(readings)
        readings.gauges.set_tracing(not self._stopped)

    def remove(self, readings: Readings) -> None:
        try:
            self.refresh()
        finally:
            super().remove(readings)
            readings.gauges.set_tracing(False)

    def refresh(self) -> None:
        if self._stopped:
            return
        text = "".join(f",\n{event}" for readings in self.loaders for event in self._take_events(readings))
        try:
            if self._size + len(text) > _MAX_BYTES:
                raise OSError(f"it has reached the limit of {format_size(_MAX_BYTES)}")
            if text:
                self._write(text)
        except OSError as error:
            self._stopped = True
            for readings in self.loaders:
                readings.gauges.set_tracing(False)
            raise OSError(f"{error.strerror or error}; the trace ends here") from error

    def _metadata(self, kind: str, track: int, name: str) -> str:
        return json.dumps(
            {"ph": "M", "name": kind, "pid": self._process, "tid": track, "args": {"name": name}}
        )

    def _take_events(self, readings: Readings) -> list[str]:
        lines = []
        loader = json.dumps(readings.name)
        for name, thread, start, duration, step in readings.gauges.take_events():
            # Spans on one track must nest, which those of two loaders used by one thread need not.
            track = self._tracks.get((readings.name, thread))
            if track is None:
                track = self._tracks[readings.name, thread] = len(self._tracks) + 1
                lines.append(self._metadata("thread_name", track, f"loader {readings.name}, thread {thread}"))
            lines.append(
                f'{{"ph":"X","name":"{name}","pid":{self._process},"tid":{track},'
                f'"ts":{_microseconds(start + self._clock_offset)},"dur":{_microseconds(duration)},'
                f'"args":{{"loader":{loader},"step":{step}}}}}'
            )
        return lines

    def _write(self, text: str) -> None:
        data = text.encode()
        with open(self.location, "r+b", buffering=0) as file:
            file.seek(self._size)
            try:
                rest = memoryview(data + _END)
                while rest:
                    rest = rest[file.write(rest) :]
            except OSError:
                file.truncate(self._size + len(_END))
                os.pwrite(file.fileno(), _END, self._size)
                raise
        self._size += len(data)
