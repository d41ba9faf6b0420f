"""`fastshard preview` draws each view, and colours as they are."""

import json

import numpy as np
import pytest
from PIL import Image

from fastshard._tools import cli


@pytest.fixture
def photos(tmp_path):
    """Of unequal size, and all of one orange."""
    for number, size in enumerate([(40, 64), (64, 30), (50, 50)]):
        np.save(tmp_path / f"{number}.npy", np.full((*size, 3), (200, 100, 0), "u1"))
    sheet = tmp_path / "sheet.png"
    return ["preview", f"{tmp_path}/*.npy", "--sample-axis", "none", "--layout", "HWC", "-o", str(sheet)]


def test_each_view_has_a_line_in_colour(photos, capsys):
    words = ["crop=32", "area=0.3,1", "1:crop=16", "1:color.hue=0.5,0.5", "2:color.grey=1"]
    flags = ["--field", "mean=10,20,30", "--field", "std=50", "--json"]
    assert cli.main([*photos, *flags, *(f"--random={word}" for word in words)]) == 0
    remarks = ["", ", view 0", ", view 1", ", view 2"]
    assert json.loads(capsys.readouterr().out)["lines"] == [f"data in colour{each}" for each in remarks]
    corners = np.asarray(Image.open(photos[-1]))[10::132, 10::132]
    colours = [(200, 100, 0), (200, 100, 0), (0, 100, 200), (118, 118, 118)]
    np.testing.assert_array_equal(corners, np.repeat(np.array(colours)[:, None], 3, 1))


@pytest.mark.parametrize("flag", ["--views=17", "--random=16:hflip=True", "--random=x:hflip=True"])
def test_views_beyond_the_limit_are_refused(photos, flag, capsys):
    assert cli.main([*photos, flag]) == 2
    assert "up to 16 views" in capsys.readouterr().err
