"""The fast forms of sequence operations in terms of CNTK's primitives, as model files must hold them."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from cntkpy._graph.calls import OPERATIONS, Call
from cntkpy._graph.function import Function, apply
from cntkpy._graph.variables import Variable
from cntkpy.ops import elementwise, products, reductions, shapes
from cntkpy.ops.sequence.axes import broadcast_as, reconcile_dynamic_axes, unpack
from cntkpy.ops.sequence.delays import delay
from cntkpy.ops.sequence.reductions import reduce_max, reduce_sum
from cntkpy.ops.sequence.selection import GATHER_PACKED, PACKED_INDEX, SCATTER_PACKED, WHERE, Factors, slice_factors
from cntkpy.ops.sequential_convolution import in_primitives


def _is_within(x: Any, steps: int) -> Function:
    """1 on the first steps of a sequence, or on the last if `steps` is negative."""
    return delay(reconcile_dynamic_axes(0, x), 1, steps)


def _gather(x: Any, condition: Any, **attributes: Any) -> Function:
    return apply(GATHER_PACKED, [x, apply(PACKED_INDEX, [x, apply(WHERE, [condition], **attributes)])])


def _scatter(x: Any, condition: Any, factors: Factors | None) -> Function:
    index = apply(PACKED_INDEX, [condition, apply(WHERE, [condition], factors=factors)])
    return apply(SCATTER_PACKED, [x, index, condition])


def _slice(x: Any, begin: int, end: int) -> Function:
    def from_step(position: int) -> Function:
        return _is_within(x, position) if position < 0 else 1 - _is_within(x, position)

    def before_step(position: int) -> Function:
        return _is_within(x, position) if position > 0 else 1 - _is_within(x, position)

    flags = from_step(begin) * before_step(end) if begin and end else from_step(begin) if begin else before_step(end)
    return _gather(x, flags, factors=slice_factors(begin, end))


def _reduce(x: Any, reduction: str) -> Function:
    if reduction == "Mean":
        return _reduce(x, "Sum") / _reduce(reconcile_dynamic_axes(1, x), "Sum")
    padding = {"Sum": 0, "Prod": 1, "Min": inf}.get(reduction, -inf)
    padded = unpack(x, padding, no_mask_output=True)
    return apply(OPERATIONS["ReduceElements"], [padded], axes=(0,), keepdims=False, reduction=reduction)


def _softmax(x: Any) -> Function:
    terms = elementwise.exp(x - broadcast_as(reduce_max(x), x))
    return terms / broadcast_as(reduce_sum(terms), x)


def _attention_weights(v: Any, query: Any, keys: Any) -> Function:
    padded, mask = unpack(keys, 0).outputs
    scores = products.times(elementwise.tanh(query + broadcast_as(padded, query)), v)
    is_step = broadcast_as(shapes.reshape(mask, (1,), 1), query)
    return reductions.softmax(elementwise.element_select(is_step, scores, -1e30), 0)


def _attention_blend(values: Any, weights: Any) -> Function:
    terms = weights * broadcast_as(unpack(values, 0, no_mask_output=True), weights)
    return reductions.reduce_sum(terms, 0, keepdims=False)


# Each takes the operands and attributes of a call. Its result may hold further fast forms.
EXPANSIONS: dict[str, Callable[..., Function]] = {
    "Attention::Blend": _attention_blend,
    "Attention::Weights": _attention_weights,
    "Sequence::BroadcastAs": reconcile_dynamic_axes,
    "Sequence::Convolution": in_primitives,
    "Sequence::Gather": _gather,
    "Sequence::IsFirst": lambda x: _is_within(x, 1),
    "Sequence::IsLast": lambda x: _is_within(x, -1),
    "Sequence::ReduceElements": _reduce,
    "Sequence::Scatter": _scatter,
    "Sequence::Slice": _slice,
    "Sequence::Softmax": _softmax,
}


def expansion(call: Call, operands: Sequence[Variable]) -> Function:
    """What a call whose operation is in `EXPANSIONS` computes, in terms of other operands."""
    attributes, axes = dict(call.attributes), call.types[0].dynamic_axes
    is_free_gather = call.operation.name == "Sequence::Gather" and attributes["factors"] is None
    if (is_free_gather or call.operation.name == "Sequence::Convolution") and len(axes) > 1:
        attributes["axis"] = axes[1].name
    return EXPANSIONS[call.operation.name](*operands, **attributes)
