"""One stream's part of a minibatch, and what all sources have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np

from cntkpy._runtime.values import Value
from cntkpy.io.streams import StreamDefs, StreamInformation

INFINITELY_REPEAT = 2**64 - 1
FULL_DATA_SWEEP = 2**64 - 2
DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS = 128


class MinibatchData:
    """A stream's samples in one minibatch. It can be fed to a variable, and stays valid for as long as it is kept.

    Attributes:
        data: The samples, as a `Value`.
        sweep_end: Whether the minibatch reaches or crosses the end of a sweep; also called `end_of_sweep`.

    >>> data = C.io.MinibatchData(C.Value([np.ones((3, 2)), np.ones((1, 2))]), 2, 4, False)
    >>> data.shape, data.num_samples, data.end_of_sweep
    ((2, 3, 2), 4, False)
    """

    __slots__ = ("data", "num_samples", "num_sequences", "sweep_end")

    def __init__(self, value: Value, num_sequences: int, num_samples: int, sweep_end: bool) -> None:
        self.data = value
        self.num_sequences = num_sequences
        self.num_samples = num_samples
        self.sweep_end = sweep_end

    end_of_sweep = property(lambda self: self.sweep_end, doc="Whether a sweep ends in this minibatch.")
    number_of_samples = property(lambda self: self.num_samples, doc="The same as `num_samples`.")
    number_of_sequences = property(lambda self: self.num_sequences, doc="The same as `num_sequences`.")
    shape = property(lambda self: self.data.shape, doc="Sequences x steps x the shape of a sample.")
    mask = property(lambda self: self.data.mask, doc="For each step: 2 at a start, 1 within a sequence, 0 in padding.")
    is_sparse = property(lambda self: self.data.is_sparse, doc="Whether the data is sparse.")

    def asarray(self) -> Any:
        """The samples as one array, with zeros after the shorter sequences."""
        return self.data.asarray()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.data.samples.padded(), dtype, copy=copy or None)

    def as_sequences(self, variable: Any = None) -> list[Any]:
        """One array or CSR matrix for each sequence."""
        return self.data.as_sequences(variable)

    def __len__(self) -> int:
        return self.num_sequences

    def __repr__(self) -> str:
        """Its shape and counts."""
        shape = " x ".join(map(str, self.shape))
        return f"MinibatchData(data=Value([{shape}]), samples={self.num_samples}, seqs={self.num_sequences})"

    as_string = __repr__


class Source:
    """Streams by name."""

    infinitely_repeat = INFINITELY_REPEAT
    full_data_sweep = FULL_DATA_SWEEP
    default_randomization_window_in_chunks = DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS

    def __init__(self) -> None:
        self.streams = StreamDefs({info.name: info for info in self.stream_infos()})

    def stream_infos(self) -> list[StreamInformation]:
        """A description of each stream."""
        raise NotImplementedError(f"{type(self).__name__} must implement stream_infos")

    def stream_info(self, name: str) -> StreamInformation:
        """The stream of that name; also ``source[name]`` and ``source.streams.name``."""
        if name not in self.streams:
            raise ValueError(f"there is no stream {name!r} among {list(self.streams)}")
        return self.streams[name]

    def __getitem__(self, name: str) -> StreamInformation:
        return self.stream_info(name)

    def get_next_minibatch(self, *arguments: Any) -> dict[Any, MinibatchData]:
        """One call for every kind of source: ``([0,] size, [workers, rank,] [device])``, keyed by stream.

        The 0 stands for a number of sequences, which cannot be asked for; it is needed before `workers`.
        """
        has_device = bool(arguments) and not isinstance(arguments[-1], Real)
        match arguments[: len(arguments) - has_device]:
            case (size,) | (0, size):
                workers, rank = 1, 0
            case (0, size, workers, rank):
                pass
            case _:
                raise ValueError(f"expected ([0,] size, [workers, rank,] [device]), not {arguments}")
        return self._next_for_worker(size, workers, rank, arguments[-1] if has_device else None)

    @contextmanager
    def _in_first_sweep(self: Any) -> Iterator[None]:
        """A source that cannot be rewound goes on from where it stands. Each is put back there afterwards."""
        state = self.get_checkpoint_state()
        try:
            yield
        finally:
            self.restore_from_checkpoint(state)

    def _next_for_worker(self, size: int, workers: int, rank: int, device: Any) -> dict[Any, MinibatchData]:
        raise NotImplementedError

    def _next_part(self, size: int, workers: int, rank: int) -> dict[Any, MinibatchData] | None:
        """A worker's part of a minibatch for a session, by stream. It may be empty; None is the end."""
        return self._next_for_worker(size, workers, rank, None) or None
