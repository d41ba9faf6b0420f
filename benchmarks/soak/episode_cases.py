"""A random dataset whose rows are divided into episodes: windows that stick out, or whole ones padded."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch

import fastshard as fs

from .cases import Case, Stored


class EpisodeCase(Case):
    """Either is checked as a window whose outside repeats its edge."""

    def dataset(self, **options) -> fs.Dataset:
        fields = [fs.Field(**field, pad="edge", blank=1) for field in self.fields]
        fields += [fs.Field("steps", pad="blank", blank=-1), fs.Info("valid", "steps"), fs.Index()]
        return self.open(self.source, fields, **options)

    def check(self, batch: list[torch.Tensor]) -> None:
        *outputs, steps, valid, rows = batch
        real = rows >= 0
        assert np.array_equal(steps[real], self._steps[rows[real].numpy()]), "rows of another episode"
        assert torch.equal(valid, steps >= 0), "Info('valid') marks other steps"
        if self.loading:
            assert all((output.to(torch.complex64)[~valid] == 1).all() for output in outputs), "no blank"
            edge = valid.cumsum(1) - 1
            outputs = [
                torch.stack(
                    [torch.stack([each[step] for step in at]) for each, at in zip(output, edge.tolist())]
                )
                for output in outputs
            ]
        super().check([*outputs, rows])

    def _save(self, name: str, rows: np.ndarray) -> Path:
        self._pieces.setdefault(name[0], []).append(rows)
        return super()._save(name, rows)

    def _make_arrays(self, layout: str, sizes: dict[str, int]) -> None:
        rng, self._pieces = self._rng, {}
        super()._make_arrays(layout, sizes)
        rows = np.concatenate(self._pieces["x"])
        self.source = {"x": self.source["x"], "steps": [self._save("steps", np.arange(len(rows)))]}
        ends = {len(rows), *rng.choices(range(1, len(rows) + 1), k=rng.randint(len(rows) // 8, len(rows)))}
        episodes = [np.arange(*pair) for pair in zip([0, *sorted(ends)], sorted(ends))]
        window = max(map(len, episodes))
        self.options = {"layout": {"x": layout}} if "H" in layout else {}
        if rng.random() < 0.5:
            self.loading, overhang = {"batching": fs.Padded(to=window)}, (0, 0)
            steps = [np.pad(each, (0, window - len(each)), constant_values=-1) for each in episodes]
        else:
            window, stride = rng.randint(1, min(window, 4)), rng.randint(1, 3)
            overhang = rng.randrange(window), rng.randrange(window)
            self.options.update(window=window, stride=stride)
            padded = (np.pad(each, overhang, constant_values=-1) for each in episodes)
            steps = [
                each[at : at + window] for each in padded for at in range(0, len(each) - window + 1, stride)
            ]
        self.options["sequences"] = fs.Sequences(ends=sorted(ends), overhang=overhang)
        self._steps = np.stack(steps)
        lowest = np.where(self._steps < 0, len(rows), self._steps).min(1, keepdims=True)
        self.stored = {
            "x": Stored(rows[np.maximum(np.maximum.accumulate(self._steps, 1), lowest)], "T" + layout)
        }

    def _choose_field(self, name: str) -> dict:
        field = super()._choose_field(name)
        return {**field, "steps": slice(None)} if self.loading else field
