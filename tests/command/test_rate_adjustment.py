"""The AutoAdjust block."""

import copy
import os
import re

import numpy as np
import pytest
from sgd_reference import Reference, weights_in

LOSS = "CrossEntropyWithSoftmax"


def adjusted(command, keys, sgd="", *arguments):
    command.train(f"momentumPerMB = 0; {sgd}; AutoAdjust = [ autoAdjustLR = adjustAfterEpoch; {keys} ]", *arguments)
    epochs = [int(number) for number in re.findall(r"Finished Epoch\[ *(\d+) of \d+\]: \[Training", command.log)]
    return epochs, command.figures("learningRatePerSample")


def test_too_small_a_gain_reduces_the_rate_once_the_list_has_ended(command):
    keys = "reduceLearnRateIfImproveLessThan = 0.9; learnRateDecreaseFactor = 0.5"
    epochs, rates = adjusted(command, keys, "learningRatesPerMB = 0.8:0.4; maxEpochs = 5")
    assert (epochs, rates) == ([1, 2, 3, 4, 5], pytest.approx([0.1, 0.05, 0.05, 0.025, 0.0125]))
    reference = Reference(command)
    assert command.figures(LOSS) == pytest.approx([reference.epoch(0, 8, rate, 0) for rate in rates])


def test_a_large_gain_increases_it(command):
    _, rates = adjusted(command, "increaseLearnRateIfImproveMoreThan = 0.001", "maxEpochs = 4")
    assert rates == pytest.approx([0.0625, 0.0625, 0.0625 * 1.382, 0.0625 * 1.382**2])


def test_an_interval_is_judged_by_its_mean(command):
    keys = "reduceLearnRateIfImproveLessThan = 0.9; learnRateDecreaseFactor = 0.5; learnRateAdjustInterval = 2"
    assert adjusted(command, keys, "maxEpochs = 7")[1] == [0.0625] * 4 + [0.03125] * 2 + [0.015625]


def test_continued_reduction_ends_at_the_second_slow_epoch(command):
    epochs, rates = adjusted(command, "reduceLearnRateIfImproveLessThan = 0.9; continueReduce = true", "maxEpochs = 9")
    assert (epochs, rates) == ([1, 2, 3], pytest.approx([0.0625, 0.0625, 0.0625 * 0.618]))
    assert sorted(os.listdir("models")) == ["net", "net.0", "net.1", "net.2", "net.ckp"]
    assert "No further training" in command()


def test_training_ends_below_the_least_rate(command):
    keys = "reduceLearnRateIfImproveLessThan = 0.9; learnRateDecreaseFactor = 0.5"
    assert adjusted(command, keys, "maxEpochs = 9; minLearningRatePerSample = 0.02")[0] == [1, 2, 3]
    assert "Learn Rate Per Sample for Epoch[4] = 0.015625 is less than minLearningRatePerSample 0.02." in command.log
    assert np.array_equal(weights_in("models/net")[0], weights_in("models/net.3")[0])


@pytest.mark.parametrize("interval", [1, 2])
def test_a_worse_model_is_rolled_back(command, interval):
    keys = f"learnRateDecreaseFactor = 0.25; learnRateAdjustInterval = {interval}"
    epochs, rates = adjusted(
        command, keys, f"learningRatesPerMB = 1*{interval - 1}:1:16; maxEpochs = 6", "minLearningRatePerSample = 0.01"
    )
    reference, previous, rate, done, expected = Reference(command), np.inf, 0.125, 0, []
    while done < 6 and rate >= 0.01:
        before, losses = copy.deepcopy(reference), []
        for epoch in range(done, done + interval):
            rate = rate if len(expected) > interval else 2 if epoch == interval else 0.125
            losses.append(reference.epoch(epoch, 8, rate, 0))
            expected.append((epoch + 1, rate))
        if epoch > interval and np.mean(losses) > previous:
            reference, rate = before, rate / 4
        else:
            previous, done = np.mean(losses), done + interval
    assert len(epochs) > len(set(epochs)) and list(zip(epochs, rates, strict=True)) == [
        (x, pytest.approx(y)) for x, y in expected
    ]
    assert reference.is_model("models/net")
    assert command.figures("totalSamplesSeen")[-1] == 50 * epochs[-1]


def validated(command, sign):
    command.write_points("held.ctf", command.features[:20], command.labels[:20, ::sign])
    return (
        "train = [ cvReader = [ file = held.ctf ] ]",
        "input = [ features = [ dim = 3 ]; labels = [ dim = 2 ] ]",
        "format = dense",
    )


