import builtins
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypedDict

from numpy.typing import ArrayLike, NDArray

# Type, big-endian, row shape, and bytes to skip; None for those if every file must have a header.
_Raw = tuple[str, bool, tuple[int, ...] | None, int | None, bool]
_Type = tuple[str, tuple[int, ...]]
_Sides = tuple[list[int], str]  # Extents, and their letters if they have any.
_Rule = tuple[str, list[float], float, int | None]  # Array, values, share and channel.

class FileArray(TypedDict):
    name: str
    dtype: str
    problem: str
    shape: tuple[int, ...]
    big_endian: bool
    fortran_order: bool
    offset: int
    compressed: bool
    dates: str
    warning: str

class StoredArray(TypedDict):
    name: str
    dtype: str
    row_shape: tuple[int, ...]
    shape: tuple[int | None, ...]
    rows: int
    problem: str
    uneven: str
    dates: str
    interleaved: bool
    chunked: bool
    in_memory: bool
    chunks: tuple[int, ...] | None
    compressed: bool

class StageProgress(TypedDict):
    files: int
    staged_files: int
    staged_bytes: int
    copied_bytes: int
    finished: bool
    problem: str

class Description(TypedDict):
    instruction_set: str
    executor: str
    threads: int
    memory: str
    queue: int
    batch_bytes: int
    read_bytes: int
    needed_bytes: int
    random: bool
    read_group_samples: int
    read_groups: int
    row_bytes: list[int]
    scalar_work: list[str]

def instruction_sets() -> list[str]: ...
def describe_file(
    path: bytes, raw: _Raw | None = None, objects: ObjectList | None = None
) -> list[FileArray]: ...
def has_fast_crc32() -> bool: ...
def crc32(data: bytes | memoryview, crc: int) -> int: ...
def summarise(
    collection: Collection,
    fields: Sequence[tuple[float, bool]],
    threads: int,
    memory: int,
    rank: int,
    world_size: int,
    joint: bool,
    progress: Callable[[int], object],
) -> tuple[list[int], NDArray[Any], list[dict[int, int]]]: ...
def merge_sections(moments: ArrayLike, channels: int) -> NDArray[Any]: ...
def read_described(
    described: object, sizes: Sequence[int], read: Callable[[int, int, int], bytes]
) -> bytes: ...
def decode_blosc(stored: bytes, most: int) -> bytes: ...

class Decoding(TypedDict):
    bytes: int
    lacking_bytes: int
    ratio: float

class ObjectChannel:
    def __init__(self, socket: int) -> None: ...

class ObjectList:
    def __init__(
        self, channel: ObjectChannel, rows: Iterable[tuple[bytes, int, int, int, str, bytes]]
    ) -> None: ...

class ShardSet:
    def __init__(
        self,
        arrays: Sequence[tuple[str, Sequence[bytes], _Raw | None]],
        sample_axis: int | None,
        described: dict[str, Any] = ...,
        objects: ObjectList | None = None,
        readings: dict[str, Any] = ...,
        statics: Sequence[str] = (),
    ) -> None: ...
    def find(self, name: str, argument: str) -> StoredArray: ...
    def file_rows(self, array: str) -> list[tuple[builtins.bytes, int]]: ...
    def touched(self) -> str: ...
    def contents(self) -> dict[str, int]: ...
    def require_not_edited(self, array: str) -> None: ...
    @property
    def fingerprint(self) -> int: ...
    @property
    def warnings(self) -> list[str]: ...
    def arrays(self) -> list[StoredArray]: ...
    @property
    def bytes(self) -> int: ...

class Field:
    def __init__(self, field: object, blended: object = None) -> None: ...
    @staticmethod
    def info(what: str, array: str = "", steps: object = None) -> Field: ...
    @staticmethod
    def positions(tokens: object, after: int) -> Field: ...
    @staticmethod
    def options() -> list[str]: ...

def static_shape(shards: ShardSet, name: str) -> list[int]: ...

class Augment:
    def __init__(self, augment: object) -> None: ...
    @staticmethod
    def options() -> list[str]: ...

class Cutting: ...

