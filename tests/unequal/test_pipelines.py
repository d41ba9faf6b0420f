"""Public training pipelines, on made-up data in their own layouts."""

import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import zarr
from torch.utils.data import ConcatDataset

import fastshard as fs
from ragged import log_normal, same

F, S = fs.Field, fs.Sequences


@pytest.fixture
def random():
    return np.random.default_rng(0)


def clamped_windows(ends, window, before, after):
    """Each window's rows, and which of them lie in its episode."""
    for first, end in zip([0, *ends], ends):
        for start in range(first - before, end + after - window + 1):
            rows = np.arange(start, start + window)
            yield rows.clip(first, end - 1), (rows >= first) & (rows < end)


def test_diffusion_policy(random):
    ends = np.cumsum([40, 9, 23, 31])
    root = zarr.open_group("pusht.zarr", zarr_format=2)
    pictures = random.integers(256, size=(ends[-1], 12, 12, 3)).astype("f4")
    state, action = random.random((ends[-1], 5), "f4"), random.random((ends[-1], 2), "f4")
    for name, array in {"img": pictures, "state": state, "action": action}.items():
        root.create_array(f"data/{name}", data=array, chunks=(16, *array.shape[1:]))
    root.create_array("meta/episode_ends", data=ends)
    fields = {
        "obs": {
            "image": F("data/img", std=255, to_layout="CHW", pad="edge"),
            "agent_pos": F("data/state", channels=slice(0, 2), pad="edge"),
        },
        "action": F("data/action", pad="edge"),
    }
    episodes = S(ends="meta/episode_ends", overhang=(1, 7))
    dataset = fs.Dataset("pusht.zarr", fields, layout={"data/img": "HWC"}, window=16, sequences=episodes)
    rows = np.stack([rows for rows, _ in clamped_windows(ends, 16, 1, 7)])
    (batch,) = fs.DataLoader(dataset, 1000)
    np.testing.assert_allclose(batch["obs"]["image"], np.moveaxis(pictures[rows], -1, 2) / 255, rtol=1e-6)
    same(batch["obs"]["agent_pos"], state[rows, :2])
    same(batch["action"], action[rows])


def test_robomimic(random):
    lengths = [12, 3, 20]
    actions = random.random((sum(lengths), 7))
    with h5py.File("demos.hdf5", "w") as file:
        for number, part in enumerate(np.split(actions, np.cumsum(lengths)[:-1])):
            file[f"data/demo_{number}/actions"] = part
            file[f"data/demo_{number}/dones"] = np.arange(len(part)) == len(part) - 1
    demos = [
        fs.Dataset(
            "demos.hdf5",
            [F(f"data/demo_{number}/actions", pad="edge"), fs.Info("valid")],
            window=11,
            sequences=S(after=1, array=f"data/demo_{number}/dones", overhang=(1, 9)),
        )
        for number in range(3)
    ]
    rows, valid = map(np.stack, zip(*clamped_windows(np.cumsum(lengths), 11, 1, 9)))
    (batch,) = fs.DataLoader(ConcatDataset(demos), 1000)
    assert len(rows) == len(actions)
    same(batch[0], actions[rows])
    same(batch[1], valid)


def test_clam(random):
    bags = [random.random((count, 16), "f4") for count in (300, 41, 1200, 77)]
    for number, bag in enumerate(bags):
        with h5py.File(f"slide_{number}.h5", "w") as file:
            file.create_dataset("features", data=bag, maxshape=(None, 16), chunks=(32, 16))
            file["coords"] = random.integers(10**5, size=(len(bag), 2))
    slides = fs.Dataset("slide_*.h5", [F("features"), fs.Index()], sample_axis=None)
    balanced = fs.Weighted(slides, [1, 1, 1, 3], length=6)
    batches = list(fs.DataLoader(balanced, shuffle=True, batching=fs.Joined()))
    assert sorted(int(slide) for _, slide in batches) == [0, 1, 2, 3, 3, 3]
    for features, slide in batches:
        same(features, bags[slide])


def test_pointcept(random):
    scenes = [
        {
            "coord": random.random((count, 3), "f4"),
            "color": random.integers(256, size=(count, 3), dtype="u1"),
            "segment20": random.integers(-1, 20, count, "i2"),
        }
        for count in (500, 1200, 90, 640)
    ]
    for number, scene in enumerate(scenes):
        Path(f"scene{number:04}_00").mkdir()
        for name, array in scene.items():
            np.save(f"scene{number:04}_00/{name}.npy", array)
    fields = {"coord": F("coord"), "color": F("color", mean=127.5, std=127.5), "scene": fs.Index()}
    fields |= {"segment": F("segment20", dtype="int64"), "offset": fs.Info("offsets")}
    dataset = fs.Dataset({name: f"scene*/{name}.npy" for name in scenes[0]}, fields, sample_axis=None)
    for batch in fs.DataLoader(dataset, 2, shuffle=True, batching=fs.Joined()):
        own = [scenes[number] for number in batch["scene"]]
        joined = {name: np.concatenate([scene[name] for scene in own]) for name in own[0]}
        same(batch["coord"], joined["coord"])
        same(batch["segment"], joined["segment20"])
        np.testing.assert_allclose(batch["color"], joined["color"] / 127.5 - 1, atol=1e-6)
        same(batch["offset"][1:], np.cumsum([len(scene["coord"]) for scene in own]))


