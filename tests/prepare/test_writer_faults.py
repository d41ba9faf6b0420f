"""A Writer under kills, exceptions and full disks, in real processes."""

import errno
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from fastshard._base.errors import FormatError
from fastshard._files.sources import find_files
from fastshard._prepare.writer import Writer

PRELUDE = """
import os, signal, sys
import numpy as np
from fastshard._prepare.writer import Writer
folder = sys.argv[1]
"""


def command(script, *arguments):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(script), *map(str, arguments)]


def values(folder):
    return np.concatenate([np.load(path) for path in find_files(folder)[None]]).tolist()


def write(folder, rows, **options):
    with Writer(folder, shard_size=16, **options) as writer:
        writer.append(np.array(rows))


def test_a_killed_part_spoils_the_set_until_it_is_written_again(tmp_path):
    out, scratch = tmp_path / "out", tmp_path / "scratch"
    script = """
        part = int(sys.argv[2])
        with Writer(folder, shard_size=16, part=part, scratch=sys.argv[3]) as writer:
            writer.append(np.arange(5) + 5 * part)
            print(flush=True)
            sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    jobs = [subprocess.Popen(command(script, out, part, scratch), **pipes) for part in range(3)]
    for job in jobs:
        job.stdout.readline()
    with pytest.raises(FileExistsError, match="running Writer"):
        Writer(out, part=2)
    jobs[2].kill()
    for job in jobs:
        job.communicate()
    assert [job.returncode for job in jobs] == [0, 0, -9]
    assert sum(len(np.load(path)) for path in out.rglob("*.npy")) == 10
    assert not list(scratch.iterdir())
    for source in (out, out / "*.npy"):
        with pytest.raises(FormatError, match=r"part-00002.* unfinished"):
            find_files(source)
    write(out, range(10, 15), part=2)
    assert values(out) == list(range(15))
    assert all(path.is_file() for path in out.iterdir())


# Forks one Writer for each step that changes the folder, and kills it there.
KILL_AT_EVERY_STEP = """
    import itertools, shutil
    for step in itertools.count():
        copy = shutil.copytree(folder + "/before", f"{folder}/{step}")
        if (child := os.fork()) == 0:
            steps = itertools.count()
            def hook(event, _):
                if (event == "open" or event.startswith("os.")) and next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
            sys.addaudithook(hook)
            with Writer(copy, shard_size=16, overwrite=True) as writer:
                writer.append(np.arange(10, 14))
            os._exit(0)
        if os.waitpid(child, 0)[1] == 0:
            break
"""


@pytest.mark.parametrize("old", [None, [0, 1, 2, 3, 4]])
def test_a_kill_at_any_step_leaves_the_old_set_or_the_new(tmp_path, old):
    (tmp_path / "before").mkdir()
    if old:
        write(tmp_path / "before", old)
    subprocess.run(command(KILL_AT_EVERY_STEP, tmp_path), check=True)
    new = [10, 11, 12, 13]
    outcomes = []
    for step in range(len(list(tmp_path.iterdir())) - 1):
        folder = tmp_path / str(step)
        visible = {value for path in folder.rglob("*.npy") for value in np.load(path)}
        assert visible <= set(new) or visible <= set(old)
        try:
            outcomes.append(values(folder))
        except (FormatError, FileNotFoundError) as error:
            outcomes.append("repair" if "--repair" in str(error) else None)
        if outcomes[-1] == "repair":
            with pytest.raises(FileExistsError):
                Writer(folder)
            assert values(folder) == new
        write(folder, [99], overwrite=True)
        assert values(folder) == [99]
    assert outcomes == sorted(outcomes, key=[old, "repair", new].index)
    assert all(outcome in outcomes for outcome in (old, "repair", new))


def fail_while_writing(folder, **options):
    with pytest.raises(KeyboardInterrupt), Writer(folder, shard_size=16, **options) as writer:  # noqa: PT012
        writer.append(np.arange(9))
        raise KeyboardInterrupt


def test_an_exception_frees_the_space_and_keeps_what_was_there(tmp_path):
    fail_while_writing(tmp_path)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) == 0
    with pytest.raises(FormatError, match="unfinished"):
        find_files(tmp_path)
    write(tmp_path, [1, 2, 3])
    before = sorted(tmp_path.iterdir())
    fail_while_writing(tmp_path, overwrite=True)
    assert sorted(tmp_path.iterdir()) == before
    assert values(tmp_path) == [1, 2, 3]


def test_half_replaced_parts_do_not_pass_for_a_set(tmp_path):
    for part in range(2):
        write(tmp_path, [part], part=part)
    write(tmp_path, [5], part=0, overwrite=True)
    fail_while_writing(tmp_path, part=1, overwrite=True)
    with pytest.raises(FormatError, match="unfinished"):
        find_files(tmp_path)
    assert np.load(tmp_path / "shard.part-00001-00000.npy").tolist() == [1]


OVERFLOW = """
    from fastshard._files.sources import find_files
    with Writer(folder) as writer:
        writer.append([1, 2, 3])
    for scratch in (None, sys.argv[2], folder):
        writer = Writer(folder, shard_size="4MB", scratch=scratch, overwrite=True)
        try:
            for _ in range(10):
                writer.append(np.zeros(500_000))
            writer.close()
        except OSError as error:
            print(error.errno, error.filename is not None)
        try:
            writer.close()
        except RuntimeError as error:
            assert "failed earlier" in str(error)
            print(np.load(*find_files(folder)[None]).tolist(), sorted(os.listdir(folder)))
