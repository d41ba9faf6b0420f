"""Made-up radar patches and a small network that removes their speckle, shared by several examples."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

import fastshard as fs

MEAN, STD = [-11.2, -18.4], [4.1, 4.6]  # Of the VV and VH polarisations, in dB.


def make_shards(folder: Path, samples: int, size: int = 64) -> None:
    """Write rows of (noisy VV, noisy VH, clean VV, clean VH) into seven files of unequal length."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    ends = np.round(samples * np.linspace(0, 1, 8) ** 1.5).astype(int)
    for number, rows in enumerate(np.diff(ends)):
        fields = random.standard_normal((rows, 2, size // 8, size // 8)).repeat(8, axis=2).repeat(8, axis=3)
        clean = fields * np.reshape(STD, (2, 1, 1)) + np.reshape(MEAN, (2, 1, 1))
        noisy = clean + 10 * np.log10(random.gamma(4, 1 / 4, clean.shape))  # The speckle of four looks.
        np.save(folder / f"train_{number}.npy", np.concatenate([noisy, clean], axis=1).astype(np.float32))


def open_shards(folder: Path) -> fs.Dataset:
    """Samples of (noisy, clean), both normalised."""
    noisy, clean = (fs.Field(channels=pair, mean=MEAN, std=STD) for pair in ([0, 1], [2, 3]))
    return fs.Dataset(folder / "train_*.npy", fields=(noisy, clean))


class Despeckler(nn.Module):
    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.speckle = nn.Sequential(
            nn.Conv2d(2, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, 2, 3, padding=1),
        )

    def forward(self, noisy: torch.Tensor) -> torch.Tensor:
        return noisy - self.speckle(noisy)
