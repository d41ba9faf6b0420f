"""HDF5 and Zarr groups as files, against h5py and the arrays that were written."""

import pickle

import h5py
import numpy as np
import pytest
import zarr

import fastshard as fs
from archived import whole
from stored_arrays import assert_equal

LENGTHS = [5, 3, 9, 1, 4, 4, 7, 2, 6, 8, 3, 5]


def episodes(root, **options):
    """Returns each episode's pictures and actions."""
    rng, found = np.random.default_rng(0), []
    for n, length in enumerate(LENGTHS):
        own = {
            "obs/image": rng.integers(255, size=(length, 4, 6), dtype="u1"),
            "actions": rng.random((length, 2)),
        }
        group = root.create_group(f"data/demo_{n}")
        for name, data in own.items():
            (group.create_array if hasattr(group, "create_array") else group.create_dataset)(
                name, data=data, **options
            )
        found.append(own)
    return found


@pytest.fixture(params=["contiguous", "gzip", "zarr", "zip"])
def demos(request, tmp_path):
    if request.param == "zarr":
        return tmp_path / "d.zarr", episodes(zarr.create_group(tmp_path / "d.zarr"))
    if request.param == "zip":
        with zarr.storage.ZipStore(tmp_path / "d.zip", mode="w") as store:
            return tmp_path / "d.zip", episodes(zarr.create_group(store))
    with h5py.File(tmp_path / "d.hdf5", "w") as file:
        return tmp_path / "d.hdf5", episodes(
            file, **({"compression": "gzip"} if request.param == "gzip" else {})
        )


def test_groups_are_files_samples_and_episodes(demos):
    path, written = demos
    source = f"{path}/data/demo_*"
    joined = {name: np.concatenate([each[name] for each in written]) for name in written[0]}
    dataset = pickle.loads(pickle.dumps(fs.Dataset(source)))
    assert dataset.files == [f"{path}/data/demo_{n}" for n in range(12)]
    found = whole(dataset)
    assert found.keys() == joined.keys()
    for name, data in joined.items():
        assert_equal(found[name], data)
    windows, places = whole(fs.Dataset(source, (fs.Field("obs/image"), fs.Info("place")), window=4))
    assert places.tolist() == [[n, at] for n, length in enumerate(LENGTHS) for at in range(length - 3)]
    assert_equal(windows, np.stack([written[n]["obs/image"][at : at + 4] for n, at in places.tolist()]))
    for options in ({"sample_axis": None}, {"sequences": fs.Sequences()}):
        entire = fs.Dataset(source, fs.Field("actions"), **options)
        assert [entire[n].tolist() for n in range(len(entire))] == [
            each["actions"].tolist() for each in written
        ]
    apart = fs.Dataset(
        {"x": f"{source}/obs/image", "y": [f"{path}/data/demo_{n}/actions" for n in range(12)][::-1]}
    )
    assert_equal(whole(apart)["x"], np.concatenate([each["obs/image"] for each in written[::-1]]))


