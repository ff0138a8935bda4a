import numpy as np
import pytest
import scipy.sparse as sp

import cntkpy as C

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4) % 5


def views():
    return C.NDArrayView.from_dense(CUBE), C.NDArrayView.from_csr(sp.csr_matrix(CUBE.reshape(6, 4)), shape=(2, 3, 4))


@pytest.mark.parametrize("view", views())
def test_views_slice_and_reshape_as_numpy_does(view):
    assert np.array_equal(view.slice_view((1, 1, 1), (2, 3)), CUBE[1, 1:, 1:])
    assert np.array_equal(view.as_shape((4, 6)), CUBE.reshape(4, 6))
    with pytest.raises(ValueError, match="not within"):
        view.slice_view((1, 2, 0), (2, 4))
    with pytest.raises(ValueError, match="cannot be viewed"):
        view.as_shape((5, 5))


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("view", views())
def test_a_view_is_read_for_the_variable_that_it_meets(view, is_sparse):
    batch, sequences = C.input_variable((3, 4), is_sparse=is_sparse), C.sequence.input_variable(4, is_sparse=is_sparse)
    for data in (view, C.Value(view), C.Value(view).data):
        assert np.array_equal((batch + 0).eval(data), CUBE)
        assert np.array_equal((sequences + 0).eval(data), CUBE)


def test_data_is_padded():
    value = C.Value.one_hot([[1], [0, 2]], 3)
    assert value.data.is_sparse
    assert np.array(value.data).tolist() == [[[0, 1, 0], [0, 0, 0]], [[1, 0, 0], [0, 0, 1]]]


def test_only_a_borrowed_array_is_shared():
    array = np.ones(2, np.float32)
    own, borrowed = C.NDArrayView.from_dense(array), C.NDArrayView.from_dense(array, borrow=True)
    created = C.Value.create(C.input_variable(()), array)
    array[:] = 7
    assert [item.asarray().tolist() for item in (own, created, borrowed)] == [[1, 1], [1, 1], [7, 7]]


def test_start_flags_make_each_row_a_sequence():
    x = C.sequence.input_variable(1)
    assert C.sequence.last(x).eval({x: (np.array([[1], [2]]), [True, True])}).tolist() == [[1], [2]]


def test_a_result_without_dynamic_axes_can_be_assigned():
    w = C.parameter(init=CUBE)
    w.set_value((w + 1).eval(as_numpy=False).data)
    assert np.array_equal(w.value, CUBE + 1)
    assert C.reduce_sum(w).eval(as_numpy=False).shape == ()


@pytest.mark.parametrize("count", [0, 30, 5000])
def test_sparse_data_for_a_dense_input_sums_repeated_entries(count):
    random = np.random.default_rng(0)
    ends = np.r_[0, np.sort(random.integers(count + 1, size=8)), count]
    matrix = sp.csr_matrix((np.arange(count, dtype=np.float32), random.integers(5, size=count), ends), (9, 5))
    assert np.array_equal(C.negate(C.input_variable(5)).eval(matrix), -matrix.toarray())
    if count:
        matrix.indices[0] = 5
        with pytest.raises(ValueError, match="indices"):
            C.negate(C.input_variable(5)).eval(matrix)
