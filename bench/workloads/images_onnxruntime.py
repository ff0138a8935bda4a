"""The networks of `images` as ONNX graphs. Batch normalisation is already folded into the convolutions."""

from onnx import helper

from workloads.images import CLASSES, RESNET_BLOCKS, image_data
from workloads.networks_onnxruntime import runner


def evaluate(network, batch):
    features, nodes, weights = image_data(network, batch)[0], [], {}

    def node(kind, *inputs, **attributes):
        """A shape among the inputs stands for new weights."""
        names = [x if isinstance(x, str) else f"w{len(nodes)}_{i}" for i, x in enumerate(inputs)]
        weights.update({name: x for name, x in zip(names, inputs) if name != x})
        nodes.append(helper.make_node(kind, names, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def convolved(x, inputs, filters, size, stride=1):
        return node("Conv", x, (filters, inputs, size, size), (filters,), strides=[stride] * 2, pads=[size // 2] * 4)

    if isinstance(network, str):
        x, width = node("Relu", convolved("x", 3, 16, 3)), 64
        for filters, stride in RESNET_BLOCKS:
            shortcut = convolved(x, filters // stride, filters, 1, stride) if stride > 1 else x
            inner = node("Relu", convolved(x, filters // stride, filters, 3, stride))
            x = node("Relu", node("Add", convolved(inner, filters, filters, 3), shortcut))
        x = node("GlobalAveragePool", x)
    else:
        x, (inputs, rows, columns) = "x", network[0]
        for filters, size in network[1:]:
            x = node("MaxPool", node("Relu", convolved(x, inputs, filters, size)), kernel_shape=[2, 2], strides=[2, 2])
            inputs, rows, columns = filters, rows // 2, columns // 2
        width = inputs * rows * columns
    node("Gemm", node("Flatten", x), (width, CLASSES), (CLASSES,))
    return runner(nodes, weights, features)
