"""A function's IR without a minibatch.

The IR's shapes are numbers. A size that only the data settles, such as the width of `sequence.unpack`, is therefore
lowered as a large prime, and each size made from it is recognised by division.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntkpy import _ir as ir
from cntkpy._graph.inference import label_of
from cntkpy._graph.lowering import Lowering
from cntkpy._graph.preparation import Stages
from cntkpy._graph.variables import Parameter, Variable
from cntkpy._graph.walk import flow_of
from cntkpy._ir.leaves import LITERAL
from cntkpy._runtime.executable import Bindings

# Primes, no two of which have multiples that lie close together.
_PRIMES = (41421356261, 73205080771, 23606797751, 64575131107, 31662479059, 60555127573, 12310562591, 35889894421)
_LARGEST_FIXED, _LARGEST_OFFSET = 2**31, 2**20

# What a step of `preparation` would compute from the minibatch: the function's name, and its arguments but the nodes.
PREPARED = ir.Primitive("prepared", ir.Kind.KERNEL, lambda *nodes, type, function, arguments: type)


class UnsupportedError(ValueError):
    """ONNX cannot express a node. Whoever catches this knows which operation it came from."""


class Size(NamedTuple):
    """The product of some open sizes, times a factor, plus an offset."""

    sources: tuple[Hashable, ...]
    factor: int
    offset: int


class _Recorder(Stages):
    def __init__(self, primes: Sequence[int]) -> None:
        super().__init__((), Bindings(), {})
        self._primes = iter(primes)
        self.open_sizes: dict[Hashable, int] = {}
        self.derived: dict[ir.Rows, ir.Node] = {}

    def open_size(self, source: Hashable) -> int:
        if source not in self.open_sizes:
            if len(self.open_sizes) == len(_PRIMES):
                raise ValueError(f"a model for ONNX can have at most {len(_PRIMES)} free sizes")
            self.open_sizes[source] = next(self._primes)
        return self.open_sizes[source]

    def size(self, measure: Callable[..., int], *arguments: Any) -> int:
        if measure.__name__ == "_has_room":
            return True
        if measure.__name__ not in ("longest", "_room", "_count"):
            raise ValueError("it cannot be exported to ONNX, because its shape depends on the data")
        return self.open_size(arguments[0])

    def array(self, type: ir.Type, compute: Callable[..., np.ndarray], *arguments: Any) -> ir.Node:
        nodes = [x for x in arguments if isinstance(x, ir.Node)]
        others = tuple(x for x in arguments if not isinstance(x, ir.Node))
        return PREPARED(*nodes, type=type, function=compute.__name__.lstrip("_"), arguments=others)

    def derive(self, rows: ir.Rows, lengths: Callable[..., np.ndarray], *arguments: Any) -> None:
        self.derived.setdefault(rows, self.array(ir.Type(ir.INDEX, (), rows), lengths, *arguments))

    def observe(self, step: Callable[[Bindings], Any]) -> Any:
        raise ValueError("it cannot be exported to ONNX, because it runs Python code")

    def computed(self, *nodes: ir.Node) -> list[ir.Node]:
        return list(nodes)


class Program:
    """The IR of some variables in evaluation mode. Effects, such as assignments, are left out.

    Attributes:
        results: A node for each variable.
        derived: For each axis that the graph makes, a `PREPARED` node of its lengths.
        open_sizes: The prime for each axis that is unpacked, and for each pair of an input and a free static axis.
    """

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.flow = flow_of(variables, whole_blocks=False)
        leaves = [x for x in self.flow.order if x.call is None and x not in self.flow.aliases]
        if unbound := [leaf for leaf in leaves if leaf.is_placeholder]:
            raise ValueError(f"the function cannot be exported until its placeholders are replaced: {unbound}")
        self.inputs = [leaf for leaf in leaves if leaf.is_input]
        self.parameters = {leaf.storage: leaf.name for leaf in leaves if isinstance(leaf, Parameter)}
        recorder, self.results = self._lower(variables, _PRIMES)
        self.derived, self.open_sizes = recorder.derived, recorder.open_sizes
        if self.open_sizes:
            self._refuse_hidden_sizes(self._lower(variables, _PRIMES[::-1])[1])

    def _lower(self, variables: Sequence[Variable], primes: Sequence[int]) -> tuple[_Recorder, list[ir.Node]]:
        recorder = _Recorder(primes)
        shapes = {
            x: tuple(size if size > 0 else recorder.open_size((x, axis)) for axis, size in enumerate(x.shape))
            for x in self.inputs
            if min(x.shape, default=1) < 0
        }
        try:
            lowering = Lowering(self.flow, shapes, recorder, is_training=False)
        except ValueError as error:
            if not recorder.open_sizes:
                raise
            raise ValueError(f"the model cannot be exported to ONNX while a size is free: {error}") from None
        return recorder, [lowering[variable] for variable in variables]

    def _refuse_hidden_sizes(self, with_other_primes: Sequence[ir.Node]) -> None:
        for node, other in zip(ir.ordered(self.results), ir.ordered(with_other_primes), strict=False):
            differs = node.op is not other.op or (node.op is LITERAL and node.options != other.options)
            if differs and not (node.op is other.op and self.size_in_literal(node)):
                raise self.refusal(node, "it computes with a free size")

    def size_in_literal(self, node: ir.Node) -> int | None:
        """The open size that a literal holds, as that of a mean does."""
        value, primes = float(node.options["text"]), self.open_sizes.values()
        for unit in (*primes, *(a * b for a in primes for b in primes)):
            if 0.5 < value / unit < _LARGEST_OFFSET and float(size := round(value / unit) * unit) == value:
                return size
        return None

    def size(self, number: int) -> Size:
        sources: list[Hashable] = []
        for source, prime in self.open_sizes.items():
            while number and number % prime == 0:
                sources.append(source)
                number //= prime
        if abs(number) < _LARGEST_FIXED or not self.open_sizes:
            return Size(tuple(sources), number, 0)
        for source, prime in self.open_sizes.items():
            factor = (number + prime // 2) // prime
            if not sources and factor < 2**8 and abs(number - factor * prime) < _LARGEST_OFFSET:
                return Size((source,), factor, number - factor * prime)
        raise UnsupportedError("its shape is not a multiple of the free sizes; give the input a fixed shape")

    def is_open(self, *numbers: int) -> bool:
        return bool(self.open_sizes) and max(map(abs, numbers), default=0) >= _LARGEST_FIXED

    def refusal(self, node: ir.Node, reason: object) -> ValueError:
        calls = (x.call for x in self.flow.order if x.call and node.origin and x.call.uid == node.origin[0])
        label = next(map(label_of, calls), "the model")
        return ValueError(f"{label} cannot be exported to ONNX: {reason}")
