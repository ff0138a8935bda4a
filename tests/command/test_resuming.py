"""A run that is killed goes on to the same model."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from sgd_reference import Reference, weights_in

import cntkpy as C

BUSY = [
    "addDropoutNodes = true; applyMeanVarNorm = true; reader = [ randomize = true ]",
    "dropoutRate = 0.2; epochSize = 30; gradUpdateType = FSAdaGrad; gaussianNoiseInjectStd = 0.01",
]
ROLLING_BACK = [
    "train = [ SGD = [ learningRatesPerMB = 1:1:64; momentumPerMB = 0.5; maxEpochs = 5 ] ]",
    "AutoAdjust = [ autoAdjustLR = after; learnRateDecreaseFactor = 0.1; learnRateAdjustInterval = 2 ]",
]
RECURRENT = [
    "rnnType = LSTM; precision = float; reader = [ truncated = true; truncationLength = 3; randomize = true ]",
    "train = [ SGD = [ maxEpochs = 2 ] ]",
]


def values_in(path):
    model = C.load_model(str(path))
    return [x.value.tobytes() for x in (*model.parameters, *model.constants)], [x.name for x in model.outputs]


@pytest.mark.parametrize("arguments", [BUSY, ROLLING_BACK, RECURRENT], ids=["busy", "rolling back", "recurrent"])
def test_from_the_files_as_they_stand_before_each_change(command, monkeypatch, arguments):
    if arguments is RECURRENT:
        command.write_points("points.ctf", command.features, command.labels, np.arange(50) // 7)
    moments = []

    def watched(change):
        def watch(*paths):
            if os.path.exists(paths[0]):
                moments.append(shutil.copytree("models", f"moment{len(moments)}"))
            change(*paths)

        return watch

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", watched(os.replace))
        patch.setattr(os, "unlink", watched(os.unlink))
        unbroken = command(*arguments)
    assert len(moments) > 12 and ("rolling back" in unbroken) == (arguments is ROLLING_BACK)
    expected, names = values_in("models/net"), sorted(os.listdir("models"))
    for folder in moments:
        command(*arguments, f"modelPath = {folder}/net")
        assert values_in(f"{folder}/net") == expected, folder
        assert sorted(os.listdir(folder)) == names, folder


def test_after_sigkill(command):
    arguments = [*BUSY, "train = [ SGD = [ maxEpochs = 60 ] ]"]
    line = [sys.executable, "-m", "cntkpy", "configFile=base.cntk", *arguments, "modelPath=killed/net"]
    environment = os.environ | {"PYTHONPATH": str(Path(C.__file__).parents[1])}
    with subprocess.Popen(line, stderr=subprocess.DEVNULL, env=environment) as process:
        while not os.path.exists("killed/net.3") and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "Starting from checkpoint" in command(*arguments, "modelPath=killed/net")
    command(*arguments)
    assert values_in("killed/net") == values_in("models/net")


def test_a_finished_run_is_left_alone_unless_told_otherwise(command):
    command()
    assert sorted(os.listdir("models")) == ["net", "net.0", "net.1", "net.2", "net.ckp"]
    assert "No further training is necessary." in command() and "Finished" not in command.log
    command("makeMode=false", "keepCheckPointFiles=true")
    assert len(command.figures("totalSamplesSeen")) == 3 and len(os.listdir("models")) == 8


def test_a_finished_run_goes_on_when_its_files_are_renamed(command):
    command()
    os.rename("models/net", "models/net.3")
    os.rename("models/net.ckp", "models/net.3.ckp")
    command.train("maxEpochs = 4")
    command.train("maxEpochs = 4", "modelPath = unbroken")
    assert values_in("models/net") == values_in("unbroken")


def test_the_models_of_a_discarded_run_do_not_count(command):
    command()
    diverging = "layerTypes = None; train = [ SimpleNetworkBuilder = [ trainingCriterion = SquareError ] ]"
    command.error("makeMode=false", diverging, "train = [ SGD = [ learningRatesPerMB = 0.01:1e9 ] ]")
    assert "Loading network from 'models/net.1'" in command(
        diverging, "train = [ SGD = [ learningRatesPerMB = 0.01 ] ]"
    )


@pytest.mark.parametrize("checkpoint", [None, "BVersion\0".encode("utf-16-le") + bytes(40)])
def test_a_model_without_a_checkpoint_of_ours_starts_without_momentum(command, checkpoint):
    command()
    os.unlink("models/net")
    os.unlink("models/net.ckp")
    if checkpoint:
        Path("models/net.2.ckp").write_bytes(checkpoint)
    assert "momentum starts from 0" in command()
    reference = Reference(command)
    reference.weights = weights_in("models/net.2")
    reference.epoch(2, 8, 0.0625, 0.9 ** (1 / 8))
    assert reference.is_model("models/net")


def test_a_checkpoint_that_does_not_fit_is_refused(command):
    command("keepCheckPointFiles=true")
    os.unlink("models/net")
    assert "of another learner" in command.error("gradUpdateType=RmsProp") and "makeMode=false" in command.log
    Path("models/net.2.ckp").write_bytes(b"rubbish")
    assert "models/net.2.ckp" in command.error()


def test_training_goes_on_from_a_model_that_cntk_wrote(command, shared_data):
    original = (shared_data / "models/01_OneHidden.dnn").read_bytes()
    Path("digits.0").write_bytes(original)
    reader = (
        f'file = "{shared_data}/mnist/Test_cntk_text.txt"; input = [ features = [ dim = 784 ]; labels = [ dim = 10 ] ]'
    )
    command.train("learningRatesPerMB = 0.1", "modelPath = digits", f"reader = [ {reader} ]", "command = train:test")
    assert command.figures("ce")[-1] < command.figures("ce")[0] and Path("digits.0").read_bytes() == original
    assert "Final Results: Minibatch[1-1]: top5Errs = " in command.log
