import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import cntkpy as C
from cntkpy._core import backend, pool

os.environ["CNTKPY_VERIFY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["cpu", "gpu", "stand-in"],
        default="cpu",
        help="the default device of every test: the CPU, GPU 0, or GPU 0 of the stand-in in tests/cuda",
    )


def pytest_ignore_collect(collection_path, config):
    """The tests of the GPU back end need NVIDIA's packages. They run when they are named, or with `--device`."""
    return True if collection_path == Path(__file__).with_name("cuda") and config.option.device == "cpu" else None


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu: it is about the CPU, whatever --device says")
    if config.option.device == "stand-in":
        sys.path.insert(0, str(Path(__file__).with_name("cuda")))
        import stand_in

        stand_in.install()
    if config.option.device != "cpu":
        try:
            C.try_set_default_device(C.gpu(0))
        except ValueError as error:
            raise pytest.UsageError(error) from None


@pytest.fixture(autouse=True)
def _default_device(request):
    before = C.use_default_device()
    if request.node.get_closest_marker("cpu"):
        C.try_set_default_device(C.cpu())
    yield
    C.try_set_default_device(before)
    if "stand_in" in sys.modules and request.config.option.device == "stand-in":
        assert not sys.modules["stand_in"].complaints()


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
    if C.use_default_device() != C.cpu() and request.param != "baseline":
        pytest.skip("a GPU has one build")
    before = backend.level()
    backend.use_level(request.param)
    yield request.param
    backend.use_level(before)


@pytest.fixture(params=[1, 3])
def threads(request):
    if C.use_default_device() != C.cpu() and request.param != 1:
        pytest.skip("a GPU does not use the threads")
    before = pool.thread_count()
    pool.set_thread_count(request.param)
    yield request.param
    pool.set_thread_count(before)
