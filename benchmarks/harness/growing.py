"""Data of each kind that grows in one respect, for scaling.py.

Each function writes its files into the present folder, and returns one that opens them and makes a loader.
"""

import io
import os
import tarfile
import zipfile
from pathlib import Path

import h5py
import netCDF4
import nibabel
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile
from PIL import Image

import fastshard as fs
from fastshard import Augment, Dataset, Field, Info

RESIZED = Augment(crop=8, area=(0.3, 1))


def loader(dataset, batch_size=32, **options):
    return fs.DataLoader(dataset, batch_size, shuffle=True, seed=0, **{"num_workers": 1, **options})


def encoded(kind, height=16, width=16, mode="RGB"):
    Image.new(mode, (width, height)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def lengths(count, most=40):
    return np.random.default_rng(0).integers(1, most, count)


def pictures(count, classes=10):
    content = encoded("JPEG")
    for number in range(count):
        os.makedirs(f"all/{number % classes}", exist_ok=True)
        Path(f"all/{number % classes}/{number}.jpg").write_bytes(content)
    return lambda: loader(Dataset("all", (Field(), Info("folder"))), augment=RESIZED)


def masked_pictures(count, **options):
    for name, mode in {"x": "RGB", "y": "L"}.items():
        os.mkdir(name)
        for number in range(count):
            height, width = divmod(number * 37 % 3600, 60)
            Path(name, f"{number}.png").write_bytes(encoded("PNG", 16 + height, 16 + width, mode))
    return lambda: loader(Dataset({"x": "x", "y": "y"}, **options), augment=RESIZED)


def shards(count, samples):
    members = {"png": encoded("PNG"), "cls": b"3"}
    for shard in range(count):
        with tarfile.open(f"{shard}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for number in range(samples):
                for ending, content in members.items():
                    entry = tarfile.TarInfo(f"{shard}_{number:08}.{ending}")
                    entry.size = len(content)
                    archive.addfile(entry, io.BytesIO(content))
    return lambda: loader(Dataset("*.tar", sample_axis=None))


def deflated_members(count):
    np.save(file := io.BytesIO(), np.zeros(64, np.float32))
    with zipfile.ZipFile("all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(count):
            archive.writestr(f"{number}.npy", file.getvalue())
    return lambda: loader(Dataset("all.zip", sample_axis=None))


def groups(count):
    with h5py.File("demos.h5", "w") as file:
        for number, steps in enumerate(lengths(count, 12)):
            file[f"demo_{number}/actions"] = np.zeros((steps, 2), np.float32)
    sequences = fs.Sequences(overhang=(0, 3))
    return lambda: loader(Dataset("demos.h5/demo_*", Field("actions"), window=4, sequences=sequences))


def table(rows):
    ends = np.cumsum([0, *lengths(rows)], dtype=np.int32)
    return pa.table({"ids": pa.ListArray.from_arrays(ends, np.zeros(ends[-1], np.int32)), "y": range(rows)})


def record_batches(count):
    rows = table(20 * count)
    with pa.ipc.new_stream("all.arrow", rows.schema) as writer:
        writer.write_table(rows, 20)
    return lambda: loader(Dataset("all.arrow"), batching=fs.Padded())


def row_groups(count):
    pq.write_table(table(20 * count), "all.parquet", row_group_size=20)
    return lambda: loader(Dataset("all.parquet"), batching=fs.Padded())


def partitions(count):
    for number in range(count):
        os.makedirs(f"hive/day={number}")
        pq.write_table(table(20), f"hive/day={number}/0.parquet")
    return lambda: loader(Dataset("hive/**"), batching=fs.Padded())


def columns(count):
    pq.write_table(pa.table({f"c{number}": np.zeros(64) for number in range(count)}), "all.parquet")
    return lambda: loader(Dataset("all.parquet"))


def texts(count):
    pq.write_table(pa.table({"text": [f"row {n}" for n in range(count)]}), "all.parquet")
    return lambda: loader(Dataset("all.parquet"), map=lambda row, _: len(row["text"]), num_workers=0)


def cells(files=1, rows=32, genes=200):
    """Each file has categories of its own."""
    for number in range(files):
        with h5py.File(f"{number}.h5ad", "w") as file:
            file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
            x, kind = file.create_group("X"), file.create_group("obs/kind")
            x.attrs.update(
                {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": (rows, genes)}
            )
            x["indptr"] = np.arange(rows + 1) * 20
            for name, values in {"indices": np.arange(20 * rows) % genes, "data": np.ones(20 * rows)}.items():
                x.create_dataset(name, data=values, chunks=(min(640, len(values)),), compression="gzip")
            kind.attrs.update({"encoding-type": "categorical", "encoding-version": "0.2.0", "ordered": False})
            kind["categories"], kind["codes"] = ["T", f"B{number}"], np.arange(rows, dtype=np.int16) % 2
    fields = (Field("X", channels=list(range(genes - 1, 0, -2))), Field("obs/kind", dtype="int64"))
    return lambda: loader(Dataset("*.h5ad", fields))


def documents(count, batches):
    """`batches` makes the loader from the dataset."""
    ends = np.cumsum(lengths(count))
    tokens = np.ones(ends[-1], np.uint16)
    tokens[ends - 1] = 0
    np.save("tokens.npy", tokens)
    fields = (Field(dtype="int32"), Info("offsets"))
    return lambda: batches(Dataset("tokens.npy", fields, sequences=fs.Sequences(after=0)))


def unequal_files(count):
    for number in range(count):
        np.save(f"{number}.npy", np.zeros((number * 37 % 4001 + 1, 1), np.uint8))
    return lambda: loader(Dataset("*.npy", sample_axis=None), 1, batching=fs.Padded(budget=50_000))


def episodes(count):
    np.save("actions.npy", np.zeros((lengths(count).sum(), 2), np.float32))
    sequences = fs.Sequences(lengths=lengths(count), overhang=(1, 3))
    return lambda: loader(Dataset("actions.npy", window=5, sequences=sequences), 256)


def save_weather(files, days):
    for number in range(files):
        with netCDF4.Dataset(f"{number}.nc", "w", format="NETCDF3_CLASSIC") as file:
            file.spread = number + 1.0
            latitudes = [0, 30, 60][:: 1 if number % 2 else -1]
            for name, values in {"time": np.arange(days) + number * days, "lat": latitudes}.items():
                file.createDimension(name, len(values))
                file.createVariable(name, "i4", (name,))[:] = values
            file["time"].units = "days since 1900-01-01"
            file.createVariable("t", "f4", ("time", "lat"))[:] = 1


def frames(count):
    save_weather(count, 1)
    return lambda: loader(Dataset("*.nc", Field("t"), window=2, sequences=fs.Sequences(time="time")))


def selected_days(files, days):
    save_weather(files, 2 * days)
    dates = np.datetime64("1900-01-01") + np.arange(files * days) * 2
    select = {"time": list(map(str, dates)), "lat": [60, 0]}
    return lambda: loader(Dataset("*.nc", Field("t", std="@spread"), select=select))


def bands(count):
    for name, side in {"fine": 32, "coarse": 16}.items():
        for number in range(count):
            pixel, corner = (320 / side, 320 / side, 0), (0, 0, 0, 1000 * number, 0, 0)
            tags = [(33550, "d", 3, pixel), (33922, "d", 6, corner)]
            tifffile.imwrite(f"{number}_{name}.tif", np.zeros((side, side), np.uint8), extratags=tags)
    source, field = {name: f"*_{name}.tif" for name in ("fine", "coarse")}, Field(["fine", "coarse"], std=2)
    patches = fs.Patches(8, 4 * count, avoid=fs.Avoid("coarse", [1]))
    return lambda: loader(Dataset(source, field, grid="fine", patches=patches), augment=Augment(rotate=30))


def scans(count):
    for number in range(count):
        affine = np.diag([1 + number / count, (-1) ** number, 2, 1])
        nibabel.save(nibabel.Nifti1Image(np.zeros((12, 12, 8), np.int16), affine), f"{number}.nii")
    patches = fs.Patches((4, 4, 4), 4 * count)
    return lambda: loader(Dataset("*.nii", Field(std=2), spacing=1.5, orient="RAS", patches=patches))


def views(count):
    fields = [Field(view=view, jitter=True, std=2) for view in range(count)]
    augment = [Augment(crop=8, area=(0.3, 1), color=fs.Color(hue=0.1))] * count
    return lambda: loader(Dataset(np.zeros((256, 3, 16, 16), np.uint8), fields), augment=augment)


def mapped(count, batch_size=32, **options):
    return lambda: loader(Dataset(np.zeros((count, 4))), batch_size, map=lambda row, _: row, **options)


# What there are N of, the usual N, and the function.
KINDS = [
    ("pictures", 2000, pictures),
    ("folders of pictures", 200, lambda n: pictures(n, classes=n)),
    ("pictures and masks of many sizes", 300, masked_pictures),
    ("such scenes, in tiles", 200, lambda n: masked_pictures(n, patches=fs.Tiles(16, 32))),
    ("samples in a tar", 2000, lambda n: shards(1, n)),
    ("tars", 100, lambda n: shards(n, 4)),
    ("deflated members of a zip", 1000, deflated_members),
    ("HDF5 groups, as episodes", 200, groups),
    ("Arrow record batches", 500, record_batches),
    ("Parquet row groups", 200, row_groups),
    ("Parquet partitions", 50, partitions),
    ("Parquet columns", 100, columns),
    ("texts through `map`", 3000, texts),
    ("CSR rows", 20_000, lambda n: cells(rows=n)),
    ("CSR columns, of which half are taken", 20_000, lambda n: cells(genes=n)),
    ("anndata files with other categories", 40, lambda n: cells(files=n)),
    (
        "documents, padded",
        100_000,
        lambda n: documents(n, lambda d: loader(d, 1, batching=fs.Padded(budget=8192))),
    ),
    (
        "documents, joined in blocks",
        100_000,
        lambda n: documents(n, lambda d: loader(d, 1, batching=fs.Joined(budget=8192), block_size=4096)),
    ),
    ("documents, packed", 100_000, lambda n: documents(n, lambda d: loader(fs.Packed(d, 512)))),
    (
        "documents, in 20 long packs",
        20_000,
        lambda n: documents(n, lambda d: loader(fs.Packed(d, n + 40), 2)),
    ),
    ("documents, split", 100_000, lambda n: documents(n, lambda d: loader(fs.Packed(d, 512, split=True)))),
    ("files of unequal length", 400, unequal_files),
    ("episodes, in windows", 10_000, episodes),
    ("files of one frame, in windows", 100, frames),
    ("selected dates", 1000, lambda n: selected_days(1, n)),
    ("files with selected dates and own deviations", 50, lambda n: selected_days(n, 4)),
    ("scenes with two resolutions", 100, bands),
    ("scans with spacings of their own", 100, scans),
    ("views", 25, views),
    ("samples through `map` in threads", 3000, lambda n: mapped(n, worker_method="thread")),
    ("samples through `map` in a process", 3000, mapped),
    ("samples through `map` in one batch", 3000, lambda n: mapped(n, n)),
]
