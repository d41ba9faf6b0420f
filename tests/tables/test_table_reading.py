"""Tables with the loader's promises, with the commands, and when they are damaged."""

import gc
import json
import random
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import fastshard as fs
from fastshard._tools.cli import main
from shards import ranks
from table_files import FORMS, joined, lists_of, plain, rows_of, write, write_parts

ROWS = 200
WIDE = np.arange(ROWS * 6, dtype="f4").reshape(ROWS, 6)
TABLE = pa.table({"n": range(ROWS), "x": lists_of(WIDE), "ids": [[at] * (at % 4) for at in range(ROWS)]})
WITH_TEXT = TABLE.append_column("text", pa.array([str(at % 7) for at in range(ROWS)]).dictionary_encode())
some_forms = pytest.mark.parametrize("form", ["stream", "lz4", "parquet"])


@some_forms
@pytest.mark.parametrize("block_size", [None, 32])
def test_resume_on_other_ranks_with_staging(form, block_size):
    data = fs.Dataset(write_parts(TABLE, "data", form, [120, 80]), stage="stage")
    options = {"batch_size": 5, "shuffle": True, "seed": 1, "block_size": block_size, "batching": fs.Joined()}
    before, after = ranks(data, 2, **options), ranks(data, 3, **options)
    batches = [batch for loader in before for _, batch in zip(range(5), loader)]
    for loader in after:
        loader.load_state_dict(json.loads(json.dumps(before[0].state_dict())))
        batches += list(loader)
    assert sorted(at for batch in batches for at in batch["n"].tolist()) == list(range(ROWS))
    for batch in batches:
        rows = TABLE.take(batch["n"].numpy()).to_pydict()
        assert plain(batch) == {**rows, "ids": joined(rows["ids"])}


@some_forms
def test_in_torchs_workers(form):
    data = fs.Dataset(write(WITH_TEXT, "t", form))
    gc.collect()
    assert plain(list(torch.utils.data.DataLoader(data, None, num_workers=1))) == WITH_TEXT.to_pylist()


def test_row_groups_beyond_memory_need_blocks(recwarn):
    values = np.arange(2**23, dtype="i4").reshape(-1, 512)
    pq.write_table(pa.table({"x": lists_of(values, fixed=True)}), "t.parquet", 256, use_dictionary=False)
    data = fs.Dataset("t.parquet", fs.Field())
    loader = fs.DataLoader(data, 64, shuffle=True, block_size=1024, memory="16MiB")
    firsts = [first for batch in loader for first in (batch[:, -1] - 511).tolist()]
    assert sorted(firsts) == values[:, 0].tolist()
    assert loader.stats().peak_memory_bytes <= 16 << 20
    assert not [each for each in recwarn if "decode" in str(each.message)]
    with pytest.warns(UserWarning, match="will decode about .* block_size="):
        next(iter(fs.DataLoader(data, 8, shuffle=True, memory="16MiB")))


@some_forms
def test_commands(form, capsys):
    write_parts(WITH_TEXT, "data", form, [120, 80])
    assert main(["inspect", "data", "--json"]) == 0
    arrays = {
        each["name"]: (each["dtype"], each["row_shape"], each["rows"])
        for each in json.loads(capsys.readouterr().out)["arrays"]
    }
    assert arrays == {
        "n": ("int64", [], ROWS),
        "x": ("float32", [6], ROWS),
        "ids": ("int64", [None], ROWS),
        "text": ("str", [], ROWS),
    }
    assert main(["verify", "data"]) == 0
    assert main(["reshard", "data", "copy"]) != 0
    assert "holds text. Name the others with --array" in capsys.readouterr().err
    for copy, names in ("copy", ["n", "x", "ids"]), ("even", ["n", "x"]):
        assert main(["reshard", "data", copy, "--shuffle", *(f"--array={name}" for name in names)]) == 0
        assert sorted(rows_of(fs.Dataset(copy)), key=lambda row: row["n"]) == TABLE.select(names).to_pylist()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("lacking", [1, 8, 500])
def test_a_file_that_is_cut_short(form, lacking):
    path = Path(write(TABLE, "t", form))
    path.write_bytes(path.read_bytes()[:-lacking])
    with pytest.raises(fs.FormatError, match=rf"{path.name}.*cut short"):
        fs.Dataset(path)


