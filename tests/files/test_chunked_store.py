"""What a loader does with chunks: sharing, memory and order, and all that works on other files."""

import itertools
import os
import pickle
import time
import warnings
from contextlib import closing

import h5py
import numpy as np
import pytest
import tifffile
import torch
import zarr

import fastshard as fs
from damaged_files import survives, write_files
from fastshard._files.formats import cache, list_arrays, opening
from shards import assert_same, flat, indices, ranks, run_script, save
from stored_arrays import assert_equal, read_all

VALUES = np.arange(1024 * 2 * 32 * 32, dtype="f4").reshape(1024, 2, 32, 32)  # 8 MiB.
TIGHT = VALUES.nbytes // 3


def write(path, values=VALUES, chunks=(32, 1, 8, 8)):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, chunks=chunks, compression="lzf")
    return fs.Dataset(path, (fs.Field(), fs.Index()))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write(tmp_path_factory.mktemp("chunked") / "a.h5")


def decoded_per_byte(dataset, epochs=1, **options):
    with closing(fs.DataLoader(dataset, 4, prefetch_factor=1, **options)) as loader:
        for epoch in range(epochs):
            loader.set_epoch(epoch)
            for values, index in loader:
                assert np.array_equal(values, VALUES[index])
        native = loader._per_process._native.loader
        counters = native.counters()
        assert counters["peak_memory_bytes"] <= counters["memory_limit_bytes"]
        return native.decoding()["bytes"] / VALUES.nbytes


@pytest.mark.filterwarnings("error")
def test_each_chunk_is_decoded_once_while_it_is_needed(dataset):
    assert decoded_per_byte(dataset, epochs=2, shuffle=True, num_workers=2) == 1
    assert decoded_per_byte(dataset, memory=TIGHT, num_workers=0) == 1
    for block_size in (16, 128):
        assert (
            decoded_per_byte(dataset, shuffle=True, block_size=block_size, memory=TIGHT, num_workers=0) == 1
        )


def test_a_full_shuffle_warns_of_what_it_will_decode(dataset):
    with pytest.warns(UserWarning, match="decode about .* times as much.*block_size=") as caught:
        found = decoded_per_byte(dataset, shuffle=True, memory=TIGHT, num_workers=0)
    assert found == pytest.approx(int(str(caught[0].message).split()[5]), rel=0.2)


def test_a_chunk_larger_than_memory_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"a\.h5 must be inflated in memory.*of chunks.*reshard"):
        list(fs.DataLoader(write(tmp_path / "a.h5", chunks=VALUES.shape), memory=TIGHT))


@pytest.mark.parametrize("memory", [20 << 20, None])
def test_large_samples_in_small_batches(tmp_path, memory):
    values = VALUES.reshape(8, 4, 256, 256)
    dataset = write(tmp_path / "a.h5", values, (1, 1, 256, 256))
    for shuffle in (False, True):
        assert_equal(read_all(dataset, batch_size=1, shuffle=shuffle, memory=memory), values)


def test_threads_share_a_sample_of_several_chunked_arrays(tmp_path):
    rng = np.random.default_rng(0)
    arrays = {
        "x": rng.random((3, 3, 45, 70, 70), "f4"),
        "y": rng.integers(999, size=(3, 1, 45, 70, 70), dtype="i2"),
    }
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=arrays["x"], chunks=(2, 2, 8, 16, 32), compression="lzf")
        file.create_dataset("y", data=arrays["y"], chunks=(1, 1, 45, 70, 70), dtype=">i2", compression=1)
    fields = (fs.Field("x", channels=[2, 0]), fs.Field("y"), fs.Field("x", channels=[1], mean=1, std=2))
    augment = fs.Augment(hflip=True, pad=(2, 5, 5), crop=(44, 72, 72))
    plain, chunked = (
        [
            tensor
            for batch in fs.DataLoader(
                fs.Dataset(source, fields), 1, seed=1, augment=augment, num_workers=threads
            )
            for tensor in batch
        ]
        for source, threads in ((arrays, 0), (tmp_path / "a.h5", 5))
    )
    assert len(chunked) == 9
    assert all(map(torch.equal, plain, chunked))


def test_augmentation_and_statistics_are_those_of_npy(dataset, tmp_path):
    plain = fs.Dataset(save(tmp_path, VALUES), (fs.Field(), fs.Index()))
    options = {"batch_size": 64, "shuffle": True, "seed": 3, "augment": fs.Augment(rot90=True, crop=20)}
    assert_same(list(fs.DataLoader(dataset, **options)), list(fs.DataLoader(plain, **options)))
    chunked, flat_file = (fs.statistics(fs.Dataset(each.files, fs.Field())) for each in (dataset, plain))
    assert_equal(chunked.mean, flat_file.mean)


def test_block_shuffle_resumes_on_other_ranks(dataset):
    options = {"batch_size": 8, "shuffle": True, "seed": 1, "block_size": 256}
    before = ranks(dataset, 2, **options)
    seen = flat([indices(loader, 11) for loader in before])
    for loader in ranks(pickle.loads(pickle.dumps(dataset)), 3, **options):
        loader.load_state_dict(before[0].state_dict())
        seen += flat(indices(loader))
    assert sorted(seen) == list(range(len(VALUES)))


