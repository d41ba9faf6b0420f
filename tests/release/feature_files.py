"""The files that features.py reads. They are kept as fixtures, so that no pin depends on an encoder.

`python -m release.feature_files FOLDER`, run in tests/ with 0.3.0 installed, stores them and its answers.
"""

import io
import json
import os
import pickle
import sys
import wave
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse
import torch
import xarray as xr
from PIL import Image

import archived
import declaring
import fastshard as fs
import photos
import sparse_files
import table_files
from release import features, pinned
from release.routes import values


def save_pictures():
    rng = np.random.default_rng(0)
    forms = {
        "cat/1": {"subsampling": "4:2:0"},
        "cat/2": {"subsampling": "4:4:4"},
        "cat/10": {"progressive": True},
        "dog/1": {"subsampling": "4:2:2"},
        "eel/1": {},
    }
    for number, (name, form) in enumerate(forms.items()):
        photo = photos.photo(rng, 34 + 3 * number, 45 - 2 * number)
        photo = photo.convert("L") if name == "eel/1" else photo
        photos.save(photo, f"photos/{name}.jpg", quality=50, optimize=True, **form)
        mask = values((photo.height, 1), "uint8", number) % 3 + values((1, photo.width), "uint8") % 2
        photos.save(Image.fromarray(mask), f"masks/{name}.png")
    photo = photos.photo(rng, 9, 11)
    for name, picture in {"rgba": photo.convert("RGBA"), "palette": photo.quantize(5)}.items():
        photos.save(picture, f"forms/{name}.png")
    photos.save(photo, "forms/rgb.png")
    photos.save(photo.convert("CMYK"), "forms/cmyk.jpg", optimize=True)
    photos.save(Image.fromarray(values((9, 11), "uint16") * 257), "deep.png")
    photos.save(photo, "lossless.webp", lossless=True)


def picture_bytes(number):
    Image.fromarray(values((5, 6, 3), "uint8", number)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def save_containers():
    members = {}
    for number in (0, 1, 2):
        own = {"png": picture_bytes(number), "cls": b"%d" % (7 - number), "json": b'{"n": [%d]}' % number}
        members |= {f"{number}.{ending}": data for ending, data in own.items()}
    archived.pack(Path("shard"), members, "ustar")
    latents = {f"a/{n}.npy": values((3, 4), "float32", n) for n in (10, 2, 1, 30, 4)}
    archived.pack(Path("latents"), latents, "mixed")
    with h5py.File("demos.hdf5", "w", libver="latest") as file:
        for number, steps in {1: 6, 2: 3, 10: 8}.items():
            file[f"demo_{number}/actions"] = values((steps, 2), "float32", number)
            file[f"demo_{number}"].attrs["spread"] = number + 1.0


def save_tables():
    rows = range(14)
    table = pa.table(
        {
            "ids": [values((row * 5 % 7 + 1,), "int32", row) for row in rows],
            "point": table_files.lists_of(values((14, 3), "float32"), fixed=True),
            "age": [row if row % 4 else None for row in rows],
            "box": [{"x": row, "wide": row % 3 == 0} for row in rows],
            "text": ["né " * (row % 3) for row in rows],
        }
    )
    table_files.write(table, "rows", "stream", sizes=(9, 5))
    table_files.write(table, "squeezed", "lz4", sizes=(14,))
    table_files.write(table, "rows", "parquet", sizes=(9, 5))
    for year in (2020, 2021):
        os.makedirs(f"hive/year={year}")
        pq.write_table(pa.table({"x": values((3,), "int16", year)}), f"hive/year={year}/0.parquet")
    described = json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})
    pictures = pa.table({"image": [{"bytes": picture_bytes(n), "path": f"{n}.png"} for n in range(3)]})
    table_files.write(pictures.replace_schema_metadata({"huggingface": described}), "pictures", "stream")


