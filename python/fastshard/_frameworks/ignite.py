"""Ignite's DeterministicEngine, which rebuilds a loader and resumes it by counting iterations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .._sampling.cursor import Cursor
from .callers import caller, callers

_Init = TypeVar("_Init", bound=Callable[..., None])


def ignoring_other_attributes(init: _Init) -> _Init:
    """Ignite passes every public attribute of a loader to its constructor, arguments or not."""

    @functools.wraps(init)
    def wrapper(self: Any, *arguments: Any, **keywords: Any) -> None:
        if "state_dict" in keywords and caller("ignite.engine.deterministic", "update_dataloader"):
            del keywords["state_dict"], keywords["load_state_dict"]
        init(self, *arguments, **keywords)

    return cast("_Init", wrapper)


def follow_engine(loader: Any, cursor: Cursor) -> None:
    """Takes epoch and default seed from the engine's state, as a resumed engine has nothing else."""
    for frame in callers("ignite.engine.engine"):
        state = getattr(frame.f_locals.get("self"), "state", None)
        if state is not None and state.dataloader is loader and hasattr(state, "rng_states"):
            cursor.order.drawn_seed = state.seed
            if not cursor.manual:
                cursor.next_epoch = state.iteration // max(len(loader), 1)
            return
