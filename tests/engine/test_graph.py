"""Variables, placeholders, blocks, cloning and evaluation."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import cntkpy as C
from cntkpy._core import executor


def test_applying_a_layer_infers_its_weights():
    layer = C.layers.Dense(600)
    assert layer.W.shape == (C.InferredDimension, 600)
    assert layer(C.input_variable((10, 20))).shape == (600,)
    assert layer.W.shape == (10, 20, 600)


def test_a_free_size_follows_the_data():
    x = C.input_variable((C.FreeDimension, 2))
    y = C.times(x, np.ones((2, 3))) + 1
    assert y.shape == (C.FreeDimension, 3)
    assert [y.eval(np.ones((1, size, 2))).shape for size in (4, 7, 4)] == [(1, 4, 3), (1, 7, 3), (1, 4, 3)]


@pytest.mark.parametrize(("method", "value", "parameters"), [("share", 10, 1), ("clone", 2, 1), ("freeze", 2, 0)])
def test_clone_methods(method, value, parameters):
    layer = C.layers.Dense(1, init=1, bias=False)
    copy = layer(C.input_variable(1)).clone(method)
    layer.W.value = [[5]]
    assert (copy.eval([[2]]).item(), len(copy.parameters)) == (value, parameters)


def test_a_clone_can_cut_a_graph_in_the_middle():
    hidden = C.relu(C.input_variable(2), name="hidden")
    whole = hidden * 3
    tail = whole.clone("share", {whole.hidden: C.input_variable(2)})
    assert tail.eval([[-1, 1]]).tolist() == [[-3, 3]]


def test_a_block_hides_its_inside():
    x = C.input_variable(2)
    model = C.layers.Dense(3, name="layer")(x)
    block = model.find_by_name("layer")
    assert (block.is_block, block.op_name, block.block_arguments_mapping[0][1]) == (True, "Dense", x)
    assert block.block_root.root_function.op_name == "Plus"
    assert [variable.name for variable in block.inputs] == ["W", "b", ""]


def test_changed_parameters_reach_a_compiled_plan():
    x, w = C.input_variable(1), C.parameter((1, 1), init=1)
    model, data = C.times(x, 2 * w), np.ones((1, 1), np.float32)
    assert model.eval(data).item() == model.eval(data).item() == 2
    w.value = [[3]]
    assert model.eval(data).item() == 6
    C.Trainer(model, model, C.sgd([w], 1)).train_minibatch(data)
    assert model.eval(data).item() == 2


def test_results_are_not_overwritten_by_later_calls():
    model = C.input_variable(1) + 1
    results = [model.eval(np.full((1, 1), value, np.float32)) for value in range(3)]
    assert np.ravel(results).tolist() == [1, 2, 3]


@pytest.mark.parametrize("offset", [1, 3, -1, -2])
def test_a_loop_against_plain_python(offset):
    random = np.random.default_rng(0)
    x, start, state = C.sequence.input_variable(2, np.float64), C.input_variable(2, np.float64), C.placeholder()
    model = C.tanh(x + 0.5 * C.sequence.delay(state, start, offset))
    model.replace_placeholders({state: model})
    sequences, starts = [random.normal(size=(n, 2)) for n in (2, 7, 0, 1, 7, 4)], random.normal(size=(6, 2))
    for sequence, initial, found in zip(sequences, starts, model.eval({x: sequences, start: starts}), strict=True):
        expected = np.zeros_like(sequence)
        for t in range(len(sequence))[:: np.sign(offset)]:
            expected[t] = np.tanh(
                sequence[t] + 0.5 * (expected[t - offset] if 0 <= t - offset < len(sequence) else initial)
            )
        assert_allclose(found, expected)


@pytest.mark.parametrize("offset", [1, 3])
def test_a_sequence_in_pieces_equals_it_whole(offset):
    x, state = C.sequence.input_variable(()), C.placeholder()
    model = x + 2 * C.sequence.past_value(state, 1, offset)
    model.replace_placeholders({state: model})
    data = np.arange(8.0)
    [whole] = model.eval([data])
    pieces = [model.eval(([data[:1], data[a:b]], [True, a == 0]))[1] for a, b in ((0, 1), (1, 3), (3, 7), (7, 8))]
    assert_array_equal(np.concatenate(pieces), whole)


def test_an_embeddings_update_touches_only_its_rows():
    x, table = C.input_variable(5, is_sparse=True), C.parameter((5, 2), init=1)
    trainer = C.Trainer(None, C.times(x, table), C.momentum_sgd([table], 1, 0.5))
    trainer.train_minibatch(C.Value.one_hot([1], 5))
    trainer.train_minibatch(C.Value.one_hot([3], 5))
    assert table.value[:, 0].tolist() == [1, 0.5, 1, 0.5, 1]


def test_backward_uses_what_forward_saw():
    x = C.input_variable(1, needs_gradient=True)
    model, data = x * x * x, np.full((1, 1), 2, np.float32)
    state, _ = model.forward({x: data}, keep_for_backward=model.outputs)
    data[:] = 100
    model.eval(data)
    assert model.backward(state, {model.output: [[1]]}, [x])[x].item() == 12


def test_a_deep_graph_needs_no_recursion():
    x = y = C.input_variable(1, needs_gradient=True)
    for _ in range(2500):
        y = C.relu(y)
    copy = y.clone("share")
    assert copy.grad([[3]]).item() == 1
    assert y.arguments == (x,)


def test_a_dropped_model_is_freed_at_once():
    gc.disable()
    try:
        model = C.layers.Dense(3)(C.input_variable(2))
        weights = weakref.ref(model.W)
        model.eval([[1, 2]])
        del model
        assert weights() is None
    finally:
        gc.enable()


def test_shapes_that_do_not_fit_are_named():
    x = C.input_variable(3, name="x")
    with pytest.raises(ValueError, match=r"Plus of Input\('x', \[#\], \[3\]\), Constant.*\(3,\) and \(2,\)"):
        x + np.ones(2)
    with pytest.raises(ValueError, match=r"Times.*\(3,\) must end in \(4,\)"):
        C.times(x, C.parameter((4, 2)))
    with pytest.raises(ValueError, match=r"Slice.*5:6"):
        x[5]
    with pytest.raises(ValueError, match="float32 and float64"):
        x + C.input_variable(3, np.float64)
    with pytest.raises(ValueError, match="no sequence axis"):
        C.sequence.past_value(x)
    with pytest.raises(ValueError, match="at most"):
        C.input_variable((10**7, 10**7))


def test_data_that_does_not_fit_is_named():
    x, y = C.input_variable(3, name="x"), C.input_variable(3, name="y")
    model, rows = x + y, np.ones((2, 3), np.float32)
    model.eval({x: rows, y: rows})
    with pytest.raises(ValueError, match=r"no data for \[Input\('y'"):
        model.eval({x: rows})
    with pytest.raises(ValueError, match=r"'y'.*\(2, 2\) does not end in the sample shape \(3,\)"):
        model.eval({x: rows, y: rows[:, :2]})
    with pytest.raises(ValueError, match="batch of 1, other inputs 2"):
        model.eval({x: rows, y: rows[:1]})
    with pytest.raises(ValueError, match="no samples"):
        model.eval({x: rows[:0], y: rows[:0]})
    with pytest.raises(TypeError, match=r"'y'.*real numbers"):
        model.eval({"x": rows, "y": [["a", "b", "c"]]})
    a, b = C.sequence.input_variable(()), C.sequence.input_variable(())
    with pytest.raises((ValueError, RuntimeError), match="lengths"):
        (a + b).eval({a: [[1], [1, 2]], b: [[1, 2], [1]]})
    with pytest.raises(ValueError, match="continuing"):
        C.sequence.past_value(a).eval(([[1]], [False]))


@pytest.mark.parametrize(("part", "value"), [("indices", 3), ("indices", -1), ("indptr", 9), ("indptr", -1)])
def test_a_bad_sparse_index_changes_nothing(part, value):
    x, table = C.input_variable(3, is_sparse=True, name="x"), C.parameter((3, 2))
    trainer = C.Trainer(None, C.times(x, table), C.sgd([table], 1))
    data = sp.csr_matrix(np.eye(3, dtype=np.float32))
    getattr(data, part)[1] = value
    with pytest.raises(ValueError, match=r"'x'.*sparse index or offset .* is out of range"):
        trainer.train_minibatch(data)
    assert not table.value.any()


def test_loops_that_cannot_run():
    x, state = C.sequence.input_variable(1), C.placeholder()
    with pytest.raises(ValueError, match="depends on itself"):
        (total := x + state).replace_placeholders({state: total})
    both = x + C.sequence.past_value(state) + C.sequence.future_value(state)
    with pytest.raises(ValueError, match="both past_value and future_value"):
        both.replace_placeholders({state: both}).eval([[[1]]])
    ahead = x + C.sequence.last(x + C.sequence.past_value(state))
    with pytest.raises(ValueError, match="whole sequence"):
        ahead.replace_placeholders({state: ahead}).eval([[[1]]])
    with pytest.raises(ValueError, match="placeholders"):
        (x + state).eval([[[1]]])


def test_an_initial_array_keeps_its_shape():
    array = np.arange(6).reshape(3, 2)
    assert C.Parameter((2, 3), array).value.tolist() == C.Constant(array, 4).value.tolist() == array.tolist()


def test_large_results_share_memory_only_with_those_that_are_gone():
    x = C.input_variable(50_000)
    function, ones = x + 1, np.ones((2, 50_000), np.float32)
    address = function.eval(ones).ctypes.data
    kept = [function.eval(number * ones)[1, ::2] for number in range(20)]
    assert kept[0].ctypes.data == address + ones[0].nbytes
    assert [(part.min(), part.max()) for part in kept] == [(number + 1,) * 2 for number in range(20)]


def test_an_embedding_is_multiplied_ahead_of_time_only_without_gradients():
    x = C.sequence.input_variable(11, is_sparse=True)
    model = C.layers.Recurrence(C.layers.LSTM(2))(C.layers.Embedding(3)(x))
    words, widths = C.Value.one_hot([[1, 5]], 11), []

    def note(instructions, _):
        tables = [item.operands[2] for item in instructions if getattr(item, "kernel", "") == "sparse_product"]
        widths.append(max(table.shape[1] for table in tables))

    executor.set_timing_listener(note)
    try:
        model.eval({x: words})
        model.grad({x: words}, model.parameters)
    finally:
        executor.set_timing_listener(None)
    assert widths == [8, 3]
