"""A source opened as samples, without torch. Dataset and the command line are built on it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from .. import _native
from .._base import arguments as check
from .._files import reading
from .._files.formats import memory
from .._files.formats.opening import Wanted
from .._files.opened import OpenedSource
from .._files.raw import RawOptions
from .._files.sources import PathLike, Source
from .._system import resources
from . import content, cutting, statics
from .fields import AnyField, Augment, Field, Info, Positions, names_read, to_augment
from .patches import Patches, Tiles
from .ranges import Range
from .structure import Fields, flatten

_PICKLE_VERSION = 1


def native_augment(augment: Augment | str | None) -> _native.Augment:
    return _native.Augment(to_augment(augment))


def _native_field(field: AnyField) -> _native.Field:
    if isinstance(field, Field):
        return _native.Field(field)
    if isinstance(field, Positions):
        return _native.Field.positions(Field(field.array, steps=field.steps), field.after)
    return _native.Field.info(field.what if isinstance(field, Info) else "index")


def _arrays_named(
    fields: Fields | None, layout: object, patches: Tiles | Patches | None
) -> dict[str, list[str | None]] | None:
    """With the types that each is converted to."""
    if fields is None:
        return None
    leaves: list[AnyField] = []
    flatten(fields, leaves)
    others = list(layout) if isinstance(layout, Mapping) else []
    if patches is not None:
        others += [rule.array for rule in (*patches.avoid, getattr(patches, "focus", None)) if rule]
    named: dict[str, list[str | None]] = {name: [] for name in others if name and isinstance(name, str)}
    for field in leaves:
        for name in names_read(field):
            named.setdefault(name, []).append(field.dtype if isinstance(field, Field) else None)
    return named


class Samples:
    """Takes Dataset's arguments. It pickles as paths, and opens them again when next used."""

    def __init__(
        self,
        source: Source,
        fields: Fields | None = None,
        *,
        layout: str | Mapping[str, str] | None = None,
        sample_axis: int | None = 0,
        window: int | None = None,
        stride: int | None = None,
        patches: Tiles | Patches | None = None,
        fixed: bool = False,
        raw_dtype: Any = None,
        raw_shape: Any = None,
        raw_offset: Any = None,
        unpack: bool = True,
        io: str = "auto",
        stage: PathLike | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if stride is not None and window is None:
            raise ValueError("stride is the distance between windows, so it needs window.")
        self.window = 0 if window is None else check.integer(window, "window", 1)
        self.stride = 1 if stride is None else check.integer(stride, "stride", 1)
        self.patches = cutting.checked(patches)
        self.fixed = check.flag(fixed, "fixed")
        self.io = check.choice(io, "io", ("auto", "mmap", "pread"))
        self._stage = reading.check_stage(stage)
        if sample_axis is not None:
            sample_axis = check.integer(sample_axis, "sample_axis", -32, 32)
        self._fingerprint: int | None = None
        self._content: content.Record | None = None
        self._warned_of_staging = False
        wanted = Wanted(_arrays_named(fields, layout, self.patches), check.flag(unpack, "unpack"))
        raw = RawOptions(raw_dtype, raw_shape, raw_offset)
        self.source = OpenedSource.find(source, raw, sample_axis, wanted, storage_options)
        if fields is None:
            names = [array["name"] for array in self.shards.arrays()]
            fields = Field() if names == [""] else {name: Field(name) for name in names}
        self.fields: list[AnyField] = []
        self.structure = flatten(fields, self.fields)
        self._layouts = self._resolve_layouts(layout)
        self._fingerprint = self.native.fingerprint
        self._content = content.record_of([self.source], in_memory=False)
        self._length = len(self.native)
        self.types = self.native.types()
        for message in self._scan_warnings:
            check.warn(message)
        self._warn_of_unit_figures()
        static = statics.names_of(self.fields, self.shards)
        others = [name for name in self.arrays_read() if name not in static]
        self.source.warn_of_doubts(others)
        statics.warn_of_mispaired(self.source, static, others)

    def __len__(self) -> int:
        return self._length

    def __getstate__(self) -> dict[str, Any]:
        """Plain data and public classes only. A key that is added later needs a default in __setstate__."""
        if (current := self.where_memory_is().with_current_rules(files=False)) is not self:
            return current.__getstate__()
        return {
            "version": _PICKLE_VERSION,
            "source": self.source.to_plain(),
            "fields": self.fields,
            "structure": self.structure,
            "layouts": self._layouts,
            "window": self.window,
            "stride": self.stride,
            "patches": self.patches,
            "fixed": self.fixed,
            "io": self.io,
            "stage": self._stage,
            "fingerprint": self._fingerprint,
            "content": self._content,
            "length": self._length,
            "types": self.types,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "version" not in state:
            state = _from_first_release(state)
        check.pickle_version(state["version"], _PICKLE_VERSION, "Dataset")
        self.source = OpenedSource.from_plain(state["source"])
        self.fields = state["fields"]
        self.structure = state["structure"]
        self._layouts = state["layouts"]
        self.window = state["window"]
        self.stride = state["stride"]
        self.patches = state.get("patches")
        self.fixed = state.get("fixed", False)
        self.io = state["io"]
        self._stage = state["stage"]
        self._fingerprint = state["fingerprint"]
        self._content = state.get("content")
        self._length = state["length"]
        self.types = state["types"]
        self._warned_of_staging = False

    @property
    def files(self) -> dict[str | None, list[str]]:
        return self.source.files

    @property
    def paths(self) -> list[str]:
        return self.source.paths

    @property
    def file_system(self) -> resources.FileSystem:
        return self.source.file_system

    @property
    def shards(self) -> _native.ShardSet:
        return self.source.shards

    @cached_property
    def stage(self) -> str | None:
        return reading.scratch_folder() if self._stage == "auto" else self._stage

    @cached_property
    def corrections(self) -> tuple[str, ...]:
        """How the data reads otherwise than it is stored, in short sentences without paths."""
        return ()

    def where_memory_is(self) -> Samples:
        """Itself, or new samples if a tensor has moved to other memory. Passes under way keep the old."""
        held = self.source.memory
        if all(memory.current(array) is array for arrays in held.values() for array in arrays):
            return self
        moved = {key: list(map(memory.current, arrays)) for key, arrays in held.items()}
        return self._reopened(OpenedSource.from_plain({**self.source.to_plain(), "memory": moved}))

    def with_current_rules(self, *, files: bool = True) -> Samples:
        """Itself, or new samples if an array in memory that Focus or Avoid has scanned was edited since."""
        if "native" not in vars(self):
            return self
        for name in self._ruled_arrays() if files and not self.file_system.network else ():
            self.shards.require_not_edited(name)
        return self if self._scanned == self._digest_of_ruled() else self._reopened(self.source)

    def _ruled_arrays(self) -> list[str]:
        rules = (*self.patches.avoid, getattr(self.patches, "focus", None)) if self.patches else ()
        return list(
            dict.fromkeys(self.shards.find(rule.array or "", "array")["name"] for rule in rules if rule)
        )

    def _digest_of_ruled(self) -> list[int]:
        held = self.source.memory
        names = self._ruled_arrays() if held else ()
        return [memory.whole_digest(array) for name in names for array in held.get(name or None, ())]

    def _reopened(self, source: OpenedSource) -> Samples:
        samples = Samples.__new__(Samples)
        built = {name for name, value in vars(Samples).items() if isinstance(value, cached_property)} - {
            "stage"
        }
        vars(samples).update({name: value for name, value in vars(self).items() if name not in built})
        samples.source = source
        if source.shards.fingerprint == self.shards.fingerprint:  # Only the places of patches may differ.
            samples._fingerprint = None
        samples._fingerprint = samples.native.fingerprint
        if len(samples.native) != self._length:
            raise ValueError(
                f"The array that Avoid reads was edited, which leaves {len(samples.native):,} tiles of "
                f"{self._length:,}. Make the Dataset again."
            )
        return samples

    def arrays_read(self) -> list[str]:
        names = dict.fromkeys(name for field in self.fields for name in names_read(field))
        return list(dict.fromkeys(self.shards.find(name, "Field")["name"] for name in names))

    @cached_property
    def native(self) -> _native.Dataset:
        files, size = len(self.paths), self.shards.bytes
        self._scan_warnings: list[str] = []
        scanning = cutting.native_cutting(self.patches, self._scan_warnings)
        with scanning as patches:
            dataset = _native.Dataset(
                self.shards,
                list(map(_native_field, self.fields)),
                self._layouts,
                window=self.window,
                stride=self.stride,
                io=reading.choose_io(self.io, network=self.file_system.network, files=files, size=size),
                staged_io=reading.choose_io(self.io, network=False, files=files, size=size),
                stage=os.fsencode(self.stage or ""),
                stage_limit=reading.stage_limit(self.stage),
                mapped_bytes=resources.memory_limit(),
                inflated_bytes=min(reading.default_memory(), 2**30),
                patches=patches,
                fixed=self.fixed,
            )
        self._scanned = self._digest_of_ruled()
        if self._fingerprint not in (None, dataset.fingerprint) or (
            self._content
            and content.differing(self._content, content.record_of([self.source], in_memory=False))
        ):
            raise OSError(
                f"{self.paths[0]} or another of the dataset's files has changed since the dataset was made. "
                "Make the Dataset again."
            )
        return dataset

    @cached_property
    def scenes(self) -> list[tuple[int, ...]] | None:
        return None if self.patches is None else list(map(tuple, _native.scene_shapes(self.native).tolist()))

    @cached_property
    def drawn(self) -> str | None:
        """What a loader draws anew in each epoch, even without augmentation."""
        if self.fixed:
            return None
        if isinstance(self.patches, Patches) and not self.patches.fixed:
            return "patch"
        steps = (field.steps for field in self.fields if isinstance(field, Field))
        if any(isinstance(each, Range) and each.low < each.high for each in steps):
            return "step"
        return "Info('seed')" if Info("seed") in self.fields else None

    @cached_property
    def follows_visit(self) -> bool:
        """Whether a sample depends on more than its index."""
        return self.drawn is not None or Info("source") in self.fields

    @cached_property
    def view(self) -> _native.View:
        return _native.View(self.native)

    @cached_property
    def _assembler(self) -> _native.Assembler:
        return _native.Assembler(self.view, native_augment(None))

    def read(
        self, indices: Sequence[int], augment: Augment | str | None = None, seed: int = 0
    ) -> list[NDArray[Any]]:
        """One array per field, with a row per index. bfloat16 comes as int16."""
        assembler = (
            self._assembler if augment is None else _native.Assembler(self.view, native_augment(augment))
        )
        return assembler.read(indices, seed)

    def batches(
        self, batch_size: int, threads: int, memory: int | None = None
    ) -> Iterator[list[NDArray[Any]]]:
        """Every sample in stored order, read ahead."""
        memory = memory or reading.default_memory()
        loader = _native.Loader(
            self.view, native_augment(None), batch_size=batch_size, threads=threads, memory=memory
        )
        stream = loader.start(_native.Plan(samples=len(self), batch_size=batch_size))
        try:
            while batch := stream.next(True):
                yield batch[1]
        finally:
            stream.close()

    def warn_after_pass(self) -> None:
        """Of what went amiss with the files while they were read."""
        self.warn_if_staging_failed()
        self.source.warn_if_touched()

    def warn_if_staging_failed(self) -> None:
        if (
            self.stage
            and not self._warned_of_staging
            and (problem := self.native.stage_progress()["problem"])
        ):
            self._warned_of_staging = True
            check.warn(
                f"Staging in {self.stage} is incomplete, so some files are read from their source. {problem}"
            )

    def _resolve_layouts(self, layout: str | Mapping[str, str] | None) -> dict[str, str]:
        if isinstance(layout, Mapping) and all(isinstance(text, str) for text in (*layout, *layout.values())):
            return {self.shards.find(name, "layout")["name"]: axes for name, axes in layout.items()}
        if layout is None:
            return {}
        if not isinstance(layout, str):
            raise TypeError(
                f"layout must be a string such as 'HWC', or a dict of them by array, got {layout!r}."
            )
        shapes = {array["name"]: array["row_shape"] for array in self.shards.arrays()}
        for name in statics.names_of(self.fields, self.shards):
            shapes[name] = tuple(_native.static_shape(self.shards, name))
        # One string serves the named arrays that have that many axes. If none has, the first says why.
        fitting = [name for name, shape in shapes.items() if len(shape) == len(layout)] or list(shapes)[:1]
        return dict.fromkeys(fitting, layout)

    def _warn_of_unit_figures(self) -> None:
        for field in self.fields:
            if not isinstance(field, Field) or field.mean is None or field.std is None:
                continue
            fractions = all(0 < figure < 1 for figure in (*field.mean, *field.std))
            if fractions and all(
                self.shards.find(name, "Field")["dtype"] == "uint8" for name in names_read(field)
            ):
                check.warn(
                    f"mean={list(field.mean)} and std={list(field.std)} look like figures for values from 0 "
                    "to 1, but they apply to the stored uint8 values, from 0 to 255. Multiply both by 255."
                )


def _from_first_release(attributes: dict[str, Any]) -> dict[str, Any]:
    """0.1.0 pickled its attributes as they were."""
    state = {name.lstrip("_"): value for name, value in attributes.items()}
    raw = dict.fromkeys(state["files"], state["raw"] and (*state["raw"], 0))
    source = {"files": state["files"], "raw": raw, "sample_axis": state["sample_axis"]}
    return {**state, "version": 1, "source": source}
