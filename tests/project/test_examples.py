"""The training examples, run by torchrun on two ranks."""

import re
import runpy
import sys

import numpy as np
import pytest
from PIL import Image

from launching import EXAMPLES, run, torchrun
from photos import photo, save


def test_a_job_killed_in_mid_epoch_ends_with_the_same_weights(tmp_path):
    def train(name, *options):
        script = [EXAMPLES / "resume.py", "--shards", tmp_path, "--checkpoint", tmp_path / name, *options]
        return run([*torchrun("--max-restarts", 1), *script])

    unbroken, killed = train("unbroken.pt"), train("killed.pt", "--kill-at-step", 37)
    assert "resuming" not in unbroken
    assert "resuming after step 30, in epoch 1" in killed
    assert re.search(r"78 steps, weights \w+", unbroken)[0] in killed


def test_the_demo_learns(tmp_path):
    output = run(
        [*torchrun(), EXAMPLES / "despeckle.py", "--shards", tmp_path, "--samples", 131, "--epochs", 2]
    )
    first, second = map(float, re.findall(r"loss ([\d.]+)", output))
    assert second < first
    assert re.search(r"[1-9][\d,]* samples/s, [\d.]+% of the time waiting for data", output)


def test_flood_segmentation_finds_dark_water(tmp_path):
    random = np.random.default_rng(0)
    sources = []
    for part, shapes in ("train", [(12, 9), (7, 16)]), ("test", [(11, 9), (4, 10), (3, 3)]):
        sources += [f"--{part}", tmp_path / f"{part}_image_*.npy", tmp_path / f"{part}_mask_*.npy"]
        for number, shape in enumerate(shapes):
            mask = random.integers(0, 2, shape, dtype=np.int16).repeat(8, axis=0).repeat(8, axis=1)
            image = (random.normal(-10, 2, (2, *mask.shape)) - 8 * mask).astype(np.float32)
            image[:, :3], mask[:3] = np.nan, -1
            np.save(tmp_path / f"{part}_image_{number}.npy", image)
            np.save(tmp_path / f"{part}_mask_{number}.npy", mask)
    options = ["--size", 16, "--count", 160, "--batch-size", 4]
    output = run([*torchrun(), EXAMPLES / "flood_segmentation.py", *sources, *options])
    assert float(re.findall(r"water IoU ([\d.]+)", output)[-1]) > 0.9


def test_land_cover_is_learnt_from_geotiff_scenes(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["land_cover.py"])
    runpy.run_path(str(EXAMPLES / "land_cover.py"), run_name="__main__")
    assert float(re.findall(r"([\d.]+)% of", capsys.readouterr().out)[-1]) > 95


def test_volume_segmentation_learns(tmp_path):
    options = ["--scans", tmp_path, "--patch", 24, "--patches", 80, "--epochs", 2]
    output = run([*torchrun(), EXAMPLES / "volume_segmentation.py", *options])
    assert float(re.findall(r"patches ([\d.]+)", output)[-1]) > 0.6


def test_a_language_model_resumes_on_three_ranks_with_the_tokens_that_were_left(tmp_path):
    pytest.importorskip("transformers")
    script = [EXAMPLES / "finetune.py", tmp_path]
    run([*torchrun(), *script, "--stop-at-step", 12], HF_HUB_OFFLINE="1")
    output = run([*torchrun(ranks=3), *script], HF_HUB_OFFLINE="1")
    lengths = np.load(next(tmp_path.glob("documents/*lengths.npy")))
    assert "resuming after step 12, on 3 ranks" in output
    assert float(re.search(rf"epoch 1: loss ([\d.]+), {2 * (lengths - 1).sum()} targets", output)[1]) < 1


def test_classes_are_learnt_from_folders_of_pictures(tmp_path, capsys, monkeypatch):
    rng = np.random.default_rng(0)
    for number in range(120):
        channels = list(photo(rng, 30, 40 + number % 7).split())
        channels[number % 3] = channels[number % 3].point(lambda value: value // 3)
        save(Image.merge("RGB", channels), tmp_path / str(number % 3) / f"{number}.jpg")
    monkeypatch.setattr(sys, "argv", ["classify.py", str(tmp_path), "--size", "16"])
    runpy.run_path(str(EXAMPLES / "classify.py"), run_name="__main__")
    assert float(re.findall(r"([\d.]+)% of the held-out", capsys.readouterr().out)[-1]) > 90
