"""Digests of the raw bytes of batches, over every way in which the core can make a field."""

import hashlib
import itertools

import numpy as np
import torch

import fastshard as fs

BATCH_SIZE, SEED = 5, 7
TYPES = ("uint8", "int16", "int32", "float16", "float32", "float64")
STORED_FORMS = {
    "plain": lambda values: values,
    "big-endian": lambda values: values.astype(values.dtype.newbyteorder(">")),
    "Fortran": np.asfortranarray,
}
JITTERS = {
    "noise": (0, 0.3),
    "blur": (0.4, 1.6),
    "brightness": (0.5, 1.5),
    "contrast": (0.5, 1.5),
    "coarsen": (0.3, 0.9),
    "gamma": (0.6, 1.8),
}
PICTURE_AUGMENTS = {
    "none": None,
    "d4 crop": fs.Augment(hflip=True, vflip=True, rot90=True, crop=16),
    "padded crop": fs.Augment(hflip=True, crop=20, pad=5),
    "rotate": fs.Augment(rotate=180),
    "scale": fs.Augment(scale=(0.6, 1.7), crop=18),
    "rotate and scale by chance": fs.Augment(
        rot90=True, crop=16, rotate=fs.Range(-40, 70, chance=0.6), scale=fs.Range(0.7, 1.4, chance=0.6)
    ),
    "area": fs.Augment(area=(0.2, 1), crop=12, hflip=True),
    "aspect": fs.Augment(area=(0.5, 0.9), aspect=(0.5, 2), crop=14, rotate=15),
}
VOLUME_AUGMENTS = {
    "flips": fs.Augment(hflip=True, vflip=True, dflip=True, crop=(6, 8, 8)),
    "one angle": fs.Augment(rotate=45),
    "three angles": fs.Augment(rotate=[20, fs.Range(-30, 10, chance=0.5), 40], scale=(0.7, 1.4), dflip=True),
}


def values(shape, dtype, salt=0):
    """The same in every version of NumPy, unlike its generators."""
    counts = np.arange(np.prod(shape), dtype=np.int64) + 1000 * salt
    mixed = (counts * counts * 7919 + counts * 104729) % 65521 % 251
    return (mixed / 7 if np.dtype(dtype).kind == "f" else mixed).astype(dtype).reshape(shape)


def digest_of(tensors):
    hashed = hashlib.sha256()
    for tensor in tensors:
        hashed.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        hashed.update(tensor.contiguous().view(torch.uint8).numpy().tobytes())
    return hashed.hexdigest()[:16]


def digest(dataset, augment, **reading):
    loader = fs.DataLoader(dataset, BATCH_SIZE, shuffle=True, seed=SEED, augment=augment, **reading)
    return digest_of(itertools.chain(*loader, *loader))


def _saved(folder, name, array):
    np.save(path := f"{folder}/{name}.npy", array)
    return path


def _types(folder):
    for dtype, (form, store) in itertools.product(TYPES, STORED_FORMS.items()):
        fields = (
            fs.Field(),
            fs.Field(mean=[3, 4, 5], std=[2, 3, 7], pad="reflect"),
            fs.Field(mean=9, std=5, dtype="bfloat16", to_layout="HWC", pad=3),
            fs.Field(channels=[2, 0], dtype="float16", resample="linear", pad="edge"),
            fs.Field(channels=1, dtype="int64", resample="vote", pad=7),
            fs.Info("matrix"),
        )
        path = _saved(folder, f"{dtype}-{form}", store(values((7, 3, 24, 24), dtype)))
        for name, augment in PICTURE_AUGMENTS.items():
            yield f"{dtype}, {form}, {name}", path, fields, {}, augment


