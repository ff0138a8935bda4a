"""Random numbers. A generator is a `state` that holds a TwisterState; each node that draws needs its own.

Unlike any other kernel that is not an effect, a draw changes storage: it advances its generator.
"""

import numpy as np

from cntkpy._ir.elementwise import cast
from cntkpy._ir.nodes import INDEX, Kind, Node, Primitive, Type
from cntkpy._ir.sparse import dense

# As Distribution and Sampling in cpu/random.pxi.
UNIFORM, NORMAL, GUMBEL, DROPOUT_MASK = range(4)
WITH_DUPLICATES, WITHOUT_DUPLICATES, MEAN_TRIES = range(3)

DRAW = Primitive(
    "draw",
    Kind.KERNEL,
    lambda generator, *rate, type, distribution: type,
    kernel_options=lambda node: (node.options["distribution"],),
)
RUNNING_TOTALS = Primitive("running_totals", Kind.KERNEL, lambda weights, complaint: weights.type)
WEIGHTED_DRAW = Primitive(
    "weighted_draw",
    Kind.KERNEL,
    lambda generator, totals, count, sampling, complaint: Type(totals.dtype, (count,)),
    kernel_options=lambda node: (node.options["sampling"],),
    scratch=lambda node: Type(INDEX, node.inputs[1].shape),
)
DRAWS = (DRAW, WEIGHTED_DRAW)


def draw(generator: Node, type: Type, distribution: int) -> Node:
    """Numbers from the standard form of a distribution, row after row."""
    return DRAW(generator, type=type._replace(sparse=False), distribution=distribution)


def dropout_mask(generator: Node, rate: Node, type: Type) -> Node:
    """0 with probability `rate`, a float64 scalar, and otherwise 1 / (1 - rate). A rate of 0 draws nothing."""
    return DRAW(generator, rate, type=type._replace(sparse=False), distribution=DROPOUT_MASK)


def running_totals(weights: Node) -> Node:
    """In float64, of a vector of sampling weights without rows, which are checked."""
    complaint = "sampling weights must be finite, not negative and not all 0; one is {}"
    return RUNNING_TOTALS(cast(dense(weights), np.float64), complaint=complaint)


def weighted_draw(generator: Node, totals: Node, count: int, sampling: int) -> Node:
    """`count` class numbers. For MEAN_TRIES, the first element is how many draws it takes to get that many classes."""
    complaint = "too few classes have enough weight to draw {} of them without duplicates"
    return WEIGHTED_DRAW(generator, totals, count=count, sampling=sampling, complaint=complaint)
