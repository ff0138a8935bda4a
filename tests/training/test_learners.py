import numpy as np
import pytest
import scipy.sparse as sp
from training_cases import LEARNERS, SPARSE_LEARNERS, learner_run, regression, steps

import cntkpy as C


@pytest.mark.parametrize("learner", LEARNERS)
def test_sparse_data_that_cntk_refuses_gives_what_dense_data_does(learner):
    for option in ["decayed"] if learner in SPARSE_LEARNERS else ["decayed", "plain", "clipped", "noisy"]:
        dense, sparse = (learner_run(C, learner, option, "float64", storage) for storage in ("dense", "sparse"))
        np.testing.assert_allclose(sparse, dense, rtol=1e-10)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_learner_goes_on_from_its_checkpoint_bit_for_bit(learner, is_sparse):
    first, second = (regression(C, learner, "noisy", is_sparse=is_sparse) for _ in range(2))
    steps(*first, range(3))
    second[0].parameter_learners[0].restore_from_checkpoint(first[0].parameter_learners[0].create_checkpoint())
    for source, target in zip(first[0].model.parameters, second[0].model.parameters, strict=True):
        target.value = source.value
    assert steps(*first, range(3, 7)) == steps(*second, range(3, 7))


def test_adadelta_catches_up_on_idle_rows_when_gradients_turn_dense():
    results = []
    for is_sparse in (False, True):
        trainer, x, y = regression(C, "adadelta", "plain", "float64", is_sparse)
        [learner] = trainer.parameter_learners
        steps(trainer, x, y, range(4))
        learner.update({p: np.ones(p.shape) for p in learner.parameters}, 2)
        results.append(steps(trainer, x, y, range(4, 7)))
    np.testing.assert_allclose(*results, rtol=1e-10)


def test_sparse_checkpoint_of_adadelta_serves_a_dense_run():
    dense, sparse = (regression(C, "adadelta", "plain", "float64", is_sparse) for is_sparse in (False, True))
    steps(*dense, range(4)), steps(*sparse, range(4))
    dense[0].parameter_learners[0].restore_from_checkpoint(sparse[0].parameter_learners[0].create_checkpoint())
    np.testing.assert_allclose(steps(*dense, range(4, 7)), steps(*sparse, range(4, 7)), rtol=1e-10)


def test_sparse_nesterov_without_momentum_is_plain_descent():
    x, w = C.input_variable(2, is_sparse=True), C.parameter((2, 1))
    C.Trainer(None, C.times(x, w), C.nesterov([w], 0.5, 0)).train_minibatch({x: sp.csr_matrix([[0.0, 2.0]])})
    assert w.value.tolist() == [[0], [-1]]


def test_rmsprop_without_a_limit_does_not_overflow():
    w = C.parameter(2)
    learner = C.rmsprop([w], 0.5, 0.5, 3, 0.5, np.inf, 1e-8)
    for _ in range(200):
        learner.update({w: [1, -1]}, 1)
    np.testing.assert_allclose(w.value, [-100, 100], rtol=1e-5)


def test_update_takes_the_step_that_a_trainer_does():
    x, data = C.input_variable(3), np.arange(6, dtype=np.float32).reshape(2, 3)
    trained, updated = C.parameter(3, init=1), C.parameter(3, init=1)
    trainer, learner = C.Trainer(None, x * trained, C.adam([trained], 0.1, 0.9)), C.adam([updated], 0.1, 0.9)
    for gradient in (data.sum(0), data.sum(0).tolist(), sp.csr_matrix(data.sum(0))):
        trainer.train_minibatch({x: data})
        learner.update({updated: gradient}, np.int16(2))
    assert trained.value.tolist() == updated.value.tolist()


def test_one_learner_for_both_precisions_and_for_a_scalar():
    single, double = C.parameter((), init=1), C.parameter(2, init=1, dtype=np.float64)
    C.momentum_sgd([single, double], 0.5, 0.5).update({single: 4, double: [4, 8]}, 1)
    assert (single.value.tolist(), double.value.tolist()) == (0, [0, -1])


