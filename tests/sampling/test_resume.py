import itertools
import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import Subset

import fastshard as fs
from fastshard import _native
from fastshard._data.native_data import find_native
from shards import assert_same, flat, indices, numbered, pictures, ranks, save


@pytest.fixture
def dataset(tmp_path):
    return fs.Dataset(save(tmp_path, pictures(45), [20, 25]), (fs.Field(), fs.Index()))


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


@pytest.mark.parametrize("block_size", [None, 16])
@pytest.mark.parametrize("kind", ["mmap", "pread", "foreign"])
def test_resuming_at_any_step_equals_the_unbroken_run(tmp_path, kind, block_size):
    data = fs.Dataset(save(tmp_path, pictures(45), [20, 25]), io="mmap" if kind == "foreign" else kind)
    options = {"augment": "d4"}
    if kind == "foreign":
        data, options = list(data), {}

    def make():
        return fs.DataLoader(data, 4, True, block_size=block_size, rank=1, world_size=2, **options)

    unbroken = make()
    first, second = list(unbroken), list(unbroken)
    for step in range(len(first) + 1):
        broken, resumed = make(), make()
        batches = iter(broken)
        list(itertools.islice(batches, step))
        resumed.load_state_dict(saved(broken))
        assert saved(resumed) == saved(broken)
        assert len(resumed) == len(first)
        assert_same(list(resumed), first[step:])
        assert_same(list(resumed), second)


@pytest.mark.parametrize("saved_inside", [True, False])
def test_the_usual_loop_resumes_at_an_epochs_end(dataset, saved_inside):
    def train(state=None):
        loader, log, states = fs.DataLoader(dataset, 20, True, seed=0), [], []
        if state:
            loader.load_state_dict(state)
        for epoch in range(loader.epoch, 3):
            loader.set_epoch(epoch)
            for _, numbers in loader:
                log.append(numbers.tolist())
                states += [(len(log), saved(loader))] * saved_inside
            log.append(f"end of {epoch}")
            states += [(len(log), saved(loader))] * (not saved_inside)
        return log, states

    log, states = train()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for done, state in states:
            assert train(state)[0] == log[done:]


@pytest.mark.parametrize("sets_epoch", [False, True])
def test_a_loop_that_took_the_last_batch_and_no_more_has_ended(dataset, sets_epoch):
    loader, resumed = (fs.DataLoader(dataset, 20, True) for _ in range(2))
    if sets_epoch:
        loader.set_epoch(0)
    indices(loader, len(loader))
    resumed.load_state_dict(saved(loader))
    loader.set_epoch(1)
    assert (resumed.epoch, indices(resumed)) == (1, indices(loader))


def test_a_loop_that_stops_early_on_purpose_saves_the_next_epoch_by_setting_it(dataset):
    loader, resumed = (fs.DataLoader(dataset, 5, True) for _ in range(2))
    indices(loader, 2)
    loader.set_epoch(1)
    resumed.load_state_dict(saved(loader))
    assert (resumed.epoch, indices(resumed)) == (1, indices(loader))


@pytest.mark.parametrize("steps", [2, 3, 4])
def test_only_a_finished_epochs_state_goes_on_with_more_data(tmp_path, steps):
    loader = fs.DataLoader(numbered(tmp_path / "old", [30]), 10, True)
    grown, again = (fs.DataLoader(numbered(tmp_path / "new", [30, 20]), 10, True) for _ in range(2))
    batches = iter(loader)
    indices(batches, steps)
    if steps == 2:
        with pytest.raises(ValueError, match=r"samples is 30 in the state and 50 here.*end of an epoch"):
            grown.load_state_dict(saved(loader))
        return
    with pytest.warns(UserWarning, match="data has changed"):
        grown.load_state_dict(saved(loader))
    again.load_state_dict(saved(grown))
    assert sorted(flat([indices(again) for _ in range(again.epoch, 2)])) == list(range(50))


def test_a_large_subset_takes_the_fingerprint_that_0_1_0_gave_it(tmp_path):
    data = Subset(fs.Dataset(save(tmp_path, np.zeros(2**20 + 9, np.uint8))), range(1, 2**20 + 5))
    loader = fs.DataLoader(data, 5)
    old = f"{find_native(data).collection.full_fingerprint():016x}"
    assert old != saved(loader)["data"]
    loader.load_state_dict({**saved(loader), "data": old, "history": [[1, 5, "exact", 2]]})
    assert saved(loader)["history"] == [[1, 5, "exact", 2]]


batchings = st.tuples(
    st.integers(1, 6), st.integers(1, 9), st.sampled_from(["exact", "pad"]), st.integers(0, 6)
)


@pytest.mark.filterwarnings("ignore:.*samples repeat")
@settings(max_examples=100)
@given(st.integers(1, 400), st.sampled_from([None, 0, 5, 130]), st.lists(batchings, min_size=2, max_size=4))
def test_chained_resumes_see_each_sample_once(tmp_path_factory, total, block_size, chain):
    dataset = numbered(tmp_path_factory.mktemp("shards"), [total])
    seen, state = [], None
    for link, (world, batch, tail, steps) in enumerate(chain):
        loaders = ranks(
            dataset,
            world,
            batch_size=batch,
            tail=tail,
            shuffle=block_size != 0,
            block_size=block_size or None,
        )
        passes = []
        for loader in loaders:
            if state:
                loader.load_state_dict(state)
            loader.set_epoch(0)
            passes.append(indices(loader, None if link == len(chain) - 1 else steps))
        assert len({len(batches) for batches in passes}) == 1
        state = saved(loaders[0])
        assert all(saved(loader) == state for loader in loaders)
        seen += [number for number in flat(passes) if number >= 0]
    assert sorted(seen) == list(range(total))


