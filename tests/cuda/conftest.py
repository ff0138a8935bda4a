import pytest
import stand_in

import cntkpy as C


def pytest_ignore_collect(collection_path, config):
    """The stand-in exports the driver's names, so it stays out of a process that has the real one."""
    return True if collection_path.name == "test_stand_in.py" and config.option.device == "gpu" else None


@pytest.fixture(scope="session")
def _first_gpu(pytestconfig):
    if pytestconfig.option.device == "cpu":
        stand_in.install()
    return C.gpu(0)


@pytest.fixture
def gpu(_first_gpu, pytestconfig):
    """A real GPU with `--device gpu`, and otherwise the stand-in's. The CPU is the default device meanwhile."""
    C.try_set_default_device(C.cpu())
    yield _first_gpu
    try:
        C.device.synchronize()
    finally:
        assert pytestconfig.option.device == "gpu" or not stand_in.complaints()


@pytest.fixture
def simulated_gpu(pytestconfig, request):
    """For tests that count the driver's calls or make them fail."""
    if pytestconfig.option.device == "gpu":
        pytest.skip("this needs the stand-in")
    return request.getfixturevalue("gpu")
