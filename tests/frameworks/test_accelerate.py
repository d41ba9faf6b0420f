"""Accelerate on two real ranks. An epoch has seven steps."""

from importlib.util import find_spec

import pytest

from launching import JOBS, SAMPLES, assert_one_epoch, run_job, samples_in, torchrun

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


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("split_batches", "divide batch_size by 2"),
        ("no_gradient_state_hook", "lacks GradientState._add_dataloader"),
        ("no_prepared_hook", "would shard its samples a second time"),
    ],
)
def test_what_cannot_work_is_refused(reports, case, message):
    assert all(message in report["errors"][case] for report in reports)
