"""Checks of the communicator, and of single training steps."""

import os
import threading
import time

import numpy as np
import pytest
import scipy.sparse as sp
import threadpoolctl
from worker_models import (
    LEARNERS,
    Recorder,
    assert_same_model,
    fed,
    network,
    sentences,
    trainer_of,
    values,
)
from worker_registry import assert_same_everywhere, check, everyone, parallel, rank, workers

import cntkpy as C
from cntkpy._core import executor, pool
from cntkpy._core.plan_format import Callback
from cntkpy._mpi import world


@check()
def communicator():
    assert [x.global_rank for x in everyone.workers()] == list(range(workers))
    assert everyone.current_worker() == everyone.workers()[rank] and everyone.is_main() == (rank == 0)
    assert pool.thread_count() <= max(1, os.cpu_count() // workers)
    assert {each["num_threads"] for each in threadpoolctl.threadpool_info()} <= {*range(pool.thread_count() + 1)}
    found = []
    everyone.gather({"rank": rank}, found, everyone.workers())
    assert found == [{"rank": each} for each in range(workers)]
    assert everyone.gather(rank, send_to_workers=[1]) == (list(range(workers)) if rank == 1 else None)
    [joined] = everyone.concatenate([C.NDArrayView.from_dense(np.full((rank + 1, 2), rank, np.float32))])
    assert joined.asarray()[:, 0].tolist() == [each for each in range(workers) for _ in range(each + 1)]
    dense, sparse = everyone.concatenate([C.Value([np.ones((rank + 1, 2))]), C.Value.one_hot([rank], 5)])
    assert dense.mask.astype(bool).sum(axis=1).tolist() == list(range(1, workers + 1))
    np.testing.assert_array_equal(sparse.asarray().toarray(), np.eye(5)[:workers])


@check()
def sums():
    def arrays_of(worker):
        random = np.random.default_rng(worker)
        return [random.normal(size=(301, 203)).T, np.array(worker + 0.5, np.float32), np.arange(3) * worker, np.ones(0)]

    own, expected = arrays_of(rank), [sum(parts) for parts in zip(*map(arrays_of, range(workers)), strict=True)]
    totals = everyone.aggregate(own)
    assert_same_everywhere(totals[0])
    np.testing.assert_array_equal(own[0], arrays_of(rank)[0])
    view = C.NDArrayView.from_dense(own[0])
    everyone.aggregate_in_place([*own, view], send_to_workers=[0])
    for total, written, right, before in zip(totals, own, expected, arrays_of(rank), strict=True):
        np.testing.assert_allclose(total, right, atol=1e-14)
        np.testing.assert_array_equal(written, before if rank else total)
    np.testing.assert_array_equal(view.asarray(), own[0])


@check()
def sparse_sums():
    tables = [sp.random(5000, 6, 0.001 * (each != 1), "csr", random_state=each) for each in range(workers)]
    own, before = [tables[rank], C.NDArrayView.from_csr(tables[rank])], everyone.bytes_sent
    everyone.all_reduce_sparse_block_column(own)
    for total in (own[0], own[1].asarray()):
        np.testing.assert_allclose(total.toarray(), sum(tables).toarray())
    assert everyone.bytes_sent - before < 5000 * 6 * 8 / 10


@check()
def subgroups():
    ends = everyone.sub_group([everyone.workers()[-1], 0])
    assert (ends is None) == (0 < rank < workers - 1)
    if ends:
        assert [x.global_rank for x in ends.workers()] == [0, workers - 1]
        assert ends.aggregate([np.array([rank + 1.0])])[0].tolist() == [workers + 1]
        ends.barrier()
    assert everyone.sub_group([rank]).gather("alone") == ["alone"]


@check()
def disagreements_are_errors():
    with pytest.raises(RuntimeError, match=r"worker 0 is at barrier; worker 1 is at gather"):
        everyone.gather(1) if rank else everyone.barrier()
    with pytest.raises(RuntimeError, match=r"aggregate of float64\[1\]; worker 1 is at aggregate of float64\[2\]"):
        everyone.aggregate([np.ones(rank + 1)])
    with pytest.raises(ValueError, match="worker 1 has other parameters"):
        trainer_of(network("dense", width=8 + rank))
    first, *others = (net := network("dense")).parameters
    with pytest.raises(ValueError, match="must all be distributed"):
        C.Trainer(None, net.criterion, [C.sgd([first], 1), parallel(C.sgd(others, 1))])


@check(
    *((kind, "momentum") for kind in ("dense", "sparse", "gather", "recurrent")),
    *(("sparse", learner) for learner in ("sgd", "adam", "adadelta", "noisy")),
    ("gather", "sgd"),
)
def equals_one_process(kind, learner):
    """The first minibatch leaves worker 0 without data, and the fourth some others."""
    net, alone = network(kind, seed=1 + rank), network(kind)
    trainer = trainer_of(net, learner)
    assert_same_model(net, alone)
    C.cntk_py.set_fixed_random_seed(1)
    reference = trainer_of(alone, learner, None)
    reference.parameter_learners[0].restore_from_checkpoint(
        everyone.gather(trainer.parameter_learners[0].create_checkpoint())[0]["localLearners"]
    )
    for step, count in enumerate([1, 13, 7, 2, 30, 9]):
        words = sentences(count, step, 6 if kind == "recurrent" else 1)
        assert trainer.train_minibatch(fed(net, words[workers - 1 - rank :: workers]))
        reference.train_minibatch(fed(alone, words))
        for figure in ("loss_average", "evaluation_average", "sample_count"):
            name = f"previous_minibatch_{figure}"
            assert getattr(trainer, name) == pytest.approx(getattr(reference, name), rel=1e-9)
    assert not trainer.train_minibatch({})
    assert trainer.total_number_of_samples_seen == reference.total_number_of_samples_seen
    assert_same_model(net, alone)
    assert_same_everywhere(values(net))


@check()
def several_learners_and_outputs():
    class Halving(C.UserLearner):
        def update(self, gradient_values, training_sample_count, sweep_end):
            for parameter, gradient in gradient_values.items():
                parameter.value = parameter.value - gradient.asarray() / (2 * training_sample_count)

    def trained(wrap, share):
        net = network("sparse")
        a, b, c, *others = net.parameters
        graph = C.universal(lambda weights, sums: C.assign(weights[0], weights[0] - sums[0] / 20), [c])
        learners = [Halving([a], 1), C.sgd([b], 0), graph, LEARNERS["adam"](others)]
        trainer = C.Trainer(net.scores, net.criterion, list(map(wrap, learners)))
        for step in range(3):
            _, outputs = trainer.train_minibatch(fed(net, sentences(9, step)[share]), [net.scores.output])
        return net, outputs[net.scores.output]

    own = slice(rank, None, workers)
    (net, scores), (alone, all_scores) = trained(parallel, own), trained(lambda learner: learner, slice(None))
    assert_same_model(net, alone)
    np.testing.assert_allclose(scores, all_scores[own])


@check()
def odd_parameters_and_free_sizes():
    """Each worker has a plan of its own. One parameter is unused, two share a gradient, and the types are mixed."""

    def built(wrap):
        x, (a, b, unused) = C.input_variable((C.FreeDimension, 2)), (C.parameter(2, start) for start in (1, 2, 3))
        wide = C.parameter((), 0.5, np.float64)
        loss = C.reduce_sum(C.sin(x * (a + b))) * C.cast(wide, np.float32)
        model = C.combine(loss, unused * 2)
        return model, C.Trainer(model, loss, wrap(C.sgd(model.parameters, C.learning_parameter_schedule_per_sample(1))))

    (net, trainer), (alone, _) = built(parallel), built(lambda learner: learner)
    shares = [np.random.default_rng(each).normal(size=(2, each + 1, 2)).astype(np.float32) for each in range(workers)]
    trainer.train_minibatch(shares[rank])
    loss = C.combine([alone.outputs[0]])
    for share in shares:
        gradients = loss.grad(share, loss.parameters)
        for parameter, trained in zip(alone.parameters, net.parameters, strict=True):
            trained.value = trained.value + gradients.get(parameter, 0)
    np.testing.assert_allclose(values(net), values(alone), atol=1e-5)


@check()
def updates_by_hand():
    weight = C.parameter(2, init=rank)
    assert parallel(C.sgd([weight], 1)).update({weight: [2 * rank, 2]}, 2)
    np.testing.assert_allclose(weight.value, [-(workers - 1) / 2, -1])


@check()
def large_gradients_leave_early():
    """They are sent from the plan's own memory, and a worker without data sends zeros in their place."""

    def built(wrap):
        x = C.input_variable(400, np.float64)
        with C.default_options(dtype=np.float64):
            layers = [C.layers.Dense(400, C.tanh, init=C.glorot_uniform(seed=seed)) for seed in range(1, 5)]
        loss = C.reduce_sum(C.square(C.layers.Sequential(layers)(x)))
        return loss, C.Trainer(None, loss, wrap(C.sgd(loss.parameters, 0.01)))

    (net, trainer), (alone, reference), plans = built(parallel), built(lambda learner: learner), []
    executor.set_timing_listener(lambda instructions, seconds: plans.append(instructions))
    before = everyone.bytes_sent
    for count in (7, 1, 5):
        points = np.random.default_rng(count).normal(size=(count, 400))
        trainer.train_minibatch(np.array_split(points, workers)[rank])
        reference.train_minibatch(points)
    executor.set_timing_listener(None)
    assert_same_model(net, alone)
    assert everyone.bytes_sent - before == pytest.approx(3 * values(net).nbytes * 2 * (workers - 1) / workers, rel=1e-3)
    steps = "".join("c" if isinstance(x, Callback) else "p" * (getattr(x, "kernel", "") == "product") for x in plans[0])
    assert steps.count("pc") >= 4, steps


@check()
def embeddings_travel_as_rows():
    x = C.input_variable(100_000, is_sparse=True)
    loss = C.reduce_sum(C.square(C.layers.Embedding(16)(x)))
    trainer, before = C.Trainer(None, loss, parallel(C.momentum_sgd(loss.parameters, 0.1, 0.9))), everyone.bytes_sent
    trainer.train_minibatch(C.Value.one_hot([7, 7, 99_999 - rank], 100_000))
    assert everyone.bytes_sent - before < 2 * (workers + 1) * 16 * 4 + 100


@check(1, 4)
def quantised_gradients_lose_nothing(bits):
    """Under a constant gradient, the steps taken and what is held back add up to the exact steps."""
    gradients = np.random.default_rng(0).normal(size=(workers, 1, 3000)) + 0.3
    x, weight = C.input_variable(3000, np.float64), C.parameter(3000, dtype=np.float64)
    learner = parallel(C.sgd([weight], C.learning_parameter_schedule_per_sample(1)), 0, bits)
    trainer, before = C.Trainer(None, C.reduce_sum(x * weight), learner), everyone.bytes_sent
    trainer.train_minibatch(gradients[rank])
    assert len(np.unique(weight.value[:512])) <= 2**bits
    assert everyone.bytes_sent - before < 2 * 6 * (64 * bits + 16)
    for _ in range(39):
        trainer.train_minibatch(gradients[rank])
    exact = -40 * gradients.sum(axis=(0, 1))
    assert np.linalg.norm(weight.value - exact) < 0.2 * np.linalg.norm(exact)
    np.testing.assert_allclose(weight.value - trainer._team._sender.residuals[0], exact, atol=1e-9)
    assert_same_everywhere(weight.value)


@check(True, False)
def block_momentum(looks_ahead):
    """Against the formula, with the workers' gradients 1, 2, ... and a warm start of one step."""
    x, weight, writer = C.input_variable(1, np.float64), C.parameter(1, dtype=np.float64), Recorder()
    local = C.momentum_sgd([weight], 1, 0.5)
    learner = C.block_momentum_distributed_learner(local, 2 * workers, None, looks_ahead, True, 0.75, 1)
    trainer, kept = C.Trainer(None, x * weight, learner, writer), 1 - 1 / workers
    for step in range(8):
        trainer.train_minibatch([[rank + 1 if step else 0]])
    expected, velocity, gradients = 0, 0, workers * (workers + 1) / 2
    for _ in range(3):
        velocity = kept * velocity + (1 - kept) * 0.75 * (0.5 + 0.75) * gradients
        expected -= velocity + (kept * velocity if looks_ahead else 0)
    assert weight.value.item() == pytest.approx(expected - 0.5 * (rank + 1), rel=1e-12)
    assert not trainer.train_minibatch({})
    assert weight.value.item() == pytest.approx(expected - 0.5 * gradients / workers, rel=1e-12)
    assert (trainer.total_number_of_samples_seen, writer.syncs) == (1 + 7 * workers, [2 * workers] * 3)


@check()
def transfers_move_during_the_backward_pass():
    """Between hosts, a large gradient arrives while the workers are still busy with something else."""
    if not world().needs_polling:
        return

    class Slow(C.ops.functions.UserFunction):
        def infer_outputs(self):
            return [C.output_variable(self.inputs[0].shape, np.float32, self.inputs[0].dynamic_axes)]

        def forward(self, argument, device=None, outputs_to_retain=None):
            return None, argument

        def backward(self, state, gradients):
            exchange, deadline = trainer._team._sender._exchange, time.monotonic() + 20
            while (exchange.total(key) != workers).any() and time.monotonic() < deadline:
                time.sleep(0.01)
            arrived.append((exchange.total(key) == workers).all())
            return gradients

    x, scale, weight, arrived = C.input_variable(1000), C.parameter(1000, 1), C.parameter((1000, 1000)), []
    loss, key = C.reduce_sum(C.times(C.user_function(Slow([x * scale])), weight)), 0
    trainer = C.Trainer(None, loss, parallel(C.sgd([weight, scale], 1)))
    trainer.train_minibatch(np.ones((1, 1000)))
    assert arrived == [True]
    time.sleep(0.05)
    assert "cntkpy-exchange" not in [thread.name for thread in threading.enumerate()]
