"""Saving and loading as users do it, the encoding, and writes that fail."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from model_runs import assert_same, outputs_of

import cntkpy as C
from cntkpy._formats import dictionary
from cntkpy._formats.dictionary import Float32, Int32, StoredAxis, StoredShape
from cntkpy.cli import main

FIXTURE = Path(__file__).with_name("tagger.model")
TAGS = [[0.7646273, 0.2353727], [0.7844101, 0.2155899], [0.7462137, 0.2537863]]
SUMMARY = [[-0.1758155, 0.1148824, -0.0114994, 0.2098587, 0.1148824, 0.065774]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def trip(path):
    def run(model):
        model.save(path)
        return C.load_model(path)

    return run


def small(seed=1):
    layers = [C.layers.Dense(4, init=C.glorot_uniform(seed)), C.layers.BatchNormalization(), C.layers.Dropout(0.5)]
    return C.layers.Sequential(layers)(C.input_variable(3, name="x"))


def training_output(model):
    data = {model.arguments[0]: np.arange(12.0).reshape(4, 3)}
    return model.forward(data, keep_for_backward=model.outputs)[1][model.output].tolist()


@pytest.mark.parametrize("bypass_size", [1, 20, 2**16])
def test_values_keep_their_exact_types(path, monkeypatch, bypass_size):
    monkeypatch.setattr(dictionary, "BYPASS_SIZE", bypass_size)
    values = {
        "numbers": [None, False, 0, 2**64 - 1, Int32(0), Int32(-5), 0.1, Float32(0.5), "", "naïve 😀"],
        "nested": {"empty": {}, "lists": [[], [[]]]},
        "shapes": [StoredShape(()), StoredShape((2, -1, -3))],
        "axes": [StoredAxis(0, "", False), StoredAxis(-2, "a", True)],
    }
    arrays = [np.float32([[1, 2, 3]]), np.arange(6.0).reshape(2, 3).T, np.zeros((0, 2), np.float32), np.array(4.0)]
    dictionary.save(path, values | {"arrays": arrays})
    found = dictionary.load(path)
    for array, due in zip(found.pop("arrays"), arrays, strict=True):
        np.testing.assert_array_equal(array, due, strict=True)
    assert found == values
    assert list(map(type, found["numbers"])) == list(map(type, values["numbers"]))


@pytest.mark.parametrize("value", [object(), {1: 2}, 2**64, np.array(["a"])])
def test_what_cannot_be_saved_leaves_the_file_alone(path, value):
    path.write_text("before")
    model = small()
    model.custom_attributes = {"note": value}
    with pytest.raises((TypeError, ValueError), match="saved"):
        model.save(path)
    assert (path.read_text(), os.listdir(path.parent)) == ("before", ["model"])


def test_arrays_that_go_round_protobuf_make_the_same_file(monkeypatch, path):
    model = C.layers.Dense(300)(C.input_variable(700))
    model.save(path)
    data = path.read_bytes()
    for size in (*range(0, 400, 7), *range(len(data) - 400, len(data), 7), len(data) // 2):
        with pytest.raises(ValueError, match="cannot load"):
            C.load_model(data[:size])
    monkeypatch.setattr(dictionary, "BYPASS_SIZE", 2**30)
    model.save(path)
    assert path.read_bytes() == data


def test_a_loaded_model_lets_go_of_the_bytes(path):
    C.layers.Dense(300)(C.input_variable(700)).save(path)
    data = bytearray(path.read_bytes())
    model = C.load_model(data)
    data.clear()  # which a view would forbid
    assert model.W.value.any()


def test_the_large_form(monkeypatch, trip, path):
    monkeypatch.setattr(dictionary, "LARGE_SIZE", 0)
    model = small()
    assert outputs_of(trip(model)) == outputs_of(model)
    data = path.read_bytes()
    assert data.startswith(b"ktnc")
    with pytest.raises(ValueError, match="cut short"):
        C.load_model(data[:-1])


def test_the_original_reads_the_large_form_and_our_additions(monkeypatch, original, tmp_path):
    monkeypatch.setattr(dictionary, "LARGE_SIZE", 0)
    p, q, x = C.placeholder(), C.placeholder(), C.input_variable(3, name="名前")
    models = {"large.ours": small(), "unused.ours": C.as_block(-p, [(p, x), (q, x * 2)], "First")}
    models["large.ours"].parameters[0].learning_rate_multiplier = 0.5
    for name, model in models.items():
        model.save(tmp_path / name)
    for name, outputs in original(tmp_path).items():
        assert_same(outputs, outputs_of(models[name]))


def test_sources(path):
    model = small()
    model.save(str(path))
    data = path.read_bytes()
    for source in (str(path), data, bytearray(data), memoryview(data), io.BytesIO(data)):
        assert outputs_of(C.Function.load(source, C.cpu())) == outputs_of(model)
    with pytest.raises(FileNotFoundError):
        C.load_model(path.with_name("absent"))
    with pytest.raises(TypeError, match="path or from bytes"):
        C.load_model(3)


def test_names_uids_notes_and_the_signature_come_back(trip):
    model = C.Function(lambda b, a: C.minus(a, b, name="différence"))
    model.custom_attributes = {"classes": ["cat", "dog"], "version": 3, "more": {"rate": 0.5}}
    loaded = trip(model)
    assert (loaded.name, loaded.uid, loaded.custom_attributes) == (model.name, model.uid, model.custom_attributes)
    assert [x.name for x in loaded.signature] == ["b", "a"]
    assert loaded(C.constant(1), C.constant(5)).eval() == 4


def test_two_copies_of_a_model_can_be_saved_together(trip, path):
    x, first = C.input_variable(3), trip(small())
    second = C.load_model(path)
    second.parameters[0].value *= 2
    both = first(x) - second(x)
    loaded = trip(both)
    assert len(loaded.parameters) == 8
    assert outputs_of(loaded) == outputs_of(both)


def test_a_deep_graph_and_deep_blocks(trip):
    chain = nested = C.input_variable(1)
    for _ in range(1500):
        chain = -chain
    layer = C.Function(lambda x: -x)
    for _ in range(30):
        layer = C.BlockFunction("Nest", "")(lambda x, inner=layer: inner(x))
    assert trip(chain + 3 * layer(nested)).eval([[1]]) == -2


def test_random_generators_and_statistics_carry_on(trip, path):
    model, other = small(), small(seed=2)
    training_output(model)
    training_output(other)
    loaded = trip(model)
    other.restore(path)
    assert outputs_of(model) == outputs_of(loaded) == outputs_of(other)
    assert training_output(model) == training_output(loaded) == training_output(other)


def test_generators_of_the_second_version_of_the_format(path):
    model = C.dropout(C.input_variable(3), 0.5)
    model.save(path)
    state = {model.root_function.uid: {"rng_seed": 7, "rng_offset": 12}}
    dictionary.save(path, dictionary.load(path) | {"version": 2, "state": state})
    assert C.load_model(path).root_function.attributes == {"dropoutRate": 0.5, "rngSeed": 7, "rngOffset": 12}


def test_half_precision_is_computed_in_single(path):
    model = small()
    model.save(path)
    saved = dictionary.load(path)
    dictionary.save(path, saved | {"inputs": [record | {"data_type": 4} for record in saved["inputs"]]})
    assert outputs_of(C.load_model(path)) == outputs_of(model)


def test_restoring_another_model_changes_nothing(path):
    C.layers.Dense(4)(C.input_variable(3)).save(path)
    model = small()
    before = outputs_of(model)
    with pytest.raises(ValueError, match="parameters of shapes"):
        model.restore(path)
    assert outputs_of(model) == before


def test_operations_that_the_original_cannot_run(trip):
    x, s = C.input_variable(2), C.sequence.input_variable(3)
    assert trip(C.epoch_accumulator(x)).eval([[1, 2], [3, 6]]).tolist() == [2, 4]
    lattice = C.lattice_sequence_with_softmax(s, s, s, C.sequence.input_variable(1), *"abcd", "e", 0.5, 0.25)
    for model in (lattice, C.custom_proxy_op("packed", (3, 4), np.float64, x, x)):
        assert trip(model).root_function.attributes == model.root_function.attributes


class Scale(C.UserFunction):
    def __init__(self, x, factor, name="scale"):
        super().__init__([x], name=name)
        self.factor, self.width = factor, x.shape[0]

    def infer_outputs(self):
        return [C.output_variable(self.width, np.float32, self.inputs[0].dynamic_axes)]

    def forward(self, x, device=None, outputs_to_retain=None):
        return None, [steps * self.factor for steps in x]

    def serialize(self):
        return {"factor": self.factor}

    @staticmethod
    def deserialize(inputs, name, state):
        return Scale(inputs[0], state["factor"], name)


def test_user_functions_in_a_loop(trip):
    x, state = C.sequence.input_variable(2), C.placeholder(2)
    total = C.user_function(Scale(C.tanh(x) + C.sequence.past_value(state), np.float32([0.5, 2])))
    model = C.user_function(Scale(total.replace_placeholders({state: total}) + 1, 3))
    assert outputs_of(trip(model)) == outputs_of(model)


def test_a_file_cannot_have_a_module_imported(path, monkeypatch):
    path.with_name("planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(path.parent)
    C.user_function(Scale(C.sequence.input_variable(2), 3)).save(path)
    saved = dictionary.load(path)
    saved["primitive_functions"][0]["user_defined_state"] |= {"module": "planted", "op_name": "planted.Scale"}
    dictionary.save(path, saved)
    with pytest.raises(ValueError, match="import that module first"):
        C.load_model(path)
    C.Function.register_udf_deserialize_callback("planted.Scale", Scale.deserialize)
    assert C.load_model(path).eval([[[1, 2]]])[0].tolist() == [[3, 6]]


SAVER = """
import os, resource, signal, sys
import cntkpy as C
model = C.input_variable(10**5) * C.parameter(10**5)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
model.save(sys.argv[1])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_save_that_fails_midway_leaves_the_previous_file(path, is_killed):
    """After a quarter of the file, either the disk takes no more or the system kills the process."""
    small().save(path)
    before = path.read_bytes()
    command = [sys.executable, "-B", "-c", SAVER, path, "SIG_DFL" if is_killed else "SIG_IGN"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(C.__file__).parents[1])
    assert done.returncode < 0 if is_killed else "OSError" in done.stderr
    assert path.read_bytes() == before
    assert [x.stat().st_size for x in path.parent.iterdir() if x != path] == [10**5] * is_killed


@pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")
def test_folders_links_and_permissions(tmp_path):
    target, link = tmp_path / "new" / "folder" / "model", tmp_path / "latest"
    small().save(target)
    target.chmod(0o600)
    link.symlink_to(target)
    C.negate(C.input_variable(1), name="second").save(link)
    assert (link.is_symlink(), C.load_model(target).name, target.stat().st_mode & 0o777) == (True, "second", 0o600)
    with pytest.raises(IsADirectoryError):
        small().save(tmp_path)


def test_the_model_that_the_first_release_saved():
    """The expected outputs are what CNTK 2.7 computes from this file."""
    model = C.load_model(FIXTURE)
    assert [x.name for x in (*model.arguments, *model.outputs)] == ["words", "tags", "summary"]
    assert model.custom_attributes == {"labels": ["a", "b"]}
    tags, summary = model(C.Value.one_hot([[3, 0, 4]], 5))
    np.testing.assert_allclose(tags[0], TAGS, atol=1e-6)
    np.testing.assert_allclose(summary, SUMMARY, atol=1e-6)


def test_inspect(capsys, tmp_path):
    assert main(["inspect", str(FIXTURE), "--draw", str(tmp_path / "graph.dot")]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["words", "(5)", "batch,", "sequence", "sparse", "float32"] in lines
    assert ["embed", "Embedding", "(4)", "20"] in lines
    assert lines[-1][0] == str(sum(x.value.size for x in C.load_model(FIXTURE).parameters))
    assert "digraph" in (tmp_path / "graph.dot").read_text()
    assert main(["inspect", __file__]) == 1
    assert "not a CNTK model" in capsys.readouterr().err
