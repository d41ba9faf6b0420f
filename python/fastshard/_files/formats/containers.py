"""Opening one file of any format, with errors that name it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..._base.errors import FormatError
from .. import access
from ..objects.reader import failing_with_requests
from .anndata_trees import AnnotatedHdf5, AnnotatedZarr
from .attributes import describe_attribute
from .b2nd import B2nd
from .columns.container import Table
from .declared import UNSCALED, Values
from .description import Container, Description, Refused, Series, Shape, grid_of
from .hdf5_groups import open_group
from .kinds import kind_of
from .megatron import Megatron
from .netcdf3 import Netcdf3
from .nifti import Nifti
from .safetensors import Safetensors
from .tiff import Tiff
from .torch_files import TorchFile
from .wav import Wav

_CONTAINERS: dict[str, Callable[[str], Container]] = {
    "HDF5": AnnotatedHdf5,
    "NetCDF": AnnotatedHdf5,  # By its name alone, so it is not classic.
    "HDF5 group": open_group,
    "NetCDF-3": Netcdf3,
    "Zarr": AnnotatedZarr,
    "TIFF": Tiff,
    "NIfTI": Nifti,
    "Blosc2": B2nd,
    "safetensors": Safetensors,
    "Megatron": Megatron,
    "WAV": Wav,
    "torch": TorchFile,
    "Arrow": Table,
    "Parquet": Table,
}


@contextlib.contextmanager
def naming_errors(path: str, name: str = "") -> Iterator[None]:
    """Damaged metadata makes parsers and libraries raise nearly anything. The system's own errors pass."""
    place = f"{path} (array {name!r})" if name else path
    try:
        yield
    except Refused as error:
        raise FormatError(f"{place}: {error}.") from None
    except Exception as error:
        of_system = isinstance(error, OSError) and error.errno and (error.filename or access.is_remote(path))
        if isinstance(error, ImportError) or of_system:
            raise
        cause = f"{type(error).__name__}: {error}"
        raise FormatError(f"{place}: its metadata is unreadable ({cause}). Copy the file again.") from error


@contextlib.contextmanager
def open_container(path: str) -> Iterator[Container]:
    if (kind := kind_of(path)) is None:
        raise FormatError(
            f"{path} is empty, a failed download, or not in the format of the files before it. "
            "Copy it again, or narrow the source."
        )
    with failing_with_requests():
        with naming_errors(path):
            container = _CONTAINERS[kind](path)
        with contextlib.closing(container):
            yield container


def describe(container: Container, name: str, series: Series) -> Description:
    with naming_errors(container.path, name):
        if attribute := describe_attribute(container, name):
            return attribute
        described = container.describe(name)
        numbers = [*described.shape, *described.strides, described.offset]
        if chunking := described.chunking:
            numbers += [*chunking.piece, chunking.size, *(n for each in chunking.filters for n in each[1:4])]
        if max(map(abs, numbers)) > 2**60:
            raise Refused("it describes more than 2^60 bytes. The header is damaged; write the file again")
        described.declared = container.declare(name, described, series)
    return described


class Summary(NamedTuple):
    name: str
    auxiliary: bool  # A coordinate or a scalar, which is read only if a field names it.
    problem: str = ""  # Why it is refused. The rest then says nothing.
    dtype: str = ""
    stored_dtype: str = ""
    shape: Shape = ()
    chunks: Shape | None = None
    codecs: tuple[str, ...] = ()
    big_endian: bool = False
    packed: bool = False  # Its values are scaled or masked by default.
    dimensions: tuple[str, ...] = ()
    one_sample: bool = False
    missing_chunks: int = 0  # Or shards. They read as the fill value.
    # The least and the most of a table's unequal rows. `shape` then has its rows, and the most.
    lengths: tuple[int, int] | None = None
    text: str = ""


def _missing_chunks(found: Description) -> int:
    assert found.chunking is not None
    written = len(found.chunking.table.get("offsets", found.parts))
    return math.prod(grid_of(found.shape, found.chunking.piece)) - written


def _summary(container: Container, name: str, auxiliary: bool, unpack: bool) -> Summary:
    try:
        with naming_errors(container.path, name):
            dimensions = container.dimensions(name)
        found = describe(container, name, Series(dimensions))
    except FormatError as error:
        return Summary(name, auxiliary, str(error))
    values = found.declared.values if unpack else Values()
    if values.problem:
        return Summary(name, auxiliary, f"{container.path} (array {name!r}): {values.problem}.")
    stored, packed = values.dtype or found.dtype, values.packing != UNSCALED or bool(values.missing)
    dtype = np.result_type(stored, "float32").name if packed else stored
    summary = Summary(name, auxiliary, "", dtype, stored, found.shape)._replace(
        big_endian=found.big_endian, packed=packed, one_sample=found.one_sample, dimensions=dimensions
    )
    if (lengths := found.lengths) is not None:
        span = (int(lengths.min()), int(lengths.max())) if len(lengths) else (0, 0)
        summary = summary._replace(
            shape=(len(lengths), span[1], *found.shape[1:]), lengths=span, text=found.text
        )
    if found.runs and found.chunking:
        return summary._replace(codecs=(found.chunking.filters[0].codec,))
    chunked = [each for each in (found.sparse[1:] if found.sparse else [found]) if each.chunking]
    codecs = [each.codec for each in chunked[0].chunking.filters] if chunked and chunked[0].chunking else []
    return summary._replace(
        chunks=found.chunking.chunk if found.chunking and not found.sparse else None,
        codecs=(*["CSR"] * bool(found.sparse), *codecs),
        missing_chunks=sum(map(_missing_chunks, chunked)),
    )


def list_arrays(path: str, *, unpack: bool = True) -> list[Summary]:
    with open_container(path) as container:
        with naming_errors(path):
            names = container.names()
        return [_summary(container, name, auxiliary, unpack) for name, auxiliary in names.items()]
