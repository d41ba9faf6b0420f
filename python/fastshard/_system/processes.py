"""The other processes of this job on this node, as /proc shows them.

Looking is the only way to learn of them without a collective, which would hang a job in which just
one rank builds a loader.
"""

from __future__ import annotations

import os
import re
from pathlib import Path


def command(pid: int) -> list[str]:
    """A process's command line; empty once it has ended."""
    try:
        return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[:-1]
    except OSError:
        return []


def parent(pid: int) -> int:
    """A process's parent; 0 once it has ended."""
    try:
        return _name_and_parent(pid)[1]
    except OSError:
        return 0


def peers() -> dict[int, int]:
    """Map this process, and this user's others that run the same command, to their parents.

    Numbers in a command are ignored, since they may be the rank. Workers that a peer started run its
    command too; they are told apart by being a generation younger.
    """
    me = os.getpid()
    parents = {me: os.getppid()}
    try:
        name, own_command = _name_and_parent(me)[0], _without_numbers(me)
        pids = [int(entry) for entry in os.listdir("/proc") if entry.isdigit()]
    except OSError:
        return parents
    for pid in pids:
        try:
            if os.stat(f"/proc/{pid}").st_uid == os.geteuid():
                other_name, its_parent = _name_and_parent(pid)
                if other_name == name and _without_numbers(pid) == own_command:
                    parents[pid] = its_parent
        except OSError:  # It ended meanwhile.
            continue

    def generation(pid: int) -> int:
        return 1 + generation(parents[pid]) if pid in parents else 0

    return {pid: parents[pid] for pid in parents if generation(pid) == generation(me)}


def affinity(pid: int) -> set[int] | None:
    """The CPUs that a process may run on, or None if it cannot be seen."""
    try:
        return os.sched_getaffinity(pid)
    except OSError:
        return None


def _name_and_parent(pid: int) -> tuple[bytes, int]:
    name, _, rest = Path(f"/proc/{pid}/stat").read_bytes().partition(b"(")[2].rpartition(b")")
    if not rest:
        raise ProcessLookupError(pid)
    return name, int(rest.split()[1])


def _without_numbers(pid: int) -> list[str]:
    return [re.sub(r"[0-9]+", "", word) for word in command(pid)]
