"""Reading other steps of a sequence, which is how recurrences are made."""

import operator
from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.calls import Operation
from cntkpy._graph.function import Function, apply
from cntkpy._ir.elementwise import broadcast_shape
from cntkpy._ir.sequences import sequences_of
from cntkpy.ops.broadcasting import complete_broadcast
from cntkpy.ops.elementwise import alias

__all__ = ["delay", "future_value", "past_value"]

MAX_TIME_STEP = 2**16


def _delay_type(x: ir.Node, initial: ir.Node, offset: int) -> ir.Node:
    """A delay may be in a cycle, so `Lowering` lowers it; this gives its type."""
    return ir.broadcast(ir.dense(x), broadcast_shape([x.shape, initial.shape]), sequences_of(x.rows))


_PAST_VALUE = Operation("PastValue", _delay_type, complete_broadcast, axes_from=0)
_FUTURE_VALUE = Operation("FutureValue", _delay_type, complete_broadcast, axes_from=0)


def _delayed(operation: Operation, x: Any, initial_state: Any, time_step: int, name: str) -> Function:
    if not 0 < operator.index(time_step) <= MAX_TIME_STEP:
        raise ValueError(f"{operation.name}: time_step must be from 1 to {MAX_TIME_STEP}, not {time_step}")
    return apply(operation, [x, 0 if initial_state is None else initial_state], name, offset=int(time_step))


def past_value(x: Any, initial_state: Any = None, time_step: int = 1, name: str = "") -> Function:
    """x as it was `time_step` steps earlier, and `initial_state` (by default 0) before the sequence's start.

    The initial state may differ by sequence. If it is itself a sequence, its last steps come before the start.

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
