"""Layers that convolve, pool and normalise images. An image has its channels first."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cntkpy import ops
from cntkpy._graph.function import BlockFunction, Function
from cntkpy._graph.options import default_override_or, get_default_override
from cntkpy._graph.variables import UNKNOWN_SHAPE, Constant, InferredDimension, Parameter
from cntkpy.layers.blocks import DEFAULT_BIAS, DEFAULT_FALSE, DEFAULT_INIT, DEFAULT_TRUE, identity, weights_init
from cntkpy.ops.windows import as_flags, as_sizes

__all__ = [
    "AveragePooling",
    "BatchNormalization",
    "Convolution",
    "Convolution1D",
    "Convolution2D",
    "Convolution3D",
    "ConvolutionTranspose",
    "ConvolutionTranspose1D",
    "ConvolutionTranspose2D",
    "ConvolutionTranspose3D",
    "GlobalAveragePooling",
    "GlobalMaxPooling",
    "MaxPooling",
    "MaxUnpooling",
    "SequentialConvolution",
]

_IDENTITY = default_override_or(identity)
_NONE = default_override_or(None)
_TIME_CONSTANT = default_override_or(5000)
_EPSILON = default_override_or(0.00001)


def _resolved(layer: Callable[..., Function], **options: Any) -> dict[str, Any]:
    return {key: get_default_override(layer, **{key: value}) for key, value in options.items()}


def _for_each_axis(what: str, value: Any, rank: int) -> tuple[Any, ...]:
    values = as_flags(value) if what in ("pad", "sharing") else as_sizes(what, value)
    if len(values) not in (1, rank):
        raise ValueError(f"{what} must have one entry, or one for each of the window's {rank} axes; got {value}")
    return values * (rank // len(values))


class _Filters:
    """What the convolution layers share: the window's settings, the parameters, and the bias and activation."""

    def __init__(
        self, layer: Callable[..., Function], filter_shape: Any, num_filters: Any, reduction_rank: int, **options: Any
    ) -> None:
        if reduction_rank not in (0, 1):
            raise ValueError(f"{layer.__name__}: reduction_rank must be 0 or 1, not {reduction_rank}")
        self.window, self.options = as_sizes("filter_shape", filter_shape), _resolved(layer, **options)
        self.filters = as_sizes("num_filters", num_filters) if num_filters else ()
        self.has_channels = bool(reduction_rank)
        strides, dilation, pad, sharing = (
            _for_each_axis(key, self.options[key], len(self.window))
            for key in ("strides", "dilation", "pad", "sharing")
        )
        self.settings: dict[str, Any] = {
            "strides": strides,
            "dilation": dilation,
            "sharing": sharing,
            "auto_padding": (False, *pad),
        }

    def make_parameters(self, leading: tuple[int, ...], output_rank: int, bias_rank: int) -> None:
        init, shape = weights_init(self.options["init"], output_rank, len(self.window)), leading + self.window
        if isinstance(init, np.ndarray) and init.ndim:
            # An array may lack the axes of size 1 that stand in for channels and filters.
            shape = shape if self.has_channels else tuple(map(abs, shape))
            if init.shape[-len(self.window) :] != self.window:
                raise ValueError(f"an initial value of shape {init.shape} does not fit filters of shape {shape}")
        self.W = Parameter(shape, init, name="W")
        bias_shape = (self.filters or (1,)) + (1,) * bias_rank
        self.b = Parameter(bias_shape, self.options["init_bias"], name="b") if self.options["bias"] else None

    def block(self, op_name: str, name: str, convolve: Callable[[Any], Function], dropped: tuple[int, ...]) -> Function:
        """`dropped` are axes of size 1 that the result is not to have, last first."""

        def layer(x: Any) -> Function:
            y = convolve(x if self.has_channels else ops.reshape(x, (1,), 0, 0))
            y = y if self.b is None else y + self.b
            for axis in dropped:
                y = ops.reshape(y, (), axis, axis + 1)
            activation = self.options["activation"]
            return y if activation in (None, identity) else activation(y)

        return BlockFunction(op_name, name)(layer)


