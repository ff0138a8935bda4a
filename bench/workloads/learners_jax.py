"""The nearest optimizers of Optax to those of `learners`."""

from functools import partial

import jax
import numpy as np
import optax

from workloads.learners import embedding_data, read_file
from workloads.networks import dense_data
from workloads.networks_jax import MOMENTUM, cross_entropy, dense_parameters, perceptron, stepper, weights

OPTIMIZERS = {
    "sgd": optax.sgd(1e-3),
    "noisy sgd": optax.noisy_sgd(1e-3, key=0),
    "momentum": MOMENTUM,
    "clipped momentum with L2": optax.chain(optax.clip(1.0), optax.add_decayed_weights(1e-4), MOMENTUM),
    "nesterov": optax.sgd(1e-3, 0.9, nesterov=True),
    "adagrad": optax.adagrad(1e-3),
    "adadelta": optax.adadelta(1e-3),
    "adam": optax.adam(1e-3),
    "adamax": optax.adamax(1e-3),
    "rmsprop": optax.rmsprop(1e-3),
    "universal sgd": optax.sgd(1e-4),
}


def train_dense(learner, sizes, batch):
    return stepper(
        partial(perceptron, "sigmoid"), dense_parameters(sizes), OPTIMIZERS[learner], [dense_data(sizes, batch)]
    )


def train_embedding(learner, words, width, batch):
    minibatches = embedding_data(words, width, batch)
    return stepper(lambda table, x: table[x], weights(words, width), OPTIMIZERS[learner], minibatches)


@partial(jax.jit, donate_argnums=(0, 1))
def counted_step(parameters, totals, x, y):
    def loss_of(parameters):
        scores = perceptron("sigmoid", parameters, x)
        return cross_entropy(scores, y), (scores.argmax(1) != y).sum()

    (loss, errors), gradients = jax.value_and_grad(loss_of, has_aux=True)(parameters)
    return [p - 1e-3 * g for p, g in zip(parameters, gradients)], totals + jax.numpy.array([loss, errors])


def train_sweeps(sizes, arrays, batch, sweeps):
    """The step is compiled only once for all runs, which cntkpy's is not."""
    (x, y), parameters, totals = arrays, dense_parameters(sizes), jax.numpy.zeros(2)
    for _ in range(sweeps):
        for chosen in np.split(np.random.permutation(len(x)), range(batch, len(x), batch)):
            parameters, totals = counted_step(parameters, totals, x[chosen], y[chosen])
    totals.block_until_ready()


def train_epoch(sizes, samples, batch):
    return partial(train_sweeps, sizes, dense_data(sizes, samples), batch, 1)


def train_from_file(path, kind, sizes, batch, sweeps):
    return lambda: train_sweeps(sizes, read_file(path, sizes), batch, sweeps)
