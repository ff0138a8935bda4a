import gc
import weakref

import numpy as np
import pytest
from training_cases import counting_source

import cntkpy as C


def line(learner=lambda parameters: C.sgd(parameters, 0.125), writers=None):
    x, w = C.input_variable(1, name="x"), C.parameter(1)
    return C.Trainer(None, (C.squared_error(x, w), C.abs(x - w)), learner([w]), writers), x, w


def test_arrays_lists_and_reader_minibatches_train_alike(tmp_path):
    results = []
    for convert in (lambda x: x, lambda x: x.asarray()[:, 0], lambda x: x.asarray().tolist(), lambda x: x.data):
        trainer, x, w = line(lambda p: C.adam(p, [0.5, 0.25, 0.125], 0.9))
        source = counting_source(C, tmp_path)
        for size in (3, 3, 3, 4, 1, 7, 2):
            [batch] = source.next_minibatch(size).values()
            data = convert(batch)
            trainer.train_minibatch({x: data}, is_sweep_end=None if data is batch else batch.sweep_end)
        results.append((w.value.item(), trainer.total_number_of_units_seen(C.DataUnit.sweep)))
    assert len(set(results)) == 1
    assert results[0][1] == 2


def test_bad_minibatch_changes_nothing():
    trainer, x, w = line(lambda p: C.adam(p, 0.5, 0.9))
    other, _, expected = line(lambda p: C.adam(p, 0.5, 0.9))
    good, sequences = np.ones((2, 1), np.float32), C.Value([np.ones((2, 1), np.float32)])
    trainer.train_minibatch({x: good})
    for bad in (np.ones((2, 2), np.float32), good[:0], C.io.MinibatchData(sequences, 1, 2, False)):
        with pytest.raises(ValueError, match="data for"):
            trainer.train_minibatch({x: bad})
    trainer.train_minibatch({x: good})
    other.train_minibatch(good), other.train_minibatch(good)
    assert (w.value, trainer.total_number_of_samples_seen) == (expected.value, 4)


def test_empty_minibatch():
    trainer, x, _ = line()
    trainer.train_minibatch({x: np.ones((2, 1), np.float32)})
    assert (trainer.train_minibatch({}), trainer.previous_minibatch_sample_count) == (False, 0)
    assert trainer.test_minibatch({}) == 0
    with pytest.raises(RuntimeError, match="empty"):
        _ = trainer.previous_minibatch_loss_average


def test_outputs_are_from_before_the_step():
    trainer, x, w = line()
    doubled = 2 * (x + w)
    updated, values = trainer.train_minibatch({"x": [[4]]}, [doubled])
    assert (updated, values[doubled.output].tolist(), w.value.item()) == (True, [[8]], 1)


def test_what_counts_as_a_sample():
    x, w, data = C.sequence.input_variable(1), C.parameter(1), [np.ones((3, 1)), np.ones((1, 1))]
    per_sequence = C.Trainer(None, (C.sequence.reduce_sum(x * w), x + 0), C.sgd([w], 1))
    per_sequence.train_minibatch(data)
    # CNTK divides the metric by the loss's samples in training, and by its own in a test.
    assert (per_sequence.previous_minibatch_sample_count, per_sequence.previous_minibatch_evaluation_average) == (2, 2)
    assert per_sequence.test_minibatch(data) == 1
    summed = C.Trainer(None, C.reduce_sum(x * w, C.Axis.all_axes()) * 2, C.sgd([w], 1))
    summed.train_minibatch(data)
    assert (summed.previous_minibatch_sample_count, w.value.item()) == (4, -4)


def test_loss_without_inputs():
    w = C.parameter(1, init=1)
    assert C.Trainer(None, w * w, C.sgd([w], 0.25)).train_minibatch({})
    assert w.value.item() == 0.5


def test_parameter_of_the_model_alone_has_a_gradient_of_zero():
    x, w, spare = C.input_variable(1), C.parameter(1), C.parameter(1, init=1)
    C.Trainer(x * spare, x * w, C.sgd([w, spare], 0.5, l2_regularization_weight=1)).train_minibatch([[2]])
    assert (w.value.item(), spare.value.item()) == (-1, 0.5)


def test_refusals():
    x, w = C.input_variable(1), C.parameter(1)
    with pytest.raises(ValueError, match="neither the model nor the criterion"):
        C.Trainer(None, x * w, C.sgd([C.parameter(1)], 1))
    with pytest.raises(ValueError, match="same parameter"):
        C.Trainer(None, x * w, [C.sgd([w], 1), C.sgd([w], 1)])
    with pytest.raises(ValueError, match="one or more learners"):
        C.Trainer(None, x * w, [])
    with pytest.raises(TypeError, match="progress writers"):
        C.Trainer(None, x * w, C.sgd([w], 1), print)
    with pytest.raises(ValueError, match="needs a metric"):
        C.Trainer(None, x * w, C.sgd([w], 1)).test_minibatch([[1]])


