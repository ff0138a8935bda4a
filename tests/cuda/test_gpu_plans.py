"""Plans on a GPU give the CPU's numbers, and keep its promises when something goes wrong."""

import gc
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
import stand_in

import cntkpy as C
from cntkpy import _ir as ir
from cntkpy._core.cuda.launcher import gpu_at
from cntkpy._core.devices import on_device
from cntkpy._core.executor import set_timing_listener
from cntkpy._core.scalar_table import SCALAR_OPS
from cntkpy._core.storage import Storage
from cntkpy._runtime.executable import Bindings, Executable

sys.path.append(str(Path(__file__).parents[1] / "engine"))
from random_graphs import RandomGraph


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def assert_close(found, due, tolerance=2e-5):
    for one, other in zip(found, due, strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance * max(1, np.abs(other).max(initial=0)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_scalar_operation(gpu, dtype):
    numbers = np.array([-np.inf, -50, -2, -1, -0.3, -0.0, 0, 1e-20, 0.5, 1, 2, 3, 40, np.inf, np.nan], dtype)
    operands = [ir.state(Storage.holding(grid.ravel())) for grid in np.meshgrid(numbers, numbers, numbers[3:8])]
    executable = Executable([ir.Node.apply(name, *operands[: op.arity]) for name, op in SCALAR_OPS.items()])
    found, due = on_device(gpu, executable.run, Bindings()), executable.run(Bindings())
    for name, one, other in zip(SCALAR_OPS, found, due, strict=True):
        precision = np.finfo(dtype)
        np.testing.assert_allclose(one, other, rtol=100 * precision.eps, atol=precision.tiny, err_msg=name)


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 5, 7])
def test_random_networks(gpu, seed):
    graph = RandomGraph(seed)
    wanted = [x for x in graph.output.inputs if x.needs_gradient]
    found, due = (graph.output.grad(graph.arguments, wanted, device=device) for device in (gpu, C.cpu()))
    for x in wanted:
        assert_close(*([np.concatenate(a[x]) if isinstance(a[x], list) else a[x]] for a in (found, due)), 1e-10)


def dense_trainer(width=8):
    x, y = C.input_variable(4, name="x"), C.input_variable(4, name="y")
    layers = [C.layers.Dense(width, C.tanh, C.glorot_uniform(seed=1)), C.layers.Dense(4, init=C.glorot_uniform(seed=2))]
    model = C.layers.Sequential(layers)(x)
    error = C.squared_error(model, y)
    return C.Trainer(model, (error, error), C.momentum_sgd(model.parameters, 0.05, 0.9))


def dense_data(trainer, rows, seed=0):
    return {x: noise(rows, 4, seed=seed + len(x.name) + ord(x.name)) for x in trainer.loss_function.arguments}


def tagger(words=700):
    x, y = C.sequence.input_variable(words, is_sparse=True, name="x"), C.input_variable(4, name="y")
    with C.default_options(init=C.glorot_uniform(seed=1)):
        embedded = C.layers.Embedding(4)(x)
        model = C.sequence.last(C.layers.Recurrence(C.layers.LSTM(4))(embedded)) + C.sequence.reduce_max(embedded)
    return C.Trainer(model, C.squared_error(model, y), C.adam(model.parameters, 0.05, 0.9, epsilon=0.01))


def tagger_data(trainer, lengths, seed=0):
    x, y = sorted(trainer.loss_function.arguments, key=lambda variable: variable.name)
    words = [sp.random(n, x.shape[0], 0.05, "csr", np.float32, seed + i) for i, n in enumerate(lengths)]
    return {x: words, y: noise(len(lengths), 4, seed=seed)}


def values(trainer):
    return [parameter.value for parameter in trainer.model.parameters]


def trained(make, data, sizes, devices):
    trainer, losses = make(), []
    for step, size in enumerate(sizes):
        trainer.train_minibatch(data(trainer, size, step), device=devices[step % len(devices)])
        losses.append(trainer.previous_minibatch_loss_average)
    return [np.array(losses), *values(trainer)]


# The same numbers of rows and steps, in sequences of different lengths, must not share a graph.
CASES = [
    (dense_trainer, dense_data, [5, 5, 5, 5, 300, 5, 1, 300, 300, 300]),
    (tagger, tagger_data, [[4, 3, 1]] * 4 + [[4, 2, 2], [1, 3, 4], [9] * 30, [4, 3, 1]]),
]


