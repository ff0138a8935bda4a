import json
import re
from pathlib import Path

import numpy as np
import pytest
import small_networks

import cntkpy as C
from cntkpy.cli import main


@pytest.mark.parametrize("name", small_networks.NETWORKS)
def test_losses_follow_the_original_step_by_step(name, cpu_level):
    recorded = json.loads(Path(small_networks.RECORD).read_text())[name]
    np.testing.assert_allclose(small_networks.losses(C, name), recorded, rtol=2e-5)


def test_atis_tagger(shared_data):
    words, slots = C.sequence.input_variable(943, is_sparse=True), C.sequence.input_variable(129, is_sparse=True)

    def minibatches(part, size, sweeps):
        streams = C.io.StreamDefs(S0=C.io.StreamDef("S0", 943, True), S2=C.io.StreamDef("S2", 129, True))
        deserializer = C.io.CTFDeserializer(shared_data / f"atis/atis.{part}.ctf", streams)
        source = C.io.MinibatchSource(deserializer, max_sweeps=sweeps)
        return iter(lambda: source.next_minibatch(size, {words: source.streams.S0, slots: source.streams.S2}), {})

    with C.default_options(init=C.glorot_uniform(seed=1)):
        layers = [C.layers.Embedding(150), C.layers.Recurrence(C.layers.LSTM(300)), C.layers.Dense(129)]
    model = C.layers.Sequential(layers)(words)
    learner = C.momentum_sgd(model.parameters, C.learning_parameter_schedule_per_sample(0.02), 0.9)
    trainer = C.Trainer(
        model, (C.cross_entropy_with_softmax(model, slots), C.classification_error(model, slots)), learner
    )
    for minibatch in minibatches("train", 70, 4):
        trainer.train_minibatch(minibatch)
    [test] = minibatches("test", 100_000, 1)
    assert trainer.test_minibatch(test) <= 0.035


def test_demo(capsys):
    assert main(["demo", "--sweeps", "1"]) == 0
    printed = capsys.readouterr()
    assert float(re.search(r"Held-out loss: (\S+)", printed.out)[1]) < 2.2
    assert len(printed.out.split("Sample:")[1]) > 300
    assert "Training" in printed.err
