"""The two loaders under test, set up to deliver the same batches."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.utils.data

from .workload import Workload

_MEAN, _STD = 0.5, 0.25


class _Records(torch.utils.data.Dataset[tuple[torch.Tensor, ...]]):
    """What a careful user of torch's loader writes: one read of exactly the record, then torch calls."""

    def __init__(self, workload: Workload, paths: Sequence[str]) -> None:
        self._workload = workload
        self._paths = paths
        with open(paths[0], "rb") as file:
            file.seek(file.read(1024).index(np.lib.format.MAGIC_PREFIX))  # Past the ZIP header of an .npz.
            np.lib.format.read_magic(file)
            np.lib.format.read_array_header_1_0(file)
            self._offset = file.tell()

    def __len__(self) -> int:
        return len(self._paths) * self._workload.samples_per_file

    def __getitem__(self, index: int) -> tuple[torch.Tensor, ...]:
        workload = self._workload
        number, row = divmod(index, workload.samples_per_file)
        record = np.empty(workload.record_shape, workload.element_type)
        with open(self._paths[number], "rb") as file:
            file.seek(self._offset + row * record.nbytes)
            if file.readinto(record.data) != record.nbytes:
                raise OSError(f"{self._paths[number]} was truncated during the run")
        sample = torch.from_numpy(record)
        if workload.normalize:
            sample = (sample.float() - _MEAN) / _STD
        if workload.augment != "none":
            draw = int(torch.randint(8, ()))
            if draw & 1:
                sample = sample.flip(-1)
            if draw & 2 and workload.augment != "hflip":
                sample = sample.flip(-2)
            if draw & 4 and workload.augment == "d4":
                sample = sample.transpose(-1, -2)
        return tuple(sample.chunk(workload.outputs))


def _torch_loader(workload: Workload, paths: Sequence[str], training: bool, rank: int, ranks: int) -> Any:
    dataset = _Records(workload, paths)
    workers = workload.read_threads
    return torch.utils.data.DataLoader(
        dataset,
        batch_size=workload.batch_size if training else workload.eval_batch_size,
        sampler=torch.utils.data.DistributedSampler(
            dataset, ranks, rank, shuffle=training and workload.shuffle, seed=workload.seed, drop_last=True
        ),
        drop_last=True,
        num_workers=workers,
        # DLIO's rule, by which prefetch_size counts the batches of all workers.
        prefetch_factor=(math.ceil(workload.prefetch_size / workers) or 2) if workers else None,
        persistent_workers=workers > 0,
        multiprocessing_context="fork" if workers else None,
    )


def _fastshard_loader(workload: Workload, paths: Sequence[str], training: bool, rank: int, ranks: int) -> Any:
    from ... import DataLoader, Dataset, Field

    shape = workload.record_shape
    options: dict[str, Any] = {"mean": _MEAN, "std": _STD, "dtype": "float32"} if workload.normalize else {}
    width = shape[0] // workload.outputs
    fields = [
        Field(
            "x" if workload.format == "npz" else None,
            channels=slice(start, start + width) if workload.outputs > 1 else None,
            **options,
        )
        for start in range(0, shape[0], width)
    ]
    layout = {2: "HW", 3: "CHW", 4: "CDHW"}.get(len(shape))
    dataset = Dataset(
        list(paths),
        tuple(fields),
        layout={"x": layout} if layout and workload.format == "npz" else layout,
        io=workload.io,
        stage=workload.stage,
    )
    shuffle = training and workload.shuffle
    return DataLoader(
        dataset,
        batch_size=workload.batch_size if training else workload.eval_batch_size,
        shuffle=shuffle,
        drop_last=True,
        num_workers=workload.read_threads,
        seed=workload.seed,
        block_size=(shuffle and workload.block_size) or None,
        augment=None if workload.augment == "none" else workload.augment,
        rank=rank,
        world_size=ranks,
        memory=workload.memory,
    )


def make_loader(
    kind: str, workload: Workload, paths: Sequence[str], training: bool, rank: int, ranks: int
) -> Any:
    # The workload sets the number of workers, whatever torch thinks of it.
    warnings.filterwarnings("ignore", "This DataLoader will create")
    return (_torch_loader if kind == "torch" else _fastshard_loader)(workload, paths, training, rank, ranks)
