import pickle

import image_reference as reference
import numpy as np
import pytest
from expansions import expanded
from gradient_check import check_gradients
from image_reference import assert_all_close, placing, value_and_gradients

import cntkpy as C
from cntkpy._graph.function import apply
from cntkpy.ops.sliding import CONVOLUTION

SAME = [False, True, True]


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def compare(batch, channels, filters, groups, axes, dtype):
    """Each axis is (length, size, stride, dilation, is_padded)."""
    sizes, window, strides, dilation, padding = zip(*axes, strict=True)
    data, weights = (
        normal(batch, channels, *sizes, dtype=dtype),
        normal(filters, channels // groups, *window, dtype=dtype),
    )
    x, w = C.input_variable(data.shape[1:], dtype, needs_gradient=True), C.parameter(init=weights, dtype=dtype)
    y = C.convolution(w, x, (1, *strides), [True], (False, *padding), dilation=(1, *dilation), groups=groups)
    dy, placings = normal(batch, *y.shape, dtype=dtype), [placing(*axis) for axis in axes]
    expected = [reference.convolution(weights, data, placings), *reference.convolution(weights, data, placings, dy)]
    assert_all_close(value_and_gradients(y, {x: data}, dy, [w, x]), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_geometries(cpu_level, threads, dtype):
    random = np.random.default_rng([threads, len(cpu_level), np.dtype(dtype).itemsize])
    for _ in range(10):
        axes = []
        for _ in range(rank := random.integers(1, 4)):
            size, stride, dilation, is_padded = (int(random.integers(1, top)) for top in (5, 4, 3, 3))
            least = 1 if is_padded == 1 else (size - 1) * dilation + 1
            axes.append((least + int(random.integers(24 // rank**2 + 2)), size, stride, dilation, is_padded == 1))
        groups, inputs, outputs = [(1, 1, 40), (1, 20, 90), (3, 5, 20), (21, 1, 1), (1, 3, 3)][random.integers(5)]
        inputs, outputs = (int(random.integers(most)) + 1 for most in (inputs, outputs))
        compare(int(random.integers(1, 6)), groups * inputs, groups * outputs, groups, axes, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_three_by_three_on_odd_sizes(cpu_level, threads, dtype):
    compare(3, 17, 35, 1, [(9, 3, 1, 1, True), (14, 3, 1, 1, True)], dtype)
    compare(1, 20, 16, 1, [(8, 3, 1, 1, False), (11, 3, 1, 1, False)], dtype)


@pytest.mark.parametrize(
    ("batch", "channels", "filters", "axes"),
    [
        pytest.param(1, 300, 130, [(3, 2, 1, 1, True), (3, 2, 1, 1, True)], id="more terms than a block"),
        pytest.param(1, 1, 2, [(3, 3, 1, 1, True), (5000, 2, 1, 1, True)], id="lines too long to stage"),
        pytest.param(2, 1, 2, [(40, 3, 1, 9, True), (3000, 2, 1, 1, True)], id="lines that fill the stage"),
        pytest.param(2, 130, 192, [(5, 3, 2, 1, True), (4, 3, 3, 1, True)], id="panels and phases"),
        pytest.param(300, 4, 20, [(2, 3, 1, 1, True), (1, 3, 1, 1, True)], id="many small images"),
        pytest.param(1, 128, 128, [(16, 3, 1, 1, True), (17, 3, 1, 1, True)], id="the widest 3x3"),
        pytest.param(1, 16, 16, [(5, 3, 1, 1, True), (1201, 3, 1, 1, True)], id="3x3 on lines too long to stage"),
    ],
)
def test_sizes_at_the_kernels_limits(threads, batch, channels, filters, axes):
    compare(batch, channels, filters, 1, axes, np.float64)


@pytest.mark.parametrize("axis", [(9, 3, 2, 1, False), (8, 4, 2, 1, True), (9, 2, 3, 2, True), (7, 3, 1, 2, False)])
def test_transposed_convolution_is_the_gradient(axis):
    length, size, stride, dilation, is_padded = axis
    placings, weights = [placing(*axis)] * 2, normal(3, 2, size, size)
    data = normal(2, 3, *map(len, placings))
    x = C.input_variable(data.shape[1:], np.float64)
    shape = (2, length, length) if is_padded else None
    y = C.convolution_transpose(weights, x, stride, auto_padding=[is_padded], output_shape=shape, dilation=dilation)
    expected = reference.convolution(weights, np.zeros((2, 2, length, length)), placings, data)[1]
    assert_all_close([y.eval(data)], [expected])


BUILDERS = {
    "padded": lambda x: C.layers.Convolution2D(3, 4, C.tanh, strides=(2, 1), pad=True, init_bias=0.1)(x),
    "groups": lambda x: C.layers.Convolution2D(2, 6, groups=2, dilation=2)(x),
    "transposed": lambda x: C.layers.ConvolutionTranspose2D(3, 3, strides=2, dilation=(1, 2))(x),
    "along every axis": lambda x: C.convolution(C.parameter(init=normal(2, 3, 2, 2)), x),
    "unshared": lambda x: C.convolution(C.parameter(init=normal(12, 4, 3, 3)), x, 2, [False], [False]),
    "cropped": lambda x: C.crop_manual(x * x, C.pooling(x, C.MAX_POOLING, (3, 3)), 1, 2),
}


@pytest.mark.parametrize("is_sequence", [False, True])
@pytest.mark.parametrize("name", BUILDERS)
def test_gradients(name, is_sequence):
    with C.default_options(dtype=np.float64):
        x = (C.sequence if is_sequence else C).input_variable((4, 5, 7), needs_gradient=True)
        y = BUILDERS[name](x)
    check_gradients(y, {x: [normal(2, *x.shape), normal(3, *x.shape)] if is_sequence else normal(3, *x.shape)})


def test_in_a_recurrence():
    with C.default_options(dtype=np.float64, pad=True):
        x = C.sequence.input_variable((2, 4, 3), needs_gradient=True)
        of_state, of_input = C.layers.Convolution2D(3, 2), C.layers.Convolution2D(2, 2)
        pool = C.layers.AveragePooling((2, 2))
        y = C.layers.Recurrence(lambda h, x: pool(C.relu(of_state(h) + of_input(x))), initial_state=np.zeros(x.shape))(
            x
        )
    check_gradients(y, {x: [normal(2, *x.shape), normal(4, *x.shape)]})


def test_dilation_runs_on_the_cpu():
    x = C.input_variable((1, 4, 4))
    y = C.convolution([[[1, 2], [3, 4]]], x, auto_padding=[False], dilation=2)
    assert y.eval(np.arange(16).reshape(1, 1, 4, 4)).tolist() == [[[[68, 78], [108, 118]]]]


def test_sparse_operand():
    x = C.input_variable((1, 3))
    y = C.convolution(np.ones((1, 2, 2)), C.one_hot(x, 4, sparse_output=True), auto_padding=[False])
    assert y.eval([[[0, 1, 3]]]).tolist() == [[[[2, 1, 0], [1, 1, 1]]]]


def test_free_sizes_and_pickling():
    x = C.input_variable((2, C.FreeDimension, C.FreeDimension))
    layer = C.layers.Convolution2D(3, 4, strides=2, pad=True, bias=False)(x)
    assert layer.shape == (4, C.FreeDimension, C.FreeDimension)
    copy = pickle.loads(pickle.dumps(layer))
    for sizes in [(5, 8), (2, 1)]:
        data = normal(2, 2, *sizes, dtype=np.float32)
        expected = reference.convolution(layer.W.value, data, [placing(size, 3, 2, 1, True) for size in sizes])
        assert_all_close([copy.eval(data)], [expected])


def test_attributes_that_only_files_hold():
    weights, data = normal(4, 2, 3, 2), normal(2, 2, 5, 4)
    pads = {"auto_padding": (False,), "lower_pad": (0, 2, 0), "upper_pad": (0, 0, 3), "kernel_shape": (2, 3, 2)}
    y = apply(CONVOLUTION, [weights.reshape(4, 12), C.input_variable(data.shape[1:], np.float64)], **pads)
    assert_all_close([y.eval(data)], [reference.convolution(weights, data, [placing(7, 3) - 2, placing(7, 2)])])


def test_unshared_weights_belong_to_a_position():
    weights, data = normal(3 * 4, 2, 2), normal(2, 2, 5)
    y = C.convolution(weights, C.input_variable((2, 5), np.float64), sharing=[False], auto_padding=[False])
    expected = np.einsum("ncpk,opck->nop", reference.patches(data, [placing(5, 2)]), weights.reshape(3, 4, 2, 2))
    assert_all_close([y.eval(data)], [expected])


def test_bilinear_interpolates():
    x = C.input_variable((2, 1, 3))
    y = C.convolution_transpose(C.parameter((2, 2, 3, 3), C.bilinear(3, 3)), x, strides=2)
    assert y.eval([[[[0, 2, 6]], [[1, 1, 3]]]]).tolist() == [[[[0, 1, 2, 4, 6]], [[1, 1, 1, 2, 3]]]]


@pytest.mark.parametrize(
    "axis", [(3, 1, 1, True), (4, 1, 1, False), (2, 3, 1, True), (3, 2, 2, False), (2, 1, 3, True)]
)
def test_sequential_convolution_takes_each_sequence_as_an_image(axis):
    size, stride, dilation, is_padded = axis
    with C.default_options(dtype=np.float64):
        x = C.sequence.input_variable((3, 4), needs_gradient=True)
        y = C.layers.SequentialConvolution((size, 2), 5, pad=is_padded, strides=(stride, 1), dilation=(dilation, 1))(x)
    data = [normal(length, 3, 4) for length in (6, 9, 5)]
    for found, steps in zip(y.eval({x: data}), data, strict=True):
        placings = [placing(len(steps), *axis), placing(4, 2, 1, 1, is_padded)]
        expected = reference.convolution(y.W.value, steps.swapaxes(0, 1)[None], placings)[0].swapaxes(0, 1)
        assert_all_close([found], [expected])
    check_gradients(y, {x: data})


def test_sequential_convolution_of_sparse_words():
    with C.default_options(dtype=np.float64):
        layer = C.layers.Convolution(3, 4, sequential=True, pad=True)
        words, dense = C.sequence.input_variable(6, is_sparse=True), C.sequence.input_variable(6)
    sentences = [[1, 5, 0, 1], [2]]
    arguments = {words: C.Value.one_hot(sentences, 6, dtype=np.float64)}
    assert layer(words).dynamic_axes == words.dynamic_axes
    assert_all_close(layer(words).eval(arguments), layer(dense).eval([np.eye(6)[s] for s in sentences]))
    check_gradients(layer(words), arguments)


@pytest.mark.parametrize("is_padded", [False, True])
def test_saved_sequential_convolutions_keep_their_shared_axis(is_padded, tmp_path):
    x = C.sequence.input_variable((3, 7))
    first, second = (C.layers.SequentialConvolution((3, 2), 4, strides=(1, 2), pad=is_padded)(x) for _ in range(2))
    y = first * second + (C.reduce_sum(x) if is_padded else 0)
    y.save(tmp_path / "model")
    data = [normal(length, 3, 7) for length in (6, 9)]
    assert_all_close(C.load_model(tmp_path / "model").eval(data), y.eval(data))


def test_a_sequence_shorter_than_the_window_gives_no_steps():
    y = C.convolution(np.ones((1, 1, 3)), C.sequence.input_variable(1), auto_padding=[False], sequential=True)
    assert [steps.ravel().tolist() for steps in y.eval([[[1], [2]], [[1], [2], [4]]])] == [[], [7]]


@pytest.mark.parametrize("is_padded", [False, True])
def test_sequential_convolution_in_primitives(is_padded):
    x = C.sequence.input_variable((3, 4), np.float64)
    y = C.convolution(normal(2, 3, 3, 2), x, (2, 1), auto_padding=[is_padded], sequential=True)
    data = [normal(length, 3, 4) for length in (6, 9, 3)]
    assert_all_close(expanded(y.output.call).eval({x: data}), y.eval({x: data}))


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda x: C.convolution(normal(2, 4, 6, 1), x, auto_padding=[False]), "spans 6 does not fit"),
        (lambda x: C.convolution(normal(3, 3), x), "needs a kernel of as many"),
        (lambda x: C.convolution(normal(2, 4, 3, 3), x, strides=0), "strides must be from 1"),
        (lambda x: C.convolution(normal(2, 4, 3, 3), x, strides=(1, 1, 1, 1)), "more entries"),
        (lambda x: C.convolution(normal(2, 3, 3, 3), x, groups=2), "take 6 channels, not 4"),
        (lambda x: C.convolution(normal(3, 2, 3, 3), x, groups=2), "3 filters of 2 channels"),
        (lambda x: C.convolution(C.input_variable((2, 4, 3, 3)), x), "cannot have dynamic axes"),
        (lambda x: C.convolution_transpose(normal(4, 2, 3, 3), x, output_shape=(2, 9, 9)), "operand's shape"),
        (lambda x: C.convolution_transpose(normal(3, 2, 3, 3), x), "operand's shape"),
        (lambda x: C.layers.Convolution2D((3, 3, 3), 2), "one for each of the window's 2 axes"),
        (lambda x: C.layers.Convolution2D(3, 2, init=np.ones((2, 4, 2, 2))), "does not fit filters"),
        (lambda x: C.crop_manual(x, x, 1, 0), "do not lie within"),
        (lambda x: C.crop_automatic(x, C.constant(0, (1, 2, 2))).eval(np.zeros((1, 4, 5, 5))), "one image"),
        (lambda x: C.parameter((1, 2, 3, 3), C.bilinear(3, 3)).value, "channels, channels"),
    ],
)
def test_refusals(build, complaint):
    with pytest.raises(ValueError, match=complaint):
        build(C.input_variable((4, 5, 5)))
