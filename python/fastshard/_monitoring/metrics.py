"""Prometheus metrics, labelled so that they join those of Jobstats' GPU exporter."""

from __future__ import annotations

import contextlib
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path

from .._system.gpu import jobstats_job_id
from .._system.ranks import job_id
from .poller import Output
from .readings import Readings

try:
    import prometheus_client
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector
except ImportError as error:
    raise ImportError(
        "exporting metrics needs prometheus-client: pip install 'fastshard[metrics]'"
    ) from error

# The metric's name, the field of LoaderStats, and the help text. node_exporter drops files whose help
# texts differ, and jobs with different releases share a node, so a published text must never change.
_COUNTERS = (
    ("samples", "samples", "Samples delivered."),
    ("batches", "batches", "Batches delivered."),
    ("read_bytes", "bytes_read", "Bytes read."),
    ("wait_seconds", "wait_seconds", "Time the training loop waited for batches."),
    ("step_seconds", "step_seconds", "Time the training loop worked between batches."),
    ("read_seconds", "read_seconds", "Time in reads, summed over threads."),
    ("read_stall_seconds", "read_stall_seconds", "Time assembly waited for reads."),
    ("assemble_seconds", "assemble_seconds", "Time spent assembling batches."),
    ("map_seconds", "map_seconds", "Time in the user's map, summed over workers."),
    ("requests", "requests", "Requests to object stores."),
    ("retries", "retries", "Requests to object stores that repeated a failed one."),
    ("fetched_bytes", "bytes_fetched", "Bytes fetched from object stores."),
)
_GAUGES = (
    ("wait_ratio", "wait_share", "Share of the loop's time spent waiting, since the start."),
    ("wait_median_seconds", "wait_median_seconds", "Median wait for a batch, since the start."),
    ("wait_p99_seconds", "wait_p99_seconds", "99th percentile of the wait for a batch, since the start."),
    ("queue_depth", "queue_depth", "Mean number of batches ready when one was asked for."),
    ("staged_ratio", "staged_share", "Share of the bytes read that came from the staging folder."),
    ("read_amplification", "read_per_byte_delivered", "Bytes read for each stored byte that was needed."),
    ("memory_bytes", "memory_bytes", "Memory in the loader's buffers."),
    ("memory_limit_bytes", "memory_limit_bytes", "Cap on the loader's buffers."),
)
_BOUNDS = ("compute", "storage", "cpu", "loader", "map", "transform")
# `jobid` and `uuid` are spelled as Jobstats spells them; `job` is Prometheus' own. A sweep runs many
# processes as rank 0 of one job, and equal series would spoil the whole node's scrape: hence `pid`.
_LABELS = ("jobid", "rank", "uuid", "loader", "pid")


class _LoaderCollector(Collector):
    def __init__(self, output: Output, rank: int) -> None:
        self._output = output
        self._rank = rank

    def _labels(self, readings: Readings) -> list[str]:
        gpu = readings.gpu.uuid if readings.gpu else ""
        job = (gpu and jobstats_job_id(gpu)) or job_id() or ""
        return [job.encode(errors="replace").decode(), str(self._rank), gpu, readings.name, str(os.getpid())]

    def collect(self) -> Iterator[Metric]:
        loaders = [(readings, self._labels(readings), readings.stats()) for readings in self._output.loaders]
        for kind, table in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, field, text in table:
                family = kind(f"fastshard_{name}", text, labels=_LABELS)
                for _, labels, stats in loaders:
                    family.add_metric(labels, getattr(stats, field))
                yield family

        bound = GaugeMetricFamily("fastshard_bound", "1 for what limits the job.", labels=(*_LABELS, "by"))
        busy = GaugeMetricFamily(
            "fastshard_gpu_utilization_ratio", "GPU utilisation by NVML.", labels=_LABELS
        )
        for readings, labels, stats in loaders:
            for name in _BOUNDS:
                bound.add_metric([*labels, name], stats.bound == name)
            if readings.latest_gpu_utilization is not None:
                busy.add_metric(labels, readings.latest_gpu_utilization)
        yield bound
        yield busy


def _registry(output: Output, rank: int) -> prometheus_client.CollectorRegistry:
    registry = prometheus_client.CollectorRegistry()
    registry.register(_LoaderCollector(output, rank))
    return registry


def _remove_files_of_dead_processes(folder: Path, prefix: str) -> None:
    """A killed job cannot delete its file, and node_exporter would serve it for ever.

    A process in another container only looks dead, and writes its file again within a second.
    """
    for path in folder.iterdir():
        match = re.fullmatch(re.escape(prefix) + r"(\d+)\.prom(\.\d+\.\d+)?", path.name)
        with contextlib.suppress(OSError):
            if match and path.lstat().st_uid == os.getuid() and not os.path.exists(f"/proc/{match[1]}"):
                path.unlink()


class MetricsFile(Output):
    """A file for node_exporter's textfile collector."""

    def __init__(self, folder: Path, rank: int) -> None:
        prefix = f"fastshard-{socket.gethostname()}-"
        super().__init__(str(folder / f"{prefix}{os.getpid()}.prom"))
        folder.mkdir(parents=True, exist_ok=True)
        _remove_files_of_dead_processes(folder, prefix)
        self._registry = _registry(self, rank)
        self.refresh()

    def refresh(self) -> None:
        prometheus_client.write_to_textfile(self.location, self._registry)
        os.chmod(self.location, 0o644)  # node_exporter runs as another user, whatever this one's umask.

    def close(self) -> None:
        Path(self.location).unlink(missing_ok=True)


class MetricsServer(Output):
    def __init__(self, address: str, port: int, rank: int) -> None:
        super().__init__("")
        try:
            self._server, _ = prometheus_client.start_http_server(port, address, _registry(self, rank))
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot serve metrics on {address} port {port}: {error.strerror}; "
                "choose another port or address, or a textfile folder",
            ) from None
        host = f"[{address}]" if ":" in address else address
        self.location = f"http://{host}:{self._server.server_port}/metrics"

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def abandon(self) -> None:
        self._server.socket.close()  # Or a worker process would keep the port after its parent has gone.
