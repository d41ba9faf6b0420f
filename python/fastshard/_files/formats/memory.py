"""NumPy arrays and tensors, read where they are."""

from __future__ import annotations

import contextlib
import mmap
import sys
import weakref
import zlib
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._base.bfloat16 import BFLOAT16
from ..._system.holding import co_owner, mapped_again
from . import gpu_tensors
from .declared import Declared, Values, units_of_dates
from .description import Description, is_big_endian, type_name

_PROBES = 16
_PROBE_BYTES = 4096


class Held(np.ndarray):
    """A view whose memory stays, whatever becomes of the array or tensor that it was made from."""

    origin: Any = None
    argument: str
    form: tuple[Any, ...]  # The origin's then.
    owner: Any = None  # What the origin's memory belongs to.
    claim: object = None
    is_shared = False  # Whether it is a tensor that other processes can open.
    copied: tuple[Any, int | None] | None = None  # Of a tensor that cannot be read in place, and its version.
    on_gpu: gpu_tensors.GpuTensor | None = None  # The view is then only a stand-in.

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.on_gpu is not None:
            return self.on_gpu.values().__reduce_ex__(protocol)
        return self.view(np.ndarray).__reduce_ex__(protocol)


def _for_another_process(held: Held) -> Any:
    """A shared tensor stays shared, as under torch, so that lasting workers see its edits."""
    return (_hold, (held.origin.detach(), held.argument)) if held.is_shared else held.__reduce_ex__(4)


ForkingPickler.register(Held, _for_another_process)


def is_array(source: Any) -> bool:
    """An array of strings or objects is a list of paths instead."""
    if isinstance(source, np.ndarray):
        return source.dtype.kind not in "OSUT"
    return _is_tensor(source)


def _is_tensor(source: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.Tensor)


def arrays_in(source: Any, argument: str) -> list[NDArray[Any]] | None:
    """Views of an array or a list of them. None if it is neither."""
    items = source if isinstance(source, (list, tuple)) else [source]
    if not any(map(is_array, items)):
        if len(items) and getattr(getattr(items[0], "dtype", None), "kind", "O") in "biufc":
            kind = type(items[0])
            raise TypeError(
                f"{argument} is another library's array, a {kind.__module__}.{kind.__name__}. Give the path "
                "of its file, with fields=Field(name) to choose it, or load it with np.asarray."
            )
        return None
    if not all(map(is_array, items)):
        raise TypeError(
            f"{argument} lists both arrays and files. Join two datasets with ConcatDataset instead."
        )
    return [_hold(item, argument) for item in items]


def _hold(origin: Any, argument: str) -> Held:
    if isinstance(origin, np.ma.MaskedArray):
        raise TypeError(f"{argument} is a masked array, whose mask would be lost. Pass array.filled(...).")
    held = _hold_array(origin, argument) if isinstance(origin, np.ndarray) else _hold_tensor(origin, argument)
    held.origin, held.argument, held.form = origin, argument, _form_of(origin)
    return held


def _hold_array(array: NDArray[Any], argument: str) -> Held:
    owner: Any = array
    while (base := owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)) is not None:
        owner = base
    _require_open(owner, argument)
    held = array.view(Held)
    if isinstance(owner, np.ndarray):
        held.claim = weakref.ref(owner)  # NumPy then refuses to resize it, even with refcheck=False.
    elif _is_tensor(owner):
        held.claim = co_owner(owner.untyped_storage())
    elif isinstance(owner, mmap.mmap) and (again := _at_another_address(array, owner)) is not None:
        held = again
    else:
        with contextlib.suppress(TypeError):
            held.claim = memoryview(owner)  # Python then refuses to close or resize it.
    held.owner = owner
    return held


def _at_another_address(array: NDArray[Any], mapping: mmap.mmap) -> Held | None:
    start = np.frombuffer(mapping, np.uint8).ctypes.data
    offset = array.ctypes.data - start
    if (
        not (array.size and 0 <= offset < len(mapping))
        or (again := mapped_again(start, len(mapping))) is None
    ):
        return None
    return Held(array.shape, array.dtype, again.data, offset, array.strides)


def _hold_tensor(tensor: Any, argument: str) -> Held:
    torch = sys.modules["torch"]
    gpu = gpu_tensors.gpu_of(tensor)
    if (gpu is None and tensor.device.type != "cpu") or tensor.layout != torch.strided:
        raise TypeError(
            f"{argument} must be a dense tensor on the CPU or an NVIDIA GPU. Pass tensor.cpu() or "
            "tensor.to_dense()."
        )
    if tensor.numel():
        last = tensor.storage_offset() + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride()))
        if last * tensor.element_size() >= tensor.untyped_storage().nbytes():
            raise ValueError(f"{argument} is a tensor whose storage was freed or shrunk. Restore it first.")
    if gpu is not None and tensor.numel():
        return _hold_on_gpu(tensor, gpu, argument)
    is_bfloat16 = tensor.dtype == torch.bfloat16
    is_shared, copied = False, None
    twin = torch.empty(0, dtype=torch.int16 if is_bfloat16 else tensor.dtype, device="cpu")
    if not tensor.numel():
        values = twin.new_empty(tensor.shape).numpy()
    else:
        storage, first, strides = tensor.untyped_storage(), tensor.storage_offset(), tensor.stride()
        owner = None if tensor.is_conj() or tensor.is_neg() else co_owner(storage)
        if owner is None:
            copy = tensor.detach().resolve_conj().resolve_neg().clone()
            copied, first, strides = (copy, _version_of(tensor)), 0, copy.stride()
            storage = owner = copy.untyped_storage()
        values = twin.set_(owner, first, tensor.shape, strides).numpy()
        if storage.is_shared() and (again := mapped_again(storage.data_ptr(), storage.nbytes())) is not None:
            offset, is_shared = first * values.itemsize, getattr(storage, "filename", None) is None
            values = np.ndarray(values.shape, values.dtype, again.data, offset, values.strides)
    held: Held = (values.view(BFLOAT16) if is_bfloat16 else values).view(Held)
    held.is_shared, held.copied = is_shared, copied
    return held


