"""Pooling over windows and regions, and unpooling."""

from collections.abc import Sequence
from math import isfinite, prod
from typing import Any

from cntkpy import _ir as ir
from cntkpy._graph.calls import Context, Operation, Shape
from cntkpy._graph.function import Function, apply
from cntkpy._graph.variables import UNKNOWN_SHAPE, as_shape
from cntkpy._ir.convolution import Window, Windows, channels_last, counts
from cntkpy._ir.pooling import MOST_POOLED_AXES, Pooling, pool, pool_regions
from cntkpy.ops.windows import as_flags, as_sizes, per_axis, place_window, placed

__all__ = ["AVG_POOLING", "MAX_POOLING", "MAX_UNPOOLING", "pooling", "roipooling", "unpooling"]

MAX_POOLING = MAX_UNPOOLING = 0
AVG_POOLING = 1


def _windows(
    shape: Shape,
    sizes: Shape,
    strides: Shape = (1,),
    auto_padding: Sequence[bool] = (False,),
    lower_pad: Shape = (0,),
    upper_pad: Shape = (0,),
    ceil_out_dim: bool = False,
) -> Windows:
    """A window of unknown shape covers all but the first axis."""
    sizes = shape[1:] if tuple(sizes) == UNKNOWN_SHAPE else sizes
    listed = [(sizes, 1), (strides, 1), ((1,), 1), (auto_padding, False), (lower_pad, 0), (upper_pad, 0)]
    columns: list[Sequence[Any]] = [per_axis(values, len(sizes), len(shape), default) for values, default in listed]
    return tuple(place_window(*axis, ceil_out_dim) for axis in zip(shape, *columns, strict=True))  # type: ignore[call-arg]


def _whole(length: int) -> Window:
    """The windows that change nothing."""
    return Window(1, 1, 1, 0, length)


def _pool_along(operands: list[ir.Node], windows: Windows, mode: Pooling, counts_padding: bool = False) -> ir.Node:
    """The kernel's channels are the first axis, as they are a convolution's; or else all that are not pooled."""
    shape, rank = operands[0].shape, len(windows)
    axes = [axis for axis, window in enumerate(windows) if window != _whole(shape[axis])]
    if 0 not in axes and rank <= MOST_POOLED_AXES + 1:
        axes = list(range(1, rank))
    if len(axes) > MOST_POOLED_AXES and len(operands) == 1:
        inner = tuple(w if axis > axes[0] else _whole(shape[axis]) for axis, w in enumerate(windows))
        operands = [_pool_along(operands, inner, mode, counts_padding)]
        axes = axes[:1]
    order = axes + [axis for axis in range(rank) if axis not in axes]
    turned = [ir.transpose(ir.dense(x), order) for x in operands]
    others, used = turned[0].shape[len(axes) :], tuple(windows[axis] for axis in axes)
    images = [ir.reshape(x, (*x.shape[: len(axes)], prod(x.shape[len(axes) :]))) for x in turned]
    y = pool(*images, mode=mode, windows=used, divisor=counts_padding * prod(window.size for window in used))
    return ir.transpose(ir.reshape(y, y.shape[:-1] + others), [order.index(axis) for axis in range(rank)])


def _pooling(
    x: ir.Node, pooling_type: int, pooling_window_shape: Shape, include_pad: bool = False, **placing: Any
) -> ir.Node:
    if pooling_type not in (MAX_POOLING, AVG_POOLING):
        raise ValueError(f"pooling_type must be MAX_POOLING or AVG_POOLING, not {pooling_type}")
    windows = _windows(x.shape, pooling_window_shape, **placing)
    mode = Pooling.TAKE_MEAN if pooling_type == AVG_POOLING else Pooling.TAKE_MAXIMUM
    return placed(_pool_along([x], windows, mode, include_pad), windows)


def _unpooling(
    context: Context, y: ir.Node, x: ir.Node, pooling_type: int, unpooling_window_shape: Shape, **placing: Any
) -> ir.Node:
    if pooling_type != MAX_UNPOOLING:
        raise ValueError("only MAX_UNPOOLING exists")
    windows = _windows(x.shape, unpooling_window_shape, **placing)
    if context.preparation.trial in (*x.shape, *y.shape) and len(x.shape) == len(y.shape):
        # Free sizes are not yet known to fit.
        y = ir.feed(None, y.type._replace(shape=counts(windows)))
    if y.shape != counts(windows):
        raise ValueError(f"pooling the second operand gives shape {counts(windows)}, which the first must have")
    x, y = ir.align_rows(x, ir.dense(y))
    return _pool_along([x, placed(y, windows, is_reversed=True)], windows, Pooling.PUT_AT_MAXIMUM)


