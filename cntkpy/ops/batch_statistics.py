"""Batch normalisation, and its predecessor, local response normalisation."""

import operator
import warnings
from functools import reduce
from math import isnan, prod
from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.calls import Context, Operation, Shape
from cntkpy._graph.function import Function, apply
from cntkpy._graph.variables import Constant
from cntkpy._ir.channels import moments, row_count, scale_channels
from cntkpy._ir.convolution import channels_first, channels_last, framed
from cntkpy._ir.effects import STORE
from cntkpy._ir.leaves import STATE

__all__ = ["batch_normalization", "local_response_normalization"]


def _pending(context: Context, kept: ir.Node) -> ir.Node:
    """A running statistic as it is after the earlier uses of its layer in this run."""
    stores = (effect for effect in reversed(context.effects) if effect.op is STORE and effect.inputs[0] is kept)
    return next((effect.inputs[1] for effect in stores), kept)


def _share_of_minibatch(samples: ir.Node, seen: ir.Node, time_constant: float) -> ir.Node:
    if time_constant < 0:
        return samples / (samples + seen)
    share = -ir.scalar.exponential_linear_unit(samples * (-1 / time_constant)) if time_constant else 1.0
    return ir.scalar.cond(seen, share, 1)


def _batch_normalization(
    context: Context,
    x: ir.Node,
    *operands: ir.Node,
    spatial: bool,
    normalization_time_constant: float = 5000,
    blend_time_constant: float = 0,
    epsilon: float = 1e-5,
    **hints: bool,
) -> ir.Node:
    """The operands are the scale, the bias, and the running mean, variance and count."""
    if not (epsilon >= 0 and blend_time_constant >= 0) or isnan(normalization_time_constant):
        raise ValueError("epsilon and blend_time_constant cannot be negative, and no setting can be NaN")
    is_spatial = spatial and len(x.shape) > 1
    image = channels_last(x) if is_spatial else ir.reshape(ir.dense(x), (x.size,))
    shapes = [image.shape[-1:]] * 4 + [()]
    if any(node.rows or node.size != prod(shape) for node, shape in zip(operands, shapes, strict=True)):
        raise ValueError(f"scale, bias, mean and variance need {image.shape[-1]} numbers each, and the count one")
    current = [*operands[:2], *(_pending(context, kept) for kept in operands[2:])]
    scale, bias, mean, variance, seen = (
        ir.reshape(ir.cast(node, x.dtype), shape) for node, shape in zip(current, shapes, strict=True)
    )

    def inverse_deviation(variance: ir.Node) -> ir.Node:
        return ir.scalar.reciprocal(ir.scalar.sqrt(variance + epsilon))

    if context.is_training:
        samples, (own_mean, own_variance) = row_count(x), moments(image)
        share = _share_of_minibatch(samples, seen, normalization_time_constant)
        values = samples * (x.size // scale.size)
        mean = ir.detach(share * own_mean + (1 - share) * mean)
        variance = ir.detach(share * own_variance * (values / (values - 1)) + (1 - share) * variance)
        for kept, value in zip(operands[2:], (mean, variance, seen + samples), strict=True):
            if kept.op is STATE:
                context.effects.append(ir.store(kept, ir.reshape(ir.cast(value, kept.dtype), kept.shape)))
        centre, factor = own_mean, inverse_deviation(own_variance)
        if blend_time_constant:
            blend = ir.scalar.copy_if(seen, 1 - samples / (samples + blend_time_constant))
            centre = blend * mean + (1 - blend) * centre
            factor = blend * inverse_deviation(variance) + (1 - blend) * factor
    else:
        centre, factor = mean, inverse_deviation(variance)
    y = scale_channels(image, centre, scale * factor, bias)
    return channels_first(y) if is_spatial else ir.reshape(y, x.shape)


def _complete(x: Shape, *others: Shape, spatial: bool, **attributes: Any) -> list[Shape]:
    sizes = x[:1] if spatial else x
    size = prod(sizes) if min(sizes, default=1) > 0 else min(sizes)

    def completed(shape: Shape) -> Shape:
        if sum(own < 0 for own in shape) == 1:
            return tuple(size if own < 0 else own for own in shape)
        return x if len(shape) == len(x) and not spatial and min(shape, default=1) < 0 else shape

    if spatial and x and x[0] < 0 < min(others[0], default=1):
        x = (prod(others[0]), *x[1:])
    return [x, *map(completed, others[:4]), *others[4:]]


def _local_response(x: ir.Node, depth_radius: int, bias: float, alpha: float, beta: float) -> ir.Node:
    if not x.shape or depth_radius < 0:
        raise ValueError("it needs an axis of channels, and a depth_radius that is not negative")
    x, channels = ir.dense(x), x.shape[0]
    radius = min(depth_radius, channels - 1)
    squares = framed(ir.scalar.sqr(x), 0, -radius, channels + 2 * radius)
    total = reduce(operator.add, (ir.slice_axis(squares, 0, start, channels) for start in range(2 * radius + 1)))
    return x * ir.scalar.exp(ir.scalar.log(total * (alpha / (2 * depth_radius + 1)) + bias) * -beta)


BATCH_NORMALIZATION = Operation(
    "BatchNormalization",
    _batch_normalization,
    _complete,
    mixes_types=True,
    takes_context=True,
    remembers_types=True,
    writes=range(3, 6),
)
LOCAL_RESPONSE = Operation("LocalResponseNormalization", _local_response)


def batch_normalization(
    operand: Any,
    scale: Any,
    bias: Any,
    running_mean: Any,
    running_inv_std: Any,
    spatial: bool,
    normalization_time_constant: float = 5000,
    blend_time_constant: float = 0,
    epsilon: float = 0.00001,
    use_cudnn_engine: bool = False,
    disable_regularization: bool = False,
    name: str = "",
    running_count: Any = None,
) -> Function:
    """``(operand - mean) / sqrt(variance + epsilon) * scale + bias``, for each element or, if `spatial`, each channel.

    Evaluation uses the running mean and variance (`running_inv_std` is the variance). Training uses those of the
    minibatch, and moves the running ones towards them by 1 - exp(-samples / normalization_time_constant); a negative
    time constant keeps a plain average. With a `blend_time_constant` T, training mixes in the running statistics
    with the weight T / (T + samples).

    >>> C.batch_normalization([7], [2], [1], [3], [4], False, epsilon=0, running_count=1).eval().tolist()
    [5.0]
    """
    if running_count is None:
        warnings.warn("batch_normalization has no running_count; pass constant(0) to keep one", stacklevel=2)
        running_count = Constant(0)
    return apply(
        BATCH_NORMALIZATION,
        [operand, scale, bias, running_mean, running_inv_std, running_count],
        name,
        spatial=bool(spatial),
        normalization_time_constant=float(normalization_time_constant),
        blend_time_constant=float(blend_time_constant),
        epsilon=float(epsilon),
        use_cudnn_engine=bool(use_cudnn_engine),
        disable_regularization=bool(disable_regularization),
    )


def local_response_normalization(
    operand: Any, depth_radius: int, bias: float, alpha: float, beta: float, name: str = ""
) -> Function:
    """``x / (bias + alpha * m) ** beta``, m being the mean square over the channels within `depth_radius`.

    Channels are the first axis. Those past its ends count as zeros.

    >>> C.local_response_normalization([[[3]], [[4]]], 1, 0, 3, 0.5).eval().ravel().round(4)
    array([0.6, 0.8], dtype=float32)
    """
    numbers = {"bias": float(bias), "alpha": float(alpha), "beta": float(beta)}
    return apply(LOCAL_RESPONSE, [operand], name, depth_radius=operator.index(depth_radius), **numbers)
