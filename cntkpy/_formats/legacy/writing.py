"""Writes the common operations as a legacy model of the last version."""

import os
import struct
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from cntkpy._formats.atomic import replacing
from cntkpy._formats.legacy.stream import encoded
from cntkpy._formats.legacy.versions import CURRENT_CNTK_MODEL_VERSION
from cntkpy._formats.v2.writing import Record, stored_call
from cntkpy._graph.axis import ALL_AXES, ALL_STATIC_AXES, BATCH_AXIS, SEQUENCE_AXIS
from cntkpy._graph.calls import Call, Output
from cntkpy._graph.function import Function
from cntkpy._graph.variables import StoredVariable, Variable

_CHANNELS_FIRST = 1
_SPECIAL_AXES = {axis.name: number for axis, number in ((ALL_STATIC_AXES, 0), (ALL_AXES, -1), (BATCH_AXIS, -3))}
_RENAMED = {
    "Cos": "Cosine",
    "NoOp": "Pass",
    "ReLU": "RectifiedLinear",
    "Select": "If",
    "Splice": "RowStack",
    "TransposeAxes": "TransposeDimensions",
}
# Those that CNTK 2.7 can read back.
_WITHOUT_PAYLOAD = """
    Abs Acos Asin Cos Cosh Exp Floor Hardmax Log Negate NoOp Reciprocal ReLU Sigmoid Sin Sinh Softmax Sqrt
    StableSigmoid StopGradient Tanh ElementTimes LogPlus Minus Plus Select
    Equal Greater GreaterEqual Less LessEqual NotEqual
"""


def _numbers(codes: str, *values: Any) -> bytes:
    return struct.pack(f"<{codes}", *values)


def _texts(*texts: str) -> bytes:
    return b"".join(map(encoded, texts))


def _names(names: Sequence[str]) -> bytes:
    return _numbers("Q", len(names)) + _texts(*names)


def _shapes(*shapes: Sequence[int]) -> bytes:
    return b"".join(_numbers(f"I{len(shape)}I", len(shape), *shape[::-1]) for shape in shapes)


def _flags(flags: Sequence[bool]) -> bytes:
    return _numbers(f"Q{len(flags)}?", len(flags), *flags)


def _axis(axis: Any, rank: int) -> int:
    """Static axes count from 1, starting with Python's last."""
    return _SPECIAL_AXES[axis.name] if axis.name in _SPECIAL_AXES else axis.number % max(rank, 1) + 1


def _rank(call: Call) -> int:
    return max(len(operand.shape) for operand in call.operands)


def _listed(stored: Record, key: str) -> list[Any]:
    return stored[f"{key}Vec"] if f"{key}Vec" in stored else [stored[key]]


def _slice(call: Call, stored: Record) -> bytes:
    ranges = list(
        zip(*(_listed(stored, key) for key in ("beginIndex", "endIndex", "axis", "sliceStrides")), strict=True)
    )
    parts = [_numbers("qqii", begin, end - begin, _axis(axis, _rank(call)), step) for begin, end, axis, step in ranges]
    return _numbers("i", len(parts)) + b"".join(parts)


def _transposition(call: Call, stored: Record) -> bytes:
    if "axisVec" not in stored:
        return _numbers("ii", *(_axis(stored[key], _rank(call)) for key in ("axis1", "axis2")))
    order = [_axis(axis, _rank(call)) - 1 for axis in stored["axisVec"]]
    return _numbers(f"iiQ{len(order)}Q", 0, 0, len(order), *order)


def _reduction(call: Call, stored: Record) -> bytes:
    axes = [_axis(axis, _rank(call)) for axis in _listed(stored, "axis")]
    keeps = _numbers("?", stored["reductionKeepDimensions"])
    return _numbers(f"i{len(axes)}i", len(axes), *axes) + _texts(stored["reductionOpName"]) + keeps


