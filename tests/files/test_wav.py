"""WAV files, against scipy and libsndfile."""

import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.io.wavfile
import soundfile

import fastshard as fs
from stored_arrays import assert_equal, read_all


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, frames, channels=1, subtype="PCM_16", rate=16000, **options):
    """Returns scipy's reading, as (channels, samples)."""
    noise = np.random.default_rng(frames).uniform(-1, 1, (frames, channels))
    soundfile.write(path, noise, rate, subtype, **options)
    return scipy.io.wavfile.read(path)[1].reshape(frames, channels).T


@pytest.mark.filterwarnings("ignore::scipy.io.wavfile.WavFileWarning")
@pytest.mark.parametrize("options", [{}, {"format": "WAVEX"}, {"format": "RF64"}, {"endian": "BIG"}])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_a_file_is_one_sample_of_channels(subtype, options):
    for channels, frames in ((1, 31), (3, 9001)):
        sound = write("a.wav", frames, channels, subtype, **options)
        for source, arguments in (("a.wav", {}), (".", {"sample_axis": None, "io": "pread"})):
            data = fs.Dataset(source, **arguments)
            assert len(data) == 1
            assert_equal(data[0], sound)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
def test_patches_padding_and_channels(subtype):
    sounds = [write(f"{n}.wav", frames, 2, subtype) for n, frames in enumerate([9000, 700, 20001])]
    patches = fs.Dataset("*.wav", (fs.Field(), fs.Info("place")), patches=fs.Patches((512,), 40))
    for batch, places in fs.DataLoader(patches, 8, shuffle=True):
        for found, (scene, start) in zip(batch, places.tolist()):
            assert_equal(found, sounds[scene][:, start : start + 512])
    sounds.append(write("3.wav", 0, 2, subtype))
    right = fs.Dataset("*.wav", fs.Field(channels=[1], dtype="float64", std=2**15), layout="CL")
    (batch,) = fs.DataLoader(right, 4, batching=fs.Padded())
    assert_equal(batch, [np.pad(each[1:] / 2**15, ((0, 0), (0, 20001 - each.shape[1]))) for each in sounds])


def test_24_and_32_bits_are_on_one_scale():
    sounds = [write(f"{n}.wav", 50, 2, subtype) for n, subtype in enumerate(["PCM_24", "PCM_32"])]
    assert_equal(read_all(fs.Dataset(".", (fs.Field(), fs.Index()))), sounds)
    assert abs(sounds[0] - sounds[1]).max() < 512


def test_rates_and_types_that_differ_are_refused():
    sounds = [write("a.wav", 20), write("b.wav", 20, rate=22050)]
    with pytest.raises(fs.FormatError, match=r"a\.wav holds int16 at 16000 Hz.*b\.wav.*22050 Hz.*'units'"):
        fs.Dataset("*.wav")
    assert_equal(fs.Dataset("*.wav", as_stored="units")[[0, 1]], sounds)
    assert len(fs.Dataset({"low": ["a.wav"], "high": ["b.wav"]})) == 1
    write("b.wav", 20, subtype="PCM_24")
    with pytest.raises(fs.FormatError, match=r"int16 at 16000 Hz.*int32 at 16000 Hz"):
        fs.Dataset("*.wav", fs.Field(dtype="int64"))


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_24", "FLOAT"])
def test_a_stack_has_one_scale(subtype):
    sounds, source = [write("a.wav", 20), write("b.wav", 20, subtype=subtype)], {"a": "a.wav", "b": "b.wav"}
    with pytest.raises(fs.FormatError, match=r"stacks 'a'.*int16.*'b'.*its own std"):
        fs.Dataset(source, fs.Field(["a", "b"], std=32768))
    apart = fs.Dataset(source, (fs.Field("a"), fs.Field("b")), patches=fs.Tiles((20,)))
    for found, sound in zip(apart[0], sounds):
        assert_equal(found, sound)
    stacked = fs.Dataset(source, fs.Field(["a", "b"]), layout="CL", as_stored="units")
    assert_equal(stacked[0], np.concatenate(sounds))


@pytest.mark.parametrize(
    ("options", "augment", "what"),
    [
        ({"fields": fs.Field(["a", "b"])}, None, "a stack"),
        ({"patches": fs.Patches((8,), 4)}, None, "a patch"),
        ({"window": 8, "raw_dtype": "int16"}, None, "a window"),
        ({}, fs.Augment(crop=(8,)), "a random crop"),
    ],
)
def test_arrays_that_are_cut_together_have_one_rate(options, augment, what):
    def load(**more):
        data = fs.Dataset({"a": "a.wav", "b": "b.wav"}, **options, **more)
        return list(fs.DataLoader(data, augment=augment))

    write("a.wav", 40), write("b.wav", 40, rate=8000)
    with pytest.raises(fs.FormatError, match=rf"16000 Hz.*8000 Hz, so {what} would.*grid"):
        load()
    assert load(as_stored="units")
    write("b.wav", 40)
    assert load()


