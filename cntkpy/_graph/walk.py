"""Traversals of the user's graph. None of them recurses."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cntkpy._graph.calls import Call, Output
from cntkpy._graph.variables import StoredVariable, Variable

DELAYS = ("PastValue", "FutureValue")
# CNTK keeps the operands of these in the opposite order, which shows in the order of `parameters`.
REVERSED = ("Times", "TransposeTimes")


def calls_under(root: Call, into_blocks: bool = False) -> Iterator[Call]:
    """Each call once, before those it depends on."""
    seen, pending = {root}, [root]
    while pending:
        call = pending.pop()
        yield call
        below = [operand.call for operand in reversed(call.operands)]
        for other in below + ([call.body.root] if into_blocks and call.body else []):
            if other is not None and other not in seen:
                seen.add(other)
                pending.append(other)


def leaves_under(root: Call, stored_order: bool = False) -> list[Variable]:
    """The variables that no call makes, depth first. A block lists its parameters and constants first."""
    leaves: dict[Variable, None] = {}
    seen: set[Call] = set()
    pending: list[tuple[Variable | Call, bool]] = [(root, False)]
    while pending:
        item, in_block = pending.pop()
        call = item if isinstance(item, Call) else item.call
        if call is None:
            assert isinstance(item, Variable)
            if not in_block or isinstance(item, StoredVariable):
                leaves[item] = None
        elif call not in seen:
            seen.add(call)
            reverse = (stored_order or in_block) and call.operation.name in REVERSED
            pending += [(operand, in_block) for operand in (call.operands if reverse else reversed(call.operands))]
            if call.body:
                pending.append((call.body.root, True))
    return list(leaves)


class Flow(NamedTuple):
    """A graph with its blocks opened.

    Attributes:
        order: Each variable after those it is computed from, except for the sources of the delays in `cuts`.
        aliases: For the outputs and placeholders of blocks, the variable that they stand for.
        cuts: Delays that close a recurrence.
    """

    order: list[Variable]
    aliases: dict[Variable, Variable]
    cuts: set[Variable]
    outputs: tuple[Variable, ...]


def flow_of(
    outputs: Iterable[Variable],
    within: set[Call] | None = None,
    whole_blocks: bool = True,
    aliases: dict[Variable, Variable] | None = None,
) -> Flow:
    """If `within` is given, the outputs of other calls count as leaves.

    With `whole_blocks`, the flow has the outputs and operands of blocks that nothing uses too. A walk that starts
    inside a block needs the `aliases` of one that came in from outside.
    """
    roots = list(outputs)
    flow = Flow([], dict(aliases or {}), set(), tuple(roots))
    done: set[Variable] = set()
    opened: set[Call] = set()

    def sources(variable: Variable) -> list[Variable]:
        call = variable.call
        if isinstance(variable, Output) and call is not None and (within is None or call in within):
            if call.body is None:
                return call.operands[variable in flow.cuts :]
            if call not in opened:
                opened.add(call)
                flow.aliases.update(zip(call.body.placeholders, call.operands, strict=True))
                if whole_blocks:
                    roots.extend([*call.outputs, *call.body.placeholders])
            flow.aliases[variable] = call.body.root.outputs[variable.index]
        return [flow.aliases[variable]] if variable in flow.aliases else []

    for root in roots:
        # The variables being visited, each with the sources that it has yet to visit.
        path = {} if root in done else {root: sources(root)[::-1]}
        while path:
            variable = next(reversed(path))
            if not path[variable]:
                path.popitem()
                done.add(variable)
                flow.order.append(variable)
            elif (source := path[variable].pop()) in path:
                delay = _cut_cycle(path, source, flow.cuts)
                roots.append(delay.call.operands[0])
            elif source not in done:
                path[source] = sources(source)[::-1]
    return flow


def _cut_cycle(path: dict[Variable, list[Variable]], start: Variable, cuts: set[Variable]) -> Output:
    """Back up to the nearest delay whose source leads to `start`, and give up on that source."""
    while True:
        variable = next(reversed(path))
        if isinstance(variable, Output) and variable.call.operation.name in DELAYS and path[variable]:
            cuts.add(variable)
            return variable
        if variable is start:
            raise ValueError(f"{start!r} depends on itself other than through past_value or future_value")
        path.popitem()
