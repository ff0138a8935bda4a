"""Sources that users write, and one over arrays in memory."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse as sp

from cntkpy._core.devices import DeviceDescriptor, resolve_device
from cntkpy._runtime.samples import Samples
from cntkpy._runtime.values import Value
from cntkpy.io.batcher import checked_request
from cntkpy.io.columns import SampleShelf, columns_of
from cntkpy.io.corpus import offsets_of, whole_number
from cntkpy.io.minibatch import FULL_DATA_SWEEP, INFINITELY_REPEAT, MinibatchData, Source
from cntkpy.io.streams import StreamInformation
from cntkpy.io.walk import even_part


class UserMinibatchSource(Source):
    """The base of a source that builds its own minibatches.

    Implement `stream_infos` and `next_minibatch`, and call ``super().__init__()`` once `stream_infos` works.
    For checkpoints, also implement `get_checkpoint_state` and `restore_from_checkpoint`.

    >>> class Noise(C.io.UserMinibatchSource):
    ...     def stream_infos(self):
    ...         return [C.io.StreamInformation("x", 0, "dense", np.float32, (3,))]
    ...     def next_minibatch(self, num_samples, number_of_workers=1, worker_rank=0, device=None):
    ...         value = C.Value(np.random.rand(num_samples, 3))
    ...         return {self.streams.x: C.io.MinibatchData(value, num_samples, num_samples, False)}
    >>> source = Noise()
    >>> source.next_minibatch(5)[source["x"]].shape
    (5, 3)
    """

    def next_minibatch(
        self, num_samples: int, number_of_workers: int, worker_rank: int, device: DeviceDescriptor | None = None
    ) -> dict[StreamInformation, MinibatchData]:
        """This worker's part of the next `num_samples` samples, by stream; at the end, an empty dictionary."""
        raise NotImplementedError(f"{type(self).__name__} must implement next_minibatch")

    def _next_for_worker(self, size: int, workers: int, rank: int, device: Any) -> dict[Any, MinibatchData]:
        return self.next_minibatch(size, workers, rank, device)

    def get_checkpoint_state(self) -> dict[str, Any]:
        """Where the source stands, as a dictionary with string keys."""
        return {}

    def restore_from_checkpoint(self, state: Mapping[str, Any]) -> None:
        """Go on from what `get_checkpoint_state` returned."""
        if state:
            raise NotImplementedError(f"{type(self).__name__} must implement restore_from_checkpoint")

    def is_infinite(self) -> bool:
        """Whether the minibatches never end."""
        return False


def _described(name: str, number: int, entry: Any) -> tuple[StreamInformation, Any]:
    """A stream, and its data as a list if it has sequences."""
    data, declared = entry if isinstance(entry, tuple) else (entry, None)
    axes = getattr(declared, "dynamic_axes", None)
    if isinstance(data, Value):
        samples = data.samples
        if axes is None or len(axes) < 2 or samples.lengths is not None:
            storage = "sparse" if data.is_sparse else "dense"
            return StreamInformation(name, number, storage, samples.dtype, samples.shape), data
        data = samples.dense()
    first = data[0] if isinstance(data, list) and data else data
    if not (isinstance(first, np.ndarray) or sp.issparse(first)):
        raise TypeError(f"stream {name!r}: expected an array, a sparse matrix or a list of those, not {first!r:.40}")
    if axes is not None and len(axes) > 1 and isinstance(data, np.ndarray) and len(data):
        data, first = list(data), data[0]
    elif axes is not None and len(axes) < 2 and isinstance(data, list):
        first = data = sp.vstack(data, "csr") if sp.issparse(first) else np.stack(data)
    dtype = np.float64 if first.dtype == np.float64 else np.float32
    return StreamInformation(name, number, "sparse" if sp.issparse(first) else "dense", dtype, first.shape[1:]), data


