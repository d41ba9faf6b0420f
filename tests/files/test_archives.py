"""Members of tar and zip files, against the arrays that were packed and against the same files unpacked."""

import io
import pickle
import random
import shutil
import subprocess
import tarfile
import zipfile

import h5py
import nibabel
import numpy as np
import pytest
import safetensors.numpy
import soundfile
import tifffile
import torch
import webdataset
import zarr

import fastshard as fs
from archived import KINDS, npy, pack, pack_folder, shards, special, whole
from shards import assert_same, ranks
from stored_arrays import assert_equal

ALL_KINDS = [*KINDS, "mixed"]


def samples(dataset):
    return [dataset[at] for at in range(len(dataset))]


def numbers(source, **options):
    return [int(each) for each in samples(fs.Dataset(source, sample_axis=None, **options))]


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("kind", ALL_KINDS)
def test_members_are_samples_or_hold_rows(tmp_path, kind, io):
    data = np.random.default_rng(0).integers(9999, size=(40, 3, 5), dtype="i2")
    forms = [np.asarray, np.asarray, np.asarray, np.asfortranarray, lambda array: array.astype(">i2")]
    members = [(f"a/{n}.npy", forms[n // 4 % 5](each)) for n, each in enumerate(data)]
    members[7:7] = [("notes.md", b"x" * 700), ("a/._7.npy", b"attributes")]
    for name, own in (("p2", members[:25]), ("p10", members[25:])):
        path = pack(tmp_path / name, own, kind)
    source = f"{tmp_path}/p*{path[-4:]}/a/*.npy"
    fields = (fs.Field(), fs.Info("place"))
    dataset = fs.Dataset(source, fields, sample_axis=None, io=io)
    found, places = whole(dataset)
    assert_equal(found, data)
    assert places.tolist() == [[n, 0] for n in range(40)]
    assert dataset.files[39] == f"{path}/a/39.npy"
    found, places = whole(fs.Dataset(source, fields, io=io))
    assert_equal(found, data.reshape(-1, 5))
    assert places.tolist() == [[n // 3, n % 3] for n in range(120)]
    assert_equal(whole(fs.Dataset(source, window=2, io=io)), data[:, [[0, 1], [1, 2]]].reshape(-1, 2, 5))
    assert_equal(
        whole(fs.Dataset(source, fs.Field(crop=(1, 3)), layout="HW", sample_axis=None, io=io)),
        data[:, 1:2, 1:4],
    )
    with pytest.raises(ValueError, match="longest file has 1"):
        fs.Dataset(source, sample_axis=None, window=2)


@pytest.mark.parametrize("kind", ["gnu", "stored"])
def test_patterns_mean_what_they_do_in_folders(tmp_path, kind):
    names = ["1", "2", "10", "a/3", "a/b/4", "a2/5", "a10/6", "run[1]/7", "run1/8", "é 9"]
    for number, name in enumerate([*names, ".git/0"]):
        (path := tmp_path / "loose" / f"{name}.npy").parent.mkdir(parents=True, exist_ok=True)
        np.save(path, number)
    (tmp_path / "loose" / "dataset.json").write_text("{}")
    archive = pack_folder(tmp_path / "loose", tmp_path / "all", kind)
    order = sorted if kind == "gnu" else list
    patterns = ["*.npy", "**/*.npy", "**", "*", "a", "a*", "a*/*.npy", "a/**", "?.npy", "[!1].npy", "a/3.npy"]
    for pattern in [*patterns, "run[1]/*.npy", "run[0-3]/*.npy", "? 9.npy", "**/b/*", ".git/*"]:
        assert order(numbers(f"{archive}/{pattern}")) == order(numbers(f"{tmp_path}/loose/{pattern}")), (
            pattern
        )
    assert order(numbers(archive)) == order(numbers(f"{tmp_path}/loose/**"))
    assert numbers([f"{archive}/a/3.npy", f"{archive}/1.npy", f"{archive}/a/3.npy"]) == [3, 0, 3]
    with pytest.warns(UserWarning, match=r"1.npy is named twice"):
        fs.Dataset([f"{archive}/1*.npy", f"{archive}/?.npy"], sample_axis=None)
    with pytest.raises(
        FileNotFoundError, match=r"it has a/b/4.npy, so search its folders with '\*\*/4\*.npy'"
    ):
        fs.Dataset(f"{archive}/4*.npy")
    with pytest.raises(ValueError, match="must all lie in archives"):
        fs.Dataset([f"{archive}/1.npy", tmp_path / "loose" / "2.npy"])


def test_a_tar_keeps_its_order_and_a_zip_sorts_naturally(tmp_path):
    rng = random.Random(0)
    names = {"".join(rng.choices("0019ab._-/", k=rng.randint(1, 6))) for _ in range(400)}
    names = sorted(name for name in names if all(part[:1] not in "." for part in name.split("/")))
    rng.shuffle(names)
    members = {f"{name}.npy": np.array(at) for at, name in enumerate(names)}
    zipfile.ZipFile(path := pack(tmp_path / "a", members, "stored")).extractall(tmp_path / "loose")
    assert numbers(path) == numbers(f"{tmp_path}/loose/**")
    tar = pack(tmp_path / "a", members)
    assert numbers(tar) == list(range(len(names)))
    beside = {"x": f"{tar}/**/*.npy", "y": np.zeros(len(names))}
    with pytest.raises(
        fs.FormatError, match=r"'y' goes row by row with the members of .*a.tar.*either order"
    ):
        fs.Dataset(beside, sample_axis=None)


def test_a_folder_may_be_named_like_an_archive(tmp_path):
    for name in ("a.tar", "a.zip", "a.h5"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "0.npy", 7)
        assert numbers(f"{tmp_path}/{name}/*.npy") == numbers(tmp_path / name) == [7]


@pytest.mark.parametrize("kind", ["ustar", "gnu", "pax"])
def test_long_names_links_and_odd_members(tmp_path, kind):
    deep = "d" * 90 + "/" + "e" * (60 if kind == "ustar" else 300) + "/"
    members = {
        "./": special(tarfile.DIRTYPE),
        "./0.npy": np.array(0),
        f"{deep}1.npy": np.array(1),
        "pipe.npy": special(tarfile.FIFOTYPE),
        "hard.npy": special(tarfile.LNKTYPE, "./0.npy" if kind == "ustar" else f"{deep}1.npy"),
        "in/soft.npy": special(tarfile.SYMTYPE, "../later.npy"),
        "later.npy": special(tarfile.SYMTYPE, "ünï.npy"),
        "ünï.npy": np.array(2),
        "/rooted.npy": np.array(3),
        "out.dat": special(tarfile.SYMTYPE, "../beside.npy"),
        "circle.raw": special(tarfile.SYMTYPE, "circle.raw"),
    }
    path = pack(tmp_path / "a", members, kind)
    np.save(tmp_path / "beside.npy", 9)
    assert numbers(f"{path}/**/*.npy") == [0, 1, int(kind != "ustar"), 2, 2, 2, 3]
    assert fs.Dataset(f"{path}/d*/*/*.npy", sample_axis=None).files == [f"{path}/{deep}1.npy"]
    for name in ("out.dat", "circle.raw"):
        with pytest.raises(fs.FormatError, match=f"a.tar: its member {name} is a link that leads to no file"):
            fs.Dataset(f"{path}/{name}")


@pytest.mark.skipif(not shutil.which("tar"), reason="needs GNU tar")
@pytest.mark.parametrize("form", ["gnu", "posix", "v7"])
def test_gnu_tars_own_archives_and_sparse_members(tmp_path, form):
    with open(tmp_path / "holes.bin", "wb") as file:
        for at in range(40):  # More than one header's map holds.
            file.seek(at << 16)
            file.write(b"data")
    np.save(tmp_path / "after.npy", 5)
    sparse = ["--sparse"] * (form != "v7")
    subprocess.run(
        ["tar", f"--format={form}", *sparse, "-cf", "a.tar", "holes.bin", "after.npy"],
        cwd=tmp_path,
        check=True,
    )
    assert numbers(f"{tmp_path}/a.tar/*.npy") == [5]
    with tarfile.open(tmp_path / "a.tar") as archive:
        is_sparse = archive.getmember("holes.bin").issparse()
    if is_sparse:
        with pytest.raises(fs.FormatError, match=r"a.tar: its member holes.bin is stored as a sparse file"):
            fs.Dataset(f"{tmp_path}/a.tar/*.bin", raw_dtype="uint8")
    else:
        assert len(fs.Dataset(f"{tmp_path}/a.tar/*.bin", raw_dtype="uint8")) == (39 << 16) + 4


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_beyond_8_gib(tmp_path, form):
    large, last = tarfile.TarInfo("large.bin"), tarfile.TarInfo("last.npy")
    large.size, last.size = 9 << 30, len(data := npy(np.array(4)))
    with open(tmp_path / "a.tar", "wb") as file:
        file.write(large.tobuf(form))
        file.seek(large.size - 1, 1)
        file.write(b"\7" + last.tobuf(form) + data.ljust(1536, b"\0"))
    assert numbers(f"{tmp_path}/a.tar/*.npy") == [4]
    assert fs.Dataset(f"{tmp_path}/a.tar/*.bin", raw_dtype="uint8")[large.size - 1] == 7


def test_zip64_streamed_zips_and_other_methods(tmp_path, monkeypatch):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 50)
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 2)
    with zipfile.ZipFile(pipe := Pipe(), "w") as archive:
        for number, method in enumerate([0, 8, 12, 14]):
            archive.writestr(f"{number}.npy", npy(np.array(number)), method)
    (tmp_path / "a.zip").write_bytes(pipe.getvalue())
    assert b"PK\6\6" in pipe.getvalue()
    assert numbers(tmp_path / "a.zip") == [0, 1, 2, 3]


def _hdf5(path, array, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=array, **options)


def _nifti(path, array):
    image = nibabel.Nifti1Image(array, np.eye(4))
    image.header.set_slope_inter(0.5, 3)
    nibabel.save(image, path)


def _records(path, array):
    records = np.zeros(len(array), [("x", array.dtype, array.shape[1:]), ("y", "u1")])
    records["x"] = array
    np.save(path, records)


# A writer, and whether the file can be read where it is deflated.
WRITERS = {
    "a.npz": (lambda path, array: np.savez(path, x=array, y=array + 1), False),
    "b.npz": (lambda path, array: np.savez_compressed(path, x=array, y=array + 1), False),
    "a.npy": (_records, True),
    "a.bin": (lambda path, array: array.tofile(path), True),
    "a.tif": (lambda path, array: tifffile.imwrite(path, array, photometric="minisblack"), True),
    "b.tif": (lambda path, array: tifffile.imwrite(path, array[0], compression="zlib", tile=(16, 16)), False),
    "a.nii": (_nifti, True),
    "a.nii.gz": (_nifti, True),
    "a.safetensors": (lambda path, array: safetensors.numpy.save_file({"x": array, "y": -array}, path), True),
    "a.pt": (lambda path, array: torch.save({"x": torch.tensor(array).mT, "y": torch.ones(5)}, path), True),
    "a.wav": (lambda path, array: soundfile.write(path, array.reshape(-1, 2), 8000), True),
    "b.wav": (lambda path, array: soundfile.write(path, array.reshape(-1, 2), 8000, "PCM_24"), False),
    "a.h5": (_hdf5, True),
    "b.h5": (lambda path, array: _hdf5(path, array, chunks=(1, 7, 20), compression="gzip"), False),
    "a.zarr": (lambda path, array: zarr.create_array(path, data=array, chunks=(2, 7, 20)), True),
}


@pytest.mark.parametrize("kind", ["pax", "stored", "mixed"])
@pytest.mark.parametrize("name", WRITERS)
def test_members_read_as_the_same_files_unpacked(tmp_path, name, kind):
    write, may_be_deflated = WRITERS[name]
    (tmp_path / "loose").mkdir()
    for n, array in enumerate(np.random.default_rng(1).integers(-99, 99, (3, 5, 20, 20), dtype="i2")):
        write(tmp_path / "loose" / f"{n}{name}", array)
    path = pack_folder(tmp_path / "loose", tmp_path / "all", kind)
    raw = {"raw_dtype": "int16", "raw_shape": (5, 20, 20)} if name == "a.bin" else {}
    if kind == "mixed" and not may_be_deflated:
        with pytest.raises(fs.FormatError, match=f"all.zip/1{name}.*compressed.*zip -0"):
            fs.Dataset(f"{path}/*{name}")
        return
    for axis in (0, None):
        ours, theirs = (
            fs.Dataset(f"{at}/*{name}", sample_axis=axis, **raw) for at in (path, tmp_path / "loose")
        )
        assert_same(samples(ours), samples(theirs))
        assert_same(*(list(fs.DataLoader(each, 2, shuffle=True, seed=1)) for each in (ours, theirs)))


@pytest.mark.parametrize("name", ["a.npy", "a.safetensors", "a.nii"])
def test_a_truncated_member_is_not_filled_from_the_next(tmp_path, name):
    WRITERS[name][0](tmp_path / name, np.ones((5, 20, 20), "i2"))
    data = (tmp_path / name).read_bytes()
    path = pack(tmp_path / "all", {f"0{name}": data, f"1{name}": data[:-100], f"2{name}": data})
    with pytest.raises(fs.FormatError, match=f"all.tar/1{name}.*truncated"):
        fs.Dataset(f"{path}/*{name}")


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("version", [2, 3])
def test_a_zipped_zarr_store_is_a_store(tmp_path, version):
    data = np.random.default_rng(2).random((12, 10))
    with zarr.storage.ZipStore(tmp_path / "own.zarr.zip", mode="w") as own:
        for store in (own, tmp_path / "loose" / "a.zarr"):
            group = zarr.create_group(store, zarr_format=version)
            group.attrs["written"] = "again"
            group.create_array("in/x", shape=data.shape, dtype="f8", chunks=(4, 5), fill_value=7)[:8] = data[
                :8
            ]
    data[8:] = 7
    if version == 3:  # Some writers leave the root without metadata.
        (tmp_path / "loose" / "a.zarr" / "zarr.json").unlink()
    zipped = pack_folder(tmp_path / "loose", tmp_path / "folder", "mixed")
    for source in (tmp_path / "own.zarr.zip", zipped, f"{zipped}/a.zarr"):
        dataset = fs.Dataset(source)
        assert_equal(whole(pickle.loads(pickle.dumps(dataset)))["in/x"], data)
    assert_equal(whole(fs.Dataset(f"{tmp_path}/own.zarr.zip/in/x")), data)
    with zarr.storage.ZipStore(tmp_path / "shards.zip", mode="w") as store:
        zarr.create_array(store, data=data, chunks=(2, 5), shards=(4, 10))
    assert_equal(whole(fs.Dataset(tmp_path / "shards.zip")), data)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_shards_give_what_webdataset_gives(tmp_path):
    rng = np.random.default_rng(3)
    with webdataset.ShardWriter(f"{tmp_path}/s-%03d.tar", maxcount=7, verbose=0) as writer:
        for n in rng.permutation(30):
            sample = {"x.npy": rng.random(4), "cls": int(n), "txt": "é" * int(n % 3), "json": {"n": int(n)}}
            writer.write({"__key__": f"v1.0/n{n}", **sample})
    ranged = f"{tmp_path}/s-{{000..004}}.tar"
    expected = list(webdataset.WebDataset(ranged, shardshuffle=False).decode())
    for source in (ranged, f"{tmp_path}/*.tar", tmp_path):
        found = samples(fs.Dataset(source, sample_axis=None))
        assert len(found) == 30
        for ours, theirs in zip(found, expected):
            assert set(ours) == {"x.npy", "cls", "txt", "json"}
            assert_equal(ours["x.npy"].numpy(), theirs["x.npy"])
            assert all(ours[field] == theirs[field] for field in ("cls", "txt", "json"))
    with pytest.raises(ValueError, match=r"those of 'x.npy' have 120 rows. Pass sample_axis=None"):
        fs.Dataset(ranged)
    with pytest.raises(FileNotFoundError, match=r"s-005.tar is missing"):
        fs.Dataset(f"{tmp_path}/s-{{000..005}}.tar")


@pytest.mark.parametrize("captions", [["", "é", "three"] * 3, ["same"] * 9])
def test_captions_come_as_lists_in_batches_and_as_text_in_map(tmp_path, captions):
    members = {}
    for n, caption in enumerate(captions):
        members |= {f"{n}.npy": np.full(2, n), f"{n}.txt": caption.encode(), f"{n}.json": b'{"n": %d}' % n}
    dataset = pickle.loads(pickle.dumps(fs.Dataset(pack(tmp_path / "a", members), sample_axis=None)))
    for batch in fs.DataLoader(dataset, 3, shuffle=True):
        assert batch["txt"] == [captions[n] for n in batch["npy"][:, 0]]
        assert batch["json"] == [{"n": n} for n in batch["npy"][:, 0].tolist()]
    (lengths,) = fs.DataLoader(dataset, 9, map=lambda sample, rng: len(sample["txt"]))
    assert lengths.tolist() == list(map(len, captions))


def test_members_are_paired_by_key_and_else_by_name(tmp_path):
    members = [(f"{n}.npy", np.array(n)) for n in (3, 1, 2)] + [(f"{n}.cls", b"%d" % n) for n in (1, 2, 3)]
    members += [(f"masks/m{n}_seg.npy", np.array(n)) for n in (2, 3, 1)]
    members += [(f"take.{n}.dat", np.array(n)) for n in (1, 2, 3)] + [
        (f"take.{n}.index", b"%d" % n) for n in (3, 1, 2)
    ]
    path = pack(tmp_path / "a", members)
    for n in (1, 2, 3):
        np.save(tmp_path / f"{n}.npy", n)
    source = {
        "x": f"{path}/*.npy",
        "y": f"{path}/*.cls",
        "m": f"{path}/masks/*.npy",
        "z": f"{tmp_path}/*.npy",
    }
    source |= {"t": f"{path}/*.dat", "u": f"{path}/*.index"}
    for first in source:
        found = whole(fs.Dataset({first: source[first], **source}, sample_axis=None))
        assert len({tuple(each.tolist()) for each in found.values()}) == 1, first
    listed = {**source, "y": [f"{path}/{n}.cls" for n in (2, 1, 3)]}
    assert whole(fs.Dataset(listed, sample_axis=None))["x"].tolist() == [2, 1, 3]


def test_a_sample_that_lacks_a_member_is_named(tmp_path):
    members = {f"{n}.{field}": data for n in "abcd" for field, data in (("npy", np.ones(2)), ("cls", b"1"))}
    pack(tmp_path / "0", {})
    pack(tmp_path / "00", members)
    pack(tmp_path / "1", {name: data for name, data in members.items() if name not in ("b.cls", "c.npy")})
    for source in (f"{tmp_path}/*.tar", {"x": f"{tmp_path}/*.tar/*.npy", "y": f"{tmp_path}/*.tar/*.cls"}):
        with pytest.raises(fs.FormatError, match=r"1.tar has b.npy but no b.cls"):
            fs.Dataset(source, sample_axis=None)
    assert len(fs.Dataset(f"{tmp_path}/*.tar", fs.Field("npy"), sample_axis=None)) == 7


def test_labels_and_captions_need_no_options(tmp_path):
    members = {
        "0.bin": b"\1\0\2\0",
        "0.cls": b" -12\r\n",
        "0.txt": b"odd",
        "0.flac": b"fLaC",
        "0.cls2": b"cat",
    }
    path = pack(tmp_path / "a", members, "deflated")
    source = {"x": f"{path}/*.bin", "y": f"{path}/*.cls", "t": f"{path}/*.txt"}
    found = fs.Dataset(source, raw_dtype="int16", raw_shape=2)[0]
    assert (found["x"].tolist(), int(found["y"]), found["t"]) == ([1, 2], -12, "odd")
    assert fs.Dataset(f"{path}/*.flac")[0] == b"fLaC"
    assert whole(fs.Dataset(f"{path}/*.txt", raw_dtype="uint8")).tolist() == list(b"odd")
    with pytest.raises(fs.FormatError, match=r"a.zip/0.cls2: it is not one whole number"):
        fs.Dataset(f"{path}/*.cls2")
    assert bytes(fs.Dataset(f"{path}/*.cls2", raw_dtype="uint8", sample_axis=None)[0]) == b"cat"
    with pytest.raises(fs.FormatError, match=r"a.zip/0.bin: .*raw_dtype"):
        fs.Dataset(f"{path}/*.bin")


@pytest.mark.parametrize("shuffle", [True, "blocks"])
@pytest.mark.parametrize("kind", ["pax", "deflated"])
def test_an_epoch_is_exact_across_ranks_pickles_and_resumes(tmp_path, kind, shuffle):
    pattern, arrays, labels, _ = shards(tmp_path / "data", [50, 0, 3, 67], kind)
    source = {"x": f"{pattern}/*.npy", "y": f"{pattern}/*.cls"}
    fields = (fs.Index(), fs.Field("x"), fs.Field("y"))
    dataset = fs.Dataset(source, fields, sample_axis=None, stage=tmp_path / "stage")
    options = {"batch_size": 5, "shuffle": shuffle, "seed": 1, "memory": "8MiB"}
    batches = []
    for loader in ranks(dataset, 2, **options):
        steps = iter(loader)
        batches += [next(steps) for _ in range(3)]
    for resumed in ranks(pickle.loads(pickle.dumps(dataset)), 3, **options):
        resumed.load_state_dict(loader.state_dict())
        batches += resumed
    assert sorted(int(n) for index, _, _ in batches for n in index) == list(range(120))
    for index, x, y in batches:
        assert_equal(x.numpy(), arrays[index])
        assert_equal(y.numpy(), labels[index])


def test_a_state_tells_the_members_of_one_archive_apart_and_survives_a_move(tmp_path):
    path = pack(
        tmp_path / "a", {f"{part}/{n}.npy": np.array(n) for part in ("train", "valid") for n in range(4)}
    )

    def loader(source):
        return fs.DataLoader(fs.Dataset(source, sample_axis=None), 2, shuffle=True)

    next(iter(first := loader(f"{path}/train")))
    loader(f"{shutil.copy(path, tmp_path / 'b.tar')}/train").load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="state"):
        loader(f"{path}/valid").load_state_dict(first.state_dict())


@pytest.mark.parametrize("form", ["h5ad", "zarr"])
def test_sparse_rows_in_an_archive_and_as_a_group(tmp_path, form):
    anndata, sparse = pytest.importorskip("anndata"), pytest.importorskip("scipy.sparse")
    matrix = sparse.random(40, 30, 0.2, "csr", np.float32, random_state=0)
    (tmp_path / "loose").mkdir()
    getattr(anndata.AnnData(matrix), f"write_{form}")(tmp_path / "loose" / f"a.{form}")
    for kind in ("gnu", "stored" if form == "h5ad" else "mixed"):
        path = pack_folder(tmp_path / "loose", tmp_path / "all", kind)
        assert_equal(whole(fs.Dataset(f"{path}/a.{form}", fs.Field("X"))), matrix.toarray())
    if form == "h5ad":
        assert_equal(whole(fs.Dataset(f"{tmp_path}/loose/a.h5ad/X")), matrix.toarray())
