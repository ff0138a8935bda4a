"""What surrounds the rule of a built-in learner: schedules, clipping, regularisation, noise and sparse gradients."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from types import SimpleNamespace
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._core.storage import Storage
from cntkpy._core.twister import Twister
from cntkpy._graph.initial_values import seeds
from cntkpy._graph.variables import Parameter
from cntkpy._ir.products import sparse_terms
from cntkpy._ir.random import NORMAL, draw
from cntkpy.learners.learner import Learner
from cntkpy.learners.schedules import Schedule, learning_parameter_schedule

# ``(step, weight, gradient, *state) -> (weight, *state)`` on IR nodes. `step` holds the settings as scalar nodes.
Update = Callable[..., Sequence[ir.Node]]


@dataclass(frozen=True)
class Rule:
    """
    Attributes:
        state_count: How many tensors like the parameter it keeps, in the order of CNTK's checkpoints. They start at 0.
        settings: From the learner and a minibatch's size, the numbers that `update` needs besides the rate. One
            that is named "count" becomes the learner's `smoothed_count` after the step.
        schedules: The schedules that `settings` reads. One under the name "Momentum" is reported to progress writers.
        row_update: If given, replaces `update` for a sparse gradient, and is applied only to that gradient's rows.
            Rows that are mere padding have a 0 in ``step.present``.
        idle_decay: The factor by which the state of a row falls in each step that leaves the row out.
        is_plain: The update is ``weight - rate * gradient``.
        has_gpu_scratch: CNTK's checkpoints from a GPU have one more tensor.
    """

    update: Update
    state_count: int = 0
    settings: Callable[[BuiltinLearner, int], dict[str, float]] = lambda learner, samples: {}
    schedules: Mapping[str, Schedule] = field(default_factory=dict)
    row_update: Update | None = None
    idle_decay: float | None = None
    is_plain: bool = False
    has_gpu_scratch: bool = False


@dataclass
class AdditionalLearningOptions:
    """What is done to a gradient before the rule and to the weight after it."""

    l1_regularization_weight: float = 0.0
    l2_regularization_weight: float = 0.0
    gaussian_noise_injection_std_dev: Any = 0.0
    gradient_clipping_threshold_per_sample: float = math.inf
    gradient_clipping_with_truncation: bool = True
    dict_options: dict[str, Any] = field(default_factory=dict)


class BuiltinLearner(Learner):
    """Applies a `Rule` inside the training step's plan."""

    def __init__(
        self, parameters: Iterable[Parameter], rate: Any, rule: Rule, options: AdditionalLearningOptions
    ) -> None:
        super().__init__(parameters, rate, options.dict_options.get(self._MINIBATCH_SIZE))
        if not options.gradient_clipping_threshold_per_sample >= 0:
            raise ValueError(f"the clipping threshold cannot be {options.gradient_clipping_threshold_per_sample}")
        self._rule, self._options, self.takes_lookups_by_row = rule, replace(options), rule.is_plain
        self._noise = learning_parameter_schedule(options.gaussian_noise_injection_std_dev)
        noisy = self.parameters if max(self._noise.values) > 0 else ()
        self._generators = {parameter: Storage.holding(Twister(0).state()) for parameter in noisy}
        # Taken with or without noise, since the initial values of later parameters depend on it.
        self._noise_seed = seeds.take()
        self._state: dict[Parameter, list[Storage]] = {}
        # The decay that each row's state has yet to undergo; None for a parameter that does not put it off.
        self._owed: dict[Parameter, Storage | None] = {}
        self.smoothed_count = 0.0
        self._values = self._settings(1)
        self._is_steady = "count" not in self._values and not noisy
        self._steady_until, self._is_active = 0.0, True
        self._arrays = {dtype: np.zeros(len(self._values), dtype) for dtype in {x.dtype for x in self.parameters}}
        self.feeds.update({(self, np.dtype(dtype)): array for dtype, array in self._arrays.items()})

    def decay(self, schedule: Schedule, samples: int) -> float:
        """What a momentum comes to over a minibatch."""
        value = self.current_value(schedule)
        return math.pow(value, samples / schedule.minibatch_size) if schedule.minibatch_size else value

    def _settings(self, samples: int) -> dict[str, float]:
        # The rule sees the gradient of `weight` samples.
        weight = 1 if self.is_compatible_mode() else samples
        rate = self.learning_rate() * (samples / weight) / (self._learning_rate_schedule.minibatch_size or samples)
        settings = {"rate": rate, "weight": weight, "scale": weight / samples, "noise": self.current_value(self._noise)}
        return settings | self._rule.settings(self, samples)

    def begin_minibatch(self, samples: int) -> bool:
        if samples == self._ready_for and self.total_number_of_samples_seen < self._steady_until:
            if not self._is_steady:
                self._refresh(self._rule.settings(self, samples))
            return self._is_active
        self._report("Learning rate", self._learning_rate_schedule)
        self._is_active = self.learning_rate() != 0
        if self._is_active and "Momentum" in self._rule.schedules:
            self._report("Momentum", self._rule.schedules["Momentum"])
        schedules = self._learning_rate_schedule, self._noise, *self._rule.schedules.values()
        self._steady_until = min(schedule.next_change(self.total_number_of_samples_seen) for schedule in schedules)
        self._refresh(self._settings(samples))
        self._ready_for = samples
        return self._is_active

    def _refresh(self, settings: dict[str, float]) -> None:
        self._values.update(settings)
        for array in self._arrays.values():
            array[:] = list(self._values.values())
        # As in CNTK, each parameter's noise starts from a new seed in each step.
        for seed, generator in enumerate(self._generators.values(), self._noise_seed):
            generator.assign(Twister(seed).state())

    def end_minibatch(self, samples: int, is_sweep_end: bool, results: Sequence[np.ndarray]) -> bool:
        if not self._is_steady:
            self.smoothed_count = self._values.get("count", 0.0)
            self._noise_seed += len(self.parameters) * (self._values["noise"] > 0)
        return Learner.end_minibatch(self, samples, is_sweep_end, results)

    def _state_of(self, parameter: Parameter) -> list[Storage]:
        if parameter not in self._state:
            zeros = np.broadcast_to(parameter.dtype(0), parameter.storage.shape)
            self._state[parameter] = [Storage.holding(zeros) for _ in range(self._rule.state_count)]
        return self._state[parameter]

    def reset_smoothed_gradients(self) -> None:
        self.smoothed_count = 0.0
        for storages in self._state.values():
            for storage in storages:
                storage.assign(0)

    def update_roots(self, gradients: Mapping[Parameter, ir.Node]) -> list[ir.Node]:
        steps = {}
        for dtype, array in self._arrays.items():
            values = ir.feed((self, array.dtype), ir.Type(array.dtype, array.shape))
            scalars = {name: ir.reshape(ir.slice_axis(values, 0, i, 1), ()) for i, name in enumerate(self._values)}
            steps[dtype] = SimpleNamespace(**scalars, present=None)
        return [effect for x in self.parameters for effect in self._effects(steps[x.dtype], x, gradients[x])]

    def _effects(self, step: Any, parameter: Parameter, gradient: ir.Node) -> list[ir.Node]:
        if parameter.learning_rate_multiplier != 1:
            step = SimpleNamespace(**vars(step) | {"rate": step.rate * parameter.learning_rate_multiplier})
        targets = [ir.state(storage) for storage in (parameter.storage, *self._state_of(parameter))]
        # CNTK refuses sparse gradients with L2 or without a row update. They are then as dense ones.
        is_by_row = self._rule.row_update and not self._options.l2_regularization_weight
        terms = sparse_terms(gradient, with_lookups=self.takes_lookups_by_row) if is_by_row else []
        owed = None
        if self._rule.idle_decay is not None:
            fresh = Storage.holding(np.ones((terms[0][0].shape[-1], 1), parameter.dtype)) if terms else None
            storage = self._owed.setdefault(parameter, fresh)
            owed = ir.state(storage) if storage else None
            terms = terms if owed and terms and owed.size == terms[0][0].shape[-1] else []
        if terms:
            return self._row_effects(step, parameter, targets, terms, owed)
        state, effects = targets[1:], []
        if owed:
            state = [ir.reshape(ir.reshape(x, (owed.size, x.size // owed.size)) * owed, x.shape) for x in state]
            effects = [ir.store(owed, ir.literal(1, owed.dtype))]
        values = self._rule.update(step, targets[0], self._adjusted(step, gradient, targets[0]), *state)
        values = [self._finished(step, values[0], self._draws(parameter)), *values[1:]]
        return effects + [ir.store(target, value) for target, value in zip(targets, values, strict=True)]

    def _row_effects(
        self,
        step: Any,
        parameter: Parameter,
        targets: list[ir.Node],
        terms: list[tuple[ir.Node, ...]],
        owed: ir.Node | None,
    ) -> list[ir.Node]:
        rule, options, dtype = self._rule, self._options, targets[0].dtype
        moves_all = bool(options.l1_regularization_weight > 0 or self._generators)
        if rule.is_plain and not moves_all and options.gradient_clipping_threshold_per_sample == math.inf:
            return [ir.add_sparse_gradient(targets[0], x, dy * -(step.rate * step.scale)) for x, dy in terms]
        listed, height = ir.distinct(*(x for x, _ in terms)), terms[0][0].shape[-1]
        gradient = reduce(add, [ir.sparse_gradient(x, dy, listed) for x, dy in terms])
        weight, *state = (ir.gather(target, listed, item=gradient.shape) for target in targets)
        present = ir.gather(ir.state(Storage.holding(np.ones(height, dtype))), listed, item=(1,))
        effects = []
        if owed and rule.idle_decay is not None:
            state = [x * ir.gather(owed, listed, item=(1,)) for x in state]
            effects = [ir.store(owed, owed * rule.idle_decay), ir.store_rows(owed, present, listed)]
        assert rule.row_update is not None
        step = SimpleNamespace(**vars(step) | {"present": present})
        values = rule.row_update(step, weight, self._adjusted(step, gradient, weight), *state)
        if moves_all:
            # All rows are stored as if the gradient left them out, and then the listed ones again.
            noise = self._draws(parameter)
            effects.append(ir.store(targets[0], self._finished(step, targets[0], noise)))
            noise = noise and ir.gather(noise, listed, item=gradient.shape)
            values = [self._finished(step, values[0], noise), *values[1:]]
        return effects + [ir.store_rows(target, value, listed) for target, value in zip(targets, values, strict=True)]

    def _adjusted(self, step: Any, gradient: ir.Node, weight: ir.Node) -> ir.Node:
        options, gradient = self._options, gradient * step.scale
        if options.gradient_clipping_threshold_per_sample != math.inf:
            limit = step.weight * options.gradient_clipping_threshold_per_sample
            if options.gradient_clipping_with_truncation:
                gradient = ir.scalar.clip(-limit, limit, gradient)
            else:
                norm = ir.scalar.sqrt(ir.sum_all(gradient * gradient))
                gradient = gradient * ir.scalar.cond(ir.scalar.greater(norm, limit), limit / norm, 1)
        if options.l2_regularization_weight > 0:
            gradient = gradient + (step.weight * options.l2_regularization_weight) * weight
        return gradient

    def _draws(self, parameter: Parameter) -> ir.Node | None:
        generator = self._generators.get(parameter)
        return draw(ir.state(generator), ir.state(parameter.storage).type, NORMAL) if generator else None

    def _finished(self, step: Any, weight: ir.Node, noise: ir.Node | None) -> ir.Node:
        if noise:
            weight = weight + step.noise * noise
        if self._options.l1_regularization_weight > 0:
            shrinkage = step.rate * step.weight * self._options.l1_regularization_weight
            weight = weight - ir.scalar.clip(-shrinkage, shrinkage, weight)
        return weight

    def _saved_state(self, parameter: Parameter) -> np.ndarray:
        arrays = [storage.array for storage in self._state_of(parameter)]
        if len(arrays) > 1:
            return np.stack(arrays).reshape(-1, parameter.shape[-1] if parameter.shape else 1)
        return arrays[0].copy() if arrays else np.zeros((), parameter.dtype)

    def create_checkpoint(self) -> dict[str, Any]:
        checkpoint = super().create_checkpoint()
        checkpoint["noise_injection_seed"] = self._noise_seed % 2**64
        checkpoint["master_parameter_updated"] = True
        checkpoint["smoothed_gradients"] = [self._saved_state(parameter) for parameter in self.parameters]
        if "count" in self._values:
            checkpoint["smoothed_count"] = float(self.smoothed_count)
        if owed := {str(i): x.array.copy() for i, x in enumerate(map(self._owed.get, self.parameters)) if x}:
            checkpoint["owed_decay"] = owed
        return checkpoint

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        saved, count = checkpoint["smoothed_gradients"], self._rule.state_count
        if len(saved) != len(self.parameters):
            raise ValueError(f"the checkpoint's learner has {len(saved)} parameters, this one {len(self.parameters)}")
        for parameter, array in zip(self.parameters, saved, strict=True):
            size = math.prod(parameter.shape)
            if count and np.size(array) not in (count * size, (count + self._rule.has_gpu_scratch) * size):
                raise ValueError(
                    f"the checkpoint is of another learner: it has {np.size(array)} numbers for {parameter!r}, "
                    f"where this one keeps {count * size}"
                )
        super().restore_from_checkpoint(checkpoint)
        self._noise_seed = int(checkpoint.get("noise_injection_seed", self._noise_seed))
        self.smoothed_count = float(checkpoint.get("smoothed_count", 0.0))
        for number, (parameter, array) in enumerate(zip(self.parameters, saved, strict=True)):
            if count:
                self._restore_state(parameter, np.asarray(array), checkpoint.get("owed_decay", {}).get(str(number)))

    def _restore_state(self, parameter: Parameter, saved: np.ndarray, owed: np.ndarray | None) -> None:
        parts = saved.reshape(-1, *parameter.shape)
        if owed is not None and (owed.shape[1:] != (1,) or parts[0].size % len(owed) or owed.dtype != parameter.dtype):
            raise ValueError(f"the decay of {owed.shape} rows in {owed.dtype} does not fit {parameter!r}")
        storage = self._owed.get(parameter) if owed is None else self._owed.setdefault(parameter, Storage.holding(owed))
        if storage:
            storage.assign(1 if owed is None else owed)
        elif owed is not None:
            parts = (parts.reshape(len(parts), len(owed), -1) * owed).reshape(parts.shape)
        for storage, part in zip(self._state_of(parameter), parts, strict=False):
            storage.assign(part)
