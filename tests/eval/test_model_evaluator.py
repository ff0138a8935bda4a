import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import cntkpy as C
from cntkpy.eval import ModelEvaluator, SparseBuffer

both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])

PEEPHOLE_LSTM = """
    Cell(x, width) = [
        Wx = Parameter(4, 0)
        bias = Parameter(4, 1, init=fixedValue, value=0)
        Wh = Parameter(4, 0, init="uniform", initValueScale=1)
        pi = Parameter(1); pf = Parameter(1); po = Parameter(1)
        before = PastValue(width, h)
        kept = PastValue(1, c, timeStep=1)
        z = Plus(Plus(Times(wx, x), bias), Times(WH, before))
        admit = Sigmoid(Plus(RowSlice(0, 1, z), DiagTimes(pi, kept)))
        keep = Sigmoid(Plus(RowSlice(2, 1, z), DiagTimes(pf, kept)))
        c = Plus(ElementTimes(keep, kept), ElementTimes(admit, Tanh(RowSlice(1, 1, z))))
        show = Sigmoid(Plus(RowSlice(3, 1, z), DiagTimes(po, c)))
        P = Parameter(width, 1)
        h = Times(P, ElementTimes(show, Tanh(c)))
    ]
    x = Input(4)
    y = Cell(x, 4)
    FeatureNodes = (x)
    outputNodes = (y)
"""


def served(script, dtype=np.float32):
    """Started on its first output."""
    config = f"deviceId = -1\ntraceLevel = 1\nrun = NDLNetworkBuilder\nNDLNetworkBuilder = [\n{script}\n]"
    evaluator = ModelEvaluator.from_config(config, dtype)
    evaluator.start([evaluator.output_schema[0].name])
    return evaluator


def started(model, *outputs):
    evaluator = ModelEvaluator(model)
    evaluator.start(outputs)
    return evaluator


def values(evaluator, *inputs, **options):
    return [result.tolist() for result in evaluator.forward_pass(inputs, **options)]


def floats(*numbers):
    return np.array(numbers, np.float32)


@both_precisions
def test_constants_need_no_inputs(dtype):
    evaluator = served('a = Constant(1); b = Constant(2); c = Plus(a, b, tag="output"); FeatureNodes = (a)', dtype)
    assert evaluator.input_schema == []
    for _ in range(2):
        assert values(evaluator, outputs=evaluator.output_schema.create_buffers([1])) == [[3]]


def test_only_the_chosen_outputs_and_their_inputs_count():
    evaluator = served("""
        x = Input(1); unused = Input(1); other = Input(2)
        triple = Times(Constant(3), x, tag=output)
        fivefold = Times(Constant(5), x, tag=output)
        elsewhere = Negate(other)
        FeatureNodes = (x, unused)""")
    assert (evaluator.input_schema.names, evaluator.output_schema.names) == (["x"], ["triple"])
    with pytest.raises(ValueError, match=r"expected 1 output buffers, for \['triple'\]; got 0"):
        evaluator.forward_pass([[2]], [])
    assert values(evaluator, [2], outputs=evaluator.output_schema.create_buffers([1])) == [[6]]
    evaluator.start(["Elsewhere", "FIVEFOLD", "x", "fivefold"])
    assert evaluator.input_schema.names == ["x", "other"]
    for _ in range(2):
        assert values(evaluator, [2], [3, 4]) == [[-3, -4], [10], [2], [10]]
    evaluator.start()
    assert values(evaluator, [1]) == [[3], [5]]


@both_precisions
def test_dense_input_into_the_callers_memory(dtype):
    evaluator = served("x = Input(4, tag=feature); y = Times(Constant(2, rows=1, cols=4), x, tag=output)", dtype)
    assert evaluator.input_schema == [("x", dtype, False, 4, (4,))]
    assert evaluator.output_schema == [("y", dtype, False, 1, (1,))]
    for _ in range(2):
        memory = np.full(5, -1, dtype)
        [result] = evaluator.forward_pass([np.array([1, 2, 3, 4], dtype)], [memory[1:4]])
        assert (result.tolist(), memory.tolist()) == ([20], [-1, 20, -1, -1, -1])
        assert np.shares_memory(result, memory)
        with pytest.raises(ValueError, match="expected 1 input buffers"):
            evaluator.forward_pass([], [memory])
        with pytest.raises(ValueError, match="input 'x': its 3 elements are not a multiple of the 4"):
            evaluator.forward_pass([np.array([1, 2, 3], dtype)], [memory])


