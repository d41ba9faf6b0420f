"""A DataLoader's attributes as a pickle holds them: versioned, and with no private class."""

from __future__ import annotations

from typing import Any

from .._base import arguments as check
from .._frameworks.samplers import PlanBatchSampler, PlanSampler
from .._sampling.cursor import Cursor
from .options import DELIVERY_OPTIONS

VERSION = 1
_VERSION_KEY = "_pickle_version"
_LEFT_OUT = ("_per_process", "_delivery", "_planned", "_check_schedulers_of", "state_dict", "load_state_dict")


def store(attributes: dict[str, Any]) -> dict[str, Any]:
    state = {name: value for name, value in attributes.items() if name not in _LEFT_OUT}
    cursor, delivery = state["_cursor"], attributes["_delivery"]
    state.update({_VERSION_KEY: VERSION, "_cursor": cursor.stored(), "_delivery": vars(delivery)})
    if cursor.order.own:
        state.update(sampler=None, batch_sampler=None, _epoch_offset=state["sampler"]._epoch_offset)
    return state


def restore(stored: dict[str, Any]) -> dict[str, Any]:
    """The attributes, with "_delivery" as a dict of arguments."""
    state = dict(stored)
    if _VERSION_KEY not in state:  # 0.1.0 pickled the attributes themselves, as a subclass may.
        for name in ("_runtime", "_streaming", "_custom_collate"):
            state.pop(name, None)
        state["_cursor"].generator = state["generator"]
        return {**state, "_delivery": {name: state[name] for name in DELIVERY_OPTIONS}}
    check.pickle_version(state.pop(_VERSION_KEY), VERSION, "DataLoader")
    cursor = state["_cursor"] = Cursor.from_stored(state["_cursor"])
    if cursor.order.own:
        sampler = state["sampler"] = PlanSampler(cursor, state.pop("_epoch_offset"))
        if state["batch_size"] is not None:
            state["batch_sampler"] = PlanBatchSampler(sampler, state["batch_size"], state["drop_last"])
    return state
