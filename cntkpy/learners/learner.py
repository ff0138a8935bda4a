"""What all learners have: parameters, a rate, counts of what they have seen, and a part in the training step."""

from abc import ABCMeta
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._graph.variables import Parameter
from cntkpy._runtime.conversion import numeric_array
from cntkpy._runtime.executable import Bindings, Executable
from cntkpy.learners.schedules import IGNORE, Schedule, sized_schedule

_COUNTS = {
    "sample_count": "total_number_of_samples_seen",
    "minibatchCount": "total_number_of_minibatches_seen",
    "sweepCount": "total_number_of_sweeps_seen",
}


class Learner(metaclass=ABCMeta):  # noqa: B024
    """Updates parameters. `sgd`, `adam` and the other functions of this module make these.

    A step is `begin_minibatch`; then a run of a plan that has the learner's `update_roots` and is given its `feeds`;
    then `end_minibatch`.

    >>> learner = C.sgd([C.parameter(1)], [0.2, 0.1], epoch_size=10)
    >>> learner.update({learner.parameters[0]: [1]}, 10), learner.learning_rate()
    (True, 0.1)
    """

    ignored_minibatch_size = IGNORE
    _MINIBATCH_SIZE = "MinibatchSize"
    # The gradient of `gather` is dense in CNTK. Only plain descent gives the same numbers row by row.
    takes_lookups_by_row = False

    def __init__(self, parameters: Iterable[Parameter], lr_schedule: Any, minibatch_size: int | None = None) -> None:
        self.parameters = tuple(parameters if isinstance(parameters, Iterable) else [parameters])
        if not self.parameters or not all(isinstance(parameter, Parameter) for parameter in self.parameters):
            raise ValueError(f"a learner needs a list of parameters; got {list(self.parameters)}")
        if len(set(self.parameters)) < len(self.parameters):
            raise ValueError("a learner was given the same parameter twice")
        self.total_number_of_samples_seen = self.total_number_of_minibatches_seen = self.total_number_of_sweeps_seen = 0
        self.feeds: dict[Hashable, np.ndarray] = {}
        self._learning_rate_schedule = sized_schedule(lr_schedule, minibatch_size, None)
        self._minibatch_size = minibatch_size
        self._progress_writers: list[Any] = []
        self._reported: dict[str, float] = {}
        self._updater: Executable | None = None
        # The minibatch size for which the feeds are right; 0 if they are out of date.
        self._ready_for = 0

    @property
    def minibatch_size(self) -> int:
        """The number of samples that the schedules are meant for. Set to IGNORE, the mean gradient is used."""
        return self._minibatch_size or IGNORE

    @minibatch_size.setter
    def minibatch_size(self, size: int) -> None:
        self._learning_rate_schedule.minibatch_size = self._minibatch_size = size
        self._ready_for = 0

    def is_compatible_mode(self) -> bool:
        """Whether the rule works on the mean gradient, as in other toolkits, and not on the sum."""
        return self._minibatch_size == IGNORE

    def current_value(self, schedule: Schedule) -> float:
        """What a schedule gives after the samples and sweeps that this learner has seen."""
        return schedule.current(self.total_number_of_samples_seen, self.total_number_of_sweeps_seen)

    def learning_rate(self) -> float:
        """The schedule's current value."""
        return self.current_value(self._learning_rate_schedule)

    def reset_learning_rate(self, learning_rate: Any) -> None:
        """Follow another schedule, from its start."""
        schedule = sized_schedule(learning_rate, self._minibatch_size, None)
        position = self.total_number_of_samples_seen, self.total_number_of_sweeps_seen
        self._learning_rate_schedule, self._ready_for = schedule.starting_at(*position), 0

    def reset_smoothed_gradients(self) -> None:  # noqa: B027
        """Forget the momentum and the statistics of past gradients."""

    def add_progress_writers(self, progress_writers: Iterable[Any]) -> None:
        """Tell these writers whenever a schedule reaches a new value."""
        self._progress_writers = list(dict.fromkeys([*self._progress_writers, *progress_writers]))

    def _report(self, name: str, schedule: Schedule) -> None:
        value, size = self.current_value(schedule), schedule.minibatch_size
        if self._reported.get(name) != value:
            self._reported[name] = value
            for writer in self._progress_writers:
                writer.write(f"{name} per {f'{size} samples' if size else 'minibatch'}", value)

    def update_roots(self, gradients: Mapping[Parameter, ir.Node]) -> list[ir.Node]:
        """The IR of one update, from the summed gradients: effects, and results for `end_minibatch`."""
        raise NotImplementedError("a learner of your own is a subclass of UserLearner")

    def begin_minibatch(self, samples: int) -> bool:
        """Bring the feeds up to date, and say whether the learner takes part in this step."""
        return True

    def end_minibatch(self, samples: int, is_sweep_end: bool, results: Sequence[np.ndarray]) -> bool:
        """Count the step, and say whether training should go on."""
        self.total_number_of_samples_seen += samples
        self.total_number_of_minibatches_seen += 1
        if is_sweep_end:
            self.total_number_of_sweeps_seen += 1
            self._ready_for = 0
        return True

    def update(
        self, gradient_values: Mapping[Any, Any], training_sample_count: int, is_sweep_end: bool = False
    ) -> bool:
        """Take one step, given each parameter's gradient summed over `training_sample_count` samples.

        If the rate is 0, nothing happens and the result is False.

        >>> w = C.parameter(1, init=1)
        >>> C.sgd([w], 0.5).update({w: [4]}, 2), w.value.tolist()
        (True, [0.0])
        """
        if training_sample_count < 1:
            raise ValueError(f"update: the sample count must be positive, not {training_sample_count}")
        bindings, samples = Bindings(), int(training_sample_count)
        bindings.arrays.update({x: gradient_array(x, gradient_values.get(x)) for x in self.parameters})
        if self._updater is None:
            feeds = {parameter: ir.feed(parameter, ir.state(parameter.storage).type) for parameter in self.parameters}
            self._updater = Executable(self.update_roots(feeds))
        if not self.begin_minibatch(samples):
            return False
        bindings.arrays.update(self.feeds)
        return self.end_minibatch(samples, is_sweep_end, self._updater.run(bindings))

    def create_checkpoint(self) -> dict[str, Any]:
        """A copy of the learner's state, under the keys of CNTK's checkpoints."""
        counts = {key: getattr(self, name) for key, name in _COUNTS.items()}
        rate = self._learning_rate_schedule.serialize()
        return {"type": "Learner", "version": 3, **counts, "learnig_rate_schedule": rate}

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        """Go on from what `create_checkpoint` gave, with its learning rate."""
        if checkpoint:
            self._learning_rate_schedule = Schedule.deserialize(checkpoint["learnig_rate_schedule"])
            for key, name in _COUNTS.items():
                setattr(self, name, int(checkpoint.get(key, 0)))
            self._ready_for = 0


def gradient_array(parameter: Parameter, gradient: Any) -> np.ndarray:
    if gradient is None:
        raise ValueError(f"update: no gradient for {parameter!r}")
    gradient = gradient.asarray() if hasattr(gradient, "asarray") else gradient
    array = numeric_array(gradient.toarray() if hasattr(gradient, "toarray") else gradient, parameter.dtype)
    if array.squeeze().shape != tuple(size for size in parameter.storage.shape if size != 1):
        raise ValueError(f"update: a gradient of shape {array.shape} does not fit {parameter!r}")
    return array.reshape(parameter.shape)
