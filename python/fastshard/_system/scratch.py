"""Where the scheduler keeps node-local scratch space."""

from __future__ import annotations

import os
from pathlib import Path

from .resources import file_system

# Sites differ. Folders made for the job come first, since the scheduler also empties them.
_VARIABLES = ("SLURM_TMPDIR", "PBS_JOBFS", "LSCRATCH", "LOCAL_SCRATCH")
_FOLDERS = ("/local/scratch",)


def find_scratch() -> Path | None:
    """The first writable scratch folder on a disk of this node, or None.

    TMPDIR is shared storage at some sites and RAM at others, so each candidate's file system is checked.
    """
    candidates = [*(os.environ.get(name, "") for name in _VARIABLES), *_FOLDERS, os.environ.get("TMPDIR", "")]
    for candidate in candidates:
        if os.path.isabs(candidate) and os.path.isdir(candidate) and os.access(candidate, os.W_OK | os.X_OK):
            kind = file_system(candidate)
            if not kind.network and not kind.in_memory:
                return Path(candidate)
    return None
