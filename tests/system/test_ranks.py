"""Rank discovery from made-up launcher environments. Real launchers are in test_launchers.py."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from fastshard._system.ranks import Placement, find_placement, job_id

SBATCH = "SLURM_JOB_ID=7 SLURM_NTASKS=8 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0"
SRUN = "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=7 SLURM_STEP_TASKS_PER_NODE=2(x3),1"
SRUN_5 = f"{SRUN} SLURM_PROCID=5 SLURM_LOCALID=1 SLURM_NODEID=1"
SRUN_PER_NODE = (
    "SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=1(x2) SLURM_PROCID=1 SLURM_LOCALID=0 SLURM_NODEID=1"
)
TORCHRUN = "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4"
PALS = "PALS_RANKID=5 PMIX_RANK=5 PALS_LOCAL_RANKID=2 PALS_LOCAL_SIZE=3"


def prefixed(prefix, rank=5):
    return f"{prefix}RANK={rank} {prefix}SIZE=8 {prefix}LOCAL_RANK=2 {prefix}LOCAL_SIZE=3"


OPEN_MPI = prefixed("OMPI_COMM_WORLD_")


@pytest.fixture
def export(monkeypatch):
    """Replace the whole environment, so that these tests also pass inside a real job."""

    def export(variables):
        monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))

    export("")
    return export


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (TORCHRUN, (5, 8, 1, 4, "torchrun")),
        (f"{TORCHRUN} {SRUN_PER_NODE}", (5, 8, 1, 4, "torchrun")),
        (f"{TORCHRUN} {prefixed('PMI_', rank=1)}", (5, 8, 1, 4, "torchrun")),
        (f"RANK=0 WORLD_SIZE=1 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 {SRUN_5}", (0, 1, 0, 1, "torchrun")),
        (SRUN_5, (5, 7, 1, 2, "Slurm")),
        (f"{SRUN} SLURM_PROCID=6 SLURM_LOCALID=0 SLURM_NODEID=3", (6, 7, 0, 1, "Slurm")),
        (f"{SRUN} SLURM_PROCID=3 SLURM_LOCALID=0 SLURM_NODEID=3", (3, 7, 0, 1, "Slurm")),  # Cyclic.
        (f"{SRUN_5} WORLD_SIZE=7", (5, 7, 1, 2, "Slurm")),
        (f"{SRUN_5} PMIX_RANK=5", (5, 7, 1, 2, "Slurm")),
        (f"{SRUN_5} PMI_RANK=5 PMI_SIZE=7", (5, 7, 1, 2, "PMI")),
        (f"{SRUN_5} PALS_RANKID=5", (5, 7, 1, 2, "Cray PALS")),
        (f"{SRUN_5} RANK=5 WORLD_SIZE=7", (5, 7, 1, 2, "environment variables")),
        (OPEN_MPI, (5, 8, 2, 3, "Open MPI")),
        (f"{OPEN_MPI} {SBATCH}", (5, 8, 2, 3, "Open MPI")),
        (f"{OPEN_MPI} {SRUN_PER_NODE} PMI_RANK=1 PMI_SIZE=2", (5, 8, 2, 3, "Open MPI")),
        (f"{prefixed('MV2_COMM_WORLD_')} PMI_RANK=5 PMI_SIZE=8", (5, 8, 2, 3, "MVAPICH2")),
        (f"PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=2 MPI_LOCALNRANKS=3 {SRUN_PER_NODE}", (5, 8, 2, 3, "MPICH")),
        (prefixed("PMI_"), (5, 8, 2, 3, "PMI")),
        (f"{PALS} PMI_RANK=5 PMI_SIZE=8", (5, 8, 2, 3, "Cray PALS")),
        (f"{PALS} WORLD_SIZE=8", (5, 8, 2, 3, "Cray PALS")),
        (f"{prefixed('HOROVOD_')} {SRUN_PER_NODE}", (5, 8, 2, 3, "horovodrun")),
        # Lightning's own launcher.
        (
            "LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=4 MASTER_ADDR=127.0.0.1",
            (1, 4, 1, 4, "environment variables"),
        ),
    ],
)
def test_launchers(export, variables, expected):
    export(variables)
    assert find_placement() == Placement(*expected)
    assert find_placement().found


@pytest.mark.parametrize(
    "variables",
    [
        "",
        SBATCH,
        f"{SRUN} SLURM_STEP_ID=4294967290 SLURM_PROCID=0",
        "PBS_JOBID=1.server PBS_NUM_PPN=8",
        "RANK= WORLD_SIZE= LOCAL_RANK=-1",
        "WORLD_SIZE=1 LOCAL_RANK=0",
    ],
)
def test_one_process(export, variables):
    export(variables)
    placement = find_placement()
    assert (placement.rank, placement.world_size, placement.found) == (0, 1, False)


@pytest.mark.parametrize("plugin", ["", "PMI_RANK=0 PMI_SIZE=7", "PMIX_RANK=0"])
@pytest.mark.parametrize(("arguments", "world_size"), [([], 1), (["-c", "echo; read"], 7)])
def test_an_interactive_srun_shell_is_one_process(export, arguments, world_size, plugin):
    with subprocess.Popen(["/bin/bash", *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        os.write(shell.stdin.fileno(), b"echo\n" * (not arguments))
        shell.stdout.readline()
        step = f"{SRUN} {plugin} SLURM_PROCID=0 SLURM_NODEID=0 SLURM_PTY_PORT=1 SLURM_TASK_PID={shell.pid}"
        export(step)
        assert find_placement().world_size == world_size
        export(f"{step} {prefixed('OMPI_COMM_WORLD_', rank=0)}")  # mpirun, started in that shell.
        assert find_placement().world_size == 8


@pytest.mark.parametrize(("step", "world_size"), [("batch", 1), ("0", 7)])
def test_a_job_submitted_from_inside_a_step_is_one_process(export, step, world_size):
    daemon = [f"slurmstepd: [10.{step}]", "-c", "sh -c 'echo $$; read line'; true"]
    with subprocess.Popen(
        daemon, executable="bash", stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={}
    ) as job:
        export(f"{SRUN} SLURM_PROCID=0 SLURM_NODEID=0 SLURM_TASK_PID={int(job.stdout.readline())}")
        assert find_placement().world_size == world_size


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ("RANK=1", "RANK='1' gives a rank but no world size"),
        ("WORLD_SIZE=4", "WORLD_SIZE='4' is set but RANK is not"),
        ("LOCAL_RANK=2", "LOCAL_RANK='2' is set but RANK is not"),
        ("LOCAL_RANK=1 NODE_RANK=1 WORLD_SIZE=4", "NODE_RANK='1' is set but RANK is not"),
        (f"{SBATCH} WORLD_SIZE=8", "WORLD_SIZE='8' is set but RANK is not"),
        ("SLURM_PROCID=3 SLURM_NTASKS=8", "SLURM_PROCID='3' gives a rank but no world size"),
        ("OMPI_COMM_WORLD_SIZE=4", "OMPI_COMM_WORLD_RANK is not"),
        (PALS, "PALS_RANKID='5'.*Export WORLD_SIZE"),
        ("RANK=4 WORLD_SIZE=4", "RANK='4', WORLD_SIZE='4': rank 4 does not fit world size 4"),
        ("RANK=0 WORLD_SIZE=0", "does not fit world size 0"),
        (f"{TORCHRUN} LOCAL_RANK=4", "local rank 4 does not fit local size 4"),
        (f"{TORCHRUN} LOCAL_WORLD_SIZE=9", "local size 9 does not fit world size 8"),
        ("RANK=one WORLD_SIZE=4", "RANK='one' is not a whole number"),
        ("RANK=-1 WORLD_SIZE=4", "RANK='-1' is not a whole number"),
        (f"{SRUN_5} SLURM_NODEID=4", "SLURM_STEP_TASKS_PER_NODE.*SLURM_NODEID='4'"),
        (f"{SRUN_5} SLURM_STEP_TASKS_PER_NODE=2x4", "SLURM_STEP_TASKS_PER_NODE='2x4'"),
        (f"{SRUN_5} RANK=0 WORLD_SIZE=7", "contradict.*RANK='0'.*SLURM_PROCID='5'"),
        (f"{SRUN_5} WORLD_SIZE=8", "contradict.*WORLD_SIZE='8'.*SLURM_STEP_NUM_TASKS='7'"),
        (f"{OPEN_MPI} RANK=0 WORLD_SIZE=1", "contradict.*OMPI_COMM_WORLD_RANK='5'"),
        (f"{OPEN_MPI} {prefixed('MV2_COMM_WORLD_', rank=4)}", "contradict.*OMPI_.*MV2_"),
    ],
)
def test_bad_variables_are_named_and_arguments_get_around_them(export, variables, message):
    export(variables)
    with pytest.raises(ValueError, match=message):
        find_placement()
    assert find_placement(1, 2).rank == 1
    assert find_placement(world_size=1).world_size == 1


def test_arguments_keep_the_nodes_real_ranks(export):
    export(TORCHRUN)
    assert find_placement(world_size=1) == Placement(0, 1, 1, 4, "arguments")
    assert find_placement(world_size=8) == Placement(5, 8, 1, 4, "arguments")
    assert find_placement(rank=2) == Placement(2, 8, 1, 4, "arguments")
    export(PALS)
    assert find_placement(world_size=6) == Placement(5, 6, 2, 3, "arguments")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"rank": 0}, ValueError, "Pass world_size="),
        ({"world_size": 2}, ValueError, "Pass rank="),
        ({"rank": 2, "world_size": 2}, ValueError, "rank=2 does not fit world_size=2"),
        ({"rank": -1, "world_size": 2}, ValueError, "rank must be from 0"),
        ({"world_size": 0}, ValueError, "world_size must be from 1"),
        ({"rank": 0, "world_size": 2**64}, ValueError, "world_size must be from 1"),
        ({"rank": "0", "world_size": 2}, TypeError, "rank must be an integer"),
        ({"world_size": True}, TypeError, "world_size must be an integer"),
    ],
)
def test_bad_arguments(export, arguments, error, message):
    with pytest.raises(error, match=message):
        find_placement(**arguments)


def test_a_process_group_comes_before_horovod_and_horovod_before_variables(export, monkeypatch):
    export(SRUN_PER_NODE)
    hvd = SimpleNamespace(
        is_initialized=lambda: True,
        rank=lambda: 3,
        size=lambda: 6,
        local_rank=lambda: 0,
        local_size=lambda: 3,
    )
    monkeypatch.setitem(sys.modules, "horovod.torch", hvd)
    assert find_placement() == Placement(3, 6, 0, 3, "Horovod")
    dist = SimpleNamespace(
        is_available=lambda: True, is_initialized=lambda: True, get_rank=lambda: 7, get_world_size=lambda: 8
    )
    monkeypatch.setitem(sys.modules, "torch.distributed", dist)
    assert find_placement() == Placement(7, 8, None, 4, "torch.distributed")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("SLURM_JOB_ID=7 TORCHELASTIC_RUN_ID=run", "7"),
        ("PBS_JOBID=1.server", "1.server"),
        ("TORCHELASTIC_RUN_ID=run", "run"),
        ("TORCHELASTIC_RUN_ID=none", None),
    ],
)
def test_job_id(export, variables, expected):
    export(variables)
    assert job_id() == expected
