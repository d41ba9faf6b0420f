"""HDF5, and with it NetCDF-4 and MATLAB 7.3. h5py reads the metadata."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator
from typing import Any

from .. import access
from . import cf
from .description import Container, Description, Refused, library
from .hdf5_files import Dangling, Hdf5Files
from .hdf5_storage import describe_storage
from .hdf5_virtual import describe_virtual
from .kinds import HDF5_MAGIC, kind_of_name

# NetCDF-4 stores a variable under this prefix if a dimension has its name.
_RENAMED = "_nc4_non_coord_"
_OF_MATLAB = ("#refs#", "#subsystem#")
_MAX_OBJECTS = 100_000


def _attributes(item: Any, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: item.attrs[key] for key in keys if key in item.attrs}


def _require_signature(path: str) -> None:
    """It is at the start, or after a user block of 512 bytes times a power of two."""
    with access.open_file(path) as file:
        start, offset, size = file.read(10), 0, access.size_of(path)
        while offset < size:
            if access.read_at(file, offset, len(HDF5_MAGIC)) == HDF5_MAGIC:
                return
            offset = 2 * offset or 512
    if start != b"MATLAB 7.3" and (start.startswith(b"MATLAB") or path.lower().endswith(".mat")):
        raise Refused(
            "it is a MATLAB file from before version 7.3, or one of Octave's. Save it again in MATLAB with "
            "-v7.3, or pass the arrays from scipy.io.loadmat"
        )
    if start.startswith(b"\x0e\x03\x13\x01"):
        raise Refused("it is an HDF4 file. Convert it with h4toh5")
    if start.startswith(b"\x1f\x8b"):
        raise Refused("it is a gzip file. Unpack it")
    raise Refused("it has no HDF5 or NetCDF signature. Check what wrote it, or copy the file again")


class Hdf5(Container):
    def __init__(self, path: str, *, unpack: bool) -> None:
        super().__init__(path)
        _require_signature(path)
        self._h5py = library("h5py", "HDF5 and NetCDF-4")
        self._files = Hdf5Files(path)
        self._file = self._files.root
        self._unpack = unpack
        self._longest: dict[Any, int] = {}  # By dimension.
        marked = any(key in self._file.attrs for key in ("_NCProperties", "_nc3_strict"))
        self._is_netcdf = marked or kind_of_name(path) == "NetCDF"

    def close(self) -> None:
        self._files.close()

    def names(self) -> dict[str, bool]:
        found: dict[str, Any] = {}
        pending, seen = [("", self._file)], {self._file.id}
        dangling = None
        while pending:
            prefix, group = pending.pop(0)
            for key in group:
                if isinstance(key, bytes):  # It is not UTF-8, so no field could name it.
                    continue
                try:
                    item = self._files.get(group, key)
                except Dangling as error:
                    item, dangling = None, error
                if isinstance(item, self._h5py.Group) and item.id not in seen and key not in _OF_MATLAB:
                    seen.add(item.id)
                    pending.append((f"{prefix}{key}/", item))
                elif self._is_variable(item):
                    found[prefix + key.removeprefix(_RENAMED)] = item
                if len(found) + len(seen) > _MAX_OBJECTS:
                    raise Refused(
                        f"it has over {_MAX_OBJECTS:,} groups and arrays. Name the arrays in fields"
                    )
        if dangling and not found:
            raise dangling
        items = [self._file, *found.values()] if self._is_netcdf else []
        referred = cf.referred_to(_attributes(item, cf.REFERRING_ATTRIBUTES) for item in items)
        return {
            name: not item.shape or item.is_scale or posixpath.basename(name) in referred
            for name, item in found.items()
        }

    def has(self, name: str) -> bool:
        return self._find(name) is not None

    def describe(self, name: str) -> Description:
        dataset = self._find(name)
        if "MATLAB_empty" in dataset.attrs or dataset.shape is None:
            raise Refused("it is empty. Leave it out")
        if "MATLAB_object_decode" in dataset.attrs:  # Its numbers only say where the object is kept.
            raise Refused("it is a MATLAB object, such as a table or a date. Save it as a numeric array")
        path = self._files.path_of(dataset)
        netcdf = self._is_netcdf or any(
            key in dataset.attrs for key in ("_Netcdf4Dimid", "_Netcdf4Coordinates")
        )
        shape = (
            tuple(self._length(dataset, axis) for axis in range(dataset.ndim)) if netcdf else dataset.shape
        )
        if dataset.is_virtual:
            described = describe_virtual(dataset, path)
        else:
            described = describe_storage(dataset, path, shape)
        if netcdf and self._unpack:
            cf.apply(described, _attributes(dataset, cf.PACKING_ATTRIBUTES))
        return described

    def _is_variable(self, item: Any) -> bool:
        return isinstance(item, self._h5py.Dataset) and not cf.text_of(item.attrs.get("NAME")).startswith(
            "This is a netCDF dimension but not a netCDF variable"
        )

    def _find(self, name: str) -> Any:
        group, base = posixpath.split(name)
        items = (
            self._files.get(self._file, key) for key in (name, posixpath.join(group, _RENAMED + base)) if base
        )
        return next((item for item in items if self._is_variable(item)), None)

    def _length(self, dataset: Any, axis: int) -> int:
        """An unlimited dimension is as long as its longest variable, and the others end in fill."""
        lengths = [dataset.shape[axis]]
        if dataset.maxshape[axis] is None:
            scales: Iterable[Any] = [dataset] if dataset.is_scale and axis == 0 else []
            if "DIMENSION_LIST" in dataset.attrs:
                scales = self._referred(dataset, dataset.attrs["DIMENSION_LIST"][axis][:1])
            lengths += (
                self._longest_along(scale) for scale in scales if scale is not None and scale.is_scale
            )
        return int(max(lengths))

    def _referred(self, item: Any, references: Any) -> Iterator[Any]:
        """None for one that leads nowhere, as in a variable that was copied from another file."""
        file = item.file
        for reference in references:
            try:
                found = file[reference]
            except (KeyError, ValueError, OSError):
                found = None
            yield found if isinstance(found, self._h5py.Dataset) else None

    def _longest_along(self, scale: Any) -> int:
        if scale.id not in self._longest:
            users = scale.attrs.get("REFERENCE_LIST", ())
            found = self._referred(scale, [user for user, _ in users])
            lengths = [user.shape[at] for user, (_, at) in zip(found, users) if user is not None]
            self._longest[scale.id] = max([scale.shape[0] if self._is_variable(scale) else 0, *lengths])
        return self._longest[scale.id]
