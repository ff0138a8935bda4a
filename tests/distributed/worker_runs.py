"""Checks of sessions, loops, checkpoints and whole runs."""

import os
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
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
from worker_registry import WRAPS, assert_same_everywhere, check, everyone, folder, parallel, rank, workers

import cntkpy as C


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
def faulty_sequences_leave_shares_empty():
    """Lines 3 to 8 are faulty, and so is all of the second minibatch."""
    path = folder / f"flawed-{rank}.ctf"
    path.write_text("".join(f"|x {'1e' if 3 <= line <= 8 else line}\n" for line in range(1, 13)))
    streams = C.io.StreamDefs(x=C.io.StreamDef("x", 1))
    source = C.io.MinibatchSource(C.io.CTFDeserializer(path, streams), max_sweeps=1, randomize=False, max_errors=9)
    x, weight = C.input_variable(1), C.parameter(1)
    trainer = C.Trainer(None, x * weight, parallel(C.sgd([weight], C.learning_parameter_schedule_per_sample(1))))
    with warnings.catch_warnings(action="ignore", category=C.io.DataWarning):
        C.training_session(trainer, source, 4, {x: source.streams.x}).train()
    assert weight.value.item() == -(1 + 2 + 9 + 10 + 11 + 12)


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


def atis(kind):
    """The slot tagger; one process reaches 3.5% of errors in as many sweeps."""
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
    # The momentum between blocks multiplies the rate by the number of workers.
    rate = 0.02 / workers if kind == "blocks" else 0.02
    learner, size = C.adam(scores.parameters, rate, 0.5, 0.99, minibatch_size=C.learners.IGNORE), 600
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
