"""Loading a model and evaluating it once."""

import os
import time

import numpy as np

from workloads import cntk_api, peak_megabytes, uniform


def save_dense(path, width, depth):
    import cntkpy as C

    y = C.input_variable(width)
    for seed in range(depth):
        y = C.layers.Dense(width, C.tanh, init=uniform(width, width, seed=seed) / 50)(y)
    y.save(path)
    return 0


def _load_and_evaluate(C, path):
    model = C.load_model(path)
    [output] = [x for x in model.outputs if x.dynamic_axes]
    scores = C.combine([output])
    [x] = scores.arguments
    scores.eval({x: np.ones((1,) * len(x.dynamic_axes) + x.shape, np.float32)})


def seconds_to_first_result(peer, path):
    """In a fresh process, once the library is imported."""
    C = cntk_api(peer)
    start = time.perf_counter()
    _load_and_evaluate(C, path)
    return time.perf_counter() - start


def load_and_evaluate(peer, path):
    C = cntk_api(peer)
    return lambda: _load_and_evaluate(C, path)


def peak_memory(peer, path):
    """Of the whole process, in file sizes."""
    _load_and_evaluate(cntk_api(peer), path)
    return peak_megabytes() * 1e6 / os.path.getsize(path)
