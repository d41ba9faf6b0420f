"""A state or a pickle fits the data that it was made of, and no other."""

import itertools
import json
import pickle
import shutil
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import zarr
from torch.utils.data import ConcatDataset, StackDataset, Subset

import fastshard as fs
from declaring import backwards, cube, save
from fastshard._data.samples import Samples
from fastshard._files.formats.declared import Values
from fastshard._files.packing_digest import _encoded_packing
from wrappers import Holding

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def state_after(loader, steps=1):
    list(itertools.islice(loader, steps))
    return json.loads(json.dumps(loader.state_dict()))


def variables(path, names):
    if not path.exists():
        with h5py.File(path, "w") as file:
            file.create_dataset("narrow", data=np.ones((1024, 2), "f4"), chunks=(1, 2), compression="gzip")
            file.create_dataset("wide", data=np.ones((1024, 4), "f4"), chunks=(32, 4), compression="gzip")
    return fs.Dataset(path, (fs.Info("place"), *map(fs.Field, names)))


def rows_in(batches):
    return [row for batch in batches for row in batch[0][:, 1].tolist()]


@pytest.mark.parametrize("nest", [lambda data: data, lambda data: fs.Mix([data], length=700)])
@pytest.mark.parametrize("names", list(itertools.permutations([["narrow"], ["narrow", "wide"]])))
def test_a_resume_with_other_fields_keeps_the_blocks(tmp_path, names, nest):
    first, second = (
        fs.DataLoader(nest(variables(tmp_path / "a.h5", each)), 16, True, block_size=128, seed=0)
        for each in names
    )
    list(second)
    batches = iter(first)
    second.load_state_dict(state_after(first, 0) | {"history": [[1, 16, "exact", 20]]})
    rest = rows_in(batches)[20 * 16 :]
    copied = pickle.loads(pickle.dumps(second))
    assert rows_in(second) == rows_in(copied) == rest
    assert rows_in(second) == rows_in(first)


@pytest.mark.parametrize(("nest", "steps"), [(lambda data: data, 1), (lambda data: fs.Mix([data]), None)])
def test_an_iterable_dataset_refuses_other_blocks(tmp_path, nest, steps):
    first, second = (
        fs.IterableDataset(
            nest(variables(tmp_path / "a.h5", [name])), 16, shuffle=True, block_size=128, seed=0
        )
        for name in ("narrow", "wide")
    )
    with pytest.raises(ValueError, match="other fields were read"):
        second.load_state_dict(state_after(first, steps))


def write_zarr(folder, value, version=2, **options):
    attributes = {"_ARRAY_DIMENSIONS": ["t", "x"], "scale_factor": 0.5}
    options |= {"compressors": None, "zarr_format": version, "attributes": attributes, "overwrite": True}
    zarr.create_array(folder / "a.zarr", shape=(20, 4), chunks=(5, 4), dtype="i2", **options)[:] = value
    return folder / "a.zarr"


def write_hdf5(folder, value, name="a.h5"):
    with h5py.File(folder / name, "w", libver="earliest") as file:
        file.attrs["history"] = np.zeros(5000, "u1")  # So that the values lie beyond the first 4 KiB.
        file.create_dataset("x", data=np.full((20, 4), value, "i2"), chunks=(5, 4), track_times=False)
    return folder / name


def write_virtual(folder, value):
    write_hdf5(folder, value, "part.h5")
    layout = h5py.VirtualLayout((20, 4), "i2")
    layout[:] = h5py.VirtualSource("part.h5", "x", (20, 4))
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    return folder / "a.h5"


def write_sharded(folder, value):
    return write_zarr(folder, value, 3, shards=(10, 4))


@pytest.mark.parametrize("write", [write_zarr, write_sharded, write_hdf5, write_virtual])
def test_other_values_under_the_same_metadata_are_other_data(tmp_path, write):
    (folder := tmp_path / "first").mkdir()
    path = write(folder, 1)
    loader = fs.DataLoader(fs.Dataset(path), 2)
    state, pickled = state_after(loader), pickle.dumps(loader.dataset)
    shutil.copytree(folder, tmp_path / "moved")
    fs.DataLoader(fs.Dataset(tmp_path / "moved" / path.name), 2).load_state_dict(state)
    pickle.loads(pickled)[0]
    write(folder, 2)
    with pytest.raises(ValueError, match="belongs to other data"):
        fs.DataLoader(fs.Dataset(path), 2).load_state_dict(state)
    with pytest.raises(OSError, match="has changed since the dataset was made"):
        pickle.loads(pickled)[0]


