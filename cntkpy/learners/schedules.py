"""Values that change with the number of samples seen."""

import math
import numbers
import warnings
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum
from itertools import accumulate
from typing import Any

import numpy as np

__all__ = [
    "IGNORE",
    "UnitType",
    "learning_parameter_schedule",
    "learning_parameter_schedule_per_sample",
    "learning_rate_schedule",
    "momentum_as_time_constant_schedule",
    "momentum_schedule",
    "momentum_schedule_per_sample",
    "training_parameter_schedule",
]

IGNORE = 0


class UnitType(Enum):
    """What a value is meant for: each sample, or each minibatch of whatever size."""

    sample = "sample"
    minibatch = "minibatch"


@dataclass
class Schedule:
    """Indexed by the number of samples seen; with an `epoch_size` of 0, by the number of sweeps.

    Attributes:
        ends: The count at which each value gives way to the next. The last value stays.
        minibatch_size: The number of samples that the values are meant for, or IGNORE for any minibatch.
    """

    values: list[float]
    ends: list[int]
    epoch_size: int
    minibatch_size: int
    is_minibatch_size_explicitly_specified: bool

    def __getitem__(self, count: int) -> float:
        return self.values[bisect_right(self.ends, count, hi=len(self.ends) - 1)]

    def is_sweep_based(self) -> bool:
        return not self.epoch_size

    def current(self, samples: int, sweeps: int) -> float:
        return self[samples if self.epoch_size else sweeps]

    def next_change(self, samples: int) -> float:
        """The number of samples up to which the value stays, unless a sweep ends."""
        stage = bisect_right(self.ends, samples)
        return self.ends[stage] if self.epoch_size and stage < len(self.ends) - 1 else math.inf

    def starting_at(self, samples: int, sweeps: int) -> Schedule:
        return replace(self, ends=[end + (samples if self.epoch_size else sweeps) for end in self.ends])

    def serialize(self) -> dict[str, Any]:
        """As in a checkpoint."""
        return {
            "type": "TrainingParameterSchedule",
            "version": 2,
            "epoch_size": self.epoch_size,
            "ref_mb_size": self.minibatch_size,
            "schedule": {str(end): value for end, value in zip(self.ends, self.values, strict=True)},
        }

    @staticmethod
    def deserialize(saved: Mapping[str, Any]) -> Schedule:
        ends, values = zip(*sorted((int(end), float(value)) for end, value in saved["schedule"].items()), strict=True)
        # Before CNTK 2.2 there was a unit instead: 0 for a sample, 1 for a minibatch.
        size = saved["ref_mb_size"] if "ref_mb_size" in saved else 1 - int(saved["unit"])
        return Schedule(list(values), list(ends), int(saved["epoch_size"]), int(size), True)


def _size(name: str, size: Any) -> int:
    is_number = isinstance(size, numbers.Real)
    if size is not None and not (is_number and 0 <= size <= 2**64 and size % 1 == 0):
        raise ValueError(f"a schedule's {name} must be a whole number that is not negative; got {size!r}")
    return int(size or 0)


