"""This process's control-group files, under cgroup v1, v2 or a mix of both."""

from __future__ import annotations

import functools
import os
from pathlib import Path, PurePosixPath

_PROC_SELF = Path("/proc/self")


def folders(controller: str) -> list[Path]:
    """The folder of this process's group for a controller, then those of its visible ancestors."""
    groups = {}
    for line in _read(_PROC_SELF / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        groups.update(dict.fromkeys(controllers.split(","), PurePosixPath(path)))
    version_1 = controller in groups
    group = groups.get(controller if version_1 else "")
    if group is None:
        return []

    fallback = []
    for line in _read(_PROC_SELF / "mountinfo").splitlines():
        mount, _, details = (part.split(" ") for part in line.partition(" - "))
        if details[0] != ("cgroup" if version_1 else "cgroup2"):
            continue
        if version_1 and controller not in details[-1].split(","):
            continue
        root, top = mount[3].replace("\\040", " "), Path(mount[4].replace("\\040", " "))
        if group.is_relative_to(root) and ".." not in group.parts:
            inside = group.relative_to(root)
            return [top / step for step in (inside, *inside.parents)]
        fallback = [top]  # A container may be told the host's path and shown only its own group.
    return fallback


def files(controller: str, *names: str) -> list[Path]:
    """Those of these names in its folders. Finding them is slow, so it is done once for each group."""
    return _files(_PROC_SELF, _read(_PROC_SELF / "cgroup"), controller, names)


@functools.lru_cache(8)
def _files(proc: Path, groups: str, controller: str, names: tuple[str, ...]) -> list[Path]:
    return [
        folder / name for folder in folders(controller) for name in names if os.path.exists(folder / name)
    ]


def words(file: Path) -> list[str]:
    """A control file's words; none if the file is absent or unreadable."""
    return _read(file).split()


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