@pytest.fixture
def sparse_sum():
    """It has run before, so each case meets the quick path first."""
    evaluator = served("x = SparseInput(3, tag=feature); y = Times(Constant(2, rows=1, cols=3), x, tag=output)")
    for steps in (1, 3):
        evaluator.forward_pass([np.ones(3 * steps)])
    return evaluator


def compressed(offsets, indices=(0, 2, 2, 1, 2), numbers=(1, 2, 3, 5, 6)):
    return SparseBuffer(floats(*numbers), np.array(indices, np.int32), np.array(offsets, np.int32))


def test_sparse_input_in_every_form(sparse_sum):
    assert sparse_sum.input_schema[0].is_sparse
    dense = floats([1, 0, 2], [0, 0, 0], [0, 5, 9])
    forms = [sp.csr_matrix, sp.csr_array, sp.csc_array, sp.coo_matrix, lambda x: sp.csr_array(x.astype(int)), np.ravel]
    plain = SparseBuffer([1, 2, 3, 5, 6], [0, 2, 2, 1, 2], [0, 2, 2, 5])
    for data in [compressed([0, 2, 2, 5]), plain, *(form(dense) for form in forms)]:
        memory = np.empty(3, np.float32)
        assert values(sparse_sum, data, outputs=[memory]) == [memory.tolist()] == [[6, 0, 28]]
    assert values(sparse_sum, SparseBuffer([], [], [0, 0])) == values(sparse_sum, compressed([0, 0], [], [])) == [[0]]
    assert values(started(C.input_variable(3) + 0), plain) == [dense.ravel().tolist()]
    assert values(started(C.input_variable((2, 2), is_sparse=True) + 0), SparseBuffer([7], [2], [0, 1])) == [
        [0, 0, 7, 0]
    ]
    with pytest.raises(ValueError, match="output 'y': the buffer has room for 1 elements, not 3"):
        sparse_sum.forward_pass([compressed([0, 2, 2, 5])], sparse_sum.output_schema.create_buffers([1]))


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (compressed([]), "an offset for each step and one more; it has 0"),
        (compressed([0]), "an offset for each step and one more; it has 1"),
        (compressed([1, 0]), "must start with 0"),
        (compressed([0, 2, 2, 4]), "must end with the number of indices, 5, not 4"),
        (compressed([0, 4, 2, 5]), "must ascend, but 2 follows 4"),
        (compressed([0, 9, 9, 5]), "must ascend"),
        (compressed([0, 2, 2, 5], indices=(0, 2, 3, 1, 2)), "sparse index.* 3 is"),
        (compressed([0, 2, 2, 5], indices=(0, 2, -1, 1, 2)), "sparse index.* -1 is"),
        (SparseBuffer([1], [2**32], [0, 1]), "index 4294967296 is not within"),
        (compressed([0, 2, 2, 5], numbers=(1, 2)), "2 values for 5 indices"),
        (SparseBuffer([1], [0.5], [0, 1]), "indices must be a flat list of integers"),
        (sp.csr_array(np.ones((3, 2), np.float32)), "a row of 3 for each sample"),
    ],
)
def test_bad_sparse_input_is_refused(sparse_sum, data, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        sparse_sum.forward_pass([data])
    assert values(sparse_sum, compressed([0, 2, 2, 5])) == [[6, 0, 28]]


@both_precisions
def test_a_recurrent_network_gives_the_originals_digits(dtype):
    for _ in range(2):
        evaluator, frame = served(PEEPHOLE_LSTM, dtype), np.arange(4, dtype=dtype)
        assert evaluator.output_schema.names == ["y.h"]
        outputs = evaluator.output_schema.create_buffers([1])
        resets = [{}, {}, {"reset": True}, {"reset": False}, {"reset": False}]
        digits = [(evaluator.forward_pass([frame], outputs, **x)[0] * 100000).astype(int).tolist() for x in resets]
        assert digits == [[50, 10, 54, 55]] * 3 + [[13, 2, 14, 14], [-4, 0, -4, -4]]


@settings(max_examples=25)
@given(st.integers(1, 6), st.lists(st.integers(1, 5), min_size=1, max_size=12))
def test_pieces_equal_the_whole_for_any_time_step(delay, lengths):
    evaluator = served(f"""
        x = Input(2, tag=feature)
        total = Plus(x, PastValue(2, total, timeStep={delay}, defaultHiddenActivity=1))
        y = Minus(total, Delay(2, x, delayTime=3, defaultHiddenActivity=0), tag=output)""")
    x = np.arange(2 * sum(lengths), dtype=np.float32).reshape(-1, 2)
    total = np.ones((delay + len(x), 2))
    for step, row in enumerate(x):
        total[delay + step] = row + total[step]
    expected = (total[delay:] - np.vstack([np.zeros((3, 2)), x])[: len(x)]).ravel().tolist()
    pieces = np.split(x, np.cumsum(lengths)[:-1])
    assert values(evaluator, x) == [expected]
    assert [y for i, piece in enumerate(pieces) for y in values(evaluator, piece, reset=not i)[0]] == expected


def test_python_layers_stream_and_see_new_weights():
    x = C.sequence.input_variable(3)
    model = C.layers.Sequential([C.layers.Recurrence(C.layers.LSTM(5)), C.layers.Dense(2)])(x)
    evaluator, data = started(model), np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
    for _ in range(2):
        streamed = [evaluator.forward_pass([frame], reset=not step)[0] for step, frame in enumerate(data)]
        np.testing.assert_allclose(streamed, model.eval([data])[0], atol=1e-6)
        for parameter in model.parameters:
            parameter.value = parameter.value * 2


def test_the_future_is_not_carried():
    evaluator = served("x = Input(1, tag=feature); y = FutureValue(1, x, defaultHiddenActivity=9, tag=output)")
    assert values(evaluator, [1, 2], reset=False) + values(evaluator, [3, 4], reset=False) == [[2, 9], [4, 9]]


def running_sum():
    x, previous = C.sequence.input_variable(1, name="x"), C.placeholder()
    total = C.plus(x, C.sequence.past_value(previous), name="total")
    return total.replace_placeholders({previous: total})


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("inputs", "outputs", "complaint"),
    [
        ([floats()], None, "the buffer is empty"),
        (floats(1), None, "must be a list"),
        ([["one"]], None, "expected real numbers"),
        ([np.ones((2, 2), np.float32)], None, "neither flat nor"),
        ([floats(1, 2)], [floats(0), floats(0)], "room for 1 elements, not 2"),
        ([floats(1)], [floats(0), floats()], "room for 0 elements, not 1"),
        ([floats(1)], [np.zeros(1), floats(0)], "must be a float32 array, not float64"),
        ([floats(1)], [[0], floats(0)], "must be a float32 array"),
        ([floats(1)], [read_only(floats(0)), floats(0)], "contiguous and writable"),
        ([floats(1, 2)], [floats(0, 0, 0)[::2], floats(0)], "contiguous and writable"),
        ([floats(1)], [floats(0)] * 2, "share memory"),
    ],
)
def test_a_refused_call_changes_no_state(inputs, outputs, complaint):
    total = running_sum()
    evaluator = started(C.combine([total, C.epoch_accumulator(total.arguments[0])]))
    for length in (2, 1):
        evaluator.forward_pass([np.ones(length)])
        evaluator.forward_pass([np.ones(length)], reset=False)
    for reset in (True, False):
        with pytest.raises((TypeError, ValueError), match=complaint):
            evaluator.forward_pass(inputs, outputs, reset)
    assert values(evaluator, [8], reset=False) == [[10], [2]]


