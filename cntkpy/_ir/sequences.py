"""Operations along sequences. They are all gathers, by indices that the run-time packing supplies."""

from math import prod
from typing import NamedTuple

from cntkpy._ir.indexing import GATHER, fallback_gradients, gather, item_bytes
from cntkpy._ir.leaves import feed, filled
from cntkpy._ir.nodes import BATCH, INDEX, Kind, Node, Primitive, Rows, Type, common_rows, require
from cntkpy._ir.sparse import dense


class Index(NamedTuple):
    """The key of a feed that is ``method(*arguments)`` of the `Packing` of some sequences."""

    sequences: Rows
    method: str
    arguments: tuple[int, ...] = ()


def is_sequence(rows: Rows | None) -> bool:
    return rows is not None and rows.kind == "sequence"


def sequence_index(sequences: Rows | None, method: str, *arguments: int) -> Node:
    if sequences is None or not is_sequence(sequences):
        raise ValueError("the operand has no sequence axis")
    rows = {"steps": Rows("steps", sequences), "at": BATCH, "tail": BATCH}.get(method, sequences)
    return feed(Index(sequences, method, arguments), Type(INDEX, arguments[:1] if method == "tail" else (), rows))


def align_rows(*nodes: Node) -> list[Node]:
    """The nodes, with those that have a value for each sequence repeated along the others' sequences."""
    rows = common_rows(*(node for node in nodes if node.rows != BATCH))
    if rows is None:
        return list(nodes)
    return [gather(node, sequence_index(rows, "sequence")) if node.rows == BATCH else node for node in nodes]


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
    each of the first `offset` steps of each sequence.
    """
    index = sequence_index(type.rows, "shift", offset, fallback_entries(fallback[0], type) if fallback else 0)
    return DELAY(filled(0, type), index, *fallback, item=type.shape, offset=offset)


def close_delay(delay: Node, source: Node) -> None:
    """The one change that a node ever undergoes."""
    source = dense(source)
    require(source.type == delay.type, f"a recurrence feeds shape {source.shape} back as shape {delay.shape}")
    delay.inputs = (source, *delay.inputs[1:])
