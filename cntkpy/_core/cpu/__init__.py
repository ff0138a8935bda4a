"""The CPU kernels. setup.py builds `kernels.pxi` into one module for each CPU level and precision."""