@pytest.mark.parametrize("case", CASES)
def test_training_with_changing_sizes(gpu, case):
    found = trained(*case, [gpu])
    assert_close(found, trained(*case, [C.cpu()]))
    assert all(map(np.array_equal, found, trained(*case, [gpu]), strict=True))


def test_tables_and_minibatches_larger_than_a_block(gpu):
    def make():
        x, y = C.sequence.input_variable(300_000, is_sparse=True, name="x"), C.input_variable(4, name="y")
        with C.default_options(init=C.glorot_uniform(seed=1)):
            wide = C.layers.Dense(260)(C.layers.Embedding(2, init=C.normal(1, seed=2))(x))
            model = C.layers.Dense(4)(C.sequence.reduce_sum(wide))
        return C.Trainer(model, C.squared_error(model, y), C.adagrad(model.parameters, 0.01))

    def data(trainer, lengths, seed):
        x, y = sorted(trainer.loss_function.arguments, key=lambda variable: variable.name)
        words = np.random.default_rng(seed).integers(300, size=(len(lengths), max(lengths))) * 1001
        batch = [row[:length].tolist() for row, length in zip(words, lengths, strict=True)]
        return {x: C.Value.one_hot(batch, 300_000), y: noise(len(lengths), 4)}

    assert_close(*(trained(make, data, [[200, 1, 70]], [device]) for device in (gpu, C.cpu())))


def test_training_that_moves_between_devices(simulated_gpu):
    assert_close(trained(*CASES[0], [C.gpu(0), C.gpu(1), C.cpu(), C.gpu(0)]), trained(*CASES[0], [C.cpu()]))


def tallies(function, *names):
    before = list(map(stand_in.tally, names))
    function()
    return [stand_in.tally(name) - count for name, count in zip(names, before, strict=True)]


def test_a_recurring_step_is_two_graphs_and_two_copies(simulated_gpu):
    C.try_set_default_device(simulated_gpu)
    trainer = dense_trainer()
    data = dense_data(trainer, 5)
    for _ in range(3):
        trainer.train_minibatch(data)
    names = "cuGraphLaunch", "uploads", "downloads", "kernels", "products", "cuMemAlloc_v2", "cuStreamSynchronize"
    assert tallies(lambda: trainer.train_minibatch(data), *names) == [2, 1, 1, 0, 0, 0, 0]
    assert tallies(lambda: values(trainer) + values(trainer), "downloads") == [4]


def test_shapes_that_never_recur_leave_nothing_behind(simulated_gpu):
    C.try_set_default_device(simulated_gpu)
    trainer = dense_trainer()

    def train(repeats):
        for rows in range(1, 80):
            for _ in range(repeats):
                trainer.train_minibatch(dense_data(trainer, rows))

    assert tallies(lambda: train(1), "cuGraphInstantiateWithFlags") == [0]
    gc.collect()
    C.device.synchronize()
    made, destroyed = tallies(lambda: train(3), "cuGraphInstantiateWithFlags", "cuGraphExecDestroy")
    assert made == 2 * 79 and made - destroyed == 2 * 64


def test_large_minibatches_go_through_the_upload_stream(gpu):
    x, offset = C.input_variable(1024), C.input_variable(1)
    total = C.parameter(1024)
    trainer = C.Trainer(None, C.reduce_sum((x + offset) * total), C.sgd([total], C.learning_parameter_schedule(1, 1)))
    due, rows = 0, np.empty((1100, 1024), np.float32)
    for step, count in enumerate([100, 1100, 1100, 3, 100]):
        rows[:] = step
        trainer.train_minibatch({x: rows[:count], offset: np.ones((count, 1), np.float32)}, device=gpu)
        due -= (step + 1) * count
    assert total.value.tolist() == [due] * 1024
    assert np.array_equal((x + 1).eval(rows, device=gpu), rows + 1)