@pytest.mark.parametrize("block_size", [None, 256])
def test_other_world_sizes_keep_the_augmentation(tmp_path, block_size):
    dataset = fs.Dataset(save(tmp_path, pictures(2000, (1, 2, 2))), (fs.Field(), fs.Index()), io="pread")
    options = {"shuffle": True, "block_size": block_size, "augment": "d4", "seed": 2}
    seen, state = [], None
    for world, batch, steps, tail in [
        (8, 5, 9, "drop"),
        (6, 11, 4, "exact"),
        (16, 3, 7, "drop"),
        (3, 17, None, "exact"),
    ]:
        for loader in ranks(dataset, world, batch_size=batch, tail=tail, **options):
            if state:
                loader.load_state_dict(state)
            seen += [(int(i), x.tolist()) for pair in itertools.islice(loader, steps) for x, i in zip(*pair)]
        state = saved(loader)
    (whole,) = fs.DataLoader(dataset, 2000, **options)
    assert sorted(seen) == sorted((int(i), x.tolist()) for x, i in zip(*whole))


def test_a_resume_leaves_untouched_blocks_in_long_runs():
    plan = _native.Plan(
        samples=10**9,
        shuffle=True,
        block_size=6400,
        world_size=3,
        batch_size=6400,
        rank=1,
        history=[(8, 100, "exact", 999)],
    )
    assert np.count_nonzero(np.diff(sorted(plan.batch(5))) > 1) <= 65


def test_set_epoch_keeps_or_discards_the_position(dataset):
    loader = fs.DataLoader(dataset, 5, True)
    loader.set_epoch(4)
    indices(loader, 2)
    state = saved(loader)
    loader.load_state_dict(state)
    loader.set_epoch(4)
    assert len(indices(loader)) == 7
    loader.load_state_dict(state)
    with pytest.warns(UserWarning, match="discards the position loaded for epoch 4"):
        loader.set_epoch(5)
    assert len(indices(loader)) == 9


def test_a_default_seed_gives_way_to_the_saved_one(dataset):
    first = fs.DataLoader(dataset, 5, True, seed=77)
    second = fs.DataLoader(dataset, 5, True)
    indices(second)
    second.load_state_dict(saved(first))
    assert indices(second) == indices(first)


def test_states_of_other_data_or_orders_are_refused(dataset, tmp_path):
    state = saved(fs.DataLoader(dataset, 5, True, seed=1))
    other = fs.Dataset(save(tmp_path / "other", -pictures(45), [20, 25]))
    for loader, message in [
        (fs.DataLoader(dataset, 5, True, seed=2), "seed is 1 in the state and 2 here"),
        (fs.DataLoader(dataset, 5, True, block_size=9), "block_size is None in the state and 9 here"),
        (fs.DataLoader(other, 5, True), f"data is '{state['data']}' in the state"),
        (fs.DataLoader(range(44), 5, True), "samples is 45 in the state and 44 here"),
    ]:
        with pytest.raises(ValueError, match=message):
            loader.load_state_dict(state)
    moved = fs.Dataset(save(tmp_path / "moved", pictures(45), [20, 25], "renamed"))
    fs.DataLoader(moved, 5, True).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 5}, "Upgrade fastshard"),
        ({"epoch": -1}, "epoch must be at least 0"),
        ({"history": [[1, 5, "exact", 10]]}, "10 steps of an epoch of 9"),
        ({"history": [[1, 5]]}, "not a fastshard loader's state"),
        ({"history": [[1, 1, "exact", 1]] * 2000}, "more than 1024"),
    ],
)
def test_damaged_states_are_refused_and_change_nothing(dataset, change, message):
    loader = fs.DataLoader(dataset, 5, True)
    state = saved(loader)
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict({**state, **change})
    assert saved(loader) == state


def test_a_given_sampler_resumes_with_a_warning(dataset):
    first, second = (fs.DataLoader(dataset, 5, sampler=range(44, 0, -1), augment="d4") for _ in range(2))
    batches = iter(first)
    next(batches)
    with pytest.warns(UserWarning, match="cannot be exact"):
        second.load_state_dict(saved(first))
    assert_same(list(second), list(batches))


GOLDEN = json.loads((Path(__file__).parents[1] / "fixtures" / "loader_states_v1.json").read_text())


@pytest.mark.parametrize("case", GOLDEN)
def test_saved_states_keep_their_meaning(tmp_path, case):
    """Pins the order, the draws and the fingerprint. A change here breaks users' checkpoints."""
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (1000, 1, 4, 4)}".ljust(117) + b"\n"
    (tmp_path / "a.npy").write_bytes(
        b"\x93NUMPY\x01\x00\x76\x00" + header + pictures(1000, (1, 4, 4)).tobytes()
    )
    augment = fs.Augment(hflip=True, vflip=True, rot90=True, crop=2)
    loader = fs.DataLoader(fs.Dataset(tmp_path), augment=augment, **case["loader"])
    loader.load_state_dict(case["state"])
    batches = [batch[:, 0, 0].int().flatten().tolist() for batch in loader]  # Two pixels tell row and draw.
    assert [len(batches), batches[0], batches[-2], batches[-1]] == case["steps_first_and_last_two"]
