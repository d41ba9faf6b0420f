"""Which rank this process is, of how many, and how many share its node. Never communicates."""

from __future__ import annotations

import multiprocessing
import operator
import os
import sys
from dataclasses import dataclass, replace
from typing import Any

from . import processes
from .launchers import Launch, find_launch, job_id

__all__ = ["Placement", "find_placement", "horovod", "job_id", "torch_distributed"]

_NO_JOB = "no launcher"
_MAX_WORLD_SIZE = 2**31 - 1  # MPI and torch.distributed number ranks with an int.


@dataclass(frozen=True)
class Placement:
    """This process's place in its job, and where that knowledge came from.

    `local_rank` and `local_size` describe the node, whatever the arguments were: a loader with
    `world_size=1` inside a job still shares its CPUs with the other ranks.
    """

    rank: int
    world_size: int
    local_rank: int | None
    local_size: int
    source: str

    @property
    def found(self) -> bool:
        """False when nothing indicated a job, so that a single process was assumed."""
        return self.source != _NO_JOB


def find_placement(rank: int | None = None, world_size: int | None = None) -> Placement:
    """Ask the arguments, initialised torch.distributed, Horovod and the launcher, in that order."""
    rank, world_size = _integer("rank", rank, 0), _integer("world_size", world_size, 1)
    if world_size == 1 and rank is None:
        rank = 0
    try:
        job = _find_job(world_size)
    except ValueError:
        if rank is None or world_size is None:
            raise
        job = _single_process()  # Giving both arguments is the way around broken variables.
    if rank is None and world_size is None:
        return job

    if rank is None:
        if job.world_size != world_size:
            raise ValueError(
                f"world_size={world_size} was given without rank, and this process is rank {job.rank} of "
                f"{job.world_size} ({job.source}). Pass rank= as well, or neither."
            )
        rank = job.rank
    if world_size is None:
        if not job.found:
            raise ValueError(
                f"rank={rank} was given, but no launcher gives a world size. Pass world_size= too."
            )
        world_size = job.world_size
    if rank >= world_size:
        raise ValueError(f"rank={rank} does not fit world_size={world_size}; expected 0 to {world_size - 1}.")
    return replace(job, rank=rank, world_size=world_size, source="arguments")


def torch_distributed() -> Any:
    """The torch.distributed module if its default group is initialised, else None."""
    module = sys.modules.get("torch.distributed")
    return module if module is not None and module.is_available() and module.is_initialized() else None


def horovod() -> Any:
    """The horovod.torch module if it is initialised, else None."""
    module = sys.modules.get("horovod.torch")
    # A Horovod built without torch support imports, but lacks these functions.
    return module if module is not None and getattr(module, "is_initialized", bool)() else None


def _integer(name: str, value: Any, lowest: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer or None, not {value!r}.")
    if not lowest <= value <= _MAX_WORLD_SIZE:
        raise ValueError(f"{name} must be from {lowest} to {_MAX_WORLD_SIZE}, not {value}.")
    return operator.index(value)


def _find_job(world_size: int | None) -> Placement:
    if (dist := torch_distributed()) is not None:
        try:
            launch = find_launch(dist.get_world_size())
        except ValueError:  # The process group knows better than any variable.
            launch = None
        return _place(dist.get_rank(), dist.get_world_size(), launch, "torch.distributed")
    if (hvd := horovod()) is not None:
        return Placement(hvd.rank(), hvd.size(), hvd.local_rank(), hvd.local_size(), "Horovod")
    launch = find_launch(world_size)
    if launch is None or launch.world_size is None:
        return _single_process()
    return _place(launch.rank, launch.world_size, launch, launch.name)


def _single_process() -> Placement:
    local_size = _count_siblings() if _is_spawned() else 1
    return Placement(0, 1, 0 if local_size == 1 else None, local_size, _NO_JOB)


def _place(rank: int, world_size: int, launch: Launch | None, source: str) -> Placement:
    local_rank = local_size = None
    if launch is not None and launch.world_size == world_size:
        local_rank, local_size = launch.local_rank, launch.local_size
    elif launch is not None and launch.local_size and launch.world_size:
        # Each of the launcher's tasks started ranks of its own.
        per_task = _count_siblings() if _is_spawned() else max(1, world_size // launch.world_size)
        local_size = launch.local_size * per_task
    if local_size is None:
        local_size = _estimate_local_size(world_size, local_rank)
    if local_rank is None and local_size in (1, world_size):
        local_rank = rank if local_size > 1 else 0
    return Placement(rank, world_size, local_rank, local_size, source)


def _estimate_local_size(world_size: int, local_rank: int | None) -> int:
    """For mp.spawn, Lightning's own launcher and ranks started by hand, where no variable says."""
    if world_size == 1:
        return _single_process().local_size
    master = os.environ.get("MASTER_ADDR", "")
    if master in ("localhost", "::1") or master.startswith("127."):
        return world_size  # No other node could reach that address.
    seen = _count_siblings()
    if not _is_spawned() and "torch" in sys.modules:
        seen = max(seen, sys.modules["torch"].cuda.device_count())
    return min(world_size, max(seen, (local_rank or 0) + 1))


def _is_spawned() -> bool:
    """Whether multiprocessing started this process, other than as a worker of torch's loader."""
    data = sys.modules.get("torch.utils.data")
    return multiprocessing.parent_process() is not None and (data is None or data.get_worker_info() is None)


def _count_siblings() -> int:
    return list(processes.peers().values()).count(os.getppid())
