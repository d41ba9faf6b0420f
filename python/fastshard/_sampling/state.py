"""A loader's saved position. The format is described in docs/resume.md."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, TypeVar

from .._base import arguments as check
from .._data.content import Record, differing

VERSION = 4
TAILS = ("exact", "drop", "pad")
_MAX_HISTORY = 1024
_Value = TypeVar("_Value")
_SINCE_VERSION_3 = ("content", "together", "corrections")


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
    weights: str | None = None  # Of a Mix or Weighted, in a few words.
    content: Record | None = None
    together: tuple[int, int] | None = None  # As Order.together gives it, under block shuffle.
    corrections: str | None = None  # A digest of those that its datasets have.
    fields: str | None = None  # A digest of the arrays that each field reads.
    budget: str | None = None  # Its batches, in a few words.
    quoted: tuple[str, ...] = ()  # The first few corrections. They are not saved.


class Snapshot(NamedTuple):
    """What an iterable dataset's own state_dict gave in one worker, and what has been read since.

    It is never from after the dataset ran out, since datasets differ in what their state then means.
    """

    pickled: bytes | None = None  # None for the dataset as it was made.
    passes_since: int = 0
    ran_out: bool = False  # In the present pass, within one more batch.
    mapped: int = 0  # How many of this pass's batches have gone through `map` there.


@dataclass(frozen=True)
class Streaming:
    """Where the copies of an iterable dataset are: one in each worker, or one in all if there are none."""

    rank: int
    workers: int
    snapshots: tuple[Snapshot, ...] = ()  # Empty if the dataset has no state of its own.
    last_worker: int | None = None  # That of the pass's last batch so far.

    def for_next_pass(self) -> Streaming:
        if self.last_worker is None:
            return self
        snapshots = tuple(Snapshot(each.pickled, each.passes_since + 1) for each in self.snapshots)
        return replace(self, snapshots=snapshots, last_worker=None)


@dataclass(frozen=True)
class Position:
    epoch: int
    history: tuple[Progress, ...] = ()
    finished: bool = False  # The loop over this epoch had ended, not merely had its last batch.
    order_epoch: int | None = None  # The number that decides the order, where that is not `epoch`.
    streaming: Streaming | None = None

    def stored(self) -> dict[str, Any]:
        """As plain values, for a loader's pickle."""
        return to_dict(Identity(0, None, 0, False, None, False), self)

    @staticmethod
    def from_stored(stored: dict[str, Any]) -> Position:
        return from_dict(stored)[1]


def to_dict(identity: Identity, position: Position) -> dict[str, Any]:
    """In the oldest version that can say it."""
    state = {
        "version": 1,
        **asdict(identity),
        "epoch": position.epoch,
        "history": [list(progress) for progress in position.history],
        "finished": position.finished,
    }
    del state["quoted"]
    state["together"] = identity.together and list(identity.together)
    latest = any(state[key] for key in (*_SINCE_VERSION_3, "budget"))
    state["fields"] = identity.fields if latest else None
    for key in ("weights", "fields", "budget", *_SINCE_VERSION_3):
        if state[key] is None:
            del state[key]
    streaming: Any = position.streaming
    mapped = streaming is not None and any(each.mapped for each in streaming.snapshots)
    if streaming is not None:
        snapshots = [
            [each.pickled and pickle.loads(each.pickled), *each[1 : 3 + mapped]]
            for each in streaming.snapshots
        ]
        streaming = {**vars(streaming), "snapshots": snapshots}
    if latest or streaming is not None or position.order_epoch is not None:
        state.update(
            version=4 if identity.budget or mapped else 3 if latest else 2,
            order_epoch=position.order_epoch,
            streaming=streaming,
        )
    return state


def _streaming_from(entry: Any) -> Streaming:
    workers = check.integer(entry["workers"], "workers", 0)
    copies = max(workers, 1)
    if len(entry["snapshots"]) not in (0, copies):
        raise ValueError(f"It has {len(entry['snapshots'])} snapshots for {workers} workers.")
    snapshots = tuple(
        Snapshot(
            None if own is None else pickle.dumps(own),
            check.integer(passes, "A snapshot's passes", 0),
            check.flag(ran_out, "A snapshot's end mark"),
            check.integer(mapped[0], "A snapshot's batches", 0) if mapped else 0,
        )
        for own, passes, ran_out, *mapped in entry["snapshots"]
    )
    last = entry["last_worker"]
    last = None if last is None else check.integer(last, "last_worker", 0, copies - 1)
    return Streaming(check.integer(entry["rank"], "rank", 0), workers, snapshots, last)


def _optional(state: Mapping[str, Any], key: str, convert: Callable[[Any], _Value]) -> _Value | None:
    return None if state.get(key) is None else convert(state[key])


def _record_from(entry: Any) -> Record:
    return {str(key): str(digest) for key, digest in dict(entry).items()}


