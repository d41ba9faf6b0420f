"""Sliding-window inference: predictions for tiles, blended into whole scenes."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Subset

from .. import _native
from .._base import arguments as check
from .._data.dataset import Dataset
from .._data.grids import WayBack
from .._data.patches import Tiles
from .._data.samples import Samples
from .._system.ranks import find_placement
from .loader import DataLoader

# Each would move, drop or repeat tiles.
_REFUSED = ("shuffle", "sampler", "batch_sampler", "block_size", "augment", "drop_last", "tail")


def stitch(
    predict: Callable[[Any], torch.Tensor],
    dataset: Dataset,
    batch_size: int,
    *,
    blend: str = "gaussian",
    **loader_options: Any,
) -> Iterator[tuple[int, torch.Tensor]]:
    """Runs `predict(batch)` over a Tiles dataset, and yields `(scene, tensor)` as each scene is finished.

    Each rank takes whole scenes, so ranks call `predict` unequally often, and it must not communicate.
    The tensor is float32 or wider, on the predictions' device, and NaN wherever no tile lies. Under
    `spacing` or `orient`, it is brought back to the voxels and the order of axes that its file has.
    It holds one scene at a time, and yields none that has no tile.

    Args:
        predict: Gives a batch's tensor, with the tile's size on the cut axes, which lie as in the input or
            last. It runs without gradients.
        dataset: A Dataset with `patches=Tiles(...)`.
        batch_size: Tiles in a batch.
        blend: How overlaps are weighed: "gaussian" favours each tile's centre, with a deviation of an
            eighth of the tile, and "mean" weighs all alike.
        loader_options: For the DataLoader, such as `device`, `num_workers`, `rank` and `world_size`.
    """
    if not callable(predict):
        raise TypeError(f"stitch's first argument must be a function or a model, got {predict!r}.")
    if not isinstance(dataset, Dataset) or not isinstance(dataset._samples.patches, Tiles):
        raise TypeError(f"stitch needs a fastshard.Dataset with patches=Tiles(...), got {dataset!r}.")
    check.choice(blend, "blend", ("gaussian", "mean"))
    batch_size = check.integer(batch_size, "batch_size", 1)
    for name in _REFUSED:
        given = loader_options.get(name)
        if not (given is None or (isinstance(given, (int, str)) and given in (False, "exact"))):
            raise ValueError(f"stitch needs every tile once, in order and unturned, so leave out {name}.")
    placement = find_placement(loader_options.pop("rank", None), loader_options.pop("world_size", None))
    dataset._follow_edits()  # Avoid's tiles may lie elsewhere now.
    places = _native.tile_places(dataset._samples.native)
    rows = _rows_of_rank(places[:, 0], placement.rank, placement.world_size)
    if not len(rows):
        return iter(())
    loader_options["in_order"] = True  # A tile's place follows from its turn.
    mine = Subset(dataset, rows)  # type: ignore[arg-type]
    loader: DataLoader[Any] = DataLoader(mine, batch_size, world_size=1, **loader_options)
    return _scenes(predict, loader, dataset._samples, places[rows], blend)


def _rows_of_rank(scenes: NDArray[np.int64], rank: int, world_size: int) -> NDArray[np.int64]:
    """This rank's tiles, scene by scene. The largest scene goes first, to the rank with the least work."""
    numbers, counts = np.unique(scenes, return_counts=True)
    loads = [(0, each) for each in range(min(world_size, len(numbers)))]
    mine = np.zeros(len(numbers), bool)
    for position in np.argsort(-counts, kind="stable").tolist():
        load, taker = loads[0]
        heapq.heapreplace(loads, (load + int(counts[position]), taker))
        mine[position] = taker == rank
    rows = np.flatnonzero(np.isin(scenes, numbers[mine]))
    return rows[np.argsort(scenes[rows], kind="stable")]


def _scenes(
    predict: Callable[[Any], Any],
    loader: DataLoader[Any],
    samples: Samples,
    places: NDArray[np.int64],
    blend: str,
) -> Iterator[tuple[int, torch.Tensor]]:
    shapes, done = _native.scene_shapes(samples.native), 0
    is_last = np.append(places[1:, 0] != places[:-1, 0], True)
    blender, axes = None, {}
    in_space = _letters_in_space(samples)
    try:
        for batch in loader:
            count = min(loader.batch_size or 1, len(places) - done)
            with torch.no_grad():
                tiles = _checked(predict(batch), count)
            if blender is None:
                axes = _find_axes(tiles.shape[1:], samples, in_space)
                blender = _Blender(
                    tiles[0], [axes[each] for each in _native.patch_size(samples.native)[1]], blend
                )
            if tiles.shape[1:] != blender.tile_shape:
                raise ValueError(
                    f"predict gave tiles of {blender.tile_shape} and then of {tuple(tiles.shape[1:])}. "
                    "All must have one shape."
                )
            for row, tile in enumerate(tiles, done):
                scene, *origin = places[row].tolist()
                blender.add(tile, origin, shapes[scene].tolist())
                if is_last[row]:
                    ways = samples.grids.way_back(scene) if in_space else []
                    yield scene, _on_stored_grid(blender.finish(), [axes[each] for each in in_space], ways)
            done += count
    finally:
        loader.close()


def _checked(prediction: Any, count: int) -> torch.Tensor:
    if not isinstance(prediction, (torch.Tensor, np.ndarray)):
        raise TypeError(
            f"predict must return one tensor, got {type(prediction).__name__}. Choose one of the model's "
            "outputs, or join them with torch.cat."
        )
    if prediction.shape[:1] != (count,):
        raise ValueError(
            f"predict must return a row for each of the batch's {count} tiles, got {tuple(prediction.shape)}."
        )
    return torch.as_tensor(prediction).detach()


