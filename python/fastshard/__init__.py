"""An exact, resumable PyTorch data loader for .npy shards."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ._errors import FormatError
from ._fields import Augment, Field, Index, Vector

if TYPE_CHECKING:
    from ._dataset import Dataset
    from ._iterable import IterableDataset
    from ._loader import DataLoader
    from ._statistics import Statistics, statistics
    from ._stats import LoaderStats
    from ._writer import Writer

__version__ = "0.1.0"
__all__ = [
    "Augment",
    "DataLoader",
    "Dataset",
    "Field",
    "FormatError",
    "Index",
    "IterableDataset",
    "LoaderStats",
    "Statistics",
    "Vector",
    "Writer",
    "statistics",
]

# Importing torch takes seconds, and most commands do without it.
_LAZY = {
    "DataLoader": "_loader",
    "Dataset": "_dataset",
    "IterableDataset": "_iterable",
    "LoaderStats": "_stats",
    "Statistics": "_statistics",
    "Writer": "_writer",
    "statistics": "_statistics",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'fastshard' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f".{_LAZY[name]}", __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
