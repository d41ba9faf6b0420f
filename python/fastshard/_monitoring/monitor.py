"""What a loader tells about itself: statistics always, a trace and metrics on request."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

from .._system.ranks import Placement, find_placement
from .poller import poller
from .readings import Gauges, Readings
from .stats import LoaderStats
from .trace import TraceFile

_LOOPBACK = "127.0.0.1"
_HIGHEST_PORT = 65535


def _folder(value: object, argument: str, file_suffix: str) -> Path:
    if not isinstance(value, (str, os.PathLike)):
        raise TypeError(f"{argument} must be the path of a folder, got {value!r}")
    path = Path(value).expanduser().resolve()
    if value == "" or (not path.is_dir() and (path.exists() or path.suffix == file_suffix)):
        raise ValueError(f"{argument} must be a folder, in which each rank makes its own file; got {value!r}")
    return path


@contextlib.contextmanager
def _asked_by(variable: str) -> Iterator[None]:
    """A port taken on one node of a hundred is no reason to lose the job, but a wrong setting is."""
    try:
        yield
    except OSError as error:
        warnings.warn(f"fastshard ignores {variable}: {error}", RuntimeWarning, stacklevel=1)
    except ValueError as error:
        raise ValueError(f"{variable}: {error}") from None


class Monitor:
    """Starts no thread unless there is a GPU to poll or an output to refresh."""

    def __init__(self, gauges: Gauges, placement: Placement, device: torch.device | None) -> None:
        # A loader with world_size=1 is rank 0 in every process, but its reports must tell them apart.
        if placement.source == "arguments":
            with contextlib.suppress(ValueError):
                job = find_placement()
                placement = job if job.found else placement
        self._placement = placement
        self._readings = Readings(gauges, device)
        self._trace_folder: Path | None = None
        if self._readings.needs_polling:
            poller().follow(self._readings, self)
        self._follow_environment()

    def stats(self) -> LoaderStats:
        return self._readings.stats()

    def end_pass(self) -> None:
        poller().refresh(self._readings)

    def close(self) -> None:
        """Not for `__del__`: a monitor that is collected is closed in the background."""
        poller().release(self._readings)

    def trace(self, folder: str | os.PathLike[str] | None) -> str | None:
        path = None if folder is None else _folder(folder, "folder", ".json")
        if path != self._trace_folder:
            poller().disconnect(self._readings, (TraceFile, self._trace_folder))
        self._trace_folder = path
        if path is None:
            return None
        poller().follow(self._readings, self)
        return poller().connect(
            self._readings, (TraceFile, path), lambda: TraceFile(path, self._placement.rank)
        )

    def export_to_file(self, folder: str | os.PathLike[str]) -> str:
        from .metrics import MetricsFile

        path = _folder(folder, "textfile_dir", ".prom")
        poller().follow(self._readings, self)
        rank = self._placement.rank
        return poller().connect(self._readings, (MetricsFile, path), lambda: MetricsFile(path, rank))

    def export_to_port(self, port: int, address: str) -> str:
        from .metrics import MetricsServer

        if isinstance(port, bool) or not isinstance(port, int):
            raise TypeError(f"port must be an integer, got {port!r}")
        if not isinstance(address, str) or not address:
            raise ValueError(f"address must be one of this node's, such as '{_LOOPBACK}'; got {address!r}")
        rank, local_rank = self._placement.rank, self._placement.local_rank
        offset = rank if local_rank is None else local_rank
        if not 0 <= port <= _HIGHEST_PORT - offset:
            raise ValueError(f"port must be from 0 to {_HIGHEST_PORT - offset} on this rank, got {port}")
        own = port and port + offset
        poller().follow(self._readings, self)
        return poller().connect(self._readings, (address, own), lambda: MetricsServer(address, own, rank))

    def rename(self, name: str) -> None:
        if not isinstance(name, str) or not name.isprintable() or not 0 < len(name) <= 100:
            raise ValueError(f"name must be a printable text of 1 to 100 characters, got {name!r}")
        poller().rename(self._readings, name)

    def _follow_environment(self) -> None:
        if folder := os.environ.get("FASTSHARD_TRACE_DIR"):
            with _asked_by("FASTSHARD_TRACE_DIR"):
                self.trace(folder)
        if folder := os.environ.get("FASTSHARD_METRICS_DIR"):
            with _asked_by("FASTSHARD_METRICS_DIR"):
                self.export_to_file(folder)
        if port := os.environ.get("FASTSHARD_METRICS_PORT"):
            with _asked_by("FASTSHARD_METRICS_PORT"):
                if not port.isdecimal() or int(port) == 0:
                    raise ValueError(f"expected a port number such as 9470, got {port!r}")
                self.export_to_port(int(port), os.environ.get("FASTSHARD_METRICS_ADDRESS") or _LOOPBACK)


class Monitored:
    """The methods of `DataLoader` that turn on reporting. They count as its first use."""

    def _monitor(self) -> Monitor:
        raise NotImplementedError

    def trace(self, folder: str | os.PathLike[str] | None) -> str | None:
        """Record reads, assembly, waits and steps for Perfetto or chrome://tracing; `None` stops.

        Each rank writes a new file in `folder`, shared by its loaders. Returns that file's path.
        It is extended every second, is complete JSON after each write, and stops at 256 MiB with a warning.
        Times are wall-clock times. Your own code has a `map`, `transform` or `fetch` span for each batch.
        """
        return self._monitor().trace(folder)

    def export_metrics(
        self,
        textfile_dir: str | os.PathLike[str] | None = None,
        *,
        port: int | None = None,
        address: str = _LOOPBACK,
        name: str | None = None,
    ) -> str:
        """Publish Prometheus metrics until the loader is closed. Returns the file's path, or the URL.

        Give node_exporter's `textfile_dir`, or a `port`: each rank adds its local rank to it, and 0 takes
        any free one. `name` tells this loader from the others of the process, which are numbered.

        The file is rewritten every second, and deleted on `close()` and at exit. That of a killed process
        stays until the same user next exports to that folder on that node. A taken port or an unwritable
        folder raises here, and only warns if an environment variable asked for it. So do later failures.

        All names start with `fastshard_`:
            Counters: samples_total, batches_total, read_bytes_total, wait_seconds_total,
                step_seconds_total, read_seconds_total, read_stall_seconds_total, assemble_seconds_total,
                map_seconds_total, and for object stores requests_total, retries_total, fetched_bytes_total.
            Gauges since the start: wait_ratio, wait_median_seconds, wait_p99_seconds, queue_depth,
                staged_ratio, read_amplification.
            Gauges of the moment: memory_bytes, memory_limit_bytes, gpu_utilization_ratio, and bound, which
                is 1 for the verdict in its label `by` and 0 for the others.

        Labels:
            jobid: From Jobstats' /run/gpustat files, if all that are the user's name one job. Else from
                Slurm, PBS, LSF or torchrun.
            rank, pid: The rank in the job, also for a loader with `world_size=1`, and the process.
            uuid: GPU-... or MIG-..., of the loader's `device` or else the GPU that holds most of the
                process's memory. It is empty until CUDA is in use.
            loader: `name`, or a number in order of first use.
        """
        if (textfile_dir is None) == (port is None):
            raise ValueError("export_metrics needs either textfile_dir or port; call it twice for both")
        if port is None and address != _LOOPBACK:
            raise ValueError(f"address={address!r} has no effect on a textfile; give port instead")
        monitor = self._monitor()
        if name is not None:
            monitor.rename(name)
        if textfile_dir is not None:
            return monitor.export_to_file(textfile_dir)
        assert port is not None
        return monitor.export_to_port(port, address)
