"""The scans of Focus and Avoid hold little, and find the same however they divide a scene."""

import subprocess
import sys

import numpy as np
import pytest

import fastshard as fs

MEASURE = """
import fastshard as fs, sys
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
patches = fs.Patches((1, 8, 8), 9, focus=fs.Focus(None, [1]), avoid=fs.Avoid(None, [2]))
before = peak()
fs.Dataset(sys.argv[1], sample_axis=None, patches=patches)
print(peak() - before)
"""


def test_large_frames_are_scanned_in_pieces(tmp_path):
    mask = np.zeros((1, 4000, 4000), "int8")
    mask[0, 5, 5], mask[0, 99, 99] = 1, 2
    np.save(tmp_path / "mask.npy", mask)
    found = subprocess.run(
        [sys.executable, "-c", MEASURE, tmp_path / "mask.npy"], capture_output=True, check=True
    )
    assert int(found.stdout) < 300  # MiB. All at once, they take 1000.


def test_strips_allow_the_same_tiles_as_numpy(tmp_path):
    mask = (np.random.default_rng(0).random((3, 1503, 1400), "f4") < 0.001).astype("int8")
    np.save(tmp_path / "mask.npy", mask)

    def places(**rules):
        tiles = fs.Tiles((2, 50, 100), (1, 30, 100), **rules)
        dataset = fs.Dataset(tmp_path / "mask.npy", fs.Info("place"), sample_axis=None, patches=tiles)
        return next(iter(fs.DataLoader(dataset, len(dataset)))).tolist()

    expected = [
        [0, t, y, x] for _, t, y, x in places() if mask[t : t + 2, y : y + 50, x : x + 100].sum() <= 10
    ]
    assert places(avoid=fs.Avoid(None, [1], share=0.001)) == expected


@pytest.mark.parametrize("layout", ["CDHW", "DHWC"])
def test_pieces_find_every_focused_element(tmp_path, layout):
    mask = np.zeros((2, 2, 512, 512), "int8")
    mask[0, 0, 255, 510:], mask[0, 0, 256, :2], mask[1, 1, 255, 511], mask[1, 1, 256, 0] = 1, 1, 1, 1
    np.save(tmp_path / "mask.npy", mask.transpose(["CDHW".index(letter) for letter in layout]))
    patches = fs.Patches((1, 1, 1), 60, focus=fs.Focus(None, [1], share=1))
    dataset = fs.Dataset(
        tmp_path / "mask.npy", fs.Info("place"), sample_axis=None, layout=layout, patches=patches
    )
    found, counts = np.unique(next(iter(fs.DataLoader(dataset, 60)))[:, 1:], axis=0, return_counts=True)
    assert np.array_equal(found, np.argwhere(mask.any(0)))
    assert (counts == 10).all()
