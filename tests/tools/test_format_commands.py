"""The commands on formats other than NumPy's, against what the formats' own libraries wrote."""

import json
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
import xarray
import zarr

from fastshard._files.sources import find_files
from fastshard._tools.cli import main
from npy_forms import sample

FIELD = sample((24, 16, 16), "f4")
LABELS = np.arange(24) % 3


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        done = main(line.split())
        out, err = capsys.readouterr()
        assert done == status, out + err
        return json.loads(out) if line.endswith("--json") else out + err

    return run


def written():
    return {name: np.concatenate([np.load(p) for p in paths]) for name, paths in find_files("out").items()}


def write_hdf5():
    for number, rows in enumerate(np.split(np.arange(24), [10])):
        with h5py.File(f"data/{number}.h5", "w") as file:
            file.create_dataset("field", data=FIELD[rows], chunks=(4, 8, 16), compression="gzip")
            file["label"] = LABELS[rows]
    return Path("data/1.h5")


def write_zarr():
    group = zarr.open_group("data/store.zarr", mode="w", zarr_format=2)
    for name, values, chunks in (("field", FIELD, (4, 8, 16)), ("label", LABELS, (24,))):
        group.create_array(name, shape=values.shape, dtype=values.dtype, chunks=chunks)[:] = values
    return Path("data/store.zarr/field/1.0.0")


@pytest.mark.parametrize("write", [write_hdf5, write_zarr])
def test_every_command(run, write):
    Path("data").mkdir()
    chunked = write()
    field, label = run("inspect data --json")["arrays"]
    assert (field["name"], field["rows"], field["chunks"], label["rows"]) == ("field", 24, [4, 8, 16], 24)
    assert "chunks (4, 8, 16)" in run("inspect data")
    assert run("stats data --labels --json")["fields"]["label"]["labels"] == {"0": 8, "1": 8, "2": 8}
    assert len(run("preview data --json")["lines"]) == 2
    assert run("stage data cache --array field --json")["staged_files"] > 0
    assert run("doctor data --label label --seconds 0.01 --json")["data"]["samples"] == 24
    np.savez_compressed("more.npz", -LABELS)
    run("reshard field=data more=more.npz out --shuffle")
    out = written()
    order = np.argsort(np.random.PCG64(0).random_raw(24))
    assert np.array_equal(out["field"], FIELD[order])
    assert np.array_equal(out["more"], -LABELS[order])

    assert run("verify data --json")["decoded"] > 0
    content = chunked.read_bytes()
    if write is write_hdf5:
        with h5py.File(chunked) as file:
            at = file["field"].id.get_chunk_info(3).byte_offset + 100
        chunked.write_bytes(content[:at] + bytes(8) + content[at + 8 :])
    else:
        chunked.write_bytes(content[:-50])
    run("verify data --quick")
    assert str(chunked.parts[1]) in run("verify data", 1)


def test_absent_chunks_are_counted(run):
    write_zarr().unlink()
    assert "1 chunk(s) of field are absent" in run("inspect data")


def test_netcdf_with_coordinates_packing_and_a_static_variable(run):
    variables = {"t2m": (("time", "y", "x"), FIELD), "height": (("y", "x"), FIELD[0])}
    packing = {"t2m": {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -32768}}
    xarray.Dataset(variables, {"time": np.arange(24), "x": np.arange(16)}).to_netcdf("a.nc", encoding=packing)
    report = run("inspect a.nc")
    assert all(words in report for words in ("int16", "read only if named", "differ in length"))
    assert run("inspect t2m=a.nc --array t2m --no-unpack --json")["arrays"][0]["dtype"] == "int16"
    assert "--array" in run("stats a.nc", 1)
    run("verify a.nc")
    for option, unpack in (("", True), ("--no-unpack", False)):
        run(f"reshard a.nc out --array t2m --overwrite {option}")
        with xarray.open_dataset("a.nc", mask_and_scale=unpack) as expected:
            np.testing.assert_allclose(written()["t2m"], expected["t2m"], rtol=1e-6)


def test_pictures_and_volumes_are_scenes(run):
    Path("s1").mkdir()
    scenes = [sample((2, *size), "f4", seed) for seed, size in enumerate([(40, 50), (40, 50), (33, 70)])]
    for number, scene in enumerate(scenes):
        tifffile.imwrite(
            f"s1/{number}.tif", scene, planarconfig="separate", tile=(16, 16), compression="zlib"
        )
    assert "(2, 33 to 40, 50 to 70)" in run("inspect s1")
    values = np.concatenate([scene.reshape(2, -1) for scene in scenes], axis=1)
    assert run("stats s1 --json")["fields"]["0"]["mean"] == pytest.approx(values.mean(1, float).tolist())
    assert len(run("preview s1 --json")["lines"]) == 4
    assert "3 by decoding" in run("verify s1")
    assert "moved" not in run("reshard s1/[01].tif out")
    assert np.array_equal(written()[None], scenes[:2])

    volumes = [sample((9, 8, 7), "i2"), sample((6, 8, 5), "u1")]
    for number, volume in enumerate(volumes):
        nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), f"{number}.nii.gz")
    assert "int16  (6 to 9, 8, 5 to 7)" in run("inspect *.nii.gz")
    mean = np.concatenate([volume.ravel() for volume in volumes]).mean()
    assert run("stats *.nii.gz --json")["fields"]["0"]["mean"] == pytest.approx([mean])


def test_a_damaged_file_does_not_hide_the_others(run):
    Path("data").mkdir()
    damaged = write_hdf5()
    damaged.write_bytes(damaged.read_bytes()[:300])
    report = run("inspect data --json", 1)
    assert (report["arrays"][0]["rows"], len(report["problems"])) == (10, 1)
    assert "1.h5" in run("verify data --quick", 1)
