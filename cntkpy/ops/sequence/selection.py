"""Choosing steps of sequences, by position or by a condition, and putting them back."""

import operator
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._core.packing import MOST_DERIVED_STEPS, Packing
from cntkpy._graph.axis import UNKNOWN_ROWS
from cntkpy._graph.calls import Context, Operation
from cntkpy._graph.function import Function, apply, combine
from cntkpy._graph.preparation import Preparation
from cntkpy._ir.nodes import require
from cntkpy._ir.sequences import sequences_of
from cntkpy.ops.sequence.axes import PREPARES, on_rows

__all__ = ["first", "gather", "is_first", "is_last", "last", "scatter", "slice", "where"]

# (a, b) says that a sequence of n steps becomes one of a * n + b. Axes derived alike from one axis are the same axis.
Factors = tuple[int, int]


def derived_rows(parent: ir.Rows, factors: Factors) -> ir.Rows:
    scale, added = factors
    require(scale > 0 or (scale == 0 and added > 0), f"{factors} does not give sequences a positive length")
    if factors == (0, 1):
        return ir.BATCH
    if factors == (1, 0) or parent == UNKNOWN_ROWS:
        return parent
    change = f"times_{scale}_{'plus' if added > 0 else 'minus'}_{abs(added)}" if scale else f"fixedSliceOf_{added}"
    return ir.Rows("sequence", f"{parent.key}_{change}")


def _repeats(packing: Packing, condition: np.ndarray) -> np.ndarray:
    # The margin keeps three thirds from making more than one step.
    return packing.repeats(condition.astype(np.float64).ravel(), 1 - float(np.finfo(condition.dtype).eps))


def _new_lengths(packing: Packing, repeats: np.ndarray) -> np.ndarray:
    return np.bincount(packing.sequence(), repeats, packing.batch_size).astype(np.int64)


def _chosen_times(packing: Packing, repeats: np.ndarray, new: Packing) -> np.ndarray:
    order = packing.unpack()
    return np.repeat(packing.time()[order], repeats[order])[new.pack()]


def _only_times(packing: Packing, repeats: np.ndarray) -> np.ndarray:
    lengths = _new_lengths(packing, repeats)
    require(lengths.max() <= 1, f"the condition is declared to choose one step of each sequence, but chose {lengths}")
    return np.bincount(packing.sequence(), repeats * (packing.time() + 1), packing.batch_size) - 1


def _where(context: Context, condition: ir.Node, factors: Factors | None = None, axis: str | None = None) -> ir.Node:
    """The step that each row of the new axis comes from. The condition is the call's last operand."""
    require(condition.size == 1, f"the condition must be a scalar, not of shape {condition.shape}")
    preparation, parent = context.preparation, sequences_of(condition.rows)
    if factors is None and parent != UNKNOWN_ROWS:
        rows = ir.Rows("sequence", axis or f"whereNodeDynamicAxis_conditionVar_{context.call.operands[-1].uid}")
    else:
        rows = derived_rows(parent, factors or (1, 0))
    repeats = preparation.array(ir.Type(ir.INDEX, (), parent), _repeats, parent, ir.dense(condition))
    if rows == ir.BATCH:
        return preparation.array(ir.Type(condition.dtype, (), rows), _only_times, parent, repeats)
    preparation.derive(rows, _new_lengths, parent, repeats)
    return preparation.array(ir.Type(condition.dtype, (), rows), _chosen_times, parent, repeats, rows)


def _rows_at(source: Packing, packing: Packing, times: np.ndarray) -> np.ndarray:
    sequences, times = packing.sequence(), times.ravel()
    require(source.batch_size == packing.batch_size, "the batch sizes differ")
    if not (fits := times < source.lengths[sequences]).all():
        wrong = fits.argmin()
        raise ValueError(f"there is no step {times[wrong]:g} in a sequence of {source.lengths[sequences[wrong]]}")
    return source.rows(sequences, np.maximum(times, -1).astype(np.int64))


