"""Measures of how well items are ordered: edit distance and NDCG. Each is one number for a minibatch."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._core.packing import Packing
from cntkpy._core.storage import Storage
from cntkpy._graph.calls import Context, Operation
from cntkpy._graph.function import Function, apply
from cntkpy._ir.criteria import EDIT_DISTANCE, criterion
from cntkpy._ir.nodes import require
from cntkpy._runtime.executable import output_node
from cntkpy.losses.ranking import NDCG_AT_1, ranked
from cntkpy.ops.broadcasting import complete_broadcast

__all__ = ["edit_distance_error", "ndcg_at_1"]


def _edit_distance(
    context: Context, a: ir.Node, b: ir.Node, penalties: tuple[float, ...], squash: bool, ignored: tuple[int, ...]
) -> ir.Node:
    require(a.size == b.size, "the operands differ in size")
    require(all(x.rows == ir.BATCH or ir.is_sequence(x.rows) for x in (a, b)), "the operands need a batch axis")
    inputs = []
    for x in (a, b):
        spans = context.preparation.array(ir.Type(ir.INDEX, (2,), ir.BATCH), Packing.spans, x.rows)
        inputs += [spans, output_node(ir.argmax(ir.reshape(x, (x.size,))))]
    tables = np.array(penalties, a.dtype), np.isin(np.arange(a.size), ignored).astype(a.dtype)
    inputs += [ir.state(Storage.holding(table)) for table in tables]
    found = criterion(EDIT_DISTANCE, inputs, ir.Type(a.dtype, (2,), ir.BATCH), squash)
    edits, tokens = (ir.sum_all(ir.slice_axis(found, 0, column, 1)) for column in (0, 1))
    return edits * ir.sum_all(ir.filled(1, ir.Type(a.dtype, (), a.rows))) / tokens


_EDIT_DISTANCE = Operation("EditDistanceError", _edit_distance, complete_broadcast, takes_context=True)
_NDCG = Operation("NDCG", lambda *operands: 100 * ir.sum_all(ranked(NDCG_AT_1, *operands)[2]))


def edit_distance_error(
    input_a: Any,
    input_b: Any,
    subPen: float = 1,
    delPen: float = 1,
    insPen: float = 1,
    squashInputs: bool = False,
    tokensToIgnore: Iterable[int] = (),
    name: str = "",
) -> Function:
    """The edits between sequences of best classes, for each token of `input_b`, times the number of samples.

    The penalties for a substitution, a deletion and an insertion choose the alignment; each edit then counts as 1.
    `squashInputs` merges repeated classes, after which `tokensToIgnore` are dropped.

    >>> a, b = C.sequence.input_variable(2), C.sequence.input_variable(2)
    >>> C.edit_distance_error(a, b).eval({a: [[[1, 0], [0, 1]]], b: [[[1, 0], [1, 0]]]}).tolist()
    1.0
    """
    return apply(
        _EDIT_DISTANCE,
        [input_a, input_b],
        name,
        penalties=(float(subPen), float(delPen), float(insPen)),
        squash=bool(squashInputs),
        ignored=tuple(map(operator.index, tokensToIgnore)),
    )


def ndcg_at_1(output: Any, gain: Any, group: Any, name: str = "") -> Function:
    """The gain of each query's best-scored item as a percentage of its first item's: the mean, times the samples.

    The operands are as for `lambda_rank`.

    >>> score, gain, group = (C.input_variable(1) for _ in range(3))
    >>> C.ndcg_at_1(score, gain, group).eval({score: [[1], [2]], gain: [[4], [1]], group: [[7], [7]]}).tolist()
    50.0
    """
    return apply(_NDCG, [output, gain, group], name)
