"""Measure shuffled epochs from an S3 server on loopback that answers each request after a delay.

The yardstick is plain 8 MiB range requests in parallel. Streaming, LitData and zarr read the same rows from
the same server, each in its own format and at the best of its settings. They have only a first epoch here,
since two of them read later ones from their copies on disk.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import obstore
from obstore.store import S3Store
from soak.object_store import s3_options, store_process

ROW = (4, 64, 64)
ROW_BYTES = 1 << 16
BATCH, BLOCK, RUN = 256, 2048, 32
FILE_ROWS = 1024
RANGE_BYTES = 8 << 20
MEMORY = "600MiB"  # Too little to keep the chunks of 8192 rows for later epochs.
PEERS = ("zarr", "litdata", "streaming")


def files_of(rows):
    """Each row's first element is its number."""
    values = np.random.default_rng(0).random((FILE_ROWS, *ROW), np.float32)
    for first in range(0, rows, FILE_ROWS):
        values[:, 0, 0, 0] = np.arange(first, first + FILE_ROWS)
        yield first, values


def client(endpoint):
    return S3Store("bucket", client_options={"allow_http": True}, **s3_options(endpoint))


def upload(endpoint, bucket, name):
    store = client(endpoint)
    for path in filter(Path.is_file, (bucket / name).rglob("*")):
        obstore.put(store, str(path.relative_to(bucket)), path, use_multipart=False)


def publish(args, name):
    """The built-in server needs nothing, as it serves the folder itself."""
    if args.upload:
        with ProcessPoolExecutor(1) as apart:  # Once obstore has run here, it would hang in a peer's workers.
            apart.submit(upload, args.upload, args.work / "bucket", name).result()
    os.sync()


def epoch_rate(batches, rows):
    """In GB/s, from before the first batch is asked for."""
    start = time.perf_counter()
    seen = [np.array(np.asarray(batch)[:, 0, 0, 0]) for batch in batches]
    seconds = time.perf_counter() - start
    found = np.sort(np.concatenate(seen))
    assert np.array_equal(found, np.arange(rows)), (
        f"{len(found)} rows came, {len(set(found))} of them distinct"
    )
    return rows * ROW_BYTES / seconds / 1e9


def plain_rate(args, threads):
    store = client(args.endpoint)
    ranges = [
        (meta["path"], start, min(start + RANGE_BYTES, meta["size"]))
        for meta in obstore.list(store, "npy").collect()
        for start in range(128, meta["size"], RANGE_BYTES)
    ]
    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        size = sum(pool.map(lambda r: len(obstore.get_range(store, r[0], start=r[1], end=r[2])), ranges))
    return size / (time.perf_counter() - start) / 1e9


def fastshard_rates(args, source, later, **options):
    """Of the first epoch, and of the later ones together, so that reading ahead favours none."""
    import fastshard as fs

    dataset = fs.Dataset(source, storage_options=s3_options(args.endpoint), **options)
    with contextlib.closing(fs.DataLoader(dataset, BATCH, True, block_size=BLOCK, memory=MEMORY)) as loader:
        first, *others = (epoch_rate(loader, args.rows) for _ in range(1 + later))
    return first, statistics.harmonic_mean(others)


def fetched_per_byte(args, source):
    """Of one rank in four. A DataLoader would go on to fetch its next epoch, so this drives the core."""
    from fastshard import _native
    from fastshard._data.samples import Samples, native_augment

    order = {"batch_size": BATCH, "shuffle": True, "block_size": BLOCK, "world_size": 4}
    samples = Samples(source, storage_options=s3_options(args.endpoint))
    loader = _native.Loader(samples.collection, native_augment(None), threads=2, memory=2 << 30, **order)
    plan = _native.Plan(samples=args.rows, chunk_samples=samples.native.chunk_samples, **order)
    stream, rows = loader.start(plan), 0
    while batch := stream.next(True):
        rows += batch[0]
    return loader.counters()["bytes_fetched"] / (rows * ROW_BYTES)


