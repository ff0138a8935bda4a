"""The actions that use a model: test, cv, write and dumpNode."""

import struct
from pathlib import Path

import numpy as np
import pytest
from sgd_reference import Reference, weights_in

import cntkpy as C

WRITING = """
command = out
out = [
    action = write; outputPath = results/out
    NDLNetworkBuilder = [
        x = Input(3, tag=feature); y = Negate(x, tag=output); total = SumElements(x)
        picture = Reshape(RowStack(x, x), 6, imageWidth=3, imageHeight=2, imageChannels=1, imageLayout=cudnn)
    ]
    reader = [ file = steps.ctf; input = [ x = [ dim = 3; format = dense ] ] ]
]
"""


@pytest.fixture
def write(command):
    Path("write.cntk").write_text(WRITING)
    Path("steps.ctf").write_text("7 |x -1 0 -2.5\n7 |x -3 -3 0\n9 |x 0 -1 0\n")
    Path("names.txt").write_text("red\ngreen\nblue\n")

    def write(keys="", *arguments, node="y"):
        command(f"out = [ format = [ precisionFormat = .1; {keys} ] ]", *arguments, config="write.cntk")
        return Path(f"results/out.{node}").read_text()

    return write


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize(
    ("keys", "text"),
    [
        (
            "precisionFormat = default",
            "1.000000 0.000000 2.500000\n3.000000 3.000000 0.000000\n0.000000 1.000000 0.000000\n",
        ),
        ("transpose = false", "1.0 3.0\n0.0 3.0\n2.5 0.0\n0.0\n1.0\n0.0\n"),
        ("type = category; precisionFormat = 2", " 2\n 1\n 1\n"),
        (
            r'type = category; labelMappingFile = names.txt; precisionFormat = ""; sampleSeparator = \s',
            "blue green\ngreen\n",
        ),
        (r'type = sparse; sampleSeparator = "|"', "[0;0]|3.0[0;1]|3.0[1;1]|2.5[2;0]\n[1]\n"),
        (
            "type = sparse; transpose = false; labelMappingFile = names.txt",
            "[0=red;0] 2.5[2=blue;0] 3.0[0=red;1] 3.0[1=green;1]\n[1=green]\n",
        ),
        (
            r'prologue = "%s = {"; epilogue = "}\n"; sequenceSeparator = ";"; sequencePrologue = "%d (%x) 5%: "'
            r'; sequenceEpilogue = ""; elementSeparator = ","; sampleSeparator = \t',
            "y = {0 (3 2) 5%: 1.0,0.0,2.5\t3.0,3.0,0.0;1 (3 1) 5%: 0.0,1.0,0.0}\n",
        ),
    ],
)
def test_formats(write, keys, text, size):
    assert write(keys, f"minibatchSize = {size}") == text


def test_keys_and_other_nodes(write, command):
    assert write("", "writeSequenceKey = true") == "7 1.0 0.0 2.5\n3.0 3.0 0.0\n9 0.0 1.0 0.0\n"
    assert write("", "outputNodeNames = Total:absent", node="total") == "-10.5\n"
    assert "no node named 'absent'; it is skipped" in command.log and "Total Samples Evaluated = 3" in command.log
    picture = write("transpose = false", "outputNodeNames = picture", node="picture")
    assert picture.startswith("[0,0,0]\t-1.0 -3.0\n[1,0,0]\t0.0 -3.0\n[2,0,0]\t-2.5 0.0\n[0,1,0]\t")
    command("out = [ outputPath = - ]", "epochSize = 1", config="write.cntk")
    assert command.output == "1.000000 0.000000 2.500000\n3.000000 3.000000 0.000000\n"


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("outputNodeNames = totals", "no node is named 'totals'; similar names are ['total'"),
        ("format = [ precisionFormat = .3s%n ]", "precisionFormat: expected what stands between % and f"),
        (
            "format = [ type = category; labelMappingFile = names.txt ]; outputNodeNames = total",
            "has 3 labels, but total",
        ),
        ("out = [ outputPath = default ]", "outputPath"),
        ("writer = [ writerType = LUSequenceWriter ]", "writerType: expected one of HTKMLFWriter"),
    ],
)
def test_faults(write, command, argument, message):
    assert message in command.error(argument, config="write.cntk")
    assert not list(Path().glob("results/*"))


def test_a_fault_in_the_data_leaves_the_earlier_output(write, command):
    before = write()
    Path("steps.ctf").write_text("|x 1 2 3\n" * 3 + "|x 1 2 z\n")
    assert "line 4" in command.error("minibatchSize = 1", "chunkSizeInBytes = 9", config="write.cntk")
    assert [path.read_text() for path in Path("results").iterdir()] == [before]


def test_htk_files(write, command):
    Path("out.scp").write_text("features/first.htk\r\nfeatures\\second.htk\r\n")
    writer = "writer = [ writerType = HTKMLFWriter; Y = [ dim = 3; scpFile = out.scp; type = Real ] ]"
    command(writer, config="write.cntk")
    assert Path("features/first.htk").read_bytes() == struct.pack(">iihh6f", 2, 100000, 12, 9, 1, -0.0, 2.5, 3, 3, -0.0)
    assert struct.unpack(">iihh3f", Path("features/second.htk").read_bytes()) == (1, 100000, 12, 9, 0, 1, 0)
    Path("out.scp").write_text("only.htk\n")
    assert "lists 1 files for 2 utterances" in command.error(writer, config="write.cntk")


