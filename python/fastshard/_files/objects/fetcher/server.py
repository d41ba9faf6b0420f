"""The fetcher's threads. It ends when the last process that holds its socket does."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import resource
import signal
import socket
import sys
import threading
from typing import Any

from .answers import Abandoned, Answer, Retries
from .protocol import FRAME, MAX_REQUEST_BYTES
from .stores import Stores

_MOST_THREADS = 128


class _Server:
    def __init__(self, channel: socket.socket, options: dict[str, Any]) -> None:
        self._channel = channel
        self._retries = Retries(**options.pop("retry_config", {}))
        self._stores = Stores(options)
        self._answered: set[str] = set()
        self._lock = threading.Lock()
        self._threads = self._idle = 1

    def work(self) -> None:
        while True:
            request, attached, _, _ = socket.recv_fds(self._channel, MAX_REQUEST_BYTES, 1)
            if not request:
                os._exit(0)
            self._leave_one_idle()
            for number in attached:
                with socket.socket(fileno=number) as client:
                    self._answer(client, request)
            with self._lock:
                self._idle += 1

    def _leave_one_idle(self) -> None:
        with (
            self._lock,
            contextlib.suppress(RuntimeError),
        ):  # Without a new thread, requests only wait longer.
            self._idle -= 1
            if not self._idle and self._threads < _MOST_THREADS:
                threading.Thread(target=self.work).start()
                self._threads += 1
                self._idle += 1

    def _answer(self, client: socket.socket, request: bytes) -> None:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        try:
            Answer(client, self._stores, self._retries, self._answered).serve(request.decode())
        except Abandoned:
            pass
        except BaseException as error:  # Rust's panics are no Exceptions.
            message = f"The process that fetches objects failed with {type(error).__name__}.".encode()
            with contextlib.suppress(OSError):
                client.sendall(FRAME.pack(-errno.EIO, len(message)) + message)


def main() -> None:
    """The socket's number is the first argument, and storage_options are on the standard input."""
    server = _Server(socket.socket(fileno=int(sys.argv[1])), json.load(sys.stdin))
    # Schedulers signal all of a job's processes, and the job may still need data while it saves its state.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.unsetenv("AWS_ENDPOINT_URL_S3")  # obstore would prefer it to any endpoint. It stays in os.environ.
    if os.fork():  # So that the program has no child to wait for, and forked ones may outlive it.
        os._exit(0)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    server.work()
