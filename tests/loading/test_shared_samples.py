"""Threads that make one large sample together give the bytes that a single thread does."""

import numpy as np
import pytest
import torch

import fastshard as fs
from release.routes import JITTERS, values

ALL_JITTER = fs.Jitter(**JITTERS)
CASES = {
    "padded": (fs.Field("volume", pad="reflect", mean=3, std=2), fs.Augment(hflip=True, pad=(3, 9, 9))),
    "padded in a wider type": (fs.Field("swapped", dtype="int64", pad=-(2**40)), fs.Augment(pad=11)),
    "byte-swapped": ((fs.Field("swapped"), fs.Field("swapped", channels=[1], dtype="float32")), "d4"),
    "Fortran": (fs.Field("fortran", channels=[2, 0], pad="edge"), fs.Augment(vflip=True, pad=5)),
    "stacked": (fs.Field(["volume", "swapped"], to_layout="DHWC", pad=0.5), fs.Augment(pad=4)),
    "stacked and warped": (fs.Field(["swapped", "volume"], to_layout="DHWC"), fs.Augment(rotate=[9, 9, 30])),
    "turned and interleaved": (fs.Field("fortran", to_layout="DHWC", dtype="float32"), "d4"),
    "jittered volume": (fs.Field("volume", jitter=True), fs.Augment(scale=(0.8, 1.2), jitter=ALL_JITTER)),
    "jittered picture": (fs.Field("picture", jitter=True, dtype="float16"), fs.Augment(jitter=ALL_JITTER)),
    "jittered channels": (fs.Field(["swapped"] * 6, jitter=True), fs.Augment(jitter=ALL_JITTER)),
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    arrays = {
        "volume": values((2, 1, 29, 101, 101), "float32"),
        "swapped": values((2, 2, 29, 101, 101), ">i2", 1),
        "fortran": np.asfortranarray(values((2, 3, 29, 101, 101), "int16", 2)),
        "picture": values((2, 1, 701, 703), "uint8", 3),
    }
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return {name: folder / f"{name}.npy" for name in arrays}


def batches(source, fields, augment, threads):
    dataset = fs.Dataset(source, fields if isinstance(fields, tuple) else (fields,))
    loader = fs.DataLoader(dataset, 1, seed=5, augment=augment, num_workers=threads)
    return [tensor.view(torch.uint8).numpy().tobytes() for batch in (*loader, *loader) for tensor in batch]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", CASES)
def test_threads_give_the_same_bytes(case, source):
    alone = batches(source, *CASES[case], 1)
    assert [batches(source, *CASES[case], threads) == alone for threads in (2, 5)] == [True, True]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_error_in_one_portion_releases_the_others(tmp_path):
    volumes = values((2, 1, 29, 101, 101), ">f4")
    volumes[:, 0, 20, 50, 50] = np.nan
    np.save(tmp_path / "volumes.npy", volumes)
    dataset = fs.Dataset(tmp_path / "volumes.npy", fs.Field(dtype="int32"))
    with pytest.raises(ValueError, match="met a NaN"):
        list(fs.DataLoader(dataset, 1, num_workers=5))
