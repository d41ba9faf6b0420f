"""Samples as a picture: a column for each sample, a line for each channel, before and after augmentation."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TILE = 128  # Pixels on a tile's longer side, at most.
_GAP = 4
_BACKGROUND = 40
_NOT_FINITE = (255, 0, 255)
_MOST_CHANNELS = 16

Tiles = list[NDArray[np.uint8]]


def _as_chw(sample: NDArray[Any], layout: str) -> NDArray[Any]:
    """Of other axes, such as depth or time, the middle slice; thinned or enlarged to fit a tile."""
    sample = sample[tuple(slice(None) if a in "CHW" else n // 2 for a, n in zip(layout, sample.shape))]
    axes = "".join(axis for axis in layout if axis in "CHW")
    if "C" not in axes:
        sample, axes = sample[None], "C" + axes
    sample = sample.transpose(*map(axes.index, "CHW"))[:_MOST_CHANNELS]
    sample = np.abs(sample) if sample.dtype.kind == "c" else sample
    side = max(*sample.shape[1:], 1)
    if side > _TILE:
        step = -(-side // _TILE)
        return sample[:, ::step, ::step]
    return sample.repeat(_TILE // side, axis=1).repeat(_TILE // side, axis=2)


def _display_range(values: NDArray[Any]) -> tuple[float, float]:
    """Floats lose their outer percent, since one bright target would leave the rest black."""
    finite = values[np.isfinite(values)].astype(np.float64)
    if not finite.size:
        return 0.0, 0.0
    low, high = np.percentile(finite, [1, 99] if values.dtype.kind == "f" else [0, 100])
    return (float(low), float(high)) if low < high else (float(finite.min()), float(finite.max()))


def _pixels(values: NDArray[Any], low: Any, high: Any) -> NDArray[np.uint8]:
    """(1 or 3, H, W) values to (H, W, 3) pixels. The ends are numbers, or one for each channel."""
    values = values.transpose(1, 2, 0).astype(np.float64)
    scaled = np.nan_to_num((values - low) / np.where(high > low, high - low, 1)).clip(0, 1)
    pixels = (scaled * 255).round().astype(np.uint8).repeat(3 // values.shape[2], axis=2)
    pixels[~np.isfinite(values).all(axis=2)] = _NOT_FINITE
    return np.asarray(pixels)


def lines(
    name: str,
    layout: str,
    versions: Mapping[str, Sequence[NDArray[Any]]],
    black_and_white: tuple[Any, Any] | None = None,
) -> Iterator[tuple[str, Tiles]]:
    """The caption and tiles of each line of one array.

    `versions` has its samples by the end of their caption, as stored first. Three channels are drawn in
    colour if they are uint8, or have `black_and_white`.
    """
    images = {remark: [_as_chw(sample, layout) for sample in each] for remark, each in versions.items()}
    stored = next(iter(images.values()))
    channels = min(map(len, stored))
    is_colour = channels == 3 and (stored[0].dtype == np.uint8 or black_and_white is not None)
    for channel in range(1 if is_colour else channels):
        if is_colour:
            chosen, caption = slice(3), f"{name} in colour"
            low, high = black_and_white or (0, 255)
        else:
            low, high = _display_range(np.concatenate([image[channel].ravel() for image in stored]))
            chosen, caption = (
                slice(channel, channel + 1),
                f"{name} channel {channel}, {low:.4g} to {high:.4g}",
            )
        for remark, each in images.items():
            yield caption + remark, [_pixels(image[chosen], low, high) for image in each]


def compose(tiles: Sequence[Tiles]) -> NDArray[np.uint8]:
    pitch = _GAP + max(tile.shape[1] for line in tiles for tile in line)
    heights = [_GAP + max(map(len, line)) for line in tiles]
    sheet = np.full((_GAP + sum(heights), _GAP + pitch * len(tiles[0]), 3), _BACKGROUND, np.uint8)
    top = _GAP
    for line, height in zip(tiles, heights):
        for column, tile in enumerate(line):
            left = _GAP + column * pitch
            sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
        top += height
    return sheet


def encode_png(pixels: NDArray[np.uint8]) -> bytes:
    """Plain 8-bit RGB is three chunks, which is not worth an imaging library on a compute node."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, _ = pixels.shape
    unfiltered = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + chunk(b"IDAT", zlib.compress(unfiltered.tobytes()))
        + chunk(b"IEND", b"")
    )
