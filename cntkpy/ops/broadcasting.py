"""What elementwise operations share: how their shapes broadcast, and how their public functions are made."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from cntkpy import _ir as ir
from cntkpy._graph.calls import Operation, Shape
from cntkpy._graph.function import Function, apply
from cntkpy._graph.variables import UNKNOWN_SHAPE, FreeDimension, InferredDimension, VariableType


def _aligned_sizes(shapes: Sequence[Shape]) -> list[int]:
    """For each axis from the last, the size that an open one takes from the others."""
    columns = [[shape[-axis] for shape in shapes if len(shape) >= axis] for axis in range(1, max(map(len, shapes)) + 1)]
    return [FreeDimension if max(sizes) <= 1 and FreeDimension in sizes else max(sizes) for sizes in columns]


def complete_broadcast(*shapes: Shape, **attributes: Any) -> list[Shape]:
    sizes = _aligned_sizes(shapes)
    return [
        tuple(size if size > 0 else sizes[len(shape) - 1 - axis] for axis, size in enumerate(shape)) for shape in shapes
    ]


def guess_broadcast(*types: VariableType, **attributes: Any) -> Shape | None:
    known = [type.shape for type in types if type.shape != UNKNOWN_SHAPE]
    # A scalar or a parameter may well be broadcast, so only data says what the shape is.
    if not any(type.shape != UNKNOWN_SHAPE and type.dynamic_axes for type in types):
        return None
    shape = tuple(reversed(_aligned_sizes(known)))
    return None if InferredDimension in shape else shape


def elementwise_operation(name: str, formula: str | Callable[..., ir.Node]) -> Operation:
    """An operation that is a row of the scalar table, or a function of IR nodes and attributes."""
    compute = partial(ir.elementwise, formula) if isinstance(formula, str) else formula

    def lower(*operands: ir.Node, **attributes: Any) -> ir.Node:
        return compute(*ir.align_rows(*operands), **attributes)

    return Operation(name, lower, complete_broadcast, guess_broadcast)


class Unary(Protocol):
    def __call__(self, x: Any, name: str = "") -> Function: ...


class Binary(Protocol):
    def __call__(self, left: Any, right: Any, name: str = "") -> Function: ...


class Associative(Protocol):
    def __call__(self, left: Any, right: Any, *more: Any, name: str = "") -> Function: ...


def published(function: Any, public_name: str, summary: str, arguments: str, result: str) -> Any:
    """A generated function, with the name and the docstring of `cntkpy.ops.<public_name>`."""
    function.__name__ = function.__qualname__ = public_name
    function.__module__ = "cntkpy.ops"
    function.__doc__ = (
        f"{summary}\n\n>>> C.{public_name}({arguments}).eval().astype(float).round(3).tolist()\n{result}\n"
    )
    return function


def unary(public_name: str, op_name: str, formula: str | Callable[..., ir.Node], *doc: str) -> Unary:
    """`doc` is a summary, the arguments of an example, and its result."""
    operation = elementwise_operation(op_name, formula)
    return published(lambda x, name="": apply(operation, [x], name), public_name, *doc)


def binary(public_name: str, op_name: str, formula: str, *doc: str) -> Binary:
    operation = elementwise_operation(op_name, formula)
    return published(lambda left, right, name="": apply(operation, [left, right], name), public_name, *doc)


def associative(pair: Binary) -> Associative:
    """The operation over two or more operands. CNTK also takes the name as a last positional argument."""

    def chain(left: Any, right: Any, *more: Any, name: str = "") -> Function:
        if more and isinstance(more[-1], str):
            more, name = more[:-1], more[-1]
        for operand in more:
            left, right = pair(left, right), operand
        return pair(left, right, name)

    for attribute in ("__name__", "__qualname__", "__module__", "__doc__"):
        setattr(chain, attribute, getattr(pair, attribute))
    return chain