def _packed_index(preparation: Preparation, source: ir.Node, times: ir.Node) -> ir.Node:
    require(source.rows is not None and times.rows is not None, "the operands need dynamic axes")
    require(times.size == 1, f"a step must be a scalar, not of shape {times.shape}")
    return preparation.array(ir.Type(ir.INDEX, (), times.rows), _rows_at, source.rows, times.rows, ir.dense(times))


def _gather_packed(context: Context, x: ir.Node, times: ir.Node) -> ir.Node:
    return ir.gather(x, _packed_index(context.preparation, x, times))


def _scatter_packed(context: Context, x: ir.Node, times: ir.Node, like: ir.Node) -> ir.Node:
    index = _packed_index(context.preparation, like, times)
    assert index.rows is not None
    return ir.scatter(ir.dense(on_rows(context.preparation, x, index.rows)), index, x.type._replace(rows=like.rows))


def _gather(context: Context, x: ir.Node, condition: ir.Node, **attributes: Any) -> ir.Node:
    if not context.is_training and not x.type.sparse and x in ir.ordered([condition]):
        # A decoder that decides where its own output ends then runs once.
        x, condition = context.preparation.computed(x, ir.dense(condition))
    return _gather_packed(context, x, _where(context, condition, **attributes))


def _scatter(context: Context, x: ir.Node, condition: ir.Node, **attributes: Any) -> ir.Node:
    return _scatter_packed(context, x, _where(context, condition, **attributes), condition)


def slice_factors(begin: int, end: int) -> Factors:
    return (0 if end > begin else 1), end - begin


def _bounds(packing: Packing, position: int) -> np.ndarray:
    return np.maximum(packing.lengths + position, 0) if position < 0 else np.minimum(packing.lengths, position)


def _slice_lengths(packing: Packing, begin: int, end: int) -> np.ndarray:
    return np.maximum((_bounds(packing, end) if end else packing.lengths) - _bounds(packing, begin), 0)


def _slice_rows(packing: Packing, begin: int, new: Packing) -> np.ndarray:
    sequences = new.sequence()
    return packing.rows(sequences, new.time() + _bounds(packing, begin)[sequences])


def _slice(context: Context, x: ir.Node, begin: int, end: int) -> ir.Node:
    rows = derived_rows(sequences_of(x.rows), slice_factors(begin, end))
    if rows == ir.BATCH:
        return ir.gather(x, ir.sequence_index(x.rows, "at", begin))
    context.preparation.derive(rows, _slice_lengths, x.rows, begin, end)
    return ir.gather(x, context.preparation.array(ir.Type(ir.INDEX, (), rows), _slice_rows, x.rows, begin, rows))


def _is_at(x: ir.Node, position: int) -> ir.Node:
    ones = ir.filled(1, ir.Type(x.dtype, (), ir.BATCH))
    return ir.scatter(ones, ir.sequence_index(x.rows, "at", position), ir.Type(x.dtype, (), x.rows))


WHERE = Operation("Where", _where, names_axis=True, **PREPARES)
# Steps stay steps until they are used, since floats could not number the rows of a large minibatch.
PACKED_INDEX = Operation("PackedIndex", lambda x, times: times, axes_from=1)
GATHER_PACKED = Operation("GatherPacked", _gather_packed, axes_from=1, **PREPARES)
SCATTER_PACKED = Operation("ScatterPacked", _scatter_packed, axes_from=2, **PREPARES)
_GATHER = Operation("Sequence::Gather", _gather, names_axis=True, axes_from=1, **PREPARES)
_SCATTER = Operation("Sequence::Scatter", _scatter, axes_from=1, **PREPARES)
_SLICE = Operation("Sequence::Slice", _slice, **PREPARES)
_IS_FIRST = Operation("Sequence::IsFirst", lambda x: _is_at(x, 0), guess_shape=lambda x: ())
_IS_LAST = Operation("Sequence::IsLast", lambda x: _is_at(x, -1), guess_shape=lambda x: ())


