"""Every numeric file gives what np.load gives; any other is refused with its cause."""

import io
import os
import re
import runpy
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import fastshard as fs
from npy_forms import READABLE, REFUSED, header, npy, sample

TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]


def assert_same(actual, expected):
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        for name in expected:
            assert_same(actual[name], expected[name])
    else:
        native = expected.astype(expected.dtype.newbyteorder("="))
        assert (actual.numpy().dtype, actual.shape) == (native.dtype, native.shape)
        assert actual.numpy().tobytes() == native.tobytes()


def take(arrays, rows):
    return {k: v[rows] for k, v in arrays.items()} if isinstance(arrays, dict) else arrays[rows]


def check(source, expected, *fields, **options):
    """By index and in batches, with both readers."""
    count = len(next(iter(expected.values())) if isinstance(expected, dict) else expected)
    if not isinstance(expected, dict) and not hasattr(torch, expected.dtype.name):
        # Before 2.3, torch's only unsigned type is uint8.
        with pytest.raises(ValueError, match=f"has no {expected.dtype.name} tensors"):
            fs.Dataset(source, *fields, **options)
        expected, fields = expected.astype("f8"), [fs.Field(dtype="float64")]
    for reader in ("mmap", "pread"):
        data = fs.Dataset(source, *fields, io=reader, **options)
        assert len(data) == count
        for row in {0, count // 2, count - 1}:
            assert_same(data[row], take(expected, (row, ...)))
        (batch,) = fs.DataLoader(data, batch_size=count)
        assert_same(batch, expected)


def saved(path, array):
    with open(path, "wb") as file:
        np.save(file, array)
    return path


@pytest.mark.parametrize("form", READABLE)
def test_headers_of_other_writers(tmp_path, form):
    path = tmp_path / "a.npy"
    path.write_bytes(READABLE[form])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # NumPy remarks on Python 2 headers.
        expected = np.load(path)
    check(path, expected)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("row_shape", [(), (5,), (2, 3, 9)])
def test_byte_order_memory_order_and_empty_files_mix(tmp_path, dtype, row_shape):
    data = sample((15, *row_shape), dtype)
    forms = zip(np.split(data, [0, 3, 4, 4, 8, 11, 15]), "<<>><><<", "CCCFFFCC")
    for n, (rows, byte_order, order) in enumerate(forms):
        saved(tmp_path / f"{n}.npy", rows.astype(data.dtype.newbyteorder(byte_order), order=order))
    check(tmp_path, data)


def test_fields_and_augmentation_do_not_depend_on_how_rows_are_stored(tmp_path):
    data = sample((16, 3, 10, 10), "<f4")
    np.savez(tmp_path / "unaligned.npz", x=data)
    field = {"channels": [2, 0], "crop": 8, "mean": [1, 2], "std": 3}
    batches = [
        next(iter(fs.DataLoader(dataset, batch_size=16, shuffle=True, seed=1, augment="d4")))
        for dataset in (
            fs.Dataset(saved(tmp_path / "plain.npy", data), fs.Field(**field)),
            fs.Dataset(saved(tmp_path / "odd.npy", data.astype(">f4", order="F")), fs.Field(**field)),
            fs.Dataset(
                saved(tmp_path / "t.npy", np.moveaxis(data, 0, -1).copy()), fs.Field(**field), sample_axis=-1
            ),
            fs.Dataset(tmp_path / "unaligned.npz", fs.Field("x", **field)),
        )
    ]
    assert all(torch.equal(batch, batches[0]) for batch in batches)


def test_rows_beyond_4_gib(tmp_path):
    path = tmp_path / "sparse.npy"
    stored = np.lib.format.open_memmap(path, "w+", np.uint8, (5 << 20, 1024))
    rows = [0, (2 << 20) - 1, (4 << 20) - 1, 4 << 20, (5 << 20) - 1]
    stored[rows] = expected = sample((5, 1024), "u1")
    for reader in ("mmap", "pread"):
        (batch,) = fs.DataLoader(fs.Dataset(path, io=reader), batch_size=5, sampler=rows)
        assert_same(batch, expected)
    path.unlink()


def structured(dtype, shape=(6,)):
    table = np.zeros(shape, dtype)
    for seed, name in enumerate(table.dtype.names):
        table[name] = sample(table[name].shape, table[name].dtype, seed)
    return table


@pytest.mark.filterwarnings("ignore:Stored array in format")
@pytest.mark.parametrize(
    "table",
    [
        structured([("label", "u1"), ("image", "<f4", (2, 3)), ("weight", ">f8")]),
        structured(np.dtype([("a", "u1"), ("b", "<f8"), ("c", "<i2")], align=True)),
        structured([("a", "<i2", (2,)), ("b", "<f4")], (4, 3)).copy(order="F"),
        structured([("é", "<i2"), ("it's", "u1"), ("a\\b\"'", "u1")]),
        structured([("温度", "<f4")]),
        structured([(("a title", "x"), "<f4"), ("y", "<f4")]),
    ],
    ids=["packed", "padded", "Fortran", "Latin-1 names", "version 3", "titles"],
)
def test_structured_types_become_named_arrays(tmp_path, table):
    check(saved(tmp_path / "a.npy", table), {name: table[name] for name in table.dtype.names})


def members(seed=0):
    return {
        "x": sample((5, 3, 4), "<f8", seed),
        "label": sample((5,), ">i2", seed),
        "é/b c": np.asfortranarray(sample((5, 2, 3), "<f4", seed)),
    }


def write_zip64(path, **arrays):
    """With the records of an archive over 4 GiB, and a comment after them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 0)
        patch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 0)
        np.savez(path, **arrays)
    with zipfile.ZipFile(path) as archive:
        assert archive.infolist()[1].extra.startswith(b"\x01\x00")
    path.write_bytes(path.read_bytes()[:-2] + b"\x05\x00hello")


def write_streamed(path, **arrays):
    """As to a pipe: each member's sizes follow its data."""

    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    with zipfile.ZipFile(pipe := Pipe(), "w") as archive:
        for name, array in arrays.items():
            with archive.open(name + ".npy", "w") as member:
                np.lib.format.write_array(member, array)
    path.write_bytes(pipe.getvalue())


def test_npz_members_become_named_arrays(tmp_path):
    for seed, write in enumerate([np.savez, np.savez_compressed, write_zip64, write_streamed]):
        arrays = members(seed)
        write(tmp_path / f"{seed}.npz", **(dict(reversed(arrays.items())) if seed else arrays))
    loaded = [np.load(tmp_path / f"{seed}.npz") for seed in range(4)]
    check(tmp_path, {name: np.concatenate([archive[name] for archive in loaded]) for name in members()})


def test_an_npz_member_beyond_4_gib(tmp_path):
    path, x = tmp_path / "sparse.npz", sample((3, 4), "<f4")
    with open(path, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("first.npy", npy(header("'|u1'", "(3,)"), b"abc"))
        archive.start_dir = file.seek(5 << 30)
        archive.writestr("x.npy", npy(header(shape="(3, 4)"), x.tobytes()))
    check(path, dict(np.load(path)))
    path.unlink()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_unused_members_may_be_anything(tmp_path, save):
    x = sample((4, 2), "<f4")
    save(tmp_path / "a.npz", x=x, title="radar", scale=2.5, classes=np.arange(9), extra=np.array([{}]))
    check(tmp_path, x, fs.Field("x"))
    with pytest.raises(fs.FormatError, match="pickle"):
        fs.Dataset(tmp_path, fs.Field("extra"))


def test_a_compressed_member_that_cannot_fit_is_refused_with_the_remedy(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=np.zeros((4096, 4096), np.uint8))
    with pytest.raises(ValueError, match=r"(?s)a\.npz.*fastshard reshard"):
        list(fs.DataLoader(fs.Dataset(tmp_path), batch_size=2, memory="8MiB"))


def test_damaged_archives(tmp_path):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, x=sample((1000,), "u1"))
    whole = path.read_bytes()
    path.write_bytes(whole[:-30])
    with pytest.raises(fs.FormatError, match=r"a\.npz.*truncated"):
        fs.Dataset(path)
    path.write_bytes(whole[:600] + bytes([whole[600] ^ 1]) + whole[601:])
    with pytest.raises(fs.FormatError, match=r"a\.npz"):
        fs.Dataset(path)[0]


@pytest.mark.parametrize("form", REFUSED)
def test_refusals_name_the_file_and_the_cause(tmp_path, form):
    content, cause = REFUSED[form]
    saved(tmp_path / "1.npy", sample((3, 2), "<f4"))
    (tmp_path / "2.npy").write_bytes(content)
    with pytest.raises(fs.FormatError, match=r"2\.npy") as refusal:
        fs.Dataset(tmp_path / "2.npy")
    refusal.value.args = (str(refusal.value).replace(str(tmp_path), ""),)
    refusal.match(f"(?i){cause}")
    with pytest.raises(fs.FormatError, match=r"2\.npy"):
        fs.Dataset(tmp_path)


@pytest.mark.parametrize("other", [sample((3, 3), "<f4"), sample((3, 2), "<i4"), sample((3, 2, 1), "<f4")])
def test_files_that_disagree_are_both_named(tmp_path, other):
    saved(tmp_path / "1.npy", sample((3, 2), "<f4"))
    saved(tmp_path / "2.npy", other)
    with pytest.raises(ValueError, match=r"(?s)(?=.*1\.npy)(?=.*2\.npy)"):
        fs.DataLoader(fs.Dataset(tmp_path), 2)


def test_headerless_files(tmp_path):
    data = sample((12, 2, 3), "<u2")
    data[:5].tofile(tmp_path / "2.bin")
    data[5:].tofile(tmp_path / "10.bin")
    check(tmp_path, data, raw_dtype="uint16", raw_shape=(2, 3))
    check(tmp_path, data.ravel(), raw_dtype=np.uint16)
    check(tmp_path, data.ravel().view(">i2"), raw_dtype=">i2")
    with pytest.raises(fs.FormatError, match=r"2\.bin"):
        fs.Dataset(tmp_path, raw_dtype="uint16", raw_shape=(7,))
    with pytest.raises(fs.FormatError, match=r"2\.bin.*raw_dtype"):
        fs.Dataset(tmp_path / "2.bin")


def test_bfloat16_from_a_writer(tmp_path):
    x = torch.randn(5, 3, generator=torch.manual_seed(0)).bfloat16()
    with fs.Writer(tmp_path) as writer:
        writer.append(x=x, y=np.arange(5))
    for options in ({}, {"raw_dtype": "bfloat16"}, {"raw_dtype": torch.bfloat16}):
        (batch,) = fs.DataLoader(fs.Dataset(tmp_path, **options), batch_size=5)
        assert torch.equal(batch["x"], x)
        assert batch["y"].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [1, 2, -1])
