"""A random dataset whose channels are stored as several arrays, with a static array and a drawn step."""

from __future__ import annotations

import numpy as np
import torch

import fastshard as fs

from .cases import Case


class ForecastCase(Case):
    """The stack is checked as the rows that it was split from."""

    def dataset(self, **options) -> fs.Dataset:
        fields = [
            fs.Field(**{**field, "array": self._stacked if field["array"] == "x" else field["array"]})
            for field in self.fields
        ]
        fields.append(fs.Field("fixed", static=True))
        if window := self.options.get("window"):
            fields += [
                fs.Field("numbers", steps=fs.Range(0, window - 1)),
                fs.Field("numbers"),
                fs.Info("step"),
            ]
        return self.open(self.source, [*fields, fs.Index()], **options)

    def check(self, batch: list[torch.Tensor]) -> None:
        count, rows = len(self.fields), batch[-1]
        super().check([*batch[:count], rows])
        fixed, *drawn = (output[rows >= 0] for output in batch[count:-1])
        assert fixed[:, 0].tolist() == self._files[rows[rows >= 0].numpy()].tolist(), "another file's array"
        if drawn:
            picked, numbers, steps = drawn
            assert torch.equal(picked, numbers[:, 0] + steps), "another step than Info says"

    def _make_arrays(self, layout: str, sizes: dict[str, int]) -> None:
        super()._make_arrays(layout, sizes)
        pieces = [np.load(path) for path in self.source["x"]]
        pieces = [piece.astype(piece.dtype.newbyteorder("=")) for piece in pieces if len(piece)]
        window, stride = self.options.get("window", 1), self.options.get("stride", 1)
        windows = [len(range(0, len(piece) - window + 1, stride)) for piece in pieces]
        self._files = np.repeat(np.arange(len(pieces)), windows)
        self.source["fixed"] = [self._save(f"fixed{k}", np.array([k])) for k in range(len(pieces))]
        self.source["numbers"] = [self._save(f"n{k}", np.arange(len(p))) for k, p in enumerate(pieces)]
        layouts = self.options.get("layout", {})
        self.options["layout"] = layouts = layouts if isinstance(layouts, dict) else {"x": layouts}
        self._stacked: str | list[str] = "x"
        if "C" not in layout:
            return
        cuts = sorted(self._rng.sample(range(1, sizes["C"]), min(sizes["C"] - 1, self._rng.randint(0, 3))))
        self._stacked = [f"x{number}_" for number in range(len(cuts) + 1)]
        parts = zip(*(np.split(piece, cuts, 1 + layout.index("C")) for piece in pieces))
        for name, files in zip(self._stacked, parts):
            self.source[name] = [self._save(f"{name}{k}", rows) for k, rows in enumerate(files)]
            layouts[name] = layout
