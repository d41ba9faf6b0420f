"""What a launcher's environment variables say about this process.

Launchers nest: torchrun and mpirun start their helpers through srun, so a worker inherits its
helper's Slurm rank. The innermost launcher therefore wins, and an outer one only fills gaps, when
it describes the same process.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace

from . import processes

BARE_VARIABLES = "environment variables"  # RANK and WORLD_SIZE, with no sign of who set them.
_REMEDY = "Correct the variables, initialise torch.distributed first, or pass rank= and world_size=."
_FIRST_RESERVED_SLURM_STEP = 0xFFFFFFF0  # The batch script, the interactive shell and the like.
_SHELLS = frozenset({"bash", "csh", "dash", "fish", "ksh", "sh", "tcsh", "zsh"})


@dataclass(frozen=True)
class _Launcher:
    name: str
    depth: int  # A launcher may run inside one of lower depth; equal depths must agree.
    rank: str
    world_size: str
    local_rank: str
    local_size: str
    mark: str = ""  # Tells launchers apart that share a rank variable.

    @property
    def variables(self) -> tuple[str, str, str, str]:
        return self.rank, self.world_size, self.local_rank, self.local_size


def _with_prefix(name: str, depth: int, prefix: str) -> _Launcher:
    return _Launcher(name, depth, *(prefix + end for end in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")))


_TORCH = _Launcher("torchrun", 4, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_SLURM = _Launcher(
    "Slurm", 0, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"
)
_BELOW_TORCH = (
    _with_prefix("horovodrun", 3, "HOROVOD_"),
    _with_prefix("Open MPI", 2, "OMPI_COMM_WORLD_"),
    _with_prefix("MVAPICH2", 2, "MV2_COMM_WORLD_"),
    _Launcher("MPICH", 2, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "MPI_LOCALRANKID"),
    # PALS exports no world size of its own, so sites that lack PMI_SIZE export WORLD_SIZE.
    _Launcher("Cray PALS", 1, "PALS_RANKID", "", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    _with_prefix("PMI", 1, "PMI_"),
    _SLURM,
    _Launcher("PMIx", -1, "PMIX_RANK", "", "", ""),
)


@dataclass(frozen=True)
class Launch:
    """One launcher's account of this process. `variables` quotes it, for error messages."""

    name: str
    variables: str
    rank: int
    world_size: int | None
    local_rank: int | None
    local_size: int | None


def find_launch(world_size: int | None = None) -> Launch | None:
    """The innermost launcher's account, or None outside a launcher.

    `world_size` stands in where the launcher gives a rank alone. Raises ValueError for malformed,
    partial or contradictory variables.
    """
    launch = _join_torch_variables(_innermost_below_torch() if not _under_torchrun() else None)
    if launch is None:
        return None
    if launch.world_size is None:
        if world_size is None:
            raise ValueError(
                f"{launch.variables} gives a rank but no world size. Export WORLD_SIZE, "
                "initialise torch.distributed first, or pass world_size=."
            )
        launch = replace(launch, world_size=world_size)
    _check_ranges(launch)
    return launch


def job_id() -> str | None:
    """The scheduler's name for this job, else torchrun's, else None."""
    for name in ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "TORCHELASTIC_RUN_ID"):
        if (value := os.environ.get(name, "")) not in ("", "none"):  # torchrun's default is "none".
            return value
    return None


def _is_set(name: str) -> bool:
    return bool(os.environ.get(name, "").strip())


def _quote(*names: str) -> str:
    return ", ".join(f"{name}={os.environ[name][:40]!r}" for name in names if _is_set(name))


def _number(name: str) -> int | None:
    if not _is_set(name):
        return None
    if not re.fullmatch(r"\s*[0-9]{1,10}\s*", os.environ[name]):
        raise ValueError(f"{_quote(name)} is not a whole number of 0 or more. {_REMEDY}")
    return int(os.environ[name])


def _read(launcher: _Launcher) -> Launch | None:
    if launcher.mark and not _is_set(launcher.mark):
        return None
    if launcher is _SLURM and not _is_slurm_task():
        return None
    rank, world_size = _number(launcher.rank), _number(launcher.world_size)
    quoted = _quote(*launcher.variables)
    if rank is None:
        if world_size in (None, 1):
            return None
        raise ValueError(f"{quoted} is set but {launcher.rank} is not. {_REMEDY}")
    local_size = _slurm_local_size() if launcher is _SLURM else _number(launcher.local_size)
    return Launch(launcher.name, quoted, rank, world_size, _number(launcher.local_rank), local_size)


def _innermost_below_torch() -> Launch | None:
    found = [(launcher.depth, launch) for launcher in _BELOW_TORCH if (launch := _read(launcher))]
    if all(_is_left_by_slurm(launch) for _, launch in found):
        return None
    inner_depth, inner = found[0]
    for depth, outer in found[1:]:
        if _agree(inner, outer):
            inner = _fill_gaps(inner, outer)
        elif depth == inner_depth:
            raise _contradiction(inner.variables, outer.variables)
    return inner


