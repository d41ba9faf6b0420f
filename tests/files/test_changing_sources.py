"""Arrays, tensors and mapped files that are moved, freed or edited after a dataset was made of them."""

import copy
import gc
import mmap
import os
import pickle
import tempfile
import time
from multiprocessing import shared_memory
from pathlib import Path

import numpy as np
import pytest
import torch
import zarr
from torch.utils.data import ConcatDataset, Subset

import fastshard as fs
from fastshard._files.formats import memory
from fastshard._system import holding
from wrappers import Holding, Own, Threaded

ROWS, WIDTH = 64, 8192  # Large enough for freed memory to go back to the kernel.


def numbered():
    return torch.arange(float(ROWS))[:, None].repeat(1, WIDTH)


def whole(loader):
    return torch.cat(list(loader))


def send(tensor):
    queue = torch.multiprocessing.get_context("fork").SimpleQueue()
    queue.put(tensor)
    queue.get()


def regrow(tensor):
    size = tensor.untyped_storage().nbytes()
    tensor.untyped_storage().resize_(8 * size)


MOVES = {
    "share": torch.Tensor.share_memory_,
    "queue": send,
    "set": lambda tensor: tensor.set_(tensor.clone()),
    "data": lambda tensor: setattr(tensor, "data", tensor.t().contiguous().t()),
    "resize and back": lambda tensor: tensor.resize_(9 * ROWS, WIDTH).resize_(ROWS, WIDTH),
    "storage": regrow,
}
NESTINGS = {
    "alone": lambda data: data,
    "joined": lambda data: ConcatDataset([Subset(data, range(9)), Subset(data, range(9, ROWS))]),
    "mixed": lambda data: fs.Mix([fs.Weighted(data, np.ones(ROWS))]),
    "wrapped": Holding,
    "wrapped mix": lambda data: Holding(fs.Mix([data])),
    "wrapped mix of a subset": lambda data: Holding(fs.Mix([Subset(data, range(ROWS))])),
    "mix of a wrapper": lambda data: fs.Mix([Threaded(data)]),
}


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("move", MOVES)
def test_a_tensor_may_move_while_batches_are_in_flight(move, nesting):
    tensor = numbered()
    data = NESTINGS[nesting](fs.Dataset(tensor))
    loader = fs.DataLoader(data, 4, prefetch_factor=None if "wrap" in nesting else 2)
    assert data[3][0] == 3
    batches = iter(loader)
    first = next(batches)
    MOVES[move](tensor)
    litter = [torch.full((ROWS, WIDTH), -1.0) for _ in range(3)]
    assert torch.cat([first, *batches]).equal(numbered())
    del litter
    tensor += 100
    assert whole(loader).equal(tensor)
    tensor.set_(tensor.clone())[3] = -3
    assert data[3][0] == -3
    tensor[3] = 103
    assert pickle.loads(pickle.dumps(data))[3][0] == copy.deepcopy(data)[3][0] == 103


@pytest.mark.parametrize("view", [lambda base: base[8:], lambda base: base.numpy()[8:]])
def test_the_base_of_a_view_may_move(view):
    base = numbered()
    data = fs.Dataset(view(base))
    base.share_memory_()
    assert whole(fs.DataLoader(data, 8)).equal(numbered()[8:])


def test_a_shared_tensor_stays_shared_and_may_move_again():
    tensor = numbered().share_memory_()
    batches = iter(loader := fs.DataLoader(fs.Dataset(tensor), 4, prefetch_factor=1))
    first = next(batches)
    assert tensor.is_shared()
    tensor[0] = -1
    assert loader.dataset[0][0] == -1
    tensor.set_(numbered())
    gc.collect()
    assert torch.cat([first, *batches]).equal(numbered())


@pytest.mark.skipif(torch.__version__ < "2.2", reason="tensors are copied")
def test_the_memory_that_a_tensor_has_left_is_given_up():
    values = np.arange(12.0)
    released = []
    tensor = torch.from_numpy(type("Watched", (np.ndarray,), {"__del__": lambda _: released.append(1)})(12))
    tensor[:] = torch.from_numpy(values)
    data = fs.Dataset(tensor)
    tensor.share_memory_()
    assert not released
    assert data[5] == 5
    gc.collect()
    assert released


