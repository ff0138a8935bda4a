"""Constants that are computed over the data before training: NDL's `Mean` and `InvStdDev`."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from cntkpy import _ir as ir
from cntkpy._graph.initial_values import Initializer
from cntkpy._graph.lowering import Lowering
from cntkpy._graph.runner import Runner
from cntkpy._graph.variables import Constant, Variable
from cntkpy._graph.walk import flow_of

LEAST_VARIANCE = 1e-10  # CNTK's floor


class Statistic(NamedTuple):
    operand: Variable
    is_mean: bool  # or else the inverse standard deviation


class _Uncomputed(Initializer):
    """Stands for the value until there is one. `kind` is the node's name."""

    def fill(self, array: np.ndarray) -> None:
        raise ValueError(f"{self.kind!r} is a statistic of the data: call the network's precompute, or set its value")


def uncomputed(operand: Variable, dtype: Any, name: str) -> Constant:
    return Constant(_Uncomputed(name, 0, seed=0), operand.shape, dtype, name=name)


def _moments(x: ir.Node) -> list[ir.Node]:
    """A minibatch's count, mean, and sum of squared deviations."""
    x = ir.cast(ir.dense(x), np.float64)
    count = ir.sum_all(ir.filled(1, x.type._replace(shape=())))
    mean = ir.reduce(x, (), over_rows=True) / count
    return [count, mean, ir.reduce(ir.scalar.sqr_of_difference(x, mean), (), over_rows=True)]


def _minibatches(data: Any, input_map: Mapping[Any, Any] | None, size: int, runner: Runner) -> Iterator[Any]:
    if not hasattr(data, "next_minibatch"):
        yield from data if isinstance(data, list | tuple) and all(isinstance(x, Mapping) for x in data) else [data]
        return
    if input_map is None:
        streams = {stream.m_name.casefold(): stream for stream in data.stream_infos()}
        if missing := [x.name for x in runner.inputs if x.name.casefold() not in streams]:
            raise ValueError(f"precompute: the source has no streams named {missing}; give an input_map")
        input_map = {x: streams[x.name.casefold()] for x in runner.inputs}
    with data._in_first_sweep():
        while minibatch := data.get_next_minibatch(size):
            yield {key: minibatch[stream] for key, stream in input_map.items()}
            if any(batch.end_of_sweep for batch in minibatch.values()):
                break


def _compute(statistics: Mapping[Constant, Statistic], data: Any, input_map: Any, size: int) -> None:
    operands = list(dict.fromkeys(statistic.operand for statistic in statistics.values()))

    def build(lowering: Lowering) -> tuple[list[ir.Node], None]:
        return [node for operand in operands for node in _moments(lowering[operand])], None

    runner = Runner(operands, build, is_training=False)
    totals: dict[Variable, Any] = dict.fromkeys(operands, (0.0, 0.0, 0.0))
    for minibatch in _minibatches(data, input_map, size, runner):
        results = iter(runner.run(*runner.bind(minibatch)))
        for operand, count, mean, squares in zip(operands, results, results, results, strict=False):
            # Chan's rule for joining two sets, which is exact however far the mean lies from 0.
            old_count, old_mean, old_squares = totals[operand]
            share, shift = count / (old_count + count), mean - old_mean
            totals[operand] = (
                old_count + count,
                old_mean + share * shift,
                old_squares + squares + share * old_count * shift**2,
            )
    for constant, (operand, is_mean) in statistics.items():
        count, mean, squares = totals[operand]
        if not count:
            raise ValueError("precompute: there is no data")
        constant.value = mean if is_mean else np.maximum(squares / count, LEAST_VARIANCE) ** -0.5


def precompute(statistics: Mapping[Constant, Statistic], data: Any, input_map: Any, minibatch_size: int) -> None:
    """One pass over the data, and one more for each level of statistics of what other statistics normalise."""
    if isinstance(data, Iterator):
        data = list(data)
    needs = {x: set(flow_of([statistic.operand]).order) & statistics.keys() for x, statistic in statistics.items()}
    while needs:
        ready = {x: statistics[x] for x, needed in needs.items() if not needed}
        if not ready:
            raise ValueError(f"precompute: {next(iter(needs)).name!r} is a statistic of data that depends on it")
        _compute(ready, data, input_map, minibatch_size)
        needs = {x: needed - ready.keys() for x, needed in needs.items() if x not in ready}
