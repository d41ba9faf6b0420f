"""Each kind of boundary, and windows within them."""

import pickle
import struct

import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import fastshard as fs
from ragged import FORMATS, corpus, numbered, padded, same, store

F, S = fs.Field, fs.Sequences
DOCUMENTS = [np.array(each, "u2") for each in ([1, 5, 6, 2], [1, 2], [1, 7, 7, 7, 8, 2], [1, 9, 2])]
TOKENS = np.concatenate(DOCUMENTS)
ENDS = np.cumsum(list(map(len, DOCUMENTS)))
IDS = np.repeat([7, 3, 9, 4], list(map(len, DOCUMENTS)))


def holds(dataset, wanted):
    assert len(dataset) == len(wanted)
    for copy in (dataset, pickle.loads(pickle.dumps(dataset))):
        for at, sample in enumerate(wanted):
            same(copy[at], sample)


KINDS = [
    {"ends": ENDS},
    {"ends": "ends"},
    {"starts": [0, *ENDS[:-1]]},
    {"starts": "starts"},
    {"lengths": [4, 2, 6, 3]},
    {"lengths": "lengths"},
    {"ids": "ids"},
    {"ids": IDS},
    {"ids": IDS.astype(str)},
    {"after": 2},
    {"before": 1},
    {"after": True, "array": "done"},
    {"after": 1, "array": ["fell", "late"]},
    {"time": "time"},
    {"time": np.datetime64("2020-01-01T00") + np.arange(15) + 100 * np.repeat(range(4), [4, 2, 6, 3])},
]


@pytest.mark.parametrize(
    "kind", KINDS, ids=lambda kind: f"{next(iter(kind))}-{type(next(iter(kind.values()))).__name__}"
)
@pytest.mark.parametrize("container", ["npz", "zarr", "memory"])
def test_each_kind_of_boundary(kind, container):
    arrays = {"tokens": TOKENS, "ends": ENDS, "starts": ENDS - np.diff(ENDS, prepend=0), "ids": IDS}
    arrays |= {"lengths": np.diff(ENDS, prepend=0), "done": TOKENS == 2, "time": np.arange(15) * 0.1 + IDS}
    arrays |= {"fell": (TOKENS == 2) & (IDS > 5), "late": (TOKENS == 2) & (IDS < 5)}
    np.savez("all.npz", **arrays)
    for name, array in arrays.items():
        zarr.open_group("all.zarr").create_array(name, data=array)
    source = arrays if container == "memory" else f"all.{container}"
    holds(fs.Dataset(source, F("tokens", dtype="int64"), sequences=S(**kind)), DOCUMENTS)


def test_default_fields_leave_the_table_out_and_take_a_row_for_each_sequence():
    np.savez("all.npz", tokens=TOKENS.astype("i4"), ends=ENDS, score=[0.5, 1.5, 2.5, 3.5])
    dataset = fs.Dataset("all.npz", sequences=S(ends="ends"))
    (batch,) = fs.DataLoader(dataset, 4, batching=fs.Padded())
    assert list(batch) == ["tokens", "score"]
    same(batch["score"], [0.5, 1.5, 2.5, 3.5])
    windows = fs.Dataset("all.npz", sequences=S(ends="ends"), window=4)
    same(windows[[0, 1, 2, 3]]["score"], [0.5, 2.5, 2.5, 2.5])


@pytest.mark.parametrize("kind", ["ends", "starts", "lengths"])
def test_a_table_in_each_file_counts_from_its_start(kind):
    for at, part in enumerate((DOCUMENTS[:1], DOCUMENTS[1:])):
        lengths = np.array(list(map(len, part)))
        tables = {"lengths": lengths, "ends": lengths.cumsum(), "starts": lengths.cumsum() - lengths}
        np.savez(f"part{at}.npz", tokens=np.concatenate(part), table=tables[kind])
    holds(fs.Dataset("part*.npz", F("tokens", dtype="int32"), sequences=S(**{kind: "table"})), DOCUMENTS)


def test_a_file_ends_a_document_and_the_scan_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTSHARD_CACHE", str(tmp_path / "cache"))
    TOKENS[:9].tofile("a.bin")
    TOKENS[9:].tofile("b.bin")
    wanted = [*DOCUMENTS[:2], DOCUMENTS[2][:3], DOCUMENTS[2][3:], DOCUMENTS[3]]
    holds(fs.Dataset("*.bin", F(dtype="int32"), raw_dtype="u2", sequences=S(after=2)), wanted)
    (kept,) = (tmp_path / "cache").rglob("*.places")
    kept.write_bytes(kept.read_bytes()[:-3])
    holds(fs.Dataset("*.bin", F(dtype="int32"), raw_dtype="u2", sequences=S(after=2)), wanted)
    np.array([2, 2, 2, 4, 4, 2], "u2").tofile("b.bin")
    assert len(fs.Dataset("*.bin", F(dtype="int32"), raw_dtype="u2", sequences=S(after=2))) == 7