def test_fastmri(random):
    shapes = [(3, 4, 40, 23), (2, 6, 40, 25), (4, 4, 32, 21)]  # Slices, coils, height and width.
    spectra = [(random.random(shape) + 1j * random.random(shape)).astype("c8") for shape in shapes]
    targets = [random.random((len(each), 20, 20), "f4") for each in spectra]
    for number, pair in enumerate(zip(spectra, targets)):
        with h5py.File(f"file{number}.h5", "w") as file:
            file["kspace"], file["reconstruction_rss"] = pair
            file["ismrmrd_header"] = b"<ismrmrdHeader/>"
    dataset = fs.Dataset("file*.h5", [F("kspace"), F("reconstruction_rss"), fs.Info("place")])
    places = []
    for (kspace,), (target,), ((file, row),) in fs.DataLoader(dataset, shuffle=True):
        same(kspace, spectra[file][row])
        same(target, targets[file][row])
        places.append((int(file), int(row)))
    assert sorted(places) == [(file, row) for file, shape in enumerate(shapes) for row in range(shape[0])]


def assert_runs_on(loader, documents):
    """An epoch in order is its documents end to end, in some other order than the stored one."""
    batches = list(loader)
    tokens, index, rows = (
        torch.cat([batch[name] for batch in batches]) for name in ("tokens", "index", "at")
    )
    assert int((index < 0).sum()) < tokens.shape[1]
    for number, document in enumerate(documents):
        own = index == number
        same(tokens[own][rows[own].argsort()], document)
    neighbours = index[:, 1:][(index[:, 1:] != index[:, :-1])] - index[:, :-1][index[:, 1:] != index[:, :-1]]
    assert (neighbours == 1).float().mean() < 0.2


def test_gpt_neox(random):
    lengths = log_normal(200, 500, mean=4)
    documents = [random.integers(50_000, size=length, dtype="u2") for length in lengths]
    np.concatenate(documents).tofile("pile_text_document.bin")
    Path("pile_text_document.idx").write_bytes(
        b"MMIDIDX\0\0"
        + struct.pack("<QBQQ", 1, 8, len(lengths), len(lengths) + 1)
        + lengths.astype("<i4").tobytes()
        + (2 * (lengths.cumsum() - lengths)).astype("<i8").tobytes()
        + np.arange(len(lengths) + 1, dtype="<i8").tobytes()
    )
    source = {"text": "pile_text_document.idx", "at": np.arange(lengths.sum())}
    fields = {"tokens": F("text", dtype="int64"), "index": fs.Index(), "at": F("at")}
    packed = fs.Packed(fs.Dataset(source, fields, sequences=S()), 129, split=True)
    assert_runs_on(fs.DataLoader(packed, 8, shuffle=True), documents)


def test_modded_nanogpt(random):
    documents = [np.r_[50256, random.integers(50_000, size=n)].astype("u2") for n in log_normal(200, 900)]
    for number, part in enumerate((documents[:120], documents[120:])):
        tokens, header = np.concatenate(part), np.zeros(256, "i4")
        header[:3] = 20240520, 1, len(tokens)
        Path(f"fineweb_train_{number:06}.bin").write_bytes(header.tobytes() + tokens.tobytes())
    source = {"text": "fineweb_train_*.bin", "at": np.arange(sum(map(len, documents)))}
    fields = {
        "tokens": F("text", steps=slice(0, 256), dtype="int32"),
        "at": F("at", steps=slice(0, 256)),
        "index": fs.Index(),
    }
    packed = fs.Packed(fs.Dataset(source, fields, sequences=S(before=50256)), 1025, split=True)
    assert_runs_on(fs.DataLoader(packed, shuffle=True), [document[:256] for document in documents])


def best_fit_decreasing(lengths, room):
    left = []
    for length in sorted(lengths, reverse=True):
        fitting = min((each for each in left if each >= length), default=None)
        if fitting is not None:
            left.remove(fitting)
        left.append((room if fitting is None else fitting) - length)
    return len(left)


def test_trl(random):
    lengths = log_normal(600, 700)
    with fs.Writer("chats") as writer:
        chats = [random.integers(1, 50_000, length, "i4") for length in lengths]
        for chat in chats:
            writer.append_sequence(input_ids=chat, completion_mask=np.arange(len(chat)) > len(chat) // 2)
    cut = {"steps": slice(0, 512)}
    fields = [F("input_ids", **cut), F("completion_mask", **cut), fs.Positions(), fs.Index()]
    packed = fs.Packed(fs.Dataset("chats", fields), 512)
    assert len(packed) <= 1.005 * best_fit_decreasing(lengths.clip(max=512), 512)
    ((tokens, masks, positions, index),) = fs.DataLoader(packed, 1000, shuffle=True)
    for number, chat in enumerate(chats):
        own = index == number
        assert own.any(1).sum() == 1
        same(tokens[own], chat[:512])
        same(masks[own], np.arange(len(chat))[:512] > len(chat) // 2)
        same(positions[own], np.arange(len(chat))[:512])
