import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from gradient_check import check_gradients

import cntkpy as C
from cntkpy._graph.user_function import deserialized

UserFunction = C.functions.UserFunction
RANDOM = np.random.default_rng(5)
SEQUENCES = [RANDOM.normal(size=(length, 3)) for length in (2, 4, 1, 3)]


def each(function, *arguments):
    return [function(*items) for items in zip(*arguments, strict=True)]


class Like(UserFunction):
    results = 1

    def infer_outputs(self):
        x = self.inputs[0]
        return [C.output_variable(x.shape, x.dtype, x.dynamic_axes) for _ in range(self.results)]


class Tanh(Like):
    def __init__(self, x, name=""):
        super().__init__([x], name=name)

    def forward(self, x, device=None, outputs_to_retain=None):
        y = each(np.tanh, x)
        return y, y

    def backward(self, y, gradient):
        return each(lambda y, dy: dy * (1 - y * y), y, gradient)

    @staticmethod
    def deserialize(inputs, name, state):
        return Tanh(inputs[0], name)


class Scale(Like):
    def __init__(self, x, factor=1):
        super().__init__([x])
        self.factor = factor

    def forward(self, x, device=None, outputs_to_retain=None):
        return None, x * self.factor


class Cell(Like):
    """Gives h * w + x * g and h - x, where w has no dynamic axis and g a value for each sequence."""

    results = 2

    def forward(self, arguments, outputs, device=None, outputs_to_retain=None):
        x, h, w, g = arguments
        outputs[self.outputs[0]] = each(lambda x, h, g: h * w + x * g, x, h, g)
        outputs[self.outputs[1]] = each(np.subtract, h, x)
        return arguments

    def backward(self, state, gradients, variables):
        (x, h, w, g), (first, second) = state, (gradients[output] for output in self.outputs)
        found = [
            each(lambda a, b, g: a * g - b, first, second, g),
            each(lambda a, b: a * w + b, first, second),
            sum(each(lambda a, h: (a * h).sum(0), first, h)),
            np.array(each(lambda a, x: (a * x).sum(0), first, x)),
        ]
        variables.update({x: gradient for x, gradient in zip(self.inputs, found, strict=True) if x in variables})


def sequence_input():
    return C.sequence.input_variable(3, np.float64, needs_gradient=True)


def test_gradients_with_and_without_sequences():
    x, s = C.input_variable(3, np.float64, needs_gradient=True), sequence_input()
    check_gradients(C.user_function(Tanh(x * x)), {x: SEQUENCES[1]})
    check_gradients(C.user_function(Tanh(s * s)), {s: SEQUENCES})


@pytest.mark.parametrize("is_recurrent", [False, True])
@pytest.mark.parametrize("delay", [C.sequence.past_value, C.sequence.future_value])
def test_several_inputs_and_outputs(delay, is_recurrent):
    x, g = sequence_input(), C.input_variable(3, np.float64, needs_gradient=True)
    w, data = C.parameter(init=np.array([0.5, -0.3, 0.8])), {x: SEQUENCES, g: SEQUENCES[1]}

    def network(cell):
        state = C.placeholder((3,), x.dynamic_axes) if is_recurrent else x
        first, second = cell(x, delay(state), w, g)
        result = C.combine(C.tanh(first), second)
        if is_recurrent:
            result.replace_placeholders({state: result.outputs[0]})
        return result.outputs[0] * result.outputs[1]

    own, builtin = network(lambda *xs: Cell(xs).outputs), network(lambda x, h, w, g: (h * w + x * g, h - x))
    np.testing.assert_allclose(np.concatenate(own.eval(data)), np.concatenate(builtin.eval(data)))
    check_gradients(own, data)


def test_forward_runs_once_and_states_do_not_mix():
    x = C.input_variable(1, needs_gradient=True)
    f = C.user_function(Tanh(x))
    states = [f.forward({x: [[value]]}, keep_for_backward=f.outputs)[0] for value in (0, 1)]
    found = [f.backward(state, {f: [[1]]}, [x])[x].item() for state in (*states, *states)]
    assert found == pytest.approx([1, 1 - np.tanh(1) ** 2] * 2)


def test_training_matches_the_builtin_operation():
    def losses(activation):
        x, dense = C.input_variable(3), C.layers.Dense(2, init=0.3)
        loss = C.squared_error(activation(dense(x)), C.constant([0.5, -0.5]))
        trainer = C.Trainer(None, loss, C.sgd(loss.parameters, 0.1))
        data = {x: SEQUENCES[1].astype(np.float32)}
        return [trainer.train_minibatch(data) and trainer.previous_minibatch_loss_average for _ in range(4)]

    assert losses(lambda x: C.user_function(Tanh(x))) == pytest.approx(losses(C.tanh), rel=1e-5)


