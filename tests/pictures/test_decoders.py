"""From a picture's bytes to its pixels, against Pillow and libpng."""

import io
import shutil
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import picture_forms as forms
from fastshard import FormatError
from fastshard._files.formats.decoders import made
from fastshard._native import decode_picture, picture_decoders

FILES = {
    **{f"jpeg-{name}": file for name, file in forms.jpegs().items()},
    **{f"png-{name}": file for name, file in forms.pngs().items()},
    **forms.others(),
}
JPEG = FILES["jpeg-4:2:0"]
CORNER = (0, 0, 1, 1)
native = pytest.mark.skipif(
    "no libjpeg-turbo" in picture_decoders(), reason="This build has no libjpeg-turbo."
)


def by_pillow(file, mode="", reduction=1):
    if file == FILES["jpeg-unrefined"] and "libjpeg-turbo 2" in picture_decoders():
        pytest.skip("libjpeg-turbo 3 smooths an unfinished progressive picture in another way.")
    picture = Image.open(io.BytesIO(file))
    if reduction > 1:
        picture.draft(None, (picture.width // reduction, picture.height // reduction))
    mode = mode or ("RGB" if picture.format in ("JPEG", "MPO") else "")
    return np.atleast_3d(picture.convert(mode) if mode else picture)


def windows(height, width, count):
    rng = np.random.default_rng(0)
    for number in range(count):
        top, bottom = sorted(rng.choice(height + 1, 2, replace=False))
        left, right = sorted(rng.choice(width + 1, 2, replace=False))
        if number % 4 == 1:  # On the edges of blocks.
            top, left, right = top // 8 * 8, left // 16 * 16, min(-(-right // 16) * 16, width)
        if number % 4 == 2:
            right = min(left + 1 + number % 3, width)
        yield top, left, bottom - top, right - left


def check(file, expected, mode="", reduction=1, count=60):
    np.testing.assert_array_equal(decode_picture(file, mode, None, reduction), expected, strict=True)
    for window in windows(*expected.shape[:2], count):
        top, left, height, width = window
        found = decode_picture(file, mode, window, reduction)
        assert np.array_equal(found, expected[top : top + height, left : left + width]), window


@pytest.mark.parametrize("name", FILES)
def test_the_whole_and_its_windows_have_pillows_values(name):
    file = FILES[name]
    for mode in "", "RGB", "L":
        expected = by_pillow(file, mode)
        if not mode and name.startswith("png") and "-16" in name:  # Pillow cuts deep colour to 8 bits.
            expected = np.atleast_3d(imagecodecs.png_decode(file))
        expected = expected.astype(np.uint16) if expected.dtype == np.int32 else expected
        check(file, expected, mode, count=3 if name in forms.others() else 12 if mode else 60)


@native
@pytest.mark.parametrize("name", [name for name in forms.jpegs() if name not in ("1x1", "3x4")])
def test_reduction_is_pillows_draft(name):
    for reduction in 2, 4, 8:
        check(forms.jpegs()[name], by_pillow(forms.jpegs()[name], "", reduction), "", reduction, 24)


@pytest.mark.parametrize("level", [0, 1, 9])
@pytest.mark.parametrize("interlaced", [False, True])
def test_a_png_is_inflated_only_as_far_as_the_window(level, interlaced):
    values = forms.blobs(700, 300)
    check(forms.png(values, 2, 8, interlaced, level, piece=1 << 16), values, count=40)


@pytest.mark.parametrize("name", forms.jpegs())
def test_the_decoder_of_a_build_without_libjpeg_turbo(name):
    file = forms.jpegs()[name]
    assert made("JPEG", "stored")(memoryview(file), 0).tobytes() == by_pillow(file).tobytes()


def test_avif():
    check(bytes(imagecodecs.avif_encode(values := forms.noise(16, 16), 100, speed=10)), values, count=2)


@pytest.mark.parametrize("name", FILES)
def test_a_cut_is_an_error_wherever_the_window_lies(name, capfd):
    file = FILES[name]
    end = file.index(b"\xff\xd9\xff\xd8") + 2 if "mpo" in name else len(file)
    for size in 0, 3, 20, end // 5, end // 2, end - 9, end - 2:
        with pytest.raises(FormatError):
            decode_picture(file[:size], "", CORNER)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("rest", [bytes(9000), JPEG], ids=["zeros", "another picture"])
def test_a_cut_is_seen_past_a_thumbnail_and_before_other_bytes(rest):
    file = FILES["jpeg-thumbnail"]
    for size in file.index(b"\xff\xd9") + 2, len(file) - 100:
        for cut in file[:size], file[: len(file) - 100] + rest:
            with pytest.raises(FormatError, match=r"cut short"):
                decode_picture(cut, "", CORNER)


def test_harmless_oddities_are_read_in_silence(capfd):
    scan = JPEG.index(b"\xff\xda")
    odd = [
        JPEG + b"more\xff\xd8\xff bytes",
        JPEG[:scan] + b"stray" * 100 + JPEG[scan:],
        JPEG[:-2] + bytes(5000) + JPEG[-2:],
        JPEG[:-2] + b"stray bytes before the end\xff\xff\xd9",
        JPEG[:-2] + b"\xff\xfe\0\6note\xff\xd9",
        JPEG.replace(b"JFIF\0\1", b"JFIF\0\7"),
        JPEG[: scan + 12] + b"\0" + JPEG[scan + 13 :],  # The last coefficient of the scan.
        JPEG[:2] + b"\xff\xe2\0\x11ICC_PROFILE\0\7\0x" + JPEG[2:],
    ]
    for file in odd:
        check(file, by_pillow(JPEG), count=4)
    check(FILES["png-type2-8"] + b"more", forms.blobs(), count=4)
    assert capfd.readouterr().err == ""


@native
def test_a_jpeg_whose_pixels_would_be_made_up_is_an_error(capfd):
    restarts, progressive = FILES["jpeg-restarts"], FILES["jpeg-4:2:0-progressive"]
    scans = progressive.split(b"\xff\xda")
    damaged = [
        JPEG[:-500] + b"\xff\xd9",
        JPEG[:1000] + JPEG[2000:],
        JPEG[:2000] + JPEG[1000:],
        JPEG[:-500] + b"\xff\x37" + JPEG[-498:],
        restarts.replace(b"\xff\xd3", b"\xff\xd5"),
        restarts.replace(b"\xff\xd3", b"left over by a decoder that is out of step\xff\xd3", 1),
        progressive[:-200] + b"\xff\xd9",
        b"\xff\xda".join([scans[0], *scans[2:]]),
    ]
    for file in damaged:
        with pytest.raises(FormatError, match="JPEG data is damaged"):
            decode_picture(file)
    assert capfd.readouterr().err == ""


@native
def test_a_jpeg_never_gets_the_tables_of_the_one_before():
    decode_picture(JPEG)
    with pytest.raises(FormatError, match="Quantization table"):
        decode_picture(JPEG.replace(b"\xff\xdb", b"\xff\xfe"))


def test_any_changed_byte_of_a_png_is_an_error():
    file = forms.png(forms.noise(9, 9, 1, 2), 3, 2, piece=20)
    for at in range(len(file)):
        with pytest.raises(FormatError):
            decode_picture(file[:at] + bytes([file[at] ^ 4]) + file[at + 1 :], "", CORNER)


def test_a_png_that_was_written_wrongly_is_an_error():
    rows = zlib.compress(bytes(20))
    assert not decode_picture(forms.png_of(rows, 4, 4)).any()
    wrong = [
        forms.png_of(rows[:-1] + bytes([rows[-1] ^ 1]), 4, 4),  # Its Adler-32.
        forms.png_of(rows, 5, 4),
        forms.png_of(zlib.compress(bytes(1 << 20)), 4, 4),
        forms.png_of(zlib.compress(bytes(15) + b"\5" + bytes(4)), 4, 4),
        forms.png_of(rows, 4, 4, colours=3),
        forms.png_of(rows, 4, 4, colours=2, bits=2),
        forms.png_of(rows, 0, 4),
    ]
    for file in wrong:
        with pytest.raises(FormatError, match="damaged"):
            decode_picture(file)


def claiming(name, marker, offset, layout, *sides):
    file = bytearray(FILES[name])
    struct.pack_into(layout, file, file.index(marker) + offset, *sides)
    return bytes(file)


def test_limits():
    progressive = FILES["jpeg-4:2:0-progressive"]
    last_scan = progressive[progressive.rindex(b"\xff\xda") : -2]
    refused = {
        "the limit is 1073741824": [
            claiming("jpeg-4:2:0", b"\xff\xc0", 5, ">HH", 40000, 40000),
            claiming("jp2", b"\xff\x4f\xff\x51", 8, ">II", 40000, 40000),
            forms.png_of(b"x", 40000, 40000),
            forms.png_of(b"x", 1, 2**20 + 1),
            forms.png_of(b"x", 2**32 - 1, 2**32 - 1),
        ],
        "cannot hold the 9000 x 9000": [
            claiming("jpeg-4:2:0", b"\xff\xc0", 5, ">HH", 9000, 9000),
            forms.png_of(b"x", 9000, 9000),
        ],
        "500 scans": [progressive[:-2] + last_scan * 500 + b"\xff\xd9"],
        "of 12 bits": [claiming("jpeg-4:2:0", b"\xff\xc0", 4, "B", 12)],
        "not a JPEG, PNG": [b"<html>404</html>"],
    }
    for message, files in refused.items():
        for file in files:
            with pytest.raises(FormatError, match=message):
                decode_picture(file, "", CORNER)


@native
def test_a_progressive_jpeg_has_bounded_memory():
    file = claiming("jpeg-4:4:4-progressive", b"\xff\xc2", 5, ">HH", 30000, 30000) + bytes(2 << 20)
    with pytest.raises(FormatError, match=r"limit of 2\.0 GiB"):
        decode_picture(file, "", CORNER)


def test_the_plainest_files_are_not_taken_for_too_small():
    blank = np.zeros((2000, 2000), np.uint8)
    for file in forms.saved(blank, "JPEG", progressive=True), forms.saved(blank, "PNG", compress_level=9):
        assert not decode_picture(file).any()


def test_bad_requests_are_refused():
    for window in (0, 0, 68, 1), (0, 101, 1, 1), (-1, 0, 1, 1), (0, 0, 0, 1):
        with pytest.raises(ValueError, match="not within"):
            decode_picture(JPEG, "", window)
    for file, reduction in (JPEG, 3), (FILES["png-type2-8"], 2):
        with pytest.raises(ValueError, match="cannot be reduced"):
            decode_picture(file, "", None, reduction)


@native
@pytest.mark.skipif(not shutil.which("cjpeg"), reason="needs cjpeg")
def test_a_jpeg_that_lacks_the_scans_of_its_colours_is_an_error(tmp_path):
    (tmp_path / "scans").write_text("0;1;2;")
    file = forms.cjpeg(forms.noise(), "-scans", str(tmp_path / "scans"))
    check(file, by_pillow(file))
    with pytest.raises(FormatError, match="JPEG data is damaged"):
        decode_picture(forms.without_last_scans(file, 2))


def test_a_jpeg_2000_that_is_cut_between_tiles_is_an_error():
    file = forms.saved(forms.noise(), "JPEG2000", no_jp2=True, tile_size=(32, 32))
    with pytest.raises(FormatError, match="cut short"):
        decode_picture(file[: file.rindex(b"\xff\x90") + 2])


def test_a_gif_without_a_palette_is_grey():
    file = FILES["gif"]
    bare = file[:10] + bytes([file[10] & 0x7F]) + file[11:13] + file[13 + (6 << (file[10] & 7)) :]
    check(bare, by_pillow(bare, "RGB"), "RGB")


@native
@pytest.mark.parametrize("seed", range(24))
def test_baseline_jpegs_of_any_quality_and_tables(seed, monkeypatch):
    """Also with a changed bit: what is not refused must be what the library makes of it."""
    rng = np.random.default_rng(seed)
    pixels = (forms.noise if seed % 2 else forms.blobs)(*rng.integers(150, 260, 2))
    options = {
        "quality": int(rng.choice([20, 75, 95, 100])),
        "subsampling": seed % 3,
        "optimize": seed % 4 < 2,
    }
    monkeypatch.setattr("PIL.ImageFile.MAXBLOCK", 1 << 20)  # It guesses too low for optimised noise.
    file = forms.saved(pixels, "JPEG", "L" if seed % 5 == 0 else None, **options)
    reduction = int(rng.choice([1, 1, 2, 8]))
    check(file, by_pillow(file, "RGB", reduction), reduction=reduction, count=15)
    for at in rng.integers(700, len(file) - 2, 10):
        changed = file[:at] + bytes([file[at] ^ 1 << rng.integers(8)]) + file[at + 1 :]
        try:
            found = decode_picture(changed)
        except FormatError:
            continue
        np.testing.assert_array_equal(found, by_pillow(changed, "RGB"))
