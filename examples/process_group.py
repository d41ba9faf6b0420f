"""The DDP set-up that the examples share. Nothing here is particular to fastshard."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist


@contextmanager
def process_group() -> Iterator[torch.device]:
    """Join torchrun's job, or be a job of one process. Yields this rank's device."""
    device = torch.device("cpu")
    if torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1)):
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    store, rank, world_size = (
        next(dist.rendezvous("env://")) if "RANK" in os.environ else (dist.HashStore(), 0, 1)
    )
    # torchrun's store outlives a restart, and still holds the addresses of the ranks that died.
    store = dist.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=world_size)
    yield device
    # Holding the last collective keeps gloo's threads from freeing tensors at exit, which can hang torch.
    last = dist.barrier(async_op=True)
    last.wait()
    dist.destroy_process_group()


def sum_over_ranks(values: torch.Tensor) -> list[float]:
    dist.all_reduce(values)
    return values.tolist()


def print_once(message: str) -> None:
    if dist.get_rank() == 0:
        print(message, flush=True)
