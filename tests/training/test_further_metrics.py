import cntkpy as C


def test_a_subclass_has_further_metrics_summed_in_the_same_step():
    x, w = C.input_variable(1), C.parameter(1, init=3)

    class Summing(C.Trainer):
        _further_metrics = (x * 10, x * w)

    trainer = Summing(None, (C.squared_error(x, w), x + 1), C.sgd([w], 0.5))
    trainer.train_minibatch({x: [[0], [2]]})
    assert [float(total) for total in trainer._sums[:4]] == [10, 4, 20, 6]
    assert trainer.previous_minibatch_evaluation_average == 2