def test_the_order_of_calls():
    evaluator = ModelEvaluator(running_sum())
    with pytest.raises(RuntimeError, match="call start"):
        evaluator.forward_pass([[1]])
    for _ in range(2):
        evaluator.start()
        with pytest.raises(RuntimeError, match="there has been none"):
            evaluator.forward_pass([floats(1)], reset=False)
        assert values(evaluator, floats(1)) + values(evaluator, floats(1), reset=False) == [[1], [2]]
    with pytest.raises(ValueError, match=r"no node is named 'totl'; similar names are \['total'"):
        evaluator.start(["totl"])
    assert values(evaluator, [1], reset=False) == [[3]]


def test_outputs_that_cannot_be_chosen():
    config = "run = NDLNetworkBuilder; NDLNetworkBuilder = [ x = SparseInput(2, tag=feature) ]"
    evaluator = ModelEvaluator.from_config(config)
    with pytest.raises(ValueError, match="no output nodes"):
        evaluator.start()
    with pytest.raises(ValueError, match="is sparse"):
        evaluator.start(["x"])
    with pytest.raises(ValueError, match="a length for each"):
        evaluator.output_schema.create_buffers([1])
    x = C.input_variable(1)
    with pytest.raises(ValueError, match="2 nodes are named 'same'"):
        started(C.relu(x, "same") + C.tanh(x, "same"), "same")


