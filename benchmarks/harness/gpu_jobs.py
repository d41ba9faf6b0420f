"""Four trainings on made-up data. `small` ones only show that the benchmark runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

import fastshard as fs


@dataclass
class Training:
    dataset: fs.Dataset
    batch_size: int
    augment: Any
    model: nn.Module
    loss: Any = nn.functional.cross_entropy

    def loader(self, **delivery):
        options = {"shuffle": True, "drop_last": True, "num_workers": 2, "augment": self.augment}
        return fs.DataLoader(self.dataset, self.batch_size, **options, **delivery)

    def stepper(self, batch, card):
        x, y = (each.clone() for each in batch)
        model = self.model.to(card.device)
        optimiser = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)

        def learn():
            optimiser.zero_grad()
            with torch.autocast(
                card.device, torch.bfloat16, enabled=card.device != "cpu", cache_enabled=False
            ):
                loss = self.loss(model(x).float(), y)
            loss.backward()
            optimiser.step()

        replay = card.replayed(learn)

        def step(batch):
            x.copy_(batch[0])
            y.copy_(batch[1])
            replay()

        return step


def _source(folder, rows, **arrays):
    """Each array is a row's shape, its type and the bound of its values."""
    rng = np.random.default_rng(0)
    for name, (shape, dtype, bound) in arrays.items():
        np.save(folder / f"{name}.npy", rng.integers(bound, size=(rows, *shape), dtype="u1").astype(dtype))
    return {name: folder / f"{name}.npy" for name in arrays}


def _pairs(*widths):
    return zip(widths, widths[1:])


def _layer(inputs, outputs, stride=1, dims=2):
    convolution, norm = (nn.Conv2d, nn.BatchNorm2d) if dims == 2 else (nn.Conv3d, nn.InstanceNorm3d)
    return nn.Sequential(convolution(inputs, outputs, 3, stride, 1, bias=False), norm(outputs), nn.ReLU())


class _UNet3d(nn.Module):
    def __init__(self, width, *deeper):
        super().__init__()
        self.enter = _layer(width, width, dims=3)
        if deeper:
            back = nn.ConvTranspose3d(deeper[0], width, 2, 2)
            self.below = nn.Sequential(_layer(width, deeper[0], 2, 3), _UNet3d(*deeper), back)
            self.leave = nn.Sequential(_layer(2 * width, width, dims=3), _layer(width, width, dims=3))

    def forward(self, x):
        x = self.enter(x)
        return self.leave(torch.cat([x, self.below(x)], 1)) if hasattr(self, "below") else x


def _resnet(folder, small):
    from torchvision.models import resnet18

    source = _source(folder, 4 if small else 8192, x=((256, 256, 3), "u1", 256), y=((), "i8", 200))
    fields = fs.Field("x", mean=[124, 116, 104], std=58, to_layout="CHW"), fs.Field("y")
    augment = fs.Augment(crop=32 if small else 224, area=(0.08, 1), hflip=True)
    return Training(fs.Dataset(source, fields, layout={"x": "HWC"}), 2 if small else 512, augment, resnet18())


def _cifar(folder, small):
    source = _source(folder, 4 if small else 49152, x=((3, 32, 32), "u1", 256), y=((), "i8", 10))
    dataset = fs.Dataset(source, (fs.Field("x", mean=120, std=60, pad="reflect"), fs.Field("y")))
    stages = [nn.Sequential(_layer(a, b, 2), _layer(b, b)) for a, b in _pairs(3, 64, 256, 256)]
    model = nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 10))
    return Training(dataset, 2 if small else 1024, fs.Augment(pad=2, hflip=True), model)


def _nnunet(folder, small):
    size, patch = ((12, 12, 12), 8) if small else ((200, 200, 160), 128)
    source = _source(folder, 4, x=((4, *size), "f4", 256), y=(size, "i1", 4))
    fields = fs.Field("x", jitter=True), fs.Field("y", resample="vote", dtype="int64")
    patches = fs.Patches((patch,) * 3, 4 if small else 100)
    jitter = fs.Jitter(
        noise=fs.Range(0, 0.1, chance=0.1),
        blur=fs.Range(0.5, 1, chance=0.1),
        brightness=fs.Range(0.75, 1.25, chance=0.15),
        contrast=fs.Range(0.75, 1.25, chance=0.15),
        coarsen=fs.Range(0.5, 1, chance=0.125),
        gamma=fs.Range(0.7, 1.5, chance=0.4),
    )
    turns, scale = [fs.Range(-30, 30, chance=0.2)] * 3, fs.Range(0.7, 1.4, chance=0.2)
    augment = fs.Augment(hflip=True, vflip=True, dflip=True, rotate=turns, scale=scale, jitter=jitter)
    widths = (32, 64) if small else (32, 64, 128, 256, 320, 320)
    model = nn.Sequential(_layer(4, 32, dims=3), _UNet3d(*widths), nn.Conv3d(32, 4, 1))
    return Training(
        fs.Dataset(source, fields, layout={"x": "CDHW", "y": "DHW"}, patches=patches), 2, augment, model
    )


def _table(folder, small):
    source = _source(folder, 4 if small else 2**20, x=((124,), "f4", 256), y=((128,), "f4", 256))
    dataset = fs.Dataset(source, [fs.Field(name, mean=128, std=74) for name in "xy"])
    layers = [
        nn.Sequential(nn.Linear(a, b), nn.LeakyReLU()) for a, b in _pairs(124, 768, 640, 512, 640, 640, 128)
    ]
    return Training(dataset, 2 if small else 4096, None, nn.Sequential(*layers), nn.functional.mse_loss)


JOBS = {"ResNet-18": _resnet, "CIFAR net": _cifar, "3-D U-Net": _nnunet, "Table MLP": _table}
