"""What archives could pair, order, number or leave out wrongly, and datasets that must not be joined."""

import io
import pickle
import shutil
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
import webdataset
from PIL import Image

import fastshard as fs
from archived import pack, pack_folder, special, whole
from fastshard._tools.cli import main

HERE = Path()


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def picture(value):
    Image.new("L", (4, 4), value).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def cells(path, kinds, genes="ab"):
    anndata, pandas = pytest.importorskip("anndata"), pytest.importorskip("pandas")
    values = np.tile(np.array(list(map(ord, genes)), "f4"), (len(kinds), 1))
    data = anndata.AnnData(values, var=pandas.DataFrame(index=list(genes)))
    data.obs["kind"] = pandas.Categorical(list(kinds))
    getattr(data, f"write_{Path(path).suffix[1:]}")(path)
    return path


@pytest.mark.parametrize("form", ["h5ad", "zarr"])
def test_members_whose_categories_differ_get_one_list(form):
    Path("loose").mkdir()
    for number, kinds in enumerate(["TBTB", "NT" * 100]):
        cells(f"loose/{number}.{form}", kinds)
    for kind in ("gnu", "stored"):
        data = fs.Dataset(pack_folder(Path("loose"), HERE / "a", kind) + f"/*.{form}", fs.Field("obs/kind"))
        assert "".join(data.categories["obs/kind"][code] for code in whole(data)) == "TBTB" + "NT" * 100


@pytest.mark.parametrize("join", [lambda a, b: a + b, lambda a, b: fs.Mix([a, b], [1, 1])])
def test_datasets_that_mean_other_things_are_not_joined(join):
    cells("0.h5ad", "BT"), cells("1.h5ad", "NT", "ba"), cells("2.h5ad", "BTX")
    for rate in (8000, 16000):
        soundfile.write(f"{rate}.wav", np.zeros(9), rate)
    for paths, field, rule, message in (
        (("0.h5ad", "1.h5ad"), fs.Field("X"), "grid", "column 0 is 'a' in .*0.h5ad, and 'b'"),
        (("0.h5ad", "1.h5ad"), fs.Field("obs/kind"), "units", "code 0 is 'B' in .*0.h5ad, and 'N'"),
        (("8000.wav", "16000.wav"), fs.Field(), "units", "rate is 8000 in .* and 16000"),
    ):
        with pytest.raises(fs.FormatError, match=f"{message}.*as_stored='{rule}'"):
            whole(join(*(fs.Dataset(path, field) for path in paths)))
        assert len(
            whole(joined := join(*(fs.Dataset(path, field, as_stored=rule) for path in paths)))
        ) == len(joined)
    picked = (fs.Dataset(f"{n}.h5ad", fs.Field("X", channels=[n, 1 - n])) for n in (0, 1))
    assert whole(join(*picked)).tolist() == [[97, 98]] * 4
    assert len(whole(join(*(fs.Dataset(f"{n}.h5ad", fs.Field("obs/kind")) for n in (0, 2))))) == 5


@pytest.mark.parametrize("kind", ["gnu", "stored"])
def test_a_window_stays_within_a_folder(kind):
    path = pack(HERE / "a", {f"v{v}/{n}.png": picture(10 * v + n) for v in (2, 1) for n in (8, 9, 10)}, kind)
    data = fs.Dataset(path, window=2)
    for each in (data, pickle.loads(pickle.dumps(data))):
        assert sorted(whole(each)[:, :, 0, 0, 0].tolist()) == [[18, 19], [19, 20], [28, 29], [29, 30]]


@pytest.mark.parametrize("names", [["a/2", "a/1", "a/3"], ["a/1", "b/1", "b/2", "a/2"]])
def test_frames_out_of_order_are_refused(names):
    path = pack(HERE / "a", {f"{name}.png": picture(int(name[-1])) for name in names})
    with pytest.raises(fs.FormatError, match=r"those of .*a.tar/a are not stored together"):
        fs.Dataset(path, window=2)
    listed = fs.Dataset([f"{path}/{name}.png" for name in sorted(names)], window=2)
    assert listed[0][:, 0, 0, 0].tolist() == [1, 2]


