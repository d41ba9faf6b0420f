"""Train the despeckler with Horovod. The loader needs no sampler: it asks Horovod for its rank.

horovodrun -np 2 python examples/train_horovod.py --shards /tmp/shards
"""

import argparse
from pathlib import Path

import horovod.torch as hvd
import torch
from speckle import Despeckler, make_shards, open_shards
from torch.nn.functional import mse_loss

import fastshard as fs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--shards", type=Path, required=True, help="a folder; filled if it has no train_*.npy")
parser.add_argument("--epochs", type=int, default=3)
args = parser.parse_args()

hvd.init()
device = torch.device("cpu")
if torch.cuda.device_count() >= hvd.local_size():
    device = torch.device("cuda", hvd.local_rank())
    torch.cuda.set_device(device)
if hvd.rank() == 0 and not any(args.shards.glob("train_*.npy")):
    make_shards(args.shards, samples=1001, size=16)
hvd.barrier()

data = open_shards(args.shards)
loader = fs.DataLoader(data, batch_size=20, shuffle=True, augment="d4", device=device)
loader.check_ranks()

model = Despeckler().to(device)
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
optimizer = hvd.DistributedOptimizer(torch.optim.Adam(model.parameters(), lr=2e-3), model.named_parameters())

for epoch in range(args.epochs):
    loader.set_epoch(epoch)
    totals = torch.zeros(2, dtype=torch.float64)
    for noisy, clean in loader:
        loss = mse_loss(model(noisy), clean)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        totals += torch.tensor([loss.item(), 1.0]) * len(noisy)
    total_loss, samples = hvd.allreduce(totals, op=hvd.Sum).tolist()
    if hvd.rank() == 0:
        print(f"epoch {epoch}: {samples:.0f} of {len(data)} samples, loss {total_loss / samples:.4f}")
