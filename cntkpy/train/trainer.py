"""Trains a model one minibatch at a time."""

from collections.abc import Mapping
from typing import Any

from cntkpy import _ir as ir
from cntkpy._core.devices import DeviceDescriptor, resolve_device
from cntkpy._graph.function import Function, combine, variables_in
from cntkpy._graph.lowering import Lowering
from cntkpy._graph.runner import Runner, present
from cntkpy._graph.variables import Variable
from cntkpy._runtime.executable import output_node
from cntkpy.learners import Learner
from cntkpy.logging.progress_writer import ProgressWriter


def _listed(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, list | tuple) else [items]


def _ends_sweep(arguments: Any) -> bool:
    batches = arguments.values() if isinstance(arguments, Mapping) else [arguments]
    return any(getattr(batch, "end_of_sweep", False) for batch in batches)


class Trainer:
    """Runs the forward pass, the backward pass and the learners as one plan.

    `criterion` is a loss, a pair of a loss and a metric, or a function with those outputs. The sum of the loss over
    the minibatch is minimised. Parameters that no learner has stay as they are.

    >>> x, w = C.input_variable(1), C.parameter(1, init=3)
    >>> trainer = C.Trainer(None, C.squared_error(x, w), C.sgd([w], 0.5))
    >>> trainer.train_minibatch({x: [[0], [2]]})
    True
    >>> trainer.previous_minibatch_loss_average, w.value.tolist()
    (5.0, [1.0])
    """

    def __init__(self, model: Any, criterion: Any, parameter_learners: Any, progress_writers: Any = None) -> None:
        criteria = _listed(criterion)
        if len(criteria) == 1 and isinstance(criterion, Function) and len(criterion.outputs) > 1:
            criteria = list(criterion.outputs)
        if len(criteria) not in (1, 2) or criteria[0] is None:
            raise ValueError(f"the criterion must be a loss, or a loss and a metric; got {len(criteria)} items")
        functions = [x if x is None or isinstance(x, Function) else combine([x]) for x in (model, *criteria, None)]
        self.model, loss, self.evaluation_function = functions[:3]
        assert loss is not None
        self.loss_function = loss
        self._criteria = [function.output for function in functions[1:3] if function is not None]
        self.parameter_learners: list[Learner] = _listed(parameter_learners)
        self._writers: list[ProgressWriter] = _listed(progress_writers)
        if not self.parameter_learners or not all(isinstance(x, Learner) for x in self.parameter_learners):
            raise ValueError(f"a Trainer needs one or more learners; got {parameter_learners!r}")
        self._parameters = [parameter for learner in self.parameter_learners for parameter in learner.parameters]
        if len(set(self._parameters)) < len(self._parameters):
            raise ValueError("two learners have the same parameter")
        if unused := set(self._parameters).difference(loss.parameters):
            raise ValueError(f"the loss does not depend on these parameters of the learners: {unused}")
        self._runners: dict[tuple[Variable, ...], Runner] = {(): self._training_runner(())}
        self._tester: Runner | None = None
        self._logged: dict[object, float] = {}
        self._carried: dict[Variable, Any] = {}
        self._sums: list[Any] = [0.0, 0.0]
        self._metric_samples = self.previous_minibatch_sample_count = self.total_number_of_samples_seen = 0

    def _training_runner(self, outputs: tuple[Variable, ...]) -> Runner:
        def build(lowering: Lowering) -> tuple[list[ir.Node], list[ir.Rows | None]]:
            criteria = [lowering[criterion] for criterion in self._criteria]
            results = [*map(ir.sum_all, criteria), *(output_node(lowering[output]) for output in outputs)]
            seeds = {self._criteria[0]: ir.filled(1, criteria[0].type)}
            gradients = dict(zip(self._parameters, lowering.gradients(seeds, self._parameters), strict=True))
            effects = [effect for learner in self.parameter_learners for effect in learner.effects(gradients)]
            return results + effects, [criterion.rows for criterion in criteria]

        return Runner([*self._criteria, *outputs], build, is_training=True)

    def train_minibatch(
        self,
        arguments: Any,
        outputs: Any = None,
        device: DeviceDescriptor | None = None,
        is_sweep_end: bool | None = None,
    ) -> Any:
        """Take one step, and return True; or False for the empty minibatch of a reader that has ended.

        `arguments` are as for `Function.eval`. With `outputs`, a dictionary of their values before the step follows.
        """
        if device is not None:
            resolve_device(device)
        wanted = variables_in(outputs) if outputs else ()
        runner = self._runners.get(wanted) or self._runners.setdefault(wanted, self._training_runner(wanted))
        if type(arguments) is dict and not arguments and runner.inputs:
            return (False, {}) if wanted else False
        runner.carried = self._carried
        variant, bindings = runner.bind(arguments)
        samples = bindings.counts[variant.detail[0]]
        if self._writers:
            self._log_schedules()
        for learner in self.parameter_learners:
            learner.bind_settings(bindings, samples)
        results = runner.run(variant, bindings)
        self._carried, self._sums = runner.carried, results
        if is_sweep_end is None:
            is_sweep_end = _ends_sweep(arguments)
        for learner in self.parameter_learners:
            learner.count_minibatch(samples, is_sweep_end)
        self.previous_minibatch_sample_count, self._metric_samples = samples, bindings.counts[variant.detail[-1]]
        self.total_number_of_samples_seen += samples
        for writer in self._writers:
            metric = self.previous_minibatch_evaluation_average if self.evaluation_function else 0.0
            writer.update_training(samples, float(results[0]), metric * samples)
        if not wanted:
            return True
        first = len(self._criteria)
        values = zip(wanted, variant.types[first:], results[first:], strict=True)
        return True, {variable: present(variable, type, array, bindings) for variable, type, array in values}

    def _log_schedules(self) -> None:
        for learner in self.parameter_learners:
            for name, size, value in learner.logged_values():
                if self._logged.get((learner, name)) != value:
                    self._logged[learner, name] = value
                    for writer in self._writers:
                        writer.write(f"{name} per {f'{size} samples' if size else 'minibatch'}", value)

    @property
    def previous_minibatch_loss_average(self) -> float:
        """The mean loss of the last minibatch, before its update."""
        if not self.previous_minibatch_sample_count:
            raise RuntimeError("no minibatch has been trained on yet")
        return float(self._sums[0]) / self.previous_minibatch_sample_count

    @property
    def previous_minibatch_evaluation_average(self) -> float:
        """The mean metric of the last minibatch, before its update."""
        if self.evaluation_function is None or not self._metric_samples:
            raise RuntimeError("the Trainer has no metric, or no minibatch has been trained on yet")
        return float(self._sums[1]) / self._metric_samples

    def test_minibatch(self, arguments: Any, device: DeviceDescriptor | None = None) -> float:
        """The mean metric of a minibatch. Nothing is learned."""
        resolve_device(device)
        if self.evaluation_function is None:
            raise ValueError("test_minibatch needs a Trainer that was given a metric")
        metric = self._criteria[1]
        self._tester = self._tester or Runner(
            [metric], lambda ir_of: ([ir.sum_all(ir_of[metric])], ir_of[metric].rows), is_training=False
        )
        variant, bindings = self._tester.bind(arguments)
        total, samples = float(self._tester.run(variant, bindings)[0]), bindings.counts[variant.detail]
        for writer in self._writers:
            writer.update_test(samples, total)
        return total / samples

    def summarize_training_progress(self) -> None:
        """Have the progress writers close an epoch."""
        for writer in self._writers:
            writer.summarize_training()

    def summarize_test_progress(self) -> None:
        """Have the progress writers close a test run."""
        for writer in self._writers:
            writer.summarize_test()
