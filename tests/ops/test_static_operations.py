"""Each operation against NumPy and finite differences: on a batch, on sequences, sparse, and at free sizes."""

import numpy as np
import pytest
import scipy.sparse as sp
from gradient_check import check_gradients
from scipy.special import expit, log_softmax, logsumexp, softmax

import cntkpy as C

SHAPE = (4, 2, 6)
TABLE = np.arange(30.0).reshape(6, 5) / 7
ROW = np.linspace(0.1, 0.6, 6)


def standardized(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / (x.std(axes, keepdims=True) + epsilon)


def elu(x, alpha):
    return np.where(x < 0, alpha * np.expm1(x), x)


def depth_to_space(x):
    image = np.zeros((1, 4, 12))
    for channel in range(4):
        image[0, channel // 2 :: 2, channel % 2 :: 2] = x[channel]
    return image


NAMED = {
    "negate": np.negative, "abs": np.abs, "exp": np.exp, "square": np.square, "sigmoid": expit,
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh, "asinh": np.arcsinh, "atanh": np.arctanh,
    "floor": np.floor, "ceil": np.ceil, "round": np.round, "ones_like": np.ones_like, "zeros_like": np.zeros_like,
    "softmax": softmax, "argmax": np.argmax, "argmin": np.argmin, "alias": np.copy,
}  # fmt: skip
REDUCTIONS = {
    "reduce_sum": np.sum,
    "reduce_mean": np.mean,
    "reduce_max": np.max,
    "reduce_min": np.min,
    "reduce_prod": np.prod,
    "reduce_log_sum_exp": logsumexp,
    "reduce_l1": lambda x, *axes, **keep: np.abs(x).sum(*axes, **keep),
    "reduce_l2": lambda x, *axes, **keep: np.sqrt(np.square(x).sum(*axes, **keep)),
    "reduce_sum_square": lambda x, *axes, **keep: np.square(x).sum(*axes, **keep),
}
CASES = {
    **{name: (getattr(C, name), reference) for name, reference in NAMED.items()},
    **{
        name: (lambda x, name=name: getattr(C, name)(x, [0, -1]), lambda x, fold=fold: fold(x, (0, 2), keepdims=True))
        for name, fold in REDUCTIONS.items()
    },
    "whole_sum": (C.reduce_sum, np.sum),
    "dropped_axes": (lambda x: C.reduce_l2(x, 1, False), lambda x: np.linalg.norm(x, axis=1)),
    "log": (lambda x: C.log(x + 2), lambda x: np.log(x + 2)),
    "sqrt": (lambda x: C.sqrt(x + 2), lambda x: np.sqrt(x + 2)),
    "reciprocal": (lambda x: C.reciprocal(x + 2), lambda x: 1 / (x + 2)),
    "divide": (lambda x: x / (x[0] + 2), lambda x: x / (x[0] + 2)),
    "pow": (lambda x: C.pow(x + 2, x[1]), lambda x: (x + 2) ** x[1]),
    "log_add_exp": (lambda x: C.log_add_exp(x, x[0], 1), lambda x: np.logaddexp(np.logaddexp(x, x[0]), 1)),
    "max": (lambda x: C.element_max(x, x[0] / 2, 0.1), lambda x: np.maximum(np.maximum(x, x[0] / 2), 0.1)),
    "min": (lambda x: C.element_min(x, ROW), lambda x: np.minimum(x, ROW)),
    "sum": (lambda x: C.sum([x, x[0], x * x]), lambda x: x + x[0] + x * x),
    "mean": (lambda x: C.mean(x, x[0], x * x), lambda x: (x + x[0] + x * x) / 3),
    "clip": (lambda x: C.clip(x, -0.3, 0.4), lambda x: x.clip(-0.3, 0.4)),
    "select": (lambda x: C.element_select(C.less_equal(x, 0.2), x, x * x), lambda x: np.where(x <= 0.2, x, x * x)),
    "and": (lambda x: C.element_and(x, x[0]), lambda x: (x > 0) & (x[0] > 0)),
    "or": (lambda x: C.element_or(x, x[0]), lambda x: (x > 0) | (x[0] > 0)),
    "xor": (lambda x: C.element_xor(x, C.element_not(x[0])), lambda x: (x > 0) ^ (x[0] <= 0)),
    "relu": (C.relu, lambda x: np.maximum(x, 0)),
    "elu": (lambda x: C.elu(x, 0.3), lambda x: elu(x, 0.3)),
    "selu": (C.selu, lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772)),
    "leaky_relu": (C.leaky_relu, lambda x: np.maximum(x, 0.01 * x)),
    "param_relu": (lambda x: C.param_relu(C.parameter(init=ROW), x), lambda x: np.maximum(x, ROW * x)),
    "softplus": (lambda x: C.softplus(x, 3), lambda x: np.logaddexp(3 * x, 0) / 3),
    "softsign": (C.softsign, lambda x: x / (1 + abs(x))),
    "hard_sigmoid": (lambda x: C.hard_sigmoid(x, 1.1, 0.4), lambda x: (1.1 * x + 0.4).clip(0, 1)),
    "softmax_axis": (lambda x: C.softmax(x, 0), lambda x: softmax(x, 0)),
    "log_softmax": (C.log_softmax, lambda x: log_softmax(x, -1)),
    "argmax_across_lines": (lambda x: C.argmax(C.reshape(x, (3, 16)), 0), lambda x: x.reshape(3, 16).argmax(0)[None]),
    "hardmax": (C.hardmax, lambda x: x == x.max()),
    "argmin_axis": (lambda x: C.argmin(x, 0), lambda x: x.argmin(0, keepdims=True)),
    "reshape": (lambda x: C.reshape(x, (-1, 3), 1), lambda x: x.reshape(4, 4, 3)),
    "reshape_fully": (lambda x: C.reshape(x, (16, 3)), lambda x: x.reshape(16, 3)),
    "transpose": (lambda x: C.transpose(x, (2, 0, 1)), lambda x: x.transpose(2, 0, 1)),
    "swapaxes": (lambda x: C.swapaxes(x, 0, -1), lambda x: x.swapaxes(0, -1)),
    "slice": (lambda x: x[1:, ..., -5:-1:2], lambda x: x[1:, ..., -5:-1:2]),
    "splice": (lambda x: C.splice(x, x[:2] * 2, axis=0), lambda x: np.concatenate([x, x[:2] * 2])),
    "squeeze": (lambda x: C.squeeze(x[:, 1], 1), lambda x: x[:, 1]),
    "expand_dims": (lambda x: C.expand_dims(x, 1), lambda x: x[:, :, None]),
    "flatten": (lambda x: C.flatten(x, 2), lambda x: x.reshape(8, 6)),
    **{
        f"pad_{mode}": (
            lambda x, number=number: C.pad(x, [(3, 0), (0, 1), (2, 4)], number),
            lambda x, mode=mode: np.pad(x, [(3, 0), (0, 1), (2, 4)], mode),
        )
        for number, mode in enumerate(["constant", "reflect", "symmetric"])
    },
    "depth_to_space": (lambda x: C.depth_to_space(x, 2), depth_to_space),
    "space_to_depth": (lambda x: C.space_to_depth(C.depth_to_space(x, 2), 2), np.copy),
    "times": (lambda x: x @ C.parameter(init=TABLE), lambda x: x @ TABLE),
    "times_transpose": (lambda x: C.times_transpose(x, TABLE.T), lambda x: x @ TABLE),
    "gather_from_table": (
        lambda x: C.gather(C.parameter(init=TABLE), C.argmax(x, -1)),
        lambda x: TABLE[x.argmax(-1, keepdims=True)],
    ),
    "gather_from_sample": (lambda x: C.gather(x, [[3, 0], [3, 1]]), lambda x: x[[[3, 0], [3, 1]], ...]),
    "gather_axis": (lambda x: C.gather(x, [5, 0, 5], 2), lambda x: x[..., [5, 0, 5]]),
    "one_hot": (lambda x: C.one_hot(C.argmax(x[0], 2), 7, axis=0), lambda x: np.eye(7)[:, x[:1].argmax(2), None]),
    "top_k": (lambda x: C.alias(C.top_k(x, 3).outputs[0]), lambda x: -np.sort(-x)[..., :3]),
    "top_k_axis": (lambda x: C.alias(C.top_k(x, 2, 0).outputs[1]), lambda x: np.argsort(-x, 0, kind="stable")[:2]),
    "image_scaler": (lambda x: C.image_scaler(x, 0.3, ROW[:4]), lambda x: 0.3 * x + ROW[:4, None, None]),
    "per_channel": (C.mean_variance_normalization, lambda x: standardized(x, (1, 2))),
    "across_channels": (lambda x: C.mean_variance_normalization(x, 0.1, True, False), lambda x: x - x.mean()),
    "per_dim": (lambda x: C.per_dim_mean_variance_normalize(x, ROW, x[0]), lambda x: (x - ROW) * x[0]),
    "cross_entropy": (
        lambda x: C.cross_entropy_with_softmax(x * 2, x, 0),
        lambda x: logsumexp(x * 2, 0, keepdims=True) - (2 * x * x).sum(0, keepdims=True),
    ),
    "squared_error": (lambda x: C.squared_error(x, x[0] * 2), lambda x: np.square(x - x[0] * 2).sum()),
    "cosine_distance": (
        lambda x: C.cosine_distance(x, C.exp(x)),
        lambda x: (x * np.exp(x)).sum() / np.linalg.norm(x) / np.linalg.norm(np.exp(x)),
    ),
    "binary_cross_entropy": (
        lambda x: C.binary_cross_entropy(C.sigmoid(x), x),
        lambda x: -x * np.log(expit(x) + float(np.float32(1e-6))) - (1 - x) * np.log(1 + 2**-20 - expit(x)),
    ),
    "fmeasure": (
        lambda x: C.fmeasure(C.exp(x), x * x, 2),
        lambda x: (
            1
            - 5
            * np.sum(np.exp(x) * x * x, (1, 2), keepdims=True)
            / np.sum(4 * x * x + np.exp(x), (1, 2), keepdims=True)
        ),
    ),
}
SAMPLES = np.random.default_rng(1).uniform(-0.9, 0.9, (6, *SHAPE))


def expected(name, samples):
    return np.array([CASES[name][1](sample) for sample in samples], float)


@pytest.mark.parametrize("name", CASES)
def test_on_a_batch(name):
    x = C.input_variable(SHAPE, np.float64, needs_gradient=True)
    function, wanted = CASES[name][0](x), expected(name, SAMPLES)
    assert function.shape == wanted.shape[1:]
    np.testing.assert_allclose(function.eval({x: SAMPLES}), wanted, 1e-11, 1e-13, strict=True)
    check_gradients(function, {x: SAMPLES})


@pytest.mark.parametrize("name", CASES)
def test_on_sequences_of_free_shape(name):
    x = C.sequence.input_variable((C.FreeDimension,) * 3, np.float64, needs_gradient=True)
    function, wanted, data = CASES[name][0](x), expected(name, SAMPLES), {x: np.split(SAMPLES, [1, 4])}
    assert all(size in (own, C.FreeDimension) for size, own in zip(function.shape, wanted.shape[1:], strict=True))
    np.testing.assert_allclose(np.concatenate(function.eval(data)), wanted, 1e-11, 1e-13, strict=True)
    check_gradients(function, data)


@pytest.mark.parametrize("name", CASES)
def test_on_sparse_float32(name):
    x, samples = C.input_variable(SHAPE, is_sparse=True), SAMPLES * (abs(SAMPLES) > 0.3)
    if name in ("param_relu", "times", "gather_from_table"):
        x = C.input_variable(SHAPE, np.float64, is_sparse=True)  # as their parameters are
    found = CASES[name][0](x).eval({x: sp.csr_matrix(samples.reshape(6, -1))})
    wanted = expected(name, samples)
    np.testing.assert_allclose(
        found.toarray().reshape(wanted.shape) if sp.issparse(found) else found, wanted, 1e-4, 1e-5
    )


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize(
    ("axes", "numpy_axes"), [([1, C.Axis.default_batch_axis()], (0, 2)), (C.Axis.all_axes(), None)]
)
def test_reducing_the_batch(name, axes, numpy_axes):
    x, data = C.input_variable((2, 3), np.float64, needs_gradient=True), 1 + SAMPLES[:, 0, :, :3]
    function = getattr(C, name)(x, axes, keepdims=False)
    np.testing.assert_allclose(function.eval({x: data}), REDUCTIONS[name](data, numpy_axes), strict=True)
    check_gradients(function, {x: data})


def test_log_softmax_over_the_batch():
    x = C.input_variable(SHAPE, np.float64)
    np.testing.assert_allclose(C.log_softmax(x, C.Axis.default_batch_axis())(SAMPLES), log_softmax(SAMPLES, 0))


def test_products_summed_along_sequences():
    x, data = C.sequence.input_variable(6, np.float64, needs_gradient=True), np.split(SAMPLES[:, 0, 0], [1, 4])
    function = C.times(x, x, 1, C.TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK)
    np.testing.assert_allclose(function.eval({x: data}), [steps.T @ steps for steps in data])
    check_gradients(function, {x: data})


def test_cast_passes_gradients_back_in_their_own_type():
    x = C.input_variable(2, needs_gradient=True)
    gradient = (C.cast(x, np.float64) * C.parameter(init=np.array([3.0, 4.0]))).grad({x: [[1, 2]]})
    np.testing.assert_array_equal(gradient, np.float32([[3, 4]]), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_accuracy_of_pow(dtype):
    random = np.random.default_rng(0)
    base = np.concatenate([10 ** random.uniform(-13, 13, 3000), random.uniform(-3, 3, 1000), [np.inf, np.nan, 9, 1]])
    exponent = np.array([[*random.uniform(-2.8, 2.8, 30), -2, -1, 0, 0.5, 1, 2, 3, 4, 7.5, np.inf, np.nan]], dtype).T
    with np.errstate(all="ignore"):
        wanted = (base.astype(dtype).astype(np.longdouble) ** exponent).astype(dtype)
    found = C.pow(C.constant(base, dtype=dtype), exponent).eval()
    np.testing.assert_allclose(found, wanted, 32 * np.finfo(dtype).eps, np.finfo(dtype).tiny)
    assert C.pow([9, 3, 3, 0, 0], [0.5, 2, 3, 0, -1]).eval().tolist() == [3, 9, 27, 1, 0]


def test_straight_through():
    x = C.input_variable(6, needs_gradient=True)
    sign = C.straight_through_impl(x)
    gradient, value = sign.grad({x: [[-2, -1, 0, 0.5, 1, 2]]}, outputs=[sign])
    assert (value.tolist(), gradient.tolist()) == ([[-1, -1, -1, 1, 1, 1]], [[0, 1, 1, 1, 1, 0]])


FREE, INFERRED = C.FreeDimension, C.InferredDimension


@pytest.mark.parametrize(
    ("shape", "operation", "result"),
    [
        ((FREE, 4), lambda x: C.reshape(x, (-1, 11, 64)), (FREE, 11, 64)),
        ((FREE, 4), lambda x: C.reshape(x, (2, 6)), (2, 6)),
        ((FREE, INFERRED), lambda x: C.swapaxes(x), (INFERRED, FREE)),
        ((FREE, INFERRED), lambda x: C.reshape(x, -1), (FREE,)),
        ((FREE, 4), lambda x: x[70000:70003], (3, 4)),
        ((FREE, 4), lambda x: x[:-1], (FREE, 4)),
        ((FREE, 4), lambda x: C.splice(x, np.ones((3, 2))), (3, 6)),
        ((FREE, 4), lambda x: C.splice(x, np.ones((3, 4)), axis=0), (FREE, 4)),
        ((FREE, 4), lambda x: x + np.ones((1, 4)), (FREE, 4)),
        ((FREE, 4), lambda x: C.squeeze(x, 0), (4,)),
        ((FREE,), lambda x: C.alias(C.top_k(x, 9000).outputs[0]), (9000,)),
        ((3, FREE, FREE), lambda x: C.space_to_depth(x, 13), (507, FREE, FREE)),
    ],
)
def test_open_sizes(shape, operation, result):
    assert operation(C.input_variable(shape)).shape == result


def test_blocks_infer_the_shapes_of_parameters():
    slope, term = C.parameter(INFERRED), C.parameter((INFERRED, INFERRED))
    result = C.mean(C.param_relu(slope, C.input_variable((2, 5))), term)
    assert (slope.shape, term.shape, result.shape) == ((5,), (2, 5), (2, 5))


def test_an_array_decides_the_shape_of_a_parameter_and_a_scalar_not_its_type():
    assert C.parameter((2, 3), np.ones(5)).shape == (5,)
    assert C.parameter(3, -np.log(2)).dtype == np.float32


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda x: C.reshape(x, (5, -1)), "cannot be reshaped"),
        (lambda x: C.squeeze(x, 0), "axis 0 does not have size 1"),
        (lambda x: C.pad(x, [(1, 1)]), "one for each axis"),
        (lambda x: C.pad(x, [(0, 0), (-1, 0)]), "pair of counts"),
        (lambda x: C.pad(x, [(2, 0), (0, 0)], C.REFLECT_PAD), "too short to mirror"),
        (lambda x: C.depth_to_space(x, 1.5), "positive integer"),
        (lambda x: C.depth_to_space(x, 2), "DepthToSpace"),
        (lambda x: C.reduce_sum(x, 2), "no axis 2"),
        (lambda x: C.reduce_sum(x, C.Axis.default_dynamic_axis()), "sequence.reduce_sum"),
        (lambda x: C.argmax(x, C.Axis.default_batch_axis()), "one static axis"),
        (lambda x: C.top_k(x, 4), "k must be from 1"),
        (lambda x: C.one_hot(x, 0), "number of classes"),
        (lambda x: C.eye_like(x), "must be a matrix"),
        (lambda x: C.image_scaler(x, 1, [1, 2]), "as many channels"),
        (lambda x: x / np.ones(4), "ElementDivide.*do not broadcast"),
        (lambda x: C.cross_entropy_with_softmax(x, np.ones((2, 1))), "but the target"),
    ],
)
def test_bad_arguments(make, complaint):
    with pytest.raises(ValueError, match=complaint):
        make(C.input_variable((2, 3)))
