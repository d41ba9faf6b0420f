"""An HDF5 dataset's attributes. h5py's low level reads them several times faster."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np


class Attributes(Mapping[str, Any]):
    """Listed once, and read when asked for. One that is empty, or that h5py cannot read, is None."""

    def __init__(self, h5py: Any, owner: Any) -> None:
        self._h5py, self._owner = h5py, owner
        names: list[bytes] = []
        h5py.h5a.iterate(owner, names.append)
        self._names = {name.decode(errors="replace"): name for name in names}
        self._read: dict[str, Any] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, key: object) -> bool:
        return key in self._names

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self._names else default

    def __getitem__(self, key: str) -> Any:
        if key not in self._read:
            try:
                self._read[key] = self._values(self._h5py.h5a.open(self._owner, self._names[key]))
            except (OSError, TypeError, ValueError):
                self._read[key] = None
        return self._read[key]

    def _values(self, attribute: Any) -> Any:
        stored, h5t = attribute.get_type(), self._h5py.h5t
        if (shape := attribute.shape) is None or 0 in shape:  # As NetCDF writes an empty text.
            return None
        if isinstance(stored, h5t.TypeStringID) and not stored.is_variable_str() and math.prod(shape) == 1:
            attribute.read(text := np.empty(shape, f"S{stored.get_size()}"), stored)  # Without conversion.
            return text.tobytes().partition(b"\0")[0].rstrip()
        attribute.read(values := np.empty(shape, stored.dtype))
        return values
