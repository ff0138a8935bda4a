"""CNTK's `Communicator`: the workers of a job, and what a script can do with all of them."""

import platform
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from cntkpy._mpi import Group, job, world
from cntkpy._mpi.sums import RowSum, complete, summed
from cntkpy._runtime.array_view import NDArrayView
from cntkpy._runtime.samples import Samples, SparseRows
from cntkpy._runtime.values import Value


class WorkerDescriptor(NamedTuple):
    """A process among those that train together.

    >>> C.mpi_communicator().current_worker().global_rank
    0
    """

    global_rank: int
    host_id: str

    def is_main(self) -> bool:
        """Whether its rank is 0."""
        return self.global_rank == 0


Workers = Iterable[WorkerDescriptor | int]


def _contents(value: Any) -> Any:
    return value.contents if isinstance(value, NDArrayView) else value


def _dense(operation: str, values: Sequence[Any]) -> list[np.ndarray]:
    if not isinstance(values, list | tuple):
        raise TypeError(f"{operation} takes a list of arrays, not {type(values).__name__}")
    arrays = [np.asarray(_contents(value)) for value in values]
    if wrong := [value for value, array in zip(values, arrays, strict=True) if array.dtype.char not in "ilqfd"]:
        raise TypeError(f"{operation} takes dense arrays of 32- or 64-bit floats or integers, not {wrong[0]!r:.60}")
    return arrays


def _described(operation: str, arrays: Sequence[Any]) -> str:
    return f"{operation} of {', '.join(f'{array.dtype}{list(array.shape)}' for array in arrays)}"


def _like(given: Any, array: np.ndarray) -> Any:
    return NDArrayView.from_dense(array, borrow=True) if isinstance(given, NDArrayView) else array


def _joined(parts: Sequence[Samples]) -> Value:
    if len({(x.shape, x.dtype, type(x.rows), x.lengths is None) for x in parts}) > 1:
        raise ValueError("concatenate: the workers' values differ in shape, type, storage or dynamic axes")
    rows: Any = [x.rows.to_matrix() if isinstance(x.rows, SparseRows) else x.rows for x in parts]
    rows = SparseRows.from_matrix(sp.vstack(rows, "csr")) if sp.issparse(rows[0]) else np.concatenate(rows)
    lengths = [x.lengths for x in parts if x.lengths is not None]
    return Value.from_samples(Samples(rows, parts[0].shape, np.concatenate(lengths) if lengths else None))


