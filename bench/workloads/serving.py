"""`ModelEvaluator.forward_pass`."""

import os

import numpy as np

from workloads import cntk_api, uniform
from workloads.networks import perceptron


def started(model):
    import cntkpy as C

    evaluator = C.eval.ModelEvaluator(model)
    evaluator.start()
    return evaluator


def dense(peer, sizes, samples):
    C = cntk_api(peer)
    evaluator, inputs = started(perceptron(C, sizes, "relu")[1]), [uniform(samples * sizes[0])]
    outputs = evaluator.output_schema.create_buffers([samples])
    return lambda: evaluator.forward_pass(inputs, outputs)


def lstm_frame(peer, width, cells, classes):
    C = cntk_api(peer)
    states = C.layers.Recurrence(C.layers.LSTM(cells))(C.sequence.input_variable(width))
    evaluator, inputs = started(C.layers.Dense(classes)(states)), [uniform(width)]
    outputs = evaluator.output_schema.create_buffers([1])
    evaluator.forward_pass(inputs, outputs)
    return lambda: evaluator.forward_pass(inputs, outputs, False)


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def growth(calls):
    """The KiB by which a process grows over streamed passes of changing lengths, forms and buffers."""
    import cntkpy as C

    x, words = C.sequence.input_variable(4), C.sequence.input_variable(9, is_sparse=True)
    evaluator = started(C.layers.Recurrence(C.layers.LSTM(8))(x + C.layers.Embedding(4)(words)))
    buffers = evaluator.output_schema.create_buffers([5])
    pieces = [
        [uniform(n, 4), C.eval.SparseBuffer(uniform(n), np.arange(n, dtype=np.int32), np.arange(n + 1))]
        for n in range(1, 6)
    ]
    # Lists need converting, and an empty input is refused.
    pieces += [[pieces[0][0].tolist(), pieces[0][1]], [[], pieces[0][1]]]

    def run(count):
        for call in range(count):
            try:
                evaluator.forward_pass(pieces[call % 7], buffers if call % 2 else None, reset=call % 100 == 0)
            except ValueError:
                assert call % 7 == 6

    run(10_000)
    before = resident_bytes()
    run(calls)
    return (resident_bytes() - before) / 1024
