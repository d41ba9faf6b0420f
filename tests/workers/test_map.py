"""The user's own step, between native reading and collation."""

import itertools
import json
import pickle
import random
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import fastshard as fs
from ragged import corpus, log_normal, numbered, padded, same

IMAGES = np.random.default_rng(0).random((23, 3, 64, 64), "f4")
FIELDS = {"image": fs.Field(), "row": fs.Index()}
WORKERS = [
    {"num_workers": 0},
    {"num_workers": 2},
    {"num_workers": 1, "persistent_workers": True, "prefetch_factor": 1},
    {"num_workers": 3, "worker_method": "thread"},
]
each_worker = pytest.mark.parametrize("workers", WORKERS, ids=["loop", "processes", "lasting", "threads"])


@pytest.fixture
def data():
    np.save("a.npy", IMAGES[:10])
    np.save("b.npy", IMAGES[10:])
    return fs.Dataset("?.npy", FIELDS)


class Plain(torch.utils.data.Dataset):
    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, index):
        return {"image": torch.from_numpy(IMAGES[index].copy()), "row": index}


def brighten(sample, rng):
    gain = rng.random()
    return sample["row"], gain, {"image": sample["image"].mul_(gain), "name": f"row {sample['row']}"}


def gains(loader, steps=None):
    batches = itertools.islice(loader, steps)
    return {
        row: gain for batch in batches for row, gain in zip(batch[0].tolist(), batch[1].tolist()) if row >= 0
    }


@each_worker
def test_it_follows_the_augmentation_and_any_structure_comes_out(data, workers):
    options = {"batch_size": 5, "shuffle": True, "seed": 3, "augment": fs.Augment(crop=56, rot90=True)}
    plain, mapped = fs.DataLoader(data, **options), fs.DataLoader(data, map=brighten, **options, **workers)
    for _ in range(3):
        for batch, (rows, gain, rest) in zip(list(plain), list(mapped)):
            same(rows, batch["row"].numpy())
            same(rest["image"], (batch["image"] * gain.float()[:, None, None, None]).numpy())
            assert rest["name"] == [f"row {row}" for row in rows.tolist()]


@each_worker
@pytest.mark.parametrize("native", [True, False])
def test_draws_depend_on_seed_epoch_and_sample_alone(data, workers, native):
    def make(size, dataset=data if native else Plain(), seed=1, **options):  # noqa: B008
        return fs.DataLoader(dataset, size, shuffle=True, seed=seed, map=brighten, **workers, **options)

    usual = fs.DataLoader(data, 4, seed=1, map=brighten, num_workers=0)
    first, second = gains(usual), gains(usual)
    assert len({*first.values(), *second.values(), *gains(make(9, seed=2)).values()}) == 3 * len(data)
    loader = make(3, block_size=8)
    assert gains(loader) == first
    found, state = gains(loader, 2), json.dumps(loader.state_dict())
    for rank in range(2):
        resumed = make(5, rank=rank, world_size=2, block_size=8)
        resumed.load_state_dict(json.loads(state))
        found |= gains(pickle.loads(pickle.dumps(resumed)))
    assert found == second
    assert gains(make(2, Subset(loader.dataset, [7, 2]))) == {row: first[row] for row in (7, 2)}


def from_all_generators(sample, rng):
    return int(sample["row"]), torch.tensor(
        [rng.random(), torch.rand(()), random.random(), np.random.random()]
    )


def test_the_global_generators_follow_the_sample_too(data):
    found = [
        gains(fs.DataLoader(dataset, size, seed=1, map=from_all_generators, **workers))
        for dataset, size, workers in zip((data, data, Plain()), (2, 7, 5), WORKERS)
    ]
    assert found[0] == found[1] == found[2]
    assert len(np.unique(list(found[0].values()))) == 4 * len(data)


