"""HDF5, and with it NetCDF-4 and MATLAB 7.3. h5py reads the metadata."""

from __future__ import annotations

import contextlib
import posixpath
from typing import Any

from .. import access
from . import cf
from .description import Container, Description, Refused, library
from .hdf5_storage import describe_storage, open_hdf5
from .hdf5_virtual import describe_virtual
from .kinds import kind_of_name

# NetCDF-4 stores a variable under this prefix if a dimension has its name.
_RENAMED = "_nc4_non_coord_"
_MAX_OBJECTS = 100_000


def _attributes(item: Any, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: item.attrs[key] for key in keys if key in item.attrs}


class Hdf5(Container):
    def __init__(self, path: str, *, unpack: bool) -> None:
        super().__init__(path)
        with access.open_file(path) as file:
            if (start := file.read(10)).startswith(b"MATLAB") and start != b"MATLAB 7.3":
                raise Refused("it is a MATLAB file from before version 7.3. Save it again with -v7.3")
            if start.startswith(b"\x0e\x03\x13\x01"):
                raise Refused("it is an HDF4 file. Convert it with h4toh5")
        self._h5py = library("h5py", "HDF5 and NetCDF-4")
        self._closing = contextlib.ExitStack()
        self._file = self._closing.enter_context(open_hdf5(path))
        self._unpack = unpack
        self._longest: dict[Any, int] = {}  # By dimension.
        marked = any(key in self._file.attrs for key in ("_NCProperties", "_nc3_strict"))
        self._is_netcdf = marked or kind_of_name(path) == "NetCDF"

    def close(self) -> None:
        self._closing.close()

    def names(self) -> dict[str, bool]:
        found: dict[str, Any] = {}
        pending, seen = [("", self._file)], {self._file.id}
        while pending:
            prefix, group = pending.pop(0)
            for key in group:
                item = self._get(group, key)  # None for a dangling link.
                if isinstance(item, self._h5py.Group) and item.id not in seen and key != "#refs#":
                    seen.add(item.id)
                    pending.append((f"{prefix}{key}/", item))
                elif self._is_variable(item):
                    found[prefix + key.removeprefix(_RENAMED)] = item
                if len(found) + len(seen) > _MAX_OBJECTS:
                    raise Refused(
                        f"it has over {_MAX_OBJECTS:,} groups and arrays. Name the arrays in fields"
                    )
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
        # Behind an external link, offsets are into the other file.
        path = self.path if dataset.file == self._file else dataset.file.filename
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

    def _get(self, group: Any, path: str) -> Any:
        """Given a Python file, HDF5 would look for an external link's target in that same file."""
        if access.is_remote(self.path):
            self._refuse_external_links(group, path, 0)
        return group.get(path)

    def _refuse_external_links(self, group: Any, path: str, depth: int) -> None:
        group = self._file if path.startswith("/") else group
        for part in filter(None, path.split("/")):
            if not isinstance(group, self._h5py.Group) or depth > 16:
                return
            link = None if part == "." else group.get(part, getlink=True)
            if isinstance(link, self._h5py.ExternalLink):
                raise Refused(
                    f"{part!r} is a link to {link.filename}, which is not followed in an object store. Open "
                    "that file itself, or name the other arrays in fields"
                )
            if isinstance(link, self._h5py.SoftLink):
                self._refuse_external_links(group, link.path, depth + 1)
            group = group.get(part)

    def _is_variable(self, item: Any) -> bool:
        return isinstance(item, self._h5py.Dataset) and not cf.text_of(item.attrs.get("NAME")).startswith(
            "This is a netCDF dimension but not a netCDF variable"
        )

    def _find(self, name: str) -> Any:
        group, base = posixpath.split(name)
        items = (self._get(self._file, key) for key in (name, posixpath.join(group, _RENAMED + base)) if base)
        return next((item for item in items if self._is_variable(item)), None)

    def _length(self, dataset: Any, axis: int) -> int:
        """An unlimited dimension is as long as its longest variable, and the others end in fill."""
        lengths = [dataset.shape[axis]]
        if dataset.maxshape[axis] is None:
            scales = [dataset] if dataset.is_scale and axis == 0 else []
            if "DIMENSION_LIST" in dataset.attrs:
                scales = [dataset.file[reference] for reference in dataset.attrs["DIMENSION_LIST"][axis][:1]]
            lengths += map(self._longest_along, scales)
        return int(max(lengths))

    def _longest_along(self, scale: Any) -> int:
        if scale.id not in self._longest:
            file, users = scale.file, scale.attrs.get("REFERENCE_LIST", ())
            own = scale.shape[0] if self._is_variable(scale) else 0
            self._longest[scale.id] = max([own, *(file[user].shape[at] for user, at in users)])
        return self._longest[scale.id]
