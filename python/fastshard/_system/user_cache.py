"""Where results that are slow to compute are kept between runs."""

from __future__ import annotations

import os


def cache_folder(name: str) -> str:
    """Empty if there is no place for it."""
    if (chosen := os.environ.get("FASTSHARD_CACHE")) is not None:
        return chosen and os.path.join(os.path.expanduser(chosen), name)
    folders = (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache"))
    return next((os.path.join(each, "fastshard", name) for each in folders if os.path.isabs(each)), "")


def make_room(folder: str, limit: int) -> None:
    """Removes the files that were used longest ago, until the rest take no more bytes than that."""
    with os.scandir(folder) as entries:
        files = sorted(
            ((entry.stat().st_mtime, entry.stat().st_size, entry.path) for entry in entries), reverse=True
        )
    total = 0
    for _, size, path in files:
        if (total := total + size) > limit:
            os.unlink(path)
