"""The GPU draws the CPU's numbers, and leaves the generator where the CPU does."""

import numpy as np
import pytest
from comparing import assert_agrees, noise

import cntkpy as C
from cntkpy._core.devices import on_device


@pytest.mark.parametrize("count", [1, 312, 1001])
def test_uniform(gpu, count):
    assert_agrees(gpu, lambda: C.random.uniform(count, np.float64, seed=3), runs=3, exact=True)


def test_gumbel_and_bernoulli(gpu):
    assert_agrees(gpu, lambda: C.random.gumbel(500, seed=1) + C.random.bernoulli(500, seed=2), runs=2)


@pytest.mark.parametrize(("count", "dtype"), [(1, np.float32), (313, np.float32), (20000, np.float64)])
def test_normal(gpu, count, dtype):
    # 20,000 numbers reach the ziggurat's tail a dozen times.
    assert_agrees(gpu, lambda: C.random.normal(count, dtype, seed=3), runs=3)


@pytest.mark.parametrize("rate", [0.0, 0.3])
def test_dropout(gpu, rate):
    assert_agrees(gpu, lambda x: C.dropout(x, rate, seed=4), noise((7, 100)), runs=2, exact=True)


@pytest.mark.parametrize(("classes", "count", "duplicates"), [(5, 400, True), (4, 3, False), (1500, 700, False)])
def test_sampling(gpu, classes, count, duplicates):
    weights = noise(classes) ** 2
    weights[1] = 0
    sampled = {"differentiated": 0, "runs": 2}
    assert_agrees(gpu, lambda: C.argmax(C.random_sample(weights, count, duplicates, seed=5), 1), exact=True, **sampled)
    assert_agrees(gpu, lambda: C.random_sample_inclusion_frequency(weights, min(count, 50), duplicates, 6), **sampled)


@pytest.mark.parametrize(
    ("weights", "complaint"),
    [([1, -2, 1], "one is -2"), ([1, np.nan, 1], "one is nan"), ([0, 0, 0], "one is 0"), ([1, 0, 0], "too few")],
)
def test_sampling_refuses_bad_weights(gpu, weights, complaint):
    with pytest.raises(ValueError, match=complaint):
        C.random_sample(np.float32(weights), 2, False, seed=1).eval(device=gpu)


def test_the_cpu_carries_on_where_the_gpu_stopped(gpu):
    mixed, plain = (C.random.normal(5, seed=3) + C.random.uniform(5, seed=4) for _ in range(2))
    for device in (gpu, C.cpu(), gpu, gpu, gpu, gpu, C.cpu()):
        np.testing.assert_allclose(on_device(device, mixed.eval), plain.eval(), atol=1e-6)
