"""Language-model batches from a mixture of corpora, in a job that survives a kill and a change of size.

    python examples/tokens.py 'web/*.bin' 'code/*.bin' --weights 0.8 0.2

Each corpus is headerless uint16 token files. Without any, it makes three small ones of its own:

    python examples/tokens.py
    torchrun --standalone --nproc-per-node 2 examples/tokens.py --checkpoint /tmp/a.json --kill-at-step 12
    torchrun --standalone --nproc-per-node 3 examples/tokens.py --checkpoint /tmp/a.json

The first and the last print the same windows from each corpus, and the same sum of their tokens.
"""

import argparse
import json
import os
import signal
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from process_group import print_once, process_group, sum_over_ranks

import fastshard as fs

CONTEXT = 1024
SAMPLE_TOKENS, SAMPLE_WEIGHTS = (900_000, 200_000, 30_000), (0.6, 0.3, 0.1)


def open_corpus(source: str) -> fs.Dataset:
    fields = {
        "inputs": fs.Field(steps=slice(0, -1), dtype="int64"),
        "targets": fs.Field(steps=slice(1, None), dtype="int64"),
        "corpus": fs.Info("source"),
        "window": fs.Index(),
    }
    # Windows overlap by one token, so no token falls between two samples' targets.
    return fs.Dataset(source, fields, raw_dtype="uint16", window=CONTEXT + 1, stride=CONTEXT)


def make_corpora(folder: str) -> list[str]:
    paths = [f"{folder}/{number}.bin" for number in range(len(SAMPLE_TOKENS))]
    for seed, (path, tokens) in enumerate(zip(paths, SAMPLE_TOKENS)):
        np.random.default_rng(seed).integers(50257, size=tokens, dtype="uint16").tofile(path)
    return paths


def save(checkpoint: dict, path: Path) -> None:
    """Write, then rename: a kill while saving leaves the previous checkpoint whole."""
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(checkpoint))
    partial.replace(path)


def run(args: argparse.Namespace, device: torch.device) -> None:
    corpora = [open_corpus(source) for source in args.corpora]
    mix = fs.Mix(corpora, args.weights or [len(corpus) for corpus in corpora], length=args.windows)
    loader = fs.DataLoader(mix, args.batch_size, shuffle=True, seed=0, device=device)
    if dist.get_rank() == 0:
        loader.explain()

    # These sums stand in for a model: the windows from each corpus, and then all their tokens.
    step, sums = 0, np.zeros(len(corpora) + 1, np.int64)
    if args.checkpoint and args.checkpoint.exists():
        checkpoint = json.loads(args.checkpoint.read_text())
        loader.load_state_dict(checkpoint["loader"])
        step, sums = checkpoint["step"], np.array(checkpoint["sums"])
        print_once(f"resuming after step {step}, on {dist.get_world_size()} ranks")
    loader.check_ranks()

    for epoch in range(loader.epoch, args.epochs):
        loader.set_epoch(epoch)
        for batch in loader:
            real = batch["window"] >= 0  # An epoch's last step may repeat a window, to give each rank one.
            counts = torch.bincount(batch["corpus"][real], minlength=len(corpora))
            sums += sum_over_ranks(torch.cat([counts, batch["targets"][real].sum()[None]]))
            step += 1
            if dist.get_rank() == 0 and args.checkpoint and step % args.save_every == 0:
                save({"step": step, "sums": sums.tolist(), "loader": loader.state_dict()}, args.checkpoint)
            if dist.get_rank() == 0 and step == args.kill_at_step:
                os.kill(os.getpid(), signal.SIGKILL)
    print_once(f"windows by corpus {sums[:-1].tolist()}, sum of targets {sums[-1]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", nargs="*", help="a file, folder or quoted pattern for each")
    parser.add_argument("--weights", type=float, nargs="+", help="by default, in proportion to their sizes")
    parser.add_argument("--windows", type=int, default=500, help="in an epoch")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--checkpoint", type=Path, help="resumed from, if it exists")
    parser.add_argument("--save-every", type=int, default=5, help="steps between checkpoints")
    parser.add_argument("--kill-at-step", type=int, help="rank 0 sends itself SIGKILL there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, process_group() as rank_device:
        if not arguments.corpora:
            arguments.corpora, arguments.weights = make_corpora(scratch), arguments.weights or SAMPLE_WEIGHTS
        run(arguments, rank_device)
