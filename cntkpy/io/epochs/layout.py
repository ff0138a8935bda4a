"""A minibatch as CNTK's readers lay it out: sequences in parallel lanes, over time steps."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from cntkpy._runtime.samples import SparseRows
from cntkpy._runtime.values import Value
from cntkpy.io.corpus import offsets_of


class SequenceInfo(NamedTuple):
    """A sequence in a lane. If it is truncated, `begin` may be negative and `end` beyond the last step."""

    id: int
    lane: int
    begin: int
    end: int


class Placement(NamedTuple):
    """Each sequence's lane, first step and end step (int64), in a grid of `lanes_in_all` by `steps`."""

    lanes: np.ndarray
    begins: np.ndarray
    ends: np.ndarray
    lanes_in_all: int
    steps: int

    @classmethod
    def side_by_side(cls, lengths: np.ndarray) -> Placement:
        return cls(np.arange(len(lengths)), np.zeros_like(lengths), lengths, len(lengths), int(lengths.max(initial=0)))

    @classmethod
    def packed(cls, lengths: np.ndarray) -> Placement:
        """Each sequence goes to the first lane with room for it, lanes being as long as the longest."""
        steps = int(lengths.max(initial=0))
        if 2 * lengths.min(initial=steps) > steps:
            return cls.side_by_side(lengths)
        used, lanes, begins = [0] * len(lengths), [], []
        # A lane that had no room for some length never has again.
        first_with_room: dict[int, int] = {}
        for length in lengths.tolist():
            lane = first_with_room.get(length, 0)
            while used[lane] + length > steps:
                lane += 1
            first_with_room[length] = lane
            lanes.append(lane)
            begins.append(used[lane])
            used[lane] += length
        starts = np.array(begins, np.int64)
        return cls(np.array(lanes, np.int64), starts, starts + lengths, max(lanes, default=-1) + 1, steps)


class MBLayout:
    """Where each sequence of a minibatch lies. Step t of lane s is row ``t * num_parallel_sequences + s``.

    >>> layout = C.io.MBLayout([3, 1, 2])
    >>> layout.num_parallel_sequences, layout.num_time_steps, layout.sequences[2]
    (2, 3, SequenceInfo(id=2, lane=1, begin=1, end=3))
    """

    def __init__(self, lengths: Any = (), ids: np.ndarray | None = None, placement: Placement | None = None) -> None:
        self._lengths = np.asarray(lengths, np.int64)
        self._ids, self._placement = ids, placement

    def copy_from(self, other: MBLayout) -> None:
        """Become equal to `other`."""
        self._lengths, self._ids, self._placement = other._lengths, other._ids, other._placement

    @property
    def placement(self) -> Placement:
        """For cntkpy's own modules: each sequence's lane and steps. Users have `sequences`."""
        # Feeding a minibatch to a network does not need this, so it waits until someone asks.
        if self._placement is None:
            self._placement = Placement.packed(self._lengths)
        return self._placement

    @property
    def num_parallel_sequences(self) -> int:
        """The number of lanes."""
        return self.placement.lanes_in_all

    @property
    def num_time_steps(self) -> int:
        """The length of a lane."""
        return self.placement.steps

    @property
    def num_samples(self) -> int:
        """The cells that are not gaps."""
        return int(self._lengths.sum())

    @property
    def sequences(self) -> list[SequenceInfo]:
        """In the order read. A built-in reader's ids count the sequences of its data, in file order."""
        ids = np.arange(len(self._lengths)) if self._ids is None else self._ids
        return list(map(SequenceInfo, ids.tolist(), *(column.tolist() for column in self.placement[:3]), strict=True))

    @property
    def rows(self) -> np.ndarray:
        """The row of each sample, sequence after sequence."""
        lanes, begins, _, width, _ = self.placement
        offsets = offsets_of(self._lengths)
        steps = np.arange(offsets[-1]) + np.repeat(np.maximum(begins, 0) - offsets[:-1], self._lengths)
        return steps * width + np.repeat(lanes, self._lengths)

    @property
    def gaps(self) -> np.ndarray:
        """For each row, whether it holds no sample."""
        gaps = np.ones(self.num_time_steps * self.num_parallel_sequences, bool)
        gaps[self.rows] = False
        return gaps


class StreamInput:
    """What `get_minibatch` fills for one stream. It can then be fed to a variable.

    A reader refuses to fill it unless the samples have as many values as `sample_shape`, and the type `dtype`, where
    those are given. Inputs that are given one `layout` must get sequences of the same lengths.

    Attributes:
        data: The sequences, as a `Value` that later minibatches leave alone.

    >>> stream = C.io.StreamInput(sample_shape=(1,))
    >>> stream.fill(C.Value([np.array([[1.0], [2.0]]), np.array([[3.0]])]))
    >>> stream.matrix.ravel().tolist(), stream.layout.gaps.tolist()
    ([1.0, 3.0, 2.0, 0.0], [False, False, False, True])
    """

    data: Value

    def __init__(
        self,
        sample_shape: int | tuple[int, ...] | None = None,
        dtype: DTypeLike | None = None,
        layout: MBLayout | None = None,
    ) -> None:
        self.sample_shape = None if sample_shape is None else tuple(np.atleast_1d(sample_shape).tolist())
        self.dtype = None if dtype is None else np.dtype(dtype)
        self.layout = layout or MBLayout()

    def fill(self, data: Value, layout: MBLayout | None = None) -> None:
        """Take a minibatch. Without a layout, its sequences are packed into lanes."""
        samples = data.samples
        self.data = data
        self.layout.copy_from(
            layout or MBLayout(np.ones(samples.count) if samples.lengths is None else samples.lengths)
        )

    @property
    def matrix(self) -> Any:
        """The samples in the layout's rows, with zeros in the gaps: an array, or a CSR matrix if they are sparse."""
        samples, rows = self.data.samples, self.layout.rows
        count = self.layout.num_time_steps * self.layout.num_parallel_sequences
        if isinstance(samples.rows, SparseRows):
            indptr, indices, values, width = samples.rows
            return sp.csr_matrix((values, (np.repeat(rows, np.diff(indptr)), indices)), (count, width))
        matrix = np.zeros((count, *samples.shape), samples.dtype)
        matrix[rows] = samples.rows
        return matrix if self.sample_shape is None else matrix.reshape(count, *self.sample_shape)