def test_lengths_must_agree_along_each_axis():
    a, b = (C.sequence.input_variable(1, name=name) for name in "ab")
    other, once = C.sequence.input_variable(1, sequence_axis=C.Axis("other")), C.input_variable(1, name="once")
    evaluator = started(C.combine([a + b + once, C.sequence.last(other)]))
    for _ in range(2):
        assert values(evaluator, [1, 2], [3, 4], [10], [5, 6, 7]) == [[14, 16], [7]]
    with pytest.raises(ValueError, match="'a' and 'b' share an axis, but have 2 and 1 samples"):
        values(evaluator, [1, 2], [3], [10], [5])
    with pytest.raises(ValueError, match="'once' takes one sample"):
        values(evaluator, [1, 2], [3, 4], [10, 20], [5])


def test_batches_shaped_buffers_and_one_buffer_for_both():
    x = C.input_variable((2, 3))
    evaluator, data = started(x[::-1] + 1), np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    expected = data[:, ::-1] + 1
    for _ in range(2):
        for form in (data, data.reshape(2, 6), data.ravel(), data[None], data.tolist(), np.asfortranarray(data)):
            assert evaluator.forward_pass([form], [np.empty((5, 2, 3), np.float32)])[0].tolist() == expected.tolist()
        assert evaluator.forward_pass([data[0]], [np.empty((2, 3), np.float32)])[0].tolist() == expected[0].tolist()
        both = data.copy()
        assert evaluator.forward_pass([both], [both])[0].tolist() == expected.tolist()
        with pytest.raises(ValueError, match=r"shape \(3, 2\) is neither flat"):
            evaluator.forward_pass([data[0].T.copy()])


def test_free_sizes_come_from_the_shape_of_the_data():
    evaluator = started(C.input_variable((C.FreeDimension, 2)) * 2)
    assert evaluator.input_schema[0].num_elements is None
    for rows in (1, 3, 1):
        assert values(evaluator, np.ones((rows, 2))) == [[2] * 2 * rows]


def test_start_resets_accumulators_and_each_clone_has_its_own():
    evaluator = started(C.epoch_accumulator(C.sequence.input_variable(1), name="average"))
    assert values(evaluator, [1, 2, 3]) + values(evaluator, [10]) == [[2], [4]]
    twin = evaluator.clone()
    assert values(twin, [7]) + values(evaluator, [9]) == [[7], [5]]
    twin.start(["average"])
    assert values(twin, [1]) + values(evaluator, [11]) == [[1], [6]]
    evaluator.start()
    assert values(evaluator, [3]) == [[3]]


def test_clones_share_weights_but_not_state_and_run_in_parallel():
    x = C.sequence.input_variable(8)
    model = C.layers.Recurrence(C.layers.LSTM(32))(x)
    first, barrier = started(model), threading.Barrier(4)
    data = np.random.default_rng(0).normal(size=(4, 300, 8)).astype(np.float32)
    first.forward_pass([data[0]])
    evaluators = [first, *(first.clone() for _ in range(3))]
    model.parameters[0].value = model.parameters[0].value + 0.1

    def stream(evaluator, sequence):
        barrier.wait()
        pieces = np.split(sequence, np.cumsum(np.tile([1, 2, 3], 50))[:-1])
        return np.concatenate([evaluator.forward_pass([x], reset=not i)[0] for i, x in enumerate(pieces)])

    with pytest.raises(RuntimeError, match="there has been none"):
        evaluators[1].forward_pass([data[0]], reset=False)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(stream, evaluators, data))
    np.testing.assert_allclose(results, np.reshape(model.eval(list(data)), (4, -1)), atol=1e-5)


def test_a_clone_carries_on_with_a_length_that_none_has_seen():
    first = started(running_sum())
    first.forward_pass([floats(5)])
    twin = first.clone()
    assert values(twin, floats(1)) + values(twin, floats(1, 1), reset=False) == [[1], [2, 3]]


