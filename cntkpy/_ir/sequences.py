"""Operations along sequences. They are all gathers, by indices that the run-time packing supplies."""

from math import prod
from typing import NamedTuple

from cntkpy._ir.elementwise import scalar
from cntkpy._ir.indexing import GATHER, fallback_gradients, gather, item_bytes, scatter
from cntkpy._ir.leaves import feed, filled
from cntkpy._ir.nodes import BATCH, INDEX, AxisError, Kind, Node, Primitive, Rows, Type, common_rows, require
from cntkpy._ir.sparse import dense
from cntkpy._ir.views import detach


class Index(NamedTuple):
    """The key of a feed that is ``method(*arguments)`` of the `Packing` of some sequences."""

    sequences: Rows
    method: str
    arguments: tuple[int, ...] = ()


def is_sequence(rows: Rows | None) -> bool:
    return rows is not None and rows.kind == "sequence"


def sequences_of(rows: Rows | None) -> Rows:
    if rows is None or not is_sequence(rows):
        raise AxisError("the operand has no sequence axis")
    return rows


def sequence_index(sequences: Rows | None, method: str, *arguments: int) -> Node:
    sequences = sequences_of(sequences)
    per_sequence = {"at": (), "spans": (2,), **dict.fromkeys(("tail", "ends", "padded"), arguments[:1])}
    rows = BATCH if method in per_sequence else Rows("steps", sequences) if method == "steps" else sequences
    return feed(Index(sequences, method, arguments), Type(INDEX, per_sequence.get(method, ()), rows))


def align_rows(*nodes: Node) -> list[Node]:
    """The nodes, with those that have a value for each sequence repeated along the others' sequences."""
    rows = common_rows(*(node for node in nodes if node.rows != BATCH))
    if rows is None:
        return list(nodes)
    return [gather(node, sequence_index(rows, "sequence")) if node.rows == BATCH else node for node in nodes]


def _fold_gradient(dy: Node, node: Node, x: Node, sequence: Node) -> list[Node | None]:
    if not node.options["is_product"]:
        # As in CNTK, every tied maximum gets the whole gradient.
        return [scalar.copy_if_equal(x, gather(node, sequence), gather(dy, sequence)), None]
    is_zero = scalar.equal(x, 0)
    others = gather(dy * fold_steps(x + is_zero, "product"), sequence) / (x + is_zero)
    return [scalar.copy_if_equal(gather(fold_steps(is_zero, "sum"), sequence), is_zero, others), None]


FOLD_STEPS = Primitive(
    "fold_steps",
    Kind.KERNEL,
    lambda x, sequence, is_product: x.type._replace(rows=BATCH),
    _fold_gradient,
    kernel_options=lambda node: (node.options["is_product"],),
    whole=(0, 1),
)


def fold_steps(x: Node, fold: str) -> Node:
    """One sample for each sequence. `fold` is one of scalar_table.REDUCTIONS; an empty sequence gets its identity."""
    x, sequence = dense(x), sequence_index(x.rows, "sequence")
    if fold == "sum":
        return scatter(x, sequence, x.type._replace(rows=BATCH))
    if fold == "min":
        return -fold_steps(-x, "max")
    if fold == "log_sum":
        top = detach(fold_steps(x, "max"))
        return top + scalar.log(fold_steps(scalar.exp(x - gather(top, sequence)), "sum"))
    return FOLD_STEPS(x, sequence, is_product=fold == "product")


# Inputs: the source, the index, perhaps a fallback. `gradients` handles the source, which may be in a cycle.
DELAY = Primitive(
    "delay",
    Kind.KERNEL,
    lambda *inputs, item, offset: GATHER.result_type(*inputs, item=item),
    lambda dy, node, source, index, *fallback: [None, None, *fallback_gradients(dy, index, *fallback)],
    kernel="gather",
    kernel_options=item_bytes,
    whole=(0, 2),
)


def fallback_entries(fallback: Node, item: Type) -> int:
    """The items that a fallback has for each sequence; 0 if all share one."""
    return 0 if fallback.rows is None else fallback.size // prod(item.shape)


def open_delay(type: Type, offset: int, *fallback: Node) -> Node:
    """A source, yet to be given by `close_delay`, as it was `offset` steps earlier (later, if negative).

    Steps outside the sequence are zeros or come from the fallback: one sample, one for each sequence, or one for
    each of the `offset` steps before or after each sequence.
    """
    index = sequence_index(type.rows, "shift", offset, fallback_entries(fallback[0], type) if fallback else 0)
    return DELAY(filled(0, type), index, *fallback, item=type.shape, offset=offset)


def close_delay(delay: Node, source: Node) -> None:
    """The one change that a node ever undergoes."""
    source = dense(source)
    require(source.type == delay.type, f"a recurrence feeds shape {source.shape} back as shape {delay.shape}")
    delay.inputs = (source, *delay.inputs[1:])
