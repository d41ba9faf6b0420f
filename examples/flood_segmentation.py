"""Train flood segmentation with DDP from paired image and mask shards, and report held-out water IoU.

    torchrun --standalone --nproc-per-node 2 examples/flood_segmentation.py \
        --train patches/train/images patches/train/masks --test patches/test/images patches/test/masks

Images are (N, C, H, W) of any numeric type, with square patches; NaN counts as the channel's mean.
Masks are (N, H, W): 1 is water, 0 is dry, and any other value is ignored.
"""

import argparse

import torch
import torch.distributed as dist
from process_group import print_once, process_group, sum_over_ranks
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.parallel import DistributedDataParallel

import fastshard as fs


def open_pairs(images: str, masks: str, mean: list[float], std: list[float]) -> fs.Dataset:
    image = fs.Field("image", mean=mean, std=std, dtype=torch.float32)
    mask = fs.Field("mask", dtype=torch.float32)
    return fs.Dataset({"image": images, "mask": masks}, fields=(image, mask, fs.Index()))


def make_model(channels: int, width: int = 16) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, dilation in (channels, 1), (width, 2), (width, 4):
        layers += [nn.Conv2d(inputs, width, 3, padding=dilation, dilation=dilation), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(width, 1, 1), nn.Flatten(1, 2))


def is_labelled(mask: torch.Tensor) -> torch.Tensor:
    return (mask == 0) | (mask == 1)


@torch.no_grad()
def water_iou(model: nn.Module, loader: fs.DataLoader, device: torch.device) -> float:
    """Each rank scores its share. Counts are summed, because a mean of ratios would be off."""
    counts = torch.zeros(2, dtype=torch.int64, device=device)
    for image, mask, index in loader:
        scored = is_labelled(mask) & (index >= 0)[:, None, None]  # A repeated sample has index -1.
        found, water = model(image.nan_to_num()) > 0, mask == 1
        counts += torch.stack([(found & water & scored).sum(), ((found | water) & scored).sum()])
    intersection, union = sum_over_ranks(counts)
    return intersection / union if union else float("nan")


def train(args: argparse.Namespace, device: torch.device) -> None:
    statistics = fs.statistics(fs.Dataset(args.train[0]), distributed=True)
    mean, std = statistics.mean.tolist(), statistics.std.tolist()
    train_data, test_data = open_pairs(*args.train, mean, std), open_pairs(*args.test, mean, std)
    # One draw turns an image and its mask together.
    train_loader = fs.DataLoader(train_data, args.batch_size, shuffle=True, augment="d4", device=device)
    test_loader = fs.DataLoader(test_data, args.batch_size, world_size=dist.get_world_size(), device=device)
    train_loader.check_ranks()

    torch.manual_seed(0)
    model = DistributedDataParallel(make_model(len(mean)).to(device))
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, args.epochs * len(train_loader))
    for epoch in range(args.epochs):
        train_loader.set_epoch(epoch)
        for image, mask, _ in train_loader:
            logits = model(image.nan_to_num())
            loss = binary_cross_entropy_with_logits(logits, (mask == 1).float(), is_labelled(mask).float())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print_once(f"epoch {epoch}: held-out water IoU {water_iou(model.module, test_loader, device):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for part in "--train", "--test":
        parser.add_argument(
            part, nargs=2, required=True, metavar=("IMAGES", "MASKS"), help="folders or globs"
        )
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()
    with process_group() as rank_device:
        train(arguments, rank_device)