def test_a_damaged_row_group_is_named(capsys):
    pq.write_table(TABLE.select(["n"]), "t.parquet", 50, write_page_checksum=True)
    chunk = pq.read_metadata("t.parquet").row_group(2).column(0)
    with open("t.parquet", "r+b") as file:
        file.seek(chunk.data_page_offset - 9)
        file.write(b"\xff")
    data = fs.Dataset("t.parquet", fs.Field())
    assert data[99] == 99
    with pytest.raises(fs.FormatError, match=r"t\.parquet \(array 'n'\), chunk at \(100,?\)"):
        list(fs.DataLoader(data, 10))
    assert main(["verify", "t.parquet"]) == 1


def test_a_column_with_fewer_rows_than_its_group():
    pq.write_table(pa.table({"x": [[1], [2, 3]] * 11}), "t.parquet")
    data = Path("t.parquet").read_bytes()
    at = data.rindex(b"\x16\x2c")  # The row group's count of 22, as Thrift spells it.
    Path("t.parquet").write_bytes(data[:at] + b"\x16\x2e" + data[at + 2 :])
    with pytest.raises(fs.FormatError, match="a row group of 23 rows has 22"):
        fs.Dataset("t.parquet")


@pytest.mark.parametrize("form", FORMS)
def test_mutated_files_are_read_or_refused(form):
    whole, rng, refused = Path(write(WITH_TEXT[:20], "t", form)), random.Random(0), 0
    for number in range(60):
        data = bytearray(whole.read_bytes())
        for _ in range(3):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
        (path := whole.with_stem(str(number))).write_bytes(data)
        try:
            rows_of(fs.Dataset(path))
        except fs.FormatError:
            refused += 1
    assert refused > 5


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([1], pa.decimal128(5)), "holds decimal128, which is not read"),
        (pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), "holds map"),
        (pa.array([None], pa.binary()), "nulls among its bytes"),
        (pa.array([[b"a"]]), "holds bytes within lists"),
    ],
)
@pytest.mark.parametrize("form", ["file", "parquet"])
def test_other_types_matter_only_if_read(column, message, form):
    path = write(pa.table({"odd": column, "n": [5]}), "t", form)
    assert fs.Dataset(path, fs.Field("n"))[0] == 5
    with pytest.raises(fs.FormatError, match=rf"{path} \(array 'odd'\): it .*{message}"):
        fs.Dataset(path)


def test_files_that_disagree():
    first = write(TABLE, "a", "file")
    with pytest.raises(fs.FormatError, match=r"b\.arrow has no column 'x'"):
        fs.Dataset([first, write(TABLE.select(["n"]), "b", "file")])
    with pytest.raises(fs.FormatError, match=r"'n' has one type in .*a\.arrow, and another in .*c\.arrow"):
        fs.Dataset([first, write(pa.table({"n": ["1"]}), "c", "file")], fs.Field("n"))
    with pytest.raises(ValueError, match="is a table, whose samples are its rows"):
        fs.Dataset(first, fs.Field("x"), sample_axis=None)


def test_nothing_needs_pyarrow_until_a_table_is_read():
    script = "import sys; sys.modules['pyarrow'] = None\n"
    script += "from fastshard._data.samples import Samples; Samples('t.arrow')"
    write(TABLE, "t", "file")
    assert (
        "pip install 'fastshard[tables]'"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


def test_a_table_in_an_archive_is_refused():
    with tarfile.open("all.tar", "w") as archive:
        archive.add(write(TABLE, "t", "file"))
    with pytest.raises(fs.FormatError, match=r"all\.tar/t\.arrow.*not read within an archive"):
        fs.Dataset("all.tar/*.arrow")


def test_the_benchmark_runs(capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import table_rows as tables

    monkeypatch.setattr(tables, "TABLES", {"tokens": tables.TABLES["Unequal tokens, padded"]})
    tables.main(["--mib", "1", "--seconds", "0.01", "--rounds", "1", "--rows", "1000"])
    assert capsys.readouterr().out.count("\n| ") == 6
