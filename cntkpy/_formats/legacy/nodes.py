"""What each kind of legacy node computes. A builder takes the node's operands, then its payload by name."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from cntkpy import ops
from cntkpy._formats.legacy.layouts import convolve_planar, on_images, reshaped, with_rank
from cntkpy._formats.v2.assembly import call_of, holding
from cntkpy._formats.v2.fields import MAX_COUNT, within
from cntkpy._formats.v2.forms import applied, total
from cntkpy._graph.axis import ALL_AXES, ALL_STATIC_AXES, BATCH_AXIS, SEQUENCE_AXIS, Axis
from cntkpy._graph.calls import Shape
from cntkpy._graph.function import Function, as_variable
from cntkpy._graph.generators import seed_attributes
from cntkpy._graph.inference import settle_types
from cntkpy._graph.variables import Constant, StoredVariable, Variable
from cntkpy._graph.walk import calls_under, flow_of
from cntkpy.ops.sequence.reductions import reduce_steps
from cntkpy.ops.sliding import Settings

NO_SEQUENCE = "__noSequenceAxis"


def _primitive(name: str, *operands: Any, **stored: Any) -> Function:
    """With the operands and attributes that it has in a v2 file."""
    call = call_of(name, [as_variable(x) for x in operands], stored, "")
    fresh = {call, *(calls_under(call.body.root, into_blocks=True) if call.body else ())}
    settle_types(flow_of(call.outputs, fresh), fresh)
    return Function.of_call(call)


def _elementwise(name: str, *operands: Variable) -> Function:
    """Legacy networks compare the lengths of sequences when they run, and not the names of their axes."""
    like = next((x for x in operands if x.has_sequence_axis()), operands[0])
    is_apart = [x.has_sequence_axis() and x.dynamic_axes != like.dynamic_axes for x in operands]
    return _primitive(
        name,
        *(ops.reconcile_dynamic_axes(x, like) if apart else x for x, apart in zip(operands, is_apart, strict=True)),
    )


def _criterion(name: str, labels: Variable, prediction: Variable, *others: Variable) -> Function:
    return _primitive(name, prediction, labels, *others)


def _input(*, dtype: Any, shape: Shape, axis: str, needs_gradient: bool, is_sparse: bool = False) -> Variable:
    axes = {NO_SEQUENCE: (), "*": (SEQUENCE_AXIS,)}.get(axis, (Axis(axis),))
    return Variable(shape, dtype, needs_gradient, is_sparse, (BATCH_AXIS, *axes))


def _parameter(*, dtype: Any, multiplier: float, shape: Shape, elements: np.ndarray) -> Variable:
    return holding(elements.reshape(shape), dtype, multiplier or None)


def _statistic(x: Variable, is_computed: bool, elements: np.ndarray) -> Variable:
    if not is_computed:
        raise ValueError("the model was saved before this statistic had been computed")
    return Constant(elements.reshape(x.shape), dtype=x.dtype)


class Weights:
    """A first operand that older files hold as a matrix. One that has no other use takes its true shape for good."""

    def __init__(self, variable: Variable, is_shared: bool) -> None:
        self.variable, self.shape, self._is_shared = variable, variable.shape, is_shared

    def in_shape(self, shape: Shape) -> Any:
        old = self.variable
        if self._is_shared or shape == old.shape or not isinstance(old, StoredVariable):
            return reshaped(old, shape)
        multiplier = getattr(old, "learning_rate_multiplier", 0)
        new = _parameter(dtype=old.dtype, multiplier=multiplier, shape=shape, elements=old.storage.array)
        new.name, new.uid = old.name, old.uid
        return new


def _times(matrix: Weights, x: Variable, output_rank: int, infer_input_rank_to_map: int) -> Function:
    if not (matrix.shape and x.shape):
        return _elementwise("ElementTimes", matrix.variable, x)
    split = len(matrix.shape) - within(output_rank, 0, len(matrix.shape))
    inner, outputs = matrix.shape[:split], matrix.shape[split:]
    # A matrix takes an image for a vector.
    tails = [x.shape[start:] for start in reversed(range(len(x.shape)))]
    inner = inner if inner in (*tails, ()) else next((tail for tail in tails if prod(tail) == prod(inner)), inner)
    return ops.times(x, matrix.in_shape(inner + outputs), output_rank, infer_input_rank_to_map)


def _lookup_table(table: Weights, x: Variable) -> Function:
    words = prod(x.shape) // prod(table.shape[:-1])
    return ops.reshape(ops.times(x if words == 1 else ops.reshape(x, (words, -1)), table.variable), -1)


def _convolution(
    weights: Weights,
    x: Variable,
    kernel: Shape,
    placing: dict[str, Any],
    is_planar: bool,
    is_channels_last: bool,
    may_have_groups: bool,
    **others: Any,
) -> Function:
    options = {key: value for key, value in others.items() if key in Settings._fields}
    if may_have_groups and len(kernel) == len(x.shape) == 3 and not options.get("transpose") and kernel[0] > 0:
        # The file does not store groups, but without them CNTK cannot run a kernel on a part of an image's channels.
        options["groups"] = x.shape[0] // kernel[0] if x.shape[0] % kernel[0] == 0 else 1
    if is_planar and (is_channels_last or not kernel[0]):
        window = kernel[1:], placing["strides"][1:], placing["auto_padding"][-1], is_channels_last
        return on_images(is_channels_last, lambda x: convolve_planar(weights.variable, x, *window), with_rank(x, 3))
    maps = prod(weights.shape[-1:])
    is_matrix = len(weights.shape) == 2 and prod(weights.shape) == maps * prod(kernel)
    filters = weights.in_shape((maps, *kernel)) if is_matrix else weights.variable
    settings = Settings(kernel_shape=kernel, **placing, **options)._asdict()
    return on_images(
        is_channels_last, lambda x: applied("Convolution", filters, with_rank(x, len(kernel)), **settings), x
    )


def _pooling(x: Variable, kernel: Shape, placing: dict[str, Any], is_channels_last: bool, **others: Any) -> Function:
    options = {key: others[key] for key in ("pooling_type", "ceil_out_dim", "include_pad") if key in others}
    return on_images(
        is_channels_last, partial(applied, "Pooling", pooling_window_shape=kernel, **placing, **options), x
    )


def _unpooling(*pair: Variable, kernel: Shape, placing: dict[str, Any], is_channels_last: bool, **others: Any) -> Any:
    unpool = partial(applied, "Unpooling", pooling_type=ops.MAX_UNPOOLING, unpooling_window_shape=kernel, **placing)
    return on_images(is_channels_last, unpool, *pair)


def _batch_normalization(
    x: Variable, *operands: Any, is_channels_last: bool, has_inverse_deviation: bool, **settings: Any
) -> Function:
    scale, bias, mean, variance, count = operands
    if has_inverse_deviation:
        with np.errstate(divide="ignore", over="ignore"):
            value = 1 / np.square(variance.value) + settings["epsilon"]
        old, variance = variance, Constant(value, dtype=variance.dtype, name=variance.name)
        variance.uid = old.uid
    return on_images(
        is_channels_last, lambda x: applied("BatchNormalization", x, scale, bias, mean, variance, count, **settings), x
    )


def _reshape(x: Variable, first: int, end: int, shape: Shape) -> Function:
    rank = len(x.shape)
    start, stop = max(rank - end + 1, 0) if end > 0 else 0, max(rank - first + 1, 0) if first > 0 else rank
    return ops.reshape(x, (*x.shape[:start], *(size or -1 for size in shape), *x.shape[stop:]))


def _legacy_reshape(x: Variable, rows: int, image: Shape) -> Function:
    sample = image if prod(image) == rows else (rows,)
    return ops.reshape(x, sample if x.dynamic_axes else (-1, *sample))


def _slice(x: Variable, ranges: list[tuple[int, ...]]) -> Function:
    axes, begins, ends, strides = zip(*ranges, strict=True)
    return ops.slice(x if x.shape else ops.reshape(x, 1), axes, begins, ends, strides)


def _reduce(x: Variable, axes: Shape, reduction: str, keepdims: bool) -> Function:
    if axes == (-2,):
        return reduce_steps(x, reduction)
    special = {0: ALL_STATIC_AXES, -1: ALL_AXES, -3: BATCH_AXIS}
    listed = tuple(special.get(axis, -axis) for axis in axes)
    return applied("ReduceElements", x, axes=listed, keepdims=keepdims, reduction=reduction)


def _where(condition: Variable, axis: str) -> Function:
    if axis == NO_SEQUENCE:
        return applied("Where", condition, factors=(0, 1))
    # BrainScript gives all such axes one name, whatever their lengths.
    return applied("Where", condition, axis=None if axis in ("", "WhereNodeAxis") else axis)


def _crop(image: Variable, like: Variable, *ancestors: Variable, x: float, y: float) -> Function:
    if max(x, y) > MAX_COUNT:
        return applied("Crop", image, like, *ancestors)
    return ops.crop_manual(image, like, int(x), int(y))


def _random(name: str, x: Variable, **attributes: Any) -> Function:
    return applied(name, x, **(attributes if "rngSeed" in attributes else attributes | seed_attributes(None)))


def _recurrent_stack(*pair: Variable, has_weights_first: bool, **settings: Any) -> Function:
    weights, x = pair if has_weights_first else pair[::-1]
    return ops.optimized_rnnstack(with_rank(x, 1), weights, **settings)


# The name in v2 files follows a colon, if it is another.
_ELEMENTWISE = """
    Abs Acos Asin Asinh Atan Atanh Cosh Exp Floor Log Negate Reciprocal Sigmoid Sin Sinh Sqrt StableSigmoid Tan Tanh
    Pass StopGradient StraightThrough Cosine:Cos ExponentialLinearUnit:ELU RectifiedLinear:ReLU
    Plus Minus ElementTimes LogPlus Pow Equal NotEqual Less LessEqual Greater GreaterEqual If:Select