def _together_from(entry: Any) -> tuple[int, int]:
    neighbours, chunk_samples = (check.integer(each, "together", 1, 2**62) for each in entry)
    return neighbours, chunk_samples


def from_dict(state: Any) -> tuple[Identity, Position]:
    if not isinstance(state, Mapping):
        raise TypeError(f"A loader's state is the dict from state_dict(), got {type(state).__name__}.")
    version = state.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"This state has version {version}, and this fastshard reads up to {VERSION}. Upgrade fastshard."
        )
    try:
        check.integer(state["version"], "version", 1, VERSION)
        if len(state["history"]) > _MAX_HISTORY:
            raise ValueError(f"history has more than {_MAX_HISTORY} entries.")
        identity = Identity(
            check.integer(state["samples"], "samples", 0),
            None if state["data"] is None else str(state["data"]),
            check.integer(state["seed"], "seed", 0, 2**64 - 1),
            check.flag(state["shuffle"], "shuffle"),
            None if state["block_size"] is None else check.integer(state["block_size"], "block_size", 1),
            check.flag(state["own_order"], "own_order"),
            _optional(state, "weights", str),
            _optional(state, "content", _record_from),
            _optional(state, "together", _together_from),
            _optional(state, "corrections", str),
            _optional(state, "fields", str),
            _optional(state, "budget", str),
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
        order_epoch, streaming = (state["order_epoch"], state["streaming"]) if version != 1 else (None, None)
        return identity, Position(
            epoch,
            history,
            check.flag(state["finished"], "finished"),
            None if order_epoch is None else check.integer(order_epoch, "order_epoch", 0),
            None if streaming is None else _streaming_from(streaming),
        )
    except (LookupError, TypeError, ValueError) as error:
        found = f"{error} is missing." if isinstance(error, KeyError) else error
        raise ValueError(
            f"This is not a fastshard loader's state: {found} Pass what state_dict() returned, unchanged."
        ) from None


def _differences(saved: Identity, ours: Identity, names: list[str]) -> list[str]:
    return [
        f"{name} is {getattr(saved, name)!r} in the state and {getattr(ours, name)!r} here"
        for name in names
        if getattr(saved, name) != getattr(ours, name)
    ]


def _change_of_reading(saved: Identity, ours: Identity) -> str:
    """Other fields bring corrections of their own, so those are compared only between the same."""
    if saved.corrections == ours.corrections or saved.fields not in (None, ours.fields):
        return ""
    now = "; ".join(each.rstrip(".") for each in ours.quoted) or "nothing in it is corrected"
    return (
        f"The data now reads differently than when this state was saved: {now}. Dataset's as_stored chooses "
        "which corrections are made."
    )


def compare(
    saved: Identity, ours: Identity, *, seed_given: bool, data_may_change: bool, begun: bool = True
) -> bool:
    """Raises unless the state fits. Returns whether it is of other data, which it has then warned of.

    Until a pass has `begun`, the content of arrays may differ in any case.
    """
    reading = _change_of_reading(saved, ours)
    if saved.weights and ours.weights and saved.weights != ours.weights:
        raise ValueError(
            f"This state is for other weights: the shares are {saved.weights} in the state and "
            f"{ours.weights} here. To resume, give the weights that it was saved with. To start a new phase "
            "with these, leave the loader's state out and give the loader another seed, which shuffles each "
            f"source afresh. {reading}".rstrip()
        )
    of_data = _differences(
        saved, ours, ["samples"] + ["data"] * bool(saved.data and ours.data) + ["weights", "budget"]
    )
    of_order = _differences(saved, ours, ["shuffle", "block_size", "own_order"] + ["seed"] * seed_given)
    carries_on = begun or (saved.weights and not of_data)  # A mix's rounds go on from epoch to epoch.
    if saved.together and ours.together and saved.together != ours.together and carries_on:
        of_order.append("its blocks followed other chunks or scenes, so other fields were read")
    if saved.data != ours.data and of_data and saved.fields not in (None, ours.fields):
        of_data.append("the fields read other arrays, which may lie in other files")
    data_may_change = data_may_change or not (begun or of_data)
    if not of_data and (entries := differing(saved.content, ours.content, packing=not reading)):
        of_data = [f"the {entry} differs" for entry in entries[:3]]
    if of_order or (of_data and not data_may_change):
        raise ValueError(
            f"This state belongs to other data or another order: {'; '.join(of_data + of_order)}. Make the "
            "loader as it was when the state was saved. Only the data may change, and only under a state "
            "from the end of an epoch; or leave the state out, and start an epoch afresh with set_epoch. "
            f"{reading}".rstrip()
        )
    if reading:
        check.warn(reading)
    if of_data:
        check.warn(f"The data has changed since this state was saved: {'; '.join(of_data)}. Going on.")
    return bool(of_data)