def test_routes_are_forgotten_past_their_limit(monkeypatch):
    monkeypatch.setattr("cntkpy.eval.program.MOST_ROUTES", 3)
    evaluator = started(running_sum())
    for length in [*range(1, 9)] * 2:
        assert values(evaluator, np.ones(length, np.float32)) == [list(range(1, length + 1))]
        assert len(evaluator._program._routes) <= 3


def test_config_keys():
    script = "run = NDLNetworkBuilder; NDLNetworkBuilder = [ x = Input(1, tag=feature); a = Abs(x); b = Exp(x) ]\n"
    with pytest.warns(UserWarning, match=r"line 2: outputNodeNames: skipping the unknown nodes \['c'\]"):
        evaluator = ModelEvaluator.from_config(script + "outputNodeNames = B:c:a; precision = double")
    assert [layout[:2] for layout in evaluator.output_schema] == [("b", np.float64), ("a", np.float64)]
    with pytest.raises(ValueError, match="neither an NDLNetworkBuilder nor a modelPath"):
        ModelEvaluator.from_config("traceLevel = 1")
    with pytest.raises(ValueError, match="line 1: BrainScriptNetworkBuilder: is not supported"):
        ModelEvaluator.from_config("BrainScriptNetworkBuilder = [ x = 1 ]")


def test_lengths_that_depend_on_the_data():
    x = C.sequence.input_variable(1)
    evaluator = started(C.combine([C.sequence.gather(x, C.greater(x, 0)), C.epoch_accumulator(x)]))
    outputs = evaluator.output_schema.create_buffers([2, 1])
    assert values(evaluator, floats(1, -2, 4), outputs=outputs) == [[1, 4], [1]]
    with pytest.raises(ValueError, match="room for 2 elements, not 3"):
        evaluator.forward_pass([floats(7, 8, 9)], outputs)
    assert values(evaluator, floats(-1, 11, -1), outputs=outputs) == [[11], [2]]


def test_a_user_function_that_fails_or_calls_back_changes_no_state():
    class Picky(C.ops.functions.UserFunction):
        def infer_outputs(self):
            return [C.output_variable((1,), np.float32, self.inputs[0].dynamic_axes)]

        def forward(self, argument, device=None, outputs_to_retain=None):
            if np.max(argument) > 100:
                evaluator.forward_pass([floats(1)])
            return None, argument

    evaluator = started(C.user_function(Picky([running_sum()])))
    for _ in range(2):
        assert values(evaluator, floats(1)) + values(evaluator, floats(2), reset=False) == [[1], [3]]
    with pytest.raises(RuntimeError, match="give each thread a clone"):
        evaluator.forward_pass([floats(500)], reset=False)
    assert values(evaluator, floats(4), reset=False) == [[7]]


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_a_stack_of_recurrences_streams(kind):
    weights = C.parameter((C.InferredDimension, 4), C.uniform(0.5, seed=1))
    model = C.optimized_rnnstack(C.sequence.input_variable(3), weights, 4, 2, recurrent_op=kind)
    evaluator, data = started(model), np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
    pieces = [evaluator.forward_pass([x], reset=not i)[0] for i, x in enumerate(np.split(data, [2, 3, 4, 6]))]
    np.testing.assert_allclose(np.concatenate(pieces), model.eval([data])[0].ravel(), atol=1e-6)


def test_a_saved_ndl_network_is_served_from_its_file(tmp_path):
    path, frames = tmp_path / "lstm.model", np.tile(np.arange(4), 3)
    C.config.network_from_ndl(PEEPHOLE_LSTM).function.save(path)
    configured = f'modelPath = "{path}"'
    evaluators = ModelEvaluator.load(path), *(ModelEvaluator.from_config(configured, x) for x in (None, np.float64))
    for evaluator, dtype in zip(evaluators, (np.float32, np.float32, np.float64), strict=True):
        evaluator.start(["y.h"])
        assert evaluator.input_schema == [("x", dtype, False, 4, (4,))]
        results = evaluator.forward_pass([frames[:4]]) + evaluator.forward_pass([frames[4:]], reset=False)
        assert (np.concatenate(results) * 100000).astype(int).tolist() == [50, 10, 54, 55, 13, 2, 14, 14, -4, 0, -4, -4]
    inner = ModelEvaluator.from_config({"modelPath": path, "outputNodeNames": "y.c"})
    assert inner.output_schema.names == ["y.c"]
