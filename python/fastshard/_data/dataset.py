"""The map-style dataset."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch

from .._base import arguments as check
from .._base.assignment import refuse_idle_assignment
from .._files.sources import PathLike, Source
from . import edits
from .columns import own_order
from .following import Following
from .frozen import note_frozen
from .grids import WorldGrid
from .holders import Numbered
from .patches import Patches, Tiles
from .roles import with_roles
from .samples import Samples
from .sequences import Sequences
from .structure import Fields, nest, single
from .text import with_text
from .touched import FEW, Touched
from .visits import Visit, current_pass, find_visit

_NOT_PICKLED = ("_samples", "_followed_in", "_touched")


class StoredArray(NamedTuple):
    name: str  # Empty for a source's only, unnamed array.
    dtype: str
    shape: tuple[int | None, ...]  # All files' rows, and then a row's shape, with None where they differ.
    chunks: tuple[int, ...] | None


def to_item(arrays: Sequence[Any], samples: Samples, *, several: bool) -> Any:
    """What indexing gives, of a batch's arrays. Info("longest") stays an int."""
    arrays = arrays if several else single(samples.fields, arrays)
    tensors: list[Any] = [array if type(array) is int else torch.from_numpy(array) for array in arrays]
    tensors = [
        each.view(torch.bfloat16) if dtype == "bfloat16" else each
        for each, (dtype, _) in zip(tensors, samples.types)
    ]
    tensors = tensors if several else with_roles(tensors, samples.roles)
    return nest(samples.structure, with_text(tensors, samples.roles) if samples.has_text else tensors)


def is_index_list(index: Any) -> bool:
    return isinstance(index, (list, range)) or getattr(index, "ndim", 0) == 1


