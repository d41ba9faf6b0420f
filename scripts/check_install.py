"""Check an installed fastshard: train on .npy rows, on compressed HDF5 and on patches, in a temporary folder.

python scripts/check_install.py

It needs h5py, and nothing else from the checkout.
"""

import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import h5py
import numpy as np
import torch

import fastshard as fs


def require(condition, problem):
    if not condition:
        sys.exit(f"FAILED: {problem}")


def pictures(random, *shape):
    """Two channels, and a mask of where the first is the larger."""
    image = random.standard_normal(shape, np.float32)
    return image, (image[..., 0, :, :] > image[..., 1, :, :]).astype(np.uint8)


def train(name, source, first_image, **options):
    data = fs.Dataset(source, (fs.Field("image"), fs.Field("mask", dtype="int64")), **options)
    require(np.array_equal(data[0][0].numpy(), first_image), f"{name}: the first sample is not NumPy's")

    torch.manual_seed(0)
    model = torch.nn.Conv2d(2, 2, 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    loader = fs.DataLoader(data, 16, shuffle=True, augment="d4")
    for epoch in range(5):
        loader.set_epoch(epoch)
        right = total = 0
        for image, mask in loader:
            scores = model(image)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores, mask).backward()
            optimizer.step()
            right += (scores.argmax(1) == mask).sum().item()
            total += mask.numel()
        require(total == len(data) * 16 * 16, f"{name}: an epoch had {total} pixels")
    # Only masks that were shuffled and turned with their images can be learnt.
    require(right > 0.95 * total, f"{name}: only {right / total:.0%} of the pixels are right")
    print(f"{name}: {right / total:.0%} of the pixels right")


def main(folder):
    installed = Path(fs.__file__).parent
    require("site-packages" in installed.parts or "dist-packages" in installed.parts, f"imported {installed}")
    print(f"fastshard {fs.__version__}, Python {sys.version.split()[0]}, torch {torch.__version__}")
    random = np.random.default_rng(0)
    image, mask = pictures(random, 128, 2, 16, 16)

    np.save(folder / "image.npy", image)
    np.save(folder / "mask.npy", mask)
    train(".npy", {"image": folder / "image.npy", "mask": folder / "mask.npy"}, image[0])

    with h5py.File(folder / "data.h5", "w") as file:
        file.create_dataset("image", data=image, chunks=(1, 2, 16, 16), compression="gzip", shuffle=True)
        file.create_dataset("mask", data=mask, chunks=(1, 16, 16), compression="gzip")
    train("HDF5", folder / "data.h5", image[0])

    scenes = [pictures(random, 2, *size) for size in [(90, 120), (130, 70)]]
    for number, (image, mask) in enumerate(scenes):
        np.savez(folder / f"scene_{number}.npz", image=image, mask=mask)
    options = {"sample_axis": None, "patches": fs.Patches(16, 128)}
    _, top, left = fs.Dataset(folder / "scene_*.npz", (fs.Field("image"), fs.Info("place")), **options)[0][1]
    train("patches", folder / "scene_*.npz", scenes[0][0][:, top : top + 16, left : left + 16], **options)

    command = [Path(sysconfig.get_path("scripts"), "fastshard"), "verify", "data.h5"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    print("Passed")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