class Communicator:
    """A group of workers: at first all that `mpiexec` started, or without it this process alone.

    All of them must make the same calls in the same order; if they do not, each gets a RuntimeError. With
    `send_to_workers`, only those get the result, and the others None. A list given as `output` is filled with it too.

    >>> C.Communicator.rank(), C.Communicator.num_workers()
    (0, 1)
    """

    def __init__(self) -> None:
        self._group, self._ranks = world(), list(range(world().size))

    def current_worker(self) -> WorkerDescriptor:
        """The descriptor of this process."""
        return WorkerDescriptor(self.rank(), platform.node())

    def workers(self) -> list[WorkerDescriptor]:
        """In the order of their ranks."""
        return [WorkerDescriptor(rank, world().hosts[rank]) for rank in self._ranks]

    def is_main(self) -> bool:
        """Whether this is the worker of rank 0."""
        return self.current_worker().is_main()

    def _ranks_of(self, workers: Workers | None) -> list[int]:
        ranks = self._ranks if workers is None else {x.global_rank if isinstance(x, tuple) else x for x in workers}
        if not ranks or not set(ranks) <= set(self._ranks):
            raise ValueError(f"expected some of the workers {self._ranks}, not {list(ranks)}")
        return sorted(ranks)

    def sub_group(self, workers: Workers) -> Communicator | None:
        """The communicator of some workers, given as descriptors or ranks. The others get None, and need not ask."""
        ranks = self._ranks_of(workers)
        if self.rank() not in ranks:
            return None
        part = Communicator()
        part._group, part._ranks = self._group.subgroup([self._ranks.index(rank) for rank in ranks]), ranks
        return part

    def barrier(self) -> None:
        """Wait for the other workers."""
        self._group.meet("barrier")

    def _meet(self, purpose: str, send_to_workers: Workers | None) -> bool:
        """Whether this worker is to get the result."""
        receivers = self._ranks_of(send_to_workers)
        self._group.meet(purpose)
        return self.rank() in receivers

    def gather(self, input: Any, output: list[Any] | None = None, send_to_workers: Workers | None = None) -> Any:
        """A list of each worker's dictionary, or other value that can be pickled.

        >>> C.Communicator().gather({"loss": 0.5})
        [{'loss': 0.5}]
        """
        receives = self._meet("gather", send_to_workers)
        with self._group.unbroken():
            return _delivered(self._group.gathered(input), output, receives)

    def concatenate(
        self, values: Sequence[Any], output: list[Any] | None = None, send_to_workers: Workers | None = None
    ) -> Any:
        """Each array or `Value` of a list, with the workers' joined along the first axis. Their lengths may differ.

        >>> C.Communicator().concatenate([np.arange(2)])
        [array([0, 1])]
        """
        are_values = isinstance(values, list | tuple) and all(isinstance(value, Value) for value in values)
        own: list[Any] = [value.samples for value in values] if are_values else _dense("concatenate", values)
        receives = self._meet(f"concatenate of {len(own)} {'values' if are_values else 'arrays'}", send_to_workers)
        joined = [
            _joined(parts) if are_values else _like(value, np.concatenate([np.atleast_1d(x) for x in parts]))
            for value, *parts in zip(values, *self._group.gathered(own), strict=True)
        ]
        return _delivered(joined, output, receives)

    def aggregate(
        self, values: Sequence[Any], output: list[Any] | None = None, send_to_workers: Workers | None = None
    ) -> Any:
        """Each array or `NDArrayView` of a list, summed over the workers.

        >>> C.Communicator().aggregate([np.ones(2)])
        [array([1., 1.])]
        """
        arrays = _dense("aggregate", values)
        receives = self._meet(_described("aggregate", arrays), send_to_workers)
        with self._group.unbroken():
            sums = [_like(value, summed(self._group, array)) for value, array in zip(values, arrays, strict=True)]
        return _delivered(sums, output, receives)

    def aggregate_in_place(self, values: Sequence[Any], send_to_workers: Workers | None = None) -> None:
        """As `aggregate`, writing each sum over its array."""
        for value, array in zip(values, _dense("aggregate_in_place", values), strict=True):
            if array is not _contents(value) or not array.flags.writeable or getattr(value, "is_read_only", False):
                raise ValueError(f"aggregate_in_place needs arrays that it can write to, not {value!r:.60}")
        for value, total in zip(values, self.aggregate(values, None, send_to_workers) or (), strict=False):
            _contents(value)[...] = _contents(total)

    def all_reduce_sparse_block_column(self, values: list[Any]) -> None:
        """Replace each sparse matrix or sparse `NDArrayView` of a list by its sum over the workers.

        Only the rows that have entries travel. (Axes are reversed in Python: CNTK calls them columns.)
        """
        if not isinstance(values, list) or not all(sp.issparse(_contents(value)) for value in values):
            raise TypeError("all_reduce_sparse_block_column takes a list of sparse matrices")
        matrices = [SparseRows.from_matrix(_contents(value)).to_matrix() for value in values]
        self._meet(_described("all_reduce_sparse_block_column", matrices), None)
        with self._group.unbroken():
            for number, (value, matrix) in enumerate(zip(values, matrices, strict=True)):
                if isinstance(value, NDArrayView):
                    value.contents = _summed_rows(self._group, matrix)
                else:
                    values[number] = _summed_rows(self._group, matrix)

    @property
    def bytes_sent(self) -> int:
        """How much this worker has sent to be added up, in training and in `aggregate`."""
        return self._group.bytes_sent

    @staticmethod
    def finalize() -> None:
        """Wait until all workers have finished. The end of the script does the same."""
        job.finish()

    @staticmethod
    def num_workers() -> int:
        """How many processes take part; 1 without a launcher."""
        return world().size

    @staticmethod
    def rank() -> int:
        """This worker's number, from 0."""
        return world().rank


def _delivered(result: list[Any], output: list[Any] | None, receives: bool) -> list[Any] | None:
    if receives and output is not None:
        output[:] = result
    return result if receives else None


def _summed_rows(group: Group, matrix: sp.csr_matrix) -> sp.csr_matrix:
    if group.size == 1:
        return matrix
    numbers, rows = np.flatnonzero(np.diff(matrix.indptr)), RowSum(group, matrix.shape[0])
    complete(rows.transfer(numbers, matrix[numbers].toarray(), 0))
    places, columns = rows.total.nonzero()
    return sp.csr_matrix((rows.total[places, columns], (rows.numbers[places], columns)), matrix.shape)


def mpi_communicator() -> Communicator:
    """The group of all workers.

    >>> len(C.mpi_communicator().workers())
    1
    """
    return Communicator()
