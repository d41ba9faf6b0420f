"""A loader's saved position. Version 1 of the format is described in docs/resume.md."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from .._base import arguments as check

VERSION = 1
TAILS = ("exact", "drop", "pad")
_MAX_HISTORY = 1024


class Progress(NamedTuple):
    """Steps that were done under one batching."""

    world_size: int
    batch_size: int
    tail: str
    steps: int


@dataclass(frozen=True)
class Identity:
    """What must be the same for a position to mean the same samples."""

    samples: int
    data: str | None  # A fingerprint of the files; None for a dataset that is not ours.
    seed: int
    shuffle: bool
    block_size: int | None
    own_order: bool  # False with a given sampler.


@dataclass(frozen=True)
class Position:
    epoch: int
    history: tuple[Progress, ...] = ()
    finished: bool = False  # The loop over this epoch had ended, not merely had its last batch.


def to_dict(identity: Identity, position: Position) -> dict[str, Any]:
    return {
        "version": VERSION,
        **asdict(identity),
        "epoch": position.epoch,
        "history": [list(progress) for progress in position.history],
        "finished": position.finished,
    }


def from_dict(state: Any) -> tuple[Identity, Position]:
    if not isinstance(state, Mapping):
        raise TypeError(f"A loader's state is the dict from state_dict(), got {type(state).__name__}.")
    version = state.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"This state has version {version}, and this fastshard reads up to {VERSION}. Upgrade fastshard."
        )
    try:
        check.integer(state["version"], "version", VERSION, VERSION)
        if len(state["history"]) > _MAX_HISTORY:
            raise ValueError(f"history has more than {_MAX_HISTORY} entries.")
        identity = Identity(
            check.integer(state["samples"], "samples", 0),
            None if state["data"] is None else str(state["data"]),
            check.integer(state["seed"], "seed", 0, 2**64 - 1),
            check.flag(state["shuffle"], "shuffle"),
            None if state["block_size"] is None else check.integer(state["block_size"], "block_size", 1),
            check.flag(state["own_order"], "own_order"),
        )
        history = tuple(
            Progress(
                check.integer(world_size, "world_size", 1),
                check.integer(batch_size, "batch_size", 1),
                check.choice(tail, "tail", TAILS),
                check.integer(steps, "steps", 1),
            )
            for world_size, batch_size, tail, steps in state["history"]
        )
        epoch = check.integer(state["epoch"], "epoch", 0)
        return identity, Position(epoch, history, check.flag(state["finished"], "finished"))
    except (KeyError, TypeError, ValueError) as error:
        found = f"{error} is missing." if isinstance(error, KeyError) else error
        raise ValueError(
            f"This is not a fastshard loader's state: {found} Pass what state_dict() returned, unchanged."
        ) from None


def require_same(saved: Identity, ours: Identity, *, seed_given: bool) -> None:
    names = ["samples", "shuffle", "block_size", "own_order"]
    names += ["seed"] if seed_given else []
    names += ["data"] if saved.data and ours.data else []
    differences = [
        f"{name} is {getattr(saved, name)!r} in the state and {getattr(ours, name)!r} here"
        for name in names
        if getattr(saved, name) != getattr(ours, name)
    ]
    if differences:
        raise ValueError(
            f"This state belongs to other data or another order: {'; '.join(differences)}. Make the loader "
            "as it was when the state was saved, or start an epoch afresh with set_epoch instead."
        )
