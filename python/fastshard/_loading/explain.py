"""A loader's configuration in words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .. import _native
from .._base.sizes import format_size
from .._data.mixes import Mix, Weighted
from .._data.native_data import NativeData, within
from .._data.packed import Packed
from .._data.samples import Samples
from .._files.formats import memory
from .._monitoring.requests import request_lines, tiny_request_warning
from .._sampling.cursor import Cursor
from .._sampling.order import Order
from .._sampling.overlap import overlap_warning
from .native_loader import NativeLoader
from .options import Delivery

_MOST_READERS_LISTED = 16


def explain(cursor: Cursor, native: NativeLoader | None, workers: int, delivery: Delivery) -> str:
    lines = _order_lines(cursor) + list(_share_lines(cursor.order.dataset))
    where = f"{workers} {'threads' if delivery.worker_method == 'thread' else 'workers'}"
    if native is None:
        lines.append(("reader", f"torch's own, with {where}: the dataset is not a plain fastshard one"))
    else:
        lines += _native_lines(cursor, native)
    if delivery.map is not None:
        name = getattr(delivery.map, "__name__", type(delivery.map).__name__)
        lines.append(("map", f"{name}, in {where if workers else 'the calling thread'}"))
    return "\n".join(f"{name:<10} {text}" for name, text in lines)


def _order_lines(cursor: Cursor) -> list[tuple[str, str]]:
    order, placement = cursor.order, cursor.order.placement()
    lines = [("rank", f"{placement.rank} of {placement.world_size}, from {placement.source}")]
    seed = "a seed from torch's RNG" if order.lacks_seed(placement) else f"seed {order.seed(placement)}"
    seed += f", epoch {cursor.epoch}"
    if not order.own:
        return [*lines, ("order", f"the given sampler's, not partitioned again; {seed}")]
    kind = "full shuffle" if order.shuffle else "as stored"
    if order.block_size:
        kind = f"shuffled in blocks of {order.block_size:,}"
    plan = order.plan(placement)
    size = f"{order.batch_size:,} samples"
    if order.collation is not None and order.collation.budget is not None:
        size = f"up to {order.collation.budget:,} positions"
        kind = f"like lengths together, {kind if order.shuffle else 'the longest first'}"
    return [
        *lines,
        ("order", f"{kind}; {seed}"),
        ("steps", f"{order.steps(placement):,} per epoch, of {size} per rank"),
        (
            "samples",
            f"{len(order.dataset):,}; {plan.dropped:,} dropped, {plan.repeated:,} repeated ({order.tail})",
        ),
    ]


def _share_lines(dataset: Any) -> Iterator[tuple[str, str]]:
    for each in within(dataset):
        if isinstance(each, Packed):
            yield "packed", f"{len(each.dataset):,} samples in {len(each):,} rows of {each._row_length:,}"
        if not isinstance(each, (Mix, Weighted)):
            continue
        length, shares = len(each), each._shares
        epoch = f"{length:,} samples in " + ("an epoch" if each is dataset else "each of its own epochs")
        if isinstance(each, Weighted):
            least, most = shares.least_share() * length, shares.largest_share() * length
            yield (
                "weighted",
                f"{epoch}, from {len(shares):,}; each with a weight {least:.4g} to {most:.4g} times",
            )
            continue
        yield "mix", f"{epoch}, from {len(shares):,} sources"
        for source, member in enumerate(each.datasets):
            share = shares.share(source)
            count = f"{share * length:,.1f}".removesuffix(".0")
            used = f"{count} samples, {share * length / max(len(member), 1):.3g} times its {len(member):,}"
            yield f"source {source}", f"{100 * share:.4g}%: {used if share else 'left out'}"


def _reader_lines(leaves: list[Samples]) -> Iterator[tuple[str, str]]:
    """A line for each dataset or, if there are many, for each way of reading them."""
    groups: dict[object, list[Samples]] = {}
    for at, leaf in enumerate(leaves):
        way = leaf.native.io(), leaf.file_system.name, leaf.stage
        groups.setdefault(way if len(leaves) > _MOST_READERS_LISTED else at, []).append(leaf)
    for group in groups.values():
        first, size = group[0], sum(leaf.shards.bytes for leaf in group)
        files = f"{sum(len(leaf.paths) for leaf in group):,} files, {format_size(size)}"
        yield "reader", f"{first.native.io()}: {files} on {first.file_system.name}"
        if first.stage:
            progress = [leaf.native.stage_progress() for leaf in group]
            done, wanted = (
                sum(each["staged_files"] for each in progress),
                sum(each["files"] for each in progress),
            )
            problem = next((each["problem"] for each in progress if each["problem"]), "")
            yield "staging", f"{done:,} of {wanted:,} files in {first.stage}. {problem}".strip()


def _native_lines(cursor: Cursor, native: NativeLoader) -> list[tuple[str, str]]:
    order, facts = cursor.order, native.loader.describe()
    lines = [("threads", f"{facts['threads']} ({facts['executor']}), {facts['instruction_set']} kernels")]
    lines += _reader_lines(native.data.leaves)
    if any(leaf.has_pictures for leaf in native.data.leaves):
        lines.append(("pictures", _native.picture_decoders()))
    run = facts["read_group_samples"]
    if order.shuffle or not order.own:
        run = order.plan(order.placement()).run_length
    ahead = facts["read_group_samples"] * facts["read_groups"]
    ratio = facts["read_bytes"] / max(facts["needed_bytes"], 1)
    lines += [
        (
            "read size",
            f"{format_size(run * facts['read_bytes'])} at a time, up to {ahead:,} samples ahead",
        ),
        ("read cost", f"{ratio:.2f} bytes read per byte delivered, for a sample on its own"),
        *request_lines(native.data.leaves, native.loader.counters()),
        ("memory", facts["memory"]),
        *(("slow", work) for work in facts["scalar_work"] if not facts["gpu"]),
        *_gpu_lines(native, facts["gpu"]),
    ]
    return lines + [("warning", warning) for warning in warnings_for(order, native.data)]


def _gpu_lines(native: NativeLoader, planned: list[str]) -> Iterator[tuple[str, str]]:
    if not planned:
        if any(memory.on_gpu(array) is not None for leaf in native.data.leaves for array in leaf.tensors):
            yield (
                "slow",
                "a tensor on a GPU is copied to the host sample by sample; device_memory reads it there",
            )
        return
    counters = native.loader.counters()
    yield from (("gpu", line) for line in planned)
    yield "gpu", f"{format_size(counters['resident_bytes'])} are resident so far"
    if count := int(counters["host_batches"]):
        yield "gpu", f"{count:,} batches were far larger than usual, and were made on the host"
    yield "gpu", "this back end has never run on real hardware; each recipe's first batch is checked"


def warnings_for(order: Order, data: NativeData) -> list[str]:
    """What makes this order a poor one for this data."""
    found: list[str | None] = []
    remote = [leaf for leaf in data.leaves if leaf.file_system.network and not leaf.stage]
    remote = [leaf for leaf in remote if not leaf.source.is_remote]
    if order.shuffle:
        found.append(tiny_request_warning(data.leaves, order.block_size))
    if remote and order.shuffle and not order.block_size:
        found.append(
            "A full shuffle makes one small random read per sample, which is slow on a network file system "
            f"such as {remote[0].file_system.name}. Give the loader block_size=, or the dataset stage=."
        )
    if order.block_size and len(data.collection):
        leaves = {id(leaf): leaf for leaf in data.leaves}.values()
        thinning = max(sum(map(len, leaves)) / len(data.collection), 1)  # A subset may have every nth window.
        densest = max(leaves, key=lambda leaf: leaf.window / leaf.stride)
        options = {"block_size": order.block_size, "batch_size": order.batch_size}
        found.append(
            overlap_warning(
                samples=len(data.collection),
                window=densest.window,
                stride=densest.stride * thinning,
                **options,
            )
        )
    return [warning for warning in found if warning]
