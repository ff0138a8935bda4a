"""The learners. Each is a small rule on IR nodes, which is fused into the training step.

Arguments that they share:

- `lr`, `momentum`: a number, a list or a schedule. A bare rate is for the mean gradient of a minibatch.
- `l1_regularization_weight`, `l2_regularization_weight`, `gradient_clipping_threshold_per_sample`: for each sample.
- `gradient_clipping_with_truncation`: clip each element; if false, the norm of each parameter's gradient.
- `minibatch_size`, `epoch_size`: for the schedules that do not give their own. IGNORE (or `use_mean_gradient`) makes
  the rule work on the mean gradient.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.variables import Parameter
from cntkpy.learners.learner import Adjustments, Learner, Rule, sized_schedule
from cntkpy.learners.schedules import IGNORE, Schedule, momentum_as_time_constant_schedule

__all__ = ["adam", "momentum_sgd", "sgd"]

_VARIANCE_MOMENTUM = momentum_as_time_constant_schedule(720000)


class _Common:
    """The shared arguments, picked out of a learner function's own."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments, self.minibatch_size = arguments, arguments["minibatch_size"]
        if arguments["gaussian_noise_injection_std_dev"]:
            raise NotImplementedError("gaussian_noise_injection_std_dev is not supported")
        if arguments["use_mean_gradient"]:
            if self.minibatch_size not in (None, IGNORE):
                raise ValueError("use_mean_gradient means a minibatch_size of IGNORE; give only one of them")
            self.minibatch_size = IGNORE

    def schedule(self, name: str) -> Schedule:
        return sized_schedule(self.arguments[name], self.minibatch_size, self.arguments["epoch_size"])

    def learner(self, rule: Rule) -> Learner:
        arguments, rate = self.arguments, self.schedule("lr")
        if arguments["use_mean_gradient"] and rate.minibatch_size == 1:
            # Scripts paired this with a per-sample rate so that the mean would not be divided again.
            rate = replace(rate, minibatch_size=IGNORE)
        adjustments = Adjustments(
            arguments["l1_regularization_weight"],
            arguments["l2_regularization_weight"],
            arguments["gradient_clipping_threshold_per_sample"],
            arguments["gradient_clipping_with_truncation"],
        )
        return Learner(arguments["parameters"], rate, rule, adjustments, self.minibatch_size)


def _momentum_settings(learner: Learner, schedule: Schedule, unit_gain: bool, samples: int) -> dict[str, float]:
    kept = learner.decay(schedule, samples)
    return {"momentum": kept, "gain": 1 - kept if unit_gain else 1}


def sgd(
    parameters: Sequence[Parameter],
    lr: Any,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Any = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Step against the gradient.

    >>> C.sgd([C.parameter(2)], 0.1).learning_rate()
    0.1
    """
    common = _Common(dict(locals()))

    def update(step: Any, weight: ir.Node, gradient: ir.Node) -> list[ir.Node]:
        return [weight + -step.rate * gradient]

    return common.learner(Rule(update, row_update=update, is_plain=True))


def momentum_sgd(
    parameters: Sequence[Parameter],
    lr: Any,
    momentum: Any,
    unit_gain: bool = True,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Any = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Step along a running mean of the gradients; without `unit_gain`, along their decaying sum.

    Of a matrix that multiplies sparse input, only the rows that the minibatch uses move, as in CNTK.

    >>> w = C.parameter(1)
    >>> C.momentum_sgd([w], 1, 0.75).update({w: [4]}, 1), w.value.tolist()
    (True, [-1.0])
    """
    common = _Common(dict(locals()))
    schedule = common.schedule("momentum")

    def update(step: Any, weight: ir.Node, gradient: ir.Node, velocity: ir.Node) -> list[ir.Node]:
        # CNTK keeps the rate inside the velocity, so a new rate phases in gradually.
        velocity = step.momentum * velocity + (step.gain * step.rate) * gradient
        return [weight - velocity, velocity]

    def row_update(step: Any, weight: ir.Node, gradient: ir.Node, velocity: ir.Node) -> list[ir.Node]:
        # For sparse gradients it keeps the rate outside.
        velocity = step.momentum * velocity + step.gain * gradient
        return [weight + -step.rate * velocity, velocity]

    def settings(learner: Learner, samples: int) -> dict[str, float]:
        return _momentum_settings(learner, schedule, unit_gain, samples)

    return common.learner(Rule(update, 1, settings, {"Momentum": schedule}, row_update))


def adam(
    parameters: Sequence[Parameter],
    lr: Any,
    momentum: Any,
    unit_gain: bool = True,
    variance_momentum: Any = _VARIANCE_MOMENTUM,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Any = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    epsilon: float = 1e-8,
    adamax: bool = False,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Adam (Kingma and Ba, 2015), or with `adamax` its infinity-norm form.

    As in CNTK, a rate for a minibatch is divided by the minibatch's size although the step is already normalised.
    ``minibatch_size=C.learners.IGNORE`` gives the published rule.

    >>> w = C.parameter(1)
    >>> C.adam([w], 0.5, 0.9, variance_momentum=0.99).update({w: [7]}, 1), w.value.round(4).tolist()
    (True, [-0.5])
    """
    common = _Common(dict(locals()))
    schedule, variance_schedule = common.schedule("momentum"), common.schedule("variance_momentum")

    def update(step: Any, weight: ir.Node, gradient: ir.Node, variance: ir.Node, mean: ir.Node) -> list[ir.Node]:
        if adamax:
            size = variance = ir.scalar.max(step.variance_momentum * variance, ir.scalar.abs(gradient))
        else:
            # CNTK subtracts in the parameter's precision, which visibly lengthens float32 steps.
            variance = step.variance_momentum * variance + (1 - step.variance_momentum) * gradient * gradient
            size = ir.scalar.sqrt(variance)
        mean = step.momentum * mean + step.gain * gradient
        return [weight + -(step.rate * step.correction) * (mean / (size + epsilon)), variance, mean]

    def settings(learner: Learner, samples: int) -> dict[str, float]:
        found = _momentum_settings(learner, schedule, unit_gain, samples)
        kept, steps = learner.decay(variance_schedule, samples), learner.step_number
        correction = (1 if adamax else math.sqrt(1 - kept**steps)) / ((1 - found["momentum"] ** steps) or 1)
        return {**found, "variance_momentum": kept, "correction": correction}

    return common.learner(Rule(update, 2, settings, {"Momentum": schedule}))
