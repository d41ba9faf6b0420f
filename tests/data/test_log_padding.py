"""Padding that log would make infinite is refused, if and only if a sample can reach it."""

import numpy as np
import pytest

import fastshard as fs
from resampling import fixed, load

SCENES = np.ones((40, 1, 40, 44), "float32")
SCENES[:, :, :, 32:] = 2
CENTRE = fs.Tiles(16, places=[[n, 12, 14] for n in range(40)])


@pytest.mark.parametrize(
    ("field", "augment", "patches", "reached"),
    [
        ({}, {"hflip": True, "crop": 9}, None, False),
        ({}, {"pad": 2}, None, True),
        ({}, {"rotate": 20}, None, True),
        ({}, {"rotate": fixed(180)}, None, False),
        ({}, {"rotate": fs.Range(-20, 20, chance=0)}, None, False),
        ({}, {"scale": (0.5, 1)}, None, False),
        ({}, {"scale": (0.5, 1.2)}, None, True),
        ({}, {"area": (0.1, 1), "crop": 50}, None, False),
        ({}, {"area": (0.1, 1), "crop": 9, "rotate": 20}, None, True),
        ({}, {"rotate": 180, "scale": (0.3, 0.6)}, None, False),
        ({"resize": 99}, {}, None, False),
        ({"crop": 26}, {"rotate": 180}, None, False),
        ({"crop": 34}, {"rotate": 180}, None, True),
        ({"crop": 16}, {"rotate": 180, "pad": 2}, None, False),
        ({"crop": 16}, {"rotate": fs.Range(0, 9, chance=0.5), "pad": 2}, None, True),
        ({"take": {"H": slice(10, 30), "W": slice(10, 30)}}, {"rotate": 40}, None, True),
        ({}, {}, fs.Tiles(16), False),
        ({}, {}, fs.Tiles(16, edge="pad"), True),
        ({"crop": 4}, {}, fs.Tiles(24, edge="pad"), False),
        ({}, {}, fs.Tiles((20, 16), edge="pad", avoid=fs.Avoid(None, [2])), False),
        ({}, {}, fs.Tiles(8, places=[[0, -1, 0]]), True),
        ({}, {}, fs.Tiles((48, 8)), True),
        ({}, {}, fs.Patches(16, 99), False),
        ({}, {"rotate": 45}, fs.Patches(16, 99), True),
        ({}, {"rotate": 180, "scale": (1, 1.7)}, CENTRE, False),
        ({}, {"rotate": 180, "scale": (2, 2.4)}, CENTRE, True),
    ],
)
def test_only_padding_that_is_reached_is_refused(tmp_path, field, augment, patches, reached):
    def run(**more):
        return load(tmp_path, SCENES, fs.Field(**field, **more), fs.Augment(**augment), patches=patches)

    assert (run() == 0).any() == reached
    if reached:
        with pytest.raises(ValueError, match=r"pad=.*clip"):
            run(log="db")
    else:
        assert np.isfinite(run(log="db")).all()


@pytest.mark.parametrize(
    ("options", "fine"),
    [
        ({"pad": "edge"}, True),
        ({"pad": "reflect"}, True),
        ({"pad": 0.1}, True),
        ({"clip": (-30, None)}, True),
        ({"nodata": 0, "fill_nan": 0.1}, True),
        ({"pad": np.nan, "fill_nan": 0.1}, True),
        ({"log": "signed"}, True),
        ({"pad": -1}, False),
        ({"log": "natural"}, False),
        ({"clip": (None, 5)}, False),
        ({"fill_nan": 0.1}, False),
        ({"nodata": 0, "fill_nan": 0}, False),
    ],
)
def test_padding_that_stays_finite_is_accepted(tmp_path, options, fine):
    arguments = (tmp_path, SCENES, fs.Field(**{"log": "db", **options}), fs.Augment(rotate=40))
    if fine:
        assert np.isfinite(load(*arguments)).all()
    else:
        with pytest.raises(ValueError, match=r"pad=.*clip"):
            load(*arguments)
