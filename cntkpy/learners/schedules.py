"""Values that change with the number of samples seen."""

import math
import numbers
from bisect import bisect_right
from dataclasses import dataclass
from enum import Enum
from itertools import accumulate
from typing import Any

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
    """Indexed by the number of samples seen; without an epoch size, by the number of sweeps.

    Attributes:
        ends: The epoch at which each value but the last gives way to the next.
        minibatch_size: The number of samples that the values are meant for, or IGNORE for any minibatch.
    """

    values: list[float]
    ends: list[int]
    epoch_size: int | None
    minibatch_size: int
    is_minibatch_size_explicitly_specified: bool

    def __getitem__(self, count: int) -> float:
        return self.values[bisect_right(self.ends, count // (self.epoch_size or 1))]

    def current(self, samples: int, sweeps: int) -> float:
        return self[samples if self.epoch_size else sweeps] if self.ends else self.values[0]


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
    if not isinstance(schedule, list):
        if epoch_size is not None:
            raise ValueError("a schedule of one number takes no epoch_size")
        schedule = [schedule]
    stages = [item if isinstance(item, tuple) else (1, item) for item in schedule]
    if not stages or any(len(stage) != 2 or not isinstance(stage[1], numbers.Real) for stage in stages):
        raise ValueError(f"a schedule is a number, or a list of numbers or of (epochs, number) pairs; got {schedule}")
    if (
        any(epochs < 1 or math.isnan(value) for epochs, value in stages)
        or min(epoch_size or 0, minibatch_size or 0) < 0
    ):
        raise ValueError(f"a schedule's counts and sizes must be positive and its values numbers; got {schedule}")
    ends = list(accumulate(int(epochs) for epochs, _ in stages[:-1]))
    values = [float(value) for _, value in stages]
    return Schedule(values, ends, epoch_size, int(minibatch_size or IGNORE), minibatch_size is not None)


def learning_parameter_schedule_per_sample(schedule: Any, epoch_size: int | None = None) -> Schedule:
    """A schedule of rates for each sample: the step is the rate times the summed gradient.

    >>> C.learning_parameter_schedule_per_sample(0.1).minibatch_size
    1
    """
    return learning_parameter_schedule(schedule, 1, epoch_size)


def training_parameter_schedule(
    schedule: Any, unit: UnitType | str = UnitType.minibatch, epoch_size: int | None = None
) -> Schedule:
    """`learning_parameter_schedule`, with a unit in place of the minibatch size."""
    return learning_parameter_schedule(schedule, 1 if UnitType(unit) is UnitType.sample else IGNORE, epoch_size)


def learning_rate_schedule(lr: Any, unit: UnitType | str, epoch_size: int | None = None) -> Schedule:
    """The same as `training_parameter_schedule`."""
    return training_parameter_schedule(lr, unit, epoch_size)


def momentum_schedule(momentum: Any, epoch_size: int | None = None, minibatch_size: int | None = None) -> Schedule:
    """The share of the velocity that is kept over `minibatch_size` samples; by default, over each minibatch.

    >>> C.momentum_schedule(0.9)[0]
    0.9
    """
    return learning_parameter_schedule(momentum, minibatch_size, epoch_size)


def momentum_schedule_per_sample(momentum: Any, epoch_size: int | None = None) -> Schedule:
    """The share of the velocity that is kept over each sample."""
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
