"""The manual's snippets, and made-up files under the names that they open."""

import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

from photos import class_folders, photo
from photos import save as save_picture
from shards import save

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = {page.name: page for page in [README, *sorted((ROOT / "docs").glob("*.md"))]}


def snippets(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def run(page, after_each=lambda source, namespace: None):
    """In the current folder."""
    namespace = {}
    for source in snippets(page):
        exec(compile(source, page, "exec"), namespace)
        after_each(source, namespace)
    return namespace


def inside(folder, name):
    Path(folder).mkdir(parents=True, exist_ok=True)
    return f"{folder}/{name}"


def write_patches(rng, folder="patches"):
    save(Path(folder), rng.random((100, 4, 64, 64), np.float32), [60, 40], "train_")


def write_masks(rng):
    save(Path("scenes"), rng.random((40, 4, 64, 64), np.float32), [25, 15], "image_")
    save(Path("scenes"), rng.integers(2, size=(40, 64, 64), dtype=np.uint8), [40], "mask_")


def write_odd_files(rng):
    np.save(inside("scans", "0.npy"), rng.random((8, 8, 8)))
    np.save(inside("matlab", "0.npy"), rng.random((8, 8, 5)))
    np.zeros((3, 2, 64, 64), ">i2").tofile(inside("frames", "0.raw"))
    Path(inside("clips", "0.mp4")).write_bytes(rng.bytes(100))


def write_runs(rng):
    h5py = pytest.importorskip("h5py")
    for number in range(2):
        with h5py.File(inside("runs", f"{number}.h5"), "w") as file:
            file.create_dataset("fluid/velocity", data=rng.random((10, 2, 8, 8)), compression="gzip")
            file["viscosity"] = rng.random()


def write_geotiff(path, values, metres):
    rasterio = pytest.importorskip("rasterio")
    count, height, width = values.shape
    corner = rasterio.Affine(metres, 0, 500_000, 0, -metres, 4_000_000)
    with rasterio.open(
        path, "w", "GTiff", width, height, count, "EPSG:32633", corner, values.dtype, compress="deflate"
    ) as file:
        file.write(values)


def write_scenes(rng):
    for number, size in enumerate([(150, 200), (260, 140)]):
        write_geotiff(inside("radar", f"{number}.tif"), rng.random((2, *size), np.float32), 10)
        write_geotiff(inside("water", f"{number}.tif"), rng.integers(-1, 2, (1, *size), np.int16), 10)
    for band, metres in {"B04": 10, "B11": 20, "SCL": 20, "B01": 60}.items():
        write_geotiff(f"T33_{band}.tif", np.full((1, 3000 // metres, 3000 // metres), 4, np.uint16), metres)


def write_scans(_):
    nibabel = pytest.importorskip("nibabel")
    for number, size in enumerate([(100, 110, 40), (104, 96, 48)]):
        mask = np.zeros(size, np.uint8)
        mask[30:60, 30:60, 10:30], mask[40:50, 40:50, 15:25] = 1, 2
        for folder, values in ("scans", mask * np.int16(100)), ("organs", mask):
            scan = nibabel.Nifti1Image(values, np.diag([-1, 1, 2.5, 1]))
            scan.to_filename(inside(folder, f"{number}.nii.gz"))


def write_weather(rng):
    xarray = pytest.importorskip("xarray")
    axes = ("time", "latitude", "longitude")
    for year in 2020, 2021:
        variables = {name: (axes, rng.random((20, 8, 16), np.float32)) for name in ("t2m", "u10", "v10")}
        variables["lsm"] = axes[1:], rng.random((8, 16), np.float32)
        xarray.Dataset(variables).to_netcdf(inside("weather", f"{year}.nc"))
    days = np.arange("1978-12-01", "1979-03-01", dtype="M8[D]").astype("M8[ns]")
    places = {"time": days, "level": [250, 500, 850], "lat": [60, 30, 0]}
    z = xarray.DataArray(rng.random((90, 3, 3, 8)), places, ("time", "level", "lat", "lon"))
    levels = xarray.Dataset({"z": z, "z_mean": z.mean(["time", "lat", "lon"])}, attrs={"spread": 0.3})
    levels.to_zarr("era5.zarr", consolidated=False)


def write_flows(rng):
    np.savez("flows.npz", density=rng.random((3, 9, 16, 16)), pressure=rng.random((3, 9, 16, 16)))


def write_photos(_):
    class_folders("photos", each=6)


def write_labelled_pictures(rng):
    np.save("labels.npy", np.arange(8))
    for number in range(8):
        picture = photo(rng, 40, 50)
        save_picture(picture, f"images/{number}.jpg")
        save_picture(picture, f"frames/{number}.jpg")
        save_picture(picture.convert("L"), f"masks/{number}.png")


def write_containers(rng):
    with pytest.importorskip("webdataset").TarWriter(inside("shards", "0.tar")) as shard:
        for number in range(10):
            shard.write({"__key__": str(number), "jpg": photo(rng, 80, 70 + number), "cls": number})
    with zipfile.ZipFile("latents.zip", "w") as archive, archive.open("a/7.npy", "w") as member:
        np.save(member, rng.random((4, 8, 8)))
    with pytest.importorskip("h5py").File("demos.hdf5", "w") as file:
        for number, steps in enumerate([40, 25]):
            file[f"data/demo_{number}/actions"] = rng.random((steps, 7))


def write_tables(rng):
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    features = rng.normal(size=(6000, 12)).astype(np.float32)
    labels = (features[:, 0] > 1.5).astype(np.int64)
    np.save("labels.npy", labels)
    np.save("features.npy", np.where(features < -2, np.float32("nan"), features))
    table = pandas.DataFrame({"age": features[:, 1], "income": features[:, 2], "label": labels})
    table.to_parquet(inside("train", "0.parquet"))


def write_cells(_):
    anndata, pandas, sparse = map(pytest.importorskip, ("anndata", "pandas", "scipy.sparse"))
    for plate, kinds in enumerate([["T", "B"], ["NK", "T"]]):
        cells = anndata.AnnData(sparse.random(100, 500, 0.1, "csr", np.float32, plate))
        cells.obs["kind"] = pandas.Categorical(kinds * 50)
        cells.write_h5ad(f"plate{plate}.h5ad")


def write_tokens(rng):
    for folder in "web", "code", "maths":
        rng.integers(50200, 50257, 20_000, np.uint16).tofile(inside(folder, "0.bin"))


def write_speech(rng):
    wavfile = pytest.importorskip("scipy.io.wavfile")
    wavfile.write(inside("wavs", "0.wav"), 16_000, rng.integers(-999, 999, 20_000, np.int16))
    for number, frames in enumerate(rng.integers(50, 900, 90)):
        np.save(inside("mels", f"{number}.npy"), rng.random((80, frames), np.float32))
        np.save(inside("texts", f"{number}.npy"), rng.integers(30, size=frames // 9, dtype=np.int16))


def write_episodes(rng):
    root = pytest.importorskip("zarr").open_group("pusht.zarr")
    root.create_array("data/img", data=rng.integers(256, size=(100, 96, 96, 3), dtype=np.uint8))
    root.create_array("data/action", data=rng.random((100, 2), np.float32))
    root.create_array("meta/episode_ends", data=np.array([30, 55, 100]))


def write_tiles(rng):
    for number, size in enumerate([(100, 120), (90, 70)]):
        np.save(inside("aerial", f"{number}.npy"), rng.integers(256, size=(*size, 3), dtype=np.uint8))
        np.save(inside("roofs", f"{number}.npy"), rng.integers(2, size=size, dtype=np.uint8))


def write_tokenizer(_):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "a", "cat", "dog", "sat", "on", "mat"]
    vocabulary = {word: number for number, word in enumerate(words)}
    pytest.importorskip("transformers").BertTokenizer(vocabulary).save_pretrained("tokenizer")


# Besides the patches and masks that every page gets.
FILES = {
    "augmentation.md": [write_photos],
    "containers.md": [write_containers],
    "files.md": [write_odd_files],
    "forecasting.md": [write_flows, write_weather],
    "formats.md": [write_runs],
    "mixing.md": [write_tokens],
    "patches.md": [write_scenes],
    "pictures.md": [write_photos, write_labelled_pictures],
    "tables.md": [write_tables, write_cells],
    "tokens.md": [write_tokens],
    "unequal.md": [write_speech, write_episodes],
    "volumes.md": [write_scans],
    "workers.md": [write_tiles, write_scans, write_tokenizer],
}


def write_files(page):
    """Into the current folder."""
    for write in write_patches, write_masks, *FILES.get(page, []):
        write(np.random.default_rng(0))
