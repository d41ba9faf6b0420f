"""What the opening of one source knows of its objects. Each is pinned to the version at which it was first
seen, and each folder is listed once."""

from __future__ import annotations

import collections
import contextlib
import errno
import hashlib
import itertools
import json
import os
import posixpath
import re
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple, TypeVar

from ... import _native
from . import tickets
from .channel import Channel, channel_for
from .fetcher.addresses import SCHEMES, Address
from .options import checked_options

BLOCK_BYTES = 64 << 10
_DIGESTED_BYTES = 4096  # What the core needs of each file.
_MOST_BLOCKS = 1024
_THREADS = 32
_MOST_PENDING = 10_000  # Each takes over a kilobyte, and there may be millions of files.
_SIGNED = re.compile(r"[?&][\w-]*(sig|signature)=", re.IGNORECASE)
# Stands for an empty part of a key, as in `a//b`, which functions for paths would drop.
_EMPTY = "\0"
_ALIAS = "~"  # A path that a source names with a second query is on `HOST~2`, since paths show no query.
_UNNAMED = (_EMPTY, ".", "..")  # No pattern matches these parts.
_UNPICKLED = "This dataset was pickled in another process, and a pickle holds no keys, logins or signatures"
Variants = dict[str, dict[str, int]]  # For each path, the number of each of its variants.
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_active: ContextVar[tuple[Session, threading.Event] | None] = ContextVar("objects", default=None)


class Object(NamedTuple):
    size: int
    version: int

    def request(self, offset: int, size: int) -> str:
        return f"read {offset} {size} {self.size} {self.version}"


def _stop() -> threading.Event:
    active = _active.get()
    assert active is not None
    return active[1]


def _parsed(path: str) -> Address:
    address = Address.parse(path)
    assert address is not None
    key = "/" + address.key
    if "//" in key:
        key = re.sub("/(?=/)", "/" + _EMPTY, key)
    return address._replace(key=posixpath.normpath(key)[1:])


def _as_folder(address: Address) -> Address:
    return address._replace(key=address.key and address.key + "/")


def _number(variant: str) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(variant)).digest()[:7], "big") if variant else 0


