"""No pass, CPU level or thread count changes a value, a gradient or an update."""

import numpy as np
import pytest
from gradient_check import check_gradients
from numpy_executor import execute
from random_graphs import RandomGraph

import cntkpy as C
from cntkpy import _ir as ir
from cntkpy._compiler import OPTIONAL_PASSES, strips
from cntkpy._core.plan_format import Loop
from cntkpy._core.storage import Storage
from cntkpy._graph.runner import Runner
from cntkpy._runtime.executable import Bindings, Executable, output_node

SKIPPED = [(), OPTIONAL_PASSES, *((name,) for name in OPTIONAL_PASSES)]


def program(graph, learner=None):
    """The roots of a graph's value, gradients and perhaps update, and bindings for them."""
    function, roots = C.combine(graph.output), []
    wanted = [x for x in function.inputs if x.needs_gradient]

    def build(lowering):
        output = lowering[function.output]
        gradients = lowering.gradients({function.output: ir.filled(1, output.type)}, wanted)
        roots.extend(output_node(node) for node in [output, *gradients])
        roots.extend(learner.update_roots(dict(zip(wanted, gradients, strict=True))) if learner else [])
        return roots, None

    bindings = Runner(function.outputs, build, is_training=True).bind(graph.arguments)[1]
    if learner:
        learner.begin_minibatch(3)
        bindings.arrays.update(learner.feeds)
    return roots, bindings


def compare(roots, bindings, expected, tolerance=1e-10):
    """Run twice, from the same storage: the second run meets a used arena and a kept prelude."""
    storages = [root.inputs[0].options["storage"] for root in roots if root.op.is_effect]
    before = [storage.array.copy() for storage in storages]
    executable = Executable(roots)
    for _ in range(2):
        found = executable.run(bindings) + [storage.array.copy() for storage in storages]
        for storage, array in zip(storages, before, strict=True):
            storage.assign(array)
        for array, due in zip(found, expected, strict=True):
            np.testing.assert_allclose(array, due, rtol=0, atol=tolerance * max(1, np.abs(due).max()))


@pytest.mark.parametrize("seed", range(60))
def test_each_pass_keeps_values_gradients_and_updates(seed, monkeypatch):
    graph = RandomGraph(seed)
    parameters = graph.output.parameters
    learner = [None, C.momentum_sgd(parameters, 0.1, 0.9), C.adam(parameters, 0.1, 0.9, epsilon=0.01)][seed % 3]
    roots, bindings = program(graph, learner)
    expected = execute(roots, bindings)
    for skipped in SKIPPED:
        monkeypatch.setenv("CNTKPY_SKIP_PASSES", ",".join(skipped))
        compare(roots, bindings, expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-10)])
def test_each_build_of_the_kernels(cpu_level, threads, dtype, tolerance):
    for seed in range(100, 112):
        roots, bindings = program(RandomGraph(seed, dtype))
        compare(roots, bindings, execute(roots, bindings), tolerance)


@pytest.mark.parametrize("seed", range(200, 230))
def test_gradients_agree_with_finite_differences(seed):
    graph = RandomGraph(seed)
    check_gradients(graph.output, graph.arguments)


@pytest.mark.parametrize("seed", range(40))
def test_effects_see_the_old_state(seed, monkeypatch):
    random = np.random.default_rng(seed)
    states = [ir.state(Storage.holding(random.normal(size=(70, 70)))) for _ in range(3)]
    values = list(states)
    for _ in range(random.integers(6)):
        a, b = (values[i] for i in random.integers(len(values), size=2))
        moves = [a + b, a * b, ir.transpose(a), a - ir.slice_axis(b, 0, 0, 1), ir.slice_axis(a, 1, 69, 70, -1)]
        values.append(moves[random.integers(len(moves))])
    roots = [values[-1], *(ir.store(state, values[random.integers(len(values))]) for state in states)]
    expected = execute(roots, Bindings())
    for skipped in SKIPPED:
        monkeypatch.setenv("CNTKPY_SKIP_PASSES", ",".join(skipped))
        compare(roots, Bindings(), expected)


@pytest.mark.parametrize("lengths", [[9] * 7, [30, 29, 28, 1, 0, 27, 1, 5], [1] * 40, [20, 20, 20]])
def test_threads_that_part_the_sequences_of_a_loop(lengths, threads):
    x = C.sequence.input_variable(3, np.float64, needs_gradient=True)
    with C.default_options(dtype=np.float64):
        forwards = C.layers.Recurrence(C.layers.LSTM(5, 20, use_peepholes=True), initial_state=0.3)(x)
        graph = RandomGraph(0)
        graph.output = C.square(C.layers.Recurrence(C.layers.GRU(18), go_backwards=True)(forwards))
    graph.arguments = {x: [graph.array((length, 3)) for length in lengths]}
    roots, bindings = program(graph)
    compare(roots, bindings, execute(roots, bindings))


