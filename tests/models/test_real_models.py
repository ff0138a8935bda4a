"""Models that CNTK's own jobs trained, against the outputs that CNTK 2.7 computes from them."""

import numpy as np
import pytest
from model_runs import assert_same, outputs_of

import cntkpy as C

LEGACY = ["01_OneHidden.dnn", "LR_reg.dnn", "MC.dnn", "ResNet20_CIFAR10_DataAug.dnn"]
LEGACY += ["slu.forward.backward.cmf", "slu.forward.nobn.cmf"]
MODELS = [*LEGACY, "batch.norm.no.sample.count.v2.bin", "initial_policy_network.dnn"]


def check(model, record):
    assert [x.name for x in model.arguments] == list(record["input_names"])
    assert [x.name for x in model.outputs] == list(record["output_names"])
    values = model.forward(inputs_of(model, record))[1]
    for number, output in enumerate(model.outputs):
        found = np.concatenate(values[output]) if output.dynamic_axes else values[output]
        np.testing.assert_allclose(found, record[f"output_{number}"], rtol=1e-4, atol=2e-5, strict=True)


def inputs_of(model, record):
    cuts = np.cumsum(record["lengths"])[:-1]
    return {x: np.split(record[f"input_{number}"], cuts) for number, x in enumerate(model.arguments)}


@pytest.fixture
def record(shared_data, name):
    with np.load(shared_data / "models" / f"{name}.io.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize("name", MODELS)
def test_outputs_match_also_after_cloning_and_saving(shared_data, name, record, tmp_path):
    model = C.load_model((shared_data / "models" / name).read_bytes())
    check(model, record)
    model.clone("clone").save(tmp_path / "again")
    check(C.load_model(tmp_path / "again"), record)


@pytest.mark.parametrize("name", ["01_OneHidden.dnn", "slu.forward.backward.cmf", "ResNet20_CIFAR10_DataAug.dnn"])
def test_a_legacy_model_trains_on_its_own_criterion(shared_data, name, record):
    model = C.load_model(shared_data / "models" / name)
    loss = C.as_composite(model.find_by_name("ce"))
    trainer, losses = C.Trainer(None, (loss, None), C.sgd(loss.parameters, 0.003)), []
    for _ in range(3):
        trainer.train_minibatch(inputs_of(model, record))
        losses.append(trainer.previous_minibatch_loss_average)
    assert losses[2] < losses[1] < losses[0]


def test_the_original_agrees_on_our_copies_of_them(shared_data, original, tmp_path):
    models = {name: C.load_model(shared_data / "models" / name) for name in MODELS}
    # Random numbers are no labels.
    models = {name: C.combine([x for x in model.outputs if x.dynamic_axes]) for name, model in models.items()}
    for name, model in models.items():
        model.save(tmp_path / f"{name}.ours")
    recorded = original(tmp_path)
    for name, model in models.items():
        assert_same(recorded[f"{name}.ours"], outputs_of(model))
