"""The axes, spacing and place that an OME-Zarr group declares for its arrays."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from .declared import Axis, Declared, Ruler
from .lengths import in_one_unit, micrometres_in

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


def _numbers(owner: Mapping[str, Any], kind: str, default: list[float]) -> list[float] | None:
    """Of a scale or a translation. None if they are kept in an array of their own, or are damaged."""
    steps = _objects(owner.get("coordinateTransformations"))
    found = next((each.get(kind) for each in steps if each.get("type", "scale") == kind), default)
    if not isinstance(found, list) or len(found) != len(default):
        return None
    return found if all(isinstance(each, (int, float)) for each in found) else None


def _sizes(image: Mapping[str, Any], level: Mapping[str, Any], axes: list[Mapping[str, Any]]) -> list[float]:
    own, common = (_numbers(each, "scale", [1.0] * len(axes)) for each in (level, image))
    if own is None or common is None:
        return []
    return [a * b * (axis.get("type") == "space") for a, b, axis in zip(own, common, axes)]


def _rulers(
    image: Mapping[str, Any], level: Mapping[str, Any], axes: list[Mapping[str, Any]]
) -> list[Ruler | None]:
    """A level's scale and translation come first, and then the image's."""
    rulers: list[Ruler | None] = [None] * len(axes)
    zeros = [0.0] * len(axes)
    own, common = (_numbers(each, "translation", zeros) for each in (level, image))
    scales = _numbers(image, "scale", [1.0] * len(axes))
    if not (own and common and scales and level.get("coordinateTransformations")):
        return rulers
    is_moved = own is not zeros or common is not zeros
    for at, (size, axis) in enumerate(zip(_sizes(image, level, axes), axes)):
        shift, unit = own[at] * scales[at] + common[at], micrometres_in(axis.get("unit"))
        if size > 0 and math.isfinite(size + shift):
            rulers[at] = Ruler(size * (unit or 1), shift * (unit or 1) if is_moved else None, bool(unit))
    return rulers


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
        spacing, unit = in_one_unit(_sizes(image, level, axes), [axis.get("unit") for axis in axes])
        return declared._replace(
            axes=tuple(
                _labelled(own, axis, extent, said.get("omero"))._replace(
                    name=own.name or axis["name"], role=own.role or _role(axis), ruler=ruler
                )
                for own, axis, extent, ruler in zip(named, axes, shape, _rulers(image, level, axes))
            ),
            spacing=spacing,
            unit=unit,
        )
    return None
