"""What a release must keep: its orders and draws, its pickles, its signatures and its flags.

`python tests/release/pinned.py FOLDER`, run with a release installed, stores that release's answers.
"""

import contextlib
import hashlib
import inspect
import io
import itertools
import json
import os
import pickle
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

import fastshard as fs

# Datasets pickle as absolute paths. This one follows the fixture wherever it is checked out.
HERE = "/proc/self/cwd"
COMMANDS = ("inspect", "verify", "stats", "preview", "reshard", "stage", "doctor", "bench")


def save_data():
    pictures = (np.arange(203 * 108) * 7919 % 32749).astype(np.int16).reshape(203, 3, 6, 6)
    for number, rows in enumerate(np.split(np.arange(203), [17, 90, 91])):
        np.save(f"image_{number}.npy", pictures[rows])
    np.save("mask.npy", (pictures[:, 0] % 251).astype(np.uint8))
    np.arange(300, dtype=">u2").tofile("tokens.bin")


def scenes(fields=None, **options):
    return fs.Dataset({"image": f"{HERE}/image_*.npy", "mask": f"{HERE}/mask.npy"}, fields, **options)


def rich_fields():
    image = fs.Field("image", vectors=fs.Vector(y=1, x=2, y_up=True), mean=[1, 2, 3], std=7, fill_nan=0)
    turned = fs.Field("image", channels=[2, 0], dtype="float16", to_layout="HWC")
    fixed = fs.Field("image", channels=1, crop=(2, 3), augment=False)
    return {"x": (image, turned, fixed), "y": fs.Field("mask", dtype="int64"), "row": fs.Index()}


def digest(value):
    def plain(item):
        if isinstance(item, torch.Tensor):
            return [str(item.dtype), item.tolist()]
        if isinstance(item, dict):
            return {key: plain(each) for key, each in item.items()}
        return [plain(each) for each in item] if isinstance(item, (list, tuple)) else item

    return hashlib.sha256(json.dumps(plain(value)).encode()).hexdigest()[:16]


def two_epochs(dataset, world_size=1, **options):
    batches = []
    for rank in range(world_size):
        loader = fs.DataLoader(dataset, rank=rank, world_size=world_size, num_workers=0, **options)
        batches += [list(loader), list(loader)]
    return batches


def resumed(dataset, **options):
    """Three steps on two ranks, and the rest on three."""
    first = fs.DataLoader(dataset, 7, rank=0, world_size=2, num_workers=0, **options)
    list(itertools.islice(first, 3))
    batches = []
    for rank in range(3):
        loader = fs.DataLoader(dataset, 4, rank=rank, world_size=3, num_workers=0, **options)
        loader.load_state_dict(first.state_dict())
        batches.append(list(loader))
    return first.state_dict(), batches


def orders():
    rows = scenes((fs.Index(), fs.Field("mask")))
    shuffles = {"stored": {}, "full": {"shuffle": True}}
    shuffles |= {f"blocks of {size}": {"shuffle": True, "block_size": size} for size in (16, 128, 1000)}
    for (name, shuffle), tail, world_size, seed in itertools.product(
        shuffles.items(), ("exact", "drop", "pad"), (1, 2, 3, 8), (0, 2**63 + 5)
    ):
        batches = two_epochs(rows, world_size, batch_size=5, tail=tail, seed=seed, **shuffle)
        yield f"{name}, {tail}, {world_size} ranks, seed {seed}", digest(batches)
    nestings = {
        "whole": rows,
        "range": Subset(rows, range(10, 150)),
        "reversed range": Subset(rows, range(200, 3, -3)),
        "list": Subset(rows, [index * 37 % 203 for index in range(120)]),
        "joined": ConcatDataset([Subset(rows, range(50, 0, -1)), rows, Subset(rows, range(9, 99))]),
        "cut join": Subset(ConcatDataset([rows, Subset(rows, range(0, 203, 2))]), range(150, 290)),
        "windows": scenes((fs.Index(), fs.Field("mask", steps=[0, 2])), window=3, stride=2),
    }
    for (name, dataset), (kind, shuffle) in itertools.product(nestings.items(), shuffles.items()):
        state, batches = resumed(dataset, seed=3, augment="d4", **shuffle)
        yield f"{name} resumed, {kind}", digest([state["data"], batches])


