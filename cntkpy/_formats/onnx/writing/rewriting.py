"""Brings the IR close to ONNX: nothing sparse, channels first, and no primitive that others can express."""

from collections.abc import Callable, Sequence
from typing import Any

from cntkpy import _ir as ir
from cntkpy._compiler.folding import fold
from cntkpy._compiler.hoisting import split_products
from cntkpy._ir.convolution import channels_first, channels_last
from cntkpy._ir.leaves import LITERAL


def _primitive(name: str) -> ir.Primitive:
    return ir.Primitive(name, ir.Kind.KERNEL, lambda *inputs, type, **options: type)


# These are ONNX's operators, for which we have no kernels.
FOREIGN = tuple(
    map(_primitive, ("matmul", "mean", "convolve_planes", "pool_planes", "pool_plane_regions", "normalize_planes"))
)
_MATMUL, _MEAN, _CONV, _POOL, _REGIONS, _NORMALIZE = FOREIGN


def _planes(primitive: ir.Primitive, node: ir.Node, *inputs: ir.Node, **options: Any) -> ir.Node:
    return channels_last(primitive(*inputs, type=channels_first(node).type, **options))


def _convolve(node: ir.Node, x: ir.Node, weights: ir.Node) -> ir.Node:
    rank = len(weights.shape)
    filters = ir.transpose(weights, [rank - 1, rank - 2, *range(rank - 2)])
    return _planes(_CONV, node, channels_first(x), filters, windows=node.options["windows"])


def _pool(node: ir.Node, *images: ir.Node) -> ir.Node:
    return _planes(_POOL, node, *map(channels_first, images), **node.options) if node.options["windows"] else images[-1]


