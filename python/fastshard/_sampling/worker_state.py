"""The saved position of one copy of an IterableDataset. Its format is described in docs/resume.md."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from .._base import arguments as check
from . import state as states
from .state import Identity, Position, Progress


@dataclass
class WorkerPosition:
    epoch: int
    steps: int  # Those that this worker has made.
    worker: int
    workers: int
    world_size: int
    batch_size: int
    tail: str


def to_dict(identity: Identity, at: WorkerPosition) -> dict[str, Any]:
    """A loader's state under a key of its own, so that no loader takes one worker's steps for a rank's."""
    history = (Progress(at.world_size, at.batch_size, at.tail, at.steps),) if at.steps else ()
    position = states.to_dict(identity, Position(at.epoch, history))
    return {"version": 1, "worker": at.worker, "workers": at.workers, "position": position}


def load(
    state: Any, identity: Identity, ours: WorkerPosition, given_seed: int | None
) -> tuple[int, WorkerPosition]:
    """The seed and the position in a state, if it fits."""
    try:
        version = check.integer(state["version"], "version", 1)
        if version > 1:
            raise ValueError(
                f"It has version {version}, and this fastshard reads up to 1. Upgrade fastshard."
            )
        worker, workers = (
            check.integer(state["worker"], "worker", 0),
            check.integer(state["workers"], "workers", 1),
        )
        saved, position = states.from_dict(state["position"])
    except (KeyError, TypeError, ValueError) as error:
        found = f"{error} is missing." if isinstance(error, KeyError) else error
        raise ValueError(f"This is not a state that fastshard.IterableDataset can load: {found}") from None
    between_epochs = position.epoch > 0 and not position.history
    states.compare(
        saved,
        identity,
        seed_given=given_seed is not None,
        data_may_change=between_epochs,
        begun=bool(position.history),
    )
    *batching, steps = (
        position.history[-1] if position.history else (ours.world_size, ours.batch_size, ours.tail, 0)
    )
    return saved.seed, WorkerPosition(position.epoch, steps, worker, workers, *batching)  # type: ignore[arg-type]


def require_same_share(saved: WorkerPosition, ours: WorkerPosition) -> None:
    differences = [
        f"{name} is {value!r} in the state and {getattr(ours, name)!r} here"
        for name, value in asdict(saved).items()
        if name not in ("epoch", "steps") and value != getattr(ours, name)
    ]
    if differences:
        raise ValueError(
            f"This state is from the middle of another share of the epoch: {'; '.join(differences)}. Resume "
            "as it was saved. fastshard.DataLoader over the dataset itself can resume under any of these."
        )
