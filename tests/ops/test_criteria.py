"""Literal numbers were recorded from CNTK 2.7."""

import numpy as np
import pytest
import scipy.sparse as sp
from gradient_check import check_gradients

import cntkpy as C

FEATURES = [[0.5, -1, 2], [1, 0.25, -0.5]]


@pytest.mark.parametrize("is_sparse", [False, True])
def test_labels_that_are_not_one_hot(is_sparse):
    x, y = C.input_variable(3), C.input_variable(3, is_sparse=is_sparse)
    data = {x: [[1, 2, 0]] * 3, y: sp.csr_matrix([[0, 0, 0], [0.3, 0.7, 0], [0, 2, 0]])}
    np.testing.assert_allclose(C.classification_error(x, y).eval(data), [[1], [0.3], [-1]], 1e-6)
    np.testing.assert_allclose(
        C.cross_entropy_with_softmax(x, y).eval(data), [[2.407606], [0.707606], [-1.592394]], 1e-6
    )


@pytest.mark.parametrize("is_sparse", [False, True])
def test_top_n_errors_are_summed_and_ties_go_to_the_earlier_class(is_sparse):
    x, y = C.input_variable(3), C.input_variable(3, is_sparse=is_sparse)
    error, data = C.classification_error(x, y, topN=2), {x: np.ones((4, 3)), y: C.Value.one_hot([0, 1, 2, 2], 3)}
    assert error.eval(data) == 2
    assert C.eval.Evaluator(error).test_minibatch(data) == 0.5


def test_errors_along_the_first_axis_count_a_tie_as_wrong():
    error = C.classification_error([[3, 1, 2, 0], [1, 3, 2, 5]], [[1, 1, 1, 0], [0, 0, 0, 1]], axis=0)
    assert error.eval() == 0.5


def test_weighted_binary_cross_entropy():
    p, t, w = (C.input_variable(1, np.float64, needs_gradient=position == 0) for position in range(3))
    loss, data = C.weighted_binary_cross_entropy(p, t, w), {p: np.array([[0.2], [0.7], [0.4]]), t: [[0], [1], [0.25]]}
    gradient, value = loss.grad(data | {w: [[1], [2], [4]]}, outputs=[loss])
    np.testing.assert_allclose(value, 1.4262179, 1e-6)
    np.testing.assert_allclose(gradient, [[1.25], [-2.857143], [3.636364]], 1e-6)
    check_gradients(loss, data | {w: [[0.5], [2], [0.5]]})


@pytest.mark.parametrize(
    ("duplicates", "wanted"),
    [(True, [[6.17171, 4.16391], [5.46502, 4.29123]]), (False, [[5.77146, 4.11737], [3.85145, 4.12817]])],
)
def test_nce(duplicates, wanted):
    x, y = C.input_variable(3), C.input_variable(8, is_sparse=True)
    weights, biases = C.parameter((8, -1), C.glorot_uniform(seed=1)), C.parameter((8, 1), C.uniform(1, seed=2))
    loss = C.nce_loss(weights, biases, x, y, np.arange(1, 9), 3, duplicates, seed=5)
    data = {x: FEATURES, y: C.Value.one_hot([2, 7], 8)}
    np.testing.assert_allclose([loss.eval(data), loss.eval(data)], wanted, atol=1e-5)
    assert loss.grad(data, [weights], as_numpy=False).is_sparse


@pytest.mark.parametrize("module", [C, C.sequence])
def test_gradients_of_nce_and_hierarchical_softmax(module):
    x, label = module.input_variable(3, np.float64, needs_gradient=True), module.input_variable(1, np.float64)
    data = {x: np.array(FEATURES), label: np.array([[4.0], [1]])}
    data = data if module is C else {key: [rows, rows[:1]] for key, rows in data.items()}
    check_gradients(C.hierarchical_softmax_layer(x, label, 5)[0], data)
    weights, biases = (C.parameter((5, size), C.uniform(1), np.float64) for size in (3, 1))
    # With only one class to draw, every run has the same noise.
    check_gradients(C.nce_loss(weights, biases, x, C.one_hot(C.squeeze(label), 5, True), [0, 0, 1, 0, 0], 2), data)


def test_hierarchical_softmax(fixed_seed):
    x, label = C.input_variable(3), C.input_variable(1)
    chance, groups, members = C.hierarchical_softmax_layer(x, label, 5, 2)
    np.testing.assert_allclose(chance.eval({x: FEATURES, label: [[4], [1]]}), [[[0.18806]], [[0.17272]]], atol=1e-5)
    np.testing.assert_allclose(groups(FEATURES), [[0.05843, 0.94157], [0.67914, 0.32086]], atol=1e-5)
    np.testing.assert_allclose(
        members[1](FEATURES), [[0.13674, 0.18806, 0.61677], [0.01888, 0.02079, 0.2812]], atol=1e-5
    )