@each_worker
def test_each_visit_has_its_own_draws(data, workers):
    for dataset, options in [
        (fs.Mix([data, Subset(data, [0])], length=40), {"shuffle": True}),
        (fs.Weighted(Plain(), [1] + [0] * 22, length=40), {"shuffle": True}),
        (ConcatDataset([data, data]), {}),
        (data, {"sampler": [1] * 40}),
        (Plain(), {"sampler": [1] * 40}),
    ]:
        loaders = (
            fs.DataLoader(dataset, size, seed=1, map=brighten, **options, **workers) for size in (4, 7)
        )
        first, second = ([gain for batch in loader for gain in batch[1].tolist()] for loader in loaders)
        assert sorted(first) == sorted(second) == sorted(set(first))


@each_worker
def test_a_dataset_that_it_reads_draws_for_the_epoch(data, workers):
    patches = fs.Dataset(IMAGES, patches=fs.Patches(8, len(IMAGES)))
    loader = fs.DataLoader(data, 23, seed=1, map=lambda sample, _: patches[int(sample["row"])], **workers)
    native = fs.DataLoader(patches, 23, seed=1)
    for _ in range(2):
        torch.testing.assert_close(list(loader), list(native))


@each_worker
def test_with_a_collate_fn_a_transform_and_no_batches(data, workers):
    options = {"map": lambda sample, _: sample["image"] + 1, **workers}
    lists = fs.DataLoader(data, 4, collate_fn=list, transform=lambda batch: torch.stack(batch) * 2, **options)
    same(torch.cat(list(lists)), (IMAGES + 1) * 2)
    same(torch.stack(list(fs.DataLoader(data, None, **options))), IMAGES + 1)
    same(next(iter(fs.DataLoader(data, None, sampler=[[4, 2]], **options))), IMAGES[[4, 2]] + 1)
    assert next(iter(fs.DataLoader(data, 2, device="meta", **options))).is_meta


@each_worker
def test_it_may_be_assigned(data, workers):
    loader = fs.DataLoader(data, 23, **workers)
    for function, wanted in (lambda sample, _: 1, 23), (lambda sample, _: 2, 46):
        loader.map = function
        assert int(sum(loader).sum()) == wanted
    loader.map = None
    same(next(iter(loader))["image"], IMAGES)


kept = []


def keep(sample, _):
    kept.append((int(sample["row"]), sample["image"]))
    return all(np.array_equal(image, IMAGES[row]) for row, image in kept)


def test_a_sample_is_its_own_for_good(data):
    loader = fs.DataLoader(data, 4, shuffle=True, map=keep, num_workers=1, persistent_workers=True)
    assert all(batch.all() for _ in range(12) for batch in loader)


def tokenise(text, _):
    return {"ids": [ord(letter) for letter in text], "grid": np.ones((len(text), 2), "f4"), "size": len(text)}


@each_worker
def test_batching_pads_and_joins_new_tensors(workers):
    texts = ["one", "", "three", "four", "five", "", ""]
    ids = [np.array(list(map(ord, text)), "i8") for text in texts]
    batches = list(fs.DataLoader(texts, 3, map=tokenise, batching=fs.Padded(side="left"), **workers))
    same(batches[0]["ids"], padded(ids[:3], side="left"))
    same(batches[0]["grid"].sum((1, 2)), [6, 0, 10])
    same(batches[0]["size"], [3, 0, 5])
    assert {batch["ids"].dtype for batch in batches} == {torch.int64}
    equal = next(iter(fs.DataLoader(texts[3:], 2, map=tokenise, batching=fs.Padded(to=6), **workers)))
    same(equal["ids"], padded(ids[3:5], to=6))
    (joined,) = fs.DataLoader(texts, 7, map=tokenise, batching=fs.Joined(), **workers)
    same(joined["ids"], np.concatenate(ids))
    assert joined["grid"].shape == (16, 2)


