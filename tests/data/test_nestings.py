"""Random nestings of Subset and ConcatDataset, read in every way and then changed, against NumPy."""

import random

import h5py
import numpy as np
import pyarrow as pa
import pytest
import torch
import xarray as xr
from PIL import Image
from torch.utils.data import ConcatDataset, Subset

import fastshard as fs
from archived import pack
from declaring import north_up, save_turned_tiff
from gpus import any_gpu
from scenes import distinct, grid_of, patch_of, places_of, save_scenes
from shards import ranks, save
from table_files import FORMS, lists_of, write_parts
from wrappers import Batching, Holding, Threaded

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def among_others(rng, folder, pictures, labels, counts):
    """Files with further times, bands and columns, and the selection that leaves these."""
    folder.mkdir()
    _, bands, height, width = pictures.shape
    chosen = rng.sample(range(bands + 2), bands) if rng.random() < 0.5 else list(range(1, bands + 1))
    whole = np.zeros((len(pictures) + 3, bands + 2, height, width + 3), "i2")
    whole[3:, chosen, :, 2:-1] = pictures
    places = {"time": np.arange(len(whole)) - 3, "band": np.arange(bands + 2), "w": np.arange(width + 3) - 2}
    both = xr.Dataset({"x": (("time", "band", "h", "w"), whole), "y": ("time", [0, 0, 0, *labels])}, places)
    edges = np.cumsum([0, 2, counts[0] + 1, *counts[1:]])
    encoding = {"x": {"chunksizes": (1, 2, height, 3)}} if rng.random() < 0.5 else {}
    for number, (start, end) in enumerate(zip(edges, edges[1:])):
        both.isel(time=slice(start, end)).to_netcdf(folder / f"{number}.nc", encoding=encoding)
    return folder / "*.nc", {"time": slice(0, None), "band": chosen, "w": slice(0, width - 1)}


def rows(rng, folder, shape, window):
    """A dataset of (picture, label), cut into files differently, and the same samples as arrays."""
    counts = [rng.choice([0, 1, 7, 30, 90]) for _ in range(rng.randint(0, 3))] + [20]
    total = sum(counts)
    values = np.random.default_rng(rng.getrandbits(32))
    pictures, labels = values.integers(30000, size=(total, *shape), dtype="i2"), values.permutation(total)
    stored = pictures.astype(rng.choice(["<i2", "<i2", ">i2"]), order=rng.choice("CCCF"))
    kind = rng.choice(
        [
            "apart",
            "apart",
            "records",
            "archives",
            "compressed",
            "tensors",
            "members",
            "groups",
            "table",
            "table",
            "selected",
        ]
    )
    select = None
    if kind == "apart":
        source = {"x": save(folder, stored, counts, "x"), "y": save(folder, labels, None, "y")}
    elif kind == "table":
        table = pa.table({"x": lists_of(pictures, fixed=rng.random() < 0.5), "y": labels})
        source = write_parts(table, folder, rng.choice(["stream", *FORMS]), counts)
    elif kind == "records":
        records = np.empty(total, [("x", stored.dtype, shape), ("y", labels.dtype)])
        records["x"], records["y"] = pictures, labels
        source = save(folder, records, counts)
    elif kind == "tensors":  # Views, so each file holds all of the storage.
        folder.mkdir()
        source = [folder / f"{number}.pt" for number in range(len(counts))]
        tensors = torch.from_numpy(stored.astype("i2")), torch.from_numpy(labels)
        for path, x, y in zip(source, *(each.split(counts) for each in tensors)):
            torch.save({"x": x, "y": y}, path)
    elif kind == "members":
        cuts = np.cumsum(counts)[:-1]
        parts = {"x": np.split(stored, cuts), "y": np.split(labels, cuts)}
        members = {f"{n}.{name}.npy": each[n] for n in range(len(counts)) for name, each in parts.items()}
        path = pack(folder / "all", members, rng.choice(["gnu", "pax", "stored", "mixed"]))
        source = {name: f"{path}/*.{name}.npy" for name in parts}
    elif kind == "selected":
        source, select = among_others(rng, folder, pictures, labels, counts)
    elif kind == "groups":
        folder.mkdir()
        with h5py.File(folder / "all.h5", "w") as file:
            for number, (end, count) in enumerate(zip(np.cumsum(counts), counts)):
                file[f"g{number}/x"], file[f"g{number}/y"] = (
                    stored[end - count : end],
                    labels[end - count : end],
                )
        source = f"{folder}/all.h5/g*"
    else:
        folder.mkdir()
        source = [folder / f"{number}.npz" for number in range(len(counts))]
        for path, end, count in zip(source, np.cumsum(counts), counts):
            part = slice(end - count, end)
            (np.savez if kind == "archives" else np.savez_compressed)(path, x=stored[part], y=labels[part])
    options = {
        "io": rng.choice(["mmap", "pread", "pread"]),
        "stage": rng.choice([None, None, folder / "stage"]),
        "select": select,
    }
    if window:
        options.update(window=window, stride=rng.randint(1, 4))
        ends = np.cumsum(counts)
        firsts = [range(end - count, end - window + 1, options["stride"]) for end, count in zip(ends, counts)]
        taken = np.concatenate(firsts).astype(int)[:, None] + np.arange(window)
        pictures, labels = pictures[taken], labels[taken]
    return lambda fields: fs.Dataset(source, fields, layout={"x": "CHW"}, **options), pictures, labels


