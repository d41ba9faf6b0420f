"""Compare fastshard with other loaders and the copy limit, and write the tables and the chart.

The first run makes the data and installs each peer in an environment of its own.
"""

from __future__ import annotations

import json
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from harness import options, report
from harness.comparison import compare, prepare
from harness.contenders import CONTENDERS


def main(argv: list[str]) -> int:
    parser = options.make_parser(__doc__, ["main"])
    parser.add_argument(
        "--contenders",
        nargs="+",
        choices=CONTENDERS,
        default=list(CONTENDERS),
        metavar="NAME",
        help="who runs",
    )
    parser.add_argument("--seconds", type=options.positive, default=1.0, help="length of one measurement")
    parser.add_argument(
        "--search", action="store_true", help="search again for settings that this machine has found"
    )
    parser.add_argument("--prepare", action="store_true", help="only install, and make and convert the data")
    parser.add_argument(
        "--keep-gb",
        type=options.positive,
        default=14,
        help="disk for the peers' converted copies of the data",
    )
    parser.add_argument("--output", type=Path, help="the page; by default comparison.md in the work folder")
    args = parser.parse_args(argv)
    jobs = options.jobs(parser, args)
    if not find_spec("matplotlib"):
        parser.error("the chart needs matplotlib: pip install matplotlib")
    output = args.output or args.work / "comparison.md"
    output.parent.mkdir(parents=True, exist_ok=True)

    names = list(dict.fromkeys(args.contenders))
    if args.prepare:
        prepare(jobs, names, args.keep_gb * 1e9)
        return 0
    results = compare(jobs, names, args.seconds, search=args.search, disk_bytes=args.keep_gb * 1e9)
    (args.work / "results.json").write_text(json.dumps(results, indent=1))

    chart = output.with_suffix(".png")
    output.write_text(report.page(results, _command(parser, args), chart.name), encoding="utf-8")
    report.chart(results, chart)
    print(f"\n{report.summary(results)}\n\nWrote {output} and {chart}")
    tables = results["workloads"].values()
    return int(any("error" in table["contenders"].get("fastshard", {}) for table in tables))


def _command(parser, args) -> str:
    """The command without the options that only say where this machine keeps files."""
    words = ["python", "benchmarks/compare.py", *(args.workloads if args.workloads != ["main"] else [])]
    for name in ("contenders", "scale", "seconds"):
        value = getattr(args, name)
        if value != parser.get_default(name):
            words += [f"--{name}", *(value if name == "contenders" else [f"{value:g}"])]
    return shlex.join(words + ["--search"] * args.search)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
