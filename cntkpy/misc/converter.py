"""Replacing the functions of a graph that match a test."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from cntkpy._graph.calls import COMBINE, Call
from cntkpy._graph.cloning import CloneMethod, clone_graph
from cntkpy._graph.function import Function, as_composite
from cntkpy._graph.inference import settle_types
from cntkpy._graph.variables import Variable
from cntkpy._graph.walk import calls_under, flow_of


def convert(root_func: Function, filter: Callable[[Any], Any], converter: Callable[[Function], Any]) -> Function:
    """A clone in which ``converter(f)``, built on ``f.inputs``, stands for each primitive f that passes `filter`.

    Blocks are converted inside too. Inputs and parameters are shared with the original.

    >>> f = C.relu(C.input_variable(2))
    >>> g = C.misc.convert(f, lambda f: f.op_name == "ReLU", lambda f: C.abs(f.inputs[0]))
    >>> g.eval([[-1, 2]]).tolist()
    [[1.0, 2.0]]
    """
    root = clone_graph(root_func._call, CloneMethod.share, {}, keeps_leaves=True)[0]
    calls = list(calls_under(root, into_blocks=True))
    blocks = {call.body.root: call for call in calls if call.body}
    known: set[Call] = set()
    users: defaultdict[Variable, list[Call]] = defaultdict(list)

    def register(pending: list[Call]) -> None:
        while pending:
            if (call := pending.pop()) not in known:
                known.add(call)
                for operand in call.operands:
                    users[operand].append(call)
                    pending += [operand.call] if operand.call else []

    register(list(calls))
    for call in reversed(calls):
        function = Function.of_call(call, is_composite=False)
        if call.operation is COMBINE or not filter(function):
            continue
        new = as_composite(converter(function))._call
        if len(new.outputs) != len(call.outputs):
            raise ValueError(f"the converter gave {len(new.outputs)} outputs for {function!r}")
        for old_output, new_output in zip(call.outputs, new.outputs, strict=True):
            readers = users.pop(old_output, [])
            for user in readers:
                user.operands = [new_output if x is old_output else x for x in user.operands]
            users[new_output] += readers
        register([new])
        if (block := blocks.get(call)) and block.body:
            block.body = block.body._replace(root=new)
        root = new if call is root else root
    settle_types(flow_of(root.outputs))
    return Function.of_call(root, signature=root_func._signature)