class Session:
    """Only one that is `active` can be used. It takes no lock, so a fork cannot find one held."""

    def __init__(self, storage_options: Mapping[str, Any] | None = None) -> None:
        self._options = checked_options(storage_options)
        self._secrets: tickets.Addresses = {}
        self._withheld: dict[str, Any] = {}  # The ticket for secrets that this process lacks.
        self._channel: Channel | None = None
        self.forget()

    def to_plain(self) -> dict[str, Any]:
        return {**tickets.to_plain(self._options, self._secrets), **self._withheld}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Session:
        plain = tickets.redeemed(plain)
        made = cls(plain.get("storage_options"))
        made._secrets.update(plain.get("secrets", {}))
        made._withheld = {name: plain[name] for name in ("ticket", "unknown") if name in plain}
        return made

    def forget(self) -> None:
        self._objects: dict[Address, Object | None] = {}
        self._folders: dict[Address, dict[str, bool]] = {}  # Each name, and whether it is a folder.
        self._trees: set[Address] = set()
        self._blocks: dict[tuple[Address, int], bytes] = {}
        self._starts: dict[Address, bytes] = {}
        self.archives: dict[str, Any] = {}  # By path, local ones too.

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Leaving this ends the waits of any threads that were started within it."""
        stop = threading.Event()
        token = _active.set((self, stop))
        try:
            yield
        finally:
            _active.reset(token)
            stop.set()

    def path_of(self, text: str, argument: str, named: Variants) -> str:
        """Keeps the address's secrets, and returns the rest. `named` has the source's earlier addresses."""
        address = Address.parse(text)
        if address is None or address.scheme not in SCHEMES or not address.host:
            start = f"{address.scheme}://{address.host}" if address else text.partition("://")[0]
            raise ValueError(
                f"{argument} is an address at {start}; expected s3://BUCKET/, gs://BUCKET/, az://CONTAINER/, "
                "https://HOST/ or a path on a mounted file system"
            )
        if not address.is_web and (address.login or _SIGNED.search(address.key)):
            raise ValueError(
                f"{argument} is an address at {address.scheme}://{address.host} with a login or a signature; "
                "give those in storage_options, or use the https:// address"
            )
        at = _parsed(address.path)
        if address.is_web:
            variants = named.setdefault(at.path, {})
            if number := variants.setdefault(address.variant, len(variants)):
                at = at._replace(host=f"{at.host}{_ALIAS}{number + 1}")
        path = (_as_folder(at) if at.key.endswith(_EMPTY) else at).path.replace(_EMPTY, "")
        if address.login or address.query:
            login, query = self._secrets.setdefault(at.path, (address.login, address.query))
            if address._replace(login=login, query=query).variant != address.variant:
                raise ValueError(f"{argument} names {path}, which was opened with another query")
        return path

    def channel(self) -> Channel:
        if self._channel is None:
            if unknown := self._withheld.get("unknown"):
                reason = f"Cannot read {unknown[0]} without its query. {_UNPICKLED}: make the Dataset here."
                raise PermissionError(errno.EACCES, reason)
            self._channel = channel_for(self._options)
        return self._channel

    def _as_sent(self, address: Address) -> Address:
        above = address
        while self._secrets and above.path not in self._secrets and above.key:
            above = above._replace(key=posixpath.dirname(above.key))
        login, query = self._secrets.get(above.path, ("", ""))
        host = address.host.partition(_ALIAS)[0] if address.is_web else address.host
        return Address(address.scheme, login, host, address.key.replace(_EMPTY, ""), query)

    def _ask(self, request: str, address: Address, size: int | None = None) -> bytes:
        with self.channel().asking(f"{request} {self._as_sent(address).with_secrets()}") as asked:
            try:
                return self.channel().answer(asked, _stop(), size)
            except PermissionError as error:
                if not self._withheld:
                    raise
                remedy = (
                    "make the Dataset here"
                    if address.is_web
                    else "put them in the environment, or make the Dataset here"
                )
                raise PermissionError(error.errno, f"{error.strerror} {_UNPICKLED}: {remedy}.") from None

    def find(self, path: str, first_bytes: int = BLOCK_BYTES) -> Object | None:
        """None if there is truly no such object. Unless a listing has told, this fetches its first bytes."""
        address = _parsed(path)
        if self._is_unknown(address):
            wanted = _DIGESTED_BYTES if path.endswith(".npy") else first_bytes
            try:
                line, _, start = self._ask(f"probe {wanted}", address).partition(b"\n")
            except FileNotFoundError:
                return self._objects.setdefault(address, None)
            if self._objects.setdefault(address, found := Object(*json.loads(line))) == found:
                self._keep(address, 0, start)
        return self._objects.get(address)

    def is_unknown(self, path: str) -> bool:
        return self._is_unknown(_parsed(path))

    def _is_unknown(self, address: Address) -> bool:
        return address not in self._objects and bool(address.key) and not self._is_listed(address)

    def _is_listed(self, address: Address) -> bool:
        parent = address._replace(key=posixpath.dirname(address.key))
        return parent in self._folders or self._is_in_tree(parent)

    def _is_in_tree(self, address: Address) -> bool:
        while self._trees and address not in self._trees and address.key:
            address = address._replace(key=posixpath.dirname(address.key))
        return address in self._trees

    def names_in(self, path: str, *, whole_tree: bool = False) -> dict[str, bool]:
        """Each name, and whether it is a folder. `whole_tree` lists all the folders below in one go."""
        address = _parsed(path)
        if address.is_web:
            raise OSError(
                errno.ENOTSUP,
                f"{path} is on a web server, which cannot list a folder or match a pattern. Name each file, "
                "or use the bucket's s3://, gs:// or az:// address.",
            )
        if not self._is_in_tree(address) and (whole_tree or address not in self._folders):
            folders: dict[Address, dict[str, bool]] = {address: {}}
            for line in self._ask("tree" if whole_tree else "list", _as_folder(address)).splitlines():
                self._note(address, folders, *json.loads(line))
            self._folders.update(folders)
            if whole_tree:
                self._trees.add(address)
        names = self._folders.get(address, {})
        if any(name in names for name in _UNNAMED):
            return {name: is_folder for name, is_folder in names.items() if name not in _UNNAMED}
        return names

    def _note(
        self,
        root: Address,
        folders: dict[Address, dict[str, bool]],
        path: str,
        size: int | None,
        version: int,
    ) -> None:
        *above, name = (part or _EMPTY for part in path.split("/"))
        for part in above:
            folders[root][part] = True
            root = root._replace(key=posixpath.join(root.key, part))
            folders.setdefault(root, {})
        # An empty object may mark a folder of the same name.
        folders[root][name] = size is None or folders[root].get(name, False)
        address = root._replace(key=posixpath.join(root.key, name))
        if size is not None and self._objects.get(address) is None:
            self._objects[address] = Object(size, version)

    def is_listed_folder(self, path: str) -> bool | None:
        """None if no listing so far can tell."""
        address = _parsed(path)
        if not address.key or not self._is_listed(address):
            return None
        parent, name = posixpath.split(address.key)
        return self._folders.get(address._replace(key=parent), {}).get(name, False)

    def names_seen_in(self, path: str) -> list[str]:
        folder = _parsed(path)
        seen = (each for each, found in list(self._objects.items()) if found and each[:3] == folder[:3])
        return [name for each in seen for above, name in [posixpath.split(each.key)] if above == folder.key]

    def require(self, path: str) -> Object:
        if (found := self.find(path)) is None:
            raise FileNotFoundError(errno.ENOENT, "No such object", path)
        return found

    def read(self, path: str, offset: int, size: int) -> bytes:
        """Short reads come from blocks that are kept, since parsers make many and near each other."""
        address, found = _parsed(path), self.require(path)
        end = min(offset + size, found.size)
        if end <= offset:
            return b""
        first, last = offset // BLOCK_BYTES, (end - 1) // BLOCK_BYTES
        held = [self._blocks.get((address, block), b"") for block in range(first, min(last + 1, first + 16))]
        whole = all(len(block) == BLOCK_BYTES for block in held[:-1])
        start = first * BLOCK_BYTES
        if whole and start + sum(map(len, held)) >= end:
            data = b"".join(held)
        else:
            # Reading on from a kept block is likely to go on further.
            extra = 4 if first > 0 and (address, max(last - 1, 0)) in self._blocks else 1
            count = min((last + extra) * BLOCK_BYTES, found.size) - start
            data = self._ask(found.request(start, count), address, count)
            for at in range(0, count if last - first < 16 else 0, BLOCK_BYTES):
                self._keep(address, first + at // BLOCK_BYTES, data[at : at + BLOCK_BYTES])
        return data[offset - start : end - start]

    def read_many(self, path: str, offsets: Sequence[int], size: int) -> dict[int, bytes]:
        """A few dozen ranges, all at once and without threads. Any past the end are left out."""
        found, address = self.require(path), self._as_sent(_parsed(path)).with_secrets()
        with contextlib.ExitStack() as closing:
            asked = {
                at: closing.enter_context(self.channel().asking(f"{found.request(at, size)} {address}"))
                for at in offsets
                if at + size <= found.size
            }
            answers = {}
            for at, each in asked.items():
                answers[at] = self.channel().answer(each, _stop(), size)
                each.shutdown(socket.SHUT_RDWR)  # That frees the fetcher's thread for the next.
            return answers

    def _keep(self, address: Address, block: int, data: bytes) -> None:
        if block == 0:
            self._starts[address] = data[:_DIGESTED_BYTES]
        self._blocks[address, block] = data
        if len(self._blocks) > _MOST_BLOCKS:
            self._blocks = dict(list(self._blocks.items())[-_MOST_BLOCKS // 2 :])

    def for_the_core(self, paths: Iterable[str]) -> _native.ObjectList:
        rows = (
            (
                os.fsencode(path),
                *self.require(path),
                _number(sent.variant),
                sent.with_secrets(),
                self._starts.get(at, b""),
            )
            for path in paths
            for at in [_parsed(path)]
            for sent in [self._as_sent(at)]
        )
        return _native.ObjectList(self.channel().native, rows)


def active_session() -> Session | None:
    active = _active.get()
    return active[0] if active else None


def session() -> Session:
    found = active_session()
    assert found is not None, "objects are read only while a source is being opened"
    return found


def in_parallel(
    work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int = _THREADS
) -> Iterator[_Result]:
    """Results in order. An exception, Ctrl-C included, drops the work that has not begun."""
    pool, context = ThreadPoolExecutor(threads), copy_context()
    try:
        submitted = (pool.submit(context.copy().run, work, item) for item in items)
        pending = collections.deque(itertools.islice(submitted, _MOST_PENDING))
        while pending:
            pending.extend(itertools.islice(submitted, 1))
            while not pending[0].done():  # An untimed wait would miss a Ctrl-C that another thread received.
                wait([pending[0]], 0.1)
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