@pytest.mark.parametrize("move", MOVES)
def test_without_torchs_help_a_tensor_is_copied(monkeypatch, move):
    monkeypatch.setattr(holding, "_storage_functions", lambda library: None)
    loader = fs.DataLoader(data := fs.Dataset(tensor := numbered()), 4, prefetch_factor=1)
    assert not tensor.is_shared()  # That would free the memory of the user's NumPy views.
    first = next(batches := iter(loader))
    MOVES[move](tensor)
    assert torch.cat([first, *batches]).equal(numbered())
    tensor.neg_()
    assert data[3][0] == -3
    tensor.numpy()[5] = 77
    assert whole(loader).equal(tensor)


@pytest.mark.parametrize(
    "make",
    [
        fs.Dataset,
        lambda parts: fs.Dataset([each for each in parts if len(each) == 2], sample_axis=None),
        lambda parts: fs.Dataset(parts, window=2, stride=2),
        lambda parts: fs.Dataset(
            [each for each in parts if len(each)], sample_axis=1, patches=fs.Tiles((2, 2))
        ),
        lambda parts: fs.Dataset(parts, patches=fs.Patches(2, 90, fixed=True)),
        lambda parts: fs.Dataset({"a": parts[:7], "b": parts[7:14]}, (fs.Index(), fs.Field("b"))),
        lambda parts: fs.Mix([fs.Dataset(parts[:20]), fs.Dataset(parts[20:])]),
        lambda parts: fs.Mix([fs.Dataset(part) for part in parts if len(part)]),
    ],
)
@pytest.mark.filterwarnings("ignore:Indexing a Mix")
def test_a_read_checks_only_the_tensors_that_it_touches(make, monkeypatch):
    generator = torch.Generator().manual_seed(0)
    parts = [torch.rand([3, 2, 5, 0, 4, 2, 3][at % 7], 2, 2, generator=generator) for at in range(28)]
    data = make(parts)
    for index in range(-1, len(data), 3):
        data[index]
        for part in parts[index % 2 :: 2]:
            part.data = part + 1
        expected = make([part.numpy().copy() for part in parts])[index]
        torch.testing.assert_close(data[index], expected, rtol=0, atol=0)
    data[0]
    checked, current = [], memory.current
    monkeypatch.setattr(memory, "current", lambda array, **how: checked.append(1) or current(array, **how))
    data[0]
    assert len(checked) <= 8


def test_lasting_spawned_workers_see_edits_to_a_shared_tensor():
    tensor = torch.zeros(6).share_memory_()
    data = Own({"shared": tensor[2:], "private": np.ones(4)})
    loader = fs.DataLoader(data, 4, num_workers=1, multiprocessing_context="spawn", persistent_workers=True)
    for epoch in range(2):
        tensor.fill_(epoch)
        (batch,) = loader
        assert (batch["shared"] * batch["private"]).tolist() == [epoch] * 4


def test_a_tensor_that_was_swapped_out_of_a_mix_is_free_to_change():
    subset = Subset(fs.Dataset(tensor := torch.zeros(4)), range(4))
    loader = fs.DataLoader(fs.Mix([subset]), 4)
    assert not whole(loader).any()
    subset.dataset = fs.Dataset(torch.ones(4))
    tensor.resize_(9)
    assert whole(loader).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensor: tensor.resize_(2 * ROWS, WIDTH), r"\[64, 8192\] when .* \[128, 8192\] now"),
        (lambda tensor: setattr(tensor, "data", tensor.double()), "float64"),
        (lambda tensor: tensor.untyped_storage().resize_(0), "freed or shrunk"),
    ],
)
def test_a_tensor_of_another_form_is_refused(change, message):
    loader = fs.DataLoader(fs.Dataset({"x": (tensor := numbered())}, fs.Field("x")), 4, prefetch_factor=1)
    batches = iter(loader)
    first = next(batches)
    change(tensor)
    assert torch.cat([first, *batches]).equal(numbered())
    for use in (lambda: loader.dataset[0], lambda: list(loader)):
        with pytest.raises(ValueError, match=rf"source\['x'\].*{message}"):
            use()


def test_an_array_cannot_be_resized_under_a_dataset():
    array = np.arange(100)
    data = fs.Dataset(array[10:])
    with pytest.raises(ValueError, match="cannot resize"):
        array.resize(10**6, refcheck=False)
    assert data[0] == 10
    del data
    gc.collect()
    array.resize(10**6, refcheck=False)


