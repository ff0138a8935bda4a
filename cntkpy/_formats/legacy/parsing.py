"""The nodes of a legacy file. A payload does not say how long it is, so each kind of node must be known."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from cntkpy._formats.dictionary import ModelFileError
from cntkpy._formats.legacy.stream import Stream, encoded
from cntkpy._formats.legacy.versions import CURRENT_CNTK_MODEL_VERSION, READABLE_MODEL_VERSIONS
from cntkpy._graph.variables import MAX_RANK

MAGIC = encoded("BCN")
Payload = dict[str, Any]

_FORMER_NAMES = {
    "ColumnElementTimes": "ElementTimes",
    "Delay": "PastValue",
    "ErrorPrediction": "ClassificationError",
    "PerDimMeanVarNormalizationNode": "PerDimMeanVarNormalization",
    "PerDimMeanVarDeNormalizationNode": "PerDimMeanVarDeNormalization",
    "RNN": "OptimizedRNNStack",
    "ReconcileMBLayout": "ReconcileDynamicAxis",
    "RowElementTimes": "ElementTimes",
    "RowSlice": "Slice",
    "Scale": "ElementTimes",
    "Transpose": "TransposeDimensions",
}
_FORMER_CELLS = {"LSTM": "lstm", "GRU": "gru", "RNN_RELU": "rnnReLU", "RNN_TANH": "rnnTanh"}
_PRECISIONS = {"half": "e", "float": "f", "double": "d"}
_OUTPUT_GROUPS = {
    "CriterionNodes": "criteria",
    "CriteriaNodes": "criteria",
    "EvalNodes": "evaluation",
    "OutputNodes": "outputs",
}
GROUPS = {"FeatureNodes": "features", "LabelNodes": "labels", **_OUTPUT_GROUPS}
_ALL_GROUPS = (*GROUPS, "NodesReqMultiSeqHandling", "PairNodes")
_CHANNELS_LAST = 0


@dataclass(eq=False)
class Node:
    operation: str
    name: str
    dtype: Any
    payload: Payload
    inputs: list[Node] = field(default_factory=list)
    is_root: bool = False  # tagged as a criterion, a metric or an output; or a statistic
    places: dict[str, int] = field(default_factory=dict)  # in the groups that it belongs to


class _Payloads(Stream):
    """Shapes, and whatever has an item for each axis, come out in Python's order. Axis k, from 1, becomes -k."""

    version = 1
    element = "f"

    def since(self, version: int, code: str, default: Any) -> Any:
        return self.number(code) if self.version >= version else default

    def axis(self, number: int) -> int:
        return -number if abs(number) <= MAX_RANK else self.fail(f"there is no axis {number}")

    def parameter(self) -> Payload:
        if self.version >= 3:
            multiplier, shape = self.number("f"), self.shape()
        else:
            multiplier, rows, columns = self.numbers("?QQ")
            shape = (columns, rows) if rows else (columns,) * (columns > 1) + self.shape_or_image()
        return {"multiplier": float(multiplier), "shape": shape, "elements": self.matrix()}

    def input(self) -> Payload:
        rows, shape = self.numbers("QQ")[0], self.shape_or_image()
        axis = self.text() if self.since(8, "I", 0) else ""
        shape = (rows,) if rows and rows != prod(shape) else shape
        return {"shape": shape, "axis": axis, "needs_gradient": bool(self.since(10, "f", 0))}

    def times(self) -> Payload:
        return {"output_rank": self.since(3, "Q", 1), "infer_input_rank_to_map": self.since(12, "i", -1)}

    def delay(self) -> Payload:
        step, shape = self.number("i"), self.shape() if self.version >= 4 else self.numbers("QQ")[:1]
        return {"time_step": step, "shape": shape, "initial": self.since(2, self.element, 0.1)}

    def slice(self) -> Payload:
        ranges = [
            (*self.numbers("qq"), self.since(3, "i", 1), self.since(27, "i", 1)) for _ in range(self.since(22, "i", 1))
        ]
        return {"ranges": [(-axis, begin, begin + length, stride) for begin, length, axis, stride in ranges]}

    def transposition(self) -> Payload:
        first, second = self.numbers("ii") if self.version >= 3 else (1, 2)
        if self.version >= 25 and first == second == 0:
            return {"order": tuple(-1 - axis for axis in reversed(self.counted("Q")))}
        return {"swapped": (self.axis(first), self.axis(second))}

    def reduction(self) -> Payload:
        axes, reduction = self.counted("i", "i") if self.version >= 27 else self.numbers("i"), self.text()
        keepdims = self.since(24, "?", axes not in ((0,), (-1,)))
        return {"axes": axes, "reduction": "Sum" if reduction == "Plus" else reduction, "keepdims": keepdims}

    def windows(self) -> Payload:
        kernel, _, strides, sharing = self.shape(), self.shape(), self.shape(), self.flags()
        placing = {
            "strides": strides,
            "auto_padding": self.flags(),
            "lower_pad": self.shape(),
            "upper_pad": self.shape(),
        }
        kind, layout, _ = self.numbers("iiQ")
        return {
            "kernel": kernel,
            "sharing": sharing,
            "placing": placing,
            "pooling_type": kind - 1,
            "is_channels_last": layout == _CHANNELS_LAST,
            "transpose": self.since(9, "?", False),
            "output_shape": self.shape() if self.version >= 20 else (0,),
            "ceil_out_dim": self.since(21, "?", False),
            "include_pad": self.since(23, "?", False),
        }

    def convolution(self) -> Payload:
        if self.version >= 5:
            windows, is_planar = self.windows(), self.number("?")
            return windows | {"is_planar": is_planar, "dilation": self.shape() if self.version >= 18 else (1,)}
        width, height, stride_x, stride_y, _, layout, is_padded, _ = self.numbers("QQQQII?Q")
        placing = {"strides": (1, stride_y, stride_x), "auto_padding": (False, is_padded, is_padded)}
        planar = {"is_planar": True, "is_channels_last": layout == _CHANNELS_LAST}
        return {"kernel": (0, height, width), "placing": placing, **planar}

    def planar_pooling(self, pooling_type: int) -> Payload:
        width, layout, height, stride_x, stride_y = self.numbers("IIQQQ")
        window = {"kernel": (height, width), "placing": {"strides": (stride_y, stride_x)}}
        return {"pooling_type": pooling_type, "is_channels_last": layout == _CHANNELS_LAST, **window}

    def batch_normalization(self) -> Payload:
        if self.version >= 6:
            spatial, averaging, blending, layout = self.numbers("?ddi")
            _, epsilon, is_own_engine = self.numbers("?d?" if self.version == 19 else "Qd?")
        else:
            # Until then the node had a version of its own.
            written, _, _, spatial, averaging = self.numbers("ii??d")
            averaging, blending = averaging if written >= 0x10004 else 0.0, 0.0
            layout, _ = self.numbers("iQ") if written >= 0x10002 else (1, 0)
            epsilon, is_own_engine = self.numbers("d?") if written >= 0x10003 else (1e-5, True)
        return {
            "spatial": spatial,
            "normalization_time_constant": averaging,
            "blend_time_constant": blending,
            "epsilon": epsilon,
            "use_cudnn_engine": not is_own_engine,
            "is_channels_last": spatial and layout == _CHANNELS_LAST,
            "has_inverse_deviation": self.version < 13,
        }

    def generator(self) -> Payload:
        if self.version < 16:
            return {}
        # Version 16 has a C long: eight bytes from Linux, four from Windows. Only what follows can tell.
        follows = bytes(self.data[self.position + 12 : self.position + 32])
        is_short = self.version == 16 and follows.startswith(tuple(map(encoded, (*_PRECISIONS, "ENodeList"))))
        return dict(zip(("rngSeed", "rngOffset"), self.numbers("IQ" if is_short else "QQ"), strict=True))

    def sampling(self) -> Payload:
        return self.named("?Q", "allow_duplicates num_samples") | self.generator()

    def statistic(self) -> Payload:
        return {"is_computed": self.number("?"), "elements": self.matrix()}

    def regions(self) -> Payload:
        shape, kind, scale = self.shape(), self.since(26, "i", 1), self.since(26, "d", 1 / 16)
        return {"pooling_type": kind - 1, "roi_output_shape": shape, "spatial_scale": scale}

    def recurrent_stack(self) -> Payload:
        sizes, cell = self.named("QQQ", "bidirectional num_layers hidden_size"), self.text()
        if self.since(14, "i", -1) != -1:
            raise ModelFileError("an OptimizedRNNStack along a static axis is not supported")
        return sizes | {"recurrent_op": _FORMER_CELLS.get(cell, cell), "has_weights_first": self.version >= 14}

    def edit_distance(self) -> Payload:
        penalties = self.named("fff?", "SubstitutionPenalty DeletionPenalty InsertionPenalty SquashInputs")
        return penalties | {"TokensToIgnore": list(self.counted("Q", most=len(self.data)))}

    def named(self, codes: str, names: str) -> Payload:
        return dict(zip(names.split(), self.numbers(codes), strict=True))


