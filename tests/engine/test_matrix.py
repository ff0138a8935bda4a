import itertools

import numpy as np
import pytest
import scipy.sparse as sp

import cntkpy as C

# These rely on sharing memory with NumPy. tests/cuda has those for a GPU.
pytestmark = pytest.mark.cpu

DTYPES = [np.float32, np.float64]
TRANSPOSES = list(itertools.product([False, True], repeat=2))


def laid_out(random, shape, dtype):
    layouts = [
        lambda x: x,
        np.asfortranarray,
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        lambda x: x[::-1],
        lambda x: np.hstack([x, x])[:, : shape[1]],
    ]
    return layouts[random.integers(len(layouts))](random.uniform(-1, 1, shape).astype(dtype))


def check_product(a, transpose_a, b, transpose_b, beta, c):
    left, right = (np.asarray(x.toarray() if sp.issparse(x) else x, float) for x in (a, b))
    expected = 0.324 * (left.T if transpose_a else left) @ (right.T if transpose_b else right) + beta * c
    if beta == 0:
        c[...] = np.nan
    C.Matrix.multiply_and_weighted_add(0.324, C.Matrix(a), transpose_a, C.Matrix(b), transpose_b, beta, C.Matrix(c))
    depth = left.shape[0 if transpose_a else 1]
    np.testing.assert_allclose(
        c, expected, 0, 4 * np.finfo(c.dtype).eps * (1 + depth**0.5) * max(1, np.abs(expected).max(initial=0))
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_products_of_every_small_form(cpu_level, threads, dtype):
    random = np.random.default_rng(0)
    sizes = [0, 1, 2, 3, 5, 6, 7, 11, 13, 16, 19, 31, 48, 64, 65, 100, 130, 257]
    for _ in range(120):
        m, k, n = random.choice(sizes, 3) + (random.random(3) < [0.03, 0.1, 0.06]) * 1500
        transpose_a, transpose_b = random.random(2) < 0.5
        a = laid_out(random, (k, m) if transpose_a else (m, k), dtype)
        b = laid_out(random, (n, k) if transpose_b else (k, n), dtype)
        check_product(a, transpose_a, b, transpose_b, random.choice([0, 1, 0.632]), laid_out(random, (m, n), dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("transpose_a", "transpose_b"), TRANSPOSES)
@pytest.mark.parametrize(("m", "k", "n"), [(1100, 1000, 900), (2100, 2000, 2050)], ids=["tiles", "blas"])
def test_large_products(dtype, transpose_a, transpose_b, m, k, n):
    random = np.random.default_rng(1)
    a, b, c = (random.uniform(-1, 1, shape).astype(dtype) for shape in ((m, k), (k, n), (m, n)))
    check_product(
        a.T.copy() if transpose_a else a,
        transpose_a,
        b.T.copy() if transpose_b else b,
        transpose_b,
        0.632 * transpose_a,
        c,
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_array, sp.coo_array])
def test_sparse_products(cpu_level, dtype, form):
    random = np.random.default_rng(2)
    for (transpose_a, transpose_b), sparse in itertools.product(TRANSPOSES, ("a", "b", "ab")):
        a = laid_out(random, (90, 70) if transpose_a else (70, 90), dtype)
        b = laid_out(random, (130, 90) if transpose_b else (90, 130), dtype)
        a, b = (form(x * (x > 0.6)) if name in sparse else x for name, x in (("a", a), ("b", b)))
        check_product(a, transpose_a, b, transpose_b, 0.5 * transpose_b, laid_out(random, (70, 130), dtype))


def test_a_product_into_one_of_its_factors():
    a = np.random.default_rng(3).normal(size=(90, 90))
    expected = a @ a.T + 2 * a
    C.Matrix.multiply_and_weighted_add(1, a, False, a, True, 2, a)
    np.testing.assert_allclose(a, expected, atol=1e-12)


def test_operators():
    random = np.random.default_rng(4)
    a, b, row = random.normal(size=(4, 3)), random.normal(size=(3, 5)), random.normal(size=5)
    c = np.ones((4, 5))
    expected = 1 / (1 + np.exp(-((c + (a * 2) @ b - row) * 3 / 4)))
    m = C.Matrix(c)
    m += (C.Matrix(a) * 2.0) @ C.Matrix(b)
    m -= row
    m *= 3
    m /= np.float32(4)
    assert m.inplace_sigmoid() is m
    np.testing.assert_allclose(c, expected)
    np.testing.assert_allclose(1 - -m * m / (2 + m) + 1 / m, 1 + c * c / (2 + c) + 1 / c)
    np.testing.assert_allclose((a.T @ m).T, c.T @ a)
    assert isinstance(c + m, C.Matrix)
    assert (2 * C.Matrix(sp.eye_array(4))).is_sparse
    np.testing.assert_allclose(m.T @ (2 * C.Matrix(sp.eye_array(4))), 2 * c.T)


def test_equality_within_a_tolerance():
    m = C.Matrix([[1, np.inf]])
    assert m.is_equal_to(C.Matrix([[1.001, np.inf]]), 0.01)
    assert not m.is_equal_to(C.Matrix([[1.1, np.inf]]), 0.01)
    assert not m.is_equal_to(m.T)
    assert not C.Matrix([[np.nan]]).is_equal_to([[np.nan]], 1)


def test_refusals():
    a = C.Matrix(np.ones((2, 3)))
    with pytest.raises(ValueError, match=r"matrix product: \(2, 3\) and \(2, 3\)"):
        a @ a
    with pytest.raises(ValueError, match=r"has shape \(2, 2\) but the result \(2, 3\)"):
        C.Matrix.multiply_and_weighted_add(1, a, False, a, True, 0, a)
    with pytest.raises(TypeError, match="float64 and float32"):
        a @ C.Matrix([[1], [2], [3]])
    with pytest.raises(TypeError, match="c must be"):
        C.Matrix.multiply_and_weighted_add(1, a, False, a, True, 0, [[0, 0], [0, 0]])
    with pytest.raises(ValueError, match="two axes"):
        C.Matrix(np.ones(3))
    with pytest.raises(ValueError, match="does not fit"):
        C.Matrix(np.ones((1, 3))).__iadd__(a)
    with pytest.raises(ValueError, match="do not fit"):
        a + a.T
    broken = sp.csr_matrix(np.eye(3))
    broken.indices[1] = 77
    with pytest.raises(ValueError, match="out of range"):
        a @ C.Matrix(broken)


@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning")
def test_resizing_the_array_afterwards_changes_nothing():
    array = np.ones((2, 3))
    m = C.Matrix(array)
    array.shape = (6,)
    assert (m @ m.T).numpy().tolist() == [[3, 3], [3, 3]]


@pytest.mark.parametrize(("m", "k", "n"), [(2000, 26_000, 2000), (10_000, 1010, 10_000)], ids=["layers", "slabs"])
def test_a_product_that_is_cut_up_so_that_it_can_be_interrupted(m, k, n):
    random = np.random.default_rng(2)
    a, b = (random.random(shape, np.float32) - 0.5 for shape in ((m, k), (k, n)))
    c, rows, columns = np.ones((m, n), np.float32), slice(None, None, 37), slice(None, None, 41)
    C.Matrix.multiply_and_weighted_add(2, C.Matrix(a), False, C.Matrix(b), False, 3, C.Matrix(c))
    np.testing.assert_allclose(c[rows, columns], 2 * a[rows].astype(float) @ b[:, columns] + 3, atol=1e-3)
