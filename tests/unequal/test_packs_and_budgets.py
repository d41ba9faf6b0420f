"""The promises, for batches and rows that hold any number of samples."""

import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, DistributedSampler, Subset, random_split

import fastshard as fs
from ragged import corpus, log_normal, numbered, padded, same

F = fs.Field
FIELDS = {
    "tokens": F(),
    "labels": F(dtype="int64", first=-100, blank=-100),
    "positions": fs.Positions(),
    "valid": fs.Info("valid"),
    "offsets": fs.Info("offsets"),
    "longest": fs.Info("longest"),
    "index": fs.Index(),
}


def segments_of(batch):
    """The samples or pieces in a packed batch, once all its fields are seen to agree."""
    tokens, offsets = batch["tokens"].numpy().ravel(), batch["offsets"].numpy()
    assert (offsets[0], offsets[-1], batch["longest"]) == (0, len(tokens), np.diff(offsets).max())
    assert set(range(0, len(tokens), batch["tokens"].shape[-1])) <= set(offsets)
    same(batch["positions"].ravel(), np.concatenate([np.arange(n) for n in np.diff(offsets)]))
    same(batch["valid"].ravel(), tokens != 0)
    same(
        batch["labels"].ravel(),
        np.where((tokens == 0) | (batch["positions"].ravel() == 0).numpy(), -100, tokens),
    )
    index = batch["index"].numpy().ravel()
    assert ((index == tokens // 10_000 - 1) | (index == -1)).all()
    return [part for part, own in zip(np.split(tokens, offsets[1:-1]), index[offsets[:-1]]) if own >= 0]


def run_in_stages(make, stages):
    """Each stage is a world size and the share of its steps to take. Returns each step's batches."""
    state, steps = None, []
    for ranks, share in [*stages[:-1], (stages[-1][0], 1)]:
        loaders = [make(rank=rank, world_size=ranks) for rank in range(ranks)]
        for loader in loaders if state else ():
            loader.load_state_dict(json.loads(state))
            loader.set_epoch(0)
        passes = [list(loader) for loader in pickle.loads(pickle.dumps(loaders))]
        assert len(set(map(len, passes))) == 1
        assert state or len(passes[0]) == len(loaders[0])
        taken = int(share * len(passes[0]))
        iterators = list(map(iter, loaders))
        for step in range(taken):
            steps.append([next(each) for each in iterators])
            for batch, whole in zip(steps[-1], passes):
                same(batch["tokens"], whole[step]["tokens"].numpy())
        assert all(loader.state_dict() == loaders[0].state_dict() for loader in loaders)
        state = json.dumps(loaders[0].state_dict())
        assert len(state) < 4096
    return steps


LENGTHS = st.lists(st.one_of(st.integers(0, 40), st.integers(1, 4)), min_size=1, max_size=150).filter(any)
STAGES = st.lists(st.tuples(st.integers(1, 5), st.sampled_from([0, 0.3, 0.6, 0.9])), min_size=1, max_size=3)
ORDERS = st.sampled_from([{}, {"shuffle": True}, {"shuffle": True, "block_size": 8}])


@pytest.fixture(autouse=True)
def _few_samples_may_repeat():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*samples repeat in an epoch")
        yield


@settings(max_examples=150)
@given(LENGTHS, st.integers(40, 200), st.sampled_from([1, 4, None]), STAGES, ORDERS, st.integers(0, 9))
def test_a_budget_gives_each_sample_once_in_equal_steps(lengths, budget, multiple, stages, order, seed):
    documents = numbered(lengths)
    dataset = corpus(documents, FIELDS)
    batching = fs.Padded(multiple=multiple, budget=budget) if multiple else fs.Joined(budget=budget)
    steps = run_in_stages(
        lambda **share: fs.DataLoader(
            dataset, batching=batching, seed=seed, num_workers=seed % 2, **order, **share
        ),
        stages,
    )
    seen = []
    for batch in (batch for step in steps for batch in step):
        index = batch["index"].tolist()
        assert index
        assert batch["tokens"].numel() <= budget
        if index != [-1]:
            own = [documents[at] for at in index]
            same(batch["tokens"], padded(own, multiple=multiple) if multiple else np.concatenate(own))
            room = batch["tokens"].shape[-1]
            ends = [row * room + end for row, each in enumerate(own) for end in (len(each), room)]
            same(batch["offsets"], np.unique([0, *ends]) if multiple else np.cumsum([0, *map(len, own)]))
            seen += index
    assert sorted(seen) == list(range(len(lengths)))
    if len(stages) == 1:  # Samples repeat only if they cannot go round.
        repeats = sum(batch["index"].tolist() == [-1] for step in steps for batch in step)
        assert repeats == max(len(steps) * stages[0][0] - len(lengths), 0)


@settings(max_examples=120)
@given(LENGTHS, st.integers(40, 90), st.booleans(), st.integers(1, 3), STAGES, ORDERS)
def test_packs_hold_each_token_once(lengths, length, split, batch_size, stages, order):
    documents, length = numbered(lengths), length // (1 + 3 * split)
    packed = fs.Packed(corpus(documents, FIELDS), length, split=split)
    steps = run_in_stages(lambda **share: fs.DataLoader(packed, batch_size, seed=1, **order, **share), stages)
    parts = [part for step in steps for batch in step for part in segments_of(batch)]
    assert {batch["tokens"].shape[1] for step in steps for batch in step} == {length}
    same(np.sort(np.concatenate(parts)), np.concatenate(documents))
    assert all((np.diff(part) == 1).all() for part in parts)
    assert len(packed) == -(-sum(lengths) // length) if split else len(parts) == np.count_nonzero(lengths)


def groups_in(loader):
    return [
        frozenset(row[row >= 0].tolist())
        for batch in loader
        for row in batch["index"].view(-1, batch["index"].shape[-1])
    ]


def test_packs_are_tight_and_new_in_each_epoch():
    lengths = log_normal(5000, 2048, mean=6)
    packed = fs.Packed(corpus(numbered(lengths), FIELDS), 2048)
    assert 1 - lengths.sum() / (len(packed) * 2048) < 0.01
    for options in ({"shuffle": True}, {"sampler": range(len(packed))}):
        loader = fs.DataLoader(packed, 16, seed=0, **options)
        first, second = set(groups_in(loader)), set(groups_in(loader))
        assert len(first & second) < len(first) / 5
    steady = fs.DataLoader(packed, 16)
    assert groups_in(steady) == groups_in(steady)


def test_a_budget_pads_little_and_gives_the_ranks_like_lengths():
    lengths = log_normal(5000, 2048, mean=6)
    dataset = corpus(numbered(lengths), FIELDS)
    loaders = [
        fs.DataLoader(dataset, shuffle=True, batching=fs.Padded(budget=16384), rank=rank, world_size=4)
        for rank in range(4)
    ]
    shapes = np.array([[batch["tokens"].shape for batch in loader] for loader in loaders])
    assert 1 - lengths.sum() / shapes.prod(-1).sum() < 0.05
    assert np.median(shapes[..., 1].max(0) / shapes[..., 1].min(0)) < 1.1
    assert abs(np.corrcoef(shapes[0, :, 1], range(shapes.shape[1]))[0, 1]) < 0.5
    first, second = (
        set(groups_in(fs.DataLoader(dataset, shuffle=True, seed=seed, batching=fs.Padded(budget=16384))))
        for seed in (0, 1)
    )
    assert len(first & second) < len(first) / 5


def test_many_sections_of_sorted_documents():
    lengths = np.sort(log_normal(140_000, 64, mean=2.5))
    dataset = fs.Dataset(
        np.ones(lengths.sum(), "u1"),
        {"tokens": F(), "index": fs.Index()},
        sequences=fs.Sequences(lengths=lengths),
    )
    packed = fs.Packed(dataset, 64)
    assert 1 - lengths.sum() / (len(packed) * 64) < 0.01
    rows = torch.cat([batch["index"] for batch in fs.DataLoader(packed, 4096, shuffle=True, block_size=4096)])
    same(np.bincount(rows[rows >= 0]), lengths)
    batching = fs.Padded(budget=2048)
    shares = [
        fs.DataLoader(dataset, shuffle=True, block_size=20_000, batching=batching, rank=rank, world_size=3)
        for rank in range(3)
    ]
    shares = [np.concatenate([batch["index"] for batch in loader]) for loader in shares]
    same(np.sort(np.concatenate(shares)), np.arange(len(lengths)))
    assert np.count_nonzero(np.diff(np.sort(shares[0][:20_000])) > 1) < 20_000 / 2  # Mostly whole runs.


def test_dropping_takes_less_than_a_step_and_others_each_epoch():
    dataset = corpus(numbered(log_normal(300, 64, mean=3)), FIELDS)
    loaders = [
        fs.DataLoader(
            dataset, shuffle=True, batching=fs.Padded(budget=128), drop_last=True, rank=rank, world_size=7
        )
        for rank in range(7)
    ]
    batches = len(fs.DataLoader(dataset, batching=fs.Padded(budget=128)))
    assert len(loaders[0]) == batches // 7 != batches / 7
    first, second = (
        set().union(*(group for loader in loaders for group in groups_in(loader))) for _ in range(2)
    )
    assert first != second


def test_mixed_packs_use_each_source_up_before_it_repeats():
    fields = {**FIELDS, "source": fs.Info("source")}
    sources = [
        fs.Packed(corpus(numbered(log_normal(count, 50, mean=2.5)), fields), 50, split=split)
        for count, split in ((60, False), (20, True))
    ]
    mix = fs.Mix(
        sources, [len(sources[0]), 2 * len(sources[1])], length=len(sources[0]) + 2 * len(sources[1])
    )
    (batch,) = fs.DataLoader(mix, len(mix), shuffle=True)
    segments_of(batch)
    for source, times in enumerate((1, 2)):
        counts = np.unique(batch["tokens"][batch["source"] == source], return_counts=True)[1]
        assert (len(counts), set(counts)) == (
            sum(len(each["tokens"]) for each in sources[source].dataset),
            {times},
        )
    same(batch["source"] == -1, batch["tokens"].numpy() == 0)


def test_rows_with_channels_labels_and_a_collate_fn():
    lengths = [5, 3, 6, 2]
    rows = np.arange(32, dtype="f4").reshape(16, 2) + 1
    fields = [F("rows", to_layout="CT", mean=[0, 0.5]), F("label", blank=-1), fs.Info("offsets")]
    source = {"rows": rows, "label": np.arange(8).reshape(4, 2)}
    packed = fs.Packed(fs.Dataset(source, fields, sequences=fs.Sequences(lengths=lengths)), 9)
    ((values, labels, _),) = fs.DataLoader(packed, 2)
    samples = np.split(rows - [0, 0.5], np.cumsum(lengths))
    for row, (own, label, offsets) in enumerate(next(iter(fs.DataLoader(packed, 2, collate_fn=list)))):
        numbers = [int(label[at, 0]) // 2 for at in offsets[:-1] if label[at, 0] >= 0]
        same(own, padded([np.concatenate([samples[at] for at in numbers])], to=9)[0].T)
        for got in (own, packed[row][0]):
            same(got, values[row].numpy())
        same(label, labels[row].numpy())


def test_subsets_concatenations_and_samplers():
    documents = numbered(log_normal(80, 100, mean=3))
    dataset = corpus(documents, FIELDS)
    short = [at for at in np.random.default_rng(0).permutation(80).tolist() if len(documents[at]) <= 30]
    chosen = ConcatDataset([Subset(dataset, short[:9]), Subset(dataset, short[9:])])
    for order in ({}, {"block_size": 4}):
        budget = fs.DataLoader(chosen, shuffle=True, batching=fs.Padded(budget=30), **order)
        assert sorted(at for group in groups_in(budget) for at in group) == sorted(short)
        assert [[short[at] for at in batch] for batch in budget.batch_sampler] == [
            batch["index"].tolist() for batch in budget
        ]
        assert len(budget.sampler) == len(short)
    packed = fs.Packed(chosen, 30)
    samplers = [DistributedSampler(packed, 1, 0), DistributedSampler(packed, 1, 0, shuffle=False)]
    packs = [
        set(groups_in(fs.DataLoader(packed, 2, sampler=each, seed=seed)))
        for seed, each in enumerate(samplers)
    ]
    assert packs[0] == packs[1]  # Whatever the ranks' seeds.
    assert sorted(at for group in packs[0] for at in group) == sorted(short)


def test_a_budget_counts_cropped_lengths_and_serves_a_collate_fn():
    dataset = corpus(numbered([50, 9, 70, 12, 3]))
    loader = fs.DataLoader(
        dataset,
        batching=fs.Padded(budget=20),
        augment=fs.Augment(crop=(10,)),
        collate_fn=lambda samples: list(map(len, samples)),
    )
    assert list(loader) == [[10, 10], [10, 9], [3]]
    loader.augment = fs.Augment(crop=(5,))
    assert (len(loader), list(loader)) == (2, [[5, 5, 5, 5], [3]])


@pytest.mark.parametrize("workers", [0, 2])
def test_an_iterable_dataset_gives_the_loaders_batches(workers):
    dataset = corpus(numbered(log_normal(90, 60, mean=3)), FIELDS)
    options = {"shuffle": True, "seed": 4, "batching": fs.Joined(budget=100)}
    stock = torch.utils.data.DataLoader(fs.IterableDataset(dataset, **options), None, num_workers=workers)
    assert groups_in(stock) == groups_in(fs.DataLoader(dataset, **options))


@pytest.mark.parametrize("batching", [None, fs.Padded(), fs.Joined(budget=90)])
def test_pinned_buffers_and_a_device(monkeypatch, batching):
    dataset = corpus(numbered(log_normal(40, 60, mean=3)), FIELDS)
    dataset = dataset if batching else fs.Packed(dataset, 60)
    options = {"batch_size": 1 if batching and batching.budget else 3, "batching": batching}
    wanted = list(fs.DataLoader(dataset, **options))
    monkeypatch.setattr("fastshard._system.cuda.can_pin", lambda: True)
    monkeypatch.setattr(
        "fastshard._system.cuda.empty_pinned", lambda shape, dtype, device: torch.empty(shape, dtype=dtype)
    )
    for got, batch in zip(list(fs.DataLoader(dataset, pin_memory=True, **options)), wanted):
        torch.testing.assert_close(got, batch)
    moved = next(iter(fs.DataLoader(dataset, device="meta", **options)))
    assert (moved["tokens"].device.type, moved["longest"]) == ("meta", wanted[0]["longest"])


def test_large_batches_on_threads_from_any_reader(instruction_set):
    documents = numbered(log_normal(3000, 4096, mean=6))
    np.save("tokens.npy", np.concatenate(documents))
    sequences = fs.Sequences(lengths=list(map(len, documents)))
    for io in ("mmap", "pread"):
        dataset = fs.Dataset("tokens.npy", FIELDS, sequences=sequences, io=io)
        loader = fs.DataLoader(fs.Packed(dataset, 4096), 64, shuffle=True, memory="64MiB")
        parts = [part for batch in loader for part in segments_of(batch)]
        same(np.sort(np.concatenate(parts)), np.concatenate(documents))
        for batch in fs.DataLoader(dataset, shuffle=True, batching=fs.Padded(budget=200_000, side="left")):
            same(batch["tokens"], padded([documents[at] for at in batch["index"]], side="left"))


def stored_loaders():
    dataset = corpus(numbered(np.arange(200) * 37 % 61), FIELDS)
    options = {"shuffle": True, "seed": 5, "rank": 1, "world_size": 3}
    return {
        "padded": fs.DataLoader(dataset, batching=fs.Padded(budget=400), **options),
        "joined in blocks": fs.DataLoader(dataset, batching=fs.Joined(budget=61), block_size=64, **options),
        "packed": fs.DataLoader(fs.Packed(dataset, 200), 2, **options),
        "split": fs.DataLoader(fs.Packed(dataset, 200, split=True), 2, **options),
    }


@pytest.mark.parametrize("name", ["padded", "joined in blocks", "packed", "split"])
def test_stored_states_go_on_with_the_same_batches(name):
    stored = json.loads((Path(__file__).parents[1] / "fixtures/loader_states_v4.json").read_text())[name]
    loader = stored_loaders()[name]
    loader.load_state_dict(stored["state"])
    assert [sorted(group) for group in groups_in(loader)] == stored["rest"]


def test_a_state_knows_its_budget():
    dataset = corpus(numbered(log_normal(60, 40, mean=3)), FIELDS)
    loader, other = (
        fs.DataLoader(dataset, shuffle=True, batching=fs.Padded(budget=each)) for each in (80, 90)
    )
    next(iter(loader))
    with pytest.raises(ValueError, match=r"budget is '.* batches #.*' in the state"):
        other.load_state_dict(loader.state_dict())
    list(loader)
    with pytest.warns(UserWarning, match="budget is"):
        other.load_state_dict(loader.state_dict())
    assert len(list(other)) == len(other)


def test_refusals():
    np.save("t.npy", np.arange(60))
    dataset = fs.Dataset("t.npy", sequences=fs.Sequences(lengths=[10, 41, 9]))
    budget, packed = fs.Padded(budget=40), fs.Packed(dataset, 41)
    too_long = r"Sample 1 \(sequence 1, from row 10 of .*t.npy\).* 41 positions exceed"
    for make, message in [
        (lambda: fs.DataLoader(dataset, batching=budget), too_long + " the budget of 40"),
        (lambda: fs.Packed(dataset, 40), too_long + ".*split=True"),
        (lambda: fs.DataLoader(fs.Mix([dataset]), batching=budget), "mix Packed datasets"),
        (lambda: fs.Packed(fs.Weighted(dataset, [1, 2, 3]), 50), "mix the Packed datasets"),
        (lambda: fs.Mix([packed, fs.Packed(dataset, 50)]), "packed to 41 and another packed to 50"),
        (lambda: fs.DataLoader(dataset, 4, batching=budget), "replaces batch_size"),
        (lambda: fs.DataLoader(dataset, sampler=[0], batching=budget), "sampler is followed exactly"),
        (lambda: len(fs.DataLoader(dataset, tail="pad", batching=fs.Padded(budget=50))), "tail='pad'"),
        (lambda: fs.DataLoader(packed, 2, batching=fs.Padded()), "need no batching"),
        (lambda: fs.DataLoader(packed, augment=fs.Augment(crop=(5,), pad=2)), "stored lengths"),
        (lambda: fs.DataLoader([1, 2], batching=budget), "known without reading"),
        (lambda: fs.DataLoader(dataset, 2, batching=fs.Padded(), collate_fn=list), "would do nothing"),
        (lambda: fs.Packed(fs.Dataset("t.npy", window=4), 8), "none does"),
        (lambda: random_split(packed, [1, 1]), "Split the data first"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()


def test_collators_that_would_lose_the_offsets_are_refused():
    packed = fs.Packed(corpus(numbered([5, 5, 5, 5]), FIELDS), 10)
    with pytest.raises(ValueError, match="collate_fn of torch cannot join"):
        list(torch.utils.data.DataLoader(packed, 2))
    with pytest.raises(ValueError, match="collate_fn of transformers cannot join"):
        fs.DataLoader(packed, 2, collate_fn=pytest.importorskip("transformers").default_data_collator)
    assert len(list(torch.utils.data.DataLoader(packed, None))) == 2


def test_a_sample_starts_at_one_place_in_all_fields_of_a_pack():
    fields = [F(), F(steps=slice(1, None), blank=-100), fs.Positions(steps=slice(1, None))]
    ((tokens, next_ones, positions),) = fs.DataLoader(fs.Packed(corpus(numbered([4, 3, 1]), fields), 9))
    follows = np.diff(tokens[0], append=0) == 1
    same(next_ones[0], np.where(follows, tokens[0] + 1, -100))
    same(positions[0][follows], tokens[0][follows].numpy() % 10_000)


class Wrapper(torch.utils.data.Dataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "batching", [None, fs.Padded(multiple=4, side="left"), fs.Padded(to=40), fs.Joined()]
)
def test_a_wrapper_or_a_map_that_changes_nothing_changes_no_batch(batching, workers):
    dataset = corpus(numbered([0, *log_normal(30, 40, mean=2.5)]), FIELDS)
    dataset = dataset if batching else fs.Packed(dataset, 40)
    options = {"batch_size": 3, "shuffle": True, "seed": 1, "batching": batching, "num_workers": workers}
    wanted = list(fs.DataLoader(dataset, **options))
    for loader in (
        fs.DataLoader(Wrapper(dataset), **options),
        fs.DataLoader(dataset, map=lambda sample, _: sample, **options),
        fs.DataLoader(
            dataset,
            map=lambda sample, _: {key: each + 0 if key != "valid" else each for key, each in sample.items()},
            **options,
        ),
    ):
        found = list(loader)
        torch.testing.assert_close(found, wanted)
        assert type(found[0]["longest"]) is int
