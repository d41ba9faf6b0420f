"""Turns the results of a comparison into a Markdown page and a chart."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from .contenders import CONTENDERS

_NEAR_LIMIT = 0.5


def page(results: dict, command: str, chart_name: str) -> str:
    introduction = (
        f"Shuffled batches from a warm page cache, measured in one run on {results['machine']}. "
        f"`{command}` measures them and writes this page. Each peer runs at the best settings found for it, "
        "and every contender's samples are checked against NumPy. "
        "benchmarks/README.md gives the workloads and the method."
    )
    parts = ["# Comparison with other loaders", introduction, f"![Samples per second]({chart_name})"]
    parts.append(summary(results))
    for name, table in results["workloads"].items():
        size = f"{table['rows']:,} rows, {table['bytes'] / 2**30:.2f} GiB, in batches of {table['batch']:,}."
        parts += [f"## {name}", size, details(table)]
    versions = [
        [CONTENDERS[name].title, ", ".join(f"{package} {version}" for package, version in packages.items())]
        for name, packages in results["versions"].items()
    ]
    parts += ["## Versions", _table(["Contender", "Packages"], "<<", versions)]
    return "\n\n".join(parts) + "\n"


def summary(results: dict) -> str:
    """For each workload, fastshard against the limit, the fastest peer and the hand-written loaders."""
    rows, absent = [], _absent(results)
    notes = list(absent)
    for name, table in results["workloads"].items():
        rates = _rates(table)
        ours = rates.pop("fastshard", None)
        best = max(rates, key=rates.get, default=None)
        bases = [table["limit"], *map(rates.get, (best, "memmap", "recipe"))]
        ratios = [f"{_figure(ours / base, 2)}x" if ours and base else "" for base in bases]
        rows.append([name, _figure(ours), ratios[0], CONTENDERS[best].title if best else "", *ratios[1:]])
        if best and rates[best] >= _NEAR_LIMIT * table["limit"]:
            share = rates[best] / table["limit"]
            notes.append(f"On {name}, {CONTENDERS[best].title} is itself at {share:.2f} of the copy limit.")
    fastest = "Fastest peer that ran" if absent else "Fastest peer"
    header = ["Workload", "fastshard, samples/s", "To the copy limit", fastest, "To that peer"]
    return "\n\n".join([_table([*header, "To batched np.memmap", "To the recipe"], "<>><>>>", rows), *notes])


def _absent(results: dict) -> list[str]:
    """A sentence for each peer that failed, and one for those that were not asked to run."""
    tables = {name: table["contenders"] for name, table in results["workloads"].items()}
    notes, not_run = [], []
    for name, contender in CONTENDERS.items():
        if not any(name in table for table in tables.values()):
            not_run.append(contender.title)
        elif failed := [workload for workload, table in tables.items() if "error" in table[name]]:
            error = tables[failed[0]][name]["error"].replace("`", "")
            notes.append(f"**{contender.title} has no result** on {', '.join(failed)}: `{error}`")
    return notes + ([f"**Not run:** {', '.join(not_run)}."] if not_run else [])


def details(table: dict) -> str:
    rows = [["Copy limit", _figure(table["limit"]), *[""] * 5]]
    for name, rate in _rates(table).items():
        result = table["contenders"][name]
        rows.append(
            [
                CONTENDERS[name].title,
                _figure(rate),
                _figure(result["cpu_seconds_per_sample"] * 1e6),
                _figure(result["peak_memory_bytes"] / 2**20),
                _figure(result["first_batch_seconds"], 2),
                _figure(result["conversion_cpu_seconds"], 2) or "none",
                ", ".join(f"{key}={value}" for key, value in result["settings"].items()),
            ]
        )
    header = [
        "Contender",
        "Samples/s",
        "CPU µs per sample",
        "Peak MiB",
        "First batch, s",
        "Conversion, CPU s",
    ]
    failures = [
        f"{CONTENDERS[name].title} has no result: `{result['error'].replace('`', '')}`"
        for name, result in table["contenders"].items()
        if "error" in result
    ]
    return "\n\n".join([_table([*header, "Settings"], "<>>>>><", rows), *failures])


def chart(results: dict, path: Path) -> None:
    """One panel for each workload, each on its own linear scale, with the copy limit as a dashed line."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    tables = results["workloads"]
    columns = min(2, len(tables))
    rows = math.ceil(len(tables) / columns)
    bars = max(len(table["contenders"]) for table in tables.values())
    figure = Figure(figsize=(5.5 * columns, rows * (0.9 + 0.19 * bars)), layout="constrained")
    for number, (name, table) in enumerate(tables.items(), start=1):
        axes = figure.add_subplot(rows, columns, number)
        rates = _rates(table)
        colours = ["#1f6feb" if contender == "fastshard" else "#aab2bd" for contender in rates]
        drawn = axes.barh([CONTENDERS[c].title for c in rates], list(rates.values()), color=colours)
        axes.bar_label(drawn, list(map(_figure, rates.values())), padding=3, fontsize=8)
        axes.axvline(table["limit"], color="#444444", linestyle="--", linewidth=1)
        axes.set_title(name, loc="left", fontweight="bold", fontsize=10)
        axes.set_title(f"copy limit: {_figure(table['limit'])} samples/s", loc="right", fontsize=8)
        axes.set_xlim(0, 1.2 * max([table["limit"], *rates.values()]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
        axes.invert_yaxis()
    figure.savefig(path, dpi=100)


def _rates(table: dict) -> dict[str, float]:
    """Samples per second of the contenders that have a result, fastest first."""
    rates = {name: r["samples_per_second"] for name, r in table["contenders"].items() if "error" not in r}
    return dict(sorted(rates.items(), key=lambda item: -item[1]))


def _figure(value: float | None, digits: int = 3) -> str:
    if value is None:
        return ""
    decimals = digits - 1 - math.floor(math.log10(value)) if value > 0 else 0
    return f"{round(value, decimals):,.{max(0, decimals)}f}"


def _table(header: Sequence[str], alignment: str, rows: Iterable[Sequence[str]]) -> str:
    rule = ["-:" if side == ">" else "-" for side in alignment]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
