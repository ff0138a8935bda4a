"""Convolutional networks through CNTK's API, and what every peer needs to build the same.

A network is "resnet20", or the input's shape and a (filters, size) for each padded convolution, which is followed by
a rectifier and 2x2 max pooling. A dense layer of ten classes ends both. It can also be the path of CNTK's published
ResNet-20, for which the libraries that cannot read it build "resnet20": the same layers, less a scaling of the input.
"""

import numpy as np

from workloads import cntk_api, uniform
from workloads.networks import stepper

CLASSES = 10
# The filters and the stride of each block.
RESNET_BLOCKS = [(filters, 2 if filters > 16 and not i else 1) for filters in (16, 32, 64) for i in range(3)]


def shape_of(network):
    return (3, 32, 32) if isinstance(network, str) else network[0]


def image_data(network, batch, dtype="float32"):
    return uniform(batch, *shape_of(network), dtype=dtype), np.random.RandomState(0).randint(CLASSES, size=batch)


def resnet20(C, x):
    def normalized(x, filters, size, stride):
        y = C.layers.Convolution2D(size, filters, pad=True, strides=stride, bias=False)(x)
        return C.layers.BatchNormalization(map_rank=1)(y)

    x = C.relu(normalized(x, 16, 3, 1))
    for filters, stride in RESNET_BLOCKS:
        shortcut = normalized(x, filters, 1, stride) if stride > 1 else x
        x = C.relu(normalized(C.relu(normalized(x, filters, 3, stride)), filters, 3, 1) + shortcut)
    return C.layers.GlobalAveragePooling()(x)


def build(C, network, features):
    hidden = x = C.input_variable(features.shape[1:])
    if isinstance(network, str) and network != "resnet20":
        scores = C.combine([C.load_model(network).outputs[-1]])
        return x, scores.clone("share", {scores.arguments[0]: x})
    if network == "resnet20":
        hidden = resnet20(C, x)
    else:
        for filters, size in network[1:]:
            hidden = C.layers.MaxPooling((2, 2), 2)(C.layers.Convolution2D(size, filters, C.relu, pad=True)(hidden))
    return x, C.layers.Dense(CLASSES)(hidden)


def train(peer, network, batch, dtype="float32"):
    C, (features, labels) = cntk_api(peer), image_data(network, batch, dtype)
    with C.default_options(dtype=np.dtype(dtype).type):
        (x, model), y = build(C, network, features), C.input_variable(CLASSES)
    minibatch = {x: features, y: np.eye(CLASSES, dtype=dtype)[labels]}
    return stepper(C, model, y, C.momentum_sgd(model.parameters, 0.001, 0.9), [minibatch])


def evaluate(peer, network, batch):
    features = image_data(network, batch)[0]
    x, model = build(cntk_api(peer), network, features)
    for constant in model.constants if network == "resnet20" else ():
        constant.value = np.ones(constant.shape, "f")
    arguments = {x: features}
    return lambda: model.eval(arguments)
