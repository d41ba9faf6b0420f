"""Sends tensors to another process, in blocks of shared memory that are used again.

torch makes a file for each tensor, passes it over a socket, and faults all its pages in on both sides. A
block pays for that once. It has no name, so it ends with the last process that has it, and takes no room in
/dev/shm.
"""

from __future__ import annotations

import ctypes
import io
import math
import os
import pickle
import resource
import weakref
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from numpy.typing import NDArray
from torch.multiprocessing.reductions import StorageWeakRef, reduce_tensor

from .. import _native

LEAST_BYTES = 128 << 10  # Smaller tensors go in the message itself.
_MOST_PIPED = 1 << 10  # Longer messages go in a block. A worker cannot end while it waits at a full pipe.
_MOST_BLOCKS = 96  # Each takes a file descriptor. Beyond them, tensors go torch's way.
# Its first byte is the block's state, its second says that the owner has let it go, and its third is
# hold_block's. Bytes 8 to 16 number the present filling.
_HEADER = 64
_FREE, _SENT, _HELD = range(3)
_Name = tuple[str, int, int]  # The path of the owner's descriptor, the file's inode, and its size.

_mapped: dict[_Name, NDArray[Any]] = {}  # Other processes' blocks.
forget_mapped = _mapped.clear
_own: dict[_Name, weakref.ref[_Block]] = {}
_moved: dict[int, tuple[StorageWeakRef, NDArray[Any]]] = {}


def _map(file: int, size: int) -> NDArray[Any]:
    """Unlike Python's mmap, this keeps no descriptor."""
    return torch.from_file(f"/proc/self/fd/{file}", True, size, dtype=torch.uint8, device="cpu").numpy()


def _tensor_on(memory: NDArray[Any], dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """`memory` lasts as long as the storage: share_memory_ moves the data, but not NumPy's views."""
    tensor = torch.from_numpy(lent := memory[:])
    storage = tensor.untyped_storage()
    if storage is tensor.untyped_storage():
        vars(storage)["_block"] = memory
    else:  # torch 2.1 would never free an attribute of a storage.
        weakref.finalize(lent, _keep_if_moved, StorageWeakRef(storage), memory)  # type: ignore[no-untyped-call]
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape, strides)


def _keep_if_moved(storage: StorageWeakRef, memory: NDArray[Any]) -> None:
    _moved[id(storage)] = storage, memory
    for key, (each, _) in _moved.copy().items():
        if each.expired():  # type: ignore[no-untyped-call]
            _moved.pop(key, None)


def _open(path: str, inode: int, size: int) -> NDArray[Any]:
    reason = "it is another file now"
    try:
        if os.stat(path).st_ino == inode:
            with open(path, "r+b", buffering=0) as file:
                return _map(file.fileno(), size)
    except OSError as error:
        reason = str(error.strerror)
    raise RuntimeError(
        f"A batch's shared memory cannot be opened at {path}: {reason}. Most likely a DataLoader worker has "
        "exited unexpectedly."
    )


def _hold(name: _Name) -> NDArray[Any]:
    """The data of a block that has arrived. Its owner gets it back once this is dropped."""
    block = _mapped.get(name)
    if block is None:
        for other, memory in _mapped.copy().items():
            if memory[1]:
                _mapped.pop(other, None)
        block = _mapped[name] = _open(*name)
    return _native.hold_block(block, _HEADER)


def _from_block(name: _Name, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]) -> Any:
    return _tensor_on(_hold(name)[: math.prod(shape) * dtype.itemsize], dtype, shape, strides)


def _given_back(
    name: _Name, filling: bytes, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]
) -> Any:
    """None if nobody waits for it any more."""
    block = _own[name]() if name in _own else None
    if block is None or block.filling() != filling or not block.is_viewed():
        return None
    memory = _native.hold_block(block.memory, _HEADER)
    return _tensor_on(memory[: math.prod(shape) * dtype.itemsize], dtype, shape, strides)


def _from_message(name: _Name, size: int) -> Any:
    return pickle.loads(_hold(name)[:size].data)


def _from_bytes(data: bytes, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]) -> Any:
    tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    ctypes.memmove(tensor.data_ptr(), data, len(data))
    return tensor


def is_plain(tensor: Any) -> bool:
    """Whether its bytes, type, shape and strides say all."""
    return (
        type(tensor) is torch.Tensor
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.requires_grad or tensor.is_nested or tensor.is_quantized)
        and not (tensor.is_conj() or tensor.is_neg())
    )


class _Block:
    def __init__(self, file: int, size: int) -> None:
        self._file, self._pid, self.size = file, os.getpid(), size
        os.ftruncate(file, _HEADER + size)
        self.memory = _map(file, _HEADER + size)
        path = f"/proc/{os.readlink('/proc/self')}/fd/{file}"
        self.name: _Name = path, os.fstat(file).st_ino, _HEADER + size
        self.view: weakref.ref[NDArray[Any]] | None = None  # The owner's own.
        self.used = 0
        _own[self.name] = weakref.ref(self)

    def filling(self) -> bytes:
        return self.memory[8:16].tobytes()

    def is_viewed(self) -> bool:
        return self.view is not None and self.view() is not None

    def is_free(self) -> bool:
        return not self.is_viewed() and self.memory[0] == _FREE

    def __del__(self, getpid: Any = os.getpid, close: Any = os.close, own: Any = _own) -> None:
        if getpid() == self._pid and hasattr(self, "name"):
            self.memory[1] = True
            own.pop(self.name, None)
        close(self._file)


