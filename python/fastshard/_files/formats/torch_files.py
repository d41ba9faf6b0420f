"""Files of torch.save: a zip of a pickle that describes tensors, and of their storages as bare bytes."""

from __future__ import annotations

import struct
import zipfile
from typing import BinaryIO

import numpy as np

from .. import access
from .description import MAX_METADATA_BYTES, Container, Description, Refused
from .torch_pickle import tensors_in

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # A signature, and the lengths of the name and the extra field.
_ENCRYPTED = 1
_SAVE_AGAIN = "Load it with torch, and save it again with torch.save"


def _item_size(dtype: str) -> int:
    return 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize


class TorchFile(Container):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._file: BinaryIO = access.open_file(path)
        try:
            self._read_contents()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._file.close()

    def _read_contents(self) -> None:
        if not (start := self._file.read(4)).startswith(b"PK"):
            raise Refused(
                f"it is a bare pickle, as torch wrote before 1.6, and those are never loaded. {_SAVE_AGAIN}"
                if start.startswith(b"\x80")
                else "it is not from torch.save. Check what wrote it, or copy the file again"
            )
        try:
            with zipfile.ZipFile(self._file) as archive:
                listed = archive.infolist()
                self._members = {each.filename.partition("/")[2]: each for each in listed}
                if len(self._members) < len(listed):
                    raise Refused(f"two of its members have one name. {_SAVE_AGAIN}")
                order = self._read_member(archive, "byteorder") if "byteorder" in self._members else b"little"
                pickle = self._read_member(archive, "data.pkl")
        except (zipfile.BadZipFile, UnicodeDecodeError, NotImplementedError) as error:
            raise Refused(f"it is truncated or damaged ({error}). Copy the file again") from None
        if order not in (b"little", b"big"):
            raise Refused("its byte order is damaged. Copy the file again")
        self._big_endian = order == b"big"
        self._tensors = tensors_in(pickle)
        if not self._tensors:
            raise Refused("it holds no tensors. Save its numbers as tensors")

    def _member(self, name: str) -> zipfile.ZipInfo:
        if (member := self._members.get(name)) is None:
            raise Refused(f"it lacks the member {name[:100]!r}. Copy the file again")
        is_plain = member.compress_type == zipfile.ZIP_STORED and member.compress_size == member.file_size
        if not is_plain or member.flag_bits & _ENCRYPTED:
            raise Refused(f"its member {name!r} is compressed or encrypted. {_SAVE_AGAIN}")
        return member

    def _read_member(self, archive: zipfile.ZipFile, name: str) -> bytes:
        if (member := self._member(name)).file_size > MAX_METADATA_BYTES:
            raise Refused(f"its member {name!r} is over 100 MiB. Save large lists as tensors")
        if member.CRC == 0:  # torch can be told to leave the checksums out.
            return access.read_at(self._file, self._offset_of(member), member.file_size)
        return archive.read(member)

    def _offset_of(self, member: zipfile.ZipInfo) -> int:
        """The directory's lengths are not those of the member's own header, which torch pads."""
        header = access.read_at(self._file, member.header_offset, _LOCAL_HEADER.size)
        signature, *lengths = _LOCAL_HEADER.unpack(header.ljust(_LOCAL_HEADER.size))
        offset: int = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        if signature != b"PK\3\4" or offset + member.file_size > access.size_of(self.path):
            raise Refused(f"its member {member.filename!r} is truncated or damaged. Copy the file again")
        return offset

    def names(self) -> dict[str, bool]:
        return {name: not tensor.shape for name, tensor in self._tensors.items()}

    def has(self, name: str) -> bool:
        return name in self._tensors

    def describe(self, name: str) -> Description:
        tensor = self._tensors[name]
        storage, size = tensor.storage, _item_size(tensor.dtype)
        member = self._member(f"data/{storage.key}")
        strides = tuple(
            size * (step if extent > 1 else 1) for extent, step in zip(tensor.shape, tensor.strides)
        )
        first = 0 if 0 in tensor.shape else tensor.offset * size
        end = first + size + sum((extent - 1) * step for extent, step in zip(tensor.shape, strides))
        if storage.count * _item_size(storage.dtype) != member.file_size or (
            end > member.file_size and 0 not in tensor.shape
        ):
            raise Refused(
                f"its shape and strides do not fit the {member.file_size} bytes of the member "
                f"{member.filename!r}. Copy the file again"
            )
        offset = self._offset_of(member) + first
        return Description(self.path, tensor.dtype, tensor.shape, strides, offset, self._big_endian)
