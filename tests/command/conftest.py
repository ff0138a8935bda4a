import re
from pathlib import Path

import numpy as np
import pytest

from cntkpy.cli import main

CONFIG = """
command = train
precision = double
deviceId = -1
modelPath = models/net
reader = [
    file = points.ctf; randomize = false
    input = [ features = [ dim = 3; format = dense ]; labels = [ dim = 2; format = dense ] ]
]
train = [
    SimpleNetworkBuilder = [
        layerSizes = 3:4:2; initValueScale = 10
        trainingCriterion = CrossEntropyWithSoftmax; evalCriterion = ClassificationError
    ]
    SGD = [ maxEpochs = 3; minibatchSize = 8; learningRatesPerMB = 0.5 ]
]
test = [ action = test ]
"""


class Command:
    """Runs the command in a folder of its own, which has base.cntk and 50 points in two classes."""

    def __init__(self, capsys):
        self.capsys = capsys
        self.features = np.random.default_rng(0).normal(1, 2, (50, 3)).round(3)
        self.labels = np.eye(2)[(self.features @ [1, -1, 0.5] + np.sin(np.arange(50)) > 0.5).astype(int)]
        self.write_points("points.ctf", self.features, self.labels)
        Path("base.cntk").write_text(CONFIG)

    @staticmethod
    def write_points(path, features, labels, sequences=None):
        keys = [""] * len(features) if sequences is None else [f"{key} " for key in sequences]
        rows = zip(keys, *([" ".join(map(str, row)) for row in table] for table in (features, labels)), strict=True)
        Path(path).write_text("".join(f"{key}|features {x} |labels {y}\n" for key, x, y in rows))

    def __call__(self, *arguments, config="base.cntk", status=0):
        code = main([f"configFile={config}", *arguments])
        self.output, self.log = self.capsys.readouterr()
        assert code == status, self.log
        return self.log

    def train(self, sgd, *arguments):
        return self(f"train=[SGD=[{sgd}]]", *arguments)

    def error(self, *arguments, **options):
        *before, last = self(*arguments, status=1, **options).splitlines()
        assert last.startswith("cntkpy: ") and not any("Traceback" in line for line in before)
        return last

    def figures(self, name, marker="[Training]"):
        lines = [line for line in self.log.splitlines() if marker in line]
        return [float(re.search(rf"\b{name} = ([^ ;%]+)", line)[1]) for line in lines]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)
