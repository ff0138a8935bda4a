"""The training loop and the test loop."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cntkpy._core.devices import DeviceDescriptor, on_device
from cntkpy._mpi import ALONE, Group
from cntkpy.debugging.profiler import enable_profiler
from cntkpy.eval.evaluator import Evaluator
from cntkpy.train import checkpoints
from cntkpy.train.configs import (
    CheckpointConfig,
    CrossValidationConfig,
    Feeder,
    Frequency,
    TestConfig,
    as_frequency,
    minibatch_size_schedule,
    source_of,
)
from cntkpy.train.trainer import DataUnit, Trainer

__all__ = [
    "CheckpointConfig",
    "CrossValidationConfig",
    "DataUnit",
    "TestConfig",
    "TrainingSession",
    "minibatch_size_schedule",
    "training_session",
]

_SOURCE_KEY = "TrainingMinibatchSource"


def run_test(
    evaluator: Evaluator, feeder: Feeder, group: Group, max_samples: int | None = None
) -> tuple[float, int, int]:
    """Measure until the source ends, and write a summary. Gives the mean metric, the samples and the minibatches."""
    total, samples, minibatches, limit = 0.0, 0, 0, sys.maxsize if max_samples is None else int(max_samples)
    with evaluator.accumulators.set_aside():
        while (minibatch := feeder.next(min(int(feeder.sizes[samples]), limit - samples), group)) is not None:
            metric, count = evaluator.measure(minibatch, distributed=group.size > 1)
            samples, minibatches = samples + count, minibatches + 1
            total = metric * samples if evaluator.is_cumulative else total + metric
        evaluator.summarize_test_progress()
    return total / (samples or 1), samples, minibatches


@dataclass
class _Periodic:
    """Something that is done whenever a count passes a multiple of the period, and once more for what is left."""

    period: int
    unit: DataUnit
    act: Callable[[int], Any]  # takes the number of the period that has ended
    done_at: int = 0

    def run(self, count: int) -> Any:
        index, self.done_at = self.done_at // self.period, count
        return self.act(index)


class TrainingSession:
    """The training loop; `training_session` describes its arguments. Subclasses may override the `on_` methods."""

    def __init__(
        self,
        trainer: Trainer,
        mb_source: Any,
        mb_size: Any,
        model_inputs_to_streams: Mapping[Any, Any] | None,
        max_samples: int | None,
        progress_frequency: Frequency,
        checkpoint_config: CheckpointConfig | None,
        cv_config: CrossValidationConfig | None,
        test_config: TestConfig | None,
    ) -> None:
        if trainer is None or mb_source is None:
            raise ValueError("a training session needs a trainer and a minibatch source")
        source, streams = source_of(mb_source, model_inputs_to_streams, trainer.loss_function, repeats=True)
        self._trainer, self._feeder = trainer, Feeder(source, streams, mb_size)
        self._team, self._group = trainer._team, trainer._team.group if trainer._team else ALONE
        self._max_samples = sys.maxsize if max_samples is None else int(max_samples)
        self._saving, self._validation = (
            checkpoint_config or CheckpointConfig(None),
            cv_config or CrossValidationConfig(),
        )
        self._validation_feeder = self._validation.data.feeder(streams)
        self._test_feeder = test_config.feeder(streams) if test_config else None
        for role, feeder, limit in (
            ("Train", self._feeder, max_samples),
            ("Cross validation", self._validation_feeder, self._validation.max_samples),
            ("Test", self._test_feeder, None),
        ):
            if feeder and limit is None:
                feeder.require_end(role)
        if (self._validation_feeder or self._test_feeder) and trainer.evaluation_function is None:
            raise ValueError("cross-validation and testing need a Trainer that has a metric")
        periodic = [
            _Periodic(*self._saving.frequency, self._save),
            _Periodic(*as_frequency(progress_frequency), self._summarize),
            _Periodic(*self._validation.frequency, self._validate),
        ]
        self._periodic = [each for each in periodic if each.period]
        self._saved_at = -1

    def train(self, device: DeviceDescriptor | None = None) -> None:
        """Train until the data ends, `max_samples` is reached, every learning rate is 0 or a callback says stop."""
        if device is not None:
            return on_device(device, TrainingSession.train, self)
        trainer, saving, group = self._trainer, self._saving, self._group
        if saving.filename and (latest := group.on_main("the start of a session", self._checkpoint_to_resume)):
            self.restore_from_checkpoint(latest)
        for each in self._periodic:
            each.done_at = trainer.total_number_of_units_seen(each.unit)
        start = trainer.total_number_of_samples_seen
        trainer.accumulators.reset()
        self._loop()
        self._unite()
        if trainer.total_number_of_samples_seen != start:
            for each in self._periodic:
                if (count := trainer.total_number_of_units_seen(each.unit)) != each.done_at:
                    each.run(count)
        if saving.frequency[0] and not group.on_main("the end of a session", lambda: self._is_saved(start)):
            self._write_checkpoint(saving.filename)
        if self._test_feeder:
            run_test(trainer, self._test_feeder, group)

    def _checkpoint_to_resume(self) -> str | None:
        Path(self._saving.filename).parent.mkdir(parents=True, exist_ok=True)
        if latest := _latest_checkpoint(self._saving.filename) if self._saving.restore else None:
            print(f"Restoring training session from the checkpoint '{latest}'", file=sys.stderr)
        return latest

    def _is_saved(self, start: int) -> bool:
        is_unchanged = self._trainer.total_number_of_samples_seen in (start, self._saved_at)
        return is_unchanged and checkpoints.exists(self._saving.filename)

    def _unite(self) -> None:
        if self._team:
            self._team.unite("a pause in training")

    def _next_minibatch(self, room: int) -> dict[Any, Any] | None:
        """During a warm start, each worker reads all of it."""
        if self._team and self._team.is_parallel:
            return self._feeder.next(min(self.get_minibatch_size() * self._team.size_factor, room), self._group)
        return self._feeder.next(min(self.get_minibatch_size(), room))

    def _loop(self) -> None:
        trainer, goes_on = self._trainer, True
        by_samples = [each for each in self._periodic if each.unit is DataUnit.sample]
        samples, due = trainer.total_number_of_samples_seen, 0
        # One worker's wish to stop holds for all.
        while not self._group.any("the end of a minibatch", not goes_on):
            if (minibatch := self._next_minibatch(self._max_samples - samples)) is None:
                break
            self.on_minibatch_start()
            goes_on = trainer.train_minibatch(minibatch)
            goes_on &= self.on_minibatch_end() is not False
            samples = trainer.total_number_of_samples_seen
            if samples < due:
                continue
            for each in self._periodic:
                count = trainer.total_number_of_units_seen(each.unit)
                if count // each.period != each.done_at // each.period:
                    goes_on &= each.run(count) is not False
            if len(by_samples) == len(self._periodic):
                due = min([(samples // each.period + 1) * each.period for each in by_samples], default=sys.maxsize)

    def _write_checkpoint(self, filename: str) -> None:
        self._trainer.save_checkpoint(filename, {_SOURCE_KEY: self._feeder.source.get_checkpoint_state()})
        if filename == self._saving.filename:
            self._saved_at = self._trainer.total_number_of_samples_seen

    def _save(self, index: int) -> None:
        self.on_checkpoint_start(index)
        self._write_checkpoint(self._saving.filename + (str(index) if self._saving.preserve_all else ""))
        self.on_checkpoint_end(index)
        enable_profiler()  # as in CNTK, a profile that has been started leaves out the warm-up

    def _summarize(self, index: int) -> None:
        self._trainer.summarize_training_progress()

    def _validate(self, index: int) -> bool:
        self._unite()
        self.on_cross_validation_start(index)
        feeder, figures = self._validation_feeder, (0.0, 0, 0)
        if feeder:
            position = feeder.source.get_checkpoint_state()
            figures = run_test(self._trainer, feeder, self._group, self._validation.max_samples)
            feeder.source.restore_from_checkpoint(position)
        verdict = self.on_cross_validation_end(index, *figures)
        return verdict is None or bool(verdict)

    def restore_from_checkpoint(self, filename: str | os.PathLike[str]) -> None:
        """Bring the trainer and the source to where a session's checkpoint has them."""
        state = self._trainer.restore_from_checkpoint(filename)
        if _SOURCE_KEY not in state:
            raise ValueError(f"{filename} has no position in the data: it was not saved by a training session")
        self._feeder.source.restore_from_checkpoint(state[_SOURCE_KEY])

    def get_minibatch_size(self) -> int:
        """The size of the next minibatch."""
        sizes = self._feeder.sizes
        if len(sizes.values) == 1:
            return int(sizes.values[0])
        unit = DataUnit.sample if sizes.epoch_size else DataUnit.sweep
        return int(sizes[self._trainer.total_number_of_units_seen(unit)])

    def on_minibatch_start(self) -> None:
        """A minibatch has been read."""

    def on_minibatch_end(self) -> bool | None:
        """It has been trained on. False ends training."""
        return True

    def on_checkpoint_start(self, index: int) -> None:
        """A checkpoint is about to be saved."""

    def on_checkpoint_end(self, index: int) -> None:
        """It has been saved."""

    def on_cross_validation_start(self, index: int) -> None:
        """Cross-validation is about to run."""

    def on_cross_validation_end(self, index: int, average_error: float, num_samples: int, num_minibatches: int) -> Any:
        """It has run; this calls the configuration's callback. False ends training."""
        callback = self._validation.callback
        return callback(index, average_error, num_samples, num_minibatches) if callback else True


