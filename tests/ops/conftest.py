import pytest

from cntkpy._graph.initial_values import seeds
from cntkpy.cntk_py import set_fixed_random_seed


@pytest.fixture
def fixed_seed():
    set_fixed_random_seed(1)
    yield
    seeds.reset()
