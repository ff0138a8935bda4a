from cntkpy._core.abi cimport Gemm, Team


cdef bint multiply(Team* team, const Gemm* gemm, Py_ssize_t itemsize) noexcept nogil
