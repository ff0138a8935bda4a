"""The two halves of additive attention, which read the encoder's steps where they lie."""

from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._core.packing import Packing
from cntkpy._graph.calls import Context, Operation
from cntkpy._graph.function import Function, apply
from cntkpy._graph.variables import UNKNOWN_SHAPE, FreeDimension, Variable
from cntkpy._ir.attention import additive_scores, blend
from cntkpy._ir.nodes import require
from cntkpy._ir.sequences import sequences_of
from cntkpy.ops.sequence.axes import longest


def _room(packing: Packing) -> int:
    """64, 256, 1024, ...: the kernels skip the padding, so it may be generous."""
    room = 64
    while room < packing.longest:
        room *= 4
    return room


def _is_only_blended(context: Context) -> bool:
    """Whether nothing could tell if the call's weights were padded further."""
    if context.is_trial:
        return False
    same: set[Variable] = set(context.call.outputs)
    for variable in context.flow.order:
        if variable in context.flow.aliases:
            if context.flow.aliases[variable] in same:
                same.add(variable)
        elif variable.call and variable.call.operation.name == "NoOp" and variable.call.operands[0] in same:
            same.add(variable)
    calls = {x.call for x in context.flow.order if x.call and x not in same and x not in context.flow.aliases}
    return same.isdisjoint(context.flow.outputs) and all(
        same.isdisjoint(call.operands[:1] if call.operation is _BLEND else call.operands) for call in calls
    )


def _numbers(batch: Packing) -> np.ndarray:
    return np.arange(batch.count)


def _per_row(context: Context, x: ir.Node) -> tuple[ir.Node, ir.Node]:
    """x with rows, and the sequence of each."""
    if ir.is_sequence(x.rows):
        return x, ir.sequence_index(x.rows, "sequence")
    numbers = context.preparation.array(ir.Type(ir.INDEX, (), ir.BATCH), _numbers, ir.BATCH)
    return ir.broadcast(x, x.shape, ir.BATCH), numbers


def _weights(context: Context, v: ir.Node, query: ir.Node, keys: ir.Node) -> ir.Node:
    require(
        len(keys.shape) == 1 and query.shape == keys.shape and v.shape == (keys.size, 1) and v.rows is None,
        "the query and the keys must be vectors of one size, and v a column of it",
    )
    width = context.preparation.size(_room if _is_only_blended(context) else longest, sequences_of(keys.rows))
    scores = additive_scores(*_per_row(context, query), keys, ir.reshape(v, keys.shape), width)
    return ir.reshape(ir.softmax(scores), (width, 1))


def _blend(context: Context, values: ir.Node, weights: ir.Node) -> ir.Node:
    require(weights.shape[1:] == (1,) and len(values.shape) == 1, "the weights must be a column, and values vectors")
    return blend(*_per_row(context, ir.reshape(weights, (weights.size,))), values)


# The operands are in the order that lists a model's parameters as CNTK does.
_WEIGHTS = Operation(
    "Attention::Weights", _weights, guess_shape=lambda *types: (FreeDimension, 1), takes_context=True, axes_from=1
)
_BLEND = Operation(
    "Attention::Blend",
    _blend,
    guess_shape=lambda values, weights: None if values.shape == UNKNOWN_SHAPE else values.shape,
    takes_context=True,
    axes_from=1,
)


def attention_weights(v: Any, query: Any, keys: Any) -> Function:
    """The softmax of ``tanh(query + key) @ v`` over a sequence of keys: a column as long as the longest sequence."""
    return apply(_WEIGHTS, [v, query, keys])


def attention_blend(values: Any, weights: Any) -> Function:
    """The steps of a sequence of values, summed by such a column."""
    return apply(_BLEND, [values, weights])
