import multiprocessing
import re
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

from fastshard import _native

# A shell's background job ignores Ctrl-C, and so would every process that a test starts and interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The tests give local functions to worker processes, which Python 3.14 does not fork by default.
multiprocessing.set_start_method("fork", force=True)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTSHARD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=_native.instruction_sets())
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("FASTSHARD_ISA", request.param)


# What the libraries that write the tests' files gained after their last releases for Python 3.9, and torch
# after 2.1. With newer ones, these errors fail a test as any other does.
_TOO_OLD = re.compile(
    r"""unexpected\ keyword\ argument\ '(zarr_format|allow_empty)'
    | '(create_array|create_group)'
    | module\ '(anndata|blosc2|datasets)'\ has\ no\ attribute
    | no\ attribute\ '(uint16|set_crc32_options)' | float8_e4m3fn\ is\ not\ recognized
    | torch\ 2\.1\S*\ has\ no\ uint\d+\ tensors | Cannot\ access\ storage\ of\ SparseTensorImpl
    | No\ module\ named\ 'nvidia' | format\ b'RF64'\ not\ understood | shapes\ with\ 0\ dims\ are\ not
    | PREDICTOR=2\ is\ supported | bitcount=\d+\ not\ implemented""",
    re.VERBOSE,
)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        if sys.version_info < (3, 10) and (found := _TOO_OLD.search(str(error) or str(error.__cause__))):
            pytest.skip(f"needs newer libraries: {found[0]}")
        raise


pytest_runtest_setup = pytest_runtest_call
