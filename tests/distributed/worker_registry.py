"""The list of checks that every rank runs, and what they all use.

Most train a second model with plain learners on all the data, as one process would, and compare.
"""

import os
from functools import partial
from pathlib import Path

import numpy as np

import cntkpy as C

everyone, folder = C.mpi_communicator(), Path(os.environ.get("JOB_FOLDER", ""))
rank, workers = everyone.rank(), everyone.num_workers()
parallel = C.data_parallel_distributed_learner
CHECKS = {}
WRAPS = {
    "parallel": parallel,
    "quantised": partial(parallel, num_quantization_bits=1),
    "blocks": partial(C.block_momentum_distributed_learner, block_size=25 * 3),
}


def check(*cases):
    def register(function):
        for case in cases or [()]:
            arguments = case if isinstance(case, tuple) else (case,)
            CHECKS["-".join(map(str, [function.__name__, *arguments]))] = partial(function, *arguments)

    return register


def assert_same_everywhere(array):
    for other in everyone.gather(array):
        np.testing.assert_array_equal(other, array)
