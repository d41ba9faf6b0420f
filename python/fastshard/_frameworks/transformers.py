"""Hugging Face's Trainer, which resumes by setting the epoch and skipping batches."""

from __future__ import annotations

from .._sampling.order import Order
from .callers import caller


def take_trainer_seed(order: Order) -> None:
    """Call at set_epoch. A default seed from the RNG would be another one after a resume."""
    frame = caller("transformers.trainer") if order.drawn_seed is None else None
    arguments = getattr(frame and frame.f_locals.get("self"), "args", None)
    if arguments is not None:
        order.drawn_seed = arguments.seed if arguments.data_seed is None else arguments.data_seed
