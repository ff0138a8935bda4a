"""Multiplies a small embedding by the weights that follow it once, and not again for each word that is looked up."""

from collections.abc import Sequence

from cntkpy import _ir as ir
from cntkpy._compiler.caching import unchanging
from cntkpy._ir.products import PRODUCT
from cntkpy._ir.sparse import SPARSE_PRODUCT
from cntkpy._ir.views import RESHAPE
from cntkpy._ir.walk import users_of

# This bounds the memory, and the few milliseconds that the first run after a change of the parameters pays.
_MOST_TABLE_BYTES = 8 << 20


def widen_tables(roots: Sequence[ir.Node]) -> Sequence[ir.Node]:
    nodes = ir.ordered(roots)
    if not any(node.op is SPARSE_PRODUCT for node in nodes):
        return roots
    kept, users, results = unchanging(nodes), users_of(nodes), set(roots)

    def lookup_of(product: ir.Node) -> ir.Node:
        return product.inputs[0].inputs[0] if product.inputs[0].op is RESHAPE else product.inputs[0]

    def is_only_multiplied(node: ir.Node) -> bool:
        """A summed product is a gradient, and a plan that makes those sees other parameters at each run."""
        return node not in results and all(
            is_only_multiplied(user) if user.op is RESHAPE else user.op is PRODUCT and not user.options["summed"]
            for user in users[node]
        )

    def follows_table(node: ir.Node) -> bool:
        if node.op is not PRODUCT or node.inputs[1] not in kept or lookup_of(node).op is not SPARSE_PRODUCT:
            return False
        (words, width), (inputs, outputs) = lookup_of(node).inputs[1].shape, node.inputs[1].shape
        return (
            lookup_of(node).inputs[1] in kept
            and width == inputs
            and words * outputs * node.dtype.itemsize <= _MOST_TABLE_BYTES
            and is_only_multiplied(lookup_of(node))
        )

    def rule(node: ir.Node, original: ir.Node) -> ir.Node:
        if not follows_table(original) or lookup_of(node).op is not SPARSE_PRODUCT:
            return node
        x, table = lookup_of(node).inputs
        return ir.reshape(ir.sparse_product(x, ir.product(table, node.inputs[1])), node.shape)

    return ir.rewrite(roots, rule)
