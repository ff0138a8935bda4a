"""Convolution of images whose channels are last.

Weights have the window's axes, then the inputs of one group, then all the outputs. The transposed convolution,
which is also the gradient of the image, is a convolution too.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from math import gcd, prod
from typing import NamedTuple

from cntkpy._ir.leaves import filled
from cntkpy._ir.nodes import Kind, Node, Primitive, Type, common_dtype, require
from cntkpy._ir.sparse import dense
from cntkpy._ir.views import concat, reshape, slice_axis, transpose

# As in cpu/patches.pxi.
STAGE_BYTES = 524288
MOST_PIXELS = 4096
PANEL_WIDTH = 64
# The inputs that the compiler may add after the weights, in this order. Tile, in cpu/tile.pxi, says what they do.
EXTRAS = ("bias", "addend", "gate")
# Threads sum their own copies of a gradient of the weights, as many as fit in this many elements.
_PARTIAL_GRADIENTS = 1 << 20


class Window(NamedTuple):
    """Along one axis, `count` windows of `size` elements. The first starts at `start`, which may be negative."""

    size: int
    stride: int
    dilation: int
    start: int
    count: int  # type: ignore[assignment]

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def span(self) -> int:
        """From the start of the first window to the end of the last."""
        return (self.count - 1) * self.stride + self.reach


Windows = tuple[Window, ...]


def counts(windows: Sequence[Window]) -> tuple[int, ...]:
    return tuple(window.count for window in windows)


def channels_last(x: Node) -> Node:
    return transpose(dense(x), [*range(1, len(x.shape)), 0])


def channels_first(x: Node) -> Node:
    return transpose(x, [len(x.shape) - 1, *range(len(x.shape) - 1)])


def framed(x: Node, axis: int, start: int, size: int) -> Node:
    """`size` positions along an axis from `start`, with zeros for those that x lacks."""
    first = min(size, max(0, -start))
    stop = max(first, min(size, x.shape[axis] - start))
    before, after = (
        [filled(0, x.type._replace(shape=(*x.shape[:axis], gap, *x.shape[axis + 1 :])))] if gap else []
        for gap in (first, size - stop)
    )
    return concat(before + ([slice_axis(x, axis, start + first, stop - first)] if stop > first else []) + after, axis)


def _convolve_type(x: Node, weights: Node, *others: Node, windows: Windows, **added: object) -> Type:
    require(weights.rows is None, "the kernel cannot have dynamic axes")
    (*sizes, inputs, outputs), channels = weights.shape, x.shape[-1]
    fits = sizes == [window.size for window in windows] and len(x.shape) == len(windows) + 1
    require(
        fits and channels % inputs == 0 and outputs % (channels // inputs) == 0,
        f"{outputs} filters of {inputs} channels do not fit an operand of {channels}",
    )
    return Type(common_dtype(x, weights, *others), (*counts(windows), outputs), x.rows)


def _convolve_gradient(dy: Node, node: Node, x: Node, weights: Node) -> list[Node]:
    windows = node.options["windows"]
    return [
        convolve_transposed(dy, weights, windows, x.shape),
        WEIGHTS_GRADIENT(x, dy, windows=windows, shape=weights.shape),
    ]


def _kernel_options(node: Node) -> list[int]:
    flags = [name in node.options.get("extras", ()) for name in EXTRAS]
    flags += [node.options.get(name, False) for name in ("rectified", "in_panels")]
    return [*flags, *chain(*node.options["windows"])]


def _partial_gradients(node: Node) -> Type | None:
    copies = min(15, _PARTIAL_GRADIENTS // node.size)
    return Type(node.dtype, (copies, node.size)) if copies else None


CONVOLVE = Primitive("convolve", Kind.KERNEL, _convolve_type, _convolve_gradient, kernel_options=_kernel_options)
WEIGHTS_GRADIENT = Primitive(
    "convolve_weights_gradient",
    Kind.KERNEL,
    lambda x, dy, windows, shape: Type(x.dtype, shape),
    kernel_options=_kernel_options,
    scratch=_partial_gradients,
)
# The compiler's replacements for those two. They have the windows and the weights that cpu/winograd.pxi describes.
WINOGRAD = Primitive(
    "winograd",
    Kind.KERNEL,
    lambda x, *others, shape, **options: x.type._replace(shape=shape),
    kernel_options=_kernel_options,
)
WINOGRAD_WEIGHTS_GRADIENT = replace(WEIGHTS_GRADIENT, name="winograd_weights_gradient")
# Says where an image lies on the one it was made from: for each of its last axes, position i is at scale * i + shift.
PLACED = Primitive("placed", Kind.VIEW, lambda x, placement: x.type, lambda dy, node, x: [dy])


def within_stage(x: Node, windows: Sequence[Window]) -> tuple[Node, Windows]:
    """An image whose lines are too long for a kernel to pad, padded; and the windows on that."""
    staged = windows[0].reach * prod(window.span for window in windows[1:]) * x.shape[-1] * x.dtype.itemsize
    if staged > STAGE_BYTES or prod(counts(windows[1:])) > MOST_PIXELS:
        windows = list(windows)
        for axis, window in enumerate(windows):
            if window.start < 0 or window.start + window.span > x.shape[axis]:
                x, windows[axis] = framed(x, axis, window.start, window.span), window._replace(start=0)
    return x, tuple(windows)


def convolve(x: Node, weights: Node, windows: Sequence[Window]) -> Node:
    """Where windows reach past the edge of x, they find zeros."""
    x, windows = within_stage(dense(x), windows)
    return CONVOLVE(x, dense(weights), windows=windows)


def in_panels(node: Node) -> Node:
    """A convolution with many outputs, its weights reordered so that each panel of outputs is read straight through."""
    x, weights, *extras = node.inputs
    *terms, outputs = weights.shape
    if outputs % PANEL_WIDTH or outputs == PANEL_WIDTH or terms[-1] != x.shape[-1]:
        return node
    panels = reshape(weights, (*terms, outputs // PANEL_WIDTH, PANEL_WIDTH))
    panels = transpose(panels, [len(terms), *range(len(terms)), len(terms) + 1])
    return node.op(x, reshape(panels, weights.shape), *extras, **node.options, in_panels=True)


def _interleaved_phases(y: Node, weights: Node, windows: Sequence[Window], shape: Sequence[int], axis: int) -> Node:
    """The transposed convolution, with one of stride 1 for each phase along an axis."""
    size, stride, dilation, start, count = windows[axis]
    step, before, after = stride // gcd(stride, dilation), tuple(shape[:axis]), tuple(shape[axis + 1 :])
    length, parts, done = -(-shape[axis] // stride), [], 0
    for phase, tap in sorted(((start + tap * dilation) % stride, tap) for tap in range(min(size, step))):
        own = Window(
            len(range(tap, size, step)), 1, dilation * step // stride, (start + tap * dilation) // stride, count
        )
        taps = slice_axis(weights, axis, tap, own.size, step)
        part = convolve_transposed(y, taps, [*windows[:axis], own, *windows[axis + 1 :]], (*before, length, *after))
        if phase > done:
            parts.append(filled(0, y.type._replace(shape=(*before, length, phase - done, *after))))
        parts.append(reshape(part, (*before, length, 1, *after)))
        done = phase + 1
    whole = framed(concat(parts, axis + 1), axis + 1, 0, stride)
    return slice_axis(reshape(whole, (*before, length * stride, *after)), axis, 0, shape[axis])


def convolve_transposed(y: Node, weights: Node, windows: Sequence[Window], shape: Sequence[int]) -> Node:
    """The image of this shape to which each pixel of y adds its window of weights.

    Along an axis of stride s, the positions fall into s phases, each of which meets every s-th weight. Where that
    wastes little, the phases are computed side by side, as channels.
    """
    rank, (inputs, outputs) = len(windows), weights.shape[-2:]
    groups, reverse, offsets = shape[-1] // inputs, [], []
    # A lone window may have any stride. With this one, each of its positions is a phase.
    windows = [w._replace(stride=w.size if w.dilation == 1 else 1) if w.count == 1 else w for w in windows]
    for axis, (size, stride, dilation, start, count) in enumerate(windows):
        is_wasteful = size % stride or groups > 1 or (start % stride and 1 < count <= 16)
        if stride > 1 and (dilation > 1 or (is_wasteful and shape[-1] >= 16 and min(size, stride) <= 4)):
            return _interleaved_phases(y, weights, windows, shape, axis)
    for axis, (size, stride, dilation, start, _) in enumerate(windows):
        taps, (first, offset) = -(-size // stride), divmod(-start, stride)
        weights = framed(weights, axis, 0, taps * stride)
        reverse.append(Window(taps, 1, dilation, first - (taps - 1) * dilation, -(-(offset + shape[axis]) // stride)))
        offsets.append(offset)
    sizes, strides = [window.size for window in reverse], [window.stride for window in windows]
    weights = reshape(weights, (*chain(*zip(sizes, strides, strict=True)), inputs, groups, outputs // groups))
    for axis, size in enumerate(sizes):
        weights = slice_axis(weights, 2 * axis, size - 1, size, -1)
    last = 2 * rank + 2
    weights = transpose(weights, [*range(0, 2 * rank, 2), last, last - 1, *range(1, 2 * rank, 2), last - 2])
    x = convolve(y, reshape(weights, (*sizes, outputs // groups, prod(strides) * shape[-1])), reverse)
    if max(strides) > 1:
        x = reshape(x, (*counts(reverse), groups, *strides, inputs))
        x = transpose(x, [*chain(*((axis, rank + 1 + axis) for axis in range(rank))), rank, 2 * rank + 1])
        x = reshape(x, (*(count * stride for count, stride in zip(counts(reverse), strides, strict=True)), shape[-1]))
    for axis, offset in enumerate(offsets):
        x = slice_axis(x, axis, offset, shape[axis])
    return x
