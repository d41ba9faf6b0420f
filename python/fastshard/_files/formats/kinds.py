"""Telling the formats apart."""

from __future__ import annotations

import os

from .. import access
from ..raw import Raw

_SUFFIXES = {
    "HDF5": (".h5", ".hdf5", ".hdf", ".he5", ".mat"),
    "NetCDF": (".nc", ".nc4", ".cdf"),
    "Zarr": (".zarr",),
    "TIFF": (".tif", ".tiff", ".btf"),
    "NIfTI": (".nii", ".nii.gz"),
    "Blosc2": (".b2nd",),
    "safetensors": (".safetensors",),
    "Megatron": (".idx",),
}
HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
MEGATRON_MAGIC = b"MMIDIDX\0\0"
NETCDF3_MAGICS = (b"CDF\1", b"CDF\2", b"CDF\5")
_MAGICS = {
    "HDF5": (HDF5_MAGIC, b"MATLAB"),
    "NetCDF": NETCDF3_MAGICS,
    "TIFF": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "Megatron": (MEGATRON_MAGIC,),
}
# The core reads these, or says what went wrong with the download.
_FOR_THE_CORE = (b"\x93NUMPY", b"PK\3\4", b"version https://git-lfs", b"<!DOCTYPE", b"<!doctype", b"<html")


def kind_of_name(name: str) -> str | None:
    return next((kind for kind, suffixes in _SUFFIXES.items() if name.lower().endswith(suffixes)), None)


def is_zarr(folder: str) -> bool:
    return any(access.is_file(os.path.join(folder, name)) for name in access.ZARR_MARKERS)


def has_signature(path: str) -> bool:
    """Whether both its name and its first bytes say that it has a header."""
    if (kind := kind_of_name(path)) in (None, "Megatron") or access.is_folder(path):
        return access.is_folder(path)
    with access.open_file(path) as file:
        return file.read(32).startswith((HDF5_MAGIC, *_MAGICS.get(kind or "", ())))


def kind_of(path: str) -> str | None:
    """By content, or else by name. None is for NumPy's formats, and for what is unknown."""
    if path.lower().endswith((".npy", ".npz")):
        return None
    if access.is_folder(path):
        return "Zarr" if is_zarr(path) else kind_of_name(path)
    with access.open_file(path) as file:
        start = file.read(32)
    named = kind_of_name(path)
    if not start or start.startswith(_FOR_THE_CORE):
        return None
    for kind, magics in _MAGICS.items():
        if start.startswith(magics):
            return "NetCDF" if kind == "HDF5" and named == "NetCDF" else kind
    if path.endswith(".bin") and access.is_file(path[:-4] + ".idx"):
        return "Megatron"
    return named


def is_described(path: str, raw: Raw | None) -> bool:
    """Whether it is in a format other than NumPy's, and not headerless."""
    if raw:  # One raw_dtype for all of a dict is not meant for an HDF5 file in it.
        return not raw.offset and has_signature(path)
    return kind_of(path) is not None
