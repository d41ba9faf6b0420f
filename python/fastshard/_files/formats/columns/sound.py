"""A column of WAV files, read as their frames end to end."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .... import _native
from ...._base.errors import FormatError
from ..description import Refused

AS_BYTES = "Name its member 'bytes' in a field, and decode that in map"


class Sound(NamedTuple):
    """What the clips of a column must share."""

    dtype: str
    stored_size: int
    big_endian: bool
    channels: int
    rate: int

    def __str__(self) -> str:
        kind = self.dtype if "float" in self.dtype else f"{8 * self.stored_size} bits"
        return f"{self.channels} channel(s) of {kind} at {self.rate} Hz"

    @property
    def is_plain(self) -> bool:
        return not self.big_endian and self.stored_size == np.dtype(self.dtype).itemsize


class Clip(NamedTuple):
    sound: Sound
    frames: int
    offset: int


def is_wav(start: bytes) -> bool:
    return start[:4] in (b"RIFF", b"RIFX", b"RF64") and start[8:12] == b"WAVE"


def clip_at(read: Callable[[int, int], bytes], start: int, size: int) -> Clip:
    try:
        header = _native.parse_wav(
            lambda offset, count: read(start + offset, min(count, size - offset)), size
        )
    except FormatError as error:
        raise Refused(f"of one of its clips, {error}") from None
    if header is None:
        raise Refused(f"only some of its rows are WAV files. {AS_BYTES}")
    return Clip(Sound(*header[:5]), header[5], start + header[6])


def clips_in(data: NDArray[np.uint8], sizes: NDArray[Any]) -> Iterator[Clip]:
    for end, size in zip(np.cumsum(sizes).tolist(), sizes.tolist()):
        yield clip_at(lambda offset, count: data[offset : offset + count].tobytes(), end - size, size)


def the_one(sounds: Iterator[Sound]) -> Sound | None:
    first = next(sounds, None)
    if other := next((each for each in sounds if each != first), None):
        raise Refused(f"one of its clips has {first}, and another {other}. {AS_BYTES}")
    return first


def frames_in(data: NDArray[np.uint8], sizes: NDArray[Any]) -> NDArray[Any]:
    """Samples of 24 bits fill the upper bytes of an int32, as they do from a file."""
    clips = list(clips_in(data, sizes))
    dtype, size, big_endian, channels, _ = clips[0].sound
    stored = np.concatenate([data[each.offset :][: each.frames * channels * size] for each in clips])
    samples = stored.reshape(-1, size)[:, :: -1 if big_endian else 1]
    if lacking := np.dtype(dtype).itemsize - size:
        samples = np.pad(samples, ((0, 0), (lacking, 0)))
    return np.ascontiguousarray(samples).reshape(-1).view(dtype)


def refuse_conversion(feature: dict[str, Any], rate: int, channels: int) -> None:
    """`rate` is 0 unless it is sound."""
    if rate and feature.get("num_channels") not in (None, channels):
        raise Refused(
            f"it has {channels} channel(s), and Hugging Face would mix them to {feature['num_channels']}. "
            "Cast it to Audio() without num_channels, and mix them in map"
        )
    if rate and feature.get("sampling_rate") not in (None, rate):
        raise Refused(
            f"it is stored at {rate} Hz, and Hugging Face would resample it to {feature['sampling_rate']} "
            "Hz. Cast it to Audio() without a rate, and resample it in map"
        )
