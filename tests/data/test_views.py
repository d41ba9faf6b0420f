"""Views draw independently, from one read. Each must show the stored data where its matrix points."""

import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import fastshard as fs
from ragged import store
from resampling import sampled

A, F, R = fs.Augment, fs.Field, fs.Range
EVEN, UNEVEN = [(24, 24)] * 6, [(20, 31), (33, 17), (18, 18), (40, 25), (20, 31)]
AUGMENTS = {
    "crops": [A(crop=12, hflip=True), A(crop=7, rot90=True, pad=3), None],
    "one for all": A(crop=9, vflip=True),
    "warps": [A(rotate=R(-90, 90, chance=0.5), crop=10), A(scale=(0.6, 1.4), crop=6), "hflip"],
    "tiny and far apart": [A(crop=2), A(crop=3), A(crop=2, rotate=30)],
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scenes(sizes, channels=(3,)):
    return [np.random.default_rng(at).random((*channels, *size), "f4") for at, size in enumerate(sizes)]


def stored(arrays, kind="npy", name="p"):
    return [store(kind, f"{name}{at}", array) for at, array in enumerate(arrays)]


def assert_shows(batch, matrices, arrays):
    for picture, matrix, scene in zip(batch.numpy(), matrices.numpy(), arrays):
        np.testing.assert_allclose(picture, sampled(scene, matrix, picture.shape[1:]), atol=2e-4)


@pytest.mark.parametrize("augment", AUGMENTS)
@pytest.mark.parametrize("sizes", [EVEN, UNEVEN], ids=["even", "uneven"])
@pytest.mark.parametrize(
    ("kind", "io"), [("npy", "mmap"), ("npy", "pread"), ("fortran", "pread"), ("hdf5", "auto")]
)
def test_each_view_shows_what_its_matrix_says(augment, sizes, kind, io):
    arrays = scenes(sizes)
    channels = [[0, 1, 2], [2, 0], [2, 0]]
    fields = [F(view=view, channels=chosen) for view, chosen in enumerate(channels)]
    fields += [fs.Info("matrix", view=view) for view in range(3)]
    data = fs.Dataset(stored(arrays, kind), fields, sample_axis=None, layout="CHW", io=io)
    for threads in (0, 2):
        loader = fs.DataLoader(data, seed=threads, augment=AUGMENTS[augment], num_workers=threads)
        for scene, batch in zip(arrays, loader):
            for view, chosen in enumerate(channels):
                assert_shows(batch[view], batch[3 + view], [scene[chosen]])


@pytest.mark.parametrize("kind", ["npy", "hdf5"])
def test_views_of_a_patch_pair_their_masks_and_stacks(kind):
    images, masks = scenes(UNEVEN), scenes(UNEVEN, ())
    source = {"image": stored(images, kind), "mask": stored(masks, kind, "m")}
    fields = [fs.Info("place")]
    for view in (0, 1):
        fields += [F("image", view=view), F(["mask", "image"], view=view), fs.Info("matrix", view=view)]
    options = {"sample_axis": None, "layout": {"image": "CHW", "mask": "HW"}, "io": "pread"}
    data = fs.Dataset(source, fields, patches=fs.Patches(16, 40), **options)
    augment = A(crop=8, hflip=True, rotate=R(-40, 40, chance=0.5))
    ((places, *batch),) = fs.DataLoader(data, 40, seed=1, augment=augment)
    for image, stack, matrices in (batch[:3], batch[3:]):
        assert_shows(image, matrices, [images[n] for n in places[:, 0]])
        assert_shows(stack, matrices, [np.concatenate([masks[n][None], images[n]]) for n in places[:, 0]])
        centres = matrices @ torch.tensor([3.5, 3.5, 1.0], dtype=torch.float64) - places[:, 1:]
        assert ((centres > 3.49) & (centres < 11.51)).all()
    assert not torch.equal(batch[2], batch[5])


def test_the_first_view_draws_as_if_it_were_alone_and_the_others_independently():
    places = np.mgrid[:12, :12].astype("u1")[None].repeat(4000, 0)
    augment = A(crop=9, hflip=True)
    (alone,) = fs.DataLoader(fs.Dataset(places), 4000, seed=5, augment=augment)
    (views,) = fs.DataLoader(fs.Dataset(places, [F(view=n) for n in range(3)]), 4000, seed=5, augment=augment)
    assert torch.equal(views[0], alone)
    tops = [view[:, 0, 0, 0].numpy() for view in views]
    flips = [(view[:, 1, 0, 0] > view[:, 1, 0, 1]).numpy() for view in views]
    for first, second in ((0, 1), (0, 2), (1, 2)):
        assert np.bincount(4 * tops[first] + tops[second]) == pytest.approx(250, abs=60)
        assert np.bincount(2 * flips[first] + flips[second]) == pytest.approx(1000, abs=110)


def test_steps_are_the_samples_and_crops_the_views():
    values = np.arange(40 * 8 * 8, dtype="i4").reshape(40, 8, 8)
    steps = [R(0, 3), R(0, 3), [0, 3], [0, 3], slice(1, 3)]
    fields = [F(steps=each, view=view) for view, each in enumerate(steps)]
    data = fs.Dataset(store("npy", "steps", values), fields, layout="HW", window=4, io="pread")
    (batch,) = fs.DataLoader(data, len(data), seed=0, augment=A(crop=6))
    rows = [
        view[..., 0, 0].T // 64 - torch.arange(len(data)) if view.ndim == 4 else view[:, 0, 0] // 64
        for view in batch
    ]
    assert torch.equal(rows[0], rows[1])
    assert not torch.equal(batch[0], batch[1])
    assert [each.unique(dim=1).flatten().tolist() for each in rows[2:]] == [[0, 3], [0, 3], [1, 2]]
    for view in batch:
        assert (view - view[..., :1, :1] == torch.from_numpy(values[0, :6, :6])).all()


def test_sequences_are_cropped_and_padded_view_by_view():
    lengths = [30, 4, 17, 0, 9, 25]
    starts = np.cumsum([0, *lengths])
    fields = [F(blank=-1), F(view=1, blank=-1), fs.Info("shape"), fs.Info("shape", view=1)]
    path = store("npy", "tokens", np.arange(starts[-1]))
    data = fs.Dataset(path, fields, sequences=fs.Sequences(lengths=lengths), io="pread")
    ((*views, long, short),) = fs.DataLoader(
        data, 6, seed=0, augment=[A(crop=(20,)), A(crop=(8,))], batching=fs.Padded()
    )
    for view, shapes, most in zip(views, (long, short), (20, 8)):
        assert shapes[:, 0].tolist() == [min(length, most) for length in lengths]
        for row, (count,), start, end in zip(view.tolist(), shapes.tolist(), starts, starts[1:]):
            assert row == [*range(row[0], row[0] + count), *[-1] * (most - count)]
            assert count == 0 or start <= row[0] <= end - count


def test_focus_and_avoid_hold_in_every_view():
    mask = np.zeros((1, 90, 90), "u1")
    mask[0, 30, 30], mask[0, 42:, :] = 1, 2
    patches = fs.Patches(16, 200, focus=fs.Focus("mask", [1], share=1), avoid=fs.Avoid("mask", [2]))
    data = fs.Dataset({"mask": mask}, [F("mask", view=n) for n in range(3)], layout="HW", patches=patches)
    (views,) = fs.DataLoader(data, 200, seed=0, augment=A(rotate=180, scale=(0.8, 1.3)))
    for view in views:
        assert (view.flatten(1).max(1).values == 1).all()


def bytes_read(data, augment):
    loader = fs.DataLoader(data, 4, seed=0, augment=augment, num_workers=0)
    for _ in loader:
        pass
    return loader.stats().bytes_read


def test_a_multi_crop_reads_each_sample_once_and_far_crops_nothing_between():
    path = store("npy", "large", np.zeros((8, 1, 600, 600), "f4"))
    data = fs.Dataset(path, [F(view=n) for n in range(10)], io="mmap")
    multi = [A(crop=32, area=(0.4, 1))] * 2 + [A(crop=16, area=(0.05, 0.4))] * 8
    assert bytes_read(data, multi) <= 8 * 600 * 600 * 4
    assert bytes_read(data, A(crop=16)) == 8 * 10 * 16 * 16 * 4


@pytest.mark.parametrize("kind", ["npy", "hdf5"])
def test_threads_that_share_a_sample_change_no_bit(kind):
    paths = stored(scenes([(700, 700)] * 3), kind)
    fields = [F(view=view, jitter=True, clip=(0, 1)) for view in range(2)]
    data = fs.Dataset(paths, fields, sample_axis=None, layout="CHW")
    color = fs.Color(contrast=0.5, hue=0.2)
    augment = [A(crop=600, color=color), A(crop=500, area=(0.5, 1), color=color)]
    alone, shared = (list(fs.DataLoader(data, seed=1, augment=augment, num_workers=n)) for n in (0, 2))
    torch.testing.assert_close(shared, alone, rtol=0, atol=0)


def test_packed_rows_hold_each_views_crop_at_one_place():
    lengths = [30, 4, 17, 9, 25]
    owners = np.repeat(np.arange(5), lengths)
    data = fs.Dataset(owners, [F(blank=-1), F(view=1, blank=-1)], sequences=fs.Sequences(lengths=lengths))
    ((whole, short),) = fs.DataLoader(fs.Packed(data, 32), 8, seed=0, augment=[None, A(crop=(8,))])
    assert torch.equal(whole[short >= 0], short[short >= 0])
    assert short[short >= 0].bincount().tolist() == [8, 4, 8, 8, 8]
    with pytest.raises(ValueError, match="Packs are laid out"):
        fs.DataLoader(fs.Packed(data, 32), 8, augment=[None, A(crop=(8,), pad=2)])


def keep(sample, rng):
    return sample


def test_lists_survive_pickles_resumes_nesting_and_map():
    data = fs.Dataset(stored(scenes(EVEN)), [F(), F(view=1)], sample_axis=None, layout="CHW")
    nested = ConcatDataset([data, Subset(data, [4, 1])])
    options = {"shuffle": True, "seed": 2, "augment": [A(crop=12), A(crop=5, area=(0.1, 1))]}
    loader = fs.DataLoader(nested, 2, **options)
    copy = pickle.loads(pickle.dumps(loader))
    batches = iter(loader)
    first, state = next(batches), loader.state_dict()
    wanted = [first, *batches]
    resumed = fs.DataLoader(nested, 2, **options)
    resumed.load_state_dict(state)
    mapped = fs.DataLoader(nested, 2, map=keep, num_workers=0, **options)
    iterable = pickle.loads(pickle.dumps(fs.IterableDataset(nested, 2, **options)))
    for found in (copy, [first, *resumed], mapped, iterable):
        torch.testing.assert_close(
            [list(batch) for batch in found], [list(batch) for batch in wanted], rtol=0, atol=0
        )


def test_a_view_of_labels_needs_no_picture():
    source = {"x": np.zeros((4, 3, 8, 8), "f4"), "y": np.arange(4)}
    data = fs.Dataset(source, [F("y"), F("x", view=1), F("x", view=2)])
    for augment in (A(crop=4, area=(0.5, 1)), [None, A(crop=4), A(crop=4)]):
        ((labels, *views),) = fs.DataLoader(data, 4, augment=augment)
        assert labels.tolist() == [0, 1, 2, 3]
        assert [view.shape for view in views] == [(4, 3, 4, 4)] * 2


def test_mistakes_are_refused():
    values = np.zeros((4, 3, 8, 8), "f4")
    data = fs.Dataset(values, [F(), F(view=2)])
    for augment, text in (
        (["hflip"] * 2, "lists 2 views, and the fields have 3"),
        (["hflip"] * 4, "lists 4 views"),
        (["hflip"] * 3, "entry for view 1, and no field"),
        (["hflip", None, ["hflip"]], "augment"),
    ):
        with pytest.raises((ValueError, TypeError), match=text):
            fs.DataLoader(data, augment=augment)
    with pytest.raises(ValueError, match="no Field of view 1"):
        fs.Dataset(values, [F(), fs.Info("matrix", view=1)])
    with pytest.raises(ValueError, match="same for all views"):
        fs.Info("place", view=1)
    with pytest.raises(ValueError, match="view"):
        F(view=256)