def _is_left_by_slurm(launch: Launch) -> bool:
    """Slurm's MPI plug-ins give the shell of `srun --pty` a rank too, and a job submitted from it."""
    return (
        launch.name in ("PMI", "PMIx")
        and _is_set(_SLURM.world_size)
        and launch.rank == _number(_SLURM.rank)
        and launch.world_size in (None, _number(_SLURM.world_size))
        and not _is_slurm_task()
    )


def _under_torchrun() -> bool:
    return all(_is_set(name) for name in _TORCH.variables)


def _join_torch_variables(outer: Launch | None) -> Launch | None:
    """Add RANK and its kin, which torchrun sets in full, and Lightning and job scripts in part."""
    if _under_torchrun():
        return _read(_TORCH)
    rank, world_size = _number("RANK"), _number("WORLD_SIZE")
    # Training scripts commonly set LOCAL_RANK=-1 to mean "not distributed".
    local_rank = None if os.environ.get("LOCAL_RANK") == "-1" else _number("LOCAL_RANK")
    local_size = _number("LOCAL_WORLD_SIZE")
    quoted = _quote(*_TORCH.variables, "NODE_RANK")
    if rank is None and world_size is not None and local_rank is not None and _number("NODE_RANK") == 0:
        rank = local_rank  # Lightning's launcher sets no RANK; on the first node the two are equal.
    if rank is None:
        if outer is None:
            if world_size in (None, 1) and not local_rank:
                return None
            raise ValueError(f"{quoted} is set but RANK is not. {_REMEDY}")
        if None not in (world_size, outer.world_size) and world_size != outer.world_size:
            raise _contradiction(quoted, outer.variables)
        return _fill_gaps(outer, Launch(outer.name, quoted, outer.rank, world_size, local_rank, local_size))

    inner = Launch(BARE_VARIABLES, quoted, rank, world_size, local_rank, local_size)
    if outer is None:
        return inner
    if _agree(inner, outer):
        return _fill_gaps(inner, outer)
    # Each task may start several ranks. Anything else is a RANK that was exported once for all tasks.
    if world_size is None or outer.world_size is None or world_size <= outer.world_size:
        raise _contradiction(quoted, outer.variables)
    return inner


def _agree(first: Launch, second: Launch) -> bool:
    sizes = {first.world_size, second.world_size} - {None}
    return first.rank == second.rank and len(sizes) <= 1


def _fill_gaps(launch: Launch, other: Launch) -> Launch:
    gaps = {
        name: getattr(other, name)
        for name in ("world_size", "local_rank", "local_size")
        if getattr(launch, name) is None and getattr(other, name) is not None
    }
    return replace(launch, variables=f"{launch.variables}, {other.variables}", **gaps) if gaps else launch


def _contradiction(first: str, second: str) -> ValueError:
    return ValueError(f"The launcher's variables contradict each other: {first} against {second}. {_REMEDY}")


def _check_ranges(launch: Launch) -> None:
    for name, value, bound_name, bound, may_equal in (
        ("rank", launch.rank, "world size", launch.world_size, False),
        ("local rank", launch.local_rank, "world size", launch.world_size, False),
        ("local rank", launch.local_rank or 0, "local size", launch.local_size, False),
        ("local size", launch.local_size, "world size", launch.world_size, True),
    ):
        if value is not None and bound is not None and value >= bound + may_equal:
            raise ValueError(
                f"{launch.variables}: {name} {value} does not fit {bound_name} {bound}. {_REMEDY}"
            )


def _is_slurm_task() -> bool:
    """False in a batch script or an interactive shell: one process that sees all tasks' variables."""
    if (_number("SLURM_STEP_ID") or 0) >= _FIRST_RESERVED_SLURM_STEP:
        return False
    if not _is_set("SLURM_STEP_NUM_TASKS"):
        return bool(_number("SLURM_PROCID"))
    task = _number("SLURM_TASK_PID") or 0
    # A job submitted from inside a step inherits that step's variables. Its daemon's title tells.
    if re.match(r"slurmstepd: \[\S+\.batch", " ".join(processes.command(processes.parent(task)))):
        return False
    program, *options = processes.command(task) or [""]
    is_shell = os.path.basename(program) in _SHELLS and set(options) <= {"-i", "-l", "-il", "-li", "--login"}
    return not (is_shell and _is_set("SLURM_PTY_PORT"))  # srun --pty bash


def _slurm_local_size() -> int | None:
    """This node's entry in a compressed list such as "2(x3),1"."""
    node = _number("SLURM_NODEID")
    if node is None or not _is_set(_SLURM.local_size):
        return None
    for entry in os.environ[_SLURM.local_size].split(","):
        match = re.fullmatch(r"([0-9]{1,9})(?:\(x([0-9]{1,9})\))?", entry.strip())
        if match is None:
            break
        node -= int(match[2] or 1)
        if node < 0:
            return int(match[1])
    raise ValueError(
        f"{_quote(_SLURM.local_size)} is not a list like '2(x3),1' with an entry for "
        f"{_quote('SLURM_NODEID')}. {_REMEDY}"
    )
