"""The nearest optimizers of PyTorch to those of `learners`."""

import torch

from workloads import IDIOM
from workloads.learners import embedding_data, read_file
from workloads.networks import dense_data
from workloads.networks_torch import perceptron, stepper


def clipped(parameters):
    optimizer = torch.optim.SGD(parameters, 1e-3, 0.9, weight_decay=1e-4, fused=True)
    optimizer.register_step_pre_hook(lambda *_: torch.nn.utils.clip_grad_value_(parameters, 1.0))
    return optimizer


OPTIMIZERS = {
    "momentum": lambda p: torch.optim.SGD(p, 1e-3, 0.9, fused=True),
    "clipped momentum with L2": clipped,
    "adamax": lambda p: torch.optim.Adamax(p, 1e-3, foreach=True),
    "rmsprop": lambda p: torch.optim.RMSprop(p, 1e-3, foreach=True),
    "sgd": lambda p: torch.optim.SGD(p, 1e-3, fused=True),
    "nesterov": lambda p: torch.optim.SGD(p, 1e-3, 0.9, nesterov=True, fused=True),
    "adagrad": lambda p: torch.optim.Adagrad(p, 1e-3, fused=True),
    "adadelta": lambda p: torch.optim.Adadelta(p, 1e-3, foreach=True),
    "adam": lambda p: torch.optim.Adam(p, 1e-3, fused=True),
}


def train_dense(learner, sizes, batch):
    model = perceptron(sizes, "sigmoid")
    minibatch = tuple(map(torch.from_numpy, dense_data(sizes, batch)))
    return stepper(model, [OPTIMIZERS[learner](list(model.parameters()))], [minibatch])


def train_embedding(learner, words, width, batch):
    """Only these two optimizers take sparse gradients with the same effect as dense ones."""
    sparse = {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad}.get(learner)
    table = torch.nn.Embedding(words, width, sparse=bool(sparse))
    optimizer = sparse(table.parameters(), 1e-3) if sparse else OPTIMIZERS[learner](table.parameters())
    return stepper(
        table, [optimizer], [tuple(map(torch.from_numpy, pair)) for pair in embedding_data(words, width, batch)]
    )


def train_sweeps(model, arrays, batch, sweeps):
    """The loss and the errors are added up, as by `Function.train`. The idiom "loader" uses a DataLoader."""
    (x, y), optimizer = map(torch.from_numpy, arrays), OPTIMIZERS["sgd"](model.parameters())
    loader, totals = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), batch, shuffle=True), [0, 0]
    for _ in range(sweeps):
        for features, labels in (
            loader if "loader" in IDIOM else ((x[i], y[i]) for i in torch.randperm(len(x)).split(batch))
        ):
            scores = model(features)
            loss = torch.nn.functional.cross_entropy(scores, labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            totals = totals[0] + loss.item(), totals[1] + (scores.argmax(1) != labels).sum().item()


def train_epoch(sizes, samples, batch):
    model, arrays = perceptron(sizes, "sigmoid"), dense_data(sizes, samples)
    return lambda: train_sweeps(model, arrays, batch, 1)


def train_from_file(path, kind, sizes, batch, sweeps):
    return lambda: train_sweeps(perceptron(sizes, "sigmoid"), read_file(path, sizes), batch, sweeps)
