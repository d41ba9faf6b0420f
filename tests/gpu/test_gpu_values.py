"""The GPU gives the host's bits: those that the release pinned, and those of random fields."""

import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest

import fastshard as fs
from declaring import north_up, save_nifti, save_tiff
from gpus import compare, made_on_host
from release import routes
from shards import save

PINS = json.loads((Path(__file__).parents[1] / "fixtures/release-0.2.0/answers.json").read_text())["routes"]
WHOLE = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
REAL = ["float16", "float32", "float64"]
NAN, INF = float("nan"), float("inf")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize(("io", "threads"), [("mmap", 0), ("pread", 2)])
def test_it_matches_every_pin(gpu, tmp_path, io, threads):
    """The first batches are streamed, and the later ones resident."""
    found, declined = {}, set()
    for name, dataset, augment in routes.cases(tmp_path, io):
        options = {"shuffle": True, "seed": routes.SEED, "augment": augment}
        loader = gpu.loader(dataset, routes.BATCH_SIZE, num_workers=threads, **options)
        batches = [*loader, *loader]
        found[name] = routes.digest_of(itertools.chain(*gpu.fetch(batches)))
        declined.update(line.partition(": it ")[2] for line in made_on_host(loader))
        assert loader.stats().resident_bytes > 0
    assert found == PINS
    assert all("checked for NaN" in reason for reason in declined)


