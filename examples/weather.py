"""Forecast pairs of stacked variables with a random lead, from NetCDF files or a Zarr store.

python examples/weather.py ['era5/*.nc' VARIABLE... [--static VARIABLE...]]

Each variable is (time, latitude, longitude), perhaps with levels after time, and a static one has no time.
Without arguments it makes two small years of its own, packed into int16 and compressed, in which a wave
drifts east by one cell a frame.
"""

import argparse
import tempfile

import numpy as np
import torch

import fastshard as fs

LONGEST_LEAD = 4  # In frames: a day, if they are six hours apart.


def normalising(source, variables, **options):
    climate = fs.statistics(fs.Dataset(source, fs.Field(variables, **options)))
    spread = np.where(climate.std > 0, climate.std, 1)
    return {"mean": climate.mean, "std": spread, "fill_nan": climate.mean, **options}


def main(source, variables, static):
    scaled = normalising(source, variables)
    # Only the first frame and the drawn one are decoded, and no pair spans two files.
    fields = {
        "now": fs.Field(variables, steps=0, **scaled),
        "later": fs.Field(variables, steps=fs.Range(1, LONGEST_LEAD), **scaled),
        "lead": fs.Info("step"),
    }
    if static:
        fields["static"] = fs.Field(static, **normalising(source, static, static=True))
    data = fs.Dataset(source, fields, window=LONGEST_LEAD + 1)
    errors, counts = torch.zeros(2, LONGEST_LEAD + 1)
    for batch in fs.DataLoader(data, batch_size=8, shuffle=True, seed=0):
        inputs = torch.cat([batch[key].float() for key in ("now", "static") if key in batch], dim=1)
        error = (batch["later"] - batch["now"]).float().square().flatten(1).mean(dim=1)
        errors.index_add_(0, batch["lead"], error)
        counts.index_add_(0, batch["lead"], torch.ones_like(error))
    by_lead = ", ".join(f"{error:.3f}" for error in (errors / counts)[1:])
    print(
        f"{len(data)} pairs; inputs of {tuple(inputs.shape[1:])}; at leads of 1 to {LONGEST_LEAD} frames, "
        f"forecasting no change has mean squared errors of {by_lead}"
    )


def write_years(folder):
    import xarray as xr

    time, latitude, longitude = np.mgrid[:40, :8, :16]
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
        frames["land"] = (axes[1:], (longitude > latitude)[0].astype("int8"))
        frames.to_netcdf(f"{folder}/{year}.nc", encoding=encoding)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", nargs="?")
    parser.add_argument("variables", nargs="*")
    parser.add_argument("--static", nargs="+", default=[], metavar="VARIABLE")
    args = parser.parse_args()
    if args.variables:
        main(args.source, args.variables, args.static)
    elif args.source or args.static:
        parser.error("name the variables after the source, as in: weather.py 'era5/*.nc' t2m msl")
    else:
        with tempfile.TemporaryDirectory() as folder:
            write_years(folder)
            main(folder, ["t2m", "msl"], ["land"])
