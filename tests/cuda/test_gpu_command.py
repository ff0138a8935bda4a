import re
from pathlib import Path

import numpy as np
import pytest

from cntkpy.cli import main

CONFIG = """
command = train:test:write:dump; modelPath = $run$/net; traceLevel = 1; stderr = $run$/log; keepCheckPointFiles = true
reader = [ file = points.ctf; input = [ features = [ dim = 2 ]; labels = [ dim = 2 ] ]; format = dense ]
train = [
    SimpleNetworkBuilder = [
        layerSizes = 2:4:2; applyMeanVarNorm = true; addDropoutNodes = true
        trainingCriterion = CrossEntropyWithSoftmax; evalCriterion = ClassificationError
    ]
    SGD = [ maxEpochs = 3; minibatchSize = 8; learningRatesPerMB = 0.5; dropoutRate = 0:0.25 ]
]
test = [ action = test ]
write = [ action = write; outputPath = $run$/scores ]
dump = [ action = dumpNode ]
"""


def test_a_config_gives_the_results_of_the_cpu_and_resumes(gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job.cntk").write_text(CONFIG)
    Path("points.ctf").write_text("".join(f"|features {n} {n % 3} |labels {n % 2} {1 - n % 2}\n" for n in range(20)))

    def run(device):
        assert main(["configFile=job.cntk", f"deviceId={device}", f"run=on{device}"]) == 0
        log = Path(f"on{device}/log").read_text()
        return log, re.findall(r"Softmax = ([\d.]+)", log), np.loadtxt(f"on{device}/scores.HLast")

    (_, losses, scores), (log, gpu_losses, gpu_scores) = run(-1), run(0)
    assert "Using GPU 0." in log and [*map(float, gpu_losses)] == pytest.approx([*map(float, losses)], 1e-5)
    np.testing.assert_allclose(gpu_scores, scores, atol=1e-5)
    for name in "net", "net.ckp":
        Path("on0", name).unlink()
    log, _, resumed = run(0)
    assert "Starting from checkpoint" in log and np.array_equal(resumed, gpu_scores)