def test_rate_of_zero_pauses_only_its_own_learner():
    x, a, b = C.input_variable(1), C.parameter(1), C.parameter(1)
    paused = C.momentum_sgd([a], [1, 0], 0.5, epoch_size=2)
    trainer = C.Trainer(None, x * (a + b), [paused, C.sgd([b], [(4, 1), (1, 0)], epoch_size=1)])
    assert [trainer.train_minibatch({x: np.ones((1, 1), np.float32)}) for _ in range(5)] == [True] * 4 + [False]
    assert (a.value.item(), b.value.item()) == (-1.25, -4)
    assert (paused.total_number_of_samples_seen, trainer.total_number_of_samples_seen) == (2, 4)
    paused.reset_learning_rate(1)
    assert trainer.train_minibatch({x: np.ones((1, 1), np.float32)})
    assert a.value.item() == -2.125


def test_changed_settings_reach_a_compiled_step():
    x, w, data = C.input_variable(1), C.parameter(1), np.ones((4, 1), np.float32)
    learner = C.sgd([w], 1)
    trainer, moves = C.Trainer(None, x * w, learner), []
    for change in (None, lambda: learner.reset_learning_rate(0.5), lambda: setattr(learner, "minibatch_size", 8)):
        w.value = [0]
        change and change()
        trainer.train_minibatch({x: data})
        moves.append(w.value.item())
    assert moves == [-1, -0.5, -0.25]


def test_reset_rate_starts_from_the_present_and_survives_a_checkpoint():
    w = C.parameter(1)
    learner, other = C.sgd([w], 1), C.sgd([w], 1)
    learner.update({w: [0]}, 7)
    learner.reset_learning_rate(C.learning_parameter_schedule([0.5, 0.25], epoch_size=5))
    other.restore_from_checkpoint(learner.create_checkpoint())
    for each in (learner, other):
        assert [(each.update({w: [0]}, count), each.learning_rate())[1] for count in (4, 1)] == [0.5, 0.25]


def test_schedules_take_numpy_numbers():
    schedule = C.learning_parameter_schedule(np.array([0.5, 0.25], np.float32), np.int32(4), np.uint8(200))
    assert (schedule[199], schedule[200], schedule.minibatch_size) == (0.5, 0.25, 4)
    assert C.sgd([C.parameter(1)], np.float32(0.5)).learning_rate() == 0.5


def test_each_learner_takes_a_seed_as_in_cntk():
    values = []
    for skip in (lambda: C.sgd([C.parameter(1)], 1), lambda: C.parameter(1, init=C.uniform(1))):
        C._graph.initial_values.seeds.reset(0)
        skip()
        values.append(C.parameter(3, init=C.uniform(1)).value.tolist())
    assert values[0] == values[1]


def test_private_constructor_of_adam():
    results = []
    rate, size = C.learners._infer_learning_rate_schedule_and_ref_minibatch_size(None, 4, 0.1, None)
    first, second = (C.learners._infer_learning_parameter_schedule(x, size, None) for x in (0.9, 0.99))
    C.learners._verify_momentum_type(first)
    options = C.cntk_py.AdditionalLearningOptions()
    options.l2_regularization_weight = 0.5
    options.dict_options[C.cntk_py.Learner._MINIBATCH_SIZE] = C.cntk_py.SizeTWrapper(size)
    for make in (
        lambda p: C.cntk_py.adam_learner(p, rate, first, True, second, 1e-8, False, options),
        lambda p: C.adam(p, 0.1, 0.9, True, 0.99, l2_regularization_weight=0.5, minibatch_size=4),
    ):
        w = C.parameter(2, init=1)
        learner = make([w])
        results.append([(learner.update({w: [1, -3]}, 2), w.value.tolist()) for _ in range(2)])
    assert results[0] == results[1]


class Descent(C.UserLearner):
    def update(self, gradient_values, training_sample_count, sweep_end):
        for parameter, gradient in gradient_values.items():
            parameter.value = parameter.value - self.learning_rate() / training_sample_count * np.asarray(gradient)
        return True


@pytest.mark.parametrize("is_sparse", [False, True])
def test_user_learners_beside_a_built_in_one(is_sparse, monkeypatch):
    def mixed(C, parameters, rate):
        return [Descent(parameters[:1], rate), C.sgd(parameters[1:], rate)]

    def both(C, parameters, rate):
        return [Descent([parameter], rate) for parameter in parameters]

    for make in (mixed, both):
        monkeypatch.setitem(LEARNERS, "user", make)
        trainer, x, y = regression(C, "user", "plain", "float64", is_sparse)
        expected = steps(*regression(C, "sgd", "plain", "float64"), range(7))
        np.testing.assert_allclose(steps(trainer, x, y, range(7)), expected, rtol=1e-12)
        assert trainer.total_number_of_samples_seen == 19


