"""The commands, and statistics, on scenes that differ in size."""

import json

import numpy as np
import pytest
from PIL import Image

import fastshard as fs
from fastshard._tools.cli import main
from npy_forms import sample

SIZES = [(300, 70), (20, 530), (64, 64), (3, 5)]
IMAGES = [sample((2, *size), "f4", seed) for seed, size in enumerate(SIZES)]
MASKS = [(image[0] > 0).astype(np.uint8) for image in IMAGES]
SOURCE = "image=image_*.npy mask=mask_*.npy label=label_*.npy --sample-axis none"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, (image, mask) in enumerate(zip(IMAGES, MASKS)):
        for name, array in {"image": image, "mask": mask, "label": np.int8(number % 2)}.items():
            np.save(f"{name}_{number}.npy", array)

    def run(line, status=0):
        assert main(line.split()) == status
        out, err = capsys.readouterr()
        return json.loads(out) if line.endswith("--json") else out + err

    return run


def test_inspect_shows_ranges(run):
    assert "(2, 3 to 300, 5 to 530)" in run(f"inspect {SOURCE}")
    image, _, label = run(f"inspect {SOURCE} --patch 16 --json")["arrays"]
    assert (image["smallest_row_shape"], image["largest_row_shape"]) == ([2, 3, 5], [2, 300, 530])
    assert (image["rows"], label["row_shape"]) == (4, [])
    np.save("mask_2.npy", MASKS[2][:60])
    assert "mask_2.npy" in run(f"inspect {SOURCE} --patch 16", 1)


def test_inspect_takes_a_few_odd_files_for_faults_unless_told(run):
    for number in range(4, 8):
        np.save(f"mask_{number}.npy", MASKS[2])
    assert "give --patch" in run("inspect mask_*.npy --sample-axis none", 1)
    assert "3 to 300" in run("inspect mask_*.npy --sample-axis none --patch H=8,W=8 --layout HW")


def test_stats_counts_each_element_once(run):
    run(f"stats {SOURCE} --labels --nodata mask=0 --json stats.json")
    stats = fs.Statistics.load("stats.json")
    values = np.concatenate([image.reshape(2, -1) for image in IMAGES], axis=1).astype(float)
    assert (stats.samples, stats["image"].count.tolist()) == (4, [values.shape[1]] * 2)
    np.testing.assert_allclose([stats["image"].mean, stats["image"].std], [values.mean(1), values.std(1)])
    assert stats["mask"].labels == {1: sum(int(mask.sum()) for mask in MASKS)}
    assert stats["label"].labels == {0: 2, 1: 2}


def test_stats_of_volumes_and_of_channels_last(run):
    volumes = [sample(shape, "i2") for shape in ((70, 9, 8), (5, 80, 8))]
    for number, volume in enumerate(volumes):
        np.save(f"volume_{number}.npy", volume)
    values = np.concatenate([volume.reshape(-1, 8) for volume in volumes])
    line = "stats volume_*.npy --sample-axis none"
    assert run(f"{line} --json")["fields"]["0"]["mean"] == pytest.approx([values.mean()])
    assert run(f"{line} --layout HWC --json")["fields"]["0"]["mean"] == pytest.approx(values.mean(0).tolist())


def test_a_file_with_other_channels_is_no_scene(run):
    for number, channels in enumerate((2, 2, 3)):
        np.save(f"rows_{number}.npy", np.zeros((4, channels, 8, 8)))
    assert "rows_2.npy" in run("stats rows_*.npy", 1)


@pytest.mark.parametrize("patches", [fs.Tiles(32, edge="pad"), fs.Patches(16, 50)])
def test_statistics_are_those_of_the_patches(run, patches):
    data = fs.Dataset("image_*.npy", fs.Field(pad=np.nan), sample_axis=None, patches=patches)
    values = np.stack([data[index].numpy() for index in range(len(data))]).astype(float)
    stats = fs.statistics(data)
    np.testing.assert_allclose(stats.std, np.nanstd(values, axis=(0, 2, 3)))
    assert stats.count.tolist() == np.isfinite(values).sum(axis=(0, 2, 3)).tolist()


def test_preview_cuts_images_and_masks_together(run):
    assert "patches of (20, 256)" in run(f"preview {SOURCE}")
    run("preview image=image_[012].npy mask=mask_[012].npy --sample-axis none --patch 16 -n 5")
    sheet = np.asarray(Image.open("preview.png"))
    tiles = sheet[4:, 4:, 0].reshape(6, 132, 5, 132)[:, :128:8, :, :128:8].transpose(0, 2, 1, 3)
    for images, masks in ((tiles[0], tiles[4]), (tiles[1], tiles[5])):
        assert images[masks > 0].min() >= images[masks == 0].max()


def test_stage_doctor_and_reshard(run):
    assert run(f"stage {SOURCE} cache --json")["staged_files"] == 12
    report = run(f"doctor {SOURCE} --patch 16 --label mask --seconds 0.01 --json")
    assert report["data"]["sample_bytes"] == 16 * 16 * 9 + 1
    assert all(trial["samples_per_second"] > 0 for trial in report["trials"])
    assert "image_1.npy" in run(f"reshard {SOURCE} out", 1)
