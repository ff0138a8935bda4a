"""Exported models pass ONNX's checker, give our outputs in ONNX Runtime, and give them again once imported."""

import numpy as np
import onnx
import pytest
from onnx_runs import assert_close, check_export, check_return, session

import cntkpy as C
from cntkpy import _ir as ir
from cntkpy import layers as L
from cntkpy._core.scalar_table import SCALAR_OPS
from cntkpy._formats.onnx.writing import graphs, model, scalars
from cntkpy._runtime.executable import Bindings, Executable
from cntkpy.ops import sequence as S

OTHER = C.Axis("other")
LENGTHS = {C.Axis.default_dynamic_axis(): [3, 6, 1, 4], OTHER: [2, 1, 5, 3]}


def weights(*shape):
    return C.parameter(init=np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32))


def whole(x, count):
    return C.clip(C.floor(C.abs(x) * 2), 0, count - 1)


def data_for(function):
    rng = np.random.default_rng(0)

    def samples(x, *leading):
        shape = [7 if size < 0 else size for size in x.shape]
        if x.is_sparse:
            return np.eye(shape[-1], dtype=x.dtype)[rng.integers(shape[-1], size=(*leading, *shape[:-1]))]
        return rng.normal(size=(*leading, *shape)).astype(x.dtype)

    return {
        x: [samples(x, length) for length in LENGTHS[x.dynamic_axes[1]]]
        if x.has_sequence_axis()
        else samples(x, *[4] * x.has_batch_axis())
        for x in function.arguments
    }


# Each is tried on a batch and on sequences of (2, 4, 6).
SAMPLES = {
    "activations": lambda x: C.splice(
        *(f(x) for f in (C.relu, C.elu, C.selu, C.leaky_relu, C.softplus, C.softsign, C.sigmoid, C.tanh, C.round))
    ),
    "guarded": lambda x: C.log(C.relu(x)) + C.sqrt(x) + x / C.floor(x) + C.pow(C.floor(C.abs(x)), -1),
    "logic": lambda x: C.element_select(C.element_xor(x, x - 1), C.clip(x, -0.5, 0.5), C.element_max(x, -x)),
    "views": lambda x: C.transpose(C.reshape(x, (4, 3, 4)), (2, 0, 1))[::2, 1:, ::-1],
    "pad": lambda x: C.pad(C.pad(x, [(1, 0), (0, 2), (1, 1)], constant_value=3), [(0, 0), (2, 1), (0, 3)], 1),
    "depth": lambda x: C.depth_to_space(C.space_to_depth(x, 2) * weights(8, 1, 1), 2),
    "reductions": lambda x: C.splice(
        *(f(x, 1) for f in (C.reduce_sum, C.reduce_mean, C.reduce_max, C.reduce_min, C.reduce_prod, C.argmin))
    ),
    "log sum": lambda x: C.reduce_log_sum_exp(x * 100),
    "over all": lambda x: x - C.reduce_mean(x, C.Axis.all_axes()) + C.reduce_max(x, C.Axis.all_axes()),
    "softmax": lambda x: C.softmax(x) + C.log_softmax(x, 1) + C.hardmax(x),
    "dense": lambda x: L.Sequential([L.Dense(5, C.tanh, init_bias=1), L.Dropout(0.5), L.LayerNormalization()])(x),
    "products": lambda x: C.times(weights(3, 2), C.times_transpose(x, C.reshape(x, (8, 6))), 2),
    "gather": lambda x: C.gather(weights(5, 3), whole(x, 5)),
    "gather own": lambda x: C.gather(x, whole(x[0, 0], 2)),
    "top k": lambda x: C.combine(C.top_k(x, 2, axis=1).outputs),
    "one hot": lambda x: C.one_hot(x * 2, 3, axis=1),
    "look up": lambda x: C.times(C.one_hot(x * 2, 3, sparse_output=True), weights(3, 2)),
    "losses": lambda x: C.combine(
        C.cross_entropy_with_softmax(x, C.hardmax(-x)),
        C.classification_error(x, C.hardmax(x + weights(6)), topN=3),
        C.squared_error(x, weights(2, 4, 6)),
        C.binary_cross_entropy(C.sigmoid(x), C.greater(x, 1)),
    ),
    "cast": lambda x: C.sin(C.cast(x, np.float64)),
    "convolution": lambda x: L.Convolution2D(3, 4, C.relu, pad=True, strides=2, init_bias=1)(x),
    "grouped": lambda x: C.convolution(weights(4, 1, 2, 2), x, groups=2, dilation=(1, 2), auto_padding=[False]),
    "centred": lambda x: L.Convolution2D(1, 3, pad=True, strides=3)(x),
    "transposed": lambda x: L.ConvolutionTranspose2D(3, 3, strides=2, pad=True, output_shape=(8, 12))(x),
    "max pooling": lambda x: L.MaxPooling((3, 2), 2, pad=True)(x),
    "mean pooling": lambda x: C.pooling(x, C.AVG_POOLING, (3, 3), (2, 2), ceil_out_dim=True),
    "padded mean": lambda x: C.pooling(x, C.AVG_POOLING, (3, 3), auto_padding=[True], include_pad=True),
    "global pooling": lambda x: L.GlobalAveragePooling()(x) + L.GlobalMaxPooling()(x),
    "unpooling": lambda x: L.MaxUnpooling((3, 2), 2, pad=True)(L.MaxPooling((3, 2), 2, pad=True)(x) + 1, x),
    "regions": lambda x: C.roipooling(x, np.float32([[1, 0, 4, 2], [0, 1, 9, 3]]), C.MAX_POOLING, (2, 2), 1),
    "batch normalisation": lambda x: C.batch_normalization(
        x, weights(2), weights(2), C.constant([1, 2]), C.constant([3, 4]), True, running_count=C.constant(1)
    ),
    "local response": lambda x: C.local_response_normalization(x, 1, 1, 0.5, 0.75),
}


