"""Public training pipelines on made-up pictures in their own layouts, against torchvision's steps."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import fastshard as fs
from photos import class_folders, photo, pixels, save
from shards import ranks
from stored_arrays import assert_equal

MEAN, STD = np.array([0.485, 0.456, 0.406]) * 255, np.array([0.229, 0.224, 0.225]) * 255


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def window_of(path, matrix, side):
    """What torchvision makes of the window that Info("matrix") describes, and its share of the picture."""
    picture = torch.tensor(pixels(path, "RGB")).float()
    steps, starts = matrix[:, :2].diagonal().numpy(), matrix[:, 2].numpy()
    ends = np.sort([starts - steps / 2 + 0.5, starts + steps * (side - 0.5) + 0.5], 0).round().astype(int)
    window = v2.functional.resized_crop(picture, *ends[0], *(ends[1] - ends[0]), [side, side], antialias=True)
    return window.flip(-1) if steps[1] < 0 else window, np.prod(ends[1] - ends[0]) / picture[0].numel()


def test_timm():
    """A resized crop, RandAugment and erasing, with each sample thrice in an epoch as under RepeatAug."""
    paths = class_folders("imagenet/train", ("n01440764", "n01443537"), 6, suffix="JPEG")
    save(photo(np.random.default_rng(1), 50, 60).convert("RGBA"), paths[4], format="PNG")
    save(photo(np.random.default_rng(2), 50, 60).convert("CMYK"), paths[5], format="JPEG")
    data = fs.Dataset(
        "imagenet/train", (fs.Field(mode="RGB"), fs.Info("folder"), fs.Info("matrix"), fs.Index())
    )
    steps = v2.Compose(
        [v2.RandAugment(2, 9), v2.ToDtype(torch.float32), v2.Normalize(MEAN, STD), v2.RandomErasing()]
    )
    options = {
        "batch_size": 6,
        "shuffle": True,
        "seed": 0,
        "augment": fs.Augment(crop=32, area=(0.08, 1), hflip=True),
    }

    def epoch(workers):
        loaders = ranks(
            fs.Mix([data], length=36), 2, map=lambda x, _: (steps(x[0]), *x), num_workers=workers, **options
        )
        return [torch.cat(column) for column in zip(*(batch for loader in loaders for batch in loader))]

    final, crops, labels, matrices, indices = epoch(0)
    assert_equal(epoch(2)[0], final)
    assert indices.bincount().tolist() == [3] * 12
    assert labels.tolist() == [ImageFolder("imagenet/train").targets[index] for index in indices]
    for crop, matrix, index in zip(crops, matrices, indices):
        assert (crop - window_of(paths[index], matrix, 32)[0]).abs().max() <= 0.51


def test_validation_is_torchvisions_but_for_one_resampling():
    class_folders("val", each=3, sides=(260, 400))
    steps = [
        v2.Resize(256),
        v2.CenterCrop(224),
        v2.PILToTensor(),
        v2.ToDtype(torch.float32),
        v2.Normalize(MEAN, STD),
    ]
    theirs = torch.utils.data.DataLoader(ImageFolder("val", v2.Compose(steps)), 9)
    ours = fs.Dataset("val", (fs.Field(crop=0.875, resize=224, mean=MEAN, std=STD), fs.Info("folder")))
    (found, labels), (expected, targets) = next(iter(fs.DataLoader(ours, 9))), next(iter(theirs))
    assert_equal(labels, targets)
    assert np.corrcoef(found.ravel(), expected.ravel())[0, 1] > 0.97  # They are up to a pixel apart.


def test_cityscapes_as_in_mmsegmentation():
    """A ratio resize, a crop in which no class has over three quarters, a flip and a change of colours."""
    rng, masks = np.random.default_rng(0), []
    for city, number in [(city, number) for city in ("aachen", "ulm") for number in range(3)]:
        masks.append(rng.integers(19, size=(4, 8), dtype="u1").repeat(16, 0).repeat(16, 1))
        stem = f"train/{city}/{city}_{number:06}_000019"
        save(Image.fromarray(masks[-1] * 13).convert("RGB"), f"leftImg8bit/{stem}_leftImg8bit.png")
        save(Image.fromarray(masks[-1]), f"gtFine/{stem}_gtFine_labelTrainIds.png")
        save(photo(rng, 64, 128), f"gtFine/{stem}_gtFine_color.png")
    source = {"image": "leftImg8bit/train", "label": "gtFine/train/*/*_labelTrainIds.png"}
    fields = [
        field
        for view in range(3)
        for field in (
            fs.Field("image", view=view, jitter=True),
            fs.Field("image", view=view, resample="nearest"),
            fs.Field("label", view=view, channels=0, pad=255, dtype="int64"),
        )
    ]

    def most_even(sample, rng):
        tries = [sample[at : at + 3] for at in (0, 3, 6)]
        return next((each for each in tries if each[2].ravel().bincount().max() < 0.75 * 32 * 64), tries[-1])

    color = fs.Color(brightness=0.125, contrast=0.5, saturation=0.5, hue=0.1)
    augment = fs.Augment(crop=(32, 64), scale=(0.5, 2), hflip=True, color=color)
    ((image, plain, label),) = fs.DataLoader(
        fs.Dataset(source, fields), 6, augment=augment, map=most_even, seed=0
    )
    assert (image.shape, label.shape) == ((6, 3, 32, 64), (6, 32, 64))
    assert_equal(plain[:, 0].long(), torch.where(label == 255, 0, label * 13))
    assert all(set(found.unique().tolist()) <= {*mask.ravel(), 255} for found, mask in zip(label, masks))


def test_dinos_views_come_from_one_read():
    paths = class_folders("train", each=2, sides=(60, 120))
    fields = [
        each
        for view in range(10)
        for each in (fs.Field(view=view, dtype="float32"), fs.Info("matrix", view=view))
    ]
    areas = [(0.32, 1)] * 2 + [(0.05, 0.32)] * 8
    augment = [fs.Augment(crop=28 if low > 0.1 else 12, area=(low, high), hflip=True) for low, high in areas]
    loader = fs.DataLoader(fs.Dataset("train", fields), 6, augment=augment, seed=0, num_workers=0)
    (batch,) = loader
    for crops, matrices, (low, high) in zip(batch[::2], batch[1::2], areas):
        for path, crop, matrix in zip(paths, crops, matrices):
            expected, share = window_of(path, matrix, crop.shape[-1])
            torch.testing.assert_close(crop, expected, atol=0.01, rtol=0)
            assert 0.9 * low < share <= 1.1 * high
    assert len({matrices.numpy().tobytes() for matrices in batch[1::2]}) == 10
    assert loader.stats().bytes_read == sum(map(os.path.getsize, paths))


def test_repa():
    rng, names = np.random.default_rng(0), [f"{n // 4:05}/img-mean-std-{n:08}.npy" for n in range(10)]
    latents, paths = rng.random((10, 1, 8, 4, 4), "f4"), []
    for name, latent in zip(names, latents):
        paths.append(save(photo(rng, 32, 32), f"images/{name[:6]}img{name[-12:-4]}.png"))
        Path("vae-sd", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"vae-sd/{name}", latent)
    Path("vae-sd/dataset.json").write_text(
        json.dumps({"labels": [[name, 7 * n] for n, name in enumerate(names)]})
    )

    labels = np.array(
        [label for _, label in sorted(json.loads(Path("vae-sd/dataset.json").read_text())["labels"])]
    )
    source = {"image": "images", "latent": "vae-sd/**/*.npy", "label": labels}
    (batch,) = fs.DataLoader(fs.Dataset(source, sample_axis=None), 10, shuffle=True)
    order = (batch["label"] // 7).tolist()
    assert sorted(order) == list(range(10))
    assert_equal(batch["latent"], latents[order])
    assert_equal(batch["image"], [pixels(paths[number]) for number in order])
