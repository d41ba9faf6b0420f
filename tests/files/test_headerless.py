"""raw_dtype, raw_shape and raw_offset, and files with more in them than their header says."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import fastshard as fs
from fastshard._tools.cli import main
from npy_forms import LFS_POINTER, sample

TOKENS, MASKS, LABELS = sample((12, 5), ">i2"), sample((12, 5), "?"), sample((12,), "<i8")
SOURCE = {"tokens": "tokens", "mask": "mask.npy", "label": "label.npy"}
OPTIONS = {"raw_dtype": {"tokens": ">i2", "mask": bool}, "raw_shape": 5, "raw_offset": {"tokens": 1023}}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tokens").mkdir()
    for name, rows in (("2.bin", TOKENS[:7]), ("10.bin", TOKENS[7:])):
        Path("tokens", name).write_bytes(b"h" * 1023 + rows.tobytes())
    MASKS.tofile("mask.npy")
    np.save("label.npy", LABELS)


def assert_whole(data):
    (batch,) = fs.DataLoader(data, 12)
    for name, expected in {"tokens": TOKENS, "mask": MASKS, "label": LABELS}.items():
        assert np.array_equal(batch[name], expected)


@pytest.mark.parametrize("reader", ["mmap", "pread"])
def test_each_array_has_its_own_options(reader):
    data = fs.Dataset(SOURCE, io=reader, **OPTIONS)
    assert_whole(data)
    assert_whole(pickle.loads(pickle.dumps(data)))
    windows = fs.Dataset("tokens", raw_dtype=">i2", raw_offset=1023, window=5, stride=5, io=reader)
    assert [window.tolist() for window in windows] == TOKENS.tolist()


def test_the_command_line_takes_them():
    words = [f"{name}={path}" for name, path in SOURCE.items()]
    options = "--raw-dtype tokens=>i2 --raw-dtype mask=bool --raw-shape 5 --raw-offset tokens=1023"
    for command, *more in (["inspect"], ["verify"], ["stats"], ["stage", "cache"], ["reshard", "out"]):
        assert main([command, *words, *more, *options.split()]) == 0
    assert_whole(fs.Dataset("out"))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (SOURCE, {**OPTIONS, "raw_offset": {"token": 1}}, "raw_offset needs raw_dtype for the array 'token'"),
        (SOURCE, {"raw_dtype": {"token": "u1"}}, "raw_dtype names the array 'token'"),
        ("tokens", {"raw_dtype": {"tokens": "u1"}}, "source does not name its arrays"),
        ("tokens", {"raw_offset": 4}, "raw_offset needs raw_dtype"),
        ("tokens", {"raw_dtype": "u1", "raw_offset": -1}, "raw_offset must be at least 0"),
        ("tokens", {"raw_dtype": "u1", "raw_offset": 5000}, r"2\.bin.*fewer than raw_offset"),
        ("tokens", {"raw_dtype": "i2", "raw_offset": 1024}, r"2\.bin.*whole number"),
        (SOURCE, {**OPTIONS, "raw_dtype": {"tokens": ">i2"}}, r"mask\.npy.*raw_dtype"),
        ("*.npy", {"raw_dtype": "u1"}, r"mask\.npy has no \.npy header, but .*label\.npy"),
    ],
)
def test_mistakes(source, options, message):
    with pytest.raises(ValueError, match=message):
        fs.Dataset(source, **options)


def test_a_failed_download_is_not_headerless_data():
    Path("mask.npy").write_bytes(LFS_POINTER)
    with pytest.raises(fs.FormatError, match="LFS"):
        fs.Dataset("mask.npy", raw_dtype="uint8")


def test_several_saves_in_one_file(capsys):
    with open("all.npy", "wb") as file:
        for _ in range(3):
            np.save(file, LABELS)
    with pytest.warns(UserWarning, match=r"all\.npy holds more than one array"):
        assert len(fs.Dataset("all.npy")) == len(np.load("all.npy"))
    for command, key in (("inspect", "notes"), ("verify", "warnings")):
        main([command, "all.npy", "--json", "report.json"])
        assert "more than one array" in capsys.readouterr().out
        assert "more than one array" in json.loads(Path("report.json").read_text())[key][0]
