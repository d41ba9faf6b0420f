"""Hands Tiles and Patches to the core, with the threads, cache and progress bar of their scan."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tqdm import tqdm

from .. import _native
from .._system import resources
from .._system.user_cache import cache_folder
from .patches import Avoid, Focus, Patches, Size, Tiles


def checked(patches: Any) -> Tiles | Patches | None:
    if patches is not None and not isinstance(patches, (Tiles, Patches)):
        raise TypeError(
            f"patches must be fastshard.Tiles(size) or fastshard.Patches(size, count), got {patches!r}."
        )
    return patches


@contextmanager
def scanning(description: str, warnings: list[str]) -> Iterator[_native.Scan]:
    bars: list[Any] = []
    with ExitStack() as stack:

        def progress(done: float) -> None:
            if not bars:
                layout = description + ": {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
                bars.append(stack.enter_context(tqdm(total=1, bar_format=layout, disable=None, leave=False)))
            bars[0].update(done - bars[0].n)

        # One rank scans while the others wait for its result, so it may use all the CPUs.
        yield _native.Scan(
            resources.usable_cpus(), os.fsencode(cache_folder("places")), progress, warnings.append
        )


@contextmanager
def native_cutting(patches: Tiles | Patches | None, warnings: list[str]) -> Iterator[_native.Cutting | None]:
    """For the making of one native dataset, which is when the scan runs and `warnings` grows."""
    if patches is None:
        yield None
        return
    with scanning("Scanning scenes", warnings) as scan:
        avoid = [_rule(rule) for rule in patches.avoid]
        size = ([patches.size] * 2, "HW") if isinstance(patches.size, int) else _sides(patches.size)
        if isinstance(patches, Tiles):
            stride = None if patches.stride is None else _sides(patches.stride)
            yield scan.tiles(size, stride, patches.edge, avoid, patches.places)
        else:
            focus = None if patches.focus is None else _rule(patches.focus)
            yield scan.patches(size, patches.count, patches.by == "area", focus, avoid, patches.fixed)


def _sides(size: Size) -> tuple[list[int], str]:
    if isinstance(size, dict):
        return list(size.values()), "".join(size)
    return [size] if isinstance(size, int) else list(size), ""


def _rule(rule: Focus | Avoid) -> tuple[str, list[float], float, int | None]:
    return rule.array or "", list(map(float, rule.values)), rule.share, rule.channel
