"""Public pipelines on made-up data in their own layouts, against what their datasets compute."""

import json
import zipfile

import h5py
import numpy as np
import pytest
import torch

import fastshard as fs
from archived import pack
from stored_arrays import assert_equal


def test_edm2_trains_on_its_zip_of_latents(tmp_path):
    rng = np.random.default_rng(0)
    names = [f"{n // 1000:05}/img{n:08}.npy" for n in range(10_500)]  # More than a .npz may have.
    latents, classes = rng.random((len(names), 8, 2, 2), np.float32), rng.integers(10, size=len(names))
    listing = json.dumps({"labels": list(zip(names, classes.tolist()))[::-1]}).encode()
    path = pack(tmp_path / "img512-sd", {**dict(zip(names, latents)), "dataset.json": listing}, "stored")

    with zipfile.ZipFile(path) as archive:
        by_name = dict(json.loads(archive.read("dataset.json"))["labels"])
    members = fs.Dataset(path, sample_axis=None).files
    labels = np.array([by_name[member.removeprefix(f"{path}/")] for member in members])
    one_hot = np.eye(10, dtype=np.float32)[labels]
    fields = (fs.Field("latent"), fs.Field("label"), fs.Index())
    dataset = fs.Dataset({"latent": path, "label": one_hot}, fields, sample_axis=None)

    seen = []
    for latent, label, index in fs.DataLoader(dataset, 512, shuffle=True):
        assert_equal(latent.numpy(), latents[index])
        assert_equal(label.argmax(1).numpy(), classes[index])
        seen += index.tolist()
    assert sorted(seen) == list(range(len(names)))


@pytest.mark.parametrize(("stacked", "length"), [(1, 10), (2, 4)])
def test_robomimic_trains_on_padded_windows_of_its_demos(tmp_path, stacked, length):
    rng = np.random.default_rng(0)
    with h5py.File(path := tmp_path / "image.hdf5", "w") as file:
        for n, steps in enumerate(rng.integers(2, 25, 14)):
            demo = file.create_group(f"data/demo_{n}")
            demo.attrs["num_samples"] = steps
            demo["actions"], demo["obs/robot0_eef_pos"] = rng.random((steps, 7)), rng.random((steps, 3))
            pictures = rng.integers(256, size=(steps, 6, 6, 3), dtype="u1")
            demo.create_dataset("obs/agentview_image", data=pictures, compression="gzip")
        file["mask/train"] = np.array([f"demo_{n}" for n in (0, 2, 3, 7, 10, 13)], "S")

    keys = ["actions", "obs/robot0_eef_pos", "obs/agentview_image"]
    expected = []
    with h5py.File(path) as file:
        demos = [f"data/{name.decode()}" for name in file["mask/train"]]
        for demo in map(file.get, demos):
            for start in range(steps := demo.attrs["num_samples"]):
                wanted = np.arange(start - stacked + 1, start + length)
                sample = {key: demo[key][:][wanted.clip(0, steps - 1)] for key in keys}
                expected.append({**sample, "pad_mask": (wanted >= 0) & (wanted < steps)})

    dataset = fs.Dataset(
        [f"{path}/{demo}" for demo in demos],
        {**{key: fs.Field(key, pad="edge") for key in keys}, "pad_mask": fs.Info("valid"), "at": fs.Index()},
        window=stacked - 1 + length,
        sequences=fs.Sequences(overhang=(stacked - 1, length - 1)),
    )
    assert len(dataset) == len(expected)
    for batch in fs.DataLoader(dataset, 16, shuffle=True):
        theirs = torch.utils.data.default_collate([expected[at] for at in batch.pop("at")])
        torch.testing.assert_close(batch, theirs, rtol=0, atol=0)
