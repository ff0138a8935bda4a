"""Start-up, compilation and memory. Each function returns its figure."""

import importlib
import resource
import time

import numpy as np


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def seconds_of(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def import_seconds():
    for module in ("scipy.sparse", "scipy.linalg.cython_blas"):
        importlib.import_module(module)
    return seconds_of(lambda: importlib.import_module("cntkpy"))


def prepared(workload, arguments):
    module, function = workload.split(".")
    return getattr(importlib.import_module("workloads." + module), function)(*arguments)


def first_call_seconds(workload, *arguments):
    return seconds_of(prepared(workload, arguments))


def peak_of(workload, *arguments):
    """Of the whole process, and so with the library's own size."""
    work = prepared(workload, arguments)
    for _ in range(5):
        work()
    return peak_megabytes()


def compile_microseconds_per_node(nodes):
    """A residual stack, whose layers are a product, a bias, an activation and a sum."""
    import cntkpy as C

    hidden = C.input_variable(8)
    for _ in range(nodes // 4):
        hidden = hidden + C.layers.Dense(8, C.tanh)(hidden)
    trainer = C.Trainer(None, C.reduce_sum(hidden), C.momentum_sgd(hidden.parameters, 0.001, 0.9))
    return seconds_of(lambda: trainer.train_minibatch(np.ones((2, 8), np.float32))) / nodes * 1e6


def growth_over_changing_shapes(minibatches):
    """In peak memory, after the first tenth of the minibatches."""
    import cntkpy as C

    x, random = C.sequence.input_variable(16), np.random.default_rng(0)
    loss = C.squared_error(C.layers.Recurrence(C.layers.LSTM(16))(x), x)
    trainer = C.Trainer(None, loss, C.adam(loss.parameters, 0.001, 0.9))
    for number in range(minibatches):
        if number == minibatches // 10:
            early = peak_megabytes()
        trainer.train_minibatch([np.ones((n, 16), np.float32) for n in random.integers(1, 60, random.integers(1, 33))])
    return peak_megabytes() - early
