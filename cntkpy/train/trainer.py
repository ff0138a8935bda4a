"""Trains a model one minibatch at a time."""

import os
from collections.abc import Mapping, Sequence
from enum import IntEnum
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from cntkpy import _ir as ir
from cntkpy._core.devices import DeviceDescriptor, on_device
from cntkpy._core.executor import Plan
from cntkpy._formats import dictionary
from cntkpy._graph.accumulators import Accumulators
from cntkpy._graph.axis import Axis
from cntkpy._graph.function import Function, combine, variables_in
from cntkpy._graph.lowering import Lowering
from cntkpy._graph.runner import Runner, Variant, present
from cntkpy._graph.variables import Variable
from cntkpy._graph.walk import DELAYS
from cntkpy._runtime.executable import Bindings, output_node
from cntkpy._runtime.values import Value
from cntkpy.eval.evaluator import Evaluator, as_function, counted_rows, counted_variable, listed
from cntkpy.io.minibatch import MinibatchData
from cntkpy.learners import Learner
from cntkpy.ops import reduce_sum
from cntkpy.train import checkpoints
from cntkpy.train.distributed import DistributedLearner, local_state
from cntkpy.train.teamwork import team_of

__all__ = ["DataUnit", "Trainer"]

_SEEN = [attrgetter(f"total_number_of_{units}_seen") for units in ("sweeps", "samples", "minibatches")]
_LENGTH_ONE = np.int64(1).tobytes()


class DataUnit(IntEnum):
    """What a frequency counts.

    >>> C.CheckpointConfig("model", frequency=(2, C.DataUnit.sweep)).frequency
    (2, <DataUnit.sweep: 0>)
    """

    sweep = 0
    sample = 1
    minibatch = 2


class _Layout(NamedTuple):
    """Of a step's plan: the rows that count as samples, and which of its results each learner gets."""

    rows: ir.Rows | None
    shares: list[tuple[Learner, slice]]


class Step(NamedTuple):
    """A minibatch that is bound to its plan, for which the learners are ready."""

    runner: Runner
    variant: Variant
    bindings: Bindings
    samples: int


class _Shortcut(NamedTuple):
    """A step that takes the user's arrays as they are."""

    plan: Plan
    keys: list[Any]
    learners_feeds: dict[Any, np.ndarray]
    counted: Variable
    shares: list[tuple[Learner, slice]]
    order: ir.Index | None  # Inputs that have a sequence axis take only a reader's samples, and need their order.


def _plain_rows(batch: Any, takes_arrays: bool) -> Any:
    """A reader's samples as an array, if each is a sequence of its own."""
    if type(batch) is not MinibatchData or type(value := batch.data) is not Value:
        return batch if takes_arrays else None
    samples = value.samples
    lengths = samples.lengths
    return samples.rows if lengths is None or lengths.tobytes() == _LENGTH_ONE * len(lengths) else None


def _ends_sweep(arguments: Any) -> bool:
    for batch in arguments.values() if type(arguments) is dict or isinstance(arguments, Mapping) else [arguments]:
        if getattr(batch, "sweep_end", False):
            return True
    return False


