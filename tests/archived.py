"""Archives, as the standard library writes them."""

import io
import tarfile
import zipfile

import numpy as np
from torch.utils._pytree import tree_map

import fastshard as fs

KINDS = ["ustar", "gnu", "pax", "stored", "deflated"]
_FORMATS = {"ustar": tarfile.USTAR_FORMAT, "gnu": tarfile.GNU_FORMAT, "pax": tarfile.PAX_FORMAT}


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def pack(stem, members, kind="gnu"):
    """`members` are bytes, arrays or TarInfos by name, or pairs of those. Returns the archive's path."""
    pairs = members.items() if isinstance(members, dict) else members
    pairs = [(name, npy(data) if hasattr(data, "dtype") else data) for name, data in pairs]
    stem.parent.mkdir(parents=True, exist_ok=True)
    if kind in _FORMATS:
        with tarfile.open(path := f"{stem}.tar", "w", format=_FORMATS[kind]) as archive:
            for name, data in pairs:
                entry = data if isinstance(data, tarfile.TarInfo) else tarfile.TarInfo()
                entry.name, entry.size = name, 0 if entry is data else len(data)
                entry.mtime = 1.5 if kind == "pax" else 1  # A fraction gives each an extended header.
                archive.addfile(entry, None if entry is data else io.BytesIO(data))
        return path
    with zipfile.ZipFile(path := f"{stem}.zip", "w") as archive:
        for at, (name, data) in enumerate(pairs):
            is_deflated = kind == "deflated" or (kind == "mixed" and at % 2)
            archive.writestr(name, data, zipfile.ZIP_DEFLATED if is_deflated else zipfile.ZIP_STORED)
    return path


def pack_folder(folder, stem, kind):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return pack(stem, {str(path.relative_to(folder)): path.read_bytes() for path in files}, kind)


def special(kind, target=""):
    entry = tarfile.TarInfo()
    entry.type, entry.linkname = kind, target
    return entry


def shards(folder, counts, kind="gnu"):
    """WebDataset's layout. Returns their pattern, and the samples' arrays, labels and captions."""
    total = sum(counts)
    arrays = np.random.default_rng(total).random((total, 2, 3), np.float32)
    labels, captions = np.arange(total) * 37 % 1000 - 3, [f"né {n}" * (n % 4) for n in range(total)]
    for shard, (end, count) in enumerate(zip(np.cumsum(counts), counts)):
        members = {}
        for n in range(end - count, end):
            own = {"cls": b"%d\n" % labels[n], "x.npy": arrays[n], "txt": captions[n].encode()}
            members |= {f"{n:04}.{field}": data for field, data in own.items()}
        path = pack(folder / f"shard-{shard:03}", members, kind)
    return f"{folder}/shard-*{path[-4:]}", arrays, labels, captions


def whole(dataset):
    """All of its samples, as one batch of NumPy arrays."""
    (batch,) = fs.DataLoader(dataset, len(dataset))
    return tree_map(lambda tensor: tensor.numpy().copy(), batch)
