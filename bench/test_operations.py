import pytest
from workloads.operations import OPERATIONS

SHAPE = 32, 45, 150


@pytest.mark.parametrize("peer", ["cntkpy", "torch"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_operation(measure, peer, name):
    measure(f"{name} of 32x45x150", peer, "operations.operation", peer, name, SHAPE, rounds=5)
