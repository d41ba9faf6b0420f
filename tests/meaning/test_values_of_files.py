"""Scalars and attributes as fields, means and deviations; and tensors under flips and turns."""

import pickle

import h5py
import numpy as np
import pytest
import torch
import xarray as xr

import fastshard as fs
from declaring import cube, save

IMAGES = np.random.default_rng(0).uniform(1, 9, (3, 4, 2, 8, 8)).astype("f4")
MEANS = np.array([[1.0, 2.0], [3.0, 5.0], [-1.0, 0.5]])


def write(kind="h5"):
    for number, (images, mean) in enumerate(zip(IMAGES, MEANS)):
        arrays = {"image": (("n", "c", "h", "w"), images, {"mean": mean}), "gain": number + 0.5}
        both = xr.Dataset({**arrays, "centre": ("c", mean)}, attrs={"max": 2.0 + number})
        if kind == "zarr":
            both.to_zarr(f"{number}.zarr", consolidated=False)
        else:
            both.to_netcdf(f"{number}.{kind}", format="NETCDF3_64BIT" if kind == "nc" else "NETCDF4")
    return f"?.{kind}"


@pytest.mark.parametrize("kind", ["h5", "nc", "zarr"])
def test_scalars_and_attributes_are_static(kind):
    names = ["gain", "@max", "image@mean", "image"]
    dataset = fs.Dataset(write(kind), list(map(fs.Field, names)), window=2)
    assert len(dataset) == 9
    for each in (dataset, pickle.loads(pickle.dumps(dataset))):
        gain, most, mean, image = each[4]
        assert (gain.tolist(), most.tolist(), mean.tolist()) == (1.5, 3, [3, 5])
        np.testing.assert_array_equal(image, IMAGES[1, 1:3])


def test_in_npz_files_named_sources_and_groups():
    for number, images in enumerate(IMAGES):
        np.savez(f"{number}.npz", image=images, gain=number + 1.0)
    image, gain = fs.Dataset("?.npz", [fs.Field("image", std="gain"), fs.Field("gain")])[9]
    np.testing.assert_allclose(image, IMAGES[2, 1] / 3, 1e-6)
    assert gain == 3
    sample = fs.Dataset({"x": write()}, fs.Field("x.image", mean="x.image@mean", std="x@max"))[5]
    np.testing.assert_allclose(sample, (IMAGES[1, 1] - MEANS[1, :, None, None]) / 3, 1e-6, 1e-6)
    with h5py.File("demos.hdf5", "w") as file:
        for number, images in enumerate(IMAGES):
            file[f"demo_{number}/top@1"] = images
            file[f"demo_{number}"].attrs["reward"] = number
    image, reward = fs.Dataset("demos.hdf5/demo_*", [fs.Field("top@1"), fs.Field("@reward")])[6]
    assert reward == 1
    np.testing.assert_array_equal(image, IMAGES[1, 2])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"channels": [1, 0], "dtype": "float16"},
        {"channels": 1, "log": "natural", "clip": (0.5, 2)},
        {"resize": 5, "to_layout": "HWC"},
        {"vectors": fs.Vector(0, 1), "pad": 4},
        {"array": ["image", "image"], "channels": [3, 0]},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "augment", [None, "d4", fs.Augment(crop=4, pad=2, rotate=fs.Range(-30, 30, chance=0.5))], ids=str
)
def test_each_files_mean_and_std_give_the_bits_of_numbers(options, augment):
    source, options = write(), {"array": "image", **options}

    def epoch(mean, std):
        dataset = fs.Dataset(source, [fs.Field(mean=mean, std=std, **options), fs.Index()])
        return next(iter(fs.DataLoader(dataset, batch_size=12, shuffle=True, seed=3, augment=augment)))

    is_stack = options["array"] != "image"
    found, rows = epoch(["centre"] if is_stack else "centre", "@max")
    for number in range(3):
        mean = MEANS[number] if is_stack else MEANS[number, options.get("channels", slice(None))]
        own = rows // 4 == number
        assert torch.equal(found[own], epoch(mean, 2 + number)[0][own])


