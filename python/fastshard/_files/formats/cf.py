"""The Climate and Forecast conventions, as xarray applies them."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .description import Description, Packing, Refused, element

PACKING_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned", "dtype")
REFERRING_ATTRIBUTES = ("coordinates", "bounds", "grid_mapping", "climatology")


def text_of(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return (
        value.decode(errors="replace")
        if isinstance(value, bytes)
        else value
        if isinstance(value, str)
        else ""
    )


def referred_to(attributes: Iterable[Mapping[str, Any]]) -> set[str]:
    """The variables that others name as their coordinates, bounds or projection."""
    texts = (text_of(each.get(key)) for each in attributes for key in REFERRING_ATTRIBUTES)
    return {word.rstrip(":") for text in texts for word in text.split()}


def _number(attributes: Mapping[str, Any], key: str) -> Any:
    if attributes.get(key) is None:
        return None
    values = np.ravel(attributes[key])
    if values.size != 1 or values.dtype.kind not in "iuf":
        raise Refused(f"its {key} is not one number. Correct it, or pass unpack=False")
    return values[0]


def _missing(attributes: Mapping[str, Any], stored: np.dtype[Any], dtype: np.dtype[Any]) -> list[bytes]:
    """Those that an element can equal. NaN needs no mask."""
    found = []
    for key in ("_FillValue", "missing_value"):
        values = np.ravel(attributes.get(key, ()))
        for value in values.tolist() if values.dtype.kind in "iuf" else ():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                # A fill keeps the file's signedness. JSON and double attributes only approximate a float32.
                for candidate in (dtype, stored) if key == "_FillValue" else (dtype,):
                    cast = np.asarray(value).astype(candidate)
                    if cast.item() == value or (dtype.kind == "f" and np.isfinite(cast)):
                        found.append(element(cast, candidate))
                        break
    return list(dict.fromkeys(found))


def apply(described: Description, attributes: Mapping[str, Any]) -> None:
    stored = dtype = np.dtype(described.dtype)
    if stored.kind not in "iuf":
        return
    unsigned = text_of(attributes.get("_Unsigned"))
    if stored.kind in "iu" and unsigned in ("true", "false"):
        dtype = np.dtype(f"{'u' if unsigned == 'true' else 'i'}{stored.itemsize}")
    described.dtype = "bool" if text_of(attributes.get("dtype")) == "bool" and stored == "i1" else dtype.name
    scale, offset = _number(attributes, "scale_factor"), _number(attributes, "add_offset")
    missing = _missing(attributes, stored, dtype)
    if scale is None and offset is None and not missing:
        return
    single = scale is not None and scale.dtype.itemsize == 4 and scale.dtype.kind == "f"
    if single and offset is not None:
        single = offset.dtype == scale.dtype and not (dtype.kind in "iu" and dtype.itemsize == 4)
    described.packing = Packing(
        1.0 if scale is None else float(scale), -0.0 if offset is None else float(offset), single, missing
    )
