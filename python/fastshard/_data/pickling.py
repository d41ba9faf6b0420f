"""A dataset's definition as a pickle holds it: versioned, with plain data and public classes only."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._base import arguments as check
from .._files.meaning.request import to_rules
from .._files.opened import OpenedSource
from . import demands
from .definition import Definition

# Each is written only for what it adds: 3 sequences, 4 pictures, members and tables' objects, 5 grids.
_VERSION = 5
_OF_GRIDS = ("grid", "spacing", "orient", "select")
_AS_THEY_ARE = (
    *("fields", "structure", "layouts", "window", "stride", "patches", "fixed", "io"),
    *("length", "fingerprint", "content"),
)


def store(definition: Definition) -> dict[str, Any]:
    request, source = definition.source.request, definition.source.to_plain()
    is_compact = any(not isinstance(paths, list) for paths in definition.files.values())
    of_grids = {name: getattr(request, name) for name in _OF_GRIDS if getattr(request, name) is not None}
    of_grids |= {"hop": definition.hop} if definition.hop else {}
    version = 4 if is_compact or "views" in source else 3 if definition.sequences else 2
    return {
        "version": _VERSION if of_grids or isinstance(request.sample_axis, Mapping) else version,
        **of_grids,
        **({"sequences": definition.sequences} if definition.sequences else {}),
        **{name: getattr(definition, name) for name in _AS_THEY_ARE},
        "source": source,
        "stage": definition.given_stage,
        "reads_all": request.names is None,
        "layout": dict(request.layout) if isinstance(request.layout, Mapping) else request.layout,
        "sample_axis": request.sample_axis,
        "unpack": request.unpack,
        "as_stored": sorted(request.as_stored),
    }


def restore(state: dict[str, Any]) -> Definition:
    """It opens no file."""
    state = state if "version" in state else _from_first_release(state)
    check.pickle_version(state["version"], _VERSION, "Dataset")
    state = _from_version_1(state) if state["version"] == 1 else state
    request = demands.request_of(
        None if state["reads_all"] else state["fields"],
        state["patches"],
        as_stored=to_rules(state["as_stored"]),
        is_divided="sequences" in state,
        is_staged=state["stage"] is not None,
        by_own_lists="sequences" in state and state["sequences"]._kind == "own",
        needs_one_shape=state["version"] == 1 and state["patches"] is None,
        **{name: state[name] for name in ("layout", "sample_axis", "window", "stride", "unpack")},
        **{name: state.get(name) for name in _OF_GRIDS},
    )
    source = OpenedSource.from_plain(state["source"], request)
    source.predates_rules = state["version"] == 1
    return Definition(
        source,
        given_stage=state["stage"],
        sequences=state.get("sequences"),
        hop=state.get("hop"),
        **{name: state[name] for name in _AS_THEY_ARE},
    )


def _from_first_release(attributes: dict[str, Any]) -> dict[str, Any]:
    """0.1.0 pickled its attributes as they were."""
    state = {name.lstrip("_"): value for name, value in attributes.items()}
    raw = dict.fromkeys(state["files"], state["raw"] and (*state["raw"], 0))
    source = {"files": state["files"], "raw": raw, "sample_axis": state["sample_axis"]}
    return {**state, "version": 1, "source": source}


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    source = state["source"]
    named, unpack = source.get("wanted", (None, True))
    return {
        "patches": None,
        **state,
        "source": {"memory": {}, "reordered": (), **source},
        "reads_all": named is None,
        "layout": state["layouts"],
        "sample_axis": source["sample_axis"],
        "unpack": unpack,
        "as_stored": [],
        "fixed": False,
        "content": None,
    }
