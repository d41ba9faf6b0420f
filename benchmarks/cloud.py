"""Measure shuffled epochs from an S3 server on loopback that answers each request after a delay.

The yardstick is plain 8 MiB range requests in parallel. A second one is a bare block shuffle, which receives
each run straight into its block and gathers batches from there. Streaming, LitData and zarr read the same
rows from the same server, each in its own format and at the best of its settings. They have only a first
epoch here, since two of them read later ones from their copies on disk.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import timedelta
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


def require_all(seen, rows):
    found = np.sort(seen)
    assert np.array_equal(found, np.arange(rows)), (
        f"{len(found)} rows came, {len(set(found))} of them distinct"
    )


def epoch_rate(batches, rows):
    """In GB/s, from before the first batch is asked for."""
    start = time.perf_counter()
    seen = [np.array(np.asarray(batch)[:, 0, 0, 0]) for batch in batches]
    seconds = time.perf_counter() - start
    require_all(np.concatenate(seen), rows)
    return rows * ROW_BYTES / seconds / 1e9


def children():
    """The CPU seconds of each, by its number."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            if int(fields[1]) == os.getpid():
                found[path.parent.name] = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return found


def measured(args, epoch, later):
    """GB/s in a first epoch and in the later ones, and then the client's and the servers' CPU seconds a GB.

    Later epochs count together, so that reading ahead favours none. Without any, all is of the first.
    """

    def span(epochs):
        before, own, start = children(), time.process_time(), time.perf_counter()
        for _ in range(epochs):
            epoch()
        seconds, own = time.perf_counter() - start, time.process_time() - own
        spent = {child: cpu - before.get(child, 0) for child, cpu in children().items()}
        servers, size = sum(spent[child] for child in args.servers), epochs * args.rows * ROW_BYTES / 1e9
        return size / seconds, (own + sum(spent.values()) - servers) / size, servers / size

    first = span(1)
    return first[0], *(span(later) if later else first)


def plain_rates(args, threads):
    store = client(args.endpoint)
    ranges = [
        (meta["path"], start, min(start + RANGE_BYTES, meta["size"]))
        for meta in obstore.list(store, "npy").collect()
        for start in range(128, meta["size"], RANGE_BYTES)
    ]

    def epoch():
        with ThreadPoolExecutor(threads) as pool:
            size = sum(pool.map(lambda r: len(obstore.get_range(store, r[0], start=r[1], end=r[2])), ranges))
        assert size == args.rows * ROW_BYTES

    return measured(args, epoch, 0)


def bare_rates(args, later):
    """Its addresses are signed beforehand, and it checks no version."""
    from harness.read_limit import HEADER_BYTES, ShuffledBlocks

    names = [f"npy/{first}.npy" for first in range(0, args.rows, FILE_ROWS)]
    urls = obstore.sign(client(args.endpoint), "GET", names, timedelta(hours=1))
    local, size = threading.local(), RUN * ROW_BYTES

    def read(file, offset, pages):
        if not hasattr(local, "server"):
            local.server = http.client.HTTPConnection(args.endpoint.removeprefix("http://"))
            connections.callback(local.server.close)
        span = f"bytes={HEADER_BYTES + offset}-{HEADER_BYTES + offset + size - 1}"
        local.server.request("GET", urls[file].removeprefix(args.endpoint), headers={"Range": span})
        local.server.getresponse().readinto(pages[HEADER_BYTES:][:size])

    bare = ShuffledBlocks(len(names), FILE_ROWS, ROW_BYTES, block=BLOCK, batch=BATCH, readers=32, held=3)
    # Like the loader, it reads on into an epoch that is never used.
    with contextlib.ExitStack() as connections, contextlib.closing(bare.epochs(read, later + 2)) as epochs:
        return measured(args, lambda: require_all(next(epochs), args.rows), later)


def fastshard_rates(args, source, later, **options):
    import fastshard as fs

    dataset = fs.Dataset(source, storage_options=s3_options(args.endpoint), **options)
    with contextlib.closing(fs.DataLoader(dataset, BATCH, True, block_size=BLOCK, memory=MEMORY)) as loader:
        return measured(args, lambda: epoch_rate(loader, args.rows), later)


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

    args.servers = list(children())
    adopt_orphans = 36  # PR_SET_CHILD_SUBREAPER: the process that fetches objects is then a child too.
    ctypes.CDLL(None).prctl(adopt_orphans, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    stage = args.work / "stage"
    staging = Samples("s3://bucket/npy", stage=stage, storage_options=s3_options(args.endpoint)).native
    while not staging.stage_progress()["finished"]:
        time.sleep(0.05)
    os.sync()
    sources = {"npy": "s3://bucket/npy", "zarr": "s3://bucket/a.zarr"}
    rounds = []
    for _ in range(args.rounds):
        rounds.append(found := {threads: plain_rates(args, threads) for threads in (16, 32)})
        found["bare"] = bare_rates(args, 2)
        found |= {name: fastshard_rates(args, source, 2) for name, source in sources.items()}
        found["local"] = fastshard_rates(args, args.work / "bucket/npy", 10)
        found["staged"] = fastshard_rates(args, sources["npy"], 10, stage=stage)
    shutil.rmtree(stage)
    medians = {name: np.median([each[name] for each in rounds], axis=0).tolist() for name in rounds[0]}
    threads = max((16, 32), key=medians.get)
    plain, _, *costs = medians[threads]
    lines = [(f"Plain 8 MiB ranges, {threads} threads", plain, None, *costs, None)]
    lines.append(("A bare block shuffle", *medians["bare"], None))
    for name, source in sources.items():
        lines.append((f"fastshard on {name}", *medians[name], fetched_per_byte(args, source)))
    for peer in args.peers:
        setting, rate = peer_rate(args, peer)
        lines.append((f"{peer}, {setting}", rate, *[None] * 4))
    server = "SeaweedFS behind a proxy" if args.upload else "the built-in server"
    print(f"{args.rows * ROW_BYTES >> 20} MiB from {server}, {args.delay * 1000:g} ms for each request.")
    print("GB/s, and in brackets the share of plain ranges.\n")
    print(
        "| Reader | First epoch | Later epochs | The client's CPU, s/GB | The server's "
        "| Bytes fetched per byte needed |\n|-|-|-|-|-|-|"
    )
    for name, *figures in lines:
        cells = [f"{rate:.2f} ({rate / plain:.2f})" if rate else "" for rate in figures[:2]]
        cells += [f"{figure:.3f}" if figure else "" for figure in figures[2:]]
        print(f"| {name} | {' | '.join(cells)} |")
    staged, local = medians["staged"][1], medians["local"][1]
    print(f"\nOnce staged: {staged:.2f} GB/s, {staged / local:.2f} of local files.")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=8192, help=f"of 64 KiB; a multiple of {BLOCK}")
    parser.add_argument("--delay", type=float, default=0.03, help="seconds")
    parser.add_argument("--rounds", type=int, default=3, help="the median counts")
    parser.add_argument("--weed", help="SeaweedFS's program; without it, a light server that sends files")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--peers-python", default=sys.executable, help="with litdata and mosaicml-streaming")
    parser.add_argument("--work", type=Path, help="a folder for the data; by default a temporary one")
    for hidden in ("--as-peer", "--endpoint", "--upload"):
        parser.add_argument(hidden, default="", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.rows < BLOCK or args.rows % BLOCK or args.rounds < 1:
        parser.error(f"--rows must be a multiple of {BLOCK}, and --rounds positive")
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
