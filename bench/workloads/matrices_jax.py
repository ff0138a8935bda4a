"""The dense cases of `matrices`, jitted. Each is given the memory of its last result to write into."""

import jax

from workloads import uniform
from workloads.matrices import ALPHA, BETA, summed_axes
from workloads.networks_jax import use


def updating(function, *shapes, dtype="float32"):
    """The first shape is the result's."""
    use(dtype)
    run = jax.jit(function, donate_argnums=0, keep_unused=True)
    arrays = [jax.numpy.array(uniform(*shape, dtype=dtype)) for shape in shapes]

    def update():
        arrays[0] = run(*arrays).block_until_ready()

    return update


def product(m, k, n, dtype="float32"):
    return updating(lambda _, a, b: a @ b, (m, n), (m, k), (k, n), dtype=dtype)


def weighted_add(m, k, n):
    return updating(lambda c, a, b: ALPHA * (a @ b) + BETA * c, (m, n), (m, k), (k, n))


def product_plus_sigmoid(m, k, n):
    run = jax.jit(lambda a, b, d: jax.nn.sigmoid(a @ b + d))
    arrays = jax.device_put([uniform(m, k), uniform(k, n), uniform(m, n)])
    return lambda: run(*arrays).block_until_ready()


def scaled_accumulation(m, k, n):
    return updating(lambda c, a, b: c + (a * 1.5) @ (b * 3.45), (m, n), (m, k), (k, n))


def addition(shape, bias_shape):
    return updating(lambda _, x, bias: x + bias, shape, shape, bias_shape)


def bias_gradient(shape, bias_shape):
    axes = summed_axes(shape, bias_shape)
    return updating(lambda bias, gradient: bias + gradient.sum(axes).reshape(bias_shape), bias_shape, shape)
