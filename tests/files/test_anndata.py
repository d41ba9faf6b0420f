"""anndata's matrices and annotations, against anndata's own reading."""

import shutil

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest

import fastshard as fs
from sparse_files import add_csr, cells, matrix, write
from stored_arrays import assert_equal

STORES = {
    "a.h5ad": {},
    "gzip.h5ad": {"compression": "gzip"},
    "two.zarr": {"zarr_format": 2},
    "three.zarr": {},
    "sharded.zarr": {"sharded": True},
}


def column(source, name, options=None, **field):
    data = fs.Dataset(source, fs.Field(name, **field), **options or {})
    return data[range(len(data))].numpy()


def labels(source, name="obs/kind"):
    categories = [*fs.Dataset(source, fs.Field(name)).categories[name], None]
    return [categories[code] for code in column(source, name)]


def names_of(*parts):
    return [None if pd.isna(each) else each for part in parts for each in part.obs["kind"]]


@pytest.mark.parametrize("store", STORES)
def test_matrices_and_columns(tmp_path, store):
    data = cells(rng := np.random.default_rng(0))
    data.raw = data
    data = data[:, :20].copy()
    data.layers["counts"], data.layers["dense"] = matrix(rng, 40, 20, "i4"), rng.random((40, 20))
    data.obsm.update(pca=rng.random((40, 3)), peaks=matrix(rng, 40, 7), protein=data.obs[["depth"]])
    path = write(data, tmp_path / store, **STORES[store])
    expected = {
        "X": data.X.toarray(),
        "raw/X": data.raw.X.toarray(),
        "layers/counts": data.layers["counts"].toarray(),
        "layers/dense": data.layers["dense"],
        "obsm/pca": data.obsm["pca"],
        "obsm/peaks": data.obsm["peaks"].toarray(),
        "obsm/protein/depth": data.obs["depth"],
        "obs/kind": data.obs["kind"].cat.codes,
        "obs/depth": data.obs["depth"],
        "obs/age": data.obs["age"].to_numpy("f8", na_value=np.nan),
        "obs/ill": data.obs["ill"].to_numpy("f4", na_value=np.nan),
    }
    dataset = fs.Dataset(path, {name: fs.Field(name) for name in expected})
    for name, found in next(iter(fs.DataLoader(dataset, 40))).items():
        assert_equal(found, expected[name])
    assert dataset.categories == {"obs/kind": ["B", "NK", "T"]}
    assert_equal(fs.Dataset(tmp_path)[3]["X"], expected["X"][3])
    assert_equal(column(path, "obs/kind/codes"), expected["obs/kind"])
    with pytest.raises(fs.FormatError, match=r"'obs/barcode'\): it is text. Make it categorical"):
        column(path, "obs/barcode")
    with pytest.raises(ValueError, match=r"has only 'X', .*'obs/kind'"):
        column(path, "obs/kinds")


def test_gaps_follow_the_rules_for_missing_values(tmp_path):
    path = write(data := cells(np.random.default_rng(0)), tmp_path / "a.h5ad")
    codes = data.obs["kind"].cat.codes.to_numpy("i8")
    assert_equal(column(path, "obs/kind", dtype="int64"), codes)
    assert_equal(column(path, "obs/kind", dtype="int64", fill_nan=-100), np.where(codes < 0, -100, codes))
    assert fs.statistics(fs.Dataset(path, fs.Field("obs/kind"))).mean == pytest.approx(
        [codes[codes >= 0].mean()]
    )
    assert_equal(
        column(path, "obs/age", dtype="int32", fill_nan=-1), data.obs["age"].to_numpy("i4", na_value=-1)
    )
    with pytest.raises(ValueError, match="fill_nan"):
        column(path, "obs/age", dtype="int64")


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_codes_are_made_to_agree(tmp_path, suffix):
    rng = np.random.default_rng(0)
    kinds = [["T", "B"], ["B", "NK", "T"], [f"c{n}" for n in range(200)]]
    parts = [cells(rng, 300, 4, each) for each in kinds]
    paths = [write(part, tmp_path / f"{n}.{suffix}") for n, part in enumerate(parts)]
    assert labels(paths) == names_of(*parts)
    for order in (paths, paths[::-1]):
        assert fs.Dataset(order, fs.Field("obs/kind")).categories["obs/kind"] == ["B", "NK", "T", *kinds[2]]
    assert labels(paths[:2]) == names_of(*parts[:2])
    stored = np.concatenate([part.obs["kind"].cat.codes for part in parts])
    assert_equal(column(paths, "obs/kind", {"as_stored": "units"}), stored)
    assert fs.Dataset(paths, fs.Field("obs/kind"), as_stored="units").categories == {}


