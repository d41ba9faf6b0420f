"""Small picture files of every kind, by name."""

import functools
import io
import shutil
import struct
import subprocess
import zlib

import imagecodecs
import numpy as np
from PIL import Image

ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
PNG_DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}


def noise(height=67, width=101, channels=3, bits=8, seed=0):
    values = np.random.default_rng(seed).integers(1 << bits, size=(height, width, channels))
    return values.astype(np.uint16 if bits > 8 else np.uint8)


def blobs(height=67, width=101, channels=3, bits=8):
    """Flat areas with slanting edges, as in a mask, and a patch of noise."""
    y, x = np.mgrid[:height, :width]
    values = noise(1, 64, channels, bits)[0, ((x + y // 3) // 45 + y // 9 * 3) % 64]
    values[height // 2 :, : width // 3] = noise(height, width, channels, bits)[height // 2 :, : width // 3]
    return values


def saved(pixels, kind, mode=None, **options):
    picture = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    (picture.convert(mode) if mode else picture).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def filtered(values, bits, rng):
    """The rows of one pass, each with a random filter."""
    rows = values.reshape(len(values), -1)
    if bits < 8:
        rows = np.packbits(np.unpackbits(rows[..., None], 2)[..., -bits:].reshape(len(rows), -1), 1)
    rows = rows.astype(">u2").view(np.uint8) if bits == 16 else rows
    step = max(values.shape[2] * bits // 8, 1)
    padded = np.pad(rows.astype(int), ((1, 0), (step, 0)))
    near = left, above, corner = np.array([padded[1:, :-step], padded[:-1, step:], padded[:-1, :-step]])
    paeth = np.choose(abs(near - (left + above - corner)).argmin(0), near)
    kinds = rng.choice(5, (len(rows), 1), p=[0.1, 0.15, 0.2, 0.15, 0.4])
    guesses = np.choose(kinds, [0, left, above, (left + above) // 2, paeth])
    return np.hstack([kinds, rows - guesses]).astype(np.uint8).tobytes()


def png_of(rows, height, width, colours=0, bits=8, interlaced=False, extra=b"", piece=500):
    header = chunk(b"IHDR", struct.pack(">IIBBxxB", width, height, bits, colours, interlaced))
    pieces = [chunk(b"IDAT", rows[at : at + piece]) for at in range(0, len(rows), piece)]
    return b"\x89PNG\r\n\x1a\n" + header + extra + b"".join(pieces) + chunk(b"IEND", b"")


def png(values, colours, bits=8, interlaced=False, level=6, piece=500):
    rng = np.random.default_rng(1)
    passes = [values[y::dy, x::dx] for y, x, dy, dx in (ADAM7 if interlaced else [(0, 0, 1, 1)])]
    rows = zlib.compress(b"".join(filtered(each, bits, rng) for each in passes if each.size), level)
    palette = chunk(b"PLTE", noise(1, 1 << min(bits, 8)).tobytes()) + chunk(b"tRNS", b"\xff\0")
    return png_of(rows, *values.shape[:2], colours, bits, interlaced, palette * (colours == 3), piece)


def cjpeg(pixels, *options):
    source = saved(pixels, "PPM")
    return subprocess.run(["cjpeg", *options], input=source, capture_output=True, check=True).stdout


def without_last_scans(file, count):
    return file.rsplit(b"\xff\xda", count)[0] + b"\xff\xd9"


@functools.cache
def jpegs(height=67, width=101):
    rgb, inks = noise(height, width), noise(height, width, 4)
    cmyk = Image.frombytes("CMYK", (width, height), inks.tobytes())
    forms = {
        f"{sampling}{'-progressive' * progressive}": saved(
            rgb, "JPEG", subsampling=sampling, progressive=progressive
        )
        for sampling in ("4:4:4", "4:2:2", "4:2:0")
        for progressive in (False, True)
    }
    forms.update(
        {sampling: imagecodecs.jpeg8_encode(rgb, 90, subsampling=sampling) for sampling in ("440", "411")}
    )
    forms["grey"] = saved(rgb, "JPEG", "L")
    forms["grey-progressive"] = saved(rgb, "JPEG", "L", progressive=True)
    forms["unrefined"] = without_last_scans(forms["4:2:0-progressive"], 9)
    forms["restarts"] = saved(rgb, "JPEG", restart_marker_blocks=3)
    forms["rgb"] = saved(rgb, "JPEG", keep_rgb=True)
    forms["cmyk"] = saved(cmyk, "JPEG")
    forms["ycck"] = imagecodecs.jpeg8_encode(inks, 90, colorspace="CMYK", outcolorspace="YCCK")
    forms["mpo"] = saved(rgb, "MPO", save_all=True, append_images=[Image.fromarray(noise(seed=1))])
    forms["thumbnail"] = saved(
        rgb, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + bytes(5000) + saved(rgb[:8, :8], "JPEG")
    )
    forms.update({f"{y}x{x}": saved(rgb[:y, :x], "JPEG") for y, x in [(1, 1), (3, 4), (17, 33), (32, 48)]})
    if shutil.which("cjpeg"):
        forms["arithmetic"] = cjpeg(rgb, "-arithmetic")
        forms["arithmetic-progressive"] = cjpeg(rgb, "-arithmetic", "-progressive")
        for sampling in "4x2", "2x4", "1x4", "3x1", "2x2,2x1,1x2", "1x1,2x2,1x1", "4x1,2x1,1x1":
            forms[sampling + "-sampled"] = cjpeg(rgb, "-sample", sampling)
        forms["grey-2x2"] = cjpeg(rgb, "-grayscale", "-sample", "2x2")
    return {name: bytes(file) for name, file in forms.items()}


@functools.cache
def pngs():
    forms = {
        f"type{colours}-{bits}{'-interlaced' * interlaced}": png(
            blobs(channels=PNG_CHANNELS[colours], bits=bits), colours, bits, interlaced
        )
        for colours, depths in PNG_DEPTHS.items()
        for bits in depths
        for interlaced in (False, True)
    }
    forms.update(
        {f"{y}x{x}": png(noise(y, x), 2, interlaced=True) for y, x in [(1, 1), (1, 9), (9, 1), (3, 2)]}
    )
    forms["animated"] = saved(noise(), "PNG", save_all=True, append_images=[Image.fromarray(noise(seed=1))])
    return forms


@functools.cache
def others():
    rgb, rgba, grey = noise(), noise(channels=4), noise(channels=1)[..., 0]
    indexed = Image.fromarray(rgb).quantize(50)
    more = {"save_all": True, "append_images": [Image.fromarray(noise(seed=1))]}
    return {
        "webp": saved(rgb, "WEBP"),
        "webp-lossless": saved(rgb, "WEBP", lossless=True),
        "webp-alpha": saved(rgba, "WEBP"),
        "webp-lossless-alpha": saved(rgba, "WEBP", lossless=True),
        "webp-animated": saved(rgb, "WEBP", **more),
        "jp2": saved(rgb, "JPEG2000"),
        "jp2-lossy": saved(rgb, "JPEG2000", irreversible=True, quality_layers=[8]),
        "jp2-alpha": saved(rgba, "JPEG2000"),
        "jp2-grey": saved(grey, "JPEG2000"),
        "jp2-signed": saved(grey, "JPEG2000", signed=True),
        "jp2-12": bytes(imagecodecs.jpeg2k_encode(noise(channels=1, bits=12)[..., 0], bitspersample=12)),
        "j2k": saved(rgb, "JPEG2000", no_jp2=True),
        "gif": saved(indexed, "GIF", comment=b"text"),
        "gif-transparent": saved(indexed, "GIF", transparency=3),
        "gif-animated": saved(indexed, "GIF", **more),
        "bmp": saved(rgb, "BMP"),
        "bmp-32": saved(rgba, "BMP"),
        "bmp-grey": saved(grey, "BMP"),
        "bmp-indexed": saved(indexed, "BMP"),
        "bmp-binary": saved(grey > 99, "BMP"),
        "ppm": saved(rgb, "PPM"),
        "pgm": saved(grey, "PPM"),
        "pgm-100": b"P5 # text\n101 67\n100\n" + (grey % 101).tobytes(),
        "pgm-16": saved(noise(bits=16)[..., 0], "PPM"),
        "jpeg-lossless": bytes(imagecodecs.jpeg8_encode(grey, lossless=True)),
    }