@pytest.mark.parametrize("strip_bytes", [1, 1000])
@pytest.mark.parametrize("seed", range(300, 320))
@pytest.mark.cpu
def test_strips_of_a_minibatch(seed, strip_bytes, threads, monkeypatch):
    monkeypatch.setattr(strips, "_STRIP_BYTES", strip_bytes)
    monkeypatch.setattr(strips, "_LEAST_WORK", 1)
    roots, bindings = program(RandomGraph(seed))
    compare(roots, bindings, execute(roots, bindings))
    compare(roots[:1], bindings, execute(roots[:1], bindings))


@pytest.mark.cpu
def test_strips_keep_temporaries_from_growing_with_the_minibatch():
    x = ir.feed("x", ir.Type(np.dtype(np.float32), (3000,), ir.BATCH))
    centred = ir.scalar.exp(x - ir.reduce(x, [0]))
    assert Executable([centred / ir.reduce(centred, [0])]).plan.source.region_bytes[1:] == [0]


@pytest.mark.cpu
def test_idle_momentum_ends_at_zero():
    weight = C.parameter(100_000)
    learner = C.momentum_sgd([weight], 1, 0.9)
    for size in [1e-35] + [0] * 60:
        learner.update({weight: np.full(weight.shape, size, np.float32)}, 1)
    assert not learner.create_checkpoint()["smoothed_gradients"][0].any()
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def loop_bodies(cell, width=8):
    x = C.sequence.input_variable(5)
    graph = RandomGraph(0)
    graph.output = C.reduce_sum(C.layers.Recurrence(cell)(C.layers.Dense(width)(x)))
    graph.arguments = {x: [np.ones((3, 5), np.float32)]}
    steps = Executable(program(graph)[0]).plan.source.instructions
    return [steps[i + 1 : i + 1 + step.length] for i, step in enumerate(steps) if isinstance(step, Loop)]


def test_an_lstm_step_is_one_product_and_one_fused_pass():
    for body in loop_bodies(C.layers.LSTM(6, use_peepholes=True)):
        assert sorted(step.kernel for step in body) == ["gather", "gather", "map", "product"]


def test_the_input_half_of_a_spliced_product_leaves_the_loop():
    weights = C.parameter((14, 6), C.glorot_uniform())
    bodies = loop_bodies(lambda h, x: C.tanh(C.times(C.splice(x, h), weights)))
    products = [step.operands for body in bodies for step in body if step.kernel == "product"]
    assert [(operands[0].shape, operands[1].shape) for operands in products] == [((1, 6), (1, 6))] * 2


def test_an_embedding_is_multiplied_ahead_of_time_and_follows_its_parameters():
    x = C.input_variable(50, is_sparse=True)
    model = C.layers.Dense(7, init_bias=1)(C.layers.Embedding(4)(x))
    words = np.random.default_rng(0).integers(-8, 3, (5, 50)).clip(0).astype(np.float32)
    for changed in (model.E, model.W):
        changed.value = changed.value * 3
        np.testing.assert_allclose(model.eval(words), words @ model.E.value @ model.W.value + 1, atol=1e-5)
    [variant] = model._plans().runners[model.outputs, ()].variants.values()
    source = variant.executable.plan.source
    assert "product" not in [getattr(step, "kernel", "") for step in source.instructions[source.prelude :]]


def test_temporaries_share_memory(monkeypatch):
    def bytes_per_sample():
        node = ir.feed("x", ir.Type(np.dtype(np.float32), (1, 64), ir.BATCH))
        for _ in range(20):
            node = ir.product(node, ir.state(Storage((64, 64), np.float32)))
        return sum(Executable([node]).plan.source.region_bytes[1:])

    monkeypatch.setenv("CNTKPY_SKIP_PASSES", "strips")
    assert bytes_per_sample() == 2 * 256
    monkeypatch.setenv("CNTKPY_SKIP_PASSES", "strips memory")
    assert bytes_per_sample() == 19 * 256


def test_an_unknown_pass_is_named(monkeypatch):
    monkeypatch.setenv("CNTKPY_SKIP_PASSES", "fussion")
    with pytest.raises(ValueError, match="fussion"):
        C.relu([1]).eval()


def test_the_printer_and_the_verifier():
    x = ir.feed("x", ir.Type(np.dtype(np.float32), (2,), ir.BATCH))
    total = x + x
    assert (
        ir.describe([total])
        == "%0: float32[<batch>, 2] = feed(key=x)\n%1: float32[<batch>, 2] = sum(%0, %0)\nreturn %1"
    )
    with pytest.raises(AssertionError, match="does not have the type"):
        ir.verify([ir.Node(total.op, total.inputs, {}, x.type._replace(shape=(3,)))])