def test_categories_that_cannot_agree(tmp_path):
    def files(*kinds):
        for number, each in enumerate(kinds):
            data = cells(np.random.default_rng(0), 2, 2)
            data.obs["kind"] = each
            write(data, tmp_path / f"{number}.h5ad")
        return tmp_path

    def graded(*grades):
        return pd.Categorical(grades[:2], grades, ordered=True)

    data = fs.Dataset(files(graded("low", "high"), graded("low", "mid", "high")), fs.Field("obs/kind"))
    assert (data.categories["obs/kind"], data[range(4)].tolist()) == (["low", "mid", "high"], [0, 2, 0, 1])
    for kinds, message in (
        ((graded("low", "high"), graded("low", "mid")), "ordered"),
        ((pd.Categorical([1, 2]), pd.Categorical(["1", "2"])), "numbers in one and text"),
        (([1, 2], pd.Categorical([1, 2])), "only one of them has categories"),
    ):
        with pytest.raises(fs.FormatError, match=rf"[01]\.h5ad .* and .*[01]\.h5ad .*{message}.*'units'"):
            column(files(*kinds), "obs/kind")


@pytest.mark.parametrize("store", ["a.h5ad", "two.zarr", "sharded.zarr"])
def test_files_with_other_genes_are_refused(tmp_path, store):
    data = cells(np.random.default_rng(0), 5, 3000)
    data.layers["dense"], data.raw = data.X.toarray(), data
    paths = [write(data, tmp_path / store, **STORES[store])]
    data.var_names = [*data.var_names[:-1], "other"]
    paths.append(write(data, tmp_path / f"other_{store}", **STORES[store]))
    for name in ("X", "layers/dense"):
        with pytest.raises(
            fs.FormatError, match=r"differ in var: column 2999 is 'g.ne2999' in one and 'other'"
        ):
            column(paths, name)
        assert len(column(paths, name, {"as_stored": "grid"})) == 10
    assert len(column(paths, "raw/X")) == len(column(paths, "obs/depth")) == 10


def texts(*values):
    return np.array(values, h5py.string_dtype())


def as_of_0_6(file, stored, kinds, codes, genes):
    group = add_csr(file, "X", stored)
    group.attrs.clear()
    group.attrs.update({"h5sparse_format": "csr", "h5sparse_shape": stored.shape})
    file["obs"] = np.rec.fromarrays([np.arange(len(codes)).astype("S"), codes], names="index,kind")
    file["var"] = np.rec.fromarrays([np.array(genes, "S")], names="index")
    file["uns/kind_categories"] = np.array(kinds, "S")


def add_table(file, name, version, index, columns=()):
    attributes = {"encoding-type": "dataframe", "encoding-version": version, "_index": "_index"}
    file.create_group(name).attrs.update({**attributes, "column-order": texts(*columns)})
    file[f"{name}/_index"] = texts(*index)


