"""Check an installed fastshard: train on arrays, patches, pictures and packed tokens, in a temporary folder.

python scripts/check_install.py

It needs h5py and Pillow, and nothing else from the checkout.
"""

import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import h5py
import numpy as np
import torch
from PIL import Image

import fastshard as fs

IGNORED = -100


def require(condition, problem):
    if not condition:
        sys.exit(f"FAILED: {problem}")


def scene(random, *shape):
    """Two channels, and a mask of where the first is the larger."""
    image = random.standard_normal(shape, np.float32)
    return image, (image[..., 0, :, :] > image[..., 1, :, :]).astype(np.uint8)


def train(name, model, loader, labels):
    """An epoch must have that many `labels`, which can be learnt only if they stay with their inputs."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    for epoch in range(5):
        loader.set_epoch(epoch)
        right = total = 0
        for inputs, wanted in loader:
            scores = model(inputs)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores, wanted).backward()
            optimizer.step()
            right += (scores.argmax(1) == wanted).sum().item()
            total += (wanted != IGNORED).sum().item()
        require(total == labels, f"{name}: an epoch had {total} labels, not {labels}")
    require(right > 0.95 * total, f"{name}: only {right / total:.0%} of the labels are right")
    print(f"{name}: {right / total:.0%} of the labels right")


def segment(name, source, first_image, **options):
    data = fs.Dataset(source, (fs.Field("image"), fs.Field("mask", dtype="int64")), **options)
    require(np.array_equal(data[0][0].numpy(), first_image), f"{name}: the first sample is not NumPy's")
    train(name, torch.nn.Conv2d(2, 2, 1), fs.DataLoader(data, 16, shuffle=True, augment="d4"), 128 * 16 * 16)


def check_arrays(folder, random):
    image, mask = scene(random, 128, 2, 16, 16)
    np.save(folder / "image.npy", image)
    np.save(folder / "mask.npy", mask)
    segment(".npy", {"image": folder / "image.npy", "mask": folder / "mask.npy"}, image[0])

    with h5py.File(folder / "data.h5", "w") as file:
        file.create_dataset("image", data=image, chunks=(1, 2, 16, 16), compression="gzip", shuffle=True)
        file.create_dataset("mask", data=mask, chunks=(1, 16, 16), compression="gzip")
    segment("HDF5", folder / "data.h5", image[0])

    scenes = [scene(random, 2, *size) for size in [(90, 120), (130, 70)]]
    for number, (image, mask) in enumerate(scenes):
        np.savez(folder / f"scene_{number}.npz", image=image, mask=mask)
    options = {"sample_axis": None, "patches": fs.Patches(16, 128)}
    _, top, left = fs.Dataset(folder / "scene_*.npz", (fs.Field("image"), fs.Info("place")), **options)[0][1]
    segment("patches", folder / "scene_*.npz", scenes[0][0][:, top : top + 16, left : left + 16], **options)


def check_pictures(folder, random):
    """Each class is brightest in a channel of its own."""
    for number in range(96):
        pixels = random.integers(100, size=(*random.integers(24, 48, 2), 3), dtype=np.uint8)
        pixels[..., number % 3] += 120
        (folder / str(number % 3)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / str(number % 3) / f"{number}.{'png' if number % 2 else 'jpg'}")
    whole = fs.Dataset(folder)
    for at, path in enumerate(whole.files):
        with Image.open(path) as picture:
            require(np.array_equal(whole[at].permute(1, 2, 0), picture), f"{path} is not as Pillow reads it")

    data = fs.Dataset(folder, (fs.Field(mean=90, std=60), fs.Info("folder")))
    loader = fs.DataLoader(data, 16, shuffle=True, augment=fs.Augment(crop=16, area=(0.3, 1), hflip=True))
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    train("JPEG and PNG", model, loader, 96)


class NextToken(torch.nn.Embedding):
    def forward(self, tokens):
        """At each place, the scores that the token before it gives."""
        return super().forward(tokens).roll(1, 1).transpose(1, 2)


def check_tokens(folder, random):
    """Each document counts on from a random token, so only its first cannot be foretold."""
    lengths = random.integers(2, 30, 300)
    with fs.Writer(folder) as writer:
        for length in lengths:
            writer.append_sequence(text=((random.integers(16) + np.arange(length)) % 16).astype(np.uint16))
    fields = (fs.Field("text", dtype="int64"), fs.Field("text", dtype="int64", first=IGNORED, blank=IGNORED))
    loader = fs.DataLoader(fs.Packed(fs.Dataset(folder, fields), 64), 8, shuffle=True)
    train("packed tokens", NextToken(16, 16), loader, (lengths - 1).sum())


def main(folder):
    installed = Path(fs.__file__).parent
    require("site-packages" in installed.parts or "dist-packages" in installed.parts, f"imported {installed}")
    print(f"fastshard {fs.__version__}, Python {sys.version.split()[0]}, torch {torch.__version__}")
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    check_arrays(folder, random)
    check_pictures(folder / "pictures", random)
    check_tokens(folder / "tokens", random)
    command = [Path(sysconfig.get_path("scripts"), "fastshard"), "verify", "data.h5"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    print("Passed")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