@pytest.mark.parametrize(("keys", "last"), [("", 0.03125), ("useCVSetControlLRIfCVExists = false", 0.0625)])
def test_the_validation_set_steers(command, keys, last):
    keys += "; loadBestModel = false; learnRateDecreaseFactor = 0.5"
    assert adjusted(command, keys, "", *validated(command, -1))[1] == [0.0625, 0.0625, last]
    reference = Reference(command)
    reference.epoch(0, 8, 0.0625, 0)
    loss = reference.loss(command.features[:20], command.labels[:20, ::-1])
    assert command.figures(LOSS, "[Validate]")[0] == pytest.approx(loss)


def test_the_metric_can_steer(command):
    keys = "useEvalCriterionControlLR = true; loadBestModel = false; learnRateDecreaseFactor = 0.5"
    _, rates = adjusted(command, keys, "maxEpochs = 12")
    errors = command.figures("EvalClassificationError")
    assert list(np.diff(rates[1:]) < 0) == list(np.diff(errors[:-1]) >= 0)
    assert 0 < sum(np.diff(rates) < 0) < 10


def test_the_best_model_of_each_criterion_is_kept(command):
    command.train("saveBestModelPerCriterion = true; momentumPerMB = 0", *validated(command, -1))
    best = np.argmin(command.figures(LOSS, "[Validate]")) + 1
    assert best < 3 and np.array_equal(weights_in(f"models/net_{LOSS}")[0], weights_in(f"models/net.{best}")[0])
    assert os.path.exists("models/net_EvalClassificationError")


DIVERGING = "train = [ SimpleNetworkBuilder = [ layerTypes = None; trainingCriterion = SquareError ] ]"


def test_nan_is_an_error_and_saves_nothing(command):
    assert "not a number" in command.error(DIVERGING, "train = [ SGD = [ learningRatesPerMB = 0.01:1e9 ] ]")
    assert sorted(os.listdir("models")) == ["net.0", "net.1", "net.1.ckp"]


def test_nan_is_rolled_back_from_where_the_rate_is_adjusted(command):
    sgd = "minibatchSize = 50:50:1; learningRatesPerMB = 0.001:100"
    epochs, _ = adjusted(command, "learnRateDecreaseFactor = 1e-6", sgd, DIVERGING)
    assert epochs[:4] == [1, 2, 3, 3] and np.isnan(command.figures("SquareError")[2])
    assert np.isfinite(weights_in("models/net")[0]).all()


def test_a_rollback_that_cannot_lower_the_rate_ends_training(command):
    epochs, _ = adjusted(command, "learnRateDecreaseFactor = 1", "learningRatesPerMB = 1:64; maxEpochs = 20")
    assert len(epochs) < 20 and "Finished training and saved final model" in command.log


def test_the_rate_is_searched_for_on_trial_runs(command):
    keys = "autoAdjustLR = searchBeforeEpoch; numSamples4Search = 23"
    _, rates = adjusted(command, keys, "learningRatesPerMB = default; maxEpochs = 2")
    trials = list(
        zip(*(command.figures(name, "Mini-Epoch[1]") for name in ("learningRatePerSample", LOSS)), strict=True)
    )
    for rate, loss in trials:
        assert loss == pytest.approx(Reference(command).epoch(0, 8, rate, 0, 24))
    assert trials[0][0] == 0 and trials[1][0] == pytest.approx(1 / 8 / 8**0.5)
    assert dict(trials)[rates[0]] == min(loss for _, loss in trials)
    assert command.figures("learningRatePerSample", "Mini-Epoch[2]")[1] == pytest.approx(rates[0] / 0.618)
    reference = Reference(command)
    assert command.figures(LOSS) == pytest.approx([reference.epoch(0, 8, rate, 0) for rate in rates])
    assert not [name for name in os.listdir("models") if "search" in name]


@pytest.mark.parametrize(("margin", "sizes", "chosen"), [(1000, [64, 64, 128, 192, 256], 256), (0, [64, 64, 128], 64)])
def test_the_minibatch_grows_while_that_costs_little(command, margin, sizes, chosen):
    command.write_points("points.ctf", np.tile(command.features, (20, 1)), np.tile(command.labels, (20, 1)))
    keys = f"autoAdjustMinibatch = true; minibatchSizeTuningMax = 256; minibatchSearchCriterionErrorMargin = {margin}"
    command.train(
        f"maxEpochs = 2; minibatchSize = 64; learningRatesPerMB = 0.2; AutoAdjust = [ {keys} ]", "traceLevel=1"
    )
    assert command.figures("minibatchSize", "Mini-Epoch") == sizes
    assert f"effective momentum = {0.9 ** (chosen / 64):f}" in command.log.partition("Starting Epoch 2")[2]
