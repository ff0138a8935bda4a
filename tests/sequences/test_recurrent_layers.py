import numpy as np
import pytest
import scipy.sparse as sp
from expansions import expanded
from gradient_check import check_gradients
from record_sequences import decoder, normal
from scipy.special import expit

import cntkpy as C
from cntkpy.ops.sequence.attention import attention_blend, attention_weights

GATES = {"lstm": 4, "gru": 3, "rnnTanh": 1, "rnnReLU": 1}


def variable(size, axis="steps"):
    return C.sequence.input_variable(size, np.float64, needs_gradient=True, sequence_axis=C.Axis(axis))


def doubles(lengths, size, seed=0):
    return [x.astype(float) for x in normal(lengths, size, seed)]


def cudnn_layer(kind, steps, W, R, bW, bR):
    h = c = np.zeros(R.shape[1])
    for x in steps:
        given, kept = (np.split(levels, GATES[kind]) for levels in (W @ x + bW, R @ h + bR))
        total = np.add(given, kept)
        if kind == "lstm":
            c = expit(total[1]) * c + expit(total[0]) * np.tanh(total[2])
            h = expit(total[3]) * np.tanh(c)
        elif kind == "gru":
            h = (1 - expit(total[1])) * np.tanh(given[2] + expit(total[0]) * kept[2]) + expit(total[1]) * h
        else:
            h = np.tanh(total[0]) if kind == "rnnTanh" else np.maximum(total[0], 0)
        yield h


def cudnn_stack(kind, x, weights, hidden, layers, directions):
    gates, flat = GATES[kind] * hidden, weights.ravel()
    biases = iter(flat[-2 * gates * layers * directions :].reshape(-1, 2, gates))
    for _ in range(layers):
        halves = []
        for way in (1, -1)[:directions]:
            W, R, flat = np.split(flat, np.cumsum([gates * x.shape[1], gates * hidden]))
            steps = cudnn_layer(kind, x[::way], W.reshape(gates, -1), R.reshape(gates, -1), *next(biases))
            halves.append(np.array(list(steps))[::way])
        x = np.hstack(halves)
    return x


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize(("layers", "directions"), [(1, 1), (2, 2)])
def test_stacks_have_cudnns_layout(kind, layers, directions):
    x, weights = variable(3), C.parameter((C.InferredDimension, 4), C.uniform(0.7), np.float64)
    stack, data = C.optimized_rnnstack(x, weights, 4, layers, directions == 2, kind), doubles([3, 1, 5], 3)
    sparse = stack.clone("share", {x: C.sequence.input_variable(3, np.float64, is_sparse=True)})
    for steps, *found in zip(data, stack.eval(data), sparse.eval([sp.csr_matrix(x) for x in data]), strict=True):
        np.testing.assert_allclose(found, [cudnn_stack(kind, steps, weights.value, 4, layers, directions)] * 2)
    check_gradients(stack, {x: data})


@pytest.mark.parametrize("kind", ["lstm", "rnnTanh"])
def test_stacks_convert_to_layers(kind):
    x, weights, data = (
        variable(8),
        C.parameter((C.InferredDimension, 4), C.uniform(0.7), np.float64),
        doubles([3, 5], 8),
    )
    model = C.optimized_rnnstack(C.optimized_rnnstack(x, weights, 4, 2, True, kind), weights, 4, 2, True, kind)
    converted = C.misc.convert_optimized_rnnstack(model)
    assert len(converted.parameters) == 12
    np.testing.assert_allclose(np.concatenate(converted.eval(data)), np.concatenate(model.eval(data)))


def test_a_stack_counts_its_weights():
    weights = C.parameter((C.InferredDimension, 7))
    C.optimized_rnnstack(C.sequence.input_variable(3), weights, 4, 2, True, "gru")
    assert weights.shape == (138, 4)
    with pytest.raises(ValueError, match="has 144 weights, not 552"):
        C.optimized_rnnstack(C.sequence.input_variable(3), weights, 4, 1)


@pytest.mark.parametrize("query_axis", ["target", "source", None])
def test_attention_equals_its_expansion(query_axis):
    keys, values, v = variable(19, "source"), variable(35, "source"), C.parameter((19, 1), C.normal(1), np.float64)
    query = variable(19, query_axis) if query_axis else C.input_variable(19, np.float64, needs_gradient=True)
    lengths = {"source": [4, 70, 1], "target": [2, 0, 3], None: [3]}
    data = {keys: doubles(lengths["source"], 19), values: doubles(lengths["source"], 35, 1)}
    data[query] = doubles(lengths[query_axis], 19, 2)[slice(None) if query_axis else 0]
    weights = attention_weights(v, query, keys)
    blended = attention_blend(values, weights)
    for function in (weights, blended):
        found, expected = function.eval(data), expanded(function._call).eval(data)
        np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected), atol=1e-12)
        check_gradients(function, data)


def test_an_attending_decoder_has_one_plan_unless_its_weights_are_asked_for():
    source, target = variable(2, "source"), variable(4, "target")
    with C.default_options(dtype=np.float64):
        model = decoder(C, C.layers.AttentionModel(5))(target, source)
    for longest in (3, 9, 40):
        data = {source: doubles([longest, 2], 2), target: doubles([2, 5], 4)}
        expected = model.eval(data)
    assert [len(runner.variants) for runner in model._evaluation.runners.values()] == [1]
    weights = model.attention_weights.output
    both = model.eval(data, [model.output, weights])
    assert [part.shape for part in both[weights]] == [(2, 40, 1), (5, 40, 1)]
    np.testing.assert_allclose(both[model.output][1], expected[1])
    check_gradients(model, data)


def test_unfolding_has_gradients_up_to_its_end():
    start, like = C.input_variable(2, np.float64, needs_gradient=True), variable(1)
    unfold = C.layers.UnfoldFrom(lambda s: (C.sin(s), 1.5 * s), lambda output: C.less(output[0], 0), 2)
    data = {start: np.array([[1.0, 2], [0.1, 3]]), like: doubles([4, 2], 1)}
    function = unfold(start, like)
    assert [len(steps) for steps in function.eval(data)] == [4, 4]
    check_gradients(function, data)


def test_a_condition_and_its_plan_draw_the_same_numbers():
    x = C.sequence.input_variable(1, needs_gradient=True)
    dropped = C.dropout(x, 0.5)
    kept, seen = C.sequence.gather(dropped, C.greater(dropped, 0)), set()
    for _ in range(4):
        [steps] = kept.forward({x: np.ones((1, 200, 1))}, keep_for_backward=kept.outputs)[1][kept.output]
        assert (steps == 2).all()
        seen.add(len(steps))
    assert len(seen) > 1


def test_a_trainer_counts_the_samples_of_a_derived_axis():
    x, w = C.sequence.input_variable(1), C.parameter(1)
    trainer = C.Trainer(None, C.squared_error(C.sequence.gather(x, C.greater(x, 0)), w), C.sgd([w], 0.5))
    trainer.train_minibatch({x: [[[1], [-5], [3]], [[-1]]]})
    assert (trainer.previous_minibatch_sample_count, w.value.tolist()) == (2, [2])
    assert trainer.train_minibatch({x: [[[-1]]]})
    assert w.value.tolist() == [2]


def test_the_old_name_of_a_step_warns():
    with pytest.deprecated_call():
        assert C.layers.RNNUnit(3).H.shape == (3, 3)


def test_a_recurrence_needs_a_sequence():
    with pytest.raises(ValueError, match="no sequence feeds this recurrence"):
        C.layers.Fold(C.layers.GRU(4))(C.input_variable(3)).eval(np.ones((2, 3)))
