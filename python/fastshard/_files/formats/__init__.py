"""Array formats other than NumPy's. A module for each reduces a file's metadata to a description, and the
core fetches and decodes the elements."""

from . import picture_decoders as picture_decoders  # It registers itself with the core.
from .containers import Summary, list_arrays
from .kinds import is_zarr, kind_of, kind_of_name
from .memory import is_array

__all__ = ["Summary", "is_array", "is_zarr", "kind_of", "kind_of_name", "list_arrays"]