def test_what_is_kept_from_run_to_run_follows_the_parameters(gpu):
    x, w = C.input_variable(2), C.parameter(2, init=1)
    model, learner, ones = x * C.sqrt(w), C.sgd([w], 1), np.ones((1, 2), np.float32)
    assert [model.eval(ones, device=gpu)[0, 0] for _ in range(4)] == [1] * 4
    w.value = [4, 4]
    assert model.eval(ones, device=gpu)[0, 0] == 2
    on_device(gpu, learner.update, {w: [-5, -5]}, 1)
    assert model.eval(ones, device=gpu)[0, 0] == model.eval(ones)[0, 0] == 3


def test_a_function_follows_the_default_device(simulated_gpu):
    model, ones = C.input_variable(2) + 1, np.ones((1, 2), np.float32)
    for device in (C.cpu(), simulated_gpu, C.cpu()):
        C.try_set_default_device(device)
        assert tallies(lambda: [model.eval(ones) for _ in range(3)], "kernels") == [3 * (device != C.cpu())]


def test_refused_data_changes_no_parameter(gpu):
    C.try_set_default_device(gpu)
    trainer = tagger()
    data = tagger_data(trainer, [3, 2])
    [words] = [item for item in data.values() if isinstance(item, list)]
    for _ in range(4):
        before, kept = values(trainer), words[1].indices[0]
        for wrong in (2**30, -7):
            words[1].indices[0] = wrong
            with pytest.raises(ValueError, match=f"sparse index or offset {wrong} is out of range"):
                trainer.train_minibatch(data)
        assert all(map(np.array_equal, before, values(trainer), strict=True))
        words[1].indices[0] = kept
        assert trainer.train_minibatch(data)


class Doubling(C.ops.functions.UserFunction):
    def __init__(self, x, hook=lambda: None):
        super().__init__([x])
        self.hook = hook

    def infer_outputs(self):
        return [C.output_variable(self.inputs[0].shape, self.inputs[0].dtype, self.inputs[0].dynamic_axes)]

    def forward(self, argument, device=None, outputs_to_retain=None):
        self.hook()
        return None, [2 * item for item in argument]

    def backward(self, state, gradients):
        return [2 * item for item in gradients]

    def clone(self, inputs):
        return Doubling(inputs[0], self.hook)


def test_user_functions_in_a_loop_while_another_thread_uses_the_gpu(gpu):
    def use_the_gpu():
        thread = threading.Thread(target=lambda: C.Matrix([[1]], gpu).numpy())
        thread.start()
        thread.join(20)
        assert not thread.is_alive()

    x = C.sequence.input_variable(2, needs_gradient=True)
    model = C.layers.Recurrence(lambda h, x: C.tanh(C.user_function(Doubling(h + x, use_the_gpu))))(x)
    data = {x: [noise(3, 2), noise(1, 2)]}
    for _ in range(4):
        assert_close(model.grad(data, device=gpu), model.grad(data))


def calling_back(hook):
    x, w = C.input_variable(2), C.parameter(2, init=1)
    return C.Trainer(x * w, C.reduce_sum(C.user_function(Doubling(x * w, hook))), C.sgd([w], 1)), {x: noise(3, 2)}


def test_an_exception_in_a_user_function_changes_no_parameter(gpu):
    trainer, data = calling_back(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        trainer.train_minibatch(data, device=gpu)
    assert values(trainer)[0].tolist() == [1, 1]


def test_ctrl_c_in_a_long_loop_changes_no_parameter(simulated_gpu):
    x, w = C.sequence.input_variable(1), C.parameter(1, init=1)
    model = C.layers.Recurrence(lambda h, x: C.tanh(h * w + x))(x)
    trainer = C.Trainer(model, model, C.sgd([w], 1))
    trainer.train_minibatch({x: [noise(2, 1)]}, device=simulated_gpu)
    before, data = w.value, {x: [noise(1_000_000, 1)]}
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt):
            trainer.train_minibatch(data, device=simulated_gpu)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert w.value == before