def _factors(typeinfo: Any) -> Factors | None:
    if typeinfo is None:
        return None
    scale, added = typeinfo
    return operator.index(scale), operator.index(added)


def where(condition: Any, name: str = "") -> Function:
    """The numbers of the steps at which a scalar condition is 1, on a new sequence axis.

    In general a step is repeated until the result is as long as the condition's sum so far: 2 doubles it.

    >>> C.sequence.where(C.sequence.input_variable(())).eval([[0, 1, 0, 2]])[0].tolist()
    [1.0, 3.0, 3.0]
    """
    return apply(WHERE, [condition], name)


def gather(seq: Any, condition: Any, new_sequence_axis_typeinfo: Any = None, name: str = "") -> Function:
    """The steps of `seq` that `where(condition)` names. Gathers by the same condition share their new axis.

    So do gathers from one axis that give the same `new_sequence_axis_typeinfo` (a, b), a promise that n steps become
    a * n + b. With (0, 1) the result has no sequence axis.

    >>> x = C.sequence.input_variable(())
    >>> C.sequence.gather(x, C.greater(x, 4)).eval([[5, 1, 7]])[0].tolist()
    [5.0, 7.0]
    """
    return apply(_GATHER, [seq, condition], name, factors=_factors(new_sequence_axis_typeinfo))


def scatter(seq: Any, condition: Any, new_sequence_axis_typeinfo: Any = None, name: str = "") -> Function:
    """The reverse of `gather`: zeros on the condition's axis, with the samples of `seq` where the condition is 1.

    >>> x = C.sequence.input_variable(())
    >>> C.sequence.scatter(C.sequence.last(x), C.sequence.is_first(x)).eval([[5, 1, 7]])[0].tolist()
    [7.0, 0.0, 0.0]
    """
    return apply(_SCATTER, [seq, condition], name, factors=_factors(new_sequence_axis_typeinfo))


def slice(seq: Any, begin_index: int, end_index: int, name: str = "") -> Function:
    """``sequence[begin_index:end_index]``, where an end of 0 is the end. A slice of one step has no sequence axis.

    >>> C.sequence.slice(C.sequence.input_variable(()), 1, 0).eval([[5, 1, 7]])[0].tolist()
    [1.0, 7.0]
    """
    begin, end = operator.index(begin_index), operator.index(end_index)
    if begin == end == 0:
        return combine([seq], name=name)
    if begin == end or max(abs(begin), abs(end)) > MOST_DERIVED_STEPS:
        raise ValueError(f"sequence.slice: {begin} to {end} is empty, or beyond the limit of {MOST_DERIVED_STEPS}")
    return apply(_SLICE, [seq], name, begin=begin, end=end)


def first(seq: Any, name: str = "") -> Function:
    """The first sample of each sequence; zeros for an empty one.

    >>> C.sequence.first(C.sequence.input_variable(())).eval([[1, 2], [3]]).tolist()
    [1.0, 3.0]
    """
    return slice(seq, 0, 1, name)


def last(seq: Any, name: str = "") -> Function:
    """The last sample of each sequence; zeros for an empty one.

    >>> C.sequence.last(C.sequence.input_variable(())).eval([[1, 2], [3]]).tolist()
    [2.0, 3.0]
    """
    return slice(seq, -1, 0, name)


def is_first(seq: Any, name: str = "") -> Function:
    """A scalar that is 1 at the first step of each sequence and 0 at the others.

    >>> C.sequence.is_first(C.sequence.input_variable(())).eval([[5, 1, 7]])[0].tolist()
    [1.0, 0.0, 0.0]
    """
    return apply(_IS_FIRST, [seq], name)


def is_last(seq: Any, name: str = "") -> Function:
    """A scalar that is 1 at the last step of each sequence and 0 at the others.

    >>> C.sequence.is_last(C.sequence.input_variable(())).eval([[5, 1, 7]])[0].tolist()
    [0.0, 0.0, 1.0]
    """
    return apply(_IS_LAST, [seq], name)