def draws():
    data = scenes(rich_fields(), layout={"image": "CHW"})
    for hflip, vflip, rot90, crop in itertools.product((0, 1), (0, 1), (0, 1), (None, 4, (3, 5))):
        if not (rot90 and crop == (3, 5)):
            augment = fs.Augment(hflip=hflip, vflip=vflip, rot90=rot90, crop=crop)
            batches = two_epochs(data, batch_size=64, shuffle=True, seed=11, augment=augment)
            yield f"hflip {hflip}, vflip {vflip}, rot90 {rot90}, crop {crop}", digest(batches)
    for preset in ("d4", "flips", "hflip"):
        yield preset, digest(two_epochs(data, 2, batch_size=50, tail="pad", seed=1, augment=preset))
    repeats = two_epochs(data, batch_size=4, sampler=[5, 5, 5, 9, 5, 9], seed=2, augment="d4")
    yield "a sampler's repeats", digest(repeats)
    iterable = fs.IterableDataset(data, 32, shuffle=True, seed=4, augment="d4", rank=1, world_size=2)
    yield "iterable", digest([list(iterable), list(iterable)])


def objects():
    data = scenes(rich_fields(), layout={"image": "CHW"}, io="pread")
    augment = fs.Augment(hflip=True, rot90=True, crop=4)
    iterable = fs.IterableDataset(data, 32, shuffle=True, seed=4, block_size=64, augment=augment)
    iterable.set_epoch(2)
    loader = fs.DataLoader(data, 32, shuffle=True, seed=5, augment=augment, num_workers=0)
    list(loader)
    loaded = fs.DataLoader(data, 32, shuffle=True, seed=5, num_workers=0)
    next(iter(loaded))
    loaded.load_state_dict(loaded.state_dict())
    return {
        "fields": rich_fields(),
        "augment": augment,
        "dataset": data,
        "plain": scenes(),
        "raw windows": fs.Dataset(
            f"{HERE}/tokens.bin",
            fs.Field(steps=slice(1, None), dtype="int32"),
            raw_dtype=">u2",
            window=9,
            stride=4,
        ),
        "one per file": fs.Dataset(f"{HERE}/mask.npy", sample_axis=None),
        "nested": ConcatDataset([Subset(data, range(5, 20)), data]),
        "iterable": iterable,
        "loader": loader,
        "loaded loader": loaded,
        "sampled loader": fs.DataLoader(data, 2, sampler=[3, 1, 4, 1, 5], seed=0, augment="d4"),
        "statistics": fs.statistics(scenes()),
        "loader stats": loader.stats(),
        "error": fs.FormatError("a message"),
    }


def behaviour(name, value):
    """What an object does, as opposed to how it is stored."""
    if name in ("fields", "augment"):
        fields, augment = (value, "d4") if name == "fields" else (rich_fields(), value)
        return digest(two_epochs(scenes(fields), batch_size=64, seed=0, augment=augment))
    if isinstance(value, (fs.DataLoader, fs.IterableDataset)):
        return digest([value.epoch, list(value), list(value)])
    if isinstance(value, fs.Statistics):
        return digest([[field.max.tolist(), field.count.tolist()] for field in value])
    if isinstance(value, fs.LoaderStats):
        return digest([value.samples, value.batches, value.files, bool(str(value))])
    if isinstance(value, fs.FormatError):
        return str(value)
    return digest([value[index] for index in range(len(value))])


def signatures():
    """The parameters of each public callable, as [name, kind, default]; None for other members."""

    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [[each.name, each.kind.name, repr(each.default)] for each in found]

    for name in fs.__all__:
        public = getattr(fs, name)
        yield name, None if public in (fs.FormatError, fs.LoaderStats) else parameters(public)
        for base in getattr(public, "__mro__", ()):
            members = [*vars(base), *vars(base).get("__annotations__", ())]
            for member in members if base.__module__.startswith("fastshard") else ():
                function = getattr(public, member, None)
                if not member.startswith("_"):
                    yield f"{name}.{member}", parameters(function) if inspect.isroutine(function) else None


def flags():
    for command in COMMANDS:
        arguments = mock.patch.object(sys, "argv", ["fastshard", command, "--help"])
        with arguments, contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            runpy.run_module("fastshard", run_name="__main__")
        options = re.findall(r"^  (-.*?)(?:  |$)", text.getvalue(), re.MULTILINE)
        yield command, sorted(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(options)))


def write(answers):
    lines = {
        part: [f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in each.items()]
        for part, each in answers.items()
    }
    parts = [f' "{part}": {{\n' + ",\n".join(each) + "\n }" for part, each in lines.items()]
    Path("answers.json").write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])
    save_data()
    answers = {part.__name__: dict(part()) for part in (orders, draws, signatures, flags)}
    answers["pickles"] = {}
    for name, value in objects().items():
        Path(f"{name.replace(' ', '-')}.pickle").write_bytes(pickle.dumps(value, protocol=4))
        answers["pickles"][name] = behaviour(name, value)
    write(answers)
