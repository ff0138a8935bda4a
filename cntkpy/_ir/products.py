"""Dense matrix products, and finding the sparse ones in a gradient."""

from cntkpy._ir.elementwise import scalar
from cntkpy._ir.nodes import Kind, Node, Primitive, Type, common_dtype, common_rows, require
from cntkpy._ir.selection import MAX_CLASSES, PUT, one_hot
from cntkpy._ir.sparse import SPARSE_GRADIENT, dense
from cntkpy._ir.views import RESHAPE, reshape, transpose

_MOST_SPARSE_TERMS = 16


def _product_type(a: Node, b: Node, *addend: Node, summed: bool = False, packed_width: int = 0) -> Type:
    require(a.shape[1] == b.shape[0], f"the inner sizes of {a.shape} and {b.shape} differ")
    rows = None if summed else common_rows(a, b, *addend)
    return Type(common_dtype(a, b, *addend), (a.shape[0], packed_width or b.shape[1]), rows)


def _product_gradient(dy: Node, node: Node, a: Node, b: Node) -> list[Node]:
    return [product(dy, transpose(b), summed=a.rows is None), product(transpose(a), dy, summed=b.rows is None)]


# Only the compiler, after differentiation, gives a product an addend or a packed right operand.
PRODUCT = Primitive(
    "product",
    Kind.KERNEL,
    _product_type,
    _product_gradient,
    kernel_options=lambda node: ("packed_width" in node.options, node.options["summed"]),
    strided=(0, 1),
)
PACK = Primitive("pack", Kind.KERNEL, lambda b: Type(b.dtype, (b.shape[0], -(-b.shape[1] // 16) * 16)), strided=(0,))


def product(a: Node, b: Node, summed: bool = False) -> Node:
    """The product of two matrices in each row; with `summed`, where both have rows, its sum over them."""
    a, b = dense(a), dense(b)
    if a.rows is None and b.rows is not None and b.shape[1] == 1:
        # With the rows on the left, they all make one product.
        return transpose(product(transpose(b), transpose(a)))
    return PRODUCT(a, b, summed=summed and common_rows(a, b) is not None)


def sparse_terms(gradient: Node, with_lookups: bool = False) -> list[tuple[Node, ...]]:
    """The pairs (x, dy) if the gradient is a sum of ``x.T @ dy`` with each x sparse; else nothing.

    `with_lookups` counts the gradient of a `take` from one table as such a term.
    """
    terms: list[tuple[Node, ...]] = []
    pending = [gradient]
    while pending and len(terms) < _MOST_SPARSE_TERMS:
        node = pending.pop()
        if node.op is SPARSE_GRADIENT and node.size == gradient.size:
            terms.append(node.inputs)
        elif with_lookups and node.op is PUT and node.options["axis"] == 0 and node.shape[0] <= MAX_CLASSES:
            items, positions = node.inputs
            rows = one_hot(scalar.max(positions, 0), node.shape[0])
            terms.append((rows, reshape(items, (*positions.shape, node.size // node.shape[0]))))
        elif node.op is RESHAPE or node.op.name == "sum":
            pending += node.inputs
        else:
            return []
    return [] if pending or len({x.shape[-1] for x, _ in terms}) > 1 else terms
