"""What anndata writes into HDF5 and Zarr: sparse matrices, and tables with categories and gaps.

An element is known by its own attributes, so those within MuData's and SpatialData's files are read too.
"""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .cf import text_of
from .declared import Axis, Declared, Values
from .description import Container, Description, Refused, Series
from .memory import describe_array
from .sparse import describe_csr

GENES = ("var", "raw.var")  # The names of the axes.
_BY_ROW = ("X", "layers", "raw/X", "raw.X", "obs", "obsm", "obsp")
_IN_A_TABLE = re.compile(r"(?:^|/)(?:layers|obs[mp]?|var)/")
_MATRIX = re.compile(r"(|.*?/)(?:(raw[./])X|X|layers/.+)", re.DOTALL)
_OF_GROUPS = ("csr_matrix", "csc_matrix", "categorical", "nullable-integer", "nullable-boolean")
_OF_TEXT = "nullable-string-array"
# Since anndata 0.14: the array with a group's names, and how its members are called instead.
_BY_POSITION = {("dataframe", "0.3.0"): ("columns", "column_"), ("dict", "0.2.0"): ("keys", "item_")}
_MAX_TABLE_DEPTH = 2


class Node(NamedTuple):
    kind: str  # "group", or what an array holds: "numbers", "text" or "records".
    attributes: Mapping[str, Any]
    fields: Mapping[str, str] = {}  # The kinds of its records'.

    @property
    def encoding(self) -> str:
        if self.kind == "group" and (old := text_of(self.attributes.get("h5sparse_format"))):
            return f"{old}_matrix"
        return text_of(self.attributes.get("encoding-type"))

    @property
    def positions(self) -> tuple[str, str] | None:
        return _BY_POSITION.get((self.encoding, text_of(self.attributes.get("encoding-version"))))


class _Element(NamedTuple):
    path: str
    node: Node
    field: str = ""  # Before anndata 0.7, a table was an array of records.

    @property
    def is_array(self) -> bool:
        return self.node.kind != "group" or self.node.encoding in (*_OF_GROUPS, _OF_TEXT)


@functools.lru_cache(16)
def _shared(labels: tuple[Any, ...]) -> tuple[Any, ...]:
    """Most files of an atlas have the same genes, which are then held once."""
    return labels


def _plain(values: NDArray[Any]) -> tuple[Any, ...]:
    return tuple(text_of(each) if isinstance(each, bytes) else each for each in values.ravel().tolist())


