"""What is done with each random case: whole epochs, early exits, resumes and forks."""

from __future__ import annotations

import json
import os
import signal
import time
import traceback
from itertools import islice
from pathlib import Path
from random import Random

import torch

import fastshard as fs
from gpus import any_gpu, assert_same_bits

from .cases import Case
from .episode_cases import EpisodeCase
from .forecast_cases import ForecastCase
from .format_cases import ChunkedCase, ChunkedEpisodeCase, ChunkedSceneCase, ChunkedWarpCase
from .grid_cases import GridCase, ScanCase
from .member_cases import MemberCase, MemberEpisodeCase, MemberSceneCase, TorchCase
from .nestings import change, mixed, nest
from .picture_cases import PictureCase, ViewCase
from .scene_cases import SceneCase
from .source_cases import GroupCase, MemoryCase, SelectionCase, SoundCase, SparseCase
from .table_cases import TableCase
from .warp_cases import WarpCase

_CASES = Case, SceneCase, ForecastCase, WarpCase, EpisodeCase, PictureCase
_CASES += ChunkedCase, ChunkedSceneCase, ChunkedWarpCase, ChunkedEpisodeCase
_CASES += MemberCase, MemberSceneCase, MemberEpisodeCase, TorchCase
_CASES += ViewCase, GridCase, ScanCase, TableCase
_CASES += SparseCase, SoundCase, SelectionCase, GroupCase, MemoryCase


class Trial:
    """A case and one order. Each loader gets its own threads and reader, which must change no bit."""

    cases = _CASES

    def __init__(self, rng: Random, folder: Path) -> None:
        self.rng, self.folder, self.case = rng, folder, rng.choice(self.cases)(rng, folder)
        shuffle = rng.random() < 0.8
        self.epoch = rng.choice([0, 1, rng.randrange(1000)])
        self.order = {
            "shuffle": shuffle,
            "seed": rng.getrandbits(rng.choice([4, 62])),
            "block_size": rng.choice([None, 64, 100, 1024]) if shuffle else None,
            "tail": rng.choice(["exact", "exact", "drop", "pad"]),
            **self.partition(self.case.rows),
            **self.case.loading,
        }
        self.history: list[dict] = []
        self.remote = self.order["seed"] % 8 == 0  # Some of its loaders then read the files as objects.
        self.maps = self.order["seed"] % 3 == 0  # Or pass the samples through workers.

    def __str__(self) -> str:
        return f"{self.case}\norder {self.order}, epoch {self.epoch}\nlatest loaders {self.history[-3:]}"

    def partition(self, rows: int) -> dict:
        """Ranks and a batch size that leave at least one whole step, and at most about 40."""
        ranks = self.rng.randint(1, min(4, rows))
        share = rows // ranks
        return {
            "world_size": ranks,
            "batch_size": self.rng.randint(share // 40 + 1, max(1, share // self.rng.randint(1, 8))),
        }

    def loader(self, rank: int, **changes) -> fs.DataLoader:
        rng = self.rng
        reading = {"io": rng.choice(["mmap", "pread", "auto"])}
        if rng.random() < 0.1:
            reading["stage"] = self.folder / "stage"
        if self.remote and rng.random() < 0.5:
            reading["remote"] = True
        threads = {"num_workers": rng.randint(0, 3)}
        if threads["num_workers"]:
            threads["prefetch_factor"] = rng.randint(1, 4)
        if self.maps and rng.random() < 0.6:
            threads.update(map=_unchanged, worker_method=rng.choice(["multiprocessing", "thread"]))
        options = {**self.order, **threads, **changes, "rank": rank}
        self.history.append({**reading, **options})
        loader = fs.DataLoader(self.case.dataset(**reading), augment=self.case.augment, **options)
        loader.set_epoch(self.epoch)
        return loader

    def run(self) -> int:
        """Returns the number of samples that were checked against NumPy."""
        epoch = self.whole_epoch()
        for exercise in self.rng.sample([self.early_exit, self.resume, self.resume_elsewhere, self.fork], 2):
            exercise(epoch)
        if self.order["seed"] % 4 == 1:
            self.on_gpu(epoch)
        return len(_rows(epoch)) + (self.nested() if self.rng.random() < 0.5 else 0)

    def whole_epoch(self) -> list[list]:
        """Each rank's batches. They are checked after their loader has gone, as they must outlive it."""
        epoch = []
        for rank in range(self.order["world_size"]):
            loader = self.loader(rank)
            epoch.append(list(loader))
            assert len(epoch[-1]) == len(loader) == len(epoch[0]), "the ranks' steps differ from len(loader)"
            if self.rng.random() < 0.5:
                loader.close()
        del loader
        self.check(epoch, set(range(self.case.rows)), self.order)
        return epoch

    def check(self, ranks: list[list], wanted: set[int], order: dict) -> None:
        batches = [batch for batches in ranks for batch in batches]
        rows, sizes = _rows(ranks), {len(batch[-1]) for batch in batches}
        assert len(rows) == len(set(rows)), "a sample was delivered twice"
        assert set(rows) <= wanted, "a sample was delivered that was not due"
        missing = len(wanted) - len(rows)
        assert missing < (order["world_size"] * order["batch_size"] if order["tail"] == "drop" else 1), (
            missing
        )
        assert 0 not in sizes, "a batch is empty"
        assert order["tail"] == "exact" or sizes <= {order["batch_size"]}, f"batches of {sizes}"
        if batches:
            self.case.check([torch.cat(parts) for parts in zip(*batches)])

    def nested(self) -> int:
        """Subsets, joins and mixes of the case's dataset give its rows, each as often as they hold it."""
        rng = self.rng
        readers = [
            {"io": rng.choice(["mmap", "pread"]), "stage": rng.choice([None, None, self.folder / "stage"])}
            for _ in range(rng.randint(1, 2))
        ]
        leaves = [self.case.dataset(**reader) for reader in readers]
        dataset, wanted = nest(rng, leaves, 3)
        if rng.random() < 0.5:
            dataset, wanted = mixed(rng, dataset, wanted)
        options = {**self.order, **self.partition(len(wanted)), "tail": "pad", "augment": self.case.augment}
        options.update(num_workers=rng.randint(0, 3), memory=rng.choice([None, "256MiB"]))
        self.history.append({"nested": readers, **options})
        loaders = [fs.DataLoader(dataset, rank=rank, **options) for rank in range(options["world_size"])]
        ranks = list(map(list, loaders))
        if rng.random() < 0.3:
            wanted = change(rng, dataset, leaves, wanted)
            ranks = list(map(list, loaders))
        assert sorted(_rows(ranks)) == sorted(wanted), "a nesting gave other rows than it holds"
        self.case.check(
            [torch.cat(parts) for parts in zip(*(batch for batches in ranks for batch in batches))]
        )
        return len(wanted)

    def on_gpu(self, epoch: list[list]) -> None:
        """The same batches while they are streamed, and once they are resident."""
        rank = self.rng.randrange(len(epoch))
        with any_gpu(early=self.rng.random() < 0.5) as gpu:
            loader = self.loader(rank, device="cuda", device_memory="1GiB", map=None)
            for steps in (self.rng.randint(0, len(loader)), None, None):
                assert_same_bits(gpu.fetch(list(islice(loader, steps))), epoch[rank][:steps])
            loader.close()

    def early_exit(self, epoch: list[list]) -> None:
        rank = self.rng.randrange(len(epoch))
        loader, held = self.loader(rank), []
        for _ in range(self.rng.randint(1, 4)):
            held.append(list(islice(loader, self.rng.randint(0, len(loader)))))
        # Batches dropped at once are the ones whose memory is reused.
        for step, batch in enumerate(loader):
            _same([batch], epoch[rank][step : step + 1])
        for batches in held:
            _same(batches, epoch[rank][: len(batches)])
        next(iter(loader))

    def interrupted(self, epoch: list[list]) -> tuple[int, dict]:
        steps, loader = self.rng.randrange(len(epoch[0])), self.loader(self.rng.randrange(len(epoch)))
        batches = iter(loader)
        for _ in range(steps):
            next(batches)
        return steps, json.loads(json.dumps(loader.state_dict()))

    def resume(self, epoch: list[list]) -> None:
        steps, state = self.interrupted(epoch)
        rank = self.rng.randrange(len(epoch))
        loader = self.loader(rank)
        loader.load_state_dict(state)
        _same(list(loader), epoch[rank][steps:])

    def resume_elsewhere(self, epoch: list[list]) -> None:
        """With other ranks and another batch size, the samples that were left arrive, augmented as before."""
        steps, state = self.interrupted(epoch)
        left = set(range(self.case.rows)) - set(_rows([batches[:steps] for batches in epoch]))
        changes, ranks = self.partition(len(left)), []
        for rank in range(changes["world_size"]):
            loader = self.loader(rank, **changes)
            loader.load_state_dict(state)
            ranks.append(list(loader))
        assert len(set(map(len, ranks))) == 1, "the resumed ranks' steps differ"
        self.check(ranks, left, {**self.order, **changes})
        before, after = _by_row(epoch), _by_row(ranks)
        assert all(before[row] == after[row] for row in before.keys() & after.keys()), "a draw changed"

    def fork(self, epoch: list[list]) -> None:
        rank = self.rng.randrange(len(epoch))
        loader = self.loader(rank)
        batches = iter(loader)
        taken = [next(batches)]
        child = os.fork()
        if child == 0:
            status = 1
            try:
                _refuses(batches)
                del batches
                _same(taken, epoch[rank][:1])
                _same(list(loader if self.rng.random() < 0.5 else self.loader(rank)), epoch[rank])
                del loader
                status = 0
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)
        try:
            _same([*taken, *batches], epoch[rank])
        finally:
            status = _wait(child)
        assert status == 0, f"the forked child ended with wait status {status}"


