"""Rewriting `optimized_rnnstack` as ordinary layers."""

from math import prod
from typing import Any

import numpy as np

from cntkpy import layers, ops
from cntkpy._graph.function import Function
from cntkpy.misc.converter import convert
from cntkpy.ops.sequence.rnn_stack import piece_shapes


def _cells(stack: Function) -> list[Function]:
    """A step function for each layer and direction, with its share of the weights."""
    (x, weights), attributes = stack.inputs, stack._call.attributes
    kind, size = attributes["recurrent_op"], attributes["hidden_size"]
    if kind == "gru":
        raise ValueError("cuDNN's GRU applies its reset gate after the product, so the GRU layer cannot stand for it")
    shapes = piece_shapes(x.shape[0], **attributes)
    flat = np.split(weights.value.ravel(), np.cumsum([prod(shape) for shape in shapes]))  # type: ignore[attr-defined]
    order = np.arange(4 * size).reshape(4, size)[[0, 2, 1, 3]].ravel() if kind == "lstm" else slice(None)
    pieces, half = [part.reshape(shape)[order].T for part, shape in zip(flat, shapes, strict=False)], len(shapes) // 2
    ways = ["fw", "bw"] if attributes["bidirectional"] else [""]
    names = [f"{stack.name}_{way}{layer}" for layer in range(attributes["num_layers"]) for way in ways]
    layer: Any = layers.LSTM if kind == "lstm" else layers.RNNStep
    options = {"activation": ops.relu if kind == "rnnReLU" else ops.tanh, "init": 0, "init_bias": 0}
    cells = []
    for first, name in zip(range(0, half, 2), names, strict=True):
        with layers.default_options(dtype=x.dtype, use_peepholes=False, enable_self_stabilization=False):
            cells.append(cell := layer(size, **options, name=name))
        cell.W.value, cell.H.value = pieces[first : first + 2]
        cell.b.value = pieces[half + first] + pieces[half + first + 1]
    return cells


def convert_optimized_rnnstack(cudnn_model: Function) -> Function:
    """A clone in which `Recurrence` layers, with copies of the weights, stand for each `optimized_rnnstack`.

    >>> weights = C.parameter((C.InferredDimension, 1), init=0.5)
    >>> stack = C.optimized_rnnstack(C.sequence.input_variable(1), weights, 1, 1, recurrent_op="rnnReLU")
    >>> C.misc.convert_optimized_rnnstack(stack).eval([[[1], [2]]])[0].tolist()
    [[1.5], [2.75]]
    """
    shared: dict[Any, list[Function]] = {}

    def as_layers(stack: Function) -> Any:
        x: Any = stack.inputs[0]
        key = stack.inputs[1], *stack._call.attributes.values()
        cells = shared.get(key) or shared.setdefault(key, _cells(stack))
        ways = [False, True][: 1 + stack._call.attributes["bidirectional"]]
        for first in range(0, len(cells), len(ways)):
            halves = [layers.Recurrence(cells[first + way], way, 0)(x) for way in ways]
            x = ops.splice(*halves) if halves[1:] else halves[0]
        return x

    return convert(cudnn_model, lambda function: function.op_name == "OptimizedRNNStack", as_layers)