"""
INTACT = "[1, 2, 3] ['shard-00000.npy', 'shard.manifest.json']"


def test_a_full_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    on_small_disk = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=1m none "$0" && exec "$@"', disk]
    if subprocess.run(["env", *on_small_disk, "true"], capture_output=True).returncode:
        pytest.skip("this machine does not let users mount a tmpfs")
    output = subprocess.check_output([*on_small_disk, *command(OVERFLOW, disk, tmp_path)], text=True)
    assert output.splitlines() == [f"{errno.ENOSPC} True", INTACT] * 3


def test_a_file_size_limit(tmp_path):
    limit = "\n    import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))"
    output = subprocess.check_output(command(limit + OVERFLOW, tmp_path / "out", tmp_path), text=True)
    assert output.splitlines() == [f"{errno.EFBIG} True", INTACT] * 3


def test_a_forked_child_leaves_its_parents_writer_alone(tmp_path):
    script = """
        with Writer(folder, shard_size=16) as writer:
            writer.append(np.arange(3))
            if (child := os.fork()) == 0:
                try:
                    writer.append(np.arange(3))
                except RuntimeError:
                    sys.exit(7)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
            writer.append(np.arange(3, 5))
        assert "torch" not in sys.modules
    """
    subprocess.run(command(script, tmp_path), check=True)
    assert values(tmp_path) == [0, 1, 2, 3, 4]


def test_close_from_a_signal_handler_at_every_line(tmp_path):
    """The signal arrives before each line of an append in turn. The handler also closes another Writer."""
    script = """
        import itertools, warnings
        from fastshard._files.sources import find_files
        warnings.simplefilter("ignore")
        os.fsync = lambda descriptor: None

        def rows(name):
            found = find_files(f"{folder}/{name}")
            x, y = (np.concatenate([np.load(path) for path in found[key]]).tolist() for key in "xy")
            assert x == y
            return x

        def stop(*_):
            writer.close()
            other.close()
            if leaving:
                sys.exit()

        def trace(frame, event, _):
            if event == "line" and next(lines) == moment:
                signal.raise_signal(signal.SIGUSR1)
            return trace

        signal.signal(signal.SIGUSR1, stop)
        outcomes = set()
        for moment in itertools.count(0, 7):
            leaving, lines = moment % 2, itertools.count()
            with Writer(f"{folder}/a", overwrite=True) as old:
                old.append(x=[9], y=[9])
            try:
                other = Writer(f"{folder}/b", overwrite=True)
                other.append(x=[5], y=[5])
                with Writer(f"{folder}/a", shard_size=32, overwrite=True) as writer:
                    writer.append(x=[0], y=[0])
                    sys.settrace(trace)
                    writer.append(x=[1, 2], y=[1, 2])
                    sys.settrace(None)
            except (SystemExit, ValueError):
                sys.settrace(None)
            if next(lines) <= moment:
                break
            assert rows("b") == [5]
            outcomes.add((leaving, *rows("a")))
        assert {(0, 0, 1, 2), (1, 9)} <= outcomes
        assert outcomes <= {(0, 0), (0, 0, 1, 2), (1, 0), (1, 0, 1, 2), (1, 9)}, outcomes
    """
    subprocess.run(command(script, tmp_path), check=True, timeout=200)