def _hold_on_gpu(tensor: Any, gpu: int, argument: str) -> Held:
    if tensor.is_conj() or tensor.is_neg():
        raise TypeError(f"{argument} is a lazy view on a GPU. Pass tensor.resolve_conj().resolve_neg().")
    on_gpu = gpu_tensors.GpuTensor(tensor, gpu, argument)
    held = on_gpu.stand_in().view(Held)
    held.on_gpu = on_gpu
    return held


def on_gpu(array: NDArray[Any]) -> gpu_tensors.GpuTensor | None:
    return array.on_gpu if isinstance(array, Held) else None


def _form_of(origin: Any) -> tuple[Any, ...]:
    if isinstance(origin, np.ndarray):
        return origin.shape, origin.dtype, origin.strides
    return origin.shape, origin.dtype, origin.stride(), origin.data_ptr(), origin.is_conj(), origin.is_neg()


def _version_of(tensor: Any) -> int | None:
    return None if tensor.is_inference() else int(tensor._version)


def _is_outdated(array: Held, *, thorough: bool) -> bool:
    """An edit through NumPy or `.data` moves no version, and shows only in the values."""
    if array.copied is None:
        return False
    (copy, version), origin = array.copied, array.origin
    return version != _version_of(origin) or (thorough and not copy.equal(origin))


def _require_open(owner: Any, argument: str) -> None:
    if isinstance(owner, mmap.mmap) and owner.closed:
        raise ValueError(f"The mapping of {argument} was closed. Keep it open, or give the Dataset its path.")


def may_move(array: NDArray[Any]) -> bool:
    return isinstance(array, Held) and _is_tensor(array.origin)


def current(array: NDArray[Any], *, thorough: bool = False) -> NDArray[Any]:
    """The view itself, or a new one if its origin has moved to other memory or differs from its copy."""
    if not isinstance(array, Held) or array.origin is None:
        return array
    _require_open(array.owner, array.argument)
    if array.on_gpu is not None:
        gpu_tensors.finish_writes(array.on_gpu.tensor)
    now, then = _form_of(array.origin), array.form
    if now == then and not _is_outdated(array, thorough=thorough):
        return array
    if now[:2] != then[:2]:
        raise ValueError(
            f"{array.argument} was {then[1]} {list(then[0])} when the Dataset was made, and is {now[1]} "
            f"{list(now[0])} now. Make the Dataset again."
        )
    if not may_move(array):
        raise ValueError(f"The strides of {array.argument} were changed. Make the Dataset again.")
    return _hold(array.origin, array.argument)


def probed_digest(array: NDArray[Any], digest: int = 0) -> int:
    """Of all values of a small array, and of runs that are spread over a large one."""
    flat, tensor = array.reshape(-1) if array.flags.c_contiguous else array.flat, on_gpu(array)
    run = _PROBE_BYTES // array.itemsize
    if array.size <= _PROBES * run:
        return zlib.crc32((tensor.values() if tensor else array).tobytes(), digest)
    for probe in range(_PROBES):
        first = (array.size - run) * probe // (_PROBES - 1)
        digest = zlib.crc32(
            (tensor.run(first, run) if tensor else flat[first : first + run]).tobytes(), digest
        )
    return digest


def whole_digest(array: NDArray[Any], digest: int = 0) -> int:
    if tensor := on_gpu(array):
        return tensor.digest(digest)
    flags: Any = ("external_loop", "buffered", "zerosize_ok")
    for run in np.nditer(array, flags, buffersize=1 << 16):
        digest = zlib.crc32(np.asarray(run).tobytes(), digest)
    return digest


def describe_array(array: NDArray[Any], label: str) -> Description:
    is_bfloat16 = array.dtype == BFLOAT16 or array.dtype.name == "bfloat16"
    dtype = "bfloat16" if is_bfloat16 else type_name(array.dtype)
    strides = tensor.strides if (tensor := on_gpu(array)) else array.strides
    described = Description(label, dtype, array.shape, strides, 0, is_big_endian(array.dtype), memory=array)
    described.declared = Declared(values=Values(units=units_of_dates(array.dtype), type_choice="array"))
    return described
