"""Layers made of other layers."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from cntkpy import ops
from cntkpy._graph.function import Function, required_parameters
from cntkpy._graph.variables import Placeholder

__all__ = ["For", "ResNetBlock", "Sequential", "SequentialClique"]


def named(function: Function, name: str) -> Function:
    """The function under a name, which takes one more node: the last one may be named already."""
    if not name:
        return function
    outputs = function.outputs
    renamed = ops.combine([ops.alias(outputs[0], name), *outputs[1:]]) if outputs[1:] else ops.alias(outputs[0], name)
    return Function.of_call(renamed._call, signature=function.signature)


def _arity(layer: Any) -> int:
    if isinstance(layer, list | tuple):
        return _arity(layer[0]) if layer else 1
    return len(layer.signature) if isinstance(layer, Function) else max(1, len(required_parameters(layer)))


def _apply(layer: Any, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    if isinstance(layer, list):
        for item in layer:
            operands = _apply(item, operands)
        return operands
    if isinstance(layer, tuple):
        return tuple(output for item in layer for output in _apply(item, operands))
    if not callable(layer):
        raise TypeError(f"Sequential: {layer!r} is not a layer or a function")
    result = layer(*operands)
    return ops.combine(result).outputs


def Sequential(layers: Any, name: str = "") -> Function:
    """Apply layers or Python functions one after another. Those in a tuple all get the same input.

    >>> C.layers.Sequential([(C.relu, C.negate), C.splice])(C.constant([2])).eval().tolist()
    [2.0, -2.0]
    """
    if callable(name):
        raise TypeError("Sequential takes its layers as one list: Sequential([first, second])")
    first = layers[0] if isinstance(layers, list) and layers else layers
    names = [x.name for x in first.signature] if isinstance(first, Function) else ["x"] * _arity(layers)
    arguments = tuple(Placeholder(name=name) for name in names)
    outputs = _apply(layers, arguments)
    call = outputs[0].call
    root = call if call is not None and call.outputs == outputs else ops.combine(outputs)._call
    return named(Function.of_call(root, signature=arguments), name)


def For(what_range: Iterable[Any], constructor: Callable[..., Any], name: str = "") -> Function:
    """`Sequential` of a new layer for each item. The constructor may take the item.

    >>> len(C.layers.For(range(3), lambda: C.layers.Dense(4)).parameters)
    6
    """
    if isinstance(constructor, Function) or not callable(constructor):
        raise ValueError("For needs a Python function that makes a layer")
    takes_item = any(
        parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        for parameter in inspect.signature(constructor).parameters.values()
    )
    return Sequential([constructor(item) if takes_item else constructor() for item in what_range], name)


def _as_layer(definition: Callable[[Any], Any], parts: list[Any], name: str) -> Any:
    # A Python function may need its argument's shape, so it is not called on a placeholder unless it has to be.
    return named(Function(definition), name) if name or all(isinstance(x, Function) for x in parts) else definition


def ResNetBlock(f: Any, name: str = "") -> Any:
    """``f(x) + x``.

    >>> C.layers.ResNetBlock(C.relu)(C.constant([-1, 2])).eval().tolist()
    [-1.0, 4.0]
    """
    return _as_layer(lambda x: f(x) + x, [f], name)


def SequentialClique(functions: Iterable[Any], name: str = "") -> Any:
    """Apply layers in turn, each to the sum of the input and all the outputs before it. The last gives the result.

    >>> C.layers.SequentialClique([C.square, C.negate])(C.constant([3])).eval().tolist()
    [-12.0]
    """
    layers = list(functions)
    if not layers:
        raise ValueError("SequentialClique needs at least one layer")

    def clique(x: Any) -> Any:
        for layer in layers[:-1]:
            x = x + layer(x)
        return layers[-1](x)

    return _as_layer(clique, layers, name)
