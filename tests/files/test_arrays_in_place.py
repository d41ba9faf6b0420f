"""safetensors, Megatron's token files, and arrays in memory."""

import gc
import pickle
import struct
import weakref

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import fastshard as fs
from shards import assert_same, save
from stored_arrays import TYPES, assert_equal, assert_reads, pick, random_shape, random_values, read_all


def test_safetensors(tmp_path):
    types = [torch.bool, torch.uint8, torch.int16, torch.int64, torch.float16, torch.bfloat16, torch.float64]
    tensors = {str(dtype): (torch.arange(30).reshape(5, 2, 3) % 7).to(dtype) for dtype in types}
    path = tmp_path / "a.safetensors"
    save_file(tensors, path, {"note": "not a tensor"})
    (batch,) = fs.DataLoader(fs.Dataset(path), batch_size=5)
    assert_same(dict(sorted(batch.items())), dict(sorted(tensors.items())))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(fs.FormatError, match=r"a\.safetensors .*truncated"):
        fs.Dataset(path)


@pytest.mark.parametrize(("code", "dtype"), [(4, "<i4"), (8, "<u2")])
def test_megatron(tmp_path, code, dtype):
    tokens, lengths = np.arange(60_000, 60_010).astype(dtype), np.array([3, 5, 2], "<i4")
    starts = (lengths.cumsum() - lengths).astype("<i8") * tokens.itemsize
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, code, 3, 4)
    (tmp_path / "a.idx").write_bytes(header + lengths.tobytes() + starts.tobytes() + np.arange(4).tobytes())
    tokens.tofile(tmp_path / "a.bin")
    for name in ("a.idx", "a.bin"):
        dataset = fs.Dataset(tmp_path / name, (fs.Field(dtype="int64"), fs.Index()), window=4, stride=3)
        assert_equal(read_all(dataset), np.stack([tokens[i : i + 4] for i in (0, 3, 6)]).astype("i8"))
    tokens[:-1].tofile(tmp_path / "a.bin")
    with pytest.raises(
        fs.FormatError, match=r"a\.idx: its index lists \d+ bytes of tokens, but .*a\.bin has"
    ):
        fs.Dataset(tmp_path / "a.idx")


@pytest.mark.parametrize("seed", range(20))
def test_arrays_of_any_strides(seed):
    rng = np.random.default_rng(seed)
    values = random_values(rng, random_shape(rng), np.dtype(pick(rng, TYPES)).newbyteorder(pick(rng, "<<>")))
    if seed % 2:
        values = values.transpose(rng.permutation(values.ndim))
        values = values[tuple(slice(None, None, pick(rng, [1, 2, -1])) for _ in values.shape)]
    if seed % 5 == 0:
        values = np.broadcast_to(values[:1], values.shape)
    assert_reads(values, None, values, rng)


def test_arrays_are_shared_kept_alive_and_pickled_by_value(tmp_path):
    images, labels = torch.arange(12.0).reshape(4, 3).to(torch.bfloat16), np.arange(4)
    source = {"image": images, "file": save(tmp_path, np.arange(4) * 2), "label": [labels[:1], labels[1:]]}
    dataset = fs.Dataset(source, stage=tmp_path / "stage")
    copy = pickle.loads(pickle.dumps(dataset))
    images[2], labels[2] = -1, -1
    assert_same(dataset[2], {"image": images[2], "file": torch.tensor(4), "label": torch.tensor(-1)})
    assert (copy[2]["image"].tolist(), copy[2]["label"]) == ([6, 7, 8], 2)
    assert list(dataset[0]) == ["image", "file", "label"]
    alive = weakref.ref(labels)
    del source, labels
    gc.collect()
    assert [batch["label"].tolist() for batch in fs.DataLoader(dataset, 4)] == [[0, 1, -1, 3]]
    del dataset
    gc.collect()
    assert alive() is None


def test_what_is_no_plain_array(tmp_path):
    (path,) = save(tmp_path, np.arange(3))
    assert fs.Dataset(np.array([str(path)]))[2] == 2
    with pytest.raises(TypeError, match="both arrays and files"):
        fs.Dataset([np.arange(3), path])
    with pytest.raises(TypeError, match="masked"):
        fs.Dataset(np.ma.masked_equal([1, 2], 2))
    with pytest.raises(TypeError, match=r"source\['x'\] must be a dense tensor on the CPU"):
        fs.Dataset({"x": torch.zeros(3, device="meta")})
