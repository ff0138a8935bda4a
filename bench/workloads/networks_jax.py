"""The networks of `networks`, each step one jitted function that donates its state."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from workloads import uniform
from workloads.networks import EMBEDDING, SLOTS, WORDS, dense_data, padded, sequence_data, sparse_data, words_of

# Every call is waited for, so handing it to another thread would only cost time.
jax.config.update("jax_cpu_enable_async_dispatch", False)
MOMENTUM = optax.sgd(0.001, 0.9)


def use(dtype):
    """New weights are of this type, until `restore_settings`."""
    jax.config.update("jax_enable_x64", dtype == "float64")


def weights(*shape):
    return jnp.array(uniform(*shape) * np.prod(shape[:-1]) ** -0.5, float)


def zeros(*shape):
    return jnp.array(np.zeros(shape))


def cross_entropy(scores, labels):
    """Labels below 0 mark padding."""
    losses = -jnp.sum(jax.nn.log_softmax(scores) * jax.nn.one_hot(labels, scores.shape[-1], dtype=scores.dtype), -1)
    return losses.mean()


def looped(step, state, minibatches):
    step, minibatches = jax.jit(step, donate_argnums=0), itertools.cycle(jax.device_put(minibatches))

    def train():
        nonlocal state
        state, loss = step(state, *next(minibatches))
        loss.block_until_ready()

    return train


def stepper(scores_of, parameters, optimizer, minibatches, loss_of=cross_entropy):
    """The state is passed as a flat list, which JAX takes fastest."""
    state, tree = jax.tree.flatten((parameters, jax.jit(optimizer.init)(parameters)))

    def step(state, x, y):
        parameters, kept = tree.unflatten(state)
        loss, gradients = jax.value_and_grad(lambda p: loss_of(scores_of(p, x), y))(parameters)
        updates, kept = optimizer.update(gradients, kept, parameters)
        return jax.tree.leaves((optax.apply_updates(parameters, updates), kept)), loss

    return looped(step, state, minibatches)


def evaluator(scores_of, parameters, x):
    """The parameters are constants of the compiled function."""
    model, x = jax.jit(partial(scores_of, parameters)), jax.device_put(x)
    return lambda: model(x).block_until_ready()


def perceptron(activation, parameters, x):
    for matrix, bias in zip(parameters[:-2:2], parameters[1::2]):
        x = getattr(jax.nn, activation)(x @ matrix + bias)
    return x @ parameters[-2] + parameters[-1]


def dense_parameters(sizes):
    return [p for a, b in zip(sizes, sizes[1:]) for p in (weights(a, b), zeros(b))]


def train_dense(sizes, activation, batch, dtype):
    use(dtype)
    minibatch = dense_data(sizes, batch, dtype)
    return stepper(partial(perceptron, activation), dense_parameters(sizes), MOMENTUM, [minibatch])


def evaluate_dense(sizes, activation, batch):
    return evaluator(partial(perceptron, activation), dense_parameters(sizes), dense_data(sizes, batch)[0])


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


def lstm_step(state, gates, from_state, projection=None, peepholes=(0, 0, 0)):
    (h, c), (seen_i, seen_f, seen_o) = state, peepholes
    i, g, f, o = jnp.split(gates + h @ from_state, 4, 1)
    c = jax.nn.sigmoid(f + seen_f * c) * c + jax.nn.sigmoid(i + seen_i * c) * jnp.tanh(g)
    h = jax.nn.sigmoid(o + seen_o * c) * jnp.tanh(c)
    return h if projection is None else h @ projection, c


def gru_step(state, gates, from_state):
    """As in Flax, the reset gate follows the product, so that there is only one."""
    [h], (r, z, n), (hr, hz, hn) = state, jnp.split(gates, 3, 1), jnp.split(state[0] @ from_state, 3, 1)
    z = jax.nn.sigmoid(z + hz)
    return (z * h + (1 - z) * jnp.tanh(n + jax.nn.sigmoid(r + hr) * hn),)


def recurrent_parameters(cell, inputs, width):
    gates = width * {"LSTM": 4, "GRU": 3}[cell]
    return [*dense_parameters([inputs, gates]), weights(width, gates)]


def recurrence(cell, x, from_input, bias, *own, is_real=None):
    """The input's product is hoisted. With `is_real` it runs backwards, and the state stays zero over padding."""

    def step(state, inputs):
        state = (lstm_step if cell == "LSTM" else gru_step)(state, inputs[0], *own)
        state = state if is_real is None else tuple(part * inputs[1][:, None] for part in state)
        return state, state[0]

    widths = (len(own[0]), len(bias) // 4) if cell == "LSTM" else (len(own[0]),)
    start = tuple(jnp.zeros((x.shape[1], width)) for width in widths)
    return jax.lax.scan(step, start, (x @ from_input + bias, is_real), reverse=is_real is not None)[1]


def stack_parameters(cell, inputs, width, depth, directions):
    sizes = [inputs] + [directions * width] * (depth - 1)
    return [[recurrent_parameters(cell, size, width) for _ in range(directions)] for size in sizes]


def stack(cell, layers, x, is_real):
    for layer in layers:
        runs = [recurrence(cell, x, *own, is_real=mask) for own, mask in zip(layer, (None, is_real))]
        x = jnp.concatenate(runs, -1)
    return x


def tagger(cell, width, depth, directions):
    """The function and its parameters. Words below 0 mark padding."""
    layers = stack_parameters(cell, EMBEDDING, width, depth, directions)
    parameters = [weights(WORDS, EMBEDDING), layers, *dense_parameters([directions * width, SLOTS])]
    return lambda p, x: stack(cell, p[1], p[0][x], x >= 0) @ p[2] + p[3], parameters


def train_tagger(cell, width, depth, directions, batch, dtype):
    use(dtype)
    lengths, labels = sequence_data(batch, 4, 24, SLOTS)
    minibatch = padded(words_of(lengths), -1), padded(labels, -1)
    return stepper(*tagger(cell, width, depth, directions), optax.adam(0.001), [minibatch])


def evaluate_tagger(cell, width, depth, directions, lengths):
    return evaluator(*tagger(cell, width, depth, directions), padded(words_of(lengths), -1))


def train_peephole(inputs, cells, projection, classes, batch):
    extras = [weights(projection, 4 * cells), weights(cells, projection), weights(3, cells)]
    lengths, labels = sequence_data(batch, 20, 80, classes)
    return stepper(
        lambda p, x: recurrence("LSTM", x, *p[:5]) @ p[5] + p[6],
        [*dense_parameters([inputs, 4 * cells]), *extras, *dense_parameters([projection, classes])],
        optax.sgd(0.001),
        [(padded([uniform(length, inputs) for length in lengths], 0), padded(labels, -1))],
    )
