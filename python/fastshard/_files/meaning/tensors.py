"""A layout that ends in "CC" reads a tensor's last two axes as one, of channels."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..formats.declared import Axis
from ..formats.description import Description

_VECTORS_OF_THE_WELL, _TENSORS_OF_THE_WELL = "t1_fields/", "t2_fields/"


def joined(layout: Any) -> Any:
    """The layout, or layouts, afterwards."""
    if isinstance(layout, Mapping):
        return {name: joined(letters) for name, letters in layout.items()}
    return layout[:-1] if isinstance(layout, str) and layout.endswith("CC") else layout


def is_joined(name: str, layout: Any) -> bool:
    if isinstance(layout, str) and joined(layout) != layout and name:
        raise ValueError(
            f"layout={layout!r} is for a tensor. Name its array, as in {{{name!r}: {layout!r}}}."
        )
    letters = layout.get(name) if isinstance(layout, Mapping) else layout
    return bool(joined(letters) != letters)


def is_tensor(name: str, layout: Any) -> bool:
    return _TENSORS_OF_THE_WELL in name or is_joined(name, layout)


def is_vector(name: str) -> bool:
    return _VECTORS_OF_THE_WELL in name


def with_joined_channels(file: Description) -> Description:
    shape, strides, chunking, declared = file.shape, file.strides, file.chunking, file.declared
    is_dense = len(shape) > 1 and strides[-2] == strides[-1] * shape[-1] and not (file.sparse or file.runs)
    if (
        not is_dense
        or declared.grid
        or (chunking and not chunking.chunk[-1] == chunking.piece[-1] == shape[-1])
    ):
        raise ValueError(
            f"layout joins the last two axes of {file.path}, which must lie in C order, with the last one "
            "whole in each chunk. Write it so, or give each component a field of its own with take."
        )

    def join(extents: tuple[int, ...]) -> tuple[int, ...]:
        return (*extents[:-2], math.prod(extents[-2:]))

    return replace(
        file,
        shape=join(shape),
        strides=(*strides[:-2], strides[-1]),
        chunking=chunking and replace(chunking, chunk=join(chunking.chunk), piece=join(chunking.piece)),
        declared=declared._replace(
            axes=declared.axes and (*declared.axes[:-2], Axis()), spacing=declared.spacing[:-1]
        ),
    )
