"""Public pipelines for weather, microscopy, simulation and MRI, on made-up data in their own layouts."""

import itertools

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
import zarr

import fastshard as fs
from fastshard import Field as F

RNG = np.random.default_rng(0)


def noise(*shape):
    return RNG.normal(5, 2, shape).astype("f4")


def close(found, expected):
    np.testing.assert_allclose(found, expected, 1e-5, 1e-5)


def epoch(dataset, **options):
    """All samples, field by field."""
    return [torch.cat(each) for each in zip(*fs.DataLoader(dataset, batch_size=4, **options))]


@pytest.mark.parametrize("names_dimensions", [False, True])
def test_anemoi(names_dimensions):
    dates = np.arange("2019-12-29", "2020-01-04", 6, "M8[h]").astype("M8[s]")
    data, variables = noise(24, 4, 1, 30), ["10u", "2t", "msl", "z_500"]
    data[5] = np.nan
    arrays = {
        "data": (data, ["time", "variable", "ensemble", "cell"]),
        "dates": (dates, ["time"]),
        "mean": (mean := np.nanmean(data, (0, 2, 3), "f8"), ["variable"]),
        "stdev": (std := np.nanstd(data, (0, 2, 3), "f8"), ["variable"]),
        "latitudes": (np.linspace(90, -90, 30), ["cell"]),
    }
    said = {"frequency": "6h", "variables": variables, "missing_dates": ["2019-12-30T06:00:00"]}
    store = zarr.open_group("era5.zarr", mode="w", zarr_format=2, attributes=said)
    for name, (values, dimensions) in arrays.items():
        chunks = (1, *values.shape[1:]) if name == "data" else values.shape
        attributes = {"_ARRAY_DIMENSIONS": dimensions} if names_dimensions else {}
        store.create_array(name, data=values, chunks=chunks, attributes=attributes, fill_value=None)
    dataset = fs.Dataset(
        "era5.zarr",
        [F("data", mean="mean", std="stdev", to_layout="ENC"), F("dates")],
        layout={"data": "CEN"},
        select={"time": slice(None, "2019"), "variable": ["2t", "z_500", "10u"]},
        window=3,
        sequences=fs.Sequences(time="time"),
    )
    rows = np.array([0, 1, 2, 6, 7, 8, 9])[:, None] + np.arange(3)
    found, times = epoch(dataset)
    normalised = (np.moveaxis(data, 1, -1) - mean) / std
    close(found, normalised[rows][..., [1, 3, 0]])
    assert times.tolist() == dates[rows].astype(int).tolist()


def test_weatherbench_2():
    places = {
        "time": pd.date_range("1978-12-30", periods=20, freq="6h"),
        "level": [50, 500, 700, 850],
        "longitude": np.arange(8) * 45.0,
        "latitude": np.linspace(-90, 90, 5),
    }
    aloft, surface = list(places), ["time", "longitude", "latitude"]
    variables = {
        "geopotential": (aloft, noise(20, 4, 8, 5)),
        "temperature": (aloft, noise(20, 4, 8, 5)),
        "2m_temperature": (surface, noise(20, 8, 5)),
        "land_sea_mask": (surface[1:], noise(8, 5)),
    }
    era5 = xr.Dataset(variables, places)
    era5.to_zarr("era5.zarr", zarr_format=2, encoding={"temperature": {"chunks": (8, 4, 8, 5)}})
    select, names = {"time": slice("1979", "2018"), "level": [500, 850]}, list(variables)[:3]
    fields = [F(names, steps=0), F(names, steps=-1), F("land_sea_mask", static=True)]
    now, later, mask = epoch(fs.Dataset("era5.zarr", fields, select=select, window=5))
    chosen = era5.sel(select)
    expected = np.concatenate([chosen[name].values.reshape(12, -1, 8, 5) for name in names], 1)
    close(now, expected[:-4])
    close(later, expected[4:])
    close(mask[3], era5.land_sea_mask)


def test_neural_lam():
    places = {
        "time": pd.date_range("1990-09-01", periods=24, freq="3h"),
        "state_feature": ["u100m", "v100m", "t2m"],
        "forcing_feature": ["swavr0m", "tod"],
    }
    store = xr.Dataset(
        {
            "state": (("state_feature", "time", "grid_index"), noise(3, 24, 20)),
            "forcing": (("time", "grid_index", "forcing_feature"), noise(24, 20, 2)),
            "static": (("grid_index", "static_feature"), noise(20, 2)),
        },
        places,
    )
    for name, figure in itertools.product(("state", "forcing"), ("mean", "std")):
        store[f"{name}__train__{figure}"] = getattr(store[name], figure)(["time", "grid_index"])
    store.to_zarr("danra.zarr", zarr_format=2)

    def standardised(name, steps):
        return F(name, steps=steps, mean=f"{name}__train__mean", std=f"{name}__train__std", to_layout="NC")

    split = {"time": slice("1990-09-01T06:00", "1990-09-03T00:00")}
    dataset = fs.Dataset(
        "danra.zarr",
        [
            standardised("state", slice(0, 2)),
            standardised("state", slice(2, 5)),
            standardised("forcing", slice(1, 6)),
            F("static", static=True),
        ],
        sample_axis={"state": "time", "forcing": "time"},
        layout={"state": "CN", "forcing": "NC"},
        select=split,
        window=6,
    )
    own = store.sel(split).transpose("time", "grid_index", ...)
    state, forcing = (
        ((own[name] - own[f"{name}__train__mean"]) / own[f"{name}__train__std"]).values
        for name in ("state", "forcing")
    )
    assert len(dataset) == 10
    for at, (first, targets, forced, static) in enumerate(zip(*epoch(dataset))):
        close(first, state[at : at + 2])
        close(targets, state[at + 2 : at + 5])
        close(forced, forcing[at + 1 : at + 6])
        close(static, store.static)


