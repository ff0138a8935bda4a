"""Writing a graph as a legacy file of the last version, for programs built on CNTK's first evaluation library."""

import os
import struct
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np

from cntkpy._formats.atomic import replacing
from cntkpy._formats.legacy.nodes import NO_SEQUENCE, NODE_TYPES
from cntkpy._formats.legacy.stream import encoded
from cntkpy._formats.legacy.versions import CURRENT_CNTK_MODEL_VERSION
from cntkpy._formats.v2.writing import Stored, stored_call
from cntkpy._graph.axis import ALL_AXES, ALL_STATIC_AXES, BATCH_AXIS, NEW_LEADING_AXIS, SEQUENCE_AXIS, static_index
from cntkpy._graph.calls import Call, Output, Shape
from cntkpy._graph.function import Function, as_composite
from cntkpy._graph.variables import UNKNOWN_SHAPE, Parameter, StoredVariable, Variable
from cntkpy.ops.shapes import axis_number
from cntkpy.ops.sliding import Settings
from cntkpy.ops.windows import per_axis

# Legacy nodes take their operands in this order, where it is not that of v2 files.
_ORDERS = {"Clip": (1, 2, 0), "GatherPacked": (1, 0), "OptimizedRNNStack": (1, 0), "ScatterPacked": (2, 1, 0)}
_ORDERS |= dict.fromkeys(("ClassificationError", "LambdaRank", "Logistic", "NDCG"), (1, 0, 2))


def _pack(codes: str, *values: Any) -> bytes:
    return struct.pack(f"<{codes}", *values)


def _shape(sizes: Shape) -> bytes:
    return _pack(f"I{len(sizes)}I", len(sizes), *sizes[::-1])


def _list(code: str, values: Any) -> bytes:
    return _pack(f"Q{len(values)}{code}", len(values), *values)


def _axis(axis: Any, rank: int) -> int:
    special = {ALL_STATIC_AXES: 0, ALL_AXES: -1, BATCH_AXIS: -3, NEW_LEADING_AXIS: rank + 1}
    return special[axis] if axis in special else -index if (index := axis_number(axis)) < 0 else rank - index


def _axis_node(variable: Variable) -> str:
    axis = variable.dynamic_axes[-1]
    return {BATCH_AXIS: NO_SEQUENCE, SEQUENCE_AXIS: "*"}.get(axis, axis.name)


def _axis_name(variable: Variable) -> bytes:
    return encoded(_axis_node(variable))


def _element(value: float, call: Call) -> bytes:
    return call.types[0].dtype(value).tobytes()


def _rank(call: Call) -> int:
    return len(call.operands[0].shape)


def _windows(kernel: Shape, maps: Shape, settings: Settings, kind: int = 0, *pooling: bool) -> bytes:
    strides, _, padded, lower, upper = zip(*settings.axes(len(kernel)), strict=True)
    sharing = per_axis(settings.sharing, len(kernel), len(kernel), True)
    data = b"".join([*map(_shape, (kernel, maps, strides)), _list("?", sharing[::-1]), _list("?", padded[::-1])])
    data += _shape(lower) + _shape(upper) + _pack("iiQ?", kind, 1, 0, settings.transpose)
    return data + _shape(settings.output_shape) + _pack("??", *(pooling or (False, False)))


def _convolution(call: Call, **attributes: Any) -> bytes:
    settings, (weights, x) = Settings(**attributes), call.operands
    if settings.groups > 1:
        raise ValueError("a legacy file cannot hold a convolution in groups")
    kernel = settings.kernel(weights.shape, len(x.shape))
    dilation = tuple(axis[1] for axis in settings.axes(len(kernel)))
    return _windows(kernel, weights.shape[: -len(kernel)] or (1,), settings) + b"\0" + _shape(dilation)


def _pooling(
    call: Call, pooling_type: int, ceil_out_dim: bool = False, include_pad: bool = False, **given: Any
) -> bytes:
    shape = call.operands[-1].shape
    window = given.pop("pooling_window_shape", None) or given.pop("unpooling_window_shape")
    window = shape[1:] if window == UNKNOWN_SHAPE else window
    defaults: dict[str, Any] = {"strides": 1, "auto_padding": False, "lower_pad": 0, "upper_pad": 0}
    placing: Any = {key: per_axis(given.get(key, [x]), len(window), len(shape), x) for key, x in defaults.items()}
    kernel = per_axis(window, len(window), len(shape), 1)
    return _windows(kernel, (1,), Settings(**placing), pooling_type + 1, ceil_out_dim, include_pad)


def _batch_normalization(call: Call, stored: dict[str, Any]) -> bytes:
    constants = stored["normalizationTimeConstant"], stored["blendTimeConstant"]
    return _pack("?ddiQd?", stored["spatial"], *constants, 1, 0, stored["epsilon"], not stored["useCuDNNEngine"])


def _slice(call: Call, axes: Any, begins: Shape, ends: Shape, strides: Shape) -> bytes:
    ranges = zip(axes, begins, ends, strides, strict=True)
    parts = (_pack("qqii", begin, end - begin, _axis(axis, _rank(call)), step) for axis, begin, end, step in ranges)
    return _pack("i", len(axes)) + b"".join(parts)