@pytest.mark.parametrize("is_sparse", [False, True])
def test_universal_learner_keeps_state_also_over_a_checkpoint(is_sparse, monkeypatch):
    def heavy_ball(parameters, gradients):
        updates = []
        for parameter, gradient in zip(parameters, gradients, strict=True):
            velocity = C.constant(0, parameter.shape, parameter.dtype)
            updates.append(C.assign(parameter, parameter - C.assign(velocity, velocity / 2 + gradient / 16)))
        return C.combine(updates)

    monkeypatch.setitem(LEARNERS, "graph", lambda C, p, r: C.universal(heavy_ball, p))
    rate = C.learning_parameter_schedule_per_sample(1 / 16)
    monkeypatch.setitem(LEARNERS, "built in", lambda C, p, r: C.momentum_sgd(p, rate, 0.5, unit_gain=False))
    graph, built_in = (
        regression(C, "graph", "plain", "float64", is_sparse),
        regression(C, "built in", "plain", "float64"),
    )
    np.testing.assert_allclose(steps(*graph, range(4)), steps(*built_in, range(4)), rtol=1e-12)
    [learner] = graph[0].parameter_learners
    saved, weights = learner.create_checkpoint(), [parameter.value for parameter in learner.parameters]
    expected = steps(*graph, range(4, 7))
    learner.restore_from_checkpoint(saved)
    for parameter, value in zip(learner.parameters, weights, strict=True):
        parameter.value = value
    assert steps(*graph, range(4, 7)) == expected


def test_user_learner_follows_its_schedule():
    x, w = C.input_variable(1), C.parameter(1)
    trainer = C.Trainer(None, x * w, Descent([w], C.learning_parameter_schedule([1, 10], epoch_size=1)))
    trainer.train_minibatch([[1]]), trainer.train_minibatch([[1]])
    assert w.value.item() == -11


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda w: C.sgd([], 1), "needs a list of parameters"),
        (lambda w: C.sgd([C.constant(1)], 1), "needs a list of parameters"),
        (lambda w: C.sgd([w, w], 1), "twice"),
        (lambda w: C.sgd([w], "0.1"), "a schedule is a number"),
        (lambda w: C.sgd([w], float("nan")), "a schedule is a number"),
        (lambda w: C.sgd([w], []), "a schedule is a number"),
        (lambda w: C.sgd([w], [(0, 0.1), (1, 0.2)]), "at least one epoch"),
        (lambda w: C.sgd([w], 1, minibatch_size=-1), "minibatch_size"),
        (lambda w: C.sgd([w], [1], epoch_size=2.5), "epoch_size"),
        (lambda w: C.sgd([w], 1, gradient_clipping_threshold_per_sample=-1), "clipping threshold"),
        (lambda w: C.momentum_sgd([w], 1, C.momentum_schedule_per_sample(-0.5)), "negative"),
        (lambda w: C.adam([w], 1, 0.9, epsilon=-1), "epsilon"),
        (lambda w: C.adam([w], 1, 0.9, variance_momentum=999), "exceed 1"),
        (lambda w: C.rmsprop([w], 1, 0.9, 0.5, 0.5, 1, 0.1), "inc above 1"),
        (lambda w: C.sgd([w], 1).update({}, 1), "no gradient"),
        (lambda w: C.sgd([w], 1).update({w: [1, 2, 3]}, 1), r"shape \(3,\)"),
        (lambda w: C.sgd([w], 1).update({w: [1, 2]}, 0), "must be positive"),
        (lambda w: C.adam([w], 1, 0.9).restore_from_checkpoint(C.sgd([w], 1).create_checkpoint()), "another learner"),
        (lambda w: C.universal(lambda parameters: 0, [w]), "two arguments"),
    ],
)
def test_bad_arguments(make, complaint):
    with pytest.raises(ValueError, match=complaint):
        make(C.parameter(2))


def test_the_last_value_of_a_schedule_may_have_a_count_of_zero():
    schedule = C.momentum_schedule([(2, 0.9), (0, 0.7)])
    assert [schedule[count] for count in range(5)] == [0.9, 0.9, 0.7, 0.7, 0.7]
