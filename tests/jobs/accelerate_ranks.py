"""Accelerate with its default settings."""

import warnings

import accelerate
import torch
from reporting import (
    FOLDER,
    describe,
    error_of,
    leave_group,
    lists,
    make_loader,
    numbers,
    plain_epochs,
    report,
    warnings_of,
)
from torch.utils import data as stock

import fastshard as fs

accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3)


def train():
    model = torch.nn.Linear(4, 1)
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.Adam(model.parameters()), make_loader(shuffle=True)
    )
    epochs, synced = [[], [], []], []
    for epoch, batches in enumerate(epochs):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch).square().mean())
                optimizer.step()
                optimizer.zero_grad()
            batches.append(describe(batch))
            synced.append(accelerator.sync_gradients)
            if (epoch, len(batches)) == (1, 3):
                accelerator.save_state(FOLDER / "state")
                accelerator.wait_for_everyone()
    accelerator.free_memory()
    return {"epochs": epochs, "synced": synced}


def resume():
    model = torch.nn.Linear(4, 1)
    *_, loader = accelerator.prepare(model, torch.optim.Adam(model.parameters()), make_loader(shuffle=True))
    accelerator.load_state(FOLDER / "state")
    return [[describe(batch) for batch in loader] for _ in range(loader.epoch, 3)]


def gather(batch_size):
    loader = accelerator.prepare(make_loader(batch_size, tail="pad", world_size=2))
    return [describe(accelerator.gather_for_metrics(batch)) for batch in loader]


def is_in_a_loader_after_break():
    loader = accelerator.prepare(make_loader(shuffle=True))
    for _ in loader:
        assert accelerator.gradient_state.active_dataloader is loader
        break
    return accelerator.gradient_state.in_dataloader


def skip():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loader = accelerate.skip_first_batches(accelerator.prepare(make_loader(shuffle=True)), 2)
        return {
            "batches": [describe(batch) for batch in loader],
            "warnings": [str(w.message) for w in caught],
        }


def skip_after_load_state():
    """What Accelerate's own examples do, as torch's loader has no state."""
    accelerator.free_memory()
    model = torch.nn.Linear(4, 1)
    *_, loader = accelerator.prepare(model, torch.optim.Adam(model.parameters()), make_loader(shuffle=True))
    accelerator.load_state(FOLDER / "state")
    return [
        [describe(batch) for batch in each] for each in (accelerator.skip_first_batches(loader, 3), loader)
    ]


class Counting(stock.IterableDataset):
    def __iter__(self):
        return iter(range(64))


def beside_torch(kind):
    """What each rank gets from prepared loaders with a sampler or an iterable dataset."""
    data, found = numbers(), {}
    cases = {
        "random": lambda: kind(data, 4, sampler=stock.RandomSampler(data)),
        "weighted": lambda: kind(data, 4, sampler=stock.WeightedRandomSampler([1] * len(data), 40)),
        "batch sampler": lambda: kind(data, batch_sampler=stock.BatchSampler(range(len(data)), 6, False)),
        "lists": lambda: kind(data, None, sampler=stock.BatchSampler(range(48), 6, False)),
        "other dataset": lambda: kind(range(30), 4, sampler=stock.RandomSampler(range(30))),
        "iterable": lambda: kind(Counting(), 4),
    }
    for name, make in cases.items():
        torch.manual_seed(accelerator.process_index)
        loader = accelerator.prepare(make())
        found[name] = [lists(loader), lists(loader), lists(map(accelerator.gather_for_metrics, loader))]
        if name == "random":
            found[name].append(lists(accelerator.skip_first_batches(loader, 2)))
    return found


def shared_by_hand():
    data = numbers()
    loader = accelerator.prepare(fs.DataLoader(data, 4, sampler=stock.DistributedSampler(data)))
    return lists(loader)


def our_iterable(workers, **options):
    torch.manual_seed(accelerator.process_index)
    batches = fs.IterableDataset(stock.Subset(numbers(), range(64)), 4, shuffle=True, **options)
    loader = accelerator.prepare(stock.DataLoader(batches, None, num_workers=workers))
    return [len(loader), lists(loader), lists(loader)]


def schedule(*, sized_first):
    accelerator.free_memory()
    loader = make_loader(shuffle=True)
    steps = len(loader) if sized_first else len(accelerator.prepare(loader)) * accelerator.num_processes
    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=1)
    accelerator.prepare(optimizer, loader, torch.optim.lr_scheduler.LinearLR(optimizer, total_iters=steps))
    return warnings_of(lambda: list(loader))


def misuse():
    def prepare_and_read():
        next(iter(accelerator.prepare(make_loader(shuffle=True))))

    def prepare_without_hook(loader, **_):
        return accelerate.data_loader.prepare_data_loader(loader)

    errors = {"sharded_iterable": error_of(lambda: our_iterable(0, world_size=2))}
    accelerator.dataloader_config.split_batches = True
    errors["split_batches"] = error_of(prepare_and_read)
    accelerator.dataloader_config.split_batches = False
    del accelerate.state.GradientState._add_dataloader
    errors["no_gradient_state_hook"] = error_of(prepare_and_read)
    accelerate.state.GradientState._add_dataloader = lambda *_: None
    accelerator.prepare_data_loader = prepare_without_hook
    errors["no_prepared_hook"] = error_of(prepare_and_read)
    return errors


report(
    accelerator.process_index,
    **train(),
    resumed=resume(),
    plain=plain_epochs(3, shuffle=True),
    gathered=[gather(batch_size) for batch_size in (8, 10, 17)],
    in_a_loader_after_break=is_in_a_loader_after_break(),
    skipped=skip(),
    skipped_after_load=skip_after_load_state(),
    ours=beside_torch(fs.DataLoader),
    torchs=beside_torch(stock.DataLoader),
    shared_by_hand=shared_by_hand(),
    our_iterable=[our_iterable(0), our_iterable(1)],
    schedulers=[schedule(sized_first=True), schedule(sized_first=False)],
    uneven=warnings_of(lambda: accelerator.prepare(make_loader())),
    errors=misuse(),
)
leave_group()
