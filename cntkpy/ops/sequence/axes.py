"""Moving data from one dynamic axis to another, and between dynamic and static axes."""

import warnings
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._core.packing import Packing
from cntkpy._graph.axis import BATCH_AXIS, SEQUENCE_AXIS, UNKNOWN_ROWS, Axis
from cntkpy._graph.calls import Context, Operation, Shape
from cntkpy._graph.function import Function, apply
from cntkpy._graph.preparation import Preparation
from cntkpy._graph.variables import DEFAULT_DTYPE, UNKNOWN_SHAPE, Variable, VariableType
from cntkpy._ir.nodes import require
from cntkpy._ir.sequences import sequences_of

__all__ = ["reconcile_dynamic_axes", "to_batch", "to_sequence", "to_sequence_like", "unpack_batch"]


def _matching_rows(own: Packing, other: Packing) -> np.ndarray:
    if np.array_equal(own.lengths, other.lengths):
        return np.arange(own.count)
    require(
        own.batch_size == other.batch_size and (own.lengths == 1).all(),
        f"sequences of lengths {own.lengths} cannot be matched with sequences of lengths {other.lengths}",
    )
    return other.sequence()


def on_rows(preparation: Preparation, x: ir.Node, rows: ir.Rows) -> ir.Node:
    """x on another axis. Its sequences must be as long as those there, or single samples, which are repeated."""
    if x.rows in (None, rows):
        return ir.broadcast(x, x.shape, rows)
    if x.rows == ir.BATCH and ir.is_sequence(rows):
        return ir.gather(x, ir.sequence_index(rows, "sequence"))
    return ir.gather(x, preparation.array(ir.Type(ir.INDEX, (), rows), _matching_rows, x.rows, rows))


def _reconcile(context: Context, x: ir.Node, like: ir.Node) -> ir.Node:
    if like.rows is None:
        raise ValueError("the second operand has no dynamic axis")
    return on_rows(context.preparation, x, like.rows)


def _guess_first(x: VariableType, *others: VariableType) -> Shape | None:
    return None if x.shape == UNKNOWN_SHAPE else x.shape


def longest(packing: Packing) -> int:
    return max(1, packing.longest)


def _mask(packing: Packing, width: int) -> np.ndarray:
    return np.arange(width) < packing.lengths[:, np.newaxis]


def _unpack(context: Context, x: ir.Node, padding_value: float, no_mask_output: bool) -> tuple[ir.Node, ...]:
    width = context.preparation.size(longest, sequences_of(x.rows))
    index = ir.sequence_index(x.rows, "padded", width)
    if padding_value == 0:
        padded = ir.gather(x, index)
    else:
        padded = ir.gather(ir.dense(x), index, ir.filled(padding_value, ir.Type(x.dtype, x.shape)))
    if no_mask_output:
        return (padded,)
    return padded, context.preparation.array(ir.Type(x.dtype, (width,), ir.BATCH), _mask, x.rows, width)


def _unpadded_items(packing: Packing, width: int) -> np.ndarray:
    require(packing.longest <= width, f"a sequence of {packing.longest} steps does not fit an axis of size {width}")
    return packing.sequence() * width + packing.time()


def _as_steps(preparation: Preparation, x: ir.Node, rows: ir.Rows) -> ir.Node:
    index = preparation.array(ir.Type(ir.INDEX, (), rows), _unpadded_items, rows, x.shape[0])
    return ir.gather(x if x.shape[1:] else ir.dense(x), index, item=x.shape[1:])


def _require_batch(*nodes: ir.Node) -> None:
    require(nodes[0].shape, "the operand needs a static axis to make steps of")
    require(
        all(node.rows in (ir.BATCH, UNKNOWN_ROWS) for node in nodes),
        "the operand and its lengths must have the minibatch's batch axis, and no sequence axis",
    )