def _transposition(call: Call, order: Any = None, swapped: Any = ()) -> bytes:
    if order is None:
        return _pack("ii", *(_axis(axis, _rank(call)) for axis in swapped))
    return _pack("ii", 0, 0) + _list("Q", [len(order) - 1 - static_index(axis, len(order)) for axis in order[::-1]])


def _reduction(call: Call, axes: Any, keepdims: bool, reduction: str) -> bytes:
    numbers = [_axis(axis, _rank(call)) for axis in axes]
    return _pack(f"i{len(axes)}i", len(axes), *numbers) + encoded(reduction) + _pack("?", keepdims)


def _fields(codes: str, keys: str) -> Callable[[Call, dict[str, Any]], bytes]:
    return lambda call, stored: _pack(codes, *(stored[key] for key in keys.split()))


def _own(payload: Callable[..., bytes]) -> Callable[[Call, dict[str, Any]], bytes]:
    """For a payload that is made from our attributes, and not from those of a v2 file."""
    return lambda call, stored: payload(call, **call.attributes)


def _delay(call: Call, stored: dict[str, Any]) -> bytes:
    if min(call.types[0].shape, default=1) < 0:
        raise ValueError("a legacy file cannot hold a delay of free shape")
    return _pack("i", stored["offset"]) + _shape(call.types[0].shape) + _element(0, call)


def _reshape(call: Call, stored: dict[str, Any]) -> bytes:
    shape = tuple(max(size, 0) for size in call.types[0].shape)
    if shape.count(0) > 1:
        raise ValueError("a legacy file cannot hold a reshape with several free sizes")
    return _pack("ii", 0, 0) + _shape(shape)


def _recurrent_stack(call: Call, stored: dict[str, Any]) -> bytes:
    sizes = _fields("QQQ", "bidirectional numLayers hiddenSize")(call, stored)
    return sizes + encoded(stored["recurrentOp"]) + _pack("i", -1)


def _edit_distance(call: Call, penalties: Any, squash: bool, ignored: Shape) -> bytes:
    return _pack("fff?", *penalties, squash) + _list("Q", ignored)


_SAMPLING = _fields("?QQQ", "allowDuplicates numSamples rngSeed rngOffset")
# The node's type, if it is not named as the operation, and its payload.
_NODES: dict[str, tuple[str, Callable[[Call, dict[str, Any]], bytes]]] = {
    **{name: (kind, lambda call, stored: b"") for name, kind in NODE_TYPES.items()},
    "BatchNormalization": ("", _batch_normalization),
    "Clip": ("", _fields("", "")),
    "Convolution": ("", _own(_convolution)),
    "Crop": ("", lambda call, stored: _pack("dd", *stored.get("offset", [np.finfo(float).max] * 2))),
    "Dropout": ("", _fields("QQ", "rngSeed rngOffset")),
    "EditDistanceError": ("", _own(_edit_distance)),
    "EyeLikeOp": ("", _fields("?", "OutputSparse")),
    "ForwardBackward": ("", _fields("iQ", "DelayConstraint BlankTokenId")),
    "FutureValue": ("", _delay),
    "GatherPacked": ("", _fields("", "")),
    "NoOp": ("Pass", _fields("", "")),
    "OptimizedRNNStack": ("", _recurrent_stack),
    "PastValue": ("", _delay),
    "Pooling": ("", _own(_pooling)),
    "ROIPooling": ("", lambda call, stored: _shape(stored["roiOutputShape"]) + _pack("id", 1, stored["spatialScale"])),
    "RandomSample": ("", _SAMPLING),
    "RandomSampleInclusionFrequency": ("", _SAMPLING),
    "ReduceElements": ("", _own(_reduction)),
    "Reshape": ("", _reshape),
    "ScatterPacked": ("", _fields("", "")),
    "Slice": ("", _own(_slice)),
    "Splice": ("RowStack", _own(lambda call, axis: _pack("i", _axis(axis, max(len(x.shape) for x in call.operands))))),
    "Squeeze": ("Reshape", _reshape),
    "Times": ("", _fields("Qi", "outputRank inferInputRankToMap")),
    "ToSequence": ("", lambda call, stored: _axis_name(call.outputs[0])),
    "TransposeAxes": ("TransposeDimensions", _own(_transposition)),
    "TransposeTimes": ("", lambda call, stored: _pack("Qi", 1, -1)),
    "UnpackSequence": (
        "",
        _own(lambda call, **how: _element(how["padding_value"], call) + bytes([how["no_mask_output"]])),
    ),
    "Unpooling": ("MaxUnpooling", _own(_pooling)),
    "Where": ("", lambda call, stored: _axis_name(call.outputs[0])),
}