@each_worker
def test_under_a_budget(workers):
    documents = numbered(log_normal(200, 9000, mean=7))
    dataset = corpus(documents, {"tokens": fs.Field(blank=-1), "row": fs.Index()})

    def add_mask(sample, _):
        return {
            "tokens": sample["tokens"] * 2,
            "mask": torch.ones(len(sample["tokens"])),
            "row": sample["row"],
        }

    batching, seen = fs.Padded(budget=50_000, multiple=8), []
    for batch in fs.DataLoader(dataset, shuffle=True, batching=batching, map=add_mask, **workers):
        same(batch["tokens"], padded([documents[row] * 2 for row in batch["row"]], -1, 8))
        same(batch["mask"], batch["tokens"].numpy() >= 0)
        seen += batch["row"].tolist()
    assert sorted(seen) == list(range(200))
    shortening = fs.DataLoader(
        dataset, batching=batching, map=lambda s, _: {"tokens": s["tokens"][1:]}, **workers
    )
    with pytest.raises(ValueError, match="count stored lengths"):
        next(iter(shortening))


class Counting(torch.utils.data.IterableDataset):
    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        return iter(range(worker.id, 17, worker.num_workers) if worker else range(17))


class Resuming(Counting):
    done = 0

    def __iter__(self):
        for item in itertools.islice(super().__iter__(), self.done, None):
            self.done += 1
            yield item
        self.done = 0

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]


def with_gain(item, rng):
    return item, rng.random() + random.random()


@pytest.mark.filterwarnings("ignore:The loader skips")
@pytest.mark.parametrize("workers", WORKERS[:3])
@pytest.mark.parametrize("kind", [Counting, Resuming])
def test_over_an_iterable_dataset(kind, workers):
    loader, resumed = (fs.DataLoader(kind(), 2, seed=1, map=with_gain, **workers) for _ in range(2))
    first, batches = gains(loader), iter(loader)
    begun = gains(batches, 3)
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    rest = gains(batches)
    assert gains(resumed) == rest
    assert len({*first.values(), *begun.values(), *rest.values()}) == 34


def test_a_stored_state_of_an_iterable_dataset_goes_on_with_the_same_draws():
    stored = json.loads((Path(__file__).parents[1] / "fixtures/loader_states_v4.json").read_text())["mapped"]
    loader = fs.DataLoader(Resuming(), 2, map=with_gain, num_workers=2)
    loader.load_state_dict(stored["state"])
    assert list(gains(loader).values()) == stored["rest"]


@pytest.mark.parametrize("slow", ["map", "transform"])
@each_worker
def test_stats_and_traces_name_the_users_step(data, workers, slow):
    pause = {"map": 0.04, "transform": 0.1}[slow]  # It must outweigh a busy machine's own delays.

    def sleep(value, *_):
        time.sleep(pause)
        return value

    loader = fs.DataLoader(data, 2, **{"map": lambda sample, _: sample, slow: sleep}, **workers)
    trace = loader.trace("traces")
    list(loader)
    stats = loader.stats()
    loader.close()
    assert stats.bound == slow
    assert getattr(stats, f"{slow}_seconds") >= pause * (len(data) if slow == "map" else len(loader))
    assert f"on your {slow}" in str(stats)
    spans = [event["args"]["step"] for event in json.loads(Path(trace).read_text()) if event["name"] == slow]
    assert spans == list(range(len(loader)))
    assert "\nmap " in loader.explain()


def test_a_loader_that_is_rebuilt_keeps_it_or_refuses(data):
    loader = fs.DataLoader(data, 4, shuffle=True, seed=1, map=brighten, num_workers=0)
    wanted = gains(pickle.loads(pickle.dumps(loader)))
    assert gains(fs.DataLoader(data, batch_sampler=loader.batch_sampler, seed=1, num_workers=0)) == wanted
    with pytest.raises(RuntimeError, match="knows no batching or map"):
        list(torch.utils.data.DataLoader(data, batch_sampler=loader.batch_sampler))


