"""What a Writer stores, read back by NumPy."""

import json
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fastshard._files.sources import find_files
from fastshard._prepare.writer import Writer

FIXTURE = Path(__file__).parents[1] / "fixtures" / "manifest-v1"


def read(folder):
    return {name: np.concatenate([np.load(p) for p in paths]) for name, paths in find_files(folder).items()}


def check_manifest(folder):
    manifest = json.loads((folder / "shard.manifest.json").read_text())
    for array in manifest["arrays"]:
        for shard in array["shards"]:
            stored = np.load(folder / shard["file"])
            assert stored.shape == (shard["rows"], *array["row_shape"])
            assert stored.dtype == array["dtype"]
            assert zlib.crc32(stored.tobytes()) == shard["crc32"]
            assert (folder / shard["file"]).stat().st_size == shard["bytes"]
    return manifest


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    counts=st.lists(st.integers(0, 9), min_size=1, max_size=4),
    row_shape=st.sampled_from([(), (1,), (3, 2)]),
    dtype=st.sampled_from(["?", "u1", ">i2", "<f2", "<f4", ">f8", ">c8", "<u8"]),
    rows_per_shard=st.integers(1, 12),
    order=st.sampled_from("CF"),
    use_scratch=st.booleans(),
)
def test_any_appends_give_full_shards(
    tmp_path_factory, counts, row_shape, dtype, rows_per_shard, order, use_scratch
):
    folder, scratch = tmp_path_factory.mktemp("out"), tmp_path_factory.mktemp("scratch")
    data = np.random.default_rng(0).integers(0, 100, (sum(counts), *row_shape)).astype(dtype, order=order)
    size = rows_per_shard * data.itemsize * int(np.prod(row_shape))
    with Writer(folder, shard_size=size, scratch=scratch if use_scratch else None) as writer:
        for rows in np.split(data, np.cumsum(counts)[:-1]):
            writer.append(rows)
    np.testing.assert_array_equal(read(folder)[None], data)
    rows = [shard["rows"] for shard in check_manifest(folder)["arrays"][0]["shards"]]
    assert rows == ([min(rows_per_shard, len(data) - n) for n in range(0, len(data), rows_per_shard)] or [0])
    assert len(list(folder.iterdir())) == len(rows) + 1
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("scratch", [False, True])
def test_rows_larger_than_the_buffers_from_a_reused_array(tmp_path, scratch):
    base = np.arange(1500 * 1501, dtype=np.float32).reshape(1, 1500, 1501)
    rows = np.empty_like(base)
    with Writer(tmp_path, shard_size="30MB", scratch=tmp_path / "local" if scratch else None) as writer:
        for n in range(5):
            np.add(base, n, out=rows)
            writer.append(x=rows, turned=rows.transpose(0, 2, 1)[:, ::2], n=[n])
    stored = read(tmp_path)
    expected = base + np.arange(5, dtype=np.float32)[:, None, None]
    assert np.array_equal(stored["x"], expected)
    assert np.array_equal(stored["turned"], expected.transpose(0, 2, 1)[:, ::2])
    assert check_manifest(tmp_path)["rows"] == 5


def test_tensors(tmp_path):
    values = torch.arange(12.0).reshape(3, 4).requires_grad_()
    with Writer(tmp_path) as writer:
        writer.append(a=values.T[:3] * 2, b=values.bfloat16(), c=(values * 1j).conj(), d=values > 3)
    stored = read(tmp_path)
    assert stored["a"].tolist() == (values.T[:3] * 2).tolist()
    assert torch.equal(torch.from_numpy(stored["b"].view(np.int16)).view(torch.bfloat16), values.bfloat16())
    assert stored["c"].tolist() == (values * -1j).tolist()
    assert stored["d"].tolist() == (values > 3).tolist()


def test_dicts_and_structured_arrays_give_names_of_any_kind(tmp_path):
    names = ["rows", "self", "../up", "a.b c", "é", "100%"]
    table = np.zeros(2, [(name, "<i2") for name in names])
    with Writer(tmp_path) as writer:
        writer.append(table)
        writer.append({name: np.int16([n]) for n, name in reversed(list(enumerate(names)))})
    assert {k: v.tolist() for k, v in read(tmp_path).items()} == {k: [0, 0, n] for n, k in enumerate(names)}


