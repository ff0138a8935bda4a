"""A classifier trained from a CTF file, saved each epoch, and tested: by a config, and by the original's Python."""

import os
import subprocess
import sys

import numpy as np

from workloads import cntk_api

EPOCHS = 5
CONFIG = """
command = train:test; makeMode = false; deviceId = -1; traceLevel = 1
modelPath = {folder}/net; stderr = {folder}/log
reader = [
    file = {folder}/data.ctf
    input = [ features = [ dim = {sizes[0]}; format = dense ]; labels = [ dim = {classes}; format = dense ] ]
]
train = [
    SimpleNetworkBuilder = [
        layerSizes = {layers}; trainingCriterion = CrossEntropyWithSoftmax; evalCriterion = ClassificationError
    ]
    SGD = [ maxEpochs = {epochs}; minibatchSize = {batch}; learningRatesPerMB = 0.1; numMBsToShowResult = 100 ]
]
test = [ action = test; minibatchSize = 1024 ]
"""


def write_job(folder, sizes, batch, samples):
    random, classes = np.random.RandomState(0), sizes[-1]
    features = random.randint(4, size=(samples, sizes[0]))
    labels = np.eye(classes, dtype=int)[((features - 1.5) @ random.randn(sizes[0], classes)).argmax(1)]
    form = "|features" + " %d" * sizes[0] + " |labels" + " %d" * classes
    np.savetxt(os.path.join(folder, "data.ctf"), np.hstack([features, labels]), form)
    layers = ":".join(map(str, sizes))
    with open(os.path.join(folder, "job.cntk"), "w") as file:
        file.write(
            CONFIG.format(folder=folder, sizes=sizes, classes=classes, layers=layers, epochs=EPOCHS, batch=batch)
        )


def whole_run(peer, folder, sizes, batch, samples):
    if peer == "cntk":
        return script(peer, folder, sizes, batch, samples)
    from cntkpy.cli import main

    def run():
        assert main([f"configFile={folder}/job.cntk"]) == 0

    return run


def script(peer, folder, sizes, batch, samples):
    C = cntk_api(peer)

    def run():
        x, y = C.input_variable(sizes[0]), C.input_variable(sizes[-1])
        hidden = [C.layers.Dense(size, activation=C.sigmoid) for size in sizes[1:-1]]
        model = C.layers.Sequential([*hidden, C.layers.Dense(sizes[-1])])(x)
        criteria = C.cross_entropy_with_softmax(model, y), C.classification_error(model, y)
        rate, momentum = C.learning_parameter_schedule(0.1, batch), C.momentum_schedule(0.9, minibatch_size=batch)
        trainer = C.Trainer(model, criteria, [C.momentum_sgd(model.parameters, rate, momentum)])
        streams = C.io.StreamDefs(x=C.io.StreamDef("features", sizes[0]), y=C.io.StreamDef("labels", sizes[-1]))
        source, tests = (
            C.io.MinibatchSource(C.io.CTFDeserializer(folder + "/data.ctf", streams), max_sweeps=sweeps)
            for sweeps in (EPOCHS, 1)
        )
        C.training_session(
            trainer,
            source,
            batch,
            {x: source.streams.x, y: source.streams.y},
            checkpoint_config=C.CheckpointConfig(folder + "/" + peer, samples, restore=False),
            test_config=C.TestConfig(tests, 1024, {x: tests.streams.x, y: tests.streams.y}),
        ).train()

    return run


def process(*arguments):
    return lambda: subprocess.run([sys.executable, "-m", "cntkpy", *arguments], check=True)
