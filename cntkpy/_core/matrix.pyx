"""Matrix: products, operators and in-place functions on two-dimensional data."""

cimport cython
cimport numpy as cnp

from cntkpy._core.launch cimport apply_scalar_op, beside, check_result, is_remote, moved, real_array, shape_of
from cntkpy._core.multiply cimport multiply_dense, multiply_sparse, sparse_arrays
from cntkpy._core.storage cimport new_result
from cntkpy._core.tensor_view cimport SharedArray, placed

import numbers

import numpy as np
import scipy.sparse

from cntkpy._core.devices import CPU, is_on_gpu, resolve_device
from cntkpy._core.scalar_table import SCALAR_OPS

cnp.import_array()

cdef frozenset UNARY_OPS = frozenset([name for name, op in SCALAR_OPS.items() if op.arity == 1])


@cython.final
cdef class Matrix(SharedArray):
    """A float32 or float64 matrix in the memory of an array, or a scipy.sparse matrix.

    `@` is the matrix product; `+`, `-`, `*` and `/` work on elements, broadcast, and take numbers. Each scalar
    operation NAME of one input gives a method ``inplace_NAME()``. Results are dense, except for a scaled sparse matrix.

    >>> c = C.Matrix([[1, 1]])
    >>> c += (C.Matrix([[1, 2]]) * 2.0) @ C.Matrix([[1, 0], [0, -1]])
    >>> c.inplace_linear_rectifier().numpy().tolist()
    [[3.0, 0.0]]
    """

    cdef object sparse
    cdef list resident  # its arrays, if it is on a GPU
    cdef Py_ssize_t rows, columns, itemsize

    # Makes NumPy leave `array @ matrix` and the like to the reflected operators here.
    __array_priority__ = 1000

    def __init__(self, array, device=None):
        if isinstance(array, Matrix) and (<Matrix>array).sparse is not None:
            array, device = (<Matrix>array).sparse, array.device if device is None else device
        is_sparse = scipy.sparse.issparse(array)
        if not is_sparse:
            array = placed(array, device)
        if array.ndim != 2:
            raise ValueError(f"a Matrix has two axes; got shape {array.shape}")
        if is_sparse:
            if max(array.shape) >= 2**31:
                raise ValueError(f"a side of a sparse Matrix must be below 2**31; got shape {array.shape}")
            array = array if array.format == "csc" else array.tocsr()
            array = array.astype(real_array(array.data[:0]).dtype, copy=resolve_device(device) is not CPU)
            if resolve_device(device) is not CPU:
                self.resident = [moved(part, resolve_device(device)) for part in sparse_arrays(array)]
        self.sparse, self.array = (array, None) if is_sparse else (None, array)
        (self.rows, self.columns), self.itemsize = array.shape, array.dtype.itemsize

    @property
    def shape(self):
        return self.rows, self.columns

    @property
    def dtype(self):
        return np.dtype(np.float32 if self.itemsize == 4 else np.float64)

    @property
    def device(self):
        array = self.remote()
        return CPU if array is None else array.device

    cdef cnp.ndarray remote(self):
        """One of its arrays if it is on a GPU, or None."""
        if self.resident is not None:
            return self.resident[0]
        return self.array if self.array is not None and is_remote(self.array) else None

    @property
    def is_sparse(self):
        """Whether it holds a scipy.sparse matrix."""
        return self.sparse is not None

    @property
    def T(self):
        """The transpose, in the same memory."""
        cdef Matrix result = Matrix.__new__(Matrix)
        result.array, result.sparse = (self.dense().T, None) if self.sparse is None else (None, self.sparse.T)
        result.rows, result.columns, result.itemsize = self.columns, self.rows, self.itemsize
        result.resident = self.resident
        return result

    def numpy(self):
        """The elements, in the same memory; for a sparse matrix, or from a GPU, a dense copy."""
        if self.sparse is None:
            return moved(self.dense(), CPU).view()
        self.sparse.check_format(full_check=True)
        return self.sparse.toarray()

    @staticmethod
    def multiply_and_weighted_add(double alpha, a, bint transpose_a, b, bint transpose_b, double beta, c):
        """c = alpha * a @ b + beta * c, with a or b transposed as asked. If beta is 0, what c held is ignored."""
        if not isinstance(c, SharedArray) and not (isinstance(c, np.ndarray) and c.dtype.kind == "f"):
            raise TypeError(f"multiply_and_weighted_add: c must be a Matrix or a float array, not {type(c).__name__}")
        multiply(alpha, as_matrix(a), transpose_a, as_matrix(b), transpose_b, beta, as_matrix(c))

    def __matmul__(self, other):
        cdef Matrix right = as_matrix(other)
        check_factors(self, False, right, False)
        cdef Matrix result = empty(self.rows, right.columns, self.itemsize, self, right)
        multiply(1, self, False, right, False, 0, result)
        return result

    def __rmatmul__(self, other):
        return as_matrix(other) @ self

    def __add__(self, other):
        return combine("sum", self, other, None)

    def __radd__(self, other):
        return combine("sum", other, self, None)

    def __iadd__(self, other):
        return combine("sum", self, other, self)

    def __sub__(self, other):
        return combine("difference", self, other, None)

    def __rsub__(self, other):
        return combine("difference", other, self, None)

    def __isub__(self, other):
        return combine("difference", self, other, self)

    def __mul__(self, other):
        if self.sparse is not None and isinstance(other, numbers.Real):
            return Matrix(self.sparse * self.dtype.type(other), self.device)
        return combine("elementwise_product", self, other, None)

    def __rmul__(self, other):
        return self * other

    def __imul__(self, other):
        return combine("elementwise_product", self, other, self)

    def __truediv__(self, other):
        return combine("elementwise_quotient", self, other, None)

    def __rtruediv__(self, other):
        return combine("elementwise_quotient", other, self, None)

    def __itruediv__(self, other):
        return combine("elementwise_quotient", self, other, self)

    def __neg__(self):
        return self * -1

    def __getattr__(self, str name):
        cdef str operation = name.removeprefix("inplace_")
        if operation == name or operation not in UNARY_OPS:
            raise AttributeError(f"'Matrix' object has no attribute {name!r}")

        def inplace():
            apply_scalar_op(operation, 0, self.dense(), (self.dense(),), 1, "sum")
            return self

        return inplace

    def __dir__(self):
        return [*dir(Matrix), *[f"inplace_{name}" for name in UNARY_OPS]]

    def __reduce__(self):
        return Matrix, (self.numpy() if self.sparse is None else self.sparse, self.device)


