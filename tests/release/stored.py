"""The pickles and states that 0.2.0 added, and what each does once it is loaded.

`python -m release.stored FOLDER`, run in tests/ with that release installed, stores its answers.
"""

import itertools
import json
import os
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch.utils.data

import fastshard as fs
from release import pinned, routes
from release.pinned import HERE, digest

WARPS = fs.Augment(
    crop=8,
    pad=1,
    rotate=fs.Range(-30, 30, chance=0.7),
    scale=(0.8, 1.2),
    jitter=fs.Jitter(noise=(0, 0.1), gamma=fs.Range(0.7, 1.5, chance=0.5)),
)


def save_data():
    import nibabel
    import tifffile
    import xarray as xr

    np.save("scenes.npy", routes.values((3, 2, 20, 24), "int16"))
    np.save("masks.npy", routes.values((3, 20, 24), "uint8", 1) % 50)
    routes.values((90,), "uint16", 2).tofile("tokens.bin")
    tifffile.imwrite("scene.tif", routes.values((20, 24), "uint16", 3), compression="zlib")
    nibabel.save(nibabel.Nifti1Image(routes.values((6, 8, 10), "int16", 4), np.eye(4)), "scan.nii.gz")
    packing = {"t": {"dtype": "int16", "scale_factor": 0.25, "_FillValue": -999}}
    years = {
        "weather_1": ([0, 6, 12, 18], [3, 2, 1]),
        "weather_2": ([24, 30, 36, 42], [3, 2, 1]),
        "reversed": ([48, 54, 60, 66], [1, 2, 3]),
        "gap": ([0, 6, 12, 36], [3, 2, 1]),
    }
    for salt, (name, (hours, latitudes)) in enumerate(years.items()):
        axes = ("time", "lat", "lon")
        variables = {each: (axes, routes.values((4, 3, 5), "float32", salt + ord(each))) for each in "tuv"}
        variables["land"] = (axes[1:], routes.values((3, 5), "int8") % 2)
        places = {"time": ("time", hours, {"units": "hours since 2020-01-01"}), "lat": latitudes}
        xr.Dataset(variables, places).to_netcdf(f"{name}.nc", format="NETCDF3_CLASSIC", encoding=packing)


def scenes(patches):
    fields = (
        fs.Field("image", nodata=3, fill_nan=1, log="signed", clip=(0, 5), jitter=True, pad="reflect"),
        fs.Field("mask", remap={7: 0}, dtype="int64", resample="vote", pad=-1),
        fs.Info("place"),
    )
    return fs.Dataset({"image": f"{HERE}/scenes.npy", "mask": f"{HERE}/masks.npy"}, fields, patches=patches)


def random_patches():
    return scenes(fs.Patches(10, 40, by="area"))


def mix():
    return fs.Mix([random_patches(), scenes(fs.Tiles(10))], [2, 1], length=30)


def weather(*names, **options):
    fields = {
        "past": fs.Field(["t", "u", "v"], steps=0, vectors=fs.Vector(y="v", x="u", y_up=True)),
        "future": fs.Field("t", steps=fs.Range(1, 2), take={"W": slice(0, 4)}, resize=(6, 8)),
        "land": fs.Field("land", static=True),
        "step": fs.Info("step"),
    }
    return fs.Dataset([f"{HERE}/{name}.nc" for name in names], fields, window=3, **options)


def iterable():
    return fs.IterableDataset(random_patches(), 4, shuffle=True, seed=6, augment=WARPS)


def _begun(loader):
    list(itertools.islice(loader, 3))
    return loader


def objects():
    ruled = fs.Patches(6, 20, focus=fs.Focus("mask", [1, 2]), avoid=fs.Avoid("mask", [49], share=0.01))
    tokens = (fs.Field(dtype="int64"), fs.Positions(after=7, steps=slice(1, None)))
    return {
        "ruled patches": scenes(ruled),
        "tiles": scenes(fs.Tiles(10, 7, edge="pad")),
        "placed tiles": scenes(fs.Tiles(10, places=[[0, -2, 3], [2, 11, 17]])),
        "weather": weather("weather_1", "weather_2"),
        "packed": fs.Dataset(f"{HERE}/weather_1.nc", fs.Field("t"), unpack=False),
        "tiff": fs.Dataset(f"{HERE}/scene.tif", fs.Field(dtype="int32"), patches=fs.Tiles(16)),
        "nifti": fs.Dataset(f"{HERE}/scan.nii.gz", layout="DHW"),
        "memory": fs.Dataset({"x": routes.values((5, 3), "float32"), "y": np.arange(5)}),
        "tokens": fs.Dataset(f"{HERE}/tokens.bin", tokens, raw_dtype="uint16", raw_offset=4, window=9),
        "mix": mix(),
        "weighted": fs.Weighted(scenes(fs.Tiles(10)), np.arange(18) % 4, length=25),
        "warping loader": fs.DataLoader(random_patches(), 8, shuffle=True, seed=1, augment=WARPS),
        "mixing loader": fs.DataLoader(mix(), 8, shuffle=True, seed=2, block_size=16),
        "iterable": iterable(),
        "statistics": fs.statistics(fs.Dataset(f"{HERE}/masks.npy")),
    }


def corrected_objects():
    """0.2.0 read these wrongly."""
    return {"reversed latitude": weather("weather_2", "reversed"), "gap": weather("gap")}


class Counter(torch.utils.data.IterableDataset):
    """With a state of its own, which a loader's state then holds."""

    next = 0

    def __iter__(self):
        while self.next < 20:
            self.next += 1
            yield self.next
        self.next = 0

    def state_dict(self):
        return {"next": self.next}

    def load_state_dict(self, state):
        self.next = state["next"]


# Each makes what a state is taken from after three batches, and later loaded into.
RESUMABLE = {
    "warped patches": lambda: fs.DataLoader(random_patches(), 4, shuffle=True, seed=3, augment=WARPS),
    "mix in blocks": lambda: fs.DataLoader(mix(), 4, shuffle=True, seed=4, block_size=16),
    "weather": lambda: fs.DataLoader(weather("weather_1", "weather_2"), 1, shuffle=True, seed=5),
    "foreign iterable": lambda: fs.DataLoader(Counter(), 3),
    "loader over our iterable": lambda: fs.DataLoader(iterable(), batch_size=None),
    "our iterable": iterable,
}
CORRECTED = {"reversed latitude": lambda: fs.DataLoader(weather("weather_2", "reversed"), 1, seed=5)}


def rest(make, state):
    """The rest of the epoch, and the next."""
    resumed = make()
    resumed.load_state_dict(state)
    return digest([list(resumed), list(resumed)])


if __name__ == "__main__":
    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])
    save_data()
    with tempfile.TemporaryDirectory() as folder:
        answers = {"routes": dict(routes.digests(folder))}
    answers |= {part.__name__: dict(part()) for part in (pinned.signatures, pinned.flags)}
    for part, made in {"pickles": objects(), "corrected pickles": corrected_objects()}.items():
        answers[part] = {}
        for name, value in made.items():
            Path(f"{name.replace(' ', '-')}.pickle").write_bytes(pickle.dumps(value, protocol=4))
            answers[part][name] = pinned.behaviour(name, value)
    for part, makers in {"states": RESUMABLE, "corrected states": CORRECTED}.items():
        states = {name: json.loads(json.dumps(_begun(make()).state_dict())) for name, make in makers.items()}
        answers[part] = {name: [state, rest(makers[name], state)] for name, state in states.items()}
    pinned.write(answers)
