"""cuDNN's recurrent networks, as ordinary recurrences over slices of their one parameter."""

import operator
from collections.abc import Iterator
from math import prod
from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.calls import Context, Operation, Shape
from cntkpy._graph.function import Function, apply
from cntkpy._graph.variables import InferredDimension
from cntkpy._ir.nodes import require
from cntkpy._ir.sequences import sequences_of

__all__ = ["optimized_rnnstack"]

MAX_LAYERS = 1024
_GATES = {"lstm": 4, "gru": 3, "rnnTanh": 1, "rnnReLU": 1}


def piece_shapes(inputs: int, hidden_size: int, num_layers: int, bidirectional: bool, recurrent_op: str) -> list[Shape]:
    """The parts of the weights, in order: two matrices for each layer and direction, then two biases for each."""
    gates, directions = _GATES[recurrent_op] * hidden_size, 1 + bidirectional
    sizes = [inputs] * directions + [directions * hidden_size] * (directions * (num_layers - 1))
    matrices: list[Shape] = [(gates, columns) for size in sizes for columns in (size, hidden_size)]
    return matrices + [(gates,)] * len(matrices)


def _complete(x: Shape, weights: Shape, **attributes: Any) -> list[Shape]:
    if InferredDimension in weights and len(x) == 1 and x[0] > 0:
        total, hidden = sum(map(prod, piece_shapes(x[0], **attributes))), attributes["hidden_size"]
        weights = (total,) if len(weights) == 1 else (total // hidden, hidden)
    return [x, weights]


def _pieces(weights: ir.Node, shapes: list[Shape]) -> Iterator[ir.Node]:
    flat, start = ir.reshape(weights, (weights.size,)), 0
    for shape in shapes:
        yield ir.reshape(ir.slice_axis(flat, 0, start, prod(shape)), shape)
        start += prod(shape)


def _project(x: ir.Node, matrix: ir.Node) -> ir.Node:
    if x.type.sparse:
        return ir.sparse_product(x, ir.transpose(matrix))
    return ir.reshape(ir.product(ir.reshape(x, (1, x.size)), ir.transpose(matrix)), matrix.shape[:1])


def _recur(context: Context, layer: int, kind: str, offset: int, x: ir.Node, *weights: ir.Node) -> ir.Node:
    (W, R, bW, bR), stages = weights, context.preparation
    size, sigmoid, tanh = R.shape[1], ir.scalar.sigmoid, ir.scalar.tanh
    type = ir.Type(x.dtype, (size,), x.rows)

    def gates(stacked: ir.Node) -> list[ir.Node]:
        return [ir.slice_axis(stacked, 0, gate * size, size) for gate in range(_GATES[kind])]

    old = stages.open_delay((context.call, layer, "h"), type, offset)
    if kind == "gru":
        given, kept = gates(_project(x, W) + bW), gates(_project(old, R) + bR)
        reset, update = (sigmoid(given[gate] + kept[gate]) for gate in (0, 1))
        h = (1 - update) * tanh(given[2] + reset * kept[2]) + update * old
    else:
        levels = gates(bW + bR + _project(x, W) + _project(old, R))
        if kind == "lstm":
            old_cell = stages.open_delay((context.call, layer, "c"), type, offset)
            cell = sigmoid(levels[1]) * old_cell + sigmoid(levels[0]) * tanh(levels[2])
            stages.close_delay(old_cell, cell)
            h = sigmoid(levels[3]) * tanh(cell)
        else:
            h = tanh(levels[0]) if kind == "rnnTanh" else ir.scalar.linear_rectifier(levels[0])
    stages.close_delay(old, h)
    return h


def _stack(
    context: Context,
    x: ir.Node,
    weights: ir.Node,
    hidden_size: int,
    num_layers: int,
    bidirectional: bool,
    recurrent_op: str,
) -> ir.Node:
    sequences_of(x.rows)
    require(len(x.shape) == 1 and weights.rows is None, "the operand must be a vector; weights have no dynamic axis")
    shapes = piece_shapes(x.size, hidden_size, num_layers, bidirectional, recurrent_op)
    total = sum(map(prod, shapes))
    require(weights.size == total, f"this network has {total} weights, not {weights.size}")
    pieces = list(_pieces(weights, shapes))
    matrices, biases = iter(pieces[: len(pieces) // 2]), iter(pieces[len(pieces) // 2 :])
    for layer in range(num_layers):
        parts = [
            _recur(context, layer, recurrent_op, offset, x, next(matrices), next(matrices), next(biases), next(biases))
            for offset in (1, -1)[: 1 + bidirectional]
        ]
        x = ir.concat(parts, 0)
    return x


_STACK = Operation("OptimizedRNNStack", _stack, _complete, takes_context=True)


def optimized_rnnstack(
    operand: Any,
    weights: Any,
    hidden_size: int,
    num_layers: int,
    bidirectional: bool = False,
    recurrent_op: str = "lstm",
    name: str = "",
) -> Function:
    """Stacked recurrences of the kind "lstm", "gru", "rnnTanh" or "rnnReLU", with all their weights in one parameter.

    Its shape may be inferred. As in cuDNN it holds, for each layer and then direction, a matrix (gates, inputs) and one
    (gates, hidden); then a bias for each matrix. An LSTM's gates are input, forget, candidate and output; a GRU's are
    reset, update and candidate. A bidirectional layer's output has the forward half first.

    >>> weights = C.parameter((C.InferredDimension, 1), init=0.5)
    >>> stack = C.optimized_rnnstack(C.sequence.input_variable(1), weights, 1, 1, recurrent_op="rnnReLU")
    >>> stack.eval([[[1], [2], [3]]])[0].tolist()
    [[1.5], [2.75], [3.875]]
    """
    if recurrent_op not in _GATES:
        raise ValueError(f"optimized_rnnstack: recurrent_op must be one of {list(_GATES)}, not {recurrent_op!r}")
    sizes = {"hidden_size": operator.index(hidden_size), "num_layers": operator.index(num_layers)}
    if hidden_size < 1 or not 0 < num_layers <= MAX_LAYERS:
        raise ValueError(f"optimized_rnnstack needs a positive size and 1 to {MAX_LAYERS} layers, not {sizes}")
    return apply(
        _STACK, [operand, weights], name, **sizes, bidirectional=bool(bidirectional), recurrent_op=recurrent_op
    )
