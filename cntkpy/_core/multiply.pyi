# Its functions are for Cython alone; see multiply.pxd.
