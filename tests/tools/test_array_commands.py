"""The commands on sparse matrices, sound, tensors and bytes."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
import test_format_commands
import torch

import fastshard as fs
from sparse_files import cells, write
from stored_arrays import assert_equal, flip_byte

run, written = test_format_commands.run, test_format_commands.written


@pytest.mark.filterwarnings("ignore:.*-1 is missing")
@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_cells(run, suffix):
    Path("data").mkdir()
    parts = [cells(np.random.default_rng(n), kinds=kinds) for n, kinds in enumerate(["ab", "bc"])]
    for number, part in enumerate(parts):
        write(part, Path(f"data/{number}.{suffix}"))
    found = run("inspect data --json")
    (matrix,) = found["arrays"]
    assert (matrix["name"], matrix["rows"], matrix["row_shape"], matrix["codecs"][0]) == (
        "X",
        80,
        [30],
        "CSR",
    )
    assert "obs/kind" in found["notes"][0]
    assert "2 by decoding" in run("verify data")
    dense = np.concatenate([part.X.toarray() for part in parts])
    assert run("stats data --json")["fields"]["X"]["mean"] == pytest.approx(dense.mean(0, "f8"))
    run("reshard data out --array X --array obs/kind")
    copy = fs.Dataset("out")[range(80)]
    assert_equal(copy["X"], dense)
    kinds = [kind for part in parts for kind in part.obs["kind"]]
    assert copy["obs/kind"].tolist() == [{"a": 0, "b": 1, "c": 2}.get(kind, -1) for kind in kinds]
    parts[1].var_names = parts[1].var_names[::-1]
    parts[1].X.indices[-1] = 30
    write(parts[1], Path(f"data/1.{suffix}"))
    assert "differ in var" in run("inspect data", 1)
    assert "outside its 30 columns" in run("verify data", 1)


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
def test_sound(run, subtype):
    Path("data").mkdir()
    for number, frames in enumerate([50, 50, 50]):
        soundfile.write(
            f"data/{number}.wav", np.random.default_rng(number).random((frames, 2)), 8000, subtype
        )
    (sound,) = run("inspect data --json")["arrays"]
    assert (sound["rows"], sound["row_shape"]) == (3, [2, 50])
    assert "OK: 3 file(s)" in run("verify data")
    run("reshard data out")
    assert_equal(written()[None], fs.Dataset("data")[range(3)])
    soundfile.write("data/3.wav", np.zeros((70, 2)), 16000, subtype)
    assert "16000 Hz" in run("inspect data", 1)
    assert "(samples, channels)" in run("reshard data uneven --as-stored units")
    for number in range(4):
        assert_equal(fs.Dataset("uneven")[number].T, fs.Dataset(f"data/{number}.wav")[0])
    Path("data/3.wav").write_bytes(Path("data/3.wav").read_bytes()[:-9])
    assert "3.wav: it is truncated" in run("verify data", 1)


def test_tensors(run):
    values = {"x": torch.arange(6000.0).reshape(6, 1000).T, "y": torch.arange(1000), "step": 3}
    torch.save(values, "a.pt")
    assert [(each["name"], each["rows"]) for each in run("inspect a.pt --json")["arrays"]] == [
        ("x", 1000),
        ("y", 1000),
    ]
    assert "1 checked by checksum" in run("verify a.pt")
    run("reshard a.pt out")
    assert_equal(written()["x"], values["x"])
    flip_byte(Path("a.pt"), 9000)
    assert "CRC" in run("verify a.pt", 1)


def test_bytes(run):
    contents = [b"fLaC123", b"", b"\x93NUMPY"]
    for number, content in enumerate(contents):
        Path(f"{number}.flac").write_bytes(content)
    source = "*.flac --raw-dtype uint8 --sample-axis none"
    (found,) = run(f"inspect {source} --json")["arrays"]
    assert (found["rows"], found["smallest_row_shape"], found["largest_row_shape"]) == (3, [0], [7])
    assert "OK: 3 file(s)" in run(f"verify {source}")
    run(f"reshard {source.replace(' ', ' out ', 1)}")
    assert [each.numpy().tobytes() for each in fs.Dataset("out")] == contents