def delayed_loop(x, delay, start, steps):
    hole = C.placeholder(x.shape, x.dynamic_axes)
    result = C.tanh(x + C.times(delay(hole, start, steps), weights(3, 3)))
    return result.replace_placeholders({hole: result.output})


def attending(x, y, **span):
    attention = L.AttentionModel(4, **span)
    encoded = L.Recurrence(L.GRU(3))(y)
    cell = L.GRU(3)
    return L.Recurrence(lambda h, x: cell(h, C.splice(x, attention(encoded, h))))(x)


def unfolded(x, y):
    step = L.Dense(3, C.tanh, init_bias=0.5)
    until = L.UnfoldFrom(step, lambda h: C.greater(C.reduce_sum(h), 0.5), length_increase=1.5)
    return until(S.last(y), x)


# x and y are sequences of 3 numbers, on different axes.
SEQUENCES = {
    "lstm": lambda x, y: L.Recurrence(L.LSTM(4, use_peepholes=True), initial_state=0.3)(x),
    "projected lstm": lambda x, y: L.Fold(L.LSTM(2, 5, enable_self_stabilization=True))(x),
    "bidirectional": lambda x, y: C.splice(*(L.Recurrence(L.GRU(2), back, 0.2)(x) for back in (False, True))),
    "stacked": lambda x, y: L.For(range(2), lambda: L.Recurrence(L.RNNStep(3), return_full_state=True))(x),
    "own cell": lambda x, y: L.Recurrence(lambda h, x: C.softmax(C.splice(h, x))[1:4] + C.gather(x, C.argmax(h)))(x),
    "running sum": lambda x, y: L.Recurrence(C.plus, go_backwards=True)(x),
    "from a state": lambda x, y: L.RecurrenceFrom(L.GRU(3), go_backwards=True)(S.last(y), x),
    "far past": lambda x, y: delayed_loop(x, S.past_value, 0.5, 2) + delayed_loop(x, S.past_value, y, 3),
    "far future": lambda x, y: delayed_loop(x, S.future_value, 0.5, 2) + delayed_loop(x, S.future_value, y, 3),
    "delays": lambda x, y: C.splice(S.past_value(x, 7, 2), S.future_value(x, S.first(y)), S.future_value(x, y, 2)),
    "delay from steps": lambda x, y: S.past_value(x, y, 2) + S.past_value(x, y),
    "stack": lambda x, y: C.optimized_rnnstack(x, C.parameter((-1, 2), C.glorot_uniform()), 2, 2, True),
    "ends": lambda x, y: S.first(x) - S.last(y) + S.slice(x, 2, 3),
    "flags": lambda x, y: x * S.is_first(x) + S.is_last(x),
    "folds": lambda x, y: S.reduce_sum(x) + S.reduce_max(y) + S.softmax(x),
    "slices": lambda x, y: C.combine(S.slice(x, 1, 0), S.slice(x, -3, -1), S.slice(y, 0, 2)),
    "loop on a slice": lambda x, y: L.Recurrence(L.GRU(2), go_backwards=True)(S.slice(x, 0, -1)) + S.slice(x, 1, 0)[:2],
    "where": lambda x, y: S.where(C.abs(x[0]) * 1.5),
    "gather and scatter": lambda x, y: S.scatter(S.gather(x, flag := C.greater(x[0], -0.5)) * 2, flag),
    "gather one": lambda x, y: S.scatter(S.gather(x, S.is_last(x), (0, 1)), S.is_first(y), (0, 1)),
    "reconcile": lambda x, y: C.reconcile_dynamic_axes(S.slice(S.slice(y, 0, 2), 0, 1), x) + x,
    "unpack": lambda x, y: C.combine(S.unpack(x, -1).outputs),
    "pack again": lambda x, y: C.to_sequence_like(C.softmax(S.unpack(x, -1e30, True), 0), x) + x,
    "to sequence": lambda x, y: L.Recurrence(C.plus)(C.to_sequence(S.last(x), 1 + whole(S.first(x)[0], 3))),
    "batch": lambda x, y: C.to_batch(C.softmax(C.unpack_batch(S.last(x)), 0)) + S.first(x),
    "window": lambda x, y: C.combine(L.PastValueWindow(3, -2)(x).outputs),
    "sequential convolution": lambda x, y: L.SequentialConvolution(3, 2, pad=True)(x),
    "strided convolution": lambda x, y: L.SequentialConvolution(3, 2, pad=True, strides=3)(x),
    "unpadded convolution": lambda x, y: L.SequentialConvolution(2, 2, strides=2)(x),
    "attention": attending,
    "attention span": lambda x, y: attending(x, y, attention_span=3, attention_axis=-3),
    "unfold": unfolded,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def check(function, path):
    data = data_for(function)
    check_export(function, data, path)
    check_return(function, data, path)


@pytest.mark.parametrize("make_input", [C.input_variable, S.input_variable], ids=["batch", "sequences"])
@pytest.mark.parametrize("name", SAMPLES)
def test_operations_on_samples(name, make_input, path):
    check(SAMPLES[name](make_input((2, 4, 6))), path)


@pytest.mark.parametrize("name", ["dense", "convolution", "max pooling", "batch normalisation", "gather own"])
def test_without_dynamic_axes(name, path):
    check(SAMPLES[name](C.input_variable((2, 4, 6), dynamic_axes=[])), path)


@pytest.mark.filterwarnings("ignore:AttentionModel needs no")
@pytest.mark.parametrize("name", SEQUENCES)
def test_operations_on_sequences(name, path):
    check(SEQUENCES[name](S.input_variable(3, name="x"), S.input_variable(3, sequence_axis=OTHER, name="y")), path)


@pytest.mark.parametrize("name", ["activations", "guarded", "logic", "reductions", "softmax", "one hot", "top k"])
def test_float64(name, path):
    check(SAMPLES[name](S.input_variable((2, 4, 6), np.float64)), path)


def test_float64_layers(path):
    with C.default_options(dtype=np.float64):
        image = L.Sequential([L.Convolution2D(2, 2), L.BatchNormalization(1), L.AveragePooling(2), L.MaxPooling(2)])
        check(L.Recurrence(L.LSTM(2))(L.Dense(3)(image(S.input_variable((2, 4, 6))) * 1e-3)), path)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", SCALAR_OPS)
def test_every_row_of_the_scalar_table(name, dtype, path):
    arrays = [grid.ravel() for grid in np.meshgrid(*[np.array([-2, -0.5, 0, 0.5, 3], dtype)] * SCALAR_OPS[name].arity)]
    graph, bindings = graphs.Graph(), Bindings()
    bindings.arrays.update(enumerate(arrays))
    feeds = [ir.feed(number, ir.Type(np.dtype(dtype), array.shape)) for number, array in enumerate(arrays)]
    result = scalars.scalar(graphs.Operators(graph, np.dtype(dtype)), name, *map(graph.constant, arrays))
    output = onnx.helper.make_tensor_value_info(result, graphs.code_of(dtype), None)
    opsets = [onnx.helper.make_opsetid("", model.OPSET)]
    onnx.save(onnx.helper.make_model(graph.finish("row", [], [output]), opset_imports=opsets, ir_version=10), path)
    assert_close(session(path).run(None, {})[0], Executable([ir.elementwise(name, *feeds)]).run(bindings)[0])


def test_sparse_inputs_are_dense_in_the_file(path):
    words, labels = S.input_variable(9, is_sparse=True), S.input_variable(4, is_sparse=True)
    scores = L.Sequential([L.Embedding(5), L.Recurrence(L.LSTM(3)), L.Dense(4)])(words)
    check(C.combine(scores, C.cross_entropy_with_softmax(scores, labels), C.classification_error(scores, labels)), path)


def test_free_sizes_stay_free(path):
    x = C.input_variable((2, C.FreeDimension, C.FreeDimension))
    check(L.GlobalMaxPooling()(L.Convolution2D(3, 4, pad=True)(x)[:, 1:-1]), path)
    assert session(path).run(None, {"input": np.ones((1, 2, 9, 30), np.float32)})[0].shape == (1, 4, 1, 1)


def test_a_mean_over_a_free_size(path):
    x = C.input_variable((C.FreeDimension, 3))
    check(C.reduce_mean(x, 0) + L.LayerNormalization()(x), path)


def test_the_batch_axis_stays_free(path):
    (C.input_variable(2) + 1).save(path, format=C.ModelFormat.ONNX)
    loaded = C.load_model(path, format=C.ModelFormat.ONNX)
    assert loaded.eval([[1, 2], [3, 4], [5, 6]]).tolist() == [[2, 3], [4, 5], [6, 7]]


def test_the_logarithm_of_a_small_probability_is_accurate(path):
    function = C.log(C.sigmoid(C.input_variable(3)))
    data = {function.arguments[0]: np.float32([[-30, -15, -8]])}
    check_export(function, data, path)
    check_return(function, data, path)


def test_lengths_are_optional(path):
    function = L.Recurrence(L.LSTM(2), go_backwards=True)(S.input_variable(3, name="x"))
    function.save(path)
    array = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)
    assert_close(session(path).run(None, {"x": array})[0], function.eval(array))