def _roi_pooling(
    x: ir.Node, rois: ir.Node, pooling_type: int, roi_output_shape: Shape, spatial_scale: float
) -> ir.Node:
    if pooling_type != MAX_POOLING or not isfinite(spatial_scale):
        raise ValueError("regions are pooled only by MAX_POOLING, at a finite scale")
    if len(x.shape) != 3 or rois.shape[-1:] != (4,) or len(roi_output_shape) != 2:
        raise ValueError("it needs an operand (channels, height, width), regions of 4 numbers, and two output sizes")
    x, rois = ir.align_rows(x, rois)
    return ir.transpose(pool_regions(channels_last(x), rois * spatial_scale, tuple(roi_output_shape)), (0, 3, 1, 2))


POOLING = Operation("Pooling", _pooling)
UNPOOLING = Operation("Unpooling", _unpooling, takes_context=True)
ROI_POOLING = Operation("ROIPooling", _roi_pooling)


def _placing(strides: Any, auto_padding: Any) -> dict[str, Any]:
    pads = {"lower_pad": (0,), "upper_pad": (0,)}
    return {"strides": as_sizes("strides", strides), "auto_padding": as_flags(auto_padding), **pads}


def pooling(
    operand: Any,
    pooling_type: int,
    pooling_window_shape: Any,
    strides: Any = (1,),
    auto_padding: Any = (False,),
    ceil_out_dim: bool = False,
    include_pad: bool = False,
    name: str = "",
) -> Function:
    """The maximum or the mean of each window over the last axes. Padding is as for `convolution`.

    `ceil_out_dim` adds a last window that overhangs the edge. A mean counts the padding only with `include_pad`.
    Of equal maxima, the first gets the gradient.

    >>> C.pooling([[1, 3, 8, 2]], C.MAX_POOLING, (2,), (2,)).eval().tolist()
    [[3.0, 8.0]]
    """
    return apply(
        POOLING,
        [operand],
        name,
        pooling_type=pooling_type,
        pooling_window_shape=as_shape(pooling_window_shape),
        ceil_out_dim=bool(ceil_out_dim),
        include_pad=bool(include_pad),
        **_placing(strides, auto_padding),
    )


def unpooling(
    operand: Any,
    pooling_input: Any,
    unpooling_type: int,
    unpooling_window_shape: Any,
    strides: Any = (1,),
    auto_padding: Any = (False,),
    name: str = "",
) -> Function:
    """Zeros of the shape of `pooling_input`, with each value of `operand` where its window has its maximum.

    >>> C.unpooling([[5, 6]], [[1, 3, 8, 2]], C.MAX_UNPOOLING, (2,), (2,)).eval().tolist()
    [[0.0, 5.0, 6.0, 0.0]]
    """
    window = {"pooling_type": unpooling_type, "unpooling_window_shape": as_shape(unpooling_window_shape)}
    return apply(UNPOOLING, [operand, pooling_input], name, **window, **_placing(strides, auto_padding))


def roipooling(
    operand: Any, rois: Any, pooling_type: int, roi_output_shape: Any, spatial_scale: float, name: str = ""
) -> Function:
    """For each region, the maxima of an image (channels, height, width) in a grid of `roi_output_shape`.

    A region is (left, top, right, bottom), inclusive, once multiplied by `spatial_scale` and rounded. A cell that is
    off the image gives 0.

    >>> C.roipooling([[[1, 2, 3], [4, 5, 6]]], [[1, 0, 2, 1]], C.MAX_POOLING, (1, 2), 1).eval().tolist()
    [[[[5.0, 6.0]]]]
    """
    grid = {"roi_output_shape": as_sizes("roi_output_shape", roi_output_shape), "spatial_scale": float(spatial_scale)}
    return apply(ROI_POOLING, [operand, rois], name, pooling_type=pooling_type, **grid)
