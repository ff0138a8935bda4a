"""Builds ONNX graphs: names, constants, equal nodes made once, and unused ones dropped."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cntkpy._formats.onnx.notes import note_of, write_note

# ONNX Runtime has no float64 kernel for these.
_SINGLE_ONLY = {
    *("Acos", "Asin", "Asinh", "Atan", "Atanh", "AveragePool", "Conv"),
    *("Cosh", "Elu", "MaxRoiPool", "Sinh", "Softplus", "Tan"),
}
_LARGEST_INLINE = 256


def code_of(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """The model's graph, or a Scan's body, whose constants are in its `root`."""

    def __init__(self, root: Graph | None = None) -> None:
        self.root = root or self
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, np.ndarray] = {}
        self.frozen: set[str] = set()  # the weights that are not parameters
        self._taken: set[str] = set()
        self._numbers = count(1)
        self._made: dict[Any, list[str]] = {}

    def new_name(self, wish: str) -> str:
        name = wish
        while name in self.root._taken:
            name = f"{wish}_{next(self.root._numbers)}"
        self.root._taken.add(name)
        return name

    def weight(self, array: np.ndarray, wish: str) -> str:
        self.root.weights[name := self.new_name(wish)] = array
        return name

    def constant(self, array: np.ndarray) -> str:
        if array.size > _LARGEST_INLINE:
            self.root.frozen.add(name := self.weight(array, "constant"))
            return name
        return self.root.add("Constant", value=numpy_helper.from_array(array))

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.add_several(operator, 1, *inputs, **attributes)[0]

    def add_several(self, operator: str, outputs: int, *inputs: str, **attributes: Any) -> list[str]:
        node = helper.make_node(operator, inputs, [], **attributes)
        key = outputs, node.SerializeToString()
        if key not in self._made or operator.startswith("Random"):
            self._made[key] = [self.new_name(operator.lower()) for _ in range(outputs)]
            node.output.extend(self._made[key])
            node.name = node.output[0]
            self.nodes.append(node)
        return self._made[key]

    def rename(self, value: str, name: str) -> str:
        self.nodes.append(helper.make_node("Identity", [value], [name], name))
        return name

    def noted(self, value: str, operation: str, *operands: str, **options: Any) -> str:
        """The value, with a note that it is the result of an operation in `reading.noted`."""
        name = self.rename(value, self.new_name(operation))
        write_note(self.nodes[-1], operation=operation, operands=operands, options=options)
        return name

    def finish(self, name: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> onnx.GraphProto:
        """Without the weights, of which only those in use stay in `weights`."""
        needed, kept = {value.name for value in outputs}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                kept.append(node)
                needed.update(_names_read(node))
        self.weights = {name: array for name, array in self.weights.items() if name in needed}
        return helper.make_graph(kept[::-1], name, inputs, outputs)


def _names_read(node: onnx.NodeProto) -> Iterable[str]:
    for reader in [node, *(inner for attribute in node.attribute for inner in attribute.g.node)]:
        yield from reader.input
        yield from note_of(reader).get("operands", ())


class Operators:
    """``f.Add(x, 1.0)`` adds a node. A float is a constant of `dtype`; an int, or a list of them, is one of int64."""

    def __init__(self, graph: Graph, dtype: np.dtype) -> None:
        self.graph, self.dtype = graph, dtype

    def __getattr__(self, operator: str) -> Callable[..., str]:
        return partial(self._add, operator)

    def named(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        return self.graph.constant(np.array(value, self.dtype if isinstance(value, float) else np.int64))

    def _add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [self.named(value) for value in inputs]
        if operator in _SINGLE_ONLY and self.dtype == np.float64:
            singles = [self.Cast(name, to=code_of(np.float32)) for name in names]
            return self.real(self.graph.add(operator, *singles, **attributes))
        return self.graph.add(operator, *names, **attributes)

    def real(self, x: str) -> str:
        return self.Cast(x, to=code_of(self.dtype))

    def index(self, x: str) -> str:
        return self.Cast(x, to=code_of(np.int64))

    def widened(self, x: str, rank: int, added: int) -> str:
        """A tensor of some rank, with further axes of size 1 after its own."""
        return self.Unsqueeze(x, list(range(rank, rank + added))) if added else x
