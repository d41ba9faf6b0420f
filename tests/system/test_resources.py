"""CPUs, memory and scratch space on made-up nodes and cgroup trees."""

import os
import subprocess

import pytest

from fastshard._system import processes, resources, scratch
from fastshard._system.ranks import Placement
from fastshard._system.resources import (
    FileSystem,
    cpu_share,
    file_system,
    memory_limit,
    oom_kills,
    usable_cpus,
)

NODE = range(64)
SOCKETS = range(32), range(32, 64)
RAM = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.fixture(autouse=True)
def cgroups(tmp_path, monkeypatch):
    """Start outside any job or cgroup; return a function that lays out a tree."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr("fastshard._system.cgroups._PROC_SELF", tmp_path)

    def lay_out(membership, mounts, files):
        lines = [f"1 1 0:1 {root} {tmp_path / top} rw shared:1 - {kind}" for root, top, kind in mounts]
        for name, text in {"cgroup": membership, "mountinfo": "\n".join(lines), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return lay_out


@pytest.fixture
def node(monkeypatch):
    """Put this process on the first set of CPUs of a 64-CPU node, and other ranks on the rest."""

    def place(mine, *others, launcher=NODE):
        ranks = {os.getpid(): mine, **{-number: cpus for number, cpus in enumerate(others, 1)}}
        affinities = {0: mine, os.getppid(): launcher, **ranks}
        monkeypatch.setattr(os, "cpu_count", lambda: len(NODE))
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(affinities[pid]))
        monkeypatch.setattr(processes, "peers", lambda: dict.fromkeys(ranks, os.getppid()))

    place(NODE)
    return place


def share(local_size):
    return cpu_share(Placement(0, 1, 0, local_size, "test"))


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        pytest.param([NODE], 64, id="alone"),
        pytest.param([NODE] * 3, 21, id="unbound"),
        pytest.param([range(8)] * 4, 2, id="one set for the job"),
        pytest.param([range(2)] * 4, 1, id="more ranks than CPUs"),
        pytest.param([range(8 * n, 8 * n + 8) for n in range(4)], 8, id="own cores"),
        pytest.param([*SOCKETS, *SOCKETS], 16, id="two to a socket"),
        pytest.param([SOCKETS[1], SOCKETS[0], SOCKETS[0]], 32, id="alone on a socket"),
    ],
)
def test_ranks_share_the_cpus_that_they_are_bound_to(node, ranks, expected):
    node(*ranks)
    assert share(len(ranks)) == expected


@pytest.mark.parametrize(
    ("mine", "launcher", "expected"), [(NODE, NODE, 16), (SOCKETS[0], NODE, 16), (range(8), range(8), 2)]
)
def test_ranks_out_of_sight_still_count(node, mine, launcher, expected):
    node(mine, launcher=launcher)
    assert share(4) == expected


def test_cgroup_v2_takes_the_tightest_ancestor(node, cgroups):
    cgroups(
        "0::/job/step",
        [("/", "v2", "cgroup2 cgroup2 rw")],
        {
            "v2/job/cpu.max": "850000 100000",
            "v2/job/memory.max": 2**20,
            "v2/job/step/cpu.max": "max 100000",
            "v2/job/step/memory.max": "max",
            "v2/job/step/memory.events": "low 0\noom 5\noom_kill 2\noom_group_kill 0",
        },
    )
    assert (usable_cpus(), share(4), memory_limit(), oom_kills()) == (8, 2, 2**20, 2)


@pytest.mark.parametrize(("root", "inside"), [("/", "pod/app/"), ("/pod/app", ""), ("/elsewhere", "")])
def test_cgroup_v1_on_a_host_and_in_containers(node, cgroups, root, inside):
    cgroups(
        "5:cpuset:/\n4:memory:/pod/app\n2:cpu,cpuacct:/pod/app\n0::/",
        [
            (root, "set", "cgroup cgroup rw,cpuset"),
            (root, "cpu", "cgroup cgroup rw,cpu,cpuacct"),
            (root, "memory", "cgroup cgroup rw,memory"),
            ("/", "v2", "cgroup2 cgroup2 rw"),
        ],
        {
            f"cpu/{inside}cpu.cfs_quota_us": 50000,
            f"cpu/{inside}cpu.cfs_period_us": 100000,
            f"memory/{inside}memory.limit_in_bytes": 2**21,
            f"memory/{inside}memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 3",
        },
    )
    assert (usable_cpus(), memory_limit(), oom_kills()) == (1, 2**21, 3)


def test_no_limits(node, cgroups):
    assert (usable_cpus(), memory_limit(), oom_kills()) == (64, RAM, None)
    cgroups(
        "1:cpu,memory:/",
        [("/", "v1", "cgroup cgroup rw,cpu,memory")],
        {"v1/cpu.cfs_quota_us": -1, "v1/cpu.cfs_period_us": 100000, "v1/memory.limit_in_bytes": 2**63 - 4096},
    )
    assert (usable_cpus(), memory_limit()) == (64, RAM)


@pytest.mark.parametrize(
    ("job", "count"),
    [("SLURM_JOB_ID", "SLURM_CPUS_ON_NODE"), ("PBS_JOBID", "PBS_NUM_PPN"), ("PBS_JOBID", "NCPUS")],
)
def test_an_unconfined_job_keeps_to_its_allocation(node, job, count):
    os.environ[count] = "12"
    assert usable_cpus() == 64
    os.environ[job] = "1"
    assert (usable_cpus(), share(4)) == (12, 3)
    node(range(24))
    assert usable_cpus() == 24


@pytest.mark.parametrize("folder", ["/dev/shm", "/proc", "/"])
def test_file_system_agrees_with_stat(folder, tmp_path):
    magic = int(subprocess.check_output(["stat", "-f", "-c", "%t", folder], env={}), 16)
    assert resources._statfs_type(tmp_path / folder) == magic
    (tmp_path / "link").symlink_to(folder)
    assert file_system(tmp_path / "link" / "not" / "made") == file_system(folder)
    assert file_system(folder).in_memory == (magic == 0x01021994)


def test_scratch_is_on_a_local_disk(tmp_path, monkeypatch):
    kinds = {"lustre": 0x0BD00BD0, "ram": 0x01021994, "disk": 0x58465342}
    monkeypatch.setattr(resources, "_statfs_type", lambda path: kinds[path.name])
    monkeypatch.setattr(scratch, "_FOLDERS", ())
    for name in kinds:
        (tmp_path / name).mkdir()
    assert file_system(tmp_path / "lustre") == FileSystem("lustre", network=True, in_memory=False)

    os.environ.update(
        SLURM_TMPDIR=str(tmp_path / "lustre"),
        PBS_JOBFS=str(tmp_path / "absent"),
        LSCRATCH=str(tmp_path / "ram"),
    )
    assert scratch.find_scratch() is None
    os.environ["TMPDIR"] = str(tmp_path / "disk")
    assert scratch.find_scratch() == tmp_path / "disk"