class Scan:
    def __init__(
        self, threads: int, folder: bytes, progress: Callable[[float], object], warn: Callable[[str], object]
    ) -> None: ...
    def tiles(
        self, size: _Sides, stride: _Sides | None, edge: str, avoid: Sequence[_Rule], places: ArrayLike | None
    ) -> Cutting: ...
    def patches(
        self,
        size: _Sides,
        count: int,
        by_area: bool,
        focus: _Rule | None,
        avoid: Sequence[_Rule],
        fixed: bool,
    ) -> Cutting: ...

class Boundaries:
    @staticmethod
    def from_ends(ends: ArrayLike) -> Boundaries: ...
    @staticmethod
    def from_lengths(lengths: ArrayLike) -> Boundaries: ...
    @staticmethod
    def scan(options: Scan, shards: ShardSet, kind: str, array: str, token: int) -> Boundaries: ...
    def starts(self) -> NDArray[Any]: ...

class Sequences:
    def __init__(self, boundaries: dict[str, Boundaries], before: int, after: int) -> None: ...

class Collation:
    def __init__(
        self,
        kind: str = "stacked",
        multiple: int = 1,
        to: Sequence[int] = (),
        left: bool = False,
        budget: int = 0,
        apart: bool = False,
    ) -> None: ...

class Budget:
    def __init__(
        self, collection: Collection, augment: Augment, collation: Collation, block_size: int
    ) -> None: ...
    def __len__(self) -> int: ...
    @property
    def fingerprint(self) -> int: ...

def read_by_file(shards: ShardSet, array: str) -> list[NDArray[Any]]: ...
def patch_size(dataset: Dataset) -> _Sides: ...
def scene_shapes(dataset: Dataset) -> NDArray[Any]: ...
def tile_places(dataset: Dataset) -> NDArray[Any]: ...

class Dataset:
    def __init__(
        self,
        shards: ShardSet,
        fields: Sequence[Field],
        layouts: dict[str, str],
        window: int,
        stride: int,
        io: str,
        staged_io: str,
        stage: bytes,
        stage_limit: int,
        mapped_bytes: int,
        inflated_bytes: int,
        patches: Cutting | None,
        fixed: bool = False,
        sequences: Sequences | None = None,
    ) -> None: ...
    def __len__(self) -> int: ...
    @property
    def fingerprint(self) -> int: ...
    @property
    def neighbours(self) -> int: ...
    @property
    def chunk_samples(self) -> int: ...
    def types(self) -> list[_Type]: ...
    def axes(self) -> list[str]: ...
    def io(self) -> str: ...
    def stage_progress(self) -> StageProgress: ...

class Shares:
    def __init__(self, weights: NDArray[Any], owner: str) -> None: ...
    def __len__(self) -> int: ...
    def share(self, at: int) -> float: ...
    def least_share(self) -> float: ...
    def largest_share(self) -> float: ...
    def weights(self) -> NDArray[Any]: ...
    @property
    def fingerprint(self) -> int: ...

class Drawing:
    def __init__(self, seed: int, shuffle: bool, run_length: int, by_source: bool, repacks: bool) -> None: ...
    def seed_within(self, source: int) -> int: ...
    def seed_of_member(self, member: int) -> int: ...

class Mixture:
    def __init__(
        self, shares: Shares, sources: Sequence[tuple[int, bool]], length: int, drawing: Drawing
    ) -> None: ...
    def locate(self, place: int, epoch: int) -> tuple[int, int, int]: ...

class Weighting:
    def __init__(self, shares: Shares, length: int, drawing: Drawing) -> None: ...
    def locate(self, place: int, epoch: int) -> tuple[int, int, int]: ...

class Collection:
    def __init__(self, dataset: Dataset) -> None: ...
    @staticmethod
    def join(collections: Sequence[Collection]) -> Collection: ...
    def subset(self, indices: ArrayLike) -> Collection: ...
    def __len__(self) -> int: ...
    def slice(self, first: int, step: int, count: int) -> Collection: ...
    def fingerprint(self) -> int: ...
    def full_fingerprint(self) -> int: ...
    @staticmethod
    def mix(collections: Sequence[Collection], shares: Shares, length: int) -> Collection: ...
    def weighted(self, shares: Shares, length: int) -> Collection: ...
    def packed(self, length: int, split: bool) -> Collection: ...
    @property
    def packed_length(self) -> int: ...
    @property
    def chunk_samples(self) -> int: ...
    def drawn(self, drawing: Drawing) -> Collection: ...
    @property
    def changes_with_epoch(self) -> bool: ...

