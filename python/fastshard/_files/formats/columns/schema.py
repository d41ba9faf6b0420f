"""Which columns a table has, and what each of them holds."""

from __future__ import annotations

import functools
import importlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..description import Refused

MAX_DEPTH = 30
Path = tuple[str, ...]
_LISTS = ("List", "LargeList", "Sequence")


def arrow(module: str = "") -> Any:
    try:
        return importlib.import_module(f"pyarrow.{module}" if module else "pyarrow")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "Reading tables needs pyarrow: pip install 'fastshard[tables]'", name="pyarrow"
        ) from error


class Tensor(NamedTuple):
    """Arrow's fixed_shape_tensor, which is stored as one flat list."""

    shape: tuple[int, ...] = ()
    order: tuple[int, ...] = ()  # Its stored axes, as they are to come.


class Column(NamedTuple):
    field: int  # In the schema.
    path: Path  # On from there, through structs.
    # "number", "str", "bytes", or "json" for all else that is nested. A "file" turns out to be a "picture",
    # "sound" or "bytes".
    kind: str
    dtype: np.dtype[Any] = np.dtype("u1")
    extents: tuple[int | None, ...] = ()  # Of the lists around a number, as far as the schema says.
    tensor: Tensor = Tensor()  # In place of the last of those.
    null_depth: int | None = (
        None  # If its type is null, as is inferred from no values: the lists around that.
    )
    factor: int = 1  # From its file's unit of time to that of `dtype`.
    may_lack: bool = False  # Some rows are left out, so a picture may be absent. It then has no bytes.

    def as_json(self) -> Column:
        return Column(self.field, self.path, "json")


def storage_of(kind: Any) -> Any:
    while hasattr(kind, "storage_type"):
        kind = kind.storage_type
    return kind


def value_type(kind: Any) -> Any:
    """Without extensions and dictionaries."""
    kind = storage_of(kind)
    return value_type(kind.value_type) if arrow().types.is_dictionary(kind) else kind


def family(kind: Any) -> str:
    """One of "list", "struct", "str", "bytes", "number", or else the type's own name."""
    name = str(kind).partition("<")[0].partition("[")[0].partition("(")[0]
    bare = name.removeprefix("large_").removeprefix("fixed_size_").removesuffix("_view")
    types = arrow().types
    is_number = types.is_primitive(kind) and not types.is_null(kind) and not types.is_interval(kind)
    return "number" if is_number else {"string": "str", "binary": "bytes"}.get(bare, bare)


def children_of(kind: Any) -> list[Any]:
    """Its fields."""
    return [kind.field(at) for at in range(kind.num_fields)]


def is_json(kind: Any) -> bool:
    return getattr(kind, "extension_name", "") == "arrow.json"


def _is_file(kind: Any) -> bool:
    """As Hugging Face stores pictures and sound."""
    return family(kind) == "struct" and sorted(each.name for each in kind) == ["bytes", "path"]


def _leaves(kind: Any, depth: int = 0) -> Iterator[str]:
    if depth > MAX_DEPTH:
        raise Refused(f"its types are nested more than {MAX_DEPTH} deep. Flatten them")
    kind = value_type(kind)
    if family(kind) not in ("list", "struct"):
        yield family(kind)
    else:
        yield from (leaf for child in children_of(kind) for leaf in _leaves(child.type, depth + 1))


def _names_in(name: str, kind: Any) -> Iterator[str]:
    is_numeric, inner = set(_leaves(kind)) == {"number"}, value_type(kind)
    while is_numeric and family(inner) == "list":
        inner = value_type(inner.value_type)
    if family(inner) != "struct" or _is_file(inner):
        yield name
    else:
        yield from (each for child in inner for each in _names_in(f"{name}.{child.name}", child.type))


def names_in(schema: Any) -> list[str]:
    """A struct's members have dotted names. A list of structs is kept whole unless all are numbers."""
    return [name for field in schema for name in _names_in(field.name, field.type)]


def _find(fields: Any, name: str) -> tuple[int, Path] | None:
    """In a schema or a struct. A field's own name may hold dots too."""
    matches: list[tuple[int, Path]] = [(at, ()) for at in fields.get_all_field_indices(name)]
    for dot in (at for at, letter in enumerate(name) if letter == "."):
        for at in fields.get_all_field_indices(name[:dot]):
            kind = value_type(fields.field(at).type)
            while family(kind) == "list":
                kind = value_type(kind.value_type)
            if family(kind) == "struct" and (found := _find(kind, name[dot + 1 :])):
                matches.append((at, (kind[found[0]].name, *found[1])))
    if matches[1:]:
        raise Refused(f"it has two columns called {name!r}. Rename one")
    return matches[0] if matches else None