def _value_steps(folder):
    radar = values((7, 2, 24, 24), "float32", 1)
    radar[:, :, 3:5, 7:11] = np.nan
    source = {
        "radar": _saved(folder, "radar", radar),
        "labels": _saved(folder, "labels", values((7, 24, 24), "uint8", 2) % 5),
        "wind": _saved(folder, "wind", values((7, 3, 24, 24), "int16", 3) - 100),
    }
    fields = (
        fs.Field("radar", nodata=0, fill_nan=0.08, log="db", clip=(-30, 5), mean=-11, std=4, pad="reflect"),
        fs.Field("radar", fill_nan=[1, 2], log="natural", clip=([-1, -2], None), dtype="float64"),
        fs.Field("radar", fill_nan=0, log="signed", take={"C": 1}),
        fs.Field("labels", remap={4: 255, 1: 0}, dtype="int64", pad=-1),
        fs.Field("labels", resample="linear", clip=(1, 3)),
        fs.Field("wind", vectors=fs.Vector(y=1, x=2, y_up=True), mean=1, std=30),
        fs.Field("wind", vectors=fs.Vector(y=0, x=1)),
        fs.Info("seed"),
    )
    for name, augment in PICTURE_AUGMENTS.items():
        yield f"values, {name}", source, fields, {}, augment


def _resizes(folder):
    path = _saved(folder, "resized", values((7, 2, 24, 24), "float32", 4))
    for size, resample in itertools.product((20, 37), ("linear", "nearest", "vote")):
        for name, augment in PICTURE_AUGMENTS.items():
            fields = (fs.Field(resize=size, resample=resample), fs.Info("matrix"))
            yield f"resize to {size}, {resample}, {name}", path, fields, {}, augment
    unequal = (fs.Field(resize=(9, 31)), fs.Field(crop=(20, 12), resize=(5, 17), dtype="uint8"))
    yield "resize by unequal factors", path, unequal, {}, fs.Augment(hflip=True, vflip=True)
    signals = _saved(folder, "signals", values((7, 2, 90), "int16", 5))
    fields = (fs.Field(resize=(50,), mean=0, std=9), fs.Info("matrix"))
    yield "signals", signals, fields, {"layout": "CL"}, fs.Augment(crop=(32,), pad=4)


def _jitters(folder):
    pictures = _saved(folder, "jittered", values((7, 3, 24, 24), "uint8", 6))
    volumes = _saved(folder, "jittered-volumes", values((6, 2, 10, 12, 12), "float32", 7))
    each = {name: fs.Jitter(**{name: amounts}) for name, amounts in JITTERS.items()}
    each["all by chance"] = fs.Jitter(**{k: fs.Range(*ends, chance=0.6) for k, ends in JITTERS.items()})
    fields = (
        fs.Field(mean=100, std=60, jitter=True),
        fs.Field(channels=0),
        fs.Field(mean=50, std=9, jitter=True, dtype="float16", channels=[1, 0]),
    )
    for (name, jitter), (kind, path), rotate in itertools.product(
        each.items(), {"pictures": pictures, "volumes": volumes}.items(), (None, 30)
    ):
        yield (
            f"jitter {name}, {kind}, rotate {rotate}",
            path,
            fields,
            {},
            fs.Augment(rotate=rotate, jitter=jitter),
        )


def _stacks(folder):
    source = {
        "t": _saved(folder, "t", values((9, 24, 24), "float32", 8)),
        "u": _saved(folder, "u", values((9, 2, 24, 24), ">i2", 9)),
        "v": _saved(folder, "v", values((9, 2, 24, 24), "float32", 10)),
        "land": _saved(folder, "land", values((24, 24), "uint8", 11)),
    }
    stack = ["t", "u", "v"]
    fields = (
        fs.Field(stack, steps=[0, 1], mean=2, std=[1, 2, 3, 4, 5], vectors=fs.Vector(y="v", x="u")),
        fs.Field(stack, steps=fs.Range(1, 2), channels=[4, 0, 1], to_layout="HWC", pad="edge"),
        fs.Field(["t", "v"], steps=0, dtype="float16"),
        fs.Field("land", static=True, dtype="float32"),
        fs.Info("step"),
    )
    for name, augment in PICTURE_AUGMENTS.items():
        yield f"stack, {name}", source, fields, {"window": 3}, augment


