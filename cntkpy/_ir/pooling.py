"""Pooling of images that have up to three axes and then channels. Of equal maxima, the first counts."""

from enum import IntEnum
from itertools import chain

from cntkpy._ir.convolution import Window, Windows, counts
from cntkpy._ir.nodes import Kind, Node, Primitive, Type, common_dtype, common_rows, require
from cntkpy._ir.views import broadcast

MOST_POOLED_AXES = 3


class Pooling(IntEnum):
    """As in cpu/pooling.pxi. TAKE gives a value for each window; ADD and PUT go back to an image."""

    TAKE_MAXIMUM, TAKE_MEAN, TAKE_AT_MAXIMUM, ADD_AT_MAXIMUM, ADD_EVENLY, PUT_AT_MAXIMUM = range(6)


_GRADIENTS = {
    Pooling.TAKE_MAXIMUM: Pooling.ADD_AT_MAXIMUM,
    Pooling.TAKE_MEAN: Pooling.ADD_EVENLY,
    Pooling.PUT_AT_MAXIMUM: Pooling.TAKE_AT_MAXIMUM,
}


def _pool_type(image: Node, *values: Node, mode: Pooling, windows: Windows, divisor: int) -> Type:
    require(len(image.shape) - 1 == len(windows) <= MOST_POOLED_AXES, "a window can span at most three axes")
    pooled = Type(common_dtype(image, *values), (*counts(windows), image.shape[-1]), image.rows)
    result, given = (pooled, image.type) if mode <= Pooling.TAKE_AT_MAXIMUM else (image.type, pooled)
    require(all(x.type == given for x in values), "the pooled operand does not have the shape that pooling gives")
    return result


def _pool_gradient(dy: Node, node: Node, image: Node, *values: Node) -> list[Node | None]:
    return [*[None] * len(values), POOL(image, dy, **{**node.options, "mode": _GRADIENTS[node.options["mode"]]})]


def _kernel_options(node: Node) -> list[int]:
    windows = [Window(1, 1, 1, 0, 1)] * MOST_POOLED_AXES + list(node.options["windows"])
    return [node.options["mode"], node.options["divisor"], *chain(*windows[-MOST_POOLED_AXES:])]


def _regions_type(image: Node, regions: Node, *dy: Node, cells: tuple[int, ...]) -> Type:
    pooled = Type(common_dtype(image, regions), (regions.size // 4, *cells, image.shape[-1]), image.rows)
    return image.type if dy else pooled


POOL: Primitive = Primitive("pool", Kind.KERNEL, _pool_type, _pool_gradient, kernel_options=_kernel_options)
POOL_REGIONS: Primitive = Primitive(
    "pool_regions",
    Kind.KERNEL,
    _regions_type,
    lambda dy, node, image, regions: [POOL_REGIONS(image, regions, dy, **node.options), None],
)


def _on_common_rows(*nodes: Node) -> list[Node]:
    return [broadcast(node, node.shape, common_rows(*nodes)) for node in nodes]


def pool(image: Node, *values: Node, mode: Pooling, windows: Windows, divisor: int = 0) -> Node:
    """A mean is over the part of the window that is on the image, unless there is a `divisor`."""
    return POOL(*_on_common_rows(image, *values), mode=mode, windows=windows, divisor=divisor)


def pool_regions(image: Node, regions: Node, cells: tuple[int, ...]) -> Node:
    """The maxima in a grid of cells over each region: left, top, right and bottom, inclusive."""
    return POOL_REGIONS(*_on_common_rows(image, regions), cells=cells)
