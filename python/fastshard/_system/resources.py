"""The CPUs, memory and file systems that this process may use."""

from __future__ import annotations

import ctypes
import math
import os
from dataclasses import dataclass
from pathlib import Path

from . import cgroups, processes
from .ranks import Placement

# statfs f_type values, from the kernel's magic.h and coreutils' stat.c.
_NETWORK = {
    0x47504653: "gpfs",
    0x0BD00BD0: "lustre",
    0x6969: "nfs",
    0x19830326: "beegfs",
    0x00C36400: "ceph",
    0x65735546: "fuse",
    0x18031977: "weka",
    0xAAD7AAEA: "panfs",
    0xFF534D42: "cifs",
    0xFE534D42: "smb2",
    0x5346414F: "afs",
    0x6B414653: "afs",
    0x01021997: "9p",
    0x01161970: "gfs2",
    0x7461636F: "ocfs2",
}
_IN_MEMORY = {0x01021994: "tmpfs", 0x858458F6: "ramfs"}
_LOCAL = {
    0xEF53: "ext4",
    0x58465342: "xfs",
    0x9123683E: "btrfs",
    0x2FC12FC1: "zfs",
    0xF2F52010: "f2fs",
    0x794C7630: "overlay",
    0x73717368: "squashfs",
}


@dataclass(frozen=True)
class FileSystem:
    """A kind of file system. `network` includes FUSE, whose page faults are as slow."""

    name: str
    network: bool
    in_memory: bool


def usable_cpus() -> int:
    """The CPUs that this process may use, by its affinity, cgroup quota and scheduler allocation."""
    cpus = os.sched_getaffinity(0)
    return max(1, int(min(len(cpus), _cpu_allowance(cpus))))


def cpu_share(placement: Placement) -> int:
    """How many threads this rank can run without taking CPUs from the other ranks on its node."""
    cpus = os.sched_getaffinity(0)
    by_affinity = len(cpus) / _ranks_running_on(cpus, placement.local_size)
    return max(1, int(min(by_affinity, _cpu_allowance(cpus) / placement.local_size)))


def memory_limit() -> int:
    """Bytes of memory for the whole job on this node: RAM or the tightest cgroup limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in cgroups.files("memory", "memory.max", "memory.high", "memory.limit_in_bytes"):
        limits += [int(word) for word in cgroups.words(file) if word.isdigit()]
    return min(limits)


def oom_kills() -> int | None:
    """How many processes of this cgroup were killed for lack of memory, where the kernel counts them."""
    for folder in cgroups.folders("memory"):
        for name in ("memory.events", "memory.oom_control"):
            words = cgroups.words(folder / name)
            if "oom_kill" in words[:-1]:
                return int(words[words.index("oom_kill") + 1])
    return None


def file_system(path: str | os.PathLike[str]) -> FileSystem:
    """The file system that holds `path`, or that would hold it once made."""
    magic = _statfs_type(Path(os.path.realpath(path)))
    name = {**_NETWORK, **_IN_MEMORY, **_LOCAL}.get(magic, f"type {magic:#x}")
    return FileSystem(name, network=magic in _NETWORK, in_memory=magic in _IN_MEMORY)


def _statfs_type(path: Path) -> int:
    statfs = ctypes.CDLL(None, use_errno=True).statfs
    result = (ctypes.c_long * 32)()  # Larger than struct statfs, whose first member is f_type.
    for candidate in (path, *path.parents):
        if statfs(os.fsencode(candidate), result) == 0:
            return int(result[0]) & 0xFFFFFFFF
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))


def _cpu_allowance(cpus: set[int]) -> float:
    """CPUs' worth of time for all of the job's ranks on this node; infinite without a limit."""
    limits = [math.inf]
    for folder in cgroups.folders("cpu"):
        words = cgroups.words(folder / "cpu.max") or [
            *cgroups.words(folder / "cpu.cfs_quota_us"),
            *cgroups.words(folder / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            limits.append(int(words[0]) / int(words[1]))
    if len(cpus) == os.cpu_count():  # Some sites do not confine jobs, and trust them to keep count.
        for job, count in (
            ("SLURM_JOB_ID", "SLURM_CPUS_ON_NODE"),
            ("PBS_JOBID", "PBS_NUM_PPN"),
            ("PBS_JOBID", "NCPUS"),
        ):
            if job in os.environ and os.environ.get(count, "").isdecimal():
                limits.append(int(os.environ[count]))
                break
    return min(limits)


def _ranks_running_on(cpus: set[int], local_size: int) -> int:
    """How many of the node's ranks, this one included, may run on these CPUs.

    A narrow affinity alone does not tell: the launcher may have bound each rank to its own cores, two
    to a socket, or the whole job to one set. So look at where the other ranks are.
    """
    if local_size == 1:
        return 1
    others = [
        theirs for pid in processes.peers() if pid != os.getpid() and (theirs := processes.affinity(pid))
    ]
    sharing = 1 + sum(1 for theirs in others if theirs & cpus)
    if len(others) + 1 < local_size:  # Take those out of sight to be spread over the launcher's CPUs.
        launchers = cpus | (processes.affinity(os.getppid()) or set())
        sharing = max(sharing, math.ceil(local_size * len(cpus) / len(launchers)))
    return min(sharing, local_size)