def _checked_lengths(batch: Packing, width: int, lengths: np.ndarray | None = None) -> np.ndarray:
    if lengths is None:
        return batch.lengths * width
    require(((lengths >= 0) & (lengths < width + 1)).all(), f"lengths must be from 0 to {width}, not {lengths.ravel()}")
    return lengths.ravel().astype(np.int64)


def _to_sequence(context: Context, x: ir.Node, *lengths: ir.Node, prefix: str, axis: str | None = None) -> ir.Node:
    _require_batch(x, *lengths)
    require(all(node.size == 1 for node in lengths), "the length of a sequence must be a scalar")
    rows = x.rows if x.rows == UNKNOWN_ROWS else ir.Rows("sequence", axis or prefix + context.call.operands[0].uid)
    context.preparation.derive(rows, _checked_lengths, ir.BATCH, x.shape[0], *map(ir.dense, lengths))
    return _as_steps(context.preparation, x, rows)


def _to_sequence_like(context: Context, x: ir.Node, like: ir.Node) -> ir.Node:
    # An operand whose axes are still unknown is given those of `like`.
    _require_batch(ir.feed(None, x.type._replace(rows=ir.BATCH)) if context.is_trial else x)
    return _as_steps(context.preparation, x, sequences_of(like.rows))


def _count(batch: Packing) -> int:
    return batch.count


def _unpack_batch(context: Context, x: ir.Node) -> ir.Node:
    if x.rows is None or (ir.is_sequence(x.rows) and x.rows != UNKNOWN_ROWS):
        raise ir.AxisError("the operand must have a batch axis and no sequence axis")
    count = context.preparation.size(_count, x.rows)
    return ir.gather(ir.dense(x), context.preparation.array(ir.Type(ir.INDEX, (count,)), np.arange, count))


def _has_room(batch: Packing, count: int) -> bool:
    return batch.count in (0, count)


def _to_batch(context: Context, x: ir.Node) -> ir.Node:
    if x.rows not in (None, UNKNOWN_ROWS):
        raise ir.AxisError("the operand must have no dynamic axis")
    require(x.shape, "the operand needs a static axis to make a batch of")
    preparation, count = context.preparation, x.shape[0]
    # A batch of another size than the inputs' cannot be combined with them.
    rows = ir.BATCH if preparation.size(_has_room, ir.BATCH, count) else ir.Rows("batch", count)
    preparation.derive(rows, np.ones, count)
    return ir.gather(ir.dense(x), preparation.array(ir.Type(ir.INDEX, (), rows), np.arange, count), item=x.shape[1:])


_LIKE_SECOND: dict[str, Any] = {"takes_context": True, "axes_from": 1}
PREPARES: dict[str, Any] = {"takes_context": True, "prepares": True}
_RECONCILE = Operation("ReconcileDynamicAxis", _reconcile, guess_shape=_guess_first, **_LIKE_SECOND)
_BROADCAST_AS = Operation("Sequence::BroadcastAs", _reconcile, guess_shape=_guess_first, **_LIKE_SECOND)
_TO_SEQUENCE_LIKE = Operation("ToSequenceLike", _to_sequence_like, **_LIKE_SECOND)
_UNPACK = Operation(
    "UnpackSequence", _unpack, output_count=lambda padding_value, no_mask_output: 2 - no_mask_output, **PREPARES
)
_TO_SEQUENCE = Operation("ToSequence", _to_sequence, names_axis=True, axes_from=0, **PREPARES)
_UNPACK_BATCH = Operation("UnpackBatch", _unpack_batch, **PREPARES)
_TO_BATCH = Operation("ToBatch", _to_batch, **PREPARES)


def input_variable(
    shape: Any,
    dtype: Any = DEFAULT_DTYPE,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    sequence_axis: Axis = SEQUENCE_AXIS,
    name: str = "",
) -> Variable:
    """An input of sequences. Inputs on the same `sequence_axis` must be given sequences of the same lengths.

    >>> C.sequence.input_variable(3, name="x")
    Input('x', [#, *], [3])
    """
    return Variable(shape, dtype, needs_gradient, is_sparse, (BATCH_AXIS, sequence_axis), name)


