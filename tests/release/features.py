"""What 0.3.0 added, as one loader for each kind of data and batch. feature_files.py stores the answers."""

import itertools
import json
import random

import numpy as np
import torch

import fastshard as fs
from fastshard import Augment, Field, Info
from release.pinned import HERE, digest
from release.routes import values

RGB = {"mode": "RGB", "mean": (124, 116, 104), "std": (58, 57, 57)}
COLOR = fs.Color(brightness=0.4, contrast=0.4, saturation=0.2, hue=0.1, chance=0.8, grey=0.2)
RESIZED = Augment(crop=12, area=(0.08, 1), hflip=True)
WARPED = Augment(crop=4, hflip=True, rotate=fs.Range(-40, 40, chance=0.7), scale=(0.8, 1.2))


def data(source, fields=None, **options):
    whole = {k: f"{HERE}/{v}" for k, v in source.items()} if isinstance(source, dict) else f"{HERE}/{source}"
    return fs.Dataset(whole, fields, **options)


def documents(**boundaries):
    fields = (Field(dtype="int64"), Field(dtype="int64", first=-100, blank=-100), fs.Positions(), fs.Index())
    sequences = fs.Sequences(**(boundaries or {"after": 0}))
    return data(
        "tokens.bin", (*fields, Info("offsets"), Info("longest")), raw_dtype="uint16", sequences=sequences
    )


def episodes():
    fields = (Field("actions", pad="edge", std="@spread"), Field("actions", pad="blank"), Info("valid"))
    return data("demos.hdf5/demo_*", fields, window=4, sequences=fs.Sequences(overhang=(1, 2)))


def views(count):
    fields = [Field(view=view, jitter=True, **RGB) for view in range(count)]
    return data("photos", [*fields, Info("matrix", view=count - 1)])


def bands():
    fields = (Field(["fine", "coarse"], std=9, fill_nan=0), Field("coarse"), Field("cover"), Info("place"))
    patches = fs.Patches(8, 9, focus=fs.Focus("cover", [1, 2, 3]), avoid=fs.Avoid("cover", [60]))
    return data(
        {name: f"{name}.tif" for name in ("fine", "coarse", "cover")}, fields, grid="fine", patches=patches
    )


def ruled(patches, *arguments, **rules):
    patches = patches(6, *arguments, avoid=fs.Avoid("x", list(range(6))), **rules)
    return data({"x": "fine.tif"}, (Field("x"), Info("matrix")), patches=patches)


def scans(**options):
    fields = (Field(std=9), Field(), Info("matrix"))
    return data("scan_*.nii.gz", fields, patches=fs.Patches((4, 5, 5), 7), **options)


def speech():
    layout = {"sound": "CL", "mel": "CL"}
    source = {"sound": "sounds/*.wav", "mel": "mel_*.npy"}
    return data(source, sample_axis=None, layout=layout, grid="sound", hop={"mel": 8})


def selection():
    select = {"time": slice("1979", None), "level": [850, 500], "lat": slice(60, 30)}
    return data("era.nc", Field("z", mean="z_mean", std="@spread"), select=select, sample_axis={"z": "time"})


def tensors():
    fields = (
        Field(vectors=fs.Tensor(yy=0, yx=1, xy=2, xx=3)),
        Field(channels=[0, 1], vectors=fs.Vector(y=0, x=1, pixels=True), resize=(2, 8)),
    )
    return fs.Dataset(values((5, 4, 4, 4), "int8"), fields)


def cells():
    fields = (Field("X"), Field("X", channels=[7, 2], log="signed"), Field("obs/kind", dtype="int64"))
    return data("plate*.h5ad", fields)


def seeds(**options):
    return fs.Dataset(np.arange(9), (Field(), Info("seed")), **options)


def draw(sample, rng):
    """Only from streams that their libraries promise to keep."""
    return (
        sample,
        rng.bit_generator.random_raw() >> 1,
        random.random(),
        np.random.rand(),
        str(torch.initial_seed()),
    )


