import os
from pathlib import Path

import pytest
from hypothesis import settings

from cntkpy._core import backend, pool

os.environ["CNTKPY_VERIFY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data files, which is no part of the project."""
    folder = os.environ.get("CNTKPY_TEST_DATA")
    if not folder:
        pytest.skip("CNTKPY_TEST_DATA is not set")
    return Path(folder)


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
