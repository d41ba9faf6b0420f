"""A picture of where each rank's time went."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence

from .timings import Timings

_SUFFIXES = (".png", ".svg", ".pdf")
_MAX_RANKS = 32
_MAX_STEPS = 2000
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = {
    "compute": "#0072B2",
    "evaluation": "#56B4E9",
    "waiting for data": "#D55E00",
    "waiting for other ranks": "#BBBBBB",
    "checkpoint": "#009E73",
}


def check_target(path: str) -> None:
    if not path.lower().endswith(_SUFFIXES):
        raise ValueError(f"--timeline must end in one of {', '.join(_SUFFIXES)}; got {path}")
    if importlib.util.find_spec("matplotlib") is None:
        raise ImportError("--timeline needs matplotlib: pip install 'fastshard[bench]'")


def _spans(timings: Timings) -> dict[str, list[tuple[float, float]]]:
    spans: dict[str, list[tuple[float, float]]] = {name: [] for name in _COLOURS}
    steps = [(block.training, step) for block in timings.blocks for step in block.steps]
    for training, step in steps[:_MAX_STEPS]:
        spans["waiting for data"].append((step.asked, step.loaded - step.asked))
        spans["compute" if training else "evaluation"].append((step.loaded, step.computed - step.loaded))
        spans["waiting for other ranks"].append((step.computed, step.released - step.computed))
    end = steps[_MAX_STEPS][1].asked if len(steps) > _MAX_STEPS else float("inf")
    spans["checkpoint"] = [
        (write.start, write.end - write.start) for write in timings.checkpoints if write.start < end
    ]
    return spans


def draw(ranks: Sequence[Timings], title: str, path: str) -> None:
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    shown = ranks[:_MAX_RANKS]
    if len(ranks) > _MAX_RANKS or sum(len(block.steps) for block in ranks[0].blocks) > _MAX_STEPS:
        title += f"\n(at most the first {_MAX_RANKS} ranks and {_MAX_STEPS:,} steps)"
    figure = Figure(figsize=(12, 1.8 + 0.3 * len(shown)), dpi=150, layout="constrained")
    axes = figure.add_subplot()
    used = set()
    for rank, timings in enumerate(shown):
        for name, spans in _spans(timings).items():
            if spans:
                axes.broken_barh(spans, (rank - 0.4, 0.8), facecolor=_COLOURS[name], linewidth=0)
                used.add(name)
    axes.set(xlabel="seconds", ylabel="rank", yticks=range(len(shown)), ylim=(len(shown) - 0.5, -0.5))
    axes.margins(x=0.005)
    axes.set_title(title, parse_math=False)
    legend = [Patch(color=colour, label=name) for name, colour in _COLOURS.items() if name in used]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    figure.savefig(path)
