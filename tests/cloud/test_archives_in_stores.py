"""Archives and HDF5 groups in an object store."""

import pickle
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

import fastshard as fs
from archived import pack, pack_folder, shards, whole
from stored_arrays import assert_equal


@pytest.mark.filterwarnings("ignore:This shuffle asks")
@pytest.mark.parametrize("kind", ["pax", "stored", "mixed"])
def test_shards_are_read_and_each_is_staged_once(bucket, tmp_path, kind):
    pattern, arrays, labels, captions = shards(bucket / "data", [40, 25], kind)
    suffix, fields = pattern[-4:], (fs.Field("x.npy"), fs.Field("cls"), fs.Index())
    options = {"sample_axis": None, "storage_options": bucket.options}
    for source in (f"s3://bucket/data/*{suffix}", f"{bucket.web}/data/shard-{{000..001}}{suffix}"):
        dataset = pickle.loads(pickle.dumps(fs.Dataset(source, fields, **options)))
        for x, y, index in fs.DataLoader(dataset, 13, shuffle="blocks", memory="64MiB"):
            assert_equal(x.numpy(), arrays[index])
            assert_equal(y.numpy(), labels[index])
    texts = fs.Dataset(f"s3://bucket/data/*{suffix}/*.txt", **options)
    assert [texts[n] for n in range(8)] == captions[:8]
    staged = fs.Dataset("s3://bucket/data", fields, stage=tmp_path / "stage", **options)
    assert_equal(whole(staged)[0], arrays)
    while not (progress := staged._samples.native.stage_progress())["finished"]:
        time.sleep(0.01)
    assert progress["staged_bytes"] == sum(path.stat().st_size for path in (bucket.folder / "data").iterdir())
    assert_equal(whole(staged)[0], arrays)


def test_an_indexed_tar_is_not_fetched_again_to_be_opened(quiet_server, bucket):
    members = {f"{n}.npy": np.full(2000 + n, n) for n in range(600)}
    size = Path(pack(bucket / "a", members)).stat().st_size

    def requests_to_open():
        bucket.server.requests.clear()
        dataset = fs.Dataset("s3://bucket/a.tar/*.npy", sample_axis=None, storage_options=bucket.options)
        assert len(dataset) == 600
        return len(bucket.server.requests)

    assert size > 10 << 20
    first, second = requests_to_open(), requests_to_open()
    assert second <= 3
    assert second < first < 20


def test_interleaved_rows_hold_a_member_and_not_its_archive(bucket):
    data = np.arange(200).reshape(50, 2, 2)
    members = {f"{n}.npy": np.asfortranarray(each) for n, each in enumerate(data)}
    pack(bucket / "a", {**members, "filler": bytes(4 << 20)})
    dataset = fs.Dataset("s3://bucket/a.tar/*.npy", storage_options=bucket.options)
    assert_equal(np.concatenate(list(fs.DataLoader(dataset, 10, memory="3MiB"))), data.reshape(-1, 2))


def test_groups_and_a_zipped_store(bucket, tmp_path):
    data = np.random.default_rng(0).random((6, 5, 3))
    with h5py.File(bucket / "a.h5", "w") as file:
        for n, each in enumerate(data):
            file.create_dataset(f"data/g{n}/x", data=each, compression="gzip" if n == 4 else None)
    zarr.create_array(tmp_path / "store", data=data, chunks=(2, 5, 2))
    pack_folder(tmp_path / "store", bucket / "a", "mixed")
    for start in ("s3://bucket", bucket.web):
        groups = fs.Dataset(f"{start}/a.h5/data/g*", sample_axis=None, storage_options=bucket.options)
        assert_equal(whole(groups)["x"], data)
        assert_equal(whole(fs.Dataset(f"{start}/a.zip", storage_options=bucket.options)), data)
