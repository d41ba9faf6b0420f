"""What hand-written loaders get wrong without an error."""

import numpy as np
import pytest
import torch

import fastshard as fs
from shards import flat, indices, numbered, orientation, pictures, ranks, save


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_set_epoch_reaches_persistent_workers(tmp_path, context):
    dataset = numbered(tmp_path, [17, 16])
    batches = fs.IterableDataset(dataset, 4, shuffle=True, seed=1)
    loader = torch.utils.data.DataLoader(
        batches, batch_size=None, num_workers=2, persistent_workers=True, multiprocessing_context=context
    )
    reference = fs.DataLoader(dataset, 4, True, seed=1)
    assert [indices(loader), indices(loader)] == [indices(reference), indices(reference)]
    epochs = []
    for epoch in (7, 8, 7):
        batches.set_epoch(epoch)
        reference.set_epoch(epoch)
        epochs.append(indices(loader))
        assert epochs[-1] == indices(reference)
    assert epochs[0] == epochs[2] != epochs[1]


@pytest.mark.parametrize("files", [10, 3])
def test_every_file_is_read_whatever_the_rank_count(tmp_path, files):
    loaders = ranks(numbered(tmp_path, [8] * files), 4, batch_size=3, shuffle=True)
    assert sorted(flat([indices(loader) for loader in loaders])) == list(range(8 * files))


def test_uneven_files_give_equal_steps_and_a_true_length(tmp_path):
    loaders = ranks(numbered(tmp_path, [17, 16]), 2, batch_size=8, shuffle=True)
    assert [len(list(loader)) for loader in loaders] == [len(loader) for loader in loaders] == [3, 3]


@pytest.mark.parametrize("block_size", [None, 128])
def test_ranks_draw_their_own_flips_and_batches_mix_files(tmp_path, block_size):
    data = pictures(512)
    dataset = fs.Dataset(save(tmp_path, data, [128] * 4), (fs.Field(), fs.Index()))
    draws = []
    for loader in ranks(dataset, 2, batch_size=64, shuffle=True, augment="d4", block_size=block_size):
        batch, numbers = next(iter(loader))
        assert len(set((numbers // 128).tolist())) == 4
        draws.append([orientation(sample, data[number]) for sample, number in zip(batch, numbers)])
    assert draws[0] != draws[1]
    assert set(draws[0]) == set(range(8))


@pytest.mark.parametrize("y_up", [False, True])
def test_slopes_point_downhill_in_all_orientations(tmp_path, y_up):
    def with_slopes(heights):
        down, right = np.gradient(heights, axis=(1, 2))
        return np.stack([heights, -down if y_up else down, right], axis=1)

    heights = np.random.default_rng(0).normal(size=(64, 9, 9))
    field = fs.Field(vectors=[fs.Vector(y=1, x=2, y_up=y_up)])
    (batch,) = fs.DataLoader(
        fs.Dataset(save(tmp_path, with_slopes(heights)), field), 64, augment="d4", seed=0
    )
    assert np.array_equal(batch, with_slopes(batch[:, 0].numpy()))
    assert {orientation(*pair) for pair in zip(batch[:, 0], heights)} == set(range(8))


def test_validation_counts_each_sample_once(tmp_path):
    loaders = ranks(numbered(tmp_path, [10]), 4, batch_size=2)
    assert sorted(flat([indices(loader) for loader in loaders])) == list(range(10))
