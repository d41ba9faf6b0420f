"""Measure this build against another, in short alternating rounds."""

from __future__ import annotations

import shlex
import subprocess
import sys
from contextlib import ExitStack, closing
from statistics import median

from harness import options
from harness.duel import timed_round, warm_up
from harness.runner import cpu_count
from harness.workloads import Job, warm
from peers import fastshard


def serve(job: Job, seconds: float) -> None:
    """Answers each line of input with the rate of one round."""
    with closing(fastshard.batches(job, job.folder, cpu_count())) as batches:
        warm_up(job, batches)
        for _ in sys.stdin:
            print(timed_round(batches, seconds), flush=True)


def ask(side: subprocess.Popen) -> float:
    print(file=side.stdin, flush=True)
    return float(side.stdout.readline())


def main() -> None:
    parser = options.make_parser(__doc__, ["main"])
    parser.add_argument("--other", help="the command that runs Python with the other build")
    parser.add_argument("--rounds", type=options.count, default=21, help="turns that each side takes")
    parser.add_argument("--seconds", type=options.positive, default=0.15, help="length of a turn")
    parser.add_argument("--serve", action="store_true", help="be one side")
    args = parser.parse_args()
    if args.serve:
        serve(options.jobs(parser, args)[0], args.seconds)
        return
    if not args.other:
        parser.error("--other is needed")

    print("| Workload | Samples/s | The other build | Ratio | Middle half |\n|-|-:|-:|-:|-|")
    for job in options.jobs(parser, args):
        job.create()
        warm(job.folder)
        words = [__file__, job.workload.name, "--serve", f"--scale={args.scale}", f"--work={args.work}"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with ExitStack() as stack:
            sides = [
                stack.enter_context(subprocess.Popen([*python, *words, f"--seconds={args.seconds}"], **pipes))
                for python in ([sys.executable], shlex.split(args.other))
            ]
            # The first turn of each waits for its start-up.
            rounds = [[ask(side) for side in sides] for _ in range(args.rounds + 1)][1:]
        ratios = sorted(ours / theirs for ours, theirs in rounds)
        ours, theirs = map(median, zip(*rounds))
        spread = f"{ratios[len(ratios) // 4]:.2f}-{ratios[3 * len(ratios) // 4]:.2f}"
        print(
            f"| {job.workload.name} | {ours:,.0f} | {theirs:,.0f} | {median(ratios):.2f} | {spread} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
