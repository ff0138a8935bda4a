"""TensorView: any scalar operation on strided tensors, with broadcasting and reduction."""

from cntkpy._core.launch cimport apply_scalar_op, is_remote, moved, real_array, shape_of

import operator
from importlib import import_module

import numpy as np

from cntkpy._core.devices import CPU, DLPACK_CUDA, resolve_device
from cntkpy._core.scalar_table import SCALAR_OPS

cnp.import_array()


cdef cnp.ndarray placed(source, device):
    """The source's memory, or a copy on the device. Without one, only what is new to cntkpy and on the host moves."""
    cdef bint is_shared = isinstance(source, SharedArray)
    cdef cnp.ndarray array = (<SharedArray>source).dense() if is_shared else real_array(source)
    return array if device is None and (is_shared or is_remote(array)) else moved(array, resolve_device(device))


cdef class SharedArray:
    """What Matrix and TensorView have in common: an array whose memory they share."""

    cdef cnp.ndarray dense(self):
        if self.array is None:
            raise TypeError("a sparse Matrix has no dense memory to share; `numpy()` gives a dense copy")
        return self.array

    @property
    def shape(self):
        """In NumPy's order."""
        return shape_of(self.dense())

    @property
    def dtype(self):
        """float32 or float64."""
        return self.dense().dtype

    @property
    def device(self):
        """Where its elements are."""
        return self.dense().device if is_remote(self.dense()) else CPU

    def to(self, device):
        """This object on `device`: itself, if it is there already."""
        device = resolve_device(device)
        return self if device is self.device else type(self)(self, device=device)

    def numpy(self):
        """The elements, in the same memory; from a GPU, a copy."""
        return moved(self.dense(), CPU).view()

    def is_equal_to(self, other, double tolerance=1e-8):
        """Whether the shapes agree and no two elements differ by more than `tolerance`. NaN equals nothing."""
        a, b = self.numpy(), other.numpy() if isinstance(other, SharedArray) else moved(real_array(other), CPU)
        return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=tolerance)

    def __array__(self, dtype=None, copy=None):
        if copy is False and is_remote(self.dense()):
            raise ValueError(f"NumPy cannot share memory that is on {self.device}")
        return np.array(moved(self.dense(), CPU).view(), dtype, copy=copy)

    def __dlpack__(self, **options):
        if is_remote(self.dense()):
            return import_module("cntkpy._core.cuda.dlpack").export(self.array, **options)
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return (DLPACK_CUDA, self.device.index) if is_remote(self.dense()) else self.array.__dlpack_device__()

    def __repr__(self):
        place = "" if self.device is CPU else f", device={self.device}"
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype}{place})"


cdef view_of(cnp.ndarray array):
    cdef SharedArray view = TensorView.__new__(TensorView)
    view.array = array
    return view


def empty_view(device, shape, dtype):
    """Uninitialised memory on a GPU, for a plan's result."""
    return view_of(import_module("cntkpy._core.cuda.arrays").empty(device, shape, dtype))


def contiguous_view(SharedArray source, bint copies=False):
    """The elements in C order, on the same device: in the same memory if they are so already, unless `copies`."""
    array = source.dense()
    return view_of(array.copy() if copies or not cnp.PyArray_IS_C_CONTIGUOUS(array) else array)


cdef tuple operands_of(tuple inputs):
    return tuple([
        (<SharedArray>source).dense() if isinstance(source, SharedArray)
        else source if isinstance(source, (int, float))
        else real_array(source)
        for source in inputs
    ])


class TensorView(SharedArray):
    """A tensor in the memory of an array, a Matrix or anything that speaks DLPack.

    Each scalar operation NAME gives three methods, whose inputs are tensors or numbers:

    - ``assign_NAME_of(*inputs, alpha=1)``: self = alpha * NAME(*inputs)
    - ``add_NAME_of(*inputs, alpha=1)``: self += alpha * NAME(*inputs)
    - ``do_NAME_of(beta, *inputs, alpha=1)``: self = beta * self + alpha * NAME(*inputs)

    Inputs broadcast as in NumPy, and the value is reduced over the axes that this view lacks or has at size 1.
    The keyword `reduction` is "sum" (the default), "max", "min", "product" or "log_sum".

    >>> bias = C.TensorView(np.ones(3, np.float32))
    >>> bias.do_copy_of(0.5, [[1, 2, 3], [4, 5, 6]], 1).numpy().tolist()
    [5.5, 7.5, 9.5]
    """

    def __init__(SharedArray self, array, shape=None, device=None):
        view = placed(array, device)
        if shape is not None:
            shape = tuple([operator.index(size) for size in (shape if np.ndim(shape) else [shape])])
            try:
                view = np.reshape(view, shape, copy=False)
            except ValueError:
                raise ValueError(
                    f"TensorView: memory of shape {view.shape} and strides {view.strides} cannot be seen as {shape}"
                ) from None
        self.array = view

    def __getitem__(SharedArray self, key):
        """A view of part of this one, chosen by integers and slices."""
        key = key if isinstance(key, tuple) else (key,)
        if not all([part is None or part is ... or type(part) is slice or is_integer(part) for part in key]):
            raise TypeError("a TensorView is indexed by integers and slices")
        return view_of(self.dense()[key if ... in key else (*key, ...)])

    def __reduce__(SharedArray self):
        return TensorView, (self.numpy(), None, self.device)


cdef bint is_integer(key):
    # NumPy copies elements for True and False.
    return isinstance(key, (int, np.integer)) and type(key) is not bool


cdef make_method(str prefix, str name, Py_ssize_t arity, fixed_beta):
    cdef str title = f"{prefix}_{name}_of"
    cdef Py_ssize_t first = fixed_beta is None

    def method(SharedArray self, *arguments, alpha=None, beta=fixed_beta, str reduction="sum"):
        cdef Py_ssize_t start = beta is None, extra = len(arguments) - start - arity
        if not 0 <= extra <= (alpha is None) or (not first and beta is not fixed_beta):
            raise TypeError(f"{title} takes {'beta, ' * first}{arity} inputs and perhaps alpha")
        if extra:
            alpha = arguments[start + arity]
        apply_scalar_op(
            name,
            arguments[0] if start else beta,
            self.dense(),
            operands_of(arguments[start:start + arity]),
            1 if alpha is None else alpha,
            reduction,
        )
        return self

    method.__name__ = method.__qualname__ = title
    inputs = ", ".join("xyz"[:arity])
    kept = {"assign": "", "add": "self + ", "do": "beta * self + "}[prefix]
    method.__doc__ = (
        f"``{title}({'beta, ' * (prefix == 'do')}{inputs}, alpha=1)`` sets and returns "
        f"``self = {kept}alpha * {name}({inputs})``, summed over the axes that the view lacks."
    )
    return method


for op in SCALAR_OPS.values():
    for prefix, beta in (("assign", 0), ("add", 1), ("do", None)):
        setattr(TensorView, f"{prefix}_{op.name}_of", make_method(prefix, op.name, op.arity, beta))
