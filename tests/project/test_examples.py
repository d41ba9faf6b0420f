"""The training examples, run by torchrun on two ranks."""

import re
import sys

import numpy as np

from launching import EXAMPLES, run, torchrun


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
    mask = random.integers(0, 2, (16, 16), dtype=np.int16).repeat(8, axis=0).repeat(8, axis=1)
    image = (random.normal(-10, 2, (2, 128, 128)) - 8 * mask).astype(np.float32)
    image[:, :3], mask[:3] = np.nan, -1
    np.save(tmp_path / "image.npy", image)
    np.save(tmp_path / "mask.npy", mask)
    patches = tmp_path / "patches"
    run([sys.executable, EXAMPLES / "cut_patches.py", *sorted(tmp_path.glob("*.npy")), patches, "--size", 16])
    assert np.array_equal(np.load(patches / "test/masks/1.npy")[1], mask[16:32, 112:])

    sources = []
    for part in ("train", "test"):
        sources += [f"--{part}", patches / part / "images", patches / part / "masks"]
    output = run([*torchrun(), EXAMPLES / "flood_segmentation.py", *sources, "--batch-size", 4])
    assert float(re.findall(r"water IoU ([\d.]+)", output)[-1]) > 0.9
