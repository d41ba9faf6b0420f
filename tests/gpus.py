"""A GPU for tests: the machine's own, or else a fake driver that runs the same kernels on the host, late."""

import contextlib
import ctypes
import functools
import os
import subprocess
import tempfile
import threading
import weakref
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_map_only

import fastshard as fs
from fastshard._files.formats import gpu_tensors
from fastshard._system import cuda

CPP = Path(__file__).parents[1] / "cpp"
IS_REAL = torch.cuda.is_available()
needs_fake = pytest.mark.skipif(IS_REAL, reason="needs the fake driver, which would hide the real one")
needs_real = pytest.mark.skipif(not IS_REAL, reason="needs a GPU")


def build_driver(folder):
    path = Path(folder) / "libcuda.so.1"
    options = "-std=c++20 -O1 -ffp-contract=off -fno-strict-aliasing -shared -fPIC -Wl,-soname,libcuda.so.1"
    if "asan" in os.environ.get("LD_PRELOAD", ""):
        options += " -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
    subprocess.run(
        ["c++", *options.split(), f"-I{CPP}", CPP / "tests/fake_gpu/fake_gpu.cpp", "-o", path], check=True
    )
    return path


@functools.cache
def driver(path=None):
    with tempfile.TemporaryDirectory() as folder:
        library = ctypes.CDLL(path or build_driver(folder))
    library.fake_gpu_stream.restype, library.fake_gpu_count.restype = ctypes.c_void_p, ctypes.c_int64
    return library


class RealGpu:
    def loader(self, dataset, *arguments, device_memory="1GiB", **options):
        return fs.DataLoader(dataset, *arguments, device="cuda", device_memory=device_memory, **options)

    def tensor(self, values):
        return torch.as_tensor(values).cuda()

    def fetch(self, batches):
        """On the host, once the current stream has made them."""
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, batches)

    def new_stream(self):
        return torch.cuda.Stream()

    def using(self, stream):
        return torch.cuda.stream(stream)

    def copy_late(self, tensor, into=None):
        """As a slow model would read or write it."""
        torch.cuda._sleep(2_000_000)
        return tensor.clone() if into is None else into.copy_(tensor)

    def start_measuring(self):
        torch.cuda.reset_peak_memory_stats()
        self._before = torch.cuda.memory_allocated()

    def bytes_now_and_at_most(self):
        return torch.cuda.memory_allocated() - self._before, torch.cuda.max_memory_allocated() - self._before


class FakeGpu(RealGpu):
    """Its tensors are the CPU's. Their memory outlasts the streams' work, as torch's allocator ensures."""

    def __init__(self, patch, *, early=False, library=None):
        self.driver = driver(library)
        self.driver.fake_gpu_reset(early)
        self._local, self._memory, self._sources = threading.local(), [], set()
        self.start_measuring()
        patch.setattr(cuda, "check_device", lambda device: None)
        patch.setattr(cuda, "resolve", lambda device: torch.device(device.type, device.index or 0))
        patch.setattr(cuda, "empty", self._empty)
        patch.setattr(cuda, "current_stream", lambda device: self._stream().value or 0)
        patch.setattr(gpu_tensors, "gpu_of", self._gpu_of)
        patch.setattr(gpu_tensors, "finish_writes", self.fetch)

    def _stream(self):
        return ctypes.c_void_p(getattr(self._local, "stream", None))

    def _gpu_of(self, tensor):
        return 0 if tensor.untyped_storage()._cdata in self._sources else None

    def _empty(self, shape, dtype, device):
        size = torch.Size(shape).numel() * dtype.itemsize
        self._memory.append(torch.full((size,), 0xA5, dtype=torch.uint8))
        tensor = self._memory[-1].view(dtype).view(shape) if size else torch.empty(shape, dtype=dtype)
        sizes = self._sizes
        sizes[0] += size
        sizes[1] = max(sizes)
        weakref.finalize(tensor, lambda: sizes.__setitem__(0, sizes[0] - size))
        return tensor

    def tensor(self, values):
        self._memory.append(torch.as_tensor(values).clone())
        self._sources.add(self._memory[-1].untyped_storage()._cdata)
        return self._memory[-1]

    def fetch(self, batches):
        self.driver.fake_gpu_synchronize(self._stream())
        return batches

    def new_stream(self):
        return self.driver.fake_gpu_stream()

    @contextlib.contextmanager
    def using(self, stream):
        before, self._local.stream = self._stream().value, stream
        yield
        self._local.stream = before

    def copy_late(self, tensor, into=None):
        self._memory.append(copy := torch.zeros_like(tensor) if into is None else into)
        addresses = (ctypes.c_void_p(each.data_ptr()) for each in (copy, tensor))
        self.driver.fake_gpu_copy(*addresses, ctypes.c_int64(tensor.nbytes), self._stream())
        return copy

    def start_measuring(self):
        self._sizes = [0, 0]

    def bytes_now_and_at_most(self):
        return tuple(self._sizes)

    def capture(self, stream, captures):
        self.driver.fake_gpu_capture(ctypes.c_void_p(stream), captures)

    def set(self, name, value=1):
        self.driver.fake_gpu_set(name.encode(), ctypes.c_int64(value))

    def count(self, name):
        return self.driver.fake_gpu_count(name.encode())

    def close(self):
        self.driver.fake_gpu_synchronize_all()
        self.driver.fake_gpu_reset(False)


@contextlib.contextmanager
def any_gpu(*, early=False):
    if IS_REAL:
        yield RealGpu()
        return
    with pytest.MonkeyPatch.context() as patch, contextlib.closing(FakeGpu(patch, early=early)) as gpu:
        yield gpu


def made_on_host(loader):
    """The lines of explain() about fields or batches that the GPU has not made."""
    return [line for line in loader.explain().splitlines() if "on the host" in line]


def assert_same_bits(ours, theirs):
    """But for those of NaNs."""
    ours, theirs = tree_flatten(ours)[0], tree_flatten(theirs)[0]
    assert len(ours) == len(theirs)
    for own, other in zip(ours, theirs):
        if not torch.is_tensor(other):
            assert own == other
            continue
        assert (own.dtype, own.shape) == (other.dtype, other.shape)
        if own.is_floating_point():
            assert torch.equal(own.isnan(), other.isnan())
            own, other = (each.masked_fill(each.isnan(), 0) for each in (own, other))
        assert torch.equal(*(each.reshape(-1).view(torch.uint8) for each in (own, other)))


def compare(gpu, dataset, batch_size=5, *, epochs=2, device_memory="1GiB", host=None, **options):
    """Returns the GPU's loader. The host's reads the dataset `host`, if that is given."""
    options = {"shuffle": True, "seed": 3, **options}
    loader = gpu.loader(dataset, batch_size, device_memory=device_memory, **options)
    plain = fs.DataLoader(dataset if host is None else host, batch_size, **options)
    expected = [list(plain) for _ in range(epochs)]
    assert_same_bits(gpu.fetch([list(loader) for _ in range(epochs)]), expected)
    return loader
