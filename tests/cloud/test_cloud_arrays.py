"""Sparse matrices, sound, tensors and bytes in an object store."""

import numpy as np
import pytest
import soundfile
import torch

import fastshard as fs
from sparse_files import cells, write
from stored_arrays import assert_equal, assert_reads, read_all

pytestmark = pytest.mark.filterwarnings("ignore:This shuffle asks")


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("h5ad", {}),
        ("h5ad", {"compression": "gzip"}),
        ("zarr", {"zarr_format": 2}),
        ("zarr", {"sharded": True}),
    ],
)
def test_cells(bucket, tmp_path, suffix, options):
    rng = np.random.default_rng(0)
    parts = [cells(rng, 30, 900, kinds) for kinds in ("ab", "bc")]
    for number, part in enumerate(parts):
        write(part, bucket / f"cells/{number}.{suffix}", **options)
    dense = np.concatenate([part.X.toarray() for part in parts])
    listed = [f"{bucket.web}/cells/{number}.{suffix}" for number in range(2)]
    assert_reads(listed, "X", dense, rng, storage_options=bucket.options)
    remote = {"source": "s3://bucket/cells", "storage_options": bucket.options}
    staged = fs.Dataset(fields=(fs.Field("X"), fs.Index()), stage=tmp_path / "stage", **remote)
    assert_equal(read_all(staged, shuffle=True, block_size=16), dense)
    codes = [{"a": 0, "b": 1, "c": 2}.get(kind, -1) for part in parts for kind in part.obs["kind"]]
    assert read_all(fs.Dataset(fields=(fs.Field("obs/kind"), fs.Index()), **remote)).tolist() == codes


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
def test_sound_and_its_bytes(bucket, subtype):
    sounds = np.random.default_rng(0).integers(-(2**15), 2**15, (3, 2, 9000), "i2")
    for number, sound in enumerate(sounds):
        soundfile.write(bucket / f"s/{number}.wav", sound.T, 8000, subtype)
    data = fs.Dataset("s3://bucket/s", (fs.Field(), fs.Index()), storage_options=bucket.options)
    assert_equal(read_all(data, shuffle=True), sounds if subtype == "PCM_16" else sounds.astype("i4") << 16)
    (bucket / "s/3.wav").touch()
    whole = fs.Dataset(
        "s3://bucket/s/*.wav", raw_dtype="uint8", sample_axis=None, storage_options=bucket.options
    )
    found = [batch.numpy().tobytes() for batch in fs.DataLoader(whole)]
    assert found == [(bucket / f"s/{number}.wav").read_bytes() for number in range(4)]


def test_tensors(bucket):
    values = torch.randn(12, 3, 40, 48)
    torch.save({"x": values[2:], "turned": values.transpose(0, 2)}, bucket / "a.pt")
    for name, expected in (("x", values[2:]), ("turned", values.transpose(0, 2))):
        rng = np.random.default_rng(0)
        assert_reads("s3://bucket/a.pt", name, expected.numpy(), rng, storage_options=bucket.options)
