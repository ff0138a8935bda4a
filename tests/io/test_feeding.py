"""Minibatches fed to real functions."""

import numpy as np
import pytest
from reading import dense, sparse, text_file

import cntkpy as C
from cntkpy import io

LENGTHS = [5, 2, 7, 1, 3, 11, 4, 6]


def test_text_feeds_inputs_of_any_type_storage_and_shape(tmp_path):
    streams = {"x": dense(4), "y": sparse(4)}
    source = io.MinibatchSource(text_file(tmp_path, "|x 1.5 0 0 2 |y 0:1.5 3:2\n", streams))
    for data in source.next_minibatch(1).values():
        x = C.input_variable((2, 2), np.float64)
        squares = C.square(x).eval({x: data})
        assert squares.dtype == np.float64 and squares.tolist() == [[[2.25, 0], [0, 4]]]
        x = C.input_variable(4, is_sparse=True)
        assert C.times(x, np.ones((4, 1), np.float32)).eval({x: data}).tolist() == [[3.5]]


@pytest.mark.parametrize("sizes", [[3], [9], [12, 6]])
@pytest.mark.parametrize("cell", [C.layers.LSTM, C.layers.GRU])
def test_truncation_carries_state_through_a_recurrence(tmp_path, cell, sizes):
    keys = np.repeat(range(len(LENGTHS)), LENGTHS)
    text = "".join(f"{key} |word {number}:1\n" for number, key in enumerate(keys))
    deserializer = text_file(tmp_path, text, {"word": sparse(len(keys))})
    word = C.sequence.input_variable(len(keys), is_sparse=True)
    model = C.layers.Recurrence(cell(4))(C.layers.Embedding(3, init=C.normal(1))(word))

    def outputs(source):
        found = np.full((len(keys), 4), np.nan)
        for size in sizes[:-1] + sizes[-1:] * 40:
            for data in source.next_minibatch(size).values():
                numbers = np.concatenate([piece.indices for piece in data.as_sequences()])
                found[numbers] = np.concatenate(model.eval({word: data}))
        return found

    whole = outputs(io.MinibatchSource(deserializer, max_sweeps=1))
    cut = outputs(io.MinibatchSource(deserializer, max_sweeps=1, truncation_length=3))
    assert np.isfinite(cut).all()
    agrees = np.isclose(cut, whole, atol=1e-6).all(axis=1)
    # A sequence whose lane is closed misses a minibatch, and with it its state.
    assert agrees.all() if len(sizes) == 1 else len(set(keys[~agrees])) <= 2


def test_truncated_training_learns_from_carried_state(tmp_path):
    # The label is the previous input, which a piece of one step knows only through its state.
    bits = np.random.default_rng(0).choice([-1, 1], (8, 201))
    text = "".join(f"{key} |x {row[n + 1]} |y {row[n]}\n" for key, row in enumerate(bits) for n in range(200))
    source = io.MinibatchSource(text_file(tmp_path, text, {"x": dense(1), "y": dense(1)}), truncation_length=1)
    x, y = C.sequence.input_variable(1), C.sequence.input_variable(1)
    model = C.layers.Dense(1)(C.splice(x, C.sequence.past_value(x)))
    trainer = C.Trainer(model, C.squared_error(model, y), [C.sgd(model.parameters, 0.2)])
    for _ in range(100):
        trainer.train_minibatch(source.next_minibatch(8, {x: source["x"], y: source["y"]}))
    assert trainer.previous_minibatch_loss_average < 1e-6