def test_a_signals_handler_may_use_the_gpu_during_a_run(simulated_gpu):
    x = C.input_variable(512)
    model = C.reduce_mean(C.layers.For(range(3), lambda: C.layers.Dense(512, bias=False))(x))
    trainer = C.Trainer(model, model, C.sgd(model.parameters, 1))
    data, ones = {x: noise(1000, 512)}, np.ones(4, np.float32)
    due = model.eval(data).mean()

    def handle(*details):
        for _ in range(4):
            C.TensorView(ones, device=simulated_gpu).numpy()
        signal.setitimer(signal.ITIMER_REAL, 0.01)

    previous = signal.signal(signal.SIGALRM, handle)
    try:
        handle()
        # While it is timed, each instruction is waited for, so the queueing lasts long enough to be interrupted.
        set_timing_listener(lambda *timings: None)
        trainer.train_minibatch(data, device=simulated_gpu)
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        set_timing_listener(None)
    assert trainer.previous_minibatch_loss_average == pytest.approx(due, abs=1e-5)


def test_out_of_memory_leaves_the_process_usable(simulated_gpu):
    C.try_set_default_device(simulated_gpu)
    trainer = dense_trainer(1024)
    trainer.train_minibatch(dense_data(trainer, 5))
    before = values(trainer)
    gc.collect()
    C.device.release_gpu_memory()
    with stand_in.memory_limit(stand_in.memory_used() + 2**21):
        with pytest.raises(MemoryError, match=r"GPU 0 has no room for [\d.]+ MiB more"):
            trainer.train_minibatch(dense_data(trainer, 1000))
        assert all(map(np.array_equal, before, values(trainer), strict=True))
        # What the pool keeps of this must make way.
        C.TensorView(np.zeros(2**18 + 2**17, np.float32))
        assert trainer.train_minibatch(dense_data(trainer, 50))
        C.TensorView(np.zeros(2**18 + 2**17 + 2**16, np.float32))
    stand_in.complaints()


def test_memory_returns_to_the_pool_and_to_the_driver(simulated_gpu):
    def settled():
        gc.collect()
        C.device.release_gpu_memory()
        return gpu_at(0).used_bytes, gpu_at(0).spare_bytes, stand_in.memory_used()

    trained(*CASES[0], [simulated_gpu])
    before = settled()
    trained(*CASES[0], [simulated_gpu])
    assert settled() == before


@pytest.mark.parametrize(
    "name",
    [
        *("cuCtxPushCurrent_v2", "cuMemAlloc_v2", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemsetD8Async"),
        *("cuEventRecord", "cuEventSynchronize", "cuLaunchKernel", "cublasSgemm_v2", "cublasSetWorkspace_v2"),
        *("cuStreamBeginCapture_v2", "cuGraphInstantiateWithFlags", "cuGraphLaunch"),
    ],
)
def test_a_failed_call_is_an_exception(simulated_gpu, name):
    C.try_set_default_device(simulated_gpu)
    trainer = tagger()
    data = tagger_data(trainer, [2, 1])
    C.device.release_gpu_memory()
    stand_in.fail(name)
    with pytest.raises(RuntimeError, match="failed on the GPU"):
        for _ in range(4):
            trainer.train_minibatch(data)
    stand_in.complaints()
    assert all(trainer.train_minibatch(data) for _ in range(4))


def test_a_failure_while_recording_a_graph(simulated_gpu):
    C.try_set_default_device(simulated_gpu)
    trainer = dense_trainer()
    data = dense_data(trainer, 5)
    for _ in range(2):
        trainer.train_minibatch(data)
    before = values(trainer)
    stand_in.fail("cuLaunchKernel", 2)
    with pytest.raises(RuntimeError, match="cuLaunchKernel failed"):
        trainer.train_minibatch(data)
    stand_in.complaints()
    assert all(map(np.array_equal, before, values(trainer), strict=True))
    assert trainer.train_minibatch(data)


def test_threads_share_a_gpu(gpu):
    model = dense_trainer().model
    inputs = [noise(1 + i % 3, 4, seed=i) for i in range(60)]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda rows: model.eval(rows, device=gpu), inputs))
    assert_close(found, list(map(model.eval, inputs)))


def test_saving_and_checkpoints(gpu, tmp_path):
    first, second = dense_trainer(), dense_trainer()
    for trainer, steps in ((first, 2), (second, 5)):
        for step in range(steps):
            trainer.train_minibatch(dense_data(trainer, 5, step), device=gpu)
    first.save_checkpoint(tmp_path / "checkpoint")
    second.restore_from_checkpoint(tmp_path / "checkpoint")
    for trainer in (first, second):
        trainer.train_minibatch(dense_data(trainer, 5), device=gpu)
    second.model.save(tmp_path / "model")
    saved = [parameter.value for parameter in C.load_model(tmp_path / "model", gpu).parameters]
    assert all(map(np.array_equal, values(first), saved, strict=True))
    assert first.test_minibatch(dense_data(first, 5), gpu) == pytest.approx(first.test_minibatch(dense_data(first, 5)))


