"""The networks of `networks`, each step one jitted function that donates its state."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from workloads import uniform
from workloads.networks import EMBEDDING, SLOTS, WORDS, dense_data, sequence_data, sparse_data, words_of


def weights(*shape, dtype="float32"):
    return jnp.array(uniform(*shape, dtype=dtype) * shape[0] ** -0.5)


def cross_entropy(scores, labels):
    """Labels below 0 mark padding."""
    return -jnp.mean(jax.nn.log_softmax(scores) * jax.nn.one_hot(labels, scores.shape[-1], dtype=scores.dtype))


def momentum(weight, gradient, velocity):
    velocity = 0.9 * velocity + gradient
    return weight - 0.001 * velocity, velocity


def adam(weight, gradient, mean, variance):
    mean, variance = 0.9 * mean + 0.1 * gradient, 0.999 * variance + 0.001 * gradient**2
    return weight - 0.001 * mean / (jnp.sqrt(variance) + 1e-8), mean, variance


def looped(step, state, minibatches):
    step, minibatches = jax.jit(step, donate_argnums=0), itertools.cycle(jax.device_put(minibatches))

    def train():
        nonlocal state
        state, loss = step(state, *next(minibatches))
        loss.block_until_ready()

    return train


def stepper(scores_of, parameters, rule, state_count, minibatch):
    def step(state, x, y):
        loss, gradients = jax.value_and_grad(lambda p: cross_entropy(scores_of(p, x), y))([own[0] for own in state])
        return [rule(own[0], gradient, *own[1:]) for own, gradient in zip(state, gradients)], loss

    return looped(step, [(p, *(jnp.zeros_like(p) for _ in range(state_count))) for p in parameters], [minibatch])


def perceptron(activation, parameters, x):
    for matrix, bias in zip(parameters[:-2:2], parameters[1::2]):
        x = getattr(jax.nn, activation)(x @ matrix + bias)
    return x @ parameters[-2] + parameters[-1]


def dense_parameters(sizes, dtype="float32"):
    return [p for a, b in zip(sizes, sizes[1:]) for p in (weights(a, b, dtype=dtype), jnp.zeros(b, dtype))]


def train_dense(sizes, activation, batch, dtype):
    jax.config.update("jax_enable_x64", dtype == "float64")
    parameters = dense_parameters(sizes, dtype)
    return stepper(partial(perceptron, activation), parameters, momentum, 1, dense_data(sizes, batch, dtype))


def evaluate_dense(sizes, activation, batch):
    model, x = jax.jit(partial(perceptron, activation, dense_parameters(sizes))), jnp.array(dense_data(sizes, batch)[0])
    return lambda: model(x).block_until_ready()


def train_sparse(features, entries, hidden, classes, batch):
    def step(state, columns, y):
        table, *dense = state
        loss, (of_sums, of_dense) = jax.value_and_grad(
            lambda sums, dense: cross_entropy(perceptron("relu", dense, jax.nn.relu(sums)), y), (0, 1)
        )(table[columns].sum(1), dense)
        return [
            table.at[columns].add(-0.001 * of_sums[:, None]),
            *(p - 0.001 * g for p, g in zip(dense, of_dense)),
        ], loss

    state = [weights(features, hidden), *dense_parameters([hidden, classes])]
    return looped(step, state, sparse_data(features, entries, classes, batch))


def padded(sequences, value):
    """Steps first."""
    longest = len(sequences[0])
    widths = [[(0, longest - len(x))] + [(0, 0)] * (x.ndim - 1) for x in sequences]
    return np.stack([np.pad(x, width, constant_values=value) for x, width in zip(sequences, widths)], 1)


def lstm(x, from_input, bias, from_state, *extras):
    """`extras` are a projection and peepholes."""

    def step(state, gates):
        (h, c), (seen_i, seen_f, seen_o) = state, extras[1] if extras else (0, 0, 0)
        i, g, f, o = jnp.split(gates + h @ from_state, 4, 1)
        c = jax.nn.sigmoid(f + seen_f * c) * c + jax.nn.sigmoid(i + seen_i * c) * jnp.tanh(g)
        h = jax.nn.sigmoid(o + seen_o * c) * jnp.tanh(c)
        h = h @ extras[0] if extras else h
        return (h, c), h

    start = jnp.zeros((x.shape[1], len(from_state))), jnp.zeros((x.shape[1], len(bias) // 4))
    return jax.lax.scan(step, start, x @ from_input + bias)[1]


def train_tagger(cell, width, depth, directions, batch):
    assert (cell, depth, directions) == ("LSTM", 1, 1)
    cell_parameters = [*dense_parameters([EMBEDDING, 4 * width]), weights(width, 4 * width)]
    lengths, labels = sequence_data(batch, 4, 24, SLOTS)
    return stepper(
        lambda p, x: lstm(p[0][x], *p[1:4]) @ p[4] + p[5],
        [weights(WORDS, EMBEDDING), *cell_parameters, *dense_parameters([width, SLOTS])],
        adam,
        2,
        (padded(words_of(lengths), 0), padded(labels, -1)),
    )


def train_peephole(inputs, cells, projection, classes, batch):
    extras = [weights(projection, 4 * cells), weights(cells, projection), weights(3, cells)]
    lengths, labels = sequence_data(batch, 20, 80, classes)
    return stepper(
        lambda p, x: lstm(x, *p[:5]) @ p[5] + p[6],
        [*dense_parameters([inputs, 4 * cells]), *extras, *dense_parameters([projection, classes])],
        lambda weight, gradient: (weight - 0.001 * gradient,),
        0,
        (padded([uniform(length, inputs) for length in lengths], 0), padded(labels, -1)),
    )
