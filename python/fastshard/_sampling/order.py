"""Which samples this rank reads, in which order: the arguments that decide it, and the plans they give."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import _native
from .._base import arguments as check
from .._data.native_data import neighbours
from .._system.ranks import Placement, find_placement, horovod, torch_distributed
from .state import TAILS, Progress

_log = logging.getLogger("fastshard")


def check_tail(tail: str | None, drop_last: bool = False) -> str:
    if tail is None:
        return "drop" if drop_last else "exact"
    if drop_last and tail != "drop":
        raise ValueError(f"drop_last=True means tail='drop', which contradicts tail={tail!r}. Give only one.")
    return check.choice(tail, "tail", TAILS)


@dataclass
class Order:
    dataset: Any
    batch_size: int
    shuffle: bool
    block_size: int | None
    tail: str
    given_seed: int | None
    given_rank: int | None
    given_world_size: int | None
    own: bool = True  # False if a sampler is given, which leaves only the seed and the placement in use.
    restored_seed: int | None = None
    # Taken now: by first use the script may have reseeded, and a worker has a seed of its own.
    process_seed: int = field(default_factory=torch.initial_seed)
    placed: Placement | None = None
    placed_in: int = 0  # A process id.
    placed_in_group: bool = False
    announced: Placement | None = None

    def __post_init__(self) -> None:
        self.batch_size = check.integer(self.batch_size, "batch_size", 1, 2**40)
        if self.block_size is not None:
            self.block_size = check.integer(self.block_size, "block_size", 1)
            if not self.shuffle:
                raise ValueError(
                    "block_size is how many samples are shuffled together, so it needs shuffle=True."
                )
        if self.given_seed is not None:
            self.given_seed = check.integer(self.given_seed, "seed", -(2**63), 2**64 - 1) % 2**64
        if self.given_rank is not None:
            self.given_rank = check.integer(self.given_rank, "rank", 0)
        if self.given_world_size is not None:
            self.given_world_size = check.integer(self.given_world_size, "world_size", 1)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "placed": None}  # The process that unpickles it may be another rank.

    def placement(self) -> Placement:
        """Found at first use and kept, unless it was only assumed or a process group has appeared since:
        len() may come before init_process_group."""
        grouped = bool(torch_distributed() or horovod())
        if (
            self.placed is not None
            and self.placed_in == os.getpid()
            and (self.placed_in_group or not grouped)
        ):
            return self.placed
        placement = find_placement(self.given_rank, self.given_world_size)
        if placement.found:
            self.placed, self.placed_in, self.placed_in_group = placement, os.getpid(), grouped
        return placement

    def guess_placement(self) -> Placement | None:
        """For checks before first use, when the job may not be set up yet."""
        try:
            return find_placement(self.given_rank, self.given_world_size)
        except ValueError:
            if self.given_rank is not None and self.given_world_size is not None:
                raise
            return None

    def seed(self, placement: Placement) -> int:
        for seed in (self.given_seed, self.restored_seed):
            if seed is not None:
                return seed
        return self.process_seed if placement.world_size == 1 else 0

    def plan(
        self,
        placement: Placement,
        epoch: int = 0,
        earlier: Sequence[Progress] = (),
        batching: tuple[int, int, str] | None = None,
    ) -> _native.Plan:
        world_size, batch_size, tail = batching or self.batching(placement)
        return _native.Plan(
            samples=len(self.dataset),
            seed=self.seed(placement),
            shuffle=self.shuffle,
            block_size=self.block_size or 0,
            epoch=epoch,
            world_size=world_size,
            batch_size=batch_size,
            tail=tail,
            rank=0 if batching else placement.rank,
            history=earlier,
            neighbours=neighbours(self.dataset) if self.block_size else 1,
        )

    def batching(self, placement: Placement) -> tuple[int, int, str]:
        return placement.world_size, self.batch_size, self.tail

    def steps(self, placement: Placement) -> int:
        """Of a whole epoch."""
        steps = self.plan(placement).steps
        if steps == 0:
            remedy = (
                "Lower batch_size, or use tail='exact' or 'pad'" if len(self.dataset) else "Check the dataset"
            )
            raise ValueError(
                f"An epoch would have zero steps: {len(self.dataset)} samples do not fill one batch of "
                f"{self.batch_size} on each of {placement.world_size} ranks. {remedy}."
            )
        return steps

    def announce(self, placement: Placement) -> None:
        """Says, once, what a user could otherwise miss."""
        if placement == self.announced:
            return
        self.announced = placement
        _log.info("rank %d of %d, from %s", placement.rank, placement.world_size, placement.source)
        if self.own and not self.shuffle and placement.world_size > 1 and self.given_world_size is None:
            check.warn(
                f"This unshuffled loader gives each of {placement.world_size} ranks its own share of the "
                "samples, unlike torch's. Pass world_size=1 to read them all on this rank, or "
                f"world_size={placement.world_size} to keep the shares and silence this."
            )

    def warn_of_repeats(self, plan: _native.Plan) -> None:
        if self.tail == "exact" and plan.repeated:
            check.warn(
                f"{plan.repeated} samples repeat in an epoch, so that every rank has a last batch. Index() "
                "marks them with -1; tail='drop' avoids them."
            )
