"""A file that is not read is named for what it is, and the advice works."""

import bz2
import gzip
import lzma
import shutil

import blosc2
import nibabel
import numpy as np
import pytest
import torch
import zarr
from safetensors.numpy import save_file

import fastshard as fs
from stored_arrays import assert_equal

VALUES = np.arange(24, dtype="u1").reshape(4, 6)
WRITERS = {
    "gz": ("gzip", lambda path: path.write_bytes(gzip.compress(VALUES))),
    "bz2": ("bzip2", lambda path: path.write_bytes(bz2.compress(VALUES))),
    "xz": ("xz", lambda path: path.write_bytes(lzma.compress(VALUES))),
    "dcm": ("DICOM", lambda path: path.write_bytes(bytes(128) + b"DICM" + bytes(100))),
    "flac": ("FLAC", lambda path: path.write_bytes(b"fLaC" + bytes(100))),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_other_formats_are_not_called_headerless(tmp_path, suffix):
    name, write = WRITERS[suffix]
    write(path := tmp_path / f"a.{suffix}")
    for source, options in ((path, {}), (tmp_path, {}), (path, {"raw_dtype": "int16"})):
        with pytest.raises((fs.FormatError, FileNotFoundError), match=f"it is (an? )?{name}") as refusal:
            fs.Dataset(source, **options)
        assert "raw_dtype" not in str(refusal.value)
    assert len(fs.Dataset(path, raw_dtype="uint8")) == path.stat().st_size


def test_zip_files_of_other_kinds(tmp_path):
    torch.save(torch.ones(3), tmp_path / "a.npy")
    with pytest.raises(fs.FormatError, match=r"from torch\.save"):
        fs.Dataset(tmp_path / "a.npy")
    for version in (2, 3):
        zarr.create_array(tmp_path / f"{version}", data=VALUES, zarr_format=version)
        archive = shutil.make_archive(tmp_path / "a.zarr", "zip", tmp_path / f"{version}")
        assert_equal(fs.Dataset(archive)[1], VALUES[1])
        with pytest.raises(fs.FormatError, match=r"zipped Zarr store\. Give it the suffix \.zip"):
            fs.Dataset(shutil.copy(archive, tmp_path / "a.npz"))


def test_a_raw_dtype_for_all_leaves_files_with_headers_alone(tmp_path):
    VALUES.tofile(tmp_path / "a.bin")
    save_file({"x": VALUES[None]}, tmp_path / "a.safetensors")
    blosc2.asarray(VALUES[None], urlpath=str(tmp_path / "a.b2nd"))
    for name in ("a.nii", "a.nii.gz"):
        nibabel.save(nibabel.Nifti1Image(VALUES, np.eye(4)), tmp_path / name)
    source = {path.suffix[1:]: path for path in tmp_path.iterdir()}
    sample = fs.Dataset(source, raw_dtype="uint8", raw_shape=(4, 6))[0]
    assert len(sample) == 5
    for values in sample.values():
        assert_equal(values, VALUES)
