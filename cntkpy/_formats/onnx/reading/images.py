"""Operators on tensors [count, channels, *sizes]: convolution, pooling, normalisation and resizing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cntkpy import ops
from cntkpy._formats.onnx.reading.arithmetic import OPERATORS as ARITHMETIC
from cntkpy._formats.onnx.reading.shapes import gather, open_integers, pad, reshape, unsqueeze
from cntkpy._formats.onnx.reading.tensors import (
    FREE,
    Reader,
    Sizes,
    Tensor,
    Value,
    check_size,
    known,
    position,
    reshaped,
)
from cntkpy._graph.function import apply
from cntkpy._graph.variables import Constant, Variable
from cntkpy.ops.pools import POOLING
from cntkpy.ops.sliding import CONVOLUTION, Settings
from cntkpy.ops.windows import MAX_WINDOW_SETTING, as_sizes, place_window

Operator = Callable[..., Any]


def each_image(r: Reader, compute: Operator, *values: Value) -> Tensor:
    """`compute` gets the variables without their first axis."""
    tensors = [r.tensor(value) for value in values]
    x = tensors[0]
    if x.ndim < 2 or any(x.layout[1:]):
        raise ValueError("its operand must have a first axis of samples, and no other batch or sequence axis")
    if x.layout[0]:
        return x.holding(compute(*(tensor.variable for tensor in tensors)))
    if x.shape[0] == 1:
        result = compute(*(reshaped(tensor.variable, tensor.shape[1:]) for tensor in tensors))
        return x.holding(ops.reshape(result, 1, 0, 0))
    result = ops.unpack_batch(compute(*(ops.to_batch(tensor.variable).output for tensor in tensors)))
    return x.holding(result if x.shape[0] == FREE else ops.reshape(result, x.shape[0], 0, 1))


def _per_axis(values: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    sizes = as_sizes("its strides, dilations and window", [1] * rank if values is None else values)
    if len(sizes) != rank:
        raise ValueError(f"{sizes} must have an entry for each of {rank} axes")
    return sizes


def _split_padding(totals: Sequence[int], auto_pad: str) -> list[int]:
    before = [total // 2 if auto_pad == "SAME_UPPER" else total - total // 2 for total in totals]
    return before + [total - first for total, first in zip(totals, before, strict=True)]


def _pads(
    sizes: Sequence[int], reaches: Sequence[int], strides: Sequence[int], pads: Sequence[int] | None, auto_pad: str
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        if any(size == FREE and stride > 1 for size, stride in zip(sizes, strides, strict=True)):
            raise ValueError("its padding depends on a size that is not fixed")
        axes = zip(sizes, reaches, strides, strict=True)
        pads = _split_padding([max(0, reach - 1 - (size - 1) % stride) for size, reach, stride in axes], auto_pad)
    elif auto_pad not in ("NOTSET", "VALID"):
        raise ValueError(f"auto_pad cannot be {auto_pad!r}")
    pads = [0] * 2 * len(sizes) if pads is None or auto_pad == "VALID" else pads
    if len(pads) != 2 * len(sizes) or max(pads) > MAX_WINDOW_SETTING:
        raise ValueError(f"pads {pads} must be two numbers up to {MAX_WINDOW_SETTING} for each of {len(sizes)} axes")
    return tuple(pads[: len(sizes)]), tuple(pads[len(sizes) :])


def _per_channel(r: Reader, vector: Value, x: Value) -> Value:
    return unsqueeze(r, vector, range(1, x.ndim - 1))


def _settings(
    x: Value, weights: Value, strides: Sequence[int] | None, dilations: Sequence[int] | None, group: int, channels: int
) -> tuple[Settings, list[int]]:
    """Without padding; and how far the kernel reaches along each axis."""
    if weights.ndim != x.ndim or x.ndim < 3 or channels != x.shape[1]:
        raise ValueError(f"weights of shape {weights.shape} in {group} groups do not fit its operand")
    strides, dilations = _per_axis(strides, x.ndim - 2), _per_axis(dilations, x.ndim - 2)
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(weights.shape[2:], dilations, strict=True)]
    return Settings((1, *strides), (1, *dilations), auto_padding=(False,), groups=group), reaches


def _biased(r: Reader, y: Value, bias: Value | None) -> Value:
    return y if bias is None else r.combined(ops.plus, y, _per_channel(r, bias, y))


def _is_centred(size: int, reach: int, stride: int, pads: tuple[int, int]) -> bool:
    """Whether CNTK's automatic padding puts the windows where these pads do."""
    given, automatic = (place_window(size, reach, stride, 1, is_padded, *pads) for is_padded in (False, True))
    return given == automatic and (size != FREE or stride == 1)