def test_a_refused_append_changes_nothing(tmp_path):
    x, y = np.ones((2, 3), np.float32), np.arange(2)
    with Writer(tmp_path) as writer:
        writer.append(x=x, y=y)
        for arrays, error, message in [
            ({}, TypeError, "either rows or named"),
            ({"rows": x, "y": y}, TypeError, "either rows or named"),
            ({"rows": x}, ValueError, "first call had the array 'x'"),
            ({"x": x}, ValueError, "first call had"),
            ({"x": x, "y": y[:1]}, ValueError, "equally many rows"),
            ({"x": x[:, :2], "y": y}, ValueError, r"shape \(2, 2\), but earlier rows have shape \(3,\)"),
            ({"x": x.astype(float), "y": y}, ValueError, "float64, but earlier rows are float32"),
            ({"x": x, "y": 1}, ValueError, "'y' is a scalar"),
            ({"x": x, "y": ["a", "b"]}, TypeError, "<U1"),
            ({"x": x, "y": [None, None]}, TypeError, "object"),
            ({"x": x[:, :0], "y": y}, ValueError, "no values"),
            ({"x": np.ma.masked_equal(x, 1), "y": y}, TypeError, "masked"),
            ({"rows": {1: x}}, TypeError, "names of arrays"),
        ]:
            with pytest.raises(error, match=message):
                writer.append(**arrays)
        writer.append(y=y, x=x)
    assert read(tmp_path)["y"].tolist() == [0, 1, 0, 1]
    writer.close()
    with pytest.raises(ValueError, match="closed"):
        writer.append(x=x, y=y)


@pytest.mark.parametrize(
    "options",
    [
        *({"prefix": prefix} for prefix in ("", "../up", ".hidden", "a.part-1", "x" * 101, 3)),
        *({"part": part} for part in (-1, 1.5, True, "a/b", (2, 2), (0, "2"))),
        {"shard_size": "big"},
        {"shard_size": 0},
        {"overwrite": "no"},
        {"scratch": 3},
    ],
)
def test_bad_arguments_create_nothing(tmp_path, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Writer(tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_overwrite_replaces_its_own_files_only(tmp_path):
    others = ["shard-00000.backup.npy", "shard_00000.npy", "shard-val-00000.npy", "notes.txt"]
    with Writer(tmp_path, shard_size=16) as writer:
        writer.append(a=np.arange(5), b=np.arange(5))
    for name in others:
        (tmp_path / name).write_text("mine")
    before = sorted(tmp_path.iterdir())
    with pytest.raises(FileExistsError, match="overwrite=True"):
        Writer(tmp_path)
    with pytest.raises(FileExistsError, match="written whole"):
        Writer(tmp_path, part=0, overwrite=True)
    assert sorted(tmp_path.iterdir()) == before
    with Writer(tmp_path, overwrite=True) as writer:
        writer.append([7])
    assert {path.name for path in tmp_path.iterdir()} == {"shard-00000.npy", "shard.manifest.json", *others}


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    writer = Writer(tmp_path)
    writer.append([1])
    np.save(tmp_path / "shard-00000.npy", [2])
    with pytest.raises(FileExistsError):
        writer.close()
    assert np.load(tmp_path / "shard-00000.npy").tolist() == [2]


def test_one_part_has_one_writer(tmp_path):
    with Writer(tmp_path, part="a") as writer:
        writer.append([1])
        with pytest.raises(FileExistsError, match="running Writer"):
            Writer(tmp_path, part="a", overwrite=True)
        Writer(tmp_path, part="b").close()
    assert read(tmp_path)[None].tolist() == [1]


def test_threads_may_share_a_writer_and_it_leaves_none(tmp_path):
    threads = set(threading.enumerate())
    with Writer(tmp_path, shard_size=1000) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: writer.append(a=[n] * 3, b=[-n] * 3), range(100)))
    stored = read(tmp_path)
    assert np.array_equal(stored["a"], -stored["b"])
    assert sorted(stored["a"]) == sorted([*range(100)] * 3)
    assert set(threading.enumerate()) <= threads


def write_fixture(folder):
    with Writer(folder, shard_size=32, part=(0, 1)) as writer:
        writer.append(image=np.arange(12, dtype="<f2").reshape(3, 2, 2), label=np.int64([5, 6, 7]))


def test_version_1_is_still_read_and_written(tmp_path):
    assert read(FIXTURE)["label"].tolist() == [5, 6, 7]
    write_fixture(tmp_path)
    written, kept = ({path.name: path.read_bytes() for path in f.iterdir()} for f in (tmp_path, FIXTURE))
    assert written == kept


def lengths(folder):
    return [len(np.load(path)) for path in find_files(folder)["x"]]


@pytest.mark.filterwarnings("error::UserWarning")
def test_end_shard_keeps_series_apart(tmp_path):
    with Writer(tmp_path, shard_size=5 * 16) as writer:
        writer.end_shard()
        for steps in (3, 5, 0, 2):
            for step in range(steps):
                writer.append(x=[step], y=[steps])
            writer.end_shard()
            writer.end_shard()
    assert lengths(tmp_path) == [3, 5, 2]
    with pytest.raises(ValueError, match="closed"):
        writer.end_shard()


@pytest.mark.parametrize("series", [(7, 2), (2, 7)])
def test_a_series_that_shard_size_cuts_gets_a_warning(tmp_path, series):
    def write():
        with Writer(tmp_path, shard_size=5 * 8) as writer:
            for steps in series:
                writer.append(x=np.arange(steps))
                writer.end_shard()

    with pytest.warns(UserWarning, match="Raise shard_size") as said:
        write()
    assert (len(said), sorted(lengths(tmp_path))) == (1, [2, 2, 5])
