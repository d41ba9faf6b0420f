"""Pictures in an object store."""

import numpy as np
import pytest

import fastshard as fs
from photos import class_folders, pixels
from stored_arrays import assert_equal, read_all

pytestmark = pytest.mark.filterwarnings("ignore:This shuffle asks")


def test_folders_of_pictures(bucket, tmp_path):
    paths = class_folders(bucket / "train", each=7)
    fields = (fs.Field(resize=16), fs.Info("folder"), fs.Index())
    expected = read_all(fs.Dataset(paths, fields))
    for source, options in (
        ("s3://bucket/train", {}),
        ("s3://bucket/train/*/*.jpg", {"stage": tmp_path / "stage"}),
        ([f"{bucket.web}/train/{name}/{n}.jpg" for name in ("cat", "dog", "eel") for n in range(7)], {}),
    ):
        data = fs.Dataset(source, fields, storage_options=bucket.options, **options)
        assert_equal(read_all(data, shuffle=True), expected)
        assert data.classes == ["cat", "dog", "eel"]
        assert_equal(data[list(range(21))][1], np.arange(21) // 7)
    assert_equal(
        fs.Dataset("s3://bucket/train/dog/3.jpg", storage_options=bucket.options)[0], pixels(paths[10])
    )
