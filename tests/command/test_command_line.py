"""Keys, faults and the log."""

import os
import pty
import re
import sys
import termios
from pathlib import Path

import pytest

import cntkpy as C
from cntkpy._core import pool
from cntkpy.cli.actions import keys


def sgd(text):
    return f"train = [ SGD = [ {text} ] ]"


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (sgd("L2RegWeigth = 1"), "argument 3: train.SGD.L2RegWeigth is not a key; did you mean L2RegWeight?"),
        (sgd("AutoAdjust = [ autoAdjustRL = after ]"), "did you mean autoAdjustLR?"),
        (sgd("AutoAjust = [ autoAdjustLR = after ]"), "did you mean AutoAdjust?"),
        ("dropoutRates = 0.5", "dropoutRates is not a key; did you mean dropoutRate?"),
        ("test = [ evalNodeName = a ]", "test.evalNodeName is not a key; did you mean evalNodeNames?"),
        ("reader = [ randomise = true ]", "did you mean randomize?"),
        ("reader = [ input = [ labels = [ alais = y ] ] ]", "did you mean alias?"),
        ("train = [ SimpleNetworkBuilder = [ layerType = Tanh ] ]", "did you mean layerTypes?"),
        ("gradientCheck = true", "gradientCheck: is not supported unless it is false"),
        (sgd("fsAdagradTargetAvDenom = 0.0025"), "fsAdagradTargetAvDenom: is not supported unless it is 1"),
        ("reader = [ labelToTargetMappingFile = a ]", "labelToTargetMappingFile: is not supported"),
        ("reader = [ readerType = LMSequenceReader; mode = class ]", "got 'LMSequenceReader'"),
        (
            "test = [ action = edit ]",
            "test.action[0]: expected one of train, trainRNN, test, eval, cv, write, dumpNode",
        ),
        ("test = [ BrainScriptNetworkBuilder = { x = Input {2} } ]", "cntkpy has no BrainScript"),
        ("test = [ minibatchSize = 0 ]", "test.minibatchSize[0]: expected at least 1"),
        ("command = train:tset", "there is no block named 'tset'; the config has reader, train, test"),
        ("precision = half", "precision: expected one of float, double"),
        ("type = double", "type: is now called precision"),
        ("deviceId = 77", "deviceId=-1 is the CPU"),
        ("deviceId = all", "deviceId: expected a whole number"),
        ("rnnType = CLASSLSTM", "rnnType: expected one of SIMPLENET, SIMPLERNN, LSTM"),
        (sgd("learningRatesPerSample = 1"), "and learningRatesPerMB exclude each other"),
        (sgd("learningRatesPerMB = default"), "train.SGD: needs learningRatesPerMB or learningRatesPerSample"),
        (sgd("learningRatesPerMB = 1:-1"), "learningRatesPerMB[1]: must be at least 0"),
        (sgd("momentumPerMB = 0.9:1"), "momentumPerMB[1]: must be at least 0 and below 1, not 1"),
        (sgd("dropoutRate = 0:1"), "dropoutRate[1]: must be"),
        (sgd("maxEpochs = default"), "maxEpochs is required"),
        (sgd("epochSize = 4"), "is less than a minibatch of 8"),
        (sgd("gradUpdateType = Adam"), "gradUpdateType: expected one of"),
        (sgd("gradUpdateType = RmsProp; rms_gamma = 2"), "gamma"),
        (sgd("saveBestModelPerCriterion = true"), "needs a cvReader"),
        (sgd("trainCriterionNodeName = CrossEntropy"), "similar names are ['CrossEntropyWithSoftmax'"),
        ("reader = [ file = absent.ctf ]", "absent.ctf"),
        ("reader = [ input = [ features = [ dim = 4 ] ] ]", "has 4 values in a sample, but the network's input has 3"),
        ("reader = [ input = { x = [ dim = 3; format = dense; alias = features ] } ]", "no stream for the input"),
        ("modelPath = points.ctf/net", "points.ctf"),
        ("configFile = absent.cntk", "cannot read the config file"),
    ],
)
def test_a_fault_is_one_line_and_comes_before_any_training(command, argument, message):
    assert message in command.error("command = train:test", argument)
    assert not os.path.exists("models") and "WARNING" not in command.log


def test_brainscript_is_refused_before_its_text_is_read(command):
    Path("bs.cntk").write_text("train = {\n BrainScriptNetworkBuilder = {\n f = x => x // it's\n }\n SGD = { }\n}")
    assert "bs.cntk, line 2: train.BrainScriptNetworkBuilder: is not supported" in command.error(config="bs.cntk")


def test_variables_are_no_slips(command):
    Path("net.ndl").write_text(
        "features = Input(3, tag=feature); e = SumElements(Scale($layerSize$, features), tag=eval)"
    )
    Path("more.cntk").write_text(
        "RootDir = ..; modelPath2 = a; maxEpoch = 1; layerSize = 2\n" + sgd("maxEpochs = $maxEpoch$")
    )
    command(
        "configFile = more.cntk",
        "command = test:train",
        "test = [ NDLNetworkBuilder = [ networkDescription = net.ndl ] ]",
        "test = [ modelPath = default ]",
    )
    assert "WARNING" not in command.log and "Finished Epoch[ 1 of 1]" in command.log


