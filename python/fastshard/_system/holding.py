"""Second claims on memory that its owner can give up while our threads still read it."""

from __future__ import annotations

import ctypes
import functools
import mmap
import sys
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MREMAP_MAYMOVE = 1
_libc = ctypes.CDLL(None)
_libc.mremap.restype = ctypes.c_ssize_t
_libc.mremap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int
_libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t


class _Mapping:
    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"data": (address, True), "shape": (size,), "typestr": "|u1", "version": 3}
        unmapping: Any = weakref.finalize(self, _libc.munmap, address, size)
        unmapping.atexit = False  # Threads may outlast the exit.


def mapped_again(address: int, size: int) -> NDArray[np.uint8] | None:
    """The same pages at another address, where closing the first mapping leaves them. None unless shared."""
    lead = address % mmap.PAGESIZE
    again = _libc.mremap(address - lead, 0, lead + size, _MREMAP_MAYMOVE)
    return None if again == -1 else np.asarray(_Mapping(again, lead + size))[lead:]


class _Storage(ctypes.Structure):
    """c10::Storage is one pointer. The padding makes C pass it through memory, as C++ does."""

    _fields_ = (("pointer", ctypes.c_void_p), ("padding", ctypes.c_void_p * 3))


@functools.cache
def _storage_functions(library: str) -> tuple[Any, Any] | None:
    torch = ctypes.PyDLL(library)
    try:
        share = torch["_ZN3c1035newStorageImplFromRefcountedDataPtrERKNS_7StorageE"]
        wrap = torch["_Z15THPStorage_WrapN3c107StorageE"]
    except AttributeError:
        return None
    share.restype, wrap.restype = _Storage, ctypes.py_object
    return share, wrap


def co_owner(storage: Any) -> Any:
    """A torch storage that keeps this one's present memory, when this one is resized or shared.

    A reference to the storage itself does not, and Python has no call for it: hence c10's own. None under a
    torch that lacks those, as 2.1 does.
    """
    if storage.is_shared():  # It is known by its deleter, which must remain.
        return storage
    functions = _storage_functions(sys.modules["torch"]._C.__file__)
    if functions is None:
        return None
    share, wrap = functions
    return wrap(ctypes.byref(share(ctypes.byref(_Storage(storage._cdata)))))
