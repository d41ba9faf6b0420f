"""The types of workload keys. Each turns text into a value, or raises ValueError with what it expected."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from decimal import Decimal

from ..._base.sizes import parse_size

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_TRUE = ("true", "yes", "on", "1")
_FALSE = ("false", "no", "off", "0")


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("one value, not a list")
    return value.strip()


def _decimal(value: object) -> Decimal | None:
    text = _text(value).replace("_", "")
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def whole(lowest: int, highest: int = 2**53) -> Callable[[object], int]:
    def parse(value: object) -> int:
        found = _decimal(value)
        if found is None or not lowest <= found <= highest or found != int(found):
            limit = "or more" if highest == 2**53 and (found or 0) < highest else f"to {highest:,}"
            raise ValueError(f"a whole number of {lowest} {limit}")
        return int(found)

    return parse


def real(highest: float, what: str) -> Callable[[object], float]:
    def parse(value: object) -> float:
        found = _decimal(value)
        if found is None or not 0 <= found <= highest:
            raise ValueError(f"{what} from 0 to {highest:g}, with a point for decimals")
        return float(found)

    return parse


def size(lowest: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        found = _decimal(value)
        try:
            # DLIO's own files give mean sizes such as 114660.07.
            count = parse_size(_text(value), "size") if found is None else math.floor(found)
        except ValueError:
            count = -1
        if not lowest <= count < 2**53:
            raise ValueError(f"a number of bytes, {lowest} or more, such as 65536 or 64KiB")
        return count

    return parse


def choice(*words: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if _text(value).lower() not in words:
            raise ValueError(f"one of {', '.join(words)}")
        return _text(value).lower()

    return parse


def flag(value: object) -> bool:
    if _text(value).lower() not in _TRUE + _FALSE:
        raise ValueError("true or false")
    return _text(value).lower() in _TRUE


def shuffle(value: object) -> bool:
    if _text(value).lower() not in ("seed", "random", *_TRUE, *_FALSE):
        raise ValueError("off, seed or random")
    return _text(value).lower() not in _FALSE


def shape(value: object) -> tuple[int, ...]:
    if not isinstance(value, list) or not 0 < len(value) <= 4 or not all(map(str.isdecimal, value)):
        raise ValueError("a list of 1 to 4 whole numbers, such as [4, 64, 64]")
    return tuple(map(whole(1), value))


def name(value: object) -> str:
    text = _text(value)
    if not text.isprintable() or not 0 < len(text) <= 100:
        raise ValueError("a name of 1 to 100 printable characters")
    return text


def file_name(value: object) -> str:
    if "/" in name(value) or name(value).startswith("."):
        raise ValueError("the start of a file name, without a slash or a leading dot")
    return name(value)


def folder(value: object) -> str:
    text = _text(value)
    if not text or "\0" in text or "${" in text:
        raise ValueError("the path of a folder, without ${...}")
    return os.path.expanduser(text)
