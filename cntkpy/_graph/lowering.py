"""From the user's graph to the IR."""

from collections.abc import Mapping, Sequence

import numpy as np

from cntkpy import _ir as ir
from cntkpy._graph.axis import UNKNOWN_AXES, rows_of
from cntkpy._graph.calls import Call, Context, Shape
from cntkpy._graph.inference import explain, infer_types, label_of, lower_call, operand_dtype
from cntkpy._graph.preparation import Stages
from cntkpy._graph.variables import FreeDimension, StoredVariable, Variable, VariableType
from cntkpy._graph.walk import DELAYS, Flow, flow_of
from cntkpy._runtime.executable import input_node


def start_of_delay(source: ir.Node, initial: ir.Node, offset: int) -> ir.Node:
    """The initial state as a fallback for `open_delay`."""
    start = ir.broadcast(ir.dense(initial), source.shape, initial.rows)
    if ir.is_sequence(start.rows):
        return ir.gather(start, ir.sequence_index(start.rows, "ends", abs(offset), offset < 0))
    return start


def _sections(flow: Flow) -> list[list[Variable]]:
    """Orders in which to lower: what each call that prepares depends on, that call, and in the end everything."""
    calls = dict.fromkeys(x.call for x in flow.order if x.call and x.call.prepares)
    if not calls:
        return [flow.order]
    sources = [(flow_of(call.operands, whole_blocks=False, aliases=flow.aliases).order, call) for call in calls]
    sources.sort(key=lambda pair: len(pair[0]))
    return [section for order, call in sources for section in (order, list(call.outputs))] + [flow.order]


class Lowering:
    """The IR of a flow whose placeholders have all been replaced.

    Args:
        shapes: The shapes of the data for those inputs whose sizes are open.
        stages: Has the minibatch. On an axis along which some of its sequences carry on from the previous one, each
            past_value reads the feeds ``("history", delay)`` and ``("continues", axis)``.
    """

    def __init__(self, flow: Flow, shapes: Mapping[Variable, Shape], stages: Stages, is_training: bool) -> None:
        self.is_training = is_training
        self.effects: list[ir.Node] = []
        self.nodes: dict[Variable, ir.Node] = {}
        self._flow, self._stages = flow, stages
        self._given = {variable: variable._type._replace(shape=shape) for variable, shape in shapes.items()}
        self._types = {**self._given, **infer_types(flow, given=self._given)} if shapes else {}
        for section in _sections(flow):
            for variable in section:
                if variable not in self.nodes:
                    self._lower(variable)
            for delay, variable in list(stages.open_delays.items()):
                if variable.call.operands[0] in self.nodes:
                    self._close_delay(stages.open_delays.pop(delay), self.nodes[variable.call.operands[0]])
        self.histories = [history._replace(node=stages.latest(history.node)) for history in stages.histories]
        del self._stages

    def _lower(self, variable: Variable) -> None:
        call = variable.call
        if variable in self._flow.aliases:
            self.nodes[variable] = self.nodes[self._flow.aliases[variable]]
        elif isinstance(variable, StoredVariable):
            self.nodes[variable] = ir.state(variable.storage)
        elif call is None:
            self.nodes[variable] = self._input(variable)
        else:
            try:
                if call.operation.name in DELAYS:
                    self.nodes[variable] = self._open_delay(variable, call)
                    self._stages.open_delays[self.nodes[variable]] = variable
                else:
                    self.nodes.update(zip(call.outputs, self._call(call), strict=True))
            except ValueError as error:
                raise explain(call, error) from None
            ir.attribute([self.nodes[variable]], (call.uid, False))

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
        if call.operation.takes_context:
            self._stages.label = label_of(call)
        context = Context(call, self.is_training, self.effects, self._stages, flow=self._flow)
        return lower_call(context, [self.nodes[operand] for operand in call.operands], dtype)

    def _open_delay(self, variable: Variable, call: Call) -> ir.Node:
        if FreeDimension in self._type(variable).shape:
            # The sizes that have been measured by now settle it.
            found = {x: self._type(x)._replace(shape=node.shape) for x, node in self.nodes.items() if x.call}
            self._types = {**self._given, **found, **infer_types(self._flow, given={**self._given, **found})}
        if self._type(variable).dynamic_axes == UNKNOWN_AXES:
            raise ValueError("no sequence feeds this recurrence; make its input with sequence.input_variable")
        type = self._node_type(variable)._replace(sparse=False)
        offset = call.attributes["offset"] * (1 if call.operation.name == "PastValue" else -1)
        start = start_of_delay(ir.filled(0, type), ir.cast(self.nodes[call.operands[1]], type.dtype), offset)
        return self._stages.open_delay(variable, type, offset, start)

    def _close_delay(self, variable: Variable, source: ir.Node) -> None:
        delay = self.nodes[variable]
        self._stages.close_delay(delay, ir.broadcast(source, delay.shape, source.rows))

    def __getitem__(self, variable: Variable) -> ir.Node:
        return self.nodes[variable]

    def gradients(
        self, seeds: Mapping[Variable, ir.Node], wanted: Sequence[Variable], has_effects: bool = True
    ) -> list[ir.Node]:
        """The gradients of variables, given those of outputs.

        With `has_effects`, users' `backward` methods run even if no wanted gradient needs them, as they do in CNTK.
        """
        if missing := [variable for variable in wanted if variable not in self.nodes]:
            raise ValueError(f"a gradient is asked for {missing[0]!r}, on which the outputs do not depend")
        calls = [x.call for x in self.nodes if has_effects and x.call and x.call.operation.name == "UserFunction"]
        watched = [self[x] for call in calls for x in call.operands if x.needs_gradient]
        pairs = [(self[output], seed) for output, seed in seeds.items()]
        found = ir.gradients(pairs, [self[x] for x in wanted] + watched)
        if watched:
            self.effects.append(ir.kept_alive(found[len(wanted) :]))
        return found[: len(wanted)]
