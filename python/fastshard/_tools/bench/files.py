"""The synthetic dataset: DLIO's file names, random records, and the sample axis first."""

from __future__ import annotations

import contextlib
import errno
import io
import json
import os
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from ..._base.sizes import format_size
from .workload import Workload

_MARKER = "fastshard-bench.json"
_MARKER_VERSION = 1
_CHUNK_BYTES = 8 * 2**20
_BLOCK_BYTES = 4096
_SPARE_SHARE = 0.05


def _nearest_existing(path: Path) -> Path:
    found = next(candidate for candidate in (path, *path.absolute().parents) if candidate.exists())
    if not found.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "is a file; expected a folder", str(found))
    return found


def check_space(needs: Sequence[tuple[str, int]]) -> None:
    """Checks bytes wanted per folder, adding up folders on one file system."""
    totals: dict[int, int] = {}
    for folder, size in needs:
        existing = _nearest_existing(Path(folder))
        device = existing.stat().st_dev
        totals[device] = total = totals.get(device, 0) + size
        free = shutil.disk_usage(existing).free
        if total > free * (1 - _SPARE_SHARE):
            raise OSError(
                f"the workload needs {format_size(total)} under {folder}, and {format_size(free)} is free, "
                f"of which it leaves {_SPARE_SHARE:.0%}; lower --scale or choose another folder"
            )
        if size and not os.access(existing, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, "is not writable; choose another folder", str(existing))


def _write_random(file: IO[bytes], size: int, element_type: str, seed: Sequence[int]) -> None:
    """Random throughout, since zeros or repeats would flatter storage that compresses or deduplicates."""
    generator = np.random.default_rng(seed)
    dtype = np.dtype(element_type)
    for start in range(0, size, _CHUNK_BYTES):
        length = min(_CHUNK_BYTES, size - start)
        if dtype.kind == "f":
            file.write(generator.random(length // dtype.itemsize, np.float32).astype(dtype, copy=False).data)
        else:
            file.write(generator.bit_generator.random_raw(-(-length // 8)).view(np.uint8)[:length].data)


def _header(dtype: str, shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    )
    return header.getvalue()


class SyntheticData:
    """A marker file says that a folder's data was generated, and for what. Nothing else is ever changed."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._folder = Path(workload.data_folder)
        self.suffix = "npz" if workload.format == "npz" else "npy"
        self.file_bytes = workload.samples_per_file * workload.record_bytes
        self.train = self._paths("train", workload.train_files, workload.train_subfolders)
        self.valid = self._paths("valid", workload.eval_files, workload.eval_subfolders)
        self._description = {
            "version": _MARKER_VERSION,
            "format": self.suffix,
            "file_prefix": workload.file_prefix,
            "files": [workload.train_files, workload.eval_files],
            "subfolders": [workload.train_subfolders, workload.eval_subfolders],
            "samples_per_file": workload.samples_per_file,
            "record_dims": list(workload.record_shape),
            "record_element_type": workload.element_type,
        }

    def _paths(self, split: str, count: int, subfolders: int) -> list[str]:
        def path(number: int) -> str:
            subfolder = f"{number % subfolders:0{len(str(subfolders))}}" if subfolders > 1 else ""
            name = f"{self._workload.file_prefix}_{number:0{len(str(count))}}_of_{count}.{self.suffix}"
            return os.path.join(self._folder, split, subfolder, name)

        return [path(number) for number in range(count)]

    def missing(self) -> list[int]:
        """The numbers of the files to write. Raises if the folder holds other data."""
        paths = self.train + self.valid
        _nearest_existing(self._folder)
        if not self._is_marked():
            for split in (self._folder / "train", self._folder / "valid"):
                if os.path.lexists(split) and (not split.is_dir() or any(split.iterdir())):
                    raise ValueError(
                        f"{split} holds data that this command did not generate, and will not be touched; "
                        "set dataset.data_folder to another folder"
                    )
            return list(range(len(paths)))
        numbers = []
        for number, path in enumerate(paths):
            if not os.path.lexists(path):
                numbers.append(number)
            elif not 0 < os.path.getsize(path) - self.file_bytes - self._label_bytes() <= _BLOCK_BYTES:
                raise ValueError(f"{path} has changed size since it was generated; delete it to make it anew")
        return numbers

    def _label_bytes(self) -> int:
        return 8 * self._workload.samples_per_file if self.suffix == "npz" else 0

    def bytes_on_disk(self, files: int) -> int:
        return files * (self.file_bytes + self._label_bytes() + _BLOCK_BYTES)

    def _is_marked(self) -> bool:
        marker = self._folder / _MARKER
        try:
            with open(marker, "rb") as file:
                found = dict(json.loads(file.read(_BLOCK_BYTES)))
        except FileNotFoundError:
            return False
        except (ValueError, TypeError, RecursionError):
            raise ValueError(f"{marker} is damaged; set dataset.data_folder to another folder") from None
        for key, wanted in self._description.items():
            if found.get(key) != wanted:
                raise ValueError(
                    f"{self._folder} was generated for another workload ({key} {found.get(key)}, not "
                    f"{wanted}); delete its train, valid and {_MARKER}, or change dataset.data_folder"
                )
        return True

    def mark(self) -> None:
        if not self._is_marked():
            with _created(self._folder / _MARKER) as file:
                file.write(json.dumps(self._description).encode() + b"\n")

    def write(self, number: int) -> None:
        workload = self._workload
        path = self.train[number] if number < len(self.train) else self.valid[number - len(self.train)]
        with _created(Path(path)) as file, contextlib.ExitStack() as stack:
            archive = stack.enter_context(zipfile.ZipFile(file, "w")) if self.suffix == "npz" else None
            with (
                archive.open("x.npy", "w", force_zip64=True) if archive else contextlib.nullcontext(file) as x
            ):
                x.write(_header(workload.element_type, (workload.samples_per_file, *workload.record_shape)))
                _write_random(x, self.file_bytes, workload.element_type, [number])
            if archive:
                archive.writestr(
                    "y.npy", _header("int64", (workload.samples_per_file,)) + bytes(self._label_bytes())
                )

    def remove(self) -> None:
        paths = self.train + self.valid
        for path in paths:
            Path(path).unlink(missing_ok=True)
        (self._folder / _MARKER).unlink(missing_ok=True)
        folders = {os.path.dirname(path) for path in paths} | {
            str(self._folder / s) for s in ("train", "valid")
        }
        for folder in sorted(folders, key=len, reverse=True):
            with contextlib.suppress(OSError):  # Someone has put a file of their own there.
                os.rmdir(folder)


@contextlib.contextmanager
def _created(path: Path) -> Iterator[IO[bytes]]:
    """The file appears whole or not at all. The next run reuses the name that a killed one left."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.unfinished")
    try:
        unfinished.unlink(missing_ok=True)
        with open(unfinished, "xb") as file:
            yield file
        unfinished.rename(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        unfinished.unlink(missing_ok=True)
