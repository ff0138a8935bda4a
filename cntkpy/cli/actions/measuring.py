"""The actions test, eval and cv."""

import math
import os
import shutil
import time
from collections.abc import Sequence
from functools import partial

from cntkpy import _ir as ir
from cntkpy._formats.atomic import replacing
from cntkpy._formats.config import Config
from cntkpy._graph.accumulators import Accumulators
from cntkpy._graph.function import variables_in
from cntkpy._graph.runner import Runner
from cntkpy.cli.actions.command import ModelAction, path_for
from cntkpy.cli.actions.log import Log, Tally
from cntkpy.cli.actions.parallel import Workers
from cntkpy.cli.actions.reading import EpochSource, reader_block
from cntkpy.cli.actions.values import MAX_EPOCHS, epoch_size
from cntkpy.config import Network, load_network
from cntkpy.config.network import Node
from cntkpy.eval.evaluator import counted_rows
from cntkpy.io.epochs.base import REQUEST_DATA_SIZE

_ENTROPIES = "CrossEntropyWithSoftmax", "CrossEntropy", "ClassBasedCrossEntropyWithSoftmax"


class Measurement:
    """Sums several criteria in one pass over a reader's data."""

    def __init__(self, network: Network, nodes: Sequence[Node], reader: Config, log: Log, workers: Workers) -> None:
        self._nodes, self._log, self._workers = variables_in(nodes), log, workers
        self._entropies = [x.name for x in nodes if network.operations.get(x.name, ("",))[0] in _ENTROPIES]
        self._runner = Runner(
            self._nodes, lambda x: ([ir.sum_all(x[y]) for y in self._nodes], counted_rows(x, self._nodes[0])), False
        )
        self._source = EpochSource(reader, self._runner.inputs)

    def run(self, size: int, samples: int = REQUEST_DATA_SIZE, every: int = 0, first: int = 0) -> Tally:
        tally, source, accumulators = Tally(self._nodes, every, first), self._source, Accumulators(self._nodes)
        # Each worker measures everything if an accumulator must see it all, or if there may be too few lanes.
        is_shared = not (accumulators or source.first.truncates)
        source.start(size, 0, samples, *((self._workers.count, self._workers.rank) if is_shared else (1, 0)))
        with accumulators.set_aside():
            for minibatch in source:
                variant, bindings = self._runner.bind(minibatch)
                if tally.add(bindings.counts[variant.detail], self._runner.run(variant, bindings)):
                    self._report(tally)
                self._log.show_progress("Measuring", source.position, source.length)
        self._log.end_progress()
        if every and tally.reported < tally.minibatches:
            self._report(tally)
        tally.join(self._workers.summed, is_shared or not self._workers.rank)
        self._log(f"Final Results: Minibatch[1-{tally.minibatches}]: {tally.summary(self._entropies)}")
        return tally

    def _report(self, tally: Tally) -> None:
        self._log(f"Minibatch[{tally.reported + 1}-{tally.minibatches}]: {tally.report()[0]}")


class Test(ModelAction):
    def __init__(self, block: Config, log: Log, workers: Workers) -> None:
        super().__init__(block, log, workers)
        self._reader = reader_block(block, "reader", randomize=False)
        self._size = block.get("minibatchSize", 40960).as_schedule()[0].as_int(1)
        self._samples = epoch_size(block.get("epochSize", 0))
        self._reports = [
            block.get(key, default).as_int(0) * self.is_verbose
            for key, default in (("numMBsToShowResult", 100), ("firstMBsToShowResult", 0))
        ]

    def measure(self, network: Network) -> Tally:
        nodes = self.listed_nodes(network, "evalNodeNames", [*network.evaluation, *network.criteria])
        measurement = Measurement(network, nodes, self._reader, self.log, self.workers)
        return measurement.run(self._size, self._samples, *self._reports)

    def run(self) -> None:
        self.measure(self.network())


def _copy(source: str, target: str) -> None:
    with open(source, "rb") as original, replacing(target) as copy:
        shutil.copyfileobj(original, copy)


class CrossValidation(Test):
    """Tests the models of several epochs."""

    def __init__(self, block: Config, log: Log, workers: Workers) -> None:
        super().__init__(block, log, workers)
        self.path, interval = block["modelPath"].as_path(), block["crossValidationInterval"]
        if len(items := interval.as_array()) != 3:
            raise interval.error("expected first:step:last")
        self._epochs = range(items[0].as_int(0), items[2].as_int(0, MAX_EPOCHS) + 1, items[1].as_int(1))
        self._pause = block.get("sleepTimeBetweenRuns", 0).as_int(0, 10**6)
        self._keeps_best = block.get("saveBestEpochPerCriterion", False).as_bool()

    def run(self) -> None:
        results: dict[str, dict[str, float]] = {}
        for epoch in self._epochs:
            path = f"{self.path}.{epoch}"
            if not os.path.isfile(path):
                self.log(f"Model {path} does not exist.")
                path = self.path
            if os.path.isfile(path) and path not in results:
                self.log(f"Model {path} --> ")
                tally = self.measure(load_network(path))
                results[path] = dict(zip(tally.names, tally.means, strict=True))
                time.sleep(self._pause)
        if not results:
            raise self.block["modelPath"].error(f"there is no model {self.path}, with or without an epoch's number")
        self.log("Best models:")
        self.log("------------")
        for name in next(iter(results.values())):
            means = {path: found[name] for path, found in results.items() if name in found}
            best = min(means, key=lambda path: (math.isnan(means[path]), means[path]))
            self.log(f"Based on {name}: Best model = {best} with min err {means[best]:.8g}")
            if self._keeps_best:
                self.workers.on_first(partial(_copy, best, path_for(self.path, "_", name)))