def test_a_scan_goes_on_from_run_to_run():
    tokens = np.random.default_rng(0).integers(0, 50_000, 400_000, dtype="i4")
    tokens[[131_071, 131_072, 262_143]] = 0
    dataset = fs.Dataset(tokens, [F(), fs.Info("offsets")], sequences=S(after=0))
    ((_, offsets),) = fs.DataLoader(dataset, 10**4, batching=fs.Joined())
    same(offsets, [0, *np.flatnonzero(tokens == 0) + 1, len(tokens)])


def test_an_edit_to_tokens_in_memory_shows():
    tokens = np.array([3, 0, 4, 5, 0], "i4")
    loader = fs.DataLoader(fs.Dataset(tokens, sequences=S(after=0)))
    assert [batch.tolist() for batch in loader] == [[[3, 0]], [[4, 5, 0]]]
    tokens[:] = [3, 4, 0, 5, 0]
    assert [batch.tolist() for batch in loader] == [[[3, 4, 0]], [[5, 0]]]


@pytest.mark.parametrize("firsts", [[0, 1, 2, 3, 4], [0, 2, 4], [0], [0, 1], None])
def test_the_documents_of_a_megatron_index(firsts):
    lengths = np.diff(ENDS, prepend=0)
    TOKENS.tofile("text.bin")
    with open("text.idx", "wb") as file:
        file.write(b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, 8, 4))
        file.write(struct.pack("<Q", len(firsts)) if firsts else b"")
        file.write(lengths.astype("<i4").tobytes() + (2 * (ENDS - lengths)).astype("<i8").tobytes())
        file.write(np.array(firsts or [], "<i8").tobytes())
    wanted = np.split(TOKENS, [6]) if firsts == [0, 2, 4] else DOCUMENTS
    holds(fs.Dataset("text.idx", F(dtype="int32"), sequences=S()), wanted)


def test_arrays_with_tables_of_their_own():
    sounds, texts = numbered([30, 8, 17]), numbered([2, 5, 0])
    source = {"sound": np.concatenate(sounds), "text": np.concatenate(texts)}
    dataset = fs.Dataset(source, sequences=S(lengths={"sound": [30, 8, 17], "text": [2, 5, 0]}))
    (batch,) = fs.DataLoader(dataset, 3, batching=fs.Padded())
    same(batch["sound"], padded(sounds))
    same(batch["text"], padded(texts))
    with pytest.raises(ValueError, match="counts differ: 'sound' has 3 sequences and 'text' has 2"):
        fs.Dataset(source, sequences=S(lengths={"sound": [30, 8, 17], "text": [2, 5]}))


def test_steps_of_whole_sequences():
    documents = numbered([5, 1, 0, 3])
    fields = [F(steps=slice(0, -1)), F(steps=slice(1, None), first=-100), F(take={"T": slice(-2, None)})]
    fields += [fs.Positions(steps=slice(0, -1)), fs.Positions(after=10_001)]
    (batch,) = fs.DataLoader(corpus(documents, fields), 4, batching=fs.Padded())
    same(batch[0], padded([each[:-1] for each in documents]))
    same(batch[1], padded([np.r_[[-100][: len(each[1:])], each[2:]] for each in documents]))
    same(batch[2], padded([each[-2:] for each in documents]))
    same(batch[3], padded([np.arange(len(each[:-1])) for each in documents]))
    same(batch[4], [[0, 1, 0, 1, 2], [0] * 5, [0] * 5, [0, 1, 2, 0, 0]])
    same(corpus(numbered([5, 3]), F(steps=-1))[[0, 1]], [10_004, 20_002])


def test_a_sequence_is_resized_as_a_signal():
    episodes = [np.random.default_rng(0).random((count, 2), "f4") for count in (9, 30)]
    dataset = corpus(episodes, F(resize=(12,)))
    for at, episode in enumerate(episodes):
        same(dataset[at], fs.Dataset(episode[None], F(resize=(12,)), layout="LC")[0].numpy())


def windows_of(episodes, window, stride, overhang, **padding):
    for episode in filter(len, episodes):
        whole = np.pad(episode, [overhang] + [(0, 0)] * (episode.ndim - 1), **padding)
        valid = np.pad(np.ones(len(episode), bool), overhang)
        for start in range(0, len(whole) - window + 1, stride):
            yield whole[start : start + window], valid[start : start + window]