def test_what_has_no_effect_is_pointed_out(command):
    log = command("epochs = 2", sgd("colour = red"), "reader = [ minibatchSize = 2 ]")
    assert "WARNING: command line, argument 2: epochs is neither a key nor used as $epochs$" in log
    assert "train.SGD.colour is neither" in log and "reader.minibatchSize has no effect in this block" in log


def test_the_manual_lists_every_key():
    pages = Path(__file__).parents[2] / "docs"
    words = set(
        re.findall(r"\w+", "".join((pages / name).read_text() for name in ("command.md", "data-reader.md")).lower())
    )
    assert not [name for key, name in keys.TOP.known.items() if key and key not in words]


def test_auto_is_the_cpu(command):
    assert "deviceId = auto: using the CPU" in command("deviceId = Auto")
    assert "Using CPU." in command("deviceId = cpu", "makeMode = false") and "auto" not in command.log


def test_precision(command):
    command("precision = float")
    assert C.load_model("models/net").parameters[0].value.dtype == "float32"


def test_threads(command):
    before = pool.thread_count()
    try:
        command("numCPUThreads = 3")
        assert pool.thread_count() == 3
    finally:
        pool.set_thread_count(before)


def test_log_files(command):
    assert command("stderr = logs/run", "doneFile = done") == ""
    assert Path("logs/run").read_text().endswith("s\nCOMPLETED.\n")
    assert Path("done").read_text().startswith("Successfully finished at ")
    error = command.error("stderr = logs/run", "appendLogFile = true", "command = test", "modelPath = absent")
    assert re.search(r"COMPLETED\..*EXCEPTION occurred: .*absent", Path("logs/run").read_text(), re.DOTALL)
    assert "absent" in error
    command("stderr = logs/run", "timestamping = true", "command = train:test")
    assert re.search(r"\n\d\d/\d\d/\d{4} \d\d:\d\d:\d\d: __COMPLETED__\n$", Path("logs/run_train_test.log").read_text())


def test_lines_for_minibatches(command):
    assert "-Minibatch[" not in command()
    log = command("traceLevel = 1", "makeMode = false", "numMBsToShowResult = 3", "firstMBsToShowResult = 1")
    spans = re.findall(
        r"\n Epoch\[ [12] of 3\]-Minibatch\[(.*?)\]: .* \* (\d+); time = [-.\de]+s; samplesPerSecond = ", log
    )
    assert spans[:4] == [("   1-   1", "8"), ("   2-   3", "16"), ("   4-   6", "24"), ("   1-   1, 16.00%", "8")]


def test_a_terminal_gets_a_progress_bar(command, monkeypatch):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 160))
    with open(screen, "rb", buffering=0) as shown, open(terminal, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        command("stderr = log")
        stream.flush()
        text = shown.read(4096).decode()
    assert re.search(r"Epoch 1 of 3: .*/150 \[.*<.* samples/s, CrossEntropyWithSoftmax = 0\.\d+\]", text)
    assert "samples/s" not in Path("log").read_text()


def test_tensorboard(command):
    pytest.importorskip("tensorboardX")
    command("tensorBoardLogDir = charts", "tensorBoardNumMBsToLogResult = 3")
    [events] = [path.read_bytes() for path in Path("charts").iterdir()]
    assert [events.count(tag + b"/EvalClassificationError") for tag in (b"summary", b"minibatch")] == [3, 6]


def test_a_table_with_a_label_mapping(command):
    rows = (
        " ".join(map(str, x)) + f" {'no' if y[0] else 'yes'}\n"
        for x, y in zip(command.features, command.labels, strict=True)
    )
    Path("points.txt").write_text("".join(rows))
    Path("names.txt").write_text("no\nyes\n")
    command()
    expected = command.figures("CrossEntropyWithSoftmax")
    table = """{
        readerType = UCIFastReader; file = points.txt; randomize = None; miniBatchMode = Partial; verbosity = 1
        Features = [ start = 0; dim = 3 ]; labels = [ start = 3; dim = 1; labelDim = 2; labelMappingFile = names.txt ]
    }"""
    command(f"reader = {table}", "makeMode = false")
    assert command.figures("CrossEntropyWithSoftmax") == expected and "WARNING" not in command.log


def test_lattices_behind_the_graph_are_refused(command):
    Path("net.ndl").write_text(
        """
        features = Input(3, tag="feature"); labels = Input(2, tag="label")
        scores = Times(Parameter(2, 3), features)
        loss = SEWithSM(labels, scores, scores, tag="criterion")
        """
    )
    block = "other = [ NDLNetworkBuilder = [ networkDescription = net.ndl ]; SGD = [ maxEpochs = 1 ] ]"
    assert "use LatticeSequenceWithSoftmax" in command.error(block, "command = other", "learningRatesPerMB = 1")