def test_another_scale_is_other_data(tmp_path):
    loader = fs.DataLoader(fs.Dataset(path := write_zarr(tmp_path, 1)), 2)
    state, pickled = state_after(loader), pickle.dumps(loader.dataset)
    fs.DataLoader(fs.Dataset(path, unpack=False), 2).load_state_dict(state)
    zarr.open_array(path, mode="r+").attrs["scale_factor"] = 5.0
    with pytest.raises(ValueError, match="the packing differs"):
        fs.DataLoader(fs.Dataset(path), 2).load_state_dict(state)
    with pytest.raises(OSError, match="has changed"):
        pickle.loads(pickled)[0]


def mixed(*arrays):
    return fs.DataLoader(fs.Mix([fs.Dataset(array) for array in arrays]), 4, True, seed=1)


@pytest.mark.parametrize("width", [1, 5000])
def test_arrays_in_memory_are_known_by_their_values(width):
    first, second, third = np.random.default_rng(0).random((3, 20, width))
    state = state_after(mixed(first, second))
    mixed(torch.tensor(first), np.asfortranarray(second)).load_state_dict(state)
    for others in ((first, third), (second, first)):
        with pytest.raises(ValueError, match="the content differs"):
            mixed(*others).load_state_dict(state)


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize(
    "around",
    [
        Holding,
        lambda data: StackDataset(a=range(8), b=data),
        lambda data: fs.Mix([data, torch.arange(4)]),
        lambda data: ConcatDataset([torch.arange(4), Holding(Holding(data))]),
    ],
)
def test_our_datasets_are_known_within_others(tmp_path, around, on_disk):
    def make(start):
        np.save(path := tmp_path / f"{start}.npy", np.arange(8) + start)
        return fs.DataLoader(around(fs.Dataset(path if on_disk else np.load(path))), 2, True, seed=1)

    state = state_after(make(0))
    make(0).load_state_dict(state)
    with pytest.raises(ValueError, match="in 1 of its datasets differs"):
        make(1).load_state_dict(state)


def test_a_subset_of_any_dataset_is_known_by_its_indices():
    state = state_after(fs.DataLoader(Subset(range(9), [0, 1, 2, 3]), 2))
    fs.DataLoader(Subset(range(9), torch.arange(4)), 2).load_state_dict(state)
    with pytest.raises(ValueError, match="choice of indices"):
        fs.DataLoader(Subset(range(9), [0, 1, 2, 4]), 2).load_state_dict(state)


def test_packing_is_known_by_its_numbers_and_not_their_types():
    plain = _encoded_packing(Values(packing=(2.0, 0.0), missing=(-1.0, 9.0)))
    assert plain == np.array([0, 2, 2, 0, -1, 9], "<f8").tobytes()
    assert plain == _encoded_packing(Values(packing=(np.float32(2), -0.0), missing=(np.int16(9), -1)))


def test_one_of_many_arrays_is_noticed_in_a_small_state():
    source = {f"v{number:03}": np.zeros(8) for number in range(200)}
    state = state_after(fs.DataLoader(fs.Dataset(source), 2))
    assert len(json.dumps(state)) < 1000
    with pytest.raises(ValueError, match="content of the arrays"):
        fs.DataLoader(fs.Dataset({**source, "v150": np.ones(8)}), 2).load_state_dict(state)


def test_a_buffer_that_is_edited_between_epochs_resumes():
    buffer = np.zeros(20)
    loader = mixed(buffer)
    list(loader)
    at_the_end = loader.state_dict()
    buffer[:] = np.arange(20)
    batches = iter(loader)
    next(batches)
    resumed = mixed(buffer.copy())
    resumed.load_state_dict(loader.state_dict())
    rest = torch.cat(list(batches))
    assert torch.cat(list(resumed)).equal(rest)
    with pytest.warns(UserWarning, match="data has changed"):
        resumed.load_state_dict(at_the_end)
    assert torch.cat(list(resumed))[4:].equal(rest)