"""
_PLAIN = """
    Assign CosDistance CosDistanceWithNegativeSamples EpochAccumulator Gather Hardmax LabelsToGraph LogSoftmax
    PackedIndex ReconcileDynamicAxis Softmax SumElements:SumAll ToBatchAxisNode:ToBatch ToSequenceLike
    SquareError:SquaredError UnpackBatchAxis:UnpackBatch
"""
_CRITERIA = "ClassificationError CrossEntropyWithSoftmax LambdaRank Logistic NDCG1Eval:NDCG"

NODE_TYPES = {names.split(":")[-1]: names.split(":")[0] for names in f"{_ELEMENTWISE} {_PLAIN} {_CRITERIA}".split()}

BUILDERS: dict[str, Callable[..., Any]] = {
    **{
        names.split(":")[0]: partial(build, names.split(":")[-1])
        for build, table in ((_elementwise, _ELEMENTWISE), (_primitive, _PLAIN), (_criterion, _CRITERIA))
        for names in table.split()
    },
    "AveragePooling": _pooling,
    "BatchNormalization": _batch_normalization,
    "Clip": lambda low, high, x: ops.clip(x, low, high),
    "Convolution": _convolution,
    "Crop": _crop,
    "CrossEntropy": lambda labels, chances: total(-(labels * ops.log(chances))),
    "DiagTimes": lambda diagonal, x: with_rank(diagonal, 1) * x,
    "Dropout": partial(_random, "Dropout", dropoutRate=0.0),
    "EditDistanceError": partial(_primitive, "EditDistanceError"),
    "EyeLikeOp": ops.eye_like,
    "ForwardBackward": partial(_primitive, "ForwardBackward"),
    "FutureValue": ops.sequence.future_value,
    "GatherPacked": lambda index, x: applied("GatherPacked", x, index),
    "InputValue": _input,
    "InvStdDev": _statistic,
    "LearnableParameter": _parameter,
    "LegacyReshape": _legacy_reshape,
    "LookupTable": _lookup_table,
    "MatrixL1Reg": lambda x: total(ops.abs(x)),
    "MatrixL2Reg": lambda x: ops.sqrt(total(ops.square(x))),
    "MaxPooling": _pooling,
    "MaxUnpooling": _unpooling,
    "Mean": _statistic,
    "OptimizedRNNStack": _recurrent_stack,
    "OutputMultiplexer": lambda x: ops.alias(x.call.outputs[1]),
    "PastValue": ops.sequence.past_value,
    "PerDimMeanVarDeNormalization": lambda x, mean, factor: x / factor + mean,
    "PerDimMeanVarNormalization": ops.per_dim_mean_variance_normalize,
    "Pooling": _pooling,
    "ROIPooling": lambda x, regions, **how: ops.roipooling(x, reshaped(regions, (prod(regions.shape) // 4, 4)), **how),
    "RandomSample": partial(_random, "RandomSample"),
    "RandomSampleInclusionFrequency": partial(_random, "RandomSampleInclusionFrequency"),
    "ReduceElements": _reduce,
    "Reshape": _reshape,
    "RowStack": ops.splice,
    "ScatterPacked": lambda like, index, x: applied("ScatterPacked", x, index, like),
    "Slice": _slice,
    "SparseInputValue": partial(_input, is_sparse=True),
    "SumColumnElements": lambda x: ops.reduce_sum(x, -1),
    "Times": _times,
    "ToSequence": lambda *operands, axis: applied("ToSequence", *operands, prefix="toSequence_", axis=axis),
    "TransposeDimensions": partial(applied, "TransposeAxes"),
    "TransposeTimes": lambda matrix, x, **ranks: ops.times_transpose(x, matrix),
    "UnpackSequence": ops.sequence.unpack,
    "Where": _where,
}
TAKE_WEIGHTS = ("Convolution", "LookupTable", "Times")
