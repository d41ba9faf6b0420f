"""The groups of an HDF5 file, each as a file of its own. A dataset is then a file of one unnamed array."""

from __future__ import annotations

from typing import Any

from .. import access
from .anndata_trees import AnnotatedHdf5
from .declared import Declared
from .description import Container, Description, Series, dense_strides, library
from .hdf5 import Hdf5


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

    def close(self) -> None:
        self._file.close()


def open_group(path: str) -> Group:
    split = access.split_group(path)
    assert split is not None
    return Group(path, AnnotatedHdf5(split[0]), split[1])


class Lookalikes:
    """Most groups hold bare, contiguous datasets that differ only in their place and length. Asking HDF5 for
    just that is several times as fast as describing them."""

    def __init__(self, file: Hdf5) -> None:
        h5py = self._h5py = library("h5py", "HDF5")
        self._path, self._root = file.path, file.item("").id
        self._number = self._root.fileno
        self._links = h5py.h5p.create(h5py.h5p.LINK_ACCESS)
        # Else HDF5 would look for the target of an external link in the very Python file that it reads.
        self._links.set_elink_fapl(h5py.h5p.create(h5py.h5p.FILE_ACCESS))
        self._models: dict[str, tuple[Any, Description]] = {}

    def _bare(self, inner: str) -> Any:
        try:
            found = self._h5py.h5o.open(self._root, inner.encode(), self._links)
        except (KeyError, OSError, ValueError, RuntimeError):  # Describing it will tell.
            return None
        is_here = isinstance(found, self._h5py.h5d.DatasetID) and found.fileno == self._number
        return found if is_here and not self._h5py.h5a.get_num_attrs(found) else None

    def learn(self, name: str, inner: str, described: Description) -> None:
        is_plain = described.chunking is None and described.memory is None and described.path == self._path
        if is_plain and name not in self._models and (found := self._bare(inner)):
            self._models[name] = found.get_type(), described

    def describe(self, name: str, inner: str) -> Description | None:
        if name not in self._models or (found := self._bare(inner)) is None:
            return None
        stored, model = self._models[name]
        if (offset := found.get_offset()) is None or not found.get_type().equal(stored):
            return None
        shape = found.get_space().get_simple_extent_dims()
        if not shape or len(shape) != len(model.shape) or not found.get_storage_size():
            return None
        described = Description(**vars(model))
        described.shape, described.offset = shape, offset
        if shape[1:] != model.shape[1:]:
            described.strides = dense_strides(shape, model.strides[-1])
        return described
