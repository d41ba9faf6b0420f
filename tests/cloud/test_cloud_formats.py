"""Objects give what NumPy holds, and the very batches and states of the same files on disk."""

import json
import pickle
import shutil
import struct
from contextlib import closing
from urllib.parse import quote

import blosc2
import h5py
import nibabel
import numpy as np
import pytest
import safetensors.numpy
import tifffile
import torch
import xarray
import zarr

import fastshard as fs
from shards import assert_same, pictures, save
from stored_arrays import assert_equal, assert_reads, read_all

pytestmark = pytest.mark.filterwarnings("ignore:This shuffle asks")
ROWS = np.random.default_rng(0).integers(0, 999, (12, 3, 40, 48)).astype("f4")


def hdf5(path, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=ROWS, **options)


def virtual(path):
    layout = h5py.VirtualLayout((12, 3, 40, 48), "f4")
    for half in range(2):
        with h5py.File(path.with_name(f"half{half}.data"), "w") as file:
            file.create_dataset("x", data=ROWS[6 * half :][:6], chunks=(2, 3, 20, 48))
        layout[6 * half : 6 * half + 6] = h5py.VirtualSource(f"./half{half}.data", "x", (6, 3, 40, 48))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)


def netcdf(path, **options):
    xarray.Dataset({"x": (tuple("tcyz"), ROWS)}).to_netcdf(path, **options)


def zarr_array(path, **options):
    zarr.create_array(path, data=ROWS, chunks=(4, 3, 20, 48), **options)


WRITERS = {
    "plain.npy": lambda path: np.save(path, ROWS),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(ROWS)),
    "stored.npz": lambda path: np.savez(path, x=ROWS),
    "deflated.npz": lambda path: np.savez_compressed(path, x=ROWS),
    "contiguous.h5": hdf5,
    "chunked.h5": lambda path: hdf5(path, chunks=(1, 1, 20, 24), compression="gzip"),
    "virtual.h5": virtual,
    "classic.nc": lambda path: netcdf(path, format="NETCDF3_CLASSIC"),
    "modern.nc": lambda path: netcdf(path, encoding={"x": {"zlib": True}}),
    "two.zarr": lambda path: zarr_array(path, zarr_format=2),
    "three.zarr": zarr_array,
    "sharded": lambda path: zarr_array(path, shards=(8, 3, 40, 48)),
    "blocks.b2nd": lambda path: blosc2.asarray(ROWS, urlpath=str(path), chunks=(6, 3, 40, 48)),
    "tensors.safetensors": lambda path: safetensors.numpy.save_file({"x": ROWS}, path),
}


def batches(dataset, **options):
    with closing(
        fs.DataLoader(dataset, **{"batch_size": 5, "shuffle": True, "seed": 3, **options})
    ) as loader:
        return list(loader), loader.state_dict()


@pytest.mark.parametrize("name", WRITERS)
def test_every_format(bucket, name):
    WRITERS[name](bucket / name)
    rng = np.random.default_rng(len(name))
    assert_reads(f"s3://bucket/{name}", None, ROWS, rng, storage_options=bucket.options)
    expected = batches(fs.Dataset(bucket / name), augment="flips")
    for address in (f"s3://bucket/{name}", f"{bucket.web}/{name}"):
        assert_same(batches(fs.Dataset(address, storage_options=bucket.options), augment="flips"), expected)


@pytest.mark.parametrize("suffix", ["tif", "nii", "nii.gz"])
def test_patches_of_scenes(bucket, suffix):
    for number, scene in enumerate(ROWS[:4]):
        if suffix == "tif":
            tifffile.imwrite(
                bucket / f"s/{number}.tif",
                scene,
                photometric="minisblack",
                planarconfig="separate",
                tile=(16, 16),
                compression="zlib",
            )
        else:
            kind = (nibabel.Nifti1Image, nibabel.Nifti2Image)[number % 2]
            nibabel.save(kind(scene, np.eye(4)), bucket / f"s/{number}.{suffix}")
    remote = {"source": f"s3://bucket/s/*.{suffix}", "storage_options": bucket.options}
    assert_equal(read_all(fs.Dataset(fields=(fs.Field(), fs.Index()), **remote)), ROWS[:4])
    patches = fs.Patches(2, 24, avoid=fs.Avoid(None, range(20)))
    expected = batches(fs.Dataset(bucket / "s", patches=patches), augment="d4", block_size=8)
    assert_same(batches(fs.Dataset(patches=patches, **remote), augment="d4", block_size=8), expected)


def test_tokens(bucket):
    tokens = np.arange(9000, dtype="<u2")
    tokens.tofile(bucket / "t/a.bin")
    (bucket / "t/a.idx").write_bytes(struct.pack("<9sQBQQiq", b"MMIDIDX", 1, 8, 1, 2, 9000, 0))
    expected = np.lib.stride_tricks.sliding_window_view(tokens, 100)[::70].astype("i8")
    fields, options = (fs.Field(dtype="int64"), fs.Index()), {"storage_options": bucket.options}
    for source, raw in (("t", None), ("t/*.bin", "u2")):
        dataset = fs.Dataset(f"s3://bucket/{source}", fields, window=100, stride=70, raw_dtype=raw, **options)
        assert_equal(read_all(dataset, shuffle=True, batch_size=50), expected)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.filterwarnings("ignore:Consolidated")
