"""Starting the fetcher, and asking it."""

from __future__ import annotations

import array
import contextlib
import errno
import functools
import importlib.util
import json
import os
import re
import select
import socket
import stat
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import Any

from ... import _native
from .fetcher.protocol import DATA, END, FRAME, MAX_REQUEST_BYTES

# The first folder is only for finding the fetcher: its other modules must not hide those of libraries.
_START = """import sys; sys.path[:] = sys.argv[2:]; import fetcher; del sys.path[0]
from fetcher.server import main; main()"""
_SETTINGS = re.compile(
    r"(AWS|AZURE|AZURITE|BOTO|CLOUDSDK|GCE|GOOGLE|IDENTITY|MSI|NO_GCE|REQUESTS|SSL|STORAGE)_.*|.*_PROXY|HOME|PATH",
    re.IGNORECASE,
)
_FILES = ("~/.aws/config", "~/.aws/credentials", "~/.config/gcloud/application_default_credentials.json")
# glibc would give each answer's memory back and fault it in again, or keep a heap of it for each thread.
_ALLOCATOR = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": "33554432",
    "MALLOC_TRIM_THRESHOLD_": "134217728",
}
_HUGE_PAGES = "glibc.malloc.hugetlb=1"  # Transparent ones, which make lending an answer cheaper.
_LOST = "The process that fetches objects has ended, perhaps for lack of memory. Make the Dataset again."


def _socket_pair(kind: int) -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair(socket.AF_UNIX, kind)
    for end in pair:
        end.setblocking(True)  # Whatever the program has given to setdefaulttimeout.
    return pair


class Channel:
    """To one fetcher, which serves this process and those forked from it."""

    def __init__(self, options: str) -> None:
        for name in ("obstore", "urllib3"):
            if importlib.util.find_spec(name) is None:
                raise ModuleNotFoundError(
                    f"Reading from object storage needs {name}: pip install 'fastshard[cloud]'", name=name
                )
        self._socket, theirs = _socket_pair(socket.SOCK_SEQPACKET)
        folders = [os.path.dirname(__file__), *map(str, sys.path)]
        tunables = ":".join(filter(None, (_HUGE_PAGES, os.environ.get("GLIBC_TUNABLES"))))
        with theirs:
            started = subprocess.run(
                [sys.executable, "-c", _START, str(theirs.fileno()), *folders],
                input=options,
                text=True,
                capture_output=True,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env={**os.environ, **_ALLOCATOR, "GLIBC_TUNABLES": tunables},
            )
        if started.returncode:
            cause = started.stderr.strip().rpartition("\n")[2]
            raise OSError(
                f"The process that fetches objects did not start: {cause}. Install 'fastshard[cloud]' again."
            )
        self.native = _native.ObjectChannel(self._socket.fileno())

    def __del__(self) -> None:
        if hasattr(self, "_socket"):
            self._socket.close()

    def has_ended(self) -> bool:
        watch = select.poll()
        watch.register(self._socket, 0)
        return bool(watch.poll(0))

    @contextlib.contextmanager
    def asking(self, request: str) -> Iterator[socket.socket]:
        """Makes a request, and gives the socket for `answer`. Leaving cancels what is left of it."""
        if len(message := request.encode()) > MAX_REQUEST_BYTES:
            raise ValueError(f"An address may have {MAX_REQUEST_BYTES - 100:,} bytes, and one has more.")
        own, theirs = _socket_pair(socket.SOCK_STREAM)
        with own:
            with theirs:
                attached = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [theirs.fileno()]))]
                try:
                    self._socket.sendmsg([message], attached, socket.MSG_NOSIGNAL)
                except ConnectionError:
                    raise OSError(errno.EIO, _LOST) from None
            own.settimeout(0.1)
            try:
                yield own
            finally:
                own.shutdown(socket.SHUT_RDWR)  # A child forked meanwhile keeps the socket open.

    def answer(self, own: socket.socket, stop: threading.Event, size: int | None = None) -> bytes:
        """It is `size` bytes long, if that is given."""
        pieces, count, kind = [], 0, DATA
        while kind != END and count != size:
            kind, length = FRAME.unpack(self._receive(own, FRAME.size, stop))
            pieces.append(self._receive(own, length, stop))
            if kind < 0:
                raise OSError(-kind, pieces[-1].decode())
            count += length
        return b"".join(pieces)

    def _receive(self, own: socket.socket, size: int, stop: threading.Event) -> bytearray:
        content = bytearray(size)
        rest = memoryview(content)
        while rest:
            if stop.is_set():
                raise CancelledError
            try:
                count = own.recv_into(rest)
            except socket.timeout:  # It is no TimeoutError in Python 3.9.
                if not self.has_ended():
                    continue
                count = 0
            if not count:
                raise OSError(errno.EIO, _LOST)
            rest = rest[count:]
        return content


@functools.lru_cache(4)
def _shared_channel(options: str, _environment: object) -> Channel:
    return Channel(options)


def _file_version(path: object) -> tuple[int, ...] | None:
    try:
        status = os.stat(os.path.expanduser(str(path)))
    except (OSError, ValueError):
        return None
    return (status.st_ino, status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


def channel_for(options: dict[str, Any]) -> Channel:
    """Datasets share a fetcher while their options, the environment and the files of keys stay the same."""
    settings = tuple(sorted(item for item in os.environ.items() if _SETTINGS.fullmatch(item[0])))
    files = tuple(map(_file_version, (*_FILES, *options.values(), *(value for _, value in settings))))
    key = json.dumps(options, sort_keys=True), (settings, files)
    if _shared_channel(*key).has_ended():
        _shared_channel.cache_clear()
    return _shared_channel(*key)
