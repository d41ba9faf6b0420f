"""Hugging Face's Trainer, Ignite, torchdata and Ray Train's wrapper on two real ranks, in one job."""

from importlib.util import find_spec

import pytest

from launching import JOBS, SAMPLES, assert_one_epoch, run_job, samples_in, torchrun
from shards import flat, run_script

NEEDED = ("accelerate", "ignite", "ray", "torchdata", "transformers")
pytestmark = pytest.mark.skipif(not all(map(find_spec, NEEDED)), reason=f"needs {', '.join(NEEDED)}")


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "RAY_USAGE_STATS_ENABLED": "0"}
    reports = run_job(tmp_path_factory.mktemp("job"), [*torchrun(), JOBS / "library_ranks.py"], **offline)
    assert len(reports) == 2
    return reports


@pytest.mark.parametrize("case", ["torchs", "shuffled", "sampled", "alone", "swapped"])
def test_the_trainer_resumes_in_mid_epoch(reports, case):
    for report in reports:
        run = report["trainer"][case]
        assert len(run["unbroken"]) == 14
        assert run["unbroken"][:7] != run["unbroken"][7:]
        assert run["resumed"] == run["unbroken"][10:]
        assert "augment" not in run["warnings"]


def test_the_trainer_sees_each_sample_once_and_a_sampler_as_with_torchs_loader(reports):
    assert_one_epoch([report["trainer"]["shuffled"]["unbroken"][7:] for report in reports])
    for report in reports:
        assert report["trainer"]["sampled"]["unbroken"] == report["trainer"]["torchs"]["unbroken"]


def test_the_trainers_resume_says_if_it_loses_the_augmentation(reports):
    for report in reports:
        run = report["trainer"]["augmented"]
        assert samples_in(run["resumed"]) == samples_in(run["unbroken"][10:])
        assert "does not augment" in run["warnings"]


@pytest.mark.parametrize("case", ["torchs", "ours", "alone"])
def test_ignite_reshuffles_and_resumes(reports, case):
    runs = [report["ignite"][case] for report in reports]
    for epoch in range(3):
        assert_one_epoch([run["epochs"][epoch] for run in (runs if case == "ours" else runs[:1])])
    for run in runs:
        first, second, third = run["epochs"]
        assert len({str(samples_in(batches[:1])) for batches in (first, second, third)}) == 3
        assert run["resumed"] == second[3:] + third


@pytest.mark.parametrize("workers", [0, 2])
def test_torchdata_resumes_our_iterable_dataset(reports, workers):
    runs = [report["torchdata"][workers // 2] for report in reports]
    assert sorted(flat([run["epochs"][1] for run in runs])) == list(range(SAMPLES))
    for run in runs:
        first, second, third = run["epochs"]
        assert first != second != third
        assert run["resumed"] == [[second, third], [second[3:], third]]


def test_rays_wrapper_saves_what_the_loop_has_received(reports):
    assert sorted(flat([report["ray"]["ours"] for report in reports])) == list(range(SAMPLES))
    for report in reports:
        assert len(report["ray"]["ours"]) == len(report["ray"]["torchs"])
        assert "add_dist_sampler=False" in report["ray"]["sampled"]


def test_the_global_swap_serves_libraries_that_build_or_subclass_a_loader():
    code = """
        import torch, fastshard as fs
        torch.utils.data.DataLoader = fs.DataLoader
        from accelerate import Accelerator
        from torchdata.stateful_dataloader import StatefulDataLoader

        class Counting(torch.utils.data.IterableDataset):
            def __iter__(self):
                return iter(range(6))

        for loader in (
            torch.utils.data.DataLoader(range(6), 2, num_workers=1),
            Accelerator(cpu=True).prepare(torch.utils.data.DataLoader(Counting(), 2)),
            Accelerator(cpu=True).prepare(torch.utils.data.DataLoader(range(6), 2, sampler=range(6))),
            StatefulDataLoader(range(6), 2),
        ):
            assert isinstance(loader, fs.DataLoader)
            assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3], [4, 5]]
        assert len(loader) == 3
    """
    run_script(code)
