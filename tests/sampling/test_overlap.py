"""Block shuffle over overlapping windows."""

import re
import warnings

import numpy as np
import pytest

import fastshard as fs
from shards import flat, indices, save


def windows(folder, **options):
    return fs.Dataset(save(folder, np.zeros(100_000, np.uint8)), (fs.Field(), fs.Index()), **options)


def measured_share(loader):
    """Of samples that start within half a window of another in their batch."""
    shares = []
    for batch in indices(loader, 40):
        gaps = np.diff(np.sort(batch), prepend=-99, append=10**9)
        shares.append(np.mean(np.minimum(gaps[:-1], gaps[1:]) <= 8))
    return np.mean(shares)


def test_the_warning_has_the_true_share_and_a_block_size_that_mixes(tmp_path):
    data = windows(tmp_path, window=16)
    loader = fs.DataLoader(data, 128, True, block_size=2048, seed=0)
    with pytest.warns(UserWarning, match="near copies") as caught:
        share = measured_share(loader)
    said, better = map(int, re.search(r"about (\d+)%.*Use block_size=(\d+)", str(caught[0].message)).groups())
    assert share == pytest.approx(said / 100, abs=0.05)
    assert str(caught[0].message) in loader.explain()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert measured_share(fs.DataLoader(data, 128, True, block_size=better, seed=0)) < 0.1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("window", "block_size"), [({}, 2048), ({"window": 16, "stride": 16}, 2048), ({"window": 16}, None)]
)
def test_orders_that_mix_are_not_warned_of(tmp_path, window, block_size):
    loader = fs.DataLoader(windows(tmp_path, **window), 128, True, block_size=block_size)
    assert len(flat(indices(loader, 1))) == 128
    assert "near copies" not in loader.explain()
