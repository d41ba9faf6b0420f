"""A `datasets.Dataset` or a pyarrow table as a source: its files where those are known, and its own order."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .ipc import ArrowFile
from .mappings import Mappings
from .schema import arrow, value_type

_SAME_ROWS = ("cast", "replace_schema_metadata", "combine_chunks")
_MOST_COPIED_FILES = 100_000
_MOST_COPIED_ROWS = 50_000_000  # Beyond four for each row that is used.


class View(NamedTuple):
    """How an object shows its files."""

    schema: Any
    stored: dict[str, str]  # By column, its name in the files.
    held: Any  # A pyarrow table of the other columns, with all stored rows.
    shown: list[str]  # The columns that it gives if none is named.
    stored_rows: int
    rows: NDArray[np.int64] | range | None  # The stored ones that it has, in its order. None for all.
    copies: int = 1  # The stored rows count so many times over, and `rows` has each of those at most once.


class ViewedFiles(list[str]):
    def __init__(self, paths: Iterable[str], view: View) -> None:
        super().__init__(paths)
        self.view = view


class _Piece(NamedTuple):
    """Some rows of one column of one file."""

    path: str
    name: str
    first: int
    rows: int
    stored_rows: int


def _meaning(kind: Any) -> tuple[Any, int]:
    return value_type(kind), str(kind).count("arrow.json")


def _pieces_of(block: Any, mappings: Mappings) -> dict[str, _Piece]:
    """By following what was done to a mapped file. Columns whose values may have changed are left out."""
    if not hasattr(block, "replays") or not mappings.shows(block.path, block.table):
        return {}
    file = ArrowFile(block.path)
    try:
        is_cut = any(step == "slice" for step, _, _ in block.replays)
        rows = range(int(file.rows.sum()) if is_cut else len(block))
    finally:
        file.close()
    origins = list(file.schema.names)
    marked = arrow().table([[at] for at in range(len(origins))], names=origins)
    total = len(rows)
    for step, arguments, options in block.replays:
        if step == "slice":
            rows = rows[arguments[0] :][: arguments[1]]
        elif step in ("select", "drop", "remove_column", "rename_columns"):
            marked = getattr(marked, step)(*arguments, **options)
        elif step not in _SAME_ROWS:
            return {}
        elif step == "cast":  # It may put the columns in another order, or change a type and change it back.
            schema = arguments[0] if arguments else options["target_schema"]
            marked = marked.select(schema.names)
            for at, field in enumerate(schema):
                origin = marked.column(at)[0].as_py()
                if origins[origin] and _meaning(field.type) != _meaning(file.schema.field(origin).type):
                    origins[origin] = ""
    found = {name: origins[at] for name, (at,) in marked.to_pydict().items()}
    return {
        name: _Piece(os.path.abspath(block.path), origin, rows.start, len(rows), total)
        for name, origin in found.items()
        if origin and len(rows) == len(block)
    }


def _stored_rows(pieces: list[_Piece]) -> NDArray[np.int64] | range | None:
    if all(each.rows == each.stored_rows for each in pieces):
        return None
    starts = np.cumsum([0, *(each.stored_rows for each in pieces)]).tolist()
    runs = [range(start + each.first, start + each.first + each.rows) for start, each in zip(starts, pieces)]
    if all(before.stop == after.start for before, after in zip(runs, runs[1:])):
        return range(runs[0].start, runs[-1].stop)
    return np.concatenate([np.arange(run.start, run.stop, dtype=np.int64) for run in runs])


def _without_repeats(view: View, files: int, argument: str) -> View:
    """A row that comes again is taken from a further copy, so that it has an index and draws of its own."""
    if not isinstance(rows := view.rows, np.ndarray) or not len(rows):
        return view
    if (copies := int((counts := np.bincount(rows)).max())) == 1:
        return view
    if copies * max(files, 1) > _MOST_COPIED_FILES or copies * view.stored_rows > _MOST_COPIED_ROWS + 4 * len(
        rows
    ):
        raise ValueError(
            f"{argument} has one row {copies} times, too often to be read in place. Pass "
            "dataset.flatten_indices(), or repeat rows with fastshard.Weighted."
        )
    earlier = np.empty_like(rows)
    earlier[np.argsort(rows, kind="stable")] = np.arange(len(rows)) - np.repeat(
        np.cumsum(counts) - counts, counts
    )
    return view._replace(rows=rows + earlier * view.stored_rows, copies=copies)


def _of_dataset(dataset: Any, argument: str) -> ViewedFiles:
    if dataset.format["type"] == "custom":
        raise ValueError(
            f"{argument} has a transform from set_transform or with_transform, which reading in place would "
            "skip. Pass dataset.with_format(None), and give that step to the loader as map=."
        )
    table, mappings = dataset.data.table, Mappings()
    levels = [each for each in getattr(dataset.data, "blocks", [[dataset.data]]) if len(each[0])]
    pieces = [
        {name: piece for block in level for name, piece in _pieces_of(block, mappings).items()}
        for level in levels
    ]
    by_column = {
        name: [level[name] for level in pieces]
        for name in table.column_names
        if pieces and all(name in level and level[name].name == pieces[0][name].name for level in pieces)
    }
    first = next(iter(by_column.values()), [])
    stored = {
        name: own[0].name
        for name, own in by_column.items()
        if [each._replace(name="") for each in own] == [each._replace(name="") for each in first]
    }
    rows = _stored_rows(first)
    if rows is not None and len(stored) < table.num_columns:  # The others lack the rows that were cut off.
        first, stored, rows = [], {}, None
    if dataset._indices is not None:
        chosen = dataset._indices.column(0).to_numpy().astype(np.int64)
        rows = chosen if rows is None else rows.start + chosen if isinstance(rows, range) else rows[chosen]
    is_whole = dataset.format["output_all_columns"]
    view = View(
        table.schema,
        stored,
        table.select([name for name in table.column_names if name not in stored]),
        [name for name in table.column_names if is_whole or name in dataset.format["columns"]],
        sum(each.stored_rows for each in first) if first else len(table),
        rows,
    )
    return ViewedFiles((each.path for each in first), _without_repeats(view, len(first), argument))


def _is_from_datasets(source: Any, *names: str) -> bool:
    """A script's own package may be called so too."""
    kinds = (getattr(sys.modules.get("datasets"), name, None) for name in names)
    return any(isinstance(kind, type) and isinstance(source, kind) for kind in kinds)