class Message:
    """A pickled value. It arrives as the value itself. Its blocks are not filled again while this is held."""

    def __init__(self, reduced: tuple[Any, ...], blocks: list[_Block]) -> None:
        self._reduced, self._blocks = reduced, blocks
        self._views = [block.view and block.view() for block in blocks]

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class Pool:
    """The blocks that one process fills. A block is free again once no process has a view of it.

    Args:
        for_workers: It fills them for all workers, and some of its messages are never opened. Torch's way
            would leak a descriptor for each of those.
    """

    def __init__(self, *, for_workers: bool = False) -> None:
        self._for_workers = for_workers
        self._most = max(_MOST_BLOCKS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4 * for_workers)
        self._blocks: dict[int, _Block] = {}  # By the address of their data.
        self._taken = 0
        self._sent: list[_Block] = []
        self._returning: dict[int, tuple[_Name, bytes]] = {}  # By the tensor's id.

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, ()

    def empty(self, shape: Sequence[int], dtype: torch.dtype, strides: Sequence[int] = ()) -> torch.Tensor:
        """A tensor that `pack` need not copy. It is to be sent at most once, with no other view of it."""
        size = math.prod(shape) * dtype.itemsize
        block = self._take(size) if size >= LEAST_BYTES else None
        if block is None:
            return torch.empty(shape, dtype=dtype, device="cpu")
        view = block.memory[_HEADER : _HEADER + size]
        block.view = weakref.ref(view)
        return _tensor_on(view, dtype, shape, strides)  # type: ignore[no-any-return]

    def pack(self, value: Any) -> Message:
        pickler = ForkingPickler(file := io.BytesIO())
        pickler.dispatch_table[torch.Tensor] = self._reduce
        try:
            pickler.dump(value)
            data = file.getvalue()
            reduced: tuple[Any, ...] = pickle.loads, (data,)
            if len(data) > _MOST_PIPED and (block := self._take(max(len(data), LEAST_BYTES))):
                block.memory.data[_HEADER : _HEADER + len(data)] = data
                reduced = _from_message, (block.name, len(data))
                self._sent.append(block)
            for block in self._sent:
                block.memory[0] = _SENT
            return Message(reduced, self._sent)
        finally:
            self._sent, self._returning = [], {}

    def give_back(self, tensor: torch.Tensor) -> None:
        """Lets the next message refer to the block in which it came. No view may outlast the packing."""
        for name, memory in _mapped.items():
            if memory.ctypes.data + _HEADER == tensor.data_ptr():
                self._returning[id(tensor)] = name, memory[8:16].tobytes()

    def forget_unanswered(self) -> None:
        """For when those that were sent may never be received."""
        self._blocks = {at: block for at, block in self._blocks.items() if block.memory[0] == _FREE}

    def _take(self, size: int) -> _Block | None:
        size, self._taken = 1 << (size - 1).bit_length(), self._taken + 1  # Untouched pages cost nothing.
        blocks = self._blocks
        block = next((each for each in blocks.values() if each.size == size and each.is_free()), None)
        if block is None or self._taken % _MOST_BLOCKS == 0:
            for at, each in list(blocks.items()):
                in_use = each.memory[0] == _SENT or each in self._sent or each.is_viewed()
                if each is not block and not in_use and each.used < self._taken - _MOST_BLOCKS // 2:
                    del blocks[at]
        if block is None:
            if len(blocks) >= self._most or (file := _native.memory_file()) < 0:
                return None
            try:
                block = _Block(file, size)
            except (OSError, RuntimeError):  # As under `ulimit -f`, or without /proc.
                return None
            blocks[block.memory.ctypes.data + _HEADER] = block
        block.used = self._taken
        block.memory.data[8:16] = self._taken.to_bytes(8, "little")
        return block

    def _reduce(self, tensor: torch.Tensor) -> Any:
        if origin := self._returning.get(id(tensor)):
            return _given_back, (*origin, tensor.dtype, tuple(tensor.shape), tensor.stride())
        storage = tensor.untyped_storage() if is_plain(tensor) else None
        if storage is None or storage.is_shared() or tensor.nbytes > storage.nbytes():
            return reduce_tensor(tensor)  # type: ignore[no-untyped-call]
        block = self._blocks.get(tensor.data_ptr())
        dense = tensor.is_contiguous()
        if block is None or block.memory[0] != _FREE or not dense:
            strides = tensor.stride() if dense else torch.empty_like(tensor, device="meta").stride()
            copy = self.empty(tensor.shape, tensor.dtype, strides) if tensor.nbytes >= LEAST_BYTES else None
            if copy is not None and (block := self._blocks.get(copy.data_ptr())) is not None:
                tensor = copy.copy_(tensor)
            elif copy is None or self._for_workers:
                tensor = tensor if dense else tensor.clone()
                data = ctypes.string_at(tensor.data_ptr(), tensor.nbytes)
                return _from_bytes, (data, tensor.dtype, tuple(tensor.shape), strides)
            else:
                return reduce_tensor(tensor)  # type: ignore[no-untyped-call]
        block.memory[0] = _HELD  # Nobody may take it, and if pickling fails it is let go in time.
        self._sent.append(block)
        return _from_block, (block.name, tensor.dtype, tuple(tensor.shape), tensor.stride())
