"""The token example, killed and resumed on another number of ranks, and the benchmark of mixes."""

import itertools
import os
import runpy
import signal
import subprocess
import sys

import numpy as np

from launching import EXAMPLES, run, torchrun
from mix_reference import mixed_epochs


def test_a_killed_mixture_resumes_on_more_ranks_with_the_windows_that_were_left(tmp_path):
    sizes, weights = [300, 41, 7], [5, 3, 2]
    corpora = [
        np.random.default_rng(size).integers(50257, size=size * 1024 + 1, dtype="u2") for size in sizes
    ]
    paths = [tmp_path / f"{size}.bin" for size in sizes]
    for tokens, path in zip(corpora, paths):
        tokens.tofile(path)
    script = [EXAMPLES / "tokens.py", *paths, "--weights", *weights, "--windows", 130, "--save-every", 4]
    script += ["--checkpoint", tmp_path / "checkpoint.json"]
    alone = {"PATH": os.environ["PATH"], "TMPDIR": str(tmp_path), "GLOO_SOCKET_IFNAME": "lo"}
    alone.update({name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_"))})
    command = [sys.executable, *map(str, [*script, "--kill-at-step", 14])]
    killed = subprocess.run(command, env=alone, capture_output=True, text=True, timeout=240)
    assert killed.returncode == -signal.SIGKILL, killed.stderr

    output = run([*torchrun(), *script, "--batch-size", 5])
    drawn = [each for epoch in itertools.islice(mixed_epochs(sizes, weights, 130, 0), 2) for each in epoch]
    total = sum(int(corpora[source][1 + 1024 * window :][:1024].sum(dtype="i8")) for source, window in drawn)
    assert "resuming after step 12, on 2 ranks" in output
    assert f"windows by corpus [130, 78, 52], sum of targets {total}" in output


def test_the_benchmark_runs(tmp_path, capsys, monkeypatch):
    benchmarks = EXAMPLES.parent / "benchmarks"
    monkeypatch.syspath_prepend(benchmarks)
    sizes = ["--sources", "12", "--mib", "1", "--tokens", "1e9", "--samples", "1e4"]
    main = runpy.run_path(str(benchmarks / "mix.py"))["main"]
    main(
        [
            "speed",
            "scale",
            "weighted",
            "--folder",
            str(tmp_path),
            *sizes,
            "--rounds",
            "1",
            "--seconds",
            "0.01",
        ]
    )
    assert capsys.readouterr().out.count("\n|-") == 3
