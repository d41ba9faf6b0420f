"""A vector of three components stays the gradient of its potential."""

import pickle

import numpy as np
import pytest

import fastshard as fs
from declaring import everything

SLOPES = {"z": 2.0, "y": 3.0, "x": 5.0}
FLIPS = {"dflip": True, "hflip": True, "vflip": True, "rot90": True}


def source():
    potential = np.tensordot(list(SLOPES.values()), np.indices((8, 12, 12)), 1)
    arrays = {"p": potential} | {name: np.full_like(potential, slope) for name, slope in SLOPES.items()}
    return {name: np.stack([each] * 24).astype("f4") for name, each in arrays.items()}


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize(
    "options", [{"dflip": True}, FLIPS, {**FLIPS, "rotate": fs.Range(-40, 40, chance=0.5)}]
)
def test_it_follows_flips_and_turns(stacked, options):
    arrays = source()
    if stacked:
        data = fs.Dataset(arrays, fs.Field(list(arrays), vectors=fs.Vector("y", "x", z="z")), layout="DHW")
    else:
        data = fs.Dataset(np.stack(list(arrays.values()), 1), fs.Field(vectors=fs.Vector(2, 3, z=1)))
    found = everything(pickle.loads(pickle.dumps(data)), seed=0, augment=fs.Augment(**options))
    gradient = np.stack(np.gradient(found[:, 0], axis=(1, 2, 3)), 1)
    np.testing.assert_allclose(found[:, 1:, :, 5:7, 5:7], gradient[..., 5:7, 5:7], atol=1e-2)
    assert set(found[:, 1, 4, 6, 6].round(3)) == {-2, 2}


def test_in_pixels_it_stretches():
    field = fs.Field(list(SLOPES), vectors=fs.Vector(1, 2, z=0, pixels=True), resize=(24, 6, 12), pad="edge")
    data = fs.Dataset(source(), (field, fs.Info("matrix")), layout="DHW")
    found, matrices = everything(data, seed=0, augment=fs.Augment(dflip=True))
    expected = [[6 * np.sign(matrix[0, 0]), 1.5, 5] for matrix in matrices]
    np.testing.assert_allclose(found[:, :, 3, 3, 3], expected, rtol=1e-5)


def test_refusals():
    for options, message in (
        ({"vectors": fs.Vector(1, 2, z=0), "take": {"D": 0}}, "z lies along D"),
        ({"vectors": fs.Vector(1, 2, z=1)}, "channel 1 twice"),
        ({"vectors": fs.Vector(1, 2, z=0, pixels=True), "take": {"D": [0, 2]}}, "in pixels"),
    ):
        with pytest.raises(ValueError, match=message):
            fs.Dataset(np.ones((2, 3, 4, 4, 4)), fs.Field(**options))
    with pytest.raises(TypeError, match="all three name arrays"):
        fs.Vector(1, 2, z="w")
    with pytest.raises(ValueError, match="If they have an offset"):
        fs.Dataset(np.ones((2, 2, 4, 4), "u2"), fs.Field(vectors=fs.Vector(0, 1), mean=2**15, std=64))