def _unchanged(sample: tuple, _) -> tuple:
    return sample


def _refuses(inherited) -> None:
    try:
        next(inherited)
    except (RuntimeError, StopIteration):
        return
    raise AssertionError("an iterator inherited through fork() delivered a batch")


def _wait(child: int) -> int:
    # Counting naps, not the clock, keeps a suspended run from looking like a hang.
    for _ in range(30_000):
        pid, status = os.waitpid(child, os.WNOHANG)
        if pid:
            return status
        time.sleep(0.004)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    raise AssertionError("the forked child hung")


def _rows(ranks: list[list]) -> list[int]:
    return [row for batches in ranks for batch in batches for row in batch[-1].ravel().tolist() if row >= 0]


def _bits(tensor: torch.Tensor):
    return tensor.reshape(-1).view(torch.uint8).numpy().reshape(len(tensor), -1)


def _by_row(ranks: list[list]) -> dict[int, list[bytes]]:
    return {
        row: [part.tobytes() for part in sample]
        for batches in ranks
        for batch in batches
        for row, *sample in zip(batch[-1].tolist(), *map(_bits, batch))
        if row >= 0
    }


def _same(found: list, wanted: list) -> None:
    assert len(found) == len(wanted), f"{len(found)} batches, expected {len(wanted)}"
    for step, pair in enumerate(zip(found, wanted)):
        ours, theirs = ([(t.shape, t.dtype, _bits(t).tobytes()) for t in batch] for batch in pair)
        assert ours == theirs, f"batch {step} differs from the same batch of the unbroken epoch"
