"""Kernels that work along an axis, or choose by position, against the CPU's."""

import numpy as np
import pytest
import scipy.sparse as sp
from comparing import assert_agrees, noise, weights

import cntkpy as C

# One for each size of team.
WIDTHS = [(3, np.float32), (70, np.float64), (1500, np.float32), (8200, np.float32)]


def repeated_entries(width, dtype):
    """Rows with one entry, none, a repeated column, only negative entries, and a tie."""
    indices, values = [2, 1, 0, 1, 0, 1, 2, 1], [1, 0.25, 0.5, 0.5, -1, -2, 3, 3]
    return sp.csr_matrix((np.array(values, dtype), indices, [0, 1, 1, 4, 6, 8]), (5, width))


@pytest.mark.parametrize(("width", "dtype"), WIDTHS)
def test_softmax(gpu, width, dtype):
    assert_agrees(gpu, lambda x: C.softmax(x) + C.log_softmax(x) / 100, 5 * noise((3, width), dtype))


def test_softmax_of_many_short_lines_with_masked_scores(gpu):
    scores = noise((70, 2, 5)) + 1000
    scores[::3, :, 1] = -np.inf
    assert_agrees(gpu, lambda x: C.softmax(x, axis=1), scores)


@pytest.mark.parametrize(("width", "dtype"), WIDTHS[:3])
def test_cross_entropy(gpu, width, dtype):
    scores, labels = noise((5, width), dtype), repeated_entries(width, dtype)
    scores[0, 0] = -np.inf
    assert_agrees(gpu, C.cross_entropy_with_softmax, scores, labels)
    assert_agrees(gpu, C.cross_entropy_with_softmax, scores, labels.toarray())


@pytest.mark.parametrize(("width", "dtype"), WIDTHS[:3])
def test_argmax_is_the_first_maximum_or_nan(gpu, width, dtype):
    scores = noise((5, width), dtype).round()
    scores[1], scores[2, [1, -1]], scores[3, -1] = -np.inf, np.nan, np.inf
    for data in (scores, repeated_entries(width, dtype)):
        assert_agrees(gpu, lambda x: C.argmax(x, 0), data, differentiated=0, exact=True)


@pytest.mark.parametrize(("width", "k"), [(5, 5), (70, 3), (1100, 2), (40, 33), (64, 64), (1100, 100)])
def test_top_k(gpu, width, k):
    scores = (4 * noise((3, width))).round()
    scores[1, [1, -1]], scores[2, :3] = np.nan, [-0.0, 0.0, -np.inf]
    assert_agrees(gpu, lambda x: C.top_k(x, k), scores, exact=True)


def test_gather(gpu):
    positions = np.array([[4, 0, 4], [1, 4, 2.5]], np.float32)
    assert_agrees(gpu, lambda i: C.gather(weights(5, 7), i), positions, differentiated=0)
    assert_agrees(gpu, C.gather, noise((2, 5, 3)), positions)
    assert_agrees(gpu, C.gather, repeated_entries(5, np.float32), np.ones((5, 2), np.float32), differentiated=0)


@pytest.mark.parametrize("position", [5, -1, np.nan, 1e30])
def test_gather_refuses_a_stray_position(gpu, position):
    i = C.input_variable(2)
    lookup = C.gather(weights(5, 7), i)
    for run in (lookup.eval, lambda data, device: lookup.grad(data, lookup.parameters, device=device)):
        with pytest.raises(ValueError, match="outside a table of 5"):
            run({i: np.array([[1, position]], np.float32)}, device=gpu)


def test_one_hot_and_eye_like(gpu):
    positions = np.array([[0, 3, 4], [-1, np.nan, 2.9]], np.float32)
    assert_agrees(gpu, lambda i: C.one_hot(i, 4), positions, differentiated=0, exact=True)
    assert_agrees(gpu, lambda x: C.eye_like(x, False), noise((300, 4)), differentiated=0, exact=True)
