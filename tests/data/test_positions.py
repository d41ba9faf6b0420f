"""Positions, against a loop over the tokens."""

import pickle

import h5py
import numpy as np
import pytest

import fastshard as fs
from shards import save

END = 3


def positions(tokens):
    found = [0]
    for token in tokens[:-1]:
        found.append(0 if token == END else found[-1] + 1)
    return np.array(found)


@pytest.mark.parametrize("stored", ["<u2", ">i4", "<u8", "hdf5"])
@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_positions_restart_after_each_document(tmp_path, stored, io):
    tokens = np.random.default_rng(0).integers(9, size=700)
    tokens[100:140] = END
    if stored == "hdf5":
        with h5py.File(source := tmp_path / "a.h5", "w") as file:
            file.create_dataset("ids", data=tokens, chunks=(50,), compression=1)
    else:
        source = save(tmp_path, tokens.astype(stored))
    choices = [slice(None), slice(0, -1), slice(1, None), slice(None, None, -3), [5, 0, 5], -1, 0]
    fields = [fs.Positions(after=END, steps=steps) for steps in (None, *choices[1:])]
    data = fs.Dataset(source, (*fields, fs.Index()), window=33, stride=32, io=io)
    batches = list(fs.DataLoader(pickle.loads(pickle.dumps(data)), 8, shuffle=True))
    for *found, window in [data[3], *(sample for batch in batches for sample in zip(*batch))]:
        for ours, steps in zip(found, choices):
            np.testing.assert_array_equal(ours, positions(tokens[32 * window :][:33])[steps], strict=True)


def test_positions_beside_tokens_in_batches_that_threads_share(tmp_path):
    np.random.default_rng(0).integers(900, size=300_000, dtype=np.uint16).tofile(tmp_path / "a.bin")
    fields = fs.Field(steps=slice(0, -1), dtype="int64"), fs.Positions(after=END, steps=slice(0, -1))
    data = fs.Dataset(tmp_path / "a.bin", fields, raw_dtype="uint16", window=100_001, stride=99_999)
    ((tokens, found),) = fs.DataLoader(data, 3, num_workers=3)
    np.testing.assert_array_equal(found, [positions(row) for row in tokens.tolist()])


def test_packed_rows_follow_their_crop_and_their_patches():
    rows = {"ids": np.random.default_rng(0).integers(6, size=(9, 40)), "other": np.zeros(9)}
    fields = fs.Field("ids"), fs.Positions("ids", after=END)
    for patches, augment in (
        (None, None),
        (None, fs.Augment(crop=(11,))),
        (fs.Tiles((16,), edge="pad"), None),
    ):
        for tokens, found in fs.DataLoader(fs.Dataset(rows, fields, patches=patches), 4, augment=augment):
            np.testing.assert_array_equal(found, [positions(row) for row in tokens.tolist()])
    longest = max(positions(row).max() for row in rows["ids"])
    assert fs.statistics(fs.Dataset(rows, fields[1])).max.max() == longest


@pytest.mark.parametrize(
    ("tokens", "window", "options", "message"),
    [
        (np.zeros(9, "f4"), 4, {"after": 0}, "integer tokens"),
        (np.zeros(9, "u2"), 4, {"after": 100257}, "100257 is no value of the stored type, uint16"),
        (np.zeros(9, "u2"), None, {"after": 0}, "a window of single tokens"),
        (np.zeros((9, 2), "u2"), 4, {"after": 0}, "a window of single tokens"),
        (np.zeros(9, "u2"), 4, {"after": 0, "steps": 4}, "out of range"),
        (np.zeros(9, "u2"), 4, {"after": 0, "steps": fs.Range(0, 1)}, "Positions' steps"),
        (np.zeros(9, "u2"), 4, {"after": 0.5}, "Positions' after"),
        (np.zeros(9, "u2"), 4, {}, "describes a Field, and there is none"),
    ],
)
def test_what_cannot_work_is_refused(tokens, window, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fs.Dataset(tokens, fs.Positions(**options), window=window)
