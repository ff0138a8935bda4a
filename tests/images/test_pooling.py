import image_reference as reference
import numpy as np
import pytest
from gradient_check import check_gradients
from image_reference import assert_all_close, placing, value_and_gradients

import cntkpy as C


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_geometries_with_ties(cpu_level, threads, dtype):
    random = np.random.default_rng([threads, len(cpu_level), np.dtype(dtype).itemsize])
    for case in range(10):
        axes = []
        for _ in range(rank := random.integers(1, 4)):
            size, stride, is_padded = (int(random.integers(1, top)) for top in (5, 4, 3))
            length = size + int(random.integers(30 // rank))
            axes.append((size * 4, size, size, 1, False) if case > 7 else (length, size, stride, 1, is_padded == 1))
        sizes, window, strides, _, padding = zip(*axes, strict=True)
        data = random.integers(-4, 2, (random.integers(1, 5), random.integers(1, 40), *sizes)).astype(dtype)
        x, placings = C.input_variable(data.shape[1:], dtype, needs_gradient=True), [placing(*axis) for axis in axes]
        y = C.pooling(x, case % 2, window, strides, padding)
        dy = random.normal(size=(len(data), *y.shape)).astype(dtype)
        taken = reference.patches(data, placings, -np.inf)
        inside = np.isfinite(taken)
        first = np.arange(taken.shape[3]) == taken.argmax(3, keepdims=True)
        weights = inside / inside.sum(3, keepdims=True) if case % 2 else first
        value = (np.where(inside, taken, 0) * weights).sum(3).reshape(dy.shape)
        gradient = reference.unpatched(weights * dy.reshape(*taken.shape[:3], 1), data.shape, placings)
        assert_all_close(value_and_gradients(y, {x: data}, dy, [x]), [value, gradient])


BUILDERS = {
    "maxima": lambda x: C.pooling(x, C.MAX_POOLING, (3, 2), (2, 2), ceil_out_dim=True),
    "means": lambda x: C.pooling(x, C.AVG_POOLING, (2, 3, 2), auto_padding=[True], include_pad=True),
    "global": lambda x: C.layers.GlobalMaxPooling()(x) * C.layers.GlobalAveragePooling()(x),
    "unpooled": lambda x: C.layers.MaxUnpooling((2, 2), 2)(C.layers.AveragePooling((2, 2), 2)(x), x),
    "regions": lambda x: C.roipooling(x, [[0, 0, 9, 7], [2, 4, 30, 6], [-3, -3, 2, 2]], C.MAX_POOLING, (2, 2), 0.5),
    "local response": lambda x: C.local_response_normalization(x, 4, 1, 0.8, 0.75),
}


@pytest.mark.parametrize("is_sequence", [False, True])
@pytest.mark.parametrize("name", BUILDERS)
def test_gradients(name, is_sequence):
    x = (C.sequence if is_sequence else C).input_variable((3, 6, 5), np.float64, needs_gradient=True)
    data = np.random.default_rng(0).normal(size=(5, *x.shape))
    check_gradients(BUILDERS[name](x), {x: [data[:2], data[2:]] if is_sequence else data})


def test_of_windows_with_one_maximum_the_last_is_unpooled():
    assert C.unpooling([[1, 2, 3]], [[1, 5, 2, 2]], C.MAX_UNPOOLING, (2,)).eval().tolist() == [[0, 2, 3, 0]]


def test_regions_are_clipped_to_the_image():
    regions = [[-2, 0, 1, 1], [2, 1, 0, 0], [9, 0, 12, 1], [np.nan, 0, 1, 1], [-1e30, 0, 1e30, np.inf]]
    y = C.roipooling([[[-1, -2, -3], [-4, -5, -6]]], regions, C.MAX_POOLING, (1, 2), 1)
    assert y.eval().reshape(5, 2)[:4].tolist() == [[0, -1], [-6, -6], [0, 0], [0, 0]]


def test_free_sizes():
    x = C.input_variable((1, 1, C.FreeDimension))
    y = C.unpooling(C.pooling(x, C.MAX_POOLING, (2,), 2), x, C.MAX_UNPOOLING, (2,), 2)
    y = C.crop_automatic(y, C.pooling(x, C.AVG_POOLING, (1, 3)))
    assert y.eval([[[[1, 2, 4, 3, 9]]]]).ravel().tolist() == [2, 4, 0]
    assert y.eval([[[[1, 2, 4]]]]).ravel().tolist() == [2]


def test_sparse_operand():
    x = C.input_variable((1, 3))
    y = C.pooling(C.one_hot(x, 4, sparse_output=True), C.AVG_POOLING, (3, 2), 2)
    np.testing.assert_allclose(y.eval([[[0, 1, 3]]]), [[[[2 / 6, 1 / 6]]]], 1e-6)


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda x: C.pooling(x, C.MAX_POOLING, (6, 1)), "spans 6 does not fit"),
        (lambda x: C.pooling(x, C.MAX_POOLING, (1, 1, 1, 1)), "more entries"),
        (lambda x: C.pooling(x, 7, (2, 2)), "pooling_type"),
        (lambda x: C.pooling(x, C.MAX_POOLING, (-1, 2)), "a window of -1"),
        (lambda x: C.unpooling(x, x, C.MAX_UNPOOLING, (2, 2)), r"gives shape \(4, 4, 4\)"),
        (lambda x: C.roipooling(x, [[0, 0, 1]], C.MAX_POOLING, (2, 2), 1), "regions of 4 numbers"),
        (lambda x: C.local_response_normalization(x, -1, 1, 1, 1), "depth_radius"),
    ],
)
def test_refusals(build, complaint):
    with pytest.raises(ValueError, match=complaint):
        build(C.input_variable((4, 5, 5)))