def _conv(
    r: Reader,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    settings, reaches = _settings(x, weights, strides, dilations, group, weights.shape[1] * group)
    axes = x.shape[2:], reaches, settings.strides[1:]
    pairs = list(zip(*_pads(*axes, pads, auto_pad), strict=True))
    flags = [any(axis[-1]) and _is_centred(*axis) for axis in zip(*axes, pairs, strict=True)]
    rest = [(0, 0) if is_automatic else pair for is_automatic, pair in zip(flags, pairs, strict=True)]
    attributes = settings._replace(auto_padding=(False, *flags))._asdict()

    def convolved(image: Any) -> Any:
        image = ops.pad(image, [(0, 0), *rest]) if any(map(any, rest)) else image
        return apply(CONVOLUTION, [r.variable(weights), image], **attributes)

    return _biased(r, each_image(r, convolved, x), bias)


def _conv_transpose(
    r: Reader,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
) -> Value:
    """The whole result is computed; its pads are then cut off, or zeros are added."""
    settings, reaches = _settings(x, weights, strides, dilations, group, weights.shape[0])
    sizes, strides, extras = x.shape[2:], settings.strides[1:], output_padding or [0] * len(reaches)
    if output_shape and FREE in sizes:
        raise ValueError("its padding depends on a size that is not fixed")
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(sizes) :] if output_shape else [a * b for a, b in zip(sizes, strides, strict=True)]
        axes = zip(sizes, strides, reaches, extras, wanted, strict=True)
        totals = [(size - 1) * stride + reach + extra - goal for size, stride, reach, extra, goal in axes]
        pads, auto_pad = _split_padding([max(0, total) for total in totals], auto_pad), "NOTSET"
        extras = [extra - min(0, total) for extra, total in zip(extras, totals, strict=True)]
    lower, upper = _pads(sizes, reaches, strides, pads, auto_pad)
    attributes = settings._replace(transpose=True)._asdict()
    y = each_image(r, lambda image: apply(CONVOLUTION, [r.variable(weights), image], **attributes), x)
    margins = [*(-cut for cut in lower), *(extra - cut for extra, cut in zip(extras, upper, strict=True))]
    return _biased(r, pad(r, y, margins, None, range(2, x.ndim)), bias)


def pooling_attributes(
    sizes: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
) -> dict[str, Any]:
    strides = _per_axis(strides, len(sizes))
    lower, upper = _pads(sizes, _per_axis(kernel_shape, len(sizes)), strides, pads, auto_pad)
    return {"strides": strides, "auto_padding": (False,), "lower_pad": lower, "upper_pad": upper}


def _pooling(kind: int) -> Operator:
    def operator(
        r: Reader,
        x: Value,
        *,
        kernel_shape: Sequence[int],
        ceil_mode: int = 0,
        count_include_pad: int = 0,
        dilations: Sequence[int] = (),
        storage_order: int = 0,
        **placing: Any,
    ) -> Tensor:
        if any(dilation != 1 for dilation in dilations):
            raise ValueError("its window is dilated")
        attributes = pooling_attributes(x.shape[2:], kernel_shape, **placing)
        lower, upper, strides = (attributes[name] for name in ("lower_pad", "upper_pad", "strides"))
        overhangs = [0] * len(upper)
        if ceil_mode and FREE in x.shape[2:]:
            attributes["ceil_out_dim"] = True
        elif ceil_mode:
            # A last window is added unless it would start in the padding.
            for axis, size in enumerate(x.shape[2:]):
                room = size + lower[axis] + upper[axis] - kernel_shape[axis]
                overhang = -room % strides[axis]
                overhangs[axis] = overhang if room + overhang < size + lower[axis] else 0
        # A mean that counts the padding still leaves out the overhang.
        is_padded_first = bool(count_include_pad and (any(overhangs) or "ceil_out_dim" in attributes))
        if is_padded_first:
            attributes |= {"lower_pad": (0,), "upper_pad": tuple(overhangs)}
        else:
            attributes["upper_pad"] = tuple(a + b for a, b in zip(upper, overhangs, strict=True))
            attributes["include_pad"] = bool(count_include_pad)
        attributes = {"ceil_out_dim": False, "include_pad": False, "pooling_type": kind} | attributes

        def pooled(image: Any) -> Any:
            image = ops.pad(image, [(0, 0), *zip(lower, upper, strict=True)]) if is_padded_first else image
            return apply(POOLING, [image], pooling_window_shape=tuple(kernel_shape), **attributes)

        return each_image(r, pooled, x)

    return operator


