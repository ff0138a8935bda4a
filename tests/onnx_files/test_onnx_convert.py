"""The convert command, and real models of CNTK's."""

import numpy as np
import onnx
import pytest
from onnx_runs import check_return, run_exported

import cntkpy as C
from cntkpy.cli import convert, main

pytest.importorskip("onnxruntime")

MODELS = [
    "01_OneHidden.dnn",
    "LR_reg.dnn",
    "MC.dnn",
    "ResNet20_CIFAR10_DataAug.dnn",
    "batch.norm.no.sample.count.v2.bin",
    "initial_policy_network.dnn",
    "slu.forward.backward.cmf",
    "slu.forward.nobn.cmf",
]


@pytest.mark.parametrize("name", MODELS)
def test_real_models_give_their_recorded_outputs_in_onnx_runtime(name, shared_data, tmp_path):
    source, path = shared_data / "models" / name, tmp_path / "model.onnx"
    assert main(["convert", str(source), str(path)]) == 0
    onnx.checker.check_model(str(path), full_check=True)
    model = C.load_model(source)
    with np.load(f"{source}.io.npz") as recorded:
        lengths = recorded["lengths"]
        data = {x: np.split(recorded[f"input_{i}"], lengths.cumsum()[:-1]) for i, x in enumerate(model.arguments)}
        results = list(run_exported(path, model.arguments, data).values())
        assert len(results) == len(recorded["output_names"])
        for number, found in enumerate(results):
            expected = recorded[f"output_{number}"]
            found = found[np.arange(found.shape[1]) < lengths[:, None]] if expected.ndim else found
            assert found.shape == expected.shape
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=2e-5)
    check_return(model, data, path)


@pytest.fixture
def tagger(tmp_path):
    words, labels = (
        C.sequence.input_variable(9, is_sparse=True, name="words"),
        C.sequence.input_variable(4, name="tags"),
    )
    scores = C.layers.Dense(4, name="scores")(C.layers.Recurrence(C.layers.GRU(3), name="states")(words))
    C.combine(C.cross_entropy_with_softmax(scores, labels, name="loss"), scores).save(tmp_path / "tagger.model")
    return tmp_path / "tagger.model"


def test_there_and_back(tagger, capsys):
    there, back = str(tagger.with_suffix(".onnx")), str(tagger.with_name("back.model"))
    assert main(["convert", str(tagger), there]) == main(["convert", there, back]) == 0
    printed = capsys.readouterr().out
    assert "in ONNX Runtime:\n  loss: " in printed and "in cntkpy:\n  loss: 0, of values up to" in printed
    assert [x.name for x in C.load_model(back).outputs] == ["loss", "scores"]


def test_choosing_outputs_drops_the_labels(tagger, capsys):
    assert main(["convert", str(tagger), str(tagger.with_suffix(".onnx")), "--outputs", "scores"]) == 0
    assert "Inputs: words." in capsys.readouterr().out


@pytest.mark.parametrize("spoil", [lambda x: x + 0.1, lambda x: x * np.nan, lambda x: x[:1]])
def test_a_difference_is_a_failure(spoil, tagger, capsys, monkeypatch):
    run = convert._run_in_onnx_runtime
    monkeypatch.setattr(convert, "_run_in_onnx_runtime", lambda *arguments: list(map(spoil, run(*arguments))))
    assert main(["convert", str(tagger), str(tagger.with_suffix(".onnx"))]) == 1
    assert "The outputs differ." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (
            ["tagger.model", "out.onnx", "--outputs", "z"],
            "0 nodes are named 'z'; the model's outputs are 'loss', 'scores'",
        ),
        (["tagger.model", "./tagger.model"], "the model itself"),
        (["absent.model", "out.onnx"], "absent.model"),
    ],
)
def test_mistakes_get_a_message(arguments, complaint, tagger, capsys, monkeypatch):
    monkeypatch.chdir(tagger.parent)
    assert main(["convert", *arguments]) == 1
    assert complaint in capsys.readouterr().err
    assert list(tagger.parent.iterdir()) == [tagger]
