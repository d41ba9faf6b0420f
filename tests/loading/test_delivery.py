"""Pinned memory and devices: the ownership rules on the CPU, and the real thing where there is a GPU."""

import collections
import dataclasses
import threading
import weakref

import numpy as np
import pytest
import torch

import fastshard as fs
from fastshard._system import cuda
from shards import assert_same, pictures, run_script, save

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def dataset(tmp_path):
    return fs.Dataset(save(tmp_path, pictures(103, (2, 32, 32))), (fs.Field(mean=1, std=2), fs.Index()))


@pytest.fixture
def pinned(monkeypatch):
    """Ordinary tensors stand in for pinned ones. Lists what was allocated, and by which thread."""
    allocations = []

    def allocate(shape, dtype, device):
        tensor = torch.full(shape, -7, dtype=dtype)
        allocations.append((weakref.ref(tensor), threading.get_ident()))
        return tensor

    monkeypatch.setattr(cuda, "can_pin", lambda: True)
    monkeypatch.setattr(cuda, "empty_pinned", allocate)
    return allocations


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True},
        {"num_workers": 0},
        {"sampler": range(102, 0, -1)},
        {"batch_size": 1, "batch_sampler": [[1, 2], [], [3]]},
        {"batch_size": 200, "tail": "pad"},
    ],
)
def test_pinned_buffers_are_fresh_never_refilled_and_freed(dataset, pinned, options):
    options = {"batch_size": 10, "seed": 0, **options}
    loader, plain = fs.DataLoader(dataset, pin_memory=True, **options), fs.DataLoader(dataset, **options)
    held = [*loader, *loader]
    assert_same(held, [*plain, *plain])
    addresses = [tensor.data_ptr() for batch in held for tensor in batch if len(tensor)]
    assert len(set(addresses)) == len(addresses)
    assert set(addresses) <= {tensor().data_ptr() for tensor, _ in pinned if tensor() is not None}
    assert {thread for _, thread in pinned} == {threading.get_ident()}
    del held, loader
    assert [tensor() for tensor, _ in pinned] == [None] * len(pinned)


@pytest.mark.parametrize("options", [{"shuffle": True}, {"sampler": range(103)}])
def test_pinned_buffers_count_as_torch_rounds_them_up(tmp_path, pinned, options):
    dataset = fs.Dataset(save(tmp_path, pictures(103, (33, 512))))  # A batch is just over 256 KiB.
    for _ in fs.DataLoader(dataset, 4, pin_memory=True, memory="3MiB", **options):
        sizes = [tensor().untyped_storage().nbytes() for tensor, _ in pinned if tensor() is not None]
        assert 0 < sum(1 << (size - 1).bit_length() for size in sizes) <= 3 << 20


def test_the_host_waits_for_a_gpu_that_falls_behind(monkeypatch):
    events = []

    class Event:
        def __init__(self, blocking):
            self.batch = sum(what == "record" for what, _ in events)

        def record(self, stream):
            events.append(("record", self.batch))

        def synchronize(self):
            events.append(("wait", self.batch))

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "current_stream", str)
    monkeypatch.setattr(cuda, "_side_stream", str)
    copier = cuda.Copier(torch.device("cuda", 0))
    for _ in range(5):
        copier.keep_pace()
    assert events[3:] == [("record", 3), ("wait", 0), ("record", 4), ("wait", 1)]


def test_copies_run_ahead_but_only_delivered_batches_count(dataset, monkeypatch):
    events = []

    class Recorder:
        def __init__(self, device):
            pass

        def keep_pace(self):
            pass

        def start(self, tensors):
            events.append(("start", int(tensors[1][0])))
            return [tensor.clone() for tensor in tensors], int(tensors[1][0])

        def finish(self, copies, event):
            events.append(("finish", event))
            return copies

    monkeypatch.setattr(cuda, "Copier", Recorder)
    loader = fs.DataLoader(dataset, 10, device="meta")
    batches = iter(loader)
    first = next(batches)  # Small batches are made several at a time, so the second is ready too.
    assert events == [("start", 0), ("start", 10), ("finish", 0)]
    assert loader.state_dict()["history"] == [[1, 10, "exact", 1]]
    assert_same([first, *batches, *loader], 2 * list(fs.DataLoader(dataset, 10)))


@pytest.mark.parametrize("kind", ["native", "collated", "foreign"])
def test_batches_arrive_on_the_device(dataset, kind):
    collate = (lambda samples: [samples[0][0], "text"]) if kind == "collated" else None
    loader = fs.DataLoader(
        list(dataset) if kind == "foreign" else dataset, 50, collate_fn=collate, device="meta"
    )
    assert [batch[0].device.type for batch in loader] == ["meta"] * 3


def test_containers_and_objects_with_to_arrive_on_the_device(dataset):
    class Tagged(dict):
        pass

    @dataclasses.dataclass(frozen=True)
    class Record:
        x: torch.Tensor

    Pair = collections.namedtuple("Pair", "x name")

    def collate(samples):
        x = torch.stack([image for image, _ in samples])
        tagged = Tagged(x=x)
        tagged.tag = "kept"
        packed = torch.nn.utils.rnn.pack_sequence(list(x))
        return [tagged, collections.UserDict(x=x), Pair(x, "text"), Record(x), packed]

    tagged, mapping, pair, record, packed = next(
        iter(fs.DataLoader(dataset, 4, collate_fn=collate, device="meta"))
    )
    assert [type(each) for each in (tagged, mapping, pair, record)] == [
        Tagged,
        collections.UserDict,
        Pair,
        Record,
    ]
    assert all(x.is_meta for x in (tagged["x"], mapping["x"], pair.x, record.x, packed.data))
    assert (tagged.tag, pair.name, packed.batch_sizes.device.type) == ("kept", "text", "cpu")


@pytest.mark.parametrize("options", [{"pin_memory": True}, {"device": "meta"}])
def test_inference_mode_does_not_reach_the_next_pass(dataset, pinned, options):
    loader = fs.DataLoader(dataset, 10, seed=0, **options)
    with torch.inference_mode():
        for _ in loader:
            threading.Event().wait(0.01)  # Lets the loader get into the next epoch.
    assert not any(image.is_inference() for image, _ in loader)


@needs_gpu
@pytest.mark.parametrize("options", [{"pin_memory": True}, {"device": "cuda"}])
def test_held_batches_survive_non_blocking_copies(dataset, options):
    held = []
    for image, _ in fs.DataLoader(dataset, 10, **options):
        assert image.is_cuda or image.is_pinned()
        torch.cuda._sleep(5_000_000)  # Keeps the stream behind the loader.
        held.append(image.to("cuda", non_blocking=True) + 0)
    assert np.array_equal(torch.cat(held).cpu(), (pictures(103, (2, 32, 32)) - 1) / 2)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_no_context_is_made_on_another_gpu(tmp_path):
    save(tmp_path, pictures(40))
    code = """
        import sys, torch, fastshard as fs
        list(fs.DataLoader(fs.Dataset(sys.argv[1]), 4, device="cuda:1"))
        assert not torch._C._cuda_hasPrimaryContext(0)
    """
    run_script(code, tmp_path)
