"""What a `Writer` leaves in a folder: the names of its files, and the manifest that lists them.

One Writer makes one *part*, whose files all start with its *stem*. The parts with one prefix are a *set*.
"""

from __future__ import annotations

import dataclasses
import json
import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from .._base.errors import FormatError
from . import access

MANIFEST_SUFFIX = ".manifest.json"
UNFINISHED_SUFFIX = ".fastshard-unfinished"  # The folder in which a part is built.
READY = "ready"  # Inside that folder: a complete part that is being moved into place.
PART_SEPARATOR = ".part-"
UNNAMED = "_"  # What an only array is called beside its lengths.

_FORMAT = "fastshard-manifest"
_VERSION = 2  # It adds lengths, and is written only with them.
_MAX_BYTES = 256 << 20
_SHARD = re.compile(r"(.+)-([0-9]{5,})(?:\.([\w%]+))?\.npy", re.DOTALL)


def lengths_name(array: str | None) -> str:
    """The array that holds the length of each of its sequences."""
    return f"{array or UNNAMED}.lengths"


def prefix_of(stem: str) -> str:
    return stem.partition(PART_SEPARATOR)[0]


class ShardName(NamedTuple):
    stem: str
    number: int
    array: str | None

    def __str__(self) -> str:
        if self.array is None:
            return f"{self.stem}-{self.number:05}.npy"
        array = re.sub(r"\W", lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), self.array)
        return f"{self.stem}-{self.number:05}.{array}.npy"

    @staticmethod
    def parse(name: str) -> ShardName | None:
        match = _SHARD.fullmatch(name)
        return match and ShardName(match[1], int(match[2]), match[3] and unquote(match[3]))


@dataclasses.dataclass
class Shard:
    file: str
    rows: int
    bytes: int  # Of the whole file.
    crc32: int  # Of the bytes after the header, which is only final once the last row is written.


@dataclasses.dataclass
class Array:
    name: str | None
    dtype: str
    row_shape: list[int]
    shards: list[Shard]


@dataclasses.dataclass
class Manifest:
    parts: int | None  # How many parts the set has, if the Writer was told.
    rows: int
    arrays: list[Array]

    def shards(self) -> dict[str, Shard]:
        return {shard.file: shard for array in self.arrays for shard in array.shards}

    def divided(self) -> list[Array]:
        """Those whose rows are not the set's, which are then sequences."""
        names = {array.name for array in self.arrays}
        return [array for array in self.arrays if array.name and lengths_name(array.name) in names]

    def to_json(self) -> str:
        version = _VERSION if self.divided() else 1
        return (
            json.dumps({"format": _FORMAT, "version": version, **dataclasses.asdict(self)}, indent=1) + "\n"
        )


def _count(value: object) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError(f"expected a count, found {value!r:.40}")
    return value


def _parse_array(entry: dict[str, Any], stem: str) -> Array:
    array = Array(entry["name"], str(entry["dtype"]), [_count(n) for n in entry["row_shape"]], [])
    for number, shard in enumerate(entry["shards"]):
        # This also keeps a manifest from pointing outside its folder.
        expected = str(ShardName(stem, number, array.name))
        if shard["file"] != expected:
            raise ValueError(f"it lists {shard['file']!r:.80} in place of {expected!r}")
        array.shards.append(Shard(expected, *(_count(shard[key]) for key in ("rows", "bytes", "crc32"))))
    return array


def read_manifest(path: str, stem: str, *, has_shards: bool = True) -> Manifest | None:
    """None if the file is another program's: other JSON, or anything else with no shards beside it."""
    with access.open_file(path) as file:
        size = access.size_of(path)
        content = file.read(size if size <= _MAX_BYTES else 256)
    remedy = "restore it, or delete it to read the shards unchecked"
    try:
        if size > _MAX_BYTES:
            raise ValueError(f"it has {size} bytes and the limit is {_MAX_BYTES}")
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        if _FORMAT.encode() not in content and not has_shards:
            return None
        raise FormatError(f"{path} is damaged ({error}); {remedy}") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        return None
    if document.get("version") not in (1, _VERSION):
        raise FormatError(
            f"{path} has version {document.get('version')!r:.40} and this fastshard reads up to {_VERSION}; "
            "upgrade fastshard, or delete it to read the shards unchecked"
        )
    try:
        rows = _count(document["rows"])
        parts = None if document["parts"] is None else _count(document["parts"])
        manifest = Manifest(parts, rows, [_parse_array(entry, stem) for entry in document["arrays"]])
        whole = [array for array in manifest.arrays if array not in manifest.divided()]
        if any(sum(shard.rows for shard in array.shards) != rows for array in whole):
            raise ValueError(f"its shards do not add up to its {rows} rows")
        return manifest
    except (KeyError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FormatError(f"{path} is damaged ({reason}); {remedy}") from None
