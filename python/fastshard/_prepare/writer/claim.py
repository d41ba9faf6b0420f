"""One Writer's hold on its part of a folder, and the step that publishes the part.

Everything is built in `STEM.fastshard-unfinished/<random>/`, which also tells readers that the set is not
finished. Once every byte is on disk, one rename to `ready` commits the part. From then on only renames and
deletions remain, and whoever next holds the lock can repeat them. So the old part is intact, or the new one
is complete, at every moment.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil
import struct
import uuid
from typing import BinaryIO

from ..._base.errors import FormatError
from ..._files.manifest import (
    MANIFEST_SUFFIX,
    PART_SEPARATOR,
    READY,
    UNFINISHED_SUFFIX,
    Manifest,
    ShardName,
    prefix_of,
    read_manifest,
)

_STAGED_SUFFIX = ".tmp"  # So that no search for *.npy finds half a shard.
_F_OFD_SETLK = 37  # Missing from the `fcntl` of Pythons built against an old glibc.


def _sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network file systems cannot.
            raise
    finally:
        os.close(descriptor)


def _lock(path: str) -> BinaryIO:
    """Unlike `flock`, this reaches other nodes on GPFS; unlike `lockf`, it also holds within a process."""
    file = open(path, "ab")  # noqa: SIM115 - it is the lock, and lives as long
    try:
        fcntl.fcntl(file, _F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
    except OSError as error:
        # Without locks, a second Writer removes the first one's files and the first fails at its commit.
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EINVAL):
            file.close()
            if error.errno in (errno.EAGAIN, errno.EACCES):
                raise FileExistsError(
                    f"{os.path.dirname(path)} is in use by a running Writer; give each its own part"
                ) from None
            raise
    return file


class Claim:
    def __init__(self, folder: str, stem: str) -> None:
        self._folder = folder
        self._stem = stem
        self._manifest_name = stem + MANIFEST_SUFFIX
        self._marker = os.path.join(folder, stem + UNFINISHED_SUFFIX)
        self._ready = os.path.join(self._marker, READY)
        self._work = os.path.join(self._marker, uuid.uuid4().hex)
        self._lock: BinaryIO | None = None
        self._overwrite = False

    def begin(self, *, overwrite: bool) -> None:
        self._overwrite = overwrite
        os.makedirs(self._folder, exist_ok=True)
        self.repair()
        self._refuse_existing()
        os.makedirs(self._marker, exist_ok=True)
        self._lock = _lock(os.path.join(self._marker, "lock"))
        try:
            for name in os.listdir(self._marker):
                if name not in ("lock", READY):
                    shutil.rmtree(os.path.join(self._marker, name))
            os.mkdir(self._work)
            _sync_folder(self._folder)
        except BaseException:
            self._unlock()
            raise

    def repair(self) -> bool:
        """Publishes a part whose Writer was stopped after its commit. False if there is none."""
        if not os.path.isdir(self._ready):
            return False
        self._lock = _lock(os.path.join(self._marker, "lock"))
        try:
            self._publish()
        finally:
            self._unlock()
        return True

    def staged(self, name: str) -> str:
        return os.path.join(self._work, name + _STAGED_SUFFIX)

    def commit(self, manifest: Manifest) -> None:
        with open(self.staged(self._manifest_name), "x", encoding="ascii") as file:
            file.write(manifest.to_json())
            file.flush()
            os.fsync(file.fileno())
        _sync_folder(self._work)
        self._refuse_existing()
        os.rename(self._work, self._ready)
        _sync_folder(self._marker)
        self._publish()

    def abandon(self) -> None:
        """Frees the space. The marker stays, unless the whole of an older set is there to be read."""
        shutil.rmtree(self._work, ignore_errors=True)
        replaces_whole_set = PART_SEPARATOR not in self._stem and self._own_files(os.listdir(self._folder))
        if self._lock and replaces_whole_set and os.listdir(self._marker) == ["lock"]:
            self._remove_marker()
        self._unlock()

    def _own_files(self, names: list[str]) -> list[str]:
        def is_own(name: str) -> bool:
            shard = ShardName.parse(name)
            return shard.stem == self._stem if shard else name == self._manifest_name

        return sorted(name for name in names if name.startswith(self._stem) and is_own(name))

    def _refuse_existing(self) -> None:
        names = os.listdir(self._folder)
        own = self._own_files(names)
        if own and not self._overwrite:
            raise FileExistsError(
                f"{os.path.join(self._folder, own[0])} exists; "
                "replace it with overwrite=True (or --overwrite), or choose another folder, prefix or part"
            )
        # Readers would join a set written in parts to an older one written whole, and see every row twice.
        prefix = prefix_of(self._stem)
        for name in (name for name in names if name.startswith(prefix)):
            stem = name.removesuffix(MANIFEST_SUFFIX).removesuffix(UNFINISHED_SUFFIX)
            if stem != name and prefix_of(stem) == prefix and (stem == prefix) != (self._stem == prefix):
                raise FileExistsError(
                    f"{os.path.join(self._folder, name)} belongs to a set written "
                    f"{'whole' if stem == prefix else 'in parts'}, which this Writer cannot join or replace; "
                    "delete that set, or choose another folder or prefix"
                )

    def _replaced_files(self, new: Manifest, staged: list[str]) -> list[str]:
        """The old part's shards. One that only looks like them, such as `shard-00000.backup.npy`, stays."""
        arrays = {None, *(array.name for array in new.arrays)}
        with contextlib.suppress(FileNotFoundError, FormatError):
            old = read_manifest(os.path.join(self._folder, self._manifest_name), self._stem)
            arrays.update(array.name for array in (old.arrays if old else ()))
        published = new.shards().keys() - set(staged)
        return [
            name
            for name in self._own_files(os.listdir(self._folder))
            if (shard := ShardName.parse(name)) and shard.array in arrays and name not in published
        ]

    def _publish(self) -> None:
        staged = [name.removesuffix(_STAGED_SUFFIX) for name in os.listdir(self._ready)]
        if self._manifest_name in staged:
            path = os.path.join(self._ready, self._manifest_name + _STAGED_SUFFIX)
            manifest = read_manifest(path, self._stem)
            if manifest is None:
                raise FormatError(f"{path} is not a manifest; delete {self._marker} and write the set again")
            # Deleting first means that other programs never see old and new shards side by side.
            for name in self._replaced_files(manifest, staged):
                os.unlink(os.path.join(self._folder, name))
            for name in sorted(manifest.shards().keys() & staged):
                self._move_out(name)
            _sync_folder(self._folder)
            self._move_out(self._manifest_name)
        self._remove_marker()

    def _move_out(self, name: str) -> None:
        os.rename(os.path.join(self._ready, name + _STAGED_SUFFIX), os.path.join(self._folder, name))

    def _remove_marker(self) -> None:
        hidden = os.path.join(self._folder, f".{os.path.basename(self._work)}{UNFINISHED_SUFFIX}")
        os.rename(self._marker, hidden)
        self._unlock()  # NFS cannot delete a folder that holds an open file.
        shutil.rmtree(hidden, ignore_errors=True)
        _sync_folder(self._folder)

    def _unlock(self) -> None:
        if self._lock is not None:
            with contextlib.suppress(OSError):  # Closing is not enough while a forked child lives.
                fcntl.fcntl(self._lock, _F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_UNLCK, 0, 0, 0, 0))
            self._lock.close()
            self._lock = None
