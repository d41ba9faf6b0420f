"""Refuses vectors whose axes `orient` or `spacing` would turn under them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._files.meaning.arrays import TurnedFile
from .._files.opened import OpenedSource
from .fields import AnyField, Field, Vector, names_read


def _turns_picture(file: TurnedFile, letters: str) -> bool:
    return any(
        letter in "HW" and (axis != stored or file.reverses(axis))
        for letter, axis, stored in zip(letters, file.order, sorted(file.order))
    )


def refuse_turned(source: OpenedSource, fields: Sequence[AnyField], layouts: Mapping[str, str]) -> None:
    """No file says whether its components go along its own axes, and must turn, or along the world's.

    Without `orient`, they go with the first file's directions. Those in pixels cannot, under `spacing`.
    """
    request = source.request
    names = {
        source.shards.find(name, "Field")["name"]
        for field in (fields if request.orient or request.spacing else ())
        if isinstance(field, Field)
        and any(request.orient or (isinstance(each, Vector) and each.pixels) for each in field.vectors)
        for name in names_read(field)
    }
    for array in source.decisions() if names else ():
        for file in array.files if array.name in names else ():
            if _turns_picture(file, layouts.get(array.name) or request.letters(array.name, len(file.order))):
                cause = f"orient={request.orient!r}" if request.orient else "turning it to the first file"
                raise ValueError(
                    f"{cause} reverses or exchanges H or W of {array.place(file)}, and the file does not say "
                    "whether its vectors go along its own axes, and must change, or along the world's. Store "
                    "it in that orientation, or leave vectors out to get the stored components."
                )
