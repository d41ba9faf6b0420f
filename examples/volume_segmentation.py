"""Segment volumes with nnU-Net's sampling and augmentation, on made-up scans or your own.

torchrun --standalone --nproc-per-node 2 examples/volume_segmentation.py --scans /tmp/scans
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from process_group import print_once, process_group, sum_over_ranks
from torch import nn
from torch.nn.functional import cross_entropy, interpolate, one_hot
from torch.nn.parallel import DistributedDataParallel

import fastshard as fs

AUGMENT = fs.Augment(
    hflip=True,
    vflip=True,
    dflip=True,
    rotate=[fs.Range(-30, 30, chance=0.2)] * 3,
    scale=fs.Range(0.7, 1.4, chance=0.2),
    jitter=fs.Jitter(
        noise=fs.Range(0, 0.1, chance=0.1),
        blur=fs.Range(0.5, 1, chance=0.1),
        brightness=fs.Range(0.75, 1.25, chance=0.15),
        contrast=fs.Range(0.75, 1.25, chance=0.15),
        coarsen=fs.Range(0.5, 1, chance=0.125),
        gamma=fs.Range(0.7, 1.5, chance=0.37),
    ),
)


def make_scans(folder: Path, count: int = 8) -> None:
    """Noisy scans of different sizes, each with a bright organ (label 1) that holds a dark lesion (2)."""
    random = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        shape = random.integers(40, 64, 3)
        centre = shape * random.uniform(0.35, 0.65, 3)
        distance = np.linalg.norm(np.indices(shape) - centre[:, None, None, None], axis=0)
        mask = (distance < 13).astype(np.uint8) + (distance < 7)
        image = np.choose(mask, [0, 150, -120]) + random.normal(0, 40, shape)
        np.save(folder / f"image_{number}.npy", image[None].astype(np.int16))
        np.save(folder / f"mask_{number}.npy", mask)


def block(before: int, after: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv3d(before, after, 3, stride, 1), nn.BatchNorm3d(after), nn.LeakyReLU())


class SmallUNet(nn.Module):
    def __init__(self, channels: int, classes: int, width: int = 8) -> None:
        super().__init__()
        self.fine = block(channels, width)
        self.coarse = block(width, 2 * width, stride=2)
        self.head = nn.Conv3d(3 * width, classes, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        fine = self.fine(image)
        return self.head(torch.cat([fine, interpolate(self.coarse(fine), fine.shape[2:])], 1))


def overlaps(shares: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The numerator and denominator of each foreground class's Dice score."""
    truth = one_hot(mask, shares.shape[1]).movedim(-1, 1)
    return torch.stack([2 * shares * truth, shares + truth]).sum((1, 3, 4, 5))[:, 1:]


def train(args: argparse.Namespace, device: torch.device) -> None:
    if dist.get_rank() == 0 and not any(args.scans.glob("image_*.npy")):
        make_scans(args.scans)
    dist.barrier()

    image = fs.Field(
        "image", clip=args.window, mean=np.mean(args.window), std=np.ptp(args.window) / 4, jitter=True
    )
    data = fs.Dataset(
        {"image": args.scans / "image_*.npy", "mask": args.scans / "mask_*.npy"},
        (image, fs.Field("mask", resample="vote", dtype="int64")),
        layout={"image": "CDHW", "mask": "DHW"},
        sample_axis=None,
        patches=fs.Patches((args.patch,) * 3, args.patches, focus=fs.Focus("mask", range(1, args.classes))),
    )
    loader = fs.DataLoader(data, args.batch_size, shuffle=True, augment=AUGMENT, device=device)

    torch.manual_seed(0)
    model = DistributedDataParallel(SmallUNet(len(data[0][0]), args.classes).to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
    for epoch in range(args.epochs):
        loader.set_epoch(epoch)
        totals = torch.zeros(2, args.classes - 1, device=device)
        for images, masks in loader:
            scores = model(images)
            shared, both = overlaps(scores.softmax(1), masks)
            loss = cross_entropy(scores, masks) - (shared / (both + 1e-5)).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            totals += overlaps(one_hot(scores.argmax(1), args.classes).movedim(-1, 1), masks)
        shared, both = np.reshape(sum_over_ranks(totals.flatten()), (2, -1))
        print_once(f"epoch {epoch}: Dice on the training patches {np.mean(shared / both):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--scans",
        type=Path,
        required=True,
        help="a folder of image_*.npy and mask_*.npy; filled if it has none",
    )
    parser.add_argument("--classes", type=int, default=3, help="with the background")
    parser.add_argument("--window", type=float, nargs=2, default=(-200, 250), help="the intensities to keep")
    parser.add_argument("--patch", type=int, default=32, help="a patch's side")
    parser.add_argument("--patches", type=int, default=100, help="in an epoch")
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    with process_group() as rank_device:
        train(arguments, rank_device)
