"""The primitives that treat each sample by itself, or all of them alike."""

from collections.abc import Callable, Sequence
from typing import Any

from cntkpy import _ir as ir
from cntkpy._formats.onnx.writing.graphs import Operators, code_of
from cntkpy._formats.onnx.writing.program import UnsupportedError
from cntkpy._formats.onnx.writing.scalars import TESTS, scalar
from cntkpy._formats.onnx.writing.scopes import Scope
from cntkpy._ir.convolution import Window
from cntkpy._ir.leaves import LITERAL
from cntkpy._ir.pooling import Pooling
from cntkpy._ir.random import GUMBEL, NORMAL, UNIFORM

# The ONNX operator of each fold, and the value that leaves it unchanged.
FOLDS = {
    "sum": ("ReduceSum", 0.0),
    "product": ("ReduceProd", 1.0),
    "max": ("ReduceMax", -float("inf")),
    "min": ("ReduceMin", float("inf")),
    "log_sum": ("ReduceLogSumExp", -float("inf")),
}
Rule = Callable[..., str]


def elementwise(scope: Scope, f: Operators, node: ir.Node, *inputs: ir.Node) -> str:
    name, first = node.op.name, inputs[0]
    if name == "cond" and first.op.name in TESTS and (first in scope.names and first not in scope.constants):
        return f.Where(TESTS[first.op.name](f, *(scope[x] for x in first.inputs)), scope[inputs[1]], scope[inputs[2]])
    if name == "sigmoid" and node in scope.under_logarithms:
        # ONNX Runtime's Sigmoid has an absolute error of about 1e-7, which the logarithm of a small result magnifies.
        return scope.graph.noted(f.Reciprocal(f.Add(f.Exp(f.Neg(scope[first])), 1.0)), "sigmoid", scope[first])
    if name == "elementwise_quotient" and _filling(scope, inputs[1]):
        return f.Div(scope[first], scope[inputs[1]])
    return scalar(f, name, *(scope[x] for x in inputs))


def _filling(scope: Scope, node: ir.Node) -> float | None:
    """The number that a node holds throughout, if it is a literal."""
    while node.op.kind is ir.Kind.VIEW:
        node = node.inputs[0]
    return float(node.options["text"]) if node.op is LITERAL and node in scope.constants else None


def _concat(scope: Scope, f: Operators, node: ir.Node, *parts: ir.Node) -> str:
    axis, fillings = node.options["axis"], [_filling(scope, part) for part in parts]
    place, sizes = scope.leading(node.rows) + axis, [part.shape[axis] for part in parts]
    if fillings.count(None) == 1 and len(set(fillings)) == 2:
        inner, [value] = fillings.index(None), set(fillings) - {None}
        pads = [0] * 2 * (rank := scope.leading(node.rows) + len(node.shape))
        pads[place], pads[rank + place] = sum(sizes[:inner]), sum(sizes[inner + 1 :])
        return f.Pad(scope[parts[inner]], scope.sizes(pads), value)
    return f.Concat(*(scope[part] for part in parts), axis=place)


def _reshape(scope: Scope, f: Operators, node: ir.Node, x: ir.Node) -> str:
    shape = list(node.shape)
    if sum(map(scope.program.is_open, shape)) == 1:
        shape = [-1 if scope.program.is_open(size) else size for size in shape]
    return f.Reshape(scope[x], scope.sizes([0] * scope.leading(x.rows) + shape))


def _transpose(scope: Scope, f: Operators, node: ir.Node, x: ir.Node) -> str:
    leading = scope.leading(x.rows)
    return f.Transpose(scope[x], perm=[*range(leading), *(leading + axis for axis in node.options["order"])])


def _slice(scope: Scope, f: Operators, node: ir.Node, x: ir.Node) -> str:
    axis, start, count, step = (node.options[name] for name in ("axis", "start", "count", "step"))
    if abs(step) > 1 and scope.program.is_open(count):
        raise UnsupportedError("it strides along an axis of free size")

    def position(number: int) -> str:
        if not 0 <= number < x.shape[axis]:
            return f.named([2**62 if number > 0 else -(2**62)])
        is_from_end = scope.program.is_open(number) and not scope.program.is_open(number - x.shape[axis])
        return scope.sizes([number - x.shape[axis] if is_from_end else number])

    return f.Slice(scope[x], position(start), position(start + count * step), [scope.leading(x.rows) + axis], [step])


