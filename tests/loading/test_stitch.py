"""stitch, against blending in NumPy."""

import gc
import multiprocessing
import weakref

import numpy as np
import pytest
import torch

import fastshard as fs
from scenes import distinct, grid_of, save_scenes

PICTURES = [(2, 20, 31), (2, 8, 8), (2, 5, 40), (2, 17, 16)]


def tiled(folder, scenes, tiles, fields=None, **options):
    return fs.Dataset(save_scenes(folder, scenes), fields, sample_axis=None, patches=tiles, **options)


def unchanged(batch):
    return batch


@pytest.mark.parametrize("edge", ["flush", "pad"])
@pytest.mark.parametrize(
    ("shapes", "layout", "size"),
    [
        (PICTURES, None, 8),
        ([(20, 13, 4), (3, 30, 4)], "HWC", 4),
        ([(100,), (7,)], None, (16,)),
        ([(2, 9, 10, 11), (2, 4, 13, 5)], None, (4, 5, 6)),
        ([(12, 2, 3, 4), (7, 2, 3, 4)], "TCHW", {"T": 4}),
    ],
)
def test_unchanged_tiles_give_the_scenes_back(tmp_path, shapes, layout, size, edge):
    scenes = distinct(shapes)
    data = tiled(tmp_path, scenes, fs.Tiles(size, 3, edge=edge), layout=layout)
    numbers, results = zip(*fs.stitch(unchanged, data, 7))
    assert numbers == tuple(range(len(scenes)))
    for result, scene in zip(results, scenes):
        torch.testing.assert_close(result, torch.from_numpy(scene))


@pytest.mark.parametrize("blend", ["gaussian", "mean"])
def test_overlaps_are_weighed(tmp_path, blend):
    (scene,) = distinct([(2, 21, 30)], np.float64)
    sums, weights = np.zeros((2, 21, 30))
    down, across = (np.exp(-(((np.arange(side) - (side - 1) / 2) / (side / 8)) ** 2) / 2) for side in (8, 11))
    weight = np.outer(down, across) if blend == "gaussian" else 1
    for _, top, left in grid_of([(21, 30)], (8, 11), (5, 4)):
        box = np.s_[top : top + 8, left : left + 11]
        sums[box] += weight * scene[0][box].cumsum(axis=1)
        weights[box] += weight
    data = tiled(tmp_path, [scene], fs.Tiles((8, 11), (5, 4)))
    ((_, result),) = fs.stitch(lambda batch: batch[:, 0].cumsum(-1), data, 4, blend=blend)
    torch.testing.assert_close(result, torch.from_numpy(sums / weights))


def test_a_model_may_change_the_channels_and_their_place(tmp_path):
    (scene,) = distinct([(9, 14, 3)])
    model = torch.nn.Conv2d(3, 5, 1)
    data = tiled(tmp_path, [scene], fs.Tiles((4, 6), 3), {"x": fs.Field()}, layout="HWC")
    for _, result in fs.stitch(lambda batch: model(batch["x"].permute(0, 3, 1, 2)), data, 4):
        assert torch.is_grad_enabled()
        assert not result.requires_grad
        torch.testing.assert_close(
            result, model(torch.from_numpy(scene).permute(2, 0, 1)), rtol=1e-4, atol=1e-3
        )
    turned = tiled(tmp_path, [scene], fs.Tiles((4, 6), 3), fs.Field(to_layout="CWH"), layout="HWC")
    ((_, result),) = fs.stitch(lambda batch: batch[:, 1].half(), turned, 4)
    torch.testing.assert_close(result, torch.from_numpy(scene[..., 1].T))


def test_given_places_come_by_scene_and_the_rest_is_nan(tmp_path):
    scenes = distinct([(6, 6), (5, 5), (4, 9)])
    data = tiled(tmp_path, scenes, fs.Tiles(4, places=[[2, 0, 7], [0, -2, -1], [2, 0, 0], [0, 50, 0]]))
    scenes[0][2:], scenes[0][:, 3:], scenes[2][:, 4:7] = np.nan, np.nan, np.nan
    results = dict(fs.stitch(unchanged, data, 3, blend="mean"))
    assert list(results) == [0, 2]
    for number, result in results.items():
        np.testing.assert_array_equal(result, scenes[number])


@pytest.mark.parametrize("world_size", [2, 3, 6])
def test_ranks_take_whole_scenes(tmp_path, world_size):
    scenes = distinct(PICTURES)
    data = tiled(tmp_path, scenes, fs.Tiles(8, 5))
    shares = [
        list(fs.stitch(unchanged, data, 5, rank=rank, world_size=world_size)) for rank in range(world_size)
    ]
    assert sorted(number for share in shares for number, _ in share) == [0, 1, 2, 3]
    assert sum(map(bool, shares)) == min(world_size, 4)
    for number, result in (item for share in shares for item in share):
        torch.testing.assert_close(result, torch.from_numpy(scenes[number]))


def test_a_scene_is_yielded_at_once_and_not_held(tmp_path):
    calls = []
    data = tiled(tmp_path, distinct([(8, 8)] * 5), fs.Tiles(4))
    results = fs.stitch(lambda batch: calls.append(len(batch)) or batch, data, 2)
    first = weakref.ref(next(results)[1])
    gc.collect()
    assert calls == [2, 2]
    assert first() is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"blend": "max"}, "'gaussian', 'mean'"),
        ({"shuffle": True}, "leave out shuffle"),
        ({"augment": "d4"}, "leave out augment"),
        ({"drop_last": True}, "leave out drop_last"),
        ({"patches": fs.Patches(4, 10)}, "patches=Tiles"),
        ({"predict": lambda batch: (batch, batch)}, "one tensor, got tuple"),
        ({"predict": lambda batch: batch[:1]}, "a row for each of the batch's 3 tiles"),
        ({"predict": lambda batch: batch[:, 1:, 1:]}, r"\(4, 4\) along HW"),
        ({"predict": lambda batch: batch[..., : len(batch)]}, "one shape"),
        ({"predict": lambda batch: batch[..., :1].expand(-1, 4, 4, 4)}, "either end could be HW"),
    ],
)
def test_what_would_give_a_wrong_scene_is_refused(tmp_path, changes, message):
    options = {"predict": unchanged, "patches": fs.Tiles(4), **changes}
    data = tiled(tmp_path, distinct([(8, 8, 3)]), options.pop("patches"), layout="HWC")
    with pytest.raises((TypeError, ValueError), match=message):
        list(fs.stitch(options.pop("predict"), data, 3, **options))


def test_workers_that_finish_out_of_order_misplace_no_tile():
    overtaken = multiprocessing.Event()

    class Slow(fs.Dataset):
        def __getitem__(self, index):
            if index == 3:
                overtaken.set()
            assert index or overtaken.wait(60)
            return super().__getitem__(index)

    (scene,) = distinct([(1, 8, 8)])
    data = Slow(scene[None], patches=fs.Tiles(4))
    ((_, result),) = fs.stitch(
        unchanged, data, 1, blend="mean", num_workers=2, in_order=False, multiprocessing_context="fork"
    )
    np.testing.assert_array_equal(result, scene)
