"""The tensor of each IR node, and the sizes of the dynamic axes, in the model's graph or in the body of a loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._formats.onnx.writing.graphs import Graph, Operators
from cntkpy._formats.onnx.writing.program import Program, UnsupportedError
from cntkpy._formats.onnx.writing.rewriting import FOREIGN
from cntkpy._ir.leaves import LITERAL, STATE
from cntkpy._ir.views import RESHAPE
from cntkpy._runtime.executable import Bindings, Executable

_NOT_CONSTANT = {"feed", "prepared", "draw", "weighted_draw", "callback"}


@dataclass
class Steps:
    """A sequence axis."""

    lengths: str  # [batch]
    count: str  # [1]: the size of the padded axis
    anchor: str = ""  # a tensor on the axis, by which notes refer to it
    making: Any = None  # what later notes need to know of how the axis was made


class Scope:
    """The model's graph."""

    def __init__(self, program: Program) -> None:
        self.program, self.graph, self.root = program, Graph(), self
        self.names: dict[ir.Node, str] = {}
        self.inputs: dict[Any, str] = {}
        self.axes: dict[ir.Rows | None, Steps] = {}
        self.batch = ""  # [1]
        self.under_logarithms: set[ir.Node] = set()
        # Nodes that depend on no input, and the name of the parameter that each comes from, if any.
        self.constants: dict[ir.Node, str | None] = {}

    def operators(self, dtype: np.dtype = ir.INDEX) -> Operators:
        return Operators(self.graph, dtype)

    def leading(self, rows: ir.Rows | None) -> int:
        """How many axes come before a node's own."""
        return (rows is not None) + ir.is_sequence(rows)

    def find_constants(self, nodes: Sequence[ir.Node]) -> None:
        """Those are computed now. A constant that is broadcast is left for the runtime to repeat."""
        for node in nodes:
            is_fixed = node.rows is None and node.op.name not in _NOT_CONSTANT and not self.program.is_open(*node.shape)
            is_large = node.op.name == "broadcast" and node.size > 2**10
            if node.op is STATE:
                self.constants[node] = self.program.parameters.get(node.options["storage"])
            elif node.op is LITERAL and self.program.size_in_literal(node):
                continue
            elif is_fixed and not is_large and node.op not in FOREIGN and all(x in self.constants for x in node.inputs):
                self.constants[node] = next(
                    (name for x in node.inputs if (name := self.constants[x]) is not None), None
                )

    def __getitem__(self, node: ir.Node) -> str:
        if node not in self.names:
            array, parameter = _value_of(node), self.constants[node]
            is_weight = parameter is not None
            self.names[node] = self.graph.weight(array, parameter or "W") if is_weight else self.graph.constant(array)
        return self.names[node]

    def _size(self, number: int) -> str:
        f, size = self.root.operators(), self.program.size(number)
        sizes = [self._open_size(source) for source in size.sources]
        product = reduce(f.Mul, sizes if sizes and size.factor == 1 else [*sizes, f.named([size.factor])])
        return f.Add(product, [size.offset]) if size.offset else product

    def _open_size(self, source: Any) -> str:
        if isinstance(source, ir.Rows):
            return self.root.axes[source].count if ir.is_sequence(source) else self.root.batch
        axis = source[1] + len(source[0].dynamic_axes)
        return self.root.operators().Shape(self.root.inputs[source[0]], start=axis, end=axis + 1)

    def sizes(self, numbers: Sequence[int], rows: ir.Rows | None = None) -> str:
        """A vector of the sizes of the dynamic axes, if any, and then of some numbers that may be open."""
        f = self.root.operators()
        parts = [self.root.batch] * (rows is not None)
        if self.leading(rows) == 2:
            parts.append(self.axes[rows].count)
        if not all(parts):
            raise UnsupportedError("it has a batch axis, but no input has")
        parts += map(self._size, numbers) if self.program.is_open(*numbers) else [f.named(list(numbers))]
        return f.Concat(*parts, axis=0) if len(parts) > 1 else parts[0]

    def times(self, rows: ir.Rows | None) -> str:
        """[steps]: 0, 1, 2, ..."""
        f = self.root.operators()
        return f.Range(0, f.Squeeze(self.root.axes[rows].count), 1)

    def mask(self, rows: ir.Rows | None) -> str:
        """Whether each step is within its sequence."""
        f = self.operators()
        return f.Less(self.times(rows), f.Unsqueeze(self.axes[rows].lengths, [1]))

    def masked(self, node: ir.Node, fill: float | str, value: str | None = None) -> str:
        """The node's tensor, or another of its type, with `fill` past the ends of sequences."""
        f, value = self.operators(node.dtype), value or self[node]
        if not ir.is_sequence(node.rows):
            return value
        mask = f.widened(self.mask(node.rows), self.leading(node.rows), len(node.shape))
        return self.graph.noted(f.Where(mask, value, fill), "same", value)

    def anchor(self, rows: ir.Rows | None, name: str) -> str:
        """Make a tensor the anchor of an axis. Reading it back then needs none of the arithmetic on lengths."""
        axis = self.axes[rows]
        axis.anchor, axis.count = name, self.operators().Shape(name, start=1, end=2)
        return name


class Body(Scope):
    """One step of a loop. What it reads of sequences outside becomes an input of the Scan."""

    def __init__(self, root: Scope) -> None:
        super().__init__(root.program)
        self.graph, self.root, self.constants = Graph(root.graph), root, root.constants
        self.scanned: dict[str, tuple[str, ir.Type]] = {}

    def leading(self, rows: ir.Rows | None) -> int:
        return int(rows is not None)

    def scan(self, whole: str, type: ir.Type) -> str:
        if whole not in self.scanned:
            self.scanned[whole] = self.graph.new_name("step"), type
        return self.scanned[whole][0]

    def __getitem__(self, node: ir.Node) -> str:
        if node in self.names:
            return self.names[node]
        if node.op.name == "gather" and getattr(node.inputs[1].options.get("key"), "method", "") == "sequence":
            node = node.inputs[0]
        return self.scan(self.root[node], node.type) if ir.is_sequence(node.rows) else self.root[node]

    def mask(self, rows: ir.Rows | None) -> str:
        if "mask" not in self.inputs:
            self.inputs["mask"] = self.root.graph.noted(self.root.mask(rows), "ones", self.root.axes[rows].anchor)
        return self.scan(self.inputs["mask"], ir.Type(np.dtype(bool), (), rows))


def _value_of(node: ir.Node) -> np.ndarray:
    source = node.inputs[0] if node.op is RESHAPE else node
    if source.op is STATE:
        return source.options["storage"].array.reshape(node.shape)
    if source.op is LITERAL:
        return np.full(node.shape, float(source.options["text"]), node.dtype)
    return Executable([node]).run(Bindings())[0]
