"""The steps before a plan that make all its sizes known: derived sequence axes, their indices, and free sizes.

A step is a function of the minibatch. Its arguments are written as `Rows`, for which it gets their `Packing`; nodes,
for which it gets their values from an earlier plan that has no effects; and plain values. Lowering performs each step
as it asks for it. Later runs replay the steps, and the sizes that they measure choose the next step and the plan.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._graph.histories import History, bind_histories
from cntkpy._ir.leaves import FEED
from cntkpy._ir.random import DRAWS
from cntkpy._ir.sequences import fallback_entries
from cntkpy._runtime.executable import Bindings, Executable

Key = tuple[Any, ...]
Step = Callable[[Bindings], int | None]


class Preparation:
    """This class stands in while types are inferred: it performs nothing, and every size is `trial`."""

    def __init__(self, trial: int) -> None:
        self.trial, self.has_measured = trial, False

    def size(self, measure: Callable[..., int], *arguments: Any) -> int:
        """A number on which the plan depends. Each value that it takes costs a compilation."""
        self.has_measured = True
        return self.trial

    def array(self, type: ir.Type, compute: Callable[..., np.ndarray], *arguments: Any) -> ir.Node:
        """A feed of what `compute` gives. It may raise ValueError, and must if an index would be out of range."""
        return ir.feed(object(), type)

    def derive(self, rows: ir.Rows, lengths: Callable[..., np.ndarray], *arguments: Any) -> None:
        """Give an axis its lengths, or check them against those that it has."""

    def observe(self, step: Callable[[Bindings], Any]) -> Any:
        """What a step of the caller's own gives, on which the plan depends. It is not for inferring types."""
        raise NotImplementedError

    def computed(self, *nodes: ir.Node) -> list[ir.Node]:
        """Feeds of the nodes' values, from one earlier plan."""
        return [ir.feed(object(), node.type) for node in nodes]

    def open_delay(self, key: Hashable, type: ir.Type, offset: int, *start: ir.Node) -> ir.Node:
        """As `ir.open_delay`, but a sequence that carries on starts from the history that was kept under `key`."""
        return ir.open_delay(type, offset, *start)

    def close_delay(self, delay: ir.Node, source: ir.Node) -> None:
        ir.close_delay(delay, source)


