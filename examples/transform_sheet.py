"""Draw a made-up scene under each transform, for docs/augmentation.md. It needs matplotlib.

python examples/transform_sheet.py docs/augmentation.png
"""

import argparse
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import fastshard as fs

# The caption, Field's options, and Augment's or Jitter's.
PANELS = [
    ("as stored", {}, {}),
    ("rotate=(30, 30)", {}, {"rotate": (30, 30)}),
    ('..., pad="reflect"', {"pad": "reflect"}, {"rotate": (30, 30)}),
    ("scale=(1.4, 1.4)", {}, {"scale": (1.4, 1.4)}),
    ("area=(0.3, 0.3)", {}, {"area": (0.3, 0.3), "crop": 96}),
    ("resize=24", {"resize": 24}, {}),
    ('take={"W": slice(48)}', {"take": {"W": slice(48)}}, {}),
    ("nodata=90", {"nodata": 90}, {}),
    ('log="db"', {"log": "db", "mean": 10, "std": 0.12}, {}),
    ("clip=(30, 60)", {"clip": (30, 60)}, {}),
    ("noise=(9, 9)", {"jitter": True}, {"noise": (9, 9)}),
    ("blur=(2, 2)", {"jitter": True}, {"blur": (2, 2)}),
    ("brightness=(1.4, 1.4)", {"jitter": True}, {"brightness": (1.4, 1.4)}),
    ("contrast=(0.5, 0.5)", {"jitter": True}, {"contrast": (0.5, 0.5)}),
    ("coarsen=(0.2, 0.2)", {"jitter": True}, {"coarsen": (0.2, 0.2)}),
    ("gamma=(3, 3)", {"jitter": True}, {"gamma": (3, 3)}),
]
MASK_PANELS = [
    ("a mask, as stored", {}, {}),
    ("resize=96", {"resize": 96}, {}),
    ('..., resample="vote"', {"resize": 96, "resample": "vote"}, {}),
    ("remap={1: 2, 2: 0}", {"remap": {1: 2, 2: 0}}, {}),
]


def make_scene() -> tuple[np.ndarray, np.ndarray]:
    y, x = np.mgrid[:96, :96]
    mask = np.select([np.hypot(y - 34, x - 36) < 22, (abs(x - 68) < y - 52) & (y < 84)], [1, 2])
    image = np.choose(mask, [10 + x / 2 + 12 * ((y // 8 + x // 8) % 2), 90, 25 + 20 * (x % 4 < 2)])
    return image.astype(np.float32), mask[::6, ::6].astype(np.uint8)


def transformed(path: Path, field: dict, options: dict) -> np.ndarray:
    augment = fs.Augment(jitter=fs.Jitter(**options)) if field.get("jitter") else fs.Augment(**options)
    dataset = fs.Dataset(path, fs.Field(**field), sample_axis=None)
    return next(iter(fs.DataLoader(dataset, augment=augment, seed=2)))[0].numpy()


def main(output: Path) -> None:
    figure, axes = plt.subplots(4, 5, figsize=(9, 7.8), layout="constrained")
    places = iter(axes.flat)
    grey = plt.get_cmap("gray").with_extremes(bad="magenta")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scene.npy"
        for array, panels, colours, top in zip(
            make_scene(), (PANELS, MASK_PANELS), (grey, "viridis"), (100, 2)
        ):
            np.save(path, array)
            for (caption, field, options), place in zip(panels, places):
                place.imshow(
                    transformed(path, field, options), colours, vmin=0, vmax=top, interpolation="nearest"
                )
                place.set_title(caption, fontsize=9, family="monospace")
                place.set_axis_off()
    figure.savefig(output, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    main(parser.parse_args().output)
