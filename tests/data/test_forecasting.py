"""Static fields and drawn steps, against NumPy and xarray."""

import json
import pickle
import re

import h5py
import numpy as np
import pytest
import torch
import xarray as xr
from torch.utils.data import ConcatDataset, Subset

import fastshard as fs
from fastshard._tools import cli
from shards import assert_same, pictures, ranks, save

AXES = ("time", "y", "x")


def samples(data, batch_size=5, **options):
    return [sample for batch in fs.DataLoader(data, batch_size, **options) for sample in zip(*batch)]


@pytest.fixture(scope="module", params=["nc", "zarr"])
def years(request, tmp_path_factory):
    """Packed, compressed and plain variables, and terrain that differs from file to file."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("years")
    paths = [folder / f"{year}.{request.param}" for year in (2020, 2021)]
    for path, frames in zip(paths, (12, 9)):
        data = xr.Dataset({name: (AXES, rng.normal(size=(frames, 12, 16)).astype("f4")) for name in "tuv"})
        data["z"] = (AXES[1:], rng.normal(size=(12, 16)).astype("f4"))
        data["land"] = (AXES[1:], rng.integers(2, size=(12, 16), dtype="i1"))
        packed = {"dtype": "int16", "scale_factor": np.float32(0.01), "_FillValue": -32767}
        if request.param == "nc":
            chunked = {"zlib": True, "chunksizes": (2, 5, 16)}
            data.to_netcdf(path, encoding={"t": packed, "u": chunked, "z": {**packed, "zlib": True}})
        else:
            encoding = {"t": packed, "u": {"chunks": (2, 5, 16)}, "z": {**packed, "chunks": (5, 7)}}
            data.to_zarr(path, encoding=encoding, consolidated=False, zarr_format=2)
    engine = {"engine": "zarr", "consolidated": False} if request.param == "zarr" else {}
    return paths, [xr.load_dataset(path, **engine) for path in paths]


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("block_size", [None, 64])
def test_pairs_with_a_drawn_lead_are_xarrays(years, io, block_size):
    paths, opened = years
    fields = [fs.Field(list("tuv"), steps=steps) for steps in ([0, 1], fs.Range(2, 5))]
    fields += [fs.Field(["z", "land"], static=True), fs.Info("step"), fs.Info("place")]
    data = pickle.loads(pickle.dumps(fs.Dataset(paths, fields, window=6, io=io)))
    found = samples(data, shuffle=True, block_size=block_size, seed=1)
    assert len(found) == 7 + 4
    for now, later, fixed, step, (file, row) in [*found, data[0], data[-1]]:
        frames = opened[file][list("tuv")].to_array().transpose("time", ...).to_numpy().astype("f4")
        np.testing.assert_array_equal(now, frames[row : row + 2])
        np.testing.assert_array_equal(later, frames[row + step])
        np.testing.assert_array_equal(fixed, opened[file][["z", "land"]].to_array().astype("f4"))


def test_statistics_of_static_arrays_alone_count_each_file_once(years):
    paths, opened = years
    stats = fs.statistics(fs.Dataset(paths, fs.Field(["z", "land"], static=True)))
    expected = np.stack([each[["z", "land"]].to_array() for each in opened])
    np.testing.assert_allclose(stats.mean, expected.mean((0, 2, 3), dtype=float), atol=1e-7)
    assert stats.count.tolist() == [2 * 12 * 16] * 2


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("files", [1, 3])
@pytest.mark.parametrize("stored", ["npy", "fortran", "npz", "memory", "hdf5"])
def test_a_static_array_is_cut_and_turned_as_if_each_row_had_it(tmp_path, io, files, stored):
    counts, rows = [5, 3, 4], pictures(12, (1, 14, 18))
    terrain = np.random.default_rng(0).random((files, 2, 14, 18), np.float32)
    source = [tmp_path / f"z{n}.{stored if stored in ('npz', 'hdf5') else 'npy'}" for n in range(files)]
    for path, each in zip(source, terrain):
        if stored == "hdf5":
            with h5py.File(path, "w") as file:
                file.create_dataset("z", data=each, chunks=(1, 8, 8), compression=1)
        else:
            write = np.savez_compressed if stored == "npz" else np.save
            write(path, np.asfortranarray(each) if stored == "fortran" else each)
    frames = save(tmp_path, rows, counts)
    repeated = np.repeat(terrain, counts if files > 1 else 12, 0)
    augment = fs.Augment(hflip=True, rot90=True, crop=8, pad=1, rotate=fs.Range(-40, 40, chance=0.5))
    for patches in (None, fs.Patches(9, 20), fs.Tiles(10, edge="pad")):
        found = []
        for z, options in (
            (list(terrain) if stored == "memory" else source, {"static": True}),
            (repeated, {"steps": 0}),
        ):
            fields = fs.Field("z", vectors=fs.Vector(0, 1), **options), fs.Field("x"), fs.Info("place")
            data = fs.Dataset({"z": z, "x": frames}, fields, window=2, patches=patches, layout="CHW", io=io)
            found.append([sample[:2] for sample in samples(data, shuffle=True, seed=0, augment=augment)])
        assert_same(*found)


def test_a_static_array_keeps_its_axes_whatever_the_sample_axis():
    frames, z = np.arange(120.0).reshape(4, 5, 6), np.arange(20.0).reshape(4, 5)
    fields = fs.Field("x"), fs.Field("z", static=True)
    for sample_axis, count in ((-1, 6), (1, 5), (None, 1)):
        data = fs.Dataset({"x": frames, "z": z}, fields, sample_axis=sample_axis)
        assert len(data) == count
        np.testing.assert_array_equal(data[-1][1], z)


def test_a_static_arrays_files_end_no_window():
    # Taken as rows, it would have as many as x, with a file's end after the fourth.
    source = {"x": [np.zeros(6), np.zeros(2)], "z": [np.zeros((4, 4)), np.ones((4, 4))]}
    data = fs.Dataset(source, (fs.Field("x"), fs.Field("z", static=True)), window=2)
    assert [z[0, 0].item() for _, z in data] == [0] * 5 + [1]


def test_trajectories_of_different_sizes_have_a_static_array_each():
    runs = [pictures(2, (7, 5, 6)), pictures(1, (9, 8, 4))]
    walls = [np.arange(30).reshape(5, 6), -np.arange(32).reshape(8, 4)]
    fields = fs.Field("x"), fs.Field("wall", static=True), fs.Info("place")
    options = {"layout": {"x": "THW"}, "patches": fs.Tiles({"T": 3, "H": 4, "W": 4})}
    found = samples(fs.Dataset({"x": runs, "wall": walls}, fields, **options))
    assert {place[0].item() for *_, place in found} == {0, 1, 2}
    for _, wall, (scene, _, y, x) in found:
        np.testing.assert_array_equal(wall, walls[scene // 2][y : y + 4, x : x + 4])


def test_patches_can_avoid_what_a_static_mask_marks(tmp_path):
    land = np.zeros((2, 12, 12), np.uint8)
    land[0, :, 6:] = land[1, 6:] = 1
    masks = [tmp_path / f"land{n}.npy" for n in range(2)]
    for path, mask in zip(masks, land):
        np.save(path, mask)
    source = {"x": save(tmp_path, pictures(7, (12, 12)), [3, 4]), "land": masks}
    fields = fs.Field("x"), fs.Field("land", static=True), fs.Info("place")
    found = samples(fs.Dataset(source, fields, window=2, patches=fs.Tiles(6, avoid=[fs.Avoid("land", [1])])))
    assert [place.tolist() for *_, place in found] == [
        [scene, *origin] for scene in range(5) for origin in ((0, 0), (6, 0) if scene < 2 else (0, 6))
    ]


def test_static_files_whose_names_do_not_go_with_the_others_are_refused(tmp_path):
    for name in ("x_oslo", "x_paris", "x_rome", "z_paris", "z_rome", "z_wien"):
        np.save(tmp_path / name, np.zeros((3 if name[0] == "x" else 4, 4)))
    with pytest.raises(fs.FormatError, match=r"x_oslo.npy with .*z_paris.npy"):
        fs.Dataset({key: tmp_path / f"{key}_*" for key in "xz"}, (fs.Field("x"), fs.Field("z", static=True)))


def test_preview_draws_a_static_array(years, tmp_path, capsys):
    words = ["--array", "t", "--array", "z", "--field", "z:static=True", "-o", str(tmp_path / "sheet.png")]
    assert cli.main(["preview", *map(str, years[0]), *words, "--json"]) == 0
    assert {line.split()[0].split("[")[0] for line in json.loads(capsys.readouterr().out)["lines"]} == {
        "t",
        "z",
    }


def leads(rows=4000, **options):
    fields = [fs.Field(steps=fs.Range(*ends)) for ends in ((1, 4), (1, 4), (-4, -1), (0, 3))]
    return fs.Dataset(np.arange(rows), (*fields, fs.Info("step"), fs.Index()), window=5, **options)


def test_equal_ranges_share_a_draw_and_others_are_independent():
    *values, steps, rows = next(iter(fs.DataLoader(leads(), 4000, seed=0)))
    assert_same(torch.stack(values, 1) - rows[:, None], steps[:, [0, 0, 0, 1]])
    counts = np.bincount(4 * (steps[:, 0] - 1) + steps[:, 1])
    assert len(counts) == 16
    assert abs(counts - 250).max() < 60


def test_draws_are_those_of_saved_states():
    assert leads()[list(range(8))][-2][:, 0].tolist() == [3, 2, 4, 2, 1, 3, 2, 1]


def test_a_step_depends_on_seed_epoch_and_sample_alone():
    data = leads(64)

    def drawn(loaders):
        batches = [batch for loader in loaders for batch in loader]
        return {row: step for *_, steps, rows in batches for step, row in zip(steps.tolist(), rows.tolist())}

    first = drawn(ranks(data, 1, batch_size=6, seed=0))
    assert first == {row: data[row][-2].tolist() for row in range(60)}
    assert first == drawn(ranks(data, 3, batch_size=4, seed=0, shuffle=True, block_size=30))
    nested = ConcatDataset([Subset(data, range(59, -1, -1))])
    assert first == drawn(ranks(nested, 1, batch_size=6, seed=0))
    assert first != drawn(ranks(data, 1, batch_size=6, seed=1))

    (loader,) = ranks(data, 1, batch_size=6, seed=0, shuffle=True)
    loader.set_epoch(1)
    second = drawn([loader])
    assert second != first
    loader.set_epoch(1)
    stream = iter(loader)
    before = drawn([[next(stream), next(stream)]])
    resumed = ranks(pickle.loads(pickle.dumps(data)), 2, batch_size=4, seed=0, shuffle=True)
    for each in resumed:
        each.load_state_dict(loader.state_dict())
    assert {**before, **drawn(resumed)} == second


@pytest.mark.parametrize("block_size", [None, 64])
def test_only_the_drawn_frames_are_read(tmp_path, block_size):
    frames = pictures(200, (32, 32))
    source = {name: save(tmp_path, frames, prefix=name) for name in "ab"}
    fields = [fs.Field(["a", "b"], steps=steps) for steps in (0, fs.Range(1, 99))]
    data = fs.Dataset(source, (*fields, fs.Info("step"), fs.Index()), window=100, stride=10, io="pread")
    loader = fs.DataLoader(data, 4, shuffle=True, block_size=block_size, num_workers=0)
    for _, later, steps, windows in loader:
        np.testing.assert_array_equal(later[:, 1], frames[(10 * windows + steps).numpy()])
    assert 0 < loader.stats().bytes_read <= len(data) * 4 * frames[0].nbytes


def test_training_by_index_warns_that_the_step_stays():
    data = leads(7)
    with pytest.warns(UserWarning, match="same step in every epoch"):
        data[[0, 1, 2, 0]]


@pytest.mark.parametrize(
    ("fields", "window", "message"),
    [
        (
            lambda: fs.Field("x", steps=fs.Range(1, 3)),
            3,
            "includes its ends.*window=3 step 3 is out of range",
        ),
        (lambda: fs.Field("x", steps=fs.Range(-1, 1)), 3, "from 2 down to 1"),
        (lambda: fs.Field("x", steps=fs.Range(0, 1)), None, "window="),
        (lambda: fs.Field("x", steps=fs.Range(0.5, 1)), 3, "whole steps"),
        (lambda: fs.Field("x", steps=fs.Range(0, 1, chance=0.5)), 3, "chance"),
        (lambda: fs.Field("x", channels=fs.Range(0, 1)), 3, "channels"),
        (lambda: [fs.Field("x"), fs.Info("step")], 3, "none does"),
        (lambda: [fs.Field("x"), fs.Field("z")], None, "static=True"),
        (lambda: [fs.Field("x"), fs.Field("z", static=True, steps=0)], 3, "no steps"),
        (lambda: [fs.Field("x"), fs.Field("x", static=True)], None, "static in one field"),
        (lambda: [fs.Field("x"), fs.Field("three", static=True)], None, "in 3 files, and 'x' has rows in 2"),
        (
            lambda: [fs.Field("x"), fs.Field("uneven", static=True)],
            None,
            r"\(4, 4\) in sample 0.*\(3, 4\) in sample 5",
        ),
        (lambda: fs.Field("z", static=True), 2, "all fields are static"),
    ],
)
def test_what_cannot_work_is_refused(fields, window, message):
    z = np.zeros((4, 4))
    source = {"x": [np.zeros((5, 4, 4))] * 2, "z": z, "three": [z] * 3, "uneven": [z, z[1:]]}
    with pytest.raises((TypeError, ValueError), match=message):
        fs.DataLoader(fs.Dataset(source, fields(), window=window), 2)


@pytest.mark.filterwarnings("error")
def test_chunks_that_two_fields_read_count_once_in_the_memory_plan(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=np.zeros((64, 128, 128), "f4"), chunks=(4, 128, 128), compression=1)

    def planned(*steps):
        data = fs.Dataset(tmp_path / "a.h5", [fs.Field("x", steps=each) for each in steps], window=9)
        text = fs.DataLoader(data, 2, shuffle=True, num_workers=0).explain()
        return float(re.search(r"([\d.]+) MiB of chunks", text)[1])

    # The decoded chunks, and at most as much again in stored ones that are read ahead.
    assert planned(0, fs.Range(1, 8)) < planned(0) + 5


def test_trajectories_are_cut_as_the_message_says():
    runs = np.arange(3 * 7 * 4).reshape(3, 7, 2, 2)
    with pytest.raises(ValueError, match=r"whole trajectory.*Tiles\(\{'T': n\}, stride=1\)"):
        fs.Dataset(runs, fs.Field(steps=slice(0, 4)), layout="THW")
    clips = fs.Dataset(runs, layout="THW", patches=fs.Tiles({"T": 5}, stride=1))
    assert clips[range(9)].tolist() == [run[at : at + 5].tolist() for run in runs for at in range(3)]
    assert fs.Dataset(runs, fs.Field(take={"T": slice(4)}), layout="THW")[1].tolist() == runs[1, :4].tolist()
