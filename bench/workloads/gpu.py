"""Other modules' workloads, on GPU 0.

With CNTKPY_BENCH_STAND_IN set, cntkpy gets the tests' stand-in for CUDA and PyTorch gets the CPU. That only shows that
the benchmarks run.
"""

import math
import os
import statistics
import sys
import time
from pathlib import Path

from workloads import IDIOM, UnavailableError, find, uniform

IS_STAND_IN = bool(os.environ.get("CNTKPY_BENCH_STAND_IN"))
# Work on a GPU is only queued, so each timed call does it this often and then waits for it.
REPEATS = 20


def _start_cntkpy(is_tf32):
    import cntkpy as C

    if IS_STAND_IN:
        sys.path.append(str(Path(__file__).parents[2] / "tests/cuda"))
        __import__("stand_in").install()
    C.try_set_default_device(C.gpu(0))
    C.device.allow_tf32(is_tf32)
    return C.device.synchronize


def _start_torch(is_tf32):
    """PyTorch's data is on the GPU before the timing starts. cntkpy's training steps include their uploads."""
    import torch

    if not (IS_STAND_IN or torch.cuda.is_available()):
        raise UnavailableError
    device = "cpu" if IS_STAND_IN else "cuda"
    torch.set_default_device(device)
    torch.from_numpy = lambda array: torch.as_tensor(array, device=device)
    torch.set_float32_matmul_precision("high" if is_tf32 else "highest")
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = is_tf32, True
    if "compiled" in IDIOM:
        __import__("torch._inductor.config")
        torch._inductor.config.triton.cudagraphs = True
    return getattr(torch, device).synchronize


def _repeating(work, wait):
    def run():
        for _ in range(REPEATS):
            work()
        wait()

    return run


def repeated(peer, is_tf32, workload, *arguments):
    wait = (_start_torch if peer == "torch" else _start_cntkpy)(is_tf32)
    return _repeating(find(workload, peer)(*arguments), wait)


def _seconds(work):
    times = []
    for _ in range(2 if IS_STAND_IN else 15):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def time_over_copy(workload, passes, shape, bias_shape):
    """A workload's time, over what its `passes` through the tensor take at the speed of the driver's own copy."""
    import cntkpy as C
    from cntkpy._core.tensor_view import contiguous_view

    work = repeated("cntkpy", False, workload, shape, bias_shape)
    source = C.TensorView(uniform(math.prod(shape)))
    copy = _repeating(lambda: contiguous_view(source, copies=True), C.device.synchronize)
    return _seconds(work) / (_seconds(copy) * passes / 2)
