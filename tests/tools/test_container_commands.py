"""The command line on archives and HDF5 groups."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import fastshard as fs
from archived import pack, shards, whole
from fastshard._tools.cli import main
from stored_arrays import assert_equal, flip_byte


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        done = main(line.split())
        out, err = capsys.readouterr()
        assert done == status, out + err
        return json.loads(out) if line.endswith("--json") else out + err

    return run


@pytest.mark.parametrize("kind", ["gnu", "deflated"])
def test_shards_are_inspected_verified_resharded_and_staged(run, tmp_path, kind):
    pattern, arrays, labels, _ = shards(tmp_path / "in", [9, 6], kind)
    found = run(f"inspect {pattern} --sample-axis none --json")
    assert {each["name"]: (each["dtype"], each["rows"]) for each in found["arrays"]} == {
        "cls": ("int64", 15),
        "x.npy": ("float32", 15),
        "txt": ("uint8", 15),
    }
    found = run(f"verify {pattern} --json")
    assert (found["files"], found["checksummed"]) == (45, 45 * (kind == "deflated"))
    source = f"x={pattern}/*.npy y={pattern}/*.cls"
    run(f"reshard {source} out --sample-axis none")
    written = whole(fs.Dataset("out"))
    assert_equal(written["x"], arrays)
    assert_equal(written["y"], labels)
    assert run(f"stage {source} stage --sample-axis none --json")["staged_files"] == 2
    assert run(f"stats {pattern}/*.npy --sample-axis none")


def test_each_bad_member_is_reported(run, tmp_path):
    members = {f"{n}.npy": np.full(4, n) for n in range(4)}
    pack(tmp_path / "odd", {**members, "4.npy": np.zeros(4, "f4"), "5.npy": b"\x93NUMPY"})
    report = run("inspect odd.tar", 1)
    assert "odd.tar/4.npy has float32" in report
    assert "odd.tar/5.npy: it is truncated" in report
    path = Path(pack(tmp_path / "a", members, "stored"))
    flip_byte(path, path.read_bytes().index(np.full(4, 2).tobytes()))
    assert "a.zip/2.npy: its checksum is" in run("verify a.zip", 1)


def test_groups_are_inspected_verified_and_resharded(run):
    data = np.random.default_rng(0).random((30, 4))
    with h5py.File("a.h5", "w") as file:
        for n, part in enumerate(np.split(data, [4, 11])):
            chunk = file.create_dataset(f"data/g{n}/obs/x", data=part, compression="gzip").id.get_chunk_info(
                0
            )
    found = run("inspect a.h5/data/g* --json")
    assert [(each["name"], each["rows"], each["files"]) for each in found["arrays"]] == [("obs/x", 30, 3)]
    assert run("verify a.h5/data/g* --json")["decoded"] == 3
    run("reshard a.h5/data/g* out")
    assert_equal(whole(fs.Dataset("out"))["obs/x"], data)
    flip_byte(Path("a.h5"), chunk.byte_offset + 20)
    assert "data/g2/obs/x" in run("verify a.h5/data/g*", 1)
