"""Made-up cells, and the ways in which anndata has stored them."""

import warnings

import anndata
import h5py
import numpy as np
import pandas as pd
import scipy.sparse


def matrix(rng, rows, width, dtype="f4", index="i4"):
    """With empty rows, and columns that are unsorted and repeated."""
    starts = np.cumsum([0, *rng.choice([0, 1, width // 3, width], rows)])
    values = rng.integers(1, 200, starts[-1]).astype(dtype)
    found = scipy.sparse.csr_matrix((values, rng.integers(width, size=starts[-1]), starts), (rows, width))
    found.indices, found.indptr = found.indices.astype(index), found.indptr.astype(index)
    return found


def cells(rng, rows=40, width=30, kinds=("B", "NK", "T")):
    obs = {
        "kind": pd.Categorical.from_codes(rng.integers(-1, len(kinds), rows), list(kinds)),
        "depth": rng.random(rows),
        "age": pd.array([None, *rng.integers(99, size=rows - 1)], "Int32"),
        "ill": pd.array([*(rng.random(rows - 1) < 0.5), None], "boolean"),
        "barcode": np.array([f"ACGT{n}" for n in range(rows)], object),
    }
    return anndata.AnnData(
        matrix(rng, rows, width),
        pd.DataFrame(obs, pd.Index([f"cell{n}" for n in range(rows)], dtype=object)),
        pd.DataFrame(index=pd.Index([f"g\u00e9ne{n}" for n in range(width)], dtype=object)),
    )


def write(data, path, zarr_format=3, sharded=False, **options):
    settings = {"zarr_write_format": zarr_format, "auto_shard_zarr_v3": sharded}
    with warnings.catch_warnings(), anndata.settings.override(allow_write_nullable_strings=True, **settings):
        warnings.simplefilter("ignore")
        data.write_zarr(path) if path.suffix == ".zarr" else data.write_h5ad(path, **options)
    return path


def add_csr(parent, name, stored, order="<", **options):
    group = parent.create_group(name)
    group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": stored.shape})
    for member in ("data", "indices", "indptr"):
        values = getattr(stored, member)
        own = options if len(values) else {}
        group.create_dataset(member, data=values.astype(values.dtype.newbyteorder(order)), **own)
    return group


def write_csr(path, stored, name="X", **options):
    with h5py.File(path, "w") as file:
        add_csr(file, name, stored, **options)
    return path