def patches(rng, folder, shape, window):
    """The same, as patches of scenes that differ in size. A file's rows are scenes, or steps of windows."""
    steps, size = window or 1, shape[1:]
    extents = [[side + rng.randint(-min(2, side - 1) * bool(n), 30) for side in size] for n in range(3)]
    stacks = distinct([(steps + rng.randrange(2), shape[0], *extent) for extent in extents], np.int64)
    stacks = [(stack % 30011).astype("i2") for stack in stacks]
    labels = distinct([(len(stack),) for stack in stacks], np.int64)
    dtype, order = rng.choice(["<i2", "<i2", ">i2"]), rng.choice("CCCF")
    stored = [stack.astype(dtype, order=order) for stack in stacks]
    if rng.random() < 0.7:
        source = {"x": save_scenes(folder, stored, "x"), "y": save_scenes(folder, labels, "y")}
    else:
        folder.mkdir()
        source = [folder / f"{number}.npz" for number in range(len(stacks))]
        for path, x, y in zip(source, stored, labels):
            rng.choice([np.savez, np.savez_compressed])(path, x=x, y=y)
    scenes = [
        (x[at : at + window], y[at : at + window]) if window else (x[at], y[at])
        for x, y in zip(stacks, labels)
        for at in range(len(x) - steps + 1)
    ]
    stride, edge = [max(side // 2, 11) for side in size], rng.choice(["flush", "pad", "drop"])
    options = {"io": rng.choice(["mmap", "pread"]), "stage": rng.choice([None, None, folder / "stage"])}
    options.update(layout={"x": "CHW"}, window=window, patches=fs.Tiles(size, stride, edge=edge))
    places = grid_of([x.shape[-2:] for x, _ in scenes], size, stride, edge)
    if rng.random() < 0.5:
        options["patches"] = fs.Patches(size, rng.randint(1, 60), fixed=True)
        places = places_of(fs.Dataset(source, (fs.Field("x"), fs.Info("place")), **options)).tolist()
    pictures = np.stack([patch_of(scenes[scene][0], origin, size) for scene, *origin in places])
    labels = np.stack([scenes[scene][1] for scene, *_ in places])
    return lambda fields: fs.Dataset(source, fields, **options), pictures, labels


def png_files(rng, folder, shape, window):
    """The same, as PNG files in a folder for each clip, beside a vector of labels."""
    if shape[0] > 4:
        return rows(rng, folder, shape, window)
    counts = [rng.choice([1, 6, 11]) for _ in range(rng.randint(0, 2))] + [7]
    values = np.random.default_rng(rng.getrandbits(32))
    pictures, labels = (
        values.integers(256, size=(sum(counts), *shape), dtype="u1"),
        values.permutation(sum(counts)),
    )
    clips = np.repeat(np.arange(len(counts)), counts)
    for number, (picture, clip) in enumerate(zip(pictures, clips)):
        (folder / "x" / str(clip)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture.transpose(1, 2, 0)).save(folder / "x" / str(clip) / f"{number:02}.png")
    source, stage = {"x": folder / "x", "y": labels}, rng.choice([None, None, folder / "stage"])
    if window:
        taken = np.flatnonzero(clips[: 1 - window] == clips[window - 1 :])[:, None] + np.arange(window)
        pictures, labels = pictures[taken], labels[taken]

    def make(fields):
        widened = [
            fs.Field("x", channels=f.channels, steps=f.steps, crop=f.crop, dtype="int16") for f in fields[:-1]
        ]
        return fs.Dataset(source, (*widened, fields[-1]), window=window, stage=stage)

    return make, pictures.astype("i2"), labels


def spaced_maps(rng, folder, shape, window):
    """The same, as GeoTIFFs of finer pixels that lie any way round, brought to one spacing."""
    if window:
        return rows(rng, folder, shape, window)
    values, count = np.random.default_rng(rng.getrandbits(32)), rng.choice([2, 9])
    pictures, labels = values.integers(30000, size=(count, *shape), dtype="i2"), values.permutation(count)
    folder.mkdir()
    for number, picture in enumerate(pictures):
        factor, flips = rng.choice([1, 2, 3]), rng.choice(["", "x", "y"]) if number else ""
        finer = picture.repeat(factor, 1).repeat(factor, 2)[:, : 1 - factor or None, : 1 - factor or None]
        transform = north_up(pixel=30 / factor)
        save_turned_tiff(folder / f"{number}.tif", finer, transform, flips, interleave="band")
    source, io = {"x": f"{folder}/*.tif", "y": labels}, rng.choice(["mmap", "pread"])
    return lambda fields: fs.Dataset(source, fields, spacing=30, io=io), pictures, labels


def selection(rng, shape, window):
    """Options of a Field, and the same as an operation on arrays."""
    channels = rng.choice([None, [shape[0] - 1], slice(1, None), [2, 0], [0, 2, 2], slice(None, None, -2)])
    steps = rng.choice([None, [0, window - 1], slice(1, None), [1]]) if window else None
    crop = rng.choice([None, None, (rng.randint(1, shape[1]), rng.randint(1, shape[2]))])

    def apply(pictures):
        pictures = pictures if channels is None else pictures[..., channels, :, :]
        pictures = pictures if steps is None else pictures[:, steps]
        height, width = crop or shape[1:]
        top, left = (shape[1] - height) // 2, (shape[2] - width) // 2
        return pictures[..., top : top + height, left : left + width]

    return fs.Field("x", channels=channels, steps=steps, crop=crop), apply


def nest(rng, leaves, depth):
    """A dataset, and the number that each of its samples has among all the leaves' samples."""
    kind = rng.choice(["join", "join", "list", "range"]) if depth else "leaf"
    if kind == "leaf":
        return rng.choice(leaves)
    if kind == "join":
        datasets, numbers = zip(*(nest(rng, leaves, rng.randrange(depth)) for _ in range(rng.randint(1, 3))))
        return ConcatDataset(datasets), np.concatenate(numbers)
    dataset, numbers = nest(rng, leaves, depth - 1)
    if kind == "list":
        indices = rng.choices(range(-len(numbers), len(numbers)), k=rng.randint(1, 150))
    else:
        first, last = (rng.randrange(-len(numbers), len(numbers)) for _ in range(2))
        step = rng.choice([1, 1, 2, 5])
        indices = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    return Subset(dataset, indices), numbers[list(indices)]


def in_memory(rng, shape, window, edits):
    """As `rows`, but the arrays are views, which follow the function that it adds to `edits`."""
    values, count = np.random.default_rng(rng.getrandbits(32)), rng.choice([9, 40])
    arrays = {"x": values.integers(30000, size=(count, *shape), dtype="i2"), "y": values.permutation(count)}
    source = {name: rng.choice([np.array, torch.tensor])(array) for name, array in arrays.items()}

    def edit():
        for name, given in source.items():
            if torch.is_tensor(given):
                rng.choice([given.share_memory_, lambda given=given: given.set_(given.clone()), given.size])()
            given += 1
            arrays[name] += 1

    edits.append(edit)
    views = [
        np.moveaxis(np.lib.stride_tricks.sliding_window_view(each, window, 0), -1, 1) if window else each
        for each in arrays.values()
    ]
    return lambda fields: fs.Dataset(source, fields, window=window), *views


def numbers_of(dataset, leaves):
    """As the nesting is now."""
    if isinstance(dataset, Subset):
        return numbers_of(dataset.dataset, leaves)[list(dataset.indices)]
    if isinstance(dataset, ConcatDataset):
        return np.concatenate([numbers_of(each, leaves) for each in dataset.datasets])
    return next(numbers for leaf, numbers in leaves if leaf is dataset)


def holders(dataset):
    if isinstance(dataset, (Subset, ConcatDataset)):
        yield dataset
        for member in getattr(dataset, "datasets", None) or [dataset.dataset]:
            yield from holders(member)


def change(rng, dataset, leaves):
    """Swaps a dataset or changes indices somewhere in it. Every length stays."""
    holder = rng.choice(list(holders(dataset)))

    def another(old):
        leaf, _ = rng.choice(leaves)
        return Subset(leaf, rng.choices(range(len(leaf)), k=len(old)))

    if isinstance(holder, ConcatDataset):
        at = rng.randrange(len(holder.datasets))
        holder.datasets[at] = another(holder.datasets[at])
    elif rng.random() < 0.4:
        holder.dataset = another(holder.dataset)
    elif isinstance(holder.indices, list):
        holder.indices[rng.randrange(len(holder))] = rng.randrange(len(holder.dataset))
    else:
        holder.indices = rng.choices(range(len(holder.dataset)), k=len(holder))


def keys(tensors):
    return [b"".join(np.ascontiguousarray(part).tobytes() for part in sample) for sample in zip(*tensors)]


@pytest.mark.parametrize("seed", range(150))
def test_any_nesting_gives_numpys_rows(tmp_path, seed):
    rng = random.Random(seed)
    shape = rng.choice([(3, 1, 1), (3, 5, 7), (4, 40, 64), (6, 3, 3000)])
    window = rng.choice([None, None, 2, 5])
    selections = [selection(rng, shape, window) for _ in range(rng.randint(1, 2))]
    fields = (*(field for field, _ in selections), fs.Field("y"))
    leaves, arrays, edits = [], [], []
    for number in range(rng.randint(1, 3)):
        if kind := rng.choice([rows, rows, patches, png_files, spaced_maps, None]):
            make, pictures, labels = kind(rng, tmp_path / str(number), shape, window)
        else:
            make, pictures, labels = in_memory(rng, shape, window, edits)
        leaves.append((make(fields), sum(len(each) for _, each in arrays) + np.arange(len(labels))))
        arrays.append((pictures, labels))
    dataset, _ = nest(rng, leaves, 3)

    def held():
        stored = [key for x, y in arrays for key in keys([*(apply(x) for _, apply in selections), y])]
        return [stored[number] for number in numbers_of(dataset, leaves)]

    expected = held()

    shuffle = rng.random() < 0.8
    options = {"batch_size": rng.choice([2, 7, 32]), "shuffle": shuffle, "seed": seed}
    options.update(
        block_size=rng.choice([None, 5, 64, 256]) if shuffle else None, num_workers=rng.randint(0, 2)
    )
    world_size = min(rng.randint(1, 3), len(dataset))
    memory = rng.choice([2**16, 2**20, 2**30])
    while True:  # The least that is enough, to within a factor of two.
        try:
            loaders = ranks(dataset, world_size, memory=memory, **options)
            break
        except ValueError as error:
            if "Raise memory" not in str(error):
                raise
            memory *= 2
    seen = [key for loader in loaders for batch in loader for key in keys(batch)]
    if not shuffle and world_size == 1:
        assert seen == expected
    assert sorted(seen) == sorted(expected)
    assert all(loader.stats().peak_memory_bytes <= memory for loader in loaders)
    index = rng.randrange(len(dataset))
    assert keys([[part] for part in dataset[index]]) == [expected[index]]

    for edit in edits:
        edit()
    swapped = list(holders(dataset)) and rng.random() < 0.8
    if swapped:
        change(rng, dataset, leaves)
    expected = held()
    if (swapped and memory < 2**30) or rng.random() < 0.3:  # Otherwise they keep what they have read ahead.
        for loader in loaders:
            loader.memory, loader.num_workers = 2**30, rng.randint(0, 2)
            loader.transform = rng.choice([None, tuple])
    if rng.random() < 0.3:
        wrapped = rng.choice([Holding, Threaded, Batching])(dataset)
        loaders = ranks(wrapped, world_size, **{**options, "num_workers": 0})
    seen = [key for loader in loaders for batch in loader for key in keys(batch)]
    if not shuffle and world_size == 1:
        assert seen == expected
    assert sorted(seen) == sorted(expected)


@pytest.mark.parametrize("seed", range(40))
def test_views_of_any_nesting_are_crops_of_numpys_rows(tmp_path, seed):
    """View 0 is the sample as it is."""
    rng = random.Random(seed)
    shape, window = rng.choice([(3, 5, 7), (4, 40, 64), (6, 3, 3000)]), rng.choice([None, None, 2])
    picks = [slice(None), *(rng.choice([slice(None), [2, 0], [1], slice(1, 3)]) for _ in range(3))]
    crops = [(rng.randint(1, shape[1]), rng.randint(1, shape[2])) for _ in picks[1:]]
    fields = [fs.Field("x", channels=chosen, view=view) for view, chosen in enumerate(picks)]
    fields += [fs.Info("matrix", view=view) for view in range(len(picks))]
    leaves, stored = [], []
    for number in range(rng.randint(1, 2)):
        make, pictures, _ = rng.choice([rows, patches])(rng, tmp_path / str(number), shape, window)
        leaves.append((make(fields), len(stored) + np.arange(len(pictures))))
        stored += list(pictures)
    dataset, numbers = nest(rng, leaves, 2)
    augment = [None, *(fs.Augment(crop=crop) for crop in crops)]
    options = {"shuffle": True, "block_size": rng.choice([None, 64]), "num_workers": rng.randint(0, 2)}
    seen = []
    for loader in ranks(dataset, min(2, len(dataset)), batch_size=7, seed=seed, augment=augment, **options):
        for whole, *views in (sample for batch in loader for sample in zip(*batch)):
            seen.append(whole.numpy().tobytes())
            for view, matrix, chosen, (height, width) in zip(views, views[4:], picks[1:], crops):
                top, left = (matrix - views[3])[:, -1].int().tolist()
                assert torch.equal(view, whole[..., chosen, top : top + height, left : left + width])
    assert sorted(seen) == sorted(stored[number].tobytes() for number in numbers)


@pytest.mark.parametrize("seed", range(60))
def test_a_gpu_gives_numpys_rows_of_any_nesting(tmp_path, seed):
    rng = random.Random(seed)
    shape, window = (
        rng.choice([(3, 1, 1), (3, 5, 7), (4, 40, 64), (6, 3, 700)]),
        rng.choice([None, None, 2, 5]),
    )
    selections = [selection(rng, shape, window) for _ in range(rng.randint(1, 2))]
    leaves, stored = [], []
    for number in range(rng.randint(1, 3)):
        kind = rng.choice([rows, rows, patches, png_files, lambda rng, _, *form: in_memory(rng, *form, [])])
        make, pictures, labels = kind(rng, tmp_path / str(number), shape, window)
        fields = (*(field for field, _ in selections), fs.Field("y"))
        leaves.append((make(fields), len(stored) + np.arange(len(labels))))
        stored += keys([*(apply(pictures) for _, apply in selections), labels])
    dataset, numbers = nest(rng, leaves, 3)
    world_size, memory = min(rng.randint(1, 2), len(dataset)), rng.choice([2**16, 2**30])
    options = {
        "shuffle": True,
        "seed": seed,
        "block_size": rng.choice([None, 64]),
        "num_workers": rng.randint(0, 2),
    }
    options.update(batch_size=rng.choice([2, 7, 32]), device="cuda")
    with any_gpu(early=rng.random() < 0.5) as gpu:
        while True:  # The least that is enough, to within a factor of two.
            try:
                loaders = ranks(dataset, world_size, device_memory=memory, **options)
                break
            except ValueError as error:
                if "Raise it" not in str(error):
                    raise
                memory *= 2
        for _ in range(3):
            batches = gpu.fetch([batch for loader in loaders for batch in loader])
            assert sorted(key for batch in batches for key in keys(batch)) == sorted(
                stored[n] for n in numbers
            )
