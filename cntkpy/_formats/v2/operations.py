"""CNTK's primitive operations: their numbers and attributes, and the operations of ours that they are."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cntkpy._formats.dictionary import Int32
from cntkpy._formats.v2.fields import (
    AXIS,
    BOUNDARY,
    COUNT,
    DOUBLE,
    DTYPE,
    DYNAMIC_AXES,
    FLAG,
    FLAGS,
    OPTIONAL,
    POSITIVE,
    SEED,
    SHAPE,
    SIGNED,
    SINGLE,
    SIZES,
    TEXT,
    Field,
    Kind,
    choice,
    fixed,
    integer,
    listed,
    number,
)
from cntkpy._graph.axis import NEW_LEADING_AXIS, UNKNOWN_AXES, static_index
from cntkpy._graph.calls import Call
from cntkpy.ops.reductions import FOLDS
from cntkpy.ops.sequence.delays import MAX_TIME_STEP
from cntkpy.ops.sequence.rnn_stack import MAX_LAYERS

Attributes = dict[str, Any]

_ROWS = """
    Negate Sigmoid Tanh ReLU Exp Log Sqrt Floor Abs Reciprocal
    Softmax Hardmax TransposeAxes Where Slice Dropout Reshape Pooling SumAll Plus
    Minus ElementTimes Equal NotEqual Less LessEqual Greater GreaterEqual PackedIndex GatherPacked
    ScatterPacked Times TransposeTimes Convolution SquaredError CrossEntropyWithSoftmax ClassificationError PastValue
        FutureValue ReduceElements
    BatchNormalization Clip Select Splice Combine RandomSample RandomSampleInclusionFrequency ROIPooling Logistic
        OptimizedRNNStack
    ReconcileDynamicAxis LogSoftmax LogPlus CosDistance Sin Cos Pass Block Unpooling LambdaRank
    NDCG EditDistanceError NoOp LabelsToGraph StopGradient ELU ForwardBackward CosDistanceWithNegativeSamples OneHotOp
        Pow
    ToSequence ToSequenceLike UnpackSequence Assign Gather StableSigmoid RandomDistribution Sinh Cosh UnpackBatch
    ToBatch Asin Acos Pad Crop Atanh Asinh TopK Squeeze ConstantOp
    LatticeSequenceWithSoftmax Cast EyeLikeOp CustomProxyOp StraightThrough Tan Atan ConvolutionSequenceShape
