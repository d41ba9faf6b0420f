"""Make radar shards and train a despeckler on them with DDP.

torchrun --standalone --nproc-per-node 2 examples/despeckle.py --shards /tmp/shards
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from process_group import print_once, process_group, sum_over_ranks
from speckle import Despeckler, make_shards, open_shards
from torch.nn.functional import mse_loss
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

import fastshard as fs


def train(args: argparse.Namespace, device: torch.device) -> None:
    if dist.get_rank() == 0 and not any(args.shards.glob("train_*.npy")):
        make_shards(args.shards, args.samples)
    dist.barrier()

    data = open_shards(args.shards)
    loader = fs.DataLoader(data, batch_size=args.batch_size, shuffle=True, augment="d4", device=device)
    loader.check_ranks()
    print_once(f"{len(data):,} samples, {dist.get_world_size()} ranks, {dist.get_backend()} on {device.type}")

    torch.manual_seed(0)
    model = DistributedDataParallel(Despeckler().to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    for epoch in range(args.epochs):
        loader.set_epoch(epoch)
        total_loss = torch.zeros((), device=device)
        for noisy, clean in tqdm(loader, f"epoch {epoch}", leave=False, disable=dist.get_rank() > 0):
            loss = mse_loss(model(noisy), clean)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total_loss += loss.detach() * len(noisy)
        dist.all_reduce(total_loss)
        print_once(f"epoch {epoch}: loss {total_loss.item() / len(data):.4f}")

    stats = loader.stats()
    speed, waiting = sum_over_ranks(torch.tensor([stats.samples_per_second, stats.wait_share], device=device))
    print_once(f"{speed:,.0f} samples/s, {waiting / dist.get_world_size():.1%} of the time waiting for data")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--shards", type=Path, required=True, help="a folder; filled if it has no train_*.npy"
    )
    parser.add_argument("--samples", type=int, default=3001, help="how many samples to make")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=4)
    arguments = parser.parse_args()
    with process_group() as rank_device:
        train(arguments, rank_device)
