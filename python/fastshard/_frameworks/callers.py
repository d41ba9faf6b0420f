"""Who is asking. Frameworks tell a loader nothing, so what it needs is read from their frames."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType


def callers(modules: str | tuple[str, ...], function: str | None = None) -> Iterator[FrameType]:
    """The calls under way from modules whose names begin so, innermost first.

    A forked worker still has those of its parent.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if (
            isinstance(module, str)
            and module.startswith(modules)
            and function in (None, frame.f_code.co_name)
        ):
            yield frame
        frame = frame.f_back


def caller(modules: str | tuple[str, ...], function: str | None = None) -> FrameType | None:
    return next(callers(modules, function), None)
