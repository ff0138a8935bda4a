"""`ModelEvaluator.forward_pass`, and ONNX Runtime on networks of the same shapes."""

import os

import numpy as np

from workloads import uniform
from workloads.networks import perceptron


def started(model):
    import cntkpy as C

    evaluator = C.eval.ModelEvaluator(model)
    evaluator.start()
    return evaluator


def dense(sizes, samples):
    import cntkpy as C

    evaluator, inputs = started(perceptron(C, sizes, "relu")[1]), [uniform(samples * sizes[0])]
    outputs = evaluator.output_schema.create_buffers([samples])
    return lambda: evaluator.forward_pass(inputs, outputs)


def lstm_frame(width, cells, classes):
    import cntkpy as C

    states = C.layers.Recurrence(C.layers.LSTM(cells))(C.sequence.input_variable(width))
    evaluator, inputs = started(C.layers.Dense(classes)(states)), [uniform(width)]
    outputs = evaluator.output_schema.create_buffers([1])
    evaluator.forward_pass(inputs, outputs)
    return lambda: evaluator.forward_pass(inputs, outputs, False)


def onnxruntime_lstm_frame(width, cells, classes, threads):
    """Its own LSTM, with the state passed out and in again."""
    import onnxruntime
    from onnx import helper, numpy_helper

    shapes = {"W": (1, 4 * cells, width), "R": (1, 4 * cells, cells), "B": (1, 8 * cells)}
    shapes.update(D=(cells, classes), b=(classes,))
    nodes = [
        helper.make_node("LSTM", ["x", "W", "R", "B", "", "h", "c"], ["", "new_h", "new_c"], hidden_size=cells),
        helper.make_node("Flatten", ["new_h"], ["row"], axis=2),
        helper.make_node("Gemm", ["row", "D", "b"], ["y"]),
    ]
    feeds = {"x": uniform(1, 1, width), "h": uniform(1, 1, cells), "c": uniform(1, 1, cells)}
    graph = helper.make_graph(
        nodes,
        "frame",
        [helper.make_tensor_value_info(name, 1, array.shape) for name, array in feeds.items()],
        [helper.make_tensor_value_info(name, 1, None) for name in ("y", "new_h", "new_c")],
        [numpy_helper.from_array(uniform(*shape) * np.float32(0.05), name) for name, shape in shapes.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def step():
        _, feeds["h"], feeds["c"] = session.run(None, feeds)

    return step


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def growth(calls):
    """The bytes by which a process grows over streamed passes of changing lengths, forms and buffers."""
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
    return resident_bytes() - before
