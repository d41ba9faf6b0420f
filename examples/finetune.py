"""Trains a small language model on packed documents, and resumes on another number of ranks.

    torchrun --standalone --nproc-per-node 2 examples/finetune.py /tmp/run --stop-at-step 12
    torchrun --standalone --nproc-per-node 3 examples/finetune.py /tmp/run

It needs transformers. The folder gets made-up documents, in which the tokens count up, and the checkpoint.
The two runs together train on each token once in every epoch.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from process_group import print_once, process_group, sum_over_ranks
from transformers import LlamaConfig, LlamaForCausalLM

import fastshard as fs

VOCABULARY, CONTEXT = 64, 128
FIELDS = {
    "input_ids": fs.Field(dtype="int64"),
    "labels": fs.Field(dtype="int64", first=-100, blank=-100),
    "position_ids": fs.Positions(),
    "cu_seq_lens_q": fs.Info("offsets"),
    "cu_seq_lens_k": fs.Info("offsets"),
    "max_length_q": fs.Info("longest"),
    "max_length_k": fs.Info("longest"),
}


def write_documents(folder: Path) -> None:
    random = np.random.default_rng(0)
    with fs.Writer(folder) as writer:
        for length in random.lognormal(3, 0.7, 1000).clip(2, CONTEXT).astype(int):
            writer.append_sequence(((np.arange(length) + random.integers(99)) % VOCABULARY).astype(np.int32))


def make_model() -> LlamaForCausalLM:
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    # With a cache, transformers would let the documents of a row see each other.
    return LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, use_cache=False, **sizes))


def train(args: argparse.Namespace, device: torch.device) -> None:
    documents, checkpoint = args.folder / "documents", args.folder / "checkpoint.pt"
    if dist.get_rank() == 0 and not documents.exists():
        write_documents(documents)
    dist.barrier()
    packs = fs.Packed(fs.Dataset(documents, FIELDS), CONTEXT)
    loader = fs.DataLoader(packs, args.batch_size, shuffle=True, seed=0, device=device)
    model = torch.nn.parallel.DistributedDataParallel(make_model().to(device))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}

    step = trained = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu")
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        step, trained = saved["counts"]
        print_once(f"resuming after step {step}, on {dist.get_world_size()} ranks")

    for epoch in range(loader.epoch, args.epochs):
        loader.set_epoch(epoch)
        for batch in loader:
            # The ranks have unequally many targets, so each divides by their mean count, and not by its own.
            (targets,) = sum_over_ranks((batch["labels"] != -100).sum()[None])
            loss = model(**batch, num_items_in_batch=targets / dist.get_world_size()).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step, trained = step + 1, trained + targets
            if step == args.stop_at_step:
                if dist.get_rank() == 0:
                    states = {name: part.state_dict() for name, part in parts.items()}
                    torch.save({**states, "counts": (step, trained)}, checkpoint)
                return
        print_once(f"epoch {epoch}: loss {loss.item():.3f}, {trained} targets so far")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--stop-at-step", type=int, help="saves a checkpoint there, and ends")
    arguments = parser.parse_args()
    with process_group() as rank_device:
        train(arguments, rank_device)