def _letters_in_space(samples: Samples) -> str:
    """Of the axes that `spacing` or `orient` has changed, in the order of a row."""
    request = samples.source.request
    if not (request.spacing or request.orient):
        return ""
    ways, layout = samples.grids.way_back(0), samples.layouts.get(samples.grids.array)
    return "".join(layout[way.place] for way in ways) if layout else "DHW"[-len(ways) :]


def _on_stored_grid(scene: torch.Tensor, axes: list[int], ways: list[WayBack]) -> torch.Tensor:
    if not ways:
        return scene
    for axis, way in sorted(zip(axes, ways), key=lambda pair: pair[1].step):  # It grows as late as it can.
        last = scene.shape[axis] - 1
        places = (torch.arange(way.extent, dtype=torch.float64) / way.step).clamp(max=last)
        places = places.flip(0) if way.reverses else places
        # Rounded, so that a NaN spreads to no neighbour that gives it no weight.
        places = torch.where((places - places.round()).abs() < 1e-4, places.round(), places)
        low, high = (
            scene.index_select(axis, each.long().to(scene.device)) for each in (places.floor(), places.ceil())
        )
        shares = places.frac().to(scene.dtype).to(scene.device)
        scene = low.lerp_(high, shares.reshape([-1 if each == axis else 1 for each in range(scene.ndim)]))
    stored_order = [axis for axis, _ in sorted(zip(axes, ways), key=lambda pair: pair[1].stored)]
    return scene.movedim(stored_order, sorted(axes)).contiguous()


def _find_axes(shape: Sequence[int], samples: Samples, others: str) -> dict[str, int]:
    """Where the cut axes and `others` lie in a predicted tile: as in the input, or else last or first."""
    size, letters = _native.patch_size(samples.native)
    fields = zip(samples.native.axes(), (field_shape for _, field_shape in samples.types))
    layout, given = next(
        (field for field in fields if set(letters + others) <= set(field[0])), (letters, size)
    )
    uncut = "".join(letter for letter in others if letter not in letters)
    if not set(uncut) <= set(layout):
        raise ValueError(f"stitch needs a field with all of the axes {others}, to undo spacing and orient.")
    size, letters = [*size, *(given[layout.index(letter)] for letter in uncut)], letters + uncut
    order = "".join(letter for letter in layout if letter in letters)
    layouts = [layout, layout.replace("C", ""), order.rjust(len(shape)), order.ljust(len(shape))]
    choices = [[each.find(letter) for letter in letters] for each in layouts if len(each) == len(shape)]
    fitting = [axes for axes in choices if min(axes) >= 0 and [shape[axis] for axis in axes] == list(size)]
    if not fitting:
        raise ValueError(
            f"predict gave tiles of {tuple(shape)}, but stitch needs the tile's size, {tuple(size)} along "
            f"{letters}, in them. Pad or resize the model's output."
        )
    if choices[-2] in fitting[1:] and choices[-2] != fitting[0] and tuple(shape) != tuple(given):
        raise ValueError(
            f"predict gave tiles of {tuple(shape)} for an input of {layout}, so either end could be {order}. "
            f"Put {order} last with Field(to_layout=), and return the same order."
        )
    return dict(zip(letters, fitting[0]))


class _Blender:
    """The weighted sum of one scene's tiles, and the sum of the weights."""

    def __init__(self, tile: torch.Tensor, axes: list[int], blend: str) -> None:
        self.tile_shape = tuple(tile.shape)
        self._axes = axes
        self._dtype = tile.dtype if tile.is_complex() or tile.dtype == torch.float64 else torch.float32
        weights = torch.ones([1] * tile.ndim, dtype=torch.float64)
        for axis in axes:
            size = tile.shape[axis]
            # A deviation of an eighth of the tile, as in nnU-Net and MONAI.
            distance = (torch.arange(size, dtype=torch.float64) - (size - 1) / 2) / (size / 8)
            along = torch.exp(-(distance**2) / 2) if blend == "gaussian" else torch.ones_like(distance)
            weights = weights * along.reshape([-1 if each == axis else 1 for each in range(tile.ndim)])
        self._weights = weights.to(torch.empty(0, dtype=self._dtype).real.dtype).to(tile.device)
        self._sums: list[torch.Tensor] = []

    def add(self, tile: torch.Tensor, origin: list[int], extents: list[int]) -> None:
        if not self._sums:
            sides = dict(zip(self._axes, extents))
            self._sums = [
                like.new_zeros([sides.get(axis, side) for axis, side in enumerate(like.shape)], dtype=dtype)
                for like, dtype in ((tile, self._dtype), (self._weights, self._weights.dtype))
            ]
        source, target = [slice(None)] * tile.ndim, [slice(None)] * tile.ndim
        for axis, start, extent in zip(self._axes, origin, extents):
            low, high = max(start, 0), min(start + tile.shape[axis], extent)
            if low >= high:
                return
            source[axis], target[axis] = slice(low - start, high - start), slice(low, high)
        weights = self._weights[tuple(source)]
        self._sums[0][tuple(target)].addcmul_(tile[tuple(source)].to(self._dtype), weights)
        self._sums[1][tuple(target)].add_(weights)

    def finish(self) -> torch.Tensor:
        (values, weights), self._sums = self._sums, []
        return values.div_(weights)
