"""A loader's configuration in words."""

from __future__ import annotations

from .._base.sizes import format_size
from .._data.native_data import NativeData
from .._monitoring.requests import request_lines, tiny_request_warning
from .._sampling.cursor import Cursor
from .._sampling.order import Order
from .._sampling.overlap import overlap_warning
from .native_loader import NativeLoader


def explain(cursor: Cursor, native: NativeLoader | None, workers: int) -> str:
    lines = _order_lines(cursor)
    if native is None:
        lines.append(
            ("reader", f"torch's own, with {workers} workers: the dataset is not a plain fastshard one")
        )
    else:
        lines += _native_lines(cursor, native)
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
    return [
        *lines,
        ("order", f"{kind}; {seed}"),
        ("steps", f"{order.steps(placement):,} per epoch, of {order.batch_size:,} samples per rank"),
        (
            "samples",
            f"{len(order.dataset):,}; {plan.dropped:,} dropped, {plan.repeated:,} repeated ({order.tail})",
        ),
    ]


def _native_lines(cursor: Cursor, native: NativeLoader) -> list[tuple[str, str]]:
    order, facts = cursor.order, native.loader.describe()
    lines = [("threads", f"{facts['threads']} ({facts['executor']}), {facts['instruction_set']} kernels")]
    for part in native.data.parts:
        files = f"{len(part.paths):,} files, {format_size(part.shards.bytes)}"
        lines.append(("reader", f"{part.native.io()}: {files} on {part.file_system.name}"))
        if part.stage:
            progress = part.native.stage_progress()
            staged = f"{progress['staged_files']:,} of {progress['files']:,} files in {part.stage}"
            lines.append(("staging", f"{staged}. {progress['problem']}".strip()))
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
        *request_lines(native.data.parts, native.loader.counters()),
        ("memory", facts["memory"]),
        *(("slow", work) for work in facts["scalar_work"]),
    ]
    return lines + [("warning", warning) for warning in warnings_for(order, native.data)]


def warnings_for(order: Order, data: NativeData) -> list[str]:
    """What makes this order a poor one for this data."""
    found: list[str | None] = []
    remote = [part for part in data.parts if part.file_system.network and not part.stage]
    remote = [part for part in remote if not part.source.is_remote]
    if order.shuffle:
        found.append(tiny_request_warning(data.parts, order.block_size))
    if remote and order.shuffle and not order.block_size:
        found.append(
            "A full shuffle makes one small random read per sample, which is slow on a network file system "
            f"such as {remote[0].file_system.name}. Give the loader block_size=, or the dataset stage=."
        )
    if order.block_size and len(data.view):
        parts = {id(part): part for part in data.parts}.values()
        thinning = max(sum(map(len, parts)) / len(data.view), 1)  # A subset may have every nth window.
        densest = max(parts, key=lambda part: part.window / part.stride)
        options = {"block_size": order.block_size, "batch_size": order.batch_size}
        found.append(
            overlap_warning(
                samples=len(data.view), window=densest.window, stride=densest.stride * thinning, **options
            )
        )
    return [warning for warning in found if warning]
