"""How files are read: the method that suits their file system, staging, and the memory to use."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable

from .._base.arguments import warn
from .._base.sizes import parse_size
from .._system import resources
from .._system.scratch import find_scratch
from .access import is_remote
from .paths import PathLike, absolute_path

_MOST_MAPPED_FILES = 8192


def file_system_of(paths: Iterable[str]) -> resources.FileSystem:
    """The files' file system; a network one if any of up to 64 of their folders is on one."""
    one_per_folder = {os.path.dirname(path): path for path in paths}
    if remote := next(filter(is_remote, one_per_folder), None):
        return resources.FileSystem(remote.partition(":")[0], network=True, in_memory=False)
    found = [resources.file_system(path) for path in itertools.islice(one_per_folder.values(), 64)]
    return next((system for system in found if system.network), found[0])


def choose_io(io: str, *, network: bool, files: int, size: int) -> str:
    """Mapping is fastest while files stay cached and mapped; a page fault over a network is slowest."""
    if io != "auto":
        return io
    return "pread" if network or files > _MOST_MAPPED_FILES or size > resources.memory_limit() else "mmap"


def scratch_folder() -> str | None:
    """What stage="auto" means here."""
    if (scratch := find_scratch()) is None:
        warn(
            "stage='auto' found no node-local scratch folder, so files are read from their source. "
            "Name a folder on the node's own disk instead."
        )
    return None if scratch is None else str(scratch)


def check_stage(stage: PathLike | None) -> str | None:
    """An absolute path, None, or "auto", which only the job that reads can resolve."""
    if stage is None or stage == "auto":
        return None if stage is None else "auto"
    folder = absolute_path(stage, "stage")
    existing = folder
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    if (system := resources.file_system(existing)).network:
        warn(f"stage={folder!r} is on {system.name}, not on this node's own disk, so it may not help.")
    return folder


def stage_limit(folder: str | None) -> int:
    """The most that staged copies may total. Copies on a RAM disk count against the job's memory."""
    if text := os.environ.get("FASTSHARD_STAGE_LIMIT"):
        return parse_size(text, "FASTSHARD_STAGE_LIMIT")
    while folder is not None and not os.path.exists(folder):
        folder = os.path.dirname(folder)
    in_memory = folder is not None and resources.file_system(folder).in_memory
    return resources.memory_limit() // 4 if in_memory else 2**62


def default_memory(ranks_on_node: int = 1) -> int:
    """Half of a rank's share. The rest is for the model, the interpreter and the page cache."""
    return resources.memory_limit() // (2 * ranks_on_node)
