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