@settings(max_examples=120)
@given(st.data())
def test_windows_in_any_files(tmp_path_factory, data):
    draw, folder = data.draw, tmp_path_factory.mktemp("episodes")
    window = draw(st.integers(1, 6))
    lengths = [window, *draw(st.lists(st.integers(0, 9), max_size=5))]
    rows = np.arange(sum(lengths) * 12, dtype="f4").reshape(-1, 3, 4) + 1
    cuts = sorted(draw(st.sets(st.integers(1, max(len(rows) - 1, 1)), max_size=8)) - {len(rows)})
    kind = draw(st.sampled_from(FORMATS))
    paths = [store(kind, folder / f"f{at}", part) for at, part in enumerate(np.split(rows, cuts))]
    stride, overhang = draw(st.integers(1, 3)), draw(st.tuples(*[st.integers(0, window - 1)] * 2))
    pad = draw(st.sampled_from(["edge", "reflect", "blank", -3]))
    padding = {"mode": pad} if pad in ("edge", "reflect") else {"constant_values": -3}
    steps = draw(st.lists(st.integers(0, window - 1), min_size=1, max_size=3))
    options = {"pad": pad, "blank": -3}
    fields = [F(**options), fs.Info("valid"), F(steps=steps, take={"W": [3, 1]}, **options)]
    fields += [
        F(steps=fs.Range(0, window - 1), **options),
        fs.Info("step"),
        F(resize=(6, 8), resample="nearest", **options),
    ]
    sequences = S(lengths=lengths, overhang=overhang)
    io = draw(st.sampled_from(["mmap", "pread"]))
    dataset = fs.Dataset(paths, fields, window=window, stride=stride, sequences=sequences, io=io)
    episodes = np.split(rows, np.cumsum(lengths)[:-1])
    values, valid = map(np.stack, zip(*windows_of(episodes, window, stride, overhang, **padding)))
    (batch,) = fs.DataLoader(dataset, 1000, num_workers=draw(st.integers(0, 2)))
    same(batch[0], values)
    same(batch[1], valid)
    same(batch[2], values[:, steps][..., [3, 1]])
    same(batch[3], values[np.arange(len(values)), batch[4].numpy()])
    same(batch[5], values.repeat(2, -1).repeat(2, -2))
    same(dataset[-1][2], values[-1, steps][..., [3, 1]])

    whole = fs.Dataset(paths, F(take={"H": slice(1, 3)}), sequences=S(lengths=lengths), io=io)
    same(next(iter(fs.DataLoader(whole, 9, batching=fs.Joined()))), rows[:, 1:3])

    counted = fs.statistics(
        fs.Dataset(paths, F(**options), window=window, stride=stride, sequences=sequences)
    )
    shown = np.unique(values[valid])
    assert counted.count.sum() == len(shown)
    np.testing.assert_allclose(counted.mean, shown.mean(dtype="f8"))


def write_frames(times, folder="."):
    for number, time in enumerate(times):
        frame = xr.Dataset({"rain": (("time", "y", "x"), np.full((1, 6, 6), number, "f4"))}, {"time": [time]})
        frame.to_netcdf(f"{folder}/frame_{number:03}.nc")


@pytest.mark.parametrize(
    ("times", "firsts"),
    [
        (
            np.datetime64("2021-03-01T00:00", "ns") + np.array([0, 5, 10, 15, 25, 30, 40, 45, 50], "m8[m]"),
            [0, 1, 6],
        ),
        (np.array(["2020-01", "2020-02", "2020-03", "2020-04", "2020-06", "2020-07"], "M8[ns]"), [0, 1]),
        (np.datetime64("2021-03-01", "ns") + np.array([0, 6, 12, 24, 36, 48, 60], "m8[h]"), [0]),
        (np.busday_offset("2021-03-04", [0, 1, 2, 3, 5, 6, 7]).astype("M8[ns]"), [0, 1, 4]),
    ],
)
def test_windows_over_one_frame_in_each_file(times, firsts):
    write_frames(times)
    dataset = fs.Dataset("frame_*.nc", F("rain"), window=3, sequences=S(time="time"))
    same(dataset[list(range(len(dataset)))][:, :, 0, 0], np.add.outer(firsts, range(3)))
    if len(firsts) == 1:
        return
    patches = fs.Patches(4, 5, avoid=fs.Avoid("rain", 0))
    cut = fs.Dataset("frame_*.nc", F("rain"), window=3, sequences=S(time="time"), patches=patches)
    assert set(next(iter(fs.DataLoader(cut, 5)))[:, 0, 0, 0].tolist()) == set(firsts[1:])
    with pytest.raises(ValueError, match=r"Sequences\(time="):
        fs.Dataset("frame_*.nc", F("rain"), window=3)