def has_column(schema: Any, name: str) -> bool:
    return _find(schema, name) is not None


def _declared_shape(field: Any) -> list[int | None]:
    """Of Hugging Face's Array2D to Array5D, whether or not that library has registered them."""
    said = field.metadata or {}
    name = getattr(field.type, "extension_name", "") or said.get(b"ARROW:extension:name", b"").decode()
    if not (name.startswith("datasets.") and name.endswith("DExtensionType")):
        return []
    shape = getattr(field.type, "shape", None) or json.loads(said[b"ARROW:extension:metadata"])[0]
    return [each if type(each) is int and each > 0 else None for each in shape]


@functools.lru_cache(8)
def _features(metadata: bytes) -> Any:
    found = json.loads(metadata)
    for key in "info", "features":
        found = found.get(key) if isinstance(found, dict) else None
    return found


def _item_of(feature: Any) -> dict[str, Any]:
    """Within any lists, which have been spelt in several ways."""
    if isinstance(feature, list):
        return _item_of(feature[0]) if feature else {}
    if not isinstance(feature, dict):
        return {}
    return _item_of(feature["feature"]) if feature.get("_type") in _LISTS else feature


def feature_of(schema: Any, name: str) -> dict[str, Any]:
    """What Hugging Face says of a column's values, or of a struct's member."""
    column = column_in(schema, name)
    found = _item_of(_features((schema.metadata or {}).get(b"huggingface", b"{}")))
    for key in schema.field(column.field).name, *column.path[: -1 if column.kind == "file" else None]:
        found = _item_of(found.get(key))
    return found


def classes_of(feature: dict[str, Any]) -> tuple[str, ...] | None:
    return tuple(feature["names"]) if feature.get("_type") == "ClassLabel" and feature.get("names") else None


def _dtype_of(kind: Any) -> np.dtype[Any]:
    types = arrow().types
    if types.is_timestamp(kind):
        return np.dtype(f"M8[{kind.unit}]")
    if types.is_date(kind):
        return np.dtype("M8[D]" if kind.bit_width == 32 else "M8[ms]")
    return np.dtype(f"m8[{kind.unit}]" if types.is_temporal(kind) else kind.to_pandas_dtype())


def column_in(schema: Any, name: str) -> Column:
    if (found := _find(schema, name)) is None:
        raise Refused("there is no such column")
    at, path = found
    field, rest = schema.field(at), list(path)
    extents: list[int | None] = []
    declared: list[int | None] = []
    tensor = Tensor()
    while family(kind := value_type(field.type)) == "list" or rest:
        if family(kind) == "struct":
            field = kind.field(rest.pop(0))
            continue
        if getattr(field.type, "extension_name", "") == "arrow.fixed_shape_tensor":
            tensor = Tensor(tuple(field.type.shape), tuple(field.type.permutation or ()))
        declared = _declared_shape(field) or declared[1:]
        extents.append(getattr(kind, "list_size", declared[0] if declared else None))
        field = kind.value_field
    leaves = set(_leaves(kind))
    if family(kind) == "number":
        return Column(at, path, "number", _dtype_of(kind), tuple(extents), tensor)
    if not extents and _is_file(kind):
        return Column(at, (*path, "bytes"), "file")
    if not extents and family(kind) in ("str", "bytes") and not is_json(field.type):
        return Column(at, path, family(kind))
    if family(kind) == "null":
        return Column(at, path, "json", null_depth=len(extents))
    if others := leaves - {"number", "str", "null"}:
        nested = " within lists or structs" if "bytes" in others else ""
        raise Refused(f"it holds {min(others)}{nested}, which is not read. Cast it to numbers or text")
    return Column(at, path, "json")


def made_alike(columns: list[Column]) -> list[Column]:
    """One column in several files. A null type takes the others', and times take the finest unit."""
    typed = [each for each in columns if each.null_depth is None]
    if not typed or (model := typed[0]).kind == "file":
        return columns

    def as_model(own: Column) -> Column:
        fits = own.null_depth is not None and (model.kind == "json" or own.null_depth <= len(model.extents))
        return model._replace(field=own.field, path=own.path, null_depth=own.null_depth) if fits else own

    columns = list(map(as_model, columns))
    if {each.dtype.kind for each in columns} not in ({"M"}, {"m"}):
        return columns
    finest = np.result_type(*{each.dtype for each in columns})
    return [
        each._replace(
            dtype=finest, factor=int(np.ones(1, "i8").view(each.dtype).astype(finest).view("i8")[0])
        )
        for each in columns
    ]
