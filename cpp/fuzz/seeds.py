"""Writes the fuzzers' first inputs, mostly forms that the tests read, to a subfolder of FOLDER for each."""

import struct
import sys
import tarfile
import zipfile
from pathlib import Path

import blosc2
import numcodecs

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
import picture_forms
from npy_forms import DATA, READABLE, REFUSED, header, npy

RECORDS = "[(('title', 'a'), '>i2', (2,)), ('', '|V1'), ('\\xe9\\u6e29', [('b', '|u1'), ('c', '<f2')], 1)]"


def chunk_seeds():
    """For codec.cpp and chunks.cpp, whose first bytes are settings. The numbers count `Codec`s."""
    plain = bytes(i % 24 // 4 for i in range(192))
    blosc = blosc2.compress2(plain, typesize=4, blocksize=64)
    codecs = [numcodecs.Zlib(), numcodecs.GZip(), numcodecs.Zstd(), numcodecs.LZ4()]
    stored = {number: bytes(codec.encode(plain)) for number, codec in enumerate(codecs)}
    stored[4] = struct.pack(">QII", 192, 192, len(stored[3]) - 4) + stored[3][4:]
    stored.update({5: blosc, 7: b"\x80\x00\x20\x50", 10: stored[4]})
    for number in range(18):
        yield "codec", bytes([number, 255, 4, 8, 2, 0, 0, 1]) + stored.get(number, plain)
    shard = plain + struct.pack("<6q", 0, 64, -1, -1, 128, 64)
    for flags, codec, file in (0x00, 255, plain), (0x20, 0, stored[0]), (0x62, 255, shard), (0xE2, 5, blosc):
        chunk = 16 if flags >> 6 else 48
        yield "chunks", bytes([3, flags, 0, 1, 48, 4, 48, chunk, 4 * chunk, codec, 1, 0, len(file)]) + file


def archive_seeds():
    for form in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        entry, link = tarfile.TarInfo("a" * 90 + "/" + "b" * 30), tarfile.TarInfo("c/d")
        entry.size, link.type, link.linkname = len(DATA[:20]), tarfile.SYMTYPE, "../c/./d"
        yield entry.tobuf(form) + DATA[:20].ljust(512, b"\0") + link.tobuf(form) + bytes(512)


def picture_seeds():
    """Six bytes of settings come first. Stored blocks let a mutation reach a PNG's rows."""
    for colours, depths in picture_forms.PNG_DEPTHS.items():
        for bits in depths:
            values = picture_forms.blobs(5, 50, picture_forms.PNG_CHANNELS[colours], bits)
            yield from (picture_forms.png(values, colours, bits, bool(each), 0, 4000) for each in (0, 1))
    yield from picture_forms.jpegs(23, 37).values()


def main(folder):
    (folder / "picture").mkdir(parents=True, exist_ok=True)
    for number, file in enumerate(picture_seeds()):
        (folder / "picture" / str(number)).write_bytes(bytes([number, 0, 9, 17, 3, 9]) + file)
    for number, (kind, seed) in enumerate(chunk_seeds()):
        (folder / kind).mkdir(parents=True, exist_ok=True)
        (folder / kind / str(number)).write_bytes(seed)
    forms = [npy(header(RECORDS, "(3,)"), DATA), *READABLE.values(), *(form for form, _ in REFUSED.values())]
    for kind in ("npy", "npz", "archive"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    usual_limit = zipfile.ZIP64_LIMIT
    for number, form in enumerate(forms):
        (folder / "npy" / str(number)).write_bytes(form)
        zipfile.ZIP64_LIMIT = usual_limit if number % 3 else 0
        method = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)[number % 4]
        with zipfile.ZipFile(folder / "npz" / str(number), "w", method) as archive:
            archive.writestr("x.npy", form)
            archive.writestr("y.npy", forms[0])
    zips = [path.read_bytes() for path in sorted((folder / "npz").glob("?"))]
    for number, seed in enumerate([*archive_seeds(), *zips]):
        (folder / "archive" / str(number)).write_bytes(seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
