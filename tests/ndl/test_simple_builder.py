"""The SimpleNetworkBuilder beside NumPy."""

import numpy as np
import pytest

import cntkpy as C

X = np.random.default_rng(0).random((5, 6))


def built(keys, sizes="6:4:3:2"):
    criteria = "trainingCriterion = crossEntropyWithSoftmax; evalCriterion = ErrorPrediction"
    return C.config.network_from_config(
        f"precision = double; SimpleNetworkBuilder = [ layerSizes = {sizes}; initValueScale = 8; {criteria}; {keys} ]"
    )


def outputs(network):
    return network.outputs[0].eval({network["features"]: [X]})[0]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def assert_seeds(network, names):
    for seed, name in enumerate(names.split(), 1):
        rows, columns = network[name].shape[::-1]
        alone = f"W = Parameter({rows}, {columns}, initValueScale=8, randomSeed={seed}, tag=feature)"
        assert np.array_equal(network[name].value, C.config.network_from_ndl(alone, np.float64)["W"].value), name


def test_feed_forward():
    network = built("layerTypes = RectifiedLinear:None:Tanh; applyMeanVarNorm; needPrior; addDropoutNodes", "6:4*3:2")
    labels = np.eye(2)[[0, 1, 1, 1, 1]]
    network.precompute({"features": [X], "labels": [labels]})
    first, second, third, last = (network[f"W{layer}"].value for layer in range(4))
    scores = np.tanh(np.maximum((X - X.mean(0)) / X.std(0) @ first, 0) @ second @ third) @ last
    np.testing.assert_allclose(outputs(network), scores - np.log([0.2, 0.8]))
    assert_seeds(network, "W0 W1 W2 W3")
    assert [x.name for x in (*network.criteria, *network.evaluation, *network.outputs)] == [
        "CrossEntropyWithSoftmax",
        "EvalClassificationError",
        "ScaledLogLikelihood",
    ]
    assert all(name in network for name in ("W0*features+B0", "W1*H1", "DropH3", "W3*H2", "HLast", "PosteriorProb"))


def test_gaussian_weights():
    assert built("uniformInit = false", "400:100:2")["W0"].value.std() == pytest.approx(8 * 0.2 / 20, 0.02)


def test_one_criterion_for_both():
    network = built("trainingCriterion = SquareError; evalCriterion = squareError", "6:2")
    assert [x.name for x in (*network.criteria, *network.evaluation)] == ["SquareError"] * 2
    np.testing.assert_allclose(outputs(network), X @ network["W0"].value)


def test_simple_recurrence():
    network = built("rnnType = SIMPLERNN; recurrentLayer = 1; defaultHiddenActivity = 0.3")
    state, expected = np.full(4, 0.3), []
    for x in X:
        state = sigmoid(x @ network["U0"].value + state @ network["W0"].value)
        expected.append(sigmoid(state @ network["U1"].value) @ network["W2"].value)
    np.testing.assert_allclose(outputs(network), expected)
    assert_seeds(network, "U0 W0 U1 W2")


def lstm(network, number, steps, biases=(-1, -1, -1)):
    def weight(name):
        return network[f"W{name}{number}"].value

    def gate(part, bias, x, cell):
        if bias is None:
            return 1
        return sigmoid(x @ weight("X" + part) + bias + output @ weight("H" + part) + cell * weight("C" + part)[0])

    output = cell = np.full(len(weight("HC")), np.float32(0.1))
    for x in steps:
        added = np.tanh(x @ weight("XC") + output @ weight("HC"))
        cell = gate("F", biases[1], x, cell) * cell + gate("I", biases[0], x, cell) * added
        output = gate("O", biases[2], x, cell) * np.tanh(cell)
        yield output


@pytest.mark.parametrize(
    ("keys", "biases"),
    [("", (-1, -1, -1)), ("forgetGateInitVal = 2; outputGateInitVal = 0.5; constInputGateValue", (None, 2, 0.5))],
)
def test_stacked_lstms(keys, biases):
    network = built(f"rnnType = LSTM; recurrentLayer = 1; {keys}")
    hidden = np.array(list(lstm(network, 1, lstm(network, 0, X, biases), biases)))
    np.testing.assert_allclose(outputs(network), hidden @ network["W2"].value)
    assert_seeds(network, "WXO0 WXI0 WXF0 WXC0 WHI0 WCI0 WHF0 WCF0 WHO0 WCO0 WHC0 WXO1")


def test_an_lstm_on_a_window_of_words():
    network = built("rnnType = LSTM; lookupTableOrder = 2; sparseInput", "6:5:4:3:2")
    hidden = np.array(list(lstm(network, 0, (X.reshape(5, 2, 3) @ network["E0"].value).reshape(5, 10))))
    np.testing.assert_allclose(outputs(network), sigmoid(hidden @ network["U2"].value) @ network["W3"].value)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("layerSizes = 6", "layerSizes: needs from 2 to 1000 sizes"),
        ("layerSizes = 6:0:2", r"layerSizes\[1\]: expected at least 1"),
        ("layerTypes = Softplus", "expected one of Sigmoid, Tanh, RectifiedLinear, None"),
        ("trainingCriterion = NoiseContrastiveEstimation", "trainingCriterion: expected one of"),
        ("initValueScale = 1#INF", "must be finite"),
        ("rnnType = LSTM; layerSizes = 6:2", "has no size for the LSTM"),
        ("rnnType = LSTM; lookupTableOrder = 4", "must divide the input's size, 6"),
    ],
)
def test_faults(keys, message):
    with pytest.raises(C.config.ConfigError, match=message):
        built(keys)
