import numpy as np
import pytest
from gradient_check import check_gradients

import cntkpy as C
from cntkpy import layers as L


def test_training_gives_the_losses_of_the_original(fixed_seed):
    x, y = C.input_variable(3), C.input_variable(2)
    residual = L.ResNetBlock(L.Sequential([L.LayerNormalization(), L.Dense(8), L.Activation(C.selu)]))
    dropouts = L.Dropout(0.25), L.Dropout(keep_prob=0.5, seed=9)
    model = L.Sequential([L.Dense(8, C.relu), dropouts[0], residual, dropouts[1], L.Dense(2)])(x)
    trainer = C.Trainer(model, C.cross_entropy_with_softmax(model, y), [C.momentum_sgd(model.parameters, 0.2, 0.5)])
    losses = []
    for _ in range(5):
        trainer.train_minibatch({x: [[0.5, -1, 2], [1, 0.25, -0.5]], y: np.eye(2)})
        losses.append(trainer.previous_minibatch_loss_average)
    np.testing.assert_allclose(losses[:4], [1.93518, 0.20216, 1.19262, 0.71084], atol=1e-5)
    assert np.isfinite(losses[4])  # CNTK's is NaN, from normalizing a sample of zeros


@pytest.mark.parametrize(
    ("layer", "options", "weights", "result"),
    [
        (L.Dense, {"shape": 5}, (2, 3, 4, 5), (5,)),
        (L.Dense, {"shape": (5, 6), "bias": False}, (2, 3, 4, 5, 6), (5, 6)),
        (L.Dense, {"shape": 5, "input_rank": 2}, (3, 4, 5), (2, 5)),
        (L.Dense, {"shape": 5, "input_rank": 0}, (5,), (2, 3, 4, 5)),
        (L.Dense, {"shape": 5, "map_rank": 2, "activation": None}, (4, 5), (2, 3, 5)),
        (L.Dense, {"shape": 5, "init": np.ones((2, 3, 4, 5))}, (2, 3, 4, 5), (5,)),
        (L.Embedding, {"shape": (5, 6)}, (4, 5, 6), (2, 3, 5, 6)),
        (L.LayerNormalization, {"initial_scale": 2}, (4,), (2, 3, 4)),
    ],
)
def test_shapes_and_gradients(layer, options, weights, result):
    with C.default_options(dtype=np.float64):
        x = C.sequence.input_variable((2, 3, 4), needs_gradient=True)
        model = layer(**options)(x)
    assert (model.parameters[0].shape, model.shape) == (weights, result)
    check_gradients(model, {x: np.split(np.random.default_rng(0).normal(size=(3, 2, 3, 4)), [1])})


def test_layer_normalization_spans_the_sample():
    data = np.random.default_rng(0).normal(size=(5, 2, 3)).astype(np.float32)
    with C.default_options(epsilon=0.5):
        found = L.LayerNormalization([1, 2, 3], 4)(C.input_variable((2, 3)))(data)
    centered = data - data.mean((1, 2), keepdims=True)
    np.testing.assert_allclose(found, centered / (centered.std((1, 2), keepdims=True) + 0.5) * [1, 2, 3] + 4, 1e-5)


def test_forms_of_composition():
    x = C.constant([2])
    assert L.Sequential([])(x).eval() == L.Activation()(x).eval() == 2
    assert L.Sequential([[C.square, [C.negate]], (L.identity, C.abs), C.minus])(x).eval() == -8
    assert L.For(range(1, 4), lambda factor=0: lambda x: x * factor)(x).eval() == 12
    assert L.SequentialClique([C.square, C.square, C.negate], name="clique")(x).eval() == -42
    assert L.ResNetBlock(lambda x: x * x.shape[0])(C.constant([1, 2, 3])).eval().tolist() == [4, 8, 12]
    assert (L.ResNetBlock(L.Activation(C.square), "skip") >> C.negate)(x).skip.eval() == 6


@pytest.mark.parametrize(
    "make",
    [
        L.Dropout,
        lambda: L.Dropout(0.5, 0.5),
        lambda: L.Dropout(keep_prob=1.5),
        lambda: L.Dense(2, input_rank=1, map_rank=1),
        lambda: L.Embedding(2, weights=[[1, 2]]),
        lambda: L.For(range(2), L.Dense(2)),
        lambda: L.SequentialClique([]),
    ],
)
def test_bad_arguments(make):
    with pytest.raises(ValueError):
        make()


def test_habits_from_other_libraries_are_explained():
    layer = C.layers.Dense(2)
    with pytest.raises(TypeError, match="one list"):
        C.layers.Sequential(layer, layer)
    with pytest.raises(ValueError, match="needs a list of parameters"):
        C.sgd(layer(C.input_variable(2)), 0.1)
