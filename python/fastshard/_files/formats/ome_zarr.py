"""The axes and spacing that an OME-Zarr group declares for its arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .declared import Axis, Declared


def _scale(level: Mapping[str, Any], rank: int) -> list[float]:
    found = (each["scale"] for each in level.get("coordinateTransformations", ()) if "scale" in each)
    return next(found, [1.0] * rank)


def _axis(said: Mapping[str, Any]) -> Axis:
    role = {"time": "T", "space": said["name"].upper()}.get(said.get("type", ""), "")
    return Axis(said["name"], role if role in ("X", "Y", "Z", "T") else "")


def with_multiscales(declared: Declared, group: Mapping[str, Any], name: str, rank: int) -> Declared:
    """`group` holds the attributes of the group in which the array has that name."""
    for image in group.get("ome", group).get("multiscales", ()):
        axes = image.get("axes", ())
        level = next((each for each in image.get("datasets", ()) if each.get("path") == name), None)
        if level is None or len(axes) != rank or not all(isinstance(axis, Mapping) for axis in axes):
            continue
        in_space = [axis.get("type") == "space" for axis in axes]
        units = {axis.get("unit") for axis, is_length in zip(axes, in_space) if is_length}
        sizes = zip(_scale(level, rank), _scale(image, rank), in_space) if len(units) == 1 else ()
        return declared._replace(
            axes=declared.axes or tuple(map(_axis, axes)),
            spacing=tuple(abs(float(own * common)) * is_length for own, common, is_length in sizes),
        )
    return declared
