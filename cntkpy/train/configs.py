"""What a training session is told: minibatch sizes, and when to save, validate and test."""

import numbers
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from cntkpy._mpi import ALONE, Group
from cntkpy.io.corpus import DataError
from cntkpy.io.minibatch import FULL_DATA_SWEEP, INFINITELY_REPEAT, MinibatchData, Source
from cntkpy.io.source import MinibatchSource
from cntkpy.io.user_source import MinibatchSourceFromData
from cntkpy.learners.schedules import Schedule, learning_parameter_schedule
from cntkpy.train.trainer import DataUnit

__all__ = ["CheckpointConfig", "CrossValidationConfig", "TestConfig", "minibatch_size_schedule"]

Frequency = int | tuple[int, DataUnit] | None
_MOST_FAULTY_MINIBATCHES = 10_000


def as_frequency(frequency: Frequency) -> tuple[int, DataUnit]:
    """A count and its unit. None, for "at the end", is a count that is never reached; 0 is for "never"."""
    count, unit = frequency if isinstance(frequency, tuple) else (frequency, DataUnit.sample)
    if count is not None and not (isinstance(count, numbers.Real) and count >= 0 and count % 1 == 0):
        raise ValueError(
            f"a frequency is a whole number of samples, or a pair of a count and a DataUnit; got {count!r}"
        )
    return sys.maxsize if count is None else int(count), DataUnit(unit)


def minibatch_size_schedule(schedule: Any, epoch_size: int = 1) -> Schedule:
    """A size, or a list of sizes or of (epochs, size) pairs, each epoch being `epoch_size` samples.

    >>> sizes = C.minibatch_size_schedule([(2, 16), (1, 64)], 1000)
    >>> sizes[1999], sizes[2000]
    (16, 64)
    """
    is_single = isinstance(schedule, numbers.Real)
    if is_single and epoch_size != 1:
        raise ValueError("a single minibatch size takes no epoch_size")
    sizes = learning_parameter_schedule(schedule, None, None if is_single else epoch_size)
    if not all(size >= 1 and size % 1 == 0 for size in sizes.values):
        raise ValueError(f"minibatch sizes must be positive whole numbers; got {sizes.values}")
    sizes.values = [int(size) for size in sizes.values]
    return sizes


def source_of(data: Any, streams: Any, criterion: Any, repeats: bool) -> tuple[Source | None, Any]:
    """A source and its input map. Arrays, in the order of the criterion's arguments, are made into those."""
    if data is None or isinstance(data, Source):
        return data, streams
    if criterion is None or streams is not None:
        raise ValueError("arrays in place of a minibatch source need a criterion, and take no map of streams")
    inputs, columns = criterion.arguments, data if isinstance(data, tuple) else (data,)
    if isinstance(data, list) and len(inputs) > 1:
        columns = tuple(data)
    if len(columns) != len(inputs):
        raise ValueError(f"expected a tuple with an array for each of {list(inputs)}; got {len(columns)}")
    named = {f"stream_{number}": pair for number, pair in enumerate(zip(columns, inputs, strict=True))}
    source = MinibatchSourceFromData(named, INFINITELY_REPEAT if repeats else FULL_DATA_SWEEP)
    return source, dict(zip(inputs, source.stream_infos(), strict=True))


class Feeder:
    """A source, with the stream that each input reads and the sizes of its minibatches."""

    def __init__(self, source: Any, streams: Mapping[Any, Any] | None, sizes: Any) -> None:
        if not streams:
            raise ValueError("a minibatch source needs model_inputs_to_streams, a map from inputs to its streams")
        self.source, self.sizes = source, minibatch_size_schedule(sizes)
        # The map may have been made for another source with streams of the same names.
        self.streams = {x: source.stream_info(getattr(stream, "name", stream)) for x, stream in streams.items()}

    def next(self, size: int, group: Group = ALONE) -> dict[Any, MinibatchData] | None:
        """This worker's part of a minibatch, which may be empty; None once the data has ended for all."""
        if size <= 0:
            return None
        if group.size == 1:
            if type(self.source) is MinibatchSource:
                return self.source.next_minibatch(size, self.streams) or None
            return self._by_input(self.source._next_for_worker(size, 1, 0, None)) or None
        for _ in range(_MOST_FAULTY_MINIBATCHES):
            part = self.source._next_part(size, group.size, group.rank)
            goes_on, has_data = group.meet("the reading of a minibatch", part is not None, bool(part)).max(0)[:2]
            if has_data or not goes_on:
                return self._by_input(part) if has_data else None
        raise DataError(f"in {_MOST_FAULTY_MINIBATCHES} minibatches in a row, every sequence had a fault")

    def _by_input(self, minibatch: Any) -> dict[Any, MinibatchData]:
        return {variable: minibatch[stream] for variable, stream in self.streams.items()} if minibatch else {}

    def require_end(self, role: str) -> None:
        if self.source.is_infinite():
            raise ValueError(f"{role} minibatch source must have a limited number of samples or sweeps")