def draw_in_a_thread(sample, rng):
    return sample, rng.bit_generator.random_raw() >> 1


def lengthen(sample, rng):
    return torch.arange(sample + rng.bit_generator.random_raw() % 5)


class Wrapper:
    """Not ours, around a dataset that draws, with a draw of its own."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index], random.random()


PADDED, MAPPED = {"batching": fs.Padded()}, {"map": draw, "num_workers": 0}
# Each makes a dataset, and has the options of its loader.
CASES = {
    "resized photos": (lambda: data("photos", (Field(**RGB), Info("folder"))), {"augment": RESIZED}),
    "centred photos": (lambda: data("photos", Field(crop=0.875, resize=10, **RGB)), {}),
    "draft photos": (lambda: data("photos", Field(mode="L", draft=16)), PADDED),
    "photos and masks": (lambda: data({"x": "photos", "y": "masks"}), {"augment": WARPED}),
    "forms of pictures": (lambda: data("forms", Field(mode="RGB")), {}),
    "deep picture": (lambda: data("deep.png", Field(dtype="int32"), patches=fs.Tiles(4)), {}),
    "webp": (lambda: data("lossless.webp", patches=fs.Tiles(4)), {}),
    "views": (lambda: views(3), {"augment": [RESIZED, RESIZED, WARPED]}),
    "color": (lambda: views(1), {"augment": Augment(crop=9, color=COLOR)}),
    "padded": (documents, {"batching": fs.Padded(multiple=4, side="left")}),
    "padded by budget": (documents, {"batching": fs.Padded(budget=96), "batch_size": 1}),
    "joined": (lambda: documents(before=3), {"batching": fs.Joined()}),
    "joined by budget": (documents, {"batching": fs.Joined(budget=70), "batch_size": 1, "block_size": 8}),
    "packed": (lambda: fs.Packed(documents(lengths=[1, 9, 4, 0, 6] * 15), 16), {}),
    "split": (lambda: fs.Packed(documents(), 16, split=True), {}),
    "mixed packs": (
        lambda: fs.Mix([fs.Packed(documents(after=n), 16, split=True) for n in (0, 1)], [2, 1]),
        {},
    ),
    "written sequences": (lambda: data("written"), PADDED),
    "episodes": (episodes, {}),
    "windows in time": (lambda: data("cube_*.nc", window=2, sequences=fs.Sequences(time="time")), {}),
    "map": (seeds, MAPPED),
    "map in processes": (seeds, {**MAPPED, "num_workers": 1}),
    "map in threads": (seeds, {"map": draw_in_a_thread, "num_workers": 2, "worker_method": "thread"}),
    "padded map": (lambda: range(9), {**MAPPED, "map": lengthen, **PADDED}),
    "wrapper": (lambda: Wrapper(seeds()), {}),
    "fixed": (lambda: seeds(fixed=True), {}),
    "turned cubes": (lambda: data("cube_*.nc", (Field("v"), Field("v", dtype="int32", fill_nan=-1))), {}),
    "bands": (bands, {"augment": Augment(rot90=True, rotate=fs.Range(-40, 40, chance=0.5))}),
    "warped patches that keep rules": (
        lambda: ruled(fs.Patches, 20, focus=fs.Focus("x", list(range(9, 20)))),
        {"augment": Augment(rotate=90, scale=(1, 2))},
    ),
    "warped tiles that keep rules": (
        lambda: ruled(fs.Tiles, 3),
        {"augment": Augment(rotate=90, scale=(1, 2))},
    ),
    "rigid rotation": (scans, {"augment": Augment(rotate=[20, 30, 40])}),
    "spacing": (
        lambda: scans(spacing=(1.5, 1.5, 2), orient="RAS"),
        {"augment": Augment(dflip=True, rotate=20)},
    ),
    "hop": (speech, {"augment": Augment(crop=(32,))}),
    "selection": (selection, {}),
    "tensors and flow": (tensors, {"augment": "flips"}),
    "webdataset": (lambda: data("shard.tar", sample_axis=None), {"augment": "hflip"}),
    "zip": (lambda: data("latents.zip/**/*.npy"), {"block_size": 4}),
    "arrow": (lambda: data("rows.arrow"), PADDED),
    "compressed arrow": (lambda: fs.Packed(data("squeezed.arrow", Field("ids")), 8), {}),
    "parquet": (lambda: data("rows.parquet"), {"block_size": 8, **PADDED}),
    "hive": (lambda: data("hive/**"), {}),
    "pictures in a table": (lambda: data("pictures.arrow"), {"augment": Augment(crop=4)}),
    "cells": (cells, {"block_size": 4}),
    "torch file": (lambda: data("tensors.pt"), {}),
    "bytes": (lambda: data("sounds/*.wav", raw_dtype="uint8", sample_axis=None), {"batching": fs.Joined()}),
}


def loader(name, **more):
    make, options = CASES[name]
    return fs.DataLoader(make(), **{"batch_size": 2, "shuffle": True, "seed": 8, **options, **more})


def objects():
    yield from ((name, loader(name)) for name in CASES)
    yield "iterable", fs.IterableDataset(documents(), 3, shuffle=True, seed=1, batching=fs.Joined())
    yield "statistics", fs.statistics(data({"a": "fine.tif", "b": "fine.tif"}), joint=True)
    used = loader("map")
    list(used)
    yield "loader stats", used.stats()


def state_of(name):
    begun = loader(name)
    begun.set_epoch(3)
    next(iter(begun))
    return json.loads(json.dumps(begun.state_dict()))


def rest(name, state):
    """Of the epoch, on two ranks."""
    ranks = [loader(name, rank=rank, world_size=2) for rank in (0, 1)]
    for each in ranks:
        each.load_state_dict(state)
    return digest(list(map(list, ranks)))


def description(name):
    """What a program reads off a dataset, to build its model and write its results."""
    dataset = CASES[name][0]()
    found = {"length": len(dataset)}
    if isinstance(dataset, fs.Dataset):
        found["arrays"] = [[each.name, str(each.dtype), each.shape] for each in dataset.arrays]
        found |= {"categories": dataset.categories} if name == "cells" else {}
        found |= {"classes": dataset.classes} if name == "resized photos" else {}
        if name in ("bands", "spacing"):
            found["scenes"] = dataset.scenes
            found["grids"] = [
                [np.asarray(each.affine).tolist(), each.crs, each.shape] for each in dataset.grids
            ]
    return json.loads(json.dumps(found))


def orders():
    """Budgets and packs over enough documents to have several sections, at each end of an epoch."""
    lengths = values((70_000,), "int64") % 23 + 1
    corpus = fs.Dataset(
        np.zeros(lengths.sum(), "uint8"), (Field(), fs.Index()), sequences=fs.Sequences(lengths=lengths)
    )
    kinds = {
        "padded": (corpus, {"batching": fs.Padded(budget=4096)}),
        "joined": (corpus, {"batching": fs.Joined(budget=4096), "tail": "drop"}),
        "packed": (fs.Packed(corpus, 64), {"batch_size": 64}),
        "split": (fs.Packed(corpus, 64, split=True), {"batch_size": 64}),
    }
    shuffles = {"stored": {}, "full": {"shuffle": True}, "blocks": {"shuffle": True, "block_size": 2048}}
    for (kind, (dataset, options)), (name, shuffle) in itertools.product(kinds.items(), shuffles.items()):
        last = fs.DataLoader(dataset, rank=6, world_size=7, seed=2**63 + 5, **options, **shuffle)
        last.set_epoch(1)
        numbers = [index for _, index in last]
        yield f"{kind}, {name}", digest([len(last), numbers[0], numbers[-1]])
