"""The networks of `images` in JAX, channels last. Batch normalisation keeps no running statistics."""

import jax

from workloads.images import CLASSES, RESNET_BLOCKS, image_data
from workloads.networks_jax import MOMENTUM, dense_parameters, evaluator, stepper, use, weights, zeros


def convolved(x, kernel, stride=1):
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def pooled(x):
    return jax.lax.reduce_window(x, -float("inf"), jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def resnet20(is_training):
    def own(inputs, filters, size):
        return weights(size, size, inputs, filters), zeros(filters) + 1, zeros(filters)

    def normalized(x, kernel, scale, bias, stride=1):
        y = convolved(x, kernel, stride)
        return (jax.nn.standardize(y, (0, 1, 2)) * scale if is_training else y) + bias

    def scores_of(parameters, x):
        stem, blocks, (matrix, bias) = parameters
        x = jax.nn.relu(normalized(x, *stem))
        for (first, second, *shortcut), (_, stride) in zip(blocks, RESNET_BLOCKS):
            inner = normalized(jax.nn.relu(normalized(x, *first, stride)), *second)
            x = jax.nn.relu(inner + (normalized(x, *shortcut[0], stride) if shortcut else x))
        return x.mean((1, 2)) @ matrix + bias

    blocks = [
        [own(filters // stride, filters, 3), own(filters, filters, 3), own(filters // stride, filters, 1)][: 1 + stride]
        for filters, stride in RESNET_BLOCKS
    ]
    return scores_of, [own(3, 16, 3), blocks, dense_parameters([64, CLASSES])]


def build(network, is_training):
    if isinstance(network, str):
        return resnet20(is_training)

    def scores_of(parameters, x):
        *layers, (matrix, last_bias) = parameters
        for kernel, bias in layers:
            x = jax.nn.relu(pooled(convolved(x, kernel)) + bias)
        return x.reshape(len(x), -1) @ matrix + last_bias

    layers, (inputs, rows, columns) = [], network[0]
    for filters, size in network[1:]:
        layers.append((weights(size, size, inputs, filters), zeros(filters)))
        inputs, rows, columns = filters, rows // 2, columns // 2
    return scores_of, [*layers, dense_parameters([inputs * rows * columns, CLASSES])]


def train(network, batch, dtype="float32"):
    use(dtype)
    features, labels = image_data(network, batch, dtype)
    return stepper(*build(network, True), MOMENTUM, [(features.transpose(0, 2, 3, 1), labels)])


def evaluate(network, batch):
    return evaluator(*build(network, False), image_data(network, batch)[0].transpose(0, 2, 3, 1))
