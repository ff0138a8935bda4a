import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scalar_reference import FOLD_REFERENCE, SCALAR_REFERENCE

import cntkpy as C
from cntkpy._core.scalar_table import SCALAR_OPS

# These rely on sharing memory with NumPy. tests/cuda has those for a GPU.
pytestmark = pytest.mark.cpu

DTYPES = [np.float32, np.float64]


def strided(random, shape, dtype):
    """Random values in memory of random order, with gaps and reversed axes."""
    order = random.permutation(len(shape))
    steps = random.choice([1, 1, 1, 2, -1], len(shape))
    block = random.uniform(0.5, 1.5, [shape[axis] * abs(steps[axis]) for axis in order]).astype(dtype)
    return block.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_scalar_operation(cpu_level, dtype):
    random = np.random.default_rng(0)
    special = [0, -0.0, 1, -1, 0.5, 2, 1e-20, -1e-6, 30, -30, 80, -80, 1e4, -1e4, np.inf, -np.inf, np.nan]
    values = np.concatenate([special, random.normal(0, 3, 60), random.uniform(-1, 1, 22)]).astype(dtype)
    for name, op in SCALAR_OPS.items():
        inputs = [values[:, None], values, random.choice(values, (len(values), len(values)))][: op.arity]
        with np.errstate(all="ignore"):
            exact = np.asarray(SCALAR_REFERENCE[name](*(x.astype(float) for x in inputs)), float)
            expected = exact.astype(dtype)
        found = np.empty(expected.shape, dtype)
        getattr(C.TensorView(found), f"assign_{name}_of")(*inputs)
        # Where terms cancel, the error is relative to the terms.
        cancels = name in ("multiply_add", "log_sum", "tanh_gradient")
        slack = 4 * np.finfo(dtype).eps * (np.clip(np.nan_to_num(np.abs(inputs[0])), 1, 1e4) * 100 if cancels else 0)
        with np.errstate(invalid="ignore"):
            is_close = np.abs(found - exact) <= 4 * np.finfo(dtype).eps * np.abs(exact) + slack + np.finfo(dtype).tiny
        assert (is_close | (found == expected) | (np.isnan(found) & np.isnan(expected))).all(), name


@pytest.mark.parametrize("dtype", DTYPES)
def test_functions_are_accurate_over_their_whole_range(cpu_level, dtype):
    random = np.random.default_rng(3)
    wide = np.exp(random.uniform(-80, 80, 5000)) * random.choice([-1, 1], 5000)
    near_one = 1 - np.exp(random.uniform(-16, 0, 2000))
    parts = [wide, near_one, -near_one, random.normal(0, 5, 5000), np.arange(-6000, 6000) * np.pi / 2]
    x = np.concatenate(parts).astype(dtype)
    for name in (name for name, op in SCALAR_OPS.items() if op.arity == 1):
        with np.errstate(all="ignore"):
            expected = np.asarray(SCALAR_REFERENCE[name](x.astype(float))).astype(dtype)
        found = getattr(C.TensorView(np.empty_like(x)), f"assign_{name}_of")(x).numpy()
        np.testing.assert_allclose(found, expected, 4 * np.finfo(dtype).eps, np.finfo(dtype).tiny, err_msg=name)


@pytest.mark.parametrize("dtype", DTYPES)
def test_broadcasting_and_reduction_on_strided_views(cpu_level, threads, dtype):
    random = np.random.default_rng(1)
    for _ in range(150):
        shape = random.choice(
            [1, 2, 3, 5, 17, 70, 1100], random.integers(0, 6), p=[0.15, 0.2, 0.2, 0.15, 0.15, 0.1, 0.05]
        )
        if shape.prod() > 300_000:
            continue
        name = random.choice(["copy", "sum", "elementwise_product", "tanh", "multiply_add"])
        fold = random.choice([name for name in FOLD_REFERENCE if name != "product" or shape.prod() < 50])
        shapes = [np.where(random.random(len(shape)) < 0.7, shape, 1) for _ in range(SCALAR_OPS[name].arity + 1)]
        result, *inputs = (strided(random, own, dtype) for own in shapes)
        alpha, beta = random.choice([1, -0.5]), random.choice([0, 1, 0.25])
        value = SCALAR_REFERENCE[name](*(x.astype(float) for x in inputs))
        axes = tuple(np.flatnonzero(shapes[0] == 1))
        expected = beta * result + alpha * FOLD_REFERENCE[fold](value, axis=axes, keepdims=True)
        if beta == 0:
            result[...] = np.nan
        getattr(C.TensorView(result), f"do_{name}_of")(beta, *inputs, alpha, reduction=str(fold))
        tolerance = 30 * np.finfo(dtype).eps
        np.testing.assert_allclose(result, np.reshape(expected, result.shape), tolerance, tolerance)


def test_the_highest_rank():
    x = np.arange(8.0).reshape((2,) + (1,) * 30 + (2,) + (1,) * 31 + (2,))
    result = np.zeros((2,) + (1,) * 63)
    assert C.TensorView(result).add_copy_of(x.T).numpy().ravel().tolist() == [12, 16]


