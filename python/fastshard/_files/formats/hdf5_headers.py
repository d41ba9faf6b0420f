"""An HDF5 dataset's attributes and dimensions. h5py's low level reads them several times faster."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np


class Attributes(Mapping[str, Any]):
    """Listed once, and read when asked for. One that h5py cannot read is None."""

    def __init__(self, h5a: Any, owner: Any) -> None:
        self._h5a, self._owner = h5a, owner
        names: list[bytes] = []
        h5a.iterate(owner, names.append)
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
            attribute = self._h5a.open(self._owner, self._names[key])
            try:
                attribute.read(values := np.empty(attribute.shape, attribute.dtype))
                self._read[key] = values
            except (OSError, TypeError):
                self._read[key] = None
        return self._read[key]
