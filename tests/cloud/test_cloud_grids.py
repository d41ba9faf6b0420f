"""Objects on a grid give the very batches of the same files on disk."""

import numpy as np

import fastshard as fs
from declaring import everything, north_up, save_nifti, save_tiff

VALUES = np.random.default_rng(0).integers(0, 999, (12, 96, 96)).astype("i2")


def assert_as_on_disk(bucket, names, fields, **options):
    remote = {key: f"s3://bucket/{name}" for key, name in names.items()}
    datasets = (
        fs.Dataset(remote, fields, storage_options=bucket.options, **options),
        fs.Dataset({key: bucket / name for key, name in names.items()}, fields, **options),
    )
    augment = fs.Augment(hflip=True, rotate=fs.Range(-30, 30, chance=0.5))
    np.testing.assert_equal(*(everything(each, augment=augment, seed=1) for each in datasets))


def test_bands_of_two_resolutions(bucket):
    save_tiff(bucket / "a.tif", VALUES[:2], tiled=True, blockxsize=32, blockysize=32)
    save_tiff(bucket / "b.tif", VALUES[2, :30, :30], north_up(499_880, 4_000_120, 60))
    fields = fs.Field(["a", "b"], std=999), fs.Field("b"), fs.Field("b", resize=24, resample="linear")
    assert_as_on_disk(bucket, {"a": "a.tif", "b": "b.tif"}, fields, grid="a", patches=fs.Patches(24, 12))


def test_a_scan_at_another_spacing(bucket):
    save_nifti(bucket / "scan.nii", VALUES, np.diag([3, -0.8, 0.8, 1]))
    options = {"spacing": 1.5, "orient": "RAS", "patches": fs.Patches((8, 8, 8), 12)}
    assert_as_on_disk(bucket, {"scan": "scan.nii"}, (fs.Field("scan", std=999), fs.Info("matrix")), **options)
