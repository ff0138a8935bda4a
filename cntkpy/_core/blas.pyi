# Its functions are for Cython alone; see blas.pxd.
