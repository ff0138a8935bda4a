"""Attention of each row over its own sequence in a memory, which is read in place.

The inputs of these primitives are a vector for each row, each row's sequence, the spans of the memory's sequences,
and then those that cpu/attention.pxi states.
"""

from collections.abc import Callable
from typing import Any

from cntkpy._ir.indexing import gather
from cntkpy._ir.nodes import Kind, Node, Primitive, Type
from cntkpy._ir.sequences import sequence_index
from cntkpy._ir.sparse import dense
from cntkpy._ir.views import slice_axis

_JOBS = ("scores", "query_gradient", "blend", "match", "key_gradient", "spread")
_TYPICAL_LENGTH = 16


def _primitive(job: str, whole: tuple[int, ...], gradient: Callable[..., Any] | None = None) -> Primitive:
    return Primitive(
        f"attention_{job}",
        Kind.KERNEL,
        lambda vectors, *others, size, rows: Type(vectors.dtype, (size,), rows),
        gradient,
        kernel="attention",
        kernel_options=lambda node: (_TYPICAL_LENGTH * max(node.size, node.inputs[0].size), _JOBS.index(job)),
        whole=whole,
    )


def _scores_gradient(dy: Node, node: Node, query: Node, sequence: Node, spans: Node, keys: Node, v: Node) -> list[Any]:
    # The activations are computed again, which costs less than to store them for every pair of steps.
    sums = _KEY_GRADIENT(*node.inputs, dy, size=2 * v.size, rows=keys.rows)
    of_query = _QUERY_GRADIENT(*node.inputs, dy, size=v.size, rows=query.rows)
    return [of_query, None, None, slice_axis(sums, 0, 0, v.size) * v, slice_axis(sums, 0, v.size, v.size)]


def _blend_gradient(dy: Node, node: Node, weights: Node, sequence: Node, spans: Node, values: Node) -> list[Any]:
    of_weights = _MATCH(dy, sequence, spans, values, size=weights.size, rows=weights.rows)
    return [of_weights, None, None, _SPREAD(dy, sequence, spans, weights, size=values.size, rows=values.rows)]


_SCORES = _primitive("scores", (2, 3, 4), _scores_gradient)
_QUERY_GRADIENT = _primitive("query_gradient", (2, 3, 4))
_KEY_GRADIENT = _primitive("key_gradient", (0, 1, 2, 3, 4, 5))
_BLEND = _primitive("blend", (2, 3), _blend_gradient)
_MATCH = _primitive("match", (2, 3))
_SPREAD = _primitive("spread", (0, 1, 2, 3))


def _memory(x: Node) -> tuple[Node, Node]:
    return sequence_index(x.rows, "spans"), dense(gather(x, sequence_index(x.rows, "unpack")))


def additive_scores(query: Node, sequence: Node, keys: Node, v: Node, width: int) -> Node:
    """``v . tanh(query + key)`` for the keys of each row's sequence, padded to `width` with -1e30. All are vectors."""
    return _SCORES(dense(query), sequence, *_memory(keys), dense(v), size=width, rows=sequence.rows)


def blend(weights: Node, sequence: Node, values: Node) -> Node:
    """The values of each row's sequence, summed by the row's weights."""
    return _BLEND(dense(weights), sequence, *_memory(values), size=values.size, rows=sequence.rows)
