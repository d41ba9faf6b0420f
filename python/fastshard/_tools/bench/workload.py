"""A workload: DLIO's keys with their defaults, checked as a whole before anything is written."""

from __future__ import annotations

import dataclasses
import difflib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import values
from .values import choice, flag, folder, real, size, whole
from .yaml import Setting

_MAX_FILES = 10_000_000
_SECONDS = real(3600, "seconds")
_ELEMENT_TYPES = ("uint8", "int8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64")
_OTHER_FORMATS = ("tfrecord", "hdf5", "csv", "jpeg", "png", "indexed_binary", "mmap_indexed_binary")


def _key(default: Any, parse: Callable[[object], object], *spellings: str) -> Any:
    return dataclasses.field(default=default, metadata={"parse": parse, "spellings": spellings})


def _reader(name: str) -> tuple[str, str]:
    return f"reader.{name}", f"data_reader.{name}"


def _record(suffix: str) -> tuple[str, str]:
    return f"dataset.record_length{suffix}", f"dataset.record_length_bytes{suffix}"


@dataclass(frozen=True)
class Workload:
    name: str = _key("default", values.name, "model", "model.name")
    generate: bool = _key(True, flag, "workflow.generate_data")
    train: bool = _key(True, flag, "workflow.train")
    evaluate: bool = _key(False, flag, "workflow.evaluation")
    checkpoint: bool = _key(False, flag, "workflow.checkpoint")

    data_folder: str = _key("data", folder, "dataset.data_folder")
    format: str = _key("npy", choice("npy", "npz", *_OTHER_FORMATS), "dataset.format")
    file_prefix: str = _key("img", values.file_name, "dataset.file_prefix")
    train_files: int = _key(8, whole(1), "dataset.num_files_train")
    eval_files: int = _key(0, whole(0), "dataset.num_files_eval")
    samples_per_file: int = _key(1, whole(1), "dataset.num_samples_per_file")
    train_subfolders: int = _key(0, whole(0, _MAX_FILES), "dataset.num_subfolders_train")
    eval_subfolders: int = _key(0, whole(0, _MAX_FILES), "dataset.num_subfolders_eval")
    record_length: int = _key(65536, size(1), *_record(""))
    record_length_stdev: int = _key(0, size(0), *_record("_stdev"))
    record_length_resize: int = _key(0, size(0), *_record("_resize"))
    record_dims: tuple[int, ...] = _key((), values.shape, "dataset.record_dims")
    element_type: str = _key("uint8", choice(*_ELEMENT_TYPES), "dataset.record_element_type")
    keep_files: bool = _key(True, flag, "dataset.keep_files")

    batch_size: int = _key(1, whole(1), *_reader("batch_size"))
    eval_batch_size: int = _key(1, whole(1), *_reader("batch_size_eval"))
    read_threads: int = _key(1, whole(0, 1024), *_reader("read_threads"))
    prefetch_size: int = _key(2, whole(0, 1024), *_reader("prefetch_size"))
    file_shuffle: bool = _key(False, values.shuffle, *_reader("file_shuffle"))
    sample_shuffle: bool = _key(False, values.shuffle, *_reader("sample_shuffle"))

    epochs: int = _key(1, whole(1), "train.epochs")
    step_time: float = _key(0.0, _SECONDS, "train.computation_time", "train.computation_time.mean")
    step_stdev: float = _key(0.0, _SECONDS, "train.computation_time_stdev", "train.computation_time.stdev")
    step_limit: int = _key(-1, whole(-1), "train.total_training_steps")
    seed: int = _key(123, whole(0), "train.seed")
    seed_change_epoch: bool = _key(True, flag, "train.seed_change_epoch")

    eval_time: float = _key(0.0, _SECONDS, "evaluation.eval_time", "evaluation.eval_time.mean")
    eval_stdev: float = _key(0.0, _SECONDS, "evaluation.eval_time_stdev", "evaluation.eval_time.stdev")
    eval_after_epoch: int = _key(1, whole(1), "evaluation.eval_after_epoch")
    epochs_between_evals: int = _key(1, whole(1), "evaluation.epochs_between_evals")

    checkpoint_folder: str = _key("checkpoints", folder, "checkpoint.checkpoint_folder")
    checkpoint_after_epoch: int = _key(1, whole(1), "checkpoint.checkpoint_after_epoch")
    epochs_between_checkpoints: int = _key(1, whole(1), "checkpoint.epochs_between_checkpoints")
    steps_between_checkpoints: int = _key(-1, whole(-1), "checkpoint.steps_between_checkpoints")
    checkpoint_writers: str = _key("rank_zero", choice("rank_zero", "all_ranks"), "checkpoint.type")
    model_size: int = _key(
        10240, size(0), "checkpoint.model_size", "model.model_size", "model.model_size_bytes"
    )

    threshold: float = _key(0.9, real(1, "a share"), "metric.au")

    # DLIO ignores this section, so one file serves both programs.
    outputs: int = _key(1, whole(1, 16), "fastshard.outputs")
    normalize: bool = _key(False, flag, "fastshard.normalize")
    augment: str = _key("none", choice("none", "hflip", "flips", "d4"), "fastshard.augment")
    block_size: int = _key(0, whole(0), "fastshard.block_size")
    io: str = _key("auto", choice("auto", "mmap", "pread"), "fastshard.io")
    stage: str | None = _key(None, folder, "fastshard.stage")
    memory: int | None = _key(None, size(1), "fastshard.memory")

    @property
    def record_shape(self) -> tuple[int, ...]:
        """Without record_dims, the square that DLIO writes."""
        side = max(1, math.isqrt(self.record_length // np.dtype(self.element_type).itemsize))
        return self.record_dims or (side, side)

    @property
    def record_bytes(self) -> int:
        return math.prod(self.record_shape) * np.dtype(self.element_type).itemsize

    @property
    def shuffle(self) -> bool:
        return self.sample_shuffle or self.file_shuffle

    def steps(self, ranks: int) -> int:
        available = self.train_files * self.samples_per_file // (self.batch_size * ranks)
        return min(available, self.step_limit) if self.step_limit > 0 else available

    def eval_steps(self, ranks: int) -> int:
        return self.eval_files * self.samples_per_file // (self.eval_batch_size * ranks)

    def as_keys(self) -> dict[str, object]:
        return {field.metadata["spellings"][0]: getattr(self, field.name) for field in _FIELDS.values()}


_FIELDS = {key: field for field in dataclasses.fields(Workload) for key in field.metadata["spellings"]}
_SECTIONS = {key.partition(".")[0] for key in _FIELDS}


def is_supported(key: str) -> bool:
    return key in _FIELDS


def with_suggestion(key: str) -> str:
    misplaced = [known for known in _FIELDS if known.endswith("." + key.rpartition(".")[2].lower())]
    close = misplaced or difflib.get_close_matches(key.lower(), _FIELDS, n=1, cutoff=0.9)
    return f"{key} (did you mean {close[0]}?)" if close else key


def apply_settings(workload: Workload, settings: Mapping[str, Setting]) -> tuple[Workload, list[str]]:
    """Returns the changed workload and the keys that it does not support. An empty value is the default."""
    changes: dict[str, Any] = {}
    spelled: dict[str, str] = {}
    unsupported = []
    for key, (value, origin) in settings.items():
        field = _FIELDS.get(key)
        if field is None:
            if key not in _SECTIONS:
                unsupported.append(key)
            elif value is not None:
                raise ValueError(f"{origin}: {key} is {value!r}; expected indented `key: value` lines")
            continue
        try:
            parsed = field.default if value is None else field.metadata["parse"](value)
        except ValueError as expected:
            raise ValueError(f"{origin}: {key} is {value!r:.80}; expected {expected}") from None
        if changes.setdefault(field.name, parsed) != parsed:
            raise ValueError(
                f"{origin}: {key} contradicts its other spelling {spelled[field.name]}; keep one"
            )
        spelled[field.name] = key
    if "record_length" in changes:
        changes.setdefault("record_dims", ())  # Or a preset's shape would silently outrank the override.
    return dataclasses.replace(workload, **changes), unsupported


def scale_data(workload: Workload, scale: float) -> Workload:
    """Changes the number of files, and below one file its length. Records and step times stay."""
    files = workload.train_files * scale
    samples = workload.samples_per_file
    if files < 1:
        samples, scale = max(1, round(samples * files)), 1 / workload.train_files
    return dataclasses.replace(
        workload,
        train_files=max(1, round(files)),
        eval_files=workload.eval_files and max(1, round(workload.eval_files * scale)),
        samples_per_file=samples,
    )


def check(workload: Workload, ranks: int) -> None:
    if workload.train_files + workload.eval_files > _MAX_FILES:
        raise ValueError(f"the workload has more than {_MAX_FILES:,} files; lower num_files_train or --scale")
    _check_transform(workload)
    if not workload.train:
        if not workload.generate:
            raise ValueError("workflow.train and workflow.generate_data are both false; set one to true")
        return
    available = dataclasses.replace(workload, step_limit=-1).steps(ranks)
    if available < max(2, workload.step_limit):
        needed = "train.total_training_steps asks for" if workload.step_limit > 2 else "utilisation needs"
        raise ValueError(
            f"{workload.train_files * workload.samples_per_file:,} samples in batches of "
            f"{workload.batch_size} on {ranks} rank(s) make {available} step(s), and {needed} "
            f"{max(2, workload.step_limit)}; raise dataset.num_files_train or --scale"
        )
    for key, steps in (
        ("train.total_training_steps", workload.step_limit),
        ("checkpoint.steps_between_checkpoints", workload.steps_between_checkpoints),
    ):
        if steps in (0, 1):
            raise ValueError(f"{key} is {steps}, but utilisation skips the first step; give 2 or more, or -1")
    if workload.evaluate and workload.eval_steps(ranks) < 1:
        raise ValueError(
            f"workflow.evaluation is true, but {workload.eval_files} file(s) do not fill a batch of "
            f"{workload.eval_batch_size} on {ranks} rank(s); raise dataset.num_files_eval"
        )
    if workload.block_size and not workload.shuffle:
        raise ValueError(
            "fastshard.block_size needs a shuffle; set it to 0, or reader.sample_shuffle to seed"
        )


def _check_transform(workload: Workload) -> None:
    shape = workload.record_shape
    if workload.outputs > 1 and (len(shape) < 3 or shape[0] % workload.outputs):
        raise ValueError(
            f"fastshard.outputs is {workload.outputs}, but records of {shape} have no channel axis that it "
            "divides; set dataset.record_dims, or fastshard.outputs=1"
        )
    if workload.augment != "none" and (
        len(shape) < 2 or (workload.augment == "d4" and shape[-1] != shape[-2])
    ):
        raise ValueError(
            f"fastshard.augment is {workload.augment}, which does not fit records of {shape}; flips need two "
            "axes, and quarter turns a square"
        )


def departures(workload: Workload) -> list[str]:
    """Where the run will differ from DLIO's on the same file."""
    notes = []
    if workload.format in _OTHER_FORMATS:
        notes.append(f"dataset.format is {workload.format}: records of the same size are stored as npy")
    if workload.record_length_stdev:
        notes.append("record_length_stdev is not emulated: every record has the mean size")
    if workload.record_length_resize:
        notes.append("record_length_resize is not emulated: whole records are read and delivered")
    if workload.file_shuffle and not workload.sample_shuffle and workload.samples_per_file > 1:
        notes.append("reader.file_shuffle shuffles samples, not whole files")
    return notes


def fastshard_only_keys(workload: Workload) -> list[str]:
    keys = ("fastshard.block_size", "fastshard.io", "fastshard.stage", "fastshard.memory")
    return [key for key in keys if getattr(workload, _FIELDS[key].name) != _FIELDS[key].default]
