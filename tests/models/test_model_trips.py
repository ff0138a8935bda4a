"""Every operation and layer goes through a file: from us to us, to the original, and from the original."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from model_cases import cases
from model_runs import assert_same, outputs_of

import cntkpy as C
from cntkpy._formats.v2 import reading
from cntkpy._formats.v2.forms import COMPOSITIONS, FORMS, MARK
from cntkpy._formats.v2.operations import NAMES, NUMBERS, SYNONYMS
from cntkpy._graph.calls import OPERATIONS
from cntkpy._graph.walk import calls_under

CASES = cases(C)
NEEDS_A_GPU = {"optimized_rnnstack"}
REFUSED_BY_THE_ORIGINAL = {"cross_entropy_last", "error_last"}  # which can still load them
# The original's legacy files lack the settings of these operations, or the case as a whole.
NOT_IN_LEGACY = """
    alias Label free cast zeros_like ones_like pad pad_reflect pad_symmetric top_k top_k_axis
    uniform normal gumbel bernoulli uniform_like normal_like gumbel_like bernoulli_like SequentialConvolution
    one_hot one_hot_sparse one_hot_axis error_axis error_last hierarchical_softmax nce forward_backward
"""
THEIRS = sorted(CASES.keys() - NEEDS_A_GPU - REFUSED_BY_THE_ORIGINAL)
# The original writes these to legacy files too, but its loader lacks the node or drops a setting.
NOT_LOADED_FROM_LEGACY = """
    asinh atanh atan tan pow elu elu_alpha selu assign eye_like gather gather_axis batch_trip unpack unpack_bare
    to_sequence to_sequence_lengths to_sequence_like sequence_sum sequence_max sequence_softmax AttentionModel
    argmax argmin reduce_all reduce_every squared_error slice_back slice_several crop_manual
    transpose depth_to_space space_to_depth
"""
EXPORTED = sorted(CASES.keys() - {*NOT_IN_LEGACY.split(), "convolution_groups"} | {"alias", "Label"})


def in_any_order(outputs):
    """A legacy model's outputs are in the order of their names."""
    return sorted(outputs, key=lambda parts: (np.shape(parts[0]), np.sum(parts[0])))


def operations(model):
    return [(call.op_name, call.name) for call in calls_under(model._call, into_blocks=True)]


def described(variables):
    return [(x.name, x.shape, x.dtype, x.dynamic_axes, x.is_sparse, x.needs_gradient) for x in variables]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("trips")


@pytest.fixture(scope="module")
def saved(folder):
    models = {name: build() for name, build in CASES.items()}
    for name, model in models.items():
        model.save(folder / f"{name}.ours")
        if name in EXPORTED:
            C.debugging.save_as_legacy_model(model, folder / f"{name}.legacy.ours")
    return {name: (model, outputs_of(model)) for name, model in models.items()}


@pytest.fixture(scope="module")
def recorded(original, folder, saved):
    return original(folder)


@pytest.fixture(scope="module")
def theirs(folder):
    """Puts the files of record_models.py in the folder, and gives the original's outputs."""
    with tarfile.open(Path(__file__).with_name("recorded_models.tar.xz")) as archive:
        for entry in archive:
            (folder / entry.name).write_bytes(archive.extractfile(entry).read())
    return json.loads((folder / "outputs.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_a_model_comes_back_as_it_was(name, folder, saved):
    (model, outputs), loaded = saved[name], C.load_model(folder / f"{name}.ours")
    assert outputs_of(loaded) == outputs
    assert described(loaded.arguments) == described(model.arguments)
    assert described(loaded.parameters) == described(model.parameters)
    assert described(loaded.outputs) == described(model.outputs)
    if name != "error_top":
        assert operations(loaded) == operations(model)


def test_the_primitives_that_the_original_would_run_compute_the_same(folder, saved, monkeypatch):
    marked = [name for name in CASES if MARK.encode() in (folder / f"{name}.ours").read_bytes()]
    monkeypatch.setattr(reading, "MARK", "")
    monkeypatch.setattr(reading, "recognised", lambda body, attributes: None)
    assert len(marked) > len(FORMS)
    for name in marked:
        assert_same(outputs_of(C.load_model(folder / f"{name}.ours")), saved[name][1])


@pytest.mark.parametrize("name", sorted(CASES.keys() - NEEDS_A_GPU))
def test_the_original_computes_the_same_from_our_file(name, saved, recorded):
    assert_same(recorded[f"{name}.ours"], saved[name][1])


@pytest.mark.parametrize("name", THEIRS)
def test_we_compute_the_same_from_its_file(name, folder, theirs):
    assert_same(outputs_of(C.load_model(folder / f"{name}.theirs")), theirs[name])


@pytest.mark.parametrize("name", sorted(set(THEIRS).difference(NOT_IN_LEGACY.split())))
def test_we_compute_the_same_from_its_legacy_file(name, folder, theirs):
    found = outputs_of(C.load_model(folder / f"{name}.legacy"))
    assert_same(in_any_order(found), in_any_order(theirs[name]))


@pytest.mark.parametrize("name", EXPORTED)
def test_our_legacy_file_computes_the_same(name, folder, saved):
    assert_same(in_any_order(outputs_of(C.load_model(folder / f"{name}.legacy.ours"))), in_any_order(saved[name][1]))


@pytest.mark.parametrize("name", sorted(set(EXPORTED) - NEEDS_A_GPU - set(NOT_LOADED_FROM_LEGACY.split())))
def test_the_original_computes_the_same_from_our_legacy_file(name, saved, recorded):
    found = recorded[f"{name}.legacy.ours"]
    assert not isinstance(found, str), found
    assert_same(in_any_order(found), in_any_order(saved[name][1]))


@pytest.mark.parametrize("name", ["free", "pad", "convolution_groups"])
def test_what_a_legacy_file_cannot_hold_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match="a legacy file cannot hold"):
        C.debugging.save_as_legacy_model(CASES[name](), tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_the_original_takes_our_recurrent_stack_as_far_as_cudnn(recorded):
    assert "RNNForward" in recorded["optimized_rnnstack.ours"]


@pytest.mark.parametrize("kind", ["theirs", "legacy"])
def test_a_recurrent_stack_for_the_gpu_runs_here(kind, folder, saved, theirs):
    assert_same(outputs_of(C.load_model(folder / f"optimized_rnnstack.{kind}")), saved["optimized_rnnstack"][1])


@pytest.mark.parametrize(
    "name",
    ["cross_entropy_with_softmax", "first", "last", "sequence_max", "is_last", "softmax_first", "local_response"],
)
def test_its_blocks_become_our_fast_operations(name, folder, theirs):
    assert C.load_model(folder / f"{name}.theirs")._call.operation is CASES[name]()._call.operation


@pytest.mark.parametrize("name", THEIRS)
def test_our_graph_restores_from_its_file(name, folder, theirs):
    model = CASES[name]()
    for stored in (*model.parameters, *(x for x in model.constants if x.name == "E")):
        stored.value = stored.value + 1
    model.restore(folder / f"{name}.theirs")
    assert_same(outputs_of(model), theirs[name])


def test_every_operation_has_a_stored_form():
    assert OPERATIONS.keys() - NUMBERS.keys() - FORMS.keys() == {"UserFunction"}
    assert set(NAMES.values()) <= {*OPERATIONS, *SYNONYMS, *COMPOSITIONS}
