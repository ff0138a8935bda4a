"""Data-parallel learners in two plans: one that sends each gradient when it has it, and one that applies the sums."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial, reduce
from operator import add

import numpy as np

from cntkpy import _ir as ir
from cntkpy._graph.variables import Parameter
from cntkpy._ir.products import sparse_terms
from cntkpy._mpi import Group
from cntkpy._mpi.exchange import Entry, Exchange, is_borrowed, large_bytes
from cntkpy._runtime.executable import Bindings, Executable, input_node
from cntkpy._runtime.samples import Samples, SparseRows
from cntkpy.learners import Learner
from cntkpy.train.distributed import DistributedLearner

_TOKEN = ir.Type(np.dtype(np.float32), ())


class Sender(Learner):
    """Stands for some data-parallel learners in a step's plan. Gradients are known by their parameter's number."""

    def __init__(self, group: Group, learners: Sequence[DistributedLearner]) -> None:
        super().__init__([parameter for learner in learners for parameter in learner.parameters], 1)
        self._group, self._learners = group, learners
        self._bits = [learner.bits for learner in learners for _ in learner.parameters]
        self._entries: dict[int, Entry] = {}
        # Tables whose gradient comes from `gather`, which only some learners take row by row.
        self._looked_up: set[int] = set()
        self._exchange: Exchange | None = None
        self._updaters: dict[DistributedLearner, tuple[Executable, dict[Hashable, np.ndarray], list[int]]] = {}
        self._residuals: Mapping[int, np.ndarray] = {}

    def update_roots(self, gradients: Mapping[Parameter, ir.Node]) -> list[ir.Node]:
        nodes = {key: gradients[parameter] for key, parameter in enumerate(self.parameters)}
        entries, tokens = {}, []
        for key, gradient in sorted(nodes.items(), key=lambda pair: pair[1].serial):
            parts, height = [gradient], 0
            if terms := sparse_terms(gradient, with_lookups=True):
                listed, height = ir.distinct(*(x for x, _ in terms)), terms[0][0].shape[-1]
                parts = [listed, reduce(add, [ir.sparse_gradient(x, dy, listed) for x, dy in terms])]
                self._looked_up.update([] if sparse_terms(gradient) else [key])
            entries[key] = Entry(gradient.size, gradient.dtype, self._bits[key], height)
            tokens.append(ir.at_once(ir.callback(partial(self._offer, key), parts, _TOKEN)))
        self._entries = self._entries or entries
        if entries != self._entries:
            raise ValueError("which gradients are sparse must not change from one minibatch to another")
        large = large_bytes(entries)
        borrowed = [nodes[key] for key, entry in entries.items() if is_borrowed(entry, large)]
        return [ir.callback(self._finish, tokens + borrowed, _TOKEN)]

    def _offer(self, key: int, call: ir.HostCall) -> None:
        assert self._exchange is not None
        self._exchange.offer(key, *call.inputs)

    def _finish(self, call: ir.HostCall) -> None:
        assert self._exchange is not None
        self._exchange.finish()

    def prepare(self, leader: int) -> None:
        """Before a step. A worker that has had no data has no plan yet, so all go by one that has."""
        if self._exchange is None:
            entries, self._looked_up = self._group.shared((self._entries, self._looked_up), leader)
            if self._entries and entries != self._entries:
                raise ValueError("the workers' gradients differ in which are sparse")
            self._entries, self._exchange = entries, Exchange(self._group, entries)
            self.residuals = self._residuals

    def send_nothing(self) -> None:
        """In place of the plan, for a worker without data."""
        assert self._exchange is not None
        for key in self._entries:
            self._exchange.offer(key)
        self._exchange.finish()

    @property
    def residuals(self) -> Mapping[int, np.ndarray]:
        """What quantisation has held back, over all workers. All must ask, or assign, together."""
        return self._exchange.residuals() if self._exchange else self._residuals

    @residuals.setter
    def residuals(self, residuals: Mapping[int, np.ndarray]) -> None:
        self._residuals = {} if self._exchange else residuals
        if self._exchange:
            self._exchange.set_residuals(residuals)

    def _compile(self, learner: DistributedLearner) -> tuple[Executable, dict[Hashable, np.ndarray], list[int]]:
        assert self._exchange is not None
        gradients, tables, own = {}, [], set(learner.parameters)
        totals: dict[Hashable, np.ndarray] = {}
        for key, parameter in enumerate(self.parameters):
            entry, shape = self._entries[key], parameter.shape
            if parameter in own and entry.height:
                rows = ir.Rows("exchanged", key)
                chosen = input_node(key, ir.Type(entry.dtype, (entry.height,), rows, sparse=True))
                values = ir.feed(parameter, ir.Type(entry.dtype, (entry.size // entry.height,), rows))
                gradient = ir.reshape(ir.sparse_gradient(chosen, values), shape)
                is_dense = key in self._looked_up and not learner.takes_lookups_by_row
                gradients[parameter] = ir.scalar.copy(gradient) if is_dense else gradient
                tables.append(key)
            elif parameter in own:
                gradients[parameter] = ir.feed(parameter, ir.Type(entry.dtype, shape))
                totals[parameter] = self._exchange.total(key).reshape(shape)
        return Executable(learner.update_roots(gradients)), totals, tables

    def apply(self, samples: int, is_sweep_end: bool) -> bool:
        """Give each learner the sums, which are over `samples`. Returns whether training should go on."""
        assert self._exchange is not None
        goes_on = False
        for learner in self._learners:
            if not learner.begin_minibatch(samples):
                continue
            if learner not in self._updaters:
                self._updaters[learner] = self._compile(learner)
            (executable, totals, tables), bindings = self._updaters[learner], Bindings()
            bindings.arrays = totals | learner.feeds
            for key in tables:
                numbers, rows = self._exchange.rows(key)
                count, height = len(numbers), self._entries[key].height
                chosen = SparseRows(np.arange(count + 1), numbers, np.ones(count, rows.dtype), height)
                bindings.add(key, None, Samples(chosen, (height,)))
                bindings.arrays[self.parameters[key]], bindings.counts[ir.Rows("exchanged", key)] = rows, count
            goes_on |= learner.end_minibatch(samples, is_sweep_end, executable.run(bindings))
        return goes_on
