"""Accelerate on two real ranks. An epoch has seven steps."""

from importlib.util import find_spec

import pytest

from launching import JOBS, SAMPLES, assert_one_epoch, run_job, samples_in, torchrun
from shards import flat

pytestmark = pytest.mark.skipif(not find_spec("accelerate"), reason="needs accelerate")


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    reports = run_job(tmp_path_factory.mktemp("job"), [*torchrun(), JOBS / "accelerate_ranks.py"])
    assert len(reports) == 2
    return reports


def test_prepare_keeps_the_loader(reports):
    for epoch in range(3):
        assert_one_epoch([report["epochs"][epoch] for report in reports])
    for report in reports:
        assert report["epochs"] == report["plain"]
        assert len({tuple(samples_in(batches)) for batches in report["epochs"]}) == 3


def test_accumulation_is_flushed_at_the_end_of_each_epoch(reports):
    for report in reports:
        assert report["synced"] == [False, False, True, False, False, True, True] * 3
        assert not report["in_a_loader_after_break"]


def test_load_state_resumes_in_mid_epoch(reports):
    for report in reports:
        assert report["resumed"] == [report["epochs"][1][3:], report["epochs"][2]]


def test_gather_for_metrics_drops_the_padding(reports):
    for report in reports:
        assert [samples_in(batches) for batches in report["gathered"]] == [list(range(SAMPLES))] * 3


def test_skip_first_batches_keeps_the_order_and_warns(reports):
    for report in reports:
        assert samples_in(report["skipped"]["batches"]) == samples_in(report["plain"][0][2:])
        assert any("does not augment" in warning for warning in report["skipped"]["warnings"])


def test_skip_first_batches_after_load_state_skips_once(reports):
    for report in reports:
        rest, following = report["skipped_after_load"]
        assert samples_in(rest) == samples_in(report["epochs"][1][3:])
        assert following == report["epochs"][2]


@pytest.mark.parametrize(
    "case", ["random", "weighted", "batch sampler", "lists", "other dataset", "iterable"]
)
def test_samplers_and_iterables_are_shared_out_as_with_torchs_loader(reports, case):
    assert reports[0]["ours"][case][0] != reports[1]["ours"][case][0]
    for report in reports:
        assert report["ours"][case] == report["torchs"][case]


def test_a_distributed_sampler_is_not_shared_out_again(reports):
    assert set(flat([report["shared_by_hand"] for report in reports])) == set(range(SAMPLES))


@pytest.mark.parametrize("workers", [0, 1])
def test_our_iterable_dataset_is_sharded_once(reports, workers):
    lengths, firsts, seconds = zip(*(report["our_iterable"][workers] for report in reports))
    assert lengths == (8, 8)
    assert sorted(flat(firsts)) == sorted(flat(seconds)) == list(range(64))
    assert firsts != seconds


def test_a_scheduler_sized_before_prepare_and_an_uneven_end_are_warned_of(reports):
    for report in reports:
        early, late = report["schedulers"]
        assert "2 times too fast" in early
        assert "scheduler" not in late
        assert "tail='pad'" in report["uneven"]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("sharded_iterable", "Give it world_size=1"),
        ("split_batches", "divide batch_size by 2"),
        ("no_gradient_state_hook", "lacks GradientState._add_dataloader"),
        ("no_prepared_hook", "would shard its samples a second time"),
    ],
)
def test_what_cannot_work_is_refused(reports, case, message):
    assert all(message in report["errors"][case] for report in reports)