def _check_forward(transpose_weight: bool, groups: int) -> None:
    if transpose_weight or groups < 1:
        raise ValueError("a convolution layer needs groups of at least 1, and does not have transpose_weight")


def Convolution(
    filter_shape: Any,
    num_filters: Any = None,
    sequential: bool = False,
    activation: Any = _IDENTITY,
    init: Any = DEFAULT_INIT,
    pad: Any = DEFAULT_FALSE,
    strides: Any = 1,
    sharing: Any = True,
    bias: Any = DEFAULT_TRUE,
    init_bias: Any = DEFAULT_BIAS,
    reduction_rank: int = 1,
    transpose_weight: bool = False,
    dilation: Any = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    op_name: str = "Convolution",
    name: str = "",
) -> Function:
    """``activation(convolution(W, x) + b)``, with W of shape (num_filters, channels / groups, *filter_shape).

    Without `num_filters` the result has no axis of channels; with `reduction_rank` 0, x has none. With `sequential`,
    the first axis of `filter_shape` runs along the sequence, and if padded, with stride 1, keeps x's sequence axis.

    >>> C.layers.Convolution(2, init=np.array([1, 10]), reduction_rank=0)(C.constant([1, 2, 3])).eval().tolist()
    [21.0, 32.0]
    """
    _check_forward(transpose_weight, groups)
    options = {"activation": activation, "init": init, "pad": pad, "bias": bias, "init_bias": init_bias}
    own = _Filters(
        Convolution,
        filter_shape,
        num_filters,
        reduction_rank,
        strides=strides,
        sharing=sharing,
        dilation=dilation,
        **options,
    )
    filters = own.filters or (1,)
    own.make_parameters((*filters, InferredDimension), -len(filters), len(own.window))

    def convolve(x: Any) -> Function:
        y = ops.convolution(own.W, x, **own.settings, sequential=sequential, groups=groups)
        return ops.reshape(y, (1,), 1, 1) if sequential else y

    return own.block("Convolution", name, convolve, (1,) * bool(sequential) + (0,) * (not own.filters))


def SequentialConvolution(
    filter_shape: Any,
    num_filters: Any = None,
    activation: Any = _IDENTITY,
    init: Any = DEFAULT_INIT,
    pad: Any = DEFAULT_FALSE,
    strides: Any = 1,
    sharing: Any = True,
    bias: Any = DEFAULT_TRUE,
    init_bias: Any = DEFAULT_BIAS,
    reduction_rank: int = 1,
    transpose_weight: bool = False,
    dilation: Any = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    op_name: str = "Convolution",
    name: str = "",
) -> Function:
    """`Convolution` with the first axis of `filter_shape` along the sequence. b has no axis for that one."""
    _check_forward(transpose_weight, groups)
    options = {"activation": activation, "init": init, "pad": pad, "bias": bias, "init_bias": init_bias}
    own = _Filters(
        SequentialConvolution,
        filter_shape,
        num_filters,
        reduction_rank,
        strides=strides,
        sharing=sharing,
        dilation=dilation,
        **options,
    )
    filters = own.filters or (1,)
    own.make_parameters((*filters, InferredDimension), -len(filters), len(own.window) - 1)

    def convolve(x: Any) -> Function:
        return ops.convolution(own.W, x, **own.settings, sequential=True, groups=groups)

    return own.block("Convolution", name, convolve, (0,) * (not own.filters))


