import json
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from reading import counting_file, drain, flat, numbers, read_all, sequences_of

import cntkpy as C
from cntkpy import io

X = io.StreamInformation("x", 0, "dense", np.float32, (1,))
Y = io.StreamInformation("y", 1, "sparse", np.float32, (3,))
LENGTHS = [3, 1, 4, 1, 5, 2, 2, 6, 1, 3] * 2
SEQUENCES = np.split(np.arange(sum(LENGTHS)).reshape(-1, 1), np.cumsum(LENGTHS)[:-1])
ORDERS = [
    {"randomize": False},
    {"randomization_window_in_chunks": 3},
    {"randomization_window_in_samples": 20, "randomization_seed": 3},
]


class Listed(io.UserDeserializer):
    def __init__(self, chunks, infos=(X,)):
        super().__init__()
        self.chunks, self.infos, self.calls = chunks, infos, []

    def stream_infos(self):
        return self.infos

    def num_chunks(self):
        return len(self.chunks)

    def get_chunk(self, chunk_id):
        self.calls.append(chunk_id)
        return self.chunks[chunk_id]


def jagged():
    return Listed([{"x": SEQUENCES[start : start + 3]} for start in range(0, len(SEQUENCES), 3)] + [{"x": []}])


class TestUserDeserializer:
    def test_samples_and_sequences_dense_and_sparse(self):
        chunks = [
            {"x": np.array([1, 2]), "y": sp.csr_matrix(np.eye(3)[:2])},
            {"x": [np.array([[3.0], [4.0]])], "y": [sp.csr_matrix([[0, 0, 5]])]},
        ]
        expected = {"x": [[[1]], [[2]], [[3], [4]]], "y": [[[1, 0, 0]], [[0, 1, 0]], [[0, 0, 5]]]}
        assert read_all(Listed(chunks, [X, Y])) == expected

    def test_flags_come_with_the_last_samples_of_a_sweep(self):
        source = io.MinibatchSource(Listed([{"x": np.arange(3)}] * 2), max_sweeps=2)
        assert [each[X].sweep_end for each in iter(lambda: source.next_minibatch(3), {})] == [False, True] * 2

    def test_chunks_are_asked_for_in_every_sweep_one_at_a_time_and_copied(self):
        buffer, busy = np.zeros((2, 1), np.float32), threading.Lock()

        class Reusing(Listed):
            def get_chunk(self, chunk_id):
                assert busy.acquire(blocking=False)
                time.sleep(0.001)
                buffer[:] += 1
                busy.release()
                return {"x": buffer}

        source = io.MinibatchSource(Reusing([None] * 3), max_sweeps=2, randomization_window_in_chunks=2)
        assert sorted(flat(drain(source, 3))) == sorted([1, 2, 3, 4, 5, 6] * 2)

    @pytest.mark.parametrize("order", ORDERS)
    @pytest.mark.parametrize("truncation_length", [0, 2])
    @pytest.mark.parametrize(("workers", "warm"), [(1, 0), (3, 0), (2, 5)])
    def test_workers_and_checkpoints_neither_lose_nor_repeat(self, order, truncation_length, workers, warm):
        def new_source():
            return io.MinibatchSource(jagged(), max_sweeps=3, truncation_length=truncation_length, **order)

        sources, seen = [new_source() for _ in range(workers)], []
        for rank, source in enumerate(sources):
            if warm and not truncation_length:
                seen += numbers(source.next_minibatch(warm)) * (rank == 0)
            seen += flat(numbers(source.get_next_minibatch(0, 13, workers, rank)) for _ in range(5))
        state = json.loads(json.dumps(sources[0].get_checkpoint_state()))
        for rank, source in enumerate(sources):
            restored = new_source()
            restored.restore_from_checkpoint(state)
            rest = drain(source, 9, workers, rank)
            assert drain(restored, 9, workers, rank) == rest
            source.restore_from_checkpoint(state)
            assert drain(source, 9, workers, rank) == rest
            seen += flat(rest)
        assert sorted(seen) == sorted(3 * list(range(sum(LENGTHS))))

    def test_workers_load_only_their_chunks_and_share_the_limit(self):
        parts = [Listed([{"x": np.arange(4)}] * 6) for _ in range(3)]
        counts = [len(flat(drain(io.MinibatchSource(parts[rank], max_samples=23), 6, 3, rank))) for rank in range(3)]
        assert counts == [8, 8, 7] and sorted(flat(each.calls for each in parts)) == list(range(6))
        assert io.MinibatchSource(parts[0]).get_next_minibatch(0, 8, 8, 7) == {}

    @pytest.mark.parametrize(
        ("chunk", "message"),
        [
            (None, "chunk 0: expected a dictionary"),
            ({"x": np.ones(2)}, "chunk 0: there is no data for stream 'y'"),
            ({"x": np.ones((2, 2)), "y": np.eye(3)}, r"stream 'x': an array of shape \(2, 2\)"),
            ({"x": np.ones(2), "y": np.eye(3)}, "same number of sequences"),
            ({"x": np.ones(1), "y": sp.csr_matrix(([1.0], [7], [0, 1]), (1, 3))}, "stream 'y': .*ind"),
            ({"x": [], "y": []}, "no chunk had a sequence"),
        ],
    )
    def test_bad_chunks(self, chunk, message):
        with pytest.raises(io.DataError, match=message):
            io.MinibatchSource(Listed([chunk], [X, Y])).next_minibatch(1)

    def test_its_own_errors_reach_the_caller(self):
        class Failing(Listed):
            def get_chunk(self, chunk_id):
                return {"x": np.ones(1) * [1, 2][chunk_id]}

        source = io.MinibatchSource(Failing([None] * 3), randomize=False)
        with pytest.raises(IndexError):
            source.next_minibatch(3)
        assert numbers(source.next_minibatch(2)) == [1, 2]

    def test_it_cannot_be_joined(self, tmp_path):
        with pytest.raises(ValueError, match="cannot be joined"):
            io.MinibatchSource([jagged(), counting_file(tmp_path, [1])])


