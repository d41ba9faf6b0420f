"""Shuffled samples from HDF5, Zarr, GeoTIFF and other files, against each format's own library.

python benchmarks/formats.py [PART...] [--mib 256] [--seconds 1.5] [--folder FOLDER]

The page cache is warm. Peers only read, without collating, in one forked process for each CPU, and each is
shown at the best of its ways. fastshard delivers batches, with too little memory to keep decoded chunks.
"""

import argparse
import ctypes
import importlib.util
import itertools
import multiprocessing
import os
import tempfile
import time
import warnings
from contextlib import closing
from pathlib import Path

import h5py
import numcodecs
import numpy as np
import rasterio
import zarr
from safetensors.numpy import save_file

import fastshard as fs

CPUS = len(os.sched_getaffinity(0))
BATCH = 32
TILE = 256


def smooth_fields(mib, side):
    rng = np.random.default_rng(0)
    count = max((mib << 20) // (16 * side * side), 4)
    return rng.standard_normal((count, 4, side, side), np.float32).cumsum(-1).cumsum(-2)


def rates(step, seconds):
    """Samples per wall second and per CPU second. `step` returns how many it has read."""
    step()
    count, wall, cpu = 0, time.perf_counter(), time.process_time()
    while time.perf_counter() - wall < seconds:
        count += step()
    return count / (time.perf_counter() - wall), count / (time.process_time() - cpu)


def peer_rates(open_reader, samples, seconds):
    context = multiprocessing.get_context("fork")
    results, barrier = context.Queue(), context.Barrier(CPUS)

    def work(seed):
        read, rng = open_reader(), np.random.default_rng(seed)
        barrier.wait()
        results.put(
            rates(lambda: len(read(np.sort(rng.choice(samples, min(BATCH, samples), False)))), seconds)
        )

    workers = [context.Process(target=work, args=(seed,)) for seed in range(CPUS)]
    for worker in workers:
        worker.start()
    found = np.array([results.get(timeout=120) for _ in workers])
    for worker in workers:
        worker.join()
    return found[:, 0].sum(), found[:, 1].mean()


def our_rates(dataset, expected, seconds, batch_size=BATCH, **options):
    def batches():
        for epoch in itertools.count():
            loader.set_epoch(epoch)
            yield from loader

    with closing(fs.DataLoader(dataset, batch_size, shuffle=True, num_workers=CPUS, **options)) as loader:
        stream = batches()
        values, indices = next(stream)
        np.testing.assert_array_equal(values, expected[indices.numpy()])
        return rates(lambda: len(next(stream)[1]), seconds)


def rows(path, name=None, **options):
    return fs.Dataset(path, (fs.Field(name), fs.Index()), **options)


def bare_inflate(chunks, size):
    """libdeflate alone, with no reading, no undoing of filters and no copy."""
    library = ctypes.CDLL("libdeflate.so.0")
    library.libdeflate_alloc_decompressor.restype = ctypes.c_void_p
    state, out = ctypes.c_void_p(library.libdeflate_alloc_decompressor()), ctypes.create_string_buffer(size)
    inflate, length = library.libdeflate_zlib_decompress, ctypes.c_size_t
    return lambda indices: [
        inflate(state, chunks[i], length(len(chunks[i])), out, length(size), None) for i in indices
    ]


def hdf5(folder, mib):
    data, path = smooth_fields(mib, 64), folder / "a.h5"
    with h5py.File(path, "w") as file:
        stored = file.create_dataset("x", data=data, chunks=(1, 4, 64, 64), compression=1, shuffle=True)
        chunks = [stored.id.read_direct_chunk((i, 0, 0, 0))[1] for i in range(len(data))]

    def with_h5py(cache):
        array = h5py.File(path, rdcc_nbytes=cache)["x"]
        return lambda indices: [array[i] for i in indices]

    peers = {"h5py": [lambda: with_h5py(0), lambda: with_h5py(1 << 20)]}
    peers["bare decoding"] = [lambda: bare_inflate(chunks, data[0].nbytes)]
    yield "HDF5, deflate and shuffle", rows(path, "x"), data, peers


def zarr_peers(path, driver, codec, keys, out):
    def with_zarr(batched):
        array = zarr.open_array(path, mode="r")
        return (
            (lambda indices: array.oindex[indices])
            if batched
            else lambda indices: [array[i] for i in indices]
        )

    def with_tensorstore(batched):
        import tensorstore

        limits = {"data_copy_concurrency": {"limit": 1}, "file_io_concurrency": {"limit": 1}}
        array = tensorstore.open({"driver": driver, "kvstore": f"file://{path}", "context": limits}).result()
        if batched:
            return lambda indices: array[indices].read().result()
        return lambda indices: [each.result() for each in [array[i].read() for i in indices]]

    chunks = [(path / key).read_bytes() for key in keys]
    peers = {"zarr": [lambda: with_zarr(False), lambda: with_zarr(True)]}
    if importlib.util.find_spec("tensorstore"):
        peers["tensorstore"] = [lambda: with_tensorstore(False), lambda: with_tensorstore(True)]
    peers["bare decoding"] = [lambda: lambda indices: [codec.decode(chunks[i], out) for i in indices]]
    return peers


def zarrs(folder, mib):
    data = smooth_fields(mib, 64)
    numcodecs.blosc.use_threads = False
    for version, codec, key in (3, numcodecs.Zstd(), "c/{}/0/0/0"), (2, numcodecs.Blosc("lz4"), "{}.0.0.0"):
        path, compressors = folder / f"{version}.zarr", "auto" if version == 3 else codec
        zarr.create_array(
            path, data=data, chunks=(1, 4, 64, 64), zarr_format=version, compressors=compressors
        )
        keys = map(key.format, range(len(data)))
        peers = zarr_peers(path, "zarr3" if version == 3 else "zarr", codec, keys, np.empty_like(data[0]))
        yield f"Zarr {version}, {'zstd' if version == 3 else 'Blosc LZ4'}", rows(path), data, peers


def tiff(folder, mib):
    data, path = smooth_fields(mib // 2, TILE), folder / "a.tif"
    layout = {"count": 4, "height": len(data) * TILE, "width": TILE, "dtype": "float32", "tiled": True}
    with rasterio.open(path, "w", "GTiff", compress="deflate", predictor=3, zlevel=1, **layout) as file:
        file.write(np.concatenate(data, axis=1))
    with rasterio.open(path) as file, open(path, "rb") as raw:
        tags = [[f"BLOCK_{what}_0_{i}" for what in ("SIZE", "OFFSET")] for i in range(len(data))]
        chunks = [
            os.pread(raw.fileno(), *(int(file.get_tag_item(t, "TIFF", 1)) for t in pair)) for pair in tags
        ]

    def with_rasterio():
        rasterio.env.set_gdal_config("GDAL_CACHEMAX", 4 << 20)  # As fastshard, it may not keep the data.
        file = rasterio.open(path)
        return lambda indices: [file.read(window=((i * TILE, (i + 1) * TILE), (0, TILE))) for i in indices]

    peers = {"rasterio": [with_rasterio], "bare decoding": [lambda: bare_inflate(chunks, data[0].nbytes)]}
    yield "GeoTIFF, deflate and predictor 3", rows(path, patches=fs.Tiles(TILE)), data, peers


def compare(cases, seconds):
    for label, dataset, data, peers in cases:
        batch = max(min(BATCH, (2 << 20) // data[0].nbytes), 2 * CPUS)
        memory = 8 * batch * data[0].nbytes + (4 << 20) * CPUS
        wall, cpu = our_rates(dataset, data, seconds, batch, memory=memory)
        for name, ways in peers.items():
            theirs = np.max([peer_rates(way, len(data), seconds) for way in ways], axis=0)
            yield label, wall, cpu, name, wall / theirs[0], cpu / theirs[1]


def chunk_shapes(folder, mib, seconds):
    data = smooth_fields(mib, 64)
    with h5py.File(folder / "shapes.h5", "w") as file:
        for name, chunks in ("one", (1, 4, 64, 64)), ("auto", True):
            shape = file.create_dataset(name, data=data, chunks=chunks, compression=1, shuffle=True).chunks
    options = {"block_size": max(len(data) // 16, 1), "memory": data.nbytes // 2 + (16 << 20)}
    one, auto = (
        our_rates(rows(folder / "shapes.h5", name), data, 2 * seconds, **options) for name in ("one", "auto")
    )
    yield f"HDF5, chunks of {shape}, block shuffle", *auto, "chunks of one sample", *np.divide(auto, one)


def contiguous(folder, mib, seconds):
    data = smooth_fields(mib, 64)
    np.save(folder / "plain.npy", data)
    save_file({"x": data}, folder / "plain.safetensors")
    with h5py.File(folder / "plain.h5", "w") as file:
        file["x"] = data
    sources = {"HDF5": folder / "plain.h5", "safetensors": folder / "plain.safetensors", "NumPy array": data}
    for label, source in sources.items():
        pair = rows(source), rows(folder / "plain.npy")
        ours, npy = np.median(
            [[our_rates(each, data, seconds / 3) for each in pair] for _ in range(5)], axis=0
        )
        yield f"{label}, contiguous", *ours, ".npy", *(ours / npy)


def main(arguments=None):
    parts = {
        "hdf5": lambda folder, mib, seconds: compare(hdf5(folder, mib), seconds),
        "zarr": lambda folder, mib, seconds: compare(zarrs(folder, mib), seconds),
        "tiff": lambda folder, mib, seconds: compare(tiff(folder, mib), seconds),
        "chunks": chunk_shapes,
        "contiguous": contiguous,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of {', '.join(parts)}")
    parser.add_argument("--mib", type=int, default=256, help="the size of each file's data")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each measurement")
    parser.add_argument("--folder", help="where to write the files")
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {list(parts)}")
    print(f"| File | Samples/s on {CPUS} CPUs | Per CPU second | Against | By wall time | By CPU time |")
    print("|-|-:|-:|-|-:|-:|")
    for part in options.parts or parts:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for row in parts[part](Path(folder), options.mib, options.seconds):
                print("| {} | {:,.0f} | {:,.0f} | {} | {:.2f}x | {:.2f}x |".format(*row), flush=True)


if __name__ == "__main__":
    main()
