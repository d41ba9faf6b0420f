"""The private modules of 0.1.0, whose names its pickles hold."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

# For each old module, the module that now has its classes.
_MOVED = {
    "_cursor": "_sampling.cursor",
    "_dataset": "_data.dataset",
    "_fields": "_data.fields",
    "_iterable": "_loading.iterable",
    "_loader": "_loading.loader",
    "_order": "_sampling.order",
    "_ranks": "_system.ranks",
    "_resources": "_system.resources",
    "_runtime": "_loading.per_process",
    "_samplers": "_frameworks.samplers",
    "_samples": "_data.samples",
    "_shared_epoch": "_sampling.shared_epoch",
    "_state": "_sampling.state",
    "_stats": "_monitoring.stats",
    "_summary": "_prepare.summary",
}
_RENAMED = {"Runtime": "PerProcess"}


class _OldModule(ModuleType):
    """Imports nothing until a class is asked for, since most commands do without torch."""

    def __getattr__(self, name: str) -> Any:
        if not name[:1].isupper():
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        name = _RENAMED.get(name, name)
        return getattr(importlib.import_module(f"fastshard.{_MOVED[self.__name__.partition('.')[2]]}"), name)


def install() -> None:
    for old in _MOVED:
        sys.modules.setdefault(f"fastshard.{old}", _OldModule(f"fastshard.{old}"))
