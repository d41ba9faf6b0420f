"""The plain case, with its arrays as columns of Arrow or Parquet files, in batches of random sizes."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .cases import Case


class TableCase(Case):
    @cached_property
    def _form(self) -> str:
        return self._rng.choice(["parquet", "parquet", "stream", "file", "lz4"])

    def _save(self, name: str, rows: np.ndarray) -> Path:
        if rows.dtype.kind == "c":  # Arrow has no such type.
            return super()._save(name, rows)
        values = pa.array(rows.ravel())
        for extent in rows.shape[:0:-1]:
            values = pa.FixedSizeListArray.from_arrays(values, extent)
        table, is_parquet = pa.table({"values": values}), self._form == "parquet"
        path = self._folder / f"{name}.{'parquet' if is_parquet else 'arrow'}"
        if is_parquet:
            writer = pq.ParquetWriter(path, table.schema)
        else:
            # pyarrow's threads would look like a leak.
            options = pa.ipc.IpcWriteOptions(
                compression="lz4" if self._form == "lz4" else None, use_threads=False
            )
            new = pa.ipc.new_stream if self._form == "stream" else pa.ipc.new_file
            writer = new(path, table.schema, options=options)
        cuts = sorted({0, len(rows), *self._rng.choices(range(len(rows) + 1), k=self._rng.randint(0, 6))})
        with writer:
            for start, end in zip(cuts, cuts[1:]):
                writer.write_table(table[start:end])
        return path
