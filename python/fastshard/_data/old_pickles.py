"""Brings the pickled state of an earlier release's Samples to today's form."""

from __future__ import annotations

from typing import Any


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


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    """It keeps the number of its version."""
    state = state if "version" in state else _from_first_release(state)
    return _from_version_1(state) if state["version"] == 1 else state
