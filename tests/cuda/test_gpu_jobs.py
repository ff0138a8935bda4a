"""Whole jobs that are sent to a GPU: a config file, and a training session."""

from pathlib import Path

import numpy as np
import pytest
import stand_in

import cntkpy as C
from cntkpy.cli import main

CONFIG = """
command = train
train = [
    action = train
    reader = [
        readerType = CNTKTextFormatReader; file = points.ctf; randomize = false
        input = [ features = [ dim = 4; format = dense ]; labels = [ dim = 4; format = dense ] ]
    ]
    SimpleNetworkBuilder = [
        layerSizes = 4:4:4; trainingCriterion = CrossEntropyWithSoftmax; evalCriterion = ClassificationError
    ]
    SGD = [ maxEpochs = 2; minibatchSize = 4; learningRatesPerMB = 0.5 ]
]
"""


@pytest.fixture(autouse=True)
def _points(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = np.random.default_rng(0).normal(size=(18, 4)).round(2)
    lines = [[" ".join(map(str, part)) for part in (row, np.eye(4)[row.argmax()])] for row in rows]
    Path("points.ctf").write_text("".join(f"|features {x} |labels {y}\n" for x, y in lines))


def assert_runs_there(train, there, here):
    """`train` gives a model, and only the first of its two arguments takes it to the GPU."""
    launches = stand_in.tally("cuGraphLaunch")
    due = train(here)
    assert stand_in.tally("cuGraphLaunch") == launches
    for one, other in zip(train(there).parameters, due.parameters, strict=True):
        np.testing.assert_allclose(one.value, other.value, atol=1e-5)
    assert stand_in.tally("cuGraphLaunch") > launches


def test_a_config_file(simulated_gpu):
    def train(device):
        assert main(["configFile=job.cntk", f"deviceId={device}", f"modelPath={device}/net"]) == 0
        return C.load_model(f"{device}/net")

    Path("job.cntk").write_text(CONFIG)
    assert_runs_there(train, "gpu", "auto")


def test_a_training_session(simulated_gpu):
    def train(device):
        streams = C.io.StreamDefs(features=C.io.StreamDef(shape=4), labels=C.io.StreamDef(shape=4))
        source = C.io.MinibatchSource(C.io.CTFDeserializer("points.ctf", streams), randomize=False, max_sweeps=2)
        x, y = C.input_variable(4), C.input_variable(4)
        model = C.layers.Dense(4, init=C.glorot_uniform(seed=1))(x)
        trainer = C.Trainer(model, C.cross_entropy_with_softmax(model, y), C.sgd(model.parameters, 0.5))
        C.training_session(trainer, source, 4, {x: source.streams.features, y: source.streams.labels}).train(device)
        return model

    assert_runs_there(train, simulated_gpu, None)
