"""The nearest optimizers of PyTorch to those of `learners`."""

import torch

from workloads.networks import dense_data
from workloads.networks_torch import perceptron, stepper

OPTIMIZERS = {
    "sgd": lambda p: torch.optim.SGD(p, 1e-3, fused=True),
    "nesterov": lambda p: torch.optim.SGD(p, 1e-3, 0.9, nesterov=True, fused=True),
    "adagrad": lambda p: torch.optim.Adagrad(p, 1e-3, fused=True),
    "adadelta": lambda p: torch.optim.Adadelta(p, 1e-3, foreach=True),
    "adam": lambda p: torch.optim.Adam(p, 1e-3, fused=True),
}


def train_dense(learner, sizes, batch):
    model = perceptron(sizes, "sigmoid")
    minibatch = tuple(map(torch.from_numpy, dense_data(sizes, batch)))
    return stepper(model, [OPTIMIZERS[learner](model.parameters())], [minibatch])
