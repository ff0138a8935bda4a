"""A reader block as a minibatch source that ends with each epoch."""

from collections.abc import Iterable, Iterator
from math import prod
from typing import Any

import numpy as np

from cntkpy._formats.config import Config
from cntkpy._graph.variables import Variable
from cntkpy.io import DataReader, StreamInput
from cntkpy.io.batcher import kept_sequences
from cntkpy.io.epochs.base import REQUEST_DATA_SIZE
from cntkpy.io.epochs.timed import TimedReader
from cntkpy.io.minibatch import MinibatchData, Source
from cntkpy.io.streams import StreamInformation


def reader_block(command: Config, key: str, **defaults: Any) -> Config:
    """`defaults` stand between the reader's own keys and those that it would inherit."""
    return Config.from_dict(defaults, command.name, command)[key].as_block()


class EpochSource(Source):
    """Each input reads the stream of its name, in any letter case."""

    def __init__(self, block: Config, inputs: Iterable[Variable]) -> None:
        self.block, self.reader = block, DataReader(block)
        super().__init__()
        self.input_map = {x: self._stream_for(x) for x in inputs}
        self._filled = {info: StreamInput() for info in self.input_map.values() or self.stream_infos()[:1]}
        self._by_name = {info.name: stream for info, stream in self._filled.items()}
        self.start(1)

    def _stream_for(self, variable: Variable) -> StreamInformation:
        infos = self.stream_infos()
        found = [info for info in infos if info.name == variable.name]
        found = found or [info for info in infos if info.name.casefold() == variable.name.casefold()]
        if not found:
            names = ", ".join(info.name for info in infos)
            raise self.block.error(f"has no stream for the input {variable.name!r}; its streams are {names}")
        if min(variable.shape, default=1) > 0 and prod(variable.shape) != found[0].dim:
            sizes = f"{found[0].dim} values in a sample, but the network's input has {prod(variable.shape)}"
            raise self.block.error(f"the stream {found[0].name!r} has {sizes}")
        return found[0]

    @property
    def first(self) -> TimedReader:
        reader = self.reader.readers[0]
        assert isinstance(reader, TimedReader)
        return reader

    def stream_infos(self) -> list[StreamInformation]:
        return self.reader.stream_infos()

    def is_infinite(self) -> bool:
        return False

    def start(
        self,
        size: int,
        epoch: int = 0,
        samples: int = REQUEST_DATA_SIZE,
        workers: int = 1,
        rank: int = 0,
        reads_share: bool | None = True,
    ) -> None:
        """A worker reads only its share, or reads all and keeps a slice. With None, a legacy reader does that."""
        self._loop = size, epoch, samples, workers, rank, reads_share
        slices = self.reader.is_legacy_reader() if reads_share is None else not reads_share
        slices = (slices or not self.first.shares_evenly(workers)) and workers > 1 and not self.first.truncates
        self._slice = (rank, workers) if slices else None
        subset = (0, 1) if slices else (rank, workers)
        self.reader.start_distributed_minibatch_loop(size, epoch, *subset, samples, self._by_name)
        self._start, self.enough = self.reader.get_current_sample_position(), 0
        self.length = int(self.first.batcher.timeline.limit) - self._start

    def start_precomputing(self, size: int, samples: int) -> None:
        """Larger minibatches are quicker, where the size means nothing more."""
        values = sum(info.dim for info in self._filled)
        means_more = self.reader.is_legacy_reader() and (self.first.truncates or self.first.fills_up)
        self.start(size if means_more else max(size, 2**20 // values), 0, samples)

    @property
    def position(self) -> int:
        """The samples that all workers together have passed in this epoch."""
        return self.reader.get_current_sample_position() - self._start

    def samples_in_minibatch(self, size: int, epoch: int) -> int:
        """To a legacy reader that truncates, the size is that of one lane."""
        if not (self.first.truncates and self.first.is_legacy_reader()):
            return size
        return size * self.block.get("nbruttsineachrecurrentiter", 1).as_schedule()[epoch].as_int(1)

    def _next_part(self, *request: Any) -> dict[Any, MinibatchData] | None:
        """The request is the one that `start` was given. Past `enough` samples, the epoch is cut short."""
        if (self.enough and self.position > self.enough) or not self.reader.get_minibatch(self._by_name):
            return None
        minibatch = {}
        for info, stream in self._filled.items():
            value = stream.data
            if self._slice:
                (rank, workers), count = self._slice, len(value)
                kept = (np.arange(count) * workers // count) == rank
                value = value.from_samples(kept_sequences(value.samples, kept))
            if not (samples := value.samples.count):
                return {}
            minibatch[info] = MinibatchData(value, len(value), samples, False)
        return minibatch

    def _next_for_worker(self, *request: Any) -> dict[Any, MinibatchData]:
        return self._next_part() or {}

    next_minibatch = _next_for_worker

    def __iter__(self) -> Iterator[dict[Variable, MinibatchData]]:
        while (minibatch := self._next_part()) is not None:
            if minibatch:
                yield {x: minibatch[info] for x, info in self.input_map.items()}

    def get_checkpoint_state(self) -> dict[str, Any]:
        """The start of the epoch."""
        return {"loop": self._loop}

    def restore_from_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.start(*checkpoint["loop"])
