"""Decoders in Python, which the core's threads call. A `Filter` names one, so it stays plain data."""

from __future__ import annotations

import functools
import importlib
import os
import threading
from typing import Any, Callable

import numpy as np
from numpy.typing import NDArray

from ... import _native
from .description import Refused

Decode = Callable[[memoryview, int], Any]  # From a chunk's bytes and number to an array, or another buffer.
Maker = Callable[[str], Decode]  # From a filter's settings.

_makers: dict[str, Maker] = {}
# A child that is forked while another thread imports a module would wait for that module for ever.
_importing = threading.RLock()
os.register_at_fork(
    before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
)


def decoder(name: str) -> Callable[[Maker], Maker]:
    """Registers the maker of a codec that the core lacks. The maker does the imports, and what it returns is
    called by several threads at once."""

    def register(maker: Maker) -> Maker:
        _makers[name] = maker
        return maker

    return register


def from_imagecodecs(function: str, kind: str) -> Any:
    try:
        return getattr(importlib.import_module("imagecodecs"), function)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"Reading {kind} needs imagecodecs: pip install 'fastshard[pictures]'", name="imagecodecs"
        ) from error


@functools.lru_cache(1024)
def made(name: str, settings: str) -> Decode:
    with _importing:
        return _makers[name](settings)


def _decode(name: str, settings: str, stored: NDArray[np.uint8], chunk: int) -> NDArray[np.uint8] | str:
    """The decoded bytes, or why there are none."""
    try:
        found = made(name, settings)(stored.data, chunk)
        if isinstance(found, np.ndarray):
            return np.ascontiguousarray(found).reshape(-1).view(np.uint8)
        return np.frombuffer(found, np.uint8)
    except MemoryError:
        raise
    except (Refused, ImportError) as error:
        problem = str(error)
    except Exception as error:
        problem = f"its {name} data is damaged or cut short ({type(error).__name__}: {error})"
    return problem.encode(errors="backslashreplace").decode()


_native.set_decoder(_decode)
