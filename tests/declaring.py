"""Files that declare their meaning, written by each format's own library."""

import nibabel
import numpy as np
import rasterio
import xarray as xr

import fastshard as fs

HOURS = "hours since 2020-01-01"


def cube(values, hours=None, left=500_000, top=4_000_000, pixel=10, name="v", **attributes):
    """On a map, with the dimensions time, y and x."""
    steps, height, width = np.shape(values)
    places = {
        "time": ("time", np.arange(steps) * 6 if hours is None else hours, {"units": HOURS}),
        "y": ("y", top - pixel * (np.arange(height) + 0.5), {"units": "m"}),
        "x": ("x", left + pixel * (np.arange(width) + 0.5), {"units": "m"}),
    }
    return xr.DataArray(values, places, ("time", "y", "x"), name, attributes)


def backwards(array, *dimensions):
    return array.isel(dict.fromkeys(dimensions, slice(None, None, -1)))


def save(array, stem, kind="netcdf4", **encoding):
    options = {"encoding": {array.name: encoding}}
    if kind.startswith("zarr"):
        array.to_dataset().to_zarr(
            path := f"{stem}.zarr", zarr_format=int(kind[-1]), consolidated=False, **options
        )
    else:
        array.to_netcdf(
            path := f"{stem}.nc", format="NETCDF3_64BIT" if kind == "netcdf3" else "NETCDF4", **options
        )
    return path


def north_up(left=500_000, top=4_000_000, pixel=10):
    return rasterio.Affine(pixel, 0, left, 0, -pixel, top)


def save_tiff(
    path, values, transform=None, crs="EPSG:32633", scales=None, offsets=None, units=None, **options
):
    values = np.asarray(values).reshape(-1, *np.shape(values)[-2:])
    bands, height, width = values.shape
    transform = north_up() if transform is None else transform
    with rasterio.open(
        path, "w", "GTiff", width, height, bands, crs, transform, values.dtype, **options
    ) as file:
        file.write(values)
        for name, given in {"scales": scales, "offsets": offsets, "units": units}.items():
            if given is not None:
                setattr(file, name, np.broadcast_to(given, bands).tolist())
    return path


def save_turned_tiff(path, values, transform, flips=(), transposed=False, **options):
    """The same picture of the same ground, stored another way round."""
    height, width = values.shape[-2:]
    if "y" in flips:
        values, transform = values[..., ::-1, :], transform @ rasterio.Affine(1, 0, 0, 0, -1, height)
    if "x" in flips:
        values, transform = values[..., ::-1], transform @ rasterio.Affine(-1, 0, width, 0, 1, 0)
    if transposed:
        values, transform = values.swapaxes(-1, -2), transform @ rasterio.Affine(0, 1, 0, 1, 0, 0)
    return save_tiff(path, values, transform, **options)


def save_nifti(path, values, affine=None, orientation=None, dtype=None):
    image = nibabel.Nifti1Image(values, np.eye(4) if affine is None else affine, dtype=values.dtype)
    image = image.as_reoriented(orientation) if orientation is not None else image
    image.set_data_dtype(dtype or values.dtype)
    nibabel.save(image, path)
    return path


def everything(dataset, **options):
    """All samples as one batch of NumPy arrays."""
    batch = next(iter(fs.DataLoader(dataset, len(dataset), **options)))
    if isinstance(batch, dict):
        return {name: values.numpy() for name, values in batch.items()}
    return [values.numpy() for values in batch] if isinstance(batch, list) else batch.numpy()