def test_forked_workers(dataset):
    dataset[0]
    batches = torch.utils.data.DataLoader(dataset, 64, num_workers=2, multiprocessing_context="fork")
    assert_equal(torch.cat([values for values, _ in batches]), VALUES)


def test_a_zarr_store_is_staged(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=VALUES[:8], chunks=(2, 1, 32, 32))
    dataset = fs.Dataset(tmp_path / "a.zarr", (fs.Field(), fs.Index()), stage=tmp_path / "stage")
    deadline = time.monotonic() + 60
    while not (progress := dataset._samples.native.stage_progress())["finished"]:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert progress["staged_files"] == progress["files"] == 9
    with closing(fs.DataLoader(dataset, 8)) as loader:
        assert_equal(next(iter(loader))[0], VALUES[:8])
        assert loader._per_process._native.loader.counters()["staged_bytes_read"] > 0


def test_kept_chunks_are_not_served_from_a_changed_file(tmp_path):
    dataset = write(tmp_path / "a.h5", VALUES[:64])
    loader = fs.DataLoader(dataset, 8, shuffle=True, num_workers=0)
    list(loader), dataset[0]
    with open(tmp_path / "a.h5", "ab") as file:
        file.write(b"more")
    loader.set_epoch(5)
    for read in (lambda: list(loader), lambda: dataset[0]):
        with pytest.raises(OSError, match=r"a\.h5 grew"):
            read()


def test_descriptions_are_cached_until_a_file_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTSHARD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_WORTH_SECONDS", 0)
    paths = [tmp_path / f"{i}.nc" for i in range(70)]
    for i, path in enumerate(paths):
        with h5py.File(path, "w") as file:
            stored = file.create_dataset("x", (2, 3), "i2", chunks=(1, 3), compression="gzip", fillvalue=-1)
            stored[1], stored.attrs["_FillValue"], stored.attrs["scale_factor"] = i, -1, 0.5
    described, describe = [], opening._describe_file
    monkeypatch.setattr(opening, "_describe_file", lambda *given: described.append(1) or describe(*given))

    def files_described():
        described.clear()
        values = read_all(fs.Dataset(paths, (fs.Field(), fs.Index())), batch_size=64)
        assert_equal(values[:, 0], np.array([[np.nan, i / 2] for i in range(70)], "f4").ravel())
        return len(described)

    assert (files_described(), files_described()) == (70, 0)
    (entry,) = (tmp_path / "cache/descriptions").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert (files_described(), files_described()) == (70, 0)
    os.utime(paths[5], (1, 1))
    assert files_described() == 70


def test_arrays_are_listed_with_their_chunks(dataset):
    assert dataset.arrays == [("x", "float32", VALUES.shape, (32, 1, 8, 8))]
    (summary,) = list_arrays(dataset.files[0])
    assert (summary.codecs, summary.missing_chunks, summary.problem) == (("lzf",), 0, "")


def test_other_formats_need_no_library_until_they_are_opened(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=np.arange(4))
    script = """
        import sys
        from fastshard._data.samples import Samples
        assert Samples(sys.argv[1]).read([3])[0].tolist() == [3]
        assert not {"h5py", "tifffile", "nibabel", "zarr", "blosc2", "torch"} & set(sys.modules)
    """
    run_script(script, tmp_path / "a.zarr")


def test_damaged_metadata_is_read_or_refused(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = itertools.product(write_files(tmp_path), range(60))
        outcomes = [survives(*files, seed) for files, seed in cases]
    assert 0 < sum(outcomes) < len(outcomes)


def test_patches_of_scenes_are_those_of_npy(tmp_path):
    rng = np.random.default_rng(0)
    for i, shape in enumerate([(50, 70), (90, 33), (10, 40)]):
        scene = {"image": rng.random((3, *shape), "f4"), "mask": rng.integers(0, 200, (1, *shape), "u1")}
        for name, values in scene.items():
            np.save(tmp_path / f"{name}{i}.npy", values)
            options = {"tile": (16, 32), "compression": "zlib", "photometric": "minisblack"}
            bands = {"planarconfig": "contig"} if name == "image" else {}
            tifffile.imwrite(
                tmp_path / f"{name}{i}.tif", values.transpose(1, 2, 0).squeeze(), **options, **bands
            )

    def batches(suffix, patches):
        source = {name: tmp_path / f"{name}*.{suffix}" for name in ("image", "mask")}
        dataset = fs.Dataset(source, fs.Field("image", pad="reflect"), sample_axis=None, patches=patches)
        return list(fs.DataLoader(dataset, 8, shuffle=True, seed=0, block_size=16, augment="d4"))

    for patches in fs.Tiles(24, edge="pad"), fs.Patches(24, 40, focus=fs.Focus("mask", [7])):
        assert_same(batches("tif", patches), batches("npy", patches))


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_scan_sees_values_that_changed_without_any_metadata(tmp_path, monkeypatch, in_memory):
    monkeypatch.setenv("FASTSHARD_CACHE", str(tmp_path / "cache"))
    values = np.ones((1, 8, 8), "u1")
    array = values if in_memory else zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(1, 4, 4))
    for tiles in (4, 3):
        time.sleep(0.02)
        source = values if in_memory else tmp_path / "a.zarr"
        assert len(fs.Dataset(source, patches=fs.Tiles(4, avoid=fs.Avoid(None, [9])))) == tiles
        array[0, 0, 0] = 9
