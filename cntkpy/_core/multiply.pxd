cimport numpy as cnp


cdef int multiply_dense(
    double alpha, cnp.ndarray a, bint transpose_a, cnp.ndarray b, bint transpose_b, double beta, cnp.ndarray c
) except -1
cdef cnp.ndarray multiply_sparse(sparse, cnp.ndarray dense)