def _batch_normalization(
    r: Reader,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    if training_mode:
        raise ValueError("it is in training mode")

    def normalized(image: Variable) -> Any:
        # The statistics are not learnt by gradient. A count above 0 has training refine them, not replace them.
        centre, spread = (r.variable(np.asarray(v) if isinstance(v, np.ndarray) else v) for v in (mean, variance))
        operands, count = (r.variable(scale), r.variable(bias), centre, spread), Constant(1, dtype=image.dtype)
        is_spatial = bool(spatial) and len(image.shape) > 1
        return ops.batch_normalization(image, *operands, is_spatial, epsilon=epsilon, running_count=count)

    return each_image(r, normalized, x)


def _standardized(r: Reader, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    centred = r.combined(ops.minus, x, ARITHMETIC["ReduceMean"](r, x, axes))
    variance = ARITHMETIC["ReduceMean"](r, r.combined(ops.square, centred), axes)
    return r.combined(lambda x, variance: x / ops.sqrt(variance + epsilon), centred, variance)


def _scaled(r: Reader, x: Value, scale: Value, bias: Value | None) -> Value:
    x = r.combined(ops.element_times, x, scale)
    return x if bias is None else r.combined(ops.plus, x, bias)


def _layer_normalization(
    r: Reader, x: Value, scale: Value, bias: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5, **type: int
) -> Value:
    return _scaled(r, _standardized(r, x, range(position(axis, x.ndim), x.ndim), epsilon), scale, bias)


def _group_normalization(
    r: Reader, x: Value, scale: Value, bias: Value, *, num_groups: int = 0, epsilon: float = 1e-5, **type: int
) -> Value:
    """Without groups, each channel is one."""
    groups = reshape(r, x, [x.shape[0], num_groups, -1, *x.shape[2:]]) if num_groups else x
    standard = reshape(r, _standardized(r, groups, range(2, groups.ndim), epsilon), x.shape)
    return _scaled(r, standard, _per_channel(r, scale, x), _per_channel(r, bias, x))


def _lrn(r: Reader, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Tensor:
    if size % 2 == 0:
        raise ValueError("its size is even")
    return each_image(r, lambda image: ops.local_response_normalization(image, size // 2, bias, alpha, beta), x)


_SOURCES: dict[str, Operator] = {
    "align_corners": lambda i, scale, old: i * (old - 1) / max(1, len(i) - 1),
    "asymmetric": lambda i, scale, old: i / scale,
    "half_pixel": lambda i, scale, old: (i + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda i, scale, old: (i + 0.5) / scale - 0.5 if len(i) > 1 else 0.0 * i,
}
_ROUNDINGS: dict[str, Operator] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
}


def _resize(
    r: Reader,
    x: Value,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    axes: Sequence[int] | None = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    **cubic_and_cropping: Any,
) -> Value:
    if r.opset < 11:
        scales, coordinate_transformation_mode, nearest_mode = scales if roi is None else roi, "asymmetric", "floor"
    if coordinate_transformation_mode not in _SOURCES:
        raise ValueError(f"the coordinate transformation {coordinate_transformation_mode} is not supported")
    if mode == "cubic" or antialias or keep_aspect_ratio_policy != "stretch":
        raise ValueError("only plain nearest and linear resizing are supported")
    wanted = known(scales).tolist() if sizes is None else open_integers(sizes)
    for axis, setting in zip(axes or range(x.ndim), wanted, strict=True):
        old = x.shape[axis]
        scale, new = (setting, int(old * setting)) if sizes is None else (setting / old, setting)
        if scale == 1 or (sizes is not None and r.fixed_batch == setting and r.tensor(x).layout[axis]):
            continue
        if old == FREE or r.tensor(x).layout[axis] or (isinstance(sizes, Sizes) and new > 2**20):
            raise ValueError("it resizes an axis whose size is not fixed")
        check_size([new])
        places = np.clip(_SOURCES[coordinate_transformation_mode](np.arange(new), scale, old), 0, old - 1)
        if mode == "nearest":
            x = gather(r, x, _ROUNDINGS[nearest_mode](places).astype(np.int64), axis)
            continue
        below, above = (gather(r, x, rounded(places).astype(np.int64), axis) for rounded in (np.floor, np.ceil))
        share = (places % 1).astype(r.dtype).reshape([-1] + [1] * (x.ndim - 1 - position(axis, x.ndim)))
        x = r.combined(lambda below, above, share: below + (above - below) * share, below, above, share)
    return x


OPERATORS: dict[str, Operator] = {
    "AveragePool": _pooling(ops.AVG_POOLING),
    "BatchNormalization": _batch_normalization,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": lambda r, x: ARITHMETIC["ReduceMean"](r, x, range(2, x.ndim), noop_with_empty_axes=1),
    "GlobalMaxPool": lambda r, x: ARITHMETIC["ReduceMax"](r, x, range(2, x.ndim), noop_with_empty_axes=1),
    "GroupNormalization": _group_normalization,
    "InstanceNormalization": _group_normalization,
    "LayerNormalization": _layer_normalization,
    "LRN": _lrn,
    "MaxPool": _pooling(ops.MAX_POOLING),
    "Resize": _resize,
    "Upsample": _resize,
}
