import numpy as np
import pytest

import cntkpy as C
from cntkpy.config import ConfigError, network_from_ndl

# From CNTK 2.7, for parameters of shape (4, 5000): elements 0, 1, 7777 and the last, and the sum of all magnitudes.
RECORDED = {
    ("uniform", np.float32): (
        [-0.036612335592508316, -0.03635929524898529, -0.042711611837148666, 0.003406913485378027],
        495.154275393445,
    ),
    ("gaussian", np.float32): (
        [-0.1733345091342926, 0.15482400357723236, -0.015308245085179806, 0.017862264066934586],
        1593.2457161990526,
    ),
    ("heNormal", np.float32): (
        [0.4936732351779938, 0.10440503805875778, -1.6863197088241577, 1.2032235860824585],
        11171.458079387514,
    ),
    ("uniform", np.float64): (
        [-0.03661233559874673, -0.03635929636338028, -0.04271161031353554, 0.003406913529606183],
        495.1542679387023,
    ),
    ("gaussian", np.float64): (
        [-0.17333450203328782, 0.15482400461705392, -0.015308245071208532, 0.01786226303528844],
        1593.2456924020303,
    ),
    ("heNormal", np.float64): (
        [0.49367323557450593, 0.10440504231761318, -1.6863197375087238, 1.2032236135330976],
        11171.45827421205,
    ),
}
IN_PYTHON = {"uniform": C.uniform(0.05, seed=1), "gaussian": C.normal(0.1, seed=2), "heNormal": C.he_normal(seed=3)}


def built(script, dtype=None, **settings):
    return network_from_ndl(f"x = Input(4, tag=feature)\n{script}", dtype, **settings)


@pytest.mark.parametrize(("kind", "dtype"), RECORDED)
def test_the_originals_values_for_the_same_seed(kind, dtype):
    network = built("".join(f"{name} = Parameter(5000, 4, init={name})\n" for name in IN_PYTHON), dtype)
    elements, total = RECORDED[kind, dtype]
    # NDL's uniform range is the float32 nearest to 0.05 in either precision.
    stretch = float(np.float32(0.05)) / 0.05 if (kind, dtype) == ("uniform", np.float64) else 1
    for parameter, factor in ((C.parameter((4, 5000), IN_PYTHON[kind], dtype), 1), (network[kind], stretch)):
        value = parameter.value.ravel().astype(np.float64) / factor
        assert parameter.dtype == dtype
        np.testing.assert_allclose(value[[0, 1, 7777, -1]], elements, rtol=0 if dtype == np.float32 else 1e-12)
        assert np.abs(value).sum() == pytest.approx(total, rel=1e-12)


@pytest.mark.parametrize("offset", [0, 10])
def test_which_parameters_take_a_seed(offset):
    network = built(
        """
        M(a) = [ w = Parameter(3, 0); y = Times(w, a) ]
        inline = Times(Parameter(3, 4), x)
        first = M(x)
        fixed = Parameter(3, init=fixedValue, value=2)
        own = Parameter(3, 4, randomSeed=77)
        frozen = Parameter(3, 4, needGradient=false)
        last = Parameter(3, 4, initValueScale=2)""",
        randomSeedOffset=offset,
    )
    nodes = [*(network[name] for name in ("first.w", "own", "frozen", "last")), network["inline"].parameters[0]]
    for node, seed, scale in zip(nodes, (1, 77, 2, 3, 4), (1, 1, 1, 2, 1), strict=True):
        assert node.value.tolist() == C.parameter((4, 3), C.uniform(0.05 * scale, seed + offset)).value.tolist()
    assert (network["fixed"].value.tolist(), network["frozen"].is_constant) == ([2, 2, 2], True)


def test_values_from_a_file(tmp_path):
    path = tmp_path / "matrix.txt"
    path.write_bytes(b"\xef\xbb\xbf1 2\t3\r\n\r\n 4 5 6e0\r\n")
    for shape in ("2, 3", "0, 0"):
        network = built(f'w = Parameter({shape}, init=fromFile, initFromFilePath="{path}")')
        assert network["w"].value.tolist() == [[1, 4], [2, 5], [3, 6]]
    for text, complaint in (
        ("1 2", "1 rows of 2, which do not fit 2 x 3"),
        ("1 2\n3", "line 2: has 1"),
        ("1,2", "line 1"),
    ):
        path.write_text(text)
        with pytest.raises(ConfigError, match=complaint):
            built(f'w = Parameter(2, 3, init=fromFile, initFromFilePath="{path}")')


