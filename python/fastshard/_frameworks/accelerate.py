"""Everything that relies on Accelerate's private hooks. Accelerate itself is never imported here.

`Accelerator.prepare` normally discards a DataLoader subclass and shards a stock loader built from its
parts. It leaves alone one that claims to be prepared already, which must then do what Accelerate's
own wrapper does: deliver on the device, and report the end of a pass to `GradientState`.
"""

from __future__ import annotations

import sys
import warnings
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

_GRADIENT_STATE_HOOKS = ("_add_dataloader", "_remove_dataloader")


class AccelerateHooks:
    """A mixin for DataLoader. It does nothing until an Accelerator has prepared the loader."""

    use_stateful_dataloader = True  # Makes save_state and load_state include the loader.
    end_of_dataloader = False
    remainder = -1

    _accelerate_prepared = False
    _accelerate_target: torch.device | None = None

    @property
    def _is_accelerate_prepared(self) -> bool:
        # This question is all that a loader hears of prepare(), so the settings are read from the asker.
        asker = sys._getframe(1)
        if asker.f_globals.get("__name__") == "accelerate.accelerator" and "self" in asker.f_locals:
            self._adopt(asker.f_locals["self"], asker.f_locals.get("device_placement"))
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        if not self._accelerate_prepared:
            raise _unsupported("Accelerator.prepare_data_loader's check of _is_accelerate_prepared")

    def _adopt(self, accelerator: Any, device_placement: bool | None) -> None:
        for hook in _GRADIENT_STATE_HOOKS:
            if not hasattr(accelerator.gradient_state, hook):
                raise _unsupported(f"GradientState.{hook}")
        if accelerator.split_batches and accelerator.num_processes > 1:
            raise ValueError(
                "split_batches=True is not supported: a fastshard loader's batch_size is per rank. "
                f"Turn it off and divide batch_size by {accelerator.num_processes}."
            )
        parallelism = getattr(accelerator, "parallelism_config", None)
        if (
            getattr(parallelism, "non_data_parallel_size", 1) > 1
            and getattr(self, "world_size", None) is None
        ):
            raise ValueError(
                "With tensor or context parallelism several processes need the same batch. Give the loader "
                "rank= and world_size= of the data-parallel group."
            )
        if device_placement is None:
            device_placement = accelerator.device_placement
        self._accelerate_target = accelerator.device if device_placement else None
        self._accelerate_prepared = True

    def _accelerate_device(self) -> torch.device | None:
        """Where prepare() would have put the batches; None if they can stay where they are."""
        target = self._accelerate_target
        return None if target is None or target.type == "cpu" else target

    def _begin_pass(self, remainder: int) -> None:
        """`remainder` counts the real samples in the last global batch if that is padded, else is -1."""
        if self._accelerate_prepared:
            self._end_pass()
            self.end_of_dataloader, self.remainder = False, remainder
            _gradient_state()._add_dataloader(self)

    def _mark_last_batch(self) -> None:
        if self._accelerate_prepared:
            self.end_of_dataloader = True

    def _end_pass(self) -> None:
        # An iterator may be collected while the interpreter exits, after Accelerate has gone.
        if self._accelerate_prepared and sys.modules.get("accelerate.state") is not None:
            _gradient_state()._remove_dataloader(self)


def refuse_second_sharding() -> None:
    """Call when a loader's sampler is iterated: raises if Accelerate has taken it out to shard it again.

    That happens with its module-level `prepare_data_loader`, and in any release without the hook above.
    """
    if "accelerate.data_loader" not in sys.modules:
        return
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__") != "accelerate.data_loader":
        frame = frame.f_back
    if frame is None:
        return
    if type(frame.f_locals.get("self")).__name__ == "SkipBatchSampler":
        warnings.warn(
            "Accelerate's skip_first_batches replaced a fastshard loader with torch's, which is slower and "
            "does not augment. load_state() resumes a prepared fastshard loader in mid-epoch without it.",
            stacklevel=2,
        )
        return
    raise RuntimeError(
        "Accelerate rebuilt a fastshard loader, and would shard its samples a second time. Use "
        "Accelerator.prepare rather than the function prepare_data_loader. If you did, this release of "
        "Accelerate ignores _is_accelerate_prepared: leave the loader out of prepare(), as it shards itself."
    )


def _gradient_state() -> Any:
    return sys.modules["accelerate.state"].GradientState()


def _unsupported(hook: str) -> RuntimeError:
    version = getattr(sys.modules.get("accelerate"), "__version__", "")
    return RuntimeError(
        f"Accelerate {version} lacks {hook}, which fastshard needs. Use Accelerate 1.13, or leave the "
        "loader out of prepare(): it shards itself, and takes device=accelerator.device."
    )
