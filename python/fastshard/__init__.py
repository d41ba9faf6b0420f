"""An exact, resumable PyTorch data loader for arrays, pictures, tables and tokens."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from . import _old_modules
from ._base.errors import FormatError
from ._data.batching import Joined, Padded
from ._data.fields import Augment, Field, Index, Info, Positions, Tensor, Vector
from ._data.patches import Avoid, Focus, Patches, Tiles
from ._data.ranges import Color, Jitter, Range
from ._data.sequences import Sequences

if TYPE_CHECKING:
    from ._data.dataset import Dataset
    from ._data.mixes import Mix, Weighted
    from ._data.packed import Packed
    from ._loading.iterable import IterableDataset
    from ._loading.loader import DataLoader
    from ._loading.stitch import stitch
    from ._monitoring.stats import LoaderStats
    from ._prepare.statistics import Statistics, statistics
    from ._prepare.summary import FieldStatistics
    from ._prepare.writer import Writer

__version__ = "0.3.0"
__all__ = [
    "Augment",
    "Avoid",
    "Color",
    "DataLoader",
    "Dataset",
    "Field",
    "FieldStatistics",
    "Focus",
    "FormatError",
    "Index",
    "Info",
    "IterableDataset",
    "Jitter",
    "Joined",
    "LoaderStats",
    "Mix",
    "Packed",
    "Padded",
    "Patches",
    "Positions",
    "Range",
    "Sequences",
    "Statistics",
    "Tensor",
    "Tiles",
    "Vector",
    "Weighted",
    "Writer",
    "statistics",
    "stitch",
]

# Importing torch takes seconds, and most commands do without it.
_LAZY = {
    "DataLoader": "_loading.loader",
    "Dataset": "_data.dataset",
    "FieldStatistics": "_prepare.summary",
    "IterableDataset": "_loading.iterable",
    "LoaderStats": "_monitoring.stats",
    "Mix": "_data.mixes",
    "Packed": "_data.packed",
    "Statistics": "_prepare.statistics",
    "Weighted": "_data.mixes",
    "Writer": "_prepare.writer",
    "statistics": "_prepare.statistics",
    "stitch": "_loading.stitch",
}

# Pickles name a class by its module, and only this one is sure to stay.
for _name in set(__all__) - set(_LAZY):
    globals()[_name].__module__ = __name__

_old_modules.install()

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'fastshard' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f".{_LAZY[name]}", __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