class Stages(Preparation):
    """Prepares one minibatch and records the steps.

    Attributes:
        key: What tells this plan from the runner's others: the inputs' shapes, then the result of each step.
        steps: Each step, under the key that led to it. `known` has those of earlier minibatches.
        label: Names the call being lowered, for errors.
        open_delays: The delays that have no source yet.
    """

    def __init__(self, key: Key, bindings: Bindings, known: Mapping[Key, Step]) -> None:
        super().__init__(0)
        self.key, self.bindings, self._known = key, bindings, known
        self.steps: dict[Key, Step] = {}
        self.label = ""
        self.open_delays: dict[ir.Node, Any] = {}
        self.histories: list[History] = []
        self._done: dict[Hashable, Any] = {}
        self._history_keys: dict[ir.Node, Hashable] = {}

    def _perform(self, make_step: Callable[[], Step]) -> Any:
        step = self.steps[self.key] = self._known.get(self.key) or make_step()
        self.key += (step(self.bindings),)
        return self.key[-1]

    def _step(self, use: Callable[[Bindings, Any], int | None], compute: Callable[..., Any], arguments: Key) -> Any:
        nodes = [x for x in arguments if isinstance(x, ir.Node)]
        feeds, label = dict(zip(nodes, self.computed(*nodes), strict=True)), self.label
        arguments = tuple(feeds[x] if isinstance(x, ir.Node) else x for x in arguments)

        def step(bindings: Bindings) -> int | None:
            try:
                return use(bindings, compute(*[_bound(x, bindings) for x in arguments]))
            except ValueError as error:
                raise ValueError(f"{label}: {error}") from None

        return self._perform(lambda: step)

    def observe(self, step: Callable[[Bindings], Any]) -> Any:
        return self._perform(lambda: step)

    def size(self, measure: Callable[..., int], *arguments: Any) -> int:
        self.has_measured = True
        return self._step(lambda bindings, size: int(size), measure, arguments)

    def array(self, type: ir.Type, compute: Callable[..., np.ndarray], *arguments: Any) -> ir.Node:
        request = type, compute, arguments
        if request not in self._done:
            key, dtype = ("prepared", len(self._done)), type.dtype
            self._done[request] = ir.feed(key, type)

            def bind(bindings: Bindings, array: np.ndarray) -> None:
                bindings.arrays[key] = np.ascontiguousarray(array, dtype)

            self._step(bind, compute, arguments)
        return self._done[request]

    def derive(self, rows: ir.Rows, lengths: Callable[..., np.ndarray], *arguments: Any) -> None:
        if (request := (rows, lengths, arguments)) not in self._done:
            self._done[request] = None
            self._step(lambda bindings, found: bindings.derive(rows, found), lengths, arguments)

    def computed(self, *nodes: ir.Node) -> list[ir.Node]:
        if wanted := [x for x in dict.fromkeys(nodes) if x.op is not FEED and x not in self._done]:
            needed = set(ir.ordered(wanted))
            if not needed.isdisjoint(self.open_delays):
                raise ValueError("a recurrence cannot run through an operation that needs the whole sequence")
            # Their histories come along, or else the main plan would run these recurrences again just for those.
            histories = [history for history in self.histories if history.node.inputs[0] in needed]
            wanted += [history.node for history in histories if history.node not in self._done]
            # So do random numbers, which a later plan must not draw again.
            wanted += [x for x in ir.ordered(wanted) if x.op in DRAWS and x not in self._done and x not in wanted]
            roots = self.with_earlier_draws(wanted)
            keys = [("prepared", len(self._done) + number) for number in range(len(wanted))]
            self._done.update({node: ir.feed(key, node.type) for key, node in zip(keys, wanted, strict=True)})
            self._perform(lambda: _earlier_plan(Executable(roots), keys, list(self.histories)))
        return [self.latest(node) for node in nodes]

    def open_delay(self, key: Hashable, type: ir.Type, offset: int, *start: ir.Node) -> ir.Node:
        if offset > 0 and type.rows in self.bindings.continues:
            history = ir.feed(("history", key), ir.Type(type.dtype, (offset, *type.shape), ir.BATCH))
            continues = ir.feed(("continues", type.rows), ir.Type(np.dtype(np.float32), (), ir.BATCH))
            start = (ir.scalar.cond(ir.cast(continues, type.dtype), history, start[0] if start else 0),)
        delay = ir.open_delay(type, offset, *start)
        self._history_keys[delay] = key
        return delay

    def close_delay(self, delay: ir.Node, source: ir.Node) -> None:
        ir.close_delay(delay, source)
        (source, _, *start), offset = delay.inputs, delay.options["offset"]
        if offset > 0:
            assert delay.rows is not None
            entries = fallback_entries(start[0], delay.type) if start else 0
            tail = ir.gather(source, ir.sequence_index(delay.rows, "tail", offset, entries), *start)
            self.histories.append(History(self._history_keys[delay], delay.rows, tail))

    def with_earlier_draws(self, roots: list[ir.Node]) -> list[ir.Node]:
        """The roots, reading as feeds the random numbers that an earlier plan draws."""
        drawn = {x: feed for x, feed in self._done.items() if isinstance(x, ir.Node) and x.op in DRAWS}
        return ir.rewrite(roots, lambda node, old: drawn.get(old, node)) if drawn else roots

    def latest(self, node: ir.Node) -> ir.Node:
        """The feed of a node that an earlier plan computes, or else the node."""
        return self._done.get(node, node)


def _bound(argument: Any, bindings: Bindings) -> Any:
    if isinstance(argument, ir.Node):
        return bindings.array(argument.options["key"])
    return bindings.packing(argument) if isinstance(argument, ir.Rows) else argument


def _earlier_plan(executable: Executable, keys: list[Any], histories: list[History]) -> Step:
    def step(bindings: Bindings) -> None:
        bind_histories(histories, bindings)
        bindings.arrays.update(zip(keys, executable.run(bindings), strict=True))

    return step
