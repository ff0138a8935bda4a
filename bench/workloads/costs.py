"""Start-up, compilation and memory. Each function returns its figure."""

import importlib
import time

import numpy as np

from workloads import find, peak_megabytes


def seconds_of(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def import_seconds():
    for module in ("scipy.sparse", "scipy.linalg.cython_blas"):
        importlib.import_module(module)
    return seconds_of(lambda: importlib.import_module("cntkpy"))


def first_call_seconds(peer, workload, *arguments):
    return seconds_of(find(workload, peer)(*arguments))


def peak_growth(peer, workload, *arguments):
    """Without the size of the library itself."""
    importlib.import_module(peer)
    if peer == "torch":
        # Its optimizers load this on first use.
        importlib.import_module("torch._dynamo")
    before, work = peak_megabytes(), find(workload, peer)(*arguments)
    for _ in range(5):
        work()
    return peak_megabytes() - before


def idle_percent(peer, workload, *arguments):
    """Of one core, in the second after the last call."""
    work = find(workload, peer)(*arguments)
    for _ in range(20):
        work()
    start = time.process_time()
    time.sleep(1)
    return 100 * (time.process_time() - start)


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
