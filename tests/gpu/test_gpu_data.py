"""What stays on the GPU, what is streamed, and tensors that are there already."""

import os
import pickle

import h5py
import numpy as np
import pytest
import torch
import zarr
from PIL import Image

import fastshard as fs
from gpus import assert_same_bits, compare, made_on_host
from photos import photo
from release.routes import values
from shards import save

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def next_epochs_cost(gpu, loader):
    """The bytes that are read, and those that are sent."""
    before = loader.stats()
    gpu.fetch(list(loader))
    return loader.stats().bytes_read - before.bytes_read, loader.stats().sent_bytes - before.sent_bytes


def as_zarr(folder, array):
    zarr.create_array(folder / "a.zarr", data=array, chunks=(7, 1, 20, 64))
    return folder / "a.zarr"


def as_hdf5(folder, array):
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("a", data=array, chunks=(3, 2, 64, 64), compression="gzip")
    return folder / "a.h5"


FORMS = {"npy": lambda folder, array: save(folder, array, [50, 70]), "zarr": as_zarr, "hdf5": as_hdf5}


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("augment", ["d4", fs.Augment(crop=20)], ids=["whole", "cropped"])
def test_data_that_fits_is_resident_after_the_first_epoch(gpu, tmp_path, form, io, augment):
    array = values((120, 3, 64, 64), "int16")
    dataset = fs.Dataset(FORMS[form](tmp_path, array), fs.Field(channels=[2, 1], mean=3, std=2), io=io)
    loader = compare(gpu, dataset, 10, epochs=1, augment=augment, num_workers=0)
    assert loader.stats().resident_bytes == array[:, 1:].nbytes
    read, sent = next_epochs_cost(gpu, loader)
    assert (read, sent < 120 * 300) == (0, True)


def test_the_rest_is_streamed_as_stored_boxes(gpu, tmp_path):
    array = values((2000, 64, 64, 3), "uint8")
    dataset = fs.Dataset(save(tmp_path, array), fs.Field(mean=3, std=2, to_layout="CHW"), layout="HWC")
    loader = compare(
        gpu, dataset, 10, epochs=1, augment=fs.Augment(crop=32), device_memory="7MiB", num_workers=0
    )
    streamed = 1 - loader.stats().resident_bytes / array.nbytes
    assert 0.5 < streamed < 0.9
    assert next_epochs_cost(gpu, loader)[1] == pytest.approx(streamed * array.nbytes / 4, rel=0.05)


def test_a_subset_keeps_only_its_own_samples(gpu, tmp_path):
    dataset = fs.Dataset(save(tmp_path, values((2000, 64, 64), "uint8")))
    loader = compare(gpu, torch.utils.data.Subset(dataset, range(1500, 2000, 5)), device_memory="2MiB")
    assert loader.stats().resident_bytes == 100 * 64 * 64


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_large_scenes_come_in_slabs(either_gpu, tmp_path, order, io):
    scenes = [np.asarray(values((2, 500 + 300 * n, 700), ">i2", n), order=order) for n in range(2)]
    paths = [save(tmp_path, scene, None, str(n))[0] for n, scene in enumerate(scenes)]
    for path, scene in zip(paths, scenes):
        np.save(path, scene)
    dataset = fs.Dataset(paths, fs.Field(pad="reflect"), sample_axis=None, patches=fs.Patches(32, 400), io=io)
    loader = compare(
        either_gpu, dataset, augment=fs.Augment(rotate=fs.Range(0, 90, chance=0.5)), memory="8MiB"
    )
    assert loader.stats().resident_bytes == sum(scene.nbytes for scene in scenes)


@pytest.mark.parametrize("device_memory", ["1GiB", "1MiB"])
def test_windows_run_across_pieces_and_files(gpu, tmp_path, device_memory):
    array = values((300, 2, 20, 20), "float32")
    source = {
        "x": save(tmp_path, array, [1] * 100 + [200], "x"),
        "land": save(tmp_path, array[0, 0], None, "land"),
    }
    fields = (fs.Field("x", steps=[0, 2]), fs.Field("x", steps=fs.Range(1, 3)), fs.Field("land", static=True))
    dataset = fs.Dataset(source, fields, window=4, sequences=fs.Sequences(lengths=[130, 170]))
    loader = compare(gpu, dataset, 2, device_memory=device_memory, epochs=3)
    assert (loader.stats().resident_bytes == array.nbytes + 1600) == (device_memory == "1GiB")
    assert loader.stats().resident_bytes > array.nbytes / 4