class Annotations(Container):
    """Goes before the container of a format in a class's bases, and leaves all else to that."""

    def node(self, path: str) -> Node | None:
        raise NotImplementedError

    def children(self, path: str) -> list[str]:
        raise NotImplementedError

    def contents(self, path: str, field: str = "") -> NDArray[Any]:
        """All of an array, or of one field of its records."""
        raise NotImplementedError

    def _paths_by_name(self, path: str, node: Node) -> dict[str, str]:
        """Their paths, by their names."""
        if not node.positions:
            return {name: f"{path}/{name}" for name in self.children(path) if name != "__categories"}
        names = self._column(f"{path}/{node.positions[0]}")
        return {name: f"{path}/{node.positions[1]}{number}" for number, name in enumerate(names)}

    def _element(self, name: str) -> _Element | None:
        table = _IN_A_TABLE.search(name)
        path, rest = (name[: table.end() - 1], name[table.end() :]) if table else (name, "")
        while rest and (node := self.node(path)):
            if rest in node.fields:
                return _Element(path, Node(node.fields[rest], {}), rest)
            members = self._paths_by_name(path, node) if node.positions else None
            first, _, rest = (rest, "", "") if rest in (members or ()) else rest.partition("/")
            if members is not None and first not in members:
                return None
            path = posixpath.join(path, first) if members is None else members[first]
        return _Element(path, node) if not rest and (node := self.node(path)) else None

    @functools.cached_property
    def _are_tables(self) -> dict[str, bool]:
        return {}

    def _is_in_table(self, name: str) -> bool:
        """Other programs have groups of these names too, such as a robot's observations."""
        if not (match := _IN_A_TABLE.search(name)):
            return False
        paths = {name[: match.end() - 1], posixpath.dirname(name)}
        for path in [each for each in paths if each not in self._are_tables]:
            node = self.node(path)
            self._are_tables[path] = bool(node and (node.fields or node.encoding in ("dataframe", "dict")))
        return any(map(self._are_tables.get, paths))

    def _special(self, name: str) -> _Element | None:
        """None for a plain array outside the tables, and for what is no array."""
        if not self._is_in_table(name) and super().has(name):
            return None
        return element if (element := self._element(name)) and element.is_array else None

    def _column(self, path: str) -> tuple[Any, ...]:
        """Such as an index, or categories."""
        if (node := self.node(path)) is None:
            raise Refused(f"its {path!r} is missing. Write it again")
        if node.encoding == "categorical":
            categories = (*self._column(f"{path}/categories"), None)
            return tuple(categories[code] for code in self.contents(f"{path}/codes").tolist())
        return _plain(self.contents(f"{path}/values" if node.kind == "group" else path))

    def _names_below(self, name: str, path: str, depth: int = 0) -> Iterator[str]:
        if (node := self.node(path)) is None:
            return
        if node.kind == "numbers" or node.encoding in _OF_GROUPS:
            yield name
        yield from (f"{name}/{field}" for field, kind in node.fields.items() if kind == "numbers")
        if node.kind == "group" and node.encoding in ("", "dict", "dataframe") and depth < _MAX_TABLE_DEPTH:
            for key, member in self._paths_by_name(path, node).items():
                yield from self._names_below(f"{name}/{key}", member, depth + 1)

    def _is_anndata(self) -> bool:
        root = self.node("")
        marked = self.path.lower().endswith(".h5ad") or (root and root.encoding == "anndata")
        return bool(marked and self.node("obs"))

    def names(self) -> dict[str, bool]:
        if self._is_anndata():
            return {name: name != "X" for part in _BY_ROW for name in self._names_below(part, part)}
        found = super().names()
        for group in [posixpath.dirname(name) for name in found if posixpath.basename(name) == "indptr"]:
            if (node := self.node(group)) and node.encoding in _OF_GROUPS:
                for member in ("data", "indices", "indptr"):
                    found.pop(posixpath.join(group, member), None)
                found[group] = False
        return found

    def has(self, name: str) -> bool:
        return (not self._is_in_table(name) and super().has(name)) or self._special(name) is not None

    def dimensions(self, name: str) -> tuple[str, ...]:
        element = self._special(name)
        if element and (element.field or element.node.kind == "group"):
            return ()
        return super().dimensions(element.path if element else name)

    def _stored(self, group: str, member: str) -> Description:
        if not super().has(path := posixpath.join(group, member)):
            raise Refused(f"its {member!r} is missing. Write it again")
        return super().describe(path)

    def describe(self, name: str) -> Description:
        if (element := self._special(name)) is None:
            return super().describe(name)
        path, node, field = element
        if node.kind == "text" or node.encoding == _OF_TEXT:
            raise Refused("it is text. Make it categorical, as adata.strings_to_categoricals() does")
        if field:
            return describe_array(self.contents(path, field), self.path)
        if node.kind != "group":
            return super().describe(path)
        if node.encoding == "csc_matrix":
            raise Refused(
                "it is stored by column (CSC), so one row would take reading all of it. Convert it, as with "
                "adata.X = adata.X.tocsr(), and write it again"
            )
        if node.encoding == "csr_matrix":
            shape = np.ravel(node.attributes.get("shape", node.attributes.get("h5sparse_shape", ())))
            members = (self._stored(path, member) for member in ("data", "indices", "indptr"))
            return describe_csr([int(extent) for extent in shape], *members)
        return self._stored(path, "codes") if node.encoding == "categorical" else self._with_nan(path)

    def _with_nan(self, path: str) -> Description:
        values, mask = self.contents(f"{path}/values"), self.contents(f"{path}/mask").astype(bool)
        if values.shape != mask.shape:
            raise Refused("its values and their mask differ in shape. Write it again")
        numbers = np.where(mask, np.nan, values.astype(np.result_type(values, "f4")))
        if (abs(numbers) >= 2**53).any():
            raise Refused(
                "it may have gaps, and its integers are too large for floats. Fill them with fillna"
            )
        return describe_array(numbers, self.path)

    def _categories(self, element: _Element) -> tuple[str, Node | None] | None:
        """Where they are, and what says whether they are ordered."""
        path, node, field = element
        if node.encoding == "categorical":
            return f"{path}/categories", node
        if field:
            place = posixpath.join(posixpath.dirname(path), f"uns/{field}_categories")
            return (place, None) if self.node(place) else None
        if "categories" not in node.attributes:
            return None
        place = posixpath.join(posixpath.dirname(path), "__categories", posixpath.basename(path))
        return (place, found) if (found := self.node(place)) else None

    def _genes(self, name: str) -> Axis | None:
        if not (matrix := _MATRIX.fullmatch(name)):
            return None
        above, raw = matrix[1], matrix[2] or ""
        if (table := self.node(path := f"{above}{raw}var")) is None:
            return None
        if table.positions:
            index = table.attributes.get("df:index")
            labels = () if index is None else self._column(f"{path}/{table.positions[1]}{int(index)}")
        elif index := text_of(table.attributes.get("_index")):
            labels = self._column(f"{path}/{index}")
        else:
            first = next(iter(table.fields), "")
            labels = _plain(self.contents(path, first)) if table.fields.get(first) == "text" else ()
        return Axis(GENES[bool(raw)], labels=_shared(tuple(map(str, labels)))) if labels else None

    def declare(self, name: str, described: Description, series: Series) -> Declared:
        element = self._special(name)
        if element and (found := self._categories(element)):
            if len(described.shape) != 1 or not described.dtype.startswith("int"):
                raise Refused("its codes are no column of signed integers. Write it again")
            is_ordered = bool(found[1] and found[1].attributes.get("ordered", False))
            categories = _shared(self._column(found[0]))
            return Declared(values=Values(nodata=(-1,), categories=categories, is_ordered=is_ordered))
        if element and (element.field or element.node.kind == "group"):
            declared = Declared(values=Values(type_choice="file"))
        else:
            declared = super().declare(element.path if element else name, described, series)
        if len(described.shape) != 2 or declared.axes or not (genes := self._genes(name)):
            return declared
        if len(genes.labels) != described.shape[1]:
            raise Refused(
                f"it has {described.shape[1]:,} columns, and var names {len(genes.labels):,}. Write it again"
            )
        return declared._replace(axes=(Axis("obs"), genes))
