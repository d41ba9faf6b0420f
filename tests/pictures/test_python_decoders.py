"""The core's threads call decoders in Python, whatever the program does meanwhile."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
import tifffile

import fastshard as fs
from fastshard._files.formats import decoders
from fastshard._files.formats.description import Refused
from picture_forms import noise, saved

# `before` runs in the decoder. The loader's threads are inside it once `busy` returns.
PRELUDE = """
import atexit, os, signal, sys, threading, time
atexit.register(lambda: last())
import fastshard as fs
from fastshard._files.formats import decoders

entered, make = threading.Event(), decoders._makers["webp"]
before, last = lambda: time.sleep(0.02), lambda: None

@decoders.decoder("webp")
def slow(settings):
    decode = make(settings)
    return lambda *given: (entered.set(), before(), decode(*given))[2]

def dataset():
    return fs.Dataset([sys.argv[1]] * 64)

def busy():
    batches = iter(fs.DataLoader(dataset(), batch_size=1, num_workers=3))
    next(batches)
    entered.clear()
    assert entered.wait(60)
    return batches
"""


@pytest.fixture
def path(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(32, 32), compression="webp", tile=(16, 16))
    decoders.made.cache_clear()
    yield tmp_path / "a.tif"
    decoders.made.cache_clear()


def run(script, path):
    command = [
        sys.executable,
        "-W",
        "ignore::DeprecationWarning",
        "-c",
        PRELUDE + textwrap.dedent(script),
        path,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_opening_dropping_forking_interrupting_and_exiting(path):
    (folder := path.with_name("a.tif.pictures")).mkdir()
    for number in range(200):  # More than a dataset looks at, so making the loader waits for headers.
        (folder / f"{number}.ppm").write_bytes(saved(noise(2, 2), "PPM"))
    script = """
        opened = dataset()
        expected = opened[0]
        print(len(list(fs.DataLoader(fs.Dataset(sys.argv[1] + ".pictures"), num_workers=2))))
        batches = busy()
        del batches
        print("dropped", flush=True)

        batches = busy()
        if os.fork() == 0:
            decoders.made.cache_clear()
            sys.exit(int((next(iter(fs.DataLoader(dataset(), num_workers=2)))[0] != expected).any()))
        print(os.wait()[1])
        del batches

        usual, before = before, lambda: os.kill(os.getpid(), signal.SIGINT) or time.sleep(0.05)
        try:
            dataset()[0]
        except KeyboardInterrupt:
            print("interrupted")

        before, last = usual, lambda: print(bool((opened[9] == expected).all()))
        batches = busy()
    """
    assert run(script, path) == ["200", "dropped", "0", "interrupted", "True"]


@pytest.mark.parametrize(
    ("raised", "kind", "message"),
    [
        (Refused("it is odd"), fs.FormatError, r"a\.tif, chunk at \(0, 0, 0\): it is odd\."),
        (KeyError("é\udcff"), fs.FormatError, r"a\.tif, chunk .*its webp data is damaged .*KeyError: 'é"),
        (ValueError("\udcff"), fs.FormatError, r"a\.tif, chunk .*ValueError"),
        (SystemExit(3), fs.FormatError, r"a\.tif, chunk .*raised SystemExit"),
        (MemoryError(), MemoryError, "memory"),
    ],
)
def test_exceptions_reach_the_loop(path, monkeypatch, raised, kind, message):
    def decode(stored, chunk):
        raise raised

    monkeypatch.setitem(decoders._makers, "webp", lambda settings: decode)
    with pytest.raises(kind, match=message):
        list(fs.DataLoader(fs.Dataset(path), num_workers=1))


def test_a_decoder_gets_the_chunks_number_and_bytes_that_it_may_keep(path, monkeypatch):
    kept = {}

    def decode(stored, chunk):
        kept[chunk] = stored
        return bytes([chunk]) * 768

    monkeypatch.setitem(decoders._makers, "webp", lambda settings: decode)
    assert fs.Dataset(path)[0][0, ::16, ::16].tolist() == [[0, 1], [2, 3]]
    with tifffile.TiffFile(path) as file:
        places = zip(file.pages[0].dataoffsets, file.pages[0].databytecounts)
    assert kept == {chunk: path.read_bytes()[at : at + size] for chunk, (at, size) in enumerate(places)}


@pytest.mark.parametrize(("size", "message"), [(767, "holds 767 bytes"), (769, "larger than its shape")])
def test_a_result_of_the_wrong_size_is_an_error(path, monkeypatch, size, message):
    monkeypatch.setitem(decoders._makers, "webp", lambda settings: lambda *_: np.zeros(size, np.uint8))
    with pytest.raises(fs.FormatError, match=message):
        fs.Dataset(path)[0]


def test_a_missing_imagecodecs_is_named_with_its_extra(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'fastshard\[pictures\]'"):
        fs.Dataset(path)
    with pytest.raises(fs.FormatError, match=r"pip install 'fastshard\[pictures\]'"):
        fs._native.decode_picture(b"RIFF\0\0\0\0WEBPVP8 " + bytes(30))