def test_refusals(data):
    def across(sample, rng):
        return torch.zeros(2, int(sample["row"]))

    for make, message in [
        (lambda: fs.DataLoader(data, map=3), "map must be a function"),
        (lambda: fs.DataLoader(data, worker_method="fork"), "worker_method"),
        (lambda: fs.DataLoader(Counting(), worker_method="thread"), "get_worker_info"),
        (lambda: fs.DataLoader(Plain(), batching=fs.Padded(), collate_fn=list), "do nothing"),
        (lambda: list(fs.DataLoader(data, 4, map=across, batching=fs.Joined())), "varies along axis 1"),
        (lambda: list(fs.DataLoader(data, 4, map=across, batching=fs.Padded(to=2))), "exceeds Padded's to"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            make()


def test_a_subset_draws_as_its_parent_without_batches_too():
    def run(dataset, size):
        return [float(gain) for _, gain, _ in fs.DataLoader(dataset, size, seed=1, map=brighten)]

    assert run(Subset(Subset(Plain(), [9, 4, 7]), [2, 0]), None) == run(Subset(Plain(), [7, 9]), 1)


def test_a_field_with_another_axis_keeps_its_blank_and_its_channels():
    dataset = corpus(numbered([2, 2, 3]), {"x": fs.Field(blank=-1)})
    options = {"batching": fs.Padded(multiple=4), "num_workers": 0}
    first, last = fs.DataLoader(dataset, 2, map=lambda s, _: {"x": torch.stack([s["x"]] * 2)}, **options)
    same((first["x"] == -1).sum(-1), [[2, 2]] * 2)
    same((last["x"] == -1).sum(-1), [[1, 1]])
    with pytest.raises(ValueError, match="cannot hold its field's blank"):
        list(fs.DataLoader(dataset, 2, map=lambda s, _: {"x": s["x"].byte()}, **options))


def test_a_transform_that_draws_does_not_disturb_it(data):
    def noisy(batch):
        for _ in range(300):
            torch.rand(()), time.sleep(0)
        return batch

    def slowly(sample, rng):
        time.sleep(0.001)
        return from_all_generators(sample, rng)

    options = {"seed": 1, "map": slowly, "num_workers": 0}
    assert gains(fs.DataLoader(data, 2, transform=noisy, **options)) == gains(
        fs.DataLoader(data, 2, **options)
    )


@each_worker
def test_two_iterators_at_once_in_inference_mode(data, workers):
    loader = fs.DataLoader(data, 6, map=brighten, transform=lambda batch: batch[0].add_(1), **workers)
    with torch.inference_mode():
        for rows in zip(*zip(loader, loader)):
            same(torch.cat(rows), np.arange(23) + 1)


def test_accelerate_may_not_drop_it():
    accelerator = pytest.importorskip("accelerate").Accelerator(cpu=True)
    with pytest.raises(ValueError, match="would lose map"):
        accelerator.prepare(fs.DataLoader(Counting(), 2, map=with_gain))
    sampled = fs.DataLoader(Plain(), sampler=[1, 2], map=with_gain)
    assert accelerator.prepare(sampled) is sampled
    with pytest.raises(ValueError, match="without map"):
        accelerator.skip_first_batches(sampled, 1)


@each_worker
@pytest.mark.parametrize("keeps", [False, True])
def test_fields_that_need_no_stacking_are_the_loops_own(data, workers, keeps):
    seen = []

    def in_place(sample, _):
        image = sample["image"].add_(1)
        seen.extend([(int(sample["row"]), image.numpy())] * keeps)
        intact = all(np.array_equal(each, IMAGES[row] + 1) for row, each in list(seen))
        return image, image.numpy(), image.transpose(1, 2), sample["row"], intact

    loader, held = fs.DataLoader(data, 4, shuffle=True, map=in_place, **workers), []
    for epoch in range(4):
        for first, second, turned, rows, intact in itertools.islice(loader, 2 if epoch == 1 else None):
            assert intact.all()
            held.append((first.neg_(), rows))
            same(second, IMAGES[rows.numpy()] + 1)
            same(turned.transpose(2, 3), second.numpy())
    for images, rows in held:
        same(-images, IMAGES[rows.numpy()] + 1)
