"""Each learner on a wide network with a small minibatch, where the update is most of a step; and a whole session."""

import numpy as np

from workloads import cntk_api
from workloads.networks import dense_data, perceptron, stepper

LEARNERS = {
    "sgd": lambda C, p: C.sgd(p, 1e-3),
    "noisy sgd": lambda C, p: C.sgd(p, 1e-3, gaussian_noise_injection_std_dev=1e-4),
    "nesterov": lambda C, p: C.nesterov(p, 1e-3, 0.9),
    "adagrad": lambda C, p: C.adagrad(p, 1e-3, need_ave_multiplier=False),
    "adadelta": lambda C, p: C.adadelta(p, 1e-3),
    "fsadagrad": lambda C, p: C.fsadagrad(p, 1e-3, 0.9),
    "adam": lambda C, p: C.adam(p, 1e-3, 0.9),
    "rmsprop": lambda C, p: C.rmsprop(p, 1e-3, 0.95, 1.2, 0.7, 10, 1e-8),
}


def train_dense(peer, learner, sizes, batch):
    C = cntk_api(peer)
    x, model = perceptron(C, sizes, "sigmoid")
    y, (features, labels) = C.input_variable(sizes[-1]), dense_data(sizes, batch)
    minibatch = {x: features, y: np.eye(sizes[-1], dtype=np.float32)[labels]}
    return stepper(C, model, y, LEARNERS[learner](C, model.parameters), [minibatch])


def train_embedding(peer, learner, words, width, batch):
    C, random = cntk_api(peer), np.random.RandomState(0)
    x, y = C.input_variable(words, is_sparse=True), C.input_variable(width, is_sparse=True)
    model = C.layers.Embedding(width)(x)
    minibatches = [
        {v: C.Value.one_hot(random.randint(v.shape[0], size=batch).tolist(), v.shape[0]) for v in (x, y)}
        for _ in range(64)
    ]
    return stepper(C, model, y, LEARNERS[learner](C, model.parameters), minibatches)


def train_epoch(peer, sizes, samples, batch):
    C = cntk_api(peer)
    _, model = perceptron(C, sizes, "sigmoid")
    y, (features, labels) = C.input_variable(sizes[-1]), dense_data(sizes, samples)
    criterion = C.combine([C.cross_entropy_with_softmax(model, y), C.classification_error(model, y)])
    data = features, np.eye(sizes[-1], dtype=np.float32)[labels]
    return lambda: criterion.train(data, batch, parameter_learners=[C.sgd(model.parameters, 1e-3)])
