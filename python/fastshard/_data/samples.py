"""A source opened as samples, without torch. Dataset and the command line are built on it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from .. import _native
from .._base import arguments as check
from .._files import reading
from .._files.formats import memory
from .._files.meaning.request import Request, to_rules
from .._files.opened import OpenedSource
from .._files.raw import RawOptions
from .._files.sources import PathLike, Source
from .._system import resources
from . import content, cutting, demands
from .fields import AnyField, Augment, Field, Info, names_read, to_augment
from .old_pickles import migrated
from .patches import Patches, Tiles
from .ranges import Range
from .structure import Fields, flatten

_PICKLE_VERSION = 2


def native_augment(augment: Augment | str | None) -> _native.Augment:
    return _native.Augment(to_augment(augment))


class Samples:
    """Takes Dataset's arguments. It pickles as paths, and opens them again when next used."""

    # The places of the fields that give NaN for all that is missing, and of those that give float64.
    _counted: Collection[int] = ()
    _widened: Collection[int] = ()

    def __init__(
        self,
        source: Source,
        fields: Fields | None = None,
        *,
        layout: str | Mapping[str, str] | None = None,
        sample_axis: int | str | None = 0,
        window: int | None = None,
        stride: int | None = None,
        patches: Tiles | Patches | None = None,
        fixed: bool = False,
        raw_dtype: Any = None,
        raw_shape: Any = None,
        raw_offset: Any = None,
        unpack: bool | Mapping[str, bool] = True,
        as_stored: bool | str | Collection[str] = False,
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
        self._fingerprint: int | None = None
        self._content: content.Record | None = None
        self._warned_of_staging = False
        self.fields: list[AnyField] = []
        self.structure = None if fields is None else flatten(fields, self.fields)
        asked = {"layout": layout, "sample_axis": sample_axis, "unpack": unpack, "as_stored": as_stored}
        raw = RawOptions(raw_dtype, raw_shape, raw_offset)
        self.source = OpenedSource.find(source, raw, self._request(fields is None, asked), storage_options)
        if fields is None:
            names = [array["name"] for array in self.shards.arrays()]
            self.structure = flatten(
                Field() if names == [""] else {name: Field(name) for name in names}, self.fields
            )
        self._layouts = self._resolve_layouts(layout)
        self._fingerprint = self.native.fingerprint
        self._content = content.record_of([self.source], in_memory=False)
        self._length = len(self.native)
        for message in self._scan_warnings:
            check.warn(message)
        self._warn_of_unit_figures()
        self.source.warn_of_doubts()
        statics = self._statics()
        self.source.require_paired([name for name in self.arrays_read() if name not in statics], statics)

    def _request(self, reads_all: bool, asked: Mapping[str, Any]) -> Request:
        return demands.request_of(
            None if reads_all else self.fields,
            self.patches,
            layout=asked["layout"],
            sample_axis=demands.to_sample_axis(asked["sample_axis"]),
            window=self.window,
            stride=self.stride,
            unpack=demands.to_unpack(asked["unpack"]),
            as_stored=to_rules(asked["as_stored"]),
        )

    def __len__(self) -> int:
        return self._length

    def __getstate__(self) -> dict[str, Any]:
        """Plain data and public classes only."""
        if (current := self.where_memory_is().with_current_rules(files=False)) is not self:
            return current.__getstate__()
        types, request = self.types, self.source.request  # In this order: opening may turn a rule off.
        return {
            "version": _PICKLE_VERSION,
            "reads_all": request.names is None,
            "layout": dict(request.layout) if isinstance(request.layout, Mapping) else request.layout,
            "sample_axis": request.sample_axis,
            "unpack": request.unpack,
            "as_stored": sorted(request.as_stored),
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
            "types": types,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrated(state)
        check.pickle_version(state["version"], _PICKLE_VERSION, "Dataset")
        self.fields = state["fields"]
        self.structure = state["structure"]
        self._layouts = state["layouts"]
        self.window = state["window"]
        self.stride = state["stride"]
        self.patches = state["patches"]
        self.fixed = state["fixed"]
        self.io = state["io"]
        self._stage = state["stage"]
        self._fingerprint = state["fingerprint"]
        self._content = state["content"]
        self._length = state["length"]
        self._warned_of_staging = False
        self.source = OpenedSource.from_plain(state["source"], self._request(state["reads_all"], state))
        self.source.predates_rules = state["version"] == 1
        if not self.source.predates_rules:
            self.types = state["types"]

    @cached_property
    def types(self) -> list[tuple[str, tuple[int, ...]]]:
        return self.native.types()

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

    @property
    def corrections(self) -> tuple[str, ...]:
        return self.source.corrections

    def hiding_missing(self) -> set[int]:
        """The places of the fields that deliver some missing values as numbers."""
        supplies = self.source.opened.supplies
        return {at for at, field in enumerate(self.fields) if demands.hides_missing(field, supplies)}

    def with_nan(self, places: Collection[int], widened: Collection[int] = ()) -> Samples:
        """The same samples, but these fields give NaN for all that is missing, and `widened` ones float64."""
        if not (places or widened):
            return self
        samples = self._unbuilt()
        samples._counted, samples._widened = places, widened
        return samples

    def with_pread(self) -> Samples:
        """It shares the files' descriptions."""
        samples = self._unbuilt()
        samples.io = "pread"
        len(samples.view)  # Opens it now.
        return samples

    def of_fields(self, places: Sequence[int]) -> Samples:
        """Some of its fields in a tuple, read as they are among the others."""
        samples = self._unbuilt()
        samples.fields = [self.fields[at] for at in places]
        samples.structure, samples._fingerprint = tuple(range(len(places))), None
        samples._counted = [new for new, at in enumerate(places) if at in self._counted]
        return samples

    def where_memory_is(self) -> Samples:
        """Itself, or new samples if a tensor has moved to other memory. Passes under way keep the old."""
        held = self.source.memory
        if all(memory.current(array) is array for arrays in held.values() for array in arrays):
            return self
        moved = {key: list(map(memory.current, arrays)) for key, arrays in held.items()}
        return self._reopened(
            OpenedSource.from_plain({**self.source.to_plain(), "memory": moved}, self.source.request)
        )

    def with_current_rules(self, *, files: bool = True) -> Samples:
        """Itself, or new samples if an array in memory that Focus or Avoid has scanned was edited since."""
        if "native" not in vars(self):
            return self
        for name in self._ruled_arrays() if files and not self.file_system.network else ():
            self.shards.require_not_edited(name)
        return self if self._scanned == self._digest_of_ruled() else self._reopened(self.source)

    def _ruled_arrays(self) -> list[str]:
        rules = demands.rules_of(self.patches)
        return list(dict.fromkeys(self.shards.find(rule.array or "", "array")["name"] for rule in rules))

    def _digest_of_ruled(self) -> list[int]:
        held = self.source.memory
        names = self._ruled_arrays() if held else ()
        return [memory.whole_digest(array) for name in names for array in held.get(name or None, ())]

    def _unbuilt(self) -> Samples:
        samples = Samples.__new__(Samples)
        built = {name for name, value in vars(Samples).items() if isinstance(value, cached_property)}
        vars(samples).update(
            {name: value for name, value in vars(self).items() if name not in built - {"stage"}}
        )
        return samples

    def _reopened(self, source: OpenedSource) -> Samples:
        samples = self._unbuilt()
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

    def _statics(self) -> list[str]:
        return [self.shards.find(name, "Field")["name"] for name in sorted(self.source.request.statics)]

    @cached_property
    def native(self) -> _native.Dataset:
        files, size = len(self.paths), self.shards.bytes
        self._scan_warnings: list[str] = []
        supplies = self.source.opened.supplies
        fields = [
            demands.native_field(field, supplies, counted=at in self._counted, widened=at in self._widened)
            for at, field in enumerate(self.fields)
        ]
        with cutting.native_cutting(
            demands.supplied_patches(self.patches, supplies), self._scan_warnings
        ) as patches:
            dataset = _native.Dataset(
                self.shards,
                fields,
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
        if self.source.predates_rules and self.corrections:  # Its patches may lie elsewhere now.
            self._fingerprint, self._length = dataset.fingerprint, len(dataset)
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
        for name in self._statics():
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
