"""How commands report: results on standard output, progress and complaints on standard error."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from tqdm import tqdm


class UsageError(ValueError):
    """A wrong command line that argparse cannot see; the exit status is 2."""


def printable(text: str) -> str:
    """Escapes what would break a line or steer the terminal: file names may hold any bytes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def complain(command: str, message: str) -> None:
    with contextlib.suppress(OSError):  # Nobody is listening, and the exit status still tells.
        tqdm.write(f"fastshard {command}".rstrip() + f": {printable(message)}", file=sys.stderr)


def progress(description: str, total: int | None, unit: str = "B") -> Any:
    """A progress bar to use in a `with` block. It is drawn only on a terminal."""
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=unit == "B",
        unit_divisor=1024,
        disable=None,
        leave=False,
    )


def format_table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def listed(label: str, items: Sequence[str], most: int = 20) -> list[str]:
    rest = [f"and {len(items) - most} more; --json lists all"] if len(items) > most else []
    return [f"{label}: {printable(item)}" for item in items[:most]] + rest


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json",
        nargs="?",
        const="-",
        type=os.path.expanduser,
        metavar="FILE",
        help="write the report as JSON to FILE, or without FILE to standard output in place of the text",
    )


def check_json_target(args: argparse.Namespace) -> None:
    """`--json shard.npy` is a SOURCE given after the flag, and must not be overwritten with a report."""
    if args.json in (None, "-"):
        return
    if "://" in args.json:
        raise UsageError(
            "--json is followed by an address, and a report goes to a local file; put --json last"
        )
    if os.path.exists(args.json) and not (os.path.isfile(args.json) or os.path.isdir(args.json)):
        return  # A pipe or a terminal.
    try:
        with open(args.json, "rb") as existing:
            start = existing.read(1)
    except FileNotFoundError:
        os.stat(os.path.dirname(args.json) or ".")  # Better to fail now than after the work.
        return
    except IsADirectoryError:
        start = b"/"
    if start not in (b"", b"{") or args.json.endswith(".manifest.json"):
        raise UsageError(f"--json would overwrite {args.json}, which is not a report; put --json last")


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def report(args: argparse.Namespace, data: dict[str, Any], text: str) -> None:
    """Prints `text`, or `data` where `--json` asks for it. NaN and infinity, which JSON lacks, are null."""
    if args.json != "-":
        print(text)
    if args.json is None:
        return
    document = json.dumps(_without_nan(data), indent=2)
    if args.json == "-":
        print(document)
    else:
        check_json_target(args)
        with open(args.json, "w", encoding="utf-8") as file:
            print(document, file=file)