class Trainer(Evaluator):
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

    # A subclass may have these summed too. `_sums` then starts with the loss, the metric and them.
    _further_metrics: Sequence[Function] = ()

    def __init__(self, model: Any, criterion: Any, parameter_learners: Any, progress_writers: Any = None) -> None:
        has_several = isinstance(criterion, Function) and len(criterion.outputs) > 1
        criteria = list(criterion.outputs) if has_several else listed(criterion)
        if len(criteria) not in (1, 2) or criteria[0] is None:
            raise ValueError(f"the criterion must be a loss, or a loss and a metric; got {len(criteria)} items")
        super().__init__(criteria[1] if len(criteria) > 1 else None, progress_writers)
        self.model, self.loss_function = None if model is None else as_function(model), as_function(criteria[0])
        summed = self.loss_function, self.evaluation_function, *self._further_metrics
        self._criteria = [x.output for x in summed if x is not None]
        self.accumulators = Accumulators(self._criteria)
        self.parameter_learners: tuple[Learner, ...] = tuple(listed(parameter_learners))
        if not self.parameter_learners or not all(isinstance(x, Learner) for x in self.parameter_learners):
            raise ValueError(f"a Trainer needs one or more learners; got {parameter_learners!r}")
        parameters = [parameter for learner in self.parameter_learners for parameter in learner.parameters]
        if len(set(parameters)) < len(parameters):
            raise ValueError("two learners have the same parameter")
        if foreign := set(parameters).difference(combine([*listed(self.model), *self._criteria]).parameters):
            raise ValueError(f"these parameters of the learners are in neither the model nor the criterion: {foreign}")
        self._runners: dict[tuple[Any, ...], Runner] = {}
        self._main_runner = self._runner((), self.parameter_learners)
        self._shortcut: _Shortcut | None = None
        self._carried: dict[Variable, np.ndarray] = {}
        self._sums: Sequence[np.ndarray] = ()
        self.previous_minibatch_sample_count = 0
        for learner in self.parameter_learners:
            learner.add_progress_writers(self._writers)
        self._team = team_of(self)

    def print_node_timing(self) -> None:
        """As `Function.print_node_timing`, for the loss and the metric."""
        combine(self._criteria).print_node_timing()

    def _runner(self, outputs: tuple[Variable, ...], learners: tuple[Learner, ...]) -> Runner:
        criteria = self._criteria

        def build(lowering: Lowering) -> tuple[list[ir.Node], _Layout]:
            roots = [*(ir.sum_all(lowering[x]) for x in criteria), *(output_node(lowering[x]) for x in outputs)]
            parameters = [parameter for learner in learners for parameter in learner.parameters]
            gradients = {x: ir.filled(0, ir.state(x.storage).type) for x in parameters}
            used, seed = [x for x in parameters if x in lowering.nodes], ir.filled(1, lowering[criteria[0]].type)
            gradients.update(zip(used, lowering.gradients({criteria[0]: seed}, used), strict=True))
            shares, start = [], len(roots)
            for learner in learners:
                roots += learner.update_roots(gradients)
                stop = sum(not root.op.is_effect for root in roots)
                shares.append((learner, slice(start, stop)))
                start = stop
            return roots, _Layout(counted_rows(lowering, criteria[0]), shares)

        if (outputs, learners) not in self._runners:
            self._runners[outputs, learners] = Runner([*criteria, *outputs], build, is_training=True)
        return self._runners[outputs, learners]

    def train_minibatch(
        self,
        arguments: Any,
        outputs: Any = None,
        device: DeviceDescriptor | None = None,
        is_sweep_end: bool | None = None,
    ) -> Any:
        """Take one step and return True; or False if the minibatch is empty or every learning rate is 0.

        `arguments` are as for `Function.eval`. With `outputs`, a dictionary of their values before the step follows.
        With distributed learners, each worker gives its share, and the minibatch is empty only if all shares are.
        """
        if device is not None:
            return on_device(device, Trainer.train_minibatch, self, arguments, outputs, None, is_sweep_end)
        if self._shortcut is not None and outputs is None and type(arguments) is dict:
            plan, keys, learners_feeds, counted, shares, order = self._shortcut
            arrays, first, ends_sweep = arguments, arguments.get(counted), False
            if order or type(first) is MinibatchData:
                arrays = {key: _plain_rows(batch, not order) for key, batch in arguments.items()}
                first, ends_sweep = arrays.get(counted), _ends_sweep(arguments)
            if type(first) is np.ndarray and first.ndim and (samples := len(first)):
                if order:
                    arrays[order] = np.arange(samples)
                for learner, _ in shares:
                    if not learner.begin_minibatch(samples):
                        break
                else:
                    if results := plan.run_by_key(keys, arrays | learners_feeds):
                        ends_sweep = ends_sweep if is_sweep_end is None else is_sweep_end
                        return self._finish(samples, ends_sweep, results, shares)
        return self._step(arguments, variables_in(outputs) if outputs else (), is_sweep_end)

    def _step(self, arguments: Any, wanted: tuple[Variable, ...], is_sweep_end: bool | None) -> Any:
        is_sweep_end = _ends_sweep(arguments) if is_sweep_end is None else is_sweep_end
        if self._team and self._team.is_parallel:
            is_updated, values = self._team.step(arguments, wanted, is_sweep_end)
        elif type(arguments) is dict and not arguments and self._runner(wanted, self.parameter_learners).inputs:
            is_updated, values, self.previous_minibatch_sample_count = False, {}, 0
        else:
            step = self._prepared(arguments, wanted, self.parameter_learners)
            results = self._run(step)
            if step.runner is self._main_runner and not self._sums and not self._team:
                self._shortcut = self._shortcut_for(step.runner, step.variant)
            is_updated = self._finish(step.samples, is_sweep_end, results, step.variant.detail.shares)
            values = self._outputs(step, wanted, results) if wanted else {}
        return (is_updated, values) if wanted else is_updated

    def _prepared(self, arguments: Any, wanted: tuple[Variable, ...], learners: tuple[Learner, ...]) -> Step:
        runner = self._runner(wanted, learners)
        runner.carried = self._carried
        variant, bindings = runner.bind(arguments)
        samples = bindings.counts[variant.detail.rows]
        active = [learner for learner in learners if samples and learner.begin_minibatch(samples)]
        if len(active) < len(learners):
            runner = self._runner(wanted, tuple(active))
            runner.carried = self._carried
            variant, bindings = runner.bind(arguments)
        for learner in active:
            bindings.arrays.update(learner.feeds)
        return Step(runner, variant, bindings, samples)

    def _run(self, step: Step) -> list[np.ndarray]:
        results = step.runner.run(step.variant, step.bindings)
        self._carried = step.runner.carried
        return results

    def _outputs(self, step: Step, wanted: tuple[Variable, ...], results: list[np.ndarray]) -> dict[Variable, Any]:
        first = len(self._criteria)
        values = zip(wanted, step.variant.types[first:], results[first:], strict=False)
        return {variable: present(variable, type, array, step.bindings) for variable, type, array in values}

    def _shortcut_for(self, runner: Runner, variant: Variant) -> _Shortcut | None:
        feeds = {key: array for learner in self.parameter_learners for key, array in learner.feeds.items()}
        executable, (rows, shares) = variant.executable, variant.detail
        if rows is None or runner.open_inputs or variant.steps or set(runner.inputs.values()) != {rows}:
            return None
        order = ir.Index(rows, "pack", ()) if ir.is_sequence(rows) else None
        if set(executable.feeds) - {*feeds, order} != runner.inputs.keys():
            return None
        return _Shortcut(executable.plan, executable.feeds, feeds, next(iter(runner.inputs)), shares, order)

    def _finish(
        self, samples: int, is_sweep_end: bool, results: list[np.ndarray], shares: list[tuple[Learner, slice]]
    ) -> bool:
        is_updated = not samples
        for learner, share in shares:
            is_updated |= learner.end_minibatch(samples, is_sweep_end, results[share])
        self._record(samples, results)
        return is_updated

    def _record(self, samples: int, sums: list[np.ndarray]) -> None:
        self._sums, self.previous_minibatch_sample_count = sums, samples
        for writer in self._writers:
            metric = sums[1].item() if len(self._criteria) > 1 else 0.0
            writer.update_training(samples, sums[0].item(), metric, self.is_cumulative)

    def _previous_average(self, criterion: int) -> float:
        if not self.previous_minibatch_sample_count:
            raise RuntimeError("no minibatch has been trained on yet, or the last one was empty")
        samples = 1 if criterion and self.is_cumulative else self.previous_minibatch_sample_count
        return self._sums[criterion].item() / samples

    @property
    def previous_minibatch_loss_average(self) -> float:
        """The mean loss of the last minibatch, before its update."""
        return self._previous_average(0)

    @property
    def previous_minibatch_evaluation_average(self) -> float:
        """The summed metric of the last minibatch, before its update, over the number of the loss's samples."""
        if self.evaluation_function is None:
            raise ValueError("this Trainer was given no metric")
        return self._previous_average(1)

    @property
    def total_number_of_samples_seen(self) -> int:
        """By the learner that has seen most; one whose rate is 0 sees none."""
        return max(map(_SEEN[DataUnit.sample], self.parameter_learners))

    def total_number_of_units_seen(self, unit: DataUnit = DataUnit.sample) -> int:
        """The samples, minibatches or sweeps that have been learned from."""
        return max(map(_SEEN[unit], self.parameter_learners))

    def summarize_training_progress(self) -> None:
        """Have the progress writers close an epoch, and reset the epoch accumulators."""
        self.accumulators.reset()
        for writer in self._writers:
            writer.summarize_training()

    def _saved_function(self) -> Function:
        """The outputs of a checkpoint's model, which CNTK needs in just this order to restore it."""
        outputs = list(self.model.outputs) if self.model else []
        for criterion, name in zip(self._criteria, ("aggregateLoss", "aggregateEvalMetric"), strict=False):
            outputs.append(criterion)
            if criterion.dynamic_axes:
                outputs.append(reduce_sum(criterion, Axis.all_axes(), name=name).output)
            elif (counted := counted_variable(criterion)) not in (outputs if name == "aggregateLoss" else [criterion]):
                outputs.append(counted)
        return combine(outputs)

    def _delays(self) -> list[Variable]:
        return [x for x in self._main_runner.flow.order if x.call and x.call.operation.name in DELAYS]

    def save_checkpoint(
        self, filename: str | os.PathLike[str], external_state: Mapping[str, Any] | None = None
    ) -> None:
        """Write the model to `filename`, and the learners' state with your own to `filename` + ".ckp".

        If the save fails or is cut off, the previous checkpoint of that name stays usable. With distributed
        learners, all workers call this, and worker 0 writes.

        >>> x, w = C.input_variable(1), C.parameter(1)
        >>> trainer = C.Trainer(None, x * w, C.sgd([w], 1))
        >>> trainer.save_checkpoint("run", {"epoch": 3})
        >>> _ = trainer.train_minibatch([[5]])
        >>> trainer.restore_from_checkpoint("run"), w.value.tolist()
        ({'epoch': 3}, [0.0])
        """
        (self._team.save if self._team else self._save)(os.fspath(filename), external_state or {})

    def _carried_state(self) -> dict[str, np.ndarray]:
        return {str(i): self._carried[x] for i, x in enumerate(self._delays()) if x in self._carried}

    def _save(self, path: str, external: Mapping[str, Any], of_workers: Mapping[str, Any] | None = None) -> None:
        state = {
            "Version": 1,
            "Learners": [learner.create_checkpoint() for learner in self.parameter_learners],
            "ExternalState": dict(external),
            "DistributedState": {},
            "CarriedState": self._carried_state(),
            **(of_workers or {}),
        }
        checkpoints.save(path, self._saved_function(), state)

    def restore_from_checkpoint(self, filename: str | os.PathLike[str]) -> dict[str, Any]:
        """Go back to a checkpoint of a trainer like this one, and return its external state.

        If it does not fit, or cannot be read, nothing changes. Each worker gets its own external state if they are as
        many as saved it, and otherwise that of worker 0.
        """
        return (self._team.restore if self._team else self._restore)(os.fspath(filename))

    def _restore(self, path: str) -> dict[str, Any]:
        model_file, state_file = checkpoints.files_of(path)
        state, learners = dictionary.load(state_file), self.parameter_learners
        before = [learner.create_checkpoint() for learner in learners]
        try:
            with checkpoints.blaming(state_file):
                state = self._team.own_state(state) if self._team else state
                if len(state["Learners"]) != len(learners):
                    raise ValueError(f"it has {len(state['Learners'])} learners, and this trainer {len(learners)}")
                external, arrays = checkpoints.plain(dict(state["ExternalState"])), dict(state.get("CarriedState", {}))
                carried = {
                    x: np.array(arrays[str(i)], x.dtype) for i, x in enumerate(self._delays()) if str(i) in arrays
                }
                for learner, saved in zip(learners, state["Learners"], strict=True):
                    own = saved if isinstance(learner, DistributedLearner) else local_state(saved)
                    learner.restore_from_checkpoint(checkpoints.plain(own))
            with checkpoints.blaming(model_file):
                self._saved_function().restore(model_file)
        except BaseException:
            for learner, saved in zip(learners, before, strict=True):
                learner.restore_from_checkpoint(saved)
            raise
        self._carried = carried
        if self._team:
            self._team.go_on_from(state)
        return external
