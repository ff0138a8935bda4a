"""Puts the computed nodes in the order they run: cached ones, then the rest with each loop in one piece, then effects.

Among nodes that are ready the oldest goes first. That is the order in which the graph was written and
differentiated, in which values die soonest.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence

from cntkpy import _ir as ir
from cntkpy._compiler.caching import unchanging
from cntkpy._compiler.layout import View, view_of
from cntkpy._compiler.loops import Loop, find_loops, runs_by_step
from cntkpy._ir.callbacks import CALLBACK
from cntkpy._ir.sequences import DELAY
from cntkpy._ir.views import CONCAT


class Schedule:
    """
    Attributes:
        order: The nodes that are neither leaves nor views.
        users: For each leaf or computed node, the computed nodes that read it, through views too.
        results: For each result, the computed node whose memory it is.
        loops: The loop of each node that runs step by step.
        cached: The nodes that run only when a storage has changed.
    """

    def __init__(self, roots: Sequence[ir.Node], hoist: bool, cache: bool) -> None:
        self.roots, self.nodes = roots, ir.ordered(roots)
        self.views: dict[ir.Node, View] = {}
        for node in self.nodes:
            view = view_of(node, self.views)
            assert view is not None
            self.views[node] = view
        computed = [node for node in self.nodes if node.op.kind not in (ir.Kind.LEAF, ir.Kind.VIEW)]
        self.users: defaultdict[ir.Node, list[ir.Node]] = defaultdict(list)
        for node in computed:
            for source in self.sources(node):
                self.users[source].append(node)
        self.results = {self.views[root].base: root for root in roots if not root.op.is_effect}
        self.loops = find_loops(self.nodes)
        self.cached = unchanging(self.nodes) if cache else set()
        for node in computed:
            if node in self.results or any(
                x not in self.cached and x.op.kind is not ir.Kind.LEAF for x in self.sources(node)
            ):
                self.cached.discard(node)
        for node in reversed(computed):
            self._place_with_users(node, hoist)
        self.order = [node for node in computed if node in self.cached]
        self.order += self._sorted([node for node in computed if node not in self.cached and not node.op.is_effect])
        self.order += [node for node in computed if node.op.is_effect]

    def sources(self, node: ir.Node) -> list[ir.Node]:
        """The leaves and computed nodes that a node reads."""
        return [self.views[x].base for x in node.inputs[node.op.is_effect :]]

    def is_read_whole(self, node: ir.Node) -> bool:
        return any(
            self.views[user.inputs[position]].base is node
            for user in self.users[node]
            for position in user.op.whole
            if position < len(user.inputs)
        )

    def _place_with_users(self, node: ir.Node, hoist: bool) -> None:
        users = self.users[node]
        loop = self.loops.get(users[0]) if users else None
        if users and users[0].op is CONCAT:
            # A part is written into the concat's memory, so it runs when that does.
            if users[0] not in self.cached:
                self.cached.discard(node)
            if loop:
                self.loops[node] = loop
        elif loop and not hoist and node not in self.loops and node.op not in (DELAY, CALLBACK):
            same_loop = all(self.loops.get(user) is loop for user in users)
            if same_loop and runs_by_step(node, loop.rows) and not self.is_read_whole(node):
                self.loops[node] = loop

    def _sorted(self, nodes: list[ir.Node]) -> list[ir.Node]:
        members: dict[ir.Node | Loop, list[ir.Node]] = {}
        for node in nodes:
            members.setdefault(self.loops.get(node, node), []).append(node)
        units = list(members.values())
        unit_of = {node: number for number, unit in enumerate(units) for node in unit}
        followers: list[set[int]] = [set() for _ in units]
        waiting = [0] * len(units)
        for number, unit in enumerate(units):
            for before in {unit_of.get(x, number) for node in unit for x in self.sources(node)} - {number}:
                followers[before].add(number)
                waiting[number] += 1
        ready, order = [number for number, count in enumerate(waiting) if not count], []
        while ready:
            number = heapq.heappop(ready)
            order += units[number]
            for follower in followers[number]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready, follower)
        assert len(order) == len(nodes)
        return order
