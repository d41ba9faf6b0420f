"""Refuses vectors whose axes `orient` or `spacing` would turn under them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._files.meaning.arrays import TurnedFile
from .._files.opened import OpenedSource
from .fields import AnyField, Field, Vector, names_read


def _turns(file: TurnedFile, letters: str, followed: str) -> bool:
    return any(
        letter in followed and (axis != stored or file.reverses(axis))
        for letter, axis, stored in zip(letters, file.order, sorted(file.order))
    )


def refuse_turned(source: OpenedSource, fields: Sequence[AnyField], layouts: Mapping[str, str]) -> None:
    """No file says whether its components go along its own axes, and must turn, or along the world's.

    Without `orient`, they go with the first file's directions. Those in pixels cannot, under `spacing`.
    """
    request = source.request
    followed: dict[str, str] = {}  # By array, the axes along which it has components.
    for field in fields if request.orient or request.spacing else ():
        for each in field.vectors if isinstance(field, Field) else ():
            if request.orient or (isinstance(each, Vector) and each.pixels):
                letters = "DHW" if isinstance(each, Vector) and each.z is not None else "HW"
                for name in (source.shards.find(name, "Field")["name"] for name in names_read(field)):
                    followed[name] = max(followed.get(name, ""), letters, key=len)
    for array in source.decisions() if followed else ():
        for file in array.files if array.name in followed else ():
            layout = layouts.get(array.name) or request.letters(array.name, len(file.order))
            if _turns(file, layout, followed[array.name]):
                axes = " or ".join(followed[array.name])
                cause = f"orient={request.orient!r}" if request.orient else "turning it to the first file"
                raise ValueError(
                    f"{cause} reverses or exchanges {axes} of {array.place(file)}, and the file does not say "
                    "whether its vectors go along its own axes, and must change, or along the world's. Store "
                    "it in that orientation, or leave vectors out to get the stored components."
                )
