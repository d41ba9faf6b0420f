"""Lightning's Trainer and Fabric on two real ranks. An epoch has seven steps."""

import sys
from importlib.util import find_spec

import pytest

from launching import JOBS, SAMPLES, assert_one_epoch, run_job, samples_in
from shards import flat

pytestmark = pytest.mark.skipif(not find_spec("lightning"), reason="needs lightning")


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    reports = run_job(tmp_path_factory.mktemp("job"), [sys.executable, JOBS / "lightning_ranks.py"])
    assert len(reports) == 2
    return reports


def test_fit_sees_each_sample_once_in_a_new_order_each_epoch(reports):
    for epoch in "012":
        assert_one_epoch([report["fit"]["epochs"][epoch] for report in reports])
    for report in reports:
        assert list(report["fit"]["epochs"].values()) == report["plain"]
        assert len({tuple(samples_in(batches)) for batches in report["plain"]}) == 3


@pytest.mark.parametrize(
    ("checkpoint", "steps_done"),
    [("step=3", 3), ("step=10", 10), ("step=14", 14), ("epoch=1", 14), ("hooks", 10)],
)
def test_a_resumed_fit_equals_the_unbroken_one(reports, checkpoint, steps_done):
    def steps(run):
        return [(epoch, batch) for epoch, batches in run["epochs"].items() for batch in batches]

    for report in reports:
        assert steps(report[checkpoint]) == steps(report["fit"])[steps_done:]
        assert report[checkpoint]["weights"] == report["fit"]["weights"]


def test_validation_counts_each_sample_once(reports):
    assert_one_epoch([report["validate"] for report in reports])
    assert_one_epoch([report["fit"]["validated"] for report in reports])


@pytest.mark.parametrize("case", ["predict", "predict_hooks", "predict_drop_last"])
def test_predict_covers_each_sample_once(reports, case):
    assert_one_epoch([report[case] for report in reports])
    assert all(report[case] == report["in_order"] for report in reports)


def test_a_prediction_writer_is_told_the_right_indices(reports):
    for report in reports:
        assert report["predict_indices"] == [
            [pixels[0] // 16 for pixels in batch] for batch in report["predict"]
        ]
    assert sum(len(batch) for report in reports for batch in report["predict_indices"]) == SAMPLES


def test_fabric_trains_and_resumes(reports):
    for report in reports:
        assert report["fabric"] == report["plain"]
        assert report["fabric_resumed"] == [report["plain"][1][3:], report["plain"][2]]


def test_a_cycled_loader_has_a_new_order_in_each_cycle(reports):
    cycles = []
    for epoch in "01":
        for first in (0, 2, 4):
            steps = [report["cycled"]["0"][epoch][first : first + 2] for report in reports]
            cycles.append(tuple(flat([short for rank in steps for _, short in rank])))
    assert all(sorted(cycle) == list(range(16)) for cycle in cycles)
    assert len(set(cycles)) == 6


@pytest.mark.parametrize("case", ["cycled", "sampled", "unsized"])
def test_cycled_loaders_samplers_and_iterables_resume_as_the_unbroken_fit(reports, case):
    for report in reports:
        steps = {
            done: [step for epoch in run.values() for step in epoch] for done, run in report[case].items()
        }
        assert len(steps["0"]) == (10 if case == "unsized" else 14)
        assert steps == {done: steps["0"][int(done) :] for done in steps}


def test_overfit_batches_under_block_shuffle_are_torchs(reports):
    assert all(report["overfit"] == report["torch overfit"] for report in reports)


def test_a_finished_epochs_checkpoint_goes_on_with_more_data(reports):
    assert sorted(flat([report["grown"]["2"] for report in reports])) == list(range(SAMPLES))


def test_a_tensor_parallel_group_gets_the_same_batches(reports):
    if "tensor_parallel" not in reports[0]:
        pytest.skip("needs torch 2.4")
    first, second = (report["tensor_parallel"] for report in reports)
    assert first == second
    for ours, torchs in zip(first["ours"], first["torchs"]):
        assert len(ours) == len(torchs)
        assert sorted(flat(ours)) == sorted(flat(torchs)) == list(range(SAMPLES))