@pytest.mark.parametrize(("shape", "kept"), [((2_000_000,), ()), ((2_000_000, 3), (3,)), ((32, 2, 62_500), (2, 1))])
def test_long_sums_keep_their_precision(cpu_level, shape, kept):
    x = np.random.default_rng(2).random(shape, np.float32)
    result = C.TensorView(np.empty(kept, np.float32)).assign_copy_of(x).numpy()
    axes = tuple(axis for axis, size in enumerate(shape) if size > 3)
    np.testing.assert_allclose(result.ravel(), x.sum(axes, float).ravel(), rtol=1e-6)


def test_empty_reductions_give_their_identity():
    identities = {"sum": 0, "product": 1, "max": -np.inf, "min": np.inf, "log_sum": -np.inf}
    for fold, identity in identities.items():
        assert (
            C.TensorView(np.ones(2)).assign_copy_of(np.ones((0, 2)), reduction=fold).numpy().tolist() == [identity] * 2
        )
    assert C.TensorView(np.ones((0, 2))).assign_sum_of(np.ones(2), 1).shape == (0, 2)


@settings(max_examples=200)
@given(st.slices(40), st.slices(40), st.sampled_from([0, 2]))
def test_overlapping_operands(target, source, beta):
    memory = np.arange(40.0) ** 2
    length = min(len(memory[target]), len(memory[source]))
    expected = memory.copy()
    expected[target][:length] = beta * memory[target][:length] + memory[source][:length] + memory[0]
    C.TensorView(memory[target][:length]).do_sum_of(beta, memory[source][:length], memory[:1])
    np.testing.assert_array_equal(memory, expected)


def test_a_result_within_its_own_input():
    square = np.arange(10_000.0).reshape(100, 100)
    expected = square + square.T
    expected[3] = expected.sum(0)
    C.TensorView(square).assign_sum_of(square, square.T)
    C.TensorView(square)[3].assign_copy_of(square)
    np.testing.assert_array_equal(square, expected)


def test_more_than_two_to_the_31_elements():
    # Untouched zeros take no memory, so only the far end is written.
    size = 2**31 + 100
    x = np.zeros(size, np.float32)
    x[-3:] = 1, 2, 4
    assert C.TensorView(np.zeros((), np.float32)).assign_copy_of(x).numpy() == 7
    ends = C.TensorView(x)[:: size - 1]
    assert ends.assign_sum_of(ends, 1).numpy().tolist() == [1, 5]
    assert C.TensorView(np.zeros(1)).assign_copy_of(np.broadcast_to(1.0, (2**16 + 1, 2**15))).numpy() == 2**31 + 2**15


def test_memory_is_shared_both_ways():
    array = np.zeros((2, 3), np.float32)
    view = C.TensorView(C.Matrix(array), (3, 2))
    for other in (view.numpy(), np.asarray(view), np.from_dlpack(view), C.TensorView(view).numpy()):
        assert np.shares_memory(other, array)
    assert not np.shares_memory(np.array(view), array)
    assert pickle.loads(pickle.dumps(view)).is_equal_to(view)


def test_refusals():
    view, x = C.TensorView(np.zeros((2, 3))), np.ones((2, 3))
    with pytest.raises(ValueError, match=r"sum: inputs of shapes \(2, 3\), \(4,\) do not fit a result of \(2, 3\)"):
        view.assign_sum_of(x, np.ones(4))
    with pytest.raises(TypeError, match="float32 but the result is float64"):
        view.assign_copy_of(x.astype(np.float32))
    with pytest.raises(TypeError, match="takes 2 inputs"):
        view.assign_sum_of(x)
    with pytest.raises(ValueError, match="'mean'"):
        view.assign_copy_of(x, reduction="mean")
    with pytest.raises(ValueError, match="read-only"):
        C.TensorView(np.broadcast_to(1.0, 3)).assign_copy_of(1)
    with pytest.raises(ValueError, match="share memory"):
        C.TensorView(np.lib.stride_tricks.as_strided(x, (2, 2), (8, 8))).assign_copy_of(1)
    with pytest.raises(ValueError, match="cannot be seen as"):
        C.TensorView(x.T, 6)
    with pytest.raises(TypeError, match="integers and slices"):
        view[[0, 1]]
    for dtype in (np.float16, complex, ">f4", str):
        with pytest.raises(TypeError, match="float32 or float64"):
            C.TensorView(x.astype(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_result_too_large_for_the_caches(cpu_level, dtype):
    x, bias = np.arange(1500 * 5701, dtype=dtype).reshape(1500, 5701), np.arange(1500, dtype=dtype)[:, None]
    memory = np.zeros((1500, 5704), dtype)
    C.TensorView(memory[:, 1:-2]).assign_difference_of(x, bias)
    assert np.array_equal(memory[:, 1:-2], x - bias)
    assert not memory[:, [0, -2, -1]].any()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(3, 17, 300), (2, 530, 16), (1, 5, 1000), (40, 31, 33)])
def test_transposed_copies(cpu_level, threads, dtype, shape):
    x = np.random.default_rng(0).random(shape, dtype).transpose(0, 2, 1)
    assert np.array_equal(C.TensorView(np.empty(x.shape, dtype)).assign_copy_of(x).numpy(), x)


@pytest.mark.parametrize("shape", [(200, 3001), (97, 1025), (40, 9000)])
def test_wide_sums_of_products(cpu_level, threads, shape):
    x, y = np.random.default_rng(0).random((2, *shape))
    for axis in (0, 1):
        total = np.sum(x * y, axis, keepdims=True)
        np.testing.assert_allclose(
            C.TensorView(np.empty_like(total)).assign_elementwise_product_of(x, y).numpy(), total
        )
