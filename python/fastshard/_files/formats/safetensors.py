"""safetensors: the length of a JSON header, the header, then tensors in C order."""

from __future__ import annotations

import json
import math

import numpy as np

from .. import access
from .description import MAX_METADATA_BYTES, Container, Description, Refused, contiguous

_TYPES = {"BOOL": "?", "BF16": "<u2", "C64": "<c8"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}"
    for kind in "UIF"
    for size in (1, 2, 4, 8)
    if (kind, size) != ("F", 1)
}


class Safetensors(Container):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        with access.open_file(path) as file:
            length = int.from_bytes(file.read(8), "little")
            if length > min(MAX_METADATA_BYTES, access.size_of(path) - 8):
                raise Refused("its safetensors header is cut short, or over 100 MiB. Copy the file again")
            self._tensors = json.loads(file.read(length))
        self._tensors.pop("__metadata__", None)
        self._start = 8 + length

    def names(self) -> dict[str, bool]:
        return dict.fromkeys(self._tensors, False)

    def has(self, name: str) -> bool:
        return name in self._tensors

    def describe(self, name: str) -> Description:
        tensor = self._tensors[name]
        if tensor["dtype"] not in _TYPES:
            raise Refused(f"its type {tensor['dtype']} is not read. Save it as float16 or bfloat16")
        dtype, shape, (first, end) = (
            np.dtype(_TYPES[tensor["dtype"]]),
            tensor["shape"],
            tensor["data_offsets"],
        )
        whole = all(type(number) is int and number >= 0 for number in (*shape, first))
        if not whole or end - first != math.prod(shape) * dtype.itemsize:
            raise Refused("its shape and offsets disagree. Copy the file again")
        described = contiguous(self.path, dtype, shape, self._start + first)
        if tensor["dtype"] == "BF16":
            described.dtype = "bfloat16"
        return described
