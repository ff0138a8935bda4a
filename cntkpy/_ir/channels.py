"""The two passes of batch normalisation. Channels are the last axis; statistics are over all else, rows included."""

from cntkpy._ir.elementwise import sum_all
from cntkpy._ir.leaves import filled
from cntkpy._ir.nodes import INDEX, Kind, Node, Primitive, Type, common_dtype
from cntkpy._ir.views import reshape, slice_axis

# Threads keep their own sums, as many as fit in this many elements.
_PARTIAL_SUMS = 1 << 16


def row_count(x: Node) -> Node:
    return sum_all(filled(1, Type(x.dtype, (), x.rows)))


def _halves(pair: Node) -> list[Node]:
    return [reshape(slice_axis(pair, 0, half, 1), pair.shape[1:]) for half in range(2)]


def _moments_gradient(dy: Node, node: Node, x: Node) -> list[Node]:
    of_mean, of_variance = _halves(dy / (row_count(x) * (x.size // x.shape[-1])))
    return [SCALE_CHANNELS(x, _halves(node)[0], 2 * of_variance, of_mean, rectified=False)]


def _scale_gradient(dy: Node, node: Node, x: Node, centre: Node, factor: Node, offset: Node) -> list[Node]:
    total, weighted = _halves(CHANNEL_SUMS(x, centre, dy))
    return [dy * factor, -total * factor, weighted, total]


def _partial_sums(node: Node) -> Type:
    """Room for doubles, with a cache line between threads."""
    return Type(INDEX, (max(1, min(16, _PARTIAL_SUMS // node.size)), node.size + 16))


# Of x alone, its mean and variance. Of x, centre and u, the sums of u and of u * (x - centre).
CHANNEL_SUMS = Primitive(
    "channel_sums",
    Kind.KERNEL,
    lambda x, *others: Type(common_dtype(x, *others), (2, x.shape[-1])),
    _moments_gradient,
    scratch=_partial_sums,
)
# The compiler may add two inputs, an addend and its weight for each channel, and may rectify the result.
SCALE_CHANNELS: Primitive = Primitive(
    "scale_channels",
    Kind.KERNEL,
    lambda x, *others, rectified: x.type._replace(dtype=common_dtype(x, *others)),
    _scale_gradient,
    kernel_options=lambda node: (node.options["rectified"],),
)


def moments(x: Node) -> list[Node]:
    """Each channel's mean and its variance about that."""
    return _halves(CHANNEL_SUMS(x))


def scale_channels(x: Node, centre: Node, factor: Node, offset: Node) -> Node:
    """(x - centre) * factor + offset, the last three having a number for each channel."""
    return SCALE_CHANNELS(x, centre, factor, offset, rectified=False)
