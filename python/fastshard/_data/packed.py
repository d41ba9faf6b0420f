"""A dataset whose rows hold several samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from .. import _native
from .._base import arguments as check
from .drawn import Drawn, Reader
from .fields import is_about_batch
from .native_data import NativeData, find_native
from .samples import Samples, native_augment
from .visits import Visit, torch_fetcher


def refuse_loss_of_offsets(data: NativeData, collate: Any) -> None:
    """torch's own collation would stack the rows' offsets, and the Trainer's would drop them."""
    module = getattr(collate, "__module__", None) or ""
    if module.startswith(("torch.", "transformers.")) and any(map(is_about_batch, data.leaves[0].fields)):
        raise ValueError(
            f"These samples have offsets, which the collate_fn of {module.partition('.')[0]} cannot join, so "
            "documents would see each other. Use fastshard.DataLoader without a collate_fn. For the Trainer, "
            "return it from get_train_dataloader and get_eval_dataloader, and set "
            "torch.utils.data.DataLoader = fastshard.DataLoader before importing transformers or accelerate."
        )


class Packed(Drawn):
    """Rows of one length that hold whole samples, tightly packed, and other ones together in each epoch.

    Its `len` counts rows, which are laid out by best fit from the longest sample down. Those that share a
    row come from a section of at least 32,768 samples, in 32 runs from all over the data. They stay the
    same only under an unshuffled loader without a sampler.

    A sample starts at one place in all its fields, and shorter ones are padded to its longest. A field of a
    fixed shape, such as a label or Index(), stands at each position of its sample. In padding, an Index or
    an Info is -1. Augment's `pad` and `area` are refused, and with `split` any crop or flip.

    Args:
        dataset: Samples that vary along one axis: a Dataset, or a Subset or ConcatDataset of them. There
            may be up to 2^32 - 1.
        length: The positions in a row, up to 2^30. A longer sample is refused.
        split: Lets the samples run on from row to row, so that only the epoch's last row has padding. Each
            piece then counts as a sample for `first`, Positions() and the offsets.
    """

    __module__ = "fastshard"
    _packing: tuple[NativeData, NativeData] | None = None  # The latest samples, and their rows.

    def __init__(self, dataset: Any, length: int, *, split: bool = False) -> None:
        self._dataset, self._split = dataset, check.flag(split, "split")
        self._row_length = check.integer(length, "Packed's length", 1, 2**30)
        self._length = len(self._rows().collection)

    @property
    def dataset(self) -> Any:
        return self._dataset

    def __repr__(self) -> str:
        rows = f"{self._length:,} rows of {self._row_length:,}"
        return f"<{type(self).__name__} of {rows}, from {len(self._dataset):,} samples>"

    def __getitem__(self, index: int | Sequence[int]) -> Any:
        if (fetcher := torch_fetcher()) is not None and fetcher.auto_collation:
            refuse_loss_of_offsets(self._rows(), fetcher.collate_fn)
        return super().__getitem__(index)

    def _members(self) -> list[Any]:
        return [self._dataset]

    def _leaves_samples_out(self) -> bool:
        """It leaves none out, but its packs are drawn."""
        return True

    @cached_property
    def _neighbours(self) -> dict[str, int]:
        return {"neighbours": 1, "chunk_samples": self._rows().collection.chunk_samples}

    @property
    def _knows_neighbours(self) -> bool:
        return True

    def _rows(self, substitutes: Mapping[Samples, Samples] | None = None) -> NativeData:
        data = find_native(self._dataset, substitutes)
        if data is None:
            raise TypeError(
                "Packed needs lengths that are known without reading, so it takes a fastshard.Dataset with "
                "no __getitem__ of its own, or a Subset or ConcatDataset of like ones; got "
                f"{type(self._dataset).__name__}."
            )
        data.leaves[0].refuse_text("Packed rows hold")
        kept = self._packing
        if kept is None or not (kept[0].is_like(data) and kept[0].fingerprint == data.fingerprint):
            rows = data.collection.packed(self._row_length, self._split)
            kept = self._packing = data, NativeData(rows, data.leaves, ("packed", data.shape))
        return kept[1]

    def _native_data(self, substitutes: Mapping[Samples, Samples] | None = None) -> NativeData:
        data = self._rows(substitutes)
        if len(data.collection) != self._length:
            raise ValueError(
                f"Packed's dataset has changed, and now fills {len(data.collection):,} rows for "
                f"{self._length:,}. Make a new Packed."
            )
        return data

    def _reader_for(self, visit: Visit, *, afresh: bool) -> Reader:
        self._follow()
        kept = self._reader
        in_one_pass = (
            kept is not None and visit.during is not None and kept.key == (visit.drawing, visit.during)
        )
        if kept is not None and in_one_pass:
            return kept
        data, key = self._native_data(), (visit.drawing, visit.during)
        if kept is None or kept.data is not data or kept.key != key:
            rows = data.collection.drawn(visit.drawing.native())
            kept = self._reader = Reader(key, data, _native.Assembler(rows, native_augment(None)), {})
        return kept
