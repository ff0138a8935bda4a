"""CNTK's `Value`: a minibatch for one variable."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from cntkpy._core.devices import DLPACK_CPU, DeviceDescriptor, is_on_gpu, resolve_device
from cntkpy._runtime.array_view import NDArrayView
from cntkpy._runtime.conversion import Receiver, Slot, numeric_array, to_samples
from cntkpy._runtime.resident import Resident, device_of, moved
from cntkpy._runtime.samples import MAX_SPARSE_WIDTH, Samples, SparseRows


class Value:
    """A minibatch of samples or sequences, dense or sparse.

    `batch` is an array or sparse matrix with the batch axis first, or a list with one of those for each sequence.
    `seq_starts` is False for each sequence that continues one of the previous minibatch. Dense samples are on a
    GPU if they are given that `device`, or made from memory that is there.

    >>> value = C.Value([np.ones((2, 3)), np.ones((1, 3))])
    >>> value.shape, value.mask.tolist()
    ((2, 2, 3), [[2, 1], [2, 0]])
    """

    ONE_HOT_SKIP = 2**32 - 1

    samples: Samples
    # A bare array says nothing of which axes are dynamic, so it is read again for each variable that it meets.
    _view: NDArrayView | None = None
    is_read_only = False
    is_valid = True  # it owns its memory, which no later run overwrites

    def __init__(
        self, batch: Any, seq_starts: Sequence[bool] | None = None, device: DeviceDescriptor | None = None
    ) -> None:
        if isinstance(batch, list) and batch:
            views = [_view_of(sequence) for sequence in batch]
            first, dynamic_rank = views[0], 2
            batch = [view.contents for view in views]
        else:
            first, dynamic_rank = _view_of(batch), 1
            if device is not None and not first.is_sparse:
                first = NDArrayView.from_dense(first.contents, device, first.is_read_only, borrow=True)
            self._view = batch = first
        receiver = Slot(first.shape[1:], first.dtype, first.is_sparse, (None,) * dynamic_rank)
        self.samples = moved(samples_for(receiver, batch, seq_starts), device)

    @classmethod
    def from_samples(cls, samples: Samples) -> Self:
        """Wrap `samples` without copying or checking them."""
        value = cls.__new__(cls)
        value.samples = samples
        return value

    @staticmethod
    def create(
        var: Receiver,
        data: Any,
        seq_starts: Sequence[bool] | None = None,
        device: DeviceDescriptor | None = None,
        read_only: bool = False,
    ) -> Value:
        """The value that `data` is when fed to `var`."""
        if isinstance(data, list) and data and var.dynamic_axes:
            # As in CNTK, each item is a sequence, if only of one sample.
            var = Slot(var.shape, var.dtype, var.is_sparse or sp.issparse(data[0]), (None, None))
        elif not var.dynamic_axes and isinstance(data, list) and data and sp.issparse(data[0]):
            raise ValueError(f"{var!r} has no dynamic axes, and cannot take a list of sparse sequences")
        elif seq_starts is None and isinstance(data, np.ndarray | list) and not var.is_sparse:
            array = numeric_array(data, var.dtype).copy()
            if var.dynamic_axes:
                samples_for(var, array)
            return Value(array, device=device)
        value = Value.from_samples(moved(samples_for(var, data, seq_starts), device))
        value.is_read_only = read_only
        return value

    @staticmethod
    def one_hot(batch: Any, num_classes: Any, dtype: Any = None, device: DeviceDescriptor | None = None) -> Value:
        """Sparse one-hot samples from a list of class numbers, or from one such list for each sequence.

        >>> C.Value.one_hot([2, 0], 3).asarray().toarray().tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
        """
        resolve_device(device)
        shape = tuple(int(size) for size in np.atleast_1d(num_classes))
        if min(shape) < 1 or shape[-1] > MAX_SPARSE_WIDTH or len(batch) == 0:
            raise ValueError(f"one_hot needs samples, and from 1 to {MAX_SPARSE_WIDTH} classes, not {num_classes}")
        has_sequences = np.ndim(batch[0]) > 0
        classes = np.concatenate([np.ravel(sequence) for sequence in batch]) if has_sequences else np.asarray(batch)
        if classes.dtype.kind not in "iuf" or np.any(classes != np.floor(classes)):
            raise ValueError(f"one_hot needs whole numbers, got elements of type {classes.dtype}")
        present = classes != Value.ONE_HOT_SKIP
        classes = classes[present]
        outside = classes[(classes < 0) | (classes >= shape[-1])]
        if len(outside):
            raise ValueError(f"one_hot: class {outside[0]} is outside the {shape[-1]} classes")
        indptr = np.concatenate([[0], np.cumsum(present)])
        rows = SparseRows(indptr, classes.astype(np.int32), np.ones(len(classes), dtype or np.float32), shape[-1])
        lengths = np.array([np.size(sequence) for sequence in batch], np.int64) if has_sequences else None
        receiver = Slot(shape, rows.data.dtype, True, (None,) * (1 + has_sequences))
        return Value.from_samples(to_samples(Samples(rows, shape[-1:], lengths), receiver))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of sequences, the length of the longest if there is a sequence axis, and the sample's shape."""
        if self._view is not None:
            return self._view.shape
        samples = self.samples
        steps = () if samples.lengths is None else (int(samples.lengths.max(initial=0)),)
        return (samples.batch_size, *steps, *samples.shape)

    @property
    def mask(self) -> np.ndarray:
        """Sequences by steps: 2 where a sequence starts, 1 on its other samples and 0 on padding."""
        return self.samples.mask()

    @property
    def data(self) -> NDArrayView:
        """The samples as one array, with zeros after the shorter sequences."""
        return NDArrayView.from_samples(self.samples, self.shape) if self._view is None else self._view

    @property
    def dtype(self) -> type:
        """The NumPy type of its elements."""
        return self.samples.dtype.type

    @property
    def is_sparse(self) -> bool:
        """Whether only its non-zero elements are stored."""
        return not isinstance(self.samples, Resident) and isinstance(self.samples.rows, SparseRows)

    @property
    def device(self) -> DeviceDescriptor:
        """Where its elements are."""
        return device_of(self.samples)

    def __len__(self) -> int:
        return self.samples.batch_size

    def __repr__(self) -> str:
        return f"Value([{' x '.join(map(str, self.shape))}], {self.device})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.data.__array__(dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.data.__dlpack_device__() if isinstance(self.samples, Resident) else (DLPACK_CPU, 0)

    def asarray(self) -> Any:
        """A padded array, or a CSR matrix if the value is sparse and has no sequence axis."""
        if self._view is not None:
            return self._view.asarray()
        if self.is_sparse and self.samples.lengths is None and isinstance(rows := self.samples.rows, SparseRows):
            return rows.to_matrix()
        return self.samples.padded()

    def as_sequences(self, variable: Receiver | None = None) -> list[Any]:
        """One array or CSR matrix for each sequence, without padding; each sample if it is dense and has none."""
        if self.samples.lengths is None and not self.is_sparse:
            return list(np.atleast_1d(self.asarray()))
        is_reshaped = variable is not None and variable.shape != self.samples.shape
        return list((samples_for(variable, self) if variable and is_reshaped else self.samples).sequences())