def test_final_results(command):
    command("command = train:test", "test = [ minibatchSize = 20; traceLevel = 1; numMBsToShowResult = 2 ]")
    reference = Reference(command)
    reference.weights = first, first_bias, second, second_bias = weights_in("models/net")
    scores = 1 / (1 + np.exp(-(command.features @ first + first_bias))) @ second + second_bias
    error, loss = (
        np.mean(scores.argmax(1) != command.labels.argmax(1)),
        reference.loss(command.features, command.labels),
    )
    assert (
        f"Final Results: Minibatch[1-3]: EvalClassificationError = {error:.8f} * 50; "
        f"CrossEntropyWithSoftmax = {loss:.8f} * 50; perplexity = {np.exp(loss):.8f}\n"
    ) in command.log
    last = reference.loss(command.features[40:], command.labels[40:])
    assert command.figures("CrossEntropyWithSoftmax", "Minibatch[3-3]") == pytest.approx([last])
    command("command = test", "evalNodeNames = crossEntropyWithSoftmax", "epochSize = 10", "test = [ action = eval ]")
    assert "Minibatch[1-1]: CrossEntropyWithSoftmax" in command.log and " * 10; perplexity" in command.log


def test_a_model_that_exists_comes_before_a_builder(command):
    builder = (
        "test = [ NDLNetworkBuilder = [ features = Input(3, tag=feature); sums = SumElements(features, tag=eval) ] ]"
    )
    assert f"sums = {100 * command.features.sum() / 50:.3f}% * 50" in command("command = test", builder)
    untrained = builder.replace("SumElements(features", "SumElements(Times(Parameter(1, 3), features)")
    assert "there is no model" in command.error("command = test", untrained)
    assert "Final Results" in command("command = test", untrained, 'modelPath = ""')
    assert "sums" not in command("command = train:test", builder)
    command("train = [ action = train:test ]", "makeMode = false")
    assert "Final Results" in command.log


def test_a_model_from_python(command):
    x, labels = C.input_variable(3, name="features"), C.input_variable(2, name="labels")
    C.squared_error(C.times(x, C.parameter((3, 2), init=1, name="W"), name="z"), labels, name="cost").save("mine")
    expected = np.square(command.features.sum(1, keepdims=True) - command.labels).sum() / 50
    command("modelPath = mine", "command = test:dump", "evalNodeNames = cost", "dump = [ action = dumpNode ]")
    assert command.figures("cost", "Final Results") == pytest.approx([expected])
    assert "\nz=Times ( features , W ) " in Path("mine.__AllNodes__.txt").read_text()


def test_cross_validation_picks_among_the_epochs(command):
    command.train("learningRatesPerMB = 0.5:0.5:200; momentumPerMB = 0")
    command(
        "command = test", "test = [ action = cv; crossValidationInterval = 0:2:6; saveBestEpochPerCriterion = true ]"
    )
    losses = command.figures("CrossEntropyWithSoftmax", "Final Results")
    assert len(losses) == 3 and "Model models/net.6 does not exist.\nBest models:" in command.log
    assert "Based on CrossEntropyWithSoftmax: Best model = models/net.2 with min err " in command.log
    assert Path("models/net_CrossEntropyWithSoftmax").read_bytes() == Path("models/net.2").read_bytes()


def test_dumps(command):
    command("command = train:dump", "dump = [ action = dumpnode ]", "applyMeanVarNorm = true")
    text, weights = Path("models/net.__AllNodes__.txt").read_text(), weights_in("models/net")
    assert "\nfeatures=InputValue [ 3 ] \nH1=Sigmoid ( W0*features+B0 ) \nHLast=Plus ( W1*H0 , B1 ) \n" in text
    assert "\nMeanOfFeatures=Mean ( features ) [3,1]   HasComputed=true \n " in text
    head = "\nW0=LearnableParameter [4,3]   learningRateMultiplier=1.000000  NeedsGradient=true \n"
    assert np.array_equal(np.loadtxt(text.partition(head)[2].splitlines()[:4]), weights[0].T)
    command("command = dump", "dump = [ action = dumpNodes; nodeName = w1; printMetadata = false ]")
    assert np.array_equal(np.loadtxt("models/net.w1.txt"), weights[2].T)
    command("command = dump", 'dump = [ action = dumpNode; nodeNameRegex = "B."; printValues = false; outputFile = b ]')
    assert [line[:3] for line in Path("b").read_text().split("\n")] == ["", "B0=", "B1="]
    assert "similar names" in command.error("command = dump", "dump = [ action = dumpNode; nodeName = HLost ]")


def test_a_served_model_has_the_output_group(command):
    command()
    evaluator = C.eval.ModelEvaluator.from_config("modelPath = models/net")
    assert [[x.name for x in schema] for schema in (evaluator.input_schema, evaluator.output_schema)] == [
        ["features"],
        ["HLast"],
    ]


def test_the_groups_of_a_legacy_file(shared_data):
    network = C.config.load_network(shared_data / "models/01_OneHidden.dnn")
    assert repr(network) == (
        "Network(features=['features'], labels=['labels'], criteria=['ce'], evaluation=['top5Errs', 'errs'], "
        "outputs=['ol.z'])"
    )
    assert network.operations["ce"] == ("CrossEntropyWithSoftmax", "labels", "ol.z")


def test_damaged_groups_are_refused(command):
    model = C.negate(C.input_variable(1))
    model.custom_attributes = {"cntkpy_network": {"features": 3}}
    model.save("odd")
    assert "cannot load odd: its groups of nodes are damaged" in command.error("modelPath = odd", "command = test")
