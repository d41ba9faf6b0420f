"""Which samples this rank reads, in which order: the arguments that decide it, and the plans they give."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .. import _native
from .._base import arguments as check
from .._data.batching import Batching, native_collation
from .._data.fields import Augments
from .._data.mixes import Mix
from .._data.native_data import NativeData, find_native, neighbours
from .._data.places import Drawing
from .._data.samples import native_augment
from .._system.launchers import BARE_VARIABLES
from .._system.ranks import Placement, find_placement, horovod, torch_distributed
from .state import TAILS, Progress

_log = logging.getLogger("fastshard")
_STORED = (
    *("dataset", "batch_size", "shuffle", "block_size", "tail", "own"),
    *("given_seed", "given_rank", "given_world_size", "restored_seed", "drawn_seed", "restored_together"),
    *("collation", "augment"),
)


def check_tail(tail: str | None, drop_last: bool = False) -> str:
    if tail is None:
        return "drop" if drop_last else "exact"
    if drop_last and tail != "drop":
        raise ValueError(f"drop_last=True means tail='drop', which contradicts tail={tail!r}. Give only one.")
    return check.choice(tail, "tail", TAILS)


class Group(NamedTuple):
    """The share that a framework would give a DistributedSampler."""

    rank: int
    world_size: int
    framework: str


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
    drawn_seed: int | None = None  # The default in a single process, settled at first use.
    group: Group | None = None
    in_lockstep: bool = False  # Whether other processes may need these very batches.
    placed: Placement | None = None
    placed_in: int = 0  # A process id.
    placed_in_group: bool = False
    announced: Placement | None = None
    imitated: Drawing | None = None  # That of the loader whose sampler is the given one.
    restored_together: tuple[int, int] | None = None
    collation: Batching | None = None
    augment: Augments | None = None  # Under a budget, since a crop changes lengths.
    _budget: tuple[NativeData, Augments | None, _native.Budget] | None = None  # With what it was planned for.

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

    def __setstate__(self, state: dict[str, Any]) -> None:
        """For the pickles of 0.1.0."""
        vars(self).update(state, placed=None)
        self.drawn_seed = vars(self).pop("process_seed", self.drawn_seed)

    def stored(self) -> dict[str, Any]:
        """As plain values, without the placement: the process that unpickles it may be another rank."""
        return {name: getattr(self, name) for name in _STORED}

    def join(self, group: Group, processes: int) -> None:
        """Takes a framework's word for this process's share, unless the user has given one."""
        if self.given_rank is None and self.given_world_size is None:
            self.group, self.in_lockstep, self.placed = group, processes > 1, None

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
        # A given sampler is not partitioned, so stray variables are no reason to refuse it.
        placement = self._find() if self.own else self.guess_placement() or find_placement(0, 1)
        if placement.found:
            self.placed, self.placed_in, self.placed_in_group = placement, os.getpid(), grouped
        return placement

    def guess_placement(self) -> Placement | None:
        """For checks before first use, when the job may not be set up yet."""
        try:
            return self._find()
        except ValueError:
            if self.given_rank is not None and self.given_world_size is not None:
                raise
            return None

    def _find(self) -> Placement:
        if self.group is None:
            return find_placement(self.given_rank, self.given_world_size)
        return replace(find_placement(self.group.rank, self.group.world_size), source=self.group.framework)

    def must_agree(self, placement: Placement) -> bool:
        """Whether other processes need the same order, so that it cannot come from this one's RNG.

        `rank=0, world_size=1` in a larger job describes a tensor-parallel group, and they do.
        """
        dist = torch_distributed() if self.given_rank is not None else None
        return placement.world_size > 1 or self.in_lockstep or bool(dist and dist.get_world_size() > 1)

    def seed(self, placement: Placement) -> int:
        """0 while a default is yet to be drawn."""
        for seed in (self.given_seed, self.restored_seed):
            if seed is not None:
                return seed
        return 0 if self.must_agree(placement) else self.drawn_seed or 0

    def lacks_seed(self, placement: Placement) -> bool:
        seeds = self.given_seed, self.restored_seed, self.drawn_seed
        return seeds == (None, None, None) and not self.must_agree(placement)

    def together(self) -> tuple[int, int] | None:
        """The consecutive samples that block shuffle keeps together, for their scenes and for their chunks.

        The second depends on the fields, so a state brings its own.
        """
        if not self.block_size or self.has_budget:
            return None
        return self.restored_together or (neighbours(self.dataset), neighbours(self.dataset, "chunk_samples"))

    @property
    def has_budget(self) -> bool:
        return self.own and self.collation is not None and self.collation.budget is not None

    def budget(self, *, afresh: bool = False) -> _native.Budget | None:
        """Only if asked `afresh` does it look whether a Subset has changed, since len() needs it too."""
        kept = self._budget
        if not self.has_budget or (kept and kept[1] == self.augment and not afresh):
            return kept[2] if kept and self.has_budget else None
        data = find_native(self.dataset)
        if data is None:
            raise TypeError(
                f"A budget needs a fastshard.Dataset, and the loader now has a {type(self.dataset).__name__}."
            )
        if not (
            kept
            and kept[0].is_like(data)
            and (kept[0].fingerprint, kept[1]) == (data.fingerprint, self.augment)
        ):
            data.leaves[0].refuse_text("A budget counts")
            options = native_augment(self.augment), native_collation(self.collation), self.block_size or 0
            kept = self._budget = data, self.augment, _native.Budget(data.collection, *options)
        return kept[2]

    def describe_budget(self) -> str | None:
        """In a few words that differ if its batches do."""
        budget = self.budget()
        return None if budget is None else f"{len(budget)} batches #{budget.fingerprint % 16**12:012x}"

    def plan(
        self,
        placement: Placement,
        epoch: int = 0,
        earlier: Sequence[Progress] = (),
        batching: tuple[int, int, str] | None = None,
        samples: int | None = None,
    ) -> _native.Plan:
        world_size, batch_size, tail = batching or self.batching(placement)
        scene_samples, chunk_samples = self.together() or (1, 1)
        return _native.Plan(
            samples=len(self.dataset) if samples is None else samples,
            seed=self.seed(placement),
            shuffle=self.shuffle,
            block_size=self.block_size or 0,
            epoch=epoch,
            world_size=world_size,
            batch_size=batch_size,
            tail=tail,
            rank=0 if batching else placement.rank,
            history=earlier,
            neighbours=scene_samples,
            chunk_samples=chunk_samples,
            is_mix=isinstance(self.dataset, Mix),
            budget=self.budget(),
        )

    def drawing(self, placement: Placement) -> Drawing:
        """How mixes draw. Under a given sampler that is in stored order, as for `dataset[i]`."""
        if not self.own:
            return self.imitated or Drawing(repacks=True)
        run_length = self.plan(placement).run_length if self.block_size else 0
        return Drawing(self.seed(placement), self.shuffle, run_length, run_length > 0)

    def batching(self, placement: Placement) -> tuple[int, int, str]:
        return placement.world_size, self.batch_size, self.tail

    def steps(self, placement: Placement) -> int:
        """Of a whole epoch."""
        return self.plan(placement).steps

    def announce(self, placement: Placement) -> None:
        """Says, once, what a user could otherwise miss."""
        if placement == self.announced:
            return
        self.announced = placement
        ranks = placement.world_size
        _log.info("rank %d of %d, from %s", placement.rank, ranks, placement.source)
        if not self.own:
            return
        if self.has_budget and len(self.dataset) and not self.steps(placement):
            check.warn(
                f"An epoch has zero steps: the samples do not fill a batch on each of {ranks} ranks. Lower "
                "the budget, or use tail='exact'."
            )
        elif len(self.dataset) and not self.steps(placement):
            check.warn(
                f"An epoch has zero steps: {len(self.dataset)} samples do not fill one batch of "
                f"{self.batch_size} on each of {ranks} ranks. Lower batch_size, or use tail='exact' or 'pad'."
            )
        if ranks == 1 or self.given_world_size is not None or self.group is not None:
            return
        remedy = (
            f"Pass world_size=1 to read them all on this rank, or world_size={ranks} to keep the shares and "
            "silence this."
        )
        if placement.source == BARE_VARIABLES:
            check.warn(
                f"This loader reads only one share in {ranks} of the samples, since RANK and WORLD_SIZE are "
                f"set, but there is no process group and no sign of other ranks. {remedy}"
            )
        elif not self.shuffle:
            check.warn(
                f"This unshuffled loader gives each of {ranks} ranks its own share of the samples, unlike "
                f"torch's. {remedy}"
            )

    def warn_of_repeats(self, plan: _native.Plan) -> None:
        if self.tail == "exact" and plan.repeated:
            check.warn(
                f"{plan.repeated} samples repeat in an epoch, so that every rank has a last batch. Index() "
                "marks them with -1; tail='drop' avoids them."
            )
