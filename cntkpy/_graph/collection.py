"""Frees graphs that have cycles before their weights pile up.

Python's collector counts objects, not bytes, so it can leave gigabytes of dropped recurrent models in place. A graph
without a recurrence or a user function has no cycle: it is freed as it is dropped, and never causes a collection.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from cntkpy._core.storage import held_bytes

MAKERS_OF_CYCLES = ("PastValue", "FutureValue", "UserFunction")
_SLACK_BYTES = 8 << 20
_low_water = 0


def collect_if_grown() -> None:
    """Collect if storage has grown by half since it was last known to be in use."""
    global _low_water
    _low_water = min(_low_water, held_bytes())
    if held_bytes() > 1.5 * _low_water + _SLACK_BYTES and gc.isenabled():
        gc.collect()
        _low_water = held_bytes()


@contextmanager
def collector_paused() -> Iterator[None]:
    """For loading and compiling, which make many objects and little garbage: searching them can double the time."""
    # A thread that finds it paused leaves it alone, or the other might resume it just before this pauses it for good.
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
