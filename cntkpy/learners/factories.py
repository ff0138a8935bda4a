"""The functions that make the built-in learners, with CNTK's signatures.

Arguments that they share:

- `lr`, `momentum`: a number, a list or a schedule. A bare rate is for the mean gradient of a minibatch.
- `l1_regularization_weight`, `l2_regularization_weight`, `gradient_clipping_threshold_per_sample`: for each sample.
- `gaussian_noise_injection_std_dev`: a number or a schedule; the noise is added to the parameters after each step.
- `gradient_clipping_with_truncation`: clip each element; if false, the norm of each parameter's gradient.
- `minibatch_size`, `epoch_size`: for the schedules that do not give their own. IGNORE (or `use_mean_gradient`) makes
  the rule work on the mean gradient.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from cntkpy._graph.variables import Parameter
from cntkpy.learners import rules
from cntkpy.learners.builtin import AdditionalLearningOptions, BuiltinLearner, Rule
from cntkpy.learners.learner import Learner
from cntkpy.learners.schedules import (
    IGNORE,
    Schedule,
    learning_parameter_schedule_per_sample,
    momentum_as_time_constant_schedule,
    sized_schedule,
)

__all__ = [
    "adadelta",
    "adagrad",
    "adam",
    "default_unit_gain_value",
    "fsadagrad",
    "momentum_sgd",
    "nesterov",
    "rmsprop",
    "set_default_unit_gain_value",
    "sgd",
]

_VARIANCE_MOMENTUM = momentum_as_time_constant_schedule(720000)
_UNIT_RATE = learning_parameter_schedule_per_sample(1)
_default_unit_gain = True


def default_unit_gain_value() -> bool:
    """What `set_default_unit_gain_value` was last given.

    >>> C.default_unit_gain_value()
    True
    """
    return _default_unit_gain


def set_default_unit_gain_value(value: bool) -> None:
    """As in CNTK, this reaches only the learners that are given ``unit_gain=default_unit_gain_value()``.

    >>> C.set_default_unit_gain_value(True)
    """
    global _default_unit_gain
    _default_unit_gain = bool(value)


def _infer_learning_rate_schedule_and_ref_minibatch_size(
    use_mean_gradient: bool | None, ref_minibatch_size: int | None, schedule: Any, epoch_size: int | None
) -> tuple[Schedule, int | None]:
    size = IGNORE if use_mean_gradient and ref_minibatch_size is None else ref_minibatch_size
    return _infer_learning_parameter_schedule(schedule, size, epoch_size, use_mean_gradient), size


def _infer_learning_parameter_schedule(
    given: Any, ref_minibatch_size: int | None, epoch_size: int | None, use_mean_gradient: bool | None = None
) -> Schedule:
    schedule = sized_schedule(given, ref_minibatch_size, epoch_size)
    if use_mean_gradient and isinstance(given, Schedule) and schedule.minibatch_size == 1:
        # Scripts paired this with a per-sample rate so that the mean would not be divided again.
        schedule.minibatch_size = IGNORE
    return schedule


def _verify_momentum_type(momentum: Any) -> None:
    if not isinstance(momentum, Schedule):
        raise ValueError(f"expected a schedule, such as momentum_schedule makes; got {momentum!r}")


class _Arguments:
    """The shared arguments, picked out of a learner function's own."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.arguments = dict(arguments)
        self.rate, self.size = _infer_learning_rate_schedule_and_ref_minibatch_size(
            arguments["use_mean_gradient"], arguments["minibatch_size"], arguments["lr"], arguments["epoch_size"]
        )

    def schedule(self, name: str) -> Schedule:
        return sized_schedule(self.arguments[name], self.size, self.arguments["epoch_size"])

    def learner(self, rule: Rule) -> Learner:
        given: dict[str, Any] = self.arguments | {"dict_options": {Learner._MINIBATCH_SIZE: self.size}}
        options = AdditionalLearningOptions(*(given[option.name] for option in fields(AdditionalLearningOptions)))
        return BuiltinLearner(given["parameters"], self.rate, rule, options)


