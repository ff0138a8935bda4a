"""Networks in model files. A v2 file has no groups, so they go in the custom attributes of its root."""

import os

from cntkpy._formats import dictionary, models
from cntkpy._formats.legacy.network import outline
from cntkpy._formats.legacy.parsing import MAGIC
from cntkpy._graph.function import Function, combine, variables_in
from cntkpy.config.network import GROUPS, OUTLINE, Network

STATISTICS = "Mean", "InvStdDev"


def whole_function(network: Network) -> Function:
    """All of a network, to save. Its outputs are those of a legacy file: tagged and unused nodes, statistics."""
    used = {operand for _, *operands in network.operations.values() for operand in operands}
    names = [
        name
        for name, (kind, *operands) in network.operations.items()
        if (kind in STATISTICS or (operands and name not in used)) and name in network
    ]
    roots = variables_in([*(network[name] for name in names), *network.criteria, *network.evaluation, *network.outputs])
    function = combine(sorted(dict.fromkeys(roots), key=lambda variable: variable.name))
    groups = {group: [node.name for node in getattr(network, group)] for group in GROUPS}
    function.custom_attributes = {OUTLINE: groups | {"operations": network.operations}}
    return function


def load_network(path: str | os.PathLike[str]) -> Network:
    """A model file as a `Network`. One from the `cntkpy` command or from CNTK's has its groups.

    >>> C.negate(C.input_variable(1), name="opposite").save("model")
    >>> C.config.load_network("model")
    Network(outputs=['opposite'])
    """
    model = models.load(path)
    with open(path, "rb") as file:
        if file.read(len(MAGIC)) == MAGIC:
            model.custom_attributes = {OUTLINE: outline(dictionary.contents(path))}
    with dictionary.blaming(os.fspath(path)):
        return Network.of(model)
