"""Forecast pairs (t, t + lead) from one file of (time, variable, latitude, longitude) frames per year.

python examples/weather.py ['era5/*.npy']

Without an argument it makes two small years of its own, in which a wave drifts east by one cell a frame.
"""

import sys
import tempfile

import numpy as np

import fastshard as fs

LEAD = 4  # In frames: a day, if they are six hours apart.


def main(source):
    climate = fs.statistics(fs.Dataset(source))
    normalise = {"mean": climate.mean, "std": climate.std}
    # Only the two frames that the fields name are copied, and no pair spans two files.
    data = fs.Dataset(
        source,
        fields=(fs.Field(steps=0, **normalise), fs.Field(steps=LEAD, **normalise)),
        window=LEAD + 1,
        stride=1,
    )
    errors = [
        (later - now).square().mean(dim=(1, 2, 3)).sum().item()
        for now, later in fs.DataLoader(data, batch_size=8, shuffle=True)
    ]
    print(
        f"{len(data)} pairs; forecasting no change has a mean squared error of {sum(errors) / len(data):.3f}"
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            time, _, longitude = np.mgrid[:40, :8, :16]
            wave = np.sin(2 * np.pi * (longitude - time) / 16)
            for year in (2020, 2021):
                np.save(
                    f"{folder}/{year}.npy", np.stack([288 + 10 * wave, 1013 - 20 * wave], 1, dtype="float32")
                )
            main(folder)
