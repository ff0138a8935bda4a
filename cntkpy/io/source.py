"""CNTK's `MinibatchSource`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from cntkpy._core.devices import DeviceDescriptor, resolve_device
from cntkpy._runtime.values import Value
from cntkpy.io.batcher import Batch, Batcher, checked_request
from cntkpy.io.columns import in_sample_shape
from cntkpy.io.corpus import ErrorBudget, ReadOptions, whole_number
from cntkpy.io.joins import open_corpus
from cntkpy.io.minibatch import (
    DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS,
    FULL_DATA_SWEEP,
    INFINITELY_REPEAT,
    MinibatchData,
    Source,
)
from cntkpy.io.streams import StreamInformation
from cntkpy.io.timeline import Timeline
from cntkpy.io.user_deserializer import TumblingWalk, UserCorpus, UserDeserializer
from cntkpy.io.walk import Shuffling, Walk


def _shuffling(in_chunks: Any, in_samples: Any, seed: int) -> Shuffling | None:
    in_chunks = whole_number("randomization_window_in_chunks", in_chunks)
    in_samples = whole_number("randomization_window_in_samples", in_samples)
    if in_samples and in_chunks not in (0, DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS):
        raise ValueError("give the randomization window in chunks or in samples, not both")
    return Shuffling(in_samples or in_chunks, in_samples > 0, seed) if in_samples or in_chunks else None


def _timeline(
    deserializers: Sequence[Any], options: ReadOptions, shuffling: Shuffling | None, max_samples: int, max_sweeps: int
) -> Walk:
    if any(isinstance(each, UserDeserializer) for each in deserializers):
        if len(deserializers) > 1:
            raise ValueError("a UserDeserializer has no keys, so it cannot be joined with other deserializers")
        return TumblingWalk(UserCorpus(deserializers[0], options), shuffling, max_samples, max_sweeps)
    timeline = Timeline(open_corpus(deserializers, options), shuffling)
    timeline.limit = min(max_samples, max_sweeps * timeline.sweep_size)
    return timeline


class MinibatchSource(Source):
    """Reads minibatches through deserializers, in the order that CNTK gives for the same settings.

    Args:
        deserializers: One, or several whose sequences are joined by key. The first sets the order.
        max_samples: Deliver the sequences that start within this many samples, or `FULL_DATA_SWEEP`.
        max_sweeps: Deliver this many passes over the data.
        randomization_window_in_chunks: How many chunks are shuffled together, and so held in memory.
        randomization_window_in_samples: The same as a number of samples.
        randomization_seed: The seed of the first sweep; each sweep adds 1.
        trace_level: Has no effect; `DataWarning` is filtered like any Python warning.
        multithreaded_deserializer: False keeps all reading on the calling thread.
        frame_mode: Whether HTK and MLF frames are shuffled and delivered singly.
        truncation_length: Unless 0, cut sequences into pieces of this many steps, across which recurrences carry on.
        randomize: False reads in file order.
        max_errors: How many faulty sequences to skip before failing.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "points.ctf")
    ...     _ = path.write_text("|x 1 2\\n|x 3 4\\n|x 5 6\\n")
    ...     streams = C.io.StreamDefs(points=C.io.StreamDef("x", shape=2))
    ...     source = C.io.MinibatchSource(C.io.CTFDeserializer(path, streams), randomize=False)
    ...     source.next_minibatch(2)[source.streams.points].asarray().tolist()
    [[[1.0, 2.0]], [[3.0, 4.0]]]
    """

    def __init__(
        self,
        deserializers: Any,
        max_samples: int = INFINITELY_REPEAT,
        max_sweeps: int = INFINITELY_REPEAT,
        randomization_window_in_chunks: int = DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS,
        randomization_window_in_samples: int = 0,
        randomization_seed: int = 0,
        trace_level: Any = 1,
        multithreaded_deserializer: bool | None = None,
        frame_mode: bool = False,
        truncation_length: int = 0,
        randomize: bool = True,
        max_errors: int = 0,
    ) -> None:
        max_samples = whole_number("max_samples", max_samples, 1)
        max_sweeps = whole_number("max_sweeps", max_sweeps, 1)
        if max_samples != INFINITELY_REPEAT and max_sweeps != INFINITELY_REPEAT:
            raise ValueError("give max_samples or max_sweeps, not both")
        if FULL_DATA_SWEEP in (max_samples, max_sweeps):
            max_samples, max_sweeps = INFINITELY_REPEAT, 1
        truncation_length = whole_number("truncation_length", truncation_length)
        if frame_mode and truncation_length:
            raise ValueError("frame_mode and truncation_length exclude each other")
        seed = whole_number("randomization_seed", randomization_seed)
        shuffling = None
        if randomize:
            shuffling = _shuffling(randomization_window_in_chunks, randomization_window_in_samples, seed)
        options = ReadOptions(
            errors=ErrorBudget(max_errors),
            seed=seed,
            frame_mode=bool(frame_mode),
            prefetch=multithreaded_deserializer is None or bool(multithreaded_deserializer),
        )
        listed = deserializers if isinstance(deserializers, Sequence) else [deserializers]
        timeline = _timeline(listed, options, shuffling, max_samples, max_sweeps)
        self._batcher = Batcher(timeline, truncation_length)
        self._is_infinite = max_samples == max_sweeps == INFINITELY_REPEAT
        self._infos = timeline.corpus.streams
        self._numbers = {info.name: number for number, info in enumerate(self._infos)}
        self._shaped = [each.is_sparse and len(each.sample_shape) > 1 for each in self._infos]
        super().__init__()

    def stream_infos(self) -> list[StreamInformation]:
        return list(self._infos)

    def is_infinite(self) -> bool:
        """Whether there is no limit on samples or sweeps."""
        return self._is_infinite

    def next_minibatch(
        self,
        minibatch_size_in_samples: int,
        input_map: Mapping[Any, StreamInformation] | None = None,
        device: DeviceDescriptor | None = None,
        num_data_partitions: int | None = None,
        partition_index: int | None = None,
    ) -> dict[Any, MinibatchData]:
        """The next sequences that fit in the size, at least one; at the end, an empty dictionary.

        The result is keyed by stream or, given an `input_map` from variables to streams, by variable.
        With `num_data_partitions`, the size is that of all partitions together.
        """
        size, workers, rank = minibatch_size_in_samples, 1, 0
        if type(size) is not int or size < 1 or num_data_partitions is not None or partition_index is not None:
            partitions = 1 if num_data_partitions is None else num_data_partitions
            size, workers, rank = checked_request(size, partitions, partition_index or 0)
        if device is not None:
            resolve_device(device)
        numbers: Sequence[int] = range(len(self._infos))
        if input_map:
            try:
                numbers = [self._numbers[info.name] for info in input_map.values()]
            except KeyError, AttributeError:
                found = list(input_map.values())
                raise ValueError(f"input_map must map to this source's streams {self._infos}, not {found}") from None
        batch = self._batcher.next(size, workers, rank)
        return {} if batch is None else self._delivered(batch, input_map or self._infos, numbers)

    def _delivered(self, batch: Batch, keys: Iterable[Any], numbers: Sequence[int]) -> dict[Any, MinibatchData]:
        streams, sequences, sweep_end, _ = batch
        count, minibatch = len(sequences), {}
        for place, key in enumerate(keys):
            number = numbers[place]
            samples = streams[number]
            rows = samples.rows
            total = len(rows[0]) - 1 if isinstance(rows, tuple) else len(rows)
            if self._shaped[number]:
                samples = in_sample_shape(samples, self._infos[number])
            minibatch[key] = MinibatchData(Value.from_samples(samples), count, total, sweep_end)
        return minibatch

    def _next_for_worker(self, size: int, workers: int, rank: int, device: Any) -> dict[Any, MinibatchData]:
        return self.next_minibatch(size, None, device, workers, rank)

    @contextmanager
    def _in_first_sweep(self) -> Iterator[None]:
        """Within the block, whole sequences come from the start, and no minibatch crosses the end of a sweep."""
        own, state = self._batcher, self._batcher.state()
        self._batcher = Batcher(own.timeline, cross_sweeps=False)
        try:
            self._batcher.seek(0)
            yield
        finally:
            self._batcher = own
            own.restore(state)

    def _next_part(self, size: int, workers: int, rank: int) -> dict[Any, MinibatchData] | None:
        if type(self).next_minibatch is not MinibatchSource.next_minibatch:
            return super()._next_part(size, workers, rank)
        if (batch := self._batcher.next(size, part=(workers, rank))) is None:
            return None
        return self._delivered(batch, self._infos, range(len(self._infos))) if len(batch[1]) else {}

    def get_checkpoint_state(self) -> dict[str, Any]:
        """Where the source stands, as plain numbers, lists and dictionaries. Its settings are not included."""
        return self._batcher.state()

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        """Go on from the state of a source with the same data and settings."""
        self._batcher.restore(dict(checkpoint))

    current_position = property(get_checkpoint_state, restore_from_checkpoint)
