"""Batches that are made on a GPU: against its memory, the bus, torch operations and real training steps."""

from __future__ import annotations

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from harness import gpu_jobs, options
from harness.workloads import WORKLOADS, Job, default_work_folder, warm
from peers.fastshard import make_loader

LARGE_BATCHES = {"radar-2048": 2048, "photos-float32": 1024, "photos-bfloat16": 1024}


class Card:
    """All that the benchmark asks of CUDA."""

    device = "cuda"
    wait = staticmethod(torch.cuda.synchronize)

    def pinned(self, size):
        return torch.empty(size, dtype=torch.uint8, pin_memory=True)

    def batches(self, loader):
        while True:
            yield from loader

    def replayed(self, step):
        """As a graph, so that Python's launches do not hide the loader."""
        with torch.cuda.stream(torch.cuda.Stream()):
            self.wait()
            for _ in range(3):
                step()
            self.wait()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        return lambda kept=step: graph.replay()  # The graph writes to the optimiser's buffers.


def rate(card, action, seconds):
    """Calls a second, and the host's cores in use. The host runs at most a few calls ahead at the end."""
    for length in (seconds / 3, seconds):
        card.wait()
        start, cpu, calls = time.perf_counter(), time.process_time(), 0
        while calls == 0 or time.perf_counter() - start < length:
            action()
            calls += 1
            if calls % 64 == 0:
                card.wait()
        card.wait()
        elapsed = time.perf_counter() - start
    return calls / elapsed, (time.process_time() - cpu) / elapsed


def copy_rate(card, source, seconds):
    target = torch.empty_like(source, device=card.device)
    return rate(card, lambda: target.copy_(source, non_blocking=True), seconds)[0] * source.nbytes


def in_torch(job, card):
    """The same work on resident data. It is favoured by one crop and one orientation for a whole batch."""
    workload, rng = job.workload, np.random.default_rng(0)
    stored = torch.cat([torch.from_numpy(np.array(shard)) for (shard,) in job.open_shards()]).to(card.device)
    stored = stored.permute(0, 3, 1, 2) if workload.channels_last else stored
    numbers = [
        [torch.tensor(each, device=card.device)[:, None, None] for each in (output.mean, output.std)]
        for output in workload.outputs
    ]

    def batch():
        top, left = rng.integers(workload.margin + 1, size=2)
        size = workload.crop or stored.shape[-1]
        x = stored[..., top : top + size, left : left + size][
            torch.randint(job.rows, (job.batch,), device=card.device)
        ]
        turned, *flips = workload.orientations[rng.integers(len(workload.orientations))]
        x = x.transpose(2, 3) if turned else x
        x = x.flip([axis for axis, flipped in zip((2, 3), flips) if flipped]) if any(flips) else x
        return [
            ((x[:, output.channels or slice(None)] - mean) / std)
            .to(getattr(torch, output.dtype))
            .contiguous()
            for output, (mean, std) in zip(workload.outputs, numbers)
        ]

    return batch


def least_device_memory(job):
    size = 1 << 20
    while True:
        try:
            make_loader(job, 1, device="cuda", device_memory=size)
        except ValueError:
            size += size // 16
        else:
            return size


def loading_jobs(args):
    for name, batch in LARGE_BATCHES.items():
        job = Job(replace(WORKLOADS[name], batch=batch), args.work, args.scale)
        job.create()
        warm(job.folder)
        yield job


def resident(card, args):
    limit = 2 * copy_rate(
        card, torch.empty(int(args.scale * 2**30), dtype=torch.uint8, device=card.device), args.seconds
    )
    print(f"\nResident. A copy on the card reads and writes {limit / 1e9:,.0f} GB/s.\n")
    print("| Workload | Samples/s | Of that bandwidth | Host cores | To torch operations |\n|-|-:|-:|-:|-:|")
    for job in loading_jobs(args):
        loader = make_loader(job, 1, device="cuda", device_memory="16GiB", drop_last=True)
        batches = card.batches(loader)
        while loader.stats().resident_bytes < 0.99 * job.bytes:
            next(batches)
        ours, cores = rate(card, batches.__next__, args.seconds)
        loader.close()
        theirs, _ = rate(card, in_torch(job, card), args.seconds)
        samples, moved = ours * job.batch, sum(job.workload.bytes_moved(0))
        print(
            f"| {job.workload.name} | {samples:,.0f} | {samples * moved / limit:.2f} | {cores:.1f} | "
            f"{ours / theirs:.1f}x |"
        )


def streamed(card, args):
    limit = copy_rate(card, card.pinned(int(args.scale * 2**28)), args.seconds)
    print(f"\nStreamed. The bus carries {limit / 1e9:,.1f} GB/s.\n")
    print("| Workload | Samples/s | Of the bus | Host cores | To device= alone |\n|-|-:|-:|-:|-:|")
    for job in loading_jobs(args):
        found = []
        for device_memory in (least_device_memory(job), None):
            device = "cuda" if device_memory else card.device
            loader = make_loader(job, None, device=device, device_memory=device_memory, drop_last=True)
            batches = card.batches(loader)
            for _ in range(len(loader)):
                next(batches)
            found.append((*rate(card, batches.__next__, args.seconds), loader.stats().resident_bytes))
            loader.close()
        (ours, cores, kept), (theirs, _, _) = found
        share = ours * job.batch * job.workload.bytes_moved(0)[0] * (1 - kept / job.bytes) / limit
        print(
            f"| {job.workload.name} | {ours * job.batch:,.0f} | {share:.2f} | {cores:.1f} | "
            f"{ours / theirs:.1f}x |"
        )


def training(card, args):
    print("\nTraining with two threads, as a share of the rate on a constant batch.\n")
    print("| Model | Steps/s on that batch | device_memory | Host cores | device= alone |\n|-|-:|-:|-:|-:|")
    for name, make in gpu_jobs.JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            job = make(Path(folder), small=args.scale < 0.1)
            first = next(card.batches(job.loader(device=card.device)))
            step = job.stepper(first, card)
            alone, _ = rate(card, lambda step=step, first=first: step(first), args.seconds)
            found = []
            for delivery in ({"device": "cuda", "device_memory": "16GiB"}, {"device": card.device}):
                loader = job.loader(**delivery)
                batches = card.batches(loader)
                for _ in range(len(loader) * ("device_memory" in delivery)):
                    next(batches)
                found.append(
                    rate(card, lambda step=step, batches=batches: step(next(batches)), 2 * args.seconds)
                )
                loader.close()
        (ours, cores), (copied, _) = found
        print(
            f"| {name} | {alone:,.1f} | {ours / alone:.2f} | {cores:.1f} | {copied / alone:.2f} |", flush=True
        )


PARTS = {"resident": resident, "streamed": streamed, "training": training}


def main(argv: list[str] | None = None, card: Card | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--seconds", type=options.positive, default=1.5, help="length of a measurement")
    parser.add_argument("--scale", type=options.positive, default=1, help="of the data's size")
    parser.add_argument("--work", type=Path, default=default_work_folder(), help="where the data goes")
    args = parser.parse_args(argv)
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()!r}")
    if card is None and not torch.cuda.is_available():
        parser.error("torch sees no GPU")
    torch.backends.cudnn.benchmark = True
    for name in args.parts or PARTS:
        PARTS[name](card or Card(), args)


if __name__ == "__main__":
    main()