def test_viscy():
    channels, views = ["Phase3D", "Membrane", "Nuclei"], []
    axes = [{"name": n, "type": t} for n, t in zip("TCZYX", ["time", "channel", *["space"] * 3])]
    plate = zarr.open_group("plate.zarr", mode="w", zarr_format=2, attributes={"plate": {}})
    for number, path in enumerate(["A/1/0", "A/1/1", "B/3/0"]):
        views.append(values := noise(2, 3, 6, 12, 12) * (number + 1))
        figures = {
            name: {"fov_statistics": {"median": float(np.median(own)), "iqr": float(own.std())}}
            for name, own in zip(channels, values.swapaxes(0, 1))
        }
        said = {
            "multiscales": [{"version": "0.4", "axes": axes, "datasets": [{"path": "0"}]}],
            "omero": {"channels": [{"label": name} for name in channels]},
            "normalization": figures,
        }
        plate.create_group(path, attributes=said).create_array("0", data=values, chunks=(1, 1, 1, 12, 12))

    def normalised(names, **options):
        median, iqr = (
            [f"@normalization/{n}/fov_statistics/{key}" for n in names] for key in ("median", "iqr")
        )
        return F("0", mean=median, std=iqr, **options)

    dataset = fs.Dataset(
        "plate.zarr/*/*/*",
        [
            normalised(["Phase3D"], channels=[0]),
            normalised(["Nuclei", "Membrane"], channels=[1, 2]),
            fs.Info("place"),
        ],
        select={"C": ["Phase3D", "Nuclei", "Membrane"]},
        patches=fs.Patches((5, 8, 8), 24),
    )
    source, target, places = epoch(dataset, shuffle=True)
    assert len(set(places[:, 0].tolist())) > 3
    for found, (scene, z, y, x) in zip(torch.cat([source, target], 1), places.tolist()):
        view = views[scene // 2].swapaxes(0, 1)
        expected = np.stack([(own[scene % 2] - np.median(own)) / own.std() for own in view[[0, 2, 1]]])
        close(found, expected[:, z : z + 5, y : y + 8, x : x + 8])


def test_the_well():
    shapes = {"t0_fields/pressure": (), "t1_fields/velocity": (2,), "t2_fields/C": (2, 2)}
    stored = {name: noise(2, 2, 5, 6, 6, *shape) for name, shape in shapes.items()}
    for number in range(2):
        with h5py.File(f"run_{number}.hdf5", "w") as file:
            for name, values in stored.items():
                file[name] = values[number]
            file["scalars/Re"], file["dimensions/time"] = np.float32(100 * number), np.arange(5.0)

    def dataset(*tensors):
        fields = [
            F("t0_fields/pressure"),
            F("t1_fields/velocity", vectors=fs.Vector(y=0, x=1)),
            F("t2_fields/C", vectors=tensors),
            F("scalars/Re"),
            fs.Info("place"),
        ]
        layout = dict(zip(shapes, ["THW", "THWC", "THWCC"]))
        return fs.Dataset("run_*.hdf5", fields, layout=layout, patches=fs.Tiles({"T": 3}, stride=1))

    turns = [
        np.diag(signs)[order] for signs in itertools.product([1, -1], repeat=2) for order in ([0, 1], [1, 0])
    ]

    def moved(values, turn):
        values = values.swapaxes(1, 2) if turn[0, 1] else values
        return np.flip(values, tuple(1 + np.flatnonzero(turn.sum(1) < 0)))

    samples = list(zip(*epoch(dataset(fs.Tensor(yy=0, yx=1, xy=2, xx=3)), augment="d4", seed=1)))
    assert len(samples) == 12
    for pressure, velocity, conformation, reynolds, (run, step) in samples:
        p, v, c = (values[run // 2, run % 2, step : step + 3] for values in stored.values())
        (turn,) = (each for each in turns if np.array_equal(moved(p, each), pressure))
        close(velocity, moved(v, turn) @ turn.T)
        close(conformation, (turn @ moved(c, turn) @ turn.T).reshape(3, 6, 6, 4))
        assert reynolds == 100 * (run // 2)
    with pytest.raises(ValueError, match="holds a tensor"):
        epoch(dataset(), augment="d4")


def test_fastmri():
    spectra = [noise(slices, 4, 16, width).astype("c8") for slices, width in ((3, 9), (2, 11))]
    targets = [noise(len(each), 8, 8) for each in spectra]
    for number, (kspace, target) in enumerate(zip(spectra, targets)):
        with h5py.File(f"file{number}.h5", "w") as file:
            file["kspace"], file["reconstruction_rss"] = kspace, target
            file["ismrmrd_header"] = b"<ismrmrdHeader/>"
            file.attrs.update(max=float(target.max()), norm=1.0, acquisition="CORPD_FBK")
    fields = [F("kspace"), F("reconstruction_rss", std="@max"), F("@max"), fs.Info("place")]
    batches = list(fs.DataLoader(fs.Dataset("file*.h5", fields), shuffle=True))
    assert len(batches) == 5
    for (kspace,), (target,), (most,), ((file, row),) in batches:
        close(kspace, spectra[file][row])
        close(target, targets[file][row] / targets[file].max())
        assert most == targets[file].max()
