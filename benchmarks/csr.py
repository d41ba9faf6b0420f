"""Shuffled dense rows of a CSR matrix, against anndata's backed mode, scDataset and annbatch.

python benchmarks/csr.py [STORE...] [--cells 24000] [--seconds 1.5] [--folder FOLDER]

Cells have some 1,500 of 20,000 genes, and the page cache is warm. Everyone mixes 64 runs of 32 rows, and
makes dense batches of 128. Each peer is shown at the best of its ways, in one process or in one for each CPU,
and may refill one buffer. fastshard has too little memory to keep the matrix.
"""

import argparse
import functools
import importlib.util
import itertools
import multiprocessing
import os
import tempfile
import time
import warnings
from contextlib import closing
from pathlib import Path

import anndata
import h5py
import numpy as np
import scipy.sparse
import zarr

import fastshard as fs

CPUS = len(os.sched_getaffinity(0))
GENES, EXPRESSED = 20_000, 1_500
BATCH, RUN, RUNS = 128, 32, 64


def counts(cells):
    rng = np.random.default_rng(0)
    chances = np.minimum(rng.lognormal(0, 1.5, GENES) * EXPRESSED / GENES / 2.5, 1).astype("f4")
    blocks = (rng.random((min(1000, cells - at), GENES), "f4") < chances for at in range(0, cells, 1000))
    matrix = scipy.sparse.vstack([scipy.sparse.csr_matrix(block, dtype="f4") for block in blocks], "csr")
    matrix.data = rng.geometric(0.5, matrix.nnz).astype("f4")
    return matrix


def write_zarr(path, matrix):
    """As annbatch recommends."""
    group = zarr.open_group(path, mode="w").create_group("X")
    group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": matrix.shape})
    chunk, blosc = RUN * EXPRESSED, zarr.codecs.BloscCodec(cname="lz4", clevel=3, shuffle="shuffle")
    for name in ("data", "indices", "indptr"):
        values = getattr(matrix, name)
        group.create_array(name, data=values, chunks=(chunk,), shards=(256 * chunk,), compressors=blosc)


STORES = {
    "plain.h5ad": lambda path, matrix: anndata.AnnData(matrix).write_h5ad(path),
    "gzip.h5ad": lambda path, matrix: anndata.AnnData(matrix).write_h5ad(path, compression="gzip"),
    "lz4.zarr": write_zarr,
}


def backed(path):
    if path.suffix != ".zarr":
        return anndata.io.sparse_dataset(h5py.File(path)["X"])
    if importlib.util.find_spec("zarrs"):
        zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
    return anndata.io.sparse_dataset(zarr.open_group(path, mode="r")["X"])


def dense(batches):
    buffer = np.empty((BATCH, GENES), "f4")
    return (batch.toarray(out=buffer[: batch.shape[0]]) for batch in batches)


def with_anndata(path, by_slices):
    matrix, rng = backed(path), np.random.default_rng()
    runs = matrix.shape[0] // RUN
    while True:
        starts = RUN * np.sort(rng.choice(runs, min(RUNS, runs), replace=False))
        if by_slices:
            block = scipy.sparse.vstack([matrix[start : start + RUN] for start in starts.tolist()], "csr")
        else:
            block = matrix[(starts[:, None] + np.arange(RUN)).ravel()]
        order = rng.permutation(block.shape[0])
        yield from dense(block[order[at : at + BATCH]] for at in range(0, len(order), BATCH))


def with_scdataset(path):
    from scdataset import BlockShuffling, scDataset

    matrix = backed(path)
    rows = scDataset(
        range(matrix.shape[0]),
        BlockShuffling(RUN),
        BATCH,
        fetch_factor=RUN * RUNS // BATCH,
        fetch_callback=lambda _, indices: matrix[indices],
    )
    while True:
        yield from dense(rows)


def with_annbatch(path):
    from annbatch import Loader

    options = {"chunk_size": RUN, "preload_nchunks": RUNS, "preload_to_gpu": False, "to": None}
    loader = Loader(batch_size=BATCH, shuffle=True, **options).add_dataset(backed(path))
    while True:
        yield from dense(batch["X"] for batch in loader)


PEERS = {
    "anndata": [functools.partial(with_anndata, by_slices=each) for each in (True, False)],
    "scdataset": [with_scdataset],
    "annbatch": [with_annbatch],
}


def rates(batches, seconds):
    """Rows per wall second and per CPU second, over whole blocks."""

    def block():
        return sum(map(len, itertools.islice(batches, RUN * RUNS // BATCH)))

    block()
    count, wall, cpu = 0, time.perf_counter(), time.process_time()
    while time.perf_counter() - wall < seconds:
        count += block()
    return count / (time.perf_counter() - wall), count / (time.process_time() - cpu)


def peer_rates(way, path, processes, seconds):
    context = multiprocessing.get_context("fork")
    results, barrier = context.Queue(), context.Barrier(processes)

    def work():
        next(batches := way(path))
        barrier.wait()
        results.put(rates(batches, seconds))

    workers = [context.Process(target=work) for _ in range(processes)]
    for worker in workers:
        worker.start()
    found = np.array([results.get(timeout=120) for _ in workers])
    for worker in workers:
        worker.join()
    return found[:, 0].sum(), found[:, 1].mean()


def our_rates(path, matrix, seconds):
    def batches():
        for epoch in itertools.count():
            loader.set_epoch(epoch)
            yield from loader

    dataset = fs.Dataset(path, (fs.Field("X"), fs.Index()))
    memory = 8 * BATCH * GENES * 4 + min(4 * matrix.nnz, 24 * RUN * RUNS * EXPRESSED)
    options = {"shuffle": True, "block_size": RUN * RUNS, "num_workers": CPUS, "memory": memory}
    with closing(fs.DataLoader(dataset, BATCH, **options)) as loader:
        rows, indices = next(stream := batches())
        np.testing.assert_array_equal(rows, matrix[indices.numpy()].toarray())
        return rates((rows for rows, _ in stream), seconds)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stores", nargs="*", metavar="STORE", help=f"some of {', '.join(STORES)}")
    parser.add_argument("--cells", type=int, default=24_000)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each measurement")
    parser.add_argument("--folder", help="where to write the files")
    options = parser.parse_args(arguments)
    if unknown := set(options.stores) - set(STORES):
        parser.error(f"unknown stores {sorted(unknown)}; choose from {list(STORES)}")
    present = {name: ways for name, ways in PEERS.items() if importlib.util.find_spec(name)}
    matrix = counts(options.cells)
    print(f"| Store | Rows/s on {CPUS} CPUs | Per CPU second | Against | By wall time | By CPU time |")
    print("|-|-:|-:|-|-:|-:|")
    for store in options.stores or STORES:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            STORES[store](path := Path(folder) / store, matrix)
            wall, cpu = our_rates(path, matrix, options.seconds)
            for name, ways in present.items():
                if name == "annbatch" and path.suffix != ".zarr":  # It reads only Zarr.
                    continue
                tries = itertools.product(ways, {CPUS, 1 if path.suffix == ".zarr" else CPUS})
                best = np.max([peer_rates(way, path, count, options.seconds) for way, count in tries], axis=0)
                ratios = f"{wall / best[0]:.2f}x | {cpu / best[1]:.2f}x"
                print(f"| {store} | {wall:,.0f} | {cpu:,.0f} | {name} | {ratios} |", flush=True)
    if absent := sorted(set(PEERS) - set(present)):
        print(f"\nNot installed: {', '.join(absent)}.")


if __name__ == "__main__":
    main()