@pytest.mark.parametrize("kind", ["gnu", "stored"])
def test_an_empty_folder_is_a_class(kind):
    empty = special(tarfile.DIRTYPE) if kind == "gnu" else b""
    path = pack(HERE / "a", {"im/a/1.png": picture(1), "im/b/": empty, "im/c/1.png": picture(2)}, kind)
    for pattern in ("im", "im/*/*.png"):  # The second finds the index in the cache.
        data = fs.Dataset(f"{path}/{pattern}", (fs.Field(), fs.Info("folder")))
        assert (data.classes, whole(data)[1].tolist()) == (["a", "b", "c"], [0, 2])


def test_a_tar_that_ends_in_zeros_is_refused_unless_they_fill_a_record():
    path = Path(pack(HERE / "a", {f"{n}.npy": np.full(1, n) for n in range(100)}))
    data = path.read_bytes()
    for damaged in (data[:32768].ljust(len(data), b"\0"), bytes(1 << 16)):
        path.write_bytes(damaged)
        with pytest.raises(fs.FormatError, match=r"a.tar: it has only zeros from byte"):
            fs.Dataset(path)
        assert main(["verify", "a.tar"]) != 0
    path.write_bytes(data.ljust(1 << 20, b"\0"))  # As with tar -b 2048.
    assert whole(fs.Dataset(path)).tolist() == list(range(100))


def test_a_cut_or_joined_zip_is_not_taken_for_the_one_within():
    np.savez(inner := io.BytesIO(), x=np.ones(2))
    path = Path(pack(HERE / "a", {f"{n}.npz": inner.getvalue() for n in range(9)}, "stored"))
    data = path.read_bytes()
    for damaged in (data[: len(data) // 2], data + data):
        assert zipfile.is_zipfile(io.BytesIO(damaged))
        path.write_bytes(damaged)
        with pytest.raises(fs.FormatError, match=r"a.zip: it is a truncated or damaged zip"):
            fs.Dataset(path)


@pytest.mark.parametrize(
    "given", [{"lengths": [3, 3]}, {"time": [0, 1, 2, 7, 8, 9]}, {"ids": [0, 0, 0, 1, 1, 1]}, {"ends": "e"}]
)
def test_tables_of_sequences_need_a_sure_order(given):
    path = pack(HERE / "a", {f"{n}.npy": np.arange(2) + 2 * n for n in (2, 0, 1)})

    def opened(members, **options):
        source = {"x": members, "e": np.array([3, 6])}
        return fs.Dataset(source, fs.Field("x"), sequences=fs.Sequences(**given), **options)

    with pytest.raises(fs.FormatError, match="table of Sequences goes row by row"):
        opened(path)
    assert opened(path, as_stored="names")[0].tolist() == [4, 5, 0]
    listed = opened([f"{path}/{n}.npy" for n in (1, 0, 2)])
    assert pickle.loads(pickle.dumps(listed))[0].tolist() == [2, 3, 0]


@pytest.mark.parametrize("rows", [(1, 2, 2, 1), (0, 2, 2, 0)])
def test_rows_of_different_samples_are_not_paired(rows):
    names = ["1.a.npy", "1.b.npy", "2.a.npy", "2.b.npy"]
    path = pack(HERE / "a", {name: np.full(count, int(name[0])) for name, count in zip(names, rows)})
    with pytest.raises(fs.FormatError, match="would pair rows of different samples"):
        fs.Dataset(path)
    if all(rows):
        second = fs.Dataset(path, sequences=fs.Sequences())[1]
        assert (second["a.npy"].tolist(), second["b.npy"].tolist()) == ([2, 2], [2])


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_endings_and_metadata_are_as_webdataset_takes_them():
    members = {"__meta__/a.npy": np.array(7), "__meta__/a.id": b"7"}
    for n, ending in enumerate(["npy", "NPY", "npy"]):
        members |= {f"{n}.{ending}": np.array(n), f"{n}.id": b"%d" % (n + 5), f"{n}.Inx": b"-1"}
    path = pack(HERE / "a", members)
    theirs = list(webdataset.WebDataset(path, shardshuffle=False).decode())
    found = {name: each.tolist() for name, each in whole(fs.Dataset(path, sample_axis=None)).items()}
    assert found == {name: [int(sample[name]) for sample in theirs] for name in ("npy", "id", "inx")}
    assert whole(
        fs.Dataset(pack(HERE / "b", {"__m__/0.npy": np.ones(1), "1.npy": np.zeros(1)}))
    ).tolist() == [0]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("npy cls", "dat index", "has 0.dat, whose sample has none of the endings"),
        ("npy cls", "dat cls", "none in .npy"),
        ("npy cls", "npy NPY cls", "several members named 0.npy"),
        ("npy", "flac", "has 0.flac, whose sample has none"),
    ],
)
def test_a_later_shard_with_other_endings_is_refused(first, second, message):
    for shard, endings in enumerate((first, second)):
        own = {f"{n}.{e}": b"1" if e == "cls" else np.ones(1) for n in range(2) for e in endings.split()}
        pack(HERE / str(shard), own)
    with pytest.raises(fs.FormatError, match=f"1.tar .*{message}"):
        fs.Dataset("*.tar", fs.Field("npy" if " " in first else None))


