"""The dumpNode action: a model's nodes and values as text, laid out as CNTK's."""

import re
from collections.abc import Iterator, Mapping
from math import prod

from cntkpy._formats.atomic import replacing
from cntkpy._formats.config import Config
from cntkpy._graph.function import variables_in
from cntkpy._graph.variables import StoredVariable, Variable
from cntkpy.cli.actions.command import Action, node_named, path_for
from cntkpy.cli.actions.log import Log
from cntkpy.cli.actions.parallel import Workers
from cntkpy.config import Network, load_network
from cntkpy.config.files import STATISTICS
from cntkpy.config.ndl.algebra import in_ndl_order

_ALL = "__AllNodes__"


def _nodes(network: Network) -> Mapping[Variable, tuple[str, ...]]:
    """Each with its name, its operation and the names of its operands. A model from Python has only its graph."""
    if listed := network.operations:
        return {variables_in([network[name]])[0]: (name, *rest) for name, rest in listed.items() if name in network}
    return {
        x: (x.name or x.uid, *((x.call.op_name, *(y.name or y.uid for y in x.call.operands)) if x.call else ("",)))
        for x in network.variables
    }


class Dumping(Action):
    is_for_all_workers = False

    def __init__(self, block: Config, log: Log, workers: Workers) -> None:
        super().__init__(block, log, workers)
        self._path, self._name = block["modelPath"].as_path(), block.get("nodeName", _ALL)
        self._output = block.get("outputFile", path_for(self._path, ".", f"{self._name}.txt")).as_path()
        self._has_values, self._has_metadata = (
            block.get(key, True).as_bool() for key in ("printValues", "printMetadata")
        )
        if not (self._has_values or self._has_metadata):
            raise block.error("printValues and printMetadata are both false, which leaves nothing to write")
        pattern = block.get("nodeNameRegex", "")
        try:
            self._pattern = re.compile(str(pattern) or "(?s).*")
        except re.error as error:
            raise pattern.error(f"is no regular expression: {error}") from None

    def _text(self, x: Variable, name: str, kind: str, *operands: str) -> Iterator[str]:
        is_stored = isinstance(x, StoredVariable)
        rows = prod(x.shape[-1:])
        if self._has_metadata:
            listed = f"( {' , '.join(operands)} ) " if operands else ""
            size = f"[{rows},{prod(x.shape) // rows}]   "
            if x.is_input:
                yield f"\n{name}={'Sparse' * x.is_sparse}InputValue [ {in_ndl_order(x.shape)[1:-1]} ] "
            elif kind in STATISTICS:
                yield f"\n{name}={kind} {listed}{size}HasComputed=true "
            elif is_stored:
                multiplier = getattr(x, "learning_rate_multiplier", 0)
                learning = f"learningRateMultiplier={multiplier:f}  NeedsGradient={str(multiplier > 0).lower()}"
                yield f"\n{name}=LearnableParameter {size}{learning} "
            else:
                yield f"\n{name}={kind} {listed}"
        if isinstance(x, StoredVariable) and self._has_values:
            matrix = x.value.reshape(-1, rows).T
            line = f"%.{9 if matrix.itemsize == 4 else 17}g " * matrix.shape[1] + "\n "
            yield "\n " * self._has_metadata
            yield from (line % tuple(row.tolist()) for row in matrix)
            yield ("#" * 68 + " ") * self._has_metadata

    def run(self) -> None:
        network = load_network(self._path)
        nodes = {x: entry for x, entry in _nodes(network).items() if self._pattern.fullmatch(entry[0])}
        if str(self._name) != _ALL and not self.block.find("nodeNameRegex"):
            wanted = variables_in([node_named(network, self._name)])
            nodes = {x: entry for x, entry in nodes.items() if x in wanted}
        if not nodes:
            raise self.block.error(f"no node of {self._path} has a name that fits")
        with replacing(self._output) as file:
            for x, entry in sorted(nodes.items(), key=lambda node: node[1][0].lower()):
                file.writelines(text.encode(errors="surrogateescape") for text in self._text(x, *entry))
        self.log(f"Written to {self._output}")
