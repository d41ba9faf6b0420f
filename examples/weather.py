"""Forecast pairs (t, t + lead) from NetCDF files or a Zarr store, as xarray writes them.

python examples/weather.py ['era5/*.nc' VARIABLE...]

Each variable is (time, latitude, longitude). Without arguments it makes two small years of its own, packed
into int16 and compressed, in which a wave drifts east by one cell a frame.
"""

import sys
import tempfile

import numpy as np
import torch

import fastshard as fs

LEAD = 4  # In frames: a day, if they are six hours apart.


def main(source, variables):
    fields = []
    for name in variables:
        climate = fs.statistics(fs.Dataset(source, fs.Field(name)))
        # Only the two frames that the field names are decoded, and no pair spans two files.
        fields.append(
            fs.Field(name, steps=[0, LEAD], mean=climate.mean, std=climate.std, fill_nan=climate.mean[0])
        )
    data = fs.Dataset(source, fields, window=LEAD + 1)
    error = 0.0
    for batch in fs.DataLoader(data, batch_size=8, shuffle=True):
        now, later = torch.stack(batch, dim=2).unbind(dim=1)
        error += (later - now).square().mean(dim=(1, 2, 3)).sum().item()
    print(f"{len(data)} pairs; forecasting no change has a mean squared error of {error / len(data):.3f}")


def write_years(folder):
    import xarray as xr

    time, _, longitude = np.mgrid[:40, :8, :16]
    wave, axes = np.sin(2 * np.pi * (longitude - time) / 16), ("time", "latitude", "longitude")
    packed = {
        "dtype": "int16",
        "scale_factor": 0.01,
        "_FillValue": -32767,
        "zlib": True,
        "chunksizes": (1, 8, 16),
    }
    encoding = {"t2m": {**packed, "add_offset": 288.0}, "msl": {**packed, "add_offset": 1013.0}}
    for year in (2020, 2021):
        frames = xr.Dataset({"t2m": (axes, 288 + 10 * wave), "msl": (axes, 1013 - 20 * wave)})
        frames.to_netcdf(f"{folder}/{year}.nc", encoding=encoding)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        main(sys.argv[1], sys.argv[2:])
    elif len(sys.argv) == 2:
        sys.exit("Name the variables after the source, as in: weather.py 'era5/*.nc' t2m msl")
    else:
        with tempfile.TemporaryDirectory() as folder:
            write_years(folder)
            main(folder, ["t2m", "msl"])
