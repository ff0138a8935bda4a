import itertools

import numpy as np
import pytest
from training_cases import LEARNERS, regression, steps

import cntkpy as C


def wrapped(monkeypatch, wrap):
    monkeypatch.setitem(LEARNERS, "wrapped", lambda C, p, r: wrap(C.momentum_sgd(p, r, 0.8)))
    return regression(C, "wrapped", "plain")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda learner: C.distributed.data_parallel_distributed_learner(learner, 5, num_quantization_bits=1),
        lambda learner: C.block_momentum_distributed_learner(learner, 4, reset_sgd_momentum_after_aggregation=False),
    ],
)
def test_one_worker_trains_as_its_learner_does(wrap, monkeypatch):
    trainer, x, y = wrapped(monkeypatch, wrap)
    assert steps(trainer, x, y, range(7)) == steps(*regression(C, "momentum", "plain"), range(7))
    [learner] = trainer.parameter_learners
    assert (learner.total_number_of_samples_seen, learner.communicator().is_main()) == (19, True)


@pytest.mark.parametrize("looks_ahead", [False, True])
def test_block_momentum(looks_ahead):
    x, w = C.input_variable(1, np.float64), C.parameter(1, dtype=np.float64)
    learner = C.block_momentum_distributed_learner(C.momentum_sgd([w], 1, 0.5), 4, 8, looks_ahead, True, 0.75, 2)
    trainer, kept = C.Trainer(None, x * w, learner), np.exp(-0.5)
    for _ in range(7):
        trainer.train_minibatch({x: np.ones((2, 1))})
    # One step comes before the blocks, and its velocity lasts into the first of them.
    expected, velocity = -0.5, 0
    for change in (0.75 + 0.875, 0.5 + 0.75, 0.5 + 0.75):
        velocity = kept * velocity + (1 - kept) * 0.75 * change
        expected -= velocity + (kept * velocity if looks_ahead else 0)
    assert w.value.item() == pytest.approx(expected, rel=1e-12)


def test_a_checkpoint_suits_its_learner_however_that_is_wrapped(monkeypatch, tmp_path):
    wraps = [C.data_parallel_distributed_learner, lambda x: C.block_momentum_distributed_learner(x, 99), lambda x: x]
    for saver, opener in itertools.permutations(wraps, 2):
        saving, opening = wrapped(monkeypatch, saver), wrapped(monkeypatch, opener)
        steps(*saving, range(3))
        saving[0].save_checkpoint(tmp_path / "run")
        opening[0].restore_from_checkpoint(tmp_path / "run")
        assert steps(*opening, range(3, 6)) == steps(*saving, range(3, 6))