class MinibatchSourceFromData(UserMinibatchSource):
    """Delivers data from memory in its order, sweep after sweep. A minibatch ends where a sweep does.

    Args:
        data_streams: For each name, an array or sparse matrix of samples, a list of those for sequences, or a `Value`;
            optionally in a pair with its variable type. Dense arrays are not copied if they are contiguous floats.
        max_samples: The samples to deliver, or `FULL_DATA_SWEEP`. The last minibatch has `sweep_end` set.

    >>> source = C.io.MinibatchSourceFromData({"x": np.arange(6.0).reshape(3, 2)}, max_samples=5)
    >>> [source.next_minibatch(2)[source["x"]].num_samples for _ in range(3)], source.next_minibatch(2)
    ([2, 1, 2], {})
    """

    def __init__(self, data_streams: Mapping[str, Any], max_samples: int = INFINITELY_REPEAT) -> None:
        if not data_streams:
            raise ValueError("data_streams needs at least one entry: name=data or name=(data, type)")
        described = dict(_described(name, number, entry) for number, (name, entry) in enumerate(data_streams.items()))
        self._infos = list(described)
        self._columns, self._sizes = columns_of(described, self._infos)
        self._count = len(self._sizes)
        if not self._count:
            raise ValueError("the data has no samples")
        # A minibatch's size is that of its largest stream.
        self._offsets: list[Any] = [
            offsets_of(each.lengths()).data for each in self._columns if each.starts is not None
        ]
        self._offsets = self._offsets or [range(self._count + 1)]
        self._shelf = SampleShelf([0], [self._count], self._infos)
        self._shelf.put(0, self._columns)
        self._can_slice = all(each.starts is None and isinstance(each.rows, np.ndarray) for each in self._columns)
        self._max_samples = whole_number("max_samples", max_samples)
        self._cursor = self._delivered = 0
        super().__init__()

    def stream_infos(self) -> list[StreamInformation]:
        return list(self._infos)

    def is_infinite(self) -> bool:
        return self._max_samples == INFINITELY_REPEAT

    def _advance(self, size: int) -> tuple[int, int, bool]:
        first, last = self._cursor, self._count
        room = min(size, self._max_samples - self._delivered)
        for offsets in self._offsets:
            last = min(last, first + room)
            if offsets[last] - offsets[first] > room:
                last = max(bisect_right(offsets, offsets[first] + room, first, last) - 1, first + 1)
        self._delivered += max([offsets[last] - offsets[first] for offsets in self._offsets])
        self._cursor = last % self._count
        return first, last, last == self._count or self._delivered >= self._max_samples

    @contextmanager
    def _in_first_sweep(self) -> Iterator[None]:
        with super()._in_first_sweep():
            self._cursor = self._delivered = 0
            yield

    def _has_ended(self) -> bool:
        if self._max_samples == FULL_DATA_SWEEP:
            return self._cursor == 0 and self._delivered > 0
        return self._delivered >= self._max_samples

    def next_minibatch(
        self, num_samples: int, number_of_workers: int = 1, worker_rank: int = 0, device: DeviceDescriptor | None = None
    ) -> dict[StreamInformation, MinibatchData]:
        """The next sequences that fit in `num_samples`, at least one. Workers take turns at a minibatch's sequences."""
        size, workers, rank = num_samples, number_of_workers, worker_rank
        if type(size) is not int or size < 1 or workers != 1 or rank:
            size, workers, rank = checked_request(size, workers, rank)
        if device is not None:
            resolve_device(device)
        sweep_ends = 0
        while True:
            # A worker that has had no turn in a whole sweep never will.
            if self._has_ended() or sweep_ends > 1:
                return {}
            first, last, sweep_end = self._advance(size)
            sweep_ends += sweep_end
            if first + rank < last:
                break
        return self._minibatch(first + rank, last, workers, sweep_ends > 0)

    def _next_part(self, size: int, workers: int, rank: int) -> dict[Any, MinibatchData] | None:
        if type(self).next_minibatch is not MinibatchSourceFromData.next_minibatch:
            return super()._next_part(size, workers, rank)
        if self._has_ended():
            return None
        first, last, sweep_end = self._advance(size)
        own = range(first, last)[even_part(self._sizes[first:last], workers, rank)]
        return self._minibatch(own.start, own.stop, 1, sweep_end) if own else {}

    def _minibatch(self, first: int, last: int, stride: int, sweep_end: bool) -> dict[StreamInformation, MinibatchData]:
        count = len(range(first, last, stride))
        if self._can_slice and stride == 1:
            streams = [Samples(rows[first:last], rows.shape[1:]) for rows, _ in self._columns]  # type: ignore[union-attr,arg-type]
        else:
            streams = self._shelf.read(np.arange(first, last, stride))
        minibatch = {}
        for number, samples in enumerate(streams):
            if self._columns[number].starts is None:
                samples.lengths = None
            total = count if samples.lengths is None else samples.count
            minibatch[self._infos[number]] = MinibatchData(Value.from_samples(samples), count, total, sweep_end)
        return minibatch

    def get_checkpoint_state(self) -> dict[str, Any]:
        return {"cursor": self._cursor, "total_num_samples": self._delivered}

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        cursor = whole_number("cursor", checkpoint["cursor"])
        if cursor >= self._count:
            raise ValueError(f"the checkpoint is of other data: it is at sequence {cursor} of {self._count}")
        self._cursor, self._delivered = cursor, whole_number("total_num_samples", checkpoint["total_num_samples"])
