"""NIfTI 1 and 2, in nibabel's axis order. nibabel reads the header."""

from __future__ import annotations

import gzip
import math
from typing import Any

import numpy as np

from .. import access
from .description import (
    Chunking,
    Container,
    Description,
    Filter,
    Packing,
    contiguous,
    dense_strides,
    library,
    table_of,
)

_MAX_TRAILING_BYTES = 4096


def _load(path: str) -> Any:
    nibabel = library("nibabel", "NIfTI")
    if not access.is_remote(path):
        return nibabel.load(path)
    file = access.open_file(path)
    stream = gzip.GzipFile(fileobj=file) if path.lower().endswith(".gz") else file
    second = nibabel.Nifti2Header.may_contain_header(stream.read(540))
    stream.seek(0)
    return (nibabel.Nifti2Image if second else nibabel.Nifti1Image).from_stream(stream)


class Nifti(Container):
    def __init__(self, path: str, *, unpack: bool) -> None:
        super().__init__(path)
        self._unpack = unpack

    def describe(self, name: str) -> Description:
        image = _load(self.path)
        stored = image.dataobj  # Loading resets the image's own header.
        dtype, shape = np.dtype(stored.dtype), tuple(map(int, stored.shape))
        described = contiguous(self.path, dtype, shape, int(stored.offset))
        described.strides = dense_strides(shape, dtype.itemsize, range(len(shape))[::-1])
        described.one_sample = True
        described.spacing = [*np.linalg.norm(image.affine[:3, :3], axis=0), 0, 0, 0, 0][: len(shape)]
        if self._unpack and (stored.slope, stored.inter) != (1, 0):
            described.packing = Packing(float(stored.slope), float(stored.inter))
        if self.path.lower().endswith(".gz"):  # gzip has no random access, so the volume is one chunk.
            size = described.offset + math.prod(shape) * dtype.itemsize + _MAX_TRAILING_BYTES
            table = table_of(1, np.zeros(1), offsets=np.zeros(1), sizes=np.array([access.size_of(self.path)]))
            described.chunking = Chunking(shape, shape, [Filter("gzip")], size, exact=False, table=table)
        return described