@pytest.mark.parametrize(
    "times",
    [
        np.array([f"2001-{month:02}-{day:02}" for month in range(1, 13) for day in (1, 11, 21)], "M8[D]"),
        np.r_[np.arange(46) * 8, 365 + np.arange(46) * 8],
        np.arange("2001-01", "2009-01", 3, "M8[M]").astype("M8[D]"),
        np.arange(99) * 300 + np.random.default_rng(0).integers(-9, 9, 99),
        (1.7e9 + np.arange(99) * 300).astype("f4"),
    ],
    ids=["dekads", "eight days", "seasons", "jitter", "float32"],
)
def test_only_a_missing_step_ends_a_run_of_times(times):
    for missing in range(3, 12):
        kept = np.delete(times, missing)
        dataset = fs.Dataset(np.zeros(len(kept)), sequences=S(time=kept))
        assert [len(run) for run in dataset] == [missing, len(kept) - missing]
    with pytest.raises(ValueError, match="runs backwards"):
        fs.Dataset(np.zeros(len(times)), sequences=S(time=times[::-1]))


def test_scalar_times():
    for hour in (0, 1, 2, 4, 5):
        time = np.datetime64("2020-01-01", "ns") + np.timedelta64(hour, "h")
        xr.Dataset({"t": (("y", "x"), np.full((2, 2), hour))}, {"time": time}).to_netcdf(f"f{hour}.nc")
    options = {"sample_axis": None, "window": 2, "sequences": S(time="time")}
    same(fs.Dataset("f*.nc", F("t"), **options)[[0, 1, 2]][..., 0, 0], [[0, 1], [1, 2], [4, 5]])
    assert len(fs.Dataset("f*.nc", F("time"), **options)) == 3


@pytest.mark.parametrize("steps", [[2, 0], slice(1, None), slice(None, None, -1)])
def test_validity_follows_the_steps_of_a_named_array(steps):
    fields = [F("a", steps=steps), fs.Info("valid", "a"), fs.Info("valid")]
    dataset = fs.Dataset({"a": np.arange(1, 6)}, fields, window=3, sequences=S(ends=[2, 5], overhang=(2, 1)))
    ((values, valid, whole),) = fs.DataLoader(dataset, 99)
    same(valid, values.numpy() > 0)
    same(valid, whole.numpy()[:, steps])


def test_the_file_with_the_short_table_is_named():
    for name, rows, ends in ("a", 4, [1, 3]), ("b", 8, [4, 8]):
        np.savez(name, x=np.arange(rows), ends=ends)
    with pytest.raises(ValueError, match=r"ends in .*a.npz do not add up to its 4 rows"):
        fs.Dataset("*.npz", F("x"), sequences=S(ends="ends"))


def test_a_gap_is_refused_unless_a_sequence_ends_there():
    time = np.datetime64("2021-03-01", "ns") + np.array([0, 1, 2, 3, 7, 8, 9], "m8[h]")
    xr.Dataset({"v": ("time", np.arange(7.0))}, {"time": time}).to_netcdf("a.nc")
    assert len(fs.Dataset("a.nc", F("v"), window=3, sequences=S(ends=[4, 7], overhang=(1, 1)))) == 7
    with pytest.raises(fs.FormatError, match=r"has a gap.*End a sequence there"):
        fs.Dataset("a.nc", F("v"), window=3, sequences=S(ends=[2, 7]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ends": [4, 6, 5, 15]}, "fall: sequence 2 starts at row 6 and ends at 5"),
        ({"ends": [4, 6, 16]}, r"pass the end: sequence 2 of 3 ends at row 16.*15 rows.*t.npy"),
        ({"starts": [0, 6, 16]}, "pass the end"),
        ({"ends": [4, 6]}, r"end at row 6, and the array has 15 rows.*t.npy"),
        ({"starts": [4, 6]}, "starts at row 4"),
        ({"lengths": [16, -1]}, "Sequence 1 has the length -1"),
        ({"time": np.arange(14)}, "14 times for 15 rows"),
        ({"ends": []}, "no sequences"),
        ({"after": 99}, r"token 99, and .*t.npy"),
        ({"ids": ""}, r"t.npy the id 1 comes back"),
        ({"ends": ENDS, "after": 2}, "one kind of boundary"),
        ({"ends": ENDS, "overhang": (1, 0)}, "needs window"),
        ({}, "own boundaries, and t.npy has none"),
    ],
)
def test_bad_boundaries(options, message):
    np.save("t.npy", TOKENS.astype("i4"))
    with pytest.raises(ValueError, match=message):
        fs.Dataset("t.npy", sequences=S(**options))


def test_offsets_refuse_documents_that_they_cannot_see():
    with pytest.raises(ValueError, match=r"Sequences\(after=\)"):
        fs.Dataset(TOKENS, [F(dtype="int64"), fs.Positions(after=2), fs.Info("offsets")], window=4)
