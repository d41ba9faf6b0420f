"""An object store on loopback, with delay and faults to order. It needs only the standard library.

It serves a folder, whose subfolders are its buckets: by S3's protocol, which Google's XML API shares, by
Azure's, and as a plain web server. It checks no signature. Given an `upstream`, it is a proxy for that.
"""

from __future__ import annotations

import argparse
import atexit
import collections
import contextlib
import functools
import hashlib
import http.client
import io
import os
import re
import socket
import ssl
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote
from xml.sax.saxutils import escape

# No library then asks for the machine's role, or sends a request for loopback to a proxy.
ON_LOOPBACK = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}
_PAGE = 1000
_CODES = {403: "AccessDenied", 404: "NoSuchKey", 416: "InvalidRange", 503: "SlowDown"}


class Request(NamedTuple):
    path: str  # Decoded.
    target: str  # As it was sent, with its query.
    range: tuple[int, int] | None
    headers: dict[str, str]  # Named in lower case.

    @property
    def is_listing(self) -> bool:
        return "list-type=2" in self.target or "comp=list" in self.target


class _Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    size: int
    send: Callable[[int], object]  # Sends that many of the body's bytes.


def _tag(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns:x}-{status.st_size:x}-{status.st_ino:x}"


def _entries(bucket: Path, prefix: str, delimited: bool) -> list[tuple[str, os.stat_result | None]]:
    start = bucket / os.path.dirname(prefix)
    found = [
        (str(path.relative_to(bucket)) + "/" * path.is_dir(), None if path.is_dir() else path.stat())
        for path in (start.glob("*") if delimited else start.rglob("*"))
    ]
    return sorted((key, status) for key, status in found if key.startswith(prefix) and (status or delimited))


def _s3_listing(page: list, token: str, encoded: bool) -> str:
    name = quote if encoded else escape
    rows = (
        f"<Contents><Key>{name(key)}</Key><Size>{status.st_size}</Size>"
        f"<ETag>&quot;{_tag(status)}&quot;</ETag><LastModified>"
        f"{time.strftime('%Y-%m-%dT%H:%M:%S.000Z', time.gmtime(status.st_mtime))}</LastModified></Contents>"
        if status
        else f"<CommonPrefixes><Prefix>{name(key)}</Prefix></CommonPrefixes>"
        for key, status in sorted(page, key=lambda entry: entry[1] is None)
    )
    more = token and f"<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>"
    encoding = "<EncodingType>url</EncodingType>" * encoded
    return f"<ListBucketResult>{more}{encoding}{''.join(rows)}</ListBucketResult>"


