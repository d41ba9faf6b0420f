import multiprocessing
import signal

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
