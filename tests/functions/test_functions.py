import copy
import gc
import pickle
import tracemalloc
import typing

import numpy as np
import pytest

import cntkpy as C
from cntkpy._core.storage import held_bytes
from cntkpy.layers.typing import ParameterTensor, Sequence, SequenceOver, Signature, SparseTensor, Tensor, tensor


def test_types_print_as_they_are_written():
    for text in ["Tensor[2,3]", "SparseTensor[9]", "ParameterTensor[4]", "Sequence[Tensor[np.float64,2]]", "tensor"]:
        scope = {"Tensor": Tensor, "SparseTensor": SparseTensor, "ParameterTensor": ParameterTensor, "tensor": tensor}
        assert str(eval(text, {**scope, "Sequence": Sequence, "np": np})) == text
    x = C.input_variable(**SequenceOver[C.Axis("words")][SparseTensor[5]], name="x")
    assert str(x.type) == "SequenceOver[words][SparseTensor[5]]" and repr(x) == "Input('x', [#, words], [5])"
    assert Tensor[3].get("dtype") is None


def test_mistaken_types():
    with pytest.raises(TypeError, match="items of a sequence"):
        Sequence[Sequence[Tensor[1]]]
    with pytest.raises(TypeError, match="Python's Sequence"):
        C.Function.with_signature(typing.Sequence[int])(lambda x: x)
    with pytest.raises(ValueError, match="is a type"):
        C.relu(Tensor[1])
    with pytest.raises(TypeError, match=r"is a Tensor\[2\], and cannot be given a Tensor\[3\]"):
        C.Function(Signature(Tensor[2])(lambda x: -x))(C.input_variable(3))
    with pytest.raises(TypeError, match="must return"):
        C.Function(lambda x: None)


@pytest.mark.parametrize("decorate", [C.Function, C.BlockFunction("Both", "")])
def test_arguments_keep_their_declared_order(decorate):
    @decorate
    def both(a: Tensor[1], b: Tensor[1]):
        return b - a, b * a

    for f in (
        both,
        both.clone("share"),
        copy.deepcopy(both),
        both(C.input_variable(1, name="a"), b=C.input_variable(1, name="b")),
    ):
        assert [x.name for x in f.arguments] == ["a", "b"]
        assert [x.item() for x in f([[2]], b=[[5]])] == [3, 10]


def test_update_signature():
    f = C.Function(lambda a, b: C.sequence.reduce_sum(b) - a)
    f.update_signature(1, b=Sequence[Tensor[1]])
    assert str(f) == "Composite(a: Tensor[1], b: Sequence[Tensor[1]]) -> Tensor[1]"
    assert f([[1]], [[[2], [4]]]).tolist() == [[5]]


@pytest.mark.parametrize("decorate", [C.Function, C.BlockFunction("Inner", "")])
def test_a_nested_definition_uses_outer_arguments(decorate):
    @C.Function
    def outer(x, y):
        return decorate(lambda z: z - y)(x * 10)

    assert outer(C.constant([2]), C.constant([3])).eval().tolist() == [17]


def test_composition_with_tuples():
    f = C.Function(lambda x: x + 1) >> (C.negate, C.square) >> (C.abs, C.sqrt) >> C.plus
    assert f(C.constant([2])).eval().tolist() == [6]


def test_cloning_replaces_the_root_and_several_outputs():
    x = C.input_variable(1)
    pair = C.combine(x + 1, x + 2)
    assert (pair[0] * pair[1]).clone("share", {pair: C.combine(x, -x)}).eval([[3]]).tolist() == [[-9]]
    f = C.relu(x)
    assert f.clone("share", {f: f + 1}).eval([[3]]).tolist() == [[4]]


def test_results_are_found_by_function_too():
    x = C.input_variable(1)
    first, second = x + 1, x + 2
    assert C.combine(first, second).eval([[0]])[second].tolist() == [[2]]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))])