def save_cells():
    for plate, kinds in enumerate([["T", "B"], ["NK", "T"]]):
        counts = values((6, 9), "float32", plate).round()
        cells = anndata.AnnData(scipy.sparse.csr_matrix(counts * (counts % 3 == 1)))
        cells.obs["kind"] = pd.Categorical([*kinds, None] * 2)
        with h5py.File(f"plate{plate}.h5ad", "w", libver="latest") as file:
            file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
            sparse_files.add_csr(file, "X", cells.X, compression="gzip" if plate else None)
            with anndata.settings.override(allow_write_nullable_strings=True):
                anndata.io.write_elem(file, "obs", cells.obs)


def save_declared():
    first, second = (
        declaring.cube(values((4, 4, 5), "float32", n), np.arange(4) * 6 + 30 * n) for n in (0, 1)
    )
    declaring.save(first, "cube_1", "netcdf3", dtype="int16", scale_factor=0.25, _FillValue=4)
    second = declaring.backwards(second, "y").transpose("x", "time", "y")
    days = second.assign_coords(time=("time", second.time.values / 24, {"units": "days since 2020-01-01"}))
    declaring.save(days, "cube_2", "netcdf3", dtype="int16", scale_factor=0.5, _FillValue=-1)

    places = {"time": pd.date_range("1978-12-29", periods=8), "level": [250, 500, 850], "lat": [60, 30, 0]}
    z = xr.DataArray(values((8, 3, 3, 3), "float32"), places, ("time", "level", "lat", "lon"))
    era = xr.Dataset({"z": z, "z_mean": z[0, :, 0, 0].drop_vars(["time", "lat"])}, attrs={"spread": 0.5})
    era.to_netcdf("era.nc", format="NETCDF3_CLASSIC")

    for name, side, pixel in ("fine", 24, 10), ("coarse", 12, 20):
        band = values((side, side), "uint8", side)
        declaring.save_tiff(f"{name}.tif", band, declaring.north_up(pixel=pixel), nodata=int(band[5, 5]))
    cover = values((14, 14), "uint8") % 61
    declaring.save_tiff("cover.tif", cover, declaring.north_up(499_980, 4_000_020, 20))
    for number, spacing in enumerate([(-0.75, 1.25, 2), (1, -2, 2.5)]):
        scan = values((12, 8, 6), "uint8", number)
        declaring.save_nifti(f"scan_{number}.nii.gz", scan, np.diag([*spacing, 1]))


def save_sequences():
    os.mkdir("sounds")
    for number, frames in enumerate([8, 12, 10]):
        with wave.open(f"sounds/{number}.wav", "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(values((8 * frames,), "<i2", number).tobytes())
        np.save(f"mel_{number}.npy", values((2, frames + 1), "float32", number))
    with fs.Writer("written") as writer:
        for number in range(30):
            text, sound = values((number * 7 % 11,), "int16", number), values((number % 5 + 1, 2), "uint8")
            writer.append_sequence(text=text, sound=sound, number=number)
    (values((300,), "uint16") % 13).tofile("tokens.bin")
    torch.save({"x": torch.from_numpy(values((3, 6), "int16")).T, "epoch": 3}, "tensors.pt")


if __name__ == "__main__":
    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])
    for save in (save_pictures, save_containers, save_tables, save_cells, save_declared, save_sequences):
        save()
    answers = {part.__name__: dict(part()) for part in (features.orders, pinned.signatures, pinned.flags)}
    answers |= {"pickles": {}, "states": {}, "descriptions": {}}
    for name, value in features.objects():
        Path(f"{name.replace(' ', '-')}.pickle").write_bytes(pickle.dumps(value, protocol=4))
        answers["pickles"][name] = pinned.behaviour(name, value)
    for name in features.CASES:
        state = features.state_of(name)
        answers["states"][name] = [state, features.rest(name, state)]
        answers["descriptions"][name] = features.description(name)
    pinned.write(answers)
