"""Additive attention, after Bahdanau, Cho and Bengio (2015)."""

import warnings
from typing import Any

from cntkpy import ops
from cntkpy._graph.function import Function
from cntkpy._graph.options import get_default_override
from cntkpy._graph.variables import Parameter
from cntkpy.layers.blocks import DEFAULT_FALSE, DEFAULT_INIT, DEFAULT_TRUE, Stabilizer, weights_init
from cntkpy.layers.higher_order_layers import named
from cntkpy.layers.layers import Dense
from cntkpy.layers.sequence import PastValueWindow
from cntkpy.ops.sequence.attention import attention_blend, attention_weights

__all__ = ["AttentionModel"]

# What a window's missing steps lose from their scores.
_PADDING_PENALTY = 50


def AttentionModel(
    attention_dim: int,
    attention_span: int | None = None,
    attention_axis: Any = None,
    init: Any = DEFAULT_INIT,
    go_backwards: Any = DEFAULT_FALSE,
    enable_self_stabilization: Any = DEFAULT_TRUE,
    name: str = "",
) -> Function:
    """``(encoder states, decoder state) ->`` the mean of the encoder's states, weighted by how well each matches.

    The match is ``tanh(encoder @ W + decoder @ W') @ v``, and the node `attention_weights` has its softmax. With the
    deprecated `attention_span` and `attention_axis`, only a `PastValueWindow` of the encoder's states is seen.

    >>> source, target = (C.sequence.input_variable(1, sequence_axis=C.Axis(name)) for name in "st")
    >>> attended = C.layers.AttentionModel(8, init=0)(source, target)
    >>> attended.eval({source: [[[1], [5]]], target: [[[0]]]})[0].round(4).tolist()
    [[3.0]]
    """
    if (attention_span is None) != (attention_axis is None) or (attention_span is not None and attention_span < 1):
        raise ValueError("AttentionModel takes a positive attention_span together with an attention_axis, or neither")
    init = get_default_override(AttentionModel, init=init)
    backwards = get_default_override(AttentionModel, go_backwards=go_backwards)
    stabilizes = get_default_override(AttentionModel, enable_self_stabilization=enable_self_stabilization)

    def steady() -> Function:
        return Stabilizer(enable_self_stabilization=stabilizes)

    to_keys, to_query = (steady() >> Dense(attention_dim, init=init, input_rank=1, bias=False) for _ in range(2))
    v = Parameter((attention_dim, 1), weights_init(init, 1), name="W") * steady()(ops.constant(1))
    finish = steady()

    def over_all(encoder_hidden_state: Any, decoder_hidden_state: Any) -> Function:
        weights = attention_weights(v, to_query(decoder_hidden_state), to_keys(encoder_hidden_state))
        return finish(attention_blend(encoder_hidden_state, ops.alias(weights, "attention_weights")))

    def over_window(h_enc: Any, h_dec: Any) -> Function:
        window, valid = PastValueWindow(attention_span or 0, attention_axis, backwards)(h_enc).outputs
        keys, window, valid = (ops.sequence.broadcast_as(x, h_dec) for x in (to_keys(window), window, valid))
        scores = ops.times(ops.tanh(to_query(h_dec) + keys), v) + (valid - 1) * _PADDING_PENALTY
        weights = ops.alias(ops.softmax(scores, attention_axis), "attention_weights")
        return finish(ops.reduce_sum(window * weights, attention_axis))

    if attention_span is None:
        return named(Function(over_all), name)
    warnings.warn("AttentionModel needs no attention_span or attention_axis", DeprecationWarning, stacklevel=2)
    return named(Function(over_window), name)
