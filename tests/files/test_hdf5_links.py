"""HDF5's external links and virtual sources are found where HDF5 finds them."""

import contextlib
import os
from pathlib import Path

import h5py
import numpy as np
import pytest

import fastshard as fs
from stored_arrays import assert_equal

VALUES = np.arange(12).reshape(4, 3)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, **members):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, member in members.items():
            if isinstance(member, h5py.VirtualLayout):
                file.create_virtual_dataset(name, member)
            else:
                file[name] = member


def virtual(path, name):
    layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
    layout[:] = h5py.VirtualSource(path, name, VALUES.shape)
    return layout


def read(path, name):
    return np.stack(list(fs.Dataset(path, fs.Field(name))))


@pytest.mark.parametrize("held", [[], ["a.h5"], ["b/b.h5"], ["a.h5", "b/b.h5", "b/c.h5"]])
def test_chains_of_links_while_files_are_open(held):
    write("b/c.h5", x=VALUES, back=h5py.ExternalLink("../a.h5", "/"))
    write("b/b.h5", x=VALUES + 100, on=h5py.ExternalLink("c.h5", "/"), soft=h5py.SoftLink("/on/x"))
    write("a.h5", x=VALUES + 200, b=h5py.ExternalLink("b/b.h5", "/"), v=virtual("b/b.h5", "soft"))
    with contextlib.ExitStack() as files:
        for path in held:
            files.enter_context(h5py.File(path))
        for name, added in {"b/x": 100, "b/on/x": 0, "b/soft": 0, "b/on/back/x": 200, "v": 0}.items():
            assert_equal(read("a.h5", name), VALUES + added)
        assert sorted(fs.Dataset("a.h5")[0]) == ["b/on/x", "b/soft", "b/x", "v", "x"]


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize(("refer", "variable"), [(h5py.ExternalLink, "EXT"), (virtual, "VDS")])
def test_the_order_of_search(monkeypatch, refer, variable, absolute):
    folders = ["old"] * absolute + ["listed", "linked", ".", "real"]
    for number, folder in enumerate(folders):
        write(f"{folder}/part.h5", x=VALUES + number)
    write("real/all.h5", x=refer(os.path.abspath("old/part.h5") if absolute else "part.h5", "x"))
    Path("linked/all.h5").symlink_to("../real/all.h5")
    monkeypatch.setenv(f"HDF5_{variable}_PREFIX", "none:listed")
    for number, folder in enumerate(folders):
        with h5py.File("linked/all.h5") as file:
            assert_equal(file["x"][...], VALUES + number)
        assert_equal(read("linked/all.h5", "x"), VALUES + number)
        Path(folder, "part.h5").unlink()
    for fields in (None, fs.Field("x")):
        with pytest.raises(fs.FormatError, match=r"part\.h5(, which)? is missing"):
            fs.Dataset("linked/all.h5", fields)


def test_virtual_datasets_of_other_kinds():
    write("100%.h5", x=VALUES)
    write(
        "a.h5", escaped=virtual("100%%.h5", "x"), nested=virtual(".", "escaped"), loop=h5py.SoftLink("/loop")
    )
    assert_equal(read("a.h5", "escaped"), VALUES)
    with pytest.raises(fs.FormatError, match="is virtual too"):
        read("a.h5", "nested")
    growing = h5py.VirtualLayout(VALUES.shape, VALUES.dtype, maxshape=(None, 3))
    source = h5py.VirtualSource("100%%.h5", "x", VALUES.shape, maxshape=(None, 3))
    growing[: h5py.h5s.UNLIMITED] = source[: h5py.h5s.UNLIMITED]
    write("b.h5", x=growing)
    with pytest.raises(fs.FormatError, match="grows with its sources"):
        read("b.h5", "x")
