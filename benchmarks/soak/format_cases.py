"""The other cases, with their files in HDF5 or Zarr and cut into random chunks."""

from __future__ import annotations

import json
import zlib
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

from .cases import Case
from .episode_cases import EpisodeCase
from .scene_cases import SceneCase
from .warp_cases import WarpCase


class _InChunks(Case):
    @cached_property
    def _is_zarr(self) -> bool:
        return self._rng.random() < 0.3

    def _save(self, name: str, rows: np.ndarray) -> Path:
        rng = self._rng
        chunks = tuple(rng.randint(side // 3 + 1, max(side, 1)) for side in rows.shape)
        if rng.random() < 0.1:
            rows = rows.astype(rows.dtype.newbyteorder(">"))
        if self._is_zarr:
            return _write_zarr(self._folder / f"{name}.zarr", rows, chunks)
        filters = {"compression": rng.choice([None, 1, "lzf"]), "shuffle": rng.random() < 0.5}
        chunked = rows.size and rng.random() < 0.9
        with h5py.File(path := self._folder / f"{name}.h5", "w") as file:
            file.create_dataset("values", data=rows, **{"chunks": chunks, **filters} if chunked else {})
        return path


def _write_zarr(path: Path, rows: np.ndarray, chunks: tuple[int, ...]) -> Path:
    """Without the zarr package, whose threads would look like a leak."""
    path.mkdir()
    layout = {"shape": rows.shape, "chunks": chunks, "dtype": rows.dtype.str, "order": "C"}
    coding = {"compressor": {"id": "zlib", "level": 1}, "filters": None, "fill_value": None}
    (path / ".zarray").write_text(json.dumps({"zarr_format": 2, **layout, **coding}))
    padded = np.pad(rows, [(0, -side % chunk) for side, chunk in zip(rows.shape, chunks)])
    for place in np.ndindex(*(side // chunk for side, chunk in zip(padded.shape, chunks))):
        piece = padded[tuple(slice(at * chunk, (at + 1) * chunk) for at, chunk in zip(place, chunks))]
        (path / ".".join(map(str, place))).write_bytes(zlib.compress(piece.tobytes(), 1))
    return path


class ChunkedCase(_InChunks, Case):
    pass


class ChunkedSceneCase(_InChunks, SceneCase):
    pass


class ChunkedWarpCase(_InChunks, WarpCase):
    pass


class ChunkedEpisodeCase(EpisodeCase, _InChunks):
    pass
