import numpy as np
import pytest
import scipy.sparse as sp
from expansions import expanded
from gradient_check import check_gradients

import cntkpy as C
from cntkpy.ops.sequence.reductions import reduce_steps

S = C.sequence


def sequences(*lengths, shape=(3,), seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=(length, *shape)) for length in lengths]


def variable(shape=3, **options):
    return S.input_variable(shape, np.float64, needs_gradient=True, **options)


def assert_same(found, expected):
    assert len(found) == len(expected)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one.toarray() if sp.issparse(one) else one, other, atol=1e-12, strict=False)
        assert np.shape(one) == np.shape(other)


def plans(function):
    return sum(len(runner.variants) for runner in function._evaluation.runners.values())


def positive(x):
    return C.greater(x[0], 0)


def padded(data, value):
    return [np.pad(x, [(0, max(map(len, data)) - len(x)), (0, 0)], constant_values=value) for x in data]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(0)


def each(function):
    return lambda data: [function(x) for x in data]


CASES = {
    "tail": (lambda x: S.slice(x, 1, 0), each(lambda x: x[1:])),
    "inside": (lambda x: S.slice(x, 1, -1), each(lambda x: x[1:-1])),
    "head": (lambda x: S.slice(x, 0, 3), each(lambda x: x[:3])),
    "end": (lambda x: S.slice(x, -3, -1), each(lambda x: x[-3:-1])),
    "nested": (lambda x: S.slice(S.slice(x, 1, 0), 0, -1), each(lambda x: x[1:-1])),
    "pairs": (lambda x: S.slice(x, 1, 0) * S.slice(x, 0, -1), each(lambda x: x[1:] * x[:-1])),
    "last": (S.last, each(lambda x: x[-1:].sum(0))),
    "second": (lambda x: S.slice(x, 1, 2), each(lambda x: x[1:2].sum(0))),
    "is_first": (lambda x: x * S.is_first(x), each(lambda x: x * (np.arange(len(x)) == 0)[:, None])),
    "is_last": (lambda x: x * S.is_last(x), each(lambda x: x * (np.arange(len(x))[::-1] == 0)[:, None])),
    "gather": (lambda x: S.gather(x, positive(x)), each(lambda x: x[x[:, 0] > 0])),
    "repeat": (lambda x: S.gather(x, 2 * positive(x)), each(lambda x: x[x[:, 0] > 0].repeat(2, 0))),
    "scatter": (
        lambda x: S.scatter(S.gather(x, positive(x)), positive(x)),
        each(lambda x: x * (x[:, :1] > 0)),
    ),
    "recurrence after gather": (
        lambda x: C.layers.Recurrence(C.plus)(S.gather(x, positive(x))),
        each(lambda x: x[x[:, 0] > 0].cumsum(0)),
    ),
    "gather by recurrence": (
        lambda x: S.gather(x, positive(C.layers.Recurrence(C.plus)(x))),
        each(lambda x: x[x[:, 0].cumsum() > 0]),
    ),
    "after itself": (lambda x: S.past_value(x, x, 2), each(lambda x: np.roll(x, 2, 0))),
    "before itself": (lambda x: S.future_value(x, x, 2), each(lambda x: np.roll(x, -2, 0))),
    "sum": (S.reduce_sum, each(lambda x: x.sum(0))),
    "mean": (lambda x: reduce_steps(x, "Mean"), each(lambda x: x.sum(0) / max(1, len(x)))),
    "product": (lambda x: reduce_steps(x, "Prod"), each(lambda x: x.prod(0))),
    "max": (lambda x: x - S.reduce_max(x), each(lambda x: x - x.max(0, initial=-np.inf))),
    "min": (lambda x: x - reduce_steps(x, "Min"), each(lambda x: x - x.min(0, initial=np.inf))),
    "log_sum": (lambda x: x - reduce_steps(x, "LogSum"), each(lambda x: np.log(softmax(x)))),
    "softmax": (S.softmax, each(softmax)),
    "broadcast": (lambda x: S.broadcast_as(S.reduce_sum(x), x), each(lambda x: 0 * x + x.sum(0))),
    "unpack": (lambda x: S.unpack(x, 7, True), lambda data: padded(data, 7)),
    "repack": (lambda x: C.to_sequence_like(S.unpack(x, 0, True), x), each(lambda x: x)),
    "lengths": (
        lambda x: C.to_sequence(S.unpack(x, 0, True), S.reduce_sum(positive(x))),
        each(lambda x: x[: (x[:, 0] > 0).sum()]),
    ),
    "unpack of gather": (
        lambda x: S.unpack(S.gather(x, positive(x)), 0, True),
        lambda data: padded([x[x[:, 0] > 0] for x in data], 0),
    ),
    "state of free size": (
        lambda x: C.layers.Fold(C.plus)(S.broadcast_as(S.unpack(x, 0, True), x)),
        lambda data: [len(x) * y for x, y in zip(data, padded(data, 0), strict=True)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    build, reference = CASES[name]
    x = variable()
    function = build(x)
    for seed, lengths in enumerate([(4, 1, 6, 0, 2), (3, 5), (6, 6, 2)]):
        data = sequences(*lengths, seed=seed)
        assert_same(function.eval({x: data}), reference(data))
    assert plans(function) == 1 or "unpack" in name or name in ("repack", "lengths", "state of free size")
    check_gradients(function, {x: sequences(4, 1, 6, 0, 2)})


@pytest.mark.parametrize("name", CASES)
def test_sparse_data_gives_what_dense_data_does(name):
    build, reference = CASES[name]
    data = [x * (abs(x) > 0.3) for x in sequences(4, 1, 6)]
    function = build(S.input_variable(3, np.float64, is_sparse=True)) + 0
    assert_same(function.eval([sp.csr_matrix(x) for x in data]), reference(data))


def test_every_fast_form_equals_its_expansion():
    x, data = variable(), sequences(4, 2, 6)
    forms = [S.slice(x, *ends) for ends in [(1, 0), (0, -1), (1, -1), (0, 1), (-1, 0), (-3, 3), (1, 3)]]
    forms += [reduce_steps(x, name) for name in ("Sum", "Mean", "Max", "Min", "Prod", "LogSum")]
    forms += [S.is_first(x), S.is_last(x), S.softmax(x), S.broadcast_as(S.last(x), x), S.gather(x, positive(x))]
    forms += [S.scatter(S.last(x), S.is_first(x))]
    for form in forms:
        block = expanded(form._call)
        assert (block.shape, block.dynamic_axes) == (form.shape, form.dynamic_axes)
        assert_same(block.eval({x: data}), form.eval({x: data}))


def test_where_spreads_fractions():
    x = S.input_variable(())
    found = S.where(x).eval([[0, 1, 2, 0.5, 0.5, 0.3], [0, 0], [1, -1, 1, 1], [1 / 3] * 6, [np.nan]])
    assert [steps.tolist() for steps in found] == [[1, 2, 2, 3, 5], [], [0, 3], [0, 3], []]
    with pytest.raises(ValueError, match="the limit is"):
        S.where(x).eval([[np.inf]])


def test_a_minibatch_may_lose_all_its_steps():
    x, data = variable(), [-np.ones((2, 3)), -np.ones((1, 3))]
    with C.default_options(dtype=np.float64):
        model = C.layers.Dense(2)(C.layers.Recurrence(C.layers.LSTM(4))(S.gather(x, positive(x))))
    assert [steps.shape for steps in model.eval({x: data})] == [(0, 2), (0, 2)]
    gradients = S.reduce_sum(C.softmax(model)).grad({x: data}, [x, *model.parameters])
    assert not any(np.any(part) for gradient in gradients.values() for part in gradient)


def test_derived_axes_have_the_names_that_cntk_gives_them():
    x = variable()
    names = [S.slice(x, *ends).dynamic_axes[1].name for ends in [(0, 2), (1, 0), (1, -1)]]
    assert names == [f"defaultDynamicAxis_{end}" for end in ("fixedSliceOf_2", "times_1_minus_1", "times_1_minus_2")]
    condition = positive(x)
    assert S.gather(x, condition).dynamic_axes == S.where(condition).dynamic_axes
    assert S.gather(x, condition, (0, 1)).dynamic_axes == (C.Axis.default_batch_axis(),)


def test_one_layer_derives_an_axis_for_each_use():
    layer = C.BlockFunction("Positive", "")(lambda x: S.reduce_sum(S.gather(x, positive(x))))
    x, data = variable(), sequences(4, 5)
    assert_same((layer(x) - layer(-x)).eval({x: data}), [x.sum(0) for x in data])


def test_a_clone_shares_the_inputs_that_its_replacements_read():
    x, y, other = variable(), variable(), variable(sequence_axis=C.Axis("other"))
    assert set((x * y).clone("share", {x: C.reconcile_dynamic_axes(other, y)}).arguments) == {other, y}


def test_axes_that_do_not_fit_are_refused():
    x, y, batch = variable(), variable(sequence_axis=C.Axis("y")), C.input_variable((2, 3), np.float64)
    for build in (lambda: x + y, lambda: C.splice(x, y), lambda: S.last(batch), lambda: C.unpack_batch(x)):
        with pytest.raises(RuntimeError):
            build()
    data = {x: sequences(2, 3), y: sequences(3, 3), batch: np.zeros((2, 2, 3))}
    for function, complaint in [
        (C.reconcile_dynamic_axes(x, y), "cannot be matched"),
        (S.gather(x, S.is_last(y)), "no step 2 in a sequence of 2"),
        (S.gather(y, 1 + 0 * y[0], (0, 1)), "one step of each"),
        (S.gather(x, S.is_last(x), (1, 0)), r"lengths \[1 1\]"),
        (S.scatter(x, 1 + 0 * y[0]), "cannot be matched"),
        (C.to_sequence_like(batch, x), "does not fit"),
        (C.to_sequence(batch, S.reduce_sum(1 + 0 * y[0])), "from 0 to 2"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            function.eval(data)


def test_a_recurrence_cannot_depend_on_a_choice_among_its_own_steps():
    x = variable()
    looped = C.layers.Recurrence(lambda h, x: x + S.reduce_sum(S.gather(h, positive(h))))(x)
    with pytest.raises(ValueError, match="whole sequence"):
        looped.eval({x: sequences(3)})


def test_the_batch_axis_becomes_static_and_back():
    x, data = C.input_variable((2, 3), np.float64, needs_gradient=True), np.array(sequences(2, 2, 2, 2))
    static = C.unpack_batch(x)
    assert (static.shape, static.dynamic_axes) == ((C.FreeDimension, 2, 3), ())
    centred = C.to_batch(static - C.reduce_mean(static, 0)) * x
    for batch in (data, data[:3]):
        assert_same(centred.eval({x: batch}), (batch - batch.mean(0)) * batch)
    check_gradients(centred, {x: data})
    assert_same(C.to_batch(C.reshape(static, (-1, 3))).eval({x: data}), data.reshape(-1, 3))


def test_a_condition_sees_the_state_that_is_carried_over():
    x = S.input_variable(())
    total = C.layers.Recurrence(C.plus)(x)
    large = S.gather(total, C.greater(total, 2))
    assert large.eval({x: [[1, 2]]})[0].ravel().tolist() == [3]
    for start in (3, 5):
        assert large.eval({x: ([[1, 1]], [False])})[0].ravel().tolist() == [start + 1, start + 2]