class Dataset(Numbered, Following):
    """What is stored, and how a row becomes a sample. It is a map-style dataset, and pickles as paths.

    `dataset[i]` is never augmented. Outside a loader, its patches and drawn steps are those of seed 0 and
    epoch 0.

    Args:
        source: A file, folder, glob, array or list of them; or a dict of those, naming row-aligned arrays.
            A table's columns are named arrays, and it may be a datasets.Dataset or a pyarrow.Table. Files
            may be objects, at s3://, gs://, az:// or https:// addresses. A file that two patterns name is
            read twice, with a warning. An array in memory is shared, and pickled by value.
        fields: The sample's shape. None gives the stored row (a dict for named arrays), a Field or Index a
            tensor, a sequence a tuple, and a dict a dict. They nest up to 16 deep.
        layout: The stored axes of a row, such as "HWC"; a dict for named arrays, or one string for all with
            that many axes. By default the last two are H and W, and C is the first of three or more. A row
            of one axis has only C. A layout that ends in "CC" reads two stored axes as one of channels, in
            any format but NumPy's.
        sample_axis: The axis that counts rows, by number or name. None makes each file one sample, and a
            single array beside N files then has N rows. A dict gives each array its own, and 0 to the
            others. A number is a place in the first array's first file, to which the others are matched.
            With a name, arrays whose axes have none have their rows first.
        window: Makes a sample of this many consecutive rows. Windows cross no file's end, or with
            `sequences` no boundary.
        stride: Rows from one window's start to the next; 1 by default.
        sequences: Divides the rows into episodes or documents. Each is a sample, or holds windows.
        patches: Tiles or Patches. Each row is then a scene, of any size, and each sample a patch of one.
        fixed: Patches, drawn steps and Info("seed") are those of `dataset[i]` for every seed and epoch. The
            loader's `augment` still varies.
        raw_dtype: The type of headerless files, or of untyped arrays such as bfloat16 saved as V2. A folder
            then leaves out documents, scripts and indexes, and what remains must share one suffix. A file
            with an .npy header is still read by that, and one that is only named .npy is headerless. It
            must agree with a Megatron or llm.c header, and makes a WAV file's frames rows.
        raw_shape: The shape of a row in headerless files. Each must hold a whole number of rows.
        raw_offset: The bytes to skip at the start of each headerless file. 0 reads a token file's header
            too. These three may be dicts by array.
        unpack: False gives the stored values, unscaled and unmasked. It may be a dict by array.
        as_stored: The rules for what files declare that are to be off: any of "dims", "grid", "time",
            "units" and "names", or True for all.
        grid: The array in whose pixels patches, crops, `scenes` and Info("place") count. The others give
            the same ground, and are placed by their affine, even coordinates or OME-Zarr's scale and
            translation, or else by equal extents. One whose pixels lie between the grid's is resampled, and
            a stacked or resized patch equals that part of the whole scene. Focus and Avoid may name any of
            them: a pixel of the grid holds a value if any finer one in it does. `take` counts in a field's
            own pixels. Sequences, and a crop as a fraction, are refused.
        hop: With `grid`, a signal's samples from one frame to the next, by array, as in {"mel": 256}. It
            must fit each file to within a frame. Without it, lengths that divide evenly decide, or else the
            only number that fits.
        spacing: The distance between the samples' voxels, along each axis after `orient`, or one for all:
            in millimetres for NIfTI, micrometres for OME and ImageJ, a map's own units, and metres for
            coordinates. It is that of `grid`, or else of the first array that declares one, and the others
            get the same voxels. The first voxel keeps its centre, and n voxels become round((n - 1) * old /
            new + 1).
        orient: Where the axes of volumes point, as in "RAS". It only flips and exchanges axes, and needs an
            affine. Info("matrix") then leads to a file's own voxels, in this order of axes.
        select: The coordinates to keep along each dimension, as for xarray's `sel` of all files joined. A
            slice runs as the first file's coordinate does, and its step counts entries across files. A list
            cannot go back to an earlier file, and a date in it is its period's start. Date objects and
            durations ("6h", a timedelta) are instants. Numbers count in the first file's units. A dimension
            without a coordinate goes by position. Directions, units, types and categories follow the first
            file even if it falls outside, so that splits agree.
        io: "mmap", "pread", or "auto" to choose by file system and size.
        stage: A node-local folder to cache the files in, or "auto" for the scheduler's.
        storage_options: The settings of an object store, as text, numbers, timedeltas or dicts. A pickle
            holds none that is secret. The keys are those of obstore's S3Config, GCSConfig or AzureConfig,
            but for Fabric's token service, and these. From s3fs: anon, key, secret, token, profile,
            endpoint_url, use_ssl, requester_pays, client_kwargs, s3_additional_kwargs, and in config_kwargs
            the addressing style, signature version, timeouts and proxy. From gcsfs: token ("anon",
            "google_default", "cloud", a file, a dict or an access token), project, requester_pays,
            endpoint_url. From adlfs: anon, connection_string, sas_token, account_host, and credential as
            text. For web servers: headers. For all: client_options, which is obstore's ClientConfig and
            needs no allow_http, and retry_config, with max_retries (8), and in seconds retry_timeout (180),
            init_backoff (0.1) and max_backoff (15). fsspec's options for caching are ignored, and a
            credential_provider function is refused.
    """

    __module__ = "fastshard"
    _fetched: int | None = 0  # By index; None once that has had its warning.
    _touched: Touched | None = None

    def __init__(
        self,
        source: Source,
        fields: Fields | None = None,
        *,
        layout: str | Mapping[str, str] | None = None,
        sample_axis: int | str | Mapping[str, int | str] | None = 0,
        window: int | None = None,
        stride: int | None = None,
        sequences: Sequences | None = None,
        patches: Tiles | Patches | None = None,
        fixed: bool = False,
        raw_dtype: Any = None,
        raw_shape: int | Sequence[int] | Mapping[str, int | Sequence[int]] | None = None,
        raw_offset: int | Mapping[str, int] | None = None,
        unpack: bool | Mapping[str, bool] = True,
        as_stored: bool | str | Collection[str] = False,
        grid: str | None = None,
        hop: Mapping[str, int] | None = None,
        spacing: float | Sequence[float] | None = None,
        orient: str | None = None,
        select: Mapping[str, Any] | None = None,
        io: str = "auto",
        stage: PathLike | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._samples = Samples(
            source,
            fields,
            layout=layout,
            sample_axis=sample_axis,
            window=window,
            stride=stride,
            sequences=sequences,
            patches=patches,
            fixed=fixed,
            raw_dtype=raw_dtype,
            raw_shape=raw_shape,
            raw_offset=raw_offset,
            unpack=unpack,
            as_stored=as_stored,
            grid=grid,
            hop=hop,
            spacing=spacing,
            orient=orient,
            select=select,
            io=io,
            stage=stage,
            storage_options=storage_options,
        )
        for dtype, _ in self._samples.types:
            if not hasattr(torch, dtype):
                raise ValueError(
                    f"torch {torch.__version__} has no {dtype} tensors. Ask for another type, as in "
                    "fields=Field(dtype=torch.int64)."
                )

    def __getstate__(self) -> dict[str, Any]:
        others = {name: value for name, value in vars(self).copy().items() if name not in _NOT_PICKLED}
        return {**others, "_pickled_samples": edits.after_edits(self._samples).__getstate__()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        len(self._samples)  # Refuses a later version now.

    def __setattr__(self, name: str, value: Any) -> None:
        refuse_idle_assignment(self, name)
        super().__setattr__(name, value)

    def __copy__(self) -> Dataset:
        """Shares the open files."""
        copy = type(self).__new__(type(self))
        vars(copy).update(vars(self))
        return copy

    @cached_property
    def _samples(self) -> Samples:
        """After unpickling. A subclass's own __setstate__ may not call ours."""
        if "_pickled_samples" not in vars(self):
            raise AttributeError(f"{type(self).__name__}.__init__ must call super().__init__(source, ...).")
        samples = Samples.__new__(Samples)
        samples.__setstate__(vars(self)["_pickled_samples"])
        return samples

    def _follow_moves(self) -> None:
        samples = self._samples
        if samples.tensors and (moved := edits.after_moves(samples)) is not samples:
            self._samples = moved  # Only then, or it could undo what another thread has found.

    def _follow_quickly(self) -> None:
        if len(self._samples.tensors) <= FEW:
            self._follow_moves()

    def _follow_touched(self, indices: Sequence[int], visit: Visit | None) -> Samples:
        """In place of `_follow_quickly`, among many tensors."""
        touched = self._touched
        if touched is None or touched.samples is not self._samples or touched.have_moved(indices, visit):
            self._follow_edits()  # Touched may open them again, and must then find the same patches.
            self._touched = Touched(self._samples)
        return self._samples

    def _follow_edits(self) -> None:
        self._samples, self._touched = edits.after_edits(self._samples), None
        edits.refuse_edited_files(self._samples)

    @property
    def files(self) -> list[str] | dict[str, list[str]]:
        """The paths in reading order; a dict of them for named sources. Info("place") counts these."""
        files = self._samples.files
        return (
            list(files[None]) if None in files else {str(name): list(paths) for name, paths in files.items()}
        )

    @property
    def classes(self) -> list[str]:
        """The names of the folders that Info("folder") numbers."""
        return list(self._samples.classes)

    @property
    def arrays(self) -> list[StoredArray]:
        """The source's readable arrays, whether or not a field reads them; of variables, those named.

        Each has a `name`, `dtype`, `shape` (all its rows first, and None where files differ) and `chunks`.
        """
        return [
            StoredArray(array["name"], array["dtype"], array["shape"], array["chunks"])
            for array in self._samples.shards.arrays()
            if not array["problem"]
        ]

    @property
    def categories(self) -> dict[str, list[Any]]:
        """For each categorical array that is read, what its codes 0, 1, 2 and so on stand for."""
        return {name: list(each) for name, each in self._samples.source.opened.categories.items()}

    @property
    def scenes(self) -> list[tuple[int, ...]] | None:
        """Each scene's extents along the cut axes, in stored order. None without patches."""
        return self._samples.scenes

    @property
    def grids(self) -> Sequence[WorldGrid | None]:
        """Each scene's `affine`, `crs` and `shape`, as `stitch` yields it. None if its file declares none.

        A map also has rasterio's `transform`. `crs` is an EPSG code or WKT, or None for a CF grid mapping
        that has only parameters, and without rasterio for a GeoTIFF that has no code.
        """
        return self._samples.grids

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int | Sequence[int]) -> Any:
        """A sample, or for a list of indices those samples stacked, as in NumPy."""
        self._follow()
        samples, several = self._samples, is_index_list(index)
        given = check.plain(index) if several else [index]
        indices = [check.integer(each, "A dataset's index") for each in given]
        visit = find_visit(self, len(samples), indices, index) if samples.follows_visit else None
        if samples.drawn and (visit is None or visit.during is None):
            count, what = 0 if visit else len(indices), f"dataset[i] gives the same {samples.drawn}"
            note_frozen(self, count, len(samples), what, "give the Dataset fixed=True")
        if len(samples.tensors) > FEW and current_pass() is None:
            samples = self._follow_touched(indices, visit)
        arrays = samples.read(indices) if visit is None else visit.read(samples.assembler, samples, indices)
        samples.warn_if_staging_failed()
        return to_item(arrays, samples, several=several)

    def _numbers(self, holders: tuple[int, ...]) -> int:
        return (
            len(self._samples.native) if own_order(self._samples.source) is not None else len(self._samples)
        )

    def __repr__(self) -> str:
        samples = self._samples
        outputs = ", ".join(f"{dtype}{list(shape)}" for dtype, shape in samples.types)
        return (
            f"<{type(self).__name__} of {len(samples):,} samples in {len(samples.paths):,} files: {outputs}>"
        )
