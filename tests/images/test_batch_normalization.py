import numpy as np
import pytest
from gradient_check import check_gradients
from image_reference import assert_all_close, value_and_gradients

import cntkpy as C


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def train(y, data):
    return y.forward({y.arguments[0]: data}, y.outputs, set(y.outputs))[1][y.output]


def statistics(y):
    return [y.aggregate_mean.value, y.aggregate_variance.value, y.aggregate_count.value]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("shape", "map_rank"), [((70, 21, 9, 5), 1), ((5, 3, 7), None)])
def test_training_against_numpy(cpu_level, threads, dtype, shape, map_rank):
    with C.default_options(dtype=dtype):
        x = C.input_variable(shape[1:], needs_gradient=True)
        y = C.layers.BatchNormalization(map_rank, init_scale=1.5)(x)
    data, dy = (normal(*shape) + 1).astype(dtype), np.cos(normal(*shape) * 9).astype(dtype)
    over = {"axis": (0, 2, 3) if map_rank else 0, "keepdims": True, "dtype": np.float64}
    deviation = np.sqrt(data.var(**over) + 1e-5)
    unit = (data - data.mean(**over)) / deviation
    dx = 1.5 / deviation * (dy - dy.mean(**over) - unit * (dy * unit).mean(**over))
    expected = [1.5 * unit, dx, (dy * unit).sum(**over).ravel(), dy.sum(**over).ravel()]
    assert_all_close(value_and_gradients(y, {x: data}, dy, [x, y.scale, y.bias]), expected)
    assert_all_close(statistics(y), [data.mean(**over).ravel(), data.var(ddof=1, **over).ravel(), np.array(shape[0])])


def test_a_large_mean_does_not_swamp_the_variance():
    y = C.layers.BatchNormalization()(C.input_variable(1))
    data = (normal(5000, 1) + 10000).astype(np.float32)
    train(y, data)
    np.testing.assert_allclose(y.aggregate_variance.value, data.var(ddof=1, dtype=np.float64), 1e-5)


@pytest.mark.parametrize(("time_constant", "share"), [(4, 1 - np.exp(-3 / 4)), (0, 1), (np.inf, 0), (-1, 3 / 8)])
def test_running_statistics(time_constant, share):
    y = C.layers.BatchNormalization(1, normalization_time_constant=time_constant)(C.input_variable((2, 4)))
    first, second = normal(5, 2, 4), normal(3, 2, 4) * 2
    train(y, first)
    train(y, second)
    mean = share * second.mean((0, 2)) + (1 - share) * first.mean((0, 2))
    variance = share * second.var((0, 2), ddof=1) + (1 - share) * first.var((0, 2), ddof=1)
    assert_all_close([y.eval(first)], [(first - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5)])
    assert_all_close(statistics(y), [mean, variance, np.array(8)])


@pytest.mark.parametrize(("time_constant", "blend"), [(9, 0.75), (np.inf, 1)])
def test_blending(time_constant, blend):
    with C.default_options(dtype=np.float64):
        x = C.input_variable(2, needs_gradient=True)
        y = C.layers.BatchNormalization(None, 1, np.inf, time_constant, epsilon=0)(x)
    first, second = normal(5, 2), normal(3, 2)
    assert_all_close([train(y, first)], [(first - first.mean(0)) / first.std(0)])
    mean = blend * first.mean(0) + (1 - blend) * second.mean(0)
    assert_all_close(
        [train(y, second)], [(second - mean) * (blend / first.std(0, ddof=1) + (1 - blend) / second.std(0))]
    )
    check_gradients(y, {x: second})


def test_a_layer_that_is_used_twice_counts_both():
    layer, x = C.layers.BatchNormalization(normalization_time_constant=-1), C.input_variable(1)
    train(layer(x) + layer(x + 10), [[1], [3]])
    assert [value.ravel().tolist() for value in statistics(layer)] == [[7], [2], [4]]


def test_one_sample_leaves_no_nan():
    y = C.layers.BatchNormalization()(C.input_variable(1))
    assert train(y, [[3]]).tolist() == [[0]]
    assert [value.ravel().tolist() for value in statistics(y)] == [[3], [0], [1]]


def test_untrained_statistics_are_zero():
    np.testing.assert_allclose(C.layers.BatchNormalization()(C.input_variable(1)).eval([[1]]), [[1e-5**-0.5]], 1e-6)


@pytest.mark.parametrize("map_rank", [None, 1])
@pytest.mark.parametrize("is_sequence", [False, True])
def test_gradients(map_rank, is_sequence):
    with C.default_options(dtype=np.float64):
        x = (C.sequence if is_sequence else C).input_variable((3, 4), needs_gradient=True)
        y = C.layers.BatchNormalization(map_rank)(x)
    check_gradients(y, {x: [normal(2, 3, 4), normal(4, 3, 4)] if is_sequence else normal(5, 3, 4)})


def test_sparse_operand():
    layer, sparse = C.layers.BatchNormalization(), C.input_variable(3, is_sparse=True)
    found = train(layer(sparse), C.Value.one_hot([0, 2, 2], 3))
    assert_all_close([found], [train(layer(C.input_variable(3)), np.eye(3)[[0, 2, 2]])])


def test_statistics_of_the_wrong_size():
    with pytest.raises(ValueError, match="need 12 numbers each"):
        C.batch_normalization(C.input_variable((3, 4)), *np.ones((4, 3)), False, running_count=0)