class CheckpointConfig:
    """Has a session save checkpoints, and resume from them.

    Args:
        frequency: In samples, or a pair of a count and a `DataUnit`. None saves only at the end, and 0 never.
        restore: Resume from `filename`, or else from the last of the numbered checkpoints, if there is any.
        preserve_all: Save as `filename` with 0, 1, 2, ... appended, and as `filename` itself only at the end.

    >>> C.CheckpointConfig("model", frequency=1000).frequency
    (1000, <DataUnit.sample: 1>)
    """

    def __init__(
        self,
        filename: str | os.PathLike[str] | None,
        frequency: Frequency = None,
        restore: bool = True,
        preserve_all: bool = False,
    ) -> None:
        if not filename and (frequency or preserve_all):
            raise ValueError("checkpoints need a filename")
        self.filename, self.frequency = os.fspath(filename or ""), as_frequency(frequency if filename else 0)
        self.restore, self.preserve_all = restore, preserve_all


class TestConfig:
    """Has a session measure the metric once training has ended.

    The source may be a tuple of arrays, in the order of the arguments of `criterion`. By default the inputs read the
    streams of the same names as in training. `source` and `mb_size` are older names of the first two arguments.

    >>> x = C.input_variable(1)
    >>> C.TestConfig(np.ones((5, 1)), criterion=x * x).minibatch_size[0]
    32
    """

    __test__ = False  # pytest goes by the name

    def __init__(
        self,
        minibatch_source: Any = None,
        minibatch_size: Any = 32,
        model_inputs_to_streams: Mapping[Any, Any] | None = None,
        criterion: Any = None,
        source: Any = None,
        mb_size: Any = None,
    ) -> None:
        data = minibatch_source if source is None else source
        self.minibatch_source, self.streams = source_of(data, model_inputs_to_streams, criterion, repeats=False)
        size = minibatch_size if mb_size is None else mb_size
        self.minibatch_size = minibatch_size_schedule(1 if size is None else size)

    def feeder(self, training_streams: Mapping[Any, Any]) -> Feeder | None:
        """For the session: what delivers the test's minibatches, or None without a source."""
        source = self.minibatch_source
        return None if source is None else Feeder(source, self.streams or training_streams, self.minibatch_size)


class CrossValidationConfig:
    """Has a session measure the metric now and then. `frequency` is as for checkpoints, and the data as for a test.

    ``callback(index, average_metric, samples, minibatches)`` follows each time, also without a source, and ends
    training by returning False.

    >>> C.CrossValidationConfig(frequency=500, callback=lambda index, error, *sizes: error > 0.01).frequency[0]
    500
    """

    def __init__(
        self,
        minibatch_source: Any = None,
        frequency: Frequency = None,
        minibatch_size: Any = 32,
        callback: Callable[[int, float, int, int], Any] | None = None,
        max_samples: int | None = None,
        model_inputs_to_streams: Mapping[Any, Any] | None = None,
        criterion: Any = None,
        source: Any = None,
        mb_size: Any = None,
    ) -> None:
        self.data = TestConfig(minibatch_source, minibatch_size, model_inputs_to_streams, criterion, source, mb_size)
        is_idle = self.data.minibatch_source is None and callback is None
        if is_idle and frequency:
            raise ValueError("cross-validation needs a minibatch source or a callback")
        self.frequency, self.callback, self.max_samples = (
            as_frequency(0 if is_idle else frequency),
            callback,
            max_samples,
        )