@pytest.mark.parametrize("user_block", [0, 512])
def test_groups_that_are_stored_unlike_the_first(tmp_path, user_block):
    data = np.arange(12.0).reshape(4, 3)
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["padding"], file["g/x"] = np.zeros(99), data + 50
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=user_block) as file:
        file["g0/x"], file["g1/x"], file["g2/x"] = data, data[:2] + 1, (data + 2).astype(">f8")
        file.create_dataset("g3/x", data=data + 3, chunks=(2, 2))
        file.create_dataset("g4/x", (4, 3), "f8", fillvalue=4)
        file["g5/x"], file["g6"] = data[:0], h5py.ExternalLink("other.h5", "/g")
        file["g7"], file["g8/x"], file["g9/x"] = h5py.SoftLink("/g1"), data + 8, data + 9
        file["g8/x"].attrs["note"] = "any"
    with h5py.File(tmp_path / "a.h5") as file:
        expected = np.concatenate([file[f"g{n}/x"][:] for n in range(10)])
    assert_equal(whole(fs.Dataset(f"{tmp_path}/a.h5/g*", fs.Field("x"))), expected)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_chunked_groups_that_are_stored_unlike_the_first(tmp_path, libver):
    data = np.random.default_rng(0).integers(4, size=(6, 5, 4), dtype="i2")
    usual = {"chunks": (2, 2, 4), "compression": "gzip", "shuffle": True}
    changes = [
        {},
        {},
        {"chunks": (5, 5, 3)},
        {"shuffle": False},
        {"compression": "lzf"},
        {"fletcher32": True},
    ]
    changes += [
        {"maxshape": (None, 5, 4)},
        {"maxshape": (6, None, 4)},
        {"maxshape": (9, 9, 9)},
        {"dtype": ">i2"},
    ]
    with h5py.File(tmp_path / "a.h5", "w", libver=libver) as file:
        for n, change in enumerate(changes):
            file.create_dataset(f"g{n}/x", data=data + n, **usual | change)
        file.create_dataset("g10/x", data.shape, "i2", fillvalue=7, **usual)[:2] = 1
        file["g11/x"] = data
        unfiltered = file.create_dataset("g12/x", data=data, **usual)
        unfiltered.id.write_direct_chunk((0, 0, 0), np.arange(16, dtype="i2").tobytes(), filter_mask=3)
    with h5py.File(tmp_path / "a.h5") as file:
        expected = np.concatenate([file[f"g{n}/x"][:] for n in range(13)])
    assert_equal(whole(fs.Dataset(f"{tmp_path}/a.h5/g*", fs.Field("x"))), expected)


def test_patterns_reach_datasets_at_any_depth_in_several_files(tmp_path):
    for at in (0, 4):
        with h5py.File(tmp_path / f"{at}.h5", "w") as file:
            file["a/x"], file["a/b/x"], file["c10/x"], file["c2/x"] = at, at + 1, at + 3, at + 2
            file["a/b/circle"] = h5py.SoftLink("/a")
    for pattern, expected in {"**/x": [0, 1, 2, 3], "c*/x": [2, 3], "a/**": [1, 0], "a/x": [0]}.items():
        found = whole(fs.Dataset(f"{tmp_path}/*.h5/{pattern}", sample_axis=None))
        assert found.tolist() == expected + [n + 4 for n in expected]


def test_errors_name_the_group(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        for n in range(3):
            file[f"data/g{n}/x"], file[f"data/g{n}/y"] = np.ones(3), np.ones((3, 2) if n == 2 else 3)
        del file["data/g1/x"]
    with pytest.raises(fs.FormatError, match=r"a.h5/data/g1 has no array 'x', but .*a.h5/data/g0 has"):
        fs.Dataset(f"{path}/data/g*", fs.Field("x"))
    with pytest.raises(
        fs.FormatError, match=r"a.h5/data/g2.* has float64 rows of shape \(2,\), but .*a.h5/data/g0 has"
    ):
        fs.Dataset(f"{path}/data/g*", fs.Field("y"))
    with pytest.raises(ValueError, match=r"'z' is named, but .*a.h5/data/g0 has only 'x', 'y'"):
        fs.Dataset(f"{path}/data/g*", fs.Field("z"))
    with pytest.raises(FileNotFoundError, match=r"no groups or arrays match .* has data/g0, data/g1"):
        fs.Dataset(f"{path}/data/demo_*")


def test_states_and_scans_tell_the_groups_of_one_file_apart(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        for name, at in (("train", 3), ("valid", 20)):
            file.create_dataset(f"{name}/x", (1, 24, 24), "u1", chunks=(1, 8, 8))[0, at, at] = 1
    loaders = []
    for name in ("train", "valid"):
        patches = fs.Patches(4, 16, focus=fs.Focus("x", 1, share=1))
        loaders.append(
            fs.DataLoader(fs.Dataset(f"{path}/{name}", fs.Field("x"), layout="HW", patches=patches), 8)
        )
        assert next(iter(loaders[-1])).sum() == 8
    with pytest.raises(ValueError, match="state"):
        loaders[1].load_state_dict(loaders[0].state_dict())
