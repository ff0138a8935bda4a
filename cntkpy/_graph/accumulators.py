"""The totals that epoch accumulators keep from run to run."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from cntkpy._core.storage import Storage
from cntkpy._graph.calls import Call, Shape
from cntkpy._graph.variables import Variable
from cntkpy._graph.walk import flow_of

EPOCH_ACCUMULATOR = "EpochAccumulator"


def totals_of(call: Call, shape: Shape) -> tuple[Storage, Storage]:
    """The sum and the number of the samples so far. They are float64, so that long epochs lose nothing."""
    totals = call.state.setdefault("totals", {})
    if shape not in totals:
        totals[shape] = Storage.holding(np.broadcast_to(0.0, shape)), Storage.holding(np.zeros(()))
    return totals[shape]


class Accumulators:
    """The epoch accumulators that some variables depend on. It is false if there are none."""

    def __init__(self, variables: Iterable[Variable]) -> None:
        calls = (variable.call for variable in flow_of(variables, whole_blocks=False).order)
        self.calls = [call for call in calls if call is not None and call.operation.name == EPOCH_ACCUMULATOR]

    def __bool__(self) -> bool:
        return bool(self.calls)

    def storages(self) -> list[Storage]:
        return [storage for call in self.calls for pair in call.state.get("totals", {}).values() for storage in pair]

    def reset(self) -> None:
        for storage in self.storages():
            storage.assign(0)

    def saved(self) -> dict[Storage, np.ndarray]:
        return {storage: storage.array.copy() for storage in self.storages()}

    def restore(self, saved: dict[Storage, np.ndarray]) -> None:
        for storage in self.storages():
            storage.assign(saved.get(storage, 0))

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Start from nothing, and go back to the present totals afterwards: a test in the middle of an epoch."""
        saved = self.saved()
        self.reset()
        try:
            yield
        finally:
            self.restore(saved)
