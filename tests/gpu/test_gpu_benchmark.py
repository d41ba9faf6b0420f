"""The benchmark runs to its end, so that time on a real GPU is not spent on its slips."""

import importlib
import re
from pathlib import Path

import torch

from gpus import needs_fake


@needs_fake
def test_it_prints_a_row_for_each_workload(gpu, tmp_path, capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    benchmark = importlib.import_module("on_gpu")

    class Card(benchmark.Card):
        device = "cpu"

        def wait(self):
            gpu.fetch(None)

        def pinned(self, size):
            return torch.empty(size, dtype=torch.uint8)

        def batches(self, loader):
            return map(gpu.fetch, super().batches(loader))

        def replayed(self, step):
            return step

    benchmark.main(["--scale", "0.002", "--seconds", "0.001", "--work", str(tmp_path)], Card())
    assert len(re.findall(r"^\| [^|]+ \| \d", capsys.readouterr().out, re.MULTILINE)) == 3 + 3 + 4