def test_samples_along_another_axis(tmp_path, axis, order):
    data = sample((7, 3, 4), ">i2")
    for n, rows in enumerate(np.split(data, [2, 3])):
        saved(tmp_path / f"{n}.npy", np.moveaxis(rows, 0, axis).copy(order=order))
    check(tmp_path, data, sample_axis=axis)
    with pytest.raises(ValueError, match="sample_axis"):
        fs.Dataset(tmp_path, sample_axis=3)


def test_one_sample_per_file(tmp_path):
    images = sample((12, 3, 4), "<f4")
    for n, image in enumerate(images):
        saved(tmp_path / f"{n}.npy", image.copy(order="CF"[n % 2]))
        (np.savez if n % 2 else np.savez_compressed)(tmp_path / f"{n}.npz", image=image, label=n)
    check(tmp_path / "*.npy", images, sample_axis=None)
    check(tmp_path / "*.npz", {"image": images, "label": np.arange(12)}, sample_axis=None)


@pytest.mark.parametrize(("window", "stride"), [(1, 1), (4, 1), (4, 3), (4, 4), (3, 5), (9, 2)])
@pytest.mark.parametrize("row_shape", [(), (2, 3, 3)])
def test_windows_cross_no_files_end(tmp_path, window, stride, row_shape):
    files = [sample((count, *row_shape), "<i2", count) for count in (9, 2, 0, 4, 13)]
    for n, rows in enumerate(files):
        saved(tmp_path / f"{n}.npy", rows.copy(order="CF"[n % 2]))
    windows = np.stack([f[n : n + window] for f in files for n in range(0, len(f) - window + 1, stride)])
    options = {"window": window, "stride": stride}
    check(tmp_path, windows, **options)
    check(tmp_path, windows[:, -1], fs.Field(steps=-1), **options)
    check(
        tmp_path,
        windows[:, ::2].astype(np.int64),
        fs.Field(steps=slice(0, None, 2), dtype="int64"),
        **options,
    )
    check(tmp_path, windows[:, [window - 1, 0]], fs.Field(steps=[window - 1, 0]), **options)


