"""Convolution along the sequence axis: each step of the result gathers its window from the packed steps."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._core.packing import Packing
from cntkpy._graph.axis import UNKNOWN_ROWS
from cntkpy._graph.calls import OPERATIONS, Context, Operation, Shape
from cntkpy._graph.function import Function, apply
from cntkpy._ir.sequences import sequences_of
from cntkpy.ops.elementwise import stop_gradient
from cntkpy.ops.sequence.axes import PREPARES, unpack
from cntkpy.ops.sequence.selection import derived_rows
from cntkpy.ops.shapes import swapaxes
from cntkpy.ops.sliding import CONVOLUTION, Settings, complete_shapes, lower_convolution


def _lengths(packing: Packing, reach: int, stride: int, is_padded: bool) -> np.ndarray:
    return np.maximum((packing.lengths - (1 if is_padded else reach)) // stride + 1, 0)


def _window_rows(packing: Packing, new: Packing, taps: range, reach: int, stride: int, is_padded: bool) -> np.ndarray:
    sequences, starts = new.sequence(), new.time() * stride
    if is_padded:
        starts += ((packing.lengths - 1) % stride // 2 - (reach - 1) // 2)[sequences]
    return packing.rows(np.repeat(sequences, len(taps)), np.add.outer(starts, taps).ravel()).reshape(-1, len(taps))


def _convolve_steps(context: Context, weights: ir.Node, x: ir.Node, **attributes: Any) -> ir.Node:
    settings, rank, rows = Settings(**attributes), len(x.shape) + 1, sequences_of(x.rows)
    if rank < 2:
        raise ValueError("the operand needs an axis of channels, or reduction_rank 0")
    _, (stride, dilation, is_padded, *_), *others = settings.axes(rank)
    size = settings.kernel(weights.shape, rank)[1]
    reach = (size - 1) * dilation + 1
    if stride == 1 or rows == UNKNOWN_ROWS:
        new_rows = derived_rows(rows, (1, 0 if is_padded else 1 - reach))
    else:
        new_rows = ir.Rows("sequence", f"{rows.key}_less_{0 if is_padded else reach - 1}_over_{stride}")
    if new_rows != rows:
        context.preparation.derive(new_rows, _lengths, rows, reach, stride, is_padded)

    def steps(taps: range) -> ir.Node:
        type = ir.Type(ir.INDEX, (len(taps),), new_rows)
        return ir.gather(
            x, context.preparation.array(type, _window_rows, rows, new_rows, taps, reach, stride, is_padded)
        )

    if x.type.sparse and weights.shape[1:] == (*x.shape, size) and weights.rows is None:
        tables = [ir.transpose(ir.reshape(ir.slice_axis(weights, 2, tap, 1), weights.shape[:2])) for tap in range(size)]
        inputs = [steps(range(tap, tap + 1)) for tap in range(0, reach, dilation)]
        return ir.reshape(reduce(operator.add, map(ir.sparse_product, inputs, tables, strict=True)), weights.shape[:1])
    whole = (1, 1, False, 0, 0)
    columns = zip(whole, whole, *others, strict=True)
    static = dict(zip(("strides", "dilation", "auto_padding", "lower_pad", "upper_pad"), columns, strict=True))
    patches = ir.transpose(steps(range(0, reach, dilation)), (1, 0, *range(2, rank)))
    y = lower_convolution(weights, patches, **{**attributes, **static})
    return ir.reshape(y, (y.shape[0], *y.shape[2:]))


def _complete(weights: Shape, x: Shape, **attributes: Any) -> list[Shape]:
    weights, patch = complete_shapes(weights, (*x[:1], 1, *x[1:]), **attributes)
    return [weights, (*patch[:1], *patch[2:]) if x else x]


def _sequence_shape(context: Context, weights: ir.Node, x: ir.Node, **attributes: Any) -> ir.Node:
    settings, rank = Settings(**attributes), len(x.shape) + 1
    (stride, dilation, is_padded, *_), size = settings.axes(rank)[1], settings.kernel(weights.shape, rank)[1]
    window = (size - 1) * dilation + 1, stride, is_padded
    return context.preparation.array(ir.Type(x.dtype, (), ir.BATCH), _lengths, sequences_of(x.rows), *window)


SEQUENTIAL_CONVOLUTION = Operation("Sequence::Convolution", _convolve_steps, _complete, **PREPARES)
# The length of each sequence of the result.
SEQUENCE_SHAPE = Operation("ConvolutionSequenceShape", _sequence_shape, _complete, **PREPARES)


def in_primitives(weights: Any, x: Any, axis: str | None = None, **attributes: Any) -> Function:
    """The form that model files hold, which pads the sequences to the longest. `axis` names the result's."""
    image = swapaxes(unpack(x, 0, no_mask_output=True), 0, 1)
    steps = swapaxes(apply(CONVOLUTION, [weights, image], **attributes), 0, 1)
    lengths = stop_gradient(apply(SEQUENCE_SHAPE, [weights, x], **attributes))
    return apply(OPERATIONS["ToSequence"], [steps, lengths], prefix="ConvOverSequenceAxisPrefix", axis=axis)
