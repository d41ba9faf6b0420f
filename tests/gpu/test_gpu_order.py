"""Streams, memory and failures of a loader with device_memory."""

import gc
import itertools
import os
import pickle

import numpy as np
import pytest
import torch

import fastshard as fs
from fastshard._system import cuda
from gpus import assert_same_bits, compare, needs_fake
from shards import pictures, run_script, save

OPTIONS = {"shuffle": True, "seed": 0, "augment": "d4"}
VALUES = pictures(200, (2, 16, 16))


@pytest.fixture(params=["resident", "streamed"])
def dataset(request, tmp_path):
    source = save(tmp_path, VALUES, [150, 50]) if request.param == "resident" else VALUES
    return fs.Dataset(source, (fs.Field(mean=1, std=2), fs.Index()))


def on_host(dataset, epochs=1, **options):
    loader = fs.DataLoader(dataset, 8, **{**OPTIONS, **options})
    return [batch for _ in range(epochs) for batch in loader]


@pytest.mark.parametrize("threads", [0, 2])
def test_a_loop_that_never_synchronises_gets_every_batch(either_gpu, dataset, threads):
    loader = either_gpu.loader(dataset, 8, num_workers=threads, **OPTIONS)
    seen = [[either_gpu.copy_late(x), index] for _ in range(3) for x, index in loader]
    assert_same_bits(either_gpu.fetch(seen), on_host(dataset, 3))


def test_each_batch_is_ordered_on_the_stream_that_asked_for_it(either_gpu, dataset):
    gpu, warping = either_gpu, {"augment": fs.Augment(rotate=30)}  # Which needs the scratch memory.
    streams, seen = [gpu.new_stream() for _ in range(3)], []
    batches = iter(gpu.loader(dataset, 8, **{**OPTIONS, **warping}))
    for step in range(25):
        with gpu.using(streams[step % 3]):
            seen.append(next(batches))
    for step, expected in reversed(list(enumerate(on_host(dataset, **warping)))):
        with gpu.using(streams[step % 3]):
            assert_same_bits(gpu.fetch(seen[step]), expected)


@needs_fake
def test_the_fake_shows_a_missing_event(either_gpu):
    """Or else the tests above would prove nothing. All these parcels are alike but for their values."""
    batches = iter(either_gpu.loader(fs.Dataset(VALUES), 8, num_workers=0))
    seen = either_gpu.fetch([next(batches), next(batches)])
    either_gpu.set("ignore waits")
    assert not np.array_equal(torch.cat(either_gpu.fetch([*seen, *batches])), VALUES)


@needs_fake
def test_the_host_stays_a_few_batches_ahead(either_gpu, dataset):
    loader, queued = either_gpu.loader(dataset, 8, **OPTIONS), []
    for _ in itertools.chain(loader, loader):
        queued.append(either_gpu.count("queued"))
    assert 0 < max(queued[30:]) <= 2 * (loader.stats().queue_capacity + 5)  # Two launches make a batch.


def test_two_passes_at_once_and_one_that_is_left(either_gpu, dataset):
    loader = either_gpu.loader(dataset, 8, sampler=range(200), augment="d4", seed=0)
    loader.set_epoch(0)
    expected = on_host(dataset, shuffle=False, sampler=range(200))
    assert_same_bits(either_gpu.fetch(list(itertools.islice(loader, 2))), expected[:2])
    first, second = zip(*zip(loader, loader))
    assert_same_bits(either_gpu.fetch([first, second]), [expected, expected])


def test_batches_of_a_sampler_may_grow_within_the_cap(either_gpu, dataset):
    batches = [[1, 2], [], [3], list(range(150)), [5, 5], list(range(200))]
    compare(either_gpu, dataset, 1, batch_sampler=batches, shuffle=False)
    with pytest.raises(ValueError, match=r"Batches of 2000 need .* device_memory is 2\.0 MiB"):
        list(either_gpu.loader(dataset, batch_sampler=[[1], [0] * 2000], device_memory="2MiB"))


def test_single_samples_repeats_and_a_resume(gpu, dataset):
    compare(gpu, torch.utils.data.Subset(dataset, range(7)), None, augment="d4")
    compare(gpu, dataset, 64, tail="pad", rank=1, world_size=2, block_size=64)
    loader = gpu.loader(dataset, 8, **OPTIONS)
    list(itertools.islice(loader, 9))
    for resumed in (pickle.loads(pickle.dumps(loader)), fs.DataLoader(dataset, 8, **OPTIONS)):
        resumed.load_state_dict(loader.state_dict())
        assert_same_bits(gpu.fetch(list(resumed)), on_host(dataset)[9:])
        assert (resumed.stats().sent_bytes > 0) == (resumed.device_memory == "1GiB")


