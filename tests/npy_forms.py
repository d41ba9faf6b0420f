"""Files as other programs write them, built byte by byte."""

import struct

import numpy as np


def sample(shape, dtype, seed=0):
    """Values that use every byte of their type, so that a wrong byte order or width shows."""
    dtype = np.dtype(dtype)
    random = np.random.default_rng(seed)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    if dtype.kind in "iu":
        return np.frombuffer(random.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)
    values = random.normal(size=shape) + (1j * random.normal(size=shape) if dtype.kind == "c" else 0)
    return values.astype(dtype)


def npy(header, data=b"", *, version=1, align=64, end="\n"):
    length = struct.Struct("<H" if version == 1 else "<I")
    text = header.encode("utf-8" if version == 3 else "latin-1")
    text += b" " * (-(8 + length.size + len(text) + len(end)) % align) + end.encode()
    return b"\x93NUMPY" + bytes([version, 0]) + length.pack(len(text)) + text + data


def header(descr="'<f4'", shape="(3, 2)", order="False"):
    return f"{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, }}"


DATA = sample((3, 2), "<f4").tobytes()
BOOLS = bytes([0, 1, 1, 0, 0, 1])

READABLE = {
    "version 2": npy(header(), DATA, version=2),
    "version 3": npy(header(), DATA, version=3),
    "Python 2": npy(header(shape="(3L, 2L)"), DATA, align=16),
    "Python 2 unicode": npy("{u'descr': u'<f4', u'fortran_order': False, u'shape': (3L, 2L)}", DATA),
    "keys reversed": npy("{'shape': (3, 2), 'fortran_order': False, 'descr': '<f4'}", DATA),
    "double quotes": npy('{"descr": "<f4", "fortran_order": False, "shape": (3, 2)}', DATA),
    "no spaces": npy("{'descr':'<f4','fortran_order':False,'shape':(3,2,)}", DATA),
    "many spaces": npy("{ 'descr' :\t'<f4' ,\n 'fortran_order' : False , 'shape' : ( 3 , 2 ) , }", DATA),
    "long padding": npy(header(), DATA, align=4096),
    **{f"aligned to {n}": npy(header(), DATA, align=n) for n in (1, 3, 7, 16)},
    "trailing bytes": npy(header(), DATA + b"more"),
    "npy-append-array, header behind": npy(header(shape="(2, 2)"), DATA),
    "MATLAB": npy(header("'<u1'", "(24, 1)", "True"), DATA, align=16),
    "MATLAB row": npy(header("'<f8'", "(1, 3)", "True"), DATA, align=16),
    "Julia": npy(header(shape="(3,2)", order="True"), DATA, align=16, end=""),
    "Julia version 2": npy(header("'<f8'", "(3,)", "True"), DATA, version=2, align=41, end=""),
    "cnpy bytes": npy(header("'<u1'", "(4, 6)"), DATA, align=16),
    "cnpy bool": npy(header("'<b1'"), BOOLS, align=16),
    "question mark": npy(header("'?'"), BOOLS),
    **{
        f"descr {descr}": npy(header(repr(descr), "(3,)"), DATA)
        for descr in (
            "f4",
            "=f4",
            "|f4",
            ">u1",
            "float32",
            "float64",
            "int16",
            "uint8",
            "complex64",
            "<d",
            "h",
        )
    },
}

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 2048\n"

# Each with a pattern for the cause that the error must name.
REFUSED = {
    "objects": (npy(header("'|O'"), b"\x80\x04."), "pickle"),
    "a pickle": (b"\x80\x04\x95\x0b\x00\x00\x00\x00\x00\x00\x00]\x94(K\x01K\x02K\x03e.", "pickle"),
    "object field": (npy(header("[('a', '<f4'), ('b', '|O')]", "(1,)"), DATA), "pickle"),
    "bytes": (npy(header("'|S4'"), DATA), "string|text"),
    "unicode": (npy(header("'<U1'"), DATA), "string|text"),
    "long double": (npy(header("'<f16'", "(1,)"), DATA), "long double"),
    "void": (npy(header("'<V2'"), DATA), "raw_dtype"),
    "scalar": (npy(header(shape="()"), DATA), "scalar"),
    "Git LFS": (LFS_POINTER, "LFS"),
    "web page": (b"<!DOCTYPE html><title>Sign in</title>", "HTML|web page"),
    "HDF5": (b"\x89HDF\r\n\x1a\n" + bytes(100), "HDF5"),
    "gzip": (b"\x1f\x8b\x08\x00" + bytes(100), "gzip"),
    "no bytes": (b"", "empty"),
    "zeros": (bytes(200), "zero"),
    "half the data": (npy(header(), DATA[:-1]), "truncated"),
    "half the header": (npy(header())[:40], "truncated"),
    "half the magic": (b"\x93NUM", "truncated"),
    "wrong magic": (npy(header(), DATA).replace(b"NUMPY", b"NUMPX"), "not a"),
    "version 4": (npy(header(), DATA, version=4), "version"),
    "shape without a comma": (npy(header(shape="(6)"), DATA), "shape"),
    "shape as a list": (npy(header(shape="[3, 2]"), DATA), "shape"),
    "negative extent": (npy(header(shape="(-3, 2)"), DATA), "shape"),
    "overflowing extent": (npy(header(shape=f"({2**64 + 3}, 2)"), DATA), "too large"),
    "overflowing product": (npy(header(shape=f"({2**62}, 4)"), DATA), r"more than 2\^60 bytes"),
    "order as a number": (npy(header(order="1"), DATA), "fortran_order"),
    "missing key": (npy("{'descr': '<f4', 'shape': (3, 2)}", DATA), "fortran_order"),
    "extra key": (
        npy(header()[:-1] + "'units': 'dB'}", DATA),
        "exactly 'descr', 'fortran_order' and 'shape'",
    ),
    "code": (npy("__import__('os').getcwd()", DATA), "header"),
    "deep nesting": (npy(header("[" * 5000), DATA), "nest"),
    "endless header": (b"\x93NUMPY\x02\x00\xff\xff\xff\xff" + DATA, "header"),
}
