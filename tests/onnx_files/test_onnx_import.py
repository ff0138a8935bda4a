"""Imported graphs give what ONNX Runtime gives."""

import warnings

import numpy as np
import onnx
import pytest
from onnx_graphs import GRAPHS, graph, recurrent
from onnx_runs import assert_close, check_export, evaluate, session

import cntkpy as C

SIZES = {"N": 2, "T": 5, "L": 9, "H": 8, "W": 11, "batch": 2, "time": 5}
BATCH, STEPS = {"N", "batch"}, {"T", "time"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def feeds_for(runtime):
    rng, feeds = np.random.default_rng(0), {}
    for value in runtime.get_inputs():
        shape = [SIZES.get(size, size) for size in value.shape]
        kind = {"tensor(int64)": np.int64, "tensor(int32)": np.int32}.get(value.type)
        feeds[value.name] = rng.integers(1, 3, shape, kind) if kind else rng.normal(size=shape).astype(np.float32)
    return feeds


def dynamic_first(array, variable, labels, batch_size):
    """An array of ONNX's in the order of a variable's axes. Each label is an axis's name or, failing that, its size."""
    places = []
    for names, size in list(zip((BATCH, STEPS), (batch_size, SIZES["T"]), strict=True))[: len(variable.dynamic_axes)]:
        named = [axis for axis, label in enumerate(labels) if label in names]
        places.append(named[0] if named else list(array.shape).index(size))
    return np.moveaxis(array, places, range(len(places)))


def check_import(path):
    runtime, function = session(path), C.load_model(path)
    feeds, labels = feeds_for(runtime), {value.name: value.shape for value in runtime.get_inputs()}
    batch_size = 1 if list(labels["x"][:2]) in ([1, 3], [5, 1]) else SIZES["N"]
    data = {
        x: dynamic_first(feeds[x.name], x, labels[x.name], batch_size).astype(np.float32) for x in function.arguments
    }
    results = zip(
        function.outputs, evaluate(function, data), runtime.run(None, feeds), runtime.get_outputs(), strict=True
    )
    for output, found, expected, value in results:
        assert output.name == value.name
        assert_close(found, dynamic_first(expected, output, value.shape, batch_size))
    return function, data


@pytest.mark.parametrize("name", GRAPHS)
def test_operators(name, path):
    onnx.save(GRAPHS[name], path)
    function, _ = check_import(path)
    # Only where the samples mix is there no batch axis.
    assert function.arguments[0].has_batch_axis() == (name != "moves between samples")


@pytest.mark.parametrize("name", ["conv", "conv transpose", "max pool", "average pool 11", "LSTM 2", "lengths", "scan"])
def test_imported_models_save_in_either_format(name, path):
    onnx.save(GRAPHS[name], path)
    function, data = check_import(path)
    check_export(function, {x: list(v) if x.has_sequence_axis() else v for x, v in data.items()}, path)
    function.save(path.with_suffix(".model"))
    loaded = C.load_model(path.with_suffix(".model"))
    given = {x: data[own] for x in loaded.arguments for own in data if own.name == x.name}
    assert_close(evaluate(loaded, given)[0], evaluate(function, data)[0])


def test_an_initial_state_may_be_a_constant(path):
    onnx.save(recurrent("GRU", "", 1, "B, , start", "float[T,1,3] x", start=(1, 1, 2)), path)
    steps = np.random.default_rng(0).normal(size=(3, 4, 3)).astype(np.float32)
    expected = [session(path).run(None, {"x": own[:, None]})[0][:, :, 0] for own in steps]
    assert_close(evaluate(C.load_model(path), steps)[0], expected)


def test_a_fixed_batch_becomes_free(path):
    onnx.save(GRAPHS["fixed batch"], path)
    rows = np.random.default_rng(0).normal(size=(6, 3, 4)).astype(np.float32)
    assert_close(C.load_model(path).eval(rows), [session(path).run(None, {"x": row[None]})[0][0] for row in rows])


def test_a_fixed_second_axis_is_not_taken_for_the_batch(path):
    onnx.save(graph("float[2,2] x", "y = ArgMax<axis=0>(x)"), path)
    assert C.load_model(path).eval(np.float32([[1, 5], [2, 3]])).tolist() == [[1, 0]]


def test_a_scan_as_cntk_writes_it(path):
    body = "b(float[1,2] h, float[1,2] i) => (float[1,2] n, float[1,2] o) {n = Add(h, i) o = Identity(n)}"
    onnx.save(
        graph("float[Sequence,1,2] x", f"z, y = Scan<num_scan_inputs=1, body={body}>(s, x)", 9, s=np.ones((1, 2), "f")),
        path,
    )
    sums = C.load_model(path).eval([np.float32([[1, 2], [3, 4]]), np.float32([[5, 6]])])
    assert [steps.tolist() for steps in sums] == [[[2, 3], [5, 7]], [[6, 7]]]


def test_sequences_may_have_unequal_lengths(path):
    onnx.save(GRAPHS["LSTM 2"], path)
    sequences = [np.random.default_rng(length).normal(size=(length, 3)).astype(np.float32) for length in (4, 1, 7)]
    function = C.load_model(path)
    for found, steps in zip(evaluate(function, sequences)[0], sequences, strict=True):
        assert_close(found, session(path).run(None, {"x": steps[:, None]})[0][:, :, 0])


def test_an_imported_model_trains_and_shared_weights_stay_shared(path):
    onnx.save(graph("float[N,3] x", "a = MatMul(x, w) t = Tanh(a) y = MatMul(t, w)", w=(3, 3)), path)
    model = C.load_model(path.read_bytes(), format=C.ModelFormat.ONNX)
    assert [parameter.name for parameter in model.parameters] == ["w"]
    loss = C.squared_error(model, C.constant(0, 3))
    trainer, losses = C.Trainer(model, (loss, None), C.sgd(model.parameters, 0.1)), []
    for _ in range(20):
        trainer.train_minibatch({model.arguments[0]: np.eye(3, dtype=np.float32)})
        losses.append(trainer.previous_minibatch_loss_average)
    assert losses[-1] < losses[0] / 2


def torch_models(torch):
    nn = torch.nn

    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
            self.block = nn.Sequential(
                nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6(), nn.Conv2d(8, 8, 1), nn.SiLU()
            )
            self.gate, self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Hardsigmoid()), nn.Linear(128, 4)

        def forward(self, x):
            x = self.stem(x)
            x = (x + self.block(x)) * self.gate(x)
            return self.head(x.view(x.size(0), -1)).log_softmax(1)

    class Tagger(nn.Module):
        def __init__(self, kind, is_last=False):
            super().__init__()
            self.words, self.head, self.is_last = nn.Embedding(3, 4), nn.Linear(6, 7), is_last
            self.cells = kind(4, 3, 2, batch_first=True, bidirectional=True)

        def forward(self, x):
            y = self.cells(self.words(x))[0]
            return self.head(y[:, -1] if self.is_last else y.reshape(-1, 6)).view(*x.shape[: 2 - self.is_last], 7)

    decoder = [nn.ConvTranspose2d(3, 4, 4, 2, 1), nn.GroupNorm(2, 4), nn.PReLU(), nn.Upsample(scale_factor=2)]
    encoder = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True))
    pictures, words = (torch.zeros(2, 3, 16, 16), {0: "batch"}), (torch.ones(2, 5).long(), {0: "batch", 1: "time"})
    return {
        "residual": (Residual(), *pictures),
        "decoder": (nn.Sequential(*decoder, nn.ReflectionPad2d(1), nn.PixelShuffle(2)), *pictures),
        "lstm": (Tagger(nn.LSTM), *words),
        "gru": (Tagger(nn.GRU, is_last=True), *words),
        "transformer": (encoder, torch.zeros(2, 5, 8), {}),
    }


@pytest.mark.parametrize("name", ["residual", "decoder", "lstm", "gru", "transformer"])
def test_models_from_pytorch(name, path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module, example, axes = torch_models(torch)[name]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), (example,), path, input_names=["x"], dynamic_axes={"x": axes}, dynamo=False)
    function, _ = check_import(path)
    assert len(function.arguments[0].dynamic_axes) >= len(axes)


@pytest.mark.parametrize(
    "nodes",
    [
        "positive = Greater(x, zero) divisor = Where(positive, two, three) whole = Div(seven, divisor)",
        "scaled = Mul(x, ten) numbers = Cast<to=7>(scaled) whole = ReduceMean(numbers, last)",
    ],
)
def test_integers_stay_whole(nodes, path):
    numbers = {"zero": np.float32(0), "ten": np.float32(10), "two": 2, "three": 3, "seven": 7, "last": [-1]}
    onnx.save(graph("float[N,3,4] x", f"{nodes} y = Cast<to=1>(whole)", **numbers), path)
    check_import(path)
