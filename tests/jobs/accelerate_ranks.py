"""Accelerate with its default settings."""

import warnings

import accelerate
import torch
from reporting import FOLDER, describe, error_of, make_loader, plain_epochs, report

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


def misuse():
    def prepare_and_read():
        next(iter(accelerator.prepare(make_loader(shuffle=True))))

    def prepare_without_hook(loader, **_):
        return accelerate.data_loader.prepare_data_loader(loader)

    accelerator.dataloader_config.split_batches = True
    errors = {"split_batches": error_of(prepare_and_read)}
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
    errors=misuse(),
)
accelerator.end_training()
