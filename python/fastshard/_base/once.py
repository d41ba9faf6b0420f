"""A cached property that is too costly, or unsafe, for several threads to compute at once."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

_Value = TypeVar("_Value")


def computed_once(compute: Callable[[Any], _Value]) -> functools.cached_property[_Value]:
    name = compute.__name__

    @functools.wraps(compute)
    def in_turn(owner: Any) -> _Value:
        # Each process has its own lock, since a fork may find the parent's held.
        with vars(owner).setdefault(f"_{name}_lock_{os.getpid()}", threading.RLock()):
            if name not in vars(owner):
                vars(owner)[name] = compute(owner)
            return vars(owner)[name]  # type: ignore[no-any-return]

    return functools.cached_property(in_turn)