def input(*args: Any, **kwargs: Any) -> Variable:
    """An old name for `input_variable`."""
    warnings.warn("sequence.input is now called sequence.input_variable", DeprecationWarning, stacklevel=2)
    return input_variable(*args, **kwargs)


def reconcile_dynamic_axes(x: Any, dynamic_axes_as: Any, name: str = "") -> Function:
    """x on the dynamic axes of another variable. Its sequences must be as long as those; a single sample is repeated.

    >>> x, y = C.sequence.input_variable(()), C.sequence.input_variable((), sequence_axis=C.Axis("other"))
    >>> (C.reconcile_dynamic_axes(x, y) + y).eval({x: [[1, 2]], y: [[10, 20]]})[0].tolist()
    [11.0, 22.0]
    """
    return apply(_RECONCILE, [x, dynamic_axes_as], name)


def broadcast_as(operand: Any, broadcast_as_operand: Any, name: str = "") -> Function:
    """A value for each sequence, repeated at every step of the second operand.

    >>> x = C.sequence.input_variable(())
    >>> C.sequence.broadcast_as(C.sequence.last(x), x).eval([[1, 2]])[0].tolist()
    [2.0, 2.0]
    """
    return apply(_BROADCAST_AS, [operand, broadcast_as_operand], name)


def unpack(x: Any, padding_value: float, no_mask_output: bool = False, name: str = "") -> Function:
    """The steps along a new first axis, padded to the minibatch's longest sequence; then a mask of the real steps.

    A plan is compiled for each such length, and the last 64 are kept.

    >>> C.sequence.unpack(C.sequence.input_variable(()), -1, no_mask_output=True).eval([[1, 2], [3]]).tolist()
    [[1.0, 2.0], [3.0, -1.0]]
    """
    return apply(_UNPACK, [x], name, padding_value=float(padding_value), no_mask_output=bool(no_mask_output))


def to_sequence(
    x: Any, sequence_lengths: Any = None, sequence_axis_name_prefix: str = "toSequence_", name: str = ""
) -> Function:
    """The first static axis of x as a new sequence axis, with each sequence cut to its length if those are given.

    >>> x, lengths = C.input_variable(2), C.input_variable(())
    >>> [steps.tolist() for steps in C.to_sequence(x, lengths).eval({x: [[1, 2], [3, 4]], lengths: [2, 1]})]
    [[1.0, 2.0], [3.0]]
    """
    operands = [x] if sequence_lengths is None else [x, sequence_lengths]
    return apply(_TO_SEQUENCE, operands, name, prefix=sequence_axis_name_prefix)


def to_sequence_like(x: Any, dynamic_axes_like: Any, name: str = "") -> Function:
    """The first static axis of x as the sequence axis of another variable, with that one's lengths.

    >>> x, y = C.input_variable(2), C.sequence.input_variable(())
    >>> [steps.tolist() for steps in C.to_sequence_like(x, y).eval({x: [[1, 2], [3, 4]], y: [[0], [0, 0]]})]
    [[1.0], [3.0, 4.0]]
    """
    return apply(_TO_SEQUENCE_LIKE, [x, dynamic_axes_like], name)


def unpack_batch(x: Any, name: str = "") -> Function:
    """The batch axis as a first static axis, whose size is free. A plan is compiled for each batch size.

    >>> C.reduce_sum(C.unpack_batch(C.input_variable(2)), 0).eval([[1, 2], [3, 4]]).tolist()
    [[4.0, 6.0]]
    """
    return apply(_UNPACK_BATCH, [x], name)


def to_batch(x: Any, name: str = "") -> Function:
    """The first static axis of x, which has no dynamic axes, as the batch axis.

    >>> C.reduce_sum(C.to_batch([[1, 2], [3, 4]])).eval().tolist()
    [3.0, 7.0]
    """
    return apply(_TO_BATCH, [x], name)
