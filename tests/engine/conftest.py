import pytest

from cntkpy._core import backend, pool


@pytest.fixture(params=backend.supported_levels())
def cpu_level(request):
    """Each build of the kernels that this machine can run."""
    before = backend.level()
    backend.use_level(request.param)
    yield request.param
    backend.use_level(before)


@pytest.fixture(params=[1, 3])
def threads(request):
    before = pool.thread_count()
    pool.set_thread_count(request.param)
    yield request.param
    pool.set_thread_count(before)
