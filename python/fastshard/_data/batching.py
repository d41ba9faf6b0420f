"""What the user says about batches of samples that differ in shape."""

from __future__ import annotations

from typing import Any, Union

from .. import _native
from .._base import arguments as check
from . import option_checks as checks
from .options import Options, declared, option


def _count(value: Any, argument: str) -> int:
    return check.integer(value, argument, 1, 2**40)


def _sizes(value: Any, argument: str) -> tuple[int, ...]:
    value = check.plain(value)
    return checks.extents(value if isinstance(value, (list, tuple)) else [value], argument)


@declared
class Padded(Options):
    """Pads a batch to its largest sample, along each axis that varies, with each field's `blank`.

    An axis varies if its extent differs between samples, if it runs along whole sequences, or if `layout`
    calls it L. A new tensor from `map` is padded with 0, along the axes that differ in the batch. If none
    does, that is its last axis that is as long as a varying field, or with `to` its only axis.

    Args:
        multiple: Rounds that size up.
        to: Pads to this size instead: one number, or one for each axis that varies.
        side: Where the padding goes: "right" or "left".
        budget: Replaces batch_size: the most positions that any field has in a batch, with padding. Like
            lengths go together, and an unshuffled epoch goes from the longest to the shortest. The last
            batches are split to give all ranks equally many. If there are too few samples for that, some
            repeat, with a warning. tail="drop" drops whole batches instead, and "pad" is refused. The ranks
            get like lengths in a step, except under `block_size`.
    """

    multiple: int = option(_count, 1)
    to: tuple[int, ...] | None = option(_sizes)
    side: str = option(checks.one_of("right", "left"), "right")
    budget: int | None = option(_count)


@declared
class Joined(Options):
    """Concatenates a batch's samples along the one axis that varies. Other fields are stacked.

    A new tensor from `map` is joined along its first axis, and single numbers are stacked.

    Args:
        budget: Replaces batch_size: the most positions in a batch. It works as Padded's does.
    """

    budget: int | None = option(_count)


Batching = Union[Padded, Joined]


def to_batching(value: Any) -> Batching | None:
    if value is not None and not isinstance(value, (Padded, Joined)):
        raise TypeError(f"batching must be fastshard.Padded() or fastshard.Joined(), got {value!r}.")
    return value


def native_collation(
    batching: Batching | None, *, apart: bool = False, budgets: bool = True
) -> _native.Collation:
    budget = (batching.budget or 0) if batching and budgets else 0
    if isinstance(batching, Padded):
        return _native.Collation(
            "padded", batching.multiple, batching.to or (), batching.side == "left", budget, apart
        )
    return _native.Collation("joined" if batching else "stacked", budget=budget, apart=apart)
