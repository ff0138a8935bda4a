"""What is timed. Each function prepares the work and returns a callable that does it, or a figure that it measured.

Modules with workloads for the original must be valid Python 3.6.
"""

import functools
import importlib
import importlib.util
import sys

import numpy as np

# How a peer is to do the work that is being prepared, such as "compiled" or "packed".
IDIOM = []


class UnavailableError(Exception):
    """The peer cannot do this work here."""


def find(workload, peer=None):
    """The function "module.function". A peer's is in the module `module_peer`, or else takes the peer's name first."""
    module, function = ("workloads." + workload).rsplit(".", 1)
    if peer and importlib.util.find_spec(f"{module}_{peer}"):
        module, peer = f"{module}_{peer}", None
    found = getattr(importlib.import_module(module), function)
    return functools.partial(found, peer) if peer else found


def restore_settings():
    """Undoes what a workload has changed for its whole process."""
    if "torch" in sys.modules:
        sys.modules["torch"].set_grad_enabled(True)
    if "torch._dynamo" in sys.modules:
        sys.modules["torch"].compiler.reset()
    if "jax" in sys.modules:
        sys.modules["jax"].config.update("jax_enable_x64", False)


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


def peak_megabytes():
    """Of this process, on Linux. getrusage would give at least the peak of the process that started it."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 / 1e6 for line in status if line.startswith("VmHWM"))


def cntk_api(peer):
    """cntkpy or the original, which run the same script."""
    return importlib.import_module(peer)
