"""From a legacy file to one function, whose outputs are the tagged nodes and those that nothing else uses."""

import re
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from typing import Any

from cntkpy._formats.dictionary import ModelFileError
from cntkpy._formats.legacy.layouts import reshaped
from cntkpy._formats.legacy.nodes import BUILDERS, TAKE_WEIGHTS, Weights
from cntkpy._formats.legacy.parsing import GROUPS, Node, parse
from cntkpy._formats.v2.assembly import reading
from cntkpy._graph.function import Function, as_variable, combine
from cntkpy._graph.variables import Constant, Placeholder, Variable, VariableType, as_shape
from cntkpy._graph.walk import DELAYS

# How a model that was built in Python names its nodes.
_MANGLED = re.compile(r"__v2libuid__(.*?)(?:_Output_\d+)?(?:__v2libname__(.*))?", re.DOTALL)


def _nodes(data: memoryview) -> list[Node]:
    return [node for node in parse(data, {*BUILDERS, "DynamicAxis"}) if node.operation != "DynamicAxis"]


class _Builder:
    def __init__(self, nodes: list[Node]) -> None:
        self.variables: dict[Node, Variable] = {}
        self.fed_back: dict[Variable, Node] = {}
        self.uses = Counter(source for node in nodes for source in node.inputs)

    def add(self, node: Node) -> None:
        payload, is_delay = node.payload, node.operation in DELAYS
        match = _MANGLED.fullmatch(node.name)
        name = match[2] or "" if match else node.name
        operands: list[Any] = [self.variables[source] for source in node.inputs[is_delay:]]
        if is_delay:
            source = Placeholder(VariableType(as_shape(payload.pop("shape")), node.dtype))
            self.fed_back[source], initial = node.inputs[0], Constant(payload.pop("initial"), dtype=node.dtype)
            operands = [source, *(operands or [initial])]
        elif node.operation in TAKE_WEIGHTS:
            operands[0] = Weights(operands[0], self.uses[node.inputs[0]] > 1)
            if node.operation == "Convolution":
                # Only CNTK's Python had groups. In our own files, every call is an Output.
                payload["may_have_groups"] = bool(match and not match[1].startswith("Output"))
        elif node.operation == "BatchNormalization" and len(operands) == 5:
            operands.append(Constant(0, (1,), node.dtype, name=f"{name}.run_sample_count"))
        elif not operands:
            payload["dtype"] = node.dtype
        result = BUILDERS[node.operation](*operands, **payload)
        variable = self.variables[node] = result.outputs[0] if isinstance(result, Function) else result
        variable.name = name
        if match:
            (variable.call or variable).uid = match[1]
        payload.clear()

    def close_loops(self) -> None:
        sources = {x: as_variable(reshaped(self.variables[node], x.shape)) for x, node in self.fed_back.items()}
        if sources:
            combine([*self.variables.values(), *sources.values()]).replace_placeholders(sources)


def outline(data: memoryview) -> dict[str, Any] | None:
    """What `load` leaves out: the names in each group, and each node's type and inputs. None if from Python."""
    nodes = _nodes(data)
    if any(_MANGLED.fullmatch(node.name) for node in nodes):
        return None
    groups = {
        group: [name for _, name in sorted((x.places[group], x.name) for x in nodes if group in x.places)]
        for group in GROUPS.values()
    }
    return groups | {"operations": {x.name: [x.operation, *(source.name for source in x.inputs)] for x in nodes}}


def load(data: memoryview) -> Function:
    nodes = _nodes(data)
    builder = _Builder(nodes)
    sources = {node: node.inputs[node.operation in DELAYS :] for node in nodes}
    try:
        order = list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        raise ModelFileError(f"it is damaged: node {error.args[1][0].name!r} depends on itself") from None
    for node in order:
        with reading(f"node {node.name!r} ({node.operation})"):
            builder.add(node)
    roots = [node for node in nodes if node.inputs and (node.is_root or not builder.uses[node])]
    with reading("the network"):
        builder.close_loops()
        return combine([builder.variables[node] for node in sorted(roots, key=lambda node: node.name)])
