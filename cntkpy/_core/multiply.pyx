"""Matrix products on NumPy arrays and scipy.sparse matrices whose shapes and types are known to agree."""

from libc.stdint cimport int64_t

from cntkpy._core.abi cimport Call, SparseRow, Tensor
from cntkpy._core.launch cimport (
    Geometry, apply_scalar_op, beside, describe, empty_beside, is_remote, launch, may_overlap,
)

import numpy as np

cnp.import_array()


cdef inline void describe_matrix(Tensor* tensor, Geometry* geometry, cnp.ndarray array, bint transpose) noexcept:
    describe(tensor, geometry, array, 2)
    if transpose:
        geometry.shape[0], geometry.shape[1] = geometry.shape[1], geometry.shape[0]
        geometry.strides[0], geometry.strides[1] = geometry.strides[1], geometry.strides[0]


cdef int multiply_dense(
    double alpha, cnp.ndarray a, bint transpose_a, cnp.ndarray b, bint transpose_b, double beta, cnp.ndarray c
) except -1:
    cdef Tensor operands[3]
    cdef Geometry geometry[3]
    cdef int64_t[2] options = [0, 0]
    cdef Py_ssize_t itemsize = cnp.PyArray_ITEMSIZE(c)
    cdef bint flipped = cnp.PyArray_STRIDE(c, 1) != itemsize and cnp.PyArray_DIM(c, 1) > 1
    if cnp.PyArray_DIM(c, 0) == 0 or cnp.PyArray_DIM(c, 1) == 0:
        return 0
    if is_remote(a) or is_remote(b) or is_remote(c):
        a, b = beside(c, a), beside(c, b)
    # cuBLAS takes no negative strides.
    cdef bint is_reversed = is_remote(c) and min(cnp.PyArray_STRIDE(c, 0), cnp.PyArray_STRIDE(c, 1)) < 0
    if (flipped and cnp.PyArray_STRIDE(c, 0) != itemsize) or is_reversed or may_overlap(a, c) or may_overlap(b, c):
        product = empty_beside(c, (<object>c).shape, c.dtype)
        multiply_dense(1, a, transpose_a, b, transpose_b, 0, product)
        return apply_scalar_op("copy", beta, c, (product,), alpha, "sum")
    # A result stored by columns is the transposed product stored by rows.
    describe_matrix(&operands[0], &geometry[0], c, flipped)
    describe_matrix(&operands[1 + flipped], &geometry[1], a, transpose_a != flipped)
    describe_matrix(&operands[2 - flipped], &geometry[2], b, transpose_b != flipped)
    cdef Call call = Call(&operands[0], 3, &options[0], alpha, beta)
    return launch("product", itemsize, &call, <double>operands[0].size * operands[1].shape[1] / 16, c, 2, 0)


cdef int call_on(str kernel, list arrays, Py_ssize_t itemsize, Py_ssize_t first_option, double work) except -1:
    cdef Tensor operands[4]
    cdef Geometry geometry[4]
    cdef int64_t[2] options = [first_option, 0]
    cdef Call call = Call(&operands[0], len(arrays), &options[0], 1, 0)
    cdef int i
    for i in range(call.count):
        describe(&operands[i], &geometry[i], arrays[i], cnp.PyArray_NDIM(arrays[i]))
    return launch(kernel, itemsize, &call, work, arrays[0], 2, 0)


cdef list sparse_arrays(sparse):
    """The offsets, indices and values of a CSR or CSC matrix, as the kernels take them."""
    indices = sparse.indices if sparse.indices.dtype == np.int32 else sparse.indices.clip(-1, 2**31 - 1)
    return [
        np.ascontiguousarray(sparse.indptr, np.int64),
        np.ascontiguousarray(indices, np.int32),
        np.ascontiguousarray(sparse.data),
    ]


cdef cnp.ndarray multiply_sparse(sparse, list arrays, cnp.ndarray dense):
    """sparse @ dense, where `dense` is. `arrays` are the matrix's, if a GPU holds them."""
    cdef Py_ssize_t itemsize = cnp.PyArray_ITEMSIZE(dense), width = cnp.PyArray_DIM(dense, 1)
    by_rows = sparse.format == "csr"
    lines, length = sparse.shape if by_rows else sparse.shape[::-1]
    rows = empty_beside(dense, (lines,), (np.void, sizeof(SparseRow)))
    parts = [rows, *[beside(dense, array) for array in arrays or sparse_arrays(sparse.astype(dense.dtype, copy=False))]]
    if call_on("sparse_rows", parts, itemsize, length, len(parts[2])):
        raise ValueError(f"the sparse matrix of shape {sparse.shape} has an index or an offset out of range")
    cdef cnp.ndarray result = empty_beside(dense, (sparse.shape[0], width), dense.dtype)
    if not cnp.PyArray_IS_C_CONTIGUOUS(dense):
        source, dense = dense, empty_beside(dense, (<object>dense).shape, dense.dtype)
        apply_scalar_op("copy", 0, dense, (source,), 1, "sum")
    if width:
        kernel = "sparse_product" if by_rows else "sparse_gradient"
        call_on(kernel, [result, rows, dense], itemsize, width, <double>len(parts[2]) * width)
    return result
