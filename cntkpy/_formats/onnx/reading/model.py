"""A whole model: which axes of its inputs are dynamic, and its nodes in order."""

from collections import ChainMap
from collections.abc import Iterator, MutableMapping, Sequence
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper

from cntkpy import ops
from cntkpy._formats.onnx.notes import note_of
from cntkpy._formats.onnx.reading import arithmetic, images, noted, recurrences, shapes
from cntkpy._formats.onnx.reading.files import array_of, dtype_of
from cntkpy._formats.onnx.reading.tensors import SEQUENCES, Reader, Tensor, Value, Weights
from cntkpy._graph.axis import BATCH_AXIS, SEQUENCE_AXIS, Axis
from cntkpy._graph.function import Function, combine
from cntkpy._graph.variables import FreeDimension, Variable

OLDEST_OPSET = 7
LARGEST_SAMPLE = 2**34
OPERATORS = shapes.OPERATORS | arithmetic.OPERATORS | images.OPERATORS | recurrences.OPERATORS
# What an operator raises when its operands and attributes are not what ONNX prescribes.
_FAULTS = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError, StopIteration)

# For each input, its dynamic axes by position.
Placement = list[dict[int, Axis]]


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _operands(node: onnx.NodeProto) -> list[str]:
    operands = note_of(node).get("operands", node.input)
    if operands is not node.input and not (isinstance(operands, list) and all(type(x) is str for x in operands)):
        raise ValueError(f"the metadata of {node.name!r} is damaged")
    return list(operands)


def _outputs(graph: onnx.GraphProto) -> list[str]:
    return [value.name for value in graph.output if "lengths_of" not in note_of(value)]


def _needed(graph: onnx.GraphProto) -> tuple[list[onnx.NodeProto], set[str], set[str]]:
    """The nodes that the outputs depend on; the names that they read; and the operators among them that we lack."""
    nodes, names, lacking = [], set(_outputs(graph)), set()
    for node in reversed(graph.node):
        if not names.isdisjoint(node.output):
            nodes.append(node)
            names.update(filter(None, _operands(node)))
            if node.op_type not in OPERATORS or node.domain not in ("", "ai.onnx"):
                lacking.add(f"{node.domain!s}.{node.op_type!s}".removeprefix("."))
            for _, inner_names, inner_lacking in map(_needed, _subgraphs(node)):
                names |= inner_names
                lacking |= inner_lacking
    return nodes[::-1], names, lacking


def _dims(value: onnx.ValueInfoProto) -> list[int | str]:
    """Fixed sizes, and names for the others."""
    if not value.type.tensor_type.HasField("shape"):
        raise ValueError(f"input {value.name!r} is not a tensor of known rank")
    dims = enumerate(value.type.tensor_type.shape.dim)
    return [dim.dim_value if dim.dim_value > 0 else str(dim.dim_param) or f"?{axis}" for axis, dim in dims]


def _placed(inputs: Sequence[list[int | str]], label: int | str, place: int, has_steps: bool) -> Placement:
    axes: dict[int | str, Axis] = {}
    placement: Placement = []
    for dims in inputs:
        if label not in dims:
            placement.append({})
            continue
        own = place if dims[place : place + 1] == [label] else dims.index(label)
        placement.append({own: BATCH_AXIS})
        if has_steps and own == place and len(dims) > 1 and isinstance(name := dims[1 - place], str) and name != label:
            placement[-1][1 - place] = axes.setdefault(name, Axis(name) if axes else SEQUENCE_AXIS)
    return placement


def _placements(inputs: Sequence[onnx.ValueInfoProto], is_recurrent: bool) -> Iterator[Placement]:
    """The readings to try, from the most useful to the one without dynamic axes, which needs no assumption."""
    notes, dims = [note_of(value) for value in inputs], [_dims(value) for value in inputs]
    if all("axes" in note for note in notes):
        listed = [note["axes"] if isinstance(note["axes"], list) else [] for note in notes]
        yield [{i: Axis(str(name)) if i else BATCH_AXIS for i, name in enumerate(own[:2])} for own in listed]
        return
    first = max(dims, key=lambda own: min(len(own), 2))
    names = [str(dim).lower() for dim in first[:2]] + ["", ""]
    is_time_first = "batch" in names[1] or any(word in names[0] for word in ("seq", "time"))
    seen = []
    for place in (1, 0) if is_time_first else (0, 1):
        is_likely = len(first) > 1 and (place == 0 or is_time_first or is_recurrent)
        if is_likely or (place < len(first) and isinstance(first[place], str)):
            for has_steps in (True, False):
                if (placement := _placed(dims, first[place], place, has_steps)) not in seen:
                    seen.append(placement)
                    yield placement
    yield [{} for _ in inputs]