def _patches(folder):
    shapes = [(40, 33), (19, 52), (30, 30)]
    source = {
        "image": [_saved(folder, f"scene{n}", values((2, *s), "float32", n)) for n, s in enumerate(shapes)],
        "mask": [_saved(folder, f"mask{n}", values(s, "uint8", n) % 97) for n, s in enumerate(shapes)],
    }
    cuts = {
        "overhanging tiles": fs.Tiles(24, 20, edge="pad"),
        "random patches": fs.Patches(24, 13, by="area"),
    }
    for (kind, patches), pad, (name, augment) in itertools.product(
        cuts.items(), (2, "edge", "reflect"), PICTURE_AUGMENTS.items()
    ):
        fields = (fs.Field("image", pad=pad), fs.Field("mask", dtype="int64", pad=-1), fs.Info("place"))
        yield f"{kind}, pad {pad}, {name}", source, fields, {"patches": patches, "sample_axis": None}, augment
    ruled = fs.Patches(8, 23, focus=fs.Focus("mask", [1, 2]), avoid=fs.Avoid("mask", [96]))
    fields = (fs.Field("image"), fs.Info("place"))
    yield "focus and avoid", source, fields, {"patches": ruled, "sample_axis": None}, "d4"


def _volumes(folder):
    source = {
        "scan": _saved(folder, "scan", values((3, 2, 14, 18, 16), "int16", 12)),
        "organ": _saved(folder, "organ", values((3, 14, 18, 16), "uint8", 13) % 4),
    }
    fields = (
        fs.Field("scan", clip=(10, 200), mean=90, std=50, pad="reflect"),
        fs.Field("organ", dtype="int64", resample="vote", pad=-1),
        fs.Field("organ"),
        fs.Info("matrix"),
    )
    options = {"layout": {"scan": "CDHW", "organ": "DHW"}, "patches": fs.Patches((8, 12, 12), 11)}
    for name, augment in VOLUME_AUGMENTS.items():
        yield f"volumes, {name}", source, fields, options, augment
    halved = (*fields, fs.Field("organ", resize=(4, 6, 6), resample="vote"))
    yield "volumes with a halved mask", source, halved, options, VOLUME_AUGMENTS["three angles"]


def _rows(folder):
    tokens = _saved(folder, "tokens", values((400,), "uint16", 14) % 11)
    fields = (fs.Field(steps=slice(0, -1), dtype="int64"), fs.Positions(after=0, steps=slice(0, -1)))
    yield "positions", tokens, fields, {"window": 33, "stride": 32}, None
    packed = _saved(folder, "packed", values((9, 40), "int32", 15) % 7)
    yield "positions under a crop", packed, (fs.Field(), fs.Positions(after=3)), {}, fs.Augment(crop=(16,))
    table = _saved(folder, "table", values((60, 13), "float64", 16))
    yield "table", table, (fs.Field(mean=list(range(13)), std=3, dtype="float32"), fs.Index()), {}, None
    photos = _saved(folder, "photos", values((6, 70, 70, 3), "uint8", 17))
    for dtype in ("float32", "bfloat16"):
        fields = (fs.Field(mean=[120, 110, 100], std=60, to_layout="CHW", dtype=dtype),)
        for name in ("none", "d4 crop", "area"):
            yield f"photos as {dtype}, {name}", photos, fields, {"layout": "HWC"}, PICTURE_AUGMENTS[name]
    large = _saved(folder, "large", values((5, 2, 300, 300), "float32", 18))
    for name, augment in {"d4": "d4", "warp": fs.Augment(rotate=30, scale=(0.8, 1.2))}.items():
        yield f"samples that threads share, {name}", large, (fs.Field(mean=1, std=2),), {}, augment


def cases(folder, io="auto"):
    """Names, datasets and augmentations. The data is written to `folder`."""
    for part in (_types, _value_steps, _resizes, _jitters, _stacks, _patches, _volumes, _rows):
        for name, source, fields, options, augment in part(folder):
            yield name, fs.Dataset(source, fields, io=io, **options), augment


def digests(folder, io="auto", **reading):
    for name, dataset, augment in cases(folder, io):
        yield name, digest(dataset, augment, **reading)
