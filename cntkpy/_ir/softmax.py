"""Primitives that look along the last axis: softmax, its cross-entropy, and argmax."""

from cntkpy._ir.elementwise import reduce, scalar
from cntkpy._ir.nodes import Kind, Node, Primitive, Type, common_dtype, common_rows, require
from cntkpy._ir.sparse import dense
from cntkpy._ir.views import broadcast


def _per_line(x: Node) -> Type:
    return Type(x.dtype, (*x.shape[:-1], 1), x.rows)


def _softmax_gradient(dy: Node, node: Node, x: Node) -> list[Node]:
    last = [len(x.shape) - 1]
    if node.options["log"]:
        return [dy - scalar.exp(node) * reduce(dy, last)]
    return [node * (dy - reduce(dy * node, last))]


def _cross_entropy_type(scores: Node, labels: Node) -> Type:
    require(scores.shape == labels.shape, f"the scores have shape {scores.shape} but the labels {labels.shape}")
    common_dtype(scores, labels)
    return _per_line(scores)


def _label_options(node: Node) -> tuple[int, int]:
    return node.inputs[0].shape[-1], node.inputs[1].type.sparse


SOFTMAX = Primitive(
    "softmax",
    Kind.KERNEL,
    lambda x, log: x.type,
    _softmax_gradient,
    kernel_options=lambda node: (node.shape[-1], node.options["log"]),
)
CROSS_ENTROPY = Primitive(
    "cross_entropy",
    Kind.KERNEL,
    _cross_entropy_type,
    lambda dy, node, scores, labels: [CROSS_ENTROPY_GRADIENT(scores, labels, dy), -dy * scores],
    kernel_options=_label_options,
)
CROSS_ENTROPY_GRADIENT: Primitive = Primitive(
    "cross_entropy_gradient", Kind.KERNEL, lambda scores, labels, dy: scores.type, kernel_options=_label_options
)
ARGMAX = Primitive(
    "argmax",
    Kind.KERNEL,
    _per_line,
    kernel_options=lambda node: (node.inputs[0].shape[-1], node.inputs[0].type.sparse),
    scratch=lambda node: Type(node.dtype, node.inputs[0].shape[-1:]) if node.inputs[0].type.sparse else None,
)


def softmax(x: Node, log: bool = False) -> Node:
    return SOFTMAX(dense(x), log=log)


def cross_entropy(scores: Node, labels: Node) -> Node:
    """log_sum_exp(scores) - sum(labels * scores), with a last axis of size 1. The labels may be sparse."""
    rows = common_rows(scores, labels)
    return CROSS_ENTROPY(broadcast(dense(scores), scores.shape, rows), broadcast(labels, labels.shape, rows))


def argmax(x: Node) -> Node:
    """The position of the first maximum, as a real number, with a last axis of size 1. x may be sparse."""
    return ARGMAX(x)
