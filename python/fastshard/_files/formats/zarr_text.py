"""A short Zarr array of text in one chunk, which the core decodes as if it held bytes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .cf import MAX_LABEL_BYTES, text_of
from .description import Description, read_chunks, read_whole
from .zarr_metadata import named

_VARIABLE = "vlen-utf8"


def _as_bytes(metadata: dict[str, Any], size: int) -> dict[str, Any]:
    if "dtype" in metadata:
        filters = [each for each in metadata.get("filters") or () if each["id"] != _VARIABLE]
        own: dict[str, Any] = {"dtype": "|u1", "chunks": [size], "filters": filters}
    else:
        codecs = [{"name": name, "configuration": said} for name, said in named(metadata["codecs"])]
        grid = {"name": "regular", "configuration": {"chunk_shape": [size]}}
        own = {"data_type": "uint8", "chunk_grid": grid, "codecs": codecs[1:]}
    return {**metadata, **own, "shape": [size], "fill_value": 0}


def _encoding(metadata: dict[str, Any]) -> tuple[str, int]:
    """And the bytes of each label, or 0 if they vary."""
    name = metadata.get("dtype") or metadata["data_type"]
    if isinstance(name, dict) and name.get("name") == "fixed_length_utf32":
        return "utf-32-le", name["configuration"]["length_bytes"]
    if isinstance(name, str) and name[:2] in ("<U", "|S"):
        return ("utf-32-le", 4 * int(name[2:])) if name[1] == "U" else ("utf-8", int(name[2:]))
    is_variable = name == "string" or {"id": _VARIABLE} in (metadata.get("filters") or ())
    return "utf-8" if is_variable else "", 0


def read_labels(
    metadata: dict[str, Any], length: int, describe: Callable[[dict[str, Any]], Description]
) -> list[str]:
    """Empty if it holds anything else."""
    encoding, width = _encoding(metadata)
    chunk = metadata.get("chunks") or metadata["chunk_grid"]["configuration"].get("chunk_shape")
    if not (encoding and chunk == metadata["shape"] == [length] and 0 <= width <= 4 * MAX_LABEL_BYTES):
        return []
    described = describe(_as_bytes(metadata, most := length * (width or MAX_LABEL_BYTES)))
    if width:
        data = read_whole(described).tobytes()
        return [data[start : start + width].decode(encoding, "replace") for start in range(0, most, width)]
    assert described.chunking is not None
    described.chunking.exact = False

    # Their number comes first, and each one's size before it.
    data, labels, start = b"".join(read_chunks(described)), [], 4
    for _ in range(length):
        end = start + 4 + int.from_bytes(data[start : start + 4], "little")
        if end > len(data):
            return []
        labels.append(text_of(data[start + 4 : end]))
        start = end
    return labels
