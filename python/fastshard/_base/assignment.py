"""Refuses assignments that would look like settings, and change nothing."""

from __future__ import annotations

import functools
import inspect
from typing import Any

_OF_TORCHVISION = ("transform", "transforms", "target_transform")


@functools.cache
def _arguments(cls: type) -> frozenset[str]:
    return frozenset(inspect.signature(cls.__init__).parameters)  # type: ignore[misc]


def refuse_idle_assignment(target: Any, name: str) -> None:
    """For `__setattr__`. A subclass is left alone, as its own code may use any name."""
    cls: type = type(target)
    if cls.__module__ != "fastshard":
        return
    if name in _arguments(cls):
        raise AttributeError(
            f"{name} cannot be changed once the {cls.__name__} is made. Make a new one with {name}=."
        )
    if name in (*_OF_TORCHVISION, "augment"):
        raise AttributeError(
            f"A fastshard.{cls.__name__} would not apply {name}. Give fastshard.DataLoader augment= or "
            "transform=, or wrap the dataset in one with a __getitem__ of your own."
        )
