"""A graph with named nodes, and the groups that say what each is for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

from cntkpy._formats.dictionary import ModelFileError
from cntkpy._graph.function import Function, combine, variables_in
from cntkpy._graph.variables import Constant, Parameter, Variable
from cntkpy._graph.walk import calls_under
from cntkpy.config.statistics import Statistic, precompute

Node = Function | Variable
GROUPS = ("features", "labels", "criteria", "evaluation", "outputs")
OUTLINE = "cntkpy_network"  # the custom attribute with the names in each group, and the `operations`


def as_node(variable: Variable) -> Node:
    """A result as the Function that gives it; a leaf as it is."""
    if variable.call is None:
        return variable
    return Function.of_call(variable.call) if len(variable.call.types) == 1 else combine([variable])


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """What NDL and the simple builder build. Its nodes are ordinary Functions, inputs, parameters and constants.

    ``network[name]`` is a node, in any letter case. `features`, `labels`, `criteria`, `evaluation` and `outputs` hold
    the nodes of those groups, and `inputs` all the inputs, in the order of the description.

    >>> network = C.config.network_from_ndl("x = Input(2, tag=feature); y = Negate(x, tag=output)")
    >>> network.outputs[0].eval({network["X"]: [[[1, 2]]]})[0].tolist()
    [[-1.0, -2.0]]
    """

    # Each name has the variables that it may mean. Only a graph from elsewhere than NDL has several.
    names: Mapping[str, Sequence[Variable]]
    inputs: tuple[Variable, ...]
    features: tuple[Node, ...] = ()
    labels: tuple[Node, ...] = ()
    criteria: tuple[Node, ...] = ()
    evaluation: tuple[Node, ...] = ()
    outputs: tuple[Node, ...] = ()
    statistics: Mapping[Constant, Statistic] = field(default_factory=dict)
    # By a node's name, its NDL function and the names of its operands.
    operations: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Node) -> Network:
        """A Function's nodes, by name and uid. Its outputs hide other nodes of the same name."""
        function = combine(variables_in([model]))
        names: dict[str, list[Variable]] = {}
        results = [x for call in calls_under(function._call) for x in call.outputs]
        for variables in ([*results, *function.inputs], function.outputs):
            found: dict[str, dict[Variable, None]] = {}
            for variable in variables:
                for name in filter(None, (variable.name, variable.uid)):
                    found.setdefault(name, {})[variable] = None
            names.update((name, list(group)) for name, group in found.items())
        arguments = model.arguments if isinstance(model, Function) else function.arguments
        network = cls(names, arguments, outputs=tuple(map(as_node, function.outputs)))
        outline = model.custom_attributes.get(OUTLINE) if isinstance(model, Function) else None
        return network if outline is None else network._with_outline(outline)

    def _with_outline(self, outline: Any) -> Network:
        try:
            # An input that nothing uses is not in the file.
            groups: Any = {group: tuple(self[name] for name in outline[group] if name in self) for group in GROUPS}
            operations = {name: (str(kind), *map(str, rest)) for name, (kind, *rest) in outline["operations"].items()}
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ModelFileError(f"its groups of nodes are damaged: {error}") from None
        return replace(self, operations=operations, **groups)

    def _named(self, name: str) -> Sequence[Variable]:
        return self.names.get(name) or list(
            {x: None for known, group in self.names.items() if known.casefold() == name.casefold() for x in group}
        )

    def __contains__(self, name: str) -> bool:
        return bool(self._named(name))

    def __getitem__(self, name: str) -> Any:
        found = self._named(name)
        if not found:
            similar = get_close_matches(name, self.names)
            raise ValueError(f"no node is named {name!r}" + (f"; similar names are {similar}" if similar else ""))
        if len(found) > 1:
            raise ValueError(f"{len(found)} nodes are named {name!r}; pass the one that you mean, or its uid")
        return as_node(found[0])

    def __repr__(self) -> str:
        groups = {group: [node.name for node in getattr(self, group)] for group in GROUPS}
        return f"Network({', '.join(f'{group}={names}' for group, names in groups.items() if names)})"

    @property
    def variables(self) -> list[Variable]:
        """Every variable that has a name in the network, once."""
        return list({variable: None for group in self.names.values() for variable in group})

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """Those that the criteria depend on; without criteria, those of the outputs."""
        nodes = self.criteria or self.outputs
        return combine(nodes).parameters if nodes else ()

    @property
    def function(self) -> Function:
        """The outputs, criteria and evaluation nodes as one Function, to save or draw."""
        return combine(variables_in([*self.outputs, *self.criteria, *self.evaluation]))

    def precompute(self, data: Any, input_map: Mapping[Any, Any] | None = None, minibatch_size: int = 4096) -> None:
        """Give the `Mean` and `InvStdDev` nodes their values. What depends on them cannot run before that.

        `data` is what `eval` takes, a list of such dictionaries, or a MinibatchSource. A source is read for one sweep
        and then put back; `input_map` maps inputs to its streams, by default those of the same names.

        >>> network = C.config.network_from_ndl("x = Input(1, tag=feature); centre = Mean(x)")
        >>> network.precompute({"x": [[[1], [2]], [[6]]]})
        >>> network["centre"].value.tolist()
        [3.0]
        """
        precompute(self.statistics, data, input_map, minibatch_size)

    def copied(self, others: Sequence[Variable]) -> tuple[Network, list[Variable]]:
        """The network on a copy of its graph with the same leaves, and what stands for `others` there."""
        old = combine([*others, *self.variables])
        new = dict(zip(old.outputs, old.clone("share", {x: x for x in old.arguments}).outputs, strict=True))
        names = {name: [new[x] for x in group] for name, group in self.names.items()}
        groups: dict[str, Any] = {
            group: tuple(as_node(new[x]) for x in variables_in(getattr(self, group))) for group in GROUPS
        }
        return replace(self, names=names, **groups), [new[variable] for variable in others]