def _windows(stored: Record, kernel: Sequence[int], maps: Sequence[int], kind: int) -> bytes:
    placing = _flags(stored.get("sharing", [True])) + _flags(stored["autoPadding"])
    placing += _shapes(stored["lowerPad"], stored["upperPad"])
    ending = _numbers("??", stored.get("ceilOutDim", False), stored.get("includePad", False))
    layout = _numbers("iiQ?", kind, _CHANNELS_FIRST, 0, False)
    return _shapes(kernel, maps, stored["strides"]) + placing + layout + _shapes((0,)) + ending


def _pooling(call: Call, stored: Record) -> bytes:
    return _windows(stored, stored["poolingWindowShape"], (1,), stored["poolingType"] + 1)


def _convolution(call: Call, stored: Record) -> bytes:
    filters, x = (operand.shape for operand in call.operands)
    if stored["transpose"] or stored["sequential"] or stored["groups"] != 1 or len(filters) != len(x) + 1:
        raise ValueError("only a plain convolution with an axis of filters can be saved as a legacy model")
    # Unlike a v2 file, this one must state the stride along the channels.
    strides = (filters[1], *np.broadcast_to(stored["strides"][1 - len(x) :], len(x) - 1).tolist())
    windows = _windows(stored | {"strides": strides}, filters[1:], (filters[0], *[1] * len(x[1:])), 0)
    return windows + _numbers("?", False) + _shapes(stored["dilation"])


def _batch_normalization(call: Call, stored: Record) -> bytes:
    averaging = [stored[key] for key in ("spatial", "normalizationTimeConstant", "blendTimeConstant")]
    return _numbers("?ddiQd?", *averaging, _CHANNELS_FIRST, 0, stored["epsilon"], True)


def _delay(call: Call, stored: Record) -> bytes:
    output = call.types[0]
    return _numbers("i", stored["offset"]) + _shapes(output.shape) + np.zeros((), output.dtype).tobytes()


def _times(call: Call, stored: Record) -> bytes:
    return _numbers("Qi", stored["outputRank"], stored.get("inferInputRankToMap", -1))


_PAYLOADS: dict[str, Callable[[Call, Record], bytes]] = {
    **dict.fromkeys(_WITHOUT_PAYLOAD.split(), lambda call, stored: b""),
    "BatchNormalization": _batch_normalization,
    "Convolution": _convolution,
    "Dropout": lambda call, stored: _numbers("QQ", stored["rngSeed"], stored["rngOffset"]),
    "FutureValue": _delay,
    "PastValue": _delay,
    "Pooling": _pooling,
    "ReduceElements": _reduction,
    "Reshape": lambda call, stored: _numbers("ii", 1, 0) + _shapes(call.types[0].shape),
    "Slice": _slice,
    "Splice": lambda call, stored: _numbers("i", _axis(stored["axis"], len(call.types[0].shape))),
    "Times": _times,
    "TransposeAxes": _transposition,
    "TransposeTimes": _times,
}


