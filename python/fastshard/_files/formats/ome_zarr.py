"""The axes and spacing that an OME-Zarr group declares for its arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .declared import Axis, Declared, Point
from .lengths import in_one_unit

_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}


def _objects(listed: Any) -> list[Mapping[str, Any]]:
    """Other conventions use the same keys for other things."""
    return [each for each in listed if isinstance(each, Mapping)] if isinstance(listed, list) else []


def _axes(image: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Version 0.3 has only their names, and before that they were always the same five."""
    said = image.get("axes", list(_TYPES) if image.get("version") in ("0.1", "0.2") else None)
    if isinstance(said, list) and all(isinstance(name, str) for name in said):
        return [{"name": name, "type": _TYPES.get(name)} for name in said]
    return [each for each in _objects(said) if isinstance(each.get("name"), str)]


def _role(said: Mapping[str, Any]) -> str:
    if said.get("type") == "time":
        return "T"
    return (
        said["name"].upper()
        if said.get("type") == "space" and said["name"].upper() in ("X", "Y", "Z")
        else ""
    )


def _scale(owner: Mapping[str, Any], rank: int) -> list[float] | None:
    """None if it is kept in an array of its own, or is damaged."""
    steps = _objects(owner.get("coordinateTransformations"))
    found = next((each.get("scale") for each in steps if each.get("type", "scale") == "scale"), [1.0] * rank)
    if not isinstance(found, list) or len(found) != rank:
        return None
    return found if all(isinstance(each, (int, float)) for each in found) else None


def _spacing(image: Mapping[str, Any], level: Mapping[str, Any], axes: list[Mapping[str, Any]]) -> Point:
    own, common = _scale(level, len(axes)), _scale(image, len(axes))
    if own is None or common is None:
        return ()
    sizes = [a * b * (axis.get("type") == "space") for a, b, axis in zip(own, common, axes)]
    return in_one_unit(sizes, [axis.get("unit") for axis in axes])


def _labelled(axis: Axis, said: Mapping[str, Any], extent: int, omero: Any) -> Axis:
    channels = _objects(omero.get("channels")) if isinstance(omero, Mapping) else []
    labels = tuple(label for each in channels if isinstance(label := each.get("label"), str))
    is_named = said.get("type") == "channel" and len(labels) == extent and not (axis.data or axis.labels)
    return axis._replace(labels=labels) if is_named else axis


def with_multiscales(
    declared: Declared, group: Mapping[str, Any], name: str, shape: tuple[int, ...]
) -> Declared | None:
    """`group` holds the attributes of the group in which the array has that path. None if they omit it."""
    said = group["ome"] if isinstance(group.get("ome"), Mapping) else group
    rank = len(shape)
    for image in _objects(said.get("multiscales")):
        level = next((each for each in _objects(image.get("datasets")) if each.get("path") == name), None)
        if level is None or len(axes := _axes(image)) != rank:
            continue
        named = declared.axes or [Axis()] * rank  # From version 0.5 on, the array has their names too.
        return declared._replace(
            axes=tuple(
                _labelled(own, axis, extent, said.get("omero"))._replace(
                    name=own.name or axis["name"], role=own.role or _role(axis)
                )
                for own, axis, extent in zip(named, axes, shape)
            ),
            spacing=_spacing(image, level, axes),
        )
    return None