@pytest.mark.parametrize("options", [{"grid": "fine"}, {"grid": "fine", "spacing": 15}], ids=str)
def test_on_a_grid_and_under_a_selection(options):
    source = {}
    for name, pixel in (("fine", 10), ("coarse", 20)):
        sides = (images[:, 0, : 80 // pixel, : 80 // pixel] for images in IMAGES)
        cubes = (cube(each, pixel=pixel, name=name, max=2.0**number) for number, each in enumerate(sides))
        source[name] = [save(each, f"{name}{number}") for number, each in enumerate(cubes)]

    def epoch(std):
        fields = [fs.Field("fine", std=std), fs.Field("coarse", std=std), fs.Index()]
        dataset = fs.Dataset(source, fields, layout="HW", select={"x": slice(500_020, None)}, **options)
        return next(iter(fs.DataLoader(dataset, batch_size=12, shuffle=True, seed=0, augment="flips")))

    *found, rows = epoch("fine@max")
    for own, plain in zip(found, epoch(1)):
        assert torch.equal(own, plain / 2.0 ** (rows // 4)[:, None, None])


def test_errors():
    source = write()
    with h5py.File("1.h5", "a") as file:
        file.attrs.update(max=0.0)
    for field, message in (
        (fs.Field("image", std="@max"), r"std='@max' is 0.0 for channel 0 of \S*1.h5"),
        (fs.Field("@maximum"), r"'@maximum' is named, but \S*0.h5 has only .*'max'"),
        (fs.Field("@_NCProperties"), "it is no number"),
        (fs.Field("image", mean="absent"), "'absent' is named"),
    ):
        with pytest.raises(ValueError, match=message):
            fs.Dataset(source, field)
    with pytest.raises(ValueError, match="2 values for 8 stored channels"):
        fs.Dataset(source, fs.Field("image", mean="centre"), layout="HWC")
    with pytest.raises(ValueError, match="a sequence goes on across files"):
        fs.Dataset(source, fs.Field("image", mean="centre"), sequences=fs.Sequences(lengths=[6, 6]))
    dataset = fs.Dataset(source, fs.Field("image", mean="gain"), sequences=fs.Sequences(lengths=[1, 3, 4, 4]))
    np.testing.assert_allclose(dataset[2], IMAGES[1] - 1.5, atol=1e-6)


def gradient(values):
    """Along H and W, in a new last axis. The difference is central, so it turns as the picture does."""
    return np.stack([np.roll(values, -1, axis) - np.roll(values, 1, axis) for axis in (1, 2)], -1)


@pytest.mark.parametrize("resize", [None, 6])
@pytest.mark.parametrize("chunks", [None, (1, 4, 4, 1, 2)])
def test_a_tensor_stays_the_gradient_of_its_vector(resize, chunks):
    velocity = np.random.default_rng(1).normal(size=(64, 6, 6, 2)).astype("f4")
    with h5py.File("a.h5", "w") as file:
        file["v"] = velocity
        file.create_dataset("grad", data=gradient(velocity), chunks=chunks)
    fields = [
        fs.Field("v", vectors=fs.Vector(0, 1), resize=resize),
        fs.Field("grad", vectors=fs.Tensor(0, 1, 2, 3), resize=resize),
    ]
    dataset = fs.Dataset("a.h5", fields, layout={"v": "HWC", "grad": "HWCC"})
    turned, tensor = next(iter(fs.DataLoader(dataset, batch_size=64, augment="d4", seed=0)))
    assert not np.allclose(turned, velocity)
    np.testing.assert_allclose(tensor, gradient(turned.numpy()).reshape(64, 6, 6, 4), atol=1e-5)


def test_a_symmetric_tensor_in_a_stack():
    height = np.random.default_rng(2).normal(size=(64, 6, 6)).astype("f4")
    curvature = gradient(gradient(height))
    source = {"h": height, "yy": curvature[..., 0, 0], "yx": curvature[..., 0, 1], "xx": curvature[..., 1, 1]}
    dataset = fs.Dataset(source, fs.Field(list(source), vectors=fs.Tensor("yy", "yx", "yx", "xx")))
    batch = next(iter(fs.DataLoader(dataset, batch_size=64, augment="d4", seed=0))).numpy()
    expected = gradient(gradient(batch[:, 0])).reshape(64, 6, 6, 4)[..., [0, 1, 3]]
    np.testing.assert_allclose(np.moveaxis(batch[:, 1:], 1, -1), expected, atol=1e-5)


def test_tensors_that_would_not_turn_rightly_are_refused():
    def loader(shape, augment, **options):
        dataset = fs.Dataset(
            {"t": np.ones((2, 6, 6, *shape))}, fs.Field("t", **options), layout={"t": "HWCC"}
        )
        return next(iter(fs.DataLoader(dataset, augment=augment)))

    assert loader((2, 2), fs.Augment(crop=4)).shape == (1, 4, 4, 4)
    with pytest.raises(ValueError, match="holds a tensor or a vector, whose components change"):
        loader((2, 2), "hflip")
    with pytest.raises(ValueError, match="holds a tensor or a vector, whose components change"):
        loader((3, 3), "hflip", vectors=fs.Tensor(4, 5, 7, 8))
    with pytest.raises(ValueError, match="but not rotate or dflip"):
        loader((2, 2), fs.Augment(rotate=10), vectors=fs.Tensor(0, 1, 2, 3))
