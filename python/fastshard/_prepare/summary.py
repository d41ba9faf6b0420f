"""What `statistics` returns, and its JSON form."""

from __future__ import annotations

import json
import math
import os
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.arguments import pickle_version
from .._base.errors import FormatError
from .._files.sources import PathLike, absolute_path

_FORMAT = "fastshard-statistics"
_VERSION = 1
_MAX_BYTES = 1 << 30
FIGURES = ("mean", "std", "min", "max", "count")


@dataclass(frozen=True, eq=False)
class FieldStatistics:
    """One entry for each output channel. A channel with nothing to count has NaN figures."""

    __module__ = "fastshard"

    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    min: NDArray[np.float64]
    max: NDArray[np.float64]
    count: NDArray[np.int64]
    labels: dict[int, int] | None


def _encode(value: float) -> float | str | None:
    """JSON has neither NaN nor infinity."""
    return value if math.isfinite(value) else None if math.isnan(value) else str(value)


def _parse_field(entry: Mapping[str, Any]) -> FieldStatistics:
    mean, std, low, high, count = (np.array(entry[name], np.float64) for name in FIGURES)
    if mean.ndim != 1 or any(figure.shape != mean.shape for figure in (std, low, high, count)):
        raise ValueError("its figures are not lists of one length")
    labels = entry["labels"] and {int(label): int(times) for label, times in entry["labels"].items()}
    return FieldStatistics(mean, std, low, high, np.array(entry["count"], np.int64), labels)


class Statistics:
    """The figures of each field: `stats[0].mean` by position, `stats["image"].mean` by key.

    With a single field, `stats.mean`, `.std`, `.min`, `.max`, `.count` and `.labels` are that field's.
    Iterating gives the fields' figures in order.
    """

    __module__ = "fastshard"

    def __init__(self, fields: Mapping[str, FieldStatistics], samples: int) -> None:
        self._fields = dict(fields)
        self.samples = samples

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_version": _VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        pickle_version(vars(self).pop("_version", 1), _VERSION, "Statistics")

    def __getitem__(self, key: int | str) -> FieldStatistics:
        if str(key) in self._fields:
            return self._fields[str(key)]
        if isinstance(key, int) and -len(self) <= key < len(self):
            return list(self)[key]
        raise KeyError(f"there is no field {key!r}, only {self.keys()}")

    def __iter__(self) -> Iterator[FieldStatistics]:
        return iter(self._fields.values())

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"Statistics({self._fields}, samples={self.samples})"

    def keys(self) -> list[str]:
        return list(self._fields)

    def _only(self) -> FieldStatistics:
        if len(self) != 1:
            raise AttributeError(
                f"there are several fields; choose one of {self.keys()}, as in stats[0].mean"
            )
        return self[0]

    @property
    def mean(self) -> NDArray[np.float64]:
        return self._only().mean

    @property
    def std(self) -> NDArray[np.float64]:
        return self._only().std

    @property
    def min(self) -> NDArray[np.float64]:
        return self._only().min

    @property
    def max(self) -> NDArray[np.float64]:
        return self._only().max

    @property
    def count(self) -> NDArray[np.int64]:
        return self._only().count

    @property
    def labels(self) -> dict[int, int] | None:
        return self._only().labels

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes: `format` ("fastshard-statistics"), `version` (1), `samples` and `fields`.

        NaN is null, and infinities are "inf" and "-inf".
        """
        fields = {
            name: {
                **{figure: list(map(_encode, getattr(field, figure).tolist())) for figure in FIGURES},
                "labels": None if field.labels is None else {str(k): n for k, n in field.labels.items()},
            }
            for name, field in self._fields.items()
        }
        return {"format": _FORMAT, "version": _VERSION, "samples": self.samples, "fields": fields}

    def save(self, path: PathLike) -> None:
        """Writes JSON. The file is replaced in one step, so every rank may call this."""
        path = os.path.realpath(absolute_path(path, "path"))
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError(f"{path} is not a regular file; name a .json file")
        temporary = os.path.join(os.path.dirname(path), f".{uuid.uuid4().hex}.tmp")
        try:
            with open(temporary, "x", encoding="ascii") as file:
                print(json.dumps(self.to_dict(), indent=2), file=file)
            os.replace(temporary, path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        finally:
            if os.path.exists(temporary):
                os.unlink(temporary)

    @classmethod
    def load(cls, path: PathLike) -> Statistics:
        path = absolute_path(path, "path")
        try:
            if os.path.getsize(path) > _MAX_BYTES:
                raise ValueError(f"it is over the limit of {_MAX_BYTES} bytes")
            with open(path, "rb") as file:
                document = json.load(file)
            found = (document["format"], document["version"])
            if found != (_FORMAT, _VERSION):
                raise ValueError(f"it is {found!r:.80}, and this fastshard reads {(_FORMAT, _VERSION)}")
            fields = {name: _parse_field(entry) for name, entry in document["fields"].items()}
            return cls(fields, int(document["samples"]))
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise FormatError(f"{path} does not hold statistics ({reason}); compute them again") from None
