"""The SGD block beside NumPy, and beside CNTK's own learners."""

import json
import os
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import sgd_reference as numpy_sgd
from sgd_reference import Reference, weights_in

import cntkpy as C

USUAL = 0.9 ** (1 / 8)


def by_norm(gradient, samples):
    return gradient * min(1, 0.05 * samples / np.linalg.norm(gradient))


CASES = {
    "": {},
    "useNAG = true": {"step": numpy_sgd.nesterov_step},
    "gradUpdateType = adaGrad": {"step": numpy_sgd.adagrad_step},
    "useAdagrad; normWithAveMultiplier = false": {"step": partial(numpy_sgd.adagrad_step, is_averaged=False)},
    "gradUpdateType = RmsProp; rms_gamma = 0.9": {"step": numpy_sgd.rmsprop_step},
    "gradUpdateType = FSAdaGrad; varianceTimeConstant = 100": {"step": numpy_sgd.fsadagrad_step},
    "L1RegWeight = 0.01; L2RegWeight = 0.05": {"l1": 0.01, "l2": 0.05},
    "clippingThresholdPerSample = 0.05": {"clip": lambda x, samples: np.clip(x, -0.05 * samples, 0.05 * samples)},
    "clippingThresholdPerSample = 0.05; gradientClippingWithTruncation = false; L2RegWeight = 0.1": {
        "clip": by_norm,
        "l2": 0.1,
    },
    "clippingThresholdPerSample = 1#INF; numSubminibatches = 2; gradientCheck = false": {},
}


@pytest.mark.parametrize("keys", CASES)
def test_updates(command, keys):
    command.train(keys)
    reference = Reference(command, **CASES[keys])
    losses = [reference.epoch(epoch, 8, 0.5 / 8, USUAL) for epoch in range(3)]
    assert command.figures("CrossEntropyWithSoftmax") == pytest.approx(losses, abs=1e-6)
    assert reference.is_model("models/net")


@pytest.mark.parametrize(
    ("keys", "sizes", "rates", "momenta"),
    [
        (
            "minibatchSize = 4:16; learningRatesPerMB = 0.8*2:0.2; momentumPerMB = 0:0.5",
            [4, 16, 16],
            [0.2, 0.05, 0.0125],
            [0, 0.5 ** (1 / 16), 0.5 ** (1 / 16)],
        ),
        (
            "learningRatesPerMB = default; learningRatesPerSample = 0.1:0.05; momentumAsTimeConstant = 0:10:40",
            [8] * 3,
            [0.1, 0.05, 0.05],
            [0, np.exp(-1 / 10), np.exp(-1 / 40)],
        ),
        ("momentumPerSample = 0.95", [8] * 3, [0.0625] * 3, [0.95] * 3),
        ("momentumPerMB = 0", [8] * 3, [0.0625] * 3, [0] * 3),
    ],
)
@pytest.mark.parametrize("length", [50, 35])
def test_schedules_go_by_epoch(command, keys, sizes, rates, momenta, length):
    command.train(f"{keys}; epochSize = {length}")
    reference = Reference(command)
    for epoch, (settings, path) in enumerate(
        zip(zip(sizes, rates, momenta, strict=True), [".1", ".2", ""], strict=True)
    ):
        reference.epoch(epoch, *settings, length)
        assert reference.is_model(f"models/net{path}")
    assert command.figures("totalSamplesSeen") == [length, 2 * length, 3 * length]
    assert command.figures("learningRatePerSample") == pytest.approx(rates)


def test_noise_moves_the_weights_by_its_deviation(command):
    command.train("gaussianNoiseInjectStd = 0.1; learningRatesPerMB = 1e-6; maxEpochs = 1; minibatchSize = 2")
    moves = np.concatenate(
        [(a - b).ravel() for a, b in zip(*map(weights_in, ["models/net", "models/net.0"]), strict=True)]
    )
    assert 0.3 < moves.std() < 0.7


@pytest.mark.parametrize(("keys", "count"), [("", 50), ("useAllDataForPreComputedNode = false", 20)])
def test_statistics_are_computed_first(command, keys, count):
    command.train(f"epochSize = 20; {keys}", "applyMeanVarNorm = true", "needPrior = true")
    network = C.config.load_network("models/net.0")
    np.testing.assert_allclose(network["MeanOfFeatures"].value, command.features[:count].mean(0))
    np.testing.assert_allclose(network["InvStdOfFeatures"].value, 1 / command.features[:count].std(0))
    np.testing.assert_allclose(network["Prior"].value, command.labels[:count].mean(0))


NORMALISED = """
train = [
    NDLNetworkBuilder = [
        features = Input(3, tag=feature); labels = Input(2, tag=label)
        gain = Parameter(3, init=fixedValue, value=1); shift = Parameter(3, init=fixedValue, value=1)
        centre = Parameter(3, init=fixedValue, learningRateMultiplier=0)
        spread = Parameter(3, init=fixedValue, learningRateMultiplier=0)
        W = Parameter(2, 3, init=fixedValue, value=1)
        z = Times(W, BatchNormalization(features, gain, shift, centre, spread))
        loss = SumElements(Scale(0, z), tag=criterion)
        squares = SquareError(labels, z, tag=eval); errors = ClassificationError(labels, z, tag=eval)
    ]
    SGD = [ maxEpochs = 2; minibatchSize = 25; learningRatesPerMB = 0.5; momentumPerMB = 0 ]
]
"""


