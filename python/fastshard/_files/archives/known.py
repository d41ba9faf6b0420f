"""The archives that the opening of one source has met. Each is pinned to the version that was first seen."""

from __future__ import annotations

import posixpath
import re
import time
from collections.abc import Iterable

from tqdm import tqdm

from .. import whole_files
from ..objects import active_session, in_parallel
from .archive import Archive
from .index_cache import Indexing

_ARCHIVE_END = re.compile(r"\.(?:tar|zip)(?=/)", re.IGNORECASE)
_THREADS = 16
_PAUSE_SECONDS = 0.1


def _known() -> dict[str, Archive | None]:
    """None for a folder that is named like an archive."""
    return session.archives if (session := active_session()) else {}


def index_ahead(paths: Iterable[str]) -> list[Archive]:
    known, paths = _known(), list(paths)
    if waiting := [path for path in dict.fromkeys(paths) if not known.get(path)]:
        indexing = Indexing()
        with tqdm(
            None, "Indexing", len(waiting), leave=False, unit=" archives", delay=2, disable=None
        ) as shown:
            while waiting:
                alone = len(waiting) == 1  # It then stays in this thread, where an interrupt ends it.
                found = (
                    map(indexing.attempt, waiting)
                    if alone
                    else in_parallel(indexing.attempt, waiting, _THREADS)
                )
                for archive in filter(None, found):
                    known[archive.path] = archive
                    shown.update()
                if waiting := [path for path in waiting if not known.get(path)]:
                    time.sleep(_PAUSE_SECONDS)
        indexing.finish()
    return list(filter(None, map(known.get, paths)))


def archive_at(path: str) -> Archive:
    return _known().get(path) or index_ahead([path])[0]


def split_member(path: str) -> tuple[Archive, str] | None:
    """If a path goes on inside an archive, that and the rest."""
    for end in _ARCHIVE_END.finditer(path):
        known, holder = _known(), path[: end.end()]
        archive = known.get(holder)
        if holder not in known:
            archive = known[holder] = archive_at(holder) if whole_files.is_file(holder) else None
        if archive:
            name = path[end.end() + 1 :]
            return archive, name if archive.find(name) else posixpath.normpath("/" + name).lstrip("/")
    return None
