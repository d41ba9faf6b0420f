"""Answering one request, with retries."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import random
import select
import socket
import time
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import obstore

from .addresses import Address
from .failures import Answered, Failure, failure_of, ignores_range
from .lending import lend
from .protocol import DATA, END, FRAME, RETRY
from .stores import Stores

_PIECE_BYTES = 256 << 10
_LEAST_LENT_BYTES = 128 << 10
_CHANGED = (
    "after the dataset was opened. Open the dataset again, and resume from the loader's state if the data "
    "is the same"
)


class Retries(NamedTuple):
    """storage_options["retry_config"], in seconds."""

    max_retries: int = 8
    retry_timeout: float = 180
    init_backoff: float = 0.1
    max_backoff: float = 15
    base: float = 2


class Abandoned(BaseException):
    """The client has closed its socket."""


def _version_of(meta: Any) -> int | None:
    """Azure quotes an ETag in headers and not in listings. obstore gives 1970 for a missing time."""
    tag = (meta["e_tag"] or "").removeprefix("W/").strip('"') or int(meta["last_modified"].timestamp())
    return int.from_bytes(hashlib.sha256(str(tag).encode()).digest()[:8], "big") >> 2 if tag else None


def _required_version(meta: Any) -> int:
    if (version := _version_of(meta)) is None:
        reason = "its server gives neither ETag nor Last-Modified, so a change would go unnoticed"
        raise Failure(errno.ENOTSUP, f"{reason}. Download the file")
    return version


class Answer:
    def __init__(self, client: socket.socket, stores: Stores, retries: Retries, answered: set[str]) -> None:
        self._client = client
        self._stores = stores
        self._retries = retries
        self._answered = answered  # The hosts that have ever done so.
        self._sent = 0
        self._failure: Failure | None = None  # Of the attempt before.

    def serve(self, request: str) -> None:
        verb, _, rest = request.partition(" ")
        *numbers, text = rest.split(" ", {"read": 4, "probe": 1}.get(verb, 0))
        address = Address.parse(text)
        assert address is not None
        actions: dict[str, Callable[..., None]] = {
            "read": self._read,
            "probe": self._probe,
            "list": self._list,
            "tree": self._tree,
        }
        is_listing = verb in ("list", "tree")

        def attempt() -> None:
            # A long listing would never end if each page that fails sent it back to the first.
            paging = is_listing and self._failure and not self._failure.hopeless_at_first
            retries = (3, self._retries.init_backoff) if paging else ()
            actions[verb](*self._stores.find(address, is_listing, *retries), *map(int, numbers))

        try:
            self._persist(address, attempt)
        except Failure as failure:
            message = f"Cannot {'list' if is_listing else 'read'} {address.path}: {failure}."
            self._send(-failure.number, message.encode(errors="backslashreplace"))

    def _persist(self, address: Address, attempt: Callable[[], None]) -> None:
        limits, failures, start = self._retries, 0, time.monotonic()
        while True:
            self._pause(0)
            sent = self._sent
            try:
                attempt()
            except Exception as error:
                failure = failure_of(error, address)
            else:
                self._answered.add(address.host)
                return
            if self._sent > sent:  # A slow link is no fault, while bytes keep coming.
                failures, start = 0, time.monotonic()
            doubtful = failure.hopeless_at_first and address.host not in self._answered
            most = min(limits.max_retries, 1) if doubtful else limits.max_retries
            if not failure.transient or failures >= most or time.monotonic() - start > limits.retry_timeout:
                tries = f" (tried {failures + 1} times)" if failures else ""
                raise Failure(failure.number, f"{failure}{tries}")
            backoff = min(limits.init_backoff * limits.base ** min(failures, 64), limits.max_backoff)
            self._pause(backoff * random.uniform(0.5, 1))
            self._send(RETRY)
            self._failure = failure
            failures += 1

    def _pause(self, seconds: float | None) -> None:
        watch = select.poll()
        watch.register(self._client, select.POLLIN)
        if watch.poll(seconds and 1000 * seconds):
            raise Abandoned

    def _send(self, kind: int, data: bytes | memoryview = b"") -> None:
        header = FRAME.pack(kind, len(data))
        try:
            if (count := self._client.sendmsg([header, data])) < len(header) + len(data):
                self._client.sendall((header + bytes(data))[count:])
        except OSError:
            raise Abandoned from None

    def _lend(self, data: memoryview) -> NoReturn:
        """Sends all of an answer, and holds on to it until the client has left."""
        with contextlib.suppress(OSError):
            self._client.sendall(FRAME.pack(DATA, len(data)))
            self._client.sendall(data[lend(data, self._client) :])
            self._pause(None)
        raise Abandoned

    def _finish(self, rows: list[Any], tail: bytes = b"") -> None:
        for first in range(0, len(rows), 4096):
            self._send(DATA, "".join(json.dumps(row) + "\n" for row in rows[first : first + 4096]).encode())
        self._send(END, tail)

    def _read(self, store: Any, key: str, offset: int, size: int, total: int, version: int) -> None:
        """The answer's own version is compared, since not every server heeds If-Match."""
        first, end = offset + self._sent, offset + size
        try:
            result = obstore.get(store, key, options={} if end - first == total else {"range": (first, end)})
        except Exception as error:
            status = Answered.of(error).status
            if status == 404 and isinstance(error, FileNotFoundError):
                raise Failure(errno.ENOENT, f"it was deleted {_CHANGED}") from None
            if status == 416:
                raise Failure(errno.ENODATA, f"it was replaced {_CHANGED}") from None
            if ignores_range(error):
                reason = "its server ignores Range, and would send all of it each time. Download the file"
                raise Failure(errno.ENOTSUP, reason) from None
            raise
        if (result.meta["size"], _version_of(result.meta)) != (total, version):
            raise Failure(errno.ENODATA, f"it was replaced {_CHANGED}")
        # Whole is cheaper. In pieces, a retry keeps what it got, so that even a slow link gets there.
        for piece in result.stream(min_chunk_size=_PIECE_BYTES) if self._failure else [result.bytes()]:
            if self._sent + len(piece) > size:
                raise Failure(errno.EIO, "its server sent more than was asked for. Download the file")
            if len(piece) == size >= _LEAST_LENT_BYTES:
                self._lend(memoryview(piece))
            self._send(DATA, memoryview(piece))
            self._sent += len(piece)
        if self._sent < size:
            raise Failure(errno.EIO, "the answer was cut short. Check the network", transient=True)

    def _probe(self, store: Any, key: str, size: int) -> None:
        """By GET, as a signed address allows no HEAD, and an answer to that does not say what is wrong."""
        try:
            result = obstore.get(store, key, options={"range": (0, size)})
        except Exception as error:
            if Answered.of(error).status != 416 and not ignores_range(error):  # 416 is for an empty object.
                raise
            result = obstore.get(store, key)
        total, (first, end) = result.meta["size"], result.range
        start = bytes(result.bytes()) if end <= size else b""
        if end <= size and (first, len(start)) != (0, end):
            raise Failure(errno.EIO, "the answer was cut short. Check the network", transient=True)
        self._finish([(total, _required_version(result.meta))], start)

    def _list(self, store: Any, key: str) -> None:
        found = obstore.list_with_delimiter(store, key or None)
        folders = [(path[len(key) :].strip("/"), None, None) for path in found["common_prefixes"]]
        self._finish(_rows(found["objects"], key) + folders)

    def _tree(self, store: Any, key: str) -> None:
        pages = obstore.list(store, key or None, chunk_size=1000)
        rows = []
        for page in pages:
            self._pause(0)
            rows += _rows(page, key)
        self._finish(rows)


def _rows(objects: Any, key: str) -> list[tuple[str, int | None, int | None]]:
    """Without the empty object that some tools leave to mark the folder itself."""
    named = ((meta["path"][len(key) :].lstrip("/"), meta) for meta in objects)
    return [(name, meta["size"], _required_version(meta)) for name, meta in named if name]