def zarr_rates(args):
    import zarr

    array = zarr.open_array(zarr.storage.ObjectStore(client(args.endpoint), read_only=True), path="a.zarr")

    def batches(pool):
        """The same block shuffle, with the next block fetched meanwhile."""
        rng = np.random.default_rng(0)
        blocks = np.array_split(rng.permutation(range(0, args.rows, RUN)), -(-args.rows // BLOCK))
        pending = [[pool.submit(array.__getitem__, slice(at, at + RUN)) for at in blocks[0]]]
        for later in [*blocks[1:], []]:
            pending.append([pool.submit(array.__getitem__, slice(at, at + RUN)) for at in later])
            rows = [row for run in pending.pop(0) for row in run.result()]
            for picked in rng.permutation(len(rows)).reshape(-1, BATCH):
                yield np.stack([rows[row] for row in picked])

    for threads in (16, 32):
        with ThreadPoolExecutor(threads) as pool:
            yield f"{threads} threads", epoch_rate(batches(pool), args.rows)


def litdata_rates(args):
    import litdata
    from litdata.streaming import Cache

    def allowing_http(*names, client_options=(), **options):
        return S3Store(*names, client_options={**dict(client_options), "allow_http": True}, **options)

    obstore.store.S3Store = allowing_http  # LitData has no setting for that.
    cache = Cache(str(args.work / "bucket/litdata"), chunk_bytes="16MB")
    for first, values in files_of(args.rows):
        for number, row in enumerate(values):
            cache[first + number] = row
    cache.done()
    cache.merge()
    publish(args, "litdata")
    options = {"storage_options": {"endpoint_url": args.endpoint}, "shuffle": True, "batch_decode": 0}
    for workers in (2, 4):
        with tempfile.TemporaryDirectory(dir=args.work) as local:
            data = litdata.StreamingDataset("s3://bucket/litdata", local, max_pre_download=8, **options)
            loader = litdata.StreamingDataLoader(data, batch_size=BATCH, num_workers=workers)
            yield f"{workers} workers", epoch_rate(loader, args.rows)


def streaming_rates(args):
    import streaming
    import torch

    columns = {"x": f"ndarray:float32:{','.join(map(str, ROW))}"}
    with streaming.MDSWriter(out=str(args.work / "bucket/mds"), columns=columns) as writer:
        for _, values in files_of(args.rows):
            for row in values:
                writer.write({"x": row})
    publish(args, "mds")
    for workers in (2, 4):
        with tempfile.TemporaryDirectory(dir=args.work) as local:
            options = {"shuffle": True, "batch_size": BATCH, "shuffle_block_size": BLOCK}
            data = streaming.StreamingDataset(remote="s3://bucket/mds", local=local, **options)
            loader = torch.utils.data.DataLoader(data, BATCH, num_workers=workers)
            yield f"{workers} workers", epoch_rate((batch["x"] for batch in loader), args.rows)


def peer_rate(args, peer):
    """In a process whose only settings lead to loopback."""
    settings = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    settings |= dict.fromkeys(("AWS_ENDPOINT_URL", "S3_ENDPOINT_URL", "AWS_METADATA_ENDPOINT"), args.endpoint)
    settings |= {"AWS_ACCESS_KEY_ID": "dummy-id", "AWS_SECRET_ACCESS_KEY": "dummy-secret"}
    settings |= {
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ALLOW_HTTP": "true",
    }
    settings |= {"LITDATA_DISABLE_VERSION_CHECK": "1", "HF_HUB_OFFLINE": "1", "HOME": str(args.work)}
    given = [f"--{name}={getattr(args, name)}" for name in ("rows", "work", "endpoint", "upload")]
    command = [args.peers_python, __file__, f"--as-peer={peer}", *given]
    done = subprocess.run(command, env=settings, capture_output=True, text=True)
    if done.returncode:
        print(done.stderr[-3000:], file=sys.stderr)
        return "see its error above", None
    return max(json.loads(done.stdout.splitlines()[-1]).items(), key=lambda item: item[1])


@contextlib.contextmanager
def seaweedfs(program, folder):
    """Its S3 port."""
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    with contextlib.ExitStack() as held:
        ports = [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in names]
    folder.mkdir()
    command = [program, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += [
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        "-volume.max=32",
        "-master.volumeSizeLimitMB=2000",
    ]
    command += [f"-{name}={port}" for name, port in zip(names, ports)]
    command += [f"-{part}.localSocket={folder}/{part}.sock" for part in ("s3", "filer")]
    keys = {"AWS_ACCESS_KEY_ID": "dummy-id", "AWS_SECRET_ACCESS_KEY": "dummy-secret"}
    with subprocess.Popen(
        command, env=keys, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            for _ in range(600):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", ports[0])):
                    break
                time.sleep(0.1)
            yield ports[0]
        finally:
            server.kill()


def create(args):
    import zarr

    (args.work / "bucket/npy").mkdir(parents=True)
    layout = {"shape": (args.rows, *ROW), "chunks": (RUN, *ROW), "dtype": "f4", "compressors": None}
    array = zarr.create_array(args.work / "bucket/a.zarr", **layout)
    for first, values in files_of(args.rows):
        np.save(args.work / f"bucket/npy/{first}.npy", values)
        array[first : first + FILE_ROWS] = values
    publish(args, "")


def measure(args):
    from fastshard._data.samples import Samples

    stage = args.work / "stage"
    staging = Samples("s3://bucket/npy", stage=stage, storage_options=s3_options(args.endpoint)).native
    while not staging.stage_progress()["finished"]:
        time.sleep(0.05)
    sources = {"npy": "s3://bucket/npy", "zarr": "s3://bucket/a.zarr"}
    rounds = []
    for _ in range(args.rounds):
        rounds.append(found := {threads: [plain_rate(args, threads)] for threads in (16, 32)})
        found |= {name: fastshard_rates(args, source, 2) for name, source in sources.items()}
        found["local"] = fastshard_rates(args, args.work / "bucket/npy", 10)
        found["staged"] = fastshard_rates(args, sources["npy"], 10, stage=stage)
    shutil.rmtree(stage)
    best = {name: np.max([each[name] for each in rounds], axis=0) for name in rounds[0]}
    threads = max((16, 32), key=best.get)
    (plain,) = best[threads]
    lines = [(f"Plain 8 MiB ranges, {threads} threads", plain, None, "")]
    for name, source in sources.items():
        lines.append((f"fastshard on {name}", *best[name], f"{fetched_per_byte(args, source):.3f}"))
    for peer in args.peers:
        setting, rate = peer_rate(args, peer)
        lines.append((f"{peer}, {setting}", rate, None, ""))
    server = "SeaweedFS behind a proxy" if args.upload else "the built-in server"
    print(f"{args.rows * ROW_BYTES >> 20} MiB from {server}, {args.delay * 1000:g} ms for each request.")
    print("GB/s, and in brackets the share of plain ranges.\n")
    print("| Reader | First epoch | Later epochs | Bytes fetched per byte needed |\n|-|-|-|-|")
    for name, *rates, fetched in lines:
        first, later = (f"{rate:.2f} ({rate / plain:.2f})" if rate else "" for rate in rates)
        print(f"| {name} | {first} | {later} | {fetched} |")
    staged, local = best["staged"][1], best["local"][1]
    print(f"\nOnce staged: {staged:.2f} GB/s, {staged / local:.2f} of local files.")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=8192, help=f"of 64 KiB; a multiple of {FILE_ROWS}")
    parser.add_argument("--delay", type=float, default=0.03, help="seconds")
    parser.add_argument("--rounds", type=int, default=2, help="the best counts")
    parser.add_argument("--weed", help="SeaweedFS's program; without it, a light server that sends files")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--peers-python", default=sys.executable, help="with litdata and mosaicml-streaming")
    parser.add_argument("--work", type=Path, help="a folder for the data; by default a temporary one")
    for hidden in ("--as-peer", "--endpoint", "--upload"):
        parser.add_argument(hidden, default="", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.rows < FILE_ROWS or args.rows % FILE_ROWS or args.rounds < 1:
        parser.error(f"--rows must be a multiple of {FILE_ROWS}, and --rounds positive")
    if args.as_peer:
        rates = {"zarr": zarr_rates, "litdata": litdata_rates, "streaming": streaming_rates}[args.as_peer]
        print("\n" + json.dumps(dict(rates(args))))
        return
    with contextlib.ExitStack() as running:
        args.work = Path(running.enter_context(tempfile.TemporaryDirectory(dir=args.work))).resolve()
        port = running.enter_context(seaweedfs(args.weed, args.work / "weed")) if args.weed else 0
        args.upload = f"http://127.0.0.1:{port}" if port else ""
        args.endpoint = running.enter_context(store_process(args.work, upstream=port, delay=args.delay))
        create(args)
        measure(args)


if __name__ == "__main__":
    main()
