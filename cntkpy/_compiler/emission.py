"""Writes scheduled groups as the executor's instructions, and gives every value a buffer."""

from collections.abc import Hashable
from itertools import groupby
from math import prod
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._compiler.caching import written_storages
from cntkpy._compiler.layout import View, element_bytes, own_view, stored_shape
from cntkpy._compiler.loops import Loop
from cntkpy._compiler.memory import Lifetime, place
from cntkpy._compiler.parting import rows_to_part
from cntkpy._compiler.programs import assemble
from cntkpy._compiler.schedule import Schedule
from cntkpy._compiler.strips import Cutter
from cntkpy._core import plan_format
from cntkpy._core.plan_format import Callback, Instruction, Operand, PlanSource, Port, Temporary
from cntkpy._core.storage import Storage
from cntkpy._ir.callbacks import CALLBACK
from cntkpy._ir.elementwise import REDUCE
from cntkpy._ir.leaves import FEED, LITERAL, STATE
from cntkpy._ir.random import DRAWS
from cntkpy._ir.views import CONCAT, part_starts


class Emitter:
    """After construction, `source` is the plan, `feeds` its feeds by key, and `rows` its row counts in order."""

    def __init__(self, schedule: Schedule, groups: list[list[ir.Node]], reuse_memory: bool, in_strips: bool) -> None:
        self.schedule = schedule
        self.rows: dict[ir.Rows | None, int] = {None: 0}
        self.feeds: dict[Hashable, Port] = {}
        self.storages: dict[Hashable, Storage] = {}
        self.lifetimes: list[Lifetime] = []
        self.buffers: dict[ir.Node, int] = {}
        self.instructions: list[Instruction | Callback | plan_format.Loop | plan_format.Strips] = []
        self.parts = self._concat_parts()
        self.local = {node for node in schedule.order if self._is_local(node)}
        self.spanning: list[Lifetime] = []
        results = [self._port(root.type) for root in schedule.results.values()]
        self._number_fixed_buffers()

        prelude = commit = 0
        for loop, run in groupby(groups, key=lambda group: schedule.loops.get(group[0])):
            if loop is not None:
                self._emit_loop(loop, list(run))
                commit = len(self.instructions)
                continue
            for group in run:
                self._emit(group, None)
                prelude = len(self.instructions) if group[0] in schedule.cached else prelude
                commit = commit if group[-1].op.is_effect else len(self.instructions)

        if in_strips:
            sizes = {buffer: element_bytes(node.type) for node, buffer in self.buffers.items()}
            effects = len(self.instructions) - commit
            self.instructions = Cutter(self.lifetimes, self.first_temporary, sizes).cut(self.instructions)
            commit = len(self.instructions) - effects
        offsets, region_bytes = place(self.lifetimes, len(self.rows), reuse_memory)
        cached_reads = (x for node in schedule.order if node in schedule.cached for x in schedule.sources(node))
        generators = {node.inputs[0].options["storage"] for node in schedule.order if node.op in DRAWS}
        self.source = PlanSource(
            feeds=list(self.feeds.values()),
            results=results,
            storages=list(self.storages.values()),
            temporaries=[Temporary(life.region, offset) for life, offset in zip(self.lifetimes, offsets, strict=True)],
            region_bytes=region_bytes,
            instructions=self.instructions,
            prelude=prelude,
            commit=commit,
            watched=list({x.options["storage"] for x in cached_reads if x.op is STATE}),
            written=[*written_storages(schedule.order), *generators],
        )

    def _count(self, rows: ir.Rows | None) -> int:
        return self.rows.setdefault(rows, len(self.rows))

    def _port(self, type: ir.Type) -> Port:
        return Port(type.dtype, self._count(type.rows), type.shape)

    def _concat_parts(self) -> dict[ir.Node, View]:
        parts: dict[ir.Node, View] = {}
        for node in reversed(self.schedule.order):
            if node.op is CONCAT:
                view = parts.get(node) or own_view(node)
                for start, part in zip(part_starts(node), node.inputs, strict=True):
                    parts[part] = view._replace(offset=view.offset + start * view.strides[node.options["axis"]])
        return parts

    def _number_fixed_buffers(self) -> None:
        """Feeds, results and storages, which are numbered before the temporaries."""
        schedule = self.schedule
        self.steps = {loop: ir.sequence_index(loop.rows, "steps") for loop in dict.fromkeys(schedule.loops.values())}
        keys: dict[ir.Node, Hashable] = {}
        for node in [*schedule.nodes, *self.steps.values()]:
            if node.op is FEED:
                self.feeds[node.options["key"]] = self._port(node.type)
                keys[node] = "feed", node.options["key"]
            elif (key := self._storage_key(node)) is not None:
                keys[node] = "storage", key
        keys.update({node: ("result", node) for node in schedule.results})
        listed: list[tuple[str, Any]] = [("feed", self.feeds), ("result", schedule.results), ("storage", self.storages)]
        numbers: dict[Hashable, int] = {}
        for kind, members in listed:
            numbers.update({(kind, key): number for number, key in enumerate(members, len(numbers))})
        self.buffers = {node: numbers[key] for node, key in keys.items()}
        self.first_temporary = len(numbers)

    def _storage_key(self, node: ir.Node) -> Hashable:
        """Register the storage of a node that outlives a run. None for other nodes."""
        schedule = self.schedule
        if node.op is STATE:
            self.storages[node.options["storage"]] = node.options["storage"]
            return node.options["storage"]
        if node.op is LITERAL:
            key = node.options["text"], node.dtype
            if key not in self.storages:
                with np.errstate(over="ignore"):
                    self.storages[key] = Storage.holding(np.array(float(key[0]), node.dtype))
            return key
        if node in schedule.cached and any(user not in schedule.cached for user in schedule.users.get(node, ())):
            self.storages[node] = Storage(node.shape, node.dtype)
            return node
        return None

    def _is_local(self, node: ir.Node) -> bool:
        """Whether only the current step of a node is ever read."""
        schedule = self.schedule
        loop = schedule.loops.get(node)
        return (
            loop is not None
            and node not in schedule.results
            and all(schedule.loops.get(user) is loop for user in schedule.users[node])
            and not schedule.is_read_whole(node)
        )

    def _buffer(self, node: ir.Node) -> int:
        """The node's buffer, kept alive until the instruction being written."""
        now = len(self.instructions)
        if node not in self.buffers:
            self.buffers[node] = self.first_temporary + len(self.lifetimes)
            size = prod(stored_shape(node.type)) * element_bytes(node.type)
            # No step has more rows than the batch has sequences.
            self.lifetimes.append(Lifetime(self._count(ir.BATCH if node in self.local else node.rows), size, now, now))
        if self.buffers[node] >= self.first_temporary:
            lifetime = self.lifetimes[self.buffers[node] - self.first_temporary]
            lifetime.last = now
            self.spanning.append(lifetime)
        return self.buffers[node]

    def _operand(self, node: ir.Node, loop: Loop | None) -> Operand:
        """`loop` is given if the operand is taken a step at a time."""
        node = node.inputs[0] if node.op.is_effect else node
        view = self.parts.get(node) or self.schedule.views.get(node) or own_view(node)
        size, in_step = element_bytes(node.type), loop is not None and node.rows == loop.rows
        return Operand(
            self._buffer(view.base),
            view.offset * size,
            self._count(node.rows),
            view.row_stride,
            stored_shape(node.type),
            view.strides,
            in_step,
            view.row_stride * size if in_step and view.base not in self.local else 0,
            view.row_stride * size if in_step else 0,
        )

    def _emit(self, group: list[ir.Node], loop: Loop | None) -> None:
        node = group[-1]
        if node.op is CONCAT:
            return
        origins = tuple([member.origin for member in group])
        if node.op is CALLBACK:
            arrays = node, *node.inputs
            located, dtypes = tuple([self._operand(x, loop) for x in arrays]), tuple([x.dtype for x in arrays])
            self.instructions.append(Callback(node.options["function"], dtypes, located, loop is not None, origins))
            return
        if node.op.kind is ir.Kind.ELEMENTWISE or node.op is REDUCE:
            outputs, inputs, options = assemble(group, self.schedule)
            kernel = "reduce" if node.op is REDUCE else "map"
            operands = [self._operand(x, loop) for x in outputs + inputs]
        else:
            kernel, options = node.op.kernel or node.op.name, tuple(map(int, node.op.kernel_options(node)))
            operands = [self._operand(node, loop)]
            for position, x in list(enumerate(node.inputs))[node.op.is_effect :]:
                operands.append(self._operand(x, None if position in node.op.whole else loop))
            if scratch := node.op.scratch(node):
                operands.append(self._operand(ir.Node(node.op, (), {}, scratch), None))
        dtype = node.dtype if node.dtype.kind == "f" else node.inputs[0].dtype
        complaint = node.options.get("complaint", "")
        self.instructions.append(Instruction(kernel, dtype, tuple(operands), options, complaint, origins))

    def _emit_loop(self, loop: Loop, groups: list[list[ir.Node]]) -> None:
        start = len(self.instructions)
        steps = self._operand(self.steps[loop], None)
        self.instructions.append(plan_format.Loop(steps, 0, loop.backwards))
        self.spanning.clear()
        for group in groups:
            self._emit(group, loop)
        end = len(self.instructions) - 1
        self.instructions[start] = plan_format.Loop(
            steps, end - start, loop.backwards, rows_to_part(self.instructions[start + 1 :])
        )
        # A value holds all the steps, or threads may be at different instructions: either way it spans the loop.
        for lifetime in self.spanning:
            lifetime.first, lifetime.last = min(lifetime.first, start), end
