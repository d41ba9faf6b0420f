"""Tables in each form that is read, and their rows as pyarrow gives them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

FORMS = ["stream", "file", "lz4", "zstd", "parquet"]


def write(table, stem, form, sizes=(7, 0, 3, 11)):
    """In batches of these sizes, over and over."""
    path = Path(f"{stem}.{'parquet' if form == 'parquet' else 'arrow'}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if form == "parquet":
        writer = pq.ParquetWriter(path, table.schema)
    else:
        options = pa.ipc.IpcWriteOptions(compression=form if form in ("lz4", "zstd") else None)
        new = pa.ipc.new_stream if form in ("stream", "zstd") else pa.ipc.new_file
        writer = new(path, table.schema, options=options)
    ends = np.cumsum(np.resize(sizes, 2 * len(table) + 1))
    with writer:
        for start, end in zip([0, *ends], ends):
            if start < len(table):
                writer.write_batch(
                    table.slice(start, max(end - start, 1)).combine_chunks().to_batches()[0][: end - start]
                )
    return str(path)


def write_parts(table, folder, form, counts, **options):
    starts = np.cumsum([0, *counts])
    parts = (table.slice(start, count) for start, count in zip(starts, counts))
    return [write(part, Path(folder) / f"part-{at}", form, **options) for at, part in enumerate(parts)]


def lists_of(array, fixed=False):
    """A NumPy array as nested lists."""
    values = pa.array(array.ravel())
    for extent in array.shape[:0:-1]:
        starts = np.arange(0, len(values) + 1, extent, dtype=np.int32)
        values = (
            pa.FixedSizeListArray.from_arrays(values, extent)
            if fixed
            else pa.ListArray.from_arrays(starts, values)
        )
    return values


def joined(lists):
    return [item for each in lists for item in each]


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(plain, value))
    return value.tolist() if torch.is_tensor(value) else value


def rows_of(dataset):
    return [plain(dataset[at]) for at in range(len(dataset))]
