"""Byte counts as people write and read them."""

from __future__ import annotations

import numbers
import re

_PREFIXES = "KMGTP"
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([KMGTP])(I?B?)|B)?\s*", re.IGNORECASE)


def parse_size(value: int | str, argument: str) -> int:
    """Bytes from a count or a text. `4GB` is decimal; `4GiB` and Slurm's `4G` are binary."""
    if isinstance(value, str):
        match = _SIZE.fullmatch(value)
        size = 0
        if match:
            number, prefix, suffix = match.groups()
            base = 1000 if (suffix or "").upper() == "B" else 1024
            size = int(float(number) * base ** (_PREFIXES.index(prefix.upper()) + 1 if prefix else 0))
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        size = int(value) if 0 < value < 2**63 else 0
    else:
        raise TypeError(f"{argument} must be a number of bytes or a text such as '4GiB', got {value!r}")
    if not 0 < size < 2**63:
        raise ValueError(f"{argument} must be a positive size such as '4GiB' or '500MB', got {value!r}")
    return size


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(size) < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"