def _pool_regions(node: ir.Node, image: ir.Node, regions: ir.Node) -> ir.Node:
    type = ir.transpose(node, (0, 3, 1, 2)).type
    pooled = _REGIONS(channels_first(image), ir.reshape(regions, (regions.size // 4, 4)), type=type, **node.options)
    return ir.transpose(pooled, (0, 2, 3, 1))


def _statistics(factor: ir.Node) -> tuple[ir.Node, ir.Node, float] | None:
    """The scale, variance and epsilon of a factor that is ``scale * reciprocal(sqrt(variance + epsilon))``."""
    node = factor
    for name in ("elementwise_product", "reciprocal", "sqrt"):
        if node.op.name != name:
            return None
        node = node.inputs[-1]
    if node.op.name != "sum" or (epsilon := ir.ordered(node.inputs[1:])[0]).op is not LITERAL:
        return None
    return factor.inputs[0], node.inputs[0], float(epsilon.options["text"])


def _scale_channels(node: ir.Node, x: ir.Node, centre: ir.Node, factor: ir.Node, offset: ir.Node) -> ir.Node:
    if not (statistics := _statistics(factor)):
        return (x - centre) * factor + offset
    scale, variance, epsilon = statistics
    return _planes(_NORMALIZE, node, channels_first(x), scale, offset, centre, variance, epsilon=epsilon)


def _quotient(node: ir.Node, total: ir.Node, divisor: ir.Node) -> ir.Node:
    """As a mean, it needs no arithmetic on a size that may be free."""
    while divisor.op.kind is ir.Kind.VIEW:
        divisor = divisor.inputs[0]
    is_sum = total.op.name == "reduce" and total.options["fold"] == "sum" and not total.options["over_rows"]
    if is_sum and divisor.op is LITERAL and float(divisor.options["text"]) == float(total.inputs[0].size // total.size):
        return _MEAN(total.inputs[0], type=node.type, axes=total.options["axes"])
    return node


def _one_hot(node: ir.Node, positions: ir.Node, *others: ir.Node) -> ir.Node:
    columns = ir.count_up(ir.Type(node.dtype, node.shape[-1:]))
    return ir.scalar.equal(ir.reshape(ir.scalar.floor(positions), (*positions.shape, 1)), columns)


def _matmul(node: ir.Node, a: ir.Node, b: ir.Node) -> ir.Node:
    if node.options.get("summed"):
        return ir.reduce(_MATMUL(a, b, type=node.type._replace(rows=a.rows or b.rows)), (), over_rows=True)
    if b.rows is None and len(node.shape) == 2 and node.shape[0] == 1:
        vector = _MATMUL(ir.reshape(a, a.shape[1:]), b, type=node.type._replace(shape=node.shape[1:]))
        return ir.reshape(vector, node.shape)
    return _MATMUL(a, b, type=node.type)


def _look_up(positions: ir.Node, table: ir.Node) -> ir.Node:
    """The product of one-hot rows and a table."""
    positions = ir.scalar.floor(positions)
    within = ir.scalar.clip(0, table.shape[0] - 1, positions)
    is_found = ir.reshape(ir.scalar.equal(within, positions), (*positions.shape, 1))
    return ir.scalar.cond(is_found, ir.take(table, within, 0), 0)


def _cross_entropy(node: ir.Node, scores: ir.Node, labels: ir.Node) -> ir.Node:
    last = [len(scores.shape) - 1]
    return ir.reduce(scores, last, fold="log_sum") - ir.reduce(ir.scalar.copy_if(labels, labels * scores), last)


def _memory(like: ir.Node, memory: ir.Node, width: int) -> list[ir.Node]:
    """For each row of `like`, its sequence in an attention's memory, padded; and which steps of that are real."""
    steps = memory.inputs[0]
    index = ir.sequence_index(steps.rows, "padded", width)
    ones = ir.filled(1, ir.Type(steps.dtype, (), steps.rows))
    return ir.align_rows(like, ir.gather(steps, index), ir.gather(ones, index))[1:]


def _attention_scores(node: ir.Node, query: ir.Node, sequence: ir.Node, spans: ir.Node, *others: ir.Node) -> ir.Node:
    (keys, is_real), v = _memory(query, others[0], node.size), others[1]
    terms = _MATMUL(
        ir.scalar.tanh(keys + query), ir.reshape(v, (v.size, 1)), type=node.type._replace(shape=(node.size, 1))
    )
    return ir.scalar.cond(is_real, ir.reshape(terms, node.shape), -1e30)


def _attention_blend(node: ir.Node, weights: ir.Node, sequence: ir.Node, spans: ir.Node, memory: ir.Node) -> ir.Node:
    values, type = _memory(weights, memory, weights.size)[0], node.type._replace(shape=(1, node.size))
    return ir.reshape(_MATMUL(ir.reshape(weights, (1, weights.size)), values, type=type), node.shape)


_RULES: dict[str, Callable[..., ir.Node]] = {
    "attention_blend": _attention_blend,
    "attention_scores": _attention_scores,
    "convolve": _convolve,
    "cross_entropy": _cross_entropy,
    "densify": lambda node, x: x,
    "elementwise_quotient": _quotient,
    "one_hot": _one_hot,
    "placed": lambda node, x: x,
    "pool": _pool,
    "pool_regions": _pool_regions,
    "product": _matmul,
    "scale_channels": _scale_channels,
    "sparse_product": _matmul,
    "sparse_rows": lambda node, indptr, *others: ir.feed(indptr.options["key"].key, node.type),
}


def rewritten(roots: Sequence[ir.Node]) -> list[ir.Node]:
    positions: dict[ir.Node, ir.Node] = {}

    def rule(node: ir.Node, original: ir.Node) -> ir.Node:
        node.type = node.type._replace(sparse=False)
        if node.op.name == "sparse_product" and node.inputs[0] in positions:
            return _look_up(positions[node.inputs[0]], node.inputs[1])
        result = _RULES[node.op.name](node, *node.inputs) if node.op.name in _RULES else node
        if node.op.name == "one_hot":
            positions[result] = node.inputs[0]
        elif node.op.name == "reshape" and original.type.sparse and node.inputs[0] in positions:
            positions[result] = ir.reshape(positions[node.inputs[0]], node.shape[:-1])
        return result

    # A second folding merges the views that the first has turned from transposes into reshapes.
    return fold(fold(ir.rewrite(split_products(roots), rule)))
