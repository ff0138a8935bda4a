"""Builds a script's nodes, each after those it uses, and closes the loops."""

from collections import deque
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from math import prod
from typing import Any

import numpy as np

from cntkpy import ops
from cntkpy._formats.config import ConfigError, Location, Text
from cntkpy._graph.axis import UNKNOWN_AXES
from cntkpy._graph.calls import Shape
from cntkpy._graph.function import as_variable, combine
from cntkpy._graph.variables import Constant, Placeholder, Variable, VariableType
from cntkpy.config.ndl.expansion import Script
from cntkpy.config.ndl.functions import Call, Open, Settings, function_of
from cntkpy.config.ndl.leaves import takes_next_seed
from cntkpy.config.ndl.symbols import Node, value_of
from cntkpy.config.network import Network, as_node
from cntkpy.config.statistics import Statistic


class _UnknownShapeError(Exception):
    """A node has to wait until another has given its operand a shape."""


def _sources(node: Node) -> list[Node]:
    return [value for value in map(value_of, node.arguments) if isinstance(value, Node)]


def _delays_in_loops(sources: dict[Node, list[Node]]) -> dict[Node, Node]:
    """Each with its source."""
    names = ("PastValue", "FutureValue")
    delays = [x for x in sources if function_of(x).name in names and sources[x]]
    if not delays:
        return {}
    # Imported here because it takes longer than the rest of the package.
    from scipy.sparse import csgraph, csr_array

    number = {node: position for position, node in enumerate(sources)}
    edges = np.array([(number[node], number[x]) for node in sources for x in sources[node]], np.int32).T
    graph = csr_array((np.ones(edges.shape[1]), (edges[0], edges[1])), (len(number), len(number)))
    loop = csgraph.connected_components(graph, connection="strong")[1]
    return {x: sources[x][-1] for x in delays if loop[number[x]] == loop[number[sources[x][-1]]]}


class _Builder:
    def __init__(self, script: Script, settings: Settings) -> None:
        self.settings = settings
        self.statistics: dict[Constant, Statistic] = {}
        self.seeds: dict[Node, int] = {}
        self.implied_inputs: list[Variable] = []
        self.variables: dict[Node, Variable] = {}
        self._sources = {node: _sources(node) for node in script.nodes}
        self._loops = _delays_in_loops(self._sources)
        self._placeholders: dict[Node, Variable] = {}
        self._open: dict[Node, Open] = {}
        self._waiting: dict[Node, list[Node]] = {}
        self._ready: deque[Node] = deque()
        self._taken: set[Variable] = set()
        # CNTK gives no seed to nested parameters or to dropout. They come last, so that the others get the same ones.
        for node in sorted(script.nodes, key=lambda node: node.is_nested or function_of(node).name == "Dropout"):
            if self._at(node, takes_next_seed):
                self.seeds[node] = len(self.seeds) + 1
        self._build_all()
        self._close_loops()

    def _at(self, node: Node, action: Any) -> Any:
        try:
            return action(Call(node, self))
        except ConfigError:
            raise
        except (ValueError, TypeError, OSError) as error:
            raise node.error(str(error)) from None

    def shape(self, node: Node) -> Shape:
        return self._open[node].shape if node in self._open else self.variables[node].shape

    def variable(self, node: Node, shape: Shape | None) -> Variable:
        if node in self._open:
            if shape is None or min(shape, default=1) < 1:
                raise _UnknownShapeError
            make = self._open.pop(node).make
            self._keep(node, self._at(node, lambda call: make(shape)))
            self._ready += self._waiting.pop(node, ())
        return self.variables[node]

    def fed_back(self, delay: Node, shape: Shape) -> Variable:
        return self._placeholders.setdefault(delay, Placeholder(VariableType(shape, self.settings.dtype)))

    def is_in_loop(self, delay: Node) -> bool:
        return delay in self._loops

    def _keep(self, node: Node, result: Any) -> None:
        variable = as_variable(result)
        if variable in self._taken:
            variable = ops.alias(variable).output
        variable.name = node.name
        self.variables[node] = variable
        self._taken.add(variable)

    def _build_all(self) -> None:
        order = TopologicalSorter({x: [] if x in self._loops else sources for x, sources in self._sources.items()})
        try:
            order.prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            names = " -> ".join(node.name for node in cycle[:20])
            raise cycle[0].error(f"is circular, with no PastValue or FutureValue on the way: {names}") from None
        self._ready += order.get_ready()
        while self._ready:
            node = self._ready.popleft()
            if node in self.variables:
                continue
            try:
                result = self._at(node, function_of(node).build)
            except _UnknownShapeError:
                for source in self._open.keys() & self._sources[node]:
                    self._waiting.setdefault(source, []).append(node)
                continue
            if isinstance(result, Open):
                self._open[node] = result
            else:
                self._keep(node, result)
            order.done(node)
            self._ready += order.get_ready()
        for node in self._open:
            raise node.error("has a dimension of 0, and nothing that uses it determines the size")

    def _close_loops(self) -> None:
        substitutions = {}
        for delay, placeholder in self._placeholders.items():
            source = self.variables[self._loops[delay]]
            if prod(source.shape) != prod(placeholder.shape):
                sizes = f"{prod(placeholder.shape)} rows, but {source.name} has {prod(source.shape)}"
                raise delay.error(f"is declared with {sizes}")
            is_same = source.shape == placeholder.shape
            substitutions[placeholder] = source if is_same else ops.reshape(source, placeholder.shape).output
        if substitutions:
            graph = combine([*self.variables.values(), *substitutions.values()])
            self._at(next(iter(self._placeholders)), lambda call: graph.replace_placeholders(substitutions))
        for delay in self._placeholders:
            if self.variables[delay].dynamic_axes == UNKNOWN_AXES:
                raise delay.error("is circular: no input feeds its loop, so it has no steps")


def build(statements: Iterable[Text], settings: Settings, location: Location) -> Network:
    script = Script(statements, location)
    builder = _Builder(script, settings)
    if not script.groups["features"]:
        raise ConfigError(location, "the network has no feature node; tag one, or list it in FeatureNodes")
    variables = builder.variables
    groups: dict[str, Any] = {
        name: tuple(as_node(variables[x]) for x in nodes) for name, nodes in script.groups.items()
    }
    inputs = tuple(variables[node] for node in script.nodes if variables[node].is_input)
    names = {name: [variables[node]] for name, node in script.names.items()}
    names |= {x.name: [x] for x in builder.implied_inputs}
    operations = {node.name: (function_of(node).name, *(x.name for x in _sources(node))) for node in script.nodes}
    inputs += tuple(builder.implied_inputs)
    return Network(names, inputs, statistics=builder.statistics, operations=operations, **groups)
