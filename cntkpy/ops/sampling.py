"""Dropout, and drawing classes by weight. With equal seeds, the numbers are CNTK's."""

import operator
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._graph.calls import Context, Operation
from cntkpy._graph.function import Function, apply
from cntkpy._graph.generators import checked_rate, generator_of, rate_of, seed_attributes
from cntkpy._graph.initial_values import AUTOMATIC_SEED
from cntkpy._ir import random
from cntkpy.ops.broadcasting import guess_broadcast

__all__ = ["dropout", "random_sample", "random_sample_inclusion_frequency"]


def _dropout(context: Context, x: ir.Node, **attributes: Any) -> ir.Node:
    if not context.is_training:
        return ir.dense(x)
    return x * random.dropout_mask(generator_of(context), rate_of(context.call), x.type)


def _totals(context: Context, weights: ir.Node, num_samples: int, allow_duplicates: bool) -> ir.Node:
    if weights.rows is not None and not context.is_trial:
        raise ValueError("the weights cannot have dynamic axes")
    if not weights.shape or weights.size != weights.shape[-1]:
        raise ValueError("the weights must be a vector")
    if num_samples < 1 or (num_samples > weights.size and not allow_duplicates):
        raise ValueError(f"{num_samples} samples cannot be drawn from {weights.size} classes")
    return random.running_totals(ir.reshape(weights, (weights.size,)))


def _sample(context: Context, weights: ir.Node, num_samples: int, allow_duplicates: bool, **seed: int) -> ir.Node:
    totals = _totals(context, weights, num_samples, allow_duplicates)
    if totals.size > 2 ** (np.finfo(weights.dtype).nmant + 1):
        raise ValueError(f"{weights.dtype} cannot number {totals.size} classes")
    sampling = random.WITH_DUPLICATES if allow_duplicates else random.WITHOUT_DUPLICATES
    classes = random.weighted_draw(generator_of(context), totals, num_samples, sampling)
    return ir.one_hot(ir.cast(classes, weights.dtype), totals.size)


def _frequency(context: Context, weights: ir.Node, num_samples: int, allow_duplicates: bool, **seed: int) -> ir.Node:
    totals = _totals(context, weights, num_samples, allow_duplicates)
    chances = ir.reshape(ir.cast(weights, np.float64), totals.shape) / ir.slice_axis(totals, 0, totals.size - 1, 1)
    if allow_duplicates:
        expected = chances * num_samples
    else:
        tries = ir.slice_axis(
            random.weighted_draw(generator_of(context), totals, num_samples, random.MEAN_TRIES), 0, 0, 1
        )
        expected = 1 - ir.scalar.exp(tries * ir.scalar.log(1 - chances))
    return ir.detach(ir.cast(expected, weights.dtype))


def _enough_classes(num_samples: int, **attributes: Any) -> int:
    return num_samples


_DROPOUT = Operation("Dropout", _dropout, guess_shape=guess_broadcast, takes_context=True)
_SAMPLE = Operation("RandomSample", _sample, takes_context=True, trial_unit=_enough_classes)
_FREQUENCY = Operation("RandomSampleInclusionFrequency", _frequency, takes_context=True, trial_unit=_enough_classes)


def dropout(x: Any, dropout_rate: float = 0.0, seed: int | None = AUTOMATIC_SEED, name: str = "") -> Function:
    """While training, make each element 0 with this probability, and scale up the others. Otherwise, x.

    ``set_attribute("dropoutRate", rate)`` changes the rate later, also in a Trainer that is already running.

    >>> w = C.parameter(6, init=1)
    >>> C.dropout(w, 0.5, seed=1).grad({}, [w]).tolist()
    [0.0, 0.0, 0.0, 0.0, 0.0, 2.0]
    """
    return apply(_DROPOUT, [x], name, dropoutRate=checked_rate(dropout_rate), **seed_attributes(seed))


def _sampling(operation: Operation, weights: Any, count: int, repeats: bool, seed: int | None, name: str) -> Function:
    attributes = {"num_samples": operator.index(count), "allow_duplicates": bool(repeats), **seed_attributes(seed)}
    return apply(operation, [weights], name, **attributes)


def random_sample(
    weights: Any, num_samples: int, allow_duplicates: bool, seed: int | None = AUTOMATIC_SEED, name: str = ""
) -> Function:
    """Classes drawn in proportion to a vector of weights, anew in each run, as sparse one-hot rows.

    >>> C.random_sample([1, 2, 3, 4], 3, False, seed=1).eval().indices.tolist()
    [1, 2, 0]
    """
    return _sampling(_SAMPLE, weights, num_samples, allow_duplicates, seed, name)


def random_sample_inclusion_frequency(
    weights: Any, num_samples: int, allow_duplicates: bool, seed: int | None = AUTOMATIC_SEED, name: str = ""
) -> Function:
    """How often each class is expected in a `random_sample`. Without duplicates, this is estimated from ten trials.

    >>> C.random_sample_inclusion_frequency([1, 3], 2, True).eval().tolist()
    [0.5, 1.5]
    """
    return _sampling(_FREQUENCY, weights, num_samples, allow_duplicates, seed, name)
