import numpy as np
import pytest
import scipy.sparse as sp

import cntkpy as C

both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def rows(start, stop, dtype):
    return np.arange(start, stop, dtype=dtype).reshape(-1, 4)


@both_precisions
def test_samples_are_weighted_equally_across_minibatches(dtype):
    x = C.input_variable(4, dtype)
    mean = C.epoch_accumulator(x)
    assert (mean.shape, mean.dynamic_axes, mean.dtype) == ((4,), (), dtype)
    assert mean.eval({x: rows(0, 16, dtype)}).tolist() == [6, 7, 8, 9]
    second = mean.eval({x: rows(16, 24, dtype)})
    assert (second.tolist(), second.dtype) == ([10, 11, 12, 13], dtype)


@both_precisions
def test_a_new_epoch_forgets_the_last(dtype):
    x = C.input_variable(4, dtype)
    mean = C.epoch_accumulator(x)
    mean.on_epoch_start()
    assert mean.eval({x: rows(0, 16, dtype)}).tolist() == [6, 7, 8, 9]
    mean.on_epoch_start()
    assert mean.eval({x: rows(16, 24, dtype)}).tolist() == [18, 19, 20, 21]


def test_sequences_count_by_their_samples():
    random, x = np.random.default_rng(0), C.sequence.input_variable((2, 3), np.float64)
    mean, seen = C.epoch_accumulator(x), []
    for lengths in ([5, 1, 2], [7], [1, 1, 9, 3]):
        batch = [random.normal(size=(length, 2, 3)) for length in lengths]
        seen += batch
        np.testing.assert_allclose(mean.eval({x: batch}), np.concatenate(seen).mean(0), rtol=1e-12)


def test_sparse_samples():
    mean = C.epoch_accumulator(C.input_variable(3, is_sparse=True))
    assert mean.eval(sp.csr_matrix([[1, 0, 0], [0, 0, 3]])).tolist() == [0.5, 0, 1.5]


def test_a_long_epoch_loses_no_precision():
    mean, batch = C.epoch_accumulator(C.input_variable(())), np.full(1, 0.1, np.float32)
    for _ in range(20000):
        result = mean.eval(batch)
    assert result == batch[0]


def test_one_used_twice_counts_its_samples_once_and_one_in_a_block_is_reset():
    x = C.input_variable(1)
    block = C.BlockFunction("Mean", "")(lambda p: C.epoch_accumulator(p))(x)
    both = block + block
    assert [both.eval([[value]]).item() for value in (1, 3)] == [2, 4]
    both.on_epoch_start()
    assert both.eval([[7]]).item() == 14


def test_a_clone_has_totals_of_its_own():
    mean = C.epoch_accumulator(C.input_variable(1))
    mean.eval([[2]])
    assert mean.clone("share").eval([[8]]).item() == 8
    assert mean.eval([[4]]).item() == 3


def test_refusals():
    x = C.input_variable(2, needs_gradient=True)
    with pytest.raises(ValueError, match="no gradient"):
        C.epoch_accumulator(x).grad({x: [[1, 2]]})
    with pytest.raises(ValueError, match="no batch or sequence axis"):
        C.epoch_accumulator(C.constant([1]))
    with pytest.raises(ValueError, match="fixed shape"):
        C.epoch_accumulator(C.input_variable(C.FreeDimension))
    assert (x * C.stop_gradient(C.epoch_accumulator(x))).grad({x: [[1, 2], [3, 4]]}).tolist() == [[2, 3]] * 2


class Segmentation:
    """A classifier whose metric is the mean intersection over union. Its learning rate is too small to matter."""

    def __init__(self):
        random = np.random.default_rng(1)
        self.data = random.normal(size=(50, 3)), np.eye(3)[random.integers(3, size=50)]
        self.other = random.normal(size=(23, 3)), np.eye(3)[random.integers(3, size=23)]
        self.x, self.y = (C.input_variable(3, np.float64) for _ in range(2))
        scores = self.x + C.parameter(3, dtype=np.float64)
        chosen = C.hardmax(scores)
        both, either = C.epoch_accumulator(chosen * self.y), C.epoch_accumulator(C.element_max(chosen, self.y))
        self.criterion = C.combine([C.cross_entropy_with_softmax(scores, self.y), C.reduce_mean(both / either)])
        self.learner = C.sgd(scores.parameters, 1e-30)

    @staticmethod
    def expected(scores, labels):
        chosen, true = np.eye(3, dtype=bool)[scores.argmax(1)], labels > 0
        return pytest.approx(((chosen & true).sum(0) / (chosen | true).sum(0)).mean(), rel=1e-12)


def test_a_trainer_reports_the_metric_of_the_epoch_so_far():
    task = Segmentation()
    trainer, (scores, labels) = C.Trainer(None, task.criterion, task.learner), task.data
    for _ in range(2):
        for start, stop in ((0, 20), (20, 23), (23, 50)):
            trainer.train_minibatch({task.x: scores[start:stop], task.y: labels[start:stop]})
            assert trainer.previous_minibatch_evaluation_average == task.expected(scores[:stop], labels[:stop])
        trainer.summarize_training_progress()
    assert trainer.test_minibatch({task.x: task.other[0], task.y: task.other[1]}) == task.expected(*task.other)


def test_a_test_loop_starts_afresh_and_gives_the_final_value():
    task = Segmentation()
    task.criterion.eval({task.x: task.other[0], task.y: task.other[1]})
    for data in (task.data, task.other):
        assert task.criterion.test(data, minibatch_size=7).metric == task.expected(*data)


def test_validation_in_the_middle_of_an_epoch_leaves_its_totals_alone():
    task, validated = Segmentation(), []
    task.criterion.eval({task.x: task.other[0], task.y: task.other[1]})
    validation = C.CrossValidationConfig(
        task.other, 20, 6, lambda _, metric, *rest: validated.append(metric), criterion=task.criterion
    )
    history = task.criterion.train(
        task.data, 10, parameter_learners=[task.learner], callbacks=[validation], max_epochs=2
    )
    assert [epoch.metric for epoch in history.epoch_summaries] == [task.expected(*task.data)] * 2
    assert validated == [task.expected(*task.other)] * 5
