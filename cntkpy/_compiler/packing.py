"""Packs the right operand of a product ahead of time, where it is used at every step or in every run."""

from collections.abc import Sequence

from cntkpy import _ir as ir
from cntkpy._compiler.caching import unchanging
from cntkpy._compiler.loops import find_loops
from cntkpy._ir.convolution import CONVOLVE, WINOGRAD, in_panels
from cntkpy._ir.products import PACK, PRODUCT


def pack_weights(roots: Sequence[ir.Node]) -> list[ir.Node]:
    nodes = ir.ordered(roots)
    loops, kept = find_loops(nodes), unchanging(nodes)
    packed: dict[ir.Node, ir.Node] = {}

    def rule(node: ir.Node, original: ir.Node) -> ir.Node:
        if node.op in (CONVOLVE, WINOGRAD):
            return in_panels(node)
        if node.op is not PRODUCT or node.inputs[1].rows is not None or original in kept:
            return node
        # A matrix of a few columns is multiplied by dot products (cpu/dots.pxi), as it is.
        if node.shape[1] <= 3 or (original not in loops and original.inputs[1] not in kept):
            return node
        a, b, *addend = node.inputs
        if b not in packed:
            packed[b] = PACK(b)
        return PRODUCT(a, packed[b], *addend, summed=False, packed_width=b.shape[1])

    return ir.rewrite(roots, rule)
