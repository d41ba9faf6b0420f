"""Seeds that come from torch's RNG, and those that go to torch's workers."""

from __future__ import annotations

import hashlib
import random

import numpy as np
import torch

EXACT_IN_JSON = 2**53  # JavaScript and jq round larger integers.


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