cdef inline Matrix as_matrix(source):
    """It stays where it is."""
    if isinstance(source, Matrix):
        return <Matrix>source
    return Matrix(source, None if is_on_gpu(source) else CPU)


cdef Matrix empty(Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t itemsize, left, right):
    """For a result, which is on a GPU if either operand is."""
    cdef cnp.npy_intp[2] shape = [rows, columns]
    cdef Matrix matrix = Matrix.__new__(Matrix)
    remote = (<Matrix>left).remote() if isinstance(left, Matrix) else None
    remote = (<Matrix>right).remote() if remote is None and isinstance(right, Matrix) else remote
    if remote is None:
        matrix.array = new_result(2, shape, cnp.NPY_FLOAT32 if itemsize == 4 else cnp.NPY_FLOAT64)
    else:
        matrix.array = remote.empty((rows, columns), f"f{itemsize}")
    matrix.rows, matrix.columns, matrix.itemsize = rows, columns, itemsize
    return matrix


cdef int check_factors(Matrix a, bint transpose_a, Matrix b, bint transpose_b) except -1:
    if (a.rows if transpose_a else a.columns) != (b.columns if transpose_b else b.rows):
        raise ValueError(
            f"matrix product: {a.shape}{' transposed' * transpose_a} and {b.shape}{' transposed' * transpose_b} "
            "differ in their inner sizes"
        )
    if a.itemsize != b.itemsize:
        raise TypeError(f"matrix product: the factors are {a.dtype} and {b.dtype}")
    return 0


cdef int multiply(
    double alpha, Matrix a, bint transpose_a, Matrix b, bint transpose_b, double beta, Matrix c
) except -1:
    cdef Py_ssize_t rows = a.columns if transpose_a else a.rows, columns = b.rows if transpose_b else b.columns
    check_factors(a, transpose_a, b, transpose_b)
    if c.rows != rows or c.columns != columns:
        raise ValueError(f"matrix product: the product has shape {(rows, columns)} but the result {c.shape}")
    if c.itemsize != a.itemsize:
        raise TypeError(f"matrix product: the factors are {a.dtype} but the result is {c.dtype}")
    check_result("matrix product", c.dense())
    if a.sparse is None and b.sparse is None:
        return multiply_dense(alpha, a.dense(), transpose_a, b.dense(), transpose_b, beta, c.array)
    if a.sparse is not None:
        dense = beside(c.array, element_operand(b))
        sparse = a.sparse.T if transpose_a else a.sparse
        product = multiply_sparse(sparse, a.resident, dense.T if transpose_b else dense)
    else:
        dense = beside(c.array, a.array)
        sparse = b.sparse if transpose_b else b.sparse.T
        product = multiply_sparse(sparse, b.resident, dense if transpose_a else dense.T).T
    return apply_scalar_op("copy", beta, c.array, (product,), alpha, "sum")


cdef element_operand(source):
    """A number, or an array of at most two axes."""
    if isinstance(source, Matrix):
        return source.numpy() if (<Matrix>source).array is None else (<Matrix>source).array
    if isinstance(source, (float, int, numbers.Real)):
        return float(source)
    if scipy.sparse.issparse(source):
        return Matrix(source, CPU).numpy()
    cdef cnp.ndarray array = (<SharedArray>source).dense() if isinstance(source, SharedArray) else real_array(source)
    if cnp.PyArray_NDIM(array) > 2:
        raise ValueError(f"a Matrix has two axes; got an operand of shape {shape_of(array)}")
    return array


cdef Matrix combine(str name, left, right, Matrix result):
    cdef tuple inputs = (element_operand(left), element_operand(right))
    cdef cnp.npy_intp[2] shape = [1, 1]
    cdef int axis, rank
    for source in inputs:
        rank = cnp.PyArray_NDIM(source) if cnp.PyArray_Check(source) else 0
        for axis in range(rank):
            if cnp.PyArray_DIM(source, axis) != 1:
                shape[axis + 2 - rank] = cnp.PyArray_DIM(source, axis)
    if result is None:
        itemsize = (<Matrix>(left if isinstance(left, Matrix) else right)).itemsize
        result = empty(shape[0], shape[1], itemsize, left, right)
    elif result.rows != shape[0] or result.columns != shape[1]:
        raise ValueError(f"{name}: an operand of shape {np.shape(inputs[1])} does not fit a result of {result.shape}")
    apply_scalar_op(name, 0, result.dense(), inputs, 1, "sum")
    return result