class Positive(UserFunction):
    """The positive elements of a vector, or the steps of each sequence that start with one."""

    def infer_outputs(self):
        [x] = self.inputs
        if x.dynamic_axes[1:]:
            return [C.output_variable(x.shape, x.dtype, [x.dynamic_axes[0], C.Axis("kept")])]
        return [C.output_variable(C.FreeDimension, x.dtype, x.dynamic_axes)]

    def forward(self, x, device=None, outputs_to_retain=None):
        self.calls = getattr(self, "calls", 0) + 1
        return x, each(lambda item: item[item.reshape(len(item), -1)[:, 0] > 0], x)

    def backward(self, x, gradient):
        found = each(np.zeros_like, x)
        for item, dx, dy in zip(x, found, gradient, strict=True):
            dx[item.reshape(len(item), -1)[:, 0] > 0] = dy
        return found


def test_sizes_that_depend_on_the_data():
    x = C.input_variable(3, needs_gradient=True)
    positive = Positive([x * 2])
    f = C.square(positive)
    assert f.shape == (C.FreeDimension,)
    for data, expected in [([1, -1, 2], [4, 16]), ([-1, 3, -1], [36]), ([3, -1, 1], [36, 4])]:
        assert f.eval([data]).tolist() == [expected]
    assert positive.calls == 3
    assert f.grad({x: [[1, -1, 2]]}).tolist() == [[8, 0, 16]]


def test_sequence_lengths_that_depend_on_the_data():
    x = C.sequence.input_variable(1, needs_gradient=True)
    f = C.sequence.last(C.square(Positive([x])))
    data = [[[1], [2], [-3]], [[-1], [5]]]
    assert f.eval(data).tolist() == [[4], [25]]
    assert [item.tolist() for item in f.grad({x: data})] == [[[0], [4], [0]], [[0], [10]]]


def test_clones_and_pickles_keep_settings():
    x = C.input_variable(2)
    layer = C.Function(lambda x: C.user_function(Scale(x, 3)))
    f = layer(layer(x))
    for duplicate in (f, f.clone("clone"), copy.deepcopy(f), pickle.loads(pickle.dumps(f))):
        assert duplicate.eval([[1, 2]]).tolist() == [[9, 18]]
    assert pickle.loads(pickle.dumps(Scale(x, 4))).eval([[1, 2]]).tolist() == [[4, 8]]


def test_sparse_data_and_values():
    seen = []

    class Watch(Like):
        def forward(self, x, device=None, outputs_to_retain=None):
            seen.append(x)
            return None, x

    x = C.input_variable(3, is_sparse=True)
    for as_numpy in (True, False):
        assert Watch([x], as_numpy).eval({x: sp.csr_matrix([[0, 2, 0]])}).tolist() == [[0, 2, 0]]
    assert sp.issparse(seen[0]) and isinstance(seen[1], C.Value) and seen[1].is_sparse


def test_errors_reach_the_caller():
    class Returns(Like):
        def forward(self, x, device=None, outputs_to_retain=None):
            return None, self.attributes["make"](x)

    x = C.input_variable(2, needs_gradient=True)
    for make, kind, message in [
        (lambda x: 1 // 0, ZeroDivisionError, "by zero"),
        (lambda x: x[:, :1], ValueError, r"output 0 of .*Returns: shape \(2, 1\)"),
        (lambda x: x[:1], ValueError, "1 samples"),
        (lambda x: None, ValueError, "not given a value"),
    ]:
        with pytest.raises(kind, match=message):
            Returns([x], attributes={"make": make}).eval(np.ones((2, 2)))
    with pytest.raises(NotImplementedError, match="Scale needs a backward"):
        C.user_function(Scale(x)).grad({x: [[1, 2]]})


def test_a_record_names_a_class_and_imports_nothing():
    x = C.input_variable(1)
    record = C.user_function(Tanh(x)).root_function.serialize()
    assert deserialized([x], "again", record).eval([[0]]).tolist() == [[0]]
    foreign = {**record, "module": "not_imported", "op_name": "tests.foreign"}
    with pytest.raises(ValueError, match="import that module first"):
        deserialized([x], "", foreign)
    C.Function.register_udf_deserialize_callback("tests.foreign", lambda inputs, name, state: Scale(inputs[0], 2))
    assert deserialized([x], "", foreign).eval([[4]]).tolist() == [[8]]
