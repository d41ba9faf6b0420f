"""Trials of documents that are packed, joined or padded, in batches of a count or a budget."""

from __future__ import annotations

from pathlib import Path
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import fastshard as fs

from .exercises import Trial
from .object_store import as_objects

_END = 2**16 - 1


class Documents:
    """Each token is its own place in the corpus, but for the one that ends a document."""

    augment = None

    def __init__(self, rng: Random, folder: Path) -> None:
        self._rng, self._folder = rng, folder
        longest = rng.choice([2, 20, 150])
        self._lengths = np.array([rng.randint(1, longest) for _ in range(rng.randint(1, 300))])
        self._ends = self._lengths.cumsum()
        self.tokens = np.arange(self._ends[-1], dtype=np.uint16)
        self.tokens[self._ends - 1] = _END
        self._storage = rng.choice(["raw", "llm.c", "Writer", "parquet"])
        self._source, self._options = self._write()
        self._kind = rng.choice(["packed", "split", "joined", "padded"])
        self._length = rng.randint(1 if self._kind == "split" else longest, 4 * longest)
        budget = rng.choice([None, 4 * self._length])
        batching = {"joined": fs.Joined(budget=budget), "padded": fs.Padded(budget=budget)}.get(self._kind)
        self.loading, self.budget = {"batching": batching, "tail": "exact"}, batching and budget
        self.rows = len(self.dataset())

    def __str__(self) -> str:
        return f"{self._kind} to {self._length}, from {self._storage}, of lengths {self._lengths.tolist()}"

    def _write(self) -> tuple[Path, dict]:
        documents = np.split(self.tokens, self._ends[:-1])
        if self._storage == "Writer":
            with fs.Writer(path := self._folder / "texts") as writer:
                for document in documents:
                    writer.append_sequence(ids=document)
            return path, {}
        if self._storage == "parquet":
            table = pa.table({"ids": documents})
            pq.write_table(table, path := self._folder / "texts.parquet", self._rng.randint(10, 300))
            return path, {"sequences": fs.Sequences()}
        header = np.zeros(256 * (self._storage == "llm.c"), np.int32)
        header[:3] = [20240520, 1, len(self.tokens)][: len(header)]
        (path := self._folder / "texts.bin").write_bytes(header.tobytes() + self.tokens.tobytes())
        return path, {"sequences": fs.Sequences(after=_END), "raw_dtype": "uint16"}

    def dataset(self, remote: bool = False, **options) -> fs.Dataset | fs.Packed:
        source = self._source
        if remote:
            source, options["storage_options"] = as_objects(source, self._folder)
        ids = fs.Field("ids" if self._storage in ("Writer", "parquet") else None, dtype="int64", blank=-1)
        fields = [ids, fs.Positions(), *[fs.Info("offsets")] * (self._kind == "joined"), fs.Index()]
        data = fs.Dataset(source, fields, **self._options, **options)
        return (
            data if self.loading["batching"] else fs.Packed(data, self._length, split=self._kind == "split")
        )

    def check(self, batch: list[torch.Tensor]) -> np.ndarray:
        """Returns its tokens, without padding and repeats."""
        tokens, positions, *offsets, rows = (output.numpy() for output in batch)
        assert tokens.size <= (self.budget or tokens.size), "a batch exceeds its budget"
        if self.loading["batching"]:
            rows = rows.repeat(np.diff(offsets[0]) if offsets else tokens.shape[1]).reshape(tokens.shape)
        tokens, positions, rows = (each[(tokens >= 0) & (rows >= 0)] for each in (tokens, positions, rows))
        places = np.where(tokens == _END, self._ends[rows] - 1, tokens)
        assert np.array_equal(self._ends.searchsorted(places, "right"), rows), "another document's token"
        if self._kind == "split":
            assert (np.diff(places - positions)[positions[1:] > 0] == 0).all(), "a piece is out of order"
        else:
            assert np.array_equal(positions, places - (self._ends - self._lengths)[rows]), "wrong positions"
        return tokens


class DocumentTrial(Trial):
    cases = (Documents,)

    def partition(self, rows: int) -> dict:
        return {**super().partition(rows), **({"batch_size": 1} if self.case.budget else {})}

    def check(self, ranks: list[list], *_) -> None:
        found = np.concatenate([self.case.check(batch) for batches in ranks for batch in batches])
        assert np.array_equal(np.sort(found), np.sort(self.case.tokens)), "tokens were lost or repeated"

    def nested(self) -> int:
        return 0

    def resume_elsewhere(self, epoch: list[list]) -> None:
        steps, state = self.interrupted(epoch)
        changes, ranks = self.partition(self.case.rows), []
        for rank in range(changes["world_size"]):
            loader = self.loader(rank, **changes)
            loader.load_state_dict(state)
            ranks.append(list(loader))
        assert len(set(map(len, ranks))) == 1, "the resumed ranks' steps differ"
        self.check([*(batches[:steps] for batches in epoch), *ranks])
