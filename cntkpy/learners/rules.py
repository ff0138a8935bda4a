"""The arithmetic of each built-in learner, on IR nodes. It is fused into the training step."""

import math
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy.learners.builtin import BuiltinLearner, Rule
from cntkpy.learners.schedules import Schedule

f = ir.scalar


def _checked(**schedules: Schedule) -> dict[str, Schedule]:
    for name, schedule in schedules.items():
        if min(schedule.values) < 0 and schedule.minibatch_size:
            raise ValueError(f"a {name.lower()} for a number of samples cannot be negative; got {schedule.values}")
    return schedules


def _gain(step: Any, unit_gain: bool) -> Any:
    # CNTK subtracts in the parameter's precision, here and for the variance. It shows in float32.
    return 1 - step.momentum if unit_gain else 1


def _averaged(step: Any, scale: ir.Node, is_averaged: bool) -> ir.Node:
    """The rate; or, as CNTK's "average multiplier" has it, the rate over the mean of the elements' scales."""
    if not is_averaged:
        return step.rate
    if step.present is None:
        return step.rate * scale.size / ir.sum_all(scale)
    return step.rate * scale.size * ir.sum_all(step.present) / ir.sum_all(scale * step.present)


def plain() -> Rule:
    def update(step: Any, weight: ir.Node, gradient: ir.Node) -> list[ir.Node]:
        return [weight - step.rate * gradient]

    return Rule(update, row_update=update, is_plain=True)


def momentum(schedule: Schedule, unit_gain: bool, looks_ahead: bool) -> Rule:
    def update(step: Any, weight: ir.Node, gradient: ir.Node, velocity: ir.Node) -> list[ir.Node]:
        # CNTK keeps the rate inside the velocity, so a new rate phases in gradually.
        push = (_gain(step, unit_gain) * step.rate) * gradient
        velocity = step.momentum * velocity + push
        return [weight - step.momentum * velocity - push if looks_ahead else weight - velocity, velocity]

    def row_update(step: Any, weight: ir.Node, gradient: ir.Node, velocity: ir.Node) -> list[ir.Node]:
        # For sparse gradients it keeps the rate outside, and leaves the velocity alone while the momentum is 0.
        moving = step.momentum * velocity + _gain(step, unit_gain) * gradient
        return [weight + -step.rate * moving, f.cond(step.momentum, moving, velocity)]

    def settings(learner: BuiltinLearner, samples: int) -> dict[str, float]:
        return {"momentum": learner.decay(schedule, samples)}

    if looks_ahead:
        # CNTK's rule for sparse gradients ignores the rate, so the dense one serves for those too.
        return Rule(update, 1, settings, _checked(momentum=schedule))
    return Rule(update, 1, settings, _checked(Momentum=schedule), row_update)


def adagrad(is_averaged: bool) -> Rule:
    def update(step: Any, weight: ir.Node, gradient: ir.Node, squares: ir.Node) -> list[ir.Node]:
        squares = squares + gradient * gradient
        scale = f.reciprocal(f.sqrt(squares + 1e-16))
        return [weight - _averaged(step, scale, is_averaged) * (gradient * scale), squares]

    return Rule(update, 1, row_update=update, has_gpu_scratch=is_averaged)


def adadelta(rho: float, epsilon: float) -> Rule:
    def update(step: Any, weight: ir.Node, gradient: ir.Node, squares: ir.Node, moves: ir.Node) -> list[ir.Node]:
        kept = ir.literal(rho, weight.dtype)
        squares = kept * squares + (1 - kept) * gradient * gradient
        move = f.sqrt((moves + epsilon) / (squares + epsilon)) * gradient
        return [weight + -step.rate * move, squares, kept * moves + (1 - kept) * move * move]

    return Rule(update, 2, row_update=update, idle_decay=rho)


def _variance(step: Any, variance: ir.Node, gradient: ir.Node) -> ir.Node:
    return step.variance_momentum * variance + (1 - step.variance_momentum) * gradient * gradient


