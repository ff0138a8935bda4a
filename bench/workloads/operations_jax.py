"""The cases of `operations`, in JAX. The idiom "last" has images whose channels are last."""

import jax
import jax.numpy as jnp
import optax
from jax import lax

from workloads import IDIOM, uniform
from workloads.networks_jax import dense_parameters, looped, stepper, weights, zeros
from workloads.operations import indices


def applied(case, shape):
    x, layout = uniform(*shape), "NHWC" if "last" in IDIOM else "NCHW"
    kernel = weights(3, 3, shape[1], shape[1]) if "convolution" in case else None
    numbers = {"dimension_numbers": (layout, "HWIO", layout)}

    def pooled(x, start, function, size):
        window, strides = ([n if axis in "HW" else 1 for axis in layout] for n in (size, 2))
        return lax.reduce_window(x, start, function, window, strides, "VALID")

    def depth_to_space(x):
        n, c, h, w = x.shape
        return x.reshape(n, 2, 2, c // 4, h, w).transpose(0, 3, 4, 1, 5, 2).reshape(n, c // 4, 2 * h, 2 * w)

    function = {
        "relu": jax.nn.relu,
        "tanh": jnp.tanh,
        "selu": jax.nn.selu,
        "sin": jnp.sin,
        "pow": lambda x: (x + 2) ** 1.5,
        "log of 1 + exp": lambda x: jnp.log(1 + jnp.exp(x)),
        "select": lambda x: jnp.where(x > 0.5, x, x * x),
        "softmax": jax.nn.softmax,
        "reduce_sum": lambda x: x.sum(-1),
        "reduce_max": lambda x: x.max(-1),
        "reduce_l2": lambda x: jnp.linalg.norm(x, axis=-1),
        "layer normalization": lambda x: jax.nn.standardize(x) * uniform(shape[-1]) + uniform(shape[-1], seed=1),
        "slice and splice": lambda x: jnp.roll(x, -7, 1),
        "top_k": lambda x: lax.top_k(x, 10),
        "normal": lambda x: jax.random.normal(jax.random.key(x[0, 0].astype(int)), x.shape),
        "softmax over channels": lambda x: jax.nn.softmax(x, 1),
        "mean over channels": lambda x: x.mean(1),
        "argmax over channels": lambda x: x.argmax(1),
        "transpose": lambda x: x.transpose(0, 2, 3, 1),
        "reflect pad": lambda x: jnp.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)], "reflect"),
        "depth_to_space": depth_to_space,
        "max pooling": lambda x: pooled(x, -float("inf"), lax.max, 3),
        "average pooling": lambda x: pooled(x, 0.0, lax.add, 2) / 4,
        "convolution": lambda x: lax.conv_general_dilated(x, kernel, (1, 1), "SAME", **numbers),
        "transposed convolution": lambda x: lax.conv_transpose(x, kernel, (2, 2), "VALID", **numbers),
    }[case]
    return jnp.array(x.transpose(0, 2, 3, 1) if layout == "NHWC" else x), function


def evaluate(case, shape):
    x, function = applied(case, shape)
    run = jax.jit(function)
    return (lambda: run(x)[0].block_until_ready()) if case == "top_k" else lambda: run(x).block_until_ready()


def differentiate(case, shape):
    x, function = applied(case, shape)
    given = jnp.array(uniform(*jax.eval_shape(function, x).shape))

    @jax.jit
    def both(x, given):
        result, backward = jax.vjp(function, x)
        return result, backward(given)[0]

    return lambda: both(x, given)[1].block_until_ready()


def train_residual(width, batch):
    def result_of(blocks, inputs):
        x, seed = inputs
        for (scale, shift, matrix, bias), key in zip(blocks, jax.random.split(jax.random.key(seed), 3)):
            hidden = jax.nn.relu((jax.nn.standardize(x) * scale + shift) @ matrix + bias)
            x = x + jnp.where(jax.random.bernoulli(key, 0.7, x.shape), hidden / 0.7, 0)
        return x

    blocks = [[zeros(width) + 1, zeros(width), *dense_parameters([width, width])] for _ in range(3)]
    minibatches = [((uniform(batch, width), 0), None)]
    return stepper(result_of, blocks, optax.sgd(0.001), minibatches, lambda x, _: jnp.linalg.norm(x, axis=1).mean())


def train_lookup(how, words, width, batch):
    """Written by hand to touch only the rows in use."""

    def step(table, x):
        loss, gradient = jax.value_and_grad(lambda rows: jnp.square(rows).sum() / batch)(table[x])
        return table.at[x].add(-0.001 * gradient), loss

    return looped(step, weights(words, width), [(indices(batch, words),)])
