"""The contenders, and the environment that each one runs in."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Contender:
    """A loader driven by `peers/<name>.py`. Without `pip` packages it runs in the calling environment."""

    name: str
    title: str
    pip: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    python: str = "3.12"


CONTENDERS = {
    contender.name: contender
    for contender in (
        Contender("fastshard", "fastshard"),
        Contender("recipe", "The recipe"),
        Contender("memmap", "Batched np.memmap"),
        Contender("tensordict", "tensordict", ("tensordict",)),
        Contender("mosaic", "MosaicML Streaming", ("mosaicml-streaming",), ("torchvision", "numpy<2.2")),
        Contender("litdata", "LitData", ("litdata",), ("torchvision",)),
        Contender("webdataset", "WebDataset", ("webdataset",)),
        Contender("grain", "Grain", ("grain",)),
        Contender("spdl", "SPDL", ("spdl",)),
        Contender("dali", "DALI (CPU)", ("nvidia-dali-cuda120",)),
        # FFCV is published as source only, and links OpenCV 4 and libjpeg-turbo.
        Contender(
            "ffcv",
            "FFCV",
            ("ffcv",),
            ("torchvision", "numba", "py-opencv=4.*=headless*", "libjpeg-turbo", "pkg-config"),
        ),
    )
}


# Installers share a package cache.
_ONE_INSTALL = threading.Lock()


class InstallError(RuntimeError):
    """A contender's environment could not be built."""


def interpreter(contender: Contender, work: Path) -> Path:
    """The Python that runs `contender`, installing its environment under `work` on first use."""
    if not contender.pip:
        return Path(sys.executable)
    prefix = work / "environments" / contender.name
    recipe = json.dumps([contender.python, contender.conda, contender.pip])
    stamp = prefix / "installed.json"
    if not stamp.exists() or stamp.read_text() != recipe:
        with _ONE_INSTALL:
            print(f"Installing {contender.title} into {prefix}", flush=True)
            _install(contender, prefix)
        stamp.write_text(recipe)
    return prefix / "bin" / "python"


def _install(contender: Contender, prefix: Path) -> None:
    """torch is left free, so that the installers give the newest that the peer accepts."""
    shutil.rmtree(prefix, ignore_errors=True)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    pip = [str(prefix / "bin" / "python"), "-m", "pip", "install", "--no-cache-dir", *contender.pip, "torch"]
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda:
        # conda-forge's CPU torch is hard-linked into each environment; PyPI's is a copy of several GB.
        base = [f"python={contender.python}", "pytorch-cpu", "numpy", "psutil", "pip"]
        create = [conda, "create", "-y", "-p", str(prefix), "--override-channels", "-c", "conda-forge"]
        steps = [[*create, *base, *contender.conda], pip]
    else:
        steps = [[sys.executable, "-m", "venv", str(prefix)], [*pip, "numpy", "psutil"]]
    variables = {**os.environ, "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    variables.pop("PYTHONPATH", None)
    log = prefix.with_suffix(".log")
    with log.open("w") as output:
        for step in steps:
            if subprocess.run(step, stdout=output, stderr=output, env=variables, check=False).returncode:
                raise InstallError(f"did not install; see environments/{log.name} in the work folder")
