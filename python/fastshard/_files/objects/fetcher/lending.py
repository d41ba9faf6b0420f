"""Sending a buffer's pages through a socket without copying them, which halves the cost of the hand-over.

The receiver reads this process's own memory, so the buffer must stay as it is until it has hung up.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import socket

_PIPE_BYTES = 1 << 20
_F_SETPIPE_SZ = 1031  # Python 3.9 does not name it.
_LIBC = ctypes.CDLL(None)
_LIBC.vmsplice.restype = _LIBC.splice.restype = ctypes.c_ssize_t
_LIBC.vmsplice.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint
_LIBC.splice.argtypes = (ctypes.c_int, ctypes.c_void_p, *_LIBC.vmsplice.argtypes)


def _address_of(data: memoryview) -> int:
    """ctypes gives it only for buffers that can be written."""
    view = (ctypes.c_size_t * 16)()  # Larger than Py_buffer, which starts with the address.
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(data), view, 0)
    address = int(view[0])
    ctypes.pythonapi.PyBuffer_Release(view)
    return address


def lend(data: memoryview, client: socket.socket) -> int:
    """Returns how many bytes have gone. Sandboxes may allow none, and the rest is for the caller to send."""
    address, done = _address_of(data), 0
    try:
        out, into = os.pipe()
    except OSError:
        return 0
    try:
        with contextlib.suppress(OSError):  # A user's pipes have a limit, beyond which they stay small.
            fcntl.fcntl(into, _F_SETPIPE_SZ, _PIPE_BYTES)
        while done < len(data):
            piece = (ctypes.c_size_t * 2)(address + done, len(data) - done)
            if (end := done + _LIBC.vmsplice(into, piece, 1, 0)) <= done:
                break
            while done < end:
                if (count := _LIBC.splice(out, None, client.fileno(), None, end - done, 0)) <= 0:
                    return done
                done += count
        return done
    finally:
        os.close(out)
        os.close(into)
