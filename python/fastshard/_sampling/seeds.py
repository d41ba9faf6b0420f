"""Seeds that come from torch's RNG, and those that go to torch's workers."""

from __future__ import annotations

import hashlib
import random
from typing import Any

import numpy as np
import torch

EXACT_IN_JSON = 2**53  # JavaScript and jq round larger integers.


def draw_seed(generator: torch.Generator | None) -> int:
    """Takes from the RNG exactly what torch's loader takes at the start of a pass."""
    device = "cpu" if generator is None else generator.device
    return int(torch.empty((), dtype=torch.int64, device=device).random_(generator=generator)) % EXACT_IN_JSON


def derive_seed(*numbers: int) -> int:
    return int.from_bytes(hashlib.blake2b(repr(numbers).encode(), digest_size=7).digest(), "little")


class SeededBatch:
    """Indices on their way to a worker, which unpickles them just before it fetches them.

    That seeds the worker's generators, so that a batch's draws depend on no earlier batch, and the user's
    dataset needs no wrapper.
    """

    def __init__(self, indices: Any, seed: int) -> None:
        self._indices, self._seed = indices, seed

    def __reduce__(self) -> tuple[Any, ...]:
        return _seed_worker, (self._indices, self._seed)


def _seed_worker(indices: Any, seed: int) -> Any:
    torch.default_generator.manual_seed(seed)
    # All three are Mersenne Twisters, which equal seeds would make agree.
    random.seed(derive_seed(seed, 1))
    np.random.seed(divmod(derive_seed(seed, 2), 2**32))
    return indices
