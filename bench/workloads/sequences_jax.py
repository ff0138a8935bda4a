"""The workloads of sequences.py that JAX has parts for. Sequences are padded."""

import jax
import jax.numpy as jnp
import optax

from workloads import uniform
from workloads.networks import padded
from workloads.networks_jax import (
    dense_parameters,
    lstm_step,
    recurrence,
    recurrent_parameters,
    stack,
    stack_parameters,
    stepper,
    weights,
    zeros,
)
from workloads.sequences import ctc_data, word_lists


def train_attention(words, width, attention_dim, batch, longest):
    """The keys and the history are projected once. Each shape of minibatch is compiled once."""

    def scores_of(parameters, pair):
        tables, encoder, (from_history, bias, from_both), (to_keys, to_query, v), (matrix, last_bias) = parameters
        encoded = recurrence("LSTM", tables[0][pair[0]], *encoder).transpose(1, 0, 2)
        keys, is_real = encoded @ to_keys, pair[0].T >= 0

        def step(state, gates):
            shares = jax.nn.softmax(jnp.tanh(keys + (state[0] @ to_query)[:, None]) @ v, where=is_real)
            both = jnp.concatenate([state[0], jnp.einsum("bs,bsw->bw", shares, encoded)], 1)
            state = lstm_step((both, state[1]), gates, from_both)
            return state, state[0]

        start = (jnp.zeros((batch, width)),) * 2
        return jax.lax.scan(step, start, tables[1][pair[1]] @ from_history + bias)[1] @ matrix + last_bias

    parameters = [
        [weights(words, width), weights(words, width)],
        recurrent_parameters("LSTM", width, width),
        [*dense_parameters([width, 4 * width]), weights(2 * width, 4 * width)],
        [weights(width, attention_dim), weights(width, attention_dim), weights(attention_dim)],
        dense_parameters([width, words]),
    ]
    sides = [padded(word_lists(batch, 4, longest, words, seed), -1) for seed in range(8)]
    train = stepper(scores_of, parameters, optax.sgd(0.001), [((x, y), y) for x, y in zip(sides[::2], sides[1::2])])
    for _ in range(3):
        train()
    return train


def ctc_gradient(classes, batch, frames):
    scores, labels = ctc_data(classes, batch, frames)
    x, y = padded(scores, -2).transpose(1, 0, 2), padded(labels, -1).T
    arguments = jax.device_put([zeros(classes), x, (x[..., 0] < -1).astype("f"), y.clip(0), (y < 0).astype("f")])
    gradient = jax.jit(jax.grad(lambda bias, x, *rest: optax.ctc_loss(x + bias, *rest, blank_id=classes - 1).sum()))
    return lambda: gradient(*arguments).block_until_ready()


def train_stack(kind, inputs, width, depth, batch, longest):
    labels, cell = word_lists(batch, 4, longest, 2 * width, 0), kind.upper()
    x, y = padded([uniform(len(some), inputs) for some in labels], 0), padded(labels, -1)
    layers = stack_parameters(cell, inputs, width, depth, 2)
    return stepper(lambda layers, pair: stack(cell, layers, *pair), layers, optax.sgd(0.001), [((x, y >= 0), y)])