def _latest_checkpoint(filename: str) -> str | None:
    path = Path(filename)
    found = (re.match(re.escape(path.name) + r"([0-9]+)\.ckp", name) for name in os.listdir(path.parent))
    numbers = sorted({match[1] for match in found if match}, key=int, reverse=True)
    return next((filename + number for number in ["", *numbers] if checkpoints.exists(filename + number)), None)


def training_session(
    trainer: Trainer,
    mb_source: Any,
    mb_size: Any,
    model_inputs_to_streams: Mapping[Any, Any] | None,
    progress_frequency: Frequency = None,
    max_samples: int | None = None,
    checkpoint_config: CheckpointConfig | None = None,
    cv_config: CrossValidationConfig | None = None,
    test_config: TestConfig | None = None,
) -> TrainingSession:
    """A training loop, to be run by its `train` method. With distributed learners, the workers share each minibatch.

    Args:
        mb_source: A minibatch source; or a tuple of arrays in the order of the loss's arguments, with no input map.
        mb_size: A number of samples, or a `minibatch_size_schedule`.
        progress_frequency: The length of an epoch for the progress writers: samples, or a count and a `DataUnit`.
        max_samples: Stop once the trainer has seen this many, those before a restored checkpoint included.

    >>> x, w = C.input_variable(1), C.parameter(1)
    >>> trainer = C.Trainer(None, C.squared_error(x, w), C.sgd([w], 0.25))
    >>> C.training_session(trainer, np.full((10, 1), 3.0), 5, None, max_samples=200).train()
    >>> w.value.round(3).tolist(), trainer.total_number_of_samples_seen
    ([3.0], 200)
    """
    configs = checkpoint_config, cv_config, test_config
    return TrainingSession(
        trainer, mb_source, mb_size, model_inputs_to_streams, max_samples, progress_frequency, *configs
    )
