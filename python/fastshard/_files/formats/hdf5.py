"""HDF5, and with it NetCDF-4 and MATLAB 7.3. h5py reads the metadata."""

from __future__ import annotations

import itertools
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import access
from . import cf
from .description import Description, Refused, library
from .hdf5_files import Dangling, Hdf5Files
from .hdf5_headers import Attributes
from .hdf5_storage import describe_storage, type_of_numbers
from .hdf5_virtual import describe_virtual
from .kinds import HDF5_MAGIC, kind_of_name

# NetCDF-4 stores a variable under this prefix if a dimension has its name.
_RENAMED = "_nc4_non_coord_"
_ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_OF_MATLAB = ("#refs#", "#subsystem#")
_MAX_OBJECTS = 100_000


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


class Hdf5(cf.Variables):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._h5py = library("h5py", "HDF5 and NetCDF-4")
        try:
            self._files = Hdf5Files(path)
        except OSError:
            _require_signature(path)
            raise
        self._file = self._files.root
        self._found: dict[str, Any] = {}
        self._listed: dict[Any, Attributes] = {}
        self._headers: dict[str, cf.Header | None] = {}
        self._scales: dict[str, Any] = {}
        self._scale_names: dict[Any, str] = {}
        self._longest: dict[Any, int] = {}  # By dimension.
        self._is_netcdf = kind_of_name(path) == "NetCDF" or any(
            self._h5py.h5a.exists(self._file.id, key) for key in (b"_NCProperties", b"_nc3_strict")
        )

    def close(self) -> None:
        self._files.close()

    def item(self, name: str) -> Any:
        """h5py's group or dataset, or None."""
        return self._files.get(self._file, name)

    def forget(self) -> None:
        """Closes the datasets that were looked at."""
        for known in (self._found, self._listed, self._headers):
            known.clear()

    def names(self) -> dict[str, bool]:
        return self.names_in("")

    def names_in(self, start: str) -> dict[str, bool]:
        if not isinstance(top := self.item(start), self._h5py.Group):
            return {}
        found: dict[str, Any] = {}
        pending, seen = [(start and f"{start}/", top)], {self._file.id, top.id}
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
                elif isinstance(item, self._h5py.Dataset) and self._is_variable(item.id):
                    found[prefix + key.removeprefix(_RENAMED)] = item
                if len(found) + len(seen) > _MAX_OBJECTS:
                    raise Refused(
                        f"it has over {_MAX_OBJECTS:,} groups and arrays. Name the arrays in fields"
                    )
        if dangling and not found:
            raise dangling
        items = [self._file["/"], *found.values()] if self._is_netcdf else []
        referred = cf.referred_to(self._attributes(item.id) for item in items)
        return {
            name: not item.shape or item.is_scale or posixpath.basename(name) in referred
            for name, item in found.items()
        }

    def has(self, name: str) -> bool:
        return self._find(name) is not None

    def describe(self, name: str) -> Description:
        dataset = self._find(name)
        attributes, shape = self._attributes(dataset.id), dataset.shape
        if "MATLAB_empty" in attributes or shape is None:
            raise Refused("it is empty. Leave it out")
        if "MATLAB_object_decode" in attributes:  # Its numbers only say where the object is kept.
            raise Refused("it is a MATLAB object, such as a table or a date. Save it as a numeric array")
        path, settings = self._files.path_of(dataset.id), dataset.id.get_create_plist()
        if settings.get_layout() == self._h5py.h5d.VIRTUAL:
            return describe_virtual(dataset, path)
        if self._of_netcdf(attributes) and None in (limits := dataset.maxshape):
            shape = tuple(
                shape[at] if limit else self._length(dataset, at) for at, limit in enumerate(limits)
            )
        return describe_storage(dataset, settings, path, shape)

    def header(self, name: str) -> cf.Header | None:
        if name not in self._headers:
            self._headers[name] = None
            # A scale is open already, and wrapping it in a Dataset takes as long as reading it.
            if not name or (found := self._scales.get(name)) is None or not self._is_variable(found):
                found = getattr(self._find(name), "id", None)
            if found is not None:
                netcdf = self._of_netcdf(attributes := self._attributes(found))
                self._headers[name] = cf.Header(self._dimensions(name, found), attributes, netcdf, netcdf)
        return self._headers[name]

    def attributes(self, name: str) -> Mapping[str, Any]:
        item = self.item(name) if (variable := self._find(name)) is None else variable
        return {} if item is None else Attributes(self._h5py, item.id)

    def read(self, name: str) -> NDArray[Any]:
        dataset = self._scales.get(name) or getattr(self._find(name), "id", None)
        if (
            dataset is None
            or (space := dataset.get_space()).get_simple_extent_npoints() > cf.MAX_COORDINATE_LENGTH
        ):
            raise KeyError(name)
        stored = dataset.get_type()
        numbers = (self._h5py.h5t.TypeIntegerID, self._h5py.h5t.TypeFloatID)
        if not isinstance(stored, numbers) or (shape := space.shape) is None:
            return np.empty(0)
        values = np.empty(shape, stored.dtype)
        try:
            dataset.read(self._h5py.h5s.ALL, self._h5py.h5s.ALL, values, type_of_numbers(values.dtype))
        except OSError:  # h5py lacks its filter, which the core may have.
            return super().read(name)
        return values

    def labels(self, name: str, length: int) -> list[str]:
        dataset = self._find(name)
        if dataset is None or not isinstance(dataset.id.get_type(), self._h5py.h5t.TypeStringID):
            return []
        if (dataset.shape or ())[:1] != (length,) or dataset.nbytes > length * cf.MAX_LABEL_BYTES:
            return []
        try:
            return [cf.text_of(b"".join(row)) for row in dataset[()].reshape(length, -1).tolist()]
        except OSError:
            return []

    def _of_netcdf(self, attributes: Attributes) -> bool:
        return self._is_netcdf or "_Netcdf4Dimid" in attributes or "_Netcdf4Coordinates" in attributes

    def _attributes(self, low_level: Any) -> Attributes:
        if (found := self._listed.get(low_level)) is None:
            found = self._listed[low_level] = Attributes(self._h5py, low_level)
        return found

    def _dimensions(self, name: str, low_level: Any) -> tuple[str, ...]:
        attributes = self._attributes(low_level)
        may_be_scale = "CLASS" in attributes and low_level.rank == 1  # PyTables' arrays have a CLASS too.
        if may_be_scale and (name in self._scales or cf.text_of(attributes["CLASS"]) == "DIMENSION_SCALE"):
            return (name,)
        labels = attributes.get("DIMENSION_LABELS")
        names = list(map(cf.text_of, np.ravel(labels))) if labels is not None else []
        if references := self._scale_references(low_level):
            attached = (self._scale_name(low_level, each) if each else "" for each in references)
            names = [scale or label for scale, label in itertools.zip_longest(attached, names, fillvalue="")]
        return tuple(names)

    def _scale_references(self, low_level: Any) -> list[Any]:
        """To each axis' first scale, or None. Converters from HDF4 give that one alone, or only a name."""
        listed = self._attributes(low_level).get("DIMENSION_LIST")
        if not isinstance(listed, np.ndarray) or listed.shape != (low_level.rank,):
            return []
        firsts = (each[0] if isinstance(each, np.ndarray) and len(each) else each for each in listed)
        return [each if isinstance(each, self._h5py.Reference) else None for each in firsts]

    def _scale_name(self, low_level: Any, reference: Any) -> str:
        """Finding a name searches the file, so it is done once for each scale."""
        if (scale := self._referred_id(low_level, reference)) is None:
            return ""
        if (name := self._scale_names.get(scale)) is None:
            name = cf.text_of(self._h5py.h5i.get_name(scale)).lstrip("/")
            if name and (path := self._files.path_of(low_level)) != self.path:
                name = f"{path}/{name}"  # This file may have another of that name.
            self._scale_names[scale], self._scales[name] = name, scale
        return name

    def _is_variable(self, low_level: Any) -> bool:
        attributes = self._attributes(low_level)
        return "units" in attributes or not cf.text_of(attributes.get("NAME")).startswith(_ONLY_A_DIMENSION)

    def _find(self, name: str) -> Any:
        if name not in self._found:
            group, base = posixpath.split(name)
            keys = (name, posixpath.join(group, _RENAMED + base)) if base else ()
            items = (
                self._dataset(self._scales[key]) if key in self._scales else self._files.get(self._file, key)
                for key in keys
            )
            datasets = (item for item in items if isinstance(item, self._h5py.Dataset))
            self._found[name] = next((item for item in datasets if self._is_variable(item.id)), None)
        return self._found[name]

    def _length(self, dataset: Any, axis: int) -> int:
        """An unlimited dimension is as long as its longest variable, and the others end in fill."""
        scales: Iterable[Any] = [dataset] if dataset.is_scale and axis == 0 else []
        if references := self._scale_references(dataset.id):
            scales = self._referred(dataset, filter(None, [references[axis]]))
        longest = (self._longest_along(scale) for scale in scales if scale is not None and scale.is_scale)
        return int(max([dataset.shape[axis], *longest]))

    def _dataset(self, low_level: Any) -> Any:
        return low_level and self._h5py.Dataset(low_level, readonly=True)

    def _referred_id(self, low_level: Any, reference: Any) -> Any:
        """None for one that leads nowhere, as in a variable that was copied from another file."""
        try:
            found = self._h5py.h5r.dereference(reference, low_level)
        except (KeyError, ValueError, OSError):
            return None
        return found if isinstance(found, self._h5py.h5d.DatasetID) else None

    def _referred(self, item: Any, references: Any) -> Iterator[Any]:
        return (self._dataset(self._referred_id(item.id, reference)) for reference in references)

    def _longest_along(self, scale: Any) -> int:
        if scale.id not in self._longest:
            users = scale.attrs.get("REFERENCE_LIST", ())
            found = self._referred(scale, [user for user, _ in users])
            lengths = [user.shape[at] for user, (_, at) in zip(found, users) if user is not None]
            self._longest[scale.id] = max([scale.shape[0] if self._is_variable(scale.id) else 0, *lengths])
        return self._longest[scale.id]