class _Network:
    """A node for each variable of a graph whose blocks are opened."""

    def __init__(self, function: Function) -> None:
        self._forms: dict[Call, Stored] = {}
        self._aliases: dict[Variable, Variable] = {}
        self.names: dict[Variable, str] = {}
        self._pending: list[Variable] = []
        self.outputs = [self._name(output) for output in function.outputs]

    def _form(self, call: Call) -> Stored:
        if call not in self._forms:
            form = self._forms[call] = stored_call(call)
            if form.body:
                self._aliases.update(zip(form.body.placeholders, form.operands, strict=True))
                self._aliases.update(zip(call.outputs, form.body.root.outputs, strict=True))
        return self._forms[call]

    def _name(self, variable: Variable) -> str:
        """The node that computes a block's result takes the block's name."""
        name = ""
        while (variable.call and self._form(variable.call).body) or variable in self._aliases:
            name, variable = name or variable.name * variable.is_output, self._aliases[variable]
        if variable not in self.names:
            if variable.is_placeholder or (variable.is_input and min(variable.shape, default=1) < 0):
                raise ValueError(f"a legacy file cannot hold {variable!r}: it needs inputs, and fixed shapes")
            name = name if name and variable.is_output else variable.name
            self.names[variable] = (
                f"__v2libuid__{variable.kind}{len(self.names)}__v2libname__{name.replace(chr(0), '')}"
            )
            self._pending.append(variable)
        return self.names[variable]

    def _leaf(self, variable: Variable) -> tuple[str, list[Any]]:
        if isinstance(variable, StoredVariable):
            array, rows = variable.storage.array, (1, *variable.shape)[-1]
            multiplier = variable.learning_rate_multiplier if isinstance(variable, Parameter) else 0
            head = _pack("f", multiplier) + _shape(variable.shape)
            head += b"d" + encoded("BMAT") + _pack("Q", array.itemsize) + encoded("unnamed")
            return "LearnableParameter", [
                head,
                _pack("iQQ", 0, rows, array.size // rows),
                array.reshape(-1).data,
                encoded("EMAT"),
            ]
        if not variable.dynamic_axes:
            raise ValueError(f"a legacy file cannot hold {variable!r}, which has no batch axis")
        payload = [_pack("QQ", 0, 0), _shape(variable.shape), _pack("I", 1), _axis_name(variable)]
        return "Sparse" * variable.is_sparse + "InputValue", [*payload, _pack("f", variable.needs_gradient)]

    def _computed(self, variable: Output) -> tuple[str, list[Any], list[Variable]]:
        call, name = variable.call, variable.call.operation.name
        if name not in _NODES:
            raise ValueError(f"a legacy file cannot hold the operation {call.op_name}")
        if variable.index:
            return "OutputMultiplexer", [], [call.outputs[0]]
        form, (kind, payload) = self._form(call), _NODES[name]
        order = [k for k in _ORDERS.get(name, range(len(form.operands))) if k < len(form.operands)]
        return kind or name, [payload(call, form.attributes)], [form.operands[k] for k in order]

    def nodes(self) -> Iterator[tuple[str, list[Any], list[str]]]:
        """Each node's name, the parts of its entry, and the names of its inputs."""
        for variable in self._pending:
            kind, payload, operands = (
                self._computed(variable) if isinstance(variable, Output) else (*self._leaf(variable), [])
            )
            texts = "double" if variable.dtype == np.float64 else "float", kind, self.names[variable]
            yield self.names[variable], [*map(encoded, texts), *payload], [self._name(x) for x in operands]


def _names(names: list[str]) -> bytes:
    return _pack("Q", len(names)) + b"".join(map(encoded, names))


def _write(file: BinaryIO, function: Function) -> None:
    network = _Network(function)
    nodes = sorted(network.nodes(), key=lambda node: node[0].lower())
    # An input's axis must be a node too.
    for name in sorted({_axis_node(x) for x in network.names if x.is_input} - {""}):
        nodes.append((name, [encoded(text) for text in ("float", "DynamicAxis", name)], []))
    file.write(encoded("BCN") + encoded("BVersion") + _pack("Q", CURRENT_CNTK_MODEL_VERSION) + encoded("EVersion"))
    file.write(_pack("Q", len(nodes)) + encoded("BNodeList"))
    file.writelines(part for _, parts, _ in nodes for part in parts)
    file.write(encoded("ENodeList") + encoded("BRelation"))
    file.writelines(encoded(name) + _names(inputs) for name, _, inputs in nodes)
    file.write(encoded("ERelation") + encoded("BRootNodes"))
    features = [name for x, name in network.names.items() if x.is_input]
    groups = {"FeatureNodes": features, "LabelNodes": [], "CriterionNodes": [], "EvalNodes": []}
    for group, names in (groups | {"OutputNodes": list(dict.fromkeys(network.outputs))}).items():
        file.write(encoded(f"B{group}") + _names(names) + encoded(f"E{group}"))
    file.write(encoded("ERootNodes") + encoded("ECN"))


def save_as_legacy_model(root_op: Function, filename: str | os.PathLike[str]) -> None:
    """Write a model in the format of CNTK 1. Blocks are opened, and an operation that it cannot hold is refused.

    >>> C.debugging.save_as_legacy_model(C.negate(C.input_variable(1), name="opposite"), "model.dnn")
    >>> C.load_model("model.dnn").opposite.op_name
    'Negate'
    """
    with replacing(filename) as file:
        _write(file, as_composite(root_op))