def test_zarr_groups_and_absent_chunks(bucket, version):
    group = zarr.open_group(bucket / "g.zarr", mode="w", zarr_format=version)
    for name in ("a", "inner/b"):
        group.create_array(name, shape=(6, 4), chunks=(2, 4), dtype="i4", fill_value=-1)[:4] = 7
    expected = {name: torch.tensor([[7] * 4, [-1] * 4], dtype=torch.int32) for name in ("a", "inner/b")}
    assert_same(fs.Dataset("s3://bucket/g.zarr", storage_options=bucket.options)[[0, 5]], expected)
    assert_same(fs.Dataset(f"{bucket.web}/g.zarr", fs.Field("a"))[[0, 5]], expected["a"])
    with pytest.raises(fs.FormatError, match=r"cannot list its arrays\. Name them in fields"):
        fs.Dataset(f"{bucket.web}/g.zarr")
    zarr.consolidate_metadata(bucket / "g.zarr")
    assert_same(fs.Dataset(f"{bucket.web}/g.zarr/")[[0, 5]], expected)


def test_external_links_are_refused(bucket):
    hdf5(bucket / "other.h5")
    with h5py.File(bucket / "links.h5", "w") as file:
        file["x"] = np.zeros(3)  # What HDF5 would take for the target.
        file["far"], file["near"] = h5py.ExternalLink("other.h5", "x"), h5py.SoftLink("/far")
    for name in ("far", "near"):
        with pytest.raises(fs.FormatError, match=r"links\.h5.*link to other\.h5"):
            fs.Dataset("s3://bucket/links.h5", fs.Field(name), storage_options=bucket.options)


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_folders_and_patterns_mean_what_they_do_on_disk(bucket, scheme):
    account = dict.fromkeys(("private_key", "private_key_id", "client_email"), "dummy")
    account |= {"gcs_base_url": bucket.server.url, "disable_oauth": True}
    options = {
        "s3": bucket.options,
        "gs": {"service_account_key": json.dumps(account)},
        "az": {"account_name": "dummy", "account_key": "ZHVtbXk=", "endpoint": bucket.server.url},
    }[scheme]
    bucket.server.page = 2
    names = [
        "a b",
        "c+d",
        "e%20f",
        "50%",
        "gé#?",
        "run[1]/10",
        "run[1]/2",
        "run2/deep/3",
        "run[1]/é%/4",
        ".hidden",
    ]
    for number, name in enumerate(names):
        np.save(bucket / f"{name}.npy", np.full(2, number))
    (bucket / "README").write_text("")
    for pattern in (
        "",
        "*.npy",
        "**",
        "**/?.npy",
        "run*",
        "run[1]/",
        "run[0-9]/*/*",
        "e%20f.npy",
        "run2/../50%.npy",
    ):
        local = fs.Dataset(f"{bucket.folder}/{pattern}")
        remote = fs.Dataset(f"{scheme}://bucket/{pattern}", storage_options=options)
        assert_same(batches(remote, num_workers=0), batches(local))
    for missing in ("bucket/none", "bucket/none/*.npy", "bucket/run2/*.tif", "other/a.npy"):
        with pytest.raises(FileNotFoundError, match=missing.split("/")[0]):
            fs.Dataset(f"{scheme}://{missing}", storage_options=options)
    assert fs.Dataset([f"{bucket.web}/{quote(name)}.npy" for name in names[:5]])[
        range(0, 10, 2)
    ].tolist() == [*range(5)]


def test_a_writers_set_is_checked(bucket):
    with fs.Writer(bucket / "set", shard_size=ROWS[:5].nbytes) as writer:
        writer.append({"image": ROWS, "label": np.arange(12)})
    dataset = fs.Dataset("s3://bucket/set", storage_options=bucket.options)
    assert_same(dataset[range(12)], {"image": torch.from_numpy(ROWS), "label": torch.arange(12)})
    first, second = sorted(bucket.folder.glob("set/*.image.npy"))[:2]
    first.write_bytes(first.read_bytes()[:-1])
    with pytest.raises(fs.FormatError, match=f"s3://bucket/set/{first.name} has .* truncated"):
        fs.Dataset("s3://bucket/set", storage_options=bucket.options)
    second.unlink()
    with pytest.raises(fs.FormatError, match=f"s3://bucket/set/{second.name} is missing"):
        fs.Dataset("s3://bucket/set", storage_options=bucket.options)


def test_states_pickles_and_nestings_move_between_disk_and_store(bucket, tmp_path):
    paths = save(bucket / "p", pictures(60), [25, 35])
    shutil.copy(paths[1], tmp_path)
    local = fs.Dataset(paths)
    remote = pickle.loads(pickle.dumps(fs.Dataset("s3://bucket/p", storage_options=bucket.options)))
    mixed = fs.Dataset([f"{bucket.web}/p/part0.npy", tmp_path / "part1.npy"])

    def nested(first, second):
        return torch.utils.data.Subset(first + second, range(100, 5, -3))

    options = {
        "batch_size": 4,
        "shuffle": True,
        "block_size": 16,
        "augment": "d4",
        "rank": 1,
        "world_size": 2,
    }
    for ours, theirs in ((remote, local), (mixed, local), (nested(remote, local), nested(local, local))):
        loader = fs.DataLoader(theirs, seed=1, **options)
        rest = iter(loader)
        next(rest)
        resumed = fs.DataLoader(ours, seed=1, **options)
        resumed.load_state_dict(loader.state_dict())
        assert_same(list(resumed), list(rest))
    np.testing.assert_allclose(fs.statistics(remote).mean, pictures(60).mean(axis=(0, 2, 3)), rtol=1e-6)