TURNED = "'mask' is turned to the axes of 'image'"


def test_a_state_says_when_the_data_reads_differently(monkeypatch):
    def make(seed=1):
        return fs.DataLoader(fs.Mix([fs.Dataset(np.arange(20))]), 4, True, seed=seed)

    plain = state_after(make())
    with monkeypatch.context() as patch:
        patch.setattr(Samples, "corrections", (TURNED,))
        corrected = state_after(make())
        make().load_state_dict(corrected)
        with pytest.warns(UserWarning, match=f"reads differently.*{TURNED}.*as_stored"):
            (resumed := make()).load_state_dict(plain)
        assert len(list(resumed)) == 4
        with pytest.raises(ValueError, match=f"seed is 1 .*reads differently.*{TURNED}"):
            make(2).load_state_dict(plain)
    with pytest.warns(UserWarning, match="nothing in it is corrected"):
        make().load_state_dict(corrected)


def test_another_field_with_corrections_of_its_own_changes_nothing(tmp_path):
    values = np.arange(8 * 6.0).reshape(8, 2, 3)
    arrays = {"a": cube(values), "b": backwards(cube(values), "y"), "c": backwards(cube(values), "x")}
    source = {name: save(array, tmp_path / name) for name, array in arrays.items()}

    def make(*fields, **options):
        return fs.DataLoader(fs.Dataset(source, fields, **options), 2, True, seed=1)

    a, b, c = map(fs.Field, "abc")
    fewer, more = make(a, b, c), make(a, b, c, fs.Field("b", mean=1, std=2, nodata=5), fs.Index())
    for first, second in (fewer, more), (more, fewer):
        second.load_state_dict(state_after(first))
    with pytest.warns(UserWarning, match="reads differently"):
        make(a, b, c, as_stored="grid").load_state_dict(state_after(fewer))
    with pytest.raises(ValueError, match="fields read other arrays"):
        make(a, b).load_state_dict(state_after(fewer))


def test_another_variable_with_corrections_of_its_own_changes_nothing(tmp_path):
    values = np.arange(8 * 6.0).reshape(8, 2, 3)
    both = cube(values, name="a").to_dataset().assign(b=cube(values).transpose("time", "x", "y"))
    both.to_netcdf(tmp_path / "a.nc")
    one, two = (
        fs.DataLoader(fs.Dataset(tmp_path / "a.nc", list(map(fs.Field, names))), 2) for names in ("a", "ab")
    )
    assert two.dataset._samples.corrections
    for first, second in (one, two), (two, one):
        first.set_epoch(0)
        second.load_state_dict(state_after(first))
    assert np.array_equal(torch.cat([batch[0] for batch in one]), values[4:])


def pinned(folder):
    """A Zarr store that is written by hand, so that its bytes are the same under any library."""
    (store := folder / "a.zarr").mkdir()
    (store / ".zarray").write_text(
        '{"zarr_format": 2, "shape": [64], "chunks": [4], "dtype": "<i2", "compressor": null, '
        '"fill_value": null, "filters": null, "order": "C"}'
    )
    (store / ".zattrs").write_text('{"_ARRAY_DIMENSIONS": ["t"], "scale_factor": 0.5}')
    for number, chunk in enumerate(np.arange(64, dtype="<i2").reshape(-1, 4)):
        chunk.tofile(store / str(number))
    sources = [fs.Dataset(store), fs.Dataset(np.arange(100, 130, dtype="<f4"))]
    return fs.DataLoader(fs.Mix(sources, length=40), 8, True, seed=3, block_size=16)


def test_version_3_keeps_its_meaning(tmp_path, monkeypatch):
    monkeypatch.setattr(Samples, "corrections", (TURNED,))
    golden = json.loads((Path(__file__).parents[1] / "fixtures" / "loader_states_v3.json").read_text())
    loader = pinned(tmp_path)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?!The data)")
        loader.load_state_dict(golden["state"])
        assert json.loads(json.dumps(loader.state_dict())) == golden["state"]
        assert torch.cat(list(loader)).tolist() == golden["rest"]
