"""Each type of column, in each form of file, against pyarrow's own reading."""

import datetime
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest
import torch

import fastshard as fs
from table_files import FORMS, joined, lists_of, plain, rows_of, write, write_parts

ROWS = 50
RNG = np.random.default_rng(0)
CUBES = RNG.integers(99, size=(ROWS, 2, 3, 4), dtype="i2")
TOKENS = [RNG.integers(999, size=RNG.integers(9)).tolist() for _ in range(ROWS)]
WORDS = ["".join(RNG.choice(list('ab "\\\n\0\u00e9\U0001f600'), RNG.integers(20))) for _ in range(ROWS)]
TURNS = [
    [{"role": "user", "content": word, "score": n / 2, "ok": None} for n in range(at % 3)]
    for at, word in enumerate(WORDS)
]
COLUMNS = {
    **{
        dtype: pa.array(RNG.integers(99, size=ROWS).astype(dtype))
        for dtype in ("i1", "u1", "i8", "f2", "f4", "f8")
    },
    "flag": pa.array(RNG.random(ROWS) < 0.5),
    "with.dots": lists_of(CUBES[:, 0, 0]),
    "fixed": lists_of(CUBES, fixed=True),
    "nested": lists_of(CUBES),
    "bits": lists_of(CUBES[:, 0] > 50),
    "tokens": pa.array(TOKENS, pa.list_(pa.int32())),
    "large": pa.array(TOKENS[::-1], pa.large_list(pa.int64())),
    "boxes": pa.array([[[n, n + 0.5]] * n for n in RNG.integers(4, size=ROWS).tolist()]),
    "coded": pa.array(RNG.integers(5, size=ROWS) * 1000).dictionary_encode(),
    "word": pa.array(WORDS),
    "maybe": pa.array([word if at % 9 else None for at, word in enumerate(WORDS)], pa.large_string()),
    "category": pa.array(RNG.choice(["cat", "dog", ""], ROWS)).dictionary_encode(),
    "blob": pa.array([word.encode() + b"\xff" for word in WORDS]),
    "turns": pa.array(TURNS),
    "tags": pa.array([WORDS[at : at + at % 3] if at % 7 else None for at in range(ROWS)]),
    "jagged": pa.array([TOKENS[at : at + 2] for at in range(ROWS)]),
}
TABLE = pa.table(COLUMNS)