@pytest.mark.parametrize("length", [0x7FFF0000, 0x7FFFF000 - 2, 0x7FFFFFFF, 2**31, 2**32 - 37, 3 * 10**9])
def test_only_the_lengths_that_pipes_get_are_placeholders(length):
    soundfile.write("a.wav", np.arange(6, dtype="i2"), 8000)
    data = bytearray(Path("a.wav").read_bytes())
    struct.pack_into("<I", data, 40, length)
    Path("a.wav").write_bytes(data)
    if length == 3 * 10**9:
        with pytest.raises(fs.FormatError, match="truncated"):
            fs.Dataset("a.wav")
    else:
        assert fs.Dataset("a.wav")[0].tolist() == [list(range(6))]


def test_refusals_name_a_pattern_that_works():
    pack(HERE / "w" / "00000", {"0.png": picture(3), "0.txt": b"x"})
    pytest.importorskip("pandas").DataFrame({"n": [1]}).to_parquet("w/00000.parquet")
    pack(HERE / "labels", {"0.cls": b"1"})
    Path("pictures").mkdir()
    Path("pictures/0.png").write_bytes(picture(1))
    raw = {"raw_dtype": "uint8", "sample_axis": None}
    for source, options, count in (("w", {}, 2), ("w/*", {}, 2), ("labels.tar", {}, 1), ("pictures", raw, 1)):
        with pytest.raises((ValueError, FileNotFoundError)) as raised:
            fs.Dataset(source, **options)
        patterns = str(raised.value).split("'")[1::2]
        assert [len(fs.Dataset(each, **options)) for each in patterns] == [1] * count


def test_a_container_in_an_archive_and_a_link_in_a_zip():
    link = zipfile.ZipInfo("link.npy")
    link.external_attr = 0o120777 << 16
    path = pack(HERE / "a", [("a.h5", b""), (link, b"a.h5")], "stored")
    with pytest.raises(FileNotFoundError, match=r"does not go on inside a.h5"):
        fs.Dataset(f"{path}/a.h5/X")
    with pytest.raises(fs.FormatError, match=r"link.npy is a link, which is not followed in a zip.*-y"):
        fs.Dataset(f"{path}/*.npy")


def test_shards_with_captions_are_staged_and_summarised_without_naming_arrays(capsys):
    own = ({f"{n}.npy": np.full(4, n), f"{n}.cls": b"1", f"{n}.txt": b"x" * n} for n in range(3))
    path = pack(HERE / "a", [member for sample in own for member in sample.items()])
    assert main(["stage", path, "cache"]) == 0
    assert "1 of 1 file" in capsys.readouterr().out
    assert main(["stats", path]) != 0
    assert "--sample-axis none" in capsys.readouterr().err
    assert main(["stats", path, "--sample-axis", "none", "--json", "stats.json"]) == 0
    stats = fs.Statistics.load("stats.json")
    assert (list(stats.keys()), stats["npy"].mean.tolist()) == (["npy", "cls"], [1] * 4)


def test_a_stored_pickle_of_members_opens():
    """Its paths are relative, unlike those that a user's would have."""
    fixtures = Path(__file__).parents[1] / "fixtures"
    shutil.copy(fixtures / "members.zip", HERE)
    data = pickle.loads((fixtures / "members.pickle").read_bytes())
    assert data.files["cls"] == ["members.zip/0.cls", "members.zip/1.cls"]
    assert (data[1]["npy"].tolist(), int(data[1]["cls"]), data[1]["txt"]) == ([1, 1], 6, "caption 1")
