"""Copies of graphs that make sequence axes of their own."""

import copy
import io

import numpy as np
import pytest

import cntkpy as C

S = C.sequence
STEPS = [np.array([[1], [2], [3]], np.float32)]
FEWER = [np.array([[1], [0], [3]], np.float32)]
MAKERS = {
    "gather": lambda x: S.gather(x, C.greater(x, 1)),
    "where": lambda x: C.reshape(S.where(C.greater(x, 1)) + 1, 1),
    "to_sequence": lambda x: C.to_sequence(S.unpack(x, 0, True)[1:], S.reduce_sum(C.greater(x, 1))),
}
COPIES = {
    "clone": lambda f: f.clone("clone"),
    "call": lambda f: f(S.input_variable(1)),
    "deepcopy": copy.deepcopy,
    "debug_model": lambda f: C.debugging.debug_model(f, io.StringIO(), io.StringIO()),
}


def reloaded(function, folder):
    function.save(folder / "model")
    return C.load_model(folder / "model")


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("maker", MAKERS)
def test_a_copy_recurs_along_its_own_axis(maker, how, is_loaded, tmp_path):
    model = C.layers.Recurrence(C.plus)(MAKERS[maker](S.input_variable(1)))
    twin = COPIES[how](reloaded(model, tmp_path) if is_loaded else model)
    assert twin.eval(STEPS)[0].tolist() == [[2], [5]]
    assert C.layers.Recurrence(C.plus)(twin).eval(STEPS)[0].tolist() == [[2], [7]]


@pytest.mark.parametrize("is_loaded", [False, True])
def test_copies_on_two_inputs_may_differ_in_length(is_loaded, tmp_path):
    model = C.layers.Fold(C.plus)(MAKERS["gather"](S.input_variable(1)))
    model = reloaded(model, tmp_path) if is_loaded else model
    a, b = S.input_variable(1), S.input_variable(1)
    assert (model(a) + model(b)).eval({a: STEPS, b: FEWER}).tolist() == [[8]]


def test_copies_of_a_loaded_model_on_one_input_share_their_axis(tmp_path):
    model, x = reloaded(MAKERS["gather"](S.input_variable(1)), tmp_path), S.input_variable(1)
    teacher, student = (model.clone(method, {model.arguments[0]: x}) for method in ("freeze", "clone"))
    assert (teacher + student).eval(STEPS)[0].tolist() == [[4], [6]]


def test_an_input_on_a_derived_axis_stays_on_it():
    chosen = MAKERS["gather"](S.input_variable(1, name="x"))
    twin = (chosen + C.input_variable(1, dynamic_axes=chosen.dynamic_axes, name="y")).clone("share")
    assert twin.eval({"x": STEPS, "y": [[[10], [20]]]})[0].tolist() == [[12], [23]]
    with pytest.raises(ValueError, match="lengths") as caught:
        twin.clone("share").eval({"x": FEWER, "y": [[[10], [20]]]})
    assert str(caught.value).count("Sequence::Gather of") == 1
