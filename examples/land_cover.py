"""Train a land-cover classifier on patches of GeoTIFF scenes, read as they are.

python examples/land_cover.py ['scenes/*.tif' 'labels/*.tif' CLASSES]

Scenes may have any sizes, and the files pair up in the order of their names. A label file has one band of
classes from 0, and other values are ignored. Without arguments it makes three compressed scenes of its own.
"""

import sys
import tempfile

import numpy as np
import torch
from torch import nn

import fastshard as fs

SIZE = 32


def main(scenes, labels, classes):
    figures = fs.statistics(fs.Dataset(scenes, patches=fs.Tiles(SIZE, edge="drop")))
    source = {"image": scenes, "label": labels}
    fields = (
        fs.Field("image", mean=figures.mean, std=figures.std),
        fs.Field("label", channels=0, dtype="int64"),
    )
    # Only the tiles under a patch are decoded, and the patches of a scene share them.
    patches = fs.Dataset(source, fields, patches=fs.Patches(SIZE, count=512, by="area"))
    loader = fs.DataLoader(patches, batch_size=16, shuffle=True, augment="d4")

    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(len(figures.mean), 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, classes, 1)
    )
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(2):
        loader.set_epoch(epoch)
        right = known = 0
        for image, label in loader:
            label = label.where((label >= 0) & (label < classes), -1)
            scores = model(image.nan_to_num())
            optimiser.zero_grad()
            (
                nn.functional.cross_entropy(scores, label, ignore_index=-1, reduction="sum") / label.numel()
            ).backward()
            optimiser.step()
            right += (scores.argmax(1) == label).sum().item()
            known += (label >= 0).sum().item()
        print(f"epoch {epoch}: {right / max(known, 1):.1%} of the training pixels right")


def write_scenes(folder):
    import tifffile

    rng = np.random.default_rng(0)
    spectra = rng.uniform(500, 4000, (3, 4))
    for number, fields in enumerate([(8, 12), (10, 7), (6, 6)]):
        label = rng.integers(3, size=fields, dtype=np.uint8).repeat(16, axis=0).repeat(16, axis=1)
        image = rng.normal(spectra[label], 100).astype(np.uint16)
        options = {"tile": (64, 64), "compression": "zlib", "predictor": True, "photometric": "minisblack"}
        tifffile.imwrite(f"{folder}/scene_{number}.tif", image, planarconfig="contig", **options)
        tifffile.imwrite(f"{folder}/label_{number}.tif", label, **options)


if __name__ == "__main__":
    if len(sys.argv) == 4:
        main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    elif len(sys.argv) > 1:
        sys.exit(__doc__)
    else:
        with tempfile.TemporaryDirectory() as folder:
            write_scenes(folder)
            main(f"{folder}/scene_*.tif", f"{folder}/label_*.tif", 3)
