"""Seeds that come from torch's RNG, and those that go to torch's workers."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import random
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch

_Result = TypeVar("_Result")
EXACT_IN_JSON = 2**53  # JavaScript and jq round larger integers.
_TWISTER_BYTES = 4 * 625  # Its words, and its place among them.


def draw_seed(generator: torch.Generator | None) -> int:
    """Takes from the RNG exactly what torch's loader takes at the start of a pass."""
    device = "cpu" if generator is None else generator.device
    return int(torch.empty((), dtype=torch.int64, device=device).random_(generator=generator)) % EXACT_IN_JSON


def derive_seed(*numbers: int) -> int:
    return int.from_bytes(hashlib.blake2b(repr(numbers).encode(), digest_size=7).digest(), "little")


def seed_generators(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    # All three are Mersenne Twisters, which equal seeds would make agree.
    random.seed(derive_seed(seed, 1))
    np.random.seed(divmod(derive_seed(seed, 2), 2**32))


def seed_for_sample(seed: int) -> None:
    """The same from 64 random bits, in half the time. torch takes only the lower 32."""
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed >> 32)


def keep_initial_seed(seed: int) -> None:
    """Sets what torch.initial_seed() says, which is the first word of the state, and changes no draw."""
    state = torch.default_generator.get_state()
    state.numpy()[:8].view(np.uint64)[0] = seed
    torch.default_generator.set_state(state)


def _numpy_restorer() -> Callable[[], None]:
    """For its usual generator, get_state and set_state would take longer than a small batch."""
    bits = np.random.mtrand._rand._bit_generator
    if type(bits) is not np.random.MT19937:
        return functools.partial(np.random.set_state, np.random.get_state(legacy=False))
    address = bits.ctypes.state_address
    words, normal = ctypes.string_at(address, _TWISTER_BYTES), np.random.standard_normal()
    was_in_store = ctypes.string_at(address, _TWISTER_BYTES) == words  # Normal numbers are made in pairs.

    def restore() -> None:
        np.random.seed(0)  # It empties that store.
        ctypes.memmove(bits.ctypes.state_address, words, _TWISTER_BYTES)
        if was_in_store:
            np.random.set_state((*np.random.get_state()[:3], 1, normal))

    return restore


def keeping_generators(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Calls what may seed them, and puts torch's, Python's and NumPy's generators back."""
    states = torch.default_generator.get_state(), random.getstate(), _numpy_restorer()
    try:
        return function(*arguments)
    finally:
        torch.default_generator.set_state(states[0])
        random.setstate(states[1])
        states[2]()
