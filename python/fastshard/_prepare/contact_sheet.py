"""Samples as a picture: a column for each sample, a line for each channel, before and after augmentation."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TILE = 128  # Pixels on a tile's longer side, at most.
_GAP = 4
_BACKGROUND = 40
_NOT_FINITE = (255, 0, 255)
_MOST_CHANNELS = 16


def _as_nchw(batch: NDArray[Any], layout: str) -> NDArray[Any]:
    """Of other axes, such as depth or time, the middle slice; with tiles thinned or enlarged to fit."""
    batch = batch[
        (slice(None), *(slice(None) if a in "CHW" else n // 2 for a, n in zip(layout, batch.shape[1:])))
    ]
    axes = "".join(axis for axis in layout if axis in "CHW")
    if "C" not in axes:
        batch, axes = batch[:, None], "C" + axes
    batch = batch.transpose(0, *(1 + axes.index(axis) for axis in "CHW"))[:, :_MOST_CHANNELS]
    side = max(batch.shape[2:])
    if side > _TILE:
        step = -(-side // _TILE)
        return batch[:, :, ::step, ::step]
    return batch.repeat(_TILE // side, axis=2).repeat(_TILE // side, axis=3)


def _display_range(values: NDArray[Any]) -> tuple[float, float]:
    """Floats lose their outer percent, since one bright target would leave the rest black."""
    finite = values[np.isfinite(values)].astype(np.float64)
    if not finite.size:
        return 0.0, 0.0
    low, high = np.percentile(finite, [1, 99] if values.dtype.kind == "f" else [0, 100])
    return (float(low), float(high)) if low < high else (float(finite.min()), float(finite.max()))


def _pixels(values: NDArray[Any], low: float, high: float) -> NDArray[np.uint8]:
    """(N, 1 or 3, H, W) values to (N, H, W, 3) pixels."""
    scaled = np.nan_to_num((values.astype(np.float64) - low) / (high - low or 1)).clip(0, 1)
    pixels = (
        (scaled * 255).round().astype(np.uint8).transpose(0, 2, 3, 1).repeat(3 // values.shape[1], axis=3)
    )
    pixels[~np.isfinite(values).all(axis=1)] = _NOT_FINITE
    return np.asarray(pixels)


def lines(
    name: str, layout: str, plain: NDArray[Any], augmented: NDArray[Any] | None = None
) -> Iterator[tuple[str, NDArray[np.uint8]]]:
    """The caption and tiles of each line of one array."""
    versions = [("", plain)] + ([] if augmented is None else [(", augmented", augmented)])
    images = [_as_nchw(np.abs(batch) if batch.dtype.kind == "c" else batch, layout) for _, batch in versions]
    is_colour = images[0].shape[1] == 3 and plain.dtype == np.uint8
    for channel in range(1 if is_colour else images[0].shape[1]):
        chosen = slice(None) if is_colour else slice(channel, channel + 1)
        low, high = (0.0, 255.0) if is_colour else _display_range(images[0][:, chosen])
        caption = f"{name} in colour" if is_colour else f"{name} channel {channel}, {low:.4g} to {high:.4g}"
        for (remark, _), image in zip(versions, images):
            yield caption + remark, _pixels(image[:, chosen], low, high)


def compose(tiles: Sequence[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    pitch = _GAP + max(line.shape[2] for line in tiles)
    height = _GAP + sum(line.shape[1] + _GAP for line in tiles)
    sheet = np.full((height, _GAP + pitch * len(tiles[0]), 3), _BACKGROUND, np.uint8)
    top = _GAP
    for line in tiles:
        for column, tile in enumerate(line):
            left = _GAP + column * pitch
            sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
        top += line.shape[1] + _GAP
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
