"""Focus and Avoid, against NumPy's count of every window."""

import math

import numpy as np
import pytest

import fastshard as fs
from scenes import assert_distributed, counts_of, cut, grid_of, patch_of, places_of, save_scenes, shares_of


def speckled(shape, share, seed=0):
    return (np.random.default_rng(seed).random(shape) < share).astype(np.uint8)


def places_in(folder, scenes, patches, **options):
    """Reads no patch, so that counts can be large."""
    paths = save_scenes(folder, scenes)
    return places_of(fs.Dataset(paths, [fs.Info("place")], sample_axis=None, patches=patches, **options))


def centred_on(elements, shape, size):
    return np.clip(elements - np.array(size) // 2, 0, np.array(shape) - size)


@pytest.mark.parametrize(
    ("shape", "size", "layout"),
    [
        ((200,), (9,), None),
        ((20, 23), (4, 5), None),
        ((3, 20, 23), (3, 2), None),
        ((9, 10, 11), (2, 3, 4), None),
        ((2, 5, 6, 7, 6), (2, 2, 3, 2), "CTDHW"),
    ],
)
@pytest.mark.parametrize("share", [0, 0.1, 1 / 6])
def test_patches_are_uniform_over_exactly_the_allowed_places(tmp_path, shape, size, layout, share):
    mask = speckled(shape, 0.08)
    allowed = shares_of(mask, size) <= share
    assert 0 < allowed.sum() < allowed.size
    patches = fs.Patches(size, 20 * allowed.sum(), avoid=fs.Avoid(None, [1], share=share))
    counts = counts_of(places_in(tmp_path, [mask], patches, layout=layout)[:, 1:], allowed.shape)
    assert np.array_equal(counts > 0, allowed)
    assert_distributed(counts, allowed)


@pytest.mark.parametrize("edge", ["flush", "pad", "drop"])
@pytest.mark.parametrize(
    ("layout", "size", "shapes"),
    [
        ("CHW", {"H": 4, "W": 5}, [(2, 21, 33), (2, 3, 40), (2, 30, 9)]),
        ("HWC", {"H": 4, "W": 5}, [(21, 33, 3), (3, 40, 3)]),
        ("TCHW", {"T": 3}, [(40, 2, 15, 12), (29, 2, 15, 12)]),
        ("TCHW", {"T": 3, "W": 4}, [(14, 2, 3, 13), (9, 2, 3, 22)]),
    ],
)
def test_tiles_and_given_places_lose_exactly_those_with_too_much(tmp_path, layout, size, shapes, edge):
    scenes = [speckled(shape, 0.2, seed) for seed, shape in enumerate(shapes)]
    axes, sides = [layout.index(letter) for letter in size], list(size.values())
    extents = [[shape[axis] for axis in axes] for shape in shapes]

    def is_allowed(place, channel):
        patch = patch_of(scenes[place[0]].astype(float), place[1:], sides, axes, np.nan)
        patch = patch if channel is None else patch.take(channel, layout.index("C"))
        return np.isnan(patch).all() or np.nanmean(patch) <= 0.2

    for stride, channel in (2, None), (7, -1):
        rule, grid = (
            fs.Avoid(None, 1, share=0.2, channel=channel),
            grid_of(extents, sides, [stride] * 2, edge),
        )
        table = [[scene, *(at - 3 for at in origin)] for scene, *origin in grid[::-1]]
        for places, tiles in (
            (grid, fs.Tiles(size, stride, edge=edge, avoid=rule)),
            (table, fs.Tiles(size, places=table, avoid=rule)),
        ):
            wanted = [place for place in places if is_allowed(place, channel)]
            assert 0 < len(wanted) < len(places)
            assert places_in(tmp_path, scenes, tiles, layout=layout).tolist() == wanted


@pytest.mark.parametrize(
    ("dtype", "stored", "values"),
    [
        ("float32", math.nan, math.nan),
        ("float32", -9999.9, [-9999.9, math.nan]),
        ("float32", -3.4028235e38, [-3.4028235e38, 1e300]),
        (">f8", -math.inf, [5, -math.inf, math.inf]),
        ("float16", 0.1, [0.1]),
        ("float16", 1e-7, [1e-7]),
        ("bool", True, [True]),
        ("uint8", 255, range(200, 300)),
        ("int64", -(2**63), np.array([-(2**63)])),
    ],
)
def test_values_are_matched_as_they_are_stored(tmp_path, dtype, stored, values):
    scene = np.zeros((2, 8), dtype)
    scene[1, 5] = stored
    tiles = fs.Tiles(2, avoid=fs.Avoid(None, values))
    assert places_in(tmp_path, [np.asfortranarray(scene)], tiles)[:, 2].tolist() == [0, 2, 6]


def test_several_rules_hold_at_once_on_arrays_that_no_field_reads(tmp_path):
    image, cloud = np.where(speckled((2, 30, 30), 0.01), np.nan, 1), speckled((30, 30), 0.3, 1)
    source = {
        "image": save_scenes(tmp_path, [image], "image"),
        "cloud": save_scenes(tmp_path, [cloud], "cloud"),
    }
    tiles = fs.Tiles(5, 1, avoid=[fs.Avoid("image", math.nan), fs.Avoid("cloud", 1, share=0.3)])
    data = fs.Dataset(source, (fs.Field("image"), fs.Info("place")), sample_axis=None, patches=tiles)
    allowed = (shares_of(np.isnan(image), (5, 5)) == 0) & (shares_of(cloud, (5, 5)) <= 0.3)
    assert np.array_equal(places_of(data)[:, 1:], np.argwhere(allowed))


def test_every_step_of_a_window_counts(tmp_path):
    frames = speckled((6, 12, 13), 0.03)
    paths, tiles = save_scenes(tmp_path, [frames]), fs.Tiles(3, 1, avoid=fs.Avoid(None, 1, share=0.05))
    for stride in (1, 2):
        data = fs.Dataset(paths, (fs.Field(), fs.Info("place")), window=3, stride=stride, patches=tiles)
        assert np.array_equal(places_of(data), np.argwhere(shares_of(frames, (3, 3, 3))[::stride] <= 0.05))


@pytest.mark.parametrize("layout", ["HW", "WH", "T", "WTH"])
def test_an_array_may_lack_a_cut_axis_or_have_another_order(tmp_path, layout):
    sides = {"T": 7, "H": 8, "W": 9}
    mask = speckled([sides[letter] for letter in layout], 0.1)
    np.savez(tmp_path / "scene.npz", frames=np.zeros((7, 8, 9)), mask=mask)
    tiles = fs.Tiles({"T": 2, "H": 3, "W": 2}, 1, avoid=fs.Avoid("mask", 1, share=0.1))
    options = {"layout": {"frames": "THW", "mask": layout}, "sample_axis": None, "patches": tiles}
    data = fs.Dataset(tmp_path, (fs.Field("frames"), fs.Info("place")), **options)
    spread = np.einsum(f"{layout},THW->THW", mask, np.ones((7, 8, 9)))
    assert np.array_equal(places_of(data)[:, 1:], np.argwhere(shares_of(spread, (2, 3, 2)) <= 0.1))


def test_scenes_without_an_allowed_place_are_left_out_with_a_warning(tmp_path):
    scenes = [np.zeros((8, 8)), np.ones((9, 9)), np.zeros((8, 12))]
    rule = fs.Avoid(None, [1])
    for patches, shares in (fs.Patches(4, 10, avoid=rule), [5, 0, 5]), (fs.Tiles(4, avoid=rule), [4, 0, 6]):
        with pytest.warns(UserWarning, match=r"1 of 3 scenes.*scene1\.npy") as caught:
            data = cut(tmp_path, scenes, patches)
        assert [warning.filename for warning in caught] == [cut.__code__.co_filename]
        assert np.bincount(places_of(data)[:, 0]).tolist() == shares
        with pytest.raises(ValueError, match="no allowed place in any scene"):
            cut(tmp_path, scenes[1:2], patches)


@pytest.mark.parametrize(("shape", "size"), [((90,), (8,)), ((14, 17), (4, 5)), ((7, 8, 9), (3, 4, 2))])
@pytest.mark.parametrize("avoided", [False, True])
def test_focus_draws_a_value_and_then_an_element(tmp_path, shape, size, avoided):
    """One value is far rarer than the other, and a third is absent."""
    mask = np.random.default_rng(1).choice(np.int16([0, 1, 2, -1]), shape, p=[0.6, 0.3, 0.07, 0.03])
    allowed = shares_of(mask == -1, size) <= (0 if avoided else 1)
    chances = 0.6 * allowed / allowed.sum()
    for value in (1, 2):
        centred = allowed * counts_of(centred_on(np.argwhere(mask == value), shape, size), allowed.shape)
        chances += 0.4 / 2 * centred / centred.sum()
    rules = {"focus": fs.Focus(None, [1, 2, 3], share=0.4), "avoid": [fs.Avoid(None, -1)] * avoided}
    places = places_in(tmp_path, [mask], fs.Patches(size, 30_000, **rules))
    assert_distributed(counts_of(places[:, 1:], allowed.shape), chances)


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_focus_has_its_share_in_each_scene_that_holds_a_value(tmp_path, layout):
    scenes = np.zeros((3, 2, 400, 400), np.uint8)
    scenes[0, 1, 100, 399], scenes[1, 0, 7, 7], scenes[2, 1, 1, 200] = 5, 5, 5
    stored = scenes if layout == "CHW" else scenes.transpose(0, 2, 3, 1)
    for channel, shares in (None, [30, 30, 30]), (1, [30, 0, 30]):
        patches = fs.Patches(8, 360, focus=fs.Focus(None, 5, share=0.25, channel=channel))
        places = places_in(tmp_path, stored, patches, layout=layout).tolist()
        assert [places.count(place) for place in ([0, 96, 392], [1, 3, 3], [2, 0, 196])] == shares


def test_focus_warns_if_it_finds_nothing(tmp_path):
    with pytest.warns(UserWarning, match="Focus finds none of its values"):
        cut(tmp_path, [np.zeros((8, 8))], fs.Patches(4, 10, focus=fs.Focus(None, [255])))


def test_a_scene_of_several_bands_loses_no_place_at_their_seams(tmp_path):
    mask = np.zeros((2600, 4000), np.uint8)
    rows = np.arange(2600)
    mask[rows, 100 + rows], mask[::5, 1500:1900] = 1, 2
    patches = fs.Patches(4, 5200, focus=fs.Focus(None, 1, share=1), avoid=fs.Avoid(None, 2))
    centred = centred_on(np.argwhere(mask == 1), mask.shape, (4, 4)).tolist()
    wanted = {(top, left) for top, left in centred if 2 not in mask[top : top + 4, left : left + 4]}
    assert set(map(tuple, places_in(tmp_path, [mask], patches)[:, 1:].tolist())) == wanted
    tiles = places_in(tmp_path, [mask], fs.Tiles(10, avoid=fs.Avoid(None, [1, 2])))
    assert np.array_equal(
        tiles[:, 1:], 10 * np.argwhere(mask.reshape(260, 10, 400, 10).max(axis=(1, 3)) == 0)
    )


def test_a_thinned_index_breaks_no_rule_and_keeps_each_part_s_weight(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTSHARD_CACHE", str(tmp_path / "cache"))
    mask = speckled((1200, 1000), np.linspace(0.05, 0.9, 1200)[:, None])
    for value, rule in (1, {"focus": fs.Focus(None, 1, share=1)}), (0, {"avoid": fs.Avoid(None, 1)}):
        _, rows, columns = places_in(tmp_path, [mask], fs.Patches(1, 20_000, **rule)).T
        assert (mask[rows, columns] == value).all()
        assert_distributed(np.bincount(rows // 100), (mask == value).reshape(12, -1).sum(axis=1))
        assert abs(np.bincount(columns // 250) / 5000 - 1).max() < 0.1
    sizes = [path.stat().st_size for path in (tmp_path / "cache").rglob("*.places")]
    assert len(sizes) == 2
    assert max(sizes) < 50_000  # The mask has 200,000 runs.


def test_the_draws_of_a_thinned_index_never_change(tmp_path):
    mask = (np.arange(600 * 500).reshape(600, 500) ** 2 % 1009 % 7).astype(np.uint8)
    patches = fs.Patches(2, 4, focus=fs.Focus(None, [1, 2], share=0.5), avoid=fs.Avoid(None, 0))
    assert places_in(tmp_path, [mask], patches).tolist() == [
        [0, 373, 0],
        [0, 514, 450],
        [0, 557, 236],
        [0, 240, 405],
    ]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fs.Avoid([1], "mask"), "array must be the name"),
        (lambda: fs.Avoid(None, []), "1 to 65,536 numbers"),
        (lambda: fs.Avoid(None, ["nan"]), "must be numbers"),
        (lambda: fs.Avoid(None, [2**60]), "float64"),
        (lambda: fs.Avoid(None, 1, share=30), "from 0 to 1"),
        (lambda: fs.Avoid(None, 1, share=math.nan), "from 0 to 1"),
        (lambda: fs.Avoid("cloud", 1), "Avoid names the array 'cloud'"),
        (lambda: fs.Avoid(None, 1), "Avoid must name one of the arrays"),
        (lambda: fs.Avoid("image", 1, channel=2), "has 2 channels"),
        (lambda: fs.Avoid("mask", 1, channel=0), "no uncut C axis"),
        (lambda: fs.Avoid("phase", 1), "real numbers"),
        (lambda: fs.Avoid("label", 1), "'label'"),
    ],
)
def test_bad_rules_are_refused_with_the_reason(tmp_path, make, message):
    arrays = {"image": np.zeros((2, 8, 8)), "mask": np.zeros((8, 8)), "phase": np.zeros((8, 8), complex)}
    np.savez(tmp_path / "scene.npz", **arrays, label=np.zeros(3))
    with pytest.raises((TypeError, ValueError), match=message):
        fs.Dataset(tmp_path, fs.Field("image"), sample_axis=None, patches=fs.Tiles(4, avoid=make()))
