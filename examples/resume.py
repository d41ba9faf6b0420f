"""Train with checkpoints in mid-epoch, so that a killed job goes on from the next batch.

    torchrun --standalone --nproc-per-node 2 examples/resume.py --shards /tmp/shards --checkpoint /tmp/a.pt
    torchrun --standalone --nproc-per-node 2 --max-restarts 1 examples/resume.py --shards /tmp/shards \
        --checkpoint /tmp/b.pt --kill-at-step 37

Both runs print the same digest of their final weights.
"""

import argparse
import hashlib
import os
import signal
from pathlib import Path

import torch
import torch.distributed as dist
from process_group import print_once, process_group
from speckle import Despeckler, make_shards, open_shards
from torch.nn.functional import mse_loss
from torch.nn.parallel import DistributedDataParallel

import fastshard as fs


def save(checkpoint: dict, path: Path) -> None:
    """Write, then rename: a kill while saving leaves the previous checkpoint whole."""
    partial = path.with_name(path.name + ".partial")
    torch.save(checkpoint, partial)
    partial.replace(path)


def train(args: argparse.Namespace, device: torch.device) -> None:
    if dist.get_rank() == 0 and not any(args.shards.glob("train_*.npy")):
        make_shards(args.shards, samples=1001, size=16)
    dist.barrier()

    data = open_shards(args.shards)
    loader = fs.DataLoader(data, args.batch_size, shuffle=True, block_size=256, augment="d4", device=device)
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    model = DistributedDataParallel(Despeckler().to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)

    # The loader is saved like the model and the optimizer. Its state is the same on every rank.
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    step = 0
    if args.checkpoint.exists():
        checkpoint = torch.load(args.checkpoint, map_location=device, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])
        step = checkpoint["step"]
        print_once(f"resuming after step {step}, in epoch {loader.epoch}")
    loader.check_ranks()

    first_attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") == "0"
    for epoch in range(loader.epoch, args.epochs):
        loader.set_epoch(epoch)
        for noisy, clean in loader:
            optimizer.zero_grad()
            mse_loss(model(noisy), clean).backward()
            optimizer.step()
            step += 1
            if dist.get_rank() == 0 and step % args.save_every == 0:
                save(
                    {"step": step, **{name: part.state_dict() for name, part in parts.items()}},
                    args.checkpoint,
                )
            if dist.get_rank() == 0 and step == args.kill_at_step and first_attempt:
                os.kill(os.getpid(), signal.SIGKILL)

    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach().cpu().numpy()
    print_once(f"{step} steps, weights {hashlib.sha256(weights.tobytes()).hexdigest()[:16]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--shards", type=Path, required=True, help="a folder; filled if it has no train_*.npy"
    )
    parser.add_argument("--checkpoint", type=Path, required=True, help="resumed from, if it exists")
    parser.add_argument("--batch-size", type=int, default=20)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--save-every", type=int, default=10, help="steps between checkpoints")
    parser.add_argument("--kill-at-step", type=int, help="rank 0 sends itself SIGKILL there, once")
    arguments = parser.parse_args()
    with process_group() as rank_device:
        train(arguments, rank_device)
