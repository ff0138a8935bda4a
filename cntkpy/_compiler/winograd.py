"""Has 3x3 convolutions of stride 1 use the kernels of cpu/winograd.pxi, which multiply less than half as often."""

from collections.abc import Sequence
from functools import cache
from math import prod

import numpy as np

from cntkpy import _ir as ir
from cntkpy._core.storage import Storage
from cntkpy._ir.convolution import (
    CONVOLVE,
    WEIGHTS_GRADIENT,
    WINOGRAD,
    WINOGRAD_WEIGHTS_GRADIENT,
    Window,
    counts,
    framed,
    within_stage,
)

# With fewer channels the sums cost more than is saved. With more, the components outgrow a thread's scratch.
LEAST_CHANNELS = 16
MOST_CHANNEL_BYTES = {CONVOLVE: 2048, WEIGHTS_GRADIENT: 1024}
# The weights grow by 16/9 and have to be made. If they are many, a small image does not repay that.
FEW_CHANNEL_PAIRS = 4096
LEAST_PIXELS = 144


def use_winograd(roots: Sequence[ir.Node]) -> Sequence[ir.Node]:
    if not any(map(_gains, ir.ordered(roots))):
        return roots
    return ir.rewrite(roots, lambda node, original: _replaced(node) if _gains(node) else node)


def _weights_shape(node: ir.Node) -> tuple[int, ...]:
    return node.inputs[1].shape if node.op is CONVOLVE else node.shape


def _gains(node: ir.Node) -> bool:
    if node.op not in (CONVOLVE, WEIGHTS_GRADIENT):
        return False
    windows, channels = node.options["windows"], _weights_shape(node)[-2:]
    return (
        [window[:3] for window in windows] == [(3, 1, 1)] * 2
        and min(counts(windows)) > 3
        and channels[0] == node.inputs[0].shape[-1]
        and min(channels) >= LEAST_CHANNELS
        and max(channels) * node.dtype.itemsize <= MOST_CHANNEL_BYTES[node.op]
        and (prod(channels) <= FEW_CHANNEL_PAIRS or prod(counts(windows)) >= LEAST_PIXELS)
    )


@cache
def _mixing(dtype: np.dtype) -> Storage:
    """From the 9 weights of a window to their 16 components."""
    along_axis = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2
    return Storage.holding(np.kron(along_axis, along_axis).astype(dtype))


def _replaced(node: ir.Node) -> ir.Node:
    (x, other, *extras), (inputs, outputs) = node.inputs, _weights_shape(node)[-2:]
    x, squares = within_stage(x, [Window(4, 2, 1, w.start, (w.count + 1) // 2) for w in node.options["windows"]])
    mixing, width = ir.state(_mixing(node.dtype)), -(-outputs // 16) * 16
    if node.op is CONVOLVE:
        weights = ir.product(mixing, ir.reshape(framed(other, 3, 0, width), (9, inputs * width)))
        options = {**node.options, "windows": squares, "shape": node.shape}
        return WINOGRAD(x, ir.reshape(weights, (4, 4, inputs, width)), *extras, **options)
    components = WINOGRAD_WEIGHTS_GRADIENT(x, other, windows=squares, shape=(4, 4, inputs, width))
    gradient = ir.product(ir.transpose(mixing), ir.reshape(components, (16, inputs * width)))
    return ir.slice_axis(ir.reshape(gradient, (3, 3, inputs, width)), 3, 0, outputs)
