"""The networks of `networks` as ONNX graphs, with ONNX Runtime's own LSTM."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from workloads import uniform
from workloads.networks import EMBEDDING, SLOTS, WORDS, dense_data, words_of


def runner(nodes, weights, x):
    """The nodes turn "x" into "y"."""
    inputs = [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)]
    outputs = [helper.make_tensor_value_info("y", 1, None)]
    tensors = [numpy_helper.from_array(uniform(*shape) * np.float32(0.05), name) for name, shape in weights.items()]
    graph = helper.make_graph(nodes, "model", inputs, outputs, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    session, feeds = onnxruntime.InferenceSession(model.SerializeToString()), {"x": x}
    return lambda: session.run(None, feeds)


def evaluate_dense(sizes, activation, batch):
    nodes, weights, value = [], {}, "x"
    for i, (a, b) in enumerate(zip(sizes, sizes[1:])):
        weights.update({f"W{i}": (a, b), f"b{i}": (b,)})
        nodes.append(helper.make_node("Gemm", [value, f"W{i}", f"b{i}"], [f"z{i}"]))
        nodes.append(helper.make_node(activation.capitalize(), [f"z{i}"], [f"h{i}"]))
        value = f"h{i}"
    nodes[-2].output[0] = "y"
    return runner(nodes[:-1], weights, dense_data(sizes, batch)[0])


def evaluate_tagger(width, length):
    weights = {"E": (WORDS, EMBEDDING), "W": (1, 4 * width, EMBEDDING), "R": (1, 4 * width, width), "B": (1, 8 * width)}
    nodes = [
        helper.make_node("Gather", ["E", "x"], ["embedded"]),
        helper.make_node("LSTM", ["embedded", "W", "R", "B"], ["states"], hidden_size=width),
        helper.make_node("Flatten", ["states"], ["rows"], axis=3),
        helper.make_node("Gemm", ["rows", "D", "b"], ["y"]),
    ]
    return runner(nodes, {**weights, "D": (width, SLOTS), "b": (SLOTS,)}, np.stack(words_of([length]), 1))
