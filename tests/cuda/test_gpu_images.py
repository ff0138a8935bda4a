"""Convolution, pooling and batch normalisation, against the CPU's."""

import numpy as np
import pytest
from comparing import assert_agrees, noise, weights

import cntkpy as C
from cntkpy._core.cuda.kernels import convolution

SAME, F32, F64 = [False, True, True], np.float32, np.float64
CONVOLUTIONS = {
    "unpadded": ((3, 6, 7), (5, 3, 3, 2), F64, {"auto_padding": [False]}),
    "padded, in packs": ((8, 5, 6), (12, 8, 3, 3), F32, {"auto_padding": SAME}),
    "pointwise": ((6, 4, 5), (7, 6, 1, 1), F32, {}),
    "pointwise with a stride": ((4, 5, 5), (4, 4, 1, 1), F32, {"strides": (1, 2, 2)}),
    "dilated": ((2, 9, 8), (3, 2, 3, 2), F32, {"dilation": (1, 2, 3), "auto_padding": SAME}),
    "one axis": ((2, 9), (3, 2, 4), F32, {"strides": (1, 3), "auto_padding": SAME[:2]}),
    "three axes": ((2, 3, 4, 5), (3, 2, 2, 3, 3), F32, {"strides": (1, 1, 2, 2), "auto_padding": [*SAME, True]}),
    "large groups": ((12, 4, 5), (15, 4, 2, 3), F32, {"groups": 3, "auto_padding": SAME}),
    "large pointwise groups": ((10, 3, 3), (10, 5, 1, 1), F64, {"groups": 2}),
    "small groups": ((4, 5, 5), (12, 2, 3, 3), F32, {"groups": 2, "auto_padding": SAME}),
    "depthwise": ((8, 12, 11), (8, 1, 3, 3), F32, {"groups": 8, "auto_padding": SAME}),
    "depthwise with a stride": ((3, 5, 5), (3, 1, 3, 3), F64, {"groups": 3, "strides": (1, 2, 2)}),
}
POOLINGS = {
    "overlapping maxima": ((4, 7, 6), F32, (C.MAX_POOLING, (3, 3), (2, 2), [True]), {}),
    "maxima with gaps": ((3, 8, 7), F64, (C.MAX_POOLING, (2, 1), (3, 2)), {}),
    "maxima in three axes": ((2, 3, 4, 5), F32, (C.MAX_POOLING, (2, 2, 3), (1, 2, 2)), {}),
    "maxima of large windows": ((4, 12, 13), F32, (C.MAX_POOLING, (9, 10), (3, 4), [True]), {}),
    "a global mean": ((3, 4, 17, 18), F32, (C.AVG_POOLING, (4, 17, 18)), {}),
    "padded means": ((4, 6, 7), F32, (C.AVG_POOLING, (3, 4), (2, 1), [True]), {}),
    "means with the padding": ((2, 6, 7), F64, (C.AVG_POOLING, (3, 3), (2, 2), [True]), {"include_pad": True}),
    "means past the edge": ((3, 8), F32, (C.AVG_POOLING, (3,), (2,)), {"ceil_out_dim": True}),
}


@pytest.fixture(params=["0", "1"], ids=["cuBLAS", "cuDNN"])
def library(request, monkeypatch):
    monkeypatch.setenv("CNTKPY_CUDNN", request.param)


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolution(gpu, library, case):
    image, kernel, dtype, settings = CONVOLUTIONS[case]
    assert_agrees(gpu, lambda x: C.convolution(weights(*kernel, dtype=dtype), x, **settings), noise((3, *image), dtype))


@pytest.mark.parametrize("batch", [1, 9])
def test_a_large_minibatch_is_convolved_in_parts(gpu, library, monkeypatch, batch):
    monkeypatch.setattr(convolution, "PATCH_BYTES", 2000)
    monkeypatch.setattr(convolution, "CUDNN_ELEMENTS", 2000)
    assert_agrees(gpu, lambda x: C.convolution(weights(12, 8, 3, 3), x, auto_padding=SAME), noise((batch, 8, 5, 6)))


@pytest.mark.parametrize("groups", [1, 4])
def test_a_residual_block_whose_kernels_take_on_its_sums_and_rectifiers(gpu, library, groups):
    def block(x):
        y = x = C.relu(x)
        for seed in (1, 2):
            y = C.convolution(weights(4, 4 // groups, 3, 3, seed=seed), y, auto_padding=SAME, groups=groups)
            y = C.relu(y + weights(4, 1, 1, seed=seed) + (x if seed == 2 else 0))
        return y

    assert_agrees(gpu, block, noise((2, 4, 5, 5)))


@pytest.mark.parametrize("case", POOLINGS)
def test_pooling(gpu, case):
    image, dtype, arguments, settings = POOLINGS[case]
    # Rounding makes ties.
    assert_agrees(gpu, lambda x: C.pooling(x, *arguments, **settings), noise((3, *image), dtype).round())


def test_maxima_of_infinities_and_nan(gpu):
    image = noise((2, 4, 7, 6))
    image[0, 0], image[0, 1], image[1, :, 2, 2] = -np.inf, np.nan, np.nan
    assert_agrees(gpu, lambda x: C.pooling(x, C.MAX_POOLING, (3, 3), (2, 2), [True]), image)


def test_unpooling(gpu):
    def unpool(pooled, image):
        return C.unpooling(pooled, image, C.MAX_UNPOOLING, (3, 3), (2, 2))

    assert_agrees(gpu, unpool, noise((2, 2, 3, 2)), noise((2, 2, 7, 6), seed=1).round())


@pytest.mark.parametrize(("channels", "dtype"), [(4, F32), (3, F64)])
def test_regions(gpu, channels, dtype):
    corners = np.array([[0, 0, 16, 12], [3, 5, 9, 7], [1, 1, 1, 1], [12, 9, 30, 30], [40, 2, 50, 8], [-9, -3, 5, 5]])
    image, corners = noise((2, channels, 7, 9), dtype).round(), np.stack([corners, corners[::-1] + 1]).astype(dtype)
    assert_agrees(gpu, lambda x, regions: C.roipooling(x, regions, C.MAX_POOLING, (2, 3), 0.5), image, corners)


@pytest.mark.parametrize(("shape", "dtype"), [((5, 3, 14, 15), F32), ((3, 8, 9, 9), F32), ((70, 50), F64)])
def test_batch_normalization(gpu, shape, dtype):
    def normalize(x):
        with C.default_options(dtype=dtype):
            return C.relu(C.layers.BatchNormalization(map_rank=1 if len(shape) > 2 else None)(x) + x / 100)

    assert_agrees(gpu, normalize, noise(shape, dtype) + 3)


def test_sequences_without_a_sample(gpu, library):
    def network(x, kept):
        x = C.sequence.gather(x, kept)
        y = C.convolution(weights(4, 3, 3, 3), C.dropout(x, 0.5, seed=1), auto_padding=SAME)
        y = C.layers.BatchNormalization(map_rank=1)(y)
        y = C.convolution(weights(4, 1, 2, 2), C.pooling(y, C.MAX_POOLING, (2, 2)), groups=4)
        return C.sequence.reduce_sum(C.softmax(y + C.random.normal_like(y, seed=2)))

    assert_agrees(gpu, network, [noise((2, 3, 5, 5))], [np.zeros((2, 1), F32)])
