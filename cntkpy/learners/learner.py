"""What is common to all learners: schedules, clipping, regularisation and sparse gradients, around a rule."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from types import SimpleNamespace
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._core.storage import Storage
from cntkpy._graph.variables import Parameter
from cntkpy._ir.sparse import SPARSE_GRADIENT
from cntkpy._ir.views import RESHAPE
from cntkpy._runtime.executable import Bindings, Executable
from cntkpy._runtime.values import samples_for
from cntkpy.learners.schedules import IGNORE, Schedule, learning_parameter_schedule

# ``(step, weight, gradient, *state) -> (weight, *state)`` on IR nodes. `step` holds the settings as scalar nodes.
Update = Callable[..., Sequence[ir.Node]]
_MOST_SPARSE_TERMS = 16


@dataclass(frozen=True)
class Rule:
    """
    Attributes:
        state_count: How many tensors like the parameter it keeps. They start at zero.
        settings: From the learner and a minibatch's size, the numbers that `update` needs besides the rate.
        schedules: Its own schedules, by the names under which their values are logged.
        row_update: If given, replaces `update` for a sparse gradient, and is applied only to that gradient's rows.
        is_plain: The update is ``weight - rate * gradient``.
    """

    update: Update
    state_count: int = 0
    settings: Callable[["Learner", int], dict[str, float]] = lambda learner, samples: {}
    schedules: Mapping[str, Schedule] = field(default_factory=dict)
    row_update: Update | None = None
    is_plain: bool = False


@dataclass(frozen=True)
class Adjustments:
    """What is done to a gradient before the rule and to the weight after it. Amounts are for each sample."""

    l1: float = 0.0
    l2: float = 0.0
    clipping_threshold: float = math.inf
    clips_elements: bool = True


def sized_schedule(schedule: Any, minibatch_size: int | None, epoch_size: int | None) -> Schedule:
    """A schedule given to a learner, whose minibatch size holds unless the schedule names its own."""
    if not isinstance(schedule, Schedule):
        return learning_parameter_schedule(schedule, minibatch_size, epoch_size if isinstance(schedule, list) else None)
    if minibatch_size is None or schedule.is_minibatch_size_explicitly_specified:
        return schedule
    return replace(schedule, minibatch_size=minibatch_size)


class Learner:
    """Updates parameters. `sgd`, `momentum_sgd` and `adam` make these.

    A `minibatch_size` of IGNORE makes the rule work on the mean gradient, not the sum.
    """

    def __init__(
        self,
        parameters: Sequence[Parameter],
        rate: Schedule,
        rule: Rule,
        adjustments: Adjustments,
        minibatch_size: int | None,
    ) -> None:
        self.parameters = list(parameters)
        if not self.parameters or not all(isinstance(parameter, Parameter) for parameter in self.parameters):
            raise ValueError(f"a learner needs a list of parameters; got {self.parameters}")
        if len(set(self.parameters)) < len(self.parameters):
            raise ValueError("a learner was given the same parameter twice")
        self.minibatch_size = minibatch_size
        self.total_number_of_samples_seen = self._minibatches = self._sweeps = 0
        self._rate, self._rule, self._adjustments = rate, rule, adjustments
        self._rate_origin = (0, 0)  # the samples and sweeps at which the rate's schedule began
        self._state: dict[Parameter, list[Storage]] = {}
        self._dtypes = list({np.dtype(parameter.dtype) for parameter in self.parameters})
        self._updater: Executable | None = None

    def learning_rate(self) -> float:
        """The schedule's current value."""
        samples, sweeps = self._rate_origin
        return self._rate.current(self.total_number_of_samples_seen - samples, self._sweeps - sweeps)

    def reset_learning_rate(self, learning_rate: Any) -> None:
        """Follow another schedule, from its start."""
        self._rate = sized_schedule(learning_rate, self.minibatch_size, None)
        self._rate_origin = (self.total_number_of_samples_seen, self._sweeps)

    def decay(self, schedule: Schedule, samples: int) -> float:
        """What a momentum comes to over a minibatch."""
        value = schedule.current(self.total_number_of_samples_seen, self._sweeps)
        return value ** (samples / schedule.minibatch_size) if schedule.minibatch_size else value

    @property
    def step_number(self) -> int:
        """The number of the coming update, from 1."""
        return self._minibatches + 1

    def logged_values(self) -> list[tuple[str, int, float]]:
        """The name, reference minibatch size and current value of each schedule."""
        position = self.total_number_of_samples_seen, self._sweeps
        others = [(name, s.minibatch_size, s.current(*position)) for name, s in self._rule.schedules.items()]
        return [("Learning rate", self._rate.minibatch_size, self.learning_rate()), *others]

    def _settings(self, samples: int) -> dict[str, float]:
        # The rule sees the gradient of `weight` samples.
        weight = 1 if self.minibatch_size == IGNORE else samples
        rate = self.learning_rate() * samples / (self._rate.minibatch_size or samples) / weight
        return {"rate": rate, "weight": weight, "scale": weight / samples, **self._rule.settings(self, samples)}

    def bind_settings(self, bindings: Bindings, samples: int) -> None:
        values = list(self._settings(samples).values())
        for dtype in self._dtypes:
            bindings.arrays[self, dtype] = np.array(values, dtype)

    def count_minibatch(self, samples: int, is_sweep_end: bool) -> None:
        self.total_number_of_samples_seen += samples
        self._minibatches += 1
        self._sweeps += bool(is_sweep_end)

    def state_of(self, parameter: Parameter) -> list[Storage]:
        if parameter not in self._state:
            zeros = np.broadcast_to(parameter.dtype(0), parameter.storage.array.shape)
            self._state[parameter] = [Storage.holding(zeros) for _ in range(self._rule.state_count)]
        return self._state[parameter]

    def effects(self, gradients: Mapping[Parameter, ir.Node]) -> list[ir.Node]:
        """The IR of one update, from the summed gradients. It reads the feeds that `bind_settings` gives."""
        names, steps, effects = list(self._settings(1)), {}, []
        for dtype in self._dtypes:
            values = ir.feed((self, dtype), ir.Type(dtype, (len(names),)))
            steps[dtype] = SimpleNamespace(
                **{name: ir.reshape(ir.slice_axis(values, 0, i, 1), ()) for i, name in enumerate(names)}
            )
        for parameter in self.parameters:
            targets = [ir.state(storage) for storage in (parameter.storage, *self.state_of(parameter))]
            effects += self._parameter_effects(steps[targets[0].dtype], targets, gradients[parameter])
        return effects

    def _parameter_effects(self, step: Any, targets: list[ir.Node], gradient: ir.Node) -> list[ir.Node]:
        rule, adjustments, terms = self._rule, self._adjustments, _sparse_terms(gradient)
        if terms and rule.row_update and not (adjustments.l1 or adjustments.l2):
            if rule.is_plain and adjustments.clipping_threshold == math.inf:
                return [ir.add_sparse_gradient(targets[0], x, dy * -(step.rate * step.scale)) for x, dy in terms]
            listed = ir.distinct(*(x for x, _ in terms))
            gradient = reduce(add, [ir.sparse_gradient(x, dy, listed) for x, dy in terms])
            rows = [ir.gather(target, listed, item=gradient.shape) for target in targets]
            values = self._updated(rule.row_update, step, rows, gradient)
            return [ir.store_rows(target, value, listed) for target, value in zip(targets, values, strict=True)]
        values = self._updated(rule.update, step, targets, gradient)
        return [ir.store(target, value) for target, value in zip(targets, values, strict=True)]

    def _updated(self, update: Update, step: Any, old: list[ir.Node], gradient: ir.Node) -> list[ir.Node]:
        adjustments = self._adjustments
        if self.minibatch_size == IGNORE:
            gradient = gradient * step.scale
        if adjustments.clipping_threshold != math.inf:
            limit = step.weight * adjustments.clipping_threshold
            if adjustments.clips_elements:
                gradient = ir.scalar.clip(-limit, limit, gradient)
            else:
                norm = ir.scalar.sqrt(ir.sum_all(gradient * gradient))
                gradient = gradient * ir.scalar.cond(ir.scalar.greater(norm, limit), limit / norm, 1)
        if adjustments.l2:
            gradient = gradient + (step.weight * adjustments.l2) * old[0]
        weight, *state = update(step, old[0], gradient, *old[1:])
        if adjustments.l1:
            shrinkage = step.rate * step.weight * adjustments.l1
            weight = weight - ir.scalar.clip(-shrinkage, shrinkage, weight)
        return [weight, *state]

    def update(
        self, gradient_values: Mapping[Parameter, Any], training_sample_count: int, is_sweep_end: bool = False
    ) -> bool:
        """Take one step, given each parameter's gradient summed over `training_sample_count` samples.

        >>> w = C.parameter(1, init=1)
        >>> C.sgd([w], 0.5).update({w: [4]}, 2), w.value.tolist()
        (True, [0.0])
        """
        if missing := [parameter for parameter in self.parameters if parameter not in gradient_values]:
            raise ValueError(f"update: no gradient for {missing}")
        if training_sample_count < 1:
            raise ValueError(f"update: the sample count must be positive, not {training_sample_count}")
        bindings = Bindings()
        for parameter in self.parameters:
            bindings.add(parameter, None, samples_for(parameter, gradient_values[parameter]))
        if self._updater is None:
            feeds = {parameter: ir.feed(parameter, ir.state(parameter.storage).type) for parameter in self.parameters}
            self._updater = Executable(self.effects(feeds))
        self.bind_settings(bindings, training_sample_count)
        self._updater.run(bindings)
        self.count_minibatch(training_sample_count, is_sweep_end)
        return True


def _sparse_terms(gradient: ir.Node) -> list[tuple[ir.Node, ...]]:
    """The pairs (x, dy) if the gradient is a sum of ``x.T @ dy`` with each x sparse; else nothing."""
    terms: list[tuple[ir.Node, ...]] = []
    pending = [gradient]
    while pending and len(terms) < _MOST_SPARSE_TERMS:
        node = pending.pop()
        if node.op is SPARSE_GRADIENT and node.size == gradient.size:
            terms.append(node.inputs)
        elif node.op is RESHAPE or node.op.name == "sum":
            pending += node.inputs
        else:
            return []
    return [] if pending or len({x.shape[-1] for x, _ in terms}) > 1 else terms