class _Graphs:
    """Reads a model's graph under one placement of the dynamic axes."""

    def __init__(self, reader: Reader, known: dict[str, Value], folder: str | None) -> None:
        self.reader, self.folder = reader, folder
        self.values: MutableMapping[str, Value] = dict(known)
        reader.run = self.run

    def add_input(self, value: onnx.ValueInfoProto, axes: dict[int, Axis]) -> Variable:
        r, dims, dtype = self.reader, _dims(value), dtype_of(value.type.tensor_type.elem_type)
        static = [dim if isinstance(dim, int) else FreeDimension for axis, dim in enumerate(dims) if axis not in axes]
        if len(static) + len(axes) != len(dims) or max(static, default=0) >= 2**31:
            raise ValueError(f"the shape of input {value.name!r} is damaged")
        real = dtype if dtype in (np.float32, np.float64) else r.dtype
        is_sparse = bool(note_of(value).get("sparse"))
        variable = Variable(tuple(static), real, False, is_sparse, tuple(axes.values()), str(value.name))
        primes = dict(zip(variable.dynamic_axes, r.natural(variable).layout, strict=False))
        layout = tuple(primes[axes[axis]] if axis in axes else () for axis in range(len(dims)))
        if any(size % prime == 0 for size in static for prime in SEQUENCES if size > 0):
            raise ValueError(f"the shape of input {value.name!r} is not supported")
        for size in (dims[axis] for axis in axes):
            r.fixed_batch = size if isinstance(size, int) else r.fixed_batch
        self.values[value.name] = Tensor(variable, layout, dtype.kind != "f")
        return variable

    def _value(self, name: str) -> Value:
        if name not in self.values:
            raise ValueError(f"no earlier node or input gives {name!r}")
        return self.values[name]

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return array_of(value, self.folder)
        if isinstance(value, list):
            return [item.decode() if isinstance(item, bytes) else item for item in value]
        return value.decode() if isinstance(value, bytes) else value

    def _apply(self, node: onnx.NodeProto, wanted: set[str]) -> None:
        operands = [self._value(name) if name else None for name in _operands(node)]
        self.reader.outputs = len(node.output)
        if note := note_of(node):
            results = noted.OPERATIONS[note["operation"]](self.reader, *operands, **note["options"])
        else:
            while operands and operands[-1] is None:
                operands.pop()
            attributes = {attribute.name: self._attribute(attribute) for attribute in node.attribute}
            results = OPERATORS[node.op_type](self.reader, *operands, **attributes)
        results = results if isinstance(results, list) else [results]
        if lacking := wanted.intersection(node.output[len(results) :]):
            raise ValueError(f"its further output {min(lacking)!r} is not supported")
        for name, result in zip(node.output, results, strict=False):
            if isinstance(result, Tensor) and result.layout.count(()) != len(result.variable.shape):
                raise ValueError("the shapes of its operands do not fit")
            if isinstance(result, Tensor) and prod(map(abs, result.variable.shape)) > LARGEST_SAMPLE:
                raise ValueError(
                    f"its result has shape {result.variable.shape}; the limit is {LARGEST_SAMPLE} elements"
                )
            self.values[name] = result if isinstance(result, Tensor | np.ndarray) else np.asarray(result)

    def results(self, graph: onnx.GraphProto) -> list[Value]:
        nodes, wanted, _ = _needed(graph)
        for node in nodes:
            try:
                self._apply(node, wanted)
            except _FAULTS as error:
                reason = error if isinstance(error, ValueError) else f"unexpected operands or attributes ({error!r})"
                raise ValueError(f"{node.op_type} node {node.name or node.output[0]!r}: {reason}") from error
        return [self._value(name) for name in _outputs(graph)]

    def run(self, graph: onnx.GraphProto, inputs: Sequence[Value]) -> list[Value]:
        outer = self.values
        own = dict(zip((value.name for value in graph.input), inputs, strict=True))
        self.values = ChainMap(_initializers(graph, self.folder) | own, outer)
        try:
            return self.results(graph)
        finally:
            self.values = outer


def _initializers(graph: onnx.GraphProto, folder: str | None) -> dict[str, Value]:
    arrays: dict[str, Value] = {}
    for tensor in graph.initializer:
        array = array_of(tensor, folder)
        is_learnt = array.dtype.kind == "f" and array.ndim > 0 and "frozen" not in note_of(tensor)
        arrays[tensor.name] = array.view(Weights) if is_learnt else array
    return arrays


def _named(variable: Variable, name: str) -> Any:
    return variable if variable.name == name else ops.alias(variable, name)


def build(model: onnx.ModelProto, folder: str | None) -> Function:
    graph = model.graph
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    if opset < OLDEST_OPSET:
        raise ValueError(f"its operator set is {opset}, and the oldest that is supported is {OLDEST_OPSET}")
    if lacking := _needed(graph)[2]:
        raise ValueError(f"these ONNX operators are not supported: {', '.join(sorted(lacking))}")
    known = _initializers(graph, folder)
    inputs = [value for value in graph.input if value.name not in known]
    is_double = any(value.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE for value in inputs)
    labels = {array.ctypes.data: str(name) for name, array in known.items() if isinstance(array, np.ndarray)}
    failure, progress = ValueError("it has no outputs"), 0
    for placement in _placements(inputs, any(node.op_type in ("GRU", "LSTM", "RNN", "Scan") for node in graph.node)):
        graphs = _Graphs(Reader(opset, np.dtype(np.float64 if is_double else np.float32), labels), known, folder)
        try:
            variables = [graphs.add_input(*pair) for pair in zip(inputs, placement, strict=True)]
            pairs = zip(graphs.results(graph), _outputs(graph), strict=True)
            outputs = [_named(graphs.reader.whole(value), str(name)) for value, name in pairs]
        except ValueError as error:
            # The reading that got furthest has the most telling complaint.
            if len(graphs.values) >= progress:
                failure, progress = error, len(graphs.values)
            continue
        if outputs:
            function = combine(outputs) if outputs[1:] or isinstance(outputs[0], Variable) else outputs[0]
            return Function.of_call(function._call, signature=[x for x in variables if x in function.arguments])
    raise failure
