"""Whatever torch's loader delivers of a dataset, ours delivers too."""

import collections
import os
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import data as stock

import fastshard as fs

Pair = collections.namedtuple("Pair", "first second")


class Tagged(torch.Tensor):
    pass


def values(size):
    base = torch.arange(size * 12, dtype=torch.float32).view(3, 4, size)
    return {
        "types": [base.to(dtype) for dtype in (torch.bool, torch.bfloat16, torch.int8, torch.complex128)],
        "orders": [
            base.permute(2, 0, 1),
            base[:, 1:3, ::2],
            base[0, 0].expand(5, size),
            base[:0],
            base[0, 0, 0],
        ],
        "shared": base.clone().share_memory_(),
        "tagged": base.as_subclass(Tagged),
        "arrays": [base.clone().numpy(), np.asfortranarray(base), base.numpy().astype("u1"), np.array(2.5)],
        "scalars": Pair([np.float32(1), np.int16(2), np.float64(3), np.uint8(4)], [1, 2.5, True, "a"]),
        "special": [base.to_sparse(), base.clone().requires_grad_(), b"x" * size * 12],
    }


def described(value):
    if isinstance(value, dict):
        return {key: described(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value), list(map(described, value))
    if not isinstance(value, torch.Tensor):
        return type(value), np.asarray(value).tolist()
    dense = value.dequantize() if value.is_quantized else value.to_dense()
    return (
        type(value),
        value.dtype,
        value.layout,
        value.requires_grad,
        value.shape,
        hash(str(dense.detach().tolist())),
    )


@pytest.mark.parametrize("size", [3, 4000])
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("collate", [None, list])
def test_any_value_arrives_as_under_torchs_loader(size, workers, collate):
    samples = [{key: each for key, each in values(size).items() if collate or key != "special"}] * 3
    ours, theirs = (
        list(kind(samples, 2, collate_fn=collate, num_workers=workers))
        for kind in (fs.DataLoader, stock.DataLoader)
    )
    assert described(ours) == described(theirs)


def test_channels_stay_last_and_batches_are_ordinary_tensors():
    def collate(samples):
        return torch.stack(samples).to(memory_format=torch.channels_last)

    for side in (4, 200):
        (batch,) = fs.DataLoader(torch.rand(2, 3, side, side), 2, collate_fn=collate, num_workers=1)
        assert batch.is_contiguous(memory_format=torch.channels_last)
        assert batch.untyped_storage().nbytes() == batch.nbytes
        batch.requires_grad_().sum().backward()
        batch.detach_().share_memory_()


def test_more_tensors_than_blocks_and_no_shared_memory_at_all(monkeypatch):
    rows = torch.rand(260, 33_000)
    for _ in range(2):
        for dataset, options in (rows, {}), (fs.Dataset(rows), {"map": lambda sample, _: sample + 0}):
            batches = fs.DataLoader(
                dataset, 130, collate_fn=lambda rows: [row + 0 for row in rows], num_workers=1, **options
            )
            assert torch.equal(torch.stack([row for batch in batches for row in batch]), rows)
        monkeypatch.setattr("fastshard._native.memory_file", lambda: -1)


def test_a_type_that_a_script_has_registered_keeps_its_function(monkeypatch):
    monkeypatch.setitem(
        stock._utils.collate.default_collate_fn_map, np.ndarray, lambda batch, **_: len(batch)
    )
    assert list(fs.DataLoader(np.zeros((5, 2)), 3)) == [3, 2]


class Meeting(stock.Dataset):
    """Only three threads at once get through."""

    def __init__(self, dataset):
        self.dataset, self.barrier = dataset, threading.Barrier(3)

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        self.barrier.wait(60)
        return self.dataset[index]


def test_threads_read_at_once_and_draw_as_the_native_path():
    patches = fs.Dataset(torch.rand(4, 1, 30, 30), [fs.Field(), fs.Info("seed")], patches=fs.Patches(8, 24))
    started, options = [], {"batch_size": 4, "shuffle": True, "seed": 2}
    native = fs.DataLoader(patches, **options)
    threaded = fs.DataLoader(
        Meeting(patches), num_workers=3, worker_method="thread", worker_init_fn=started.append, **options
    )
    for _ in range(2):
        torch.testing.assert_close(list(threaded), list(native))
    assert started == [0, 1, 2] * 2


def test_a_view_outlasts_moving_its_tensor():
    rows, views = torch.rand(40, 40_000), []
    for batch in fs.DataLoader(rows, 2, num_workers=1):
        views.append(batch.numpy())
        batch.share_memory_()
    assert np.array_equal(np.concatenate(views), rows)


def test_torchs_initial_seed_is_that_of_a_worker_init_fn():
    def run(**options):
        return list(
            fs.DataLoader(
                range(3),
                seed=1,
                num_workers=1,
                collate_fn=lambda _: (torch.initial_seed(), torch.rand(()).item()),
                **options,
            )
        )

    assert run(worker_init_fn=lambda _: torch.manual_seed(12345)) == [(12345, draw) for _, draw in run()]


def test_leaving_early_leaks_no_descriptor(monkeypatch):
    def shared_files():
        return sum("/torch_" in os.path.realpath(each) for each in Path("/proc/self/fd").iterdir())

    before = shared_files()
    monkeypatch.setattr("fastshard._native.memory_file", lambda: -1)
    loader = fs.DataLoader(
        fs.Dataset(np.ones((40, 20_000))), 2, map=lambda *_: 1, num_workers=1, prefetch_factor=9
    )
    for _ in range(3):
        next(iter(loader))
    assert shared_files() <= before
