"""The plans for a choice of outputs, which an evaluator and its clones share."""

from collections.abc import Hashable, Sequence
from threading import Lock

import numpy as np

from cntkpy import _ir as ir
from cntkpy._core.stream import Port, Route, Stream
from cntkpy._graph.accumulators import Accumulators
from cntkpy._graph.lowering import Lowering
from cntkpy._graph.runner import Runner, Variant
from cntkpy._graph.variables import Variable
from cntkpy._ir.indexing import GATHER
from cntkpy._runtime.executable import Bindings, output_node
from cntkpy._runtime.samples import Samples, SparseRows
from cntkpy.eval.schema import SparseBuffer, VariableLayout, VariableSchema

# Routes hold indices for each step of their inputs. When there are more of either than this, all are forgotten.
MOST_ROUTES = 1024
MOST_ROUTED_STEPS = 2**18

Data = np.ndarray | SparseBuffer


def _length(data: Data) -> int:
    return len(data.col_indices) - 1 if isinstance(data, SparseBuffer) else len(data)


def _port(variable: Variable) -> Port:
    return Port(np.dtype(variable.dtype), variable.shape, bool(variable.dynamic_axes), variable.is_sparse)


class Program:
    """Evaluates `outputs` for one sequence. Its inputs are those that they need, in the order of `arguments`."""

    def __init__(self, outputs: Sequence[Variable], arguments: Sequence[Variable]) -> None:
        self.outputs = outputs
        self._runner = Runner(outputs, self._build, is_training=False)
        self.inputs = [x for x in dict.fromkeys([*arguments, *self._runner.inputs]) if x in self._runner.inputs]
        self.input_schema = VariableSchema(map(VariableLayout.of, self.inputs))
        self.output_schema = VariableSchema(map(VariableLayout.of, outputs))
        self.accumulators = Accumulators(outputs)
        calls = [x.call for x in self._runner.flow.order if x.call]
        self.is_recurrent = any(call.operation.name in ("PastValue", "OptimizedRNNStack") for call in calls)
        self._is_staged = any(call.prepares for call in calls)
        self._sequences = set(filter(ir.is_sequence, self._runner.inputs.values()))
        self._has_ports = all(layout.num_elements for layout in self.input_schema + self.output_schema) and not any(
            layout.is_sparse and len(layout.shape) > 1 for layout in self.input_schema
        )
        self._routes: dict[tuple[int, ...], Route] = {}
        self._routed_steps = 0
        self._delays: list[Variable] = []
        self._lock = Lock()

    def new_stream(self) -> Stream:
        inputs, outputs = ([_port(x) for x in group if self._has_ports] for group in (self.inputs, self.outputs))
        return Stream(inputs, outputs, self._routes, self.is_recurrent)

    def _without_packing(self, node: ir.Node, original: ir.Node) -> ir.Node:
        """A single sequence is in packed order as it is."""
        key = node.inputs[1].options.get("key") if node.op is GATHER else None
        is_packing = isinstance(key, ir.Index) and key.method in ("pack", "unpack") and key.sequences in self._sequences
        return node.inputs[0] if is_packing and node.inputs[0].type == node.type else node

    def _build(self, lowering: Lowering) -> tuple[list[ir.Node], None]:
        roots = [output_node(lowering[output]) for output in self.outputs]
        self._delays = [history.delay for history in lowering.histories]
        if self._is_staged:
            # Earlier stages know the nodes by their identity.
            return roots, None
        nodes = ir.rewrite([*roots, *lowering.effects, *(x.node for x in lowering.histories)], self._without_packing)
        count = len(roots) + len(lowering.effects)
        lowering.effects[:] = nodes[len(roots) : count]
        lowering.histories[:] = [
            x._replace(node=node) for x, node in zip(lowering.histories, nodes[count:], strict=True)
        ]
        return nodes[: len(roots)], None

    def _check_lengths(self, inputs: Sequence[Data]) -> None:
        first: dict[ir.Rows | None, tuple[str, int]] = {}
        for variable, name, length in zip(self.inputs, self.input_schema.names, map(_length, inputs), strict=True):
            rows = self._runner.inputs[variable]
            other, wanted = first.setdefault(rows, (name, length))
            if length != wanted:
                raise ValueError(f"inputs {other!r} and {name!r} share an axis, but have {wanted} and {length} samples")
            if length != 1 and (rows is None or (self._sequences and rows == ir.BATCH)):
                raise ValueError(f"input {name!r} takes one sample for the whole sequence, not {length}")

    def bind(self, inputs: Sequence[Data], state: Sequence[np.ndarray] | None) -> tuple[Variant, Bindings]:
        """With the `state` that an earlier pass left, the sequence carries on."""
        self._check_lengths(inputs)
        arguments = {}
        for variable, data in zip(self.inputs, inputs, strict=True):
            if isinstance(data, SparseBuffer):
                samples = Samples(
                    SparseRows(data.col_indices, data.indices, data.values, *variable.shape), variable.shape
                )
            else:
                samples = Samples(data, data.shape[1:])
            if len(variable.dynamic_axes) > 1:
                samples.lengths = np.array([_length(data)], np.int64)
                samples.continues = np.zeros(1, np.int64) if state else None
            arguments[variable] = samples
        with self._lock:
            self._runner.carried = dict(zip(self._delays, state or (), strict=False))
            return self._runner.bind(arguments)

    def remember(
        self, inputs: Sequence[Data], variant: Variant, bindings: Bindings, state: Sequence[np.ndarray]
    ) -> None:
        """Make a route of a pass that has run, unless something besides the lengths went into its bindings."""
        lengths, executable = [_length(data) for data in inputs], variant.executable
        keys: list[Hashable] = []
        counted = {}
        for variable in self.inputs:
            for part in SparseRows._fields[:3] if variable.is_sparse else ():
                counted[ir.Rows(part, variable)] = len(keys)
                keys.append((variable, part))
            keys += [variable] * (not variable.is_sparse)
        keys += [("history", history.delay) for history in variant.histories]
        numbers = {key: number for number, key in enumerate(keys)}
        fixed = {None, ir.BATCH, *self._sequences, *(ir.Rows("steps", rows) for rows in self._sequences)}
        flags = [("continues", rows) for rows in self._sequences]
        if not (
            self._has_ports
            and not variant.steps
            and all(rows in fixed or rows in counted for rows in executable.rows)
            and all(history.sequences in self._sequences for history in variant.histories)
            and all(key in numbers or key in flags or isinstance(key, ir.Index) for key in executable.feeds)
        ):
            return
        route = Route(
            executable.plan,
            [numbers[key] if key in numbers else bindings.array(key) for key in executable.feeds],
            [bindings.count(rows) for rows in executable.rows],
            [(position, counted[rows]) for position, rows in enumerate(executable.rows) if rows in counted],
            [bindings.count(type.rows) for type in variant.types],
            [np.zeros_like(array) for array in state],
        )
        steps = sum(lengths) if self._sequences else 0
        with self._lock:
            self._routed_steps += steps
            if self._routed_steps > MOST_ROUTED_STEPS or len(self._routes) >= MOST_ROUTES:
                self._routes.clear()
                self._routed_steps = steps
            self._routes[bool(bindings.continues), *lengths] = route
