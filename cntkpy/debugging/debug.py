"""A debugger that stops after each node of a model, on the way forward and on the way back."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from cntkpy._graph.calls import COMBINE
from cntkpy._graph.cloning import CloneMethod, clone_graph
from cntkpy._graph.function import Function, as_composite
from cntkpy._graph.user_function import UserFunction, output_variable
from cntkpy._graph.variables import Variable
from cntkpy._graph.walk import calls_under

USAGE = """Commands:
  n [COUNT]     go to the next node, or COUNT nodes on
  u f, u b      go on until the forward or the backward pass
  u NAME        go on until a node with this name
  u lambda data, node: CONDITION
                go on until the condition holds, such as np.isnan(data).any()
  c             go on to the end
  p             print the node's value, or its gradient in the backward pass
  d             open pdb, with `data` and `node` at hand
  q             quit
"""

Condition = Callable[[Any, Any], Any]


class _Console:
    """What the debug nodes of a model share."""

    def __init__(self, names: set[str], reader: Any, writer: Any, exit: Callable[[int], Any]) -> None:
        self.names, self.reader, self.writer, self.exit = names, reader, writer, exit
        self.direction = ""
        self.stops_at: Condition = lambda data, node: True

    def say(self, text: str) -> None:
        self.writer.write(text)
        self.writer.flush()

    def visit(self, direction: str, data: Any, node: Any) -> None:
        if direction != self.direction:
            self.direction = direction
            self.say(f"\n{f' {direction} ':=^80}\n")
        self.say(f"\n{node} with uid {node.uid!r}\n")
        if not self.stops_at(data, node):
            return
        while True:
            self.say(_DebugNode.PROMPT_FORWARD if direction == "forward" else _DebugNode.PROMPT_BACKWARD)
            command = (self.reader.readline() or "c").strip()
            if command == "p":
                shape = [item.shape for item in data] if isinstance(data, list) else data.shape
                self.say(f"{'Value' if direction == 'forward' else 'Gradient'} of shape {shape}:\n{data}\n")
            elif command == "d":
                breakpoint()
            elif condition := self._condition(command):
                self.stops_at = condition
                return
            elif command:
                self.say(USAGE)

    def _condition(self, command: str) -> Condition | None:
        """Where a command that goes on is to stop next."""
        letter, rest = command[:1], command[1:].strip()
        if command == "q":
            self.exit(0)
        if command in ("c", "q"):
            return lambda data, node: False
        if letter == "n" and (rest or "1").isdecimal():
            skipped = iter(range(1, int(rest or 1)))
            return lambda data, node: next(skipped, None) is None
        if letter != "u" or not rest:
            return None
        if rest in self.names:
            return lambda data, node: node.name == rest
        if "forward".startswith(rest) or "backward".startswith(rest):
            return lambda data, node: self.direction.startswith(rest)
        try:
            return eval(rest, {"np": np}) if rest.startswith("lambda") else None
        except SyntaxError:
            return None


class _DebugNode(UserFunction):
    """Passes on a variable and its gradient. `node` is what the user's own graph has in that place."""

    PROMPT_FORWARD = "[CNTK forward] >>> "
    PROMPT_BACKWARD = "[CNTK backward] >>> "

    def __init__(self, variable: Variable, node: Any, console: _Console) -> None:
        super().__init__([variable])
        self.node, self.console = node, console

    def infer_outputs(self) -> list[Variable]:
        [x] = self.inputs
        return [output_variable(x.shape, x.dtype, x.dynamic_axes)]

    def forward(self, data: Any, *unused: Any) -> tuple[None, Any]:
        self.console.visit("forward", data, self.node)
        return None, data

    def backward(self, state: None, gradient: Any) -> Any:  # type: ignore[override]
        self.console.visit("backward", gradient, self.node)
        return gradient


def debug_model(
    model: Function, in_stream: Any = None, out_stream: Any = None, exit_func: Callable[[int], Any] = sys.exit
) -> Function:
    """A clone with the same inputs and parameters that stops at each node for commands; `h` lists them.

    The streams are the standard ones by default. At the end of the input, it runs on without stopping.

    >>> import io
    >>> x = C.input_variable(1, name="x")
    >>> _ = C.debugging.debug_model(C.negate(x, name="y"), io.StringIO("n\\np\\n")).eval([[3]])
    <BLANKLINE>
    =...= forward =...=
    Input('x', [#], [1]) with uid 'Input...'
    [CNTK forward] >>>
    y: Negate(x: Tensor[1]) -> Tensor[1] with uid 'Negate...'
    [CNTK forward] >>> Value of shape (1, 1):
    [[-3.]]
    [CNTK forward] >>>
    """
    root = clone_graph(model._call, CloneMethod.share, {}, keeps_leaves=True)[0]
    originals = dict(zip(calls_under(root), calls_under(model._call), strict=True))
    console = _Console(set(), in_stream or sys.stdin, out_stream or sys.stdout, exit_func)
    probes: dict[Variable, Variable] = {}

    def probed(variable: Variable) -> Variable:
        if variable not in probes:
            node = variable if variable.call is None else Function.of_call(originals[variable.call], is_composite=False)
            console.names.add(node.name)
            probes[variable] = _DebugNode(variable, node, console).output
        return probes[variable]

    for call in originals:
        call.keep_axis()
        call.operands = [x if place in call.operation.writes else probed(x) for place, x in enumerate(call.operands)]
    if root.operation is COMBINE:
        return Function.of_call(root, signature=model._signature)
    outputs = [probed(output) for output in root.outputs]
    return Function.of_call(
        as_composite(outputs if outputs[1:] else outputs[0].owner)._call, signature=model._signature
    )
