"""Two classes in the plane, on CNTK's data, beside the figures in the logs that it published for them."""

from pathlib import Path

import pytest

CONFIG = """
command = learn:check
modelPath = plane.model
traceLevel = 1
input = [ features = [ dim = 2; format = dense ]; labels = [ dim = 2; format = dense ] ]
learn = [
    SimpleNetworkBuilder = [
        layerSizes = 2:50*2:2; applyMeanVarNorm = true
        trainingCriterion = CrossEntropyWithSoftmax; evalCriterion = ClassificationError
    ]
    SGD = [ minibatchSize = 25; learningRatesPerMB = 0.5:0.2*20:0.1; momentumPerMB = 0.9; maxEpochs = 10 ]
    reader = [ file = "$data$/SimpleDataTrain_cntk_text.txt" ]
]
check = [ action = test; reader = [ file = "$data$/SimpleDataTest_cntk_text.txt" ] ]
"""


def test_it_follows_the_published_log_and_reaches_five_percent(command, shared_data):
    Path("plane.cntk").write_text(CONFIG)
    log = command(f"data={shared_data / 'ctf'}", config="plane.cntk")
    first = " Epoch[ 1 of 10]-Minibatch"
    assert command.figures("CrossEntropyWithSoftmax", first)[:3] == pytest.approx([0.700500, 0.762862, 0.726047], 2e-6)
    assert command.figures("EvalClassificationError", first)[:3] == [0.532, 0.464, 0.544]
    assert command.figures("CrossEntropyWithSoftmax")[0] == pytest.approx(0.71053047, 1e-5)
    assert command.figures("EvalClassificationError")[0] == 0.4888
    assert "totalSamplesSeen = 20000; learningRatePerSample = 0.0080000004; epochTime=" in log
    assert "sample = 0.020000  effective momentum = 0.900000  momentum as time constant = 237.3 samples\n" in log
    assert " Epoch[ 2 of 10]-Minibatch[  11-  20, 5.00%]: " in log
    [error] = command.figures("EvalClassificationError", "Final Results: Minibatch[1-1]: ")
    assert 0.04 < error < 0.06
