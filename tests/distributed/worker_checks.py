"""Checks that every rank runs: `mpiexec -n N python worker_checks.py FOLDER [NAME ...]`.

Most train a second model with plain learners on all the data, as one process would, and compare. Each rank notes
the outcome of each check in FOLDER.
"""

import json
import os
import sys
import threading
import time
import traceback
from functools import partial
from pathlib import Path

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
    resumable,
    sentences,
    text_source,
    trainer_of,
    values,
)

import cntkpy as C
from cntkpy._core import executor, pool
from cntkpy._core.plan_format import Callback
from cntkpy._mpi import world

CHECKS = {}
parallel = C.data_parallel_distributed_learner
rank, workers, everyone, folder = 0, 1, None, None


def check(*cases):
    def register(function):
        for case in cases or [()]:
            arguments = case if isinstance(case, tuple) else (case,)
            CHECKS["-".join(map(str, [function.__name__, *arguments]))] = partial(function, *arguments)

    return register


def assert_same_everywhere(array):
    for other in everyone.gather(array):
        np.testing.assert_array_equal(other, array)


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


class Busy(C.TrainingSession):
    """Notes this worker's share of each minibatch."""

    def __init__(self, trainer, *arguments):
        super().__init__(trainer, *arguments)
        self.shares, train = [], trainer.train_minibatch
        trainer.train_minibatch = lambda batch: self.shares.append(sum(map(len, batch.values())) // 2) or train(batch)


@check("shuffled", "ordered", "chunked", "truncated", "warm", "warm_truncated")
def sessions_equal_one_process(how):
    options = {"ordered": {"randomize": False}, "chunked": {"chunk_bytes": 100}}.get(how, {})
    options |= {"truncation_length": 3} if "truncated" in how else {}

    def run(wrap):
        net, writer, errors = network("recurrent"), Recorder(), []
        source, inputs = text_source(net, folder / "sentences.ctf", max_sweeps=2, **options)
        held_out = [text_source(net, folder / "sentences.ctf", max_samples=size)[0] for size in (50, 81)]
        validation = C.CrossValidationConfig(held_out[0], 300, 20, lambda *figures: errors.append(figures))
        sizes, sweep = C.minibatch_size_schedule([40, 61], 200), (1, C.DataUnit.sweep)
        trainer = trainer_of(net, "sgd", wrap, writer)
        session = Busy(trainer, source, sizes, inputs, None, sweep, None, validation, C.TestConfig(held_out[1], 2))
        session.train()
        return net, writer.rows, errors, session.shares

    net, *figures, shares = run(partial(parallel, distributed_after=100 * ("warm" in how)))
    alone, *expected, whole = run(None)
    assert_same_model(net, alone)
    for found, right in zip(figures, expected, strict=True):
        np.testing.assert_allclose(found, right, rtol=1e-9)
    if "warm" in how:
        assert shares[:3] == whole[:3] and shares[3] < whole[3]
    else:
        assert np.sum(everyone.gather(shares), axis=0).tolist() == whole
        assert how == "chunked" or all(own or count < workers for own, count in zip(shares, whole, strict=True))
        assert sum(shares) > 0.7 * sum(whole) / workers


@check()
def a_shuffled_chunk_is_still_the_first_workers():
    """A loop of the user's own, in which the others have nothing from the start."""
    net, alone = network("recurrent"), network("recurrent")
    for each, wrap, index in ((net, parallel, rank), (alone, None, 0)):
        trainer, (source, inputs) = (
            trainer_of(each, wrap=wrap),
            text_source(each, folder / "sentences.ctf", max_sweeps=1),
        )
        while trainer.train_minibatch(batch := source.next_minibatch(150, inputs, None, workers, index)):
            assert bool(batch) == (index == 0)
    assert_same_model(net, alone)


@check("parallel", "quantised", "blocks")
def a_worker_that_leaves_the_loop_early_serves_the_others(kind):
    wrap = {
        "quantised": partial(parallel, num_quantization_bits=1),
        "blocks": partial(C.block_momentum_distributed_learner, block_size=7),
    }.get(kind, parallel)
    net, other = network("dense", width=32), network("dense", width=32)
    trainer, patient = trainer_of(net, wrap=wrap), trainer_of(other, wrap=wrap)
    for step in range(3 * rank):
        trainer.train_minibatch(fed(net, sentences(4, step + rank)))
    for step in range(rank):
        trainer.test_minibatch(fed(net, sentences(4, step)), distributed=True)
    trainer.save_checkpoint(folder / "left")
    for step in range(3 * workers - 2):
        patient.train_minibatch(fed(other, sentences(4 * (step < 3 * rank), step + rank)))
    assert trainer.total_number_of_samples_seen == 12 * sum(range(workers))
    assert_same_model(net, other)
    assert_same_everywhere(values(net))


@check()
def arrays_and_users_sources():
    class Uneven(C.io.UserMinibatchSource):
        """Worker r has 2 + 2 r minibatches."""

        steps = 0

        def stream_infos(self):
            return [C.io.StreamInformation("x", 0, "dense", np.float32, (1,))]

        def next_minibatch(self, num_samples, number_of_workers, worker_rank, device=None):
            self.steps += 1
            data = C.io.MinibatchData(C.Value(np.ones((num_samples // number_of_workers, 1))), 2, 2, False)
            return {self.streams.x: data} if self.steps <= 2 + 2 * worker_rank else {}

    x, weight, source = C.input_variable(1), C.parameter(1), Uneven()
    trainer = C.Trainer(None, x * weight, parallel(C.sgd([weight], C.learning_parameter_schedule_per_sample(1))))
    C.training_session(trainer, source, 2 * workers, {x: source.streams.x}).train()
    assert weight.value.item() == -trainer.total_number_of_samples_seen == -2 * workers * (workers + 1)

    net, alone, results = network("dense"), network("dense"), []
    data = tuple(fed(net, sentences(41, 0)).values())
    for each, wrap in ((net, parallel), (alone, lambda learner: learner)):
        learners = [wrap(LEARNERS["adam"](each.parameters))]
        epochs = each.criterion.train(data, 10, parameter_learners=learners, max_epochs=2).epoch_summaries
        test = each.criterion.test(data, 8, distributed=each is net)
        results.append([test.metric, test.samples, *(x for epoch in epochs for x in (epoch.loss, epoch.samples))])
    assert_same_model(net, alone)
    np.testing.assert_allclose(*results, rtol=1e-9)


@check()
def one_worker_can_end_a_session():
    net = network("dense")
    trainer, data = trainer_of(net), tuple(fed(net, sentences(40, 0)).values())
    validation = C.CrossValidationConfig(frequency=20, callback=lambda index, *figures: (index, rank) != (1, 1))
    C.training_session(trainer, data, 10, None, max_samples=1000, cv_config=validation).train()
    assert trainer.total_number_of_samples_seen == 40


@check()
def epoch_accumulators():
    x, weight = C.input_variable(2, np.float64), C.parameter(2, dtype=np.float64)
    metric = C.reduce_sum(C.epoch_accumulator(x * x) / C.epoch_accumulator(x))
    points = np.random.default_rng(0).uniform(1, 2, (12, 2))
    trainer = C.Trainer(None, (C.reduce_sum(x * weight), metric), parallel(C.sgd([weight], 0.1)))
    for start, stop in ((0, 1), (1, 8), (8, 12)):
        trainer.train_minibatch(points[start:stop][rank::workers])
        expected = np.sum(np.square(points[:stop]).mean(axis=0) / points[:stop].mean(axis=0))
        assert trainer.previous_minibatch_evaluation_average == pytest.approx(expected, rel=1e-12)
    metric.on_epoch_start()
    assert metric.test(points, 5, distributed=True).metric == pytest.approx(expected, rel=1e-12)
    evaluator = C.Evaluator(C.reduce_sum(x))
    assert evaluator.test_minibatch(points[:5][rank::workers], distributed=True) == pytest.approx(points[:5].sum() / 5)
    assert evaluator.test_minibatch({}, distributed=True) == 0


@check()
def batch_normalisation_and_draws():
    x = C.input_variable(50)
    normalised = C.layers.BatchNormalization()(x)
    mask, common = C.dropout(x * 0 + 1, 0.5, seed=3), C.random.uniform(50, seed=4)
    loss = C.reduce_sum(normalised * mask * common)
    trainer = C.Trainer(None, loss, parallel(C.sgd(loss.parameters, 0.1)))
    shares = [np.random.default_rng(each).normal(each, size=(each + 2, 50)) for each in range(workers)]
    _, outputs = trainer.train_minibatch(shares[rank], [mask.output, common.output])
    [mean] = [each for each in normalised.constants if each.name == "aggregate_mean"]
    np.testing.assert_allclose(mean.value, np.concatenate(shares).mean(axis=0), atol=1e-5)
    # A share of one sample has no variance.
    trainer.train_minibatch(shares[rank][: 1 + rank])
    scores = normalised.eval(shares[0])
    assert np.isfinite(scores).all()
    assert_same_everywhere(scores)
    assert_same_everywhere(outputs[common.output])
    assert len(set(everyone.gather(outputs[mask.output][0].tobytes()))) == workers


WRAPS = {
    "parallel": parallel,
    "quantised": partial(parallel, num_quantization_bits=1),
    "blocks": partial(C.block_momentum_distributed_learner, block_size=25 * 3),
}


@check(*WRAPS)
def checkpoints_resume_exactly(kind):
    """With dropout, held-back gradients, or in the middle of a block."""

    def steps(trainer, net, numbers):
        for step in numbers:
            trainer.train_minibatch(fed(net, sentences(7, step * workers + rank)))

    net, fresh, path = network("dropout", width=32), network("dropout", 2, 32), folder / f"{kind}{workers}"
    trainer, resumed = trainer_of(net, wrap=WRAPS[kind]), trainer_of(fresh, wrap=WRAPS[kind])
    steps(trainer, net, range(7))
    # Only worker 0 touches the files.
    trainer.save_checkpoint(path if rank == 0 else folder / "nowhere" / "else", {"rank": rank})
    steps(trainer, net, range(7, 14))
    assert resumed.restore_from_checkpoint(path if rank == 0 else "missing") == {"rank": rank}
    steps(resumed, fresh, range(7, 14))
    np.testing.assert_array_equal(values(fresh), values(net))


@check()
def checkpoint_errors_reach_all():
    trainer = trainer_of(network("dense"))
    with pytest.raises(OSError, match="not a regular file"):
        trainer.save_checkpoint(folder)
    with pytest.raises((OSError, ValueError), match="missing"):
        trainer.restore_from_checkpoint(folder / "missing")
    trainer.save_checkpoint(folder / "dense")
    with pytest.raises(ValueError, match="cannot restore"):
        trainer_of(network("dense", width=9)).restore_from_checkpoint(folder / "dense")


@check()
def another_number_of_workers_resumes():
    """One process has trained 5 steps, and the job of 2 ranks comes before that of 3."""
    limit = 5 * workers
    assert_same_model(resumable(folder, "relay", limit), resumable(folder, None, limit, None))


@check()
def held_back_gradients_and_blocks_suit_another_number():
    """The job of 2 ranks saves, and that of 3 goes on."""
    gradient = np.random.default_rng(0).normal(size=(1, 2000))
    for kind in ("quantised", "blocks"):
        x, weight = C.input_variable(2000, np.float64), C.parameter(2000, dtype=np.float64)
        local = C.sgd([weight], C.learning_parameter_schedule_per_sample(1))
        learner = WRAPS[kind](local) if kind == "quantised" else C.block_momentum_distributed_learner(local, 9)
        trainer = C.Trainer(None, C.reduce_sum(x * weight), learner)
        if workers == 3:
            trainer.restore_from_checkpoint(folder / kind)
        for _ in range(8 if workers == 2 else 1):
            trainer.train_minibatch(gradient)
        trainer.save_checkpoint(folder / kind)
    # Five steps of two workers, then three more and one of three: each worker's change is 5, then 4.
    first = 0.5 ** (10 / 9)
    velocity = (1 - first) * 2 * 5
    second = 2 / 3 * velocity + 1 / 3 * 3 * 4
    expected = velocity * (1 + first) + (3 if workers == 2 else second * (1 + 2 / 3))
    np.testing.assert_allclose(weight.value, -expected * gradient[0])
    trainer = C.Trainer(None, C.reduce_sum(x * weight), WRAPS["quantised"](C.sgd([weight], 1)))
    trainer.restore_from_checkpoint(folder / "quantised")
    total = weight.value - trainer._team._sender.residuals[0]
    np.testing.assert_allclose(total, -trainer.total_number_of_samples_seen * gradient[0], atol=1e-9)
    assert trainer.total_number_of_samples_seen == 16 + 3 * (workers == 3)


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


def atis(kind):
    """The slot tagger; one process reaches 3.3% of errors in as many sweeps."""
    data = Path(os.environ["CNTKPY_TEST_DATA"], "atis")
    words, slots = C.sequence.input_variable(943, is_sparse=True), C.sequence.input_variable(129, is_sparse=True)
    C.cntk_py.set_fixed_random_seed(1)
    layers = [C.layers.Embedding(48), C.layers.Recurrence(C.layers.LSTM(48)), C.layers.Dense(129)]
    scores = C.layers.Sequential(layers)(words)
    criterion = C.combine(C.cross_entropy_with_softmax(scores, slots), C.classification_error(scores, slots))
    streams = C.io.StreamDefs(words=C.io.StreamDef("S0", 943, True), slots=C.io.StreamDef("S2", 129, True))
    train, test = (
        C.io.MinibatchSource(C.io.CTFDeserializer(data / name, streams), max_sweeps=sweeps)
        for name, sweeps in (("atis.train.ctf", 3), ("atis.test.ctf", 1))
    )
    learner, size = C.adam(scores.parameters, 0.02, 0.5, 0.99, minibatch_size=C.learners.IGNORE), 600
    if kind == "blocks":
        learner, size = C.block_momentum_distributed_learner(learner, 3000, None, True, False), size // workers
    elif kind != "alone":
        learner = WRAPS[kind](learner)
    inputs = {words: train.streams.words, slots: train.streams.slots}
    C.training_session(C.Trainer(scores, criterion, learner), train, size, inputs).train()
    return criterion.test(test, 5000, model_inputs_to_streams=inputs, distributed=True).metric


@check("quantised", "blocks")
def converges_on_atis(kind):
    if "CNTKPY_TEST_DATA" in os.environ:
        error = atis(kind)
        print(f"ATIS, {kind}, {workers} workers: {error:.2%}")
        assert error < 0.05


if __name__ == "__main__":
    everyone, folder = C.mpi_communicator(), Path(sys.argv[1])
    rank, workers = everyone.rank(), everyone.num_workers()
    for name in sys.argv[2:] or CHECKS:
        try:
            failure = CHECKS[name]()
        except (Exception, pytest.fail.Exception):
            failure = traceback.format_exc()
        with open(folder / f"outcomes-{workers}-{rank}", "a") as file:
            print(json.dumps([name, failure]), file=file)
        everyone.barrier()
    # The script of the last worker ends, with no call of finalize, while the others still train.
    last = network("dense")
    final = trainer_of(last)
    for _ in range(3 * (rank < workers - 1)):
        final.train_minibatch(fed(last, sentences(2, 0)))
    if rank == 0:
        print(f"The others went on to {final.total_number_of_samples_seen} samples")
        C.Communicator.finalize()