class Assembler:
    def __init__(self, collection: Collection, augment: Augment, backend: object = None) -> None: ...
    def read(
        self,
        indices: Sequence[int],
        seed: int = 0,
        epoch: int = 0,
        lap: int = 0,
        first_number: int = 0,
        visits: Sequence[int] = (),
    ) -> list[NDArray[Any]]: ...

class Plan:
    def __init__(
        self,
        *,
        samples: int,
        seed: int = 0,
        shuffle: bool = False,
        block_size: int = 0,
        epoch: int = 0,
        world_size: int = 1,
        batch_size: int,
        tail: str = "exact",
        rank: int = 0,
        history: Sequence[tuple[int, int, str, int]] = (),
        neighbours: int = 1,
        chunk_samples: int = 1,
        is_mix: bool = False,
        budget: Budget | None = None,
    ) -> None: ...
    @property
    def run_length(self) -> int: ...
    @property
    def steps(self) -> int: ...
    @property
    def dropped(self) -> int: ...
    @property
    def repeated(self) -> int: ...
    @property
    def samples(self) -> int: ...
    def start_of(self, step: int) -> int: ...
    def batch(self, step: int, loader: Loader | None = None) -> list[int]: ...

class Meter:
    def record_delivery(
        self, previous_ns: int, start_ns: int, end_ns: int, samples: int, step: int, cold_start: bool, /
    ) -> None: ...
    def counters(self) -> dict[str, float]: ...
    def set_tracing(self, enabled: bool) -> None: ...
    def take_events(self) -> list[tuple[str, int, int, int, int]]: ...

class Stream:
    def next(self, wait: bool) -> tuple[int, list[Any]] | None: ...
    def feed(self, indices: Sequence[int], epoch: int, step: int, position: int) -> None: ...
    def supply(self, addresses: Sequence[int]) -> None: ...
    def failed(self) -> bool: ...
    def close(self) -> bool: ...

class Shortcut:
    def __init__(
        self,
        source: Stream,
        structure: Any,
        current: Any,
        step: int,
        end_step: int,
        meter: Meter,
        delivered_ns: int,
        /,
    ) -> None: ...
    def __iter__(self) -> Shortcut: ...
    def __next__(self) -> Any: ...
    def close(self) -> None: ...
    @property
    def step(self) -> int: ...
    @property
    def delivered_ns(self) -> int: ...

def nest(structure: Any, values: Sequence[Any], lists: bool, /) -> Any: ...

class Loader:
    def __init__(
        self,
        collection: Collection,
        augment: Augment,
        *,
        batch_size: int,
        shuffle: bool = False,
        seed: int = 0,
        block_size: int = 0,
        tail: str = "exact",
        rank: int = 0,
        world_size: int = 1,
        threads: int,
        prefetch: int = 0,
        memory: int,
        extra_batches: int = 0,
        timeout: float = 0.0,
        meter: Meter | None = None,
        drawing: Drawing | None = None,
        collation: Collation | None = None,
        budget: Budget | None = None,
    ) -> None: ...
    @property
    def unequal(self) -> str: ...
    def files_may_be_changing(self, network: bool) -> bool: ...
    def forget_decoded(self) -> None: ...
    def start(
        self,
        plan: Plan | None,
        *,
        first_step: int = 0,
        end_step: int | None = None,
        step_stride: int = 1,
        endless: bool = False,
        supplied: bool = False,
        from_dlpack: Callable[[Any], Any] | None = None,
        from_numpy: Callable[[Any], Any] | None = None,
    ) -> Stream: ...
    def types(self) -> list[_Type]: ...
    def describe(self) -> Description: ...
    def decoding(self) -> Decoding: ...
    def counters(self) -> dict[str, float]: ...
    def close(self) -> None: ...