_READERS: dict[str, Callable[[_Payloads], Payload]] = {
    "AveragePooling": lambda file: file.planar_pooling(1),
    "BatchNormalization": _Payloads.batch_normalization,
    "Convolution": _Payloads.convolution,
    "Crop": lambda file: file.named("dd", "x y"),
    "Dropout": _Payloads.generator,
    "EditDistanceError": _Payloads.edit_distance,
    "EyeLikeOp": lambda file: file.named("?", "sparse_output"),
    "ForwardBackward": lambda file: file.named("iQ", "DelayConstraint BlankTokenId"),
    "InputValue SparseInputValue": _Payloads.input,
    "LearnableParameter": _Payloads.parameter,
    "LegacyReshape": lambda file: {"rows": file.number("Q"), "image": file.shape_or_image()},
    "MaxPooling": lambda file: file.planar_pooling(0),
    "Mean InvStdDev": _Payloads.statistic,
    "OptimizedRNNStack": _Payloads.recurrent_stack,
    "PastValue FutureValue": _Payloads.delay,
    "Pooling MaxUnpooling": _Payloads.windows,
    "ROIPooling": _Payloads.regions,
    "RandomSample RandomSampleInclusionFrequency": _Payloads.sampling,
    "ReduceElements": _Payloads.reduction,
    "Reshape": lambda file: file.named("ii", "first end") | {"shape": file.shape()},
    "RowStack": lambda file: {"axis": file.axis(file.since(3, "i", 1))},
    "Slice": _Payloads.slice,
    "Times TransposeTimes": _Payloads.times,
    "ToSequence": lambda file: {"axis": file.text()},
    "TransposeDimensions": _Payloads.transposition,
    "UnpackSequence": lambda file: file.named(f"{file.element}?", "padding_value no_mask_output"),
    "Where": lambda file: {"axis": file.text() if file.version >= 11 else ""},
}
_PAYLOADS = {name: reader for names, reader in _READERS.items() for name in names.split()}


