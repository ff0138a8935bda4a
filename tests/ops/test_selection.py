import numpy as np
import pytest
import scipy.sparse as sp
from gradient_check import check_gradients

import cntkpy as C


@pytest.mark.parametrize(("width", "k"), [(1, 1), (5, 5), (37, 4), (1000, 1), (1000, 70), (70000, 66000)])
def test_top_k_with_ties(width, k):
    scores = np.random.default_rng(width).integers(0, 50, (40 if width < 2000 else 2, width)).astype(np.float32)
    top = C.top_k(C.input_variable(width), k)
    values, positions = (top.eval(scores)[output] for output in top.outputs)
    np.testing.assert_array_equal(positions, np.argsort(-scores, kind="stable")[:, :k])
    np.testing.assert_array_equal(values, -np.sort(-scores)[:, :k])


def test_top_k_ranks_nan_first_as_argmax_does():
    scores = [1, -np.inf, np.nan, np.inf, np.nan, -np.inf]
    assert C.argmax(np.tile(scores, (16, 1)).T, 0).eval().tolist() == [[2] * 16]
    assert C.top_k([-0.0, 0, -0.0, -1], 3).outputs[1].eval().tolist() == [0, 1, 2]
    assert C.top_k(scores, 6).outputs[1].eval().tolist() == [2, 4, 3, 0, 1, 5]


@pytest.mark.parametrize("width", [1, 70])
def test_a_gather_large_enough_for_threads(width):
    random = np.random.default_rng(0)
    table, x = C.parameter(init=random.normal(size=(40000 // width, width))), C.input_variable(3, np.float64)
    indices = random.integers(0, table.shape[0], (5000, 3))
    rows = C.gather(table, x)
    gradient, value = (rows * rows).grad({x: indices}, [table], [rows])
    np.testing.assert_array_equal(value, table.value[indices])
    counts = np.bincount(indices.ravel(), minlength=table.shape[0])
    np.testing.assert_allclose(gradient, 2 * counts[:, None] * table.value)


def test_one_hot_outside_its_classes():
    positions = [-1, 1.7, 3, -0.5, np.nan, np.inf, 0]
    wanted = np.zeros((7, 3))
    wanted[1, 1] = wanted[6, 0] = 1
    np.testing.assert_array_equal(C.one_hot(positions, 3).eval(), wanted)
    sparse = C.one_hot(positions, 3, sparse_output=True).eval()
    assert sp.issparse(sparse)
    np.testing.assert_array_equal(sparse.toarray(), wanted)


@pytest.mark.parametrize("make_learner", [C.sgd, C.adagrad, lambda *args: C.adam(*args, 0.9)])
def test_a_sparse_one_hot_trains_as_sparse_data_does(make_learner):
    words, tables = [[3, 1, 3], [7], [0, 2]], []
    for is_fed in (True, False):
        x = C.sequence.input_variable(9, is_sparse=True) if is_fed else C.sequence.input_variable(())
        table = C.parameter((9, 4), C.uniform(1, seed=1))
        rows = x if is_fed else C.one_hot(x, 9, sparse_output=True)
        loss = C.reduce_sum(C.square(C.times(rows, table) + C.times(C.one_hot(5, 9, True), table)))
        trainer = C.Trainer(None, loss, [make_learner([table], 0.1)])
        for _ in range(3):
            trainer.train_minibatch({x: C.Value.one_hot(words, 9) if is_fed else words})
        tables.append(table.value)
    np.testing.assert_allclose(*tables, 1e-6)
    is_moved = (tables[1] != C.parameter((9, 4), C.uniform(1, seed=1)).value).any(1)
    assert np.flatnonzero(is_moved).tolist() == [0, 1, 2, 3, 5, 7]


@pytest.mark.parametrize(
    "options", [{}, {"gradient_clipping_threshold_per_sample": 0.1}, {"l1_regularization_weight": 0.1}]
)
def test_descent_on_gathered_rows_is_that_of_a_dense_product(options):
    x, tables = C.input_variable(2), []
    for look_up in (C.gather, lambda table, x: C.times(C.one_hot(x, 5), table, 2)):
        table = C.parameter((5, 2, 3), C.uniform(1, seed=1))
        trainer = C.Trainer(None, C.reduce_sum(C.exp(look_up(table, x))), [C.sgd([table], 0.1, **options)])
        for _ in range(3):
            trainer.train_minibatch({x: [[3, 0], [3, 1]]})
        tables.append(table.value)
    np.testing.assert_allclose(*tables, 1e-5)


def test_positions_in_a_recurrence():
    table = C.parameter(init=np.random.default_rng(0).normal(size=(3, 3)))
    x, state = C.sequence.input_variable(3, np.float64, needs_gradient=True), C.placeholder(3)
    before = C.sequence.past_value(state)
    best = C.squeeze(C.argmax(before, 0))
    step = x + C.gather(table, best) + C.times(C.one_hot(best, 3, True), table) + C.gather(before, best) / 2
    step.replace_placeholders({state: step})
    data = np.split(np.random.default_rng(1).normal(size=(9, 3)), [2, 7])
    for steps, found in zip(data, step.eval({x: data}), strict=True):
        value = np.zeros(3)
        for given, result in zip(steps, found, strict=True):
            value = given + 2 * table.value[value.argmax()] + value.max() / 2
            np.testing.assert_allclose(result, value)
    check_gradients(step, {x: data})


def test_eye_like_down_the_batch():
    eye = C.eye_like(C.input_variable(3))
    for count in (2, 5):
        np.testing.assert_array_equal(eye.eval(np.ones((count, 3), np.float32)).toarray(), np.eye(count, 3))


def test_assignments_see_old_values():
    a, b = C.parameter(2, 1), C.constant([5, 6])
    C.combine([C.assign(a, b), C.assign(b, a)]).eval()
    assert (a.value.tolist(), b.value.tolist()) == ([5, 6], [1, 1])


def test_an_assignment_waits_for_backward():
    w = C.parameter(1, 3)
    total = w * w + C.assign(w, w + 7)
    state, _ = total.forward({}, keep_for_backward=total.outputs)
    assert w.value == 3
    assert total.backward(state, [1], [w])[w] == 6
    assert w.value == 10


def test_only_stored_values_can_be_assigned_to():
    w = C.parameter(2)
    with pytest.raises(ValueError, match="same shape, and no dynamic axes"):
        C.assign(w, C.input_variable(2))
    with pytest.raises(ValueError, match="only a parameter or a constant"):
        C.assign(w + 1, w).eval()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_top_k_of_lines_with_infinities_and_nan(cpu_level, dtype):
    random = np.random.default_rng(0)
    for width, k in [(31, 31), (33, 8), (64, 32), (100, 10), (100, 33), (700, 17)]:
        scores = random.normal(size=(40, width)).astype(dtype)
        scores[:5].sort()
        for value, shares in (-np.inf, [0, 0.5, 0.99]), (np.inf, [0, 0, 0.1]), (np.nan, [0, 0, 0.02, 0.9]):
            scores[random.random(scores.shape) < random.choice(shares, (40, 1))] = value
        expected = np.lexsort((-np.nan_to_num(scores), ~np.isnan(scores)))[:, :k]
        assert np.array_equal(C.top_k(C.input_variable(width, dtype), k).outputs[1].eval(scores), expected)