def test_values_stay_on_the_gpu(simulated_gpu):
    gpu, rows = simulated_gpu, noise(6, 4)
    x = C.input_variable(4, needs_gradient=True)
    model = x * x
    value = C.Value.create(x, rows, device=gpu)
    assert (value.device, value.data.device, value.shape, C.Value(rows).device) == (gpu, gpu, (6, 4), C.cpu())

    def there_and_back():
        state, outputs = model.forward(value, None, model.outputs, gpu, as_numpy=False)
        return outputs[model.output], model.backward(state, outputs, [x], as_numpy=False)[x]

    there_and_back()
    assert tallies(there_and_back, "uploads", "downloads") == [0, 0]
    square, gradient = there_and_back()
    assert (square.device, C.TensorView(gradient).device) == (gpu, gpu)
    assert_close([square.asarray(), gradient.asarray(), model.eval(square)], [rows**2, 2 * rows**3, rows**4])
    assert_close([model.eval(square, device=C.gpu(1))], [rows**4])


def test_any_array_on_the_gpu_can_be_fed(gpu):
    rows = noise(2, 3, 4)
    there = C.TensorView(rows, device=gpu)
    C.try_set_default_device(gpu)
    steps = C.sequence.input_variable(2)
    assert_close((steps + 1).eval(there[..., ::2]), rows[..., ::2] + 1)
    assert_close((C.input_variable((3, 4), np.float64) + 1).eval(there), rows + 1)
    ragged = C.Value.create(steps, [rows[0, :, :2], rows[1, :1, :2]], device=gpu)
    result = (steps + 1).eval(ragged, as_numpy=False)
    assert (ragged.device, result.device, result.mask.tolist()) == (gpu, gpu, [[2, 1, 1], [2, 0, 0]])
    assert_close(result.as_sequences(), [rows[0, :, :2] + 1, rows[1, :1, :2] + 1])
    view = C.NDArrayView.from_dense(rows, gpu).as_shape((6, 4)).slice_view((1, 1), (2, 2))
    assert view.device == gpu and np.array_equal(view.asarray(), rows[0, 1:3, 1:3])
    with pytest.raises(ValueError, match="does not end in the sample shape"):
        (steps + 1).eval(there)


def test_serving(simulated_gpu):
    config = """
        deviceId = 1
        run = NDLNetworkBuilder
        NDLNetworkBuilder = [
            x = Input(1, tag=feature)
            total = Plus(x, PastValue(1, total, defaultHiddenActivity=0), tag=output)
        ]"""
    evaluator = C.eval.ModelEvaluator.from_config(config)
    evaluator.start()
    outputs = evaluator.output_schema.create_buffers([2])
    for step in range(6):
        [launches, graphs] = tallies(
            lambda: evaluator.forward_pass([np.ones(2, np.float32)], outputs, not step),  # noqa: B023
            *("kernels", "cuGraphLaunch"),
        )
        assert outputs[0].tolist() == [2 * step + 1, 2 * step + 2] and launches + graphs
    assert evaluator.device == evaluator.clone().device == C.gpu(1) and graphs
    with pytest.raises(ValueError, match="GPU 7 cannot be used: the driver reports 2 GPUs"):
        C.eval.ModelEvaluator.from_config(config.replace("= 1", "= 7"))


def test_tf32_is_used_only_on_request(gpu):
    if C.device.get_gpu_properties(gpu).version_major < 8:
        pytest.skip("this card has no TF32")
    factor = np.full((256, 256), 1 + 2**-14, np.float32)
    model = C.times(C.input_variable(256), np.eye(256, dtype=np.float32))
    try:
        for is_allowed in (False, True, False):
            C.device.allow_tf32(is_allowed)
            assert [np.array_equal(model.eval(factor, device=gpu), factor) for _ in range(3)] == [not is_allowed] * 3
    finally:
        C.device.allow_tf32(False)
