"""A fractional crop, against slices of NumPy and against torchvision's validation transform."""

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import fastshard as fs
from ragged import store
from resampling import resized

SHAPES = {
    "equal": [(3, 20, 31)] * 3,
    "unequal": [(3, 20, 31), (3, 33, 17), (3, 18, 18), (3, 1, 9)],
    "one side": [(3, 20, 31), (3, 20, 12), (3, 20, 20)],
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def square(picture, share):
    height, width = picture.shape[-2:]
    side = max(int(share * min(height, width) + 0.5), 1)
    top, left = (height - side) // 2, (width - side) // 2
    return picture[..., top : top + side, left : left + side]


def stored(shapes, kind="npy", name="p"):
    arrays = [np.random.default_rng(at).random(shape, "f4") for at, shape in enumerate(shapes)]
    return arrays, [store(kind, f"{name}{at}", array) for at, array in enumerate(arrays)]


@pytest.mark.parametrize("shapes", SHAPES)
@pytest.mark.parametrize("kind", ["npy", "hdf5"])
@pytest.mark.parametrize("share", [0.3, 0.875, 1.0])
def test_each_sample_has_its_own_square(shapes, kind, share):
    arrays, paths = stored(SHAPES[shapes], kind)
    fields = (
        fs.Field(crop=share),
        fs.Field(crop=share, resize=8),
        fs.Field(crop=share, take={"W": slice(2, -1)}, to_layout="HWC"),
        fs.Info("shape"),
    )
    data = fs.Dataset(paths, fields, sample_axis=None, layout="CHW", io="pread")
    for array, (plain, small, taken, shape) in zip(arrays, fs.DataLoader(data)):
        np.testing.assert_array_equal(plain[0], square(array, share))
        np.testing.assert_allclose(small[0], resized(square(array, share), (8, 8)), atol=1e-5)
        np.testing.assert_array_equal(taken[0], square(array[..., 2:-1], share).transpose(1, 2, 0))
        assert shape[0].tolist() == list(plain.shape[1:])


@pytest.mark.parametrize("augment", [None, fs.Augment(crop=6, area=(0.3, 1)), fs.Augment(crop=6, hflip=True)])
def test_stacks_and_augmentation_see_only_the_square(augment):
    shapes = SHAPES["unequal"][:3]
    images, image_paths = stored(shapes)
    masks, mask_paths = stored([shape[1:] for shape in shapes], name="m")
    squares = [square(np.concatenate([mask[None], image]), 0.8) for mask, image in zip(masks, images)]
    source, field = {"mask": mask_paths, "image": image_paths}, fs.Field(["mask", "image"], crop=0.8)
    ours = fs.Dataset(source, field, sample_axis=None, layout={"mask": "HW", "image": "CHW"})
    paths = [store("npy", f"s{at}", each) for at, each in enumerate(squares)]
    theirs = fs.Dataset(paths, sample_axis=None, layout="CHW")
    for got, wanted in zip(*(fs.DataLoader(data, seed=1, augment=augment) for data in (ours, theirs))):
        torch.testing.assert_close(got, wanted)


@pytest.mark.parametrize("size", [(375, 500), (500, 333), (256, 256), (120, 97)])
def test_it_looks_within_a_pixel_of_where_torchvision_does(size):
    """The picture's values are its own coordinates."""
    places = np.mgrid[: size[0], : size[1]].astype("f4")
    ours = fs.Dataset(places[None], fs.Field(crop=0.875, resize=224), layout="CHW")[0]
    theirs = v2.CenterCrop(224)(v2.Resize(256)(torch.from_numpy(places)))
    assert (ours - theirs).abs().max() <= 1 + min(size) / 256


def test_what_is_no_fraction_is_refused():
    for share in (0.0, -0.5, 224.0, float("nan")):
        with pytest.raises(ValueError, match="fraction above 0 and at most 1"):
            fs.Field(crop=share)
    with pytest.raises(ValueError, match="H and W"):
        fs.Dataset(np.zeros((4, 5)), fs.Field(crop=0.5))
