"""Damaged and unsupported files, and external data."""

import contextlib

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_graphs import GRAPHS, graph, rows
from onnx_runs import assert_close, session

import cntkpy as C
from cntkpy._formats.onnx.writing import files


def load(model):
    return C.load_model(model if isinstance(model, bytes) else model.SerializeToString(), format=C.ModelFormat.ONNX)


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        (b"", "not an ONNX model"),
        (b"<html>404</html>", "not an ONNX model"),
        (GRAPHS["conv"].SerializeToString()[:-50], "cut short"),
        (rows("a = NonZero(x) b = my.Own(a) y = Det(b)"), "not supported: Det, NonZero, my.Own"),
        (rows("y = Relu(x)", 6), "operator set is 6"),
        (rows("y = Relu(z)"), "Relu node 'y': no earlier node or input gives 'z'"),
        (rows("y = Relu<sharpness=2>(x)"), "Relu node 'y'.*sharpness"),
        (rows("y = Reshape(x, s)", s=[0, 5]), r"Reshape node 'y': shape \(\?, 3, 4\) cannot become \(0, 5\)"),
        (rows("y = MatMul(x, w)", w=(5, 2)), "MatMul node 'y': the inner sizes"),
        (rows("c = ConstantOfShape(s) y = Add(x, c)", s=[2**40, 3, 4]), "the limit is"),
        (graph("float[N,1,4,4] x", "y = MaxPool<kernel_shape=[2, 2], dilations=[2, 2]>(x)"), "dilated"),
        (graph("float[N,1,4] x", "p, y = MaxPool<kernel_shape=[2]>(x)"), "further output 'y'"),
        (rows("s = Shape<end=1>(x) m = Mod(s, k) c = Cast<to=1>(m) y = Add(x, c)", k=[2]), "Mod node.*dynamic axis"),
        (
            rows("s = Shape<end=1>(x) y = Slice(x, zero, s, axes)", zero=[0], axes=[2]),
            "one axis by the size of another",
        ),
        (rows("s = Shape(x) p = Concat<axis=0>(s, s) y = Pad(x, p)"), "Pad node.*dynamic axis"),
        (rows("y = Pad(x, p)", p=[0, 0, 2**40, 0, 0, 0]), "Pad node.*the limit is"),
        (graph("string[N] x", "y = Identity(x)"), "STRING is not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_fault_is_named(model, complaint):
    with pytest.raises(ValueError, match=complaint):
        load(model)


def test_a_tensor_cannot_claim_more_than_it_holds():
    model = rows("y = Add(x, w)", w=(4,))
    model.graph.initializer[0].dims[0] = 2**40
    with pytest.raises(ValueError, match="tensor 'w'"):
        load(model)


def test_a_file_in_cntks_format_opens_under_the_name_onnx(tmp_path):
    (C.input_variable(1) * 2).save(tmp_path / "a.model")
    assert C.load_model((tmp_path / "a.model").rename(tmp_path / "a.onnx")).eval([[4]]).tolist() == [[8]]


@pytest.fixture
def layer():
    return C.layers.Dense(40, init_bias=1)(C.input_variable(30, name="x"))


@pytest.mark.parametrize("is_asked", [True, False])
def test_external_data_goes_out_and_comes_back(layer, is_asked, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", files.MOST_BYTES if is_asked else 2000)
    path, x = tmp_path / "big.onnx", np.ones((2, 30), np.float32)
    for _ in range(2):
        layer.W.value = layer.W.value + 1
        layer.save(path, use_external_files_to_store_parameters=is_asked)
    assert path.stat().st_size < 2000 and len(list(tmp_path.iterdir())) == 2
    onnx.checker.check_model(str(path))
    assert_close(session(path).run(None, {"x": x})[0], layer.eval(x))
    assert_close(C.load_model(path).eval(x), layer.eval(x))
    with pytest.raises(ValueError, match="must be loaded from a path"):
        load(path.read_bytes())


def test_a_failed_save_leaves_the_previous_model_and_its_data(layer, tmp_path, monkeypatch):
    path, x = tmp_path / "big.onnx", np.ones((2, 30), np.float32)
    layer.save(path, use_external_files_to_store_parameters=True)
    before, replacing = layer.eval(x), files.replacing

    def fills_the_disk(target):
        if target == str(path):
            raise OSError("no space left")
        return replacing(target)

    monkeypatch.setattr(files, "replacing", fills_the_disk)
    layer.W.value = layer.W.value + 1
    with pytest.raises(OSError, match="no space"):
        layer.save(path, use_external_files_to_store_parameters=True)
    assert_close(C.load_model(path).eval(x), before)


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        ({"location": "../outside"}, "outside the model's folder"),
        ({"location": "{}/outside"}, "outside the model's folder"),
        ({"location": "link"}, "outside the model's folder"),
        ({"location": "absent"}, "missing"),
        ({"location": "."}, "missing"),
        ({"location": "inside", "offset": "4"}, "too short"),
        ({"location": "inside", "offset": "-4"}, "too short"),
    ],
)
def test_external_data_stays_within_the_folder_and_the_file(entries, complaint, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for path in (tmp_path / "outside", folder / "inside"):
        path.write_bytes(bytes(16))
    (folder / "link").symlink_to(tmp_path / "outside")
    model = rows("y = Add(x, w)", w=(4,))
    [tensor] = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=value.format(tmp_path))
    (folder / "a.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match=complaint):
        C.load_model(folder / "a.onnx")


@pytest.fixture(scope="module")
def valid_files(tmp_path_factory):
    path, x = tmp_path_factory.mktemp("valid") / "ours.onnx", C.sequence.input_variable(2)
    C.sequence.last(C.layers.Recurrence(C.layers.RNNStep(1), go_backwards=True)(C.sequence.slice(x, 1, 0))).save(path)
    return [path.read_bytes(), *(model.SerializeToString() for model in GRAPHS.values())]


def loads_and_runs_or_is_refused(data):
    try:
        function = load(data)
    except ValueError as error:
        assert str(error).startswith("cannot load")
        return
    shapes = {
        x: (2,) * len(x.dynamic_axes) + tuple(abs(size) + 3 * (size < 0) for size in x.shape)
        for x in function.arguments
    }
    variables = [
        *shapes,
        *(x for f in C.logging.depth_first_search(function, lambda x: True) for x in getattr(f, "outputs", ())),
    ]
    if all(np.prod(x.shape, dtype=float) < 1e5 for x in variables):
        with contextlib.suppress(ValueError):
            function.eval({x: np.ones(shape, x.dtype) for x, shape in shapes.items()})


@settings(max_examples=300)
@given(st.randoms(use_true_random=False))
def test_changed_bytes(valid_files, rng):
    data = bytearray(rng.choice([valid_files[0], rng.choice(valid_files)]))
    for _ in range(rng.randint(1, 3)):
        data[rng.randrange(len(data))] = rng.randrange(256)
    loads_and_runs_or_is_refused(bytes(data))


@settings(max_examples=300)
@given(st.randoms(use_true_random=False))
def test_changed_graphs(valid_files, rng):
    model = onnx.load_from_string(rng.choice(valid_files))
    node, number = rng.choice(model.graph.node), rng.choice([-(2**63), -3, -1, 0, 1, 2, 5, 2**31, 2**63 - 1])
    lists = [a.ints for a in node.attribute if a.ints] + [t.dims for t in model.graph.initializer if t.dims]
    indices = [t for t in model.graph.initializer if t.data_type == onnx.TensorProto.INT64]
    change = rng.randrange(5)
    if change == 0 and lists:
        numbers = rng.choice(lists)
        numbers[rng.randrange(len(numbers))] = number
    elif change == 1 and node.attribute:
        rng.choice(node.attribute).i = number
    elif change == 2 and indices:
        tensor = rng.choice(indices)
        tensor.raw_data = np.int64(number).tobytes() + tensor.raw_data[8:]
    elif change == 3 and node.input:
        node.input[rng.randrange(len(node.input))] = rng.choice(["", "x", *node.input])
    else:
        node.op_type = rng.choice(onnx.load_from_string(rng.choice(valid_files)).graph.node).op_type
    loads_and_runs_or_is_refused(model.SerializeToString())
