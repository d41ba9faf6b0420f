"""NIfTI 1 and 2, in nibabel's axis order. nibabel reads the header."""

from __future__ import annotations

import gzip
import io
import math
from typing import Any

import numpy as np

from .. import access
from .declared import UNSCALED, Declared, Grid, Values
from .description import (
    Chunking,
    Container,
    Description,
    Filter,
    Refused,
    contiguous,
    dense_strides,
    library,
    table_of,
)
from .kinds import pair_of

_MAX_TRAILING_BYTES = 4096
_MILLIMETRES = {1: 1e3, 3: 1e-3}  # By the code of the unit.


def _is_gzip(path: str) -> bool:
    with access.open_file(path) as file:
        return file.read(3) == b"\x1f\x8b\x08"


def _load(path: str, voxels: str, packed: bool) -> Any:
    nibabel = library("nibabel", "NIfTI")
    if not access.needs_stream(path) and packed == path.lower().endswith(".gz"):  # nibabel goes by the name.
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


def _declared(image: Any, rank: int) -> Declared:
    packing = float(image.dataobj.slope), float(image.dataobj.inter)
    values = Values(packing=UNSCALED if packing == (1, 0) else packing, type_choice="file")
    if not hasattr(image, "affine") or not np.isfinite(image.affine).all():  # CIFTI's axes are not in space.
        return Declared(values=values)
    header, axes = image.header, range(min(rank, 3))
    unit = _MILLIMETRES.get(int(header.get("xyzt_units", 0)) & 7, 1.0)
    if not (header.get("sform_code") or header.get("qform_code")):  # The affine is then nibabel's guess.
        spacing = (*(float(each) * unit for each in header.get_zooms()[:3]), 0.0, 0.0, 0.0, 0.0)[:rank]
        return Declared(spacing=spacing, values=values, unit=unit)
    *steps, origin = map(tuple, (image.affine[:3] * unit).T.tolist())
    grid = Grid(tuple(axes), tuple(steps[: len(axes)]), origin)
    return Declared(grid=grid if all(map(any, grid.steps)) else None, values=values, unit=unit)


class Nifti(Container):
    def describe(self, name: str) -> Description:
        header, path = pair_of(self.path) or (self.path, self.path)
        if not access.is_file(path):
            raise Refused(f"the voxels of this NIfTI pair, {path}, are missing. Put that file beside it")
        packed = _is_gzip(header)
        image = _load(header, path, packed)
        stored = image.dataobj  # Loading resets the image's own header.
        dtype, shape = np.dtype(stored.dtype), tuple(map(int, stored.shape))
        # The standard has an offset within the header mean its end. nibabel would read the header as voxels.
        earliest = getattr(image.header, "single_vox_offset", 0) if header == path else 0
        described = contiguous(path, dtype, shape, max(int(stored.offset), earliest))
        described.parts = [] if header == path else [header]  # So that it is not cached by one file's time.
        described.strides = dense_strides(shape, dtype.itemsize, range(len(shape))[::-1])
        described.one_sample = True
        described.declared = _declared(image, len(shape))
        if packed if header == path else _is_gzip(path) and path.lower().endswith(".gz"):
            # gzip has no random access, so the volume is one chunk.
            size = described.offset + math.prod(shape) * dtype.itemsize + _MAX_TRAILING_BYTES
            table = table_of(1, np.zeros(1), offsets=np.zeros(1), sizes=np.array([access.size_of(path)]))
            described.chunking = Chunking(shape, shape, [Filter("gzip")], size, exact=False, table=table)
        return described
