"""Public training pipelines that read tables, on made-up data in their own layouts."""

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import fastshard as fs
from table_files import joined, lists_of, plain

F = fs.Field


@pytest.mark.parametrize("episodes_in_a_file", [1, 3])  # Its formats 2 and 3.
def test_lerobot(tmp_path, episodes_in_a_file):
    """Each frame with its predecessor and 4 actions, clamped to the episode."""
    random, lengths = np.random.default_rng(0), [12, 3, 20, 7, 9, 15]
    ends, episode = np.cumsum(lengths), np.repeat(range(6), lengths)
    state, action = random.random((2, ends[-1], 6), "f4")
    frame = np.arange(ends[-1]) - (ends - lengths)[episode]
    columns = {"observation.state": lists_of(state), "action": lists_of(action, fixed=True)}
    columns |= {"timestamp": (frame / 30).astype("f4"), "episode_index": episode, "next.done": frame % 5 == 4}
    (tmp_path / "data/chunk-000").mkdir(parents=True)
    for first in range(0, 6, episodes_in_a_file):
        table = pa.table(columns)
        with pq.ParquetWriter(f"data/chunk-000/file-{first:03}.parquet", table.schema) as writer:
            for each in range(first, first + episodes_in_a_file):
                writer.write_table(table.filter(episode == each))
    fields = {
        "observation.state": F("observation.state", steps=slice(0, 2), pad="edge"),
        "action": F("action", steps=slice(1, 5), pad="edge"),
        "action_is_valid": fs.Info("valid", "action"),
        "timestamp": F("timestamp", steps=1),
        "next.done": F("next.done", steps=1),
        "index": fs.Index(),
    }
    episodes = fs.Sequences(ids="episode_index", overhang=(1, 3))
    dataset = fs.Dataset("data/*/*.parquet", fields, window=5, sequences=episodes)
    (batch,) = fs.DataLoader(dataset, 100, shuffle=True)
    at = batch["index"].numpy()
    wanted = at[:, None] + np.arange(-1, 4)
    rows = wanted.clip((ends - lengths)[episode[at], None], ends[episode[at], None] - 1)
    assert sorted(at) == list(range(ends[-1]))
    assert plain(batch) == {
        "observation.state": state[rows[:, :2]].tolist(),
        "action": action[rows[:, 1:]].tolist(),
        "action_is_valid": (rows == wanted)[:, 1:].tolist(),
        "timestamp": columns["timestamp"][at].tolist(),
        "next.done": columns["next.done"][at].tolist(),
        "index": at.tolist(),
    }


def tokenised(sample, rng=None):
    turns = [
        (turn["role"] == "assistant", f"{turn['role']}: {turn['content']}".encode())
        for turn in sample["messages"]
    ]
    ids = [token for _, text in turns for token in text]
    return {
        "input_ids": ids,
        "labels": [token if learns else -100 for learns, text in turns for token in text],
    }


@pytest.fixture
def chats():
    turns = [
        [{"role": role, "content": "hm" * (at % 7)} for role in ("user", "assistant")] * (1 + at % 2)
        for at in range(40)
    ]
    datasets.Dataset.from_dict({"messages": turns}).save_to_disk("chats")
    return datasets.load_from_disk("chats").shuffle(0)


def test_trl_from_conversations(chats):
    (batch,) = fs.DataLoader(fs.Dataset(chats), 40, map=tokenised, batching=fs.Joined(), num_workers=0)
    assert plain(batch) == {name: joined(tokenised(each)[name] for each in chats) for name in batch}


def test_trl_from_tokens(chats):
    """As its collator pads, and as it flattens for padding-free training."""
    prepared = chats.map(tokenised, writer_batch_size=16).filter(lambda row: len(row["input_ids"]) > 20)
    rows = [{name: torch.tensor(row[name][:64]) for name in ("input_ids", "labels")} for row in prepared]
    cut = {"steps": slice(0, 64), "dtype": "int64"}
    fields = {"input_ids": F("input_ids", **cut), "labels": F("labels", blank=-100, **cut)}
    dataset = fs.Dataset(prepared, {**fields, "attention_mask": fs.Info("valid")})
    (batch,) = fs.DataLoader(dataset, 40, batching=fs.Padded(multiple=8))
    for name, blank in ("input_ids", 0), ("labels", -100):
        assert batch[name].equal(torch.nn.utils.rnn.pad_sequence([row[name] for row in rows], True, blank))
    assert batch["attention_mask"].sum(1).tolist() == [len(row["labels"]) for row in rows]

    fields |= {"labels": F("labels", first=-100, **cut), "position_ids": fs.Positions()}
    (batch,) = fs.DataLoader(fs.Dataset(prepared, fields), 40, batching=fs.Joined())
    assert batch["input_ids"].equal(torch.cat([row["input_ids"] for row in rows]))
    assert batch["labels"].tolist() == [each for row in rows for each in (-100, *row["labels"][1:].tolist())]
    assert batch["position_ids"].equal(torch.cat([torch.arange(len(row["labels"])) for row in rows]))
