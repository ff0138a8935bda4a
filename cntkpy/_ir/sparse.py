"""Sparse rows and their products."""

from cntkpy._ir.nodes import INDEX, Kind, Node, Primitive, Rows, Type, common_dtype, require

SPARSE_ROW_BYTES = 24  # abi.SparseRow


def _sparse_product_type(x: Node, table: Node) -> Type:
    require(x.shape[-1] == table.shape[0], f"the inner sizes of {x.shape} and {table.shape} differ")
    return Type(common_dtype(x, table), (*x.shape[:-1], table.shape[1]), x.rows)


def _sparse_gradient_type(x: Node, dy: Node, listed: Node | None = None) -> Type:
    return Type(dy.dtype, (x.shape[-1], dy.shape[-1])) if listed is None else Type(dy.dtype, dy.shape[-1:], listed.rows)


def _is_fed(x: Node) -> bool:
    while x.inputs and x.inputs[0].type.sparse:
        x = x.inputs[0]
    return x.op is SPARSE_ROWS


def _distinct_type(*xs: Node) -> Type:
    """The list has room for all the entries that are fed, and for one in each sparse row that the plan makes."""
    width = xs[0].shape[-1]
    return Type(INDEX, (), Rows("distinct", (width, *((x.rows, x.size // width) for x in xs if not _is_fed(x)))))


def _places(x: Node) -> Type:
    return Type(INDEX, x.shape[-1:])


SPARSE_ROWS = Primitive(
    "sparse_rows",
    Kind.KERNEL,
    lambda indptr, indices, values, type, complaint: type,
    kernel_options=lambda node: node.shape[-1:],
    whole=(0, 1, 2),
)
DENSIFY = Primitive(
    "densify",
    Kind.KERNEL,
    lambda x: x.type._replace(sparse=False),
    lambda dy, node, x: [dy],
    kernel_options=lambda node: node.shape[-1:],
)
# The lowering makes an input dense if it is to get a gradient, so x needs none.
SPARSE_PRODUCT = Primitive(
    "sparse_product", Kind.KERNEL, _sparse_product_type, lambda dy, node, x, table: [None, sparse_gradient(x, dy)]
)
SPARSE_GRADIENT = Primitive(
    "sparse_gradient",
    Kind.KERNEL,
    _sparse_gradient_type,
    kernel_options=lambda node: (node.shape[-1], False),
    scratch=lambda node: _places(node.inputs[0]) if len(node.inputs) > 2 else None,
    whole=(0, 1, 2),
)
DISTINCT = Primitive(
    "distinct",
    Kind.KERNEL,
    _distinct_type,
    scratch=lambda node: _places(node.inputs[0]),
)


def sparse_rows(indptr: Node, indices: Node, values: Node, type: Type, complaint: str) -> Node:
    """CSR arrays as a sparse node. They are checked at run time; the bad index replaces "{}" in the complaint."""
    return SPARSE_ROWS(indptr, indices, values, type=type, complaint=complaint)


def dense(x: Node) -> Node:
    return DENSIFY(x) if x.type.sparse else x


def sparse_product(x: Node, table: Node) -> Node:
    """x @ table, for sparse x and a matrix without rows."""
    return SPARSE_PRODUCT(x, dense(table))


def sparse_gradient(x: Node, dy: Node, *listed: Node) -> Node:
    """x.T @ dy, summed over the rows. Given a list from `distinct`, only the listed rows of that matrix."""
    return SPARSE_GRADIENT(x, dy, *listed)


def distinct(*xs: Node) -> Node:
    """The columns in which the sparse nodes have entries, each once, padded with -1."""
    return DISTINCT(*xs)
