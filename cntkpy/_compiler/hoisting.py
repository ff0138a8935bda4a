"""Splits products in loops, so that the parts that do not depend on the recurrence can leave them.

A cell written as ``times(splice(x, h), W)`` then costs no more than one with a matrix for each of x and h.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add

from cntkpy import _ir as ir
from cntkpy._compiler.loops import find_loops
from cntkpy._ir.products import PRODUCT
from cntkpy._ir.views import CONCAT, RESHAPE, SLICE, part_starts
from cntkpy._ir.walk import users_of


def _vector_source(node: ir.Node) -> ir.Node:
    return node.inputs[0] if node.op is RESHAPE else node


def _has_matrix_for_all_rows(node: ir.Node) -> bool:
    return node.op is PRODUCT and node.shape[0] == 1 and node.inputs[1].rows is None


def split_products(roots: Sequence[ir.Node]) -> list[ir.Node]:
    nodes = ir.ordered(roots)
    loops = find_loops(nodes)
    if not loops:
        return list(roots)
    users = users_of(nodes)

    def joins_outside_parts(node: ir.Node) -> bool:
        if not _has_matrix_for_all_rows(node) or node not in loops:
            return False
        joined = _vector_source(node.inputs[0])
        return (
            joined.op is CONCAT
            and len(joined.shape) == 1
            and any(loops.get(part) is not loops[node] for part in joined.inputs)
        )

    def is_split_for_outside_users(vector: ir.Node) -> bool:
        """The gradient of such a product: all that is done with it is to cut it up."""
        source = _vector_source(vector)
        return (
            vector in loops
            and len(vector.shape) == 1
            and _has_matrix_for_all_rows(source)
            and len(users[source]) == 1
            and not joins_outside_parts(source)
            and all(user.op is SLICE for user in users[vector])
            and sum(user.size for user in users[vector]) <= vector.size
            and any(loops.get(user) is not loops[vector] for user in users[vector])
        )

    split = {node for node in loops if node.op is RESHAPE and is_split_for_outside_users(node)}

    def rule(node: ir.Node, original: ir.Node) -> ir.Node:
        if joins_outside_parts(original):
            joined, matrix = _vector_source(node.inputs[0]), node.inputs[1]
            terms = [
                ir.product(ir.reshape(part, (1, part.size)), ir.slice_axis(matrix, 0, start, part.size))
                for start, part in zip(part_starts(joined), joined.inputs, strict=True)
            ]
            return reduce(add, terms)
        if node.op is SLICE and original.inputs[0] in split:
            vector, matrix = _vector_source(node.inputs[0]).inputs
            columns = ir.slice_axis(matrix, 1, node.options["start"], node.size, node.options["step"])
            return ir.reshape(ir.product(vector, columns), node.shape)
        return node

    return ir.rewrite(roots, rule)