def ConvolutionTranspose(
    filter_shape: Any,
    num_filters: Any,
    activation: Any = _IDENTITY,
    init: Any = DEFAULT_INIT,
    pad: Any = DEFAULT_FALSE,
    strides: Any = 1,
    sharing: Any = True,
    bias: Any = DEFAULT_TRUE,
    init_bias: Any = DEFAULT_BIAS,
    output_shape: Any = None,
    reduction_rank: int = 1,
    dilation: Any = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """``activation(convolution_transpose(W, x) + b)``, with W of shape (channels, num_filters, *filter_shape).

    `output_shape` does not include the filters.

    >>> C.layers.ConvolutionTranspose(2, 1, init=1, strides=2)(C.constant([[1, 2]])).eval().tolist()
    [[1.0, 1.0, 2.0, 2.0]]
    """
    options = {"activation": activation, "init": init, "pad": pad, "bias": bias, "init_bias": init_bias}
    own = _Filters(
        ConvolutionTranspose,
        filter_shape,
        num_filters,
        reduction_rank,
        strides=strides,
        sharing=sharing,
        dilation=dilation,
        **options,
    )
    own.make_parameters((InferredDimension, *own.filters), -1, len(own.window))
    sizes = get_default_override(ConvolutionTranspose, output_shape=output_shape)
    shape = None if sizes is None else own.filters + as_sizes("output_shape", sizes)

    def convolve(x: Any) -> Function:
        return ops.convolution_transpose(own.W, x, **own.settings, output_shape=shape)

    return own.block("ConvolutionTranspose", name, convolve, ())


def _named(layer: Callable[..., Function], general: str, rank: int) -> Callable[..., Function]:
    layer.__name__ = layer.__qualname__ = f"{general}{rank}D"
    layer.__doc__ = f"`{general}` with a `filter_shape` of {rank} axes, for which one number may stand."
    return layer


def _convolution_of_rank(rank: int) -> Callable[..., Function]:
    def layer(
        filter_shape: Any,
        num_filters: Any = None,
        activation: Any = _IDENTITY,
        init: Any = DEFAULT_INIT,
        pad: Any = DEFAULT_FALSE,
        strides: Any = 1,
        bias: Any = DEFAULT_TRUE,
        init_bias: Any = DEFAULT_BIAS,
        reduction_rank: int = 1,
        dilation: Any = 1,
        groups: int = 1,
        name: str = "",
    ) -> Function:
        options = _resolved(layer, activation=activation, init=init, pad=pad, bias=bias, init_bias=init_bias)
        options.update(strides=strides, reduction_rank=reduction_rank, dilation=dilation, groups=groups, name=name)
        return Convolution(_for_each_axis("filter_shape", filter_shape, rank), num_filters, **options)

    return _named(layer, "Convolution", rank)


def _transpose_of_rank(rank: int) -> Callable[..., Function]:
    def layer(
        filter_shape: Any,
        num_filters: Any,
        activation: Any = _IDENTITY,
        init: Any = DEFAULT_INIT,
        pad: Any = DEFAULT_FALSE,
        strides: Any = 1,
        bias: Any = DEFAULT_TRUE,
        init_bias: Any = DEFAULT_BIAS,
        output_shape: Any = None,
        reduction_rank: int = 1,
        dilation: Any = 1,
        name: str = "",
    ) -> Function:
        options = _resolved(layer, activation=activation, init=init, pad=pad, bias=bias, init_bias=init_bias)
        options.update(strides=strides, reduction_rank=reduction_rank, dilation=dilation, name=name)
        window = _for_each_axis("filter_shape", filter_shape, rank)
        return ConvolutionTranspose(window, num_filters, output_shape=output_shape, **options)

    return _named(layer, "ConvolutionTranspose", rank)


Convolution1D, Convolution2D, Convolution3D = map(_convolution_of_rank, (1, 2, 3))
ConvolutionTranspose1D, ConvolutionTranspose2D, ConvolutionTranspose3D = map(_transpose_of_rank, (1, 2, 3))


def _windowing(filter_shape: Any, strides: Any, pad: Any) -> tuple[Any, ...]:
    window = as_sizes("filter_shape", filter_shape)
    return window, _for_each_axis("strides", strides, len(window)), _for_each_axis("pad", pad, len(window))


def MaxPooling(filter_shape: Any, strides: Any = 1, pad: Any = DEFAULT_FALSE, name: str = "") -> Function:
    """The maximum of each window over the last axes.

    >>> C.layers.MaxPooling((2,))(C.constant([[1, 3, 2]])).eval().tolist()
    [[3.0, 3.0]]
    """
    windows = _windowing(filter_shape, strides, get_default_override(MaxPooling, pad=pad))
    return BlockFunction("MaxPooling", name)(lambda x: ops.pooling(x, ops.MAX_POOLING, *windows))


def AveragePooling(filter_shape: Any, strides: Any = 1, pad: Any = DEFAULT_FALSE, name: str = "") -> Function:
    """The mean of each window over the last axes, padding aside.

    >>> C.layers.AveragePooling((2,), pad=True)(C.constant([[1, 3, 2]])).eval().tolist()
    [[2.0, 2.5, 2.0]]
    """
    windows = _windowing(filter_shape, strides, get_default_override(AveragePooling, pad=pad))
    return BlockFunction("AveragePooling", name)(lambda x: ops.pooling(x, ops.AVG_POOLING, *windows))


def GlobalMaxPooling(name: str = "") -> Function:
    """The maximum of each channel.

    >>> C.layers.GlobalMaxPooling()(C.constant([[1, 3], [5, 4]])).eval().tolist()
    [[3.0], [5.0]]
    """
    return BlockFunction("GlobalMaxPooling", name)(lambda x: ops.pooling(x, ops.MAX_POOLING, UNKNOWN_SHAPE))


def GlobalAveragePooling(name: str = "") -> Function:
    """The mean of each channel.

    >>> C.layers.GlobalAveragePooling()(C.constant([[1, 3], [5, 4]])).eval().tolist()
    [[2.0], [4.5]]
    """
    return BlockFunction("GlobalAveragePooling", name)(lambda x: ops.pooling(x, ops.AVG_POOLING, UNKNOWN_SHAPE))


def MaxUnpooling(filter_shape: Any, strides: Any = 1, pad: Any = False, name: str = "") -> Function:
    """A function of pooled values x and the image y that was pooled: x, put where y has its maxima.

    >>> C.layers.MaxUnpooling((2,), 2)(C.constant([[7]]), C.constant([[1, 3]])).eval().tolist()
    [[0.0, 7.0]]
    """
    windows = _windowing(filter_shape, strides, pad)
    return BlockFunction("MaxUnpooling", name)(lambda x, y: ops.unpooling(x, y, ops.MAX_UNPOOLING, *windows))


def BatchNormalization(
    map_rank: Any = _NONE,
    init_scale: Any = 1,
    normalization_time_constant: Any = _TIME_CONSTANT,
    blend_time_constant: float = 0,
    epsilon: Any = _EPSILON,
    use_cntk_engine: Any = DEFAULT_FALSE,
    disable_regularization: Any = DEFAULT_FALSE,
    name: str = "",
) -> Function:
    """`batch_normalization` with a learned scale and bias: for each element, or for each channel if `map_rank` is 1.

    The running statistics start at 0, so the layer is of no use in evaluation until it has been trained.

    >>> layer = C.layers.BatchNormalization(map_rank=1)(C.input_variable((3, 8, 8)))
    >>> layer.scale.shape, layer.aggregate_mean.shape
    ((3,), (3,))
    """
    options = _resolved(
        BatchNormalization,
        map_rank=map_rank,
        normalization_time_constant=normalization_time_constant,
        blend_time_constant=blend_time_constant,
        epsilon=epsilon,
        disable_regularization=disable_regularization,
    )
    if (rank := options.pop("map_rank")) not in (None, 1):
        raise ValueError(f"BatchNormalization: map_rank must be 1 or None, not {rank}")
    options["use_cudnn_engine"] = not get_default_override(BatchNormalization, use_cntk_engine=use_cntk_engine)
    shape = (InferredDimension,)
    operands: list[Any] = [Parameter(shape, init_scale, name="scale"), Parameter(shape, name="bias")]
    operands += [Constant(0, shape, name=f"aggregate_{what}") for what in ("mean", "variance")]
    options.update(spatial=rank == 1, running_count=Constant(0, (), name="aggregate_count"))
    return BlockFunction("BatchNormalization", name)(lambda x: ops.batch_normalization(x, *operands, **options))
