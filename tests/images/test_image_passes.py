"""The compiler's passes for images keep the results of the plain plan, and do save work."""

from collections import Counter

import numpy as np
import pytest
from gradient_check import check_gradients
from image_reference import value_and_gradients

import cntkpy as C
from cntkpy._core import executor
from cntkpy._core.plan_format import Instruction

PASSES = ["channels", "epilogues", "winograd"]
DATA = np.random.default_rng(0).normal(size=(3, 2, 9, 10))


def convolved(x, size=3, activation=None, **options):
    return C.layers.Convolution2D(size, 17, activation, C.he_normal(seed=size), True, init_bias=0.1, **options)(x)


def normalized(x):
    return C.layers.BatchNormalization(map_rank=1)(x)


def pooled(x):
    x = C.layers.MaxPooling((2, 2), 2)(convolved(x, 5, C.relu))
    return C.layers.MaxPooling((3, 3), 2, True)(convolved(x, 3, C.relu))


def residual(x):
    x = C.relu(normalized(convolved(x)))
    x = C.relu(normalized(convolved(C.relu(normalized(convolved(x, bias=False))))) + x)
    return C.relu(convolved(x, strides=2) + normalized(convolved(x, 1, strides=2)))


def branching(x):
    a = convolved(x)
    b = convolved(C.relu(a), activation=C.relu)
    gate = C.sigmoid(C.reduce_mean(b, axis=(1, 2)))
    joined = C.splice(a + a, b * gate, C.swapaxes(C.reduce_max(a, 2), 1, 2)[:, :, :1] + x[0], axis=0)
    return convolved(joined[1:, 2:], 2) + convolved(x[:, 2:], 1) + np.arange(10)


def unmoved(x):
    """Its images need never have their channels last."""
    inner = C.pad(C.pad(x, [(0, 0), (1, 2), (2, 1)], C.ops.REFLECT_PAD), [(1, 0), (1, 0), (0, 2)], constant_value=2)
    return normalized(inner * 2) * C.layers.GlobalAveragePooling()(inner) + C.softmax(inner, 0) * C.log_softmax(
        inner, 1
    )


def built(network):
    with C.default_options(dtype=np.float64):
        return network(C.input_variable(DATA.shape[1:], needs_gradient=True))


def results(network):
    y = built(network)
    dy = np.cos(np.arange(3 * np.prod(y.shape))).reshape(3, *y.shape)
    return [*value_and_gradients(y, {y.arguments[0]: DATA}, dy, [*y.arguments, *y.parameters]), y.eval(DATA)]


@pytest.mark.parametrize("network", [pooled, residual, branching, unmoved])
def test_each_pass_keeps_the_results(network, monkeypatch):
    monkeypatch.setenv("CNTKPY_SKIP_PASSES", " ".join(PASSES))
    expected = results(network)
    for skipped in ["", *PASSES]:
        monkeypatch.setenv("CNTKPY_SKIP_PASSES", skipped)
        for found, due in zip(results(network), expected, strict=True):
            np.testing.assert_allclose(found, due, rtol=1e-10, atol=1e-11)
    y = built(network)
    check_gradients(y, {y.arguments[0]: DATA}, step=1e-7, tolerance=1e-5)


@pytest.mark.parametrize("network", [pooled, residual, branching])
def test_a_large_minibatch_gives_what_its_images_give_alone(network, threads):
    y, images = built(network), np.random.default_rng(1).normal(size=(61, *DATA.shape[1:]))
    np.testing.assert_allclose(y.eval(images), [y.eval(image[None])[0] for image in images], rtol=1e-10, atol=1e-11)


def test_every_run_gives_the_same_bits(threads):
    for first, second in zip(results(residual), results(residual), strict=True):
        np.testing.assert_array_equal(first, second)


def test_changed_statistics_reach_the_weights_they_were_folded_into():
    y = built(lambda x: normalized(convolved(x)))
    before = y.eval(DATA)
    y.aggregate_variance.value = np.full(17, 3e-5)
    np.testing.assert_allclose(y.eval(DATA), before / 2)


@pytest.mark.cpu
def test_images_are_transposed_only_on_the_way_in_and_out():
    y, kernels = built(residual), Counter()
    executor.set_timing_listener(
        lambda steps, _: kernels.update(
            step.kernel for step in steps if type(step) is Instruction and step.operands[0].rows
        )
    )
    try:
        y.eval(DATA)
    finally:
        executor.set_timing_listener(None)
    assert kernels == {"convolve": 3, "winograd": 2, "map": 2}


@pytest.mark.parametrize(
    ("dtype", "inputs", "outputs"), [(np.float32, 512, 80), (np.float32, 16, 512), (float, 256, 70)]
)
def test_winograd_with_the_most_channels(cpu_level, dtype, inputs, outputs):
    random = np.random.default_rng(0)
    images, kernel = random.normal(size=(2, inputs, 15, 14)), random.normal(size=(outputs, inputs, 3, 3))
    x = C.input_variable(images.shape[1:], dtype)
    found = C.convolution(kernel.astype(dtype), x, auto_padding=[False]).eval(images.astype(dtype))
    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), (2, 3))
    expected = np.einsum("nihwyx,oiyx->nohw", windows, kernel, optimize=True)
    np.testing.assert_allclose(found, expected, 0, 30 * np.finfo(dtype).eps * np.abs(expected).max())