def test_bilinear_filters():
    value = built("w = Parameter(2, 32, init=bilinear, kernelWidth=4, kernelHeight=4)")["w"].value.reshape(2, 2, 4, 4)
    assert value[0, 0].tolist() == value[1, 1].tolist() == (np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 16).tolist()
    assert not value[0, 1].any()


CLASSIFIER = """
    labels = SparseInput(2, tag=label)
    normal = PerDimMVNorm(x, centre, spread); centre = Mean(x); spread = InvStdDev(x)
    W = Parameter(2, 0, learningRateMultiplier=$share$); b = Parameter(2, 1, init=fixedValue)
    scores = Plus(Times(W, normal), b)
    loss = CEWithSM(labels, scores, tag=criterion)
    errors = ClassificationError(labels, scores, tag=eval)
    posterior = Minus(scores, Log(Mean(labels)), tag=output)
    again = InvStdDev(normal)
"""


def classifier_data():
    x = np.random.default_rng(0).normal([1000, 0, 5, 0], [1, 2, 3, 0], (60, 4)).astype(np.float32)
    return x, np.eye(2, dtype=np.float32)[(x[:, 0] > 1000.3).astype(int)]


@pytest.mark.parametrize("share", [1, 0.25])
def test_a_network_trains_like_any_other(share):
    network, (x, labels) = built(CLASSIFIER, share=share), classifier_data()
    with pytest.raises(ValueError, match=r"is a statistic of the data: call .* precompute"):
        network["scores"].eval([x])
    minibatch = {"x": [x[:45], x[45:]], "labels": [labels[:45], labels[45:]]}
    network.precompute(minibatch)
    learner = C.sgd(network.parameters, C.learning_parameter_schedule_per_sample(0.01))
    trainer = C.Trainer(network.outputs[0], (network.criteria[0], network.evaluation[0]), learner)
    weights, bias = network["W"].value.astype(float), np.zeros(2)
    normal = (x - network["centre"].value) * network["spread"].value
    for _ in range(20):
        scores = normal @ weights + bias
        chances = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
        trainer.train_minibatch(minibatch)
        assert trainer.previous_minibatch_loss_average == pytest.approx(-np.log(chances[labels > 0]).mean(), rel=1e-5)
        assert trainer.previous_minibatch_evaluation_average == np.mean(scores.argmax(1) != labels.argmax(1))
        weights, bias = weights - 0.01 * share * normal.T @ (chances - labels), bias - 0.01 * (chances - labels).sum(0)
    expected = normal @ weights + bias - np.log(labels.mean(0))
    np.testing.assert_allclose(network.outputs[0].eval([x])[0], expected, atol=1e-5)


@pytest.mark.parametrize("form", ["minibatches", "generator", "source"])
def test_statistics_over_the_whole_data(form):
    network, (x, labels) = built(CLASSIFIER, share=1), classifier_data()
    if form == "source":
        source = C.io.MinibatchSourceFromData({"X": x, "labels": labels})
        network.precompute(source, minibatch_size=7)
        assert source.next_minibatch(1)[source.streams["X"]].asarray().ravel().tolist() == x[0].tolist()
    else:
        parts = ({"x": [x[part]], "labels": [labels[part]]} for part in (np.s_[:1], np.s_[1:20], np.s_[20:]))
        network.precompute(list(parts) if form == "minibatches" else parts)
    np.testing.assert_allclose(network["centre"].value, x.mean(0, float), rtol=1e-7)
    np.testing.assert_allclose(network["spread"].value, [*1 / x.std(0, float)[:3], 1e5], rtol=1e-6)
    np.testing.assert_allclose(network["again"].value, [1, 1, 1, 1e5], rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"randomize": False}, {"truncation_length": 2}])
def test_statistics_count_each_sample_of_an_endless_source_once(options, tmp_path):
    (tmp_path / "data").write_text("".join(f"|x {number**2}\n" for number in range(10)))
    text = C.io.CTFDeserializer(tmp_path / "data", C.io.StreamDefs(x=C.io.StreamDef(shape=1)))
    source, twin = (C.io.MinibatchSource(text, **options) for _ in range(2))
    source.next_minibatch(4), twin.next_minibatch(4)
    network = C.config.network_from_ndl("x = Input(1, tag=feature); centre = Mean(x)")
    network.precompute(source, minibatch_size=7)
    assert network["centre"].value.tolist() == [28.5]
    found, expected = (each.next_minibatch(4)[each["x"]].asarray().tolist() for each in (source, twin))
    assert found == expected
