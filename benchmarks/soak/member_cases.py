"""The other cases, with their files in tars and zips, or saved by torch."""

from __future__ import annotations

import tarfile
import zipfile
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from .cases import Case
from .episode_cases import EpisodeCase
from .scene_cases import SceneCase


class _InArchives(Case):
    @cached_property
    def _suffix(self) -> str:
        return self._rng.choice(["tar", "zip"])

    def _save(self, name: str, rows: np.ndarray) -> Path:
        loose = super()._save(name, rows)
        path = self._folder / f"part{self._rng.randrange(2)}.{self._suffix}"
        if self._suffix == "tar":
            with tarfile.open(path, "a") as archive:
                archive.add(loose, loose.name)
        else:
            with zipfile.ZipFile(path, "a") as archive:
                archive.write(loose, loose.name, self._rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))
        loose.unlink()
        return path / loose.name


class MemberCase(_InArchives):
    pass


class MemberSceneCase(_InArchives, SceneCase):
    pass


class MemberEpisodeCase(EpisodeCase, _InArchives):
    pass


class TorchCase(Case):
    def _save(self, name: str, rows: np.ndarray) -> Path:
        order = "F" if self._rng.random() < 0.1 else "C"
        torch.save(torch.from_numpy(rows.copy(order)), path := self._folder / f"{name}.pt")
        return path
