"""What follows an array's first file does so even where `select` leaves that file out, or little of it."""

from __future__ import annotations

from collections.abc import Sequence

from . import categories, labels, rows, turning
from .arrays import TurnedArray
from .request import Request


def _leading_and_kept(array: TurnedArray, model: TurnedArray) -> TurnedArray:
    """The other files that are left out may hold anything."""
    needed = {own for file, own in zip(array.all_files, model.all_files) if 0 not in file.stored.shape}
    needed |= {*model.files[:1], *turning.leading_files(model)}
    return TurnedArray(model.name, [file for file in model.files if file in needed], model.is_static)


def turn_as_unselected(arrays: Sequence[TurnedArray], request: Request) -> None:
    """Turns the models, and each file as its model."""
    if not any(array.model for array in arrays):
        return
    models = [_leading_and_kept(array, array.model or array) for array in arrays]
    rows.match_rows_of_arrays(models, request)
    for array, model in zip(arrays, models):
        if array.model is None:
            continue
        turning.turn_to_first_file(model, request)
        if request.follows("grid"):
            categories.refuse_other_genes(model)
            labels.refuse_other_orders([model])
        for file, own in zip(array.all_files, array.model.all_files):
            if 0 not in file.stored.shape:
                file.row_axis, file.order = own.row_axis, list(own.order)
                file.reversed = own.reversed & ~file.listed
