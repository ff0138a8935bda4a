"""Nodes, their types, and what a primitive has to state."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import count
from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np

INDEX = np.dtype(np.int64)


class Rows(NamedTuple):
    """Names a count that is known only at run time."""

    kind: str
    key: Hashable = None

    def __repr__(self) -> str:
        return self.kind if self.key is None else f"{self.kind} {self.key}"


# One row for each sample, or for each sequence. Packed samples of sequences are Rows("sequence", axis).
BATCH = Rows("batch")


class Type(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    rows: Rows | None = None
    sparse: bool = False  # along the last axis


class Kind(Enum):
    LEAF = auto()
    VIEW = auto()  # other strides over its input's memory
    ELEMENTWISE = auto()  # a row of the scalar table
    KERNEL = auto()


@dataclass(frozen=True, eq=False)
class Primitive:
    """An operation of the IR. Calling it with nodes and hashable options makes a node.

    Attributes:
        result_type: From the inputs and options; raises ValueError if they do not fit.
        gradient: From the result's gradient, the node and its inputs, gives each input's gradient or None.
        kernel: The kernel's name, if not the primitive's. Its operands are the result, the inputs, then scratch.
        kernel_options: The integers that the kernel is given.
        scratch: The type of working memory that the kernel needs, if any.
        strided: The inputs that may have any strides. The others are made contiguous.
        whole: The inputs that are not read row by row.
        is_effect: The result is written to the first input, a `state`.
    """

    name: str
    kind: Kind
    result_type: Callable[..., Type]
    gradient: Callable[..., Sequence[Any]] | None = None
    kernel: str = ""
    kernel_options: Callable[[Node], Sequence[int]] = lambda node: ()
    scratch: Callable[[Node], Type | None] = lambda node: None
    strided: tuple[int, ...] = ()
    whole: tuple[int, ...] = ()
    is_effect: bool = False

    def __call__(self, *inputs: Node, **options: Any) -> Node:
        return Node(self, inputs, options, self.result_type(*inputs, **options))


_serials = count()


class Node:
    """One application of a primitive. It is younger than its inputs, the source of a delay aside."""

    __slots__ = ("inputs", "op", "options", "origin", "serial", "type")
    apply: ClassVar[Callable[..., Node]]  # `elementwise`, which is built on this class

    def __init__(self, op: Primitive, inputs: tuple[Node, ...], options: dict[str, Any], type: Type) -> None:
        self.op, self.inputs, self.options, self.type = op, inputs, options, type
        self.serial: float = next(_serials)
        self.origin: tuple[str, bool] | None = None  # for timing: the uid of the user's call; whether its gradient

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @property
    def rows(self) -> Rows | None:
        return self.type.rows

    @property
    def size(self) -> int:
        return prod(self.type.shape)

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.shape} {self.rows or ''}>"

    def __neg__(self) -> Node:
        return Node.apply("negate", self)

    def __add__(self, other: Node | float) -> Node:
        return Node.apply("sum", self, other)

    def __sub__(self, other: Node | float) -> Node:
        return Node.apply("difference", self, other)

    def __rsub__(self, other: float) -> Node:
        return Node.apply("difference", other, self)

    def __mul__(self, other: Node | float) -> Node:
        return Node.apply("elementwise_product", self, other)

    def __truediv__(self, other: Node | float) -> Node:
        return Node.apply("elementwise_quotient", self, other)

    __radd__ = __add__
    __rmul__ = __mul__


class AxisError(ValueError, RuntimeError):
    """Dynamic axes that do not fit. CNTK raises RuntimeError for these, and ValueError for shapes."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def common_rows(*nodes: Node) -> Rows | None:
    rows = {node.type.rows for node in nodes}
    rows.discard(None)
    if len(rows) > 1:
        raise AxisError(f"the dynamic axes differ: {', '.join(sorted(map(repr, rows)))}")
    return rows.pop() if rows else None


def common_dtype(*nodes: Node) -> np.dtype:
    dtype = nodes[0].type.dtype
    for node in nodes:
        if node.type.dtype != dtype:
            raise ValueError(f"the element types differ: {dtype} and {node.dtype}")
    return dtype
