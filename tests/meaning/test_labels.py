"""Bands and variables that are named by text come in one order."""

import numpy as np
import pytest
import rasterio
import xarray as xr

import fastshard as fs
from declaring import save, save_tiff
from fastshard._files.formats import cache

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
KINDS = [
    ("tiff", str),
    *((kind, of) for kind in ("netcdf3", "netcdf4", "zarr2", "zarr3") for of in (str, object)),
]


def labelled(stem, labels, kind, of):
    values = np.zeros((1, len(labels), 4, 4), "f4")
    if kind == "tiff":
        with rasterio.open(path := save_tiff(f"{stem}.tif", values), "r+") as file:
            file.descriptions = labels
        return path
    array = xr.DataArray(values, {"band": np.array(labels, of)}, ("time", "band", "y", "x"), "v")
    return save(array, stem, kind)


@pytest.mark.parametrize(("kind", "of"), [*KINDS, ("netcdf4", bytes), ("zarr2", bytes)])
def test_another_order_is_refused(kind, of):
    first, same, shuffled, others = (
        labelled(f"f{number}", labels.split(), kind, of)
        for number, labels in enumerate(["red green nir", "red green nir", "red nir green", "B4 B3 B8"])
    )
    for source in ([first, same, shuffled], {"before": first, "after": shuffled}):
        with pytest.raises(
            fs.FormatError, match=r"f0.*f2.*'band'.*index 1.*'green'.*'nir'.*as_stored='grid'"
        ):
            fs.Dataset(source)
        assert len(fs.Dataset(source, as_stored="grid")) > 0
    assert len(fs.Dataset([first, same, others])) == 3
    assert len(fs.Dataset({"a": first, "b": same, "c": others})) == 1


def test_labels_are_compared_across_formats_and_from_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("FASTSHARD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_WORTH_SECONDS", 0)
    source = {"a": labelled("a", ["VV", "VH"], "tiff", str), "b": labelled("b", ["VH", "VV"], "netcdf4", str)}
    for _ in range(2):
        with pytest.raises(fs.FormatError, match="'VV' and the other 'VH'"):
            fs.Dataset(source)
