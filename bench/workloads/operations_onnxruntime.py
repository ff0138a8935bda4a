"""The cases of `operations`, as ONNX graphs."""

import numpy as np
from onnx import helper

from workloads import uniform
from workloads.networks_onnxruntime import runner


def node(kind, inputs="x", outputs="y", **attributes):
    return helper.make_node(kind, inputs.split(), outputs.split(), **attributes)


def evaluate(case, shape):
    nodes = {
        "relu": [node("Relu")],
        "tanh": [node("Tanh")],
        "selu": [node("Selu")],
        "sin": [node("Sin")],
        "pow": [node("Add", "x two", "a"), node("Pow", "a power")],
        "log of 1 + exp": [node("Exp", "x", "a"), node("Add", "a one", "b"), node("Log", "b")],
        "select": [node("Greater", "x half", "a"), node("Mul", "x x", "b"), node("Where", "a x b")],
        "softmax": [node("Softmax")],
        "reduce_sum": [node("ReduceSum", "x last")],
        "reduce_max": [node("ReduceMax", axes=[-1])],
        "reduce_l2": [node("ReduceL2", axes=[-1])],
        "layer normalization": [node("LayerNormalization", "x scale bias")],
        "slice and splice": [node("Split", "x sizes", "a b", axis=1), node("Concat", "b a", axis=1)],
        "top_k": [node("TopK", "x ten", "y places")],
        "normal": [node("RandomNormalLike")],
        "softmax over channels": [node("Softmax", axis=1)],
        "mean over channels": [node("ReduceMean", axes=[1])],
        "argmax over channels": [node("ArgMax", axis=1)],
        "transpose": [node("Transpose", perm=[0, 2, 3, 1])],
        "reflect pad": [node("Pad", "x pads", mode="reflect")],
        "depth_to_space": [node("DepthToSpace", blocksize=2)],
        "max pooling": [node("MaxPool", kernel_shape=[3, 3], strides=[2, 2])],
        "average pooling": [node("AveragePool", kernel_shape=[2, 2], strides=[2, 2])],
        "convolution": [node("Conv", "x kernel", pads=[1] * 4)],
        "transposed convolution": [node("ConvTranspose", "x kernel", strides=[2, 2])],
    }[case]
    numbers = {"half": 0.5, "one": 1, "power": 1.5, "two": 2}
    lists = {"last": [-1], "ten": [10], "sizes": [7, shape[1] - 7], "pads": [0, 0, 2, 2] * 2}
    constants = {
        **{name: np.array(number, np.float32) for name, number in numbers.items()},
        **{name: np.array(values) for name, values in lists.items()},
        "scale": (shape[-1],),
        "bias": (shape[-1],),
        "kernel": (shape[1], shape[1], 3, 3),
    }
    return runner(
        nodes, {name: constants[name] for one in nodes for name in one.input if name in constants}, uniform(*shape)
    )
