"""Public pipelines for tensors, cells, sound and molecules, on made-up data in their own layouts."""

from pathlib import Path

import anndata
import h5py
import numpy as np
import pytest
import scipy.io.wavfile
import scipy.signal
import scipy.spatial
import torch

import fastshard as fs
from sparse_files import cells, matrix, write
from stored_arrays import assert_equal


@pytest.fixture
def rng(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return np.random.default_rng(0)


def test_clam(rng):
    """A bag of patch features for each slide, drawn so that the classes are balanced."""
    slides, labels = [f"slide_{n}" for n in (3, 1, 20, 7)], np.array([0, 0, 0, 1])
    bags = [torch.tensor(rng.random((count, 16), "f4")) for count in (30, 1, 12, 57)]
    Path("pt_files").mkdir()
    for slide, bag in zip(slides, bags):
        torch.save(bag, f"pt_files/{slide}.pt")
    source = {"bag": [f"pt_files/{slide}.pt" for slide in slides], "label": list(map(np.array, labels))}
    data = fs.Dataset(source, (fs.Field("bag"), fs.Field("label")), sample_axis=None)
    balanced = fs.Weighted(data, 1 / np.bincount(labels)[labels], length=60)
    drawn = []
    for bag, label in fs.DataLoader(balanced, 1, shuffle=True, batching=fs.Joined()):
        slide = [len(each) for each in bags].index(len(bag))
        assert torch.equal(bag, bags[slide])
        assert label.tolist() == [labels[slide]]
        drawn.append(labels[slide])
    assert (len(drawn), sum(drawn)) == (60, 30)


def test_scvi_tools(rng):
    """Counts of the highly variable genes, with a batch and a label as columns, for a random split."""
    stored = cells(rng, 90, 50)
    stored.layers["counts"], stored.obs["batch"] = matrix(rng, 90, 50, "i4"), rng.choice(["10x", "drop"], 90)
    stored.var["highly_variable"] = rng.random(50) < 0.4
    adata = anndata.read_h5ad(write(stored, Path("pbmc.h5ad"), compression="gzip"))
    genes, train = np.flatnonzero(adata.var["highly_variable"]), rng.permutation(90)[:80]
    fields = {
        "X": fs.Field("layers/counts", channels=genes, dtype="float32"),
        "batch": fs.Field("obs/batch", dtype="int64"),
        "labels": fs.Field("obs/kind", dtype="int64", fill_nan=3),  # scANVI's unlabelled class comes last.
        "index": fs.Index(),
    }
    split = torch.utils.data.Subset(fs.Dataset("pbmc.h5ad", fields), train)
    seen = []
    for batch in fs.DataLoader(split, 32, shuffle=True):
        rows = adata[batch["index"].numpy()]
        assert_equal(batch["X"], rows.layers["counts"][:, genes].toarray().astype("f4"))
        assert_equal(batch["batch"], rows.obs["batch"].cat.codes.to_numpy("i8"))
        assert_equal(
            batch["labels"], np.array([{"B": 0, "NK": 1, "T": 2}.get(k, 3) for k in rows.obs["kind"]])
        )
        seen += batch["index"].tolist()
    assert sorted(seen) == sorted(train)


def normalised(sound):
    return (0.95 * sound / np.abs(sound).max()).astype("f4")


def segment_and_spectrum(sample, rng):
    sound = normalised(sample[0].numpy()[0])
    start = rng.integers(max(len(sound) - 1024, 0) + 1)
    segment = np.pad(sound, (0, 1024))[start : start + 1024]
    return np.abs(scipy.signal.stft(segment, nperseg=128)[2]), segment, start, sample[1]


def test_hifi_gan(rng):
    """Each file is normalised by its own peak, and then cut to a segment, or padded."""
    Path("wavs").mkdir()
    sounds = [rng.integers(-9000, 9000, length).astype("i2") for length in (5000, 700, 1024, 3000)]
    for number, sound in enumerate(sounds):
        scipy.io.wavfile.write(f"wavs/LJ001-{number:04}.wav", 22050, sound)
    data = fs.Dataset("wavs", (fs.Field(dtype="float32", std=32768), fs.Index()))
    ((spectra, segments, starts, indices),) = fs.DataLoader(data, 4, shuffle=True, map=segment_and_spectrum)
    assert (spectra.shape, sorted(indices.tolist())) == ((4, 65, 17), [0, 1, 2, 3])
    for segment, start, index in zip(segments, starts, indices):
        expected = np.pad(normalised(sounds[index] / 32768), (0, 1024))[start : start + 1024]
        np.testing.assert_allclose(segment, expected, rtol=1e-6)
    cut = fs.Dataset("wavs", (fs.Field(), fs.Info("place")), patches=fs.Patches((1024,), 8))
    for segment, (scene, start) in zip(*next(iter(fs.DataLoader(cut, 8)))):
        assert_equal(segment[0], np.pad(sounds[scene], 1024)[1024 + start :][:1024])


def with_edges(sample, rng):
    distances = torch.cdist(sample["positions"], sample["positions"]).fill_diagonal_(np.inf)
    return sample | {"edges": (distances < 0.6).nonzero().T}


def test_mace(rng):
    """A group for each molecule, in a group for each batch, and a graph within a cutoff."""
    Path("train").mkdir()
    molecules = []
    for shard in range(2):
        with h5py.File(f"train/train_{shard}.h5", "w") as file:
            for number in range(12):
                atoms = rng.integers(2, 9)
                molecule = {
                    "atomic_numbers": rng.integers(1, 9, atoms),
                    "positions": rng.random((atoms, 3)),
                    "properties/forces": rng.random((atoms, 3)),
                    "properties/energy": rng.random(),
                    "pbc": np.zeros(3, bool),
                }
                file.create_group(f"config_batch_{number // 11}/config_{number % 11}").update(
                    molecule | {"config_type": "Default", "properties/stress": "None"}
                )
                molecules.append(molecule)
    fields = {name: fs.Field(name) for name in molecules[0]} | {"index": fs.Index()}
    source = "train/*.h5/config_batch_*/config_*"
    joined = fs.Dataset(source, fields | {"ptr": fs.Info("offsets", "positions")}, sample_axis=None)
    seen = []
    for batch in fs.DataLoader(joined, 5, shuffle=True, batching=fs.Joined()):
        own = [molecules[index] for index in batch["index"]]
        for name in molecules[0]:
            join = np.stack if name in ("properties/energy", "pbc") else np.concatenate
            assert_equal(batch[name], join([each[name] for each in own]))
        assert batch["ptr"].diff().tolist() == [len(each["positions"]) for each in own]
        seen += batch["index"].tolist()
    assert sorted(seen) == list(range(24))
    graphs = fs.DataLoader(fs.Dataset(source, fields, sample_axis=None), 24, map=with_edges, collate_fn=list)
    for graph, molecule in zip(next(iter(graphs)), molecules):
        pairs = scipy.spatial.KDTree(molecule["positions"]).query_pairs(0.6)
        assert {(a, b) for a, b in graph["edges"].T.tolist() if a < b} == pairs
