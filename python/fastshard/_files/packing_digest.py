"""A digest of what turns an array's stored values into its true ones."""

from __future__ import annotations

import itertools
import math
import struct
import zlib

from .formats.declared import Values
from .formats.description import Description


def packing_digest(files: list[Description]) -> int:
    """States and pickles keep it, so it may never change."""
    digest = 0
    for encoded, run in itertools.groupby(_encoded_packing(file.declared.values) for file in files):
        digest = zlib.crc32(encoded + struct.pack("<q", len(list(run))), digest)
    return digest


def _encoded_packing(values: Values) -> bytes:
    """Counts and then numbers, as little-endian doubles, with one NaN and one zero."""
    missing = sorted({float(each) for each in values.missing if not math.isnan(each)})
    numbers = [len(values.bands), len(missing), *values.packing, *itertools.chain(*values.bands), *missing]
    return b"".join(b"NaN" if math.isnan(each) else struct.pack("<d", each + 0.0) for each in numbers)
