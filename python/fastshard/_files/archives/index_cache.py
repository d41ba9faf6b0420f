"""Archives' indexes, kept on disk so that one process scans each, once. The cache never changes a result."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import shlex
import tempfile
import time
from collections.abc import Iterator

from ... import _native
from ..._base.errors import FormatError
from ..._system.user_cache import cache_folder, make_room
from .. import whole_files
from .archive import Archive, reading

_LIMIT_BYTES = 8 << 30
_DIGEST_BYTES = 32
_LOCAL_GAP, _REMOTE_GAP = 16 << 10, 1 << 20  # What is cheaper to read over than to skip.
_MOST_WAIT_SECONDS = 1800  # Whoever scans for longer may have been stopped.
# File times move in ticks, and a second change within one leaves them as they were.
_KERNEL_TICK, _COARSE_TICK = 0.012, 2.0
_UNPACKERS = {
    b"\x1f\x8b\x08": "gzip",
    b"BZh9": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
}


def refuse_compressed(path: str) -> None:
    with reading(path) as read:
        start = read(0, 10)
    start = b"BZh9" if start.startswith(b"BZh") and start.endswith(b"1AY&SY") else start
    for magic, program in _UNPACKERS.items():
        if start.startswith(magic):
            name = os.path.basename(path)
            plain = name.rpartition(".")[0].removesuffix(".tar") + ".tar"
            target = shlex.quote(f"plain-{plain}" if plain == name else plain)
            source = shlex.quote(name if whole_files.is_remote(path) else path)
            raise FormatError(
                f"{path} is compressed as a whole, so no member can be read without all before it. Unpack "
                f"it into a plain tar: {program} -dc {source} > {target}"
            )


class _Entry:
    """It is found by the archive's path, and holds a digest of both the archive's version and its index."""

    def __init__(self, path: str) -> None:
        self._archive = path
        if whole_files.is_remote(path):
            (size, modified), self._changed = whole_files.version_of(path), 0
        else:
            with open(path, "rb", buffering=0) as file:  # Opening makes NFS ask its server.
                status = os.fstat(file.fileno())
            size, modified, self._changed = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        self._version = size, modified
        self._folder = cache_folder("archives")
        key = hashlib.sha256(os.fsencode(path)).hexdigest()
        self._path = os.path.join(self._folder, f"{key}.v{_native.ARCHIVE_INDEX_VERSION}")

    def _digest(self, data: bytes) -> bytes:
        digest = hashlib.sha256(json.dumps([*self._version, self._changed]).encode())
        digest.update(data)
        return digest.digest()

    def load(self) -> Archive | None:
        if not self._folder:
            return None
        try:
            with open(self._path, "rb") as file:
                digest, data = file.read(_DIGEST_BYTES), file.read()
        except OSError:
            return None
        if digest != self._digest(data) or not (
            index := _native.ArchiveIndex.from_bytes(data, self._version[0])
        ):
            return None
        with contextlib.suppress(OSError):
            os.utime(self._path)
        return Archive(self._archive, self._version, index)

    def _is_settled(self) -> bool:
        """Whether any change from now on moves the archive's times."""
        tick = _KERNEL_TICK if self._changed % 10**9 else _COARSE_TICK
        age = time.time() - self._changed / 1e9
        if abs(age) < tick == _KERNEL_TICK:
            time.sleep(tick - age)
        return abs(age) >= tick or tick == _KERNEL_TICK

    def scan(self) -> Archive:
        path = self._archive
        keeps = self._folder and self._is_settled()
        refuse_compressed(path)
        with reading(path) as read:
            try:
                gap = _REMOTE_GAP if whole_files.is_remote(path) else _LOCAL_GAP
                index = _native.ArchiveIndex.scan(read, self._version[0], gap)
            except FormatError as error:
                raise FormatError(f"{path}: {error}.") from None
        if keeps:
            self._save(index.to_bytes())
        return Archive(path, self._version, index)

    def _save(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # A full or read-only disk only makes the next opening slower.
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                file.writelines((self._digest(data), data))
            os.replace(file.name, self._path)

    @contextlib.contextmanager
    def turn(self) -> Iterator[bool]:
        """Whether no other process is scanning it. Where there are no locks, each scans for itself."""
        with contextlib.ExitStack() as closing:
            is_free = True
            try:
                os.makedirs(self._folder, mode=0o700, exist_ok=True)
                lock = closing.enter_context(open(self._path + ".lock", "wb"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                closing.callback(_release, lock.fileno(), lock.name)
            except OSError as error:
                is_free = not isinstance(error, BlockingIOError)
            yield is_free


def _release(descriptor: int, path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would not do, if another thread has forked.


class Indexing:
    """Of some archives, by all the ranks that open them. Each takes those that no other has begun."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + _MOST_WAIT_SECONDS
        self._has_scanned = False

    def attempt(self, path: str) -> Archive | None:
        """None while another process scans it."""
        entry = _Entry(path)
        if archive := entry.load():
            return archive
        with entry.turn() as is_free:
            if not is_free and time.monotonic() < self._deadline:
                return None
            self._has_scanned = True
            return entry.load() or entry.scan()

    def finish(self) -> None:
        if self._has_scanned:
            with contextlib.suppress(OSError):
                make_room(cache_folder("archives"), _LIMIT_BYTES)
