"""Matrix products."""

from math import prod
from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.calls import Operation, Shape
from cntkpy._graph.function import Function, apply
from cntkpy._graph.variables import UNKNOWN_SHAPE, InferredDimension, VariableType

__all__ = [
    "TIMES_NO_INFERRED_INPUT_RANK",
    "TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK",
    "times",
    "times_transpose",
]

TIMES_NO_INFERRED_INPUT_RANK = -1
TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK = -2


def _contract(left: ir.Node, right: ir.Node, output_rank: int, infer_input_rank_to_map: int = -1) -> ir.Node:
    left, right = ir.align_rows(left, right)
    if infer_input_rank_to_map == TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK:
        steps = _contract(left, right, output_rank)
        return ir.scatter(steps, ir.sequence_index(steps.rows, "sequence"), steps.type._replace(rows=ir.BATCH))
    if not 0 <= output_rank <= len(right.shape):
        raise ValueError(f"output_rank is {output_rank}, but the right operand has shape {right.shape}")
    inner, outputs = right.shape[: len(right.shape) - output_rank], right.shape[len(right.shape) - output_rank :]
    mapped = left.shape[: max(0, len(left.shape) - len(inner))]
    if left.shape[len(mapped) :] != inner:
        raise ValueError(f"shape {left.shape} must end in {inner} to be multiplied by shape {right.shape}")
    matrix = ir.reshape(right, (prod(inner), prod(outputs)))
    if left.type.sparse and len(inner) == 1 and right.rows is None:
        return ir.reshape(ir.sparse_product(left, matrix), mapped + outputs)
    return ir.reshape(ir.product(ir.reshape(left, (prod(mapped), prod(inner))), matrix), mapped + outputs)


def _complete_times(left: Shape, right: Shape, output_rank: int, infer_input_rank_to_map: int) -> list[Shape]:
    inner = len(right) - output_rank
    if infer_input_rank_to_map >= 0 and inner > 0 and right[0] == InferredDimension:
        right = (InferredDimension,) * (len(left) - infer_input_rank_to_map - inner) + right
        inner = len(right) - output_rank
    if not 0 < inner <= len(left):
        return [left, right]
    pairs = list(zip(left[-inner:], right[:inner], strict=True))
    return [
        left[:-inner] + tuple(other if own < 0 < other else own for own, other in pairs),
        tuple(other if own < 0 else own for other, own in pairs) + right[inner:],
    ]


def _guess_times(left: VariableType, right: VariableType, output_rank: int, **attributes: Any) -> Shape | None:
    return None if right.shape == UNKNOWN_SHAPE else right.shape[len(right.shape) - output_rank :]


def _contract_transposed(left: ir.Node, right: ir.Node) -> ir.Node:
    if not 1 <= len(right.shape) <= 2:
        raise ValueError(f"the right operand must be a vector or a matrix, not of shape {right.shape}")
    return _contract(left, ir.transpose(ir.reshape(right, (right.size // right.shape[-1], right.shape[-1]))), 1)


def _complete_transposed(left: Shape, right: Shape) -> list[Shape]:
    left, right = _complete_times(left, right[::-1], len(right) - 1, -1)
    return [left, right[::-1]]


def _guess_transposed(left: VariableType, right: VariableType) -> Shape | None:
    return None if right.shape == UNKNOWN_SHAPE else right.shape[:-1] or (1,)


_TIMES = Operation("Times", _contract, _complete_times, _guess_times)
_TIMES_TRANSPOSE = Operation("TransposeTimes", _contract_transposed, _complete_transposed, _guess_transposed)


def times(left: Any, right: Any, output_rank: int = 1, infer_input_rank_to_map: int = -1, name: str = "") -> Function:
    """``left @ right``, summed over all the axes of `right` but its last `output_rank`. `left` may be sparse.

    If `right` is a parameter whose first size is inferred, an `infer_input_rank_to_map` of n >= 0 gives it
    as many axes as it takes to leave the first n axes of `left`. With -2, the products are summed along each sequence.

    >>> C.times([1, 2], [[1, 0, 5], [0, 1, 5]]).eval().tolist()
    [1.0, 2.0, 15.0]
    """
    return apply(_TIMES, [left, right], name, output_rank=output_rank, infer_input_rank_to_map=infer_input_rank_to_map)


def times_transpose(left: Any, right: Any, name: str = "") -> Function:
    """``left @ right.T``. A vector on the right counts as one row.

    >>> C.times_transpose([1, 2], [[1, 0], [5, 5]]).eval().tolist()
    [1.0, 15.0]
    """
    return apply(_TIMES_TRANSPOSE, [left, right], name)