@pytest.mark.parametrize("cap", [1 << 20, 3 << 20, 9 << 20, 1 << 30])
def test_device_memory_is_a_hard_cap_and_close_frees_it(gpu, tmp_path, cap):
    dataset = fs.Dataset(save(tmp_path, pictures(1000, (2, 32, 32))), fs.Field(mean=1, std=2))
    gpu.start_measuring()
    loader = gpu.loader(dataset, 8, device_memory=cap, **OPTIONS)
    for _ in itertools.chain(loader, loader):
        pass
    del _
    assert min(cap // 4, 8_192_000) <= loader.stats().resident_bytes <= gpu.bytes_now_and_at_most()[1] <= cap
    loader.close()
    assert gpu.bytes_now_and_at_most()[0] == 0
    with pytest.raises(ValueError, match=r"Batches of 800 need .* Raise it, or make smaller batches"):
        gpu.loader(dataset, 800, device_memory="9MiB")


@needs_fake
@pytest.mark.parametrize("options", [{"shuffle": True}, {"sampler": range(200)}])
def test_pinned_memory_counts_and_nothing_is_left(gpu, dataset, options):
    gc.collect()
    before = [gpu.count(name) for name in ("pinned", "events", "streams")]
    loader = gpu.loader(dataset, 8, memory="400KiB", **options)
    for _ in itertools.chain(loader, loader):
        pass
    assert 0 < gpu.count("most pinned") - before[0] <= loader.stats().peak_memory_bytes <= 400 << 10
    assert gpu.count("threads") == 1
    del loader
    assert [gpu.count(name) for name in ("pinned", "events", "streams")] == before


@needs_fake
def test_it_runs_beside_a_capture_and_refuses_to_be_captured(gpu, dataset):
    other = gpu.new_stream()
    gpu.capture(other, True)
    try:
        batches = iter(compare(gpu, dataset))
        with gpu.using(other), pytest.raises(RuntimeError, match="captures a CUDA graph"):
            next(batches)
    finally:
        gpu.capture(other, False)


@needs_fake
@pytest.mark.parametrize("fault", ["flip", "skip kernels"])
def test_a_gpu_that_differs_is_found_out(gpu, dataset, fault):
    gpu.set(fault)
    with pytest.raises(RuntimeError, match="made different batches: element 0 of field 0 in step 0"):
        next(iter(gpu.loader(dataset, 8)))


@needs_fake
def test_a_recipe_that_comes_late_and_resident_data_are_proven_too(gpu, tmp_path):
    def fails_at(dataset, **options):
        gpu.set("flip", 0)
        batches = enumerate(gpu.loader(dataset, 1, num_workers=0, seed=0, **options))
        next(batches)
        gpu.set("flip")
        steps = []
        with pytest.raises(RuntimeError, match="made different batches"):
            steps.extend(step for step, _ in batches)
        return len(steps) + 1

    assert fails_at(fs.Dataset(VALUES), augment=fs.Augment(rotate=fs.Range(10, 20, chance=0.05))) > 1
    assert fails_at(fs.Dataset(save(tmp_path, VALUES[:, :, :4]))) == 1


@needs_fake
@pytest.mark.parametrize("function", ["cuMemHostAlloc", "cuMemcpyHtoDAsync_v2", "cuLaunchKernel"])
def test_a_failure_of_the_driver_is_an_error_and_loses_no_batch(gpu, dataset, function):
    batches = iter(gpu.loader(dataset, 8, **OPTIONS))
    seen = [] if function == "cuMemHostAlloc" else [next(batches)]
    gpu.set(function, 2)
    with pytest.raises(RuntimeError, match=r"GPU 0 could not .* \(CUDA error 2\)"):
        next(batches)
    gpu.set(function, 0)
    assert_same_bits(gpu.fetch([*seen, *batches]), on_host(dataset))


@needs_fake
def test_a_forked_child_never_calls_the_driver(gpu, dataset):
    """The fake ends a process that does."""
    loader = gpu.loader(dataset, 8, **OPTIONS)
    batches = iter(loader)
    seen = [next(batches)]
    if (child := os.fork()) == 0:
        try:
            with pytest.raises(RuntimeError, match="forked process cannot use the GPU"):
                next(iter(loader))
            del batches, loader
            gc.collect()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert_same_bits(gpu.fetch([*seen, *batches]), on_host(dataset))


def test_a_signal_handler_may_close_it_while_it_allocates(gpu, dataset, monkeypatch):
    loader, empty = gpu.loader(dataset, 8, **OPTIONS), cuda.empty

    def interrupted(shape, dtype, device):
        if dtype == torch.uint8:
            loader.close()
        return empty(shape, dtype, device)

    with monkeypatch.context() as patch:
        patch.setattr(cuda, "empty", interrupted)
        assert_same_bits(gpu.fetch(next(iter(loader))), on_host(dataset)[0])


def test_the_driver_is_opened_only_by_the_first_pass():
    run_script("""
        import ctypes, numpy as np, pytest, fastshard as fs
        from fastshard._system import cuda
        cuda.check_device = lambda device: None
        mapped = lambda: "libcuda.so" in open("/proc/self/maps").read()
        before = mapped()
        loader = fs.DataLoader(fs.Dataset(np.zeros((4, 3))), device="cuda:0", device_memory="1GiB")
        assert mapped() == before
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:
            with pytest.raises(RuntimeError, match="driver cannot be opened.*leave device_memory out"):
                next(iter(loader))
    """)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"map": lambda sample, rng: sample}, "map cannot be used with device_memory"),
        ({"transform": list}, "transform cannot be used with device_memory"),
        ({"collate_fn": list}, "collate_fn cannot be used with device_memory"),
        ({"device_memory": "plenty"}, "device_memory must be a positive size"),
        ({"dataset": [1, 2]}, "device_memory cannot be used with this dataset"),
        ({"device": None}, "needs device='cuda'"),
        ({"device": "cpu"}, "needs device='cuda'"),
    ],
)
def test_what_cannot_work_is_refused(gpu, options, reason):
    with pytest.raises(ValueError, match=reason):
        fs.DataLoader(
            **{"dataset": fs.Dataset(np.zeros(4)), "device": "cuda", "device_memory": "1GiB", **options}
        )


def test_it_may_be_assigned_between_passes_and_explains_itself(gpu, dataset):
    loader = gpu.loader(dataset, 8, **OPTIONS)
    first = list(loader)
    loader.device_memory = "64MiB"
    assert_same_bits(gpu.fetch([*first, *loader]), on_host(dataset, 2))
    assert "device_memory allows 64.0 MiB" in loader.explain()
    assert "never run on real hardware" in loader.explain()
    assert "resident" in str(loader.stats())
