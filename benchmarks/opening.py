"""Time to open many small files of each format, against another build, with the cache of descriptions off.

The times are CPU time, of all threads, so that other work on the machine counts less. The builds take turns,
and the least of each one's rounds is shown. A shared processor also changes its speed from second to second,
so the ratio is the median of those of the single rounds.
"""

from __future__ import annotations

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import netCDF4
import nibabel
import numpy as np
import rasterio
import xarray as xr

import fastshard as fs

VALUES = np.ones((8, 16, 16), "f4")


def netcdf(path: Path, number: int, form: str = "NETCDF4") -> None:
    with netCDF4.Dataset(path, "w", format=form) as file:
        units = {"time": "hours since 2000-01-01", "lat": "degrees_north", "lon": "degrees_east"}
        for (name, unit), size in zip(units.items(), VALUES.shape):
            file.createDimension(name, size)
            coordinate = file.createVariable(name, "f8", (name,))
            coordinate[:], coordinate.units = np.arange(size) + size * number * (name == "time"), unit
        variable = file.createVariable("v", "f4", tuple(units), zlib=form == "NETCDF4")
        variable[:], variable.units = VALUES, "K"


def hdf5(path: Path, number: int) -> None:
    with h5py.File(path, "w") as file:
        file["v"] = VALUES


def zarr(path: Path, number: int) -> None:
    places = {"time": np.arange(8) + 8 * number, "lat": np.arange(16.0), "lon": np.arange(16.0)}
    xr.DataArray(VALUES, places, name="v").to_zarr(path, consolidated=False)


def tiff(path: Path, number: int) -> None:
    transform = rasterio.Affine(10, 0, 160 * number, 0, -10, 4e6)
    with rasterio.open(path, "w", "GTiff", 16, 16, 8, "EPSG:32633", transform, "float32", nodata=-1) as file:
        file.write(VALUES)


def nifti(path: Path, number: int) -> None:
    affine = nibabel.affines.from_matvec(np.diag([1, 1, 2 + number / 1e4]), [number, 0, 0])
    nibabel.save(nibabel.Nifti1Image(VALUES, affine), path)


# The writer, the suffix, whether images go with masks, and the Dataset's options.
CASES = {
    "NetCDF-4": (netcdf, ".nc", False, {}),
    "NetCDF-4, windows": (netcdf, ".nc", False, {"window": 2}),
    "NetCDF-3": (lambda *where: netcdf(*where, "NETCDF3_64BIT"), ".cdf", False, {}),
    "HDF5": (hdf5, ".h5", False, {}),
    "Zarr": (zarr, ".zarr", False, {}),
    "GeoTIFF, with masks": (tiff, ".tif", True, {}),
    "NIfTI, with masks": (nifti, ".nii.gz", True, {}),
    ".npy, with masks": (lambda path, _: np.save(path, VALUES), ".npy", True, {}),
}


def source_of(case: str, folder: Path, files: int) -> dict[str, str]:
    write, suffix, paired, _ = CASES[case]
    keys = ("image", "mask") if paired else ("v",)
    for key in keys:
        for number in range(files // len(keys)):
            if not (path := folder / f"{key}_{number}{suffix}").exists():
                write(path, number)
    return {key: f"{folder}/{key}_*{suffix}" for key in keys}


def seconds_to_open(case: str, folder: Path, files: int) -> float:
    source = source_of(case, folder, files)
    start = time.process_time()
    fs.Dataset(source, [fs.Field(key) for key in source], **CASES[case][3])
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--other", help="the command that runs Python with the other build")
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--folder", type=Path, help="keeps the files, which take long to write")
    parser.add_argument("--serve", action="store_true", help="be one side")
    args = parser.parse_args()
    os.environ["FASTSHARD_CACHE"] = ""
    if args.serve:
        for case in sys.stdin:
            print(seconds_to_open(case.strip(), args.folder, args.files), flush=True)
        return
    if not args.other:
        parser.error("--other is needed")
    with tempfile.TemporaryDirectory() as temporary:
        folder = (args.folder or Path(temporary)) / str(args.files)
        folder.mkdir(parents=True, exist_ok=True)
        command = [
            *shlex.split(args.other),
            __file__,
            "--serve",
            f"--files={args.files}",
            f"--folder={folder}",
        ]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other:
            print("| Files | CPU seconds | The other build | Ratio |\n|-|-:|-:|-:|")
            for case in args.cases:
                ours, theirs = [], []
                for _ in range(args.rounds):
                    ours.append(seconds_to_open(case, folder, args.files))
                    print(case, file=other.stdin, flush=True)
                    theirs.append(float(other.stdout.readline()))
                ratio = statistics.median(own / others for own, others in zip(ours, theirs))
                print(f"| {case} | {min(ours):.2f} | {min(theirs):.2f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
