"""Real jobs on uneven shards: mp.spawn, torchrun on one node and two, and mpirun."""

import re
import shutil
import subprocess
import sys

import pytest

from launching import JOBS, SAMPLES, assert_one_epoch, free_port, run_job, samples_in, torchrun


def two_nodes():
    """Two ranks on one node and one on the other."""
    job = ("--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port())
    return [[*torchrun(*job, "--node-rank", node, ranks=2 - node), JOBS / "ddp.py"] for node in (0, 1)]


# Each launch's commands, and the number of ranks on each rank's node.
LAUNCHES = {
    "spawn 2": (lambda: [[sys.executable, JOBS / "ddp.py", "spawn", 2]], [2, 2]),
    "spawn 3": (lambda: [[sys.executable, JOBS / "ddp.py", "spawn", 3]], [3, 3, 3]),
    "torchrun 2": (lambda: [[*torchrun(), JOBS / "ddp.py"]], [2, 2]),
    "torchrun 2+1": (two_nodes, [2, 2, 1]),
}


@pytest.fixture(scope="module", params=LAUNCHES)
def job(request, tmp_path_factory):
    commands, local_sizes = LAUNCHES[request.param]
    reports = run_job(tmp_path_factory.mktemp("job"), *commands())
    assert len(reports) == len(local_sizes)
    return request.param, reports


def test_ddp_trains_on_each_sample_once_an_epoch(job):
    _, reports = job
    for epoch in (0, 1):
        assert_one_epoch([report["epochs"][epoch] for report in reports])
    for report in reports:
        assert len(report["epochs"][0]) == report["length"]
        assert samples_in(report["epochs"][0]) != samples_in(report["epochs"][1])
        assert report["weights"] == reports[0]["weights"]


def test_ranks_know_their_node(job):
    name, reports = job
    assert [report["placement"]["local_size"] for report in reports] == LAUNCHES[name][1]
    for rank, report in enumerate(reports):
        assert (report["placement"]["rank"], report["placement"]["source"]) == (rank, "torch.distributed")
        assert report["source_before"] == ("torchrun" if "torchrun" in name else "no launcher")


def test_world_size_1_reads_everything_and_still_shares_the_node(job):
    name, reports = job
    assert [report["local_size_alone"] for report in reports] == LAUNCHES[name][1]
    assert all(samples_in(report["alone"]) == list(range(SAMPLES)) for report in reports)


def test_check_ranks_tells_every_rank_who_differs(job):
    _, reports = job
    errors, last = reports[0]["check_ranks"], len(reports) - 1
    assert all(report["check_ranks"] == errors for report in reports)
    assert errors["same"] is None
    assert re.search(rf"seed: 0 on rank 0;.* {last} on rank {last}\n.*not seed \+ rank", errors["seed"])
    assert re.search(rf"epoch: 2 on ranks? 0(-1)?; 1 on rank {last}\n", errors["epoch"])
    assert re.search(rf"files: .* on rank {last}\n", errors["files"])
    assert re.search(rf"steps: .* on rank {last}\n", errors["steps"])
    assert "loaders have rank 0, so the other shares would go unread" in errors["share"]


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs mpirun")
@pytest.mark.parametrize("binding", ["none", "hwthread"])
def test_mpirun(tmp_path, binding):
    if "HYDRA" in subprocess.check_output(["mpirun", "--version"], text=True):
        source, options = "MPICH", ["-bind-to", binding]
    else:
        binding += ":overload-allowed" * (binding != "none")
        source, options = "Open MPI", ["--allow-run-as-root", "--oversubscribe", "--bind-to", binding]
    reports = run_job(tmp_path, ["mpirun", *options, "-n", 2, sys.executable, JOBS / "no_process_group.py"])

    assert_one_epoch([report["epochs"][0] for report in reports])
    assert [list(report["placement"].values()) for report in reports] == [
        [r, 2, r, 2, source] for r in (0, 1)
    ]
    cpus = {cpu for report in reports for cpu in report["cpus"]}
    assert sum(report["threads"] for report in reports) <= max(len(cpus), 2)
    assert "init_process_group" in reports[0]["check_ranks"]
