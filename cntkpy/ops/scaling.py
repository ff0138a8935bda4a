"""Shifting and scaling samples, by given statistics or by their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._graph.calls import Operation
from cntkpy._graph.function import Function, apply
from cntkpy._graph.variables import UNKNOWN_SHAPE, Variable
from cntkpy.ops.broadcasting import guess_broadcast
from cntkpy.ops.composites import composite
from cntkpy.ops.elementwise import sqrt
from cntkpy.ops.reductions import reduce_mean

__all__ = ["image_scaler", "mean_variance_normalization", "per_dim_mean_variance_normalize"]


def standardized(x: Any, epsilon: float, axes: Any = None) -> Function:
    """With mean 0 and deviation 1. As in CNTK, epsilon is added to the deviation, outside the root."""
    centered = x - reduce_mean(x, axes)
    return centered / (sqrt(reduce_mean(centered * centered, axes)) + epsilon)


def normalized_axes(rank: int, across_channels: bool) -> list[int]:
    return list(range(0 if across_channels or rank < 2 else 1, rank))


def _normalize(x: ir.Node, epsilon: float, across_channels: bool, scales: bool) -> ir.Node:
    """Not a composite, whose axes would have to be chosen while the operand may still be a placeholder."""

    def mean(values: ir.Node) -> ir.Node:
        total = ir.reduce(values, normalized_axes(len(x.shape), across_channels))
        return total / (x.size // total.size)

    centered = x - mean(x)
    return centered / (ir.scalar.sqrt(mean(centered * centered)) + epsilon) if scales else centered


_NORMALIZATION = Operation("MeanVarianceNormalization", _normalize, guess_shape=guess_broadcast)


def mean_variance_normalization(
    operand: Any,
    epsilon: float = 0.00001,
    use_stats_across_channels: bool = False,
    do_variance_scaling: bool = True,
    name: str = "",
) -> Function:
    """Give each channel (along the first axis), or the whole sample, a mean of 0 and perhaps a deviation of 1.

    >>> C.mean_variance_normalization([[1, 3], [10, 50]], epsilon=0).eval().round(5).tolist()
    [[-1.0, 1.0], [-1.0, 1.0]]
    """
    if epsilon < 0:
        raise ValueError(f"mean_variance_normalization: epsilon cannot be negative; got {epsilon}")
    flags = {"across_channels": bool(use_stats_across_channels), "scales": bool(do_variance_scaling)}
    return apply(_NORMALIZATION, [operand], name, epsilon=float(epsilon), **flags)


def per_dim_mean_variance_normalize(operand: Any, mean: Any, inv_stddev: Any, name: str = "") -> Function:
    """``(operand - mean) * inv_stddev``.

    >>> C.per_dim_mean_variance_normalize([3, 8], [1, 2], [0.5, 2]).eval().tolist()
    [1.0, 12.0]
    """
    return composite("PerDimMeanVarianceNormalize", lambda x, m, s: (x - m) * s, [operand, mean, inv_stddev], name)


def image_scaler(x: Any, scalar: float, biases: Sequence[float], name: str = "") -> Function:
    """A (channels, height, width) image times a number, plus a bias for each channel.

    >>> C.image_scaler(np.ones((2, 1, 1)), 3, [10, 20]).eval().tolist()
    [[[13.0]], [[23.0]]]
    """

    def definition(x: Variable) -> Function:
        if x.shape != UNKNOWN_SHAPE and (len(x.shape) != 3 or 0 < x.shape[0] != len(biases)):
            raise ValueError(f"{len(biases)} biases need an image of as many channels, not the shape {x.shape}")
        return x * scalar + np.reshape(biases, (-1, 1, 1))

    return composite("ImageScaler", definition, [x], name, scalar=scalar, biases=tuple(map(float, biases)))
