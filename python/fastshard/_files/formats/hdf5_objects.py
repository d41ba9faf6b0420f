"""An HDF5 file in an object store, for h5py.

The nodes of a chunk table lie all over the file, and HDF5 reads them one by one. So when it reads a node,
those below are fetched in parallel. A wrong guess only costs some requests. There must be no threads in this:
one that collected h5py's garbage would wait for the lock that h5py holds while it reads.
"""

from __future__ import annotations

import struct

from ..objects.reader import ObjectFile

_NODE = struct.Struct("<5sBH16x")  # Signature and type, level, children, and its two neighbours.
_MOST_CHILDREN = 64  # By default, which decides a node's size.


class Hdf5Object(ObjectFile):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._nodes: dict[int, bytes] = {}

    def _read_at(self, offset: int, size: int) -> bytes:
        if len(data := self._nodes.pop(offset, b"")) != size:
            data = super()._read_at(offset, size)
        key_bytes, rest = divmod(len(data) - _NODE.size - 8 * _MOST_CHILDREN, _MOST_CHILDREN + 1)
        if data.startswith(b"TREE\1") and 0 < key_bytes < 512 and not rest:
            _, level, count = _NODE.unpack_from(data)
            places = range(_NODE.size + key_bytes, len(data), key_bytes + 8)[: count if level else 0]
            children = [int.from_bytes(data[at : at + 8], "little") for at in places]
            self._nodes |= self._session.read_many(self.name, children, size)
        return data
