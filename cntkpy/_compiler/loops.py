"""Finds the loops: the cycles through delays. Whatever is on no cycle runs once, on all steps together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cntkpy import _ir as ir
from cntkpy._ir.sequences import DELAY


@dataclass(eq=False)
class Loop:
    rows: ir.Rows
    backwards: bool


def runs_by_step(node: ir.Node, rows: ir.Rows) -> bool:
    """Whether each of the node's rows can be computed from the same row of its inputs, or from inputs that are done."""
    return node.rows == rows and any(position not in node.op.whole for position in range(len(node.inputs)))


def find_loops(nodes: Sequence[ir.Node]) -> dict[ir.Node, Loop]:
    """The loop of each node that is on a cycle."""
    if not any(node.op is DELAY and node.inputs[0].serial >= node.serial for node in nodes):
        return {}
    # Imported here because it takes longer than the rest of the package.
    from scipy.sparse import csgraph, csr_array

    number = {node: position for position, node in enumerate(nodes)}
    edges = np.array([(number[node], number[x]) for node in nodes for x in node.inputs], np.int32).T
    graph = csr_array((np.ones(edges.shape[1]), (edges[0], edges[1])), (len(nodes), len(nodes)))
    component = dict(zip(nodes, csgraph.connected_components(graph, connection="strong")[1].tolist(), strict=True))
    loops: dict[int, Loop] = {}
    for node in nodes:
        if node.op is DELAY and component[node] == component[node.inputs[0]]:
            assert node.rows is not None
            backwards = node.options["offset"] < 0
            if loops.setdefault(component[node], Loop(node.rows, backwards)).backwards != backwards:
                raise ValueError("a recurrence cannot run through both past_value and future_value")
    members = {node: loops[component[node]] for node in nodes if component[node] in loops}
    for node, loop in members.items():
        whole = [x for i, x in enumerate(node.inputs) if i in node.op.whole and (i or node.op is not DELAY)]
        if not runs_by_step(node, loop.rows) or any(members.get(x) is loop for x in whole):
            raise ValueError("a recurrence cannot run through an operation that needs the whole sequence")
    return members
