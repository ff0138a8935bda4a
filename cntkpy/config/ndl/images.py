"""NDL's convolution, pooling and batch normalisation. cntkpy's operations have the channels first, as in `cudnn`."""

from math import prod
from typing import Any

from cntkpy import ops
from cntkpy._formats.legacy.layouts import convolve_planar, on_images, reshaped, with_rank
from cntkpy._graph.calls import Shape
from cntkpy._graph.function import apply
from cntkpy._graph.variables import Constant, InferredDimension
from cntkpy.config.ndl.algebra import filled_in, in_ndl_order
from cntkpy.config.ndl.functions import Call, function
from cntkpy.ops.convolutions import CONVOLUTION, Settings
from cntkpy.ops.pools import POOLING, UNPOOLING


def _image(call: Call, position: int) -> Any:
    x = call.operand(position)
    if not 2 <= len(x.shape) <= 3:
        raise ValueError(f"{x.name} is {in_ndl_order(x.shape)}, not an image; declare it with ImageInput")
    return with_rank(x, 3)


def _placing(call: Call) -> dict[str, Any]:
    return {
        "strides": call.integers("stride", 1, least=1),
        "auto_padding": call.flags("autoPadding", True),
        "lower_pad": call.integers("lowerPad"),
        "upper_pad": call.integers("upperPad"),
    }


def _weights(call: Call, maps: int, kernel: Shape) -> Any:
    """They are declared as a matrix of a row for each map."""
    shape = call.shape(0)
    maps = maps or prod(shape[-1:])
    return call.operand(
        0,
        filled_in((*shape[:-1], maps if shape[-1:] == (InferredDimension,) else prod(shape[-1:])), maps * prod(kernel)),
    )


def _planar_convolution(call: Call) -> Any:
    width, height, maps, stride_x, stride_y = (call.integer(position, least=1) for position in range(2, 7))
    is_channels_last, is_padded = call.has_channels_last(True), call.flag("zeroPadding")

    def convolve(x: Any) -> Any:
        kernel = (x.shape[0], height, width)
        weights = _weights(call, maps, kernel)
        if prod(weights.shape) != maps * prod(kernel):
            raise ValueError(f"{weights.name} is {in_ndl_order(weights.shape)}, not [{maps} x {prod(kernel)}]")
        return convolve_planar(weights, x, (height, width), (stride_y, stride_x), is_padded, is_channels_last)

    return on_images(is_channels_last, convolve, _image(call, 1))


@function(
    "Convolution Convolve",
    "weights, x, kernelShape",
    "weights, x, kernelWidth, kernelHeight, outputChannels, horizontalStride, verticalStride",
)
def _convolution(call: Call) -> Any:
    if call.count == 7:
        return _planar_convolution(call)
    kernel, maps = call.integers(2, least=1), prod(call.integers("mapCount"))
    settings = Settings(sharing=call.flags("sharing", True), transpose=call.flag("transpose"), **_placing(call))
    settings = settings._replace(kernel_shape=kernel, output_shape=call.integers("outputShape"))
    weights = _weights(call, maps, kernel)
    if all(settings.sharing):
        if prod(weights.shape) % prod(kernel) or maps not in (0, prod(weights.shape) // prod(kernel)):
            raise ValueError(
                f"{weights.name} is {in_ndl_order(weights.shape)}, not [{maps or 'maps'} x {prod(kernel)}]"
            )
        weights = reshaped(weights, (prod(weights.shape) // prod(kernel), *kernel))
    return on_images(
        call.has_channels_last(False),
        lambda x: apply(CONVOLUTION, [weights, with_rank(x, len(kernel))], **settings._asdict()),
        call.operand(1),
    )


def _planar_pooling(call: Call, kind: int) -> Any:
    width, height, stride_x, stride_y = (call.integer(position, least=1) for position in range(1, 5))
    return on_images(
        call.has_channels_last(True),
        lambda x: ops.pooling(x, kind, (height, width), (stride_y, stride_x)),
        _image(call, 0),
    )


_PLANAR = "x, windowWidth, windowHeight, horizontalStride, verticalStride"
function("MaxPooling", _PLANAR)(lambda call: _planar_pooling(call, ops.MAX_POOLING))
function("AveragePooling", _PLANAR)(lambda call: _planar_pooling(call, ops.AVG_POOLING))


@function("Pooling", "x, kind, kernelShape")
def _pooling(call: Call) -> Any:
    kind = ops.MAX_POOLING if call.choice(1, "max", "average") == "max" else ops.AVG_POOLING
    window: dict[str, Any] = {
        "pooling_window_shape": call.integers(2, least=1),
        "ceil_out_dim": False,
        "include_pad": False,
    }
    return on_images(
        call.has_channels_last(False),
        lambda x: apply(POOLING, [x], pooling_type=kind, **window, **_placing(call)),
        call.operand(0),
    )


@function("MaxUnpooling", "pooled, original, kernelShape")
def _max_unpooling(call: Call) -> Any:
    window: dict[str, Any] = {"pooling_type": ops.MAX_UNPOOLING, "unpooling_window_shape": call.integers(2, least=1)}
    return on_images(
        call.has_channels_last(False),
        lambda *operands: apply(UNPOOLING, operands, **window, **_placing(call)),
        call.operand(0),
        call.operand(1),
    )


@function("ROIPooling", "x, regions", "x, regions, width, height")
def _roi_pooling(call: Call) -> Any:
    if call.count == 2 and not call.has("roiOutputShape"):
        raise ValueError("give the size of the result as two more arguments, or as roiOutputShape={width, height}")
    shape = call.integers("roiOutputShape") if call.count == 2 else (call.integer(3), call.integer(2))
    regions = ops.reshape(call.operand(1), (-1, 4))
    return ops.roipooling(_image(call, 0), regions, ops.MAX_POOLING, shape, call.number("featureScale", 1 / 16))


@function("BatchNormalization", "x, scale, bias, mean, variance", "x, scale, bias, mean, variance, count")
def _batch_normalization(call: Call) -> Any:
    is_spatial = call.flag("spatial")

    def normalise(x: Any) -> Any:
        size = prod(x.shape[:1] if is_spatial else x.shape)
        scale, bias, mean, variance = (call.operand(i, filled_in(call.shape(i), size)) for i in range(1, 5))
        count = call.operand(5) if call.count > 5 else Constant(0, (), call.dtype, name=f"{call.name}.run_sample_count")
        if learned := [kept.name for kept in (mean, variance, count) if not kept.is_constant]:
            raise ValueError(f"the running statistic {learned[0]} must be a Parameter with learningRateMultiplier=0")
        return ops.batch_normalization(
            *(x, scale, bias, mean, variance, is_spatial),
            call.number("normalizationTimeConstant"),
            call.number("blendTimeConstant"),
            call.number("epsilon", 1e-5),
            call.choice("engine", "cntk", "cudnn") == "cudnn",
            running_count=count,
        )

    return on_images(is_spatial and call.has_channels_last(False), normalise, call.operand(0))


@function("Crop", "x, like", "x, like, offsetX or ancestor of x, offsetY or ancestor of like")
def _crop(call: Call) -> Any:
    x, like = call.operand(0), call.operand(1)
    if call.count == 2:
        return ops.crop_automatic(x, like)
    if call.is_node(2):
        return ops.crop_automatic_with_ancestors(x, like, call.operand(2), call.operand(3))
    return ops.crop_manual(x, like, call.integer(2), call.integer(3))