def test_a_grid_aligns_rates_by_time():
    high, low = write("high.wav", 80), write("low.wav", 40, rate=8000)
    source, fields = {"high": "high.wav", "low": "low.wav"}, (fs.Field("high"), fs.Field("low"))
    options = {"grid": "low", "layout": "CL", "patches": fs.Tiles((10,))}
    fine, coarse = fs.Dataset(source, fields, **options)[2]
    assert_equal(fine, high[:, 40:60])
    assert_equal(coarse, low[:, 20:30])
    write("high.wav", 40)
    with pytest.raises(fs.FormatError, match=r"high\.wav.* lasts 0\.0025 s and .*low\.wav.* 0\.005 s"):
        fs.Dataset(source, fields, **options)


def test_odd_chunks_and_unset_lengths():
    sound = write("a.wav", 31, 1, "PCM_U8")
    plain, note = Path("a.wav").read_bytes(), b"LIST\3\0\0\0abc\0"
    head, samples = plain[: plain.index(b"data") + 4], sound.tobytes()
    unset = b"RF64" + b"\xff" * 4 + b"WAVEds64" + struct.pack("<I", 28) + bytes(28) + head[12:]
    for content in (
        plain[:12] + note + plain[12:] + note,
        plain[:12] + note[:-1] + plain[12:],
        head + b"\xff" * 4 + samples,
        head[:4] + bytes(4) + head[8:] + bytes(4) + samples,
        unset + b"\xff" * 4 + samples,
    ):
        Path("a.wav").write_bytes(content)
        assert_equal(fs.Dataset("a.wav")[0], sound)


@pytest.mark.parametrize("size", [5, 6, 7])
def test_integers_of_odd_sizes(size):
    form = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 2, 8000, 16000 * size, 2 * size, 8 * size - 3)
    body = form + struct.pack("<4sI", b"data", 10 * size) + np.random.default_rng(0).bytes(10 * size)
    Path("a.wav").write_bytes(b"RIFF" + struct.pack("<I", len(body) + 4) + b"WAVE" + body)
    assert_equal(fs.Dataset("a.wav")[0], scipy.io.wavfile.read("a.wav")[1].T)


def test_refusals():
    write("a.wav", 100, 2, "PCM_24")
    whole = Path("a.wav").read_bytes()
    with pytest.raises(fs.FormatError, match=r"24-bit samples.*without a raw_dtype"):
        fs.Dataset("a.wav", raw_dtype="int16")
    for content, message in (
        (whole[:-2], "truncated"),
        (whole[:30], "damaged or cut short"),
        (whole[:32] + b"\x08" + whole[33:], "damaged"),  # Frames with room to spare.
        (b"NIST_1A\n" + bytes(100), "no WAV header.*ffmpeg"),
    ):
        Path("a.wav").write_bytes(content)
        with pytest.raises(fs.FormatError, match=rf"a\.wav: .*{message}"):
            fs.Dataset("a.wav")
    for subtype in ("ULAW", "IMA_ADPCM"):
        soundfile.write("a.wav", np.zeros(100), 8000, subtype)
        with pytest.raises(fs.FormatError, match=r"a\.wav: .*compressed.*ffmpeg"):
            fs.Dataset("a.wav")


def test_a_bad_file_among_many_is_named():
    for number in range(70):
        write(f"{number}.wav", 5)
    assert len(fs.Dataset(".")) == 70
    for content, message in ((Path("0.wav").read_bytes()[:-1], "truncated"), (b"", "empty")):
        Path("66.wav").write_bytes(content)
        with pytest.raises(fs.FormatError, match=rf"66\.wav.* {message}"):
            fs.Dataset(".")


def test_with_raw_dtype_the_frames_are_rows():
    sound = write("a.wav", 31, 2)
    assert_equal(read_all(fs.Dataset("*.wav", (fs.Field(), fs.Index()), raw_dtype="int16")), sound.T)
    as_released = fs.Dataset("*.wav", raw_dtype="int16", raw_offset=44, sample_axis=None)
    assert_equal(as_released[0], sound.T.ravel())


def test_a_piped_file_may_be_longer_than_its_header_can_count():
    write("a.wav", 0)
    with open("a.wav", "r+b") as file:
        file.seek(40)
        file.write(b"\xff" * 4)
        file.seek(44 + 2**32 + 2)
        file.write(struct.pack("<h", 7))
    data = fs.Dataset("a.wav", patches=fs.Tiles((2**16,)))
    assert (data.scenes, data[-1][0, -1]) == ([(2**31 + 2,)], 7)