def _broadcast(scope: Scope, f: Operators, node: ir.Node, x: ir.Node) -> str:
    shape = [1 if own == size else size for own, size in zip(x.shape, node.shape, strict=True)]
    return f.Expand(scope[x], scope.sizes(shape, None if x.rows else node.rows))


def _reduce(scope: Scope, f: Operators, node: ir.Node, x: ir.Node) -> str:
    (operator, neutral), leading = FOLDS[node.options["fold"]], scope.leading(x.rows)
    axes = [leading + axis for axis in node.options["axes"]]
    if not node.options["over_rows"]:
        return getattr(f, operator)(scope[x], axes)
    return f.Squeeze(getattr(f, operator)(scope.masked(x, neutral), [*range(leading), *axes]), list(range(leading)))


def _top_k(scope: Scope, node: ir.Node) -> list[str]:
    return scope.graph.add_several("TopK", 2, scope[node.inputs[0]], scope.sizes([node.options["k"]]))


def _take(scope: Scope, f: Operators, node: ir.Node, table: ir.Node, positions: ir.Node) -> str:
    if positions.op.name == "top_k" and positions.inputs[0] is table and positions in scope.names:
        return _top_k(scope, positions)[0]
    index, shared = f.index(scope.masked(positions, 0.0)), scope.leading(table.rows) + node.options["axis"]
    if not shared:
        return f.Gather(scope[table], index)
    taken = f.GatherND(scope[table], f.Unsqueeze(index, [-1]), batch_dims=shared)
    return scope.graph.noted(taken, "take", scope[table], scope[positions], axis=node.options["axis"])


def _count_up(scope: Scope, f: Operators, node: ir.Node) -> str:
    if ir.is_sequence(node.rows):
        raise UnsupportedError("it numbers the steps of all sequences together")
    shape = scope.sizes(node.shape, node.rows)
    return f.real(f.Reshape(f.Range(0, f.ReduceProd(shape, keepdims=0), 1), shape))


def _draw(scope: Scope, f: Operators, node: ir.Node, generator: ir.Node, *rate: ir.Node) -> str:
    like, distribution = f.Expand(0.0, scope.sizes(node.shape, node.rows)), node.options["distribution"]
    if distribution not in (UNIFORM, NORMAL, GUMBEL):
        raise UnsupportedError("it draws a dropout mask")
    numbers = (f.RandomNormalLike if distribution == NORMAL else f.RandomUniformLike)(like, dtype=code_of(node.dtype))
    return f.Neg(f.Log(f.Neg(f.Log(numbers)))) if distribution == GUMBEL else numbers


def _as_images(scope: Scope, f: Operators, node: ir.Node) -> str:
    """With the one leading axis that ONNX's image operators need."""
    leading = scope.leading(node.rows)
    if leading == 2:
        return f.Reshape(scope[node], scope.sizes([-1, *node.shape]))
    return scope[node] if leading else f.Unsqueeze(scope[node], [0])


def _from_images(scope: Scope, f: Operators, node: ir.Node, images: str) -> str:
    leading = scope.leading(node.rows)
    if leading == 2:
        return f.Reshape(images, scope.sizes(node.shape, node.rows))
    return images if leading else f.Squeeze(images, [0])


def _placing(scope: Scope, x: ir.Node, windows: Sequence[Window]) -> tuple[list[int], dict[str, Any]]:
    """How much to cut from the start of each axis, and then the attributes that put ONNX's windows where ours are."""
    before, after = [], []
    for window, size in zip(windows, x.shape[1:], strict=True):
        if scope.program.is_open(window.size) or (window.stride > 1 and scope.program.is_open(size)):
            raise UnsupportedError("its windows depend on a free size; give the input a fixed shape")
        overhang = window.start + window.span - size
        before.append(-window.start)
        after.append(overhang if overhang > 0 or overhang <= -window.stride else 0)
    margins = before + after
    return [min(0, margin) for margin in margins], {
        "kernel_shape": [window.size for window in windows],
        "strides": [window.stride for window in windows],
        "pads": [max(0, margin) for margin in margins],
    }


def _padded(f: Operators, images: str, margins: Sequence[int], value: float = 0.0) -> str:
    """Negative margins cut."""
    rank = len(margins) // 2
    return f.Pad(images, [0, 0, *margins[:rank], 0, 0, *margins[rank:]], value) if any(margins) else images


