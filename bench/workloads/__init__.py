"""What is timed. Each function imports its library, prepares the data and returns a callable; see worker.py.

Modules with workloads for the original must be valid Python 3.6.
"""

import importlib

import numpy as np


def uniform(*shape, dtype="float32", seed=0):
    """Values in [-1, 1) that start on a cache line, as PyTorch's own tensors do."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    block = np.empty(size + 64, np.uint8)
    skip = -block.ctypes.data % 64
    array = block[skip : skip + size].view(dtype).reshape(shape)
    np.random.default_rng(seed).random(dtype=dtype, out=array)
    array *= 2
    array -= 1
    return array


def cntk_api(peer):
    """cntkpy or the original, which run the same script."""
    return importlib.import_module(peer)
