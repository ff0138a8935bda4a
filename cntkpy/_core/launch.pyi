# Its functions are for Cython alone; see launch.pxd.