def _convolve(scope: Scope, f: Operators, node: ir.Node, x: ir.Node, filters: ir.Node) -> str:
    cuts, placing = _placing(scope, x, windows := node.options["windows"])
    placing |= {"dilations": [window.dilation for window in windows], "group": x.shape[0] // filters.shape[1]}
    return _from_images(scope, f, node, f.Conv(_padded(f, _as_images(scope, f, x), cuts), scope[filters], **placing))


def _pool(scope: Scope, f: Operators, node: ir.Node, x: ir.Node, *values: ir.Node) -> str:
    mode, divisor, windows = (node.options[name] for name in ("mode", "divisor", "windows"))
    if mode == Pooling.TAKE_MEAN or mode == Pooling.TAKE_MAXIMUM:
        if all(w == (size, w.stride, 1, 0, 1) for w, size in zip(windows, x.shape[1:], strict=True)):
            reduction = f.ReduceMean if mode == Pooling.TAKE_MEAN else f.ReduceMax
            return reduction(scope[x], list(range(-len(windows), 0)))
    elif mode != Pooling.PUT_AT_MAXIMUM:
        raise UnsupportedError("it is the gradient of a pooling")
    cuts, placing = _placing(scope, x, windows)
    if any(pad >= size for pad, size in zip(placing["pads"], placing["kernel_shape"] * 2, strict=True)):
        raise UnsupportedError("one of its windows lies wholly outside the image")
    images = _padded(f, _as_images(scope, f, x), cuts)
    if mode == Pooling.TAKE_MEAN:
        pooled = f.AveragePool(images, count_include_pad=int(divisor > 0), **placing)
    elif mode == Pooling.TAKE_MAXIMUM:
        pooled = f.MaxPool(images, **placing)
    else:
        places, given = scope.graph.add_several("MaxPool", 2, images, **placing)[1], _as_images(scope, f, values[0])
        zeros = f.Expand(0.0, f.Reshape(f.Size(images), [1]))
        flat = f.ScatterElements(zeros, f.Reshape(places, [-1]), f.Reshape(given, [-1]))
        filled = scope.graph.noted(f.Reshape(flat, f.Shape(images)), "unpool", given, images, **placing)
        pooled = _padded(f, filled, [-cut for cut in cuts])
    return _from_images(scope, f, node, pooled)


def _pool_regions(scope: Scope, f: Operators, node: ir.Node, x: ir.Node, regions: ir.Node) -> str:
    images, corners, cells = _as_images(scope, f, x), _as_images(scope, f, regions), node.options["cells"]
    numbers = f.Reshape(f.real(f.Range(0, f.Squeeze(f.Shape(corners, end=1)), 1)), [-1, 1, 1])
    listed = f.Concat(f.Expand(numbers, scope.sizes([regions.shape[0], 1])), corners, axis=2)
    pooled = f.MaxRoiPool(images, f.Reshape(listed, [-1, 5]), pooled_shape=list(cells))
    result = f.Reshape(pooled, scope.sizes(node.shape, node.rows))
    return scope.graph.noted(result, "pool_regions", scope[x], scope[regions], cells=cells)


def _normalize(scope: Scope, f: Operators, node: ir.Node, x: ir.Node, *statistics: ir.Node) -> str:
    operands = [_as_images(scope, f, x), *(scope[vector] for vector in statistics)]
    return _from_images(scope, f, node, f.BatchNormalization(*operands, epsilon=node.options["epsilon"]))


RULES: dict[str, Rule] = {
    "argmax": lambda scope, f, node, x: f.real(f.ArgMax(scope[x], axis=-1)),
    "broadcast": _broadcast,
    "cast": lambda scope, f, node, x: f.real(scope[x]),
    "concat": _concat,
    "convolve_planes": _convolve,
    "count_up": _count_up,
    "draw": _draw,
    "literal": lambda scope, f, node: f.real(f.Squeeze(scope.sizes([scope.program.size_in_literal(node)]))),
    "matmul": lambda scope, f, node, a, b: f.MatMul(scope[a], scope[b]),
    "mean": lambda scope, f, node, x: f.ReduceMean(scope[x], [scope.leading(x.rows) + k for k in node.options["axes"]]),
    "normalize_planes": _normalize,
    "pool_plane_regions": _pool_regions,
    "pool_planes": _pool,
    "reduce": _reduce,
    "reshape": _reshape,
    "slice": _slice,
    "softmax": lambda scope, f, node, x: (f.LogSoftmax if node.options["log"] else f.Softmax)(scope[x], axis=-1),
    "take": _take,
    "top_k": lambda scope, f, node, scores: f.real(_top_k(scope, node)[1]),
    "transpose": _transpose,
}