def test_pictures_are_decoded_once(gpu, tmp_path):
    sizes = [(60 + 7 * n, 130 - 5 * n) for n in range(12)]
    for number, size in enumerate(sizes):
        (tmp_path / str(number % 2)).mkdir(exist_ok=True)
        photo(np.random.default_rng(number), *size).save(
            tmp_path / str(number % 2) / f"{number}.{('jpg', 'png')[number % 3 == 0]}"
        )
    fields = (fs.Field(mean=100, std=50), fs.Field(view=1), fs.Info("folder"))
    augment = [fs.Augment(area=(0.1, 1), crop=size, hflip=True) for size in (32, 16)]
    loader = compare(gpu, fs.Dataset(tmp_path, fields), augment=augment, num_workers=0, device_memory="16MiB")
    assert loader.stats().resident_bytes == sum(3 * height * width for height, width in sizes)
    assert next_epochs_cost(gpu, loader)[0] == 0


def test_a_batch_that_is_far_larger_than_usual_is_made_on_the_host(either_gpu, tmp_path):
    lengths = np.array([1] * 20000 + [10000] * 200)
    paths = save(tmp_path, values((lengths.sum(),), "uint8"))
    dataset = fs.Dataset(paths, fs.Field(first=9), sequences=fs.Sequences(lengths=lengths))
    loader = compare(either_gpu, dataset, 1, batching=fs.Padded(budget=20000), epochs=1)
    assert "1 batches were far larger" in made_on_host(loader)[0]


def test_mixes_of_unlike_files(gpu, tmp_path):
    fields = (fs.Field(mean=1, std=2, dtype="float32"), fs.Info("source"))
    parts = [
        fs.Dataset(save(tmp_path, values((9, 2, 8, 8), dtype), None, dtype), fields)
        for dtype in ("u1", "f2", "f8")
    ]
    compare(gpu, fs.Mix(parts, [1, 2, 3]), augment=fs.Augment(rotate=20, crop=6), epochs=4)


@pytest.mark.parametrize("form", ["npy", "hdf5", "png"])
def test_a_resident_file_that_changes_is_an_error(gpu, tmp_path, form):
    """There are more than the start of a pass looks at."""
    paths = [tmp_path / f"{number:03}.{form}" for number in range(600)]

    def write(path, value):
        array = np.full((1, 4, 4), value, "u1")
        if form == "hdf5":
            with h5py.File(path, "w") as file:
                file.create_dataset("a", data=array, compression="gzip")
        else:
            np.save(path, array) if form == "npy" else Image.fromarray(array[0]).save(path)

    for path in paths:
        write(path, 1)
    loader = compare(gpu, fs.Dataset(paths), 50, num_workers=0)
    assert loader.stats().resident_bytes == 600 * 16
    os.utime(paths[299])
    gpu.fetch(list(loader))
    write(paths[301], 2)
    with pytest.raises(OSError, match=f"301.{form}"):
        list(loader)


def test_edits_between_passes_show(either_gpu, tmp_path):
    array = values((40, 600), "int32")
    mapped = np.load(save(tmp_path, array)[0], mmap_mode="r+")
    zarr_array = zarr.create_array(tmp_path / "a.zarr", data=array, chunks=(8, 600))
    for source, edited in ((array.copy(),) * 2, (mapped, mapped), (tmp_path / "a.zarr", zarr_array)):
        loader = either_gpu.loader(fs.Dataset(source), 8)
        for added in range(3):
            assert np.array_equal(torch.cat(either_gpu.fetch(list(loader))), array + added)
            edited[:] = edited[:] + 1


def test_an_array_that_is_edited_during_a_pass_does_not_fail_the_proof(gpu):
    array = np.zeros((200, 8, 8), "f4")
    for step, _ in enumerate(
        gpu.loader(fs.Dataset(array), 1, augment=fs.Augment(rotate=fs.Range(1, 9, chance=0.1)), seed=0)
    ):
        array[:] = step
    assert step == 199


