"""An HDF5 file in an object store, for h5py.

The nodes of a chunk table lie all over the file, and HDF5 reads them one by one. So when it reads a node,
those below are fetched in parallel. That only fills a cache, and a wrong guess costs some requests.
"""

from __future__ import annotations

import struct

from ..objects import in_parallel, session
from ..objects.reader import ObjectFile

_NODE = struct.Struct("<5sBH16x")  # Signature and type, level, children, and its two neighbours.
_MOST_CHILDREN = 64  # By default, which decides a node's size.


class Hdf5Object(ObjectFile):
    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        key_bytes, rest = divmod(len(data) - _NODE.size - 8 * _MOST_CHILDREN, _MOST_CHILDREN + 1)
        if data.startswith(b"TREE\1") and key_bytes > 0 and not rest:
            _, level, count = _NODE.unpack_from(data)
            places = range(_NODE.size + key_bytes, len(data), key_bytes + 8)[: count if level else 0]
            children = [int.from_bytes(data[at : at + 8], "little") for at in places]
            list(in_parallel(lambda child: session().fetch(self.name, child, len(data)), children))
        return data
