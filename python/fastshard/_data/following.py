"""When a dataset that other code reads looks at what has been done to its arrays."""

from __future__ import annotations

import os

from torch.utils.data import get_worker_info

from .visits import current_pass

_PASSES_KEPT = 8  # Several loaders may read one dataset in turns.


class Following:
    _followed_in: tuple[object, ...] = ()  # The latest passes.

    def _follow(self) -> None:
        """For `__getitem__`: thoroughly at a pass's first read, and quickly at each outside a loader.

        Under torch's own loader, a new worker is all that shows of a new pass.
        """
        during = current_pass()
        occasion = os.getpid() if during is None and get_worker_info() is not None else during
        if occasion is not None and occasion not in self._followed_in:
            self._follow_edits()
            self._followed_in = (occasion, *self._followed_in)[:_PASSES_KEPT]
        elif during is None:
            self._follow_quickly()

    def _follow_quickly(self) -> None:
        """`_follow_moves`, unless there is so much to look at that each read sees to its own."""
        raise NotImplementedError

    def _follow_moves(self) -> None:
        """Finds tensors that have got other memory."""
        raise NotImplementedError

    def _follow_edits(self) -> None:
        """Finds every change, which may take as long as reading a mask."""
        raise NotImplementedError
