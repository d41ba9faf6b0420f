"""Measure fastshard against the copy and work limits, and check its values, in seconds for each workload."""

from __future__ import annotations

from harness import options
from harness.copy_limit import CopyLimit
from harness.duel import duel
from harness.runner import cpu_count
from harness.work_limit import WorkLimit
from harness.workloads import warm


def main(argv: list[str] | None = None) -> None:
    parser = options.make_parser(__doc__, ["main"])
    parser.add_argument(
        "--threads", type=options.count, nargs="+", default=[cpu_count()], help="counts to try"
    )
    parser.add_argument("--rounds", type=options.count, default=5, help="turns that each side takes")
    parser.add_argument("--seconds", type=options.positive, default=0.15, help="length of a turn")
    args = parser.parse_args(argv)
    jobs = options.jobs(parser, args)

    print(
        "| Workload | Threads | fastshard, samples/s | Copy limit | Ratio | Range | Limit's method "
        "| Ratio to memcpy | To the work limit | Scaling (limit's) |\n|-|-:|-:|-:|-:|-|-|-:|-:|-|"
    )
    for job in jobs:
        job.create()
        warm(job.folder)
        limit, first = CopyLimit(job), None
        work = WorkLimit(job) if WorkLimit.exists_for(job.workload) else None
        for threads in args.threads:
            result = duel(job, limit, threads, args.rounds, args.seconds, work)
            to_work = f"{result.work_ratio:.2f}" if work else ""
            scaling = first and f"{result.fastshard / first.fastshard:.2f} ({result.limit / first.limit:.2f})"
            print(
                f"| {job.workload.name} | {threads} | {result.fastshard:,.0f} | {result.limit:,.0f} "
                f"| {result.ratio:.2f} | {result.lowest:.2f}-{result.highest:.2f} | {result.method} "
                f"| {result.memcpy_ratio:.2f} | {to_work} | {scaling or ''} |",
                flush=True,
            )
            first = first or result


if __name__ == "__main__":
    main()
