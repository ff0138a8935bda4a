"""From the user's graph to the IR."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cntkpy import _ir as ir
from cntkpy._graph.axis import rows_of
from cntkpy._graph.calls import Call, Context, Shape
from cntkpy._graph.inference import explain, infer_types, lower_call, operand_dtype
from cntkpy._graph.variables import StoredVariable, Variable, VariableType
from cntkpy._graph.walk import DELAYS, Flow
from cntkpy._ir.sequences import fallback_entries
from cntkpy._runtime.executable import input_node


class History(NamedTuple):
    """The last steps that a past_value saw of each sequence, from which a later minibatch may carry on."""

    delay: Variable
    sequences: ir.Rows
    node: ir.Node


def start_of_delay(source: ir.Node, initial: ir.Node, offset: int) -> ir.Node:
    """The initial state as one sample of the source's shape, or as one for each sequence."""
    if not ir.is_sequence(source.rows):
        raise ValueError("the operand has no sequence axis")
    if ir.is_sequence(initial.rows):
        initial = ir.gather(initial, ir.sequence_index(initial.rows, "at", -1 if offset > 0 else 0))
    return ir.broadcast(ir.dense(initial), source.shape, initial.rows)


class Lowering:
    """The IR of a flow whose placeholders have all been replaced.

    Args:
        shapes: The shapes of the data for those inputs whose sizes are open.
        continued: The sequence axes along which some sequences carry on from the previous minibatch. Each past_value
            on them reads the feeds ``("history", delay)`` and ``("continues", axis)``.
    """

    def __init__(
        self, flow: Flow, shapes: Mapping[Variable, Shape], continued: Collection[ir.Rows | None], is_training: bool
    ) -> None:
        self.is_training = is_training
        self.effects: list[ir.Node] = []
        self.nodes: dict[Variable, ir.Node] = {}
        self.histories: list[History] = []
        self._continued = continued
        given = {variable: variable._type._replace(shape=shape) for variable, shape in shapes.items()}
        self._types = {**given, **infer_types(flow, given=given)} if given else {}
        delays = []
        for variable in flow.order:
            if variable in flow.aliases:
                self.nodes[variable] = self.nodes[flow.aliases[variable]]
            elif isinstance(variable, StoredVariable):
                self.nodes[variable] = ir.state(variable.storage)
            elif variable.call is None:
                self.nodes[variable] = self._input(variable)
            elif variable not in self.nodes:
                try:
                    if variable.call.operation.name in DELAYS:
                        self.nodes[variable] = self._open_delay(variable, variable.call)
                        delays.append((variable, variable.call))
                    else:
                        self.nodes.update(zip(variable.call.outputs, self._call(variable.call), strict=True))
                except ValueError as error:
                    raise explain(variable.call, error) from None
                ir.attribute([self.nodes[variable]], (variable.call.uid, False))
        for variable, call in delays:
            self._close_delay(variable, self.nodes[call.operands[0]])

    def _type(self, variable: Variable) -> VariableType:
        return self._types.get(variable) or variable._type

    def _node_type(self, variable: Variable) -> ir.Type:
        type = self._type(variable)
        if min(type.shape, default=1) < 0 or type.dtype is None:
            raise ValueError(f"the shape of {variable!r} cannot be inferred; give it to the placeholder that it delays")
        return ir.Type(np.dtype(type.dtype), type.shape, rows_of(type.dynamic_axes), type.is_sparse)

    def _input(self, variable: Variable) -> ir.Node:
        node = input_node(variable, self._node_type(variable))
        return ir.dense(node) if variable.needs_gradient else node

    def _call(self, call: Call) -> tuple[ir.Node, ...]:
        dtype = operand_dtype(call, [self._type(operand) for operand in call.operands])
        return lower_call(
            Context(call, self.is_training, self.effects), [self.nodes[operand] for operand in call.operands], dtype
        )

    def _open_delay(self, variable: Variable, call: Call) -> ir.Node:
        type = self._node_type(variable)
        offset = call.attributes["offset"] * (1 if call.operation.name == "PastValue" else -1)
        start = start_of_delay(ir.filled(0, type), ir.cast(self.nodes[call.operands[1]], type.dtype), offset)
        if offset > 0 and type.rows in self._continued:
            history = ir.feed(("history", variable), ir.Type(type.dtype, (offset, *type.shape), ir.BATCH))
            continues = ir.feed(("continues", type.rows), ir.Type(np.dtype(np.float32), (), ir.BATCH))
            start = ir.scalar.cond(ir.cast(continues, type.dtype), history, start)
        return ir.open_delay(type, offset, start)

    def _close_delay(self, variable: Variable, source: ir.Node) -> None:
        delay = self.nodes[variable]
        ir.close_delay(delay, source)
        (source, _, start), offset = delay.inputs, delay.options["offset"]
        if offset > 0:
            assert delay.rows is not None
            index = ir.sequence_index(delay.rows, "tail", offset, fallback_entries(start, delay.type))
            self.histories.append(History(variable, delay.rows, ir.gather(source, index, start)))

    def __getitem__(self, variable: Variable) -> ir.Node:
        return self.nodes[variable]

    def gradients(self, seeds: Mapping[Variable, ir.Node], wanted: Sequence[Variable]) -> list[ir.Node]:
        """The gradients of variables, given those of outputs."""
        if missing := [variable for variable in wanted if variable not in self.nodes]:
            raise ValueError(f"a gradient is asked for {missing[0]!r}, on which the outputs do not depend")
        return ir.gradients([(self[output], seed) for output, seed in seeds.items()], [self[x] for x in wanted])