def test_a_mapping_may_be_closed_while_batches_are_in_flight(tmp_path):
    np.save(tmp_path / "a.npy", numbered())
    block = shared_memory.SharedMemory(create=True, size=ROWS * WIDTH * 4)
    block.unlink()
    shared = np.ndarray((ROWS, WIDTH), "f4", block.buf)
    shared[:] = numbered()
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    for array, close in ((mapped[::-1][::-1], mapped._mmap.close), (shared, block.close)):
        batches = iter(loader := fs.DataLoader(fs.Dataset(array), 4, prefetch_factor=1))
        first = next(batches)
        close()
        assert torch.cat([first, *batches]).equal(numbered())
        with pytest.raises(ValueError, match="mapping of source was closed"):
            list(loader)


def test_private_memory_cannot_be_closed_or_resized():
    private, plain = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE), bytearray(4096)
    data = fs.Dataset([np.ndarray(4096, "u1", each) for each in (private, plain)])
    for free in (private.close, plain.clear):
        with pytest.raises(BufferError):
            free()
    private[1] = plain[2] = 7
    assert data[[1, 4098]].tolist() == [7, 7]


@pytest.mark.parametrize("options", [{}, {"num_workers": 0}, {"shuffle": True}, {"transform": torch.clone}])
def test_edits_between_passes_show_in_every_row(options):
    labels, images = np.zeros(100, "int64"), torch.zeros(100, dtype=torch.complex64)
    loaders = [fs.DataLoader(fs.Dataset(each), 10, **options) for each in (labels, images.conj())]
    for epoch in range(3):
        labels[:], images[:] = epoch, epoch
        assert all((whole(loader) == epoch).all() for loader in loaders)
        time.sleep(0.02)


def halves(mask, top):
    mask[0, :32], mask[0, 32:] = top, 1 - top


@pytest.mark.parametrize(
    "patches", [fs.Tiles(8, avoid=fs.Avoid(None, [1])), fs.Patches(8, 50, avoid=fs.Avoid(None, [1]))]
)
def test_avoid_follows_edits_in_memory(patches):
    mask = np.zeros((1, 64, 64), "int8")
    halves(mask, 0)
    data = fs.Dataset(mask, patches=patches)
    loaders = [fs.DataLoader(fs.Mix([data]), 4), fs.IterableDataset(data, 4)]
    for top in (0, 1, 0, 1):
        halves(mask, top)
        assert not whole(fs.DataLoader(pickle.loads(pickle.dumps(data)), 4)).any()
        assert not whole(loaders[top]).any()
        assert not whole(loaders[0]).any()
        halves(mask, 1 - top)
        assert not fs.statistics(data).max.any()


@pytest.mark.parametrize("wrap", [Holding, Threaded, lambda data: Holding(fs.Mix([data]))])
def test_avoid_follows_edits_behind_a_wrapper(wrap):
    halves(mask := np.zeros((1, 64, 64), "int8"), 0)
    loader = fs.DataLoader(wrap(fs.Dataset(mask, patches=fs.Tiles(16, avoid=fs.Avoid(None, [1])))), 4)
    for top in (0, 1, 0):
        halves(mask, top)
        assert not whole(loader).any()


def test_stitch_places_tiles_where_an_edit_has_left_them():
    halves(mask := np.zeros((1, 64, 64), "int8"), 0)
    data = fs.Dataset(mask, patches=fs.Tiles(16, avoid=fs.Avoid(None, [1])))
    halves(mask, 1)
    ((_, scene),) = fs.stitch(torch.clone, data, 4)
    assert np.array_equal(scene.isnan(), mask[0] == 1)


def test_an_edit_that_changes_the_number_of_tiles_is_refused():
    mask = np.zeros((1, 64, 64), "int8")
    loader = fs.DataLoader(fs.Dataset(mask, patches=fs.Tiles(8, avoid=fs.Avoid(None, [1]))), 4)
    mask[0, 0, 0] = 1
    with pytest.raises(ValueError, match="leaves 63 tiles of 64"):
        list(loader)


@pytest.fixture(params=["disk", "RAM disk"])
def path(request, tmp_path):
    if request.param == "RAM disk" and not os.access("/dev/shm", os.W_OK):
        pytest.skip("no RAM disk")
    with tempfile.TemporaryDirectory(dir=tmp_path if request.param == "disk" else "/dev/shm") as folder:
        yield Path(folder, "a.npy")


