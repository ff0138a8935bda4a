import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

import cntkpy as C
from cntkpy.config import network_from_config, network_from_ndl

RANDOM = np.random.default_rng(0)
# Five steps of each input, with a row for each; and matrices as NDL has them.
a, b = RANDOM.uniform(0.1, 0.9, (2, 5, 3))
b[0] = a[0]
hot = np.eye(3)[[0, 2, 2, 1, 0]]
W, S = RANDOM.normal(size=(2, 3)), RANDOM.normal(size=(3, 3))
v = RANDOM.normal(size=3)
words = np.array([[0, 0, 0, 2], [1, 0, 0, 2], [2, 1, 2, 3], [1, 0, 0, 2], [2, 1, 2, 3]])
DECLARATIONS = """
    a = Input(3, tag=feature); b = Input(3); hot = SparseInput(3); words = Input(4)
    W = Parameter(2, 3); S = Parameter(3, 3); v = Parameter(3, 1)
"""


def built(expression):
    network = network_from_ndl(f"{DECLARATIONS} y = {expression}", np.float64)
    network["W"].value, network["S"].value, network["v"].value = W.T, S.T, v[None]
    data = {"a": a, "b": b, "hot": hot, "words": words}
    return network, {x: [data[x.name][:2], data[x.name][2:]] for x in network["y"].arguments}


def class_based_loss():
    scores, classes = a @ S, log_softmax(b @ W.T, 1)
    return -sum(log_softmax(scores[t, i:j])[w - i] + classes[t, c] for t, (w, c, i, j) in enumerate(words))


UNARY = {
    **{name: getattr(np, name.lower()) for name in ("Abs", "Cos", "Cosh", "Exp", "Log", "Sin", "Sinh", "Sqrt", "Tanh")},
    **{"A" + name: getattr(np, "arc" + name) for name in ("cos", "sin", "sinh", "tanh")},
    "Cosine": np.cos,
    "Negate": np.negative,
    "Reciprocal": np.reciprocal,
    "Sigmoid": expit,
    "Pass": np.copy,
    "StopGradient": np.copy,
}
BINARY = {
    "Plus": np.add,
    "Minus": np.subtract,
    "LogPlus": np.logaddexp,
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    **dict.fromkeys(["ElementTimes", "Scale", "RowElementTimes", "ColumnElementTimes"], np.multiply),
}
EXPECTED = {
    **{f"{name}(a)": compute(a) for name, compute in UNARY.items()},
    **{f"{name}(a, b)": compute(a, b) for name, compute in BINARY.items()},
    "Plus(v, a)": a + v,
    "Plus(S, v)": (S + v[:, None]).T,
    "Plus(a, Parameter(0, init=fixedValue, value=2))": a + 2,
    "Floor(Scale(9, a))": np.floor(9 * a),
    "ReLU(Minus(a, b))": np.maximum(a - b, 0),
    "Softmax(a)": softmax(a, 1),
    "LogSoftmax(a)": log_softmax(a, 1),
    "Hardmax(a)": np.eye(3)[a.argmax(1)],
    "If(hot, a, b)": np.where(hot, a, b),
    "Clip(Const(0.3), b, a)": np.where(a < 0.3, 0.3, np.minimum(a, b)),
    "PerDimMVNorm(a, v, b)": (a - v) * b,
    "PerDimMVDeNorm(a, v, b)": a / b + v,
    "Times(W, a)": a @ W.T,
    "Times(W, hot)": hot @ W.T,
    "Times(W, S)": (W @ S).T,
    "Times(W, v)": (W @ v)[None],
    "Times(v, RowSlice(1, 1, a))": a[:, 1:2] * v,
    "Times(Transpose(a), b)": (a * b).sum(1, keepdims=True),
    "TransposeTimes(S, a)": a @ S,
    "TransposeTimes(a, b)": (a * b).sum(1, keepdims=True),
    "Transpose(W)": W,
    "DiagTimes(v, a)": a * v,
    "Diagonal(S)": np.diag(S)[:, None],
    "LookupTable(W, hot)": hot @ W.T,
    "LookupTable(W, RowStack(hot, a))": np.hstack([hot @ W.T, a @ W.T]),
    "KhatriRaoProduct(a, Times(W, b))": np.array([np.kron(W @ y, x) for x, y in zip(a, b, strict=True)]),
    "RowSlice(1, 2, a)": a[:, 1:],
    "RowSlice(1, 1, W)": W[1:].T,
    "RowStack(a, b, a)": np.hstack([a, b, a]),
    "RowRepeat(a, 3)": np.tile(a, 3),
    "RowRepeat(W, 2)": np.vstack([W, W]).T,
    "Reshape(W, 3)": W.T.reshape(2, 3),
    "Reshape(RowStack(a, b), 6, imageWidth=3, imageChannels=2)": np.hstack([a, b]).reshape(5, 1, 3, 2),
    "Reshape(a, 3, imageWidth=3, imageHeight=1, imageChannels=1, imageLayout=cudnn)": a.reshape(5, 1, 1, 3),
    "Reshape(a, 1)": a.reshape(15, 1),
    "Reshape(RowStack(a, b), 3)": np.hstack([a, b]).reshape(10, 3),
    "Reshape(a, 6)": np.vstack([a, np.zeros(3)]).reshape(3, 6),
    "SumColumnElements(a)": a.sum(1, keepdims=True),
    "CosDist(a, b)": ((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))[:, None],
    "Dropout(a)": a,
    "ReconcileDynamicAxis(a, b)": a,
    "ReconcileDynamicAxis(v, b)": np.tile(v, (5, 1, 1)),
    "SumElements(a)": a.sum(),
    "CEWithSM(hot, a)": -(hot * log_softmax(a, 1)).sum(),
    "CrossEntropy(hot, a)": -(hot * np.log(a)).sum(),
    "ClassificationError(hot, a)": (a.argmax(1) != hot.argmax(1)).sum(),
    "ErrorPrediction(hot, a, Const(2))": (a.argmin(1) == hot.argmax(1)).sum(),
    "SE(a, b)": ((a - b) ** 2).sum(),
    "Logistic(hot, a)": -np.log(np.where(hot, a, 1 - a)).sum(),
    "Logistic(hot, a, b)": -(b * np.log(np.where(hot, a, 1 - a))).sum(),
    "L1Reg(W)": np.abs(W).sum(),
    "L2Reg(W)": np.linalg.norm(W),
    "DummyCriterion(RowSlice(0, 1, a), b, Times(S, a))": a[:, 0].sum(),
    "CosWithNegSamples(a, a, Const(1), Const(0))": np.ones((5, 1)),
    "EditDistanceError(hot, hot)": 0,
    "CBCEWithSM(words, a, S, Times(W, b))": class_based_loss(),
}


