"""What workers add up after a minibatch: the criteria, epoch accumulators and batch normalisation's statistics."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._core.storage import Storage
from cntkpy._graph.accumulators import Accumulators, totals_of
from cntkpy._graph.lowering import Lowering
from cntkpy._graph.preparation import Stages
from cntkpy._graph.variables import Constant, StoredVariable, Variable
from cntkpy._graph.walk import flow_of
from cntkpy._runtime.executable import Bindings, Executable


def is_empty(arguments: Any) -> bool:
    """Whether a worker's share of a minibatch is an empty dictionary, or has a batch of no samples."""
    batches = list(arguments.values()) if isinstance(arguments, Mapping) else [arguments]
    return not batches or any(not x if type(x) is list else getattr(x, "shape", ())[:1] == (0,) for x in batches)


def _flat(storages: Sequence[Storage]) -> np.ndarray:
    return np.concatenate([(), *(storage.array.reshape(-1) for storage in storages)])


def _fill(storages: Sequence[Storage], values: np.ndarray) -> None:
    start = 0
    for storage in storages:
        array = storage.array
        storage.assign(values[start : (start := start + array.size)].reshape(array.shape))


def _running_statistics(criteria: Sequence[Variable]) -> list[Storage]:
    flow, found = flow_of(criteria, whole_blocks=False), []
    for variable in flow.order:
        if variable.call and variable.call.operation.name == "BatchNormalization":
            for operand in variable.call.operands[3:]:
                while operand in flow.aliases:
                    operand = flow.aliases[operand]
                found += [operand.storage] if isinstance(operand, StoredVariable) else []
    return list(dict.fromkeys(found))


def _from_totals(criterion: Variable, accumulators: Accumulators) -> Callable[[], float] | None:
    """Computes a criterion from its accumulators' totals; None if it also reads the minibatch itself."""
    means = {call: Constant(0, call.outputs[0].shape, call.outputs[0].dtype) for call in accumulators.calls}
    calls = {x.call for x in flow_of([criterion], whole_blocks=False).order if x.call} - means.keys()
    flow = flow_of([criterion], calls, False, {call.outputs[0]: mean for call, mean in means.items()})
    if any(variable.is_input for variable in flow.order):
        return None
    executable = Executable([ir.sum_all(Lowering(flow, {}, Stages((), Bindings(), {}), False)[criterion])])

    def compute() -> float:
        for call, mean in means.items():
            total, count = totals_of(call, mean.shape)
            mean.storage.assign(total.array / (count.array or 1))
        return executable.run(Bindings())[0].item()

    return compute


class Figures:
    """Call `start` before a worker's share of a minibatch, and `add_up` after it. In training, the loss comes first.

    Attributes:
        storages: What this keeps the same on all workers.
    """

    def __init__(self, criteria: Sequence[Variable], is_training: bool) -> None:
        self._count = len(criteria)
        self._totals = [x for call in Accumulators(criteria).calls for x in totals_of(call, call.outputs[0].shape)]
        self._statistics = _running_statistics(criteria) if is_training else []
        self.storages = self._totals + self._statistics
        self._cumulative = {
            number: _from_totals(criterion, accumulators)
            for number, criterion in enumerate(criteria)
            if number >= is_training and not criterion.dynamic_axes and (accumulators := Accumulators([criterion]))
        }

    def start(self) -> None:
        self._before = _flat(self._totals)

    def add_up(self, add: Callable[[np.ndarray], Any], sums: Sequence[float], samples: int) -> tuple[list[float], int]:
        """All workers' sums and samples, from this one's. `add` sums an array over the workers in place."""
        own = list(sums) if samples else [0.0] * self._count
        for number in self._cumulative:
            own[number] *= samples
        vector = np.array([samples, *own], np.float64)
        if self.storages:
            vector = np.concatenate([vector, _flat(self._totals) - self._before, _flat(self._statistics) * samples])
        add(vector)
        total, *found = vector[: 1 + self._count].tolist()
        if self.storages and total:
            added, weighted = np.split(vector[1 + self._count :], [len(self._before)])
            _fill(self.storages, np.concatenate([self._before + added, weighted / total]))
        for number, compute in self._cumulative.items():
            found[number] = compute() if compute and total else found[number] / (total or 1)
        return found, int(total)
