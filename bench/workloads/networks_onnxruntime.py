"""The networks of `networks` as ONNX graphs, with ONNX Runtime's own LSTM."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from workloads import IDIOM, uniform
from workloads.networks import EMBEDDING, SLOTS, WORDS, dense_data, padded, words_of


def session_of(nodes, weights, feeds, outputs):
    """A shape among the weights stands for random ones. The idiom "alone" keeps to one thread."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    tensors = [
        numpy_helper.from_array(uniform(*x) * np.float32(0.05) if isinstance(x, tuple) else x, name)
        for name, x in weights.items()
    ]
    graph = helper.make_graph(nodes, "model", inputs, list(map(helper.make_empty_tensor_value_info, outputs)), tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int("alone" in IDIOM)
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def runner(nodes, weights, x):
    """The nodes turn "x" into the last one's outputs. The idiom "bound" reuses the memory of those."""
    feeds, outputs = {"x": x}, list(nodes[-1].output)
    session = session_of(nodes, weights, feeds, outputs)
    if "bound" not in IDIOM:
        return lambda: session.run(outputs, feeds)
    binding, results = session.io_binding(), session.run(outputs, feeds)
    binding.bind_cpu_input("x", x)
    for name, result in zip(outputs, results):
        binding.bind_ortvalue_output(name, onnxruntime.OrtValue.ortvalue_from_numpy(result))
    return lambda alive=(x, results): session.run_with_iobinding(binding)


def evaluate_dense(sizes, activation, batch):
    nodes, weights, value = [], {}, "x"
    for i, (a, b) in enumerate(zip(sizes, sizes[1:])):
        weights.update({f"W{i}": (a, b), f"b{i}": (b,)})
        nodes.append(helper.make_node("Gemm", [value, f"W{i}", f"b{i}"], [f"z{i}"]))
        nodes.append(helper.make_node(activation.capitalize(), [f"z{i}"], [f"h{i}"]))
        value = f"h{i}"
    return runner(nodes[:-1], weights, dense_data(sizes, batch)[0])


def evaluate_tagger(cell, width, depth, directions, lengths):
    gates, inputs, way = width * {"LSTM": 4, "GRU": 3}[cell], EMBEDDING, ("forward", "bidirectional")[directions - 1]
    weights = {"E": (WORDS, EMBEDDING), "D": (directions * width, SLOTS), "b": (SLOTS,)}
    weights.update(lengths=np.array(lengths, np.int32), shape=np.array([max(lengths), len(lengths), -1]))
    nodes = [helper.make_node("Gather", ["E", "x"], ["h0"])]
    for i in range(depth):
        own = {f"W{i}": (gates, inputs), f"R{i}": (gates, width), f"B{i}": (2 * gates,)}
        weights.update({name: (directions, *shape) for name, shape in own.items()})
        nodes.append(helper.make_node(cell, [f"h{i}", *own, "lengths"], [f"s{i}"], hidden_size=width, direction=way))
        if directions > 1:
            nodes.append(helper.make_node("Transpose", [f"s{i}"], [f"t{i}"], perm=[0, 2, 1, 3]))
        nodes.append(helper.make_node("Reshape", [nodes[-1].output[0], "shape"], [f"h{i + 1}"]))
        inputs = directions * width
    nodes.append(helper.make_node("Flatten", [f"h{depth}"], ["rows"], axis=2))
    nodes.append(helper.make_node("Gemm", ["rows", "D", "b"], ["y"]))
    return runner(nodes, weights, padded(words_of(lengths), 0))
