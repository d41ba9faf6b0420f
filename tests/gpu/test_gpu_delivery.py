"""Each way to a real GPU, beside what training does with one."""

import threading

import numpy as np
import pytest
import torch

import fastshard as fs
from gpus import needs_real
from shards import save

pytestmark = needs_real
WAYS = {
    "pinned": {"pin_memory": True},
    "copied": {"device": "cuda"},
    "made there": {"device": "cuda", "device_memory": "1GiB"},
}


@pytest.fixture(params=WAYS)
def way(request):
    return WAYS[request.param]


def scenes(folder, rows):
    values = np.random.default_rng(0).random((rows, 4, 64, 64), np.float32)
    return fs.Dataset(save(folder, values), (fs.Field(mean=0.5, std=0.3), fs.Index()))


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_slow_stream_gets_the_hosts_bits(tmp_path, way, own_stream):
    dataset, options = scenes(tmp_path, 1500), {"shuffle": True, "seed": 1, "augment": "d4"}
    loader, host, seen = (
        fs.DataLoader(dataset, 64, **options, **way),
        fs.DataLoader(dataset, 64, **options),
        [],
    )
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for _ in range(2):
            for x, _ in loader:
                torch.cuda._sleep(3_000_000)
                seen.append(x.to("cuda", non_blocking=True).clone())
        assert torch.equal(torch.cat(seen).cpu(), torch.cat([x for _ in range(2) for x, _ in host]))


def test_a_graph_is_captured_and_replayed_beside_it(tmp_path, way):
    batches = iter(fs.DataLoader(scenes(tmp_path, 640), 64, shuffle=True, **way))
    given, graph = next(batches)[0].cuda().clone(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = given * 2
        threading.Event().wait(0.3)  # The loader's threads go on.
    for x, _ in batches:
        given.copy_(x, non_blocking=True)
        graph.replay()
        assert torch.equal(doubled, x.cuda() * 2)


@pytest.mark.parametrize("device_memory", [None, "1GiB"])
def test_a_loop_that_never_synchronises_holds_a_few_batches(tmp_path, device_memory):
    loader = fs.DataLoader(scenes(tmp_path, 4096), 512, device="cuda", device_memory=device_memory)
    total = torch.zeros((), device="cuda")
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    for _ in range(10):
        for x, _ in loader:
            torch.cuda._sleep(30_000_000)
            total += x.sum()
    assert torch.cuda.max_memory_reserved() - before <= (1 << 30 if device_memory else 8 * x.nbytes)


def test_it_trains_under_nccl(tmp_path, way):
    torch.distributed.init_process_group("nccl", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        loader, rows = fs.DataLoader(scenes(tmp_path, 300), 32, shuffle=True, **way), []
        loader.check_ranks()
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Conv2d(4, 4, 3).cuda())
        for x, index in loader:
            model(x.cuda()).mean().backward()
            rows += index.tolist()
    finally:
        torch.distributed.destroy_process_group()
    assert sorted(rows) == list(range(300))


def test_lightning_takes_it(tmp_path, way):
    lightning, rows = pytest.importorskip("lightning"), []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Conv2d(4, 1, 3)

        def training_step(self, batch, _):
            rows.extend(batch[1].tolist())
            return self.layer(batch[0]).mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    trainer = lightning.Trainer(accelerator="gpu", devices=1, max_epochs=2, barebones=True)
    trainer.fit(Model(), fs.DataLoader(scenes(tmp_path, 300), 32, shuffle=True, **way))
    assert sorted(rows) == sorted(2 * list(range(300)))


def test_accelerate_takes_it(tmp_path, way):
    accelerator = pytest.importorskip("accelerate").Accelerator()
    loader = accelerator.prepare(fs.DataLoader(scenes(tmp_path, 300), 32, shuffle=True, **way))
    rows = torch.cat([index for _, index in loader])
    assert rows.is_cuda
    assert sorted(rows.tolist()) == list(range(300))


def test_workers_that_are_forked_after_cuda_has_started():
    x = torch.arange(200.0, device="cuda").reshape(100, 2)
    loader = fs.DataLoader(torch.utils.data.TensorDataset(x.cpu()), 10, num_workers=2, device="cuda")
    assert torch.equal(torch.cat([batch for (batch,) in loader]), x)


def test_stitch_returns_the_scene_there():
    scene = np.random.default_rng(0).random((1, 2, 300, 400), np.float32)
    tiles = fs.Dataset(scene, patches=fs.Tiles(128, stride=96))
    ((_, whole),) = fs.stitch(lambda x: x * 2, tiles, 8, device="cuda")
    assert whole.is_cuda
    np.testing.assert_allclose(whole.cpu(), scene[0] * 2, atol=1e-5)
