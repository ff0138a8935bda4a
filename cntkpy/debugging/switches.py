"""Settings for the whole process. They hold for the plans that are compiled afterwards."""

from cntkpy._compiler.pipeline import switches
from cntkpy._graph.initial_values import seeds


def set_checked_mode(enable: bool) -> None:
    """Have the compiler verify the order and the types of each program after its passes.

    >>> C.debugging.set_checked_mode(True)
    >>> C.relu([-1, 1]).eval().tolist()
    [0.0, 1.0]
    >>> C.debugging.set_checked_mode(False)
    """
    switches.verifies = bool(enable)


def set_computation_network_trace_level(level: int) -> None:
    """From level 1 up, print each program to the standard error stream as it is compiled, with all its shapes."""
    switches.traces = level > 0


def force_deterministic(seed: int) -> None:
    """Give this seed to everything random that is made from here on without a seed of its own.

    Nothing else needs forcing: with a given number of threads, every kernel is deterministic.
    """
    seeds.reset(seed, is_fixed=True)
