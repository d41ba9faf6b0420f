"""Default seeds and workers' seeds, beside torch's loader."""

import itertools
import random

import numpy as np
import pytest
import torch
from torch.utils import data as stock

import fastshard as fs
from shards import flat, indices, numbered

both = pytest.mark.parametrize("kind", [stock.DataLoader, fs.DataLoader], ids=["torch", "ours"])


@pytest.fixture
def dataset(tmp_path):
    return numbered(tmp_path, [50])


@both
@pytest.mark.parametrize("own_generator", [False, True])
def test_loaders_are_independent_and_a_script_is_repeatable(dataset, kind, own_generator):
    def script(seed):
        generator = torch.Generator() if own_generator else None
        first, second = (kind(dataset, 10, True, generator=generator) for _ in range(2))
        (generator or torch).manual_seed(seed)
        before = torch.get_rng_state()
        orders = [
            indices(first),
            indices(second),
            indices(first),
            indices(kind(dataset, 10, True, generator=generator)),
        ]
        assert torch.equal(before, torch.get_rng_state()) == own_generator
        return orders

    assert script(1) == script(1) != script(2)
    assert len(set(map(str, script(1)))) == 4


@both
def test_a_restored_rng_repeats_a_pass_and_a_script_resumed_by_it_goes_on(dataset, kind):
    torch.manual_seed(0)
    loader = kind(dataset, 10, True)
    first, rng = indices(loader), torch.get_rng_state()
    second = indices(loader)
    torch.set_rng_state(rng)
    assert indices(loader) == second != indices(loader)
    assert getattr(loader, "epoch", 4) == 4
    torch.manual_seed(0)
    resumed = kind(dataset, 10, True)
    torch.set_rng_state(rng)
    assert indices(resumed) != first


def test_a_repeated_pass_resumes(dataset):
    loader, resumed = (fs.DataLoader(dataset, 10, True) for _ in range(2))
    torch.manual_seed(0)
    first = indices(loader)
    torch.manual_seed(0)
    indices(loader, 2)
    resumed.load_state_dict(loader.state_dict())
    assert (resumed.epoch, indices(resumed), indices(resumed)) == (1, first[2:], indices(loader))


@pytest.mark.parametrize("native", [True, False])
def test_a_given_sampler_and_the_model_draw_what_they_would_under_torch(dataset, native):
    def script(kind):
        torch.manual_seed(0)
        loader = kind(dataset if native else list(dataset), 10, sampler=stock.RandomSampler(dataset))
        return indices(loader), indices(loader), torch.rand(()).item()

    assert script(fs.DataLoader) == script(stock.DataLoader)


@pytest.mark.filterwarnings("ignore:.*cannot be exact")
def test_a_seeded_script_resumes_its_random_sampler(dataset):
    def make():
        torch.manual_seed(0)
        return fs.DataLoader(dataset, 10, sampler=stock.RandomSampler(dataset))

    first = indices(loader := make(), 2)
    (resumed := make()).load_state_dict(loader.state_dict())
    assert first + indices(resumed) == indices(make())


def test_a_given_seed_or_a_resumed_pass_leaves_the_rng_alone(dataset):
    loader, resumed = (fs.DataLoader(dataset, 10, True) for _ in range(2))
    indices(loader, 2)
    before = torch.get_rng_state()
    resumed.load_state_dict(loader.state_dict())
    indices(resumed)
    indices(fs.DataLoader(dataset, 10, True, seed=1))
    assert torch.equal(before, torch.get_rng_state())


def test_ranks_agree_whatever_their_rng_and_generator(dataset):
    seen = []
    for rank in range(2):
        generator = torch.manual_seed(42 + rank)
        seen += indices(fs.DataLoader(dataset, 5, True, generator=generator, rank=rank, world_size=2))
    assert sorted(flat(seen)) == list(range(50))


def test_default_seeds_are_exact_as_doubles(dataset):
    seeds = {fs.DataLoader(dataset, 10, True).state_dict()["seed"] for _ in range(20)}
    assert len(seeds) == 20
    assert max(seeds) < 2**53


@pytest.mark.parametrize("workers", [0, 2])
def test_iterable_datasets_draw_their_default_seed_too(dataset, workers):
    def script(seed):
        loaders = [
            stock.DataLoader(fs.IterableDataset(dataset, 10, shuffle=True), None, num_workers=workers)
            for _ in range(2)
        ]
        torch.manual_seed(seed)
        return [flat(indices(loader)) for loader in loaders]

    first, second = script(1)
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second
    assert script(1) == [first, second]


class Noisy(stock.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.tensor([torch.rand(()).item(), random.random(), np.random.random()])


def draws(loader, steps=None):
    return [batch.flatten().tolist() for batch in itertools.islice(loader, steps)]


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_draws_follow_the_state_with_any_number_of_workers(persistent):
    def make(workers):
        return fs.DataLoader(Noisy(), 2, True, num_workers=workers, persistent_workers=persistent)

    loader, resumed = make(2), make(1)
    first, batches = draws(loader), iter(loader)
    draws(batches, 1)
    resumed.load_state_dict(loader.state_dict())
    rest = draws(batches)
    assert draws(resumed) == rest
    assert len(set(flat([first, rest]))) == len(flat([first, rest]))


def test_ranks_workers_draw_differently_and_follow_the_scripts_seed():
    def run(seed, rank):
        torch.manual_seed(seed)
        return draws(fs.DataLoader(Noisy(), 4, True, num_workers=1, rank=rank, world_size=2))

    assert run(0, 1) != run(0, 0) == run(0, 0) != run(1, 0)


def seed_all(worker):
    torch.manual_seed(worker), random.seed(worker), np.random.seed(worker)


def generators():
    return str([torch.get_rng_state().tolist(), random.getstate(), np.random.get_state(legacy=False)])


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "worker_init_fn": seed_all}])
def test_draws_resume_without_workers_and_with_a_worker_init_fn(options):
    loader, resumed = (fs.DataLoader(Noisy(), 2, True, seed=1, **options) for _ in range(2))
    first, batches = draws(loader), iter(loader)
    assert first == draws(fs.DataLoader(Noisy(), 2, True, seed=1, num_workers=1))
    draws(batches, 1)
    resumed.load_state_dict(loader.state_dict())
    rest = draws(batches)
    seed_all(7)
    assert draws(resumed) == rest
    assert len(set(flat([first, rest]))) == len(flat([first, rest]))


@pytest.mark.parametrize("options", [{}, {"map": lambda sample, _: sample + np.random.randn()}])
@pytest.mark.parametrize("kind", [np.random.MT19937, np.random.PCG64])
def test_fetching_leaves_the_loops_generators_alone(options, kind):
    usual = np.random.get_bit_generator()
    np.random.set_bit_generator(kind(1))
    try:
        batches = iter(fs.DataLoader(Noisy(), 1, **options))
        next(batches)
        for normals in (0, 1, 0, 1, 0, 2, 0):  # An odd one leaves another in store.
            np.random.randn(normals), random.gauss(0, 1)
            before = generators()
            next(batches)
            assert generators() == before
    finally:
        np.random.set_bit_generator(usual)


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "worker_init_fn": seed_all}])
def test_ranks_with_a_sampler_draw_differently(options):
    def run(rank):
        return draws(fs.DataLoader(Noisy(), 4, sampler=range(8), seed=1, rank=rank, world_size=2, **options))

    assert run(0) == run(0) != run(1)
