"""Files of torch.save give what torch.load gives, and nothing in them is ever called."""

import argparse
import collections
import contextlib
import os
import pickle
import random
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch

import fastshard as fs
from fastshard._files.formats.description import Refused
from fastshard._files.formats.torch_pickle import tensors_in
from stored_arrays import assert_reads

TYPES = "bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 complex64"


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def write_members(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(f"a/{name}", content)


def assert_same_tensors(path, expected):
    sample = fs.Dataset(path, {name: fs.Field(name) for name in expected}, sample_axis=None)[0]
    for name, tensor in expected.items():
        assert sample[name].dtype == tensor.dtype
        assert sample[name].tolist() == tensor.tolist()


def nested():
    base = torch.arange(120.0).reshape(4, 5, 6)
    noted = base + 1
    noted.note = "an attribute"
    weights = torch.nn.Linear(2, 3).state_dict()
    saved = {
        "views": [base[1:, ::2], (base.permute(2, 0, 1), base[2, 3].expand(3, 6))],
        "types": {name: base[0].to(getattr(torch, name)) for name in TYPES.split()},
        "model": weights,
        7: torch.nn.Parameter(base * 2),
        "noted": noted,
        "scalar": torch.tensor(2.5),
        "plain": [1, 2.0, "three", None, True, b"\xff", 1j, np.float32(3), base.shape, base.dtype, 2**80],
        (1, 2): collections.OrderedDict(device=base.device),
    }
    expected = {
        "views/0": base[1:, ::2],
        "views/1/0": saved["views"][1][0],
        "views/1/1": saved["views"][1][1],
    }
    expected |= {f"{key}/{name}": each for key in ("types", "model") for name, each in saved[key].items()}
    return saved, expected | {str(key): saved[key] for key in (7, "noted", "scalar")}


@pytest.mark.parametrize("protocol", [1, 2, 4, 5])
def test_containers_views_and_types(tmp_path, protocol):
    saved, expected = nested()
    torch.save(saved, tmp_path / "a.pth", pickle_protocol=protocol)
    assert_same_tensors(tmp_path, expected)
    assert set(fs.Dataset(tmp_path, sample_axis=None)[0]) == set(expected) - {"scalar"}


@pytest.mark.parametrize("seed", range(6))
def test_rows_of_random_views(tmp_path, seed):
    rng = np.random.default_rng(seed)
    tensor = torch.tensor(rng.normal(size=(9, 8, 7, 6))).permute(*rng.permutation(4).tolist())
    tensor = tensor[tuple(slice(rng.integers(3), None, rng.integers(1, 3)) for _ in range(4))]
    tensor = tensor[:1].expand(5, -1, -1, -1) if seed == 0 else tensor
    torch.save(tensor, path := tmp_path / ("a.pt" if seed % 2 else "by_content.bin"))
    assert_reads(path, None, tensor.numpy(), rng)


def test_from_a_gpu_and_a_big_endian_machine(tmp_path):
    values = {"x": torch.randn(3, 4), "z": torch.randn(3, dtype=torch.complex64)}
    torch.save(values, path := tmp_path / "a.pt")
    members = members_of(path)
    members["data.pkl"] = members["data.pkl"].replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:3")
    assert b"cuda:3" in members["data.pkl"]
    for name in ("data/0", "data/1"):
        members[name] = np.frombuffer(members[name], "u4").byteswap().tobytes()
    write_members(path, members | {"byteorder": b"big"})
    assert torch.equal(torch.load(path, map_location="cpu")["x"], values["x"])
    assert_same_tensors(path, values)


def test_without_checksums(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"x": torch.eye(3)}, tmp_path / "a.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert_same_tensors(tmp_path, {"x": torch.eye(3)})


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def within_itself():
    items = [torch.ones(2)]
    items.append(items)
    return items


def doubled(value, times):
    for _ in range(times):
        value = [value, value]
    return value


REFUSED = {
    "sparse": (lambda: torch.eye(3).to_sparse(), "sparse.*to_dense"),
    "quantised": (lambda: torch.quantize_per_tensor(torch.eye(3), 0.1, 0, torch.qint8), "dequantize"),
    "float8": (lambda: torch.eye(3).to(torch.float8_e4m3fn), "8 bits"),
    "conjugated": (lambda: (torch.eye(3) * 1j).conj(), "resolve_conj"),
    "negated": (lambda: (torch.eye(3) * 1j).conj().imag, "resolve_neg"),
    "meta": (lambda: torch.ones(3, device="meta"), "meta_tensor"),
    "module": (lambda: torch.nn.Linear(2, 2), "Linear.*save its tensors alone"),
    "object": (lambda: {"x": torch.eye(3), "args": argparse.Namespace()}, "Namespace"),
    "array": (lambda: {"x": np.eye(3)}, "from_numpy"),
    "nothing": (lambda: doubled(1, 30), "no tensors"),
    "clash": (lambda: {"a/0": torch.eye(2), "a": [torch.eye(2)]}, "both named 'a/0'"),
    "key": (lambda: {(1, 2): torch.eye(2)}, "key is no integer"),
    "cycle": (within_itself, "nested over 32"),
    "explosion": (lambda: doubled(torch.eye(2), 30), "over 100,000 tensors"),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", REFUSED)
def test_refusals(tmp_path, case):
    make, message = REFUSED[case]
    torch.save(make(), tmp_path / "a.pt")
    with pytest.raises(fs.FormatError, match=rf"a\.pt: .*{message}"):
        fs.Dataset(tmp_path / "a.pt")


def test_nothing_is_called_and_torch_is_not_imported(tmp_path):
    torch.save({"x": torch.eye(2), "y": Call(os.mkdir, str(tmp_path / "made"))}, tmp_path / "a.pt")
    with pytest.raises(fs.FormatError, match="mkdir"):
        fs.Dataset(tmp_path / "a.pt", fs.Field("x"))
    assert not (tmp_path / "made").exists()
    torch.save(torch.eye(2), tmp_path / "a.pt")
    code = "from fastshard._files.formats import list_arrays as f; import sys; print(f(sys.argv[1])[0].shape)"
    command = [sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules", tmp_path / "a.pt"]
    assert subprocess.check_output(command, text=True) == "(2, 2)\n"


def test_damaged_archives(tmp_path):
    def refused(message):
        with pytest.raises(fs.FormatError, match=rf"a\.pt.*{message}"):
            fs.Dataset(path)

    torch.save(torch.ones(3, 5), path := tmp_path / "a.pt", _use_new_zipfile_serialization=False)
    refused(r"before 1\.6.*save it again")
    torch.save(torch.ones(3, 5), path)
    members = members_of(path)
    path.write_bytes(path.read_bytes()[:-40])
    refused("truncated")
    write_members(path, members, zipfile.ZIP_DEFLATED)
    refused("compressed")
    write_members(path, {name: each for name, each in members.items() if name != "data/0"})
    refused("lacks the member 'data/0'")
    write_members(path, members | {"data/0": bytes(56)})
    refused("do not fit the 56 bytes")
    for old, new in ((b"K\5K\1\x86", b"K\6K\1\x86"), (b"QK\0", b"QK\1")):  # A stride, and the offset.
        assert old in members["data.pkl"]
        write_members(path, members | {"data.pkl": members["data.pkl"].replace(old, new)})
        refused("do not fit the 60 bytes")


def test_deep_nesting_is_refused_without_recursion():
    with pytest.raises(Refused, match="nested over 32"):
        tensors_in(pickle.EMPTY_TUPLE + pickle.TUPLE1 * 100_000 + pickle.STOP)


def test_mutated_pickles_are_read_or_refused(tmp_path):
    """The parser has no other way to fail."""
    torch.save(nested()[0], tmp_path / "a.pt")
    sound, rng, read = members_of(tmp_path / "a.pt")["data.pkl"], random.Random(0), 0
    for _ in range(600):
        mutated = bytearray(sound)
        for _ in range(rng.randint(1, 3)):
            at, source = rng.randrange(len(mutated)), rng.randrange(len(sound))
            piece = rng.choice([bytes([rng.randrange(256)]), sound[source : source + rng.randrange(9)]])
            mutated[at : at + rng.choice([len(piece), rng.randrange(4)])] = piece
        with contextlib.suppress(Refused):
            read += bool(tensors_in(bytes(mutated)))
    assert 0 < read < 600
