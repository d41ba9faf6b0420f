"""DDP training, under torchrun or, given "spawn RANKS", under mp.spawn with no launcher variables."""

import dataclasses
import faulthandler
import sys

import torch
import torch.distributed as dist
from reporting import FOLDER, describe, error_of, leave_group, make_loader, report

from fastshard._system.ranks import find_placement


def check_ranks(rank):
    is_last = rank == dist.get_world_size() - 1
    behind = make_loader(shuffle=True)
    behind.set_epoch(1 if is_last else 2)
    loaders = {
        "same": make_loader(shuffle=True),
        "seed": make_loader(shuffle=True, seed=rank),
        "files": make_loader(shuffle=True, source="[012].npy" if is_last else "*.npy"),
        "steps": make_loader(4 if is_last else 8, shuffle=True),
        "epoch": behind,
        "share": make_loader(shuffle=True, rank=0, world_size=dist.get_world_size()),
    }
    return {name: error_of(loader.check_ranks) for name, loader in loaders.items()}


def train(rank=None, world_size=None):
    faulthandler.dump_traceback_later(200)  # Says where a rank hangs, before the test gives up on it.
    loader = make_loader(shuffle=True)  # Before the process group exists, as scripts often do.
    before = find_placement()
    if rank is None:
        dist.init_process_group("gloo")
    else:
        dist.init_process_group("gloo", f"file://{FOLDER}/store", rank=rank, world_size=world_size)
    torch.manual_seed(dist.get_rank())  # Must not reach the order.

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.Adam(model.parameters())
    epochs = []
    for epoch in range(2):
        loader.sampler.set_epoch(epoch)
        epochs.append([])
        for batch in loader:
            model(batch).mean().backward()
            optimizer.step()
            epochs[-1].append(describe(batch))
    report(
        dist.get_rank(),
        epochs=epochs,
        length=len(loader),
        weights=model.module.weight.tolist(),
        alone=[describe(batch) for batch in make_loader(world_size=1)],
        source_before=before.source,
        placement=dataclasses.asdict(find_placement()),
        local_size_alone=find_placement(world_size=1).local_size,
        check_ranks=check_ranks(dist.get_rank()),
    )
    leave_group()


if __name__ == "__main__":
    if sys.argv[1] == "spawn":
        torch.multiprocessing.spawn(train, (int(sys.argv[2]),), nprocs=int(sys.argv[2]))
    else:
        train()