def as_of_0_7(file, stored, kinds, codes, genes):
    add_csr(file, "X", stored)
    add_table(file, "obs", "0.1.0", map(str, range(len(codes))), ["kind"])
    add_table(file, "var", "0.1.0", genes)
    file["obs/kind"], file["obs/__categories/kind"] = codes, texts(*kinds)
    file["obs/kind"].attrs["categories"] = file["obs/__categories/kind"].ref
    file["obs/__categories/kind"].attrs["ordered"] = False


def as_of_0_14(file, stored, kinds, codes, genes):
    add_csr(file, "X", stored)
    for name, columns, index in (("obs", ["", "kind"], map(str, range(len(codes)))), ("var", [""], genes)):
        attributes = {"encoding-type": "dataframe", "encoding-version": "0.3.0", "df:index": 0}
        file.create_group(name).attrs.update(attributes)
        file[f"{name}/columns"], file[f"{name}/column_0"] = texts(*columns), texts(*index)
    file["obs/column_1/codes"], file["obs/column_1/categories"] = codes, texts(*kinds)
    file["obs/column_1"].attrs.update({"encoding-type": "categorical", "ordered": False})
    file.create_group("layers").attrs.update({"encoding-type": "dict", "encoding-version": "0.2.0"})
    file["layers/keys"], file["layers/item_0"] = texts("item_1", "a/b"), stored.toarray() + 1
    add_csr(file, "layers/item_1", stored)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", [as_of_0_6, as_of_0_7, as_of_0_14])
def test_older_and_newer_encodings(tmp_path, layout):
    def written(name, kinds, genes):
        with h5py.File(tmp_path / name, "w") as file:
            layout(file, stored, kinds, np.int8([1, 0, -1, 1]), genes)
        return tmp_path / name

    stored = matrix(np.random.default_rng(0), 4, 3)
    paths = [written("a.h5ad", ["T", "B"], list("xyz")), written("b.h5ad", ["B", "NK"], list("xyz"))]
    assert_equal(fs.Dataset(paths)[range(4, 8)]["X"], stored.toarray())
    assert labels(paths) == ["B", "T", None, "B", "NK", "B", None, "NK"]
    if layout is as_of_0_14:
        assert_equal(column(paths[0], "layers/a/b"), stored.toarray())
        assert_equal(column(paths[0], "layers/item_1"), stored.toarray() + 1)
    else:
        assert labels(paths) == names_of(*map(anndata.read_h5ad, paths))
    with pytest.raises(fs.FormatError, match="column 1 is 'y' in one and 'z'"):
        column([paths[0], written("c.h5ad", ["T", "B"], list("xzy"))], "X")


def test_zipped_stores(tmp_path):
    parts = [cells(np.random.default_rng(0), kinds=kinds) for kinds in ("ab", "cb")]
    for number, part in enumerate(parts):
        shutil.make_archive(tmp_path / f"{number}.zarr", "zip", write(part, tmp_path / f"{number}.zarr"))
    assert_equal(column(tmp_path / "*.zip", "X"), np.concatenate([part.X.toarray() for part in parts]))
    assert labels(tmp_path / "*.zip") == names_of(*parts)
    assert np.isnan(column(tmp_path / "*.zip", "obs/age")).nonzero()[0].tolist() == [0, 40]


def test_within_a_larger_file(tmp_path):
    parts = [cells(np.random.default_rng(0), kinds=kinds) for kinds in ("ab", "cb")]
    parts[1].var_names = parts[1].var_names[::-1]
    for number, part in enumerate(parts):
        with h5py.File(tmp_path / f"{number}.h5mu", "w") as file:
            anndata.io.write_elem(file.create_group("mod"), "rna", part)
    assert labels(tmp_path / "*.h5mu", "mod/rna/obs/kind") == names_of(*parts)
    assert_equal(column(tmp_path / "0.h5mu", "mod/rna/X"), parts[0].X.toarray())
    with pytest.raises(fs.FormatError, match="differ in var"):
        column(tmp_path / "*.h5mu", "mod/rna/X")
