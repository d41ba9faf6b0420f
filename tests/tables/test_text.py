"""Text reaches the user's code as text, on every route."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils.data import ConcatDataset

import fastshard as fs
from table_files import plain, write

TABLE = pa.table(
    {
        "text": ["\u00fc" * at for at in range(12)],
        "turns": [[{"role": "user", "x": [float("inf"), 1.0]}] * (at % 3) for at in range(12)],
        "ids": [[at] * (1 + at % 2) for at in range(12)],
        "label": np.arange(12),
    }
)
ROWS = TABLE.to_pylist()


@pytest.fixture
def data():
    return fs.Dataset(write(TABLE, "t", "stream"))


def tokenised(sample, rng):
    return {"bytes": list(sample["text"].encode()), "turns": len(sample["turns"]), "text": sample["text"]}


@pytest.mark.parametrize("options", [{"num_workers": 0}, {"num_workers": 1}, {"worker_method": "thread"}])
def test_map(data, options):
    batch, *_ = fs.DataLoader(data, 3, map=tokenised, batching=fs.Padded(), **options)
    expected = [[0, 0, 0, 0], [195, 188, 0, 0], [195, 188, 195, 188]]
    assert plain(batch) == {"bytes": expected, "turns": [0, 1, 2], "text": ["", "\u00fc", "\u00fc\u00fc"]}


def test_a_batch_without_map_has_lists(data):
    batch = list(fs.DataLoader(data, 2, batching=fs.Padded(multiple=3)))[1]
    assert plain(batch) == {**TABLE[2:4].to_pydict(), "ids": [[2, 0, 0], [3, 3, 0]]}
    assert type(batch["turns"][0][0]["x"][1]) is float
    with pytest.raises(ValueError, match=r"\['ids'\] differs in shape.*Padded"):
        list(fs.DataLoader(data, 2))
    pairs = fs.Dataset(TABLE, (fs.Field("text"), fs.Field("label")))
    assert plain(list(fs.DataLoader(pairs, 5))) == plain(list(torch.utils.data.DataLoader(pairs, 5)))


def test_other_routes(data):
    assert plain(list(fs.DataLoader(data, None))) == ROWS
    assert plain(list(fs.DataLoader(ConcatDataset([data, data]), 24, collate_fn=list))) == [ROWS * 2]
    assert plain(list(fs.DataLoader(data, sampler=[4, 1], batch_size=2, collate_fn=list))) == [
        [ROWS[4], ROWS[1]]
    ]
    assert plain(fs.Mix([data, data])[0]) in ROWS


def test_augmentation_leaves_it_alone():
    data = fs.Dataset(TABLE, (fs.Field("text"), fs.Field("ids")))
    text, ids = next(iter(fs.DataLoader(data, 12, augment=fs.Augment(crop=(1,)))))
    assert (text, ids.ravel().tolist()) == (TABLE["text"].to_pylist(), list(range(12)))


@pytest.mark.parametrize(
    "use",
    [
        lambda data: fs.Packed(data, 64),
        lambda data: list(fs.DataLoader(data, batching=fs.Padded(budget=64))),
        lambda data: list(fs.IterableDataset(data, 1)),
        fs.statistics,
    ],
)
def test_what_needs_numbers_refuses_it(data, use):
    with pytest.raises(ValueError, match=r"column 'text' holds text\. Leave it out"):
        use(data)


def test_it_has_no_options():
    with pytest.raises(ValueError, match="reads text, which has no options"):
        fs.Dataset(TABLE, fs.Field("text", steps=slice(0, 3)))
