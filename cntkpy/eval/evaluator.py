"""Measures a metric one minibatch at a time."""

from functools import cached_property, partial
from typing import Any

from cntkpy import _ir as ir
from cntkpy._core.devices import DeviceDescriptor, on_device
from cntkpy._graph.accumulators import Accumulators
from cntkpy._graph.function import Function, combine
from cntkpy._graph.lowering import Lowering
from cntkpy._graph.runner import Runner
from cntkpy._graph.variables import Variable
from cntkpy._mpi import world
from cntkpy.eval.figures import Figures, is_empty
from cntkpy.logging.progress_writer import ProgressWriter


def listed(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, list | tuple) else [items]


def as_function(item: Any) -> Function:
    return item if isinstance(item, Function) else combine([item], name=getattr(item, "name", ""))


def counted_variable(criterion: Variable) -> Variable:
    """The variable whose samples a criterion is averaged over: itself, or the first beneath it with a dynamic axis."""
    pending, seen = [criterion], set()
    while pending:
        variable = pending.pop()
        if variable.dynamic_axes:
            return variable
        if variable.call is not None and variable.call not in seen:
            seen.add(variable.call)
            pending += reversed(variable.call.operands)
    return criterion


def counted_rows(lowering: Lowering, criterion: Variable) -> ir.Rows | None:
    return lowering.nodes.get(counted_variable(criterion), lowering[criterion]).rows


class Evaluator:
    """Averages a metric over minibatches, and tells progress writers.

    >>> x = C.input_variable(1)
    >>> C.eval.Evaluator(x * x).test_minibatch({x: [[1], [3]]})
    5.0
    """

    def __init__(self, eval_function: Any, progress_writers: Any = None) -> None:
        self.evaluation_function = None if eval_function is None else as_function(eval_function)
        self._writers: list[ProgressWriter] = list(dict.fromkeys(listed(progress_writers)))
        if wrong := [writer for writer in self._writers if not isinstance(writer, ProgressWriter)]:
            raise TypeError(f"expected progress writers, got {wrong[0]!r}")
        self._tester: Runner | None = None
        metrics = self.evaluation_function.outputs if self.evaluation_function else ()
        self.accumulators = Accumulators(metrics)
        # Such a metric gives its value for the whole epoch so far, which is not to be averaged again.
        self.is_cumulative = bool(self.accumulators) and not metrics[0].dynamic_axes

    def progress_writers(self) -> list[ProgressWriter]:
        """The writers that get its results."""
        return list(self._writers)

    def print_node_timing(self) -> None:
        """As `Function.print_node_timing`."""
        if self.evaluation_function:
            self.evaluation_function.print_node_timing()

    @cached_property
    def _figures(self) -> Figures:
        return Figures(self.evaluation_function.outputs if self.evaluation_function else (), is_training=False)

    def measure(self, arguments: Any, distributed: bool = False) -> tuple[float, int]:
        """The summed metric of a minibatch, or the value of a cumulative one, and the number of samples."""
        if self.evaluation_function is None:
            raise ValueError("testing needs a metric, and none was given")
        if self._tester is None:
            metric = self.evaluation_function.output
            self._tester = Runner([metric], lambda x: ([ir.sum_all(x[metric])], counted_rows(x, metric)), False)
        total, samples, is_shared = 0.0, 0, distributed and world().size > 1
        is_blank = is_empty(arguments) if is_shared else type(arguments) is dict and not arguments
        is_idle = is_blank and self._tester.inputs
        if is_shared:
            self._figures.start()
        if not is_idle:
            variant, bindings = self._tester.bind(arguments)
            total, samples = float(self._tester.run(variant, bindings)[0]), bindings.counts[variant.detail]
        if is_shared:
            [total], samples = self._figures.add_up(partial(world().pool, "test_minibatch"), [total], samples)
        if not samples and (is_idle or is_shared):
            return 0.0, 0
        for writer in self._writers:
            writer.update_test(samples, total, self.is_cumulative)
        return total, samples

    def test_minibatch(
        self, arguments: Any, device: DeviceDescriptor | None = None, distributed: bool = False
    ) -> float:
        """The mean metric of a minibatch; 0 for the empty one of a reader that has ended. Nothing is learned.

        With `distributed`, each worker gives its share, and all get the mean over all their samples.
        """
        if device is not None:
            return on_device(device, Evaluator.test_minibatch, self, arguments, None, distributed)
        total, samples = self.measure(arguments, distributed)
        return total if self.is_cumulative else total / (samples or 1)

    def summarize_test_progress(self) -> None:
        """Have the progress writers close a test run, and reset the metric's epoch accumulators."""
        self.accumulators.reset()
        for writer in self._writers:
            writer.summarize_test()
