import numpy as np
import pytest

import cntkpy as C
from cntkpy.layers import (
    LSTM,
    AveragePooling,
    BatchNormalization,
    Convolution2D,
    Dense,
    Dropout,
    MaxPooling,
    Recurrence,
)


def _images():
    normalization = BatchNormalization(map_rank=1)
    first = Convolution2D(3, 4, C.relu, pad=True, init_bias=0.1)
    layers = first >> MaxPooling((2, 2), 2) >> Convolution2D(2, 3, strides=2) >> normalization
    model = (layers >> AveragePooling((2, 2)) >> Dropout(0.5) >> Dense(2))(C.input_variable((2, 8, 8)))
    normalization.aggregate_variance.value = np.full(3, 2)
    return model


def _shapes():
    x = C.input_variable((2, 3, 4))
    moved = C.swapaxes(x, 1, 2)
    return C.reduce_max(C.reshape(C.splice(moved[:, 1:3], moved[:, -1], axis=1), (3, -1)), 0)


CASES = {
    "dense": lambda: C.softmax(Dense(3, name="out")(Dense(4, C.sigmoid)(C.input_variable(5, name="x")))),
    "double": lambda: C.tanh(C.input_variable(2, np.float64) * 3 - 1),
    "images": _images,
    "along channels": lambda: C.convolution(
        C.parameter((2, 2, 3, 3), C.normal(1)), C.input_variable((4, 3, 3)), auto_padding=[False]
    ),
    "shapes": _shapes,
    "permuted": lambda: C.transpose(C.input_variable((2, 3, 4)), (1, 2, 0)),
    "recurrent": lambda: Recurrence(LSTM(3), initial_state=0.5)(C.sequence.input_variable(2)),
    "backwards": lambda: Recurrence(C.plus, True)(C.sequence.input_variable(2, sequence_axis=C.Axis("words"))),
}


def data_for(model):
    [x] = model.arguments
    return np.random.RandomState(0).normal(size=(2, 3)[: len(x.dynamic_axes)] + x.shape).astype(x.dtype)


@pytest.mark.parametrize("name", CASES)
def test_a_legacy_file_gives_the_same_results(name, tmp_path):
    model = CASES[name]()
    C.debugging.save_as_legacy_model(model, tmp_path / "model.dnn")
    data = data_for(model)
    np.testing.assert_allclose(C.load_model(tmp_path / "model.dnn").eval(data), model.eval(data), atol=1e-6)


def test_a_refusal_leaves_the_file_alone(tmp_path):
    path = tmp_path / "model.dnn"
    path.write_text("kept")
    with pytest.raises(ValueError, match="cannot hold the operation OneHotOp"):
        C.debugging.save_as_legacy_model(C.one_hot(C.input_variable(1), 3), path)
    assert path.read_text() == "kept"


def test_what_was_frozen_stays_frozen(tmp_path):
    CASES["dense"]().save(tmp_path / "model")
    C.debugging.save_as_legacy_model(C.load_model(tmp_path / "model").clone("freeze"), tmp_path / "model.dnn")
    assert C.load_model(tmp_path / "model.dnn").parameters == ()
