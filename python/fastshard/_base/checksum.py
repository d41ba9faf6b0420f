"""zlib's CRC-32, by the faster of two routes."""

from __future__ import annotations

import zlib

from .. import _native


def crc32(data: bytes | memoryview, crc: int = 0) -> int:
    return _native.crc32(data, crc) if _native.has_fast_crc32() else zlib.crc32(data, crc)
