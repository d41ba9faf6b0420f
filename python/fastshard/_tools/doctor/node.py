"""What the job really has on this node, and what about it will slow or kill the job."""

from __future__ import annotations

import dataclasses
import os
import shutil
from dataclasses import dataclass

from ..._system.ranks import Placement, find_placement, job_id
from ..._system.resources import cpu_share, file_system, memory_limit, oom_kills, usable_cpus
from ..._system.scratch import find_scratch

# MKL and OpenBLAS obey their own variable before OpenMP's.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Scratch:
    path: str
    file_system: str
    free_bytes: int


@dataclass(frozen=True)
class Node:
    machine_cpus: int
    usable_cpus: int
    cpus_per_rank: int
    machine_memory_bytes: int
    memory_limit_bytes: int
    oom_kills: int | None
    job_id: str | None
    launcher: str
    launcher_error: str | None
    rank: int
    world_size: int
    ranks_on_node: int
    math_threads: int
    """How many threads torch and NumPy start in each rank."""
    math_threads_source: str
    scratch: Scratch | None

    def warnings(self) -> list[str]:
        found = []
        if self.launcher_error:
            found.append(f"a loader would refuse to start: {self.launcher_error}")
        if self.oom_kills:
            found.append(
                f"{self.oom_kills} process(es) of this cgroup were killed for lack of memory, which leaves "
                "no traceback; ask for more memory, or lower the loader's memory="
            )
        if self.math_threads > self.cpus_per_rank:
            found.append(
                f"threads are oversubscribed: each rank starts {self.math_threads} "
                f"({self.math_threads_source}) on {self.cpus_per_rank} CPU(s); export "
                + " ".join(f"{name}={self.cpus_per_rank}" for name in _variables_to_set(self.cpus_per_rank))
            )
        if self.ranks_on_node > self.usable_cpus and self.launcher == "--ranks":
            found.append(
                f"{self.ranks_on_node} ranks would share {self.usable_cpus} CPU(s); ask for more CPUs"
            )
        return found


def _threads_asked(variable: str) -> int | None:
    first = os.environ.get(variable, "").partition(",")[0].strip()  # OpenMP takes one count per level.
    return int(first) if first.isdecimal() and int(first) > 0 else None


def _variables_to_set(limit: int) -> list[str]:
    return [
        name for name in _THREAD_VARIABLES if (_threads_asked(name) or 0) > limit or name == "OMP_NUM_THREADS"
    ]


def _math_threads() -> tuple[int, str]:
    counts = [(count, name) for name in _THREAD_VARIABLES if (count := _threads_asked(name))]
    if _threads_asked("OMP_NUM_THREADS") is None:
        # These libraries count the CPUs that they may run on, and know nothing of quotas or other ranks.
        counts.append((len(os.sched_getaffinity(0)), "OMP_NUM_THREADS is not set"))
    return max(counts, key=lambda entry: entry[0])


def _scratch() -> Scratch | None:
    path = find_scratch()
    return None if path is None else Scratch(str(path), file_system(path).name, shutil.disk_usage(path).free)


def examine_node(planned_ranks: int | None) -> Node:
    error = None
    try:
        placement = find_placement()
    except ValueError as refusal:
        placement, error = Placement(0, 1, 0, 1, "unclear"), str(refusal)
    share = cpu_share(placement)
    if planned_ranks is not None and planned_ranks != placement.local_size:
        if placement.world_size > 1:
            raise ValueError(
                f"--ranks is {planned_ranks}, but {placement.source} started {placement.local_size} on this "
                "node; leave it out"
            )
        placement = dataclasses.replace(
            placement, world_size=planned_ranks, local_size=planned_ranks, source="--ranks"
        )
        share = max(1, usable_cpus() // planned_ranks)
    threads, threads_source = _math_threads()
    return Node(
        machine_cpus=os.cpu_count() or 1,
        usable_cpus=usable_cpus(),
        cpus_per_rank=share,
        machine_memory_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        memory_limit_bytes=memory_limit(),
        oom_kills=oom_kills(),
        job_id=job_id(),
        launcher=placement.source,
        launcher_error=error,
        rank=placement.rank,
        world_size=placement.world_size,
        ranks_on_node=placement.local_size,
        math_threads=threads,
        math_threads_source=threads_source,
        scratch=_scratch(),
    )
