"""Literal numbers were recorded from CNTK 2.7."""

import pickle

import numpy as np
import pytest

import cntkpy as C
from cntkpy._core.twister import Twister
from cntkpy._graph.generators import move_generator


def mask_of(dropped, w):
    return dropped.grad({}, [w])


def test_the_generator_is_the_standard_one():
    twister = Twister(5489)
    twister.skip(9999)
    assert twister.uniform(1, 0, 1)[0] == 9981545732273789042 / 2**64  # the check value in the C++ standard


def test_the_numbers_of_the_original():
    np.testing.assert_allclose(C.random.uniform(3, np.float64, 2, 5, 1).eval(), [2.40162993, 2.40922111, 3.35364471])
    np.testing.assert_allclose(C.random.gumbel(3, np.float64, 1, 2, 1).eval(), [4.87966618, 4.83936212, 2.02149005])
    normal = C.random.normal(3, seed=1)
    wanted = [[-0.2277023, -0.25937724, -0.61281866], [-0.737789, 1.7794683, -0.55529326]]
    np.testing.assert_allclose([normal.eval(), normal.eval()], wanted, 1e-6)
    assert C.random.bernoulli(10**6, seed=1).eval().sum(dtype=float) == 500234
    assert C.random_sample([1, 2, 3, 4], 8, True, 1).eval().indices.tolist() == [1, 1, 2, 0, 2, 3, 2, 0]
    frequency = C.random_sample_inclusion_frequency([1, 2, 3, 4], 3, False, 1).eval()
    np.testing.assert_allclose(frequency, [0.36431378, 0.61692226, 0.78426450, 0.88881391], 1e-6)


def test_sequences_draw_step_by_step():
    noise = C.random.uniform_like(C.sequence.input_variable(()), seed=1).eval([np.ones(3), np.ones(3)])
    np.testing.assert_allclose(noise, [[0.13387664, 0.4512149, 0.35089812], [0.13640703, 0.02102423, 0.91135806]], 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dropout_follows_the_generator_from_run_to_run(dtype):
    w, twister = C.parameter(1001, 1, dtype), Twister(7)
    dropped = C.dropout(w, 0.3, seed=7)
    for _ in range(3):
        assert (dropped.eval() == 1).all()
        np.testing.assert_allclose(mask_of(dropped, w), (twister.uniform(1001, 0, 1) > 0.3) / 0.7, 1e-6)
    assert dropped.root_function.attributes == {"dropoutRate": 0.3, "rngSeed": 7, "rngOffset": 3003}


def test_backward_uses_the_mask_of_its_forward():
    x = C.sequence.input_variable(20, needs_gradient=True)
    total = C.layers.Recurrence(lambda h, x: h + C.dropout(x + 0 * h, 0.5))(x)
    last, data = C.sequence.last(total), [np.ones((n, 20), np.float32) for n in (2, 5)]
    state, values = last.forward({x: data}, keep_for_backward=last.outputs)
    last.forward({x: data}, keep_for_backward=last.outputs)
    gradients = last.backward(state, np.ones((2, 20)), [x])[x]
    assert set(np.concatenate(gradients).flat) == {0, 2}
    np.testing.assert_array_equal([steps.sum(0) for steps in gradients], values[last.output])


def test_numbers_that_choose_steps_are_drawn_once():
    x = C.sequence.input_variable(())
    noise = C.random.uniform_like(x, seed=1)
    chosen, twister = C.sequence.gather(noise, C.greater(noise, 0.5)), Twister(1)
    for _ in range(2):
        wanted = twister.uniform(30, 0, 1)
        np.testing.assert_allclose(chosen.eval([np.ones(30)])[0], wanted[wanted > 0.5], 1e-6)


def test_changes_reach_compiled_plans():
    w = C.parameter(500, 1)
    dropped = C.layers.Dropout(0.5, seed=3)(w)
    first = mask_of(dropped, w)
    dropped.set_attribute("dropoutRate", 0)
    assert (mask_of(dropped, w) == 1).all()
    dropped.set_attribute("dropoutRate", 0.5)
    dropped.set_attribute("rngSeed", 3)
    np.testing.assert_array_equal(mask_of(dropped, w), first)
    with pytest.raises(ValueError, match="below 1"):
        dropped.set_attribute("dropoutRate", 1)
    with pytest.raises(RuntimeError, match="no attribute 'dropoutRate'"):
        C.relu(w).set_attribute("dropoutRate", 0.1)


def test_seed_and_offset_are_the_whole_state():
    noise, other = C.random.normal(401, seed=2), C.random.normal(401, seed=3)
    noise.eval()
    attributes, copy = noise.root_function.attributes, pickle.loads(pickle.dumps(noise))
    move_generator(other._call, attributes["rngSeed"], attributes["rngOffset"])
    following = noise.eval()
    np.testing.assert_array_equal(other.eval(), following)
    np.testing.assert_array_equal(copy.eval(), following)
    move_generator(other._call, 2, 2**62)  # too far to replay
    assert 0.8 < other.eval().std() < 1.2


def test_a_fixed_seed_goes_to_everything(fixed_seed):
    np.testing.assert_array_equal(C.random.uniform(4).eval(), C.random.uniform(4, seed=1).eval())
    assert C.dropout([1], 0.5).root_function.attributes["rngSeed"] == 1


def test_samples_follow_weights_that_change():
    weights = C.constant([0, 1, 0])
    sample = C.random_sample(weights, 50, True)
    assert set(sample.eval().indices) == {1}
    weights.value = [1, 0, 1]
    assert set(sample.eval().indices) == {0, 2}


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: C.random_sample([1, -2], 1, True), "one is -2"),
        (lambda: C.random_sample([1, np.nan], 1, True), "one is nan"),
        (lambda: C.random_sample([0, 0], 1, True), "not all 0"),
        (lambda: C.random_sample([1, 2], 3, False), "3 samples cannot be drawn from 2"),
        (lambda: C.random_sample([1, 0, 0], 2, False), "too few classes"),
        (lambda: C.random.uniform(2, low=1, high=1), "below high"),
        (lambda: C.random.normal(2, scale=-1), "cannot be negative"),
        (lambda: C.random.bernoulli(2, mean=2), "from 0 to 1"),
        (lambda: C.random.gumbel(-1), "every size"),
        (lambda: C.dropout([1], 1), "below 1"),
    ],
)
def test_bad_arguments(make, complaint):
    with pytest.raises(ValueError, match=complaint):
        make().eval()


def test_normal_numbers_drawn_in_blocks_are_those_drawn_one_by_one(cpu_level):
    noise = C.random.normal(10_002, np.float64, seed=5)
    np.testing.assert_array_equal(np.ravel([noise.eval(), noise.eval()]), Twister(5).normal(20_004))
