"""Command-line options that the benchmark commands share."""

from __future__ import annotations

import argparse
import math
import tempfile
from collections.abc import Callable
from pathlib import Path

from .workloads import Job, default_work_folder, select


def positive(text: str) -> float:
    value = float(text)
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"expected a positive number, found {text}")
    return value


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, found {text}")
    return int(text)


def make_parser(description: str, workloads: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=workloads, help="names, or main, off-size or all")
    parser.add_argument("--scale", type=positive, default=1.0, help="multiplies the size of the data")
    parser.add_argument(
        "--work",
        type=Path,
        default=default_work_folder(),
        help="folder for data and environments; FASTSHARD_BENCHMARK_DIR changes the default",
    )
    return parser


def jobs(parser: argparse.ArgumentParser, args: argparse.Namespace) -> list[Job]:
    try:
        return [Job(workload, args.work.resolve(), args.scale) for workload in select(args.workloads)]
    except ValueError as error:
        parser.error(str(error))


def run_parts(parser: argparse.ArgumentParser, args: argparse.Namespace, parts: dict[str, Callable]) -> None:
    """Run those that `args.parts` names, or all, in one temporary folder under `args.folder`."""
    if unknown := set(args.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory(dir=args.folder) as work:
        for name in args.parts or parts:
            parts[name](Path(work).resolve(), args)
            print()
