"""The groups of an HDF5 file, each as a file of its own. A dataset is then a file of one unnamed array."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import access
from .anndata_trees import AnnotatedHdf5
from .declared import Declared
from .description import Chunking, Container, Description, Series, Shape, dense_strides, grid_of, library
from .hdf5 import Hdf5

_OF_HDF5 = (KeyError, OSError, ValueError, RuntimeError, OverflowError)  # Describing it will then tell.


class Group(Container):
    def __init__(self, path: str, file: Hdf5, name: str) -> None:
        super().__init__(path)
        self._file, self._name = file, name

    def inner(self, name: str) -> str:
        return f"{self._name}/{name}" if name else self._name

    def names(self) -> dict[str, bool]:
        if self._file.has(self._name):
            return {"": False}
        start = len(self._name) + 1
        return {name[start:]: is_auxiliary for name, is_auxiliary in self._file.names_in(self._name).items()}

    def has(self, name: str) -> bool:
        return self._file.has(self.inner(name))

    def describe(self, name: str) -> Description:
        return self._file.describe(self.inner(name))

    def dimensions(self, name: str) -> tuple[str, ...]:
        return self._file.dimensions(self.inner(name))

    def declare(self, name: str, described: Description, series: Series) -> Declared:
        return self._file.declare(self.inner(name), described, series)

    def attributes(self, name: str) -> Mapping[str, Any]:
        return self._file.attributes(self.inner(name))

    def close(self) -> None:
        self._file.close()


def open_group(path: str) -> Group:
    split = access.split_group(path)
    assert split is not None
    return Group(path, AnnotatedHdf5(split[0]), split[1])


class _Model(NamedTuple):
    described: Description
    stored_type: Any
    filters: list[Any]


def _filters_of(settings: Any) -> list[Any]:
    return [settings.get_filter(number) for number in range(settings.get_nfilters())]


class Lookalikes:
    """Most groups hold bare datasets that differ only in their place and length. Asking HDF5 for just that is
    several times as fast as describing them. Whatever is at all unusual is left to that."""

    def __init__(self, file: Hdf5) -> None:
        h5py = self._h5py = library("h5py", "HDF5")
        self._path, self._root = file.path, file.item("").id
        self._number = self._root.fileno
        self._has_user_block = h5py.h5i.get_file_id(self._root).get_create_plist().get_userblock() > 0
        self._links = h5py.h5p.create(h5py.h5p.LINK_ACCESS)
        # Else HDF5 would look for the target of an external link in the very Python file that it reads.
        self._links.set_elink_fapl(h5py.h5p.create(h5py.h5p.FILE_ACCESS))
        self._models: dict[str, _Model] = {}

    def _bare(self, inner: str) -> Any:
        found = self._h5py.h5o.open(self._root, inner.encode(), self._links)
        is_here = isinstance(found, self._h5py.h5d.DatasetID) and found.fileno == self._number
        return found if is_here and not self._h5py.h5a.get_num_attrs(found) else None

    def learn(self, name: str, inner: str, described: Description) -> None:
        if name in self._models or described.memory is not None or described.parts or self._has_user_block:
            return
        with contextlib.suppress(*_OF_HDF5):
            if described.path == self._path and (found := self._bare(inner)):
                settings = found.get_create_plist()
                if settings.get_layout() == self._h5py.h5d.CHUNKED or not described.chunking:
                    self._models[name] = _Model(described, found.get_type(), _filters_of(settings))

    def describe(self, name: str, inner: str) -> Description | None:
        with contextlib.suppress(*_OF_HDF5):
            model = self._models.get(name)
            if model and (found := self._bare(inner)) and found.get_type().equal(model.stored_type):
                return self._like(model, found)
        return None

    def _like(self, model: _Model, found: Any) -> Description | None:
        space, described = found.get_space(), Description(**vars(model.described))
        shape, item_size = space.get_simple_extent_dims(), described.strides[-1]
        if not shape or len(shape) != len(described.shape) or 0 in shape:
            return None
        if described.chunking is None:
            described.offset, dense = found.get_offset(), shape
            if described.offset is None:
                return None
        else:
            is_regular = self._h5py.h5s.UNLIMITED not in space.get_simple_extent_dims(True)[1:]
            if not is_regular or not (chunking := self._chunking(model, found, shape)):
                return None
            described.chunking, dense = chunking, chunking.chunk
        described.shape, described.strides = shape, dense_strides(dense, item_size)
        return described

    def _chunking(self, model: _Model, found: Any, shape: Shape) -> Chunking | None:
        """If all chunks are written, come in order, and went through all filters."""
        assert model.described.chunking is not None
        settings = found.get_create_plist()
        if settings.get_layout() != self._h5py.h5d.CHUNKED or _filters_of(settings) != model.filters:
            return None
        chunk = settings.get_chunk()
        listed: list[Any] = []
        found.chunk_iter(listed.append)
        if len(listed) != math.prod(grid_of(shape, chunk)):
            return None
        places, skipped, offsets, sizes = zip(*listed)
        size = math.prod(chunk) * model.described.strides[-1]
        grid = itertools.product(*(range(0, extent, step) for extent, step in zip(shape, chunk)))
        if places != tuple(grid) or any(skipped) or max(sizes) >= 2**32 or (model.filters and size in sizes):
            return None
        table: dict[str, Any] = {"offsets": np.array(offsets, np.int64), "sizes": np.array(sizes, np.uint32)}
        return Chunking(chunk, chunk, model.described.chunking.filters, size, table=table)
