"""Any file's bytes, for `map` to decode."""

import io
import json
import pickle

import h5py
import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

import fastshard as fs
from stored_arrays import assert_equal

BYTES = {"raw_dtype": "uint8", "sample_axis": None}
VALUES = np.arange(24, dtype="u1").reshape(4, 6)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["x"] = VALUES


WRITERS = {
    "flac": lambda path: soundfile.write(path, VALUES / 24, 8000),
    "wav": lambda path: soundfile.write(path, VALUES / 24, 8000),
    "jpg": lambda path: Image.fromarray(VALUES).save(path),
    "tif": lambda path: Image.fromarray(VALUES).save(path),
    "json": lambda path: path.write_text(json.dumps({"a": "\u00e9"})),
    "txt": lambda path: path.write_text("<html>"),
    "npy": lambda path: np.save(path, VALUES),
    "npz": lambda path: np.savez(path, x=VALUES),
    "h5": write_hdf5,
    "pt": lambda path: torch.save(torch.ones(3), path),
}


@pytest.mark.parametrize("io_method", ["mmap", "pread"])
@pytest.mark.parametrize("suffix", WRITERS)
def test_any_file(tmp_path, suffix, io_method):
    paths = [tmp_path / f"{number}.{suffix}" for number in range(3)]
    WRITERS[suffix](paths[0])
    paths[1].touch()
    paths[2].write_bytes(paths[0].read_bytes()[:5])
    data = fs.Dataset(tmp_path / f"*.{suffix}", io=io_method, **BYTES)
    for each in (data, pickle.loads(pickle.dumps(data))):
        (found,) = fs.DataLoader(each, 3, collate_fn=lambda samples: [x.numpy().tobytes() for x in samples])
        assert found == [path.read_bytes() for path in paths]
    assert data[1].shape == (0,)


def decode(sample, rng):
    sound, _ = soundfile.read(io.BytesIO(sample["sound"].numpy()), dtype="int16")
    return sound[:5], sample["text"].numpy().tobytes().decode(), sample["label"]


def test_map_decodes_them_beside_arrays_that_keep_their_headers(tmp_path):
    texts = ["one", "", "tr\u00e8s"]
    for number, text in enumerate(texts):
        soundfile.write(tmp_path / f"{number}.flac", np.full(10 + 90 * number, number, "i2"), 8000)
        (tmp_path / f"{number}.txt").write_bytes(text.encode())
        np.save(tmp_path / f"{number}.npy", np.float32([number]))
    source = {"sound": tmp_path / "*.flac", "text": tmp_path / "*.txt", "label": tmp_path / "*.npy"}
    ((sounds, found, labels),) = fs.DataLoader(fs.Dataset(source, **BYTES), 3, map=decode)
    assert (sounds[:, 0].tolist(), list(found), labels.tolist()) == ([0, 1, 2], texts, [[0], [1], [2]])
    by_key = fs.Dataset(source, raw_dtype=dict.fromkeys(source, "uint8"), sample_axis=None)
    assert_equal(by_key[0]["label"], np.fromfile(tmp_path / "0.npy", "u1"))


def test_a_folder_leaves_out_documents(tmp_path):
    for name in ("a.mp4", "README", "README.md", "notes.txt"):
        (tmp_path / name).write_text(name)
    for source in (tmp_path, tmp_path / "*"):
        assert fs.Dataset(source, **BYTES).files == [str(tmp_path / "a.mp4")]
