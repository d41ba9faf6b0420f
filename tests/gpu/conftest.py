import pytest

from gpus import IS_REAL, any_gpu


@pytest.fixture
def gpu():
    with any_gpu() as own:
        yield own


@pytest.fixture(params=[False] if IS_REAL else [False, True], ids=lambda early: "early" if early else "late")
def either_gpu(request):
    """The fake's copies run as late as they may, or as early."""
    with any_gpu(early=request.param) as own:
        yield own
