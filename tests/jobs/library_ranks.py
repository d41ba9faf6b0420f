"""Hugging Face's Trainer, Ignite, torchdata and Ray Train's wrapper, each beside torch's loader."""

import itertools
from types import SimpleNamespace
from unittest import mock

import ignite.engine
import ray.train.torch
import torch
import torch.distributed as dist
import transformers
from reporting import FOLDER, describe, error_of, leave_group, lists, numbers, report, warnings_of
from torch.utils import data as stock
from torchdata.stateful_dataloader import StatefulDataLoader

import fastshard as fs

# On CPU ranks the Trainer loads its optimiser to "cpu:0", which torch does not know.
torch.serialization.register_package(
    11, lambda _: None, lambda storage, to: storage if to == "cpu:0" else None
)


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, x):
        self.seen.append(describe(x))
        return {"loss": (self.weight * x).mean()}


def use_trainer(name, make):
    """Two epochs of seven steps, and the same from the checkpoint of step 10."""

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return self.accelerator.prepare(make(self.train_dataset))

    def train(checkpoint=None):
        quiet = {"report_to": [], "disable_tqdm": True, "use_cpu": True, "logging_strategy": "no"}
        arguments = transformers.TrainingArguments(FOLDER / name, num_train_epochs=2, save_steps=10, **quiet)
        model = Recorder()
        Trainer(model, arguments, train_dataset=fs.Dataset(FOLDER / "*.npy", {"x": fs.Field()})).train(
            checkpoint
        )
        dist.barrier()
        return model.seen

    found = {"unbroken": train()}
    found["warnings"] = warnings_of(lambda: found.update(resumed=train(str(FOLDER / name / "checkpoint-10"))))
    return found


def use_trainers():
    def augmented(data):
        return fs.DataLoader(data, 8, True, augment="d4")

    found = {
        "torchs": use_trainer("torchs", lambda data: stock.DataLoader(data, 8, True)),
        "shuffled": use_trainer("shuffled", lambda data: fs.DataLoader(data, 8, True)),
        "sampled": use_trainer(
            "sampled", lambda data: fs.DataLoader(data, 8, sampler=stock.RandomSampler(data))
        ),
        "alone": use_trainer(
            "alone", lambda data: fs.DataLoader(stock.Subset(data, range(56)), 8, True, world_size=1)
        ),
        "augmented": use_trainer("augmented", augmented),
    }
    with mock.patch("accelerate.data_loader.DataLoader", fs.DataLoader):  # As after the global swap.
        found["swapped"] = use_trainer("swapped", augmented)
    return found


def use_ignite(make):
    def run(state=None):
        seen = []
        engine = ignite.engine.DeterministicEngine(lambda _, batch: seen.append(describe(batch)))
        if state:
            engine.load_state_dict(state)
        torch.manual_seed(0)
        engine.run(make(fs.Dataset(FOLDER / "*.npy")), max_epochs=3)
        return seen

    unbroken = run()
    length = len(unbroken) // 3
    state = {"iteration": length + 3, "epoch_length": length, "max_epochs": 3, "rng_states": None}
    return {
        "epochs": [unbroken[at : at + length] for at in range(0, 3 * length, length)],
        "resumed": run(state),
    }


def use_torchdata(workers):
    def make():
        return StatefulDataLoader(fs.IterableDataset(numbers(), 8, shuffle=True), None, num_workers=workers)

    loader = make()
    epochs, states = [lists(loader), []], [loader.state_dict()]
    for batch in loader:
        epochs[1].append(batch.tolist())
        states += [loader.state_dict()] * (len(epochs[1]) == 3)
    epochs.append(lists(loader))
    resumed = []
    for state in states:
        loader = make()
        loader.load_state_dict(state)
        resumed.append([lists(loader), lists(loader)])
    return {"epochs": epochs, "resumed": resumed}


def use_ray():
    """Its own function and wrapper, with these ranks in place of a Ray cluster's."""
    context = SimpleNamespace(get_world_size=dist.get_world_size, get_world_rank=dist.get_rank)
    prepare = ray.train.torch.prepare_data_loader
    with (
        mock.patch("ray.train.get_context", return_value=context),
        mock.patch("ray.train.torch.get_device", return_value=torch.device("cpu")),
    ):
        loader, resumed = (prepare(fs.DataLoader(numbers(), 8, True)) for _ in range(2))
        loader.sampler.set_epoch(1)
        first = lists(itertools.islice(loader, 3))
        resumed.load_state_dict(loader.state_dict())
        sampled = fs.DataLoader(fs.Dataset(FOLDER / "*.npy"), 8, sampler=range(50), augment="d4")
        return {
            "ours": first + lists(resumed),
            "torchs": lists(prepare(stock.DataLoader(numbers(), 8, True))),
            "sampled": error_of(lambda: prepare(sampled)),
        }


findings = {"trainer": use_trainers()}  # It makes the process group.
findings["ignite"] = {
    "ours": use_ignite(lambda data: fs.DataLoader(data, 8, True, augment="d4", block_size=32)),
    "alone": use_ignite(lambda data: fs.DataLoader(data, 8, True, augment="d4", world_size=1)),
    "torchs": use_ignite(lambda data: stock.DataLoader(data, 8, True)),
}
report(dist.get_rank(), torchdata=[use_torchdata(0), use_torchdata(2)], ray=use_ray(), **findings)
leave_group()