def test_user_minibatch_source():
    class Echo(io.UserMinibatchSource):
        def stream_infos(self):
            return [X]

        def next_minibatch(self, *arguments):
            return {X: arguments}

    source = Echo()
    assert source.streams.x is source["x"] is source.stream_info("x") is X
    assert source.get_next_minibatch(0, 8, 2, 1)[X] == (8, 2, 1, None) and source.get_next_minibatch(8)[X][:3] == (
        8,
        1,
        0,
    )
    source.restore_from_checkpoint(source.get_checkpoint_state())
    with pytest.raises(NotImplementedError, match="Echo must implement restore_from_checkpoint"):
        source.restore_from_checkpoint({"cursor": 1})
    with pytest.raises(ValueError, match="no stream 'z' among"):
        source["z"]


class TestFromData:
    def test_samples(self):
        y = sp.csr_matrix(np.eye(3)[[0, 1, 2, 0, 1]])
        source = io.MinibatchSourceFromData({"x": np.arange(5).reshape(5, 1), "y": y}, max_samples=9)
        minibatches = list(iter(lambda: source.next_minibatch(3), {}))
        assert list(map(numbers, minibatches)) == [[0, 1, 2], [3, 4], [0, 1, 2], [3]]
        assert [each[X].sweep_end for each in minibatches] == [False, True, False, True]
        assert minibatches[0][X].shape == (3, 1)
        assert minibatches[1][source["y"]].asarray().toarray().tolist() == [[1, 0, 0], [0, 1, 0]]

    @pytest.mark.parametrize(
        "entry",
        [
            SEQUENCES[:5],
            (SEQUENCES[:5], SimpleNamespace(dynamic_axes=("batch", "time"))),
            C.Value(SEQUENCES[:5]),
        ],
    )
    def test_sequences_are_never_cut_or_stuck(self, entry):
        source = io.MinibatchSourceFromData({"x": entry, "label": np.arange(5.0)}, io.FULL_DATA_SWEEP)
        first = source.next_minibatch(4)
        assert sequences_of(first[X]) == [[[0], [1], [2]], [[3]]]
        assert (first[X].num_samples, first[source["label"]].num_samples) == (4, 2)
        assert drain(source, 4) == [[4, 5, 6, 7], [8], [9, 10, 11, 12, 13]]

    def test_a_sequence_type_makes_an_array_sequences(self):
        source = io.MinibatchSourceFromData({"x": (np.ones((4, 3, 1)), SimpleNamespace(dynamic_axes=(0, 1)))})
        data = source.next_minibatch(7)[source["x"]]
        assert (data.num_sequences, data.num_samples, source["x"].sample_shape) == (2, 6, (1,))

    @pytest.mark.parametrize("size", [1, 4, 5])
    def test_workers_neither_lose_nor_repeat(self, size):
        sources = [io.MinibatchSourceFromData({"x": np.arange(11.0)}, 22) for _ in range(3)]
        seen = flat(flat(drain(source, size, 3, rank)) for rank, source in enumerate(sources))
        assert sorted(seen) == sorted(2 * list(range(11)))

    def test_checkpoint(self):
        source, restored = (io.MinibatchSourceFromData({"x": SEQUENCES}, 100) for _ in range(2))
        source.next_minibatch(9)
        restored.restore_from_checkpoint(source.get_checkpoint_state())
        assert drain(restored, 7) == drain(source, 7) != []

    @pytest.mark.parametrize(
        ("streams", "error", "message"),
        [
            ({}, ValueError, "at least one entry"),
            ({"x": np.ones((0, 2))}, ValueError, "no samples"),
            ({"x": "words"}, TypeError, "stream 'x': expected an array"),
            ({"x": np.ones(2), "y": np.ones(3)}, TypeError, "same number of sequences"),
        ],
    )
    def test_bad_data(self, streams, error, message):
        with pytest.raises(error, match=message):
            io.MinibatchSourceFromData(streams)
