"""Where results that are slow to compute are kept between runs."""

from __future__ import annotations

import os


def cache_folder(name: str) -> str:
    """Empty if there is no place for it."""
    if (chosen := os.environ.get("FASTSHARD_CACHE")) is not None:
        return chosen and os.path.join(os.path.expanduser(chosen), name)
    folders = (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache"))
    return next((os.path.join(each, "fastshard", name) for each in folders if os.path.isabs(each)), "")