def test_copies_of_a_recurrent_model(duplicate):
    x = C.sequence.input_variable(3)
    model = C.layers.Sequential([C.layers.Recurrence(C.layers.LSTM(4)), C.sequence.last, C.layers.Dense(2)])(x)
    model.custom_attributes["labels"] = ["a", "b"]
    data = [np.ones((2, 3)), np.full((3, 3), -1)]
    expected = model.eval({x: data})
    new, new_x, new_output, weights = duplicate((model, x, model.output, model.parameters))
    assert (new.arguments, new.output, new.parameters) == ((new_x,), new_output, weights)
    assert new.custom_attributes == {"labels": ["a", "b"]} and new_x.uid != x.uid
    assert np.array_equal(new.eval({new_x: data}), expected)
    weights[0].value = np.zeros(weights[0].shape)
    assert np.array_equal(model.eval({x: data}), expected) and not np.array_equal(new.eval(data), expected)


def test_a_layer_is_pickled_before_its_sizes_are_known():
    layer = C.layers.Dense(2)
    x = C.input_variable(3)
    assert np.array_equal(pickle.loads(pickle.dumps(layer))(x).eval([[1, 2, 3]]), layer(x).eval([[1, 2, 3]]))


def test_a_deep_graph_is_copied_and_searched():
    f = C.input_variable(1, name="x")
    for _ in range(2000):
        f = C.negate(f)
    for new in (copy.deepcopy(f), pickle.loads(pickle.dumps(f))):
        assert len(C.logging.get_node_outputs(new)) == 2000 and new.x.is_input


def test_memory_stays_flat_when_models_are_copied_and_edited():
    x = C.input_variable(500)
    saved = pickle.dumps(C.relu(C.layers.Dense(1000, init=np.ones((500, 1000)), name="hidden")(x)))

    def edit():
        model = pickle.loads(saved)
        model.clone("clone", {model.hidden: C.tanh(model.hidden)}).eval(np.ones((1, 500)))

    edit()
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(10):
            edit()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < len(saved) / 2


def test_dropped_recurrent_models_do_not_pile_up():
    model = C.layers.Recurrence(C.layers.RNNStep(1000, init=1))(C.sequence.input_variable(1000))
    size = sum(parameter.value.nbytes for parameter in model.parameters)
    gc.collect()
    before = held_bytes()
    for _ in range(20):
        model.clone("clone")
        assert held_bytes() < 1.5 * before + 4 * size


def test_convert_reaches_into_blocks_and_recurrences():
    x, data = C.sequence.input_variable(2), [np.ones((3, 2))]

    def network(activation):
        step = C.layers.RNNStep(2, activation=activation, init=0.5)
        return activation(C.layers.Dense(2, activation, init=-1)(C.layers.Recurrence(step)(activation(x))))

    converted = C.misc.convert(network(C.relu), lambda f: f.op_name == "ReLU", lambda f: C.tanh(f.inputs[0]))
    np.testing.assert_allclose(converted.eval({x: data})[0], network(C.tanh).eval({x: data})[0], rtol=1e-6)


@pytest.mark.parametrize("method", ["clone", "freeze"])
@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_clone_has_its_own_values_from_the_start(method, shape):
    w = C.parameter(shape)
    w.value = np.ones(shape)
    duplicate = C.negate(w).clone(method)
    w.value = np.zeros(shape)
    assert np.all(duplicate.eval() == -1)


def test_attributes_are_as_the_original_shows_them():
    x = C.input_variable(3)
    for f, recorded in [
        (C.times(x, C.parameter((3, 2))), {"inferInputRankToMap": -1, "outputRank": 1}),
        (C.splice(x, x), {"axis": ("ordered", "static", 0)}),
        (C.one_hot(x, 3), {"onehotAxis": ("ordered", "static", 0), "oneHotOutputSparse": False, "numClass": 3}),
    ]:
        assert f.root_function.attributes == recorded


def test_a_size_may_be_a_whole_float():
    assert C.parameter((4 / 2, 3)).shape == (2, 3)
    with pytest.raises(TypeError, match="a shape is an integer"):
        C.parameter(2.5)