def _view_of(data: Any) -> NDArrayView:
    is_ready = isinstance(data, NDArrayView) or sp.issparse(data) or is_on_gpu(data)
    return NDArrayView.from_data(data if is_ready else numeric_array(data), borrow=True)


def samples_for(receiver: Receiver, data: Any, starts: Sequence[bool] | None = None) -> Samples:
    """Anything that can be fed to a variable, as checked samples. A reader's minibatch holds its value in `data`."""
    if isinstance(data, list):
        if data and isinstance(data[0], NDArrayView):
            data = [view.contents for view in data]
    elif not isinstance(data, np.ndarray):
        value = data if isinstance(data, Value) else getattr(data, "data", None)
        if isinstance(value, Value):
            data = value.samples
            # A sequence axis may be taken for a static one.
            if value._view is not None or (data.shape != receiver.shape and value.shape[1:] == receiver.shape):
                if starts is None and data.continues is not None:
                    starts = list(data.continues < 0)
                data = value.data
        if isinstance(data, NDArrayView):
            data = data.fed_as(len(receiver.shape), len(receiver.dynamic_axes) > 1)
    if starts is not None and isinstance(data, np.ndarray) and len(starts) > 1 and len(receiver.dynamic_axes) > 1:
        data = list(np.atleast_1d(data))
    return to_samples(data, receiver, starts)


def asvalue(variable: Receiver, data_array: Any) -> Value:
    """The data as a `Value` for the variable.

    >>> C.asvalue(C.sequence.input_variable(1), [[[1], [2]], [[3]]]).mask.tolist()
    [[2, 1], [2, 0]]
    """
    return Value.create(variable, data_array)


def asarray(value: Any, dtype: Any = None) -> Any:
    """A value, view, parameter, constant or list of numbers as an array, or as a CSR matrix if it is sparse.

    >>> C.asarray(C.constant([1, 2]), np.float64)
    array([1., 2.])
    """
    array = value.asarray() if hasattr(value, "asarray") else np.asarray(value)
    if array.dtype == object:
        raise ValueError(f"a {type(value).__name__} like this one does not make an array of numbers")
    return array if dtype is None else array.astype(dtype)
