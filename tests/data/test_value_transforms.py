"""take, nodata, remap, log and clip against NumPy."""

import numpy as np
import pytest

import fastshard as fs
from resampling import load, points
from shards import save

LOGS = {
    None: lambda x: x,
    "natural": lambda x: np.log(np.maximum(x, 0)),
    "db": lambda x: 10 * np.log10(np.maximum(x, 0)),
    "signed": lambda x: np.sign(x) * np.log1p(abs(x)),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("log", ["natural", "db", "signed"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_logarithms_are_within_their_stated_error(tmp_path, log, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    anything = np.frombuffer(rng.bytes(80_000), dtype)
    special = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, info.max, info.tiny, info.tiny * info.eps]
    values = np.concatenate([special, anything, abs(anything), rng.uniform(0, 3, 20_000)]).astype(dtype)
    (found,) = load(tmp_path, values[None], fs.Field(log=log))
    expected = LOGS[log](values.astype(np.longdouble))
    finite = np.isfinite(expected)
    assert np.array_equal(found[~finite], expected[~finite], equal_nan=True)
    assert (abs(found - expected) / np.spacing(abs(expected).astype(dtype)))[finite].max() <= (
        6 if log == "db" else 4
    )


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("seed", range(4))
def test_the_options_apply_in_order_in_any_layout(tmp_path, seed):
    rng = np.random.default_rng(seed)
    for _ in range(12):
        stored = str(rng.choice(["uint8", "int16", "int32", "int64", "float16", "float32", "float64"]))
        side = int(rng.choice([1, 5, 16, 37, 64]))
        data = rng.integers(1, 20, (3, 3, side, side)).astype(stored)
        options, values = {}, data.astype("float64")
        if rng.random() < 0.6:
            options["nodata"] = [3, 7, 11][: rng.integers(1, 4)]
            values[np.isin(data, options["nodata"])] = np.nan
            if rng.random() < 0.6:
                options["fill_nan"] = np.reshape([2, 4, 6], (3, 1, 1))
                values = np.where(np.isnan(values), options["fill_nan"], values)
        if "int" in stored and rng.random() < 0.5:
            options["remap"] = {2: 5, 5: 3, 100: 1}
            values = np.select([values == 2, values == 5], [5, 3], values)
        options["log"] = rng.choice(list(LOGS))
        values = LOGS[options["log"]](values)
        if rng.random() < 0.6:
            options["clip"] = ([1, 2, 0.5], None) if rng.random() < 0.5 else (1.5, 9)
            values = values.clip(np.reshape(options["clip"][0], (-1, 1, 1)), options["clip"][1])
        options.update(mean=[1, 2, 3], std=4, dtype=str(rng.choice(["float16", "float32", "float64"])))
        values = (values - [[[1]], [[2]], [[3]]]) / 4
        layout, options["to_layout"] = (str(name) for name in rng.choice(["CHW", "HWC"], 2))
        data = data if layout == "CHW" else data.transpose(0, 2, 3, 1)
        found = load(tmp_path, data, fs.Field(**options), "d4", layout=layout)
        expected = load(tmp_path, values, fs.Field(to_layout=options["to_layout"]), "d4", layout="CHW")
        tolerance = 4e-3 if options["dtype"] == "float16" else 2e-6
        np.testing.assert_allclose(found, expected, atol=tolerance, err_msg=f"{stored} {layout} {options}")


@pytest.mark.parametrize(
    ("stored", "values", "options", "dtype", "expected"),
    [
        ("float32", [-9999.9, np.inf, 1], {"nodata": [-9999.9, np.inf]}, "float32", [np.nan, np.nan, 1]),
        ("float16", [-9999, 2], {"nodata": -9999, "fill_nan": 0}, "float16", [0, 2]),
        ("float32", [-3.4028235e38, 2], {"nodata": -3.4028235e38, "fill_nan": 0}, "float32", [0, 2]),
        ("float32", [np.nan, 2], {"nodata": np.nan, "clip": (3, 4)}, "float32", [np.nan, 3]),
        ("int32", [2**31 - 1, 2**31 - 2], {"nodata": 2**31 - 1, "fill_nan": 0}, "int32", [0, 2**31 - 2]),
        ("int64", [-1, 2**60 + 1], {"nodata": -1, "fill_nan": 0}, "int64", [0, 2**60 + 1]),
        ("uint16", [0, 5], {"nodata": 0}, "float32", [np.nan, 5]),
        ("uint8", [0, 5], {"nodata": 0, "fill_nan": 0.5}, "float32", [0.5, 5]),
        ("uint8", [255, 1, 2], {"remap": {255: -100, 1: 2}, "dtype": "int64"}, "int64", [-100, 2, 2]),
        ("int64", [2**60, 2**60 + 1, -5], {"remap": {2**60: 0, -5: 1}}, "int64", [0, 2**60 + 1, 1]),
        ("bool", [True, False], {"remap": {1: 7}, "dtype": "uint8"}, "uint8", [7, 0]),
        ("int16", [-2000, 0, 900], {"clip": (-1000, 400)}, "int16", [-1000, 0, 400]),
        ("int16", [-2, 1], {"clip": (-0.5, None)}, "float32", [-0.5, 1]),
        ("uint16", [0, 10], {"log": "db", "clip": (-30, None)}, "float32", [-30, 10]),
    ],
)
def test_values_and_their_default_type(tmp_path, stored, values, options, dtype, expected):
    (found,) = load(tmp_path, np.array([values], stored), fs.Field(**options))
    assert found.dtype == dtype
    np.testing.assert_array_equal(found, np.array(expected, dtype))


def test_padding_is_transformed_like_stored_values(tmp_path):
    fields = (
        fs.Field(pad=10, log="db", clip=(-5, None), mean=1),
        fs.Field(pad=-1, remap={-1: -100, 1: 4}, dtype="int64"),
        fs.Field(pad=9, nodata=9, fill_nan=3),
    )
    for more in {}, {"rotate": (360, 360)}:
        batch = load(tmp_path, np.ones((9, 4, 4), "uint8"), fields, fs.Augment(pad=2, crop=4, **more))
        assert [np.unique(each.round(4)).tolist() for each in batch] == [[-1, 9], [-100, 4], [1, 3]]


def test_vectors_turn_before_they_are_clipped(tmp_path):
    data = np.random.default_rng(0).normal(0, 5, (30, 2, 16, 16)).astype("float32")
    vectors = fs.Vector(0, 1)
    fields = (fs.Field(vectors=vectors), fs.Field(vectors=vectors, log="signed", clip=([-1, 0], 2), mean=1))
    turned, found = load(tmp_path, data, fields, "d4")
    np.testing.assert_allclose(found, LOGS["signed"](turned).clip([[[-1]], [[0]]], 2) - 1, atol=1e-6)


def test_take_selects_along_any_axis(tmp_path):
    data = np.arange(2 * 3 * 6 * 8 * 10, dtype="float32").reshape(2, 3, 6, 8, 10)
    fields = (
        fs.Field(take={"H": slice(1, None), "W": slice(None, -3)}),
        fs.Field(take={"D": 4, "C": [2, 0]}),
        fs.Field(take={"D": [5, 1], "H": slice(None, None, -2), "W": slice(1, None, 3)}),
    )
    expected = data[..., 1:, :-3], data[:, [2, 0], 4], data[:, :, [5, 1], ::-2, 1::3]
    for found, wanted in zip(load(tmp_path, data, fields), expected):
        assert np.array_equal(found, wanted)
    # What is left out is no part of the scene, so a turn does not read it.
    for augment in fs.Augment(hflip=True, vflip=True), fs.Augment(rotate=90, pad=1, crop=3):
        for field, wanted in zip(fields[: 2 if augment.crop else 3], expected):
            layout = "CDHW" if wanted.ndim == 5 else "CHW"
            found = load(tmp_path, data, field, augment)
            assert np.array_equal(found, load(tmp_path, wanted, fs.Field(), augment, layout=layout))
    with pytest.raises(ValueError, match="adjacent entries of H"):
        load(tmp_path, data, fields[2], augment)


def test_the_matrix_follows_a_take_with_steps(tmp_path):
    coordinates = np.repeat(np.indices((9, 14))[None], 30, 0)
    field = fs.Field(take={"H": slice(None, None, -2), "W": slice(1, None, 3)})
    batch, matrices = load(tmp_path, coordinates, (field, fs.Info("matrix")), "d4")
    for found, matrix in zip(batch, matrices):
        assert np.array_equal(found.transpose(1, 2, 0), points(matrix, (5, 5)))


def test_a_mean_in_decibels_is_one_call(tmp_path):
    data = np.random.default_rng(0).integers(0, 50, (20, 2, 9, 9)).astype("uint16")
    found = fs.statistics(fs.Dataset(save(tmp_path, data), fs.Field(nodata=0, log="db", clip=(None, 15))))
    expected = np.minimum(10 * np.log10(np.where(data == 0, np.nan, data)), 15)
    np.testing.assert_allclose(found.mean, np.nanmean(expected, (0, 2, 3)), rtol=1e-6)
    assert found.count.tolist() == (data != 0).sum((0, 2, 3)).tolist()
    with pytest.raises(ValueError, match=r"Field\(nodata=\)"):
        fs.statistics(fs.Dataset(tmp_path, fs.Field(log="db")), nodata=0)


@pytest.mark.parametrize(
    ("stored", "options", "message"),
    [
        ("uint8", {"remap": {1: 2}, "resample": "linear"}, "remap.*linear"),
        ("float32", {"remap": {1: 2}}, "remap.*integer"),
        ("uint8", {"remap": {255: -1}}, "remap.*-1.*dtype"),
        ("uint8", {"remap": [1, 2]}, "remap must"),
        ("float32", {"clip": (3, 1)}, "clip.*above"),
        ("float32", {"clip": ([1, 2, 3], 5)}, "clip has 3 values for 2"),
        ("float32", {"clip": 3}, "clip must"),
        ("float32", {"clip": (float("nan"), 1)}, "clip"),
        ("float32", {"fill_nan": [1, 2, 3]}, "fill_nan has 3 values for 2"),
        ("uint8", {"nodata": -9999}, "nodata -9999.*uint8"),
        ("uint8", {"nodata": 0, "dtype": "int64"}, "nodata.*fill_nan"),
        ("uint8", {"log": "db", "dtype": "int16"}, "log.*fractions"),
        ("float32", {"log": "ten"}, "log must be one of"),
        ("float32", {"log": "db", "vectors": fs.Vector(0, 1)}, "vectors.*signed"),
        ("complex64", {"log": "db"}, "real numbers"),
        ("float32", {"take": {"Z": 0}}, "take.*Z"),
        ("float32", {"take": {"H": slice(9, None)}}, "selects nothing"),
        ("float32", {"take": {"C": 0}, "channels": 0}, "channels"),
    ],
)
def test_options_that_make_no_sense_are_refused(tmp_path, stored, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fs.Dataset(save(tmp_path, np.zeros((2, 2, 8, 8), stored)), fs.Field(**options))
