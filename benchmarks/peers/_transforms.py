"""The two fast ways to do a workload's arithmetic in Python, for the loaders that leave it to the user.

"batched" stacks the rows and makes a few torch calls on the whole batch. "rowwise" makes a few NumPy calls on
each row, from a strided view straight into the batch, while the row is in the processor's cache.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from harness.workloads import Output, Workload

Row = Sequence[np.ndarray]


def styles(workload: Workload) -> list[str]:
    return ["rowwise", "batched"] if workload.augment else ["batched"]


def collate(workload: Workload, style: str, rows: Sequence[Row]) -> list[torch.Tensor]:
    if style == "rowwise":
        return rowwise(workload, rows)
    return batched(workload, [torch.from_numpy(np.array(column)) for column in zip(*rows)])


def batched(workload: Workload, arrays: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    codes, corners = draw(workload, len(arrays[0]))
    if workload.channels_last:
        arrays = [x.movedim(-1, 1) for x in arrays]
    if workload.random_crop:
        arrays = [torch.stack([crop(workload, *pair) for pair in zip(x, corners)]) for x in arrays]
    else:
        arrays = [crop(workload, x, corners[0]) for x in arrays]
    results = []
    for output in workload.outputs:
        x = arrays[output.array][:, selector(output)]
        if workload.augment:
            oriented = torch.empty(x.shape, dtype=x.dtype)
            for code, orientation in enumerate(workload.orientations):
                group = torch.from_numpy(np.flatnonzero(codes == code))
                oriented.index_copy_(
                    0, group, orient(workload, output, x.index_select(0, group), orientation)
                )
            x = oriented
        result = _empty(x.shape, output.dtype)
        if output.mean is None:
            result.copy_(x)
        else:
            mean, std = (torch.from_numpy(per_channel(v, x.ndim - 1)) for v in (output.mean, output.std))
            torch.div(x.float().sub_(mean), std, out=result)
        results.append(result)
    return results


def rowwise(workload: Workload, rows: Sequence[Row]) -> list[torch.Tensor]:
    codes, corners = draw(workload, len(rows))
    results = []
    for output in workload.outputs:
        shape = workload.shape(output)
        result = _empty((len(rows), *shape), output.dtype)
        # NumPy has no bfloat16 and converts to float16 slowly, so torch does the narrowing.
        scratch = np.empty(shape, np.float32) if "float16" in output.dtype else None
        targets = result.numpy() if scratch is None else [scratch] * len(rows)
        plans = [(*o, *channel_plan(workload, output, o)) for o in workload.orientations]
        for number, (row, code, corner, target) in enumerate(zip(rows, codes.tolist(), corners, targets)):
            transpose, flip_rows, flip_columns, channels, scale, shift = plans[code]
            x = row[output.array]
            x = crop(workload, (x.transpose(2, 0, 1) if workload.channels_last else x)[channels], corner)
            x = x.swapaxes(-1, -2) if transpose else x
            target[...] = x[..., :: -1 if flip_rows else 1, :: -1 if flip_columns else 1]
            if output.mean is not None:
                target *= scale
                target += shift
            if scratch is not None:
                result[number] = torch.from_numpy(scratch)
        results.append(result)
    return results


def draw(workload: Workload, count: int) -> tuple[np.ndarray, list[list[int]]]:
    """Each sample's orientation number and crop corner."""
    if not workload.augment:
        return np.zeros(count, int), [[0, 0]]
    rng = np.random.default_rng()
    if workload.random_crop:
        corners = rng.integers(workload.margin + 1, size=(count, 2)).tolist()
    else:
        corners = [[workload.margin // 2] * 2] * count
    return rng.integers(len(workload.orientations), size=count), corners


def crop(workload: Workload, x, corner: Sequence[int]):
    top, left = corner
    return x[..., top : top + workload.crop, left : left + workload.crop] if workload.crop else x


def selector(output: Output) -> slice | list[int]:
    return list(output.channels) if isinstance(output.channels, tuple) else output.channels or slice(None)


def orient(workload: Workload, output: Output, x: torch.Tensor, orientation: Sequence[bool]) -> torch.Tensor:
    """Turn a batch that the caller owns, and its vectors with it."""
    transpose, flip_rows, flip_columns = orientation
    if output.vector:
        down, right = map(workload.channels(output).index, output.vector)
        if transpose:
            x[:, [down, right]] = x[:, [right, down]]
        for channel, flipped in ((down, flip_rows), (right, flip_columns)):
            if flipped:
                x[:, channel].neg_()
    x = x.transpose(-1, -2) if transpose else x
    axes = [axis for axis, flipped in ((-2, flip_rows), (-1, flip_columns)) if flipped]
    return x.flip(axes) if axes else x


def channel_plan(workload: Workload, output: Output, orientation: Sequence[bool]):
    """The stored channels to take, and the `x * scale + shift` that normalises them and turns vectors."""
    transpose, flip_rows, flip_columns = orientation
    channels, count = selector(output), len(workload.channels(output))
    std = np.array(output.std or [1.0] * count)
    scale, shift = 1 / std, -np.array(output.mean or [0.0] * count) / std
    if output.vector:
        down, right = map(channels.index, output.vector)
        scale[[down, right]] *= [-1 if flip_rows else 1, -1 if flip_columns else 1]
        if transpose:
            channels[right], channels[down] = output.vector
    axes = len(workload.shape(output))
    return channels, per_channel(scale, axes), per_channel(shift, axes)


def per_channel(values: Sequence[float], axes: int) -> np.ndarray:
    return np.array(values, np.float32).reshape(-1, *[1] * (axes - 1))


def _empty(shape: Sequence[int], dtype: str) -> torch.Tensor:
    element = getattr(torch, dtype)
    size = math.prod(shape) * element.itemsize
    if torch.utils.data.get_worker_info():
        # As in torch's default_collate: a batch built in shared memory need not be copied there.
        return torch.empty(0, dtype=element).set_(torch.UntypedStorage._new_shared(size)).view(shape)
    # NumPy asks for huge pages, which are far cheaper to fault in; torch does not.
    return torch.from_numpy(np.empty(size, np.uint8)).view(element).view(shape)
