"""Makes the products in a sum add themselves to the other terms, those outside loops first."""

from collections.abc import Sequence
from math import prod

from cntkpy import _ir as ir
from cntkpy._compiler.loops import find_loops
from cntkpy._ir.products import PRODUCT
from cntkpy._ir.views import RESHAPE
from cntkpy._ir.walk import users_of


def accumulate_products(roots: Sequence[ir.Node]) -> list[ir.Node]:
    nodes = ir.ordered(roots)
    loops, users, results = find_loops(nodes), users_of(nodes), set(roots)
    copies: dict[ir.Node, ir.Node] = {}
    # For each node whose only use is to be all or part of a term of a sum, with no broadcasting: the outermost sum.
    totals: dict[ir.Node, ir.Node] = {}
    for node in reversed(nodes):
        if len(users[node]) == 1 and node not in results:
            [user] = users[node]
            total = totals.get(user, user)
            if total.op.name == "sum" and user.op in (total.op, RESHAPE) and _merges_into(node, total):
                totals[node] = total

    if not any(node.op is PRODUCT for node in totals):
        return list(roots)

    def terms_of(total: ir.Node) -> list[ir.Node]:
        terms, pending = [], list(reversed(total.inputs))
        while pending:
            node = pending.pop()
            if node in totals and node.op is not PRODUCT:
                pending += reversed(node.inputs)
            else:
                terms.append(node)
        return terms

    def rule(node: ir.Node, original: ir.Node) -> ir.Node:
        if node.op.name == "sum" and original not in totals:
            terms, loop = terms_of(original), loops.get(original)
            if any(term in totals for term in terms):
                terms.sort(key=lambda term: (loop is not None and loops.get(term) is loop, term in totals))
                node = _chained([(copies[term], term in totals) for term in terms], node)
        copies[original] = node
        return node

    return ir.rewrite(roots, rule)


def _merges_into(node: ir.Node, total: ir.Node) -> bool:
    if (node.size, node.rows) != (total.size, total.rows):
        return False
    if node.op is total.op:
        return node.shape == total.shape or all(x.size == node.size for x in node.inputs)
    return node.op in (RESHAPE, PRODUCT)


def _chained(terms: list[tuple[ir.Node, bool]], like: ir.Node) -> ir.Node:
    total = None
    for term, is_product in terms:
        addend = _as_addend(total, term, like) if is_product and total is not None else None
        if addend is not None:
            total = ir.reshape(PRODUCT(*term.inputs, addend, **term.options), like.shape)
            ir.attribute([total], term.origin)
        else:
            term = ir.reshape(term, like.shape) if term.size == like.size else term
            total = term if total is None else total + term
    assert total is not None
    return total


def _as_addend(total: ir.Node, product: ir.Node, like: ir.Node) -> ir.Node | None:
    """The total as a matrix of the product's shape, or as one row of it for all; None if it is neither."""
    if total.size == like.size:
        return ir.reshape(total, product.shape)
    leading = next((axis for axis, size in enumerate(total.shape) if size != 1), len(total.shape))
    if total.size == product.shape[1] == prod(like.shape[leading:]):
        return ir.reshape(total, (1, total.size))
    return None
