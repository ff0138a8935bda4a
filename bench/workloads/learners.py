"""Each learner on a wide network with a small minibatch, where the update is most of a step; and a whole session."""

import numpy as np

from workloads import cntk_api, sources
from workloads.networks import dense_data, perceptron, stepper

LEARNERS = {
    "sgd": lambda C, p: C.sgd(p, 1e-3),
    "noisy sgd": lambda C, p: C.sgd(p, 1e-3, gaussian_noise_injection_std_dev=1e-4),
    "momentum": lambda C, p: C.momentum_sgd(p, 1e-3, 0.9),
    "clipped momentum with L2": lambda C, p: C.momentum_sgd(
        p, 1e-3, 0.9, l2_regularization_weight=1e-4, gradient_clipping_threshold_per_sample=1.0
    ),
    "nesterov": lambda C, p: C.nesterov(p, 1e-3, 0.9),
    "adagrad": lambda C, p: C.adagrad(p, 1e-3, need_ave_multiplier=False),
    "averaged adagrad": lambda C, p: C.adagrad(p, 1e-3),
    "adadelta": lambda C, p: C.adadelta(p, 1e-3),
    "fsadagrad": lambda C, p: C.fsadagrad(p, 1e-3, 0.9),
    "adam": lambda C, p: C.adam(p, 1e-3, 0.9),
    "adamax": lambda C, p: C.adam(p, 1e-3, 0.9, adamax=True),
    "rmsprop": lambda C, p: C.rmsprop(p, 1e-3, 0.95, 1.2, 0.7, 10, 1e-8),
    "universal sgd": lambda C, p: C.universal(
        lambda weights, gradients: C.combine([C.assign(w, w - 1e-4 * g) for w, g in zip(weights, gradients)]), p
    ),
}


def train_dense(peer, learner, sizes, batch):
    C = cntk_api(peer)
    x, model = perceptron(C, sizes, "sigmoid")
    y, (features, labels) = C.input_variable(sizes[-1]), dense_data(sizes, batch)
    minibatch = {x: features, y: np.eye(sizes[-1], dtype=np.float32)[labels]}
    return stepper(C, model, y, LEARNERS[learner](C, model.parameters), [minibatch])


def embedding_data(words, width, batch):
    random = np.random.RandomState(0)
    return [(random.randint(words, size=batch), random.randint(width, size=batch)) for _ in range(64)]


def train_embedding(peer, learner, words, width, batch):
    C = cntk_api(peer)
    x, y = C.input_variable(words, is_sparse=True), C.input_variable(width, is_sparse=True)
    model = C.layers.Embedding(width)(x)
    minibatches = [
        {v: C.Value.one_hot(numbers.tolist(), v.shape[0]) for v, numbers in zip((x, y), pair)}
        for pair in embedding_data(words, width, batch)
    ]
    return stepper(C, model, y, LEARNERS[learner](C, model.parameters), minibatches)


def criterion_of(C, sizes):
    (x, model), y = perceptron(C, sizes, "sigmoid"), C.input_variable(sizes[-1])
    return x, y, C.combine([C.cross_entropy_with_softmax(model, y), C.classification_error(model, y)])


def train_epoch(peer, sizes, samples, batch):
    C, (features, labels) = cntk_api(peer), dense_data(sizes, samples)
    criterion, data = criterion_of(C, sizes)[2], (features, np.eye(sizes[-1], dtype=np.float32)[labels])
    return lambda: criterion.train(data, batch, parameter_learners=[C.sgd(criterion.parameters, 1e-3)])


def train_from_file(peer, path, kind, sizes, batch, sweeps):
    """From building the network and opening the file to the end of the last shuffled sweep."""
    C = cntk_api(peer)
    with open(path) as lines:
        limits = {"epoch_size": sum(1 for _ in lines), "max_epochs": sweeps}

    def run():
        (x, y, criterion), source = criterion_of(C, sizes), C.io.MinibatchSource(sources.deserializer(C.io, path, kind))
        streams, learners = {x: source.streams.x, y: source.streams.y}, [C.sgd(criterion.parameters, 1e-3)]
        criterion.train(source, batch, model_inputs_to_streams=streams, parameter_learners=learners, **limits)

    return run


def read_file(path, sizes):
    """For the libraries that have no reader. A line is "|y", the label's flags, "|x" and the features."""
    classes = sizes[-1]
    columns = [*range(1, 1 + classes), *range(2 + classes, 2 + classes + sizes[0])]
    table = np.loadtxt(path, np.float32, usecols=columns)
    return table[:, classes:], table[:, :classes].argmax(1)
