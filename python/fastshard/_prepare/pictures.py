"""Single pictures, as the command line examines them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

from .. import _native
from .._base.errors import FormatError
from .._files import access
from .._files.formats import Summary


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{path}: {error}.") from None


def summarise_picture(path: str) -> Summary:
    with access.open_file(path) as file, _naming(path):
        kind, dtype, shape = _native.picture_header(
            functools.partial(access.read_at, file), access.size_of(path)
        )
    return Summary("", False, "", dtype, dtype, shape, codecs=(kind,), one_sample=True)


def check_picture(path: str) -> None:
    """Decodes all of it."""
    with access.open_file(path) as file, _naming(path):
        _native.decode_picture(file.read())