@pytest.mark.parametrize("expression", EXPECTED)
def test_against_numpy_as_built_and_as_saved(expression, tmp_path):
    network, data = built(expression)
    network["y"].save(tmp_path / "model")
    for function in (network["y"], C.load_model(tmp_path / "model")):
        result = function.eval({x.name: batch for x, batch in data.items()})
        result = np.concatenate(result) if isinstance(result, list) else result
        np.testing.assert_allclose(result, np.asarray(EXPECTED[expression], float), rtol=1e-10, strict=True)


def test_a_dummy_criterion_passes_on_the_gradient_that_it_is_given():
    network, data = built("DummyCriterion(RowSlice(0, 1, a), b, Times(S, a))")
    np.testing.assert_allclose(network["y"].grad(data, [network["S"]]), a.T @ b)


def test_dropout_takes_the_first_rate_of_the_sgd_block_and_repeats_from_build_to_build():
    config = """
        SGD = [ dropoutRate = 0.75*2:0.1 ]
        NDLNetworkBuilder = [ x = Input(1, tag=feature); y = Dropout(w); z = Dropout(w); w = Parameter(4000) ]"""
    first, second = (network_from_config(config) for _ in range(2))
    masks = [network[name].grad({}, [network["w"]]) for network, name in ((first, "y"), (second, "y"), (first, "z"))]
    assert set(masks[0]) == {0, 4}
    assert masks[0].mean() == pytest.approx(1, abs=0.1)
    assert masks[0].tolist() == masks[1].tolist() != masks[2].tolist()


@pytest.mark.parametrize(
    ("expression", "in_python"),
    [
        ("EditDistanceError(a, b)", lambda a, b, hot: C.edit_distance_error(a, b)),
        (
            "EditDistanceError(a, hot, subPen=3, squashInputs=true, tokensToIgnore={1})",
            lambda a, b, hot: C.edit_distance_error(a, hot, 3, 1, 1, True, [1]),
        ),
        ("ForwardBackward(LabelsToGraph(b), a)", lambda a, b, hot: C.forward_backward(C.labels_to_graph(b), a, 2)),
        (
            "ForwardBackward(LabelsToGraph(b), a, blankTokenId=0, delayConstraint=1)",
            lambda a, b, hot: C.forward_backward(C.labels_to_graph(b), a, 0, 1),
        ),
    ],
)
def test_sequence_criteria_are_those_of_the_python_api(expression, in_python):
    network, data = built(expression)
    assert network["y"].eval(data) == in_python(*(network[name] for name in ("a", "b", "hot"))).eval(data) != 0


def test_cosines_with_negative_samples():
    """Rows are counted as they are packed: step by step, the longer sequence first."""
    network, data = built("CosWithNegSamples(a, a, Const(1), Const(2))")
    order = [2, 0, 3, 1, 4]
    unit = (a / np.linalg.norm(a, axis=1, keepdims=True))[order]
    expected = np.stack([(unit * np.roll(unit, -shift, 0)).sum(1) for shift in range(3)], 1)
    np.testing.assert_allclose(np.concatenate(network["y"].eval(data))[order], expected)