def sgd(
    parameters: Iterable[Parameter],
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

    >>> w = C.parameter(1)
    >>> C.sgd([w], 0.5).update({w: [4]}, 1), round(w.value.item(), 4)
    (True, -2.0)
    """
    given = _Arguments(locals())
    return given.learner(rules.plain())


def momentum_sgd(
    parameters: Iterable[Parameter],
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
    >>> C.momentum_sgd([w], 1, 0.75).update({w: [4]}, 1), round(w.value.item(), 4)
    (True, -1.0)
    """
    given = _Arguments(locals())
    return given.learner(rules.momentum(given.schedule("momentum"), unit_gain, looks_ahead=False))


def nesterov(
    parameters: Iterable[Parameter],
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
    """As `momentum_sgd`, but each step looks ahead along the new velocity.

    Unlike in CNTK, sparse input gives the same numbers as dense input.

    >>> w = C.parameter(1)
    >>> C.nesterov([w], 1, 0.75).update({w: [4]}, 1), round(w.value.item(), 4)
    (True, -1.75)
    """
    given = _Arguments(locals())
    return given.learner(rules.momentum(given.schedule("momentum"), unit_gain, looks_ahead=True))


def adagrad(
    parameters: Iterable[Parameter],
    lr: Any,
    need_ave_multiplier: bool = True,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Any = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Divide each element's gradient by the root of the sum of its squares so far (Duchi and others, 2011).

    `need_ave_multiplier` rescales these divisors so that their reciprocals average 1 over each parameter. An element
    whose gradient has always been 0 then all but stops the others.

    >>> w = C.parameter(1)
    >>> C.adagrad([w], 0.5, need_ave_multiplier=False).update({w: [4]}, 1), round(w.value.item(), 4)
    (True, -0.5)
    """
    given = _Arguments(locals())
    return given.learner(rules.adagrad(need_ave_multiplier))


def adadelta(
    parameters: Iterable[Parameter],
    lr: Any = _UNIT_RATE,
    rho: float = 0.95,
    epsilon: float = 1e-8,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Any = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Scale each element's gradient by the ratio of its recent steps to its recent gradients (Zeiler, 2012).

    >>> w = C.parameter(1)
    >>> C.adadelta([w]).update({w: [4]}, 1), round(w.value.item(), 4)
    (True, -0.0004)
    """
    given = _Arguments(locals())
    return given.learner(rules.adadelta(rho, epsilon))


def fsadagrad(
    parameters: Iterable[Parameter],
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
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Normalise the gradient by its running variance, enlarging it tenfold at most, and then apply momentum.

    >>> w = C.parameter(1)
    >>> C.fsadagrad([w], 0.5, 0.5, variance_momentum=0.9).update({w: [4]}, 1), round(w.value.item(), 4)
    (True, -0.25)
    """
    given = _Arguments(locals())
    return given.learner(rules.fsadagrad(given.schedule("momentum"), unit_gain, given.schedule("variance_momentum")))


def adam(
    parameters: Iterable[Parameter],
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
    >>> C.adam([w], 0.5, 0.9, variance_momentum=0.99).update({w: [7]}, 1), round(w.value.item(), 4)
    (True, -0.5)
    """
    given = _Arguments(locals())
    first, second = given.schedule("momentum"), given.schedule("variance_momentum")
    return given.learner(rules.adam(first, unit_gain, second, epsilon, adamax))


def rmsprop(
    parameters: Iterable[Parameter],
    lr: Any,
    gamma: float,
    inc: float,
    dec: float,
    max: float,
    min: float,
    need_ave_multiplier: bool = True,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: Any = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Normalise the gradient by its running variance, which keeps `gamma` of its past, and adapt each step's size.

    An element's size starts at 0.02. It is multiplied by `inc` while the gradient keeps its sign and otherwise by
    `dec`, within `min` and `max`. `need_ave_multiplier` is as for `adagrad`.

    >>> w = C.parameter(1)
    >>> learner = C.rmsprop([w], 1, 0.9, 1.2, 0.5, 10, 1e-8, need_ave_multiplier=False)
    >>> learner.update({w: [4]}, 1), round(w.value.item(), 4)
    (True, -0.01)
    """
    given = _Arguments(locals())
    return given.learner(rules.rmsprop(gamma, inc, dec, max, min, need_ave_multiplier))


def adam_learner(
    parameters: Iterable[Parameter],
    lr: Schedule,
    momentum: Schedule,
    unit_gain: bool,
    variance_momentum: Schedule,
    epsilon: float,
    adamax: bool,
    options: AdditionalLearningOptions,
) -> Learner:
    """`adam` as CNTK's private module has it."""
    return BuiltinLearner(parameters, lr, rules.adam(momentum, unit_gain, variance_momentum, epsilon, adamax), options)
