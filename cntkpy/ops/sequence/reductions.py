"""Reductions over the steps of each sequence."""

from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.calls import Operation
from cntkpy._graph.function import Function, apply
from cntkpy.ops.reductions import FOLDS

__all__ = ["reduce_max", "reduce_sum", "softmax"]


def _reduce(x: ir.Node, reduction: str) -> ir.Node:
    result = ir.fold_steps(x, FOLDS[reduction])
    return result / ir.fold_steps(ir.filled(1, ir.Type(x.dtype, (), x.rows)), "sum") if reduction == "Mean" else result


def _softmax(x: ir.Node) -> ir.Node:
    sequence = ir.sequence_index(x.rows, "sequence")
    terms = ir.scalar.exp(x - ir.gather(ir.detach(ir.fold_steps(x, "max")), sequence))
    return terms / ir.gather(ir.fold_steps(terms, "sum"), sequence)


_REDUCE = Operation("Sequence::ReduceElements", _reduce)
_SOFTMAX = Operation("Sequence::Softmax", _softmax)


def reduce_steps(seq: Any, reduction: str, name: str = "") -> Function:
    """`reduction` is Sum, Mean, Max, Min, Prod or LogSum."""
    return apply(_REDUCE, [seq], name, reduction=reduction)


def reduce_sum(seq: Any, name: str = "") -> Function:
    """The sum of each sequence.

    >>> C.sequence.reduce_sum(C.sequence.input_variable(())).eval([[1, 2], [4]]).tolist()
    [3.0, 4.0]
    """
    return reduce_steps(seq, "Sum", name)


def reduce_max(seq: Any, name: str = "") -> Function:
    """Each element's maximum over a sequence; -inf for an empty one. Each tied maximum gets the whole gradient.

    >>> C.sequence.reduce_max(C.sequence.input_variable(())).eval([[1, 2], [-4]]).tolist()
    [2.0, -4.0]
    """
    return reduce_steps(seq, "Max", name)


def softmax(seq: Any, name: str = "") -> Function:
    """exp(seq), scaled so that each element sums to 1 over the steps of a sequence.

    >>> C.sequence.softmax(C.sequence.input_variable(())).eval([[7, 7]])[0].tolist()
    [0.5, 0.5]
    """
    return apply(_SOFTMAX, [seq], name)
