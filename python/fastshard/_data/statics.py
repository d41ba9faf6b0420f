"""The arrays that fields call static."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .. import _native
from .._base.arguments import warn
from .._files.opened import OpenedSource
from .._files.pairing import ArrayFiles, pairing_warnings
from .fields import AnyField, Field, names_read


def names_of(fields: Iterable[AnyField], shards: _native.ShardSet) -> list[str]:
    named = (
        name for field in fields if isinstance(field, Field) and field.static for name in names_read(field)
    )
    return list(dict.fromkeys(shards.find(name, "Field")["name"] for name in named))


def warn_of_mispaired(source: OpenedSource, static: Sequence[str], others: Sequence[str]) -> None:
    """A static array in several files goes with another array's files in order, whatever their rows."""

    def files_of(names: Sequence[str]) -> dict[str, ArrayFiles]:
        by_key = {key: name for name in names if (key := source.key_of(name)) and source.files[key]}
        paths = {key: source.file_rows(name)[0] for key, name in by_key.items()}
        return {
            by_key[key]: ArrayFiles(own, [1] * len(own), key in source._in_own_order)
            for key, own in paths.items()
        }

    if not static:
        return
    served = {len(files.paths): {name: files} for name, files in reversed(files_of(others).items())}
    for name, files in files_of(static).items():
        for message in pairing_warnings({**served.get(len(files.paths), {}), name: files}):
            warn(message)
