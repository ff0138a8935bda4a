"""Groups elementwise nodes, with each other or with the reduction they feed, into one pass over memory.

A node moves down into the group of its first user. A whole group then moves up into the last group that it reads,
or into its neighbour. Neither move can put a value after one of its users.
"""

from cntkpy import _ir as ir
from cntkpy._compiler.schedule import Schedule
from cntkpy._ir.elementwise import REDUCE
from cntkpy._ir.leaves import STATE

# As in abi.pxd: a node needs at most one register.
MAX_OPERANDS = 32
MAX_NODES = 48


def fuse(schedule: Schedule) -> list[list[ir.Node]]:
    return _Fusion(schedule).groups()


class _Fusion:
    """A group is known by the position in the schedule at which it runs."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.order = schedule, schedule.order
        self.rank = {node: position for position, node in enumerate(self.order)}
        self.place = dict(self.rank)
        self.members = [[node] for node in self.order]
        self.first_write = {
            node.inputs[0].options["storage"]: self.rank[node] for node in reversed(self.order) if node.op.is_effect
        }

    def groups(self) -> list[list[ir.Node]]:
        for node in reversed(self.order):
            if node.op.kind is ir.Kind.ELEMENTWISE and not node.op.is_effect:
                self._sink(node)
        previous = None
        for position, group in enumerate(self.members):
            if group and not self._lift(position, previous):
                previous = position
        return [sorted(group, key=self.rank.__getitem__) for group in self.members if group]

    def _space(self, node: ir.Node) -> object:
        """Equal for nodes that can share a group."""
        if node.op.kind is not ir.Kind.ELEMENTWISE and node.op is not REDUCE:
            return node
        type = node.inputs[0].type if node.op is REDUCE else node.type
        return type, self.schedule.loops.get(node), node in self.schedule.cached

    def _sink(self, node: ir.Node) -> None:
        users = self.schedule.users[node]
        # A delay in the same loop reads an earlier step, wherever it stands.
        later = [self.place[user] for user in users if self.rank[user] > self.rank[node]]
        if not later:
            return
        position = min(later)
        head = self.order[position]
        if head.op is REDUCE and (node in self.schedule.results or any(self.place[x] != position for x in users)):
            return
        for x in node.inputs:
            base = self.schedule.views[x].base
            written_at = self.first_write.get(base.options["storage"]) if base.op is STATE else None
            if (
                written_at is not None
                and head.op.is_effect
                and (written_at < position or x.type != node.type or x is not base)
            ):
                return
        self._merge(self.rank[node], position)

    def _lift(self, position: int, previous: int | None) -> bool:
        head = self.order[position]
        if previous is None or head.op.kind is not ir.Kind.ELEMENTWISE:
            return False
        sources = {self.place.get(x, -1) for node in self.members[position] for x in self.schedule.sources(node)}
        last_source = max(sources - {position}, default=-1)
        # Effects keep their order, and are joined only where they share work.
        targets = [previous] * (last_source == previous) if head.op.is_effect else [last_source, previous]
        return any(
            target >= 0
            and self.order[target].op.kind is ir.Kind.ELEMENTWISE
            and self.order[target].op.is_effect == head.op.is_effect
            and self._merge(position, target)
            for target in targets
        )

    def _merge(self, source: int, target: int) -> bool:
        if self._space(self.order[source]) != self._space(self.order[target]):
            return False
        group = {*self.members[source], *self.members[target]}
        inputs = {x for node in group for x in node.inputs if x not in group}
        # Another view of a member reaches elements outside the current block.
        if any(self.schedule.views[x].base in group for x in inputs):
            return False
        outputs = [node for node in group if is_needed_outside(node, group, self.schedule)]
        if len(group) > MAX_NODES or len(inputs) + len(outputs) > MAX_OPERANDS:
            return False
        for node in self.members[source]:
            self.place[node] = target
        self.members[target] += self.members[source]
        self.members[source] = []
        return True


def is_needed_outside(node: ir.Node, group: set[ir.Node], schedule: Schedule) -> bool:
    return node.op.is_effect or node in schedule.results or any(user not in group for user in schedule.users[node])
