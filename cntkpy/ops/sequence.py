"""Operations along the sequence axis."""

import operator
from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.axis import BATCH_AXIS, SEQUENCE_AXIS, Axis
from cntkpy._graph.calls import Operation
from cntkpy._graph.function import Function, apply
from cntkpy._graph.lowering import start_of_delay
from cntkpy._graph.variables import DEFAULT_DTYPE, Variable
from cntkpy.ops.broadcasting import complete_broadcast
from cntkpy.ops.elementwise import alias

__all__ = ["broadcast_as", "delay", "first", "future_value", "input_variable", "last", "past_value", "reduce_sum"]

MAX_TIME_STEP = 2**16


def _delay_type(x: ir.Node, initial: ir.Node, offset: int) -> ir.Node:
    """A delay may be in a cycle, so `Lowering` lowers it; this gives its type."""
    start_of_delay(x, initial, offset)
    return ir.dense(x)


def _broadcast_as(x: ir.Node, like: ir.Node) -> ir.Node:
    if not ir.is_sequence(like.rows) or ir.is_sequence(x.rows):
        raise ValueError("the second operand must be a sequence, and the first must not")
    return ir.broadcast(ir.align_rows(x, like)[0], x.shape, like.rows)


def _sum_steps(x: ir.Node) -> ir.Node:
    return ir.scatter(ir.dense(x), ir.sequence_index(x.rows, "sequence"), x.type._replace(rows=ir.BATCH))


_PAST_VALUE = Operation("PastValue", _delay_type, complete_broadcast)
_FUTURE_VALUE = Operation("FutureValue", _delay_type, complete_broadcast)
_STEP_AT = Operation("Sequence::At", lambda x, position: ir.gather(x, ir.sequence_index(x.rows, "at", position)))
_BROADCAST_AS = Operation("Sequence::BroadcastAs", _broadcast_as)
_SUM_STEPS = Operation("Sequence::ReduceSum", _sum_steps)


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


def _delayed(operation: Operation, x: Any, initial_state: Any, time_step: int, name: str) -> Function:
    if not 0 < operator.index(time_step) <= MAX_TIME_STEP:
        raise ValueError(f"{operation.name}: time_step must be from 1 to {MAX_TIME_STEP}, not {time_step}")
    return apply(operation, [x, 0 if initial_state is None else initial_state], name, offset=int(time_step))


def past_value(x: Any, initial_state: Any = None, time_step: int = 1, name: str = "") -> Function:
    """x as it was `time_step` steps earlier, and `initial_state` (by default 0) before the sequence's start.

    The initial state may differ by sequence. If it is itself a sequence, its last step counts.

    >>> x = C.sequence.input_variable(())
    >>> C.sequence.past_value(x, 9).eval([[1, 2, 3]])[0].tolist()
    [9.0, 1.0, 2.0]
    """
    return _delayed(_PAST_VALUE, x, initial_state, time_step, name)


def future_value(x: Any, initial_state: Any = None, time_step: int = 1, name: str = "") -> Function:
    """As `past_value`, the other way in time.

    >>> x = C.sequence.input_variable(())
    >>> C.sequence.future_value(x).eval([[1, 2, 3]])[0].tolist()
    [2.0, 3.0, 0.0]
    """
    return _delayed(_FUTURE_VALUE, x, initial_state, time_step, name)


def delay(x: Any, initial_state: Any = None, time_step: int = 1, name: str = "") -> Function:
    """`past_value` for a positive `time_step`, `future_value` for a negative one, and x itself for 0.

    >>> x = C.sequence.input_variable(())
    >>> C.sequence.delay(x, time_step=-2).eval([[1, 2, 3]])[0].tolist()
    [3.0, 0.0, 0.0]
    """
    if time_step == 0:
        return alias(x, name)
    return (past_value if time_step > 0 else future_value)(x, initial_state, abs(time_step), name)


def first(seq: Any, name: str = "") -> Function:
    """The first sample of each sequence.

    >>> C.sequence.first(C.sequence.input_variable(())).eval([[1, 2], [3]]).tolist()
    [1.0, 3.0]
    """
    return apply(_STEP_AT, [seq], name, position=0)


def last(seq: Any, name: str = "") -> Function:
    """The last sample of each sequence.

    >>> C.sequence.last(C.sequence.input_variable(())).eval([[1, 2], [3]]).tolist()
    [2.0, 3.0]
    """
    return apply(_STEP_AT, [seq], name, position=-1)


def broadcast_as(operand: Any, broadcast_as_operand: Any, name: str = "") -> Function:
    """A value for each sequence, repeated at every step of the second operand.

    >>> x = C.sequence.input_variable(())
    >>> C.sequence.broadcast_as(C.sequence.last(x), x).eval([[1, 2]])[0].tolist()
    [2.0, 2.0]
    """
    return apply(_BROADCAST_AS, [operand, broadcast_as_operand], name)


def reduce_sum(seq: Any, name: str = "") -> Function:
    """The sum of each sequence.

    >>> C.sequence.reduce_sum(C.sequence.input_variable(())).eval([[1, 2], [4]]).tolist()
    [3.0, 4.0]
    """
    return apply(_SUM_STEPS, [seq], name)