def test_a_damaged_chunk_fails_only_a_batch_that_needs_it(gpu, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=values((40, 8), "int16"), chunks=(10, 8))
    (tmp_path / "a.zarr/c/3/0").write_bytes(b"not a chunk")
    dataset = fs.Dataset(tmp_path / "a.zarr")
    compare(gpu, torch.utils.data.Subset(dataset, range(30)))
    with pytest.raises(fs.FormatError, match=r"a\.zarr"):
        list(gpu.loader(dataset, 5))


VIEWS = {
    "dense": lambda x: x,
    "sliced": lambda x: x[3:, :, 1::2],
    "permuted": lambda x: x.transpose(2, 3),
    "expanded": lambda x: x[:, :1].expand(-1, 3, -1, -1),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", [torch.uint8, getattr(torch, "uint16", torch.int16), torch.bfloat16])
def test_a_tensor_on_the_gpu_is_read_where_it_is(either_gpu, view, dtype):
    gpu, stored = either_gpu, torch.from_numpy(values((30, 3, 90, 400), "uint8")).to(dtype)
    fields = (fs.Field("x", mean=3, std=2, channels=[2, 0]), fs.Field("y"))
    ours, theirs = (
        fs.Dataset(
            {"x": VIEWS[view](place(stored)), "y": place(torch.arange(len(VIEWS[view](stored))))}, fields
        )
        for place in (gpu.tensor, torch.clone)
    )
    gpu.start_measuring()
    loader = compare(
        gpu, ours, host=theirs, augment=fs.Augment(crop=12, pad=2, rotate=fs.Range(0, 9, chance=0.5))
    )
    assert loader.stats().resident_bytes == 0
    assert loader.stats().sent_bytes < 100 * 1000
    assert gpu.bytes_now_and_at_most()[1] < stored.nbytes / 4
    assert_same_bits(ours[4], theirs[4])
    assert_same_bits(pickle.loads(pickle.dumps(ours))[4], theirs[4])
    assert fs.DataLoader(ours, 5, seed=0).state_dict() == fs.DataLoader(theirs, 5, seed=0).state_dict()


def test_the_host_reads_a_tensor_on_the_gpu_for_all_else(gpu):
    scenes, masks = (
        torch.from_numpy(values((3, 2, 300, 400), "int16")),
        torch.from_numpy(values((3, 300, 400), "uint8")),
    )
    patches = fs.Patches(16, 20, focus=fs.Focus("mask", [7]))
    ours, theirs = (
        fs.Dataset({"x": place(scenes), "mask": place(masks)}, patches=patches)
        for place in (gpu.tensor, torch.clone)
    )
    compare(gpu, ours, host=theirs)
    loaders = [fs.DataLoader(each, 5, seed=0) for each in (ours, theirs)]
    assert_same_bits(*map(list, loaders))
    assert "copied to the host" in loaders[0].explain()
    whole = [fs.statistics(fs.Dataset(place(scenes))) for place in (gpu.tensor, torch.clone)]
    assert np.array_equal(whole[0].mean, whole[1].mean)


def test_a_tensor_on_the_gpu_is_followed_when_it_changes(gpu):
    tensor = gpu.tensor(torch.zeros(20, 3))
    loader = gpu.loader(fs.Dataset(tensor), 5)
    for value, change in enumerate(
        [tensor.zero_, lambda: tensor.add_(1), lambda: tensor.set_(gpu.tensor(tensor + 1))]
    ):
        change()
        assert torch.cat(gpu.fetch(list(loader))).tolist() == [[value] * 3] * 20
    batches = iter(loader)
    gpu.fetch(next(batches))
    tensor.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="resized or freed during a pass"):
        next(batches)


def test_a_late_write_to_a_tensor_shows_in_what_the_host_makes_of_it(gpu):
    tensor, ones, twos = (gpu.tensor(torch.full((40, 3), float(value))) for value in range(3))
    dataset = fs.Dataset(tensor, (fs.Field(), fs.Field(dtype="int64")))
    loader = gpu.loader(dataset, 5)
    gpu.fetch(list(loader))
    with gpu.using(gpu.new_stream()):
        gpu.copy_late(ones, into=tensor)
        assert all((field == 1).all() for batch in gpu.fetch(list(loader)) for field in batch)
        gpu.copy_late(twos, into=tensor)
        assert all((field == 2).all() for field in dataset[7])
