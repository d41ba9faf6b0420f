"""Opening a file takes work in proportion to the arrays that are named."""

import cProfile
import json
import pstats

import netCDF4
import numpy as np
import pytest
from safetensors.numpy import save_file

import fastshard as fs
from fastshard._files.formats import hdf5, netcdf3, safetensors, zarr

VALUES = np.ones((2, 4), "f4")


def write_netcdf(path, names):
    form = "NETCDF4" if path.suffix == ".nc4" else "NETCDF3_CLASSIC"
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.createDimension("t", None)
        file.createDimension("x", 4)
        for variable in [file.createVariable(name, "f4", ("t", "x")) for name in names]:
            variable[:2] = VALUES


def write_zarr(path, names):
    metadata = {"zarr_format": 2, "shape": [2, 4], "chunks": [2, 4], "dtype": "<f4", "fill_value": 1}
    for name in names:
        (path / name).mkdir(parents=True)
        (path / name / ".zarray").write_text(json.dumps(metadata))
    (path / ".zgroup").write_text('{"zarr_format": 2}')


@pytest.mark.parametrize(
    ("suffix", "container", "write"),
    [
        ("nc4", hdf5.Hdf5, write_netcdf),
        ("nc", netcdf3.Netcdf3, write_netcdf),
        ("zarr", zarr.Zarr, write_zarr),
        (
            "safetensors",
            safetensors.Safetensors,
            lambda path, names: save_file(dict.fromkeys(names, VALUES), path),
        ),
    ],
)
def test_named_arrays_open_in_linear_work(tmp_path, monkeypatch, suffix, container, write):
    monkeypatch.delattr(container, "names")  # Listing all for each would be quadratic.
    calls = []
    for count in (2, 10, 40):
        names = [f"v{i}" for i in range(count)]
        write(path := tmp_path / f"{count}.{suffix}", names)
        profile = cProfile.Profile()
        assert profile.runcall(fs.Dataset, path, fs.Field(names))[1].sum() == 4 * count
        calls.append(pstats.Stats(profile).total_calls)
    assert calls[2] < 4.5 * calls[1]