def refuse_splits(source: Any, argument: str) -> None:
    """They would pass for a dict of arrays."""
    if _is_from_datasets(source, "DatasetDict", "IterableDatasetDict"):
        example = next(iter(source), "train")
        raise TypeError(
            f"{argument} holds the splits {list(source)}. Choose one, as in {argument}[{example!r}]."
        )


def files_of_object(source: Any, argument: str) -> ViewedFiles | None:
    """None if it is no table. Neither library is imported unless the user has done so."""
    frame = getattr(sys.modules.get("pandas"), "DataFrame", None)
    if isinstance(frame, type) and isinstance(source, frame):
        source = arrow().Table.from_pandas(source, preserve_index=False)
    if (pa := sys.modules.get("pyarrow")) is None:
        return None
    if isinstance(source, (pa.Table, pa.RecordBatch)):
        table = pa.table(source)
        return ViewedFiles([], View(table.schema, {}, table, table.column_names, len(table), None))
    refuse_splits(source, argument)
    if _is_from_datasets(source, "IterableDataset"):
        raise TypeError(
            f"{argument} is a streaming dataset, which has no rows to choose from. Give the address of its "
            "Parquet files, or load it without streaming=True."
        )
    is_dataset = _is_from_datasets(source, "Dataset") and hasattr(source, "_indices")
    return _of_dataset(source, argument) if is_dataset else None


def views_to_plain(files: Mapping[Any, Sequence[str]]) -> dict[str, Any]:
    """What a pickle needs beside the paths. pyarrow's part is in its own format."""
    views = {key: paths.view for key, paths in files.items() if isinstance(paths, ViewedFiles)}
    if not views:
        return {}
    plain = {
        key: (
            _as_stream(arrow().Table.from_batches([], view.schema)),
            view.stored,
            _as_stream(view.held),
            *view[3:],
        )
        for key, view in views.items()
    }
    return {"views": plain}


def _as_stream(table: Any) -> bytes:
    sink = arrow().BufferOutputStream()
    with arrow("ipc").new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def views_from_plain(plain: Mapping[str, Any]) -> dict[Any, list[str]]:
    files = dict(plain["files"])
    for key, (schema, stored, held, *rest) in plain.get("views", {}).items():
        schema, held = (arrow("ipc").open_stream(each).read_all() for each in (schema, held))
        files[key] = ViewedFiles(files[key], View(schema.schema, stored, held, *rest))
    return files