class _Network:
    """The nodes, with blocks opened. Each has its operation, element type, payload and sources."""

    def __init__(self, outputs: Sequence[Variable]) -> None:
        self.nodes: dict[str, tuple[str, Any, bytes, list[str]]] = {}
        self._names: dict[Variable, str] = {}
        self._aliases: dict[Variable, Variable] = {}
        self._stored: dict[Call, Any] = {}
        self._pending: list[Variable] = []
        self.outputs = [self._name(output) for output in outputs]
        while self._pending:
            variable = self._pending.pop()
            if min(variable.shape, default=1) < 0 or variable.is_placeholder:
                raise ValueError(f"a legacy model cannot hold {variable!r}, whose shape or source is open")
            operation, payload, sources = self._node(variable)
            self.nodes[self._names[variable]] = operation, variable.dtype, payload, list(map(self._name, sources))

    def _name(self, variable: Variable) -> str:
        label = variable.name
        while True:
            if isinstance(variable, Output) and variable.call not in self._stored:
                call = variable.call
                stored = self._stored[call] = stored_call(call)
                if stored.body:
                    self._aliases.update(zip(stored.body.placeholders, call.operands, strict=True))
                    self._aliases.update(zip(call.outputs, stored.body.root.outputs, strict=True))
            if variable not in self._aliases:
                break
            label = "" if variable.is_placeholder else label
            variable = self._aliases[variable]
        if variable not in self._names:
            label = (label if variable.is_output else "") or variable.name
            uid = f"__v2libuid__{variable.kind}{len(self._names)}"
            self._names[variable] = f"{uid}__v2libname__{label.replace(chr(0), '')}"
            self._pending.append(variable)
        return self._names[variable]

    def _node(self, variable: Variable) -> tuple[str, bytes, Sequence[Variable]]:
        if isinstance(variable, StoredVariable):
            array, shape = variable.storage.array, variable.shape
            sizes = _numbers("iQQ", 0, prod(shape[-1:]), prod(shape[:-1]))
            head = b"d" + _texts("BMAT") + _numbers("Q", array.itemsize) + _texts("unnamed") + sizes
            rate = _numbers("f", variable.needs_gradient)
            return "LearnableParameter", rate + _shapes(shape) + head + array.tobytes() + _texts("EMAT"), ()
        if variable.call is None:
            if not variable.dynamic_axes:
                raise ValueError(f"a legacy model cannot hold {variable!r}, which has no batch axis")
            last = variable.dynamic_axes[-1]
            axis = {BATCH_AXIS: "__noSequenceAxis", SEQUENCE_AXIS: "*"}.get(last, last.name)
            self.nodes[axis] = "DynamicAxis", variable.dtype, b"", []
            payload = _numbers("QQ", 0, 0) + _shapes(variable.shape) + _numbers("I", 1) + _texts(axis)
            return "Sparse" * variable.is_sparse + "InputValue", payload + _numbers("f", variable.needs_gradient), ()
        name, stored = variable.call.operation.name, self._stored[variable.call]
        if name not in _PAYLOADS:
            raise ValueError(f"the operation {name} cannot be saved as a legacy model; use Function.save")
        return _RENAMED.get(name, name), _PAYLOADS[name](variable.call, stored.attributes), stored.operands


def save_as_legacy_model(root_op: Function, filename: str | os.PathLike[str]) -> None:
    """Write a model in the format of CNTK 1, for its command-line tool. `Function.save` keeps more.

    It takes most elementwise operations, products, reductions, reshaping, slicing, splicing, delays, dropout, plain
    convolution, pooling and batch normalisation, and raises ValueError for any other. Blocks are opened.

    >>> C.debugging.save_as_legacy_model(C.layers.Dense(2)(C.input_variable(3)), "model.dnn")
    """
    network = _Network(root_op.outputs)
    nodes = sorted(network.nodes.items(), key=lambda item: item[0].lower())
    with replacing(filename) as file:
        file.write(_texts("BCN", "BVersion") + _numbers("Q", CURRENT_CNTK_MODEL_VERSION) + _texts("EVersion"))
        file.write(_numbers("Q", len(nodes)) + _texts("BNodeList"))
        for name, (operation, dtype, payload, _) in nodes:
            file.write(_texts("double" if dtype is np.float64 else "float", operation, name) + payload)
        file.write(_texts("ENodeList", "BRelation"))
        file.writelines(_texts(name) + _names(sources) for name, (*_, sources) in nodes)
        file.write(_texts("ERelation", "BRootNodes"))
        for group in ("Feature", "Label", "Criterion", "Eval", "Output"):
            names = network.outputs if group == "Output" else []
            file.write(_texts(f"B{group}Nodes") + _names(names) + _texts(f"E{group}Nodes"))
        file.write(_texts("ERootNodes", "ECN"))
