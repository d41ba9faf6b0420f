"""Cut one scene and its mask into paired shards for flood_segmentation.py.

    python examples/cut_patches.py radar.npy water.npy patches

The right-hand quarter of the scene is held out. Training patches overlap each other but not that
quarter; held-out patches tile it, so that each of its pixels is scored once.
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def write_patches(scene: np.ndarray, folder: Path, size: int, stride: int) -> int:
    """Write one shard for each row of patches of a (C, H, W) or (H, W) array."""
    folder.mkdir(parents=True)
    windows = sliding_window_view(scene, (size, size), axis=(-2, -1))[..., ::stride, ::stride, :, :]
    grid = np.moveaxis(windows, (-4, -3), (0, 1))
    for number, patches in enumerate(grid):
        np.save(folder / f"{number}.npy", np.ascontiguousarray(patches))
    return grid.shape[0] * grid.shape[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("image", type=Path, help="a .npy file of (C, H, W)")
    parser.add_argument("mask", type=Path, help="a .npy file of (H, W): 1 water, 0 dry, -1 no data")
    parser.add_argument("output", type=Path, help="a new folder")
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--stride", type=int, default=8, help="between training patches")
    args = parser.parse_args()

    image, mask = np.load(args.image, mmap_mode="r"), np.load(args.mask, mmap_mode="r")
    if image.ndim != 3 or image.shape[1:] != mask.shape:
        parser.error(f"expected shapes (C, H, W) and (H, W), found {image.shape} and {mask.shape}")
    if not 0 < args.size <= min(mask.shape[0], mask.shape[1] // 4) or args.stride < 1:
        parser.error(f"--stride must be positive, and --size must fit a quarter of the scene's {mask.shape}")
    if args.output.exists():
        parser.error(f"{args.output} exists; name a new folder")
    edge = mask.shape[1] * 3 // 4
    for part, columns, stride in ("train", slice(edge), args.stride), ("test", slice(edge, None), args.size):
        write_patches(image[..., columns], args.output / part / "images", args.size, stride)
        count = write_patches(mask[..., columns], args.output / part / "masks", args.size, stride)
        print(f"{part}: {count} patches")
