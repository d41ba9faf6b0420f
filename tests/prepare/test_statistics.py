"""statistics() against float64 NumPy."""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, Subset

import fastshard as fs
from fastshard import _native
from fastshard._system import resources
from npy_forms import sample

FIXTURE = Path(__file__).parents[1] / "fixtures" / "statistics-v1.json"


def dataset(folder, array, *fields, **options):
    for n, rows in enumerate(np.array_split(array, 3)):
        np.save(folder / f"{n}.npy", rows)
    return fs.Dataset(folder, *fields, **options)


def assert_agrees(stats, array, channel_axis=None, nodata=np.nan):
    values = array[None] if channel_axis is None else np.moveaxis(array, channel_axis, 0)
    values = values.reshape(len(values), -1).astype(np.float64)
    values[values == nodata] = np.nan
    assert stats.count.tolist() == (~np.isnan(values)).sum(axis=1).tolist()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of channels without values.
        for figure, reference in (("mean", np.nanmean), ("std", np.nanstd)):
            np.testing.assert_allclose(
                getattr(stats, figure), reference(values, axis=1), rtol=1e-9, atol=1e-13
            )
        np.testing.assert_array_equal([stats.min, stats.max], [np.nanmin(values, 1), np.nanmax(values, 1)])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    dtype=st.sampled_from(["?", "i1", "u1", ">i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]),
    rows=st.integers(1, 120),
    channels=st.sampled_from([1, 2, 3, 7, 67]),
    side=st.sampled_from([1, 3, 17]),
    layout=st.sampled_from(["CHW", "HWC", "HCW", "C", "HW", ""]),
    holes=st.booleans(),
)
def test_any_type_and_layout(tmp_path_factory, dtype, rows, channels, side, layout, holes):
    array = sample((rows, *(channels if axis == "C" else side for axis in layout)), dtype).copy()
    nodata = np.nan
    if holes:
        array.flat[::5] = nodata = 1
        array.flat[::3] = np.nan if array.dtype.kind == "f" else 0
    # Before 2.3, torch's only unsigned type is uint8.
    fields = [] if hasattr(torch, array.dtype.name) else [fs.Field(dtype="float64")]
    stats = fs.statistics(
        dataset(tmp_path_factory.mktemp("data"), array, *fields, layout=layout or None), nodata=nodata
    )
    assert_agrees(stats, array, layout.index("C") + 1 if "C" in layout else None, nodata)


def test_hard_values(tmp_path):
    array = sample((600, 7, 20, 20), "f8")
    array[:, 0] = 1e5 + array[:, 0] / 100  # Summing squares would leave no digit of this deviation.
    array[:, 1] = 0.1
    array[:, 2] = np.nan
    array[0, 3, 0, 0] = 1e12
    array[5, 4, 0, 0] = array[7, 5, 1, 1] = -np.inf
    array[500, 5, 0, 0] = np.inf
    array[:550, 6] = np.nan
    stats = fs.statistics(dataset(tmp_path, array))
    assert_agrees(stats, array, 1)
    assert stats.std[1] == 0


def test_every_16_bit_float(tmp_path):
    bits = torch.arange(-(2**15), 2**15, dtype=torch.int16)[None]
    with fs.Writer(tmp_path) as writer:
        writer.append(a=bits.view(torch.float16), b=bits.view(torch.bfloat16))
    for field, dtype in zip(fs.statistics(fs.Dataset(tmp_path)), (torch.float16, torch.bfloat16)):
        np.testing.assert_array_equal(field.max, bits.view(dtype)[0].double())


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_threads_readers_and_instruction_sets_change_no_bit(tmp_path, monkeypatch, layout):
    array = np.random.default_rng(0).standard_normal((4000, 5, 19, 19), np.float32)
    array[2500, 1, 2] = np.nan
    expected = fs.statistics(dataset(tmp_path, array, layout=layout), num_workers=0)
    assert_agrees(expected, array, layout.index("C") + 1)
    monkeypatch.setattr(resources, "usable_cpus", lambda: 8)
    for threads, isa in enumerate(_native.instruction_sets(), 2):
        monkeypatch.setenv("FASTSHARD_ISA", isa)
        data = fs.Dataset(tmp_path, layout=layout, io=["mmap", "pread"][threads % 2])
        assert fs.statistics(data, num_workers=threads).to_dict() == expected.to_dict()


def test_fields_subsets_and_labels(tmp_path):
    x, y = sample((30, 3, 6, 6), "f4"), np.random.default_rng(0).choice([-1, 0, 3, 2**40, 255], (30, 6, 6))
    x[3, 0] = -9999.9
    np.savez_compressed(tmp_path / "a.npz", x=x, y=y)
    fields = {"in": (fs.Field("x", channels=[2, 0], crop=2), fs.Field("x", channels=1)), "y": fs.Field("y")}
    data = fs.Dataset(tmp_path, {**fields, "row": fs.Index()})
    rows = [3, 9, 4, 3, *range(30)]
    joined = ConcatDataset([Subset(data, rows[:4]), data])
    stats = fs.statistics(joined, nodata={0: -9999.9, "y": 255}, labels=True)
    assert stats.keys() == ["in.0", "in.1", "y", "row"]
    assert_agrees(stats[0], x[rows][:, [2, 0], 2:4, 2:4], 1, np.float32(-9999.9))
    assert_agrees(stats["in.1"], x[rows, 1])
    assert_agrees(stats[-1], np.array(rows))
    assert [field.labels for field in stats] == [
        None,
        None,
        dict(zip(*np.unique(y[rows][y[rows] != 255], return_counts=True))),
        None,
    ]
    assert fs.statistics(Subset(data, []))["y"].count.tolist() == [0]


def test_its_figures_normalise(tmp_path):
    stats = fs.statistics(dataset(tmp_path, sample((50, 2, 4, 4), "i2")))
    after = fs.statistics(fs.Dataset(tmp_path, fs.Field(mean=stats.mean, std=stats.std)))
    np.testing.assert_allclose([after.mean, after.std], [[0, 0], [1, 1]], atol=1e-6)


def test_refusals(tmp_path):
    np.savez(tmp_path / "a.npz", x=[0.5], z=[1j], big=[2**60])
    for field, options, error, message in [
        (fs.Field("z"), {}, ValueError, "complex"),
        (fs.Field("x"), {"labels": True}, ValueError, "holds 0.5"),
        (fs.Field("big"), {"labels": 0}, ValueError, r"below 2\^53"),
        (fs.Field("x"), {"labels": ["mask"]}, ValueError, "labels names the field 'mask'"),
        (fs.Field("x"), {"nodata": "none"}, TypeError, "nodata must be a number"),
        (fs.Field("x", mean=1), {"nodata": 0}, ValueError, "normalised"),
        (fs.Field("x"), {"num_workers": -1}, ValueError, "num_workers"),
    ]:
        with pytest.raises(error, match=message):
            fs.statistics(fs.Dataset(tmp_path, field), **options)
    with pytest.raises(TypeError, match="got list"):
        fs.statistics([1, 2])


def test_json_version_1(tmp_path):
    np.savez(tmp_path / "a.npz", x=[[1, np.nan, np.inf], [2, np.nan, 0]], y=[7, -1])
    stats = fs.statistics(fs.Dataset(tmp_path), labels="y")
    stats.save(tmp_path / "stats.json")
    assert (tmp_path / "stats.json").read_text() == FIXTURE.read_text()
    loaded = fs.Statistics.load(FIXTURE)
    assert loaded.to_dict() == stats.to_dict()
    assert_agrees(loaded["x"], np.load(tmp_path / "a.npz")["x"], 1)
    assert loaded["y"].labels == {-1: 1, 7: 1}
    for text in ("", "[]", "{}", json.dumps({**stats.to_dict(), "version": 2}), "[" * 100_000):
        (tmp_path / "stats.json").write_text(text)
        with pytest.raises(fs.FormatError, match=r"stats\.json"):
            fs.Statistics.load(tmp_path / "stats.json")


RANKS = """
import os, sys
import pytest, torch.distributed as dist
import fastshard as fs
folder = sys.argv[1]
rank = 0 if os.fork() else 1 if os.fork() else 2
dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=3)
data = fs.Dataset(folder)
fs.statistics(data, labels=True, nodata=3, distributed=True).save(f"{folder}/{rank}.json")
windows = fs.Dataset(folder, window=8, patches=fs.Tiles((16, 20)))
options = {"nodata": 3, "joint": True}
shared = fs.statistics(windows, distributed=True, **options)
assert rank > 0 or shared.to_dict() == fs.statistics(windows, **options).to_dict()
with pytest.raises(RuntimeError, match="disagree"):
    fs.statistics(data, nodata=rank, distributed=True)
if rank == 0:
    os.truncate(f"{folder}/2.npy", 200)
dist.barrier()
with pytest.raises((OSError, RuntimeError), match="2.npy"):
    fs.statistics(data, distributed=True)
dist.barrier()
os._exit(rank < 2 and os.wait()[1] != 0)
"""


def test_ranks_share_the_work_and_their_failures(tmp_path):
    alone = fs.statistics(dataset(tmp_path, sample((9000, 3, 20, 20), "u1")), labels=True, nodata=3)
    subprocess.run([sys.executable, "-c", RANKS, tmp_path], check=True, timeout=120)
    for rank in range(3):
        assert fs.Statistics.load(tmp_path / f"{rank}.json").to_dict() == alone.to_dict()
