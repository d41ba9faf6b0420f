"""Jitter against nnU-Net's formulas in SciPy, torch and NumPy."""

import numpy as np
import pytest
import torch
from scipy import ndimage, stats
from torch.nn.functional import interpolate

import fastshard as fs
from resampling import fixed, load
from shards import save


def blur(x, sigma):
    return ndimage.gaussian_filter(x, sigma, mode="mirror", radius=int(6 * sigma + 0.5) // 2)


def contrast(x, factor):
    return ((x - np.nanmean(x)) * factor + np.nanmean(x)).clip(np.nanmin(x), np.nanmax(x))


def coarsen(x, share):
    small = [max(1, round(extent * share)) for extent in x.shape]
    picks = [(2 * np.arange(few) + 1) * many // (2 * few) for few, many in zip(small, x.shape)]
    mode = ["linear", "bilinear", "trilinear"][x.ndim - 1]
    return interpolate(torch.from_numpy(x[np.ix_(*picks)])[None, None], x.shape, mode=mode)[0, 0].numpy()


def gamma(x, exponent):
    low, span = np.nanmin(x), np.nanmax(x) - np.nanmin(x)
    y = ((x - low) / span) ** exponent * span + low
    return (y - np.nanmean(y)) * np.nanstd(x) / np.nanstd(y) + np.nanmean(x)


FORMULAS = {"blur": blur, "brightness": np.multiply, "contrast": contrast, "coarsen": coarsen, "gamma": gamma}
ALL = {"blur": 0.9, "brightness": 0.8, "contrast": 1.2, "coarsen": 0.6, "gamma": 1.4}


def jittered(folder, data, amounts, field=None, **options):
    jitter = fs.Jitter(**{name: fixed(amount) for name, amount in amounts.items()})
    return load(folder, data, fs.Field(jitter=True, **(field or {})), fs.Augment(jitter=jitter), **options)


def expected(data, amounts):
    result = data.astype("float64")
    for name, amount in amounts.items():
        result = np.array([[FORMULAS[name](channel, amount) for channel in sample] for sample in result])
    return result


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(("layout", "shape"), [("CL", (301,)), ("CHW", (33, 70)), ("CDHW", (12, 3, 21))])
def test_each_jitter_and_all_in_order(tmp_path, layout, shape):
    data = np.random.default_rng(0).normal(size=(2, 2, *shape)).astype("float32")
    for amounts in [*({name: amount} for name, amount in ALL.items()), {"gamma": 0.7}, {"blur": 4}, ALL]:
        found = jittered(tmp_path, data, amounts, layout=layout)
        np.testing.assert_allclose(found, expected(data, amounts), atol=1e-5, err_msg=str(amounts))


def test_jitter_comes_after_normalising_and_before_the_type_and_layout(tmp_path):
    data = np.random.default_rng(0).integers(256, size=(2, 20, 30, 3), dtype="uint8")
    wanted = expected((data.transpose(0, 3, 1, 2) - [[[90]], [[100]], [[110]]]) / 50, ALL)
    field = {"mean": [90, 100, 110], "std": 50, "dtype": "float16"}
    found = jittered(tmp_path, data, ALL, field, layout="HWC")
    np.testing.assert_allclose(found, wanted.transpose(0, 2, 3, 1), atol=2e-3)


def test_jitter_comes_after_a_warp(tmp_path):
    data = np.random.default_rng(0).normal(size=(8, 2, 20, 20)).astype("float32")
    jitter = fs.Jitter(contrast=fixed(1.2), blur=fixed(0.7))
    augment = fs.Augment(rotate=fs.Range(-90, 90, chance=0.5), hflip=True, crop=15, jitter=jitter)
    found, plain = load(tmp_path, data, (fs.Field(jitter=True), fs.Field()), augment)
    np.testing.assert_allclose(found, expected(plain, {"blur": 0.7, "contrast": 1.2}), atol=1e-5)


def test_statistics_skip_nan_and_keep_their_digits(tmp_path):
    data = np.random.default_rng(0).normal(5000, 3, (1, 3, 50, 50)).astype("float32")
    data[:, :, :3] = np.nan
    data[:, 1], data[:, 2] = 4, np.nan
    found = jittered(tmp_path, data, {"contrast": 0.5, "gamma": 2})
    np.testing.assert_allclose(found[:, :1], expected(data[:, :1], {"contrast": 0.5, "gamma": 2}), atol=2e-3)
    np.testing.assert_array_equal(found[:, 1:], data[:, 1:])


def test_noise_is_gaussian_and_independent(tmp_path):
    fields = (fs.Field(jitter=True), fs.Field(jitter=True))
    augment = fs.Augment(jitter=fs.Jitter(noise=fixed(0.5)))
    noise = (np.array(load(tmp_path, np.ones((2, 2, 255, 255), "float32"), fields, augment)) - 1) / 0.5
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.001
    assert 4 < abs(noise).max() < 6.6
    planes = noise.reshape(8, -1)
    series = [*planes, *(np.roll(planes[0], lag) for lag in (1, 2, 16, 32, 255))]
    for values in series, np.square(series):
        assert abs(np.corrcoef(values) - np.eye(len(series))).max() < 0.02


def test_amounts_are_drawn_once_for_a_sample(tmp_path):
    fields = (fs.Field(jitter=True), fs.Field(jitter=True, dtype="float64"), fs.Field())
    augment = fs.Augment(jitter=fs.Jitter(brightness=fs.Range(2, 4, chance=0.25)))
    first, second, plain = load(tmp_path, np.ones((2000, 3), "uint8"), fields, augment)
    assert np.array_equal(first, second)
    assert np.array_equal(first, first[:, :1] * plain)
    assert np.mean(first != 1) == pytest.approx(0.25, abs=0.04)
    assert np.percentile(first[first != 1], [0, 50, 100]) == pytest.approx([2, 3, 4], abs=0.12)


@pytest.mark.parametrize(
    ("field", "jitter", "message"),
    [
        ({}, {"noise": (0, 1)}, "no field.*jitter=True"),
        ({"jitter": True, "augment": False}, {"noise": (0, 1)}, "augment=False"),
        ({"jitter": True, "dtype": "uint8"}, {"noise": (0, 1)}, "jitter.*fractions"),
        ({"jitter": True}, {"noise": (-1, 1)}, "noise must"),
        ({"jitter": True}, {"blur": (0, 1e9)}, "blur must"),
        ({"jitter": True}, {"coarsen": (0.5, 2)}, "coarsen must"),
        ({"jitter": True}, {"gamma": (0, 2)}, "gamma must"),
        ({"jitter": True}, {"contrast": 0.2}, "contrast must be a"),
    ],
)
def test_jitter_that_cannot_work_is_refused(tmp_path, field, jitter, message):
    (path,) = save(tmp_path, np.zeros((2, 2, 8, 8), "float32"))
    with pytest.raises((ValueError, TypeError), match=message):
        fs.DataLoader(fs.Dataset(path, fs.Field(**field)), augment=fs.Augment(jitter=fs.Jitter(**jitter)))