def test_names_are_kept_and_made_unique(path):
    a, b = C.input_variable(1, name="x"), C.input_variable(1, name="x")
    C.combine(C.plus(a, b, name="sum"), C.minus(a, b, name="x"), a).save(path)
    graph = onnx.load(path).graph
    names = [value.name for value in (*graph.input, *graph.output)]
    assert (names[0], names[2], len(set(names))) == ("x", "sum", 5)


def test_an_image_network_is_plain_onnx(path):
    block = [L.Convolution2D(3, 4, pad=True, bias=False), L.BatchNormalization(1), C.relu, L.MaxPooling(2, 2)]
    L.Sequential(block)(C.input_variable((3, 8, 8))).save(path)
    operators = [node.op_type for node in onnx.load(path).graph.node if node.op_type not in ("Constant", "Identity")]
    assert operators == ["Conv", "BatchNormalization", "Relu", "MaxPool"]


def test_parameters_return_as_parameters_and_constants_as_constants(path):
    x = C.input_variable(300)
    L.Dense(2, name="layer")(x - np.arange(300, dtype=np.float32)).save(path)
    assert sorted((p.name, p.shape) for p in C.load_model(path).parameters) == [("W", (300, 2)), ("b", (2,))]


def test_random_numbers_have_their_distributions(path):
    x = C.input_variable(5000, name="x")
    C.combine(C.random.normal_like(x, 3, 2), C.random.uniform_like(x, -1, 1), C.random.gumbel_like(x)).save(path)
    normal, uniform, gumbel = session(path).run(None, {"x": np.zeros((20, 5000), np.float32)})
    found = [normal.mean(), normal.std(), uniform.min(), uniform.max(), np.median(gumbel)]
    np.testing.assert_allclose(found, [3, 2, -1, 1, -np.log(np.log(2))], atol=0.05)


class Doubled(C.ops.functions.UserFunction):
    def infer_outputs(self):
        return [C.output_variable(self.inputs[0].shape, self.inputs[0].dtype, self.inputs[0].dynamic_axes)]


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda x: C.user_function(Doubled([x], name="mine")), "'mine'.*runs Python code"),
        (lambda x: C.edit_distance_error(x, -x, name="edits"), "'edits'.*cannot be exported"),
        (lambda x: x + C.placeholder(), "placeholders"),
        (lambda x: L.MaxPooling(2, 2)(C.input_variable((1, 4, C.FreeDimension))), "fixed shape"),
    ],
)
def test_what_cannot_be_exported_is_named_and_nothing_is_written(make, complaint, path):
    with pytest.raises(ValueError, match=complaint):
        make(S.input_variable(3)).save(path)
    assert not list(path.parent.iterdir())