def learning_parameter_schedule(
    schedule: Any, minibatch_size: int | None = None, epoch_size: int | None = None
) -> Schedule:
    """A value, or a list of values or of (epochs, value) pairs, each epoch being `epoch_size` samples or a sweep.

    A rate is for a minibatch of `minibatch_size` samples, and is scaled for others; by default, for any minibatch.

    >>> rates = C.learning_parameter_schedule([(2, 0.5), (1, 0.1)], epoch_size=100)
    >>> rates[199], rates[200], rates[10**6]
    (0.5, 0.1, 0.1)
    """
    if isinstance(schedule, Schedule):
        return schedule
    size, is_sized = _size("minibatch_size", minibatch_size), minibatch_size is not None
    if isinstance(schedule, numbers.Real) and not math.isnan(schedule):
        if epoch_size is not None:
            warnings.warn("a schedule of one number has no use for an epoch_size", RuntimeWarning, stacklevel=2)
        return Schedule([float(schedule)], [0], 0, size, is_sized)
    listed = schedule if isinstance(schedule, list | np.ndarray) and np.iterable(schedule) else []
    stages = [item if isinstance(item, tuple) else (1, item) for item in listed]
    if not stages or any(len(x) != 2 or not isinstance(x[1], numbers.Real) or math.isnan(x[1]) for x in stages):
        raise ValueError(f"a schedule is a number, or a list of numbers or of (epochs, number) pairs; got {schedule!r}")
    lengths = [_size("number of epochs", epochs) * (_size("epoch_size", epoch_size) or 1) for epochs, _ in stages]
    lengths[-1] = lengths[-1] or 1  # the last value holds for ever, so its count may be given as 0
    if not all(lengths):
        raise ValueError(f"each value of a schedule must last for at least one epoch; got {schedule}")
    values = [float(value) for _, value in stages]
    return Schedule(values, list(accumulate(lengths)), int(epoch_size or 0), size, is_sized)


def sized_schedule(schedule: Any, minibatch_size: int | None, epoch_size: int | None) -> Schedule:
    """A learner's own copy of a schedule. The learner's minibatch size holds unless the schedule names one."""
    if not isinstance(schedule, Schedule):
        return learning_parameter_schedule(schedule, minibatch_size, epoch_size if np.iterable(schedule) else None)
    if minibatch_size is None or schedule.is_minibatch_size_explicitly_specified:
        return replace(schedule)
    return replace(schedule, minibatch_size=_size("minibatch_size", minibatch_size))


def learning_parameter_schedule_per_sample(schedule: Any, epoch_size: int | None = None) -> Schedule:
    """A schedule of rates for each sample: the step is the rate times the summed gradient.

    >>> C.learning_parameter_schedule_per_sample(0.1).minibatch_size
    1
    """
    return learning_parameter_schedule(schedule, 1, epoch_size)


def training_parameter_schedule(
    schedule: Any, unit: UnitType | str = UnitType.minibatch, epoch_size: int | None = None
) -> Schedule:
    """`learning_parameter_schedule`, with a unit in place of the minibatch size.

    >>> C.training_parameter_schedule(0.1, C.UnitType.sample).minibatch_size
    1
    """
    return learning_parameter_schedule(schedule, 1 if UnitType(unit) is UnitType.sample else IGNORE, epoch_size)


def learning_rate_schedule(lr: Any, unit: UnitType | str, epoch_size: int | None = None) -> Schedule:
    """The same as `training_parameter_schedule`.

    >>> C.learning_rate_schedule([0.2, 0.1], C.UnitType.minibatch, 100)[100]
    0.1
    """
    return training_parameter_schedule(lr, unit, epoch_size)


def momentum_schedule(momentum: Any, epoch_size: int | None = None, minibatch_size: int | None = None) -> Schedule:
    """The share of the velocity that is kept over `minibatch_size` samples; by default, over each minibatch.

    >>> C.momentum_schedule(0.9)[0]
    0.9
    """
    return learning_parameter_schedule(momentum, minibatch_size, epoch_size)


def momentum_schedule_per_sample(momentum: Any, epoch_size: int | None = None) -> Schedule:
    """The share of the velocity that is kept over each sample.

    >>> C.momentum_schedule_per_sample(0.999).minibatch_size
    1
    """
    return momentum_schedule(momentum, epoch_size, 1)


def momentum_as_time_constant_schedule(momentum: Any, epoch_size: int | None = None) -> Schedule:
    """Momentum as the number of samples over which the velocity falls to 1/e.

    >>> round(C.momentum_as_time_constant_schedule(100)[0], 4)
    0.99
    """
    if isinstance(momentum, Schedule):
        return momentum
    schedule = momentum_schedule_per_sample(momentum, epoch_size)
    schedule.values = [math.exp(-1 / samples) if samples else 0.0 for samples in schedule.values]
    return schedule
