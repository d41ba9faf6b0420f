"""An HDF5 file, and the others that its links and virtual datasets name.

Links are followed here. HDF5 would open a target with the settings of the file that links to it, which fails
if this process has the target open, and for a Python file looks for the target in that same file.
"""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any

from .. import access
from ..archives import split_member
from .description import Refused, library
from .hdf5_objects import Hdf5Object

_MAX_LINKS = 16  # As in HDF5.


class Dangling(Refused):
    """An external link whose file is not found."""


def find_file(name: str, origin: str, variable: str) -> str | None:
    """The file that `origin` means by `name`, in HDF5's order of search. `variable` may list more folders."""
    folder = os.path.dirname(origin)
    relative = os.path.basename(name) if os.path.isabs(name) else name
    if access.is_remote(origin):
        return path if access.is_file(path := os.path.join(folder, relative)) else None
    listed = filter(None, os.environ.get(variable, "").split(os.pathsep))
    folders = [each.replace("${ORIGIN}", folder) for each in listed]
    folders += [folder, "", os.path.dirname(os.path.realpath(origin))]
    places = [name] * os.path.isabs(name) + [os.path.join(each, relative) for each in folders]
    path = next(filter(os.path.isfile, places), "")
    return (path if os.path.isabs(path) else os.path.join(os.getcwd(), path)) if path else None


@functools.cache
def _without_lock() -> Any:
    """h5py would make these settings anew for each file."""
    h5p = library("h5py", "HDF5").h5p
    settings = h5p.create(h5p.FILE_ACCESS)
    settings.set_file_locking(False, ignore_when_disabled=False)
    return settings


class Hdf5Files(contextlib.ExitStack):
    def __init__(self, path: str) -> None:
        super().__init__()
        self._h5py = library("h5py", "HDF5 and NetCDF-4")
        self._path = path
        self._linked: dict[str, Any] = {}
        self._paths: dict[Any, str] = {}
        self.root = self._open(path)

    def _open(self, path: str) -> Any:
        """Takes no lock, so as neither to block a writer nor to be blocked."""
        if split_member(path):
            return self.enter_context(self._h5py.File(self.enter_context(access.open_file(path)), "r"))
        if access.is_remote(path):
            return self.enter_context(self._h5py.File(Hdf5Object(path), "r"))
        with contextlib.suppress(OSError):
            opened = self._h5py.h5f.open(os.fsencode(path), self._h5py.h5f.ACC_RDONLY, _without_lock())
            return self._flushed(self.enter_context(self._h5py.File(opened)))
        # That also fails if this process has it open with a lock, which a Python file gets round.
        with contextlib.suppress(OSError), self._h5py.File(path, "r") as shared:
            self._flushed(shared)
        with contextlib.ExitStack() as closing:
            file = closing.enter_context(self._h5py.File(closing.enter_context(open(path, "rb")), "r"))
            self.push(closing.pop_all())
        return file

    def _flushed(self, file: Any) -> Any:
        """If this process is writing it, chunks that it still holds would read as fill."""
        h5f = self._h5py.h5f
        if file.id.get_intent() & h5f.ACC_RDWR:
            for dataset in h5f.get_obj_ids(file.id, h5f.OBJ_DATASET):
                dataset.flush()
            file.flush()
        return file

    def path_of(self, low_level: Any) -> str:
        """Behind an external link, offsets are into the other file."""
        return self._paths.get(low_level.fileno, self._path) if self._paths else self._path

    def get(self, group: Any, path: str, depth: int = 0) -> Any:
        """The group or dataset at a path, or None."""
        item = group["/"] if path.startswith("/") else group
        for part in path.split("/"):
            if part in ("", "."):
                continue
            if not isinstance(item, self._h5py.Group) or depth > _MAX_LINKS:
                return None
            if (direct := self._hard_linked(item, part)) is not None:
                item = direct
                continue
            link = item.get(part, getlink=True)
            if isinstance(link, self._h5py.ExternalLink):
                item = self.get(
                    self._target(part, link.filename, self.path_of(item.id)), link.path, depth + 1
                )
            elif isinstance(link, self._h5py.SoftLink):
                item = self.get(item, link.path, depth + 1)
            else:
                item = None if link is None else item.get(part)
        return item

    def _hard_linked(self, group: Any, name: str) -> Any:
        """The usual case, for which h5py's own look-up takes several times as long."""
        h5py, key, links = self._h5py, name.encode(), group.id.links
        if not links.exists(key) or links.get_info(key).type != h5py.h5l.TYPE_HARD:
            return None
        found = h5py.h5o.open(group.id, key)
        if isinstance(found, h5py.h5d.DatasetID):
            return h5py.Dataset(found, readonly=True)
        return h5py.Group(found) if isinstance(found, h5py.h5g.GroupID) else None

    def _target(self, link: str, name: str, origin: str) -> Any:
        if access.is_remote(origin):
            raise Refused(
                f"{link!r} is a link to {name}, which is not followed in an object store. Open that file "
                "itself, or name the other arrays in fields"
            )
        if (path := find_file(name, origin, "HDF5_EXT_PREFIX")) is None:
            raise Dangling(f"{link!r} is a link to {name}, which is missing. Restore that file")
        if (real := os.path.realpath(path)) == os.path.realpath(self._path):
            return self.root
        if real not in self._linked:
            self._linked[real] = self._open(path)
            self._paths[self._linked[real].id.fileno] = path
        return self._linked[real]
