"""Pickles name only what is public, so that they outlive any rearrangement of the package."""

import copy
import io
import pickle

import numpy as np
import pytest

import fastshard as fs
from release import pinned


class _Recorder(pickle.Unpickler):
    def find_class(self, module, name):
        self.names.add(f"{module}.{name}")
        return super().find_class(module, name)


def private_names(value):
    recorder = _Recorder(io.BytesIO(pickle.dumps(value)))
    recorder.names = set()
    recorder.load()
    public = {f"fastshard.{name}" for name in fs.__all__}
    return {name for name in recorder.names if name.startswith("fastshard")} - public


@pytest.fixture
def objects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pinned.save_data()
    return pinned.objects()


def test_no_private_module_is_named(objects):
    objects["one field's statistics"] = objects["statistics"][0]
    found = {name: private_names(value) for name, value in objects.items()}
    assert {name: names for name, names in found.items() if names} == {}


def test_a_later_version_is_refused(objects):
    for name in ("dataset", "statistics", "loader stats"):
        state = objects[name].__getstate__()
        if name == "dataset":
            state["_pickled_samples"]["version"] = 99
        else:
            state["_version"] += 1
        with pytest.raises(ValueError, match="Upgrade fastshard"):
            object.__new__(type(objects[name])).__setstate__(state)


class Scaled(fs.Dataset):
    def __init__(self, source, scale):
        super().__init__(source)
        self.scale = scale

    def __getitem__(self, index):
        return super().__getitem__(index) * self.scale


class RestoredByHand(Scaled):
    def __setstate__(self, state):
        self.__dict__.update(state)


@pytest.mark.parametrize("kind", [Scaled, RestoredByHand])
def test_subclasses_keep_their_attributes(tmp_path, kind):
    np.save(tmp_path / "a.npy", np.arange(3))
    data = kind(tmp_path, 10)
    for other in (pickle.loads(pickle.dumps(data)), copy.copy(data), copy.deepcopy(data)):
        assert (type(other), [int(value) for value in other]) == (kind, [0, 10, 20])


def test_stage_auto_is_resolved_where_the_pickle_is_used(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", np.arange(3))
    monkeypatch.setattr("fastshard._files.reading.find_scratch", lambda: tmp_path / "first")
    pickled = pickle.dumps(fs.Dataset(tmp_path / "a.npy", stage="auto"))
    monkeypatch.setattr("fastshard._files.reading.find_scratch", lambda: tmp_path / "second")
    data = pickle.loads(pickled)
    assert int(data[2]) == 2
    assert data._samples.stage == str(tmp_path / "second")