def _node(file: _Payloads, supported: Any) -> Node:
    if file.version >= 7:
        file.element = _PRECISIONS.get(file.text()) or file.fail("a node has no precision")
    operation, name = file.text(), file.text()
    operation = _FORMER_NAMES.get(operation, operation)
    if operation not in supported:
        raise ModelFileError(f"node {name[:200]!r} is of the type {operation[:200]!r}, which is not supported")
    payload = _PAYLOADS[operation](file) if operation in _PAYLOADS else {}
    dtype = np.float64 if file.element == "d" else np.float32
    return Node(operation, name, dtype, payload, is_root=operation in ("Mean", "InvStdDev"))


def parse(data: memoryview, supported: Any) -> list[Node]:
    """The nodes, if the types of all are in `supported`."""
    file = _Payloads(data)
    file.expect("BCN")
    if file.has("BVersion"):
        file.version = file.number("Q")
        file.expect("EVersion")
    if file.version not in READABLE_MODEL_VERSIONS:
        raise ModelFileError(f"it has version {file.version}; the last legacy version is {CURRENT_CNTK_MODEL_VERSION}")
    # Until version 7, only the matrices tell the precision.
    if file.version < 7 and (match := re.search(re.escape(encoded("BMAT")) + b"(.)", data, re.DOTALL)):
        file.element = "d" if match[1] == b"\x08" else "f"
    count = file.number("Q")
    file.expect("BNodeList")
    nodes = [_node(file, supported) for _ in range(count)]
    file.expect("ENodeList")
    by_name = {node.name.lower(): node for node in nodes}
    if len(by_name) < count:
        file.fail("two nodes have one name")

    def named(name: str) -> Node:
        return by_name.get(name.lower()) or file.fail(f"there is no node {name[:200]!r}")

    file.expect("BRelation")
    for _ in nodes:
        node = named(file.text())
        node.inputs = [named(name) for name in file.texts()]
    file.expect("ERelation")
    file.expect("BRootNodes")
    while group := next((group for group in _ALL_GROUPS if file.has(f"B{group}")), None):
        for place, node in enumerate(map(named, file.texts())):
            node.places[GROUPS.get(group, group)] = place
            node.is_root |= group in _OUTPUT_GROUPS
        # A group of criteria may open under one of its names and close under the other.
        file.text()
    file.expect("ERootNodes")
    file.expect("ECN")
    return nodes
