"""Picks the build of the CPU kernels."""

import importlib
import os

import numpy as np


cdef extern from "platform.h":
    bint has_avx2()
    bint has_avx512()


def supported_levels():
    """The CPU levels that this machine can run, best last."""
    return ("baseline",) + ("avx2",) * has_avx2() + ("avx512",) * has_avx512()


def level():
    return _level


def use_level(name):
    """Set the level of Matrix, TensorView and the plans compiled from now on."""
    global _level
    if name not in supported_levels():
        raise ValueError(f"CPU level {name!r} is not one that this machine runs: {', '.join(supported_levels())}")
    for bits in (32, 64):
        KERNELS[bits // 8] = importlib.import_module(f"cntkpy._core.cpu.{name}_{bits}").KERNELS
    _level = name


def kernel_address(name, dtype):
    return KERNELS[np.dtype(dtype).itemsize][name]


# By the size of an element, then by name.
KERNELS = {}
use_level(os.environ.get("CNTKPY_CPU_LEVEL") or supported_levels()[len(supported_levels()) - 1])
