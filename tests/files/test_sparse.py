"""CSR matrices give the rows of SciPy's toarray."""

import itertools
import pickle

import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr
from torch.utils.data import ConcatDataset, Subset

import fastshard as fs
from shards import ranks
from sparse_files import matrix, write_csr
from stored_arrays import assert_equal, assert_reads, pick, read_all


def write_zarr(path, stored, **options):
    group = zarr.open_group(path, mode="w").create_group("X")
    group.attrs.update({"encoding-type": "csr_matrix", "shape": list(stored.shape)})
    for member in ("data", "indices", "indptr"):
        group.create_array(member, data=getattr(stored, member), **options)
    return path


def write_somehow(rng, path, stored):
    chunks = (int(pick(rng, [7, 64, 20000])),)
    if path.suffix == ".zarr":
        options = pick(rng, [{}, {"compressors": None}, {"shards": (3 * chunks[0],)}])
        return write_zarr(path, stored, chunks=chunks, **options)
    chunked = {"chunks": chunks, "maxshape": (None,)}
    options = pick(rng, [{}, chunked, chunked | {"compression": "gzip"}, chunked | {"compression": "lzf"}])
    return write_csr(path, stored, order=pick(rng, "<<>"), **options)


@pytest.mark.parametrize("seed", range(16))
def test_random_matrices(tmp_path, seed):
    rng = np.random.default_rng(seed)
    dtype = ["f4", "f8", "i1", "u2", "i4", "i8", "?", "c8"][seed % 8]
    width, suffix = int(rng.integers(1, 24)), pick(rng, ["h5", "h5", "zarr"])
    parts = [matrix(rng, rng.integers(1, 20), width, dtype, pick(rng, ["i4", "i8"])) for _ in range(2)]
    parts.insert(rng.integers(3), scipy.sparse.csr_matrix((seed % 3, width), dtype=dtype))
    paths = [write_somehow(rng, tmp_path / f"{n}.{suffix}", each) for n, each in enumerate(parts)]
    dense = np.concatenate([each.toarray() for each in parts])
    assert_reads(paths, pick(rng, ["X", None]), dense, rng, stage=pick(rng, [None, tmp_path / "stage"]))
    columns = pick(
        rng, [rng.integers(width, size=5).tolist(), slice(width // 2, None), slice(None, None, -2)]
    )
    chosen = fs.Dataset(paths, (fs.Field("X", channels=columns), fs.Index()))
    assert_equal(read_all(pickle.loads(pickle.dumps(chosen)), shuffle=True, block_size=8), dense[:, columns])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize(
    "options", [{}, {"chunks": (30011,), "dtype": ">i4"}, {"chunks": (5000,), "compression": 1}]
)
def test_long_rows_in_little_memory(tmp_path, options, io):
    stored = matrix(np.random.default_rng(0), 150, 20000, "i4")
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        group = file.create_group("X")
        group.attrs.update({"h5sparse_format": "csr", "h5sparse_shape": stored.shape})
        group["indptr"] = stored.indptr
        for member in ("data", "indices"):
            group.create_dataset(member, data=getattr(stored, member), **options)
    data = fs.Dataset(path, (fs.Field(), fs.Index()), io=io)
    for order in ({}, {"shuffle": True}, {"shuffle": True, "block_size": 32}):
        assert_equal(read_all(data, memory="4MiB", **order), stored.toarray())
    assert_equal(fs.Dataset(path, fs.Field(), sample_axis=None)[0], stored.toarray())
    assert_equal(
        next(iter(fs.DataLoader(fs.Dataset(path, fs.Field(), sample_axis=None), num_workers=2)))[0],
        stored.toarray(),
    )


def test_windows_values_and_statistics(tmp_path):
    stored = matrix(np.random.default_rng(0), 50, 12)
    path, dense = write_csr(tmp_path / "a.h5", stored, chunks=(16,)), stored.toarray()
    steps = fs.Dataset(path, (fs.Field(steps=[0, 3]), fs.Index()), window=4, io="pread")
    assert_equal(read_all(steps, shuffle=True), np.stack([dense[:-3], dense[3:]], 1))
    found = fs.statistics(fs.Dataset(path, fs.Field(log="signed")))
    logs = np.log1p(dense.astype("f8"))
    np.testing.assert_allclose([found.mean, found.std], [logs.mean(0), logs.std(0)], rtol=1e-5)
    scaled = fs.Dataset(path, (fs.Field(log="signed", mean=found.mean, std=found.std), fs.Index()))
    np.testing.assert_allclose(read_all(scaled), (logs - logs.mean(0)) / logs.std(0), atol=1e-5)


@pytest.mark.parametrize("block_size", [None, 16])
def test_nested_and_resumed_on_other_ranks(tmp_path, block_size):
    rng = np.random.default_rng(0)
    parts = [matrix(rng, 60, 9) for _ in range(2)]
    paths = [write_somehow(rng, tmp_path / name, each) for name, each in zip(("a.h5", "b.zarr"), parts)]
    joined = ConcatDataset([fs.Dataset(path, (fs.Field(), fs.Index())) for path in paths])
    chosen, dense = rng.permutation(120)[:96], np.concatenate([each.toarray() for each in parts])
    options = {"batch_size": 4, "shuffle": True, "block_size": block_size}
    before, after = (ranks(Subset(joined, chosen), count, **options) for count in (3, 2))
    batches = [batch for loader in before for batch in itertools.islice(loader, 2)]
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
        batches += loader
    found = np.concatenate([rows for rows, _ in batches])
    assert sorted(map(tuple, found)) == sorted(map(tuple, dense[chosen]))


def test_dense_and_sparse_files_of_several_types_join(tmp_path):
    parts = [matrix(np.random.default_rng(0), 9, 5, dtype) for dtype in ("f4", "i4", "f8")]
    write_csr(tmp_path / "0.h5", parts[0])
    write_csr(tmp_path / "1.h5", parts[1])
    with h5py.File(tmp_path / "2.h5", "w") as file:
        file["X"] = parts[2].toarray()
    data = fs.Dataset(tmp_path, (fs.Field(dtype="int64"), fs.Index()))
    assert_equal(read_all(data), np.concatenate([each.toarray() for each in parts]).astype("i8"))


def test_members_may_lie_in_other_files(tmp_path):
    stored = matrix(np.random.default_rng(0), 9, 5)
    write_csr(tmp_path / "other.h5", stored)
    for member in ("data", "indices"):
        with h5py.File(write_csr(tmp_path / f"{member}.h5", stored), "a") as file:
            del file["X"][member]
            file["X"][member] = h5py.ExternalLink("other.h5", f"X/{member}")
        assert_equal(fs.Dataset(tmp_path / f"{member}.h5")[range(9)]["X"], stored.toarray())


@pytest.mark.parametrize(("index", "column"), [("i4", -1), ("i4", 5), ("i8", 2**32 + 1), ("i2", -1)])
def test_an_index_outside_the_matrix_is_an_error(tmp_path, index, column):
    stored = scipy.sparse.csr_matrix(np.ones((4, 5), "f4"))
    stored.indices = stored.indices.astype(index)
    stored.indices[12] = column
    data = fs.Dataset(write_csr(tmp_path / "a.h5", stored), fs.Field(channels=[0]))
    assert data[1] == 1
    with pytest.raises(
        fs.FormatError, match=r"a\.h5 \(array 'X/indices'\): row 2 has an index outside its 5"
    ):
        list(fs.DataLoader(data, 2))


@pytest.mark.parametrize(
    ("member", "values"),
    [
        ("indptr", [0, 2, 1, 3]),
        ("indptr", [1, 1, 2, 3]),
        ("indptr", [0, 1, 2, 4]),
        ("indptr", [0, 1, 3]),
        ("indices", [0, 1]),
        ("indices", [0.0, 1.0, 2.0]),
        ("data", np.ones((3, 1))),
    ],
)
def test_members_that_do_not_fit_are_refused(tmp_path, member, values):
    with h5py.File(write_csr(tmp_path / "a.h5", scipy.sparse.eye(3, format="csr")), "a") as file:
        del file["X"][member]
        file["X"][member] = values
    with pytest.raises(fs.FormatError, match=r"a\.h5 \(array 'X'\): .*do not fit together"):
        fs.Dataset(tmp_path / "a.h5", fs.Field("X"))


def test_columns_are_no_samples(tmp_path):
    path = write_csr(tmp_path / "a.h5", scipy.sparse.eye(3, format="csr"))
    with pytest.raises(ValueError, match=r"a\.h5 .* stored by row.*sample_axis=0"):
        fs.Dataset(path, sample_axis=1)
    with h5py.File(path, "a") as file:
        file["X"].attrs["encoding-type"] = "csc_matrix"
    with pytest.raises(fs.FormatError, match=r"a\.h5 \(array 'X'\): .*CSC.*tocsr"):
        fs.Dataset(path)


def test_a_state_knows_the_matrix_by_its_values(tmp_path):
    stored = matrix(np.random.default_rng(0), 60, 3000)
    loader = fs.DataLoader(fs.Dataset(write_csr(tmp_path / "a.h5", stored)), 8, shuffle=True)
    next(iter(loader))
    stored.data[2000:] += 1
    other = fs.DataLoader(fs.Dataset(write_csr(tmp_path / "b.h5", stored)), 8, shuffle=True)
    with pytest.raises(ValueError, match="data"):
        other.load_state_dict(loader.state_dict())