def staged(path, stage):
    data = fs.Dataset(path, stage=stage)
    while not data._samples.native.stage_progress()["finished"]:
        time.sleep(0.005)
    return whole(fs.DataLoader(data, 4))


@pytest.mark.filterwarnings("ignore:Staging")
@pytest.mark.parametrize("stays_open", [True, False])
def test_no_cache_outlives_an_edit_through_a_mapping(path, tmp_path, stays_open):
    mask = np.lib.format.open_memmap(path, "w+", "int8", (1, 64, 64))
    for top in (0, 1, 0):
        mask.sum()  # On a RAM disk, a page that was read first is then written without a trace.
        halves(mask, top)
        if not stays_open:
            del mask
        assert not whole(
            fs.DataLoader(fs.Dataset(path, patches=fs.Tiles(8, avoid=fs.Avoid(None, [1]))), 4)
        ).any()
        assert np.array_equal(staged(path, tmp_path / "stage"), np.load(path))
        if not stays_open:
            mask = np.load(path, mmap_mode="r+")


def values_or_refusal(loader):
    seen = set()
    try:
        for batch in loader:
            seen.update(batch.flatten().tolist())
    except OSError as error:
        return seen, "was modified" in str(error)
    return seen, False


@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_nothing_is_read_ahead_of_a_file_that_is_being_written(path, io):
    labels = np.lib.format.open_memmap(path, "w+", "int64", (100,))
    labels[:] = -1
    loader = fs.DataLoader(fs.Dataset(path, io=io), 10)
    for epoch in range(3):
        labels[:] = epoch
        # The kernel may write the pages back at any time, and the next edit then moves the file's time.
        assert values_or_refusal(loader) in [({epoch}, False), (set(), True)]
        time.sleep(0.02)


def test_batches_made_before_a_file_was_rewritten_are_dropped(path):
    np.save(path, np.zeros(100))
    loader = fs.DataLoader(fs.Dataset(path), 10)
    list(loader)
    time.sleep(0.05)
    np.save(path, np.ones(100))
    assert values_or_refusal(loader) == (set(), True)


def test_an_edited_mask_that_no_field_reads_is_refused(tmp_path):
    source = {name: tmp_path / f"{name}.npy" for name in ("image", "mask")}
    np.save(source["image"], np.zeros((1, 64, 64)))
    np.save(source["mask"], np.zeros((1, 64, 64), "int8"))
    loader = fs.DataLoader(
        fs.Dataset(source, fs.Field("image"), patches=fs.Tiles(8, avoid=fs.Avoid("mask", [1])))
    )
    list(loader)
    np.save(source["mask"], np.ones((1, 64, 64), "int8"))
    with pytest.raises(OSError, match=r"mask\.npy was modified"):
        list(loader)


def aged(folder):
    """So that the next write moves the times, however coarse they are."""
    for each, _, _ in os.walk(folder):
        os.utime(each, (1e9, 1e9))


@pytest.mark.parametrize("options", [{}, {"shards": (8, 3)}, {"zarr_format": 2, "compressors": None}])
def test_writes_to_a_zarr_store_show_in_the_next_pass(tmp_path, options):
    array = zarr.create_array(tmp_path / "a.zarr", shape=(16, 3), chunks=(4, 3), dtype="f4", **options)
    array[:] = 1
    aged(tmp_path)
    data = fs.Dataset(tmp_path / "a.zarr")
    loaders = [
        torch.utils.data.DataLoader(data, 4, num_workers=1),
        *(fs.DataLoader(each, 4) for each in (Holding(data), fs.Mix([data]), data)),
    ]
    # As it is; a chunk is replaced; chunks go; one comes back into a folder that was left.
    for rows, value in (slice(0), 0), (5, 2), (slice(8, 16), 0), (13, 3):
        array[rows] = value
        for loader in loaders:
            assert np.array_equal(whole(loader), array[:])
        aged(tmp_path)
        list(loaders[-1])
    assert np.array_equal(pickle.loads(pickle.dumps(data))[13], array[13])
    array.append(np.ones((4, 3), "f4"))
    with pytest.raises(OSError, match=r"a\.zarr .* now gives 20 samples"):
        list(loaders[-1])


def test_another_librarys_array_is_refused_with_advice():
    with pytest.raises(TypeError, match=r"zarr.*Array. Give the path"):
        fs.Dataset(zarr.ones((4, 3)))
