"""Walking, rewriting, printing and checking programs, without recursion."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

from cntkpy._ir.nodes import Node
from cntkpy._ir.sequences import DELAY


def ordered(roots: Iterable[Node]) -> list[Node]:
    """Everything that the roots need, oldest first: inputs come before their users, sources of delays aside."""
    pending = list(dict.fromkeys(roots))
    seen = set(pending)
    for user in pending:
        for node in user.inputs:
            if node not in seen:
                seen.add(node)
                pending.append(node)
    return sorted(pending, key=attrgetter("serial"))


def users_of(nodes: Sequence[Node]) -> dict[Node, list[Node]]:
    users: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for source in node.inputs:
            users[source].append(node)
    return users


def attribute(roots: Iterable[Node], origin: tuple[str, bool] | None) -> None:
    """Give an origin to the roots, and to what they are computed from, as far as those have none."""
    pending = list(roots) if origin else []
    while pending:
        if (node := pending.pop()).origin is None:
            node.origin = origin
            pending += node.inputs


def rewrite(
    roots: Sequence[Node],
    rule: Callable[[Node, Node], Node],
    delayed: Callable[[Node], Node] = lambda source: source,
) -> list[Node]:
    """Copy a program in its order. ``rule(copy, original)`` gives the node that stands for the original.

    A delay that stays one must keep its first input: it gets its new source at the end, through `delayed`.
    """
    new: dict[Node, Node] = {}
    delays: dict[Node, None] = {}
    renamed = new.__getitem__
    for node in ordered(roots):
        op, inputs, copy = node.op, node.inputs, node
        # A leaf has no place in the order to keep, so it stays as it is.
        if inputs:
            inputs = (inputs[0], *map(renamed, inputs[1:])) if op is DELAY else tuple(map(renamed, inputs))
            copy = Node(op, inputs, node.options, node.type)
            copy.origin = node.origin
        result = new[node] = rule(copy, node)
        if result is not copy:
            attribute([result], node.origin)
        if op is DELAY and result.op is DELAY:
            delays[result] = None
    for delay in delays:
        delay.inputs = (delayed(new[delay.inputs[0]]), *delay.inputs[1:])
    return [new[root] for root in roots]


def describe(roots: Sequence[Node]) -> str:
    """The program as text, a line for each node."""
    names = {node: f"%{number}" for number, node in enumerate(ordered(roots))}
    lines = []
    for node, name in names.items():
        options = [f"{key}={value}" for key, value in node.options.items() if key not in ("type", "storage", "table")]
        shape = ", ".join([f"<{node.rows}>"] * (node.rows is not None) + [str(size) for size in node.shape])
        arguments = ", ".join([names[x] for x in node.inputs] + options)
        lines.append(f"{name}: {'sparse ' * node.type.sparse}{node.dtype}[{shape}] = {node.op.name}({arguments})")
    return "\n".join([*lines, "return " + ", ".join(names[root] for root in roots)])


def verify(roots: Sequence[Node]) -> None:
    """Raise AssertionError unless every node follows its inputs and has the type that its primitive gives it."""
    for node in ordered(roots):
        inputs = node.inputs[1:] if node.op is DELAY else node.inputs
        if any(x.serial > node.serial or x.op.is_effect for x in inputs):
            raise AssertionError(f"{node} uses an effect, or a node younger than itself:\n{describe(roots)}")
        if node.op.result_type(*node.inputs, **node.options) != node.type:
            raise AssertionError(f"{node} does not have the type of its inputs {node.inputs}:\n{describe(roots)}")