def awkward(rng, shape, dtype):
    """Small numbers, among the type's extremes."""
    values = np.random.default_rng(rng.getrandbits(32))
    plain = values.integers(0 if dtype[0] in "ub" else -9, 10, shape).astype(dtype)
    if dtype == "bool":
        return values.random(shape) < 0.5
    if dtype in REAL:
        info = np.finfo(dtype)
        plain = plain / np.array(rng.choice([1, 2, 7]), dtype)
        odd = [NAN, INF, -INF, -0.0, info.max, info.min, info.tiny, info.smallest_subnormal, 65520 / 2, 1e-7]
    else:
        info = np.iinfo(dtype)
        odd = [info.max, info.min, info.max - 1, info.min + 1, info.max // 2 + 1]
    share = rng.choice([0, 0.02, 0.3])
    return np.where(values.random(shape) < share, values.choice(np.array(odd, dtype), shape), plain)


def random_field(rng, arrays, channels, volume):
    def maybe(chance, *choices):
        return rng.choice(choices) if rng.random() < chance else None

    options = {
        "dtype": maybe(0.7, *WHOLE[:5], "int32", "int64", *REAL, *REAL, "bfloat16"),
        "mean": maybe(0.3, 2, [0.5 * n for n in range(channels)]),
        "std": maybe(0.3, 3, [1 + n / 3 for n in range(channels)]),
        "nodata": maybe(0.2, 0, [1, 3]),
        "fill_nan": maybe(0.4, 0, 4, list(range(channels))),
        "clip": maybe(0.2, (-2, 5), (None, 3), (list(range(-channels, 0)), None)),
        "log": maybe(0.15, "natural", "db", "signed"),
        "remap": maybe(0.1, {1: 7, 0: 2, 5: -1}, {3: 1}),
        "pad": maybe(0.6, "edge", "reflect", "blank", 3, -1, 0.5, 300, NAN),
        "blank": maybe(0.3, 1, 5),
        "resample": maybe(0.4, "linear", "nearest", "vote"),
        "resize": maybe(0.15, *([(3, 7, 7), (9, 20, 20)] if volume else [7, 30])),
        "to_layout": maybe(0.3, *(["DHWC", "CWHD"] if volume else ["HWC", "CHW", "WCH"])),
        "vectors": maybe(0.15, fs.Vector(y=0, x=2), fs.Vector(y=1, x=0, y_up=True)),
        "jitter": maybe(0.3, True),
    }
    if rng.random() < 0.3:
        options["channels"] = [rng.randrange(3) for _ in range(channels)]
    return fs.Field(arrays, **{name: value for name, value in options.items() if value is not None})


def random_augment(rng, volume):
    sometimes = {name: fs.Range(*ends, chance=0.6) for name, ends in routes.JITTERS.items()}
    options = {
        "hflip": True,
        "vflip": True,
        "dflip": volume,
        "rot90": True,
        "crop": (3, 6, 6) if volume else rng.choice([6, 7]),
        "rotate": fs.Range(-170, 100, chance=0.7) if not volume or rng.random() < 0.5 else [30, 20, 50],
        "scale": fs.Range(0.4, 2.5, chance=0.7),
        "jitter": fs.Jitter(**sometimes),
    }
    chosen = {name: value for name, value in options.items() if rng.random() < 0.4}
    if "crop" in chosen and rng.random() < 0.7:
        chosen.update({"pad": 3} if volume or rng.random() < 0.5 else {"area": (0.2, 1)})
    return fs.Augment(**chosen)


def random_case(rng, folder):
    """Raises ValueError for a combination that the host refuses too."""
    volume = rng.random() < 0.25
    size = (5, 13, 13) if volume else (13, 13)
    layout = "CDHW" if volume else rng.choice(["CHW", "CHW", "HWC"])
    source = {}
    for name in "ab":
        values = awkward(
            rng, (8, *size, 3) if layout == "HWC" else (8, 3, *size), rng.choice(WHOLE + 3 * REAL)
        )
        source[name] = save(folder, rng.choice(list(routes.STORED_FORMS.values()))(values), [5, 3], name)
    stacks = layout != "HWC" and rng.random() < 0.2
    field = random_field(rng, ["a", "b"] if stacks else "a", 6 if stacks else 3, volume)
    patch = (4, 10, 10) if volume else 10
    episodes = {"window": 3, "sequences": fs.Sequences(lengths=[2, 4, 2], overhang=(1, 2))}
    options = rng.choice([{}, {}, {"window": 2}, episodes, {"patches": fs.Tiles(patch, edge="pad")}])
    return fs.Dataset(source, (field, fs.Index()), layout=layout, **options), random_augment(rng, volume)


@pytest.mark.parametrize("seed", range(20))
def test_random_fields_equal_the_hosts(gpu, tmp_path, seed):
    rng, made = random.Random(seed), 0
    for attempt in itertools.count():
        try:
            dataset, augment = random_case(rng, tmp_path / str(attempt))
            list(itertools.chain(*[fs.DataLoader(dataset, 5, shuffle=True, seed=3, augment=augment)] * 2))
        except ValueError:
            continue
        made += not made_on_host(compare(gpu, dataset, augment=augment, num_workers=0))
        if made == 15:
            break


def test_views_and_colors(gpu, tmp_path):
    color = fs.Color(brightness=0.8, contrast=0.8, saturation=0.8, hue=0.5, grey=0.2, chance=0.8)
    augment = [
        fs.Augment(crop=19, area=(0.3, 1), hflip=True, color=color, jitter=fs.Jitter(blur=(0.1, 2))),
        fs.Augment(crop=11, pad=2, rotate=fs.Range(-30, 30, chance=0.5), color=color),
    ]
    fields = [
        fs.Field(mean=[120, 110, 100], std=60, to_layout="CHW", jitter=True),
        fs.Field(clip=(10, 200), dtype="float16", jitter=True, view=1),
        fs.Field(channels=1, view=1),
    ]
    paths = save(tmp_path, routes.values((22, 30, 27, 3), "uint8"))
    for window in (None, 2):
        assert not made_on_host(
            compare(gpu, fs.Dataset(paths, fields, layout="HWC", window=window), augment=augment)
        )


def on_a_grid(folder):
    source = {
        name: save_tiff(
            folder / f"{name}.tif", routes.values((2, side, side), "int16"), north_up(*corner, pixel)
        )
        for name, side, corner, pixel in [
            ("fine", 72, (500_000, 4_000_000), 10),
            ("coarse", 12, (500_000, 4_000_000), 60),
            ("between", 40, (499_955, 4_000_070), 30),
        ]
    }
    fields = [
        fs.Field(list(source), std=9, pad=-1),
        fs.Field("coarse"),
        fs.Field("coarse", resize=48, resample="vote"),
        fs.Field("fine", resize=8, resample="linear"),
        fs.Field("between", pad="blank"),
    ]
    return fs.Dataset(source, fields, grid="fine", patches=fs.Patches(24, 10))


def at_a_spacing(folder):
    paths = [
        save_nifti(folder / f"{n}.nii", routes.values((14, 40, 33), "int16", n), np.diag([*steps, 1]))
        for n, steps in enumerate([(-3, 0.8, 1.1), (1.5, -1.5, -1.2)])
    ]
    fields = fs.Field(std=9, pad=NAN), fs.Field(), fs.Field(resample="vote", pad="reflect"), fs.Info("matrix")
    return fs.Dataset(paths, fields, spacing=1.5, orient="RAS", patches=fs.Patches((6, 18, 18), 10))


def with_figures_of_files(folder):
    for n in range(3):
        np.savez(folder / f"{n}.npz", x=routes.values((4, 2, 18, 18), "int16", n), m=[n, -2.5], s=n + 1.5)
    return fs.Dataset(folder / "?.npz", fs.Field("x", mean="m", std="s"))


def with_a_tensor(folder):
    paths = save(folder, routes.values((10, 4, 18, 18), "float32"))
    return fs.Dataset(paths, [fs.Field(vectors=fs.Tensor(0, 1, 2, 3), resize=size) for size in (None, 18)])


@pytest.mark.parametrize("make", [on_a_grid, at_a_spacing, with_figures_of_files, with_a_tensor])
def test_grids_spacings_figures_of_files_and_tensors(gpu, tmp_path, make):
    dataset, crop = make(tmp_path), (4, 12, 12) if make is at_a_spacing else 12
    warp = {"scale": fs.Range(0.7, 1.4, chance=0.5)} if make is with_a_tensor else {"rotate": 40}
    for options in ({}, {"crop": crop, "pad": 6}, {"crop": 12, "area": (0.2, 1)}, warp):
        augment = fs.Augment(hflip=True, vflip=True, rot90=True, **options)
        assert not made_on_host(compare(gpu, dataset, augment=augment))


def test_sums_of_large_channels_keep_the_hosts_order(gpu, tmp_path):
    values = np.random.default_rng(0).normal(1000, 3, (3, 2, 21, 33, 35)).astype("f4")
    values[:, 0, :4] = NAN
    dataset = fs.Dataset(save(tmp_path, values), fs.Field(jitter=True), layout="CDHW")
    compare(gpu, dataset, augment=fs.Augment(jitter=fs.Jitter(contrast=(0.5, 1.5), gamma=(0.5, 2))))


def test_every_float16_converts_as_on_the_host(gpu, tmp_path):
    halves = np.arange(2**16, dtype="u2").view("f2").reshape(4, -1)
    near = (
        halves.astype("f4").view("u4")[..., None] + np.array([0, 0xFFF, 0x1000, 0x1001, 0x8000], "u4")
    ).view("f4")
    source = {"half": save(tmp_path, halves, None, "h"), "near": save(tmp_path, near, None, "n")}
    fields = [
        fs.Field("half", dtype="float32"),
        *(fs.Field("near", dtype=to) for to in ("float16", "bfloat16")),
    ]
    compare(gpu, fs.Dataset(source, fields), 2)


BATCHINGS = [
    fs.Padded(),
    fs.Padded(multiple=8, side="left"),
    fs.Padded(to=300),
    fs.Padded(budget=700),
    fs.Joined(),
    fs.Joined(budget=700),
    "packed",
    "split",
]


@pytest.mark.parametrize("batching", BATCHINGS, ids=str)
@pytest.mark.parametrize("kind", ["tokens", "signals"])
def test_padded_joined_and_packed_batches(gpu, tmp_path, batching, kind):
    rng = np.random.default_rng(1)
    lengths = rng.integers(1, 200, 60)
    about = [fs.Info("valid"), fs.Info("offsets"), fs.Info("longest"), fs.Positions()]
    if kind == "tokens":
        source = {"x": save(tmp_path, rng.integers(0, 50, lengths.sum(), "u2"), [2000, lengths.sum() - 2000])}
        fields = [
            fs.Field("x", dtype="int64", blank=-1),
            fs.Field("x", dtype="int32", first=-100, blank=-100),
        ]
        options = {"sequences": fs.Sequences(lengths=lengths)}
    else:
        paths = [
            save(tmp_path, rng.integers(-99, 99, (1, 2, n), "i2"), None, f"{at:02}")[0]
            for at, n in enumerate(lengths)
        ]
        source = {"x": paths, "y": save(tmp_path, np.arange(180.0).reshape(60, 3), None, "y")}
        fields, options = (
            [fs.Field("x", mean=[1, 2], std=7, blank=9, first=5), fs.Field("y")],
            {"layout": {"x": "CL"}},
        )
    dataset = fs.Dataset(source, (*fields, *about), **options)
    if isinstance(batching, str):
        dataset, batching = fs.Packed(dataset, 256, split=batching == "split"), None
    loader = compare(gpu, dataset, 1 if batching and batching.budget else 4, batching=batching, epochs=3)
    assert not made_on_host(loader)


def test_positions_in_long_windows_and_in_documents(gpu, tmp_path):
    tokens = np.random.default_rng(0).integers(0, 150, 4000, "u2")
    paths, fields = save(tmp_path, tokens), (fs.Field(dtype="int64"), fs.Positions(after=0))
    compare(gpu, fs.Dataset(paths, fields, window=700, stride=300))
    compare(gpu, fs.Dataset(paths, fields, sequences=fs.Sequences(after=1)), batching=fs.Padded())


def test_pictures_of_unequal_size_are_padded_in_both_axes(gpu, tmp_path):
    sizes = [(3 + n % 5, 4 + n % 7) for n in range(12)]
    paths = [
        save(tmp_path, routes.values((1, 2, *size), "uint8", n), None, f"{n:02}")[0]
        for n, size in enumerate(sizes)
    ]
    augment = fs.Augment(hflip=True, jitter=fs.Jitter(noise=(0, 1), contrast=(0.5, 2)))
    dataset = fs.Dataset(
        paths, (fs.Field(mean=3, std=2, blank=-1, jitter=True), fs.Field(resize=5), fs.Info("shape"))
    )
    for side in ("left", "right"):
        assert not made_on_host(compare(gpu, dataset, batching=fs.Padded(side=side), augment=augment))


@pytest.mark.parametrize("pad", ["edge", "blank", 7])
def test_windows_that_overhang_their_episodes(gpu, tmp_path, pad):
    paths = save(tmp_path, routes.values((40, 3), "float32"), [13, 27])
    fields = (fs.Field(pad=pad), fs.Field(steps=[0, 3], pad=pad, mean=1, std=3), fs.Info("valid"))
    dataset = fs.Dataset(
        paths, fields, window=4, sequences=fs.Sequences(lengths=[9, 2, 17, 12], overhang=(1, 3))
    )
    compare(gpu, dataset, epochs=3)


def test_what_is_declined_is_made_on_the_host_and_still_refuses_nan(gpu, tmp_path):
    labels = np.arange(40.0).reshape(10, 4)
    source = {"labels": save(tmp_path, labels, None, "l"), "waves": save(tmp_path, labels * 1j, None, "w")}
    fields = (
        fs.Field("labels", dtype="int64"),
        fs.Field("waves"),
        fs.Field("labels", dtype="int64", fill_nan=0),
    )
    first, second = made_on_host(compare(gpu, fs.Dataset(source, fields), epochs=3))
    assert "unless it has fill_nan" in first
    assert "is complex" in second
    labels[7, 1] = NAN
    batches = iter(gpu.loader(fs.Dataset(save(tmp_path, labels), fs.Field(dtype="int64")), 5, num_workers=0))
    next(batches)
    with pytest.raises(ValueError, match="fill_nan"):
        next(batches)


@pytest.mark.parametrize("augment", [None, fs.Augment(rotate=20), fs.Augment(crop=4, area=(0.5, 1))])
def test_blanks_stand_for_whole_planes_that_are_resampled(gpu, augment):
    field, ones = fs.Field(resize=6, pad="blank", blank=-1), np.ones((10, 3, 8, 8), "f4")
    episodes = fs.Dataset(ones, field, window=3, sequences=fs.Sequences(lengths=[5, 5], overhang=(0, 2)))
    last = gpu.fetch(list(compare(gpu, episodes, 1, augment=augment, shuffle=False)))[-1]
    assert (last[0, 1:] == -1).all()
    compare(
        gpu, fs.Dataset(ones, field, layout="DHW", patches=fs.Tiles((2, 8, 8), edge="pad")), augment=augment
    )


@pytest.mark.parametrize("rotate", [None, 30])
def test_a_vectors_component_along_depth(gpu, rotate):
    volumes = np.random.default_rng(0).random((10, 3, 4, 6, 6), np.float32)
    dataset = fs.Dataset(volumes, fs.Field(vectors=fs.Vector(1, 2, z=0), mean=1))
    assert not made_on_host(compare(gpu, dataset, augment=fs.Augment(dflip=True, rot90=True, rotate=rotate)))
