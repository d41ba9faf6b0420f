"""The collective behind `DataLoader.check_ranks`. Ranks exchange JSON in byte tensors, never pickles."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from .ranks import Placement, horovod, torch_distributed

_LONGEST_VALUE = 200  # Longer ones travel as a beginning and a digest.
_MOST_ITEMS_SHOWN = 8


def check_agreement(facts: Mapping[str, Any], placement: Placement) -> None:
    """Raise RuntimeError on every rank unless all hold the same facts and, between them, every share."""
    mine = {name: _abridge(value) for name, value in {"world_size": placement.world_size, **facts}.items()}
    messages = all_gather(json.dumps([placement.rank, mine]).encode(), placement)
    shares, reports = zip(*map(json.loads, messages))

    problems = []
    for name in dict.fromkeys(name for report in reports for name in report):
        holders: dict[str, list[int]] = {}
        for rank, report in enumerate(reports):
            holders.setdefault(report.get(name, "nothing"), []).append(rank)
        if len(holders) > 1:
            by_count = sorted(holders.items(), key=lambda item: -len(item[1]))
            problems.append(
                f"{name}: " + _join([f"{value} on {_name(ranks)}" for value, ranks in by_count], "; ")
            )
    if not problems and len(reports) > 1 and len(set(shares)) < placement.world_size:
        problems.append(
            f"rank: world_size is {placement.world_size} but loaders have {_name(sorted(set(shares)))}, "
            "so the other shares would go unread"
        )
    if problems:
        raise RuntimeError(
            "The ranks' loaders disagree:\n  "
            + "\n  ".join(problems)
            + "\nGive every rank the same files and arguments. In particular use one seed, not seed + rank: "
            "the loader already gives each rank its own samples and augmentations."
        )


def _abridge(value: Any) -> str:
    text = json.dumps(value, sort_keys=True)
    if len(text) <= _LONGEST_VALUE:
        return text
    return f"{text[:_LONGEST_VALUE]}... (digest {hashlib.sha256(text.encode()).hexdigest()[:16]})"


def all_gather(message: bytes, placement: Placement) -> list[bytes]:
    dist, hvd = torch_distributed(), horovod()
    if dist is None and hvd is None:
        if placement.world_size == 1:
            return [message]
        raise RuntimeError(
            f"check_ranks() cannot reach the other ranks of {placement.world_size} ({placement.source}). "
            "Call torch.distributed.init_process_group() or hvd.init() first."
        )
    import torch

    def gather(tensor: torch.Tensor) -> torch.Tensor:
        if dist is None:
            return torch.as_tensor(hvd.allgather(tensor[None], name=f"fastshard.check_ranks.{tensor.dtype}"))
        served = [pair.partition(":")[0] for pair in dist.get_backend_config().split(",")]  # "cuda:nccl"
        tensor = tensor.to("cpu" if "cpu" in served else served[0])
        parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, tensor)
        return torch.stack(parts).cpu()

    longest = int(gather(torch.tensor([len(message)], device="cpu")).max())
    padded = torch.frombuffer(bytearray(message.ljust(longest)), dtype=torch.uint8)  # JSON ignores spaces.
    return [row.tobytes() for row in gather(padded).numpy()]


def _name(ranks: Sequence[int]) -> str:
    """Such as "rank 2" or "ranks 0-3, 6"."""
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])]
    spans = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ("rank " if len(ranks) == 1 else "ranks ") + _join(spans, ", ")


def _join(items: list[str], separator: str) -> str:
    hidden = len(items) - _MOST_ITEMS_SHOWN
    return separator.join(items[:_MOST_ITEMS_SHOWN] + [f"and {hidden} more"] * (hidden > 0))
