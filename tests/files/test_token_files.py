"""Token files that would pass for headerless ones: Megatron's, Pythia's and llm.c's."""

import pickle
import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import fastshard as fs
from fastshard._tools.cli import main
from stored_arrays import assert_equal

TOKENS = np.arange(40_000, 40_060)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(source, dtype="int64", **options):
    data = fs.Dataset(source, fs.Field(dtype=dtype), **options)
    (batch,) = fs.DataLoader(data, len(data))
    return batch.numpy()


def write_megatron(stem, code, dtype, *, documents=True):
    lengths, size = np.full(6, 10, "<i4"), np.dtype(dtype).itemsize
    header = struct.pack("<9sQBQ", b"MMIDIDX", 1, code, 6) + struct.pack("<Q", 7) * documents
    lists = lengths.tobytes() + (np.arange(6) * 10 * size).tobytes() + np.arange(7).tobytes() * documents
    Path(f"{stem}.idx").write_bytes(header + lists)
    TOKENS.astype(dtype).tofile(f"{stem}.bin")


@pytest.mark.parametrize("documents", [True, False], ids=["Megatron", "fairseq"])
@pytest.mark.parametrize(
    ("code", "dtype"), [(8, "u2"), (4, "i4"), (9, "u4"), (6, "f4"), (6, "f8"), (7, "f4")]
)
def test_an_index_gives_the_type(code, dtype, documents):
    write_megatron("a", code, dtype, documents=documents)
    for source in ("a", "a.idx", "a.bin", "*.bin", "."):
        for options in ({}, {"raw_dtype": dtype}):
            assert_equal(rows(source, **options), TOKENS)
    for source in ("a", "a.bin", "*.bin", "."):
        for wrong in ("int16", ">" + dtype):
            with pytest.raises(fs.FormatError, match=rf"a\.bin holds {np.dtype(dtype)}, as a\.idx says"):
                rows(source, raw_dtype=wrong)


def test_every_index_of_a_source_is_heeded():
    write_megatron("a", 8, "u2")
    write_megatron("b", 4, "i4")
    with pytest.raises(fs.FormatError, match=r"b\.bin holds int32"):
        fs.Dataset({"tokens": ["a.bin", "b.bin"]}, raw_dtype={"tokens": "uint16"})
    Path("b.idx").write_bytes(b"TNTIDX\0\0" + bytes(40))
    with pytest.raises(fs.FormatError, match=r"Open the \.bin with raw_dtype"):
        fs.Dataset("b.idx")
    assert_equal(rows("b.bin", raw_dtype="int32"), TOKENS)
    Path("a.bin").unlink()
    with pytest.raises(fs.FormatError, match=r"a\.bin, are missing"):
        fs.Dataset("a.idx")


def cut(name, size):
    write_megatron("document", 8, "u2")
    whole = Path("document.bin").read_bytes()
    Path("document.bin").unlink()
    for number, start in enumerate(range(0, len(whole), size)):
        Path(name.format(number)).write_bytes(whole[start : start + size])


@pytest.mark.parametrize("size", [11, 26, 50])
@pytest.mark.parametrize("name", ["document-{:05}-of-00020.bin", "document.bin.{}"])
def test_pieces_are_refused_with_a_command_that_joins_them(name, size):
    cut(name, size)
    raw = {"raw_dtype": "uint16"}
    attempts = [
        (".", raw),
        (name.format(0).replace("0", "?"), raw),
        (name.format(1), raw),
        (name.format(0), {}),
    ]
    for source, options in [
        *attempts,
        (".", {**raw, "raw_shape": 10}),
        ("document", {}),
        ("document.idx", {}),
    ]:
        with pytest.raises(fs.FormatError, match="arbitrary byte") as refusal:
            fs.Dataset(source, **options)
    subprocess.run(re.search("`(.*)`", str(refusal.value))[1], shell=True, check=True)
    for source in ("document.idx", "."):
        assert_equal(rows(source, window=10, stride=10), TOKENS.reshape(6, 10))


def test_pieces_of_whole_rows_are_read():
    cut("document-{:05}-of-00002.bin", 40)
    assert_equal(rows("*.bin", raw_dtype="uint16", raw_shape=10), TOKENS.reshape(6, 10))


def write_llmc(path, tokens, magic=20240520, version=1):
    header = np.zeros(256, "<i4")
    header[:3] = magic, version, len(tokens)
    Path(path).write_bytes(header.tobytes() + tokens.tobytes())


@pytest.mark.parametrize(("magic", "version", "dtype"), [(20240520, 1, "uint16"), (20240801, 7, "uint32")])
def test_llmc(magic, version, dtype):
    write_llmc("2.bin", TOKENS[:20].astype(dtype), magic, version)
    write_llmc("10.bin", TOKENS[20:].astype(dtype), magic, version)
    by_hand = {"raw_dtype": dtype, "raw_offset": 1024}
    for source in ("*.bin", "."):
        for options in ({}, {"raw_dtype": dtype}, by_hand):
            assert_equal(rows(source, **options), TOKENS)
    assert_equal(rows(".", raw_dtype=dtype, raw_shape=10), TOKENS.reshape(6, 10))
    assert_equal(rows("2.bin", raw_dtype="int32", raw_offset=0)[:3], np.array([magic, version, 20]))
    for options in ({}, {"raw_offset": 1024}):
        with pytest.raises(fs.FormatError, match=f"header says that it holds {dtype}"):
            fs.Dataset(".", raw_dtype="uint32" if dtype == "uint16" else "uint16", **options)

    data = pickle.loads(pickle.dumps(fs.Dataset(".", fs.Field(dtype="int64"), raw_dtype=dtype)))
    loader = fs.DataLoader(data, 60)
    loader.load_state_dict(
        fs.DataLoader(fs.Dataset(".", fs.Field(dtype="int64"), **by_hand), 60).state_dict()
    )
    assert_equal(next(iter(loader)), TOKENS)
    for command, *more in (["inspect"], ["verify"], ["reshard", "out"]):
        assert main([command, "*.bin", *more]) == 0
    assert_equal(rows("out"), TOKENS)

    TOKENS.astype(dtype).tofile("1.bin")
    assert_equal(rows("*.bin", raw_dtype=dtype), np.tile(TOKENS, 2))
    Path("2.bin").write_bytes(Path("2.bin").read_bytes()[:-4])
    with pytest.raises(fs.FormatError, match=r"2\.bin: it is truncated.*llm\.c header lists 20 tokens"):
        fs.Dataset("*.bin", raw_dtype=dtype)
