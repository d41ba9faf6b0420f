"""fastshard reshard, read back by NumPy."""

import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

import fastshard as fs
from fastshard._files.sources import find_files
from fastshard._prepare.reshard.convert import convert, parse_dtype
from fastshard._prepare.reshard.shuffle import Shuffle
from fastshard._tools.cli import main
from npy_forms import sample


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reshard(line):
    assert main(["reshard", *line.split(), "out", "--overwrite"]) == 0
    assert main(["verify", "out"]) == 0
    return {name: np.concatenate([np.load(p) for p in paths]) for name, paths in find_files("out").items()}


def test_shards_are_even_and_plain():
    data = sample((23, 2, 3), "f4")
    np.save("a.npy", np.moveaxis(data[:20], 0, -1).astype(">f4", order="C"))
    np.save("b.npy", np.moveaxis(data[20:], 0, -1).copy(order="F"))
    assert np.array_equal(reshard(f"*.npy --sample-axis -1 --shard-size {7 * 24}")[None], data)
    assert [len(np.load(path)) for path in find_files("out")[None]] == [6, 6, 6, 5]
    assert np.array_equal(reshard("out")[None], data)


def test_keep_files_keeps_the_windows(capsys):
    for name, cuts in (("x", [5, 5, 14]), ("y", [9])):
        for n, rows in enumerate(np.split(np.arange(20), cuts)):
            np.savez_compressed(f"{name}{n}.npz", rows)

    def windows(source):
        return [
            sample["x"].tolist() + sample["y"].tolist() for sample in fs.Dataset(source, window=3, stride=2)
        ]

    reshard("x=x*.npz y=y*.npz --keep-files")
    assert "moved" not in capsys.readouterr().out
    assert [len(np.load(path)) for path in find_files("out")["y"]] == [5, 4, 5, 6]
    reshard("x=x*.npz y=x*.npz --keep-files")
    assert windows("out") == windows({"x": "x*.npz", "y": "x*.npz"})
    reshard("x=x*.npz y=x*.npz")
    assert "ends of files have moved" in capsys.readouterr().out
    for other in ("--shuffle", "--shard-size=1MB"):
        assert main(["reshard", "x0.npz", "new", "--keep-files", other]) == 2


def test_the_shuffle_keeps_rows_whole_and_does_not_depend_on_memory(tmp_path):
    data = sample((20_000, 100), "u2")
    np.save("x.npy", data)
    np.save("n.npy", np.arange(len(data)))
    line = "x=x.npy n=n.npy --shuffle --shard-size 1MB"
    small = reshard(f"{line} --memory 1MiB --scratch local")
    assert np.array_equal(small["x"], data[small["n"]])
    assert sorted(small["n"]) == list(range(len(data)))
    assert abs(np.corrcoef(small["n"], np.arange(len(data)))[0, 1]) < 0.03
    assert np.array_equal(reshard(line)["n"], small["n"])
    assert not np.array_equal(reshard(f"{line} --seed 1")["n"], small["n"])
    assert not list((tmp_path / "local").iterdir())


def test_piles_that_are_too_large_are_dealt_again(tmp_path):
    rows = np.arange(3000)
    shuffle = Shuffle(seed=5, memory=1000, scratch=str(tmp_path))
    order = [
        row for batch in shuffle([{None: rows[:7]}, {None: rows[7:]}], 3000) for row in batch[None].tolist()
    ]
    assert order == np.argsort(np.random.PCG64(5).random_raw(3000)).tolist()


def test_compressed_archives_far_larger_than_the_memory():
    x = np.arange(1_200_000, dtype=np.float32).reshape(-1, 10, 20)
    y = np.arange(len(x))
    for n, rows in enumerate(np.split(y, [5, 10, 10, 5000, 5003])):
        np.savez_compressed(f"x{n}.npz", x=x[rows].copy(order="CF"[n % 2]), title="text", y=rows)
    np.save("z.npy", -y)
    plain = reshard("x*.npz --array y --array x --memory 2MiB")
    assert list(plain) == ["y", "x"]
    assert np.array_equal(plain["x"], x)
    mixed = reshard("a=x*.npz z=z.npy --array a.x --array z --memory 2MiB --shuffle")
    assert np.array_equal(mixed["a.x"], x[-mixed["z"]])
    assert sorted(-mixed["z"]) == y.tolist()


def test_dtype_rounds_floats_as_torch_does():
    x = np.float32([*sample((500,), "f4"), np.inf, 1 + 2**-8, 1 + 3 * 2**-8])
    np.savez("a.npz", x=x, n=np.arange(503))
    assert reshard("a.npz --dtype x=bfloat16 --dtype n=int16")["n"].dtype == np.int16
    assert reshard("out --dtype x=float32")["x"].tolist() == torch.tensor(x).bfloat16().tolist()
    assert np.array_equal(reshard("a.npz --dtype float16")["x"], x.astype(np.float16))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.int16(256), "uint8"),
        (np.int8(-1), "uint8"),
        (np.int64(-1), "uint64"),
        (np.uint64(2**63), "int64"),
        (np.int64(2**63 - 1), "float64"),
        (np.int32(2049), "float16"),
        (np.int32(257), "bfloat16"),
        (np.float32(0.5), "int32"),
        (np.float32(2**31), "int32"),
        (np.float32("nan"), "uint8"),
        (np.float32(1e5), "float16"),
        (np.uint8(2), "bool"),
        (np.complex64(1j), "float32"),
    ],
)
def test_dtype_refuses_to_lose_a_value(value, dtype):
    with pytest.raises(ValueError, match=f"x .*{dtype}"):
        convert(np.array([0, value], value.dtype), parse_dtype(dtype), "x")
    if value.dtype.kind != "c" and dtype != "bfloat16":
        assert convert(np.array([0, 1], value.dtype), parse_dtype(dtype), "x").tolist() == [0, 1]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_says_so_and_leaves_nothing_that_passes(tmp_path, stop):
    np.save("a.npy", np.arange(10))
    script = f"""if True:
        import os, signal, sys
        from fastshard import Writer
        from fastshard._tools.cli import main
        append = Writer.append
        Writer.append = lambda *arguments: (append(*arguments), os.kill(os.getpid(), {int(stop)}))
        sys.exit(main("reshard a.npy out --shard-size 16".split()))
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (128 + stop, 1)
    assert not list(tmp_path.glob("out/**/*.npy*"))
    with pytest.raises(fs.FormatError, match="unfinished"):
        find_files("out")
