cimport numpy as cnp


cdef int multiply_dense(
    double alpha, cnp.ndarray a, bint transpose_a, cnp.ndarray b, bint transpose_b, double beta, cnp.ndarray c
) except -1
cdef list sparse_arrays(sparse)
cdef cnp.ndarray multiply_sparse(sparse, list arrays, cnp.ndarray dense)