"""
# From 1000 on are those that CNTK lacks.
NAMES = dict(enumerate(_ROWS.split())) | {1000: "EpochAccumulator"}
NUMBERS = {name: number for number, name in NAMES.items()}
SYNONYMS = {"Sigmoid": "StableSigmoid", "Pass": "NoOp"}

# How many operands a primitive takes, if that is not one.
_TAKERS = {
    (
        2,
    ): """Assign Convolution ConvolutionSequenceShape CosDistance CosDistanceWithNegativeSamples CrossEntropyWithSoftmax
        ClassificationError EditDistanceError ElementTimes Equal ForwardBackward FutureValue Gather GatherPacked Greater
        GreaterEqual Less LessEqual LogPlus Minus NotEqual OptimizedRNNStack PackedIndex PastValue Plus Pow ROIPooling
        ReconcileDynamicAxis SquaredError Times ToSequenceLike TransposeTimes Unpooling""",
    (3,): "Clip LambdaRank NDCG ScatterPacked Select",
    (4,): "LatticeSequenceWithSoftmax",
    (6,): "BatchNormalization",
    (0, 1): "RandomDistribution",
    (1, 2): "ToSequence",
    (2, 3): "Logistic",
    (2, 4): "Crop",
    range(1, 2**31): "Combine CustomProxyOp Splice",
}
_COUNTS = {name: counts for counts, names in _TAKERS.items() for name in names.split()}


def check_operand_count(name: str, count: int) -> None:
    if count not in _COUNTS.get(name, (1,)):
        raise ValueError(f"{name} does not take {count} operands")


class Layout(NamedTuple):
    """The attributes of an operation.

    Attributes:
        outgoing: ``outgoing(attributes, call)`` gives further attributes for the fields to write, or other values.
        incoming: ``incoming(attributes)`` makes ours of those that the fields have read.
    """

    fields: tuple[Field, ...] = ()
    outgoing: Callable[[Attributes, Call], Attributes] = lambda attributes, call: {}
    incoming: Callable[[Attributes], Attributes] = lambda attributes: attributes


def layout(*fields: tuple[Any, ...], **hooks: Any) -> Layout:
    return Layout(tuple(Field(*field) for field in fields), **hooks)


def _with_tuple(name: str, items: list[tuple[str, Kind]], *others: tuple[Any, ...]) -> Layout:
    """Each item of our attribute `name` has a key of its own."""
    keys = [key for key, _ in items]
    return layout(
        *((key, key, kind) for key, kind in items),
        *others,
        outgoing=lambda attributes, call: dict(zip(keys, attributes[name], strict=True)),
        incoming=lambda attributes: {name: tuple(attributes.pop(key) for key in keys), **attributes},
    )


def _one_or_many(*rows: tuple[str, str, Kind]) -> list[tuple[Any, ...]]:
    """Each attribute has one value under its key, or a vector of them under the key with "Vec" after it."""
    return [
        field
        for key, name, kind in rows
        for field in ((key, f"only {name}", kind, OPTIONAL), (f"{key}Vec", name, listed(kind), OPTIONAL))
    ]


def _as_only(attributes: Attributes, call: Call) -> Attributes:
    single = {name: value for name, value in attributes.items() if isinstance(value, tuple) and len(value) == 1}
    return dict.fromkeys(single) | {f"only {name}": value[0] for name, value in single.items()}


def _as_many(attributes: Attributes) -> Attributes:
    return {name.removeprefix("only "): (x,) if name.startswith("only ") else x for name, x in attributes.items()}


def _slice_in(attributes: Attributes) -> Attributes:
    attributes = _as_many(attributes)
    return {"strides": (1,) * len(attributes["axes"])} | attributes


def _transpose_out(attributes: Attributes, call: Call) -> Attributes:
    if (order := attributes.get("order")) is not None:
        return {"order": [static_index(axis, len(order)) - len(order) for axis in order]}
    return dict(zip(("first", "second"), attributes["swapped"], strict=True))


def _transpose_in(attributes: Attributes) -> Attributes:
    return attributes if "order" in attributes else {"swapped": (attributes["first"], attributes["second"])}


def new_axes(attributes: Attributes, call: Call) -> Attributes:
    axes = call.types[0].dynamic_axes
    scale, added = attributes.get("factors") or (None, None)
    return {"axes": None if axes == UNKNOWN_AXES else axes, "scale": scale, "added": added}


def new_axis(attributes: Attributes) -> Attributes:
    """A derived axis keeps its name, which is how other operations know it."""
    axes = attributes.pop("axes", ())
    if "scale" in attributes:
        return {"factors": (attributes["scale"], attributes["added"])}
    return attributes | {"axis": next((axis.name for axis in axes if axis.is_sequence_axis), None)}


def _pad_out(attributes: Attributes, call: Call) -> Attributes:
    return {"head": [pair[0] for pair in attributes["pattern"]], "foot": [pair[1] for pair in attributes["pattern"]]}


def _pad_in(attributes: Attributes) -> Attributes:
    pattern = tuple(zip(attributes.pop("head"), attributes.pop("foot"), strict=True))
    return {"pattern": pattern, **attributes}


def _reshape_out(attributes: Attributes, call: Call) -> Attributes:
    return {"begin_axis": attributes["begin_axis"] or 0} | (
        {"end_axis": NEW_LEADING_AXIS} if attributes["end_axis"] is None else {}
    )


REDUCTION = ("reductionOpName", "reduction", choice(*FOLDS, "Argmax", "Argmin"))
NEW_AXES = (
    ("newDynamicAxes", "axes", DYNAMIC_AXES, OPTIONAL),
    ("newSequenceAxisLengthScalingFactor", "scale", COUNT, OPTIONAL),
    ("newSequenceAxisLengthAdditiveFactor", "added", SIGNED, OPTIONAL),
)
_GENERATOR = (("rngSeed", "rngSeed", SEED, 0), ("rngOffset", "rngOffset", SEED, 0))
_SAMPLING = layout(("numSamples", "num_samples", POSITIVE), ("allowDuplicates", "allow_duplicates", FLAG), *_GENERATOR)
_DELAY = layout(("offset", "offset", integer(1, MAX_TIME_STEP)))
_POOLING_TYPE = ("poolingType", "pooling_type", integer(0, 1))
_PLACING = (
    ("strides", "strides", SIZES, (1,)),
    ("autoPadding", "auto_padding", FLAGS, (False,)),
    ("lowerPad", "lower_pad", SIZES, (0,)),
    ("upperPad", "upper_pad", SIZES, (0,)),
)
_CONVOLUTION = layout(
    *_PLACING,
    ("dilation", "dilation", SIZES, (1,)),
    ("sharing", "sharing", FLAGS, (True,)),
    ("transpose", "transpose", FLAG, False),
    ("sequential", "sequential", FLAG, False),
    ("outputShape", "output_shape", SIZES, (0,)),
    ("kernelShape", "kernel_shape", SIZES, (0,)),
    ("groups", "groups", POSITIVE, 1),
    ("maxTempMemSizeInSamples", "max_temp_mem_size_in_samples", SEED, 0),
)

# Those that are not listed have no attributes.
LAYOUTS = {
    "BatchNormalization": layout(
        ("spatial", "spatial", FLAG),
        ("normalizationTimeConstant", "normalization_time_constant", DOUBLE, 5000.0),
        ("blendTimeConstant", "blend_time_constant", DOUBLE, 0.0),
        ("epsilon", "epsilon", DOUBLE, 1e-5),
        ("useCuDNNEngine", "use_cudnn_engine", FLAG, False),
        ("disableRegularization", "disable_regularization", FLAG, False),
    ),
    "Cast": layout(("newDataType", "dtype", DTYPE)),
    "ConstantOp": layout(("fillValue", "value", DOUBLE)),
    "Convolution": _CONVOLUTION,
    "ConvolutionSequenceShape": _CONVOLUTION,
    "Crop": layout(("offset", "offset", listed(COUNT), OPTIONAL)),
    "CustomProxyOp": layout(
        ("customOp", "custom_op", TEXT), ("outputShape", "shape", SHAPE), ("newDataType", "dtype", DTYPE)
    ),
    "Dropout": layout(("dropoutRate", "dropoutRate", number(0, 1 - 2**-53)), *_GENERATOR),
    "EditDistanceError": _with_tuple(
        "penalties",
        [(f"{edit}Penalty", SINGLE) for edit in ("Substitution", "Deletion", "Insertion")],
        ("SquashInputs", "squash", FLAG),
        ("TokensToIgnore", "ignored", listed(COUNT)),
    ),
    "EyeLikeOp": layout(("OutputSparse", "sparse_output", FLAG)),
    "ForwardBackward": layout(
        ("BlankTokenId", "blank", COUNT), ("DelayConstraint", "delay_constraint", integer(-1, stored=Int32), -1)
    ),
    "FutureValue": _DELAY,
    "LatticeSequenceWithSoftmax": _with_tuple(
        "paths",
        [(f"{table}Path", TEXT) for table in ("SymList", "Phone", "StateList", "TransProb")],
        ("LatticeConfigPath", "config_path", TEXT, ""),
        ("HSmoothingWeight", "smoothing_weight", SINGLE),
        ("FrameDropThresh", "frame_drop_threshold", SINGLE),
        ("SeqGammarUsesMBR", "uses_mbr", FLAG),
        ("SeqGammarAMF", "acoustic_factor", SINGLE),
        ("SeqGammarLMF", "language_factor", SINGLE),
        ("SeqGammarBMMIFactor", "boost", SINGLE),
        ("SeqGammarWordPen", "word_penalty", SINGLE),
        fixed("DoReferenceAlign", FLAG, False),
    ),
    "LogSoftmax": layout(incoming=lambda attributes: {"axis": None}),
    "OneHotOp": layout(
        ("numClass", "num_classes", POSITIVE),
        ("oneHotOutputSparse", "sparse_output", FLAG),
        ("onehotAxis", "axis", AXIS),
    ),
    "OptimizedRNNStack": layout(
        ("hiddenSize", "hidden_size", POSITIVE),
        ("numLayers", "num_layers", integer(1, MAX_LAYERS)),
        ("bidirectional", "bidirectional", FLAG),
        ("recurrentOp", "recurrent_op", choice("lstm", "gru", "rnnTanh", "rnnReLU")),
    ),
    "Pad": layout(
        ("paddingHead", "head", listed(COUNT, -1)),
        ("paddingFoot", "foot", listed(COUNT, -1)),
        ("paddingMode", "mode", integer(0, 2)),
        ("paddingConstantValue", "constant_value", DOUBLE),
        outgoing=_pad_out,
        incoming=_pad_in,
    ),
    "PastValue": _DELAY,
    "Pooling": layout(
        _POOLING_TYPE,
        ("poolingWindowShape", "pooling_window_shape", SHAPE),
        *_PLACING,
        ("ceilOutDim", "ceil_out_dim", FLAG, False),
        ("includePad", "include_pad", FLAG, False),
    ),
    "ROIPooling": layout(
        (*_POOLING_TYPE, 0),
        ("roiOutputShape", "roi_output_shape", SHAPE),
        ("spatialScale", "spatial_scale", DOUBLE, 1 / 16),
    ),
    "RandomDistribution": layout(
        ("randomDistributionType", "kind", choice("uniform", "normal", "gumbel", "bernoulli")),
        ("randomDistributionArgs", "arguments", listed(DOUBLE)),
        ("newShape", "shape", SHAPE, OPTIONAL),
        ("newDataType", "dtype", DTYPE, OPTIONAL),
        *_GENERATOR,
    ),
    "RandomSample": _SAMPLING,
    "RandomSampleInclusionFrequency": _SAMPLING,
    "ReduceElements": layout(
        *_one_or_many(("axis", "axes", AXIS)),
        ("reductionKeepDimensions", "keepdims", FLAG, True),
        REDUCTION,
        outgoing=_as_only,
        incoming=_as_many,
    ),
    "Reshape": layout(
        ("newShape", "shape", SHAPE),
        ("beginAxis", "end_axis", BOUNDARY, None),
        ("endAxis", "begin_axis", BOUNDARY, None),
        outgoing=_reshape_out,
    ),
    "Slice": layout(
        *_one_or_many(
            ("axis", "axes", AXIS),
            ("beginIndex", "begins", SIGNED),
            ("endIndex", "ends", SIGNED),
            ("sliceStrides", "strides", SIGNED),
        ),
        outgoing=_as_only,
        incoming=_slice_in,
    ),
    "Softmax": layout(incoming=lambda attributes: {"axis": None}),
    "Splice": layout(("axis", "axis", AXIS)),
    "Squeeze": layout(("axisVec", "axes", listed(AXIS), None)),
    "Times": layout(
        ("outputRank", "output_rank", COUNT), ("inferInputRankToMap", "infer_input_rank_to_map", SIGNED, -1)
    ),
    "ToSequence": layout(
        ("sequenceAxis", "prefix", TEXT, "toSequence_"), NEW_AXES[0], outgoing=new_axes, incoming=new_axis
    ),
    "TopK": layout(("numItems", "k", POSITIVE), fixed("axis", AXIS, -1)),
    "TransposeAxes": layout(
        ("axisVec", "order", listed(AXIS, -1), OPTIONAL),
        ("axis1", "first", AXIS, OPTIONAL),
        ("axis2", "second", AXIS, OPTIONAL),
        outgoing=_transpose_out,
        incoming=_transpose_in,
    ),
    "TransposeTimes": layout(fixed("outputRank", COUNT, 1)),
    "UnpackSequence": layout(
        ("sequenceUnpackPaddingValue", "padding_value", DOUBLE),
        ("sequenceUnpackSuppressMaskOutput", "no_mask_output", FLAG),
    ),
    "Unpooling": layout(_POOLING_TYPE, ("unpoolingWindowShape", "unpooling_window_shape", SHAPE), *_PLACING),
    "Where": layout(*NEW_AXES, outgoing=new_axes, incoming=new_axis),
}
