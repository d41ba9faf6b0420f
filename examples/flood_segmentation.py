"""Train flood segmentation with DDP on patches cut from whole scenes, and predict whole held-out scenes.

    torchrun --standalone --nproc-per-node 2 examples/flood_segmentation.py \
        --train train/images train/masks --test test/images test/masks

Each file is one scene, of any size. Images are (C, H, W) of any numeric type, with NaN where there is no
data. Masks are (H, W): 1 is water, 0 is dry, and -1 is unlabelled.
"""

from __future__ import annotations

import argparse
import math

import torch
import torch.distributed as dist
from process_group import print_once, process_group, sum_over_ranks
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.parallel import DistributedDataParallel

import fastshard as fs


def make_model(channels: int, width: int = 16) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, dilation in (channels, 1), (width, 2), (width, 4):
        layers += [nn.Conv2d(inputs, width, 3, padding=dilation, dilation=dilation), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(width, 1, 1), nn.Flatten(1, 2))


def water_iou(model: nn.Module, tiles: fs.Dataset, device: torch.device) -> float:
    """Each rank scores whole scenes. Counts are summed, because a mean of ratios would be off."""

    def predict(batch: list[torch.Tensor]) -> torch.Tensor:
        image, mask = batch
        return torch.stack([model(image), mask], dim=1)  # The mask is put together again as well.

    counts = torch.zeros(2, dtype=torch.int64, device=device)
    for _, (logits, mask) in fs.stitch(predict, tiles, 16, device=device, world_size=dist.get_world_size()):
        found, water = (logits > 0) & (mask > -0.5), mask > 0.5
        counts += torch.stack([(found & water).sum(), (found | water).sum()])
    intersection, union = sum_over_ranks(counts)
    return intersection / union if union else float("nan")


def train(args: argparse.Namespace, device: torch.device) -> None:
    every_pixel = fs.Dataset(
        args.train[0],
        fs.Field(dtype=torch.float32, pad=math.nan),
        sample_axis=None,
        patches=fs.Tiles(64, edge="pad"),
    )
    statistics = fs.statistics(every_pixel, distributed=True)
    mean, std = statistics.mean.tolist(), statistics.std.tolist()
    fields = (
        fs.Field(
            "image", fill_nan=sum(mean) / len(mean), mean=mean, std=std, dtype=torch.float32, pad="reflect"
        ),
        fs.Field("mask", dtype=torch.float32, pad=-1),
    )

    def open_scenes(images: str, masks: str, patches: fs.Patches | fs.Tiles) -> fs.Dataset:
        return fs.Dataset({"image": images, "mask": masks}, fields, sample_axis=None, patches=patches)

    # Water is often rare, so some patches are centred on it. None is mostly unlabelled or short of data.
    patches = fs.Patches(
        args.size,
        args.count,
        by="area",
        focus=fs.Focus("mask", [1], share=0.25),
        avoid=[fs.Avoid("mask", [-1], share=0.5), fs.Avoid("image", [math.nan], share=0.1)],
    )
    tiles = open_scenes(*args.test, fs.Tiles(4 * args.size, stride=2 * args.size))
    # One draw places and turns an image and its mask together, anew in each epoch.
    loader = fs.DataLoader(
        open_scenes(*args.train, patches), args.batch_size, True, augment="d4", device=device
    )
    loader.check_ranks()

    torch.manual_seed(0)
    model = DistributedDataParallel(make_model(len(mean)).to(device))
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, args.epochs * len(loader))
    for epoch in range(args.epochs):
        loader.set_epoch(epoch)
        for image, mask in loader:
            loss = binary_cross_entropy_with_logits(model(image), (mask == 1).float(), (mask >= 0).float())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print_once(f"epoch {epoch}: held-out water IoU {water_iou(model.module, tiles, device):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for part in "--train", "--test":
        parser.add_argument(
            part, nargs=2, required=True, metavar=("IMAGES", "MASKS"), help="files, folders or globs"
        )
    parser.add_argument("--size", type=int, default=32, help="of a training patch")
    parser.add_argument("--count", type=int, default=2752, help="patches in an epoch")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()
    with process_group() as rank_device:
        train(arguments, rank_device)
