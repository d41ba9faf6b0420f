"""The one background thread of a process that polls GPUs and refreshes traces and metrics.

A job has several loaders but one port and one timeline per rank, so outputs are shared by destination.
"""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing.util
import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator

from .readings import Readings

_REFRESH_SECONDS = 1.0


class Output:
    """A destination for what some loaders do."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.loaders: tuple[Readings, ...] = ()  # Replaced whole, since a server's threads read it unlocked.

    def add(self, readings: Readings) -> None:
        self.loaders += (readings,)

    def remove(self, readings: Readings) -> None:
        self.loaders = tuple(other for other in self.loaders if other is not readings)

    def refresh(self) -> None:
        """Called every second, and at the end of a pass."""

    def close(self) -> None:
        """Called when the last loader has left."""

    def abandon(self) -> None:
        """Called in a forked child, to let go of what belongs to the parent."""


class Poller:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._owners: dict[Readings, weakref.ref[object]] = {}
        self._outputs: dict[Hashable, Output] = {}
        self._failed: set[object] = set()
        self._running = False
        self._exit_hook: multiprocessing.util.Finalize | None = None

    def follow(self, readings: Readings, owner: object) -> None:
        """Follows `readings` until it is released, or its owner has been collected.

        The thread notices the latter. A finalizer could run in the middle of a write, on any thread.
        """
        with self._lock:
            self._release_orphans()
            taken = {other.name for other in self._owners if other is not readings}
            if not readings.name or readings.name in taken:
                readings.name = next(name for name in map(str, itertools.count()) if name not in taken)
            self._owners[readings] = weakref.ref(owner)
            with self._tolerating_failure(readings):
                readings.poll_gpu()
            if self._exit_hook is None or not self._exit_hook.still_active():
                # Unlike atexit, this also runs in a process that multiprocessing forked.
                self._exit_hook = multiprocessing.util.Finalize(None, self._release_all, exitpriority=0)
            if not self._running:
                threading.Thread(target=self._run, name="fastshard-monitor", daemon=True).start()
                self._running = True

    def rename(self, readings: Readings, name: str) -> None:
        with self._lock:
            self._release_orphans()
            if any(other.name == name and other is not readings for other in self._owners):
                raise ValueError(f"another loader is already named {name!r}; close it or choose another name")
            readings.name = name

    def connect(self, readings: Readings, destination: Hashable, create: Callable[[], Output]) -> str:
        with self._lock:
            if destination not in self._outputs:
                self._outputs[destination] = create()
            output = self._outputs[destination]
            if readings not in output.loaders:
                output.add(readings)
            self.refresh(readings)
            return output.location

    def refresh(self, readings: Readings) -> None:
        with self._lock:
            for output in self._outputs.values():
                if readings in output.loaders:
                    with self._tolerating_failure(output):
                        output.refresh()

    def disconnect(self, readings: Readings, destination: Hashable) -> None:
        with self._lock:
            output = self._outputs.get(destination)
            if output is None or readings not in output.loaders:
                return
            with self._tolerating_failure(output):
                output.remove(readings)
            if not output.loaders:
                with self._tolerating_failure(output):
                    self._outputs.pop(destination).close()
                self._failed.discard(output)

    def release(self, readings: Readings) -> None:
        with self._lock:
            self._owners.pop(readings, None)
            self._failed.discard(readings)
            for destination in list(self._outputs):
                self.disconnect(readings, destination)

    def abandon(self) -> None:
        for output in self._outputs.values():
            output.abandon()

    @contextlib.contextmanager
    def _tolerating_failure(self, subject: Output | Readings) -> Iterator[None]:
        """A full disk or a lost GPU must not end the training that is being observed."""
        try:
            yield
        except Exception as error:
            if subject not in self._failed:
                self._failed.add(subject)
                what = f"update {subject.location}" if isinstance(subject, Output) else "query the GPU"
                warnings.warn(f"fastshard cannot {what}: {error}", RuntimeWarning, stacklevel=1)

    def _release_orphans(self) -> None:
        for readings in [readings for readings, owner in self._owners.items() if owner() is None]:
            self.release(readings)

    def _release_all(self) -> None:
        with self._lock:
            for readings in list(self._owners):
                self.release(readings)

    def _run(self) -> None:
        while True:
            time.sleep(_REFRESH_SECONDS)
            with self._lock:
                self._tick()
                if not self._owners:
                    self._running = False
                    return

    def _tick(self) -> None:
        self._release_orphans()
        for readings in list(self._owners):
            with self._tolerating_failure(readings):
                readings.poll_gpu()
        for output in list(self._outputs.values()):
            with self._tolerating_failure(output):
                output.refresh()


_current = Poller()


def poller() -> Poller:
    return _current


def _start_afresh() -> None:
    global _current
    _current.abandon()
    _current = Poller()


os.register_at_fork(after_in_child=_start_afresh)