def test_dropped_trainer_frees_its_parameters():
    trainer, x, w = line(lambda p: C.adam(p, 0.5, 0.9))
    trainer.train_minibatch({x: np.ones((2, 1), np.float32)})
    weights = weakref.ref(w.storage.array)
    del trainer, w
    gc.collect()
    assert weights() is None


def test_function_test_covers_every_sequence():
    x = C.sequence.input_variable(1)
    result = C.sequence.reduce_sum(x).test([np.ones((length, 1), np.float32) for length in (5, 1, 3)], 4)
    assert (result.metric, result.samples) == (3, 3)


def test_function_train_from_a_source(tmp_path):
    x, w, source = C.input_variable(1), C.parameter(1), counting_source(C, tmp_path)
    loss = C.squared_error(x, w)
    history = loss.train(source, 10, (source.streams.x,), None, [C.sgd([w], 0.5)], epoch_size=10, max_epochs=2)
    values = np.arange(10) / 8
    np.testing.assert_allclose(
        [epoch.loss for epoch in history.epoch_summaries], [np.mean(values**2), values.var()], 1e-6
    )
    with pytest.raises(ValueError, match="epoch_size or max_samples"):
        loss.train(source, streams=(source.streams.x,), parameter_learners=[C.sgd([w], 0.5)])
    with pytest.raises(ValueError, match="limited number"):
        loss.test(source, streams=(source.streams.x,))
    with pytest.raises(ValueError, match="callbacks are"):
        loss.train(np.ones((2, 1)), parameter_learners=[C.sgd([w], 0.5)], callbacks=[print])


def test_validation_on_arrays_repeats_and_can_lower_the_rate():
    trainer, _, w = line()
    seen = []

    def halve(index, error, samples, minibatches):
        seen.append((index, error, samples, minibatches))
        trainer.parameter_learners[0].reset_learning_rate(0.125 / 2 ** (index + 1))

    config = C.CrossValidationConfig(np.full((3, 1), 8.0), 2, 2, halve, criterion=trainer.loss_function)
    C.training_session(trainer, np.full((2, 1), 8.0), 2, None, max_samples=4, cv_config=config).train()
    assert seen == [(0, 6, 3, 2), (1, 5.25, 3, 2)]
    assert w.value.item() == 2.75


def test_last_part_of_a_sweep_is_summarised_only_with_a_frequency_in_samples():
    for frequency, expected in ((4, [4, 2]), ((1, C.DataUnit.sweep), [4])):
        counts = []
        writer = C.logging.TrainingSummaryProgressCallback(0, lambda *figures, counts=counts: counts.append(figures[3]))
        C.training_session(line(writers=writer)[0], np.ones((4, 1)), 2, None, frequency, 6).train()
        assert counts == expected


def test_session_hooks():
    events = []

    class Session(C.TrainingSession):
        def get_minibatch_size(self):
            return len(events) + 1

        def on_minibatch_end(self):
            events.append(trainer.previous_minibatch_sample_count)
            return len(events) < 3

    trainer = line()[0]
    Session(trainer, np.ones((100, 1)), 1, None, 1000, None, None, None, None).train()
    assert events == [1, 2, 3]


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda t: C.training_session(t, np.ones((4, 1)), 0, None, max_samples=8), "positive whole numbers"),
        (lambda t: C.training_session(t, np.ones((4, 1)), 2, None), "limited number of samples"),
        (lambda t: C.training_session(t, (np.ones((4, 1)),) * 2, 2, None, max_samples=8), "an array for each"),
        (lambda t: C.training_session(t, np.ones((4, 1)), 2, None, -1, 8), "a frequency is"),
        (lambda t: C.CheckpointConfig(None, 10), "need a filename"),
        (lambda t: C.CrossValidationConfig(frequency=10), "source or a callback"),
        (lambda t: C.TestConfig(np.ones((4, 1))), "need a criterion"),
    ],
)
def test_bad_session(make, complaint):
    with pytest.raises(ValueError, match=complaint):
        make(line()[0])


def test_sequences_of_one_step_from_a_reader_among_other_minibatches():
    def trained(wrap):
        x, w = C.sequence.input_variable(1), C.parameter(1, init=1)
        trainer, counts = C.Trainer(None, C.squared_error(x, w), C.sgd([w], 0.125)), []
        for lengths in [1, 1], [1, 1, 1], [2, 1], [1], [3]:
            steps = [np.arange(n, dtype=np.float32)[:, None] + place for place, n in enumerate(lengths)]
            trainer.train_minibatch({x: wrap(C.Value.create(x, steps), len(lengths), sum(lengths), False)})
            counts.append(trainer.previous_minibatch_sample_count)
        trainer.train_minibatch({x: np.ones((2, 4, 1), np.float32)})
        return w.value.tolist(), counts, trainer.total_number_of_samples_seen

    assert trained(C.io.MinibatchData) == trained(lambda value, *counts: value)