def _azure_listing(page: list, token: str) -> str:
    rows = (
        f"<Blob><Name>{escape(key)}</Name><Properties><Content-Length>{status.st_size}</Content-Length>"
        f"<Last-Modified>{formatdate(status.st_mtime, usegmt=True)}</Last-Modified>"
        f"<Etag>{_tag(status)}</Etag><Content-Type>application/octet-stream</Content-Type></Properties></Blob>"
        if status
        else f"<BlobPrefix><Name>{escape(key)}</Name></BlobPrefix>"
        for key, status in sorted(page, key=lambda entry: entry[1] is None)
    )
    more = token and f"<NextMarker>{token}</NextMarker>"
    return f"<EnumerationResults><Blobs>{''.join(rows)}</Blobs>{more}</EnumerationResults>"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ObjectStore
    _upstream: http.client.HTTPConnection | None = None

    def log_message(self, *_: object) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError, ssl.SSLError):  # The client has cancelled.
            super().handle()
        if self._upstream:
            self._upstream.close()

    def do_GET(self) -> None:
        store, match = self.server, re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        asked = match and (int(match[1] or -int(match[2])), int((match[1] and match[2]) or sys.maxsize) + 1)
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(unquote(self.path.partition("?")[0]), self.path, asked, headers)
        store.requests.append(request)
        fault = store.fault(request)
        time.sleep(store.delay)
        if fault == "stall":
            self.connection.recv(1)  # Until the client leaves.
        if fault in ("stall", "reset"):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            return
        if fault == "no range":
            del self.headers["Range"]
            request = request._replace(range=None)
        with contextlib.ExitStack() as closing:
            if isinstance(fault, int):
                answer = self._error(fault)
            elif isinstance(fault, tuple):
                answer = self._text(fault[0], fault[2])._replace(headers=fault[1])
            else:
                answer = self._relay() if store.upstream else self._from_folder(request, closing)
            self.send_response_only(answer.status)
            hidden = {"no tag": ("etag",), "no version": ("etag", "last-modified")}.get(str(fault), ())
            for name, value in {**answer.headers, "content-length": str(answer.size)}.items():
                if name not in hidden:
                    self.send_header(name, value)
            self.end_headers()
            self.close_connection |= fault == "short"
            if self.command != "HEAD" and (size := answer.size // 2 if fault == "short" else answer.size):
                store.sent.append(size)
                answer.send(size)

    do_CONNECT = do_HEAD = do_POST = do_PUT = do_GET

    def _text(self, status: int, text: str) -> _Answer:
        body = text.encode()
        return _Answer(status, {}, len(body), lambda size: self.wfile.write(body[:size]))

    def _error(self, status: int, code: str = "") -> _Answer:
        """Real stores too quote the request, secrets and all."""
        echo = escape(f"{self.path} {self.headers}")
        code = code or _CODES.get(status, "Error")
        return self._text(status, f"<Error><Code>{code}</Code><Message>{echo}</Message></Error>")

    def _relay(self) -> _Answer:
        self._upstream = self._upstream or http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        self._upstream.request(self.command, self.path, headers=dict(self.headers))
        answer = self._upstream.getresponse()
        headers = {name.lower(): value for name, value in answer.getheaders()}
        body = answer if "content-length" in headers else io.BytesIO(answer.read())
        size = int(headers.get("content-length") or len(body.getvalue()))
        if self.command == "HEAD" or not size:
            answer.read()

        def send(count: int) -> None:
            piece = memoryview(bytearray(min(count, 1 << 18)))
            while count and (got := body.readinto(piece[:count])):
                self.wfile.write(piece[:got])
                count -= got

        for name in ("connection", "transfer-encoding"):
            headers.pop(name, None)
        return _Answer(answer.status, headers, size, send)

    def _from_folder(self, request: Request, closing: contextlib.ExitStack) -> _Answer:
        path = Path(os.path.normpath(f"{self.server.root}/{request.path}"))
        if self.command == "PUT" or not path.is_relative_to(self.server.root):
            return self._error(403)
        if request.is_listing:
            return self._listing(path, dict(parse_qsl(request.target.partition("?")[2])))
        if not path.is_file():
            return self._error(404)
        file = closing.enter_context(open(path, "rb"))  # noqa: SIM115
        status = os.fstat(file.fileno())
        headers = {"etag": f'"{_tag(status)}"', "last-modified": formatdate(status.st_mtime, usegmt=True)}
        first, end, _ = slice(*request.range or (None,)).indices(status.st_size)
        if request.range:
            if first >= end:
                return self._error(416)
            headers["content-range"] = f"bytes {first}-{end - 1}/{status.st_size}"
        send = functools.partial(self.connection.sendfile, file, first)
        return _Answer(206 if request.range else 200, headers, end - first, send)

    def _listing(self, bucket: Path, query: dict[str, str]) -> _Answer:
        if not bucket.is_dir():
            return self._error(404, "NoSuchBucket")
        entries = _entries(bucket, query.get("prefix", ""), "delimiter" in query)
        first = int(query.get("continuation-token") or query.get("marker") or 0)
        end = first + self.server.page
        page, token = entries[first:end], str(end) if end < len(entries) else ""
        if "comp" in query:
            return self._text(200, _azure_listing(page, token))
        return self._text(200, _s3_listing(page, token, "encoding-type" in query))


def s3_options(endpoint: str) -> dict:
    keys = {"access_key_id": "dummy-id", "secret_access_key": "dummy-secret"}
    return {"endpoint": endpoint, "metadata_endpoint": endpoint, "region": "us-east-1", **keys}


class ObjectStore(ThreadingHTTPServer):
    """`fault(request)` may give a status, "reset", "stall", "short", "no range", "no tag" or "no version",
    or a whole answer as (status, headers, text)."""

    request_queue_size = 512

    def __init__(
        self,
        root: Path | None = None,
        *,
        upstream: int = 0,
        delay: float = 0,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.upstream, self.delay, self.page = root, upstream, delay, _PAGE
        self.fault: Callable[[Request], int | str | tuple | None] = lambda request: None
        self.requests: list[Request] = []
        self.sent: list[int] = []  # The size of each body.
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


@contextlib.contextmanager
def store_process(root: Path, *, upstream: int = 0, delay: float = 0) -> Iterator[str]:
    """The endpoint of a store that takes none of this process's threads, descriptors or lock."""
    os.environ.update(ON_LOOPBACK)
    command = [sys.executable, __file__, str(root), f"--upstream={upstream}", f"--delay={delay}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


@functools.cache
def _lasting_store() -> tuple[Path, str]:
    lasting = contextlib.ExitStack()
    atexit.register(lasting.close)
    root = Path(lasting.enter_context(tempfile.TemporaryDirectory(prefix="fastshard-store-")))
    return root, lasting.enter_context(store_process(root))


def as_objects(source, folder: Path):
    """A source of files in `folder` as one of objects, and its storage_options.

    One store lasts until exit, and serves the folder of the latest call.
    """
    root, endpoint = _lasting_store()
    bucket = root / hashlib.sha256(bytes(folder)).hexdigest()[:16]
    if not bucket.is_symlink():
        for earlier in root.iterdir():
            earlier.unlink()
        bucket.symlink_to(folder)

    def address(paths):
        if isinstance(paths, dict):
            return {name: address(each) for name, each in paths.items()}
        if isinstance(paths, list):
            return list(map(address, paths))
        return f"s3://{bucket.name}/{paths.relative_to(folder)}" if isinstance(paths, Path) else paths

    return address(source), s3_options(endpoint)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--upstream", type=int, default=0, help="the port of a store on 127.0.0.1")
    parser.add_argument("--delay", type=float, default=0, help="seconds before each answer")
    args = parser.parse_args()
    served = ObjectStore(args.root, upstream=args.upstream, delay=args.delay)
    served.requests = served.sent = collections.deque(maxlen=0)
    print(served.url, flush=True)
    sys.stdin.read()  # Until its parent ends.
