"""The PTX that ships, and the same kernels on the host under the sanitizers."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fastshard import _native
from gpus import IS_REAL, needs_fake


@pytest.fixture(scope="module")
def ptx(tmp_path_factory):
    (text,) = re.findall(rb"\.version \d[^\0]+", Path(_native.__file__).read_bytes())
    path = tmp_path_factory.mktemp("ptx") / "kernels.ptx"
    path.write_bytes(text)
    return path


@pytest.mark.skipif(IS_REAL, reason="the driver assembles it")
@pytest.mark.parametrize("architecture", [60, 75, 80, 90, 120])
def test_it_assembles_and_spills_nothing(ptx, architecture):
    (folder,) = importlib.util.find_spec("nvidia.cuda_nvcc").submodule_search_locations
    command = [f"{folder}/bin/ptxas", "-v", f"-arch=sm_{architecture}", ptx, "-o", ptx.with_suffix(".cubin")]
    log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}


def test_it_is_old_and_rounds_as_the_host_does(ptx):
    text = ptx.read_text()
    assert text.startswith(".version 7.8\n.target sm_60\n")
    on_floats = set(re.findall(r"^\s+(?:@\S+ )?([a-z][\w.]*\.f(?:32|64))\s", text, re.MULTILINE))
    arithmetic = {
        each for each in on_floats if not re.match(r"(ld|st|mov|selp|setp|cvt|neg|abs|min|max)\.", each)
    }
    # Without .rn, the driver may fuse a multiplication with an addition.
    assert {each.rpartition(".")[0] for each in arithmetic} <= {
        f"{name}.rn" for name in ("add", "sub", "mul", "div", "rcp", "sqrt")
    }
    assert {"add.rn.f32", "mul.rn.f64"} <= arithmetic
    assert not re.search(r"\b(fma|mad)\.\S*f(32|64)|\.ftz|\.approx|\bbar\.|\batom\.", text)


@needs_fake
def test_no_kernel_strays_under_the_sanitizers():
    """torch's tensors are the GPU's memory, and AddressSanitizer guards their ends."""
    asan = subprocess.check_output(["c++", "-print-file-name=libasan.so"], text=True).strip()
    (runtime,) = {
        line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libstdc++" in line
    }
    environment = {**os.environ, "LD_PRELOAD": f"{asan} {runtime}", "ASAN_OPTIONS": "detect_leaks=0"}
    tests = [Path(__file__).with_name("test_gpu_values.py"), "-k", "not pread"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qxs", *tests], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
