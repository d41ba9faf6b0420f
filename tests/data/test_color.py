"""Color, against torchvision's functions and the distributions of its transforms."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import functional

import fastshard as fs
from resampling import fixed

AMOUNTS = {"brightness": 1.3, "contrast": 0.6, "saturation": 1.7, "hue": -0.13}
MEAN, STD = torch.tensor([120.0, 110, 100])[:, None, None], torch.tensor([60.0, 50, 55])[:, None, None]


def photos(*shape):
    """With greys, black, white and ties among the channels."""
    values = np.random.default_rng(0).integers(256, size=shape, dtype="u1")
    values[..., 0, :] = values[..., :1, 0, :]
    values[..., 1, :] = values[..., 1, :] // 128 * 255
    return values


def colored(values, color, field=None, **options):
    data = fs.Dataset(values, field or fs.Field(jitter=True), **options)
    (batch,) = fs.DataLoader(data, len(data), seed=0, augment=fs.Augment(color=color))
    return batch


def adjusted(pictures, steps):
    for name, amount in steps:
        pictures = getattr(functional, f"adjust_{name}")(pictures, amount)
    return pictures


@pytest.mark.parametrize(
    ("name", "amount"),
    [
        *itertools.product(["brightness", "contrast", "saturation"], [0, 0.4, 1, 1.9]),
        *itertools.product(["hue"], [-0.5, -0.2, -1e-9, 0, 0.07, 0.5]),
    ],
)
def test_each_step_is_torchvisions(name, amount):
    values = photos(2, 3, 150, 131)
    got = colored(values, fs.Color(**{name: fixed(amount)}), fs.Field(jitter=True, mean=MEAN, std=STD))
    wanted = adjusted(torch.from_numpy(values) / 255, [(name, amount)])
    torch.testing.assert_close((got * STD + MEAN) / 255, wanted, atol=5e-6, rtol=0)


def test_all_orders_are_equally_likely_and_grey_comes_last():
    values = photos(1, 3, 5, 7).repeat(4800, 0)
    picture = torch.from_numpy(values[0]) / 255
    orders = torch.stack([adjusted(picture, order) for order in itertools.permutations(AMOUNTS.items())])
    results = torch.cat([orders, picture[None]])
    results = torch.cat([results, functional.rgb_to_grayscale(results, 3)]).flatten(1).double()
    got = colored(values, fs.Color(**{k: fixed(v) for k, v in AMOUNTS.items()}, grey=0.2, chance=0.8)) / 255
    assert torch.cdist(got.flatten(1).double(), results, p=np.inf).min(1).values.max() < 5e-6
    # Orders that give the same picture count as one.
    alike = (torch.cdist(results, results, p=np.inf) < 2e-5).int().argmax(1)
    found = Counter(alike[torch.cdist(got.flatten(1).double(), results).argmin(1)].tolist())
    expected = np.bincount(alike, np.outer([0.8, 0.2], [0.8 / 24] * 24 + [0.2]).ravel() * len(values))
    kinds = np.flatnonzero(expected)
    assert stats.chisquare([found[kind] for kind in kinds], expected[kinds]).pvalue > 1e-3


def test_amounts_are_uniform_and_independent():
    """No value reaches black or white, so the grey tells the brightness, and the spread the saturation."""
    values = np.array([90, 80, 70], "u1")[None, :, None, None].repeat(3000, 0)
    got = colored(values, fs.Color(brightness=0.4, saturation=1.5), layout="CHW")[:, :, 0, 0].numpy()
    weights = [0.2989, 0.587, 0.114]
    brightness = got @ weights / (values[0, :, 0, 0] @ weights)
    saturation = (got[:, 0] - got[:, 2]) / 20 / brightness
    assert stats.kstest(brightness, "uniform", (0.6, 0.8)).pvalue > 1e-3
    assert stats.kstest(saturation, "uniform", (0, 2.5)).pvalue > 1e-3
    assert abs(np.corrcoef(brightness, saturation)[0, 1]) < 0.06
    assert fs.Color(hue=0.1, contrast=0) == fs.Color(hue=(-0.1, 0.1))


@pytest.mark.parametrize(("dtype", "black", "white"), [("f4", 0, 1), ("f8", -1, 1), ("u2", 0, 4095)])
def test_clip_says_what_is_black_and_white(dtype, black, white):
    values = (photos(2, 3, 9, 11) / 250 * (white - black) + black).astype(dtype)
    got = colored(values, fs.Color(contrast=fixed(1.4)), fs.Field(jitter=True, clip=(black, white)))
    unit = (torch.from_numpy(values.astype("f8")).clamp(black, white) - black) / (white - black)
    torch.testing.assert_close(
        (got.double() - black) / (white - black), adjusted(unit, [("contrast", 1.4)]), atol=5e-6, rtol=0
    )


def test_frames_have_their_own_mean_in_any_layout_and_nan_does_not_count():
    values = photos(2, 4, 3, 6, 7) / np.float32(255)
    field = fs.Field(jitter=True, clip=(0, 1), to_layout="THWC")
    got = colored(values.transpose(0, 1, 3, 4, 2).copy(), fs.Color(contrast=fixed(0.5)), field, layout="THWC")
    torch.testing.assert_close(
        got.permute(0, 1, 4, 2, 3), adjusted(torch.from_numpy(values), [("contrast", 0.5)])
    )
    holed = np.concatenate([values[0], np.full((4, 3, 1, 7), np.nan, "f4")], 2)
    found = colored(holed, fs.Color(contrast=fixed(0.5)), fs.Field(jitter=True, clip=(0, 1)))
    assert torch.equal(found[:, :, :-1], got[0].permute(0, 3, 1, 2))
    assert found[:, :, -1].isnan().all()


@pytest.mark.parametrize("geometry", [{"hflip": True}, {"crop": 9, "area": (0.3, 1)}, {"rotate": 30}])
def test_it_comes_after_the_geometry_and_changes_no_other_draw(geometry, tmp_path):
    paths = [tmp_path / f"{n}.npy" for n in range(3)]
    for n, path in enumerate(paths):
        np.save(path, photos(3, 12 + n, 20 - n))
    fields = (fs.Field(jitter=True), fs.Field(channels=0, jitter=True), fs.Field())
    data = fs.Dataset(paths, fields, sample_axis=None, layout="CHW")
    blur = fs.Jitter(blur=fixed(1))
    hue = fs.Color(hue=fixed(0.3))
    plain, blurred, both = (
        fs.DataLoader(data, seed=1, augment=fs.Augment(**geometry, **more))
        for more in ({}, {"jitter": blur}, {"jitter": blur, "color": hue})
    )
    for before, without, after in zip(plain, blurred, both):
        wanted = functional.gaussian_blur(adjusted(before[0] / 255, [("hue", 0.3)]), 7, 1.0)
        torch.testing.assert_close(after[0] / 255, wanted, atol=1e-5, rtol=0)
        assert torch.equal(after[1], without[1])
        assert torch.equal(after[2], without[2])


def test_what_is_ambiguous_is_refused():
    color = fs.Color(hue=0.1)
    for values, field, text in (
        (np.zeros((2, 3, 8, 8), "f4"), fs.Field(jitter=True), "black and white"),
        (np.zeros((2, 3, 8, 8), "u2"), fs.Field(jitter=True, clip=(0, None)), "black and white"),
        (np.zeros((2, 3, 8, 8), "u1"), fs.Field(jitter=True, clip=(0, [1, 2, 3])), "black and white"),
        (np.zeros((2, 4, 8, 8), "u1"), fs.Field(jitter=True), "three channels"),
        (np.zeros((2, 3, 8, 8), "u1"), fs.Field(), "no field takes it"),
    ):
        with pytest.raises(ValueError, match=text):
            colored(values, color, field)
    for options in ({"hue": 0.6}, {"brightness": -1}, {"contrast": (-0.1, 1)}, {"grey": 2}, {"chance": -1}):
        with pytest.raises(ValueError, match=f"Color's {next(iter(options))}"):
            fs.Color(**options)
