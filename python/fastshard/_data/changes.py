"""Follows what has been done to a dataset's arrays since it was opened."""

from __future__ import annotations

from typing import Any

from .dataset import Dataset
from .native_data import within
from .samples import Samples


def _opened_within(dataset: Any) -> list[Dataset]:
    """A subclass may put off its opening until it is first read."""
    found = (each for each in within(dataset) if isinstance(each, Dataset))
    return [each for each in found if hasattr(each, "_samples")]


def parts_of(dataset: Any) -> list[Samples]:
    """Of all Datasets within it."""
    return [each._samples for each in _opened_within(dataset)]


def follow_changes(dataset: Any) -> None:
    """Before a pass, which may take longer over it than a single sample can."""
    for each in {id(each): each for each in _opened_within(dataset)}.values():
        each._samples = each._current_samples().with_current_rules()
