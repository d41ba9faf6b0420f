"""NIfTI 1 and 2, in nibabel's axis order. nibabel reads the header."""

from __future__ import annotations

import gzip
import io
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
    Refused,
    contiguous,
    dense_strides,
    library,
    table_of,
)
from .kinds import pair_of

_MAX_TRAILING_BYTES = 4096


def _is_gzip(path: str) -> bool:
    with access.open_file(path) as file:
        return file.read(3) == b"\x1f\x8b\x08"


def _load(path: str, voxels: str) -> Any:
    nibabel = library("nibabel", "NIfTI")
    packed = _is_gzip(path)
    if not access.is_remote(path) and packed == path.lower().endswith(".gz"):  # nibabel goes by the name.
        return nibabel.load(path)
    with access.open_file(path) as file:
        stream = gzip.GzipFile(fileobj=file) if packed else file
        start = stream.read(540)
        stream.seek(0)
        second = nibabel.Nifti2Header.may_contain_header(start)
        if voxels == path:
            return (nibabel.Nifti2Image if second else nibabel.Nifti1Image).from_stream(stream)
        first = (
            nibabel.Nifti1Pair if nibabel.Nifti1Header.may_contain_header(start) else nibabel.Spm2AnalyzeImage
        )
        streams = {"header": stream, "image": io.BytesIO(), "mat": io.BytesIO()}
        files = {name: nibabel.FileHolder(fileobj=each) for name, each in streams.items()}
        return (nibabel.Nifti2Pair if second else first).from_file_map(files)


class Nifti(Container):
    def __init__(self, path: str, *, unpack: bool) -> None:
        super().__init__(path)
        self._unpack = unpack

    def describe(self, name: str) -> Description:
        header, path = pair_of(self.path) or (self.path, self.path)
        if not access.is_file(path):
            raise Refused(f"the voxels of this NIfTI pair, {path}, are missing. Put that file beside it")
        image = _load(header, path)
        stored = image.dataobj  # Loading resets the image's own header.
        dtype, shape = np.dtype(stored.dtype), tuple(map(int, stored.shape))
        # The standard has an offset within the header mean its end. nibabel would read the header as voxels.
        earliest = getattr(image.header, "single_vox_offset", 0) if header == path else 0
        described = contiguous(path, dtype, shape, max(int(stored.offset), earliest))
        described.parts = [] if header == path else [header]  # So that it is not cached by one file's time.
        described.strides = dense_strides(shape, dtype.itemsize, range(len(shape))[::-1])
        described.one_sample = True
        if hasattr(image, "affine"):  # CIFTI's axes are not in space.
            described.spacing = [*np.linalg.norm(image.affine[:3, :3], axis=0), 0, 0, 0, 0][: len(shape)]
        if self._unpack and (stored.slope, stored.inter) != (1, 0):
            described.packing = Packing(float(stored.slope), float(stored.inter))
        if _is_gzip(path) and (header == path or path.lower().endswith(".gz")):
            # gzip has no random access, so the volume is one chunk.
            size = described.offset + math.prod(shape) * dtype.itemsize + _MAX_TRAILING_BYTES
            table = table_of(1, np.zeros(1), offsets=np.zeros(1), sizes=np.array([access.size_of(path)]))
            described.chunking = Chunking(shape, shape, [Filter("gzip")], size, exact=False, table=table)
        return described
