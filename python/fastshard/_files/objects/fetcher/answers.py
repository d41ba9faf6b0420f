"""Answering one request, with retries."""

from __future__ import annotations

import contextlib
import errno
import functools
import hashlib
import json
import random
import select
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn

from .addresses import Address
from .failures import Failure, Refusal, cut_short, failure_of
from .lending import lend
from .protocol import DATA, END, FRAME, RETRY
from .store import Store
from .stores import Stores

_LEAST_LENT_BYTES = 128 << 10
_SAMPLE_BYTES = 2048  # What a fingerprint takes from a few chunks, even where only whole ones can be had.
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


def _version_of(tag: str, place: str) -> int:
    """Azure quotes an ETag in headers and not in listings. Tags of different places cannot be compared."""
    if not (tag := tag.removeprefix("W/").strip('"')):
        reason = "its server gives neither ETag nor Last-Modified, so a change would go unnoticed"
        raise Failure(errno.ENOTSUP, f"{reason}. Download the file")
    return int.from_bytes(hashlib.sha256(f"{tag}{place}".encode()).digest()[:8], "big") >> 2


def _cut_out(pieces: Iterable[Any], first: int, end: int) -> Iterator[memoryview]:
    at = 0
    for piece in pieces:
        if part := memoryview(piece)[max(first - at, 0) : end - at]:
            yield part
        if (at := at + len(piece)) >= end:
            return


class Answer:
    def __init__(self, client: socket.socket, stores: Stores, retries: Retries, answered: set[str]) -> None:
        self._client = client
        self._stores = stores
        self._retries = retries
        self._answered = answered  # The hosts that have ever done so.
        self._sent = 0  # Bytes, or pages of a listing.
        self._is_retry = False
        self._place = ""
        self._page_token = ""

    def serve(self, request: str) -> None:
        verb, _, rest = request.partition(" ")
        *numbers, text = rest.split(" ", {"read": 4, "probe": 1}.get(verb, 0))
        address = Address.parse(text)
        assert address is not None
        actions: dict[str, Callable[..., None]] = {
            "read": self._read,
            "probe": self._probe,
            "list": functools.partial(self._list, True),
            "tree": functools.partial(self._list, False),
        }
        is_listing = verb in ("list", "tree")

        def attempt() -> None:
            cured: set[str | None] = {None}
            while True:
                self._pause(0)  # The client may have left while this waited for a thread.
                store, key = self._stores.find(address, is_listing)
                self._place = address.variant if address.is_web else store.place
                while (wait := store.not_before - time.monotonic()) > 0:
                    self._pause(wait)
                try:
                    return actions[verb](store, key, *map(int, numbers))
                except Refusal as refusal:
                    if refusal.status in (408, 429) or refusal.status >= 500:
                        self._heed(refusal, store)
                    if (cure := self._stores.cure_for(refusal, address, store)) in cured:
                        raise
                    cured.add(cure)
                    self._stores.discard(address, store)
                    self._send(RETRY)

        try:
            self._persist(address, attempt)
        except Failure as failure:
            path = address.path.removesuffix("/" * is_listing)
            message = f"Cannot {'list' if is_listing else 'read'} {path}: {failure}."
            self._send(-failure.number, message.encode(errors="backslashreplace"))

    def _heed(self, refusal: Refusal, store: Store) -> None:
        """Retry-After holds back all requests to the store."""
        if refusal.wait > self._retries.retry_timeout:
            remedy = "Try later, or raise retry_timeout in storage_options['retry_config']"
            raise Failure(errno.EIO, f"{refusal}, and asks for a wait of {refusal.wait:,.0f} s. {remedy}")
        store.not_before = max(store.not_before, time.monotonic() + refusal.wait)

    def _persist(self, address: Address, attempt: Callable[[], None]) -> None:
        limits, failures, start = self._retries, 0, time.monotonic()
        while True:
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
            self._is_retry = True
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

    def _send_rows(self, rows: Iterable[Any]) -> None:
        self._send(DATA, "".join(json.dumps(row) + "\n" for row in rows).encode())

    def _read(self, store: Store, key: str, offset: int, size: int, total: int, version: int) -> None:
        """The answer's own version is compared, since not every server heeds If-Match."""
        first, end = offset + self._sent, offset + size
        try:
            with store.get(key, None if end - first == total else (first, end), self._is_retry) as reply:
                if (reply.total, _version_of(reply.tag, self._place)) != (total, version):
                    raise Failure(errno.ENODATA, f"it was replaced {_CHANGED}")
                if (reply.first, reply.end) == (first, end):
                    # Whole is cheaper. In pieces, a retry keeps what it got, so that a slow link gets there.
                    pieces = reply.pieces() if self._is_retry else [reply.whole()]
                elif (reply.first, reply.end) == (0, total) and size <= _SAMPLE_BYTES:
                    pieces = _cut_out(reply.pieces(), first, end)
                else:
                    reason = "its server ignores Range, and would send all of it each time. Download the file"
                    raise Failure(errno.ENOTSUP, reason)
                for piece in pieces:
                    self._hand_over(memoryview(piece), size)
        except Refusal as refusal:
            if refusal.status == 404:
                raise Failure(errno.ENOENT, f"it was deleted {_CHANGED}") from None
            if refusal.status == 416:
                raise Failure(errno.ENODATA, f"it was replaced {_CHANGED}") from None
            raise
        if self._sent < size:
            raise cut_short()

    def _hand_over(self, piece: memoryview, size: int) -> None:
        if self._sent + len(piece) > size:
            raise Failure(errno.EIO, "its server sent more than was asked for. Download the file")
        if len(piece) == size >= _LEAST_LENT_BYTES:
            self._lend(piece)
        self._send(DATA, piece)
        self._sent += len(piece)

    def _probe(self, store: Store, key: str, size: int) -> None:
        """By GET, as a signed address allows no HEAD, and an answer to that does not say what is wrong."""
        with contextlib.ExitStack() as closing:
            try:
                reply = closing.enter_context(store.get(key, (0, size), self._is_retry))
            except Refusal as refusal:
                if refusal.status != 416:  # That is for an empty object.
                    raise
                reply = closing.enter_context(store.get(key, None, self._is_retry))
            start = bytes(reply.whole()) if reply.end <= size else b""
        if reply.end <= size and (reply.first, len(start)) != (0, reply.end):
            raise cut_short()
        self._send_rows([(reply.total, _version_of(reply.tag, self._place))])
        self._send(END, start)

    def _list(self, delimited: bool, store: Store, prefix: str) -> None:
        """A retry goes on at the page that failed."""
        while self._page_token or not self._sent:
            self._pause(0)
            page = store.list_page(prefix, delimited, self._page_token)
            # Some tools leave an empty object to mark a folder, and that of the folder itself is left out.
            self._send_rows(
                (name[:-1], None, None) if name.endswith("/") else (name, size, _version_of(tag, self._place))
                for key, size, tag in page.entries
                if (name := key[len(prefix) :])
            )
            self._page_token = page.token
            self._sent += 1
        self._send(END)