def fsadagrad(schedule: Schedule, unit_gain: bool, variance_schedule: Schedule) -> Rule:
    def update(step: Any, weight: ir.Node, gradient: ir.Node, variance: ir.Node, mean: ir.Node) -> list[ir.Node]:
        variance = _variance(step, variance, gradient)
        gradient = gradient * f.cond(variance, f.min(f.sqrt(step.count) / f.sqrt(variance), 10), 1)
        moving = step.momentum * mean + _gain(step, unit_gain) * gradient
        return [weight + -step.rate * moving, variance, f.cond(step.momentum, moving, mean)]

    def settings(learner: BuiltinLearner, samples: int) -> dict[str, float]:
        kept = learner.decay(variance_schedule, samples)
        count = kept * learner.smoothed_count + (1 - kept) * samples
        return {"momentum": learner.decay(schedule, samples), "variance_momentum": kept, "count": count}

    return Rule(update, 2, settings, _checked(momentum=schedule, variance_momentum=variance_schedule))


def adam(schedule: Schedule, unit_gain: bool, variance_schedule: Schedule, epsilon: float, adamax: bool) -> Rule:
    if not epsilon >= 0:
        raise ValueError(f"adam: epsilon cannot be {epsilon}")

    def update(step: Any, weight: ir.Node, gradient: ir.Node, variance: ir.Node, mean: ir.Node) -> list[ir.Node]:
        if adamax:
            size = variance = f.max(step.variance_momentum * variance, f.abs(gradient))
        else:
            variance = _variance(step, variance, gradient)
            size = f.sqrt(variance)
        mean = step.momentum * mean + _gain(step, unit_gain) * gradient
        return [weight + -(step.rate * step.correction) * (mean / (size + epsilon)), variance, mean]

    def settings(learner: BuiltinLearner, samples: int) -> dict[str, float]:
        first, second = learner.decay(schedule, samples), learner.decay(variance_schedule, samples)
        count = learner.smoothed_count + 1
        correction = (1 if adamax else math.sqrt(1 - second**count)) / ((1 - first**count) or 1)
        return {"momentum": first, "variance_momentum": second, "correction": correction, "count": count}

    if max(schedule.values + variance_schedule.values) > 1:
        raise ValueError(f"adam: momenta cannot exceed 1; got {schedule.values} and {variance_schedule.values}")
    return Rule(update, 2, settings, _checked(momentum=schedule, variance_momentum=variance_schedule))


def rmsprop(gamma: float, growth: float, shrinkage: float, most: float, least: float, is_averaged: bool) -> Rule:
    if not (0 < gamma < 1 and growth > 1 and 0 < shrinkage < 1 and 0 < least < most):
        raise ValueError(
            "rmsprop needs gamma and dec between 0 and 1, inc above 1, and 0 < min < max; "
            f"got gamma={gamma}, inc={growth}, dec={shrinkage}, max={most}, min={least}"
        )

    def update(step: Any, weight: ir.Node, gradient: ir.Node, *state: ir.Node) -> list[ir.Node]:
        (variance, signs, sizes), square = state, gradient * gradient
        is_first, kept = f.equal(step.count, 1), ir.literal(gamma, weight.dtype)
        variance = kept * f.cond(is_first, square, variance) + (1 - kept) * square
        sign, sizes = f.greater(gradient, 0) - f.less(gradient, 0), f.cond(is_first, 0.02, sizes)
        # Without a finite limit the sizes overflow within a hundred steps, and the weights become NaN.
        limit = min(most, float(np.finfo(weight.dtype).max) / 1e10)
        sizes = f.cond(f.greater(signs * sign, 0), f.min(sizes * growth, limit), f.max(sizes * shrinkage, least))
        scale = sizes / f.sqrt(variance + 1e-6)
        return [weight - _averaged(step, scale, is_averaged) * (gradient * scale), variance, sign, sizes]

    return Rule(update, 3, lambda learner, _: {"count": learner.smoothed_count + 1}, has_gpu_scratch=is_averaged)
