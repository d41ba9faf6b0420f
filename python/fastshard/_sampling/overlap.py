"""Whether block shuffle puts overlapping windows side by side. It imports no torch.

A block is 64 runs of consecutive samples, and consecutive windows with a short stride are nearly the same.
"""

from __future__ import annotations

RUNS_PER_BLOCK = 64
_FEWEST_COMPARED = 128  # Small batches hide the copies only by spreading them over the next few steps.
_TOO_MANY = 0.25
_FEW = 0.1


def near_copy_share(samples: int, reach: int, block_size: int | None, compared: int) -> float:
    """The expected share of `compared` consecutive samples that lie within `reach` of another of them."""
    pool = min(block_size or samples, samples)
    run = samples if pool == samples else max(pool // RUNS_PER_BLOCK, 1)
    reach = min(reach, run - 1)
    if reach < 1:
        return 0
    neighbours = 2 * reach - reach * (reach + 1) / run
    return float(1 - (1 - min((compared - 1) / (pool - 1), 1)) ** neighbours)


def overlap_warning(
    *, samples: int, window: int, stride: float, block_size: int | None, batch_size: int
) -> str | None:
    """Says so if many samples come with a near copy, and a larger block would prevent it."""
    reach, compared = int(window / (2 * stride)), max(batch_size, _FEWEST_COMPARED)
    share = near_copy_share(samples, reach, block_size, compared)
    if not block_size or share < max(_TOO_MANY, 1.5 * near_copy_share(samples, reach, None, compared)):
        return None
    better = 1 << block_size.bit_length()
    while better < samples and near_copy_share(samples, reach, better, compared) > _FEW:
        better *= 2
    remedy = f"block_size={better}" if better < samples else f"block_size={samples} or none"
    return (
        f"With block_size={block_size}, windows of {window} rows overlap so much that batches hold near "
        f"copies: of {compared} samples in a row, about {share:.0%} share half their rows or more with "
        f"another. Use {remedy}, or a larger stride."
    )
