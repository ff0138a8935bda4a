"""CNTK's `NDArrayView`: one dense or sparse array."""

from collections.abc import Sequence
from math import prod
from operator import index
from typing import Any

import numpy as np
import scipy.sparse as sp

from cntkpy._core.devices import CPU, DLPACK_CPU, DeviceDescriptor, is_on_gpu, resolve_device
from cntkpy._core.tensor_view import TensorView, contiguous_view
from cntkpy._runtime.conversion import numeric_array
from cntkpy._runtime.resident import Resident
from cntkpy._runtime.samples import Samples, SparseRows


def _sizes(shape: Any) -> tuple[int, ...]:
    return tuple(map(index, shape if np.iterable(shape) else [shape]))


def _placed(array: Any, device: DeviceDescriptor | None) -> Any:
    if device is None or (resolve_device(device) is CPU and isinstance(array, np.ndarray)):
        return array
    return array.numpy() if device is CPU else TensorView(array, device=device)


class NDArrayView:
    """An array on a device, which can be fed wherever a NumPy array can. The constructor makes zeros.

    A dense one is on a GPU if it is given that `device`, or made from memory that is there.

    >>> view = C.NDArrayView.from_dense(np.arange(6.0).reshape(2, 3))
    >>> view.slice_view((1, 1), (2,)).asarray().tolist()
    [4.0, 5.0]
    """

    contents: Any  # an array, a contiguous TensorView on a GPU, or a CSR matrix as wide as the last axis
    shape: tuple[int, ...]
    is_read_only = False

    def __init__(self, shape: Any, data_type: Any, device: DeviceDescriptor | None = None) -> None:
        zeros = numeric_array(np.zeros(_sizes(shape), np.float32 if data_type == "float" else data_type))
        self.contents = _placed(zeros, device)
        self.shape = self.contents.shape

    @staticmethod
    def _holding(contents: Any, shape: tuple[int, ...], read_only: bool = False) -> NDArrayView:
        view = NDArrayView.__new__(NDArrayView)
        view.contents, view.shape, view.is_read_only = contents, shape, bool(read_only)
        return view

    @staticmethod
    def from_dense(
        np_array: np.ndarray, device: DeviceDescriptor | None = None, read_only: bool = False, borrow: bool = False
    ) -> NDArrayView:
        """A copy of the array; with `borrow`, its own memory if that is contiguous and of a float type."""
        if not isinstance(np_array, np.ndarray) and is_on_gpu(np_array):
            view = contiguous_view(TensorView(np_array), copies=not borrow)
            return NDArrayView._holding(_placed(view, device), view.shape, read_only)
        if not isinstance(np_array, np.ndarray | np.generic):
            raise TypeError(f"from_dense needs a NumPy array, not {type(np_array).__name__}")
        array = numeric_array(np_array)
        return NDArrayView._holding(_placed(array if borrow else array.copy(), device), array.shape, read_only)

    @staticmethod
    def from_csr(
        csr_array: Any,
        device: DeviceDescriptor | None = None,
        read_only: bool = False,
        borrow: bool = False,
        shape: Sequence[int] | None = None,
    ) -> NDArrayView:
        """From any sparse matrix. `shape` may split its rows over several axes."""
        resolve_device(device)
        if not sp.issparse(csr_array):
            raise TypeError(f"from_csr needs a sparse matrix, not {type(csr_array).__name__}")
        dtype = np.float64 if getattr(csr_array, "dtype", None) == np.float64 else np.float32
        matrix = SparseRows.from_matrix(csr_array).astype(dtype).to_matrix()
        sizes = matrix.shape if shape is None else _sizes(shape)
        if not sizes or min(sizes) < 0 or (prod(sizes[:-1]), sizes[-1]) != matrix.shape:
            raise ValueError(f"a sparse matrix of shape {matrix.shape} does not make the shape {sizes}")
        return NDArrayView._holding(matrix if borrow else matrix.copy(), sizes, read_only)

    @staticmethod
    def from_data(
        data: Any, device: DeviceDescriptor | None = None, read_only: bool = False, borrow: bool = False
    ) -> NDArrayView:
        """From a dense array, a sparse matrix or a view."""
        if isinstance(data, NDArrayView):
            return data
        return (NDArrayView.from_csr if sp.issparse(data) else NDArrayView.from_dense)(data, device, read_only, borrow)

    @staticmethod
    def from_samples(samples: Samples, shape: tuple[int, ...]) -> NDArrayView:
        """The samples, padded to `shape`."""
        if isinstance(samples, Resident) and prod(shape) == prod(samples.view.shape):
            return NDArrayView._holding(TensorView(samples.view, shape), shape)
        rows = samples.rows
        if not isinstance(rows, SparseRows):
            return NDArrayView._holding(samples.padded(), shape)
        valid = np.repeat(samples.mask().ravel() > 0, prod(samples.shape[:-1]))
        indptr = rows.indptr[np.concatenate([[0], np.cumsum(valid)])]
        return NDArrayView._holding(rows._replace(indptr=indptr).to_matrix(), shape)

    def fed_as(self, rank: int, has_sequences: bool) -> Any:
        """What `to_samples` takes for a variable whose samples have `rank` axes."""
        leading = len(self.shape) - rank
        if not self.is_sparse or len(self.shape) == 2 or not 0 <= leading <= 2 or not rank:
            return self.contents
        dynamic = (1, 1, *self.shape[:leading])[-2:]
        lengths = np.full(dynamic[0], dynamic[1], np.int64) if has_sequences or leading == 2 else None
        return Samples(SparseRows.from_matrix(self.contents), self.shape[leading:], lengths)

    @property
    def dtype(self) -> type:
        """The NumPy type of its elements."""
        return self.contents.dtype.type

    @property
    def is_sparse(self) -> bool:
        """Whether only its non-zero elements are stored."""
        return not isinstance(self.contents, np.ndarray | TensorView)

    @property
    def device(self) -> DeviceDescriptor:
        """Where its elements are."""
        return self.contents.device if isinstance(self.contents, TensorView) else CPU

    def __repr__(self) -> str:
        return f"NDArrayView([{' x '.join(map(str, self.shape))}], {self.device})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = self.contents.toarray().reshape(self.shape) if self.is_sparse else self.contents
        return np.array(array, dtype, copy=copy or None)

    def __dlpack__(self, **options: Any) -> Any:
        return (np.asarray(self) if self.is_sparse else self.contents).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (DLPACK_CPU, 0) if self.is_sparse else self.contents.__dlpack_device__()

    def asarray(self) -> Any:
        """A copy: a CSR matrix if it is sparse and has two axes, and otherwise an array."""
        return self.contents.copy() if self.is_sparse and len(self.shape) == 2 else np.array(self)

    to_ndarray = asarray

    def as_shape(self, shape: Any) -> NDArrayView:
        """The same elements in another shape."""
        sizes = _sizes(shape)
        if prod(sizes) != prod(self.shape) or min(sizes, default=0) < 0:
            raise ValueError(f"shape {self.shape} cannot be viewed as {sizes}")
        if isinstance(self.contents, TensorView):
            return NDArrayView._holding(TensorView(self.contents, sizes), sizes, self.is_read_only)
        if not self.is_sparse:
            return NDArrayView._holding(self.contents.reshape(sizes), sizes, self.is_read_only)
        return NDArrayView._holding(self.contents.reshape(-1, prod(sizes[-1:])).tocsr(), sizes, self.is_read_only)

    def slice_view(self, start_offset: Sequence[int], extent: Sequence[int], read_only: bool = True) -> NDArrayView:
        """The part of shape `extent` from `start_offset`. If `extent` has fewer axes, the first ones are dropped."""
        starts, kept = _sizes(start_offset), _sizes(extent)
        sizes = (1,) * (len(self.shape) - len(kept)) + kept
        if not len(starts) == len(sizes) == len(self.shape) or not all(
            0 <= start < start + size <= end for start, size, end in zip(starts, sizes, self.shape, strict=True)
        ):
            raise ValueError(f"an extent of {kept} from {starts} is not within the shape {self.shape}")
        ranges = tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))
        if isinstance(self.contents, TensorView):
            return NDArrayView._holding(TensorView(contiguous_view(self.contents[ranges]), kept), kept, read_only)
        if not self.is_sparse:
            return NDArrayView._holding(self.contents[ranges].reshape(kept), kept, read_only)
        rows = np.arange(self.contents.shape[0]).reshape(self.shape[:-1])[ranges[:-1]]
        return NDArrayView._holding(self.contents[rows.ravel(), ranges[-1]], kept, read_only)
