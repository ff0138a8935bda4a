"""Changing a parameter or a constant from within a graph."""

from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.axis import UNKNOWN_ROWS
from cntkpy._graph.calls import Context, Operation
from cntkpy._graph.function import Function, apply
from cntkpy._ir.effects import ASSIGN
from cntkpy._ir.leaves import STATE
from cntkpy.ops.broadcasting import complete_broadcast

__all__ = ["assign"]


def _assign(context: Context, target: ir.Node, value: ir.Node) -> ir.Node:
    if {target.rows, value.rows} - {None, UNKNOWN_ROWS} or target.shape != value.shape:
        raise ValueError("the operands must have the same shape, and no dynamic axes")
    value = ir.cast(ir.dense(value), target.dtype)
    if target.op is STATE:
        context.effects.append(ASSIGN(target, value))
    elif not context.is_trial:
        raise ValueError("only a parameter or a constant can be assigned to")
    return ir.detach(value)


_ASSIGN = Operation("Assign", _assign, complete_broadcast, mixes_types=True, takes_context=True, writes=range(1))


def assign(ref: Any, input: Any, name: str = "") -> Function:
    """The value of `input`, which is also stored in the parameter or constant `ref` once the run is over.

    The rest of the run sees the old value, and so does the `backward` that follows a `forward`.

    >>> counter = C.constant(0)
    >>> step = C.assign(counter, counter + 1)
    >>> [float(step.eval()) for _ in range(3)], float(counter.value)
    ([1.0, 2.0, 3.0], 3.0)
    """
    return apply(_ASSIGN, [ref, input], name)
