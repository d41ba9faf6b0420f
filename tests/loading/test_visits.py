"""Our datasets behind other people's code draw what the native path draws."""

import pickle
import threading

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, ConcatDataset, DistributedSampler, StackDataset, Subset

import fastshard as fs
from wrappers import Batching, Holding, Own, Streamed, Threaded

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:(With a given sampler|The loader skips)", "ignore:.*fork", "ignore:This DataLoader"
)
FIELDS = (fs.Field(steps=fs.Range(0, 2)), fs.Info("seed"), fs.Info("source"))


def drawing(start=0, count=6, kind=fs.Dataset, **options):
    frames = start + np.arange(5 * 100).reshape(5, 1, 10, 10)
    return kind(frames, FIELDS, window=3, patches=fs.Patches(2, count), **options)


def samples(batches):
    return [tuple(str(part.tolist()) for part in sample) for batch in batches for sample in zip(*batch)]


def epochs(loader, count=2):
    return [samples(loader) for _ in range(count)]


def unwrapped(dataset):
    return dataset


def inner_mix(leaf):
    return fs.Mix([leaf(drawing(1000, 3)), drawing(2000, 9)], length=7)


NESTINGS = {
    "alone": lambda leaf: leaf(drawing()),
    "subset": lambda leaf: Subset(leaf(drawing()), [4, 1, 1, 3]),
    "joined": lambda leaf: ConcatDataset([leaf(Subset(drawing(), [2, 0])), leaf(drawing(1000))] * 2),
    "mix": lambda leaf: fs.Mix([leaf(drawing()), drawing(500, 2), leaf(drawing(900, 3))], [2, 0, 3]),
    "weighted": lambda leaf: fs.Weighted(ConcatDataset([drawing(), leaf(drawing(900, 2))]), range(8)),
    "mixes": lambda leaf: fs.Mix([drawing(), inner_mix(leaf)], length=15),
    "joined mixes": lambda leaf: ConcatDataset([drawing(), leaf(inner_mix(unwrapped)), inner_mix(leaf)]),
    "part of a mix": lambda leaf: Subset(inner_mix(leaf), range(5)),
}
ORDERS = {
    "shuffled": {"batch_size": 4, "shuffle": True},
    "single": {"batch_size": 1, "rank": 1, "world_size": 2, "tail": "drop"},
    "sampler": {"batch_size": 3, "sampler": [0, 0, 3, 1, 0, 2, 3]},
    "batches": {"batch_sampler": [[1], [2, 1, 1, 0], [3, 1]]},
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("nesting", NESTINGS)
def test_wrappers_change_no_draw(nesting, order):
    make = NESTINGS[nesting]

    def load(dataset):
        found = epochs(fs.DataLoader(dataset, seed=3, **ORDERS[order]))
        return list(map(sorted, found)) if order == "shuffled" else found  # A bare Mix orders itself.

    expected = load(make(unwrapped))
    assert not set(expected[0]) & set(expected[1])
    for wrap in Holding, Threaded:
        assert load(make(wrap)) == expected
        assert load(wrap(make(unwrapped))) == expected
    assert load(Holding(make(Holding))) == expected
    assert load(Batching(make(unwrapped))) == expected


def test_a_subclass_and_lists_of_indices():
    for options in {"sampler": [[1, 1], [4, 1, 0]], "batch_size": None}, {"batch_size": 2, "shuffle": True}:
        own, plain = (fs.DataLoader(drawing(kind=kind), seed=1, **options) for kind in (Own, fs.Dataset))
        assert epochs(own) == epochs(plain)


def test_a_wrapped_mix_under_block_shuffle():
    mix = fs.Mix(
        [Subset(fs.Dataset(np.arange(900)), range(899, 0, -1)), fs.Dataset(-np.arange(300))], length=512
    )
    plain, held = (fs.DataLoader(each, 512, True, block_size=256, seed=1) for each in (mix, Holding(mix)))
    for _ in range(2):
        assert torch.equal(*plain, *held)


@pytest.mark.parametrize(("context", "persistent"), [("fork", False), ("fork", True), ("spawn", True)])
@pytest.mark.parametrize("iterable", [False, True])
def test_workers(context, persistent, iterable):
    plain = NESTINGS["joined mixes"](unwrapped)
    wrapped = Threaded(NESTINGS["joined mixes"](Holding))
    workers = {"num_workers": 1 if context == "spawn" else 2, "multiprocessing_context": context}
    loader = fs.DataLoader(
        Streamed(wrapped, 4) if iterable else wrapped, 4, persistent_workers=persistent, **workers
    )
    found = epochs(loader, 3)
    assert found == epochs(fs.DataLoader(plain, 4, seed=loader.state_dict()["seed"]), 3)


@pytest.mark.parametrize("order", ["shuffled", "sampler", None])
def test_a_resume_is_exact(order):
    def make():
        data = Holding(NESTINGS["mixes"](Holding))
        return fs.DataLoader(data, **ORDERS[order]) if order else fs.DataLoader(Streamed(data, 4), 4)

    loader, resumed = make(), make()
    list(loader)
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert epochs(resumed) == [samples(batches), samples(loader)]


def test_datasets_side_by_side_stay_aligned_and_unlike_parts_draw_apart():
    scene = np.arange(400).reshape(1, 1, 20, 20)
    image, mask = (fs.Dataset(each, patches=fs.Patches(2, 8)) for each in (scene, -scene))
    pairs = fs.DataLoader(StackDataset(image, Threaded(mask)), 8, sampler=[0, 1] * 4)
    (first, masks), (second, _) = (next(iter(pairs)) for _ in range(2))
    assert torch.equal(first, -masks)
    assert not torch.equal(first, second)
    unlike = ConcatDataset([fs.Dataset(np.zeros((4, n)), (fs.Field(), fs.Info("seed"))) for n in (1, 2)])
    loader = fs.DataLoader(unlike, None)
    assert len({seed.item() for _ in range(2) for _, seed in loader}) == 16


@pytest.mark.parametrize("wrap", [Holding, Threaded])
def test_a_wrapper_that_lengthens_the_epoch_draws_anew(wrap):
    found = samples(fs.DataLoader(Holding(wrap(drawing()), times=3), 4))
    assert len(set(found)) == 18


def test_an_endless_stream_says_that_it_repeats():
    with pytest.warns(UserWarning, match="Let it end after an epoch"):
        list(fs.DataLoader(Streamed(drawing(), 2, laps=5), 2))


def test_reads_outside_a_loader_stay_put():
    data, inside, seen = drawing(), threading.Event(), threading.Event()
    expected = data[1][1]

    class Waiting(Holding):
        def __getitem__(self, index):
            inside.set()
            assert seen.wait(60)
            return self.inner[index]

    thread = threading.Thread(target=list, args=[fs.DataLoader(Waiting(data), 6, seed=4)])
    thread.start()
    assert inside.wait(60)
    found = data[1][1]
    seen.set()
    thread.join()
    assert found == expected == ConcatDataset([drawing(), data])[7][1]
    for _ in fs.DataLoader(data, 2, seed=4, collate_fn=list, transform=list):
        assert data[1][1] == expected
        break


def rows():
    return fs.Dataset(np.arange(6))


BATCH_PATHS = {
    "native": lambda: (rows(), {}),
    "native, in the loop's thread": lambda: (rows(), {"num_workers": 0}),
    "map": lambda: (rows(), {"map": lambda row, _: row, "num_workers": 0}),
    "map in processes": lambda: (rows(), {"map": lambda row, _: row, "num_workers": 2}),
    "another dataset": lambda: (list(range(6)), {}),
    "threads": lambda: (list(range(6)), {"num_workers": 2, "worker_method": "thread"}),
}


@pytest.mark.parametrize("order", [*ORDERS, "blocks", "unbatched"])
@pytest.mark.parametrize("step", ["collate_fn", "transform"])
@pytest.mark.parametrize("path", BATCH_PATHS)
def test_a_step_for_the_whole_batch_draws_what_the_native_path_does(path, step, order):
    more = {
        "blocks": {"batch_size": 2, "shuffle": True, "block_size": 4},
        "unbatched": {"batch_size": None, "sampler": [[1, 1], [4, 1, 0]]},
    }
    options, second = {"seed": 3, **{**ORDERS, **more}[order]}, drawing()
    if order == "unbatched" and path in ("another dataset", "threads"):
        options["sampler"] = [1, 1, 4]

    def read(batch):
        return second[[int(row) for row in torch.as_tensor(batch).flatten()]]

    def make():
        data, own = BATCH_PATHS[path]()
        return fs.DataLoader(data, **options, **own, **{step: read})

    lists = {"sampler": [[1], [1], [4]]} if options.get("sampler") == [1, 1, 4] else {}
    expected = epochs(fs.DataLoader(second, **{**options, **lists}), 3)
    loader, resumed = make(), make()
    assert samples(loader) == expected[0] != expected[1]
    batches = iter(loader)
    first = samples([next(batches)])
    resumed.load_state_dict(loader.state_dict())
    rest = samples(batches)
    assert first + rest == expected[1]
    assert epochs(resumed) == [rest, expected[2]]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_transform_over_an_iterable_dataset_draws_for_the_pass(workers):
    second = drawing()
    loader = fs.DataLoader(
        Streamed(rows(), 3), 3, num_workers=workers, transform=lambda batch: second[batch.tolist()]
    )
    assert epochs(loader) == epochs(fs.DataLoader(second, 3, seed=loader.state_dict()["seed"]))


@pytest.mark.parametrize("step", ["collate_fn", "transform"])
def test_a_lengthened_dataset_draws_anew_for_each_batch(step):
    second = Holding(drawing(), times=3)
    loader = fs.DataLoader(rows(), 1, True, **{step: lambda _: second[0][1].item()})
    assert len({seed for _ in range(2) for seed in loader}) == 12


def look_at_dataset(_):
    dataset = torch.utils.data.get_worker_info().dataset
    dataset[0]
    dataset.inner = drawing(7000)


def test_a_worker_init_fn_sees_the_users_dataset():
    loader = fs.DataLoader(Holding(drawing()), 6, seed=1, num_workers=1, worker_init_fn=look_at_dataset)
    assert samples(loader) == samples(fs.DataLoader(drawing(7000), 6, seed=1))


@pytest.mark.parametrize(
    "make",
    [
        lambda fixed: drawing(fixed=fixed),
        lambda fixed: fs.Dataset(np.arange(4), (fs.Field(), fs.Info("seed")), fixed=fixed),
        lambda fixed: fs.Dataset(np.ones((1, 4, 4)), (fs.Field(),), patches=fs.Patches(2, 3, fixed=fixed)),
        lambda fixed: fs.Mix([fs.Dataset(np.arange(9), (fs.Field(),), fixed=fixed)], length=4),
        lambda fixed: fs.Mix([Holding(drawing(fixed=fixed))]),
    ],
)
def test_torchs_workers_refuse_to_repeat_an_epoch_unless_told_to(make):
    batches = iter(torch.utils.data.DataLoader(make(False), 9, num_workers=1))
    with pytest.raises(RuntimeError, match=r"in every epoch.*fixed=True"):
        next(batches)
    assert not list(batches)
    fixed = pickle.loads(pickle.dumps(make(True)))
    assert samples(torch.utils.data.DataLoader(fixed, 9, num_workers=1)) == samples(
        [fixed[range(len(fixed))]]
    )


def test_the_advice_for_a_mix_of_other_datasets_works():
    mix = fs.Mix([list(range(9))], length=4)
    with pytest.raises(RuntimeError, match=r"set_epoch\(0\) once"):
        list(torch.utils.data.DataLoader(mix, 4, num_workers=1))
    (loader := fs.DataLoader(mix, 4)).set_epoch(0)
    assert torch.equal(*loader, *loader)


def test_a_fixed_dataset_is_alike_in_every_epoch_but_is_still_augmented():
    data = drawing(fixed=True)
    expected = samples([drawing()[range(6)]])
    for each in data, Holding(data):
        assert epochs(fs.DataLoader(each, 4, seed=5)) == [expected] * 2
    first, second = epochs(fs.DataLoader(data, 4, seed=5, augment="d4"))
    assert first != second
    assert [sample[1] for sample in first + second] == [sample[1] for sample in expected] * 2


@pytest.mark.parametrize("nesting", ["alone", "joined mixes"])
def test_a_loader_that_is_rebuilt_around_the_sampler_draws_the_same(nesting):
    for data in NESTINGS[nesting](unwrapped), NESTINGS[nesting](Holding):
        ours = [fs.DataLoader(data, 5, True, seed=2, tail="pad") for _ in range(4)]
        expected = epochs(ours[0])
        assert epochs(fs.DataLoader(data, batch_sampler=ours[1].batch_sampler)) == expected
        assert epochs(torch.utils.data.DataLoader(data, 5, sampler=ours[2].sampler)) == expected
        stock = torch.utils.data.DataLoader(data, batch_sampler=ours[3].batch_sampler, num_workers=1)
        assert epochs(stock) == expected


def told(data, batched=False, **options):
    sampler = DistributedSampler(data, 2, 1)
    given = (
        {"batch_sampler": BatchSampler(sampler, 2, False)}
        if batched
        else {"sampler": sampler, "batch_size": 2}
    )
    return sampler, fs.DataLoader(data, seed=0, **given, **options)


def epoch_of(data, epoch, order=None, **options):
    """As the loader's own set_epoch chooses it."""
    sampler, loader = told(data, **options)
    loader.set_epoch(epoch)
    sampler.set_epoch(epoch if order is None else order)
    return samples(loader)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("leaf", [unwrapped, Holding])
def test_a_samplers_epoch_decides_the_draws(leaf, batched):
    data, options = NESTINGS["mixes"](leaf), {"augment": "d4"} if leaf is unwrapped else {}
    kept = told(data, batched, **options)
    for epoch in 0, 1, 5, 6, 2, 9:
        for sampler, loader in kept, told(data, batched, **options):
            sampler.set_epoch(epoch)
            assert samples(loader) == epoch_of(data, epoch, **options)


def test_further_passes_in_a_samplers_epoch_draw_anew_and_resume():
    data = drawing()
    assert epochs(told(data)[1], 3) == [epoch_of(data, epoch, 0) for epoch in range(3)]
    sampler, loader = told(data)
    sampler.set_epoch(7)
    assert samples(loader) == epoch_of(data, 7)
    between, batches = loader.state_dict(), iter(loader)
    next(batches)
    for state, done in (between, 0), (loader.state_dict(), 2):
        sampler, resumed = told(data)
        sampler.set_epoch(7)
        resumed.load_state_dict(state)
        assert epochs(resumed) == [epoch_of(data, 8, 7)[done:], epoch_of(data, 9, 7)]


def test_a_samplers_epoch_counts_after_the_loaders_was_set_once():
    data = drawing()
    sampler, loader = told(data)
    loader.set_epoch(3)
    list(loader)
    sampler.set_epoch(4)
    assert samples(loader) == epoch_of(data, 4)