def test_odd_paths(tmp_path):
    folder = tmp_path / "données [v2]"
    folder.mkdir()
    data = sample((4, 2), "<f4")
    for name, row in zip(["1 a.npy", "2.NPY", os.fsdecode(b"3\xff.npy"), "../blob"], data):
        saved(folder / name, row[None])
    (folder / "10.npy").symlink_to("../blob")
    for name in ("._1 a.npy", ".DS_Store", "notes.txt"):
        (folder / name).write_bytes(b"\x00\x05\x16\x07")
    check(folder, data)
    (folder / os.fsdecode(b"3\xff.npy")).write_bytes(b"damaged")
    with pytest.raises(fs.FormatError, match="données"):
        fs.Dataset(folder)


def test_named_arrays_cut_differently(tmp_path):
    arrays = {"x": sample((9, 2), "<f4"), "y": sample((9,), "<i8")}
    for name, cuts in (("x", [4]), ("y", [1, 1, 7])):
        for n, rows in enumerate(np.split(arrays[name], cuts)):
            saved(tmp_path / f"{name}{n}.npy", rows)
    check({"x": tmp_path / "x*", "y": tmp_path / "y*"}, arrays)
    with pytest.raises(ValueError, match=r"(?s)(?=.*9)(?=.*7)"):
        fs.Dataset({"x": tmp_path / "x*", "y": tmp_path / "y[012].npy"})


