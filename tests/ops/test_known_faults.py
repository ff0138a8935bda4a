"""What CNTK 2.7 gets wrong or refuses, and the oddities of it that programs rely on."""

import numpy as np
import pytest
import scipy.sparse as sp

import cntkpy as C


def gradient_at(operation, values):
    x = C.input_variable(len(values), needs_gradient=True)
    return operation(x).grad({x: [values]})[0]


@pytest.mark.parametrize("index", [3, 7, -1, 1e30, np.inf, np.nan])
def test_gather_outside_the_table(index):
    x, table = C.input_variable((), np.float64), C.parameter((3, 2), 1, np.float64)
    rows, complaint = C.gather(table, x), f"index {index:.17g} is outside a table of 3".replace("+", r"\+")
    with pytest.raises(ValueError, match=complaint):
        rows.eval({x: [0, index]})
    with pytest.raises(ValueError, match=complaint):
        rows.grad({x: [0, index]}, [table])
    trainer = C.Trainer(None, C.reduce_sum(rows), [C.sgd([table], 0.1)])
    with pytest.raises(ValueError, match=complaint):
        trainer.train_minibatch({x: [0, index]})
    assert rows.eval({x: [0, 2]}).tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize("make", [C.layers.LayerNormalization, lambda: C.mean_variance_normalization])
def test_normalizing_equal_values(make):
    assert not make()(C.constant([3, 3, 3, 3])).eval().any()
    gradient = gradient_at(lambda x: C.reduce_sum(make()(x) * [1, 2, 3, 4]), [3, 3, 3, 3])
    np.testing.assert_allclose(gradient, [-150000, -50000, 50000, 150000], 1e-6)


@pytest.mark.parametrize("operation", [C.sqrt, C.reduce_l2, C.reciprocal, lambda x: C.cosine_distance(x, [1, 2])])
def test_gradients_at_zero_are_zero(operation):
    assert gradient_at(operation, [0, 0]).tolist() == [0, 0]


def test_a_product_with_one_zero_has_a_gradient():
    assert gradient_at(C.reduce_prod, [0, 2, 3]).tolist() == [6, 0, 0]


def test_squared_error_against_sparse_rows():
    x, y = C.input_variable(3), C.input_variable(3, is_sparse=True)
    data = {x: [[1, 2, 3], [4, 5, 6]], y: sp.csr_matrix([[1, 0, 0], [0, 0, 2]])}
    assert C.squared_error(x, y).eval(data).tolist() == [13, 57]


def test_a_reshaped_sparse_one_hot():
    rows = C.reshape(C.one_hot(C.input_variable(2), 3, sparse_output=True), 6)
    assert C.times(rows, np.arange(6).reshape(6, 1))([[0, 2], [1, 1]]).tolist() == [[5], [5]]


@pytest.mark.parametrize("convert", [np.asarray, np.float32, np.ndarray.tolist])
def test_an_array_as_initial_weights(convert):
    weights, x = convert(np.arange(6).reshape(2, 3)), C.input_variable(2)
    assert C.layers.Dense(3, init=weights)(x)([[1, 2]]).tolist() == [[6, 9, 12]]
    assert C.layers.Embedding(3, init=weights)(x)([[1, 2]]).tolist() == [[6, 9, 12]]


def test_numpy_integers_as_arguments():
    one, two = np.int32(1), np.uint8(2)
    x = C.layers.Dense(two, init=1)(C.input_variable(np.int64(3)))
    padded = C.pad(C.one_hot(C.top_k(x, one).outputs[1], two), np.array([[0, 0], [1, 1]]))
    assert C.reduce_sum(C.slice(padded, one, one, two), one)([[1, 2, 3]]).tolist() == [[[1]]]


@pytest.mark.parametrize(("label", "error"), [(2, 0), (3, 1)])
def test_top_n_error_of_constants(label, error):
    assert C.classification_error([[1, 4, 3, 2]], np.eye(4)[[label]], topN=2).eval() == error


def test_a_text_file_into_a_float64_input(tmp_path):
    (tmp_path / "data.ctf").write_text("|x 1.5\n|x 2\n")
    deserializer = C.io.CTFDeserializer(tmp_path / "data.ctf", C.io.StreamDefs(x=C.io.StreamDef("x", 1)))
    source, x = C.io.MinibatchSource(deserializer, randomize=False), C.input_variable(1, np.float64)
    squares = C.square(x).eval(source.next_minibatch(2, {x: source.streams.x}))
    np.testing.assert_array_equal(squares, np.array([[2.25], [4]]), strict=True)


def test_oddities_that_are_kept():
    assert gradient_at(C.reduce_max, [2, 5, 5, 1]).tolist() == [0, 1, 1, 0]
    assert gradient_at(lambda x: C.element_max(x, [1, 1]), [1, 2]).tolist() == [0, 1]
    assert gradient_at(C.leaky_relu, [0]).tolist() == [1]
    assert C.sqrt([-4]).eval().tolist() == [0]
    matrix = C.constant([[1, 2], [3, 4]])
    assert matrix[1].eval().tolist() == matrix[1:0].eval().tolist() == [[3, 4]]
    assert C.times(matrix, C.parameter((-1, 3))).parameters[0].shape == (2, 3)
    assert C.expand_dims([1, 2, 3], 0).shape == (3, 1)
    assert C.hardmax(matrix).eval().tolist() == [[0, 1], [0, 1]]
    assert C.hardmax(C.input_variable((2, 2)))(matrix.value).tolist() == [[[0, 0], [0, 1]]]


@pytest.mark.parametrize("shape, axes", [((2, 3, 4), (2, 3)), ((5,), 1)])
def test_normalization_in_a_layer_finds_its_axes(shape, axes):
    data = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    layer = C.layers.Sequential([C.mean_variance_normalization])(C.input_variable(shape))
    expected = (data - data.mean(axes, keepdims=True)) / (data.std(axes, keepdims=True) + 1e-5)
    np.testing.assert_allclose(layer.eval(data), expected, atol=1e-5)
