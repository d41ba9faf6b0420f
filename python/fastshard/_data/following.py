"""When a dataset that other code reads looks at what has been done to its arrays."""

from __future__ import annotations

from .visits import current_pass

_PASSES_KEPT = 8  # Several loaders may read one dataset in turns.


class Following:
    _followed_in: tuple[object, ...] = ()  # The latest passes.

    def _follow(self) -> None:
        """For `__getitem__`: thoroughly at a pass's first read, and quickly at each outside a loader."""
        during = current_pass()
        if during is None:
            self._follow_moves()
        elif during not in self._followed_in:
            self._follow_edits()
            self._followed_in = (during, *self._followed_in)[:_PASSES_KEPT]

    def _follow_moves(self) -> None:
        """Finds tensors that have got other memory."""
        raise NotImplementedError

    def _follow_edits(self) -> None:
        """Finds every change, which may take as long as reading a mask."""
        raise NotImplementedError
