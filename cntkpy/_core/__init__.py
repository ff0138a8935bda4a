"""Everything that touches elements one by one: kernels, the thread pool, the plan executor, Matrix and TensorView.

A kernel is a C function from strided tensors to strided tensors (`abi.pxd`). It neither allocates nor holds the GIL,
and it cuts its work into shares that depend only on the sizes and the thread count, so a run repeats bit for bit.
`cpu/` holds one source for the kernels, built for each CPU level and precision; `backend` picks the build. `cuda/`
has them for GPUs. `executor` replays lists of kernel calls, and `matrix` and `tensor_view` make single ones.
"""

import os
from importlib.util import find_spec

if find_spec(f"{__name__}.executor") is None:
    raise ImportError(
        f"{os.path.dirname(os.path.dirname(__file__))} holds cntkpy's source, which is not compiled: "
        "start Python in another folder to get the installed package, or install with `pip install -e .`"
    )