@pytest.fixture
def normalised(command):
    Path("base.cntk").write_text(Path("base.cntk").read_text().partition("train = [")[0] + NORMALISED)
    return command


@pytest.mark.parametrize(("is_spared", "gain"), [(False, 0.5**4), (True, 1)])
def test_batch_normalization_can_be_spared_regularisation(normalised, is_spared, gain):
    normalised.train(f"L2RegWeight = 1; disableRegInBatchNormalization = {is_spared}")
    network = C.config.load_network("models/net")
    assert [network[name].value.mean() for name in ("W", "gain", "shift")] == pytest.approx([0.5**4, gain, gain])


def test_batch_normalization_follows_its_schedules(normalised):
    normalised.train(
        "batchNormalizationTimeConstant = 0:25; batchNormalizationBlendTimeConstant = 0:0:1#INF; maxEpochs = 3"
    )
    x, kept = normalised.features, np.exp(-1)
    assert C.config.load_network("models/net.1")["centre"].value == pytest.approx(x[25:].mean(0))
    expected = (x[25:].mean(0) * kept + x[:25].mean(0) * (1 - kept)) * kept + x[25:].mean(0) * (1 - kept)
    assert C.config.load_network("models/net.2")["centre"].value == pytest.approx(expected)
    first, second, blended = normalised.figures("squares")
    assert first == second != blended
    assert "% * 50; errors = " in normalised.log
    assert "numSubminibatches: is not supported with Batch" in normalised.error("numSubminibatches=2", "makeMode=false")


def test_criteria_can_be_named(normalised):
    normalised.train("trainCriterionNodeName = Squares; evalCriterionNodeName = loss; learningRatesPerMB = 0.05")
    first, second = normalised.figures("squares")
    assert second < first and normalised.figures("loss") == [0, 0] and "errors" not in normalised.log


def test_dropout_follows_its_schedule(command):
    command.train("dropoutRate = 0:0.5:0; learningRatesPerMB = 0.5:1e-8; momentumPerMB = 0", "addDropoutNodes = true")
    reference = Reference(command)
    first, dropped, last = command.figures("CrossEntropyWithSoftmax")
    assert first == pytest.approx(reference.epoch(0, 8, 0.0625, 0))
    assert last == pytest.approx(reference.loss(command.features, command.labels))
    assert abs(dropped - last) > 0.005


IN_CNTK = """
import json, sys, numpy as np, cntk as C
x, labels = (np.array(part)[:, None] for part in json.load(open("points.json")))
rate, momentum = C.learning_parameter_schedule(0.5, 8), C.momentum_schedule(0.9, minibatch_size=8)
extras = dict(l1_regularization_weight=0.001, l2_regularization_weight=0.01, gradient_clipping_threshold_per_sample=0.2)
learners = {
    "None": lambda p: C.momentum_sgd(p, rate, momentum, **extras),
    "AdaGrad": lambda p: C.adagrad(p, rate, **extras),
    "RmsProp": lambda p: C.rmsprop(p, rate, 0.99, 1.2, 0.75, 10, 0.1, **extras),
    "FSAdaGrad": lambda p: C.fsadagrad(p, rate, momentum, **extras),
}
results = {}
for kind, make in learners.items():
    model = C.load_model(kind + ".0")
    loss = C.combine([model.find_by_name("CrossEntropyWithSoftmax")])
    trainer, dropout = C.Trainer(None, loss, make(loss.parameters)), model.find_by_name("DropH1")
    inputs = {argument.name: argument for argument in loss.arguments}
    for epoch in range(3):
        dropout.set_attribute("rngSeed", epoch)
        for i in range(0, 50, 8):
            trainer.train_minibatch({inputs["features"]: x[i:i + 8], inputs["labels"]: labels[i:i + 8]})
    results[kind] = {parameter.name: parameter.value.tolist() for parameter in loss.parameters}
json.dump(results, open("results.json", "w"))
"""


@pytest.mark.skipif("CNTK_PYTHON" not in os.environ, reason="CNTK_PYTHON is not set")
def test_cntk_trains_the_first_model_to_the_same_weights(command):
    extras = "L1RegWeight = 0.001; L2RegWeight = 0.01; clippingThresholdPerSample = 0.2; dropoutRate = 0.25"
    for kind in "None", "AdaGrad", "RmsProp", "FSAdaGrad":
        command.train(f"gradUpdateType = {kind}; {extras}", f"modelPath = {kind}", "addDropoutNodes = true")
    Path("points.json").write_text(json.dumps([command.features.tolist(), command.labels.tolist()]))
    subprocess.run([os.environ["CNTK_PYTHON"], "-c", IN_CNTK], check=True)
    results = json.loads(Path("results.json").read_text())
    assert len(results) == 4
    for kind, theirs in results.items():
        for name, own in zip(numpy_sgd.NAMES, weights_in(kind), strict=True):
            np.testing.assert_allclose(own, theirs[name], atol=1e-6, err_msg=kind)