def test_archives_that_claim_too_much(tmp_path):
    path = tmp_path / "a.npz"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", npy(header(shape=f"({2**38},)")))
        archive.infolist()[0].file_size = 2**41
    with pytest.raises(fs.FormatError, match="claims more data"):
        fs.Dataset(path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for n in range(17):
            archive.writestr(f"{n}.npy", npy(header(shape="(0,)"), version=2, align=1 << 20))
    with pytest.raises(fs.FormatError, match="limit of 16 MiB"):
        fs.Dataset(path)


def test_the_token_and_weather_examples(tmp_path, capsys, monkeypatch):
    examples = Path(__file__).parents[2] / "examples"
    monkeypatch.syspath_prepend(examples)
    tokens = np.arange(3000, dtype="uint16") % 700
    tokens.tofile(tmp_path / "a.bin")
    corpus = runpy.run_path(str(examples / "tokens.py"))["open_corpus"](tmp_path / "a.bin")
    (batch,) = fs.DataLoader(corpus, 16)
    assert batch["inputs"].flatten().tolist() == tokens[:2048].tolist()
    assert batch["targets"].flatten().tolist() == tokens[1:2049].tolist()

    monkeypatch.setattr("sys.argv", ["example"])
    runpy.run_path(str(examples / "weather.py"), run_name="__main__")
    weather = capsys.readouterr().out.splitlines()[-1]
    # Waves of unit variance a quarter of a period apart.
    assert re.fullmatch(r"72 pairs; .* 2\.000", weather)
