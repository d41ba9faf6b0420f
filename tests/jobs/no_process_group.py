"""Read an epoch with nothing but the launcher's variables to go by."""

import dataclasses
import os

from reporting import error_of, make_loader, plain_epochs, report

from fastshard._system.ranks import find_placement
from fastshard._system.resources import cpu_share

placement = find_placement()
report(
    placement.rank,
    threads=cpu_share(placement),
    cpus=sorted(os.sched_getaffinity(0)),
    placement=dataclasses.asdict(placement),
    epochs=plain_epochs(1, shuffle=True),
    check_ranks=error_of(make_loader(shuffle=True).check_ranks),
)