def source_of(table, form):
    if form == "memory":
        return pa.Table.from_batches(table.to_batches(7))
    return write_parts(table, "data", form, [len(table) // 2, 0, len(table) - len(table) // 2])


each_form = pytest.mark.parametrize("form", [*FORMS, "memory"])


@each_form
def test_every_column(form):
    data = fs.Dataset(source_of(TABLE, form))
    assert rows_of(data) == TABLE.to_pylist()
    assert rows_of(pickle.loads(pickle.dumps(data))) == TABLE.to_pylist()
    sample = data[0]
    assert [sample[name].dtype for name in ("i1", "f2", "flag")] == [torch.int8, torch.float16, torch.bool]


@each_form
@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_shuffled_batches(form, io):
    fields = {name: fs.Field(name) for name in ("nested", "flag", "tokens", "large", "boxes")}
    data = fs.Dataset(source_of(TABLE, form), {**fields, "at": fs.Index()}, io=io)
    seen = []
    for batch in fs.DataLoader(data, 8, shuffle=True, batching=fs.Joined()):
        rows = TABLE.take(batch["at"].numpy()).to_pydict()
        assert plain([batch["nested"], batch["flag"]]) == [rows["nested"], rows["flag"]]
        assert all(batch[name].tolist() == joined(rows[name]) for name in ("tokens", "large", "boxes"))
        seen += batch["at"].tolist()
    assert sorted(seen) == list(range(ROWS)) != seen


def test_plain_columns_are_read_in_place():
    arrays = {each["name"]: each for each in fs.Dataset(write(TABLE, "t", "stream"))._samples.shards.arrays()}
    decoded = {"flag", "bits", "coded", "maybe", "category", "turns", "tags", "jagged"}
    assert {name for name, each in arrays.items() if each["chunked"]} == decoded
    assert arrays["nested"]["shape"] == CUBES.shape


@each_form
@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize(
    "options", [{}, {"steps": [0, 2, 4]}, {"steps": slice(2, 5), "channels": [1], "crop": 2}]
)
def test_windows_run_across_batches_and_not_files(form, io, options):
    data = fs.Dataset(source_of(TABLE, form), fs.Field("nested", **options), window=5, io=io)
    firsts = np.r_[0:46] if form == "memory" else np.r_[0:21, 25:46]
    expected = CUBES[firsts[:, None] + np.arange(5)][:, options.get("steps", slice(None))]
    expected = expected[:, :, [1], :2, 1:3] if "crop" in options else expected
    assert torch.cat(list(fs.DataLoader(data, 4))).tolist() == rows_of(data) == expected.tolist()


@each_form
@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_episodes_run_across_batches(form, io):
    ids = np.repeat(np.arange(5), [4, 20, 1, 12, 13])
    source = source_of(TABLE.append_column("episode", [ids]), form)
    data = fs.Dataset(source, fs.Field("nested"), sequences=fs.Sequences(ids="episode"), io=io)
    assert rows_of(data) == [CUBES[ids == each].tolist() for each in range(5)]
    assert torch.cat(list(fs.DataLoader(data, 2, batching=fs.Joined()))).tolist() == CUBES.tolist()


@each_form
def test_structs(form):
    rows = [{"id": at, "pose": {"xy": [at, 1.5], "name": f"n{at}"}} for at in range(30)]
    objects = [[{"area": n, "box": [n, at]} for n in range(at % 4)] for at in range(30)]
    source = source_of(pa.table({"meta": rows, "objects": objects, "turns": TURNS[:30]}), form)
    assert plain(fs.Dataset(source)[7]) == {
        "meta.id": 7,
        "meta.pose.xy": [7, 1.5],
        "meta.pose.name": "n7",
        "objects.area": [0, 1, 2],
        "objects.box": [[0, 7], [1, 7], [2, 7]],
        "turns": TURNS[7],
    }
    whole = fs.Dataset(source, (fs.Field("meta"), fs.Field("turns.content")))
    assert rows_of(whole) == [[row, [turn["content"] for turn in turns]] for row, turns in zip(rows, TURNS)]


@each_form
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_tensors(form, order):
    kind = pa.fixed_shape_tensor(pa.int16(), CUBES.shape[1:], permutation=order)
    column = pa.ExtensionArray.from_storage(kind, lists_of(CUBES.reshape(ROWS, -1), fixed=True))
    data = fs.Dataset(source_of(pa.table({"x": column}), form), fs.Field())
    assert torch.cat(list(fs.DataLoader(data, 9))).tolist() == CUBES.transpose(0, *np.add(order, 1)).tolist()


@each_form
def test_dates_are_int64(form):
    times = np.datetime64("2030-01-01", "ns") + np.arange(ROWS) * 10**15 + 1
    days = [datetime.date(1970, 1, 1) + datetime.timedelta(at) for at in range(ROWS)]
    batch = next(iter(fs.DataLoader(fs.Dataset(source_of(pa.table({"t": times, "day": days}), form)), ROWS)))
    assert plain(batch) == {"t": times.astype("i8").tolist(), "day": list(range(ROWS))}
    assert batch["day"].dtype == torch.int64


@each_form
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float32"])
def test_a_null_is_missing(form, dtype):
    values = (np.arange(ROWS) + (2**60 if dtype == "int64" else 230)).astype(dtype)
    nulls = np.arange(ROWS) == 40  # Only in the last file.
    source = source_of(pa.table({"x": pa.array(values, mask=nulls)}), form)

    def read(**options):
        return torch.cat(list(fs.DataLoader(fs.Dataset(source, fs.Field(**options)), 16))).numpy()

    as_floats = {"dtype": "float64"} if dtype == "int64" else {}  # Rounding must be asked for.
    np.testing.assert_array_equal(read(**as_floats), np.where(nulls, np.nan, values))
    assert read(dtype="int64", fill_nan=-1).tolist() == np.where(nulls, -1, values.astype("i8")).tolist()
    with pytest.raises(ValueError, match="fill_nan"):
        read(dtype="int64")
    assert fs.statistics(fs.Dataset(source, {"x": fs.Field(**as_floats)}))["x"].count.tolist() == [ROWS - 1]


@each_form
def test_null_lists(form):
    alike = [[1, 2], None, [None, 4], [5, 6]] * 5
    table = pa.table({"alike": alike, "unequal": [[1], None, [2, 3], []] * 5, "of": [{"a": 1.0}, None] * 10})
    fields = fs.Field("alike", fill_nan=-1, dtype="int64"), fs.Field("unequal"), fs.Field("of.a", fill_nan=9)
    expected = [[[1, 2], [1], 1], [[-1, -1], [], 9], [[-1, 4], [2, 3], 1], [[5, 6], [], 9]] * 5
    assert rows_of(fs.Dataset(source_of(table, form), fields)) == expected


@each_form
def test_lists_are_alike_only_if_all_files_agree(form):
    source = source_of(pa.table({"x": [[1, 2]] * 10 + [[3, 4, 5]] * 10}), form)
    batch = next(iter(fs.DataLoader(fs.Dataset(source, fs.Field()), 11, batching=fs.Padded())))
    assert batch[9:].tolist() == [[1, 2, 0], [3, 4, 5]]


def test_own_sequences_keep_alike_lists_apart():
    source = write(pa.table({"x": [[1, 2, 3]] * 4}), "t", "stream")
    documents = fs.Dataset(source, fs.Field(steps=slice(0, 2)), sequences=fs.Sequences())
    assert rows_of(fs.Packed(pickle.loads(pickle.dumps(documents)), 4)) == [[1, 2, 1, 2]] * 2
    assert rows_of(fs.Dataset(source, fs.Field(), sequences=fs.Sequences(), window=2)) == [[1, 2], [2, 3]] * 4


@pytest.mark.parametrize("options", [{"window": 2}, {"sequences": fs.Sequences(ids="i1")}])
def test_unequal_rows_make_no_windows(options):
    with pytest.raises(ValueError, match="rows of the column 'tokens' differ in length"):
        fs.Dataset(TABLE, fs.Field("tokens"), **options)


@each_form
def test_packs_and_budgets(form):
    data = fs.Dataset(source_of(TABLE, form), (fs.Field("tokens", blank=-1), fs.Index()))
    for loader in (
        fs.DataLoader(fs.Packed(data, 16), 3, shuffle=True),
        fs.DataLoader(data, shuffle=True, batching=fs.Padded(budget=24)),
    ):
        found = {}
        for tokens, at in loader:
            at = at.reshape(len(at), -1).expand_as(tokens)
            found |= {
                each: tokens[(at == each) & (tokens >= 0)].tolist() for each in at[tokens >= 0].tolist()
            }
        assert found == {at: each for at, each in enumerate(TOKENS) if each}


def test_views_and_changing_dictionaries():
    """Polars writes views. A stream may replace a dictionary, or add to it."""
    words = [["a", "b"], ["a", "b", "a long one that needs a buffer"], ["c"]]
    batches = [
        pa.record_batch(
            {
                "view": pa.array(each, pa.string_view()),
                "coded": pa.array(each).dictionary_encode(),
                "n": range(len(each)),
            }
        )
        for each in words
    ]
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
    with pa.ipc.new_stream("t.arrow", batches[0].schema, options=options) as writer:
        for batch in batches:
            writer.write_batch(batch)
    assert (writer.stats.num_dictionary_deltas, writer.stats.num_replaced_dictionaries) == (1, 1)
    assert rows_of(fs.Dataset("t.arrow")) == pa.Table.from_batches(batches).to_pylist()


def test_a_dictionary_of_views():
    table = pa.table(
        {"x": pa.DictionaryArray.from_arrays([1, 0, None], pa.array(["a", "b"], pa.string_view()))}
    )
    with pa.ipc.new_file("t.arrow", table.schema) as writer:
        writer.write_table(table)
    assert rows_of(fs.Dataset("t.arrow")) == rows_of(fs.Dataset(table)) == table.to_pylist()


def test_the_compression_of_arrow_0_17():
    path = Path(pa.__file__).parent / "tests/data/feather/v0.17.0.version.2-compression.lz4.feather"
    if not path.exists():
        pytest.skip("this pyarrow came without its test data")
    assert rows_of(fs.Dataset(path)) == pyarrow.feather.read_table(path).to_pylist()


def test_feather_beside_other_arrays():
    pyarrow.feather.write_feather(TABLE, "t.feather", chunksize=8)
    np.save("y.npy", np.arange(ROWS))
    fields = fs.Field("t.tokens"), fs.Field("y"), fs.Field("word")
    data = fs.Dataset({"t": "t.feather", "y": "y.npy", "word": TABLE}, fields)
    assert rows_of(data) == [list(row) for row in zip(TOKENS, range(ROWS), WORDS)]


@each_form
def test_surveys_are_cached(form, monkeypatch):
    monkeypatch.setattr("fastshard._files.formats.cache._WORTH_SECONDS", 0)
    source = source_of(TABLE, form)
    fs.Dataset(source)
    for kind in ("ipc.ArrowFile", "parquet.ParquetFile"):
        monkeypatch.delattr(f"fastshard._files.formats.columns.{kind}.survey")
    monkeypatch.delattr("fastshard._files.formats.columns.survey.TableFile.survey")
    assert rows_of(fs.Dataset(source)) == TABLE.to_pylist()
